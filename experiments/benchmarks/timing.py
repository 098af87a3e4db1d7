"""Measuring calls side by side, and printing the results as Markdown."""

import math
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

Call = Callable[[], Any]


class Measure(NamedTuple):
    """What one contestant cost."""

    seconds: float  # the median call, once compiled
    first: float  # the first call, compilation included
    megabytes: float  # the peak of what one call allocates


def compare(
    calls: Mapping[str, Call],
    check: Callable[[dict[str, Any]], None],
    *,
    rounds: int = 7,
    memory: bool = True,
) -> dict[str, Measure]:
    """Check the answers, then time the calls in turns, so that a slow spell hits them all."""
    answers, firsts = {}, {}
    for name, call in calls.items():
        firsts[name], answers[name] = _timed(call)
    check(answers)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.05)  # the last contestant's threads spin for a while after it returns
            turn = [_timed(call)[0]]
            while sum(turn) < 0.2:
                turn.append(_timed(call)[0])
            times[name].append(statistics.median(turn))
    return {
        name: Measure(
            statistics.median(times[name]), firsts[name], _megabytes(call) if memory else math.nan
        )
        for name, call in calls.items()
    }


def describe_machine(*packages: str) -> None:
    """Print the device and the versions."""
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *packages))
    device = jax.devices()[0].device_kind
    print(f"{device}, {os.cpu_count()} {platform.machine()} cores; {versions}")


def table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print each row as soon as it is ready."""
    header = list(header)
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header)):
        print("|", " | ".join(row), "|")
    for cells in rows:
        print("|", " | ".join(map(_cell, cells)), "|", flush=True)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _timed(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = jax.block_until_ready(call())
    return time.perf_counter() - start, answer


def _megabytes(call: Call) -> float:
    """Count every allocation on the host, in any thread or language."""
    import memray

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "allocations")
        with memray.Tracker(path, file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS):
            jax.block_until_ready(call())
        return memray.FileReader(path).metadata.peak_memory / 1e6
