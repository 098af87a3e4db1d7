"""The values that a parameter or an observation may take."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from seqjax.hmm import simplex
from seqjax.semirings import logspace

REACH = 2.0
"""How far one Newton step may move a logarithm, a log-odds or an angle."""


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers between two bounds. Its link is the identity, a logarithm or a log-odds."""

    low: float = -math.inf
    high: float = math.inf
    closed: bool = False  # whether a finite bound is allowed

    def __str__(self) -> str:
        if self.closed and math.isfinite(self.high - self.low):
            return f"a number from {self.low:g} to {self.high:g}"
        if self.closed and math.isfinite(self.low):
            return f"{self.low:g} or more"
        pairs = zip(("above", "below"), (self.low, self.high), strict=True)
        bounds = " and ".join(f"{word} {bound:g}" for word, bound in pairs if math.isfinite(bound))
        return f"a number {bounds}" if bounds else "a finite number"

    def contains(self, values: Any) -> Bool[Any, "..."]:
        """Mark the values in the range."""
        if self.closed:
            return (values >= self.low) & (values <= self.high) & (abs(values) < math.inf)
        return (values > self.low) & (values < self.high)

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        """Add `step` to the values' link."""
        low, high = self.low, self.high
        if math.isfinite(high - low):
            log_odds = logspace.log(values - low) - logspace.log(high - values)
            return low + (high - low) * jax.nn.sigmoid(log_odds + step)
        if math.isfinite(low):
            return low + (values - low) * jnp.exp(step)
        return high - (high - values) * jnp.exp(-step) if math.isfinite(high) else values + step

    def typical(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return values well inside the range."""
        if math.isfinite(self.high - self.low):
            return np.full(shape, (self.low + self.high) / 2)
        return np.full(shape, next(filter(math.isfinite, (self.low + 1, self.high - 1, 0.0))))

    @property
    def reach(self) -> float:
        """How far one Newton step may go. A real number has units, and so no such limit."""
        return REACH if math.isfinite(self.low) or math.isfinite(self.high) else math.inf


class _Counts(Range):
    def __str__(self) -> str:
        return "a count: a whole number, 0 or more"

    def contains(self, values: Any) -> Any:
        return super().contains(values) & (values // 1 == values)


class _Angles(Range):
    def __str__(self) -> str:
        return "an angle in radians, from -2π to 2π"

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        turned = values + step
        return turned - 2 * np.pi * jnp.round(turned / (2 * np.pi))


class _Simplex(Range):
    def __str__(self) -> str:
        return "a share of a total of 1 along the last axis"

    def contains(self, values: Any) -> Any:
        return super().contains(values) & (abs(values.sum(-1, keepdims=True) - 1) < 2e-3)

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        logs = logspace.log(values)
        return jnp.exp(simplex.normalised(logs + step, logs, frozen))

    def typical(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, 1 / shape[-1])


NAMED = {
    "real": Range(),
    "positive": Range(0),
    "non-negative": Range(0, closed=True),
    "probability": Range(0, 1, closed=True),
    "angle": _Angles(-6.29, 6.29, closed=True),
    "count": _Counts(0, closed=True),
    "simplex": _Simplex(0, 1, closed=True),
}
RangeLike = str | tuple[float, float]


def as_range(given: RangeLike) -> Range:
    """Return the range with this name, or the numbers strictly between these bounds."""
    if isinstance(given, str) and given in NAMED:
        return NAMED[given]
    if isinstance(given, tuple) and len(given) == 2 and given[0] < given[1]:
        return Range(float(given[0]), float(given[1]))
    raise ValueError(f"{given!r} is no range; pass (low, high), or one of {', '.join(NAMED)}")


def parameter(within: RangeLike) -> Any:
    """Declare a field of an `Emission`, whose first axis is the state, with its range.

    Args:
        within: "real", "positive", "non-negative", "probability", "angle", "simplex" for shares
            along the last axis, or bounds `(low, high)`.

    >>> @dataclasses.dataclass(frozen=True)
    ... class Waits:
    ...     rates: jax.Array = parameter("positive")
    """
    if within == "count":
        raise ValueError("a whole number cannot be fitted; make it a static field")
    return dataclasses.field(metadata={"range": as_range(within)})


def declared(family: Any) -> dict[str, Range]:
    """Return the range of each field of a family that was declared with `parameter`."""
    fields = dataclasses.fields(family)
    return {field.name: field.metadata["range"] for field in fields if "range" in field.metadata}
