"""Explicit durations: the length of a stay follows a free table, or a parametric law."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.hmm.dynamics.base import SHARES, Dynamics, Expansions
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.dynamics.links import Bases
from seqjax.hmm.emissions.base import Frozen, within
from seqjax.hmm.emissions.stays import Stays
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import Range
from seqjax.hmm.unfolding import Scores
from seqjax.runtime.compiling import tiers
from seqjax.structures import SemiMarkov


class _Durations(Dynamics):
    """Dynamics with explicit durations, whose transition applies only when a stay ends."""

    @property
    def _longest(self) -> int:
        raise NotImplementedError

    @property
    def implied(self) -> dict[str, np.ndarray]:
        never_repeats = np.isneginf(np.diag(self.model.log_transition)).all()
        return {"log_transition": np.eye(self.size, dtype=bool) & never_repeats}

    @property
    def num_chain_states(self) -> int:
        return self.size * self._longest

    @property
    def chain_work(self) -> int:
        return tiers.chain_work(self.num_chain_states, 2 * (self.num_chain_states + self.size**2))

    @property
    def mean_stays(self) -> Float[np.ndarray, " states"]:
        probs = simplex.to_probs(self.log_durations)
        return (probs * np.arange(1, probs.shape[1] + 1, dtype=probs.dtype)[None]).sum(1)

    def require_no_durations(self, remedy: str) -> None:
        raise ValueError(f"this model has explicit durations; {remedy}")

    def scores(self, unary: Array, transitions: Array | None, mask: Any) -> Scores:
        return SemiMarkov(super().scores(unary, None, mask), self.log_durations.T)  # type: ignore[arg-type, union-attr]

    def sparse_edges(self) -> None:
        return None  # the unfolded chain has its own list


class WithDurations(_Durations):
    """Each length of stay has a probability of its own."""

    def _rows(self, size: int) -> dict[str, tuple[int, ...]]:
        return super()._rows(size) | {"log_durations": (self._longest,)}

    @property
    def _ranges(self) -> dict[str, Range]:
        return super()._ranges | {"log_durations": SHARES}

    @property
    def _longest(self) -> int:
        return (1, *np.shape(self.model.log_durations))[-1]

    @property
    def log_durations(self) -> Array:
        return self.model.log_durations

    def _concentrations(self, prior: Prior) -> dict[str, Array]:
        return super()._concentrations(prior) | {"log_durations": prior.durations}


class ParametricDurations(_Durations):
    """The lengths follow the model's `stays`."""

    @property
    def _ranges(self) -> dict[str, Range]:
        return super()._ranges | {f"stays.{n}": x for n, x in self.model.stays._ranges().items()}

    @property
    def _longest(self) -> int:
        return self.model.stays.longest

    @property
    def log_durations(self) -> Array:
        return self.model.stays.table()

    def check(self) -> None:
        super().check()
        if not isinstance(stays := self.model.stays, Stays):
            raise TypeError(
                f"the durations are a {type(stays).__name__}; say how long a stay may last, as in "
                "hmm.Stays(hmm.Poisson(rates), longest=50)"
            )
        stays.check()
        if stays.num_states != self.size:
            raise ValueError(f"the stays have {stays.num_states} states; expected {self.size}")

    def guessed(self, pairs: np.ndarray, stays: np.ndarray, gap: float) -> Any:
        return super().guessed(pairs, stays, gap)._replace(stays=self.model.stays._lasting(stays))

    def expand(self, expected: Any, drivers: Drivers, frozen: Frozen, bases: Bases) -> Expansions:
        extra = jnp.arange(self._longest, dtype=expected.segment.dtype)
        own = self.model.stays.statistics(extra, expected.segment)
        return super().expand(expected, drivers, frozen, bases) | {"stays": own}

    def ascend(
        self, found: Expansions, starts: Array | None, prior: Prior, frozen: Frozen, bases: Bases
    ) -> Any:
        stays = self.model.stays.maximize(found["stays"], prior, within(frozen, "stays"))
        return super().ascend(found, starts, prior, frozen, bases)._replace(stays=stays)

    def log_prior(self, prior: Prior) -> Array:
        return super().log_prior(prior) + self.model.stays.log_prior(prior)

    def moved(self, step: Any, frozen: Frozen, bases: Bases) -> Any:
        stays = self.model.stays.moved(step.stays, within(frozen, "stays"))
        return super().moved(step, frozen, bases)._replace(stays=stays)
