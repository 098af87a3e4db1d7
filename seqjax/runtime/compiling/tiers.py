"""Choosing a job's *tier*: how thoroughly it is compiled.

A job's size is its *work*, in units of 15 to 60 ns in a cheap program. Sizes, and never a clock,
decide the tier, so a script gives the same results every time it is run.
"""

import contextlib
import contextvars
import dataclasses
import enum
import functools
import math
from collections.abc import Hashable, Iterator

import jax

BREAK_EVEN = 2**26
"""A cheap program does this much work in the time that it takes to compile a tuned one."""

_ITERATIONS = 50  # how many iterations a fit is assumed to take


class Tier(enum.Enum):
    """A way to trace and compile a function.

    Attributes:
        CHEAP: Log space alone, without XLA's optimisations. It is the quickest to compile.
        TUNED: Probability space, with log space as its fallback. A caller's own `jit` gets this.
        OPTIMISTIC: `TUNED` without the fallback. Where that is needed, log Z and its derivatives
            are NaN, and the caller must run `TUNED` instead.
    """

    CHEAP = enum.auto()
    TUNED = enum.auto()
    OPTIMISTIC = enum.auto()


tracing = jax.make_user_context(Tier.TUNED)
"""Its `value` is the tier being traced. JAX keeps the traces of each value apart."""

_forced = contextvars.ContextVar[Tier | None]("forced", default=None)


@dataclasses.dataclass
class Usage:
    """The calls so far of one function on one shape.

    Attributes:
        work: Their total work, in which each call but the first counts four times.
        only_shape: The shape before padding that they all had, if they had just one.
    """

    work: float = 0
    only_shape: Hashable = None

    def charge(self, work: float, shape: Hashable = None) -> Tier:
        """Return the tier for one more call: cheap, until the total work reaches `BREAK_EVEN`."""
        if not self.work:
            self.only_shape = shape
        elif self.work < BREAK_EVEN and shape != self.only_shape:
            self.only_shape = None
        forced = _forced.get()
        expected = 4 * work if self.work else work  # a repeated call is likely to be repeated again
        self.work += math.inf if forced is Tier.TUNED else expected
        return forced or (Tier.CHEAP if self.work < BREAK_EVEN else Tier.TUNED)


@functools.lru_cache(maxsize=4096)
def usage(*job: Hashable) -> Usage:
    """Return the record of the calls that these values identify."""
    return Usage()


def for_fit(
    work: float,
    *,
    iterations: int = _ITERATIONS,
    optimistic: bool = False,
    earlier: Usage | None = None,
    shape: Hashable = None,
) -> Tier:
    """Return the tier for a fit with this much work in each of about so many iterations.

    If the `earlier` fits like it are given, they count too, and the ninth is tuned at the latest.
    A caller that can act on a NaN passes `optimistic`.
    """
    tier = (earlier or Usage()).charge(max(work * iterations, BREAK_EVEN / 32), shape)
    return _forced.get() or (Tier.OPTIMISTIC if optimistic and tier is Tier.TUNED else tier)


def is_mid_size(work: float, iterations: int = _ITERATIONS) -> bool:
    """Whether a fit is worth tuning, but would still spend much of its time compiling."""
    return BREAK_EVEN <= work * iterations < 32 * BREAK_EVEN


def chain_work(num_labels: int, num_edges: int | None = None) -> int:
    """Return the work at one position of a chain. A label costs as much as a dozen edges."""
    return 12 * num_labels + (num_labels**2 if num_edges is None else num_edges)


@contextlib.contextmanager
def forced(tier: Tier) -> Iterator[None]:
    """Use one tier whatever the size. A call that is forced to `TUNED` stays tuned afterwards."""
    token = _forced.set(tier)
    try:
        yield
    finally:
        _forced.reset(token)
