"""Transitions that depend on inputs, through a softmax."""

from typing import Any

from jaxtyping import Array

from seqjax.hmm.dynamics.base import MOVES, Dynamics, Expansions
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.dynamics.links import Bases, Link
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.parameters.ranges import Range, Slopes

_SLOPES = Slopes(state_axes=(0, 1), of="log_transition", on_shares=True)


class InputDriven(Dynamics):
    """Row i of the transition into step t is `softmax(log_transition[i] + weights[i] @ uₜ)`."""

    def _rows(self, size: int) -> dict[str, Any]:
        return super()._rows(size) | {"input_weights": (size, self.num_inputs)}

    @property
    def _ranges(self) -> dict[str, Range]:
        return super()._ranges | {"input_weights": _SLOPES}

    @property
    def links(self) -> list[Link]:
        return [*super().links, Link(self.model, "input_weights", _SLOPES, MOVES)]

    def transitions(self, drivers: Drivers) -> Array:
        return self.links[-1].at(drivers.inputs)

    def expand(self, expected: Any, drivers: Any, frozen: Frozen, bases: Bases) -> Expansions:
        own = self.links[-1].expand(expected.transition, drivers.inputs[..., 1:, :], frozen, bases)
        return super().expand(expected, drivers, frozen, bases) | {"input_weights": own}
