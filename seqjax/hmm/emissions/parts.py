"""The parts of an emission that are fitted one by one, and how a fit's constraints reach each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax import pytrees
from seqjax.hmm.emissions import numeric
from seqjax.hmm.emissions.base import Emission, Frozen, Observations, PerState
from seqjax.hmm.emissions.composite import Wrapper
from seqjax.hmm.emissions.independent import Independent
from seqjax.hmm.emissions.zero_inflated import ZeroInflated
from seqjax.hmm.parameters.basis import Basis
from seqjax.hmm.parameters.prior import Prior


def map_parts(function: Callable[[str, Any], Emission], emission: Emission) -> Emission:
    """Replace each part by `function(name, part)`, for a name such as `emission.parts.0`."""
    return pytrees.map_named(
        lambda name, node: function(name, node) if _is_part(node) else node,
        {"emission": emission},
        is_leaf=_is_part,
    )["emission"]


def parts_of(emission: Emission, rows: Any = None, name: str = "emission") -> dict[str, Any]:
    """Return each part under its name, paired with its columns of `rows`."""
    rows = np.zeros((0, *emission.observation_shape)) if rows is None else rows
    if isinstance(emission, ZeroInflated):
        return parts_of(emission.base, rows, f"{name}.base")
    if not isinstance(emission, Independent):
        return {name: (emission, rows)}
    each = (parts_of(*pair, f"{name}.parts.{n}") for n, pair in enumerate(emission._split(rows)))
    return {name: pair for found in each for name, pair in found.items()}


def columns_of(emission: Emission) -> dict[str, tuple[Any, list[int]]]:
    """Return each part under its name, paired with the numbers of its columns."""
    numbers = np.arange(math.prod(shape := emission.observation_shape)).reshape(1, *shape)
    return {n: (x, own.ravel().tolist()) for n, (x, own) in parts_of(emission, numbers).items()}


def moment_names(emission: Emission, columns: list[Any] | None) -> list[Any] | None:
    """Return names for the predicted means: each output column's, or each symbol's."""
    parts, names = columns_of(emission).values(), list[Any]()
    for part, numbers in parts:
        own = [columns[n] if columns else n for n in numbers[: part._num_outputs]]
        symbols = [x if len(parts) == 1 else f"{own[0]}={x}" for x in part._outcome_names]
        names += symbols or own
    return names if columns or any(part._outcome_names for part, _ in parts) else None


def given_columns(emission: Emission) -> list[int | None]:
    """Return the numbers of the columns that a draw must be given.

    An entry is None for a value that has no column, such as a `Multinomial`'s total.
    """
    found: list[int | None] = []
    for part, own in columns_of(emission).values():
        spare = own[part._num_outputs :]
        lacking = max(part.num_given - len(spare), 0)
        found += [*[None] * lacking, *spare[len(spare) - part.num_given + lacking :]]
    return found


def output_columns(emission: Emission) -> list[int]:
    """Return the numbers of the columns that a family draws, rather than takes as given."""
    return [n for part, own in columns_of(emission).values() for n in own[: part._num_outputs]]


@dataclass(frozen=True, eq=False)
class _Constrained(Wrapper):
    """A part wrapped with a fit's constraints for one step. It is never stored in a model."""

    base: Any
    frozen: Frozen
    shared: Frozen
    basis: Basis | None
    by_newton: bool = field(metadata={"static": True})

    def __post_init__(self) -> None:
        pass  # the default would convert `basis`, a tuple, to an array

    def statistics(self, observations: Observations, weights: PerState) -> Any:
        if self.by_newton:
            return numeric.statistics(self.base, self._move, observations, weights)
        return self.base.statistics(observations, weights, self.basis)

    def maximize(self, statistics: Any, prior: Prior, frozen: Frozen) -> Self:
        if self.by_newton:
            new = numeric.maximize(self.base, self._move, statistics, prior, frozen, self.shared)
        else:
            new = self.base.maximize(statistics, prior, frozen, self.basis)
        return replace(self, base=new)

    def carried(self, statistics: Any, new: Self) -> Any:
        return numeric.carried(statistics)  # online EM has no basis, so it is by Newton

    def moved(self, step: Any, frozen: Frozen) -> Self:
        def alike(name: str, leaf: Array) -> Array:
            return jnp.where(self.shared[name], leaf[:1], leaf) if name in self.shared else leaf

        return replace(self, base=self._move(pytrees.map_named(alike, step)))

    @property
    def _parts(self) -> list[Emission]:
        return [self.base]

    def _move(self, step: Any) -> Emission:
        """Move each state by its own step only, which keeps the Hessian block-diagonal."""
        step = step if self.basis is None else self.base._in_basis(step, self.basis)
        own = self.base.moved(step, self.frozen)
        if not self.shared:
            return own
        # A step may be scaled by a state's spread, so shared fields use state 0's to stay equal.
        common = self.base.permuted(np.zeros(self.base.num_states, int)).moved(step, self.frozen)
        return pytrees.map_named(
            lambda name, x, y: jnp.where(self.shared[name], y, x) if name in self.shared else x,
            own,
            common,
        )


def constrained(
    part: Emission, frozen: Frozen, shared: Frozen, basis: Basis | None, by_newton: bool
) -> Emission:
    """Return a part whose M-step and `moved` keep to these constraints."""
    return _Constrained(part, frozen, shared, basis, by_newton) if by_newton or basis else part


def unconstrained(emission: Emission) -> Emission:
    """Undo `constrained`, in every part."""
    return map_parts(
        lambda _, part: part.base if isinstance(part, _Constrained) else part, emission
    )


def _is_part(node: Any) -> bool:
    return isinstance(node, Emission) and not isinstance(node, Independent | ZeroInflated)
