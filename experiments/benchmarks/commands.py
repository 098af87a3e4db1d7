"""The time and memory of a whole process, on Linux or macOS."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

# A child's peak memory starts from its parent's, so a small process stands between them.
_MEASURE = """
import resource, subprocess, sys
if cap := int(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
subprocess.run(sys.argv[2:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Run(NamedTuple):
    """What a whole process cost, and what it wrote."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    output: list[str]


def run(module: str, *arguments: str | os.PathLike[str], cap: int = 0) -> Run:
    """Run a Python module as a process of its own, with at most `cap` bytes if that is set."""
    command = [sys.executable, "-c", _MEASURE, str(cap), sys.executable, "-m", module, *arguments]
    start = time.perf_counter()
    *output, usage = subprocess.check_output(command, text=True).splitlines()
    cpu, peak = map(float, usage.split())
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(time.perf_counter() - start, cpu, peak * unit / 1e6, output)
