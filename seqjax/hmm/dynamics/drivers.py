"""The data that an HMM's dynamics read at each step."""

from typing import Any, NamedTuple, Self

import jax
from jaxtyping import Bool, Float


class Drivers(NamedTuple):
    """Each field has a row for each step, or is None if the model does not read it.

    Attributes:
        inputs: The inputs to the transition into the step.
        initial_inputs: The covariates of the first state.
        first: Whether a sequence begins at this step, and so reads `initial_inputs`.
        gaps: The time since the step before.
        entries: Marks a state that was entered exactly at this step's time.
    """

    inputs: Float[Any, "*steps inputs"] | None = None
    initial_inputs: Float[Any, "*steps covariates"] | None = None
    first: Bool[Any, "*steps"] | None = None
    gaps: Float[Any, "*steps"] | None = None
    entries: Bool[Any, "*steps states"] | None = None

    def at(self, rows: Any) -> Self:
        """Return some of the rows."""
        return jax.tree.map(lambda leaf: leaf[rows], self)

    def where(self, live: Bool[Any, "*steps"] | None, numpy: Any) -> Self:
        """Zero the rows that are not `live`, since a NaN there would reach the gradient."""

        def cleared(leaf: Any) -> Any:
            rows = numpy.expand_dims(live, tuple(range(numpy.ndim(live), leaf.ndim)))
            return numpy.where(rows, leaf, numpy.zeros((), leaf.dtype))

        return self if live is None else jax.tree.map(cleared, self)
