"""Check the numerical contract and time the queries on JAX's default device.

It installs nothing, and needs only JAX, NumPy, SciPy and pytest. Each line goes into a report under
the device's name as soon as it is known. Name some parts to run only those.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from datetime import date
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEVICE = (
    "import jax; d = jax.devices(); print(len(d), 'x', d[0].device_kind, 'JAX', jax.__version__)"
)


def _tests(*names: str) -> list[str]:
    files = [f"tests/chain/test_{name}.py" for name in names]
    return ["pytest", "-v", "--tb=short", "-p", "no:cacheprovider", *files]


PARTS = {
    "contract": _tests("hard_cases", "fast_route"),
    "long": _tests("long_chains"),
    "methods": _tests("methods"),
    "speed": ["experiments.benchmarks.device"],
}


def start(*arguments: str) -> subprocess.Popen:
    """Run Python in a process of its own, since only one at a time can hold the device."""
    stand_ins = [] if find_spec("jaxtyping") else [Path(__file__).with_name("stand_ins")]
    path = [ROOT, *stand_ins, *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"PYTHONPATH": os.pathsep.join(map(str, path)), "SEQJAX_TEST_OPTIMIZED": "1"}
    return subprocess.Popen(
        [sys.executable, "-u", "-X", "utf8", *arguments],
        cwd=ROOT,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def run(part: str, device: str, path: Path) -> bool:
    """Add one part to the report, and say whether it passed."""
    began, fence = time.monotonic(), "```\n" * (PARTS[part][0] == "pytest")
    with path.open("a", buffering=1, encoding="utf-8") as report:
        report.write(f"\n## {part}: {device}, {date.today()}\n\n{fence}")
        with start("-m", *PARTS[part]) as process:
            report.writelines(process.stdout or ())
        ending = (
            f"{'failed' if process.returncode else 'passed'} in {time.monotonic() - began:.0f} s"
        )
        report.write(f"{fence}\nThis part {ending}.\n")
    print(f"{part} {ending}; see {path}", flush=True)
    return not process.returncode


def main() -> int:
    """Return how many parts failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--output", type=Path, default=ROOT / "experiments/output")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    asked = start("-c", DEVICE)
    said = asked.communicate()[0]
    if asked.returncode:
        sys.exit(f"JAX found no device:\n{said}")
    device = said.splitlines()[-1]
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / f"accelerator-{re.sub(r'[^a-z0-9.]+', '-', device.lower())}.md"
    return sum(not run(part, device, path) for part in options.parts or PARTS)


if __name__ == "__main__":
    sys.exit(main())
