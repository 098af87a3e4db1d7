"""Ranges: the values that a parameter or an observation may take.

A field's range decides how it is checked, counted and reported, and how a fit moves it. A fit steps
along the range's link, a function such as log that maps the range onto all the real numbers.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from seqjax.hmm.parameters import covariances, simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.semirings import logspace

REACH = 2.0
"""How far one Newton step may move a logarithm, a log-odds or an angle."""

Mask = Bool[np.ndarray, "..."]


class Estimate(NamedTuple):
    """Some values as they are reported, and the bounds of each."""

    values: Any
    low: Any = -math.inf
    high: Any = math.inf


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers between two bounds. Its link is the identity, a logarithm or a log-odds.

    Attributes:
        low: The lower bound.
        high: The upper bound.
        closed: Whether a finite bound is allowed.
        state_axes: The axes of a field that run over the states.
        axes: What the field's last axes run over, each "outputs", "covariates" or "outcomes". By
            default the last is the outputs, if it has that length.
        is_spread: Whether it measures spread or concentration, and so goes to a limit when all
            of a state's values are alike.
    """

    low: float = -math.inf
    high: float = math.inf
    closed: bool = False
    state_axes: tuple[int, ...] = (0,)
    axes: tuple[str, ...] | None = None
    is_spread: bool = False

    joint_axes: ClassVar[int] = 0  # how many last axes hold entries that depend on each other
    has_link: ClassVar[bool] = True
    is_fitted: ClassVar[bool] = True

    def __str__(self) -> str:
        if self.closed and math.isfinite(self.high - self.low):
            return f"a number from {self.low:g} to {self.high:g}"
        if self.closed and math.isfinite(self.low):
            return f"{self.low:g} or more"
        pairs = zip(("above", "below"), (self.low, self.high), strict=True)
        bounds = " and ".join(f"{word} {bound:g}" for word, bound in pairs if math.isfinite(bound))
        return f"a number {bounds}" if bounds else "a finite number"

    def but(self, **changes: Any) -> Self:
        """Return this range with other attributes."""
        return dataclasses.replace(self, **changes)

    def under(self, part: str) -> Self:
        """Return this range for a field inside `part`, with any field name in it prefixed."""
        return self

    # Values.

    def contains(self, values: Any) -> Bool[Any, "..."]:
        """Mark the values in the range."""
        if self.closed:
            return (values >= self.low) & (values <= self.high) & (abs(values) < math.inf)
        return (values > self.low) & (values < self.high)

    def check(self, values: np.ndarray, name: str) -> None:
        """Refuse a field with a value outside the range."""
        if not self.contains(values).all():
            raise ValueError(f"{name} must each be {self}")

    def typical(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return values well inside the range."""
        if math.isfinite(self.high - self.low):
            return np.full(shape, (self.low + self.high) / 2)
        return np.full(shape, next(filter(math.isfinite, (self.low + 1, self.high - 1, 0.0))))

    def permuted(self, values: Any, order: Any) -> Any:
        """Return a field, or a mask of one, whose state k is this one's `order[k]`."""
        for axis in self.state_axes:
            values = values[*[slice(None)] * axis, order]
        return values

    def reported(self, name: str, values: Any) -> dict[str, Estimate]:
        """Return what a table shows of a field, under the name that it has there."""
        return {name: Estimate(values, self.low, self.high)}

    # Moving.

    @property
    def reach(self) -> float:
        """How far one Newton step may go. An unbounded number has arbitrary units, so no limit."""
        return REACH if math.isfinite(self.low) or math.isfinite(self.high) else math.inf

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        """Add `step` to the values' link."""
        low, high = self.low, self.high
        if math.isfinite(high - low):
            log_odds = logspace.log(values - low) - logspace.log(high - values)
            return low + (high - low) * jax.nn.sigmoid(log_odds + step)
        if math.isfinite(low):
            return low + (values - low) * jnp.exp(step)
        return high - (high - values) * jnp.exp(-step) if math.isfinite(high) else values + step

    def stepped(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        """Return the values after a fit's step. Unlike `moved`, it may rescale or clip the step."""
        return self.moved(values, step, frozen)

    def rebalanced(self, new: np.ndarray, old: np.ndarray, moving: Mask) -> np.ndarray:
        """Restore any constraint that extrapolating the `moving` entries has broken."""
        return new

    def reopened(self, values: np.ndarray, inner: np.ndarray, share: float) -> np.ndarray:
        """Move values off a closed bound, which a fit cannot leave, by mixing in some `inner`."""
        return (1 - share) * values + share * inner if self.closed else values

    # Counting.

    def pinned(self, values: np.ndarray) -> Mask:
        """Mark the entries on a bound, which no fit moves."""
        return ((values == self.low) | (values == self.high)) & self.closed

    def distinct(self, free: Mask) -> Mask:
        """Mark the free entries, counting those that must be equal only once."""
        return free

    def coordinates(self, free: Mask, values: np.ndarray) -> Mask:
        """Of the distinct free entries, mark enough to reach every valid value."""
        return free

    def count(self, free: Mask) -> int:
        """Count the parameters among the distinct free entries."""
        return int(free.sum())

    def size(self, shape: tuple[int, ...]) -> int:
        """Count the parameters of a field in which nothing is held."""
        return self.count(self.distinct(np.ones(shape, bool)))


class _Undeclared(Range):
    """The range of an undeclared field in a family with its own `moved`, which may step in logs."""

    reach = REACH


class _Counts(Range):
    def __str__(self) -> str:
        return "a count: a whole number, 0 or more"

    def contains(self, values: Any) -> Any:
        return super().contains(values) & (values // 1 == values)


class _Angles(Range):
    def __str__(self) -> str:
        return "an angle in radians, from -2π to 2π"

    def reported(self, name: str, values: Any) -> dict[str, Estimate]:
        return {name: Estimate(values)}

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        turned = values + step
        return turned - 2 * np.pi * jnp.round(turned / (2 * np.pi))

    def reopened(self, values: np.ndarray, inner: np.ndarray, share: float) -> np.ndarray:
        return values


class _Constant(Range):
    has_link = is_fitted = False

    def reported(self, name: str, values: Any) -> dict[str, Estimate]:
        return {}

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        return values

    def distinct(self, free: Mask) -> Mask:
        return np.zeros_like(free)


class _Variance(Range):
    def stepped(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        return values * covariances.stretch(step) ** 2


class _Covariance(Range):
    joint_axes, has_link, reach = 2, False, REACH

    def check(self, values: np.ndarray, name: str) -> None:
        covariances.check(values, name)

    def typical(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.ones((*shape, 1)) * np.eye(shape[-1])

    def reported(self, name: str, values: Any) -> dict[str, Estimate]:
        return {name: Estimate(values, np.where(np.eye(values.shape[-1]), 0, -np.inf))}

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        return covariances.moved(values, step)

    def distinct(self, free: Mask) -> Mask:
        return np.tril(free)


class Simplex(Range):
    """Shares of a total of 1, along the last axis."""

    joint_axes = 1

    def __str__(self) -> str:
        return "a share of a total of 1 along the last axis"

    def contains(self, values: Any) -> Any:
        return super().contains(values) & (abs(values.sum(-1, keepdims=True) - 1) < 2e-3)

    def check(self, values: np.ndarray, name: str) -> None:
        simplex.check_rows(values, name)

    def typical(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, 1 / shape[-1])

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        logs = logspace.log(values)
        return jnp.exp(simplex.normalised(logs + step, logs, frozen))

    def pinned(self, values: Any) -> Mask:
        return values == self.low

    def coordinates(self, free: Mask, values: np.ndarray) -> Mask:
        """Leave out each row's largest share, which follows from the others."""
        free = free & ~self.pinned(values)
        largest = np.where(free, values, -np.inf).argmax(-1, keepdims=True)
        np.put_along_axis(free, largest, False, -1)
        return free

    def count(self, free: Mask) -> int:
        return int((free.sum(-1) - 1).clip(0).sum())


class _LogSimplex(Simplex):
    def check(self, values: np.ndarray, name: str) -> None:
        simplex.check_rows(np.exp(values), f"exp({name})")

    def typical(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.log(super().typical(shape))

    def reported(self, name: str, values: Any) -> dict[str, Estimate]:
        part, dot, field = name.rpartition(".")
        return {part + dot + field.removeprefix("log_"): Estimate(jnp.exp(values), 0, 1)}

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        return simplex.normalised(values + step, values, frozen)

    def rebalanced(self, new: np.ndarray, old: np.ndarray, moving: Mask) -> np.ndarray:
        before, after = (np.logaddexp.reduce(np.where(moving, x, -np.inf), -1) for x in (old, new))
        return new + (before - after)[..., None]

    def reopened(self, values: np.ndarray, inner: np.ndarray, share: float) -> np.ndarray:
        return np.logaddexp(values + np.log1p(-share), inner + np.log(share))


@dataclasses.dataclass(frozen=True)
class Slopes(Range):
    """The slopes of another field's link, with the covariates along the last axis.

    Attributes:
        of: The name of that other field.
        on_shares: Whether that field is a simplex, so that only differences between slopes matter.
    """

    axes: tuple[str, ...] | None = ("covariates",)
    of: str = ""
    on_shares: bool = False

    def under(self, part: str) -> Self:
        return self.but(of=f"{part}.{self.of}")

    def count(self, free: Mask, possible: Mask | None = None) -> int:
        """Count the free slopes. In a simplex, one of each row's `possible` outcomes has none."""
        possible = np.ones(free.shape[:-1], bool) if possible is None else possible
        if not self.on_shares:
            return super().count(free & possible[..., None])
        most = (possible.sum(-1, keepdims=True) - 1).clip(0)
        return int(np.minimum((free & possible[..., None]).sum(-2), most).sum())

    def log_prior(self, values: Array, possible: Any, prior: Prior) -> Any:
        """Return the Gaussian log density of the `possible` outcomes' slopes, less its constant."""
        if prior.coefficients is None:
            return 0.0
        live = jnp.broadcast_to(possible[..., None], values.shape)
        if self.on_shares:  # about their mean, so that no outcome is special
            values = 2**0.5 * (values - values.mean(-2, keepdims=True, where=live))
        return -((jnp.where(live, values, 0) / prior.coefficients) ** 2).sum() / 2

    def reference(self, possible: Any) -> Any:
        """Return each row's reference outcome: staying if it can, or else the first possible."""
        first = jnp.argmax(possible, -1)
        if len(self.state_axes) < 2:
            return first
        return jnp.where(jnp.diagonal(possible), jnp.arange(len(first)), first)


NAMED = {
    "real": Range(),
    "positive": Range(0),
    "non-negative": Range(0, closed=True),
    "probability": Range(0, 1, closed=True),
    "angle": _Angles(-6.29, 6.29, closed=True),
    "count": _Counts(0, closed=True),
    "simplex": Simplex(0, 1, closed=True, axes=("outcomes",)),
    "log simplex": _LogSimplex(-math.inf, 0, closed=True, axes=("outcomes",)),
    "covariance": _Covariance(axes=("outputs", "outputs"), is_spread=True),
    "constant": _Constant(),
}
SPREAD, VARIANCE, UNDECLARED = Range(0, is_spread=True), _Variance(0, is_spread=True), _Undeclared()
RangeLike = str | tuple[float, float] | Range


def as_range(given: RangeLike) -> Range:
    """Return the range with this name, or the numbers strictly between these bounds."""
    if isinstance(given, Range):
        return given
    if isinstance(given, str) and given in NAMED:
        return NAMED[given]
    if isinstance(given, tuple) and len(given) == 2 and given[0] < given[1]:
        return Range(float(given[0]), float(given[1]))
    raise ValueError(f"{given!r} is no range; pass (low, high), or one of {', '.join(NAMED)}")


def parameter(within: RangeLike, *, per_state: bool = True, **options: Any) -> Any:
    """Declare a field of an `Emission` with its range.

    Args:
        within: "real", "positive", "non-negative", "probability", "angle" or bounds `(low, high)`;
            "simplex" or "log simplex" for shares along the last axis; "covariance" for matrices;
            or "constant" for what no fit changes.
        per_state: Whether its first axis is the state.
        **options: As for `dataclasses.field`.

    >>> @dataclasses.dataclass(frozen=True)
    ... class Waits:
    ...     rates: jax.Array = parameter("positive")
    """
    if within == "count":
        raise ValueError('a whole number cannot be fitted; make it "constant", or a static field')
    allowed = as_range(within) if per_state else as_range(within).but(state_axes=())
    return dataclasses.field(metadata={"range": allowed}, **options)


def declared(family: Any) -> dict[str, Range]:
    """Return the range of each field of a family that was declared with `parameter`."""
    fields = dataclasses.fields(family)
    return {field.name: field.metadata["range"] for field in fields if "range" in field.metadata}
