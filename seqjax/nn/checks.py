"""Checks on numeric options."""

import math
import numbers
from typing import Any


def require_counts(least: int, **options: Any) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    for name, value in options.items():
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise ValueError(f"{name} is {value!r}; pass a whole number, {least} or more")


def require_below(limit: float, **options: Any) -> None:
    """Refuse an option that is not a number from 0 up to, but not including, `limit`."""
    for name, value in options.items():
        if not isinstance(value, numbers.Real) or not 0 <= float(value) < limit:
            bound = f" and less than {limit:g}" if limit < math.inf else ""
            raise ValueError(f"{name} is {value!r}; pass a finite number, 0 or more{bound}")
