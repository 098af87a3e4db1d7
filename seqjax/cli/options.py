"""What the tagging commands share: numbers, and the notation for uncertain labels."""

import argparse
import math
from collections.abc import Callable

UNKNOWN = "?"


def number(kind: type, least: float, most: float = math.inf) -> Callable[[str], float]:
    """Return an argparse type for a finite number in a range."""

    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (least <= value <= most and value < math.inf):
            what = "a whole number" if kind is int else "a number"
            limits = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
            raise argparse.ArgumentTypeError(f"{text!r} is not {what} {limits}")
        return value

    return parse


def uncertain(cell: str) -> str | list[str] | None:
    """Read `?` as any label, and `A|B` as either of two."""
    if cell == UNKNOWN:
        return None
    choices = cell.split("|")
    return choices if len(choices) > 1 and all(choices) else cell
