"""Parameters that depend on covariates, through a link."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from seqjax import pytrees, storage
from seqjax.hmm import precision
from seqjax.hmm.emissions import spread
from seqjax.hmm.emissions.base import (
    Emission,
    Family,
    Moments,
    Observations,
    PerState,
    Refuse,
    States,
    as_numbers,
    blank,
    within_columns,
)
from seqjax.hmm.emissions.composite import Wrapper
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import Range, Simplex, Slopes, parameter
from seqjax.runtime.arrays import as_array
from seqjax.semirings.elements import float_dtype


@storage.register("hmm.WithCovariates")
@dataclass(frozen=True, eq=False)
class WithCovariates(Wrapper):
    """link(parameter) = link(its value in `base`) + weights · (x - center), for covariates x.

    A step holds the base's columns, then the F covariates, and is missing if it lacks one. The link
    follows the parameter's range: a logarithm, a log-odds, a softmax or the identity.

    Attributes:
        base: The family where the covariates are at `center`.
        weights: From a field of `base` to its slopes: that field's shape, then F.
        center: `[F]`; by default zeros. `hmm.fit` sets it to the covariates' means.

    >>> from seqjax import hmm
    >>> visits = WithCovariates(hmm.Poisson([3.0]), {"rates": [[np.log(2)]]})
    >>> visits.at([1.0]).rates.round(4).tolist()
    [6.0]
    """

    base: Emission
    weights: Mapping[str, Float[Any, "states *shape covariates"]]
    center: Any = parameter("constant", per_state=False, default=None, kw_only=True)

    _step_ranks = (1,)

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping) or not self.weights:
            raise TypeError('weights must map a field to its slopes, as in {"rates": slopes}')
        object.__setattr__(self, "weights", {n: as_array(w) * 1.0 for n, w in self.weights.items()})
        super().__post_init__()

    @classmethod
    def blank(
        cls,
        num_states: int,
        observations: np.ndarray,
        *,
        base: Family = None,
        parameters: str | Sequence[str] = (),
        num_columns: int = 1,
    ) -> Self:
        """The first `num_columns` go to `base`. By default only its first parameter varies."""
        columns = observations.reshape(len(observations), -1)
        if base is None or not 0 < num_columns < columns.shape[1]:
            raise ValueError(
                "put the covariates after the observed columns, and name the family, as in "
                "hmm.WithCovariates.family(base=hmm.Poisson)"
            )
        own = columns[:, 0] if num_columns == 1 else columns[:, :num_columns]
        plain, center = blank(base, num_states, own), spread.pooled(columns[:, num_columns:])[0]
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        names = _linked(plain, names or pytrees.fields(type(plain), False)[:1])
        weights = {n: np.zeros((*np.shape(getattr(plain, n)), len(center))) for n in names}
        return cls(plain, weights, center=center)

    @precision.widest
    def at(self, covariates: Float[Any, " covariates"]) -> Emission:
        """Return the base family for these values of the covariates."""
        x, allowed = jnp.atleast_1d(jnp.asarray(covariates)), self.base._ranges()
        x = x if self.center is None else x - self.center
        changed = {
            name: allowed[name].moved(getattr(self.base, name), jnp.dot(w, x, precision="highest"))
            for name, w in self.weights.items()
        }
        return replace(self.base, **changed)  # type: ignore[type-var]

    def log_density(self, observations: Observations) -> PerState:
        return self._each_step("log_density", observations)

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        return self._each_step("cdf", observations)

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        raise ValueError("this family has covariates; draw with hmm.sample(..., given=covariates)")

    def simulate(
        self, key: PRNGKeyArray, states: States, given: Array, previous: Array | None
    ) -> Observations:
        own, x = jnp.split(given, [self.base.num_given], 1)

        def draw(key: PRNGKeyArray, state: Array, own: Array, x: Array) -> Array:
            return self.at(x).simulate(key, state[None], own[None], None).ravel()

        drawn = jax.vmap(draw)(jax.random.split(key, len(states)), states, own, x)
        dtype = jnp.result_type(*jax.tree.leaves(self), float)
        return jnp.concatenate([drawn.astype(dtype), x.astype(dtype)], 1)

    def _redrawn(self, key: PRNGKeyArray, states: States, like: Observations) -> Observations:
        def draw(key: PRNGKeyArray, state: Array, own: Array, x: Array) -> Array:
            return jnp.append(self.at(x)._redrawn(key, state[None], own[None]), x)

        return jax.vmap(draw)(jax.random.split(key, len(states)), states, *self._split(like))

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return self.base.embedding(self._split(observations)[0])

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (math.prod(self.base.observation_shape) + self._num_covariates,)

    @property
    def num_given(self) -> int:
        return self.base.num_given + self._num_covariates

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        (own, x), width = self._split(values), values.shape[1] - self._num_covariates
        own = self.base.encode(own, within_columns(refuse, values.shape, 0))
        x = as_numbers(x, within_columns(refuse, values.shape, width))
        return np.hstack([own.reshape(len(x), width), x])

    def missing(self, observations: Observations) -> Bool[Array, " time"]:
        own, x = self._split(observations)
        return self.base.missing(own) | jnp.isnan(x).any(1)

    def check(self) -> None:
        size = self._num_covariates
        for name in _linked(self.base, list(self.weights)):
            shape, expected = self.weights[name].shape, (*np.shape(getattr(self.base, name)), size)
            if shape != expected:
                raise ValueError(f"the weights of {name} have shape {shape}; expected {expected}")
        if self.center is not None and np.shape(self.center) != (size,):
            raise ValueError(f"center has shape {np.shape(self.center)}; expected ({size},)")
        super().check()

    @property
    def _outcome_names(self) -> tuple[Any, ...]:
        return self.base._outcome_names

    def _own_ranges(self) -> dict[str, Range]:
        found, linked = super()._own_ranges(), self.base._ranges()
        for name in self.weights:
            found[f"weights.{name}"] = Slopes(
                axes=(*(linked[name].axes or ()), "covariates"),
                of=f"base.{name}",
                on_shares=isinstance(linked[name], Simplex),
            )
        return found

    def log_prior(self, prior: Prior) -> Array | float:
        own, linked, total = self._own_ranges(), self.base._ranges(), super().log_prior(prior)
        for name, slopes in self.weights.items():
            possible = ~linked[name].pinned(getattr(self.base, name))
            total += own[f"weights.{name}"].log_prior(slopes, possible, prior)  # type: ignore[attr-defined]
        return total

    def _centred(self, center: np.ndarray) -> Self:
        """Return the same family, with its base at other values of the covariates."""
        return replace(self, base=self.at(center), center=center)

    def rounding(self) -> Array | float:
        """Add the error from rounding each step's parameter, which is of first order."""
        units, eps = self.base._units(), jnp.finfo(float_dtype(self)).eps
        sizes = (abs(getattr(self.base, n) / units[n]).max() for n in self.weights if n in units)
        return self.base.rounding() + eps * sum(sizes)

    def _covariates(self, observations: Any) -> Float[Any, "time covariates"]:
        return self._split(observations)[1]

    def _in_basis(self, step: Self, basis: Any) -> Self:
        weights = {name: basis.slopes(slopes) for name, slopes in step.weights.items()}
        return replace(step, weights=weights)

    @property
    def _num_covariates(self) -> int:
        return next(iter(self.weights.values())).shape[-1]

    def _split(self, observations: Any) -> tuple[Any, Any]:
        size = self._num_covariates
        return observations[:, :-size].reshape(-1, *self.base.observation_shape), observations[
            :, -size:
        ]

    def _each_step(self, method: str, observations: Observations) -> Array:
        return jax.vmap(lambda y, x: getattr(self.at(x), method)(y[None])[0])(
            *self._split(observations)
        )

    def _moments(self, row: Observations) -> Moments:
        own, covariates = self._split(row[None])
        return self.at(covariates[0])._moments(own[0])


def _linked(base: Emission, names: list[str]) -> list[str]:
    """Return `names`, or raise if one of those fields cannot depend on covariates."""
    known = [name for name, allowed in base._own_ranges().items() if allowed.has_link]
    if any(isinstance(value, Emission) for value in vars(base).values()):
        raise ValueError(f"put WithCovariates inside {type(base).__name__}, rather than around it")
    for name in set(names) - set(known):
        raise ValueError(
            f"{type(base).__name__}.{name} cannot depend on covariates; those with a link are "
            f"{', '.join(known) or 'declared with hmm.parameter'}"
        )
    return names
