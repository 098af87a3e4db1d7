"""The M-step of a family with no closed form: a Newton step on its expected log density.

The coordinates are those of the family's `moved`, laid out as `[states, columns, coordinates]`.
"""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax import pytrees
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import Range
from seqjax.optimize import newton
from seqjax.semirings.logspace import where

if TYPE_CHECKING:
    from seqjax.hmm.emissions.base import Emission, Frozen, Observations, PerState

Move = Callable[[Any], "Emission"]
"""Maps a step, laid out like a family, to the family with its parameters moved by that step."""


def statistics(
    family: "Emission", move: Move, observations: "Observations", weights: "PerState"
) -> newton.Quadratic:
    """Expand the expected log density about the family's parameters."""
    zeros = _packed(family, {}, weights.dtype)

    def densities(step: newton.Step) -> "PerState":
        return where(weights > 0, move(_unpacked(family, step)).log_density(observations), 0)

    found = newton.expand(lambda step: (weights * densities(step)).sum(), zeros, weights.sum(0))
    if family._by_column:
        return found
    # A density with a corner, like Laplace's, has no curvature, so use its squared scores instead.
    scores = jax.vmap(lambda unit: jax.jvp(densities, (zeros,), (unit,))[1], out_axes=-1)
    squares = (weights[..., None] * scores(newton.unit_steps(zeros)) ** 2).sum(0)[:, None]
    lacking = jnp.where(found.curvature.diagonal(0, -2, -1) == 0, squares, 0)
    return found._replace(curvature=found.curvature + jax.vmap(jax.vmap(jnp.diag))(lacking))


def maximize(
    family: "Emission",
    move: Move,
    found: newton.Quadratic,
    prior: Prior,
    frozen: "Frozen",
    shared: "Frozen | None" = None,
) -> Any:
    """Take one step from what `statistics` found."""
    found = found.plus(lambda step: move(_unpacked(family, step)).log_prior(prior))
    sizes = [block[-1] for block in _blocks(family).values()]
    reach = np.repeat([allowed.reach for allowed in _fitted(family).values()], sizes)
    ties = _packed(family, shared, bool) if shared else None
    return move(_unpacked(family, newton.step(found, reach, _packed(family, frozen, bool), ties)))


def carried(found: newton.Quadratic) -> newton.Quadratic:
    """Recentre an expansion at the maximum that it predicts, where its gradient is zero."""
    return found._replace(gradient=jnp.zeros_like(found.gradient))


def _fitted(family: "Emission") -> dict[str, Range]:
    return {name: allowed for name, allowed in family._ranges().items() if allowed.is_fitted}


def _blocks(family: "Emission") -> dict[str, tuple[int, int, int]]:
    """Return the shape of each parameter's part of the coordinates."""
    leaves, blocks = pytrees.named_leaves(family), {}
    for name in _fitted(family):
        shape = np.shape(leaves[name])
        if shape[:1] != (family.num_states,):
            raise ValueError(
                f"{type(family).__name__}.{name} has shape {shape}, but a fit by Newton's method "
                "needs the state as each first axis; repeat it for each state, and pass shared=..."
            )
        size = math.prod(shape[1:])
        blocks[name] = (shape[0], size, 1) if family._by_column else (shape[0], 1, size)
    return blocks


def _packed(family: "Emission", values: Mapping[str, Any], dtype: Any) -> Array:
    parts = [
        jnp.reshape(values[name], block) if name in values else jnp.zeros(block, dtype)
        for name, block in _blocks(family).items()
    ]
    return jnp.concatenate(parts, -1)


def _unpacked(family: "Emission", step: newton.Step) -> Any:
    blocks = _blocks(family)
    ends = np.cumsum([block[-1] for block in blocks.values()])
    parts = dict(zip(blocks, jnp.split(step, ends[:-1], -1), strict=True))
    return pytrees.map_named(
        lambda name, leaf: parts[name].reshape(leaf.shape) if name in parts else 0 * leaf, family
    )
