"""Continuous time: the transition over a gap is the exponential of a generator."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from seqjax.hmm.dynamics.base import Dynamics, Expansions
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.dynamics.exponential import log_exponential
from seqjax.hmm.dynamics.links import Bases, Link
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.generators import GENERATOR
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import NAMED, Range, Slopes
from seqjax.optimize import newton
from seqjax.runtime.arrays import is_known
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.logspace import logsumexp, where

_SLOPES = Slopes(state_axes=(0, 1), of="log_intensities")
Tables = Float[Array, "*steps source target"]


class Continuous(Dynamics):
    """The intensities over the gap before step t are `exp(log_intensities + weights @ uₜ)`."""

    def _rows(self, size: int) -> dict[str, Any]:
        rows = {
            "log_intensities": (size,),
            "input_weights": (size, self.num_inputs),
            "is_exact": (),
        }
        return {name: row for name, row in rows.items() if getattr(self.model, name) is not None}

    @property
    def _ranges(self) -> dict[str, Range]:
        return {
            "log_intensities": GENERATOR,
            "input_weights": _SLOPES,
            "is_exact": NAMED["constant"],
        }

    @property
    def links(self) -> list[Link]:
        return [*super().links, Link(self.model, "input_weights", _SLOPES, GENERATOR)]

    def check(self) -> None:
        if self.model.is_exact is None or not is_known(self.model):
            return
        can_leave = ~np.isneginf(self.model.log_intensities).all(1)
        if (wrong := np.flatnonzero(can_leave & (np.asarray(self.model.is_exact) > 0))).size:
            raise ValueError(
                f"the exact state {wrong[0]} can be left; list absorbing states, counted from 0"
            )

    @property
    def implied(self) -> dict[str, np.ndarray]:
        return {"log_intensities": np.isneginf(self.model.log_intensities)}

    @property
    def is_timed(self) -> bool:
        return True

    @property
    def allowed(self) -> Bool[np.ndarray, "source target"]:
        return (np.asarray(self.model.log_intensities) > -np.inf) | np.eye(self.size, dtype=bool)

    @property
    def moves(self) -> Float[np.ndarray, "source target"]:
        """The uniformised chain: its steps are a Poisson clock's ticks, faster than any jumps."""
        jumps = simplex.to_probs(self.model.log_intensities) * self.mean_stays
        return jumps + np.eye(self.size, dtype=jumps.dtype) * (1 - jumps.sum(1, keepdims=True))

    @property
    def mean_stays(self) -> float:
        total = simplex.to_probs(self.model.log_intensities).sum()
        return 0.5 / (total + (total == 0))

    def over(self, interval: Any) -> Tables:
        return _over(self.model.log_intensities, interval)

    @property
    def chain_work(self) -> int:
        return super().chain_work + 16 * self.size**3

    def rounding(self) -> Array:
        return super().rounding() + 64 * jnp.finfo(self.model.log_intensities.dtype).eps

    def transitions(self, drivers: Drivers) -> Tables:
        return _transitions(self._log_rates(drivers), drivers)

    def sparse_edges(self) -> None:
        return None

    def guessed(self, pairs: np.ndarray, stays: np.ndarray, gap: float) -> Any:
        logs = np.log(pairs / pairs.sum(1, keepdims=True) / gap)
        banned = np.isneginf(self.model.log_intensities)
        return self.model._replace(log_intensities=np.where(banned, -np.inf, logs))

    def expand(self, expected: Any, drivers: Drivers, frozen: Frozen, bases: Bases) -> Expansions:
        """Approximate the curvature by the squared scores of the pairs of states (Gauss-Newton).

        Giving each pair a pseudo-random sign lets one extra gradient estimate all those squares.
        """
        later = drivers.at((*[slice(None)] * (expected.unary.ndim - 2), slice(1, None)))
        pairs, log_rates = expected.transition, self._log_rates(later)
        weights = pairs.sum((-2, -1), keepdims=True)
        probes = _signs(pairs) * jnp.sqrt((pairs / where(weights > 0, weights, 1)).clip(0))
        pull_back = jax.vjp(lambda logs: _transitions(logs, later), log_rates)[1]
        slopes, scores = jax.vmap(pull_back)(jnp.stack([pairs, probes]))[0]
        # For a very unlikely stay, the true curvature grows like the score, not like its square.
        scores *= jnp.sqrt(weights / (abs(scores).max((-2, -1), keepdims=True) / 2).clip(1))

        terms = jnp.ones((weights.size, 1), pairs.dtype)
        if later.inputs is not None:
            inputs, basis = later.inputs.reshape(weights.size, -1), bases.get("input_weights")
            terms = jnp.hstack([terms, basis.whitened(inputs) if basis else inputs])
        slopes, scores = (x.reshape(len(terms), self.size**2) for x in (slopes, scores))
        gradient = jnp.dot(slopes.T, terms, precision="highest").ravel()
        scores = (scores[..., None] * terms[:, None]).reshape(len(terms), gradient.size)
        curvature = jnp.dot(scores.T, scores, precision="highest")
        own = newton.Quadratic(gradient[None, None], curvature[None, None], weights.sum()[None])
        return super().expand(expected, drivers, frozen, bases) | {"input_weights": own}

    def ascend_stationary(
        self, starts: Array, pairs: Array, prior: Prior, frozen: Frozen, length: Any
    ) -> Any:
        return self.model  # `ascend` takes the stationary start into account

    def _concentrations(self, prior: Prior) -> dict[str, Array]:
        return {"log_initial": prior.initial}

    def _log_rates(self, drivers: Any) -> Tables:
        shape = *drivers.gaps.shape, self.size, self.size
        return jnp.broadcast_to(self.links[-1].at(drivers.inputs), shape)


def _transitions(log_rates: Tables, drivers: Any) -> Tables:
    logs = log_exponential(log_rates, drivers.gaps)
    if drivers.entries is None:
        return logs
    # The density of an exact entry: be in some other state until then, and jump.
    entered = drivers.entries[..., None, :]
    jumps = logsumexp(where(entered, log_rates, -jnp.inf))
    return where(entered, logsumexp(logs + jumps[..., None, :])[..., None], logs)


@program()
def _over(log_rates: Float[Array, "source target"], interval: Any) -> Tables:
    gaps = jnp.asarray(interval, log_rates.dtype)
    return jnp.exp(log_exponential(jnp.broadcast_to(log_rates, gaps.shape + log_rates.shape), gaps))


def _signs(like: Tables) -> Tables:
    """Return a Walsh function of the step for each pair, so that no two pairs' signs correlate."""
    shape = like.size // like.shape[-1] ** 2, like.shape[-1] ** 2
    step, pair = (lax.broadcasted_iota(jnp.int32, shape, axis) for axis in (0, 1))
    return (1 - 2 * (lax.population_count(step & pair) & 1)).astype(like.dtype).reshape(like.shape)
