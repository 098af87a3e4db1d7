"""Run the tests and the benchmarks on JAX's default device, and record them under its name."""

import subprocess
import sys
from datetime import date

from experiments.plotting import OUTPUT

NAME = "import jax; d = jax.devices(); print(len(d), '×', d[0].device_kind, 'JAX', jax.__version__)"
BENCHMARKS = "kernel", "fitted", "methods", "baum_welch", "layer", "graphs"


def run(*arguments: str) -> subprocess.CompletedProcess:
    """Run Python in a process of its own, since only one at a time can hold the device."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run([sys.executable, "-X", "utf8", *arguments], check=False, **options)


def main() -> int:
    """Write each part as it ends, and return how many failed."""
    parts = {"tests": ["pytest", "-q"]} | {n: [f"experiments.benchmarks.{n}"] for n in BENCHMARKS}
    OUTPUT.mkdir(exist_ok=True)
    failures, path = 0, OUTPUT / "accelerator.md"
    with path.open("w", encoding="utf-8") as report:
        print(f"# {run('-c', NAME).stdout.strip()}, {date.today()}", file=report)
        for name, module in parts.items():
            done = run("-m", *module)
            failures += bool(done.returncode)
            print(f"\n## {name}\n\n{done.stdout}", file=report, flush=True)
            print(f"{name}: {'failed' if done.returncode else 'done'}; see {path}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
