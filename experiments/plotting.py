"""Figures for the studies, written to `experiments/output/`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

OUTPUT = Path(__file__).with_name("output")


@contextmanager
def figure(name: str, rows: int = 1, columns: int = 1, **options: Any) -> Iterator[Any]:
    """Yield the axes of a new figure, and save it as `name`.png."""
    canvas = Figure(figsize=(11, 1 + 3 * rows), layout="constrained")
    yield canvas.subplots(rows, columns, **options)
    OUTPUT.mkdir(exist_ok=True)
    canvas.savefig(path := OUTPUT / f"{name}.png", dpi=110)
    print(f"Wrote {path}")
