"""The length of a stay as a count, with a few parameters for each state."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax import pytrees, storage
from seqjax.checks import require_counts
from seqjax.hmm import precision
from seqjax.hmm.emissions import numeric
from seqjax.hmm.emissions.base import Emission, Observations, PerState
from seqjax.hmm.emissions.composite import Wrapper
from seqjax.hmm.emissions.counts import NegativeBinomial, Poisson
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.optimize import newton
from seqjax.semirings import logspace
from seqjax.semirings.elements import float_dtype


@storage.register("hmm.Stays")
@dataclass(frozen=True, eq=False)
class Stays(Wrapper):
    """Parametric durations: a stay lasts 1 + a count steps, truncated at `longest` steps.

    Attributes:
        base: The count's law in each state: a `Poisson` or a `NegativeBinomial`.
        longest: L, the longest stay. Inference costs L×K a step, so set it just above any likely
            stay.

    >>> np.exp(Stays(Poisson([1.0]), longest=3).table()).round(4).tolist()
    [[0.4, 0.4, 0.2]]
    """

    base: Emission
    longest: int = field(metadata={"static": True})

    @precision.widest
    def table(self) -> Float[Array, "states lengths"]:
        """Return log P(a stay lasts 1, 2, … L steps | state)."""
        return self.log_density(self._counts).T

    def log_density(self, observations: Observations) -> PerState:
        total = logspace.logsumexp(self.base.log_density(self._counts), 0)
        return self.base.log_density(observations) - total[None]

    def statistics(self, observations: Observations, weights: PerState) -> newton.Quadratic:
        return numeric.statistics(self, lambda step: self.moved(step, {}), observations, weights)

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.durations, self.table())

    def check(self) -> None:
        require_counts(1, longest=self.longest)
        if not isinstance(self.base, Poisson | NegativeBinomial) or self.base.observation_shape:
            raise TypeError("stays follow a Poisson or a NegativeBinomial, with one count a state")
        super().check()

    @property
    def _counts(self) -> Float[Array, " lengths"]:
        return jnp.arange(self.longest, dtype=float_dtype(self))

    def _lasting(self, means: Float[np.ndarray, " states"]) -> Self:
        """Return a start for a fit, whose stays have about these means."""
        counts = (means - 1).clip(0.5, max(0.7 * self.longest, 0.5))
        changed: Any = {next(iter(pytrees.named_leaves(self.base))): counts}
        return replace(self, base=replace(self.base, **changed))  # type: ignore[type-var]
