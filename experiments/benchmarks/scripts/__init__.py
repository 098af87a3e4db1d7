"""Small jobs as a user writes them, which `experiments.benchmarks.startup` runs as processes."""
