"""A product of families, for columns of mixed type."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import (
    Emission,
    Family,
    Frozen,
    Moments,
    Observations,
    PerState,
    Refuse,
    States,
    blank,
    within,
    within_columns,
)
from seqjax.hmm.emissions.composite import Composite
from seqjax.hmm.parameters.prior import Prior


@storage.register("hmm.Independent")
@dataclass(frozen=True, eq=False)
class Independent(Composite):
    """Families that are independent given the state. A step holds their columns, in order.

    >>> from seqjax import hmm
    >>> Independent([hmm.Poisson([1.0, 9.0]), hmm.Bernoulli([[0.1, 0.5]] * 2)]).observation_shape
    (3,)
    """

    parts: Sequence[Emission]

    _step_ranks = (1,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))

    @classmethod
    def blank(
        cls,
        num_states: int,
        observations: np.ndarray,
        *,
        parts: Sequence[Family | tuple[Family, int]] = (),
    ) -> Self:
        """Each of `parts` is a family for one column, or a pair of a family and its width."""
        pairs = [part if isinstance(part, tuple) else (part, 1) for part in parts]
        columns, widths = observations.reshape(observations.shape[0], -1), [w for _, w in pairs]
        if sum(widths) != columns.shape[1]:
            raise ValueError(
                f"the parts cover {sum(widths)} of {columns.shape[1]} columns; pass a family such "
                "as hmm.Independent.family(parts=[(hmm.Gaussian, 2), hmm.Poisson])"
            )
        blocks = [b[:, 0] if b.shape[1] == 1 else b for b in _blocks(columns, widths)]
        return cls([blank(f, num_states, b) for (f, _), b in zip(pairs, blocks, strict=True)])

    def log_density(self, observations: Observations) -> PerState:
        first, *others = (missing.log_density(*pair) for pair in self._split(observations))
        return sum(others, first)

    def cdf(self, observations: Observations) -> Float[Array, "time states outputs"]:
        each = (part.cdf(rows) for part, rows in self._split(observations))
        return jnp.concatenate([x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in each], 2)

    def statistics(self, observations: Observations, weights: PerState) -> list[Any]:
        return [missing.statistics(*pair, weights) for pair in self._split(observations)]

    def maximize(self, statistics: list[Any], prior: Prior, frozen: Frozen) -> Self:
        each = zip(self.parts, statistics, self._frozen(frozen), strict=True)
        return type(self)([part.maximize(found, prior, held) for part, found, held in each])

    def carried(self, statistics: list[Any], new: Self) -> list[Any]:
        each = zip(self.parts, statistics, new.parts, strict=True)
        return [part.carried(found, following) for part, found, following in each]

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        keys = jax.random.split(key, len(self.parts))
        return _beside(part.sample(k, states) for part, k in zip(self.parts, keys, strict=True))

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return np.hstack([part.embedding(block) for part, block in self._split(observations)])

    def perturbed(self, key: PRNGKeyArray) -> Self:
        keys = jax.random.split(key, len(self.parts))
        return type(self)([part.perturbed(k) for part, k in zip(self.parts, keys, strict=True)])

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (sum(self._widths),)

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        encoded = np.empty(values.shape, jnp.result_type(float))
        ends = np.cumsum(self._widths).tolist()
        for (part, block), width, end in zip(self._split(values), self._widths, ends, strict=True):
            own = part.encode(block, within_columns(refuse, values.shape, end - width))
            encoded[:, end - width : end] = own.reshape(-1, width)
        return encoded

    def check(self) -> None:
        if not self.parts or not all(isinstance(part, Emission) for part in self.parts):
            raise ValueError("Independent needs a list of emissions, such as [Poisson(rates), ...]")
        super().check()
        if len(set(sizes := [part.num_states for part in self.parts])) > 1:
            raise ValueError(f"the parts have {sizes} states; give them all the same number")

    def mean(self) -> Array | None:
        means = [part.mean() for part in self.parts]
        return None if any(mean is None for mean in means) else _beside(means)

    def _moments(self, row: Observations) -> Moments:
        each = [part._moments(rows[0]) for part, rows in self._split(row[None])]
        return jnp.concatenate(each, -1)

    def simulate(
        self, key: PRNGKeyArray, states: States, given: Array, previous: Array | None
    ) -> Observations:
        keys = jax.random.split(key, len(self.parts))
        inputs = _blocks(given, [part.num_given for part in self.parts])
        pasts = (
            [None] * len(keys)
            if previous is None
            else [b[0] for _, b in self._split(previous[None])]
        )
        each = zip(self.parts, keys, inputs, pasts, strict=True)
        return _beside(part.simulate(k, states, own, past) for part, k, own, past in each)

    def _redrawn(self, key: PRNGKeyArray, states: States, like: Observations) -> Observations:
        each = zip(self._split(like), jax.random.split(key, len(self.parts)), strict=True)
        return _beside(part._redrawn(k, states, rows) for (part, rows), k in each)

    @property
    def _is_symbolic(self) -> bool:
        return all(part._is_symbolic for part in self.parts)

    @property
    def _widths(self) -> list[int]:
        return [math.prod(part.observation_shape) for part in self.parts]

    def _split(self, observations: Any) -> list[tuple[Emission, Any]]:
        pairs = zip(self.parts, _blocks(observations, self._widths), strict=True)
        return [(part, block.reshape(-1, *part.observation_shape)) for part, block in pairs]

    def _frozen(self, frozen: Frozen) -> list[Frozen]:
        return [within(frozen, f"parts.{number}") for number in range(len(self.parts))]


def _blocks(columns: Any, widths: list[int]) -> list[Any]:
    ends = np.cumsum(widths).tolist()
    return [columns[:, end - width : end] for end, width in zip(ends, widths, strict=True)]


def _beside(blocks: Iterable[Any]) -> Array:
    return jnp.concatenate([b.reshape(len(b), math.prod(b.shape[1:])) * 1.0 for b in blocks], 1)
