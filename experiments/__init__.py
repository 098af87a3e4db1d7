"""Studies on real data. Run each from the repository's root: `python -m experiments.NAME`."""
