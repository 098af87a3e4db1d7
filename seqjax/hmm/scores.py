"""The scores that a model gives to steps that have been checked."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqjax.batching import padding
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.emissions import missing
from seqjax.hmm.model import HMM
from seqjax.hmm.unfolding import Scores
from seqjax.runtime.compiling.programs import program


class Steps(NamedTuple):
    """What is known at each step, checked. Every array starts with the same axes."""

    observations: Float[Any, "..."]  # [..., T], followed by the shape of a step
    mask: Bool[Any, "*batch time"] | None = None
    drivers: Drivers = Drivers()
    labels: Any = None  # the state, or -1 where it is not known

    def padded(self, shape: tuple[int, ...], larger: tuple[int, ...]) -> Self:
        """Add masked steps on the host, so that leading axes of one shape become larger."""
        extra = dict(enumerate(new - old for old, new in zip(shape, larger, strict=True)))
        masked = self._replace(mask=np.ones(shape, bool) if self.mask is None else self.mask)
        return jax.tree.map(lambda leaf: padding.pad(leaf, extra), masked)


@program()
def scores(model: HMM, steps: Steps) -> Scores:
    """Return the scores of steps that have been checked."""
    unary, transitions = step_scores(model, steps)
    return dynamics(model).scores(unary, transitions, steps.mask)


def leading_shape(model: HMM, steps: Steps) -> tuple[int, ...]:
    """Return the axes of the batch and of time."""
    values = steps.observations
    return values.shape[: values.ndim - len(model.emission.observation_shape)]


@program()
def whole_step_scores(model: HMM, steps: Steps) -> tuple[Array, Array | None]:
    """Return `step_scores` for steps of which none is partly missing."""
    with missing.whole_steps(True):
        return step_scores(model, steps)


@program(inline=True)
def step_scores(model: HMM, steps: Steps) -> tuple[Array, Array | None]:
    """Return each step's scores, and the transition into each step if it varies, else None."""
    return _driven(model, steps, emitted(model, steps))


def emitted(model: HMM, steps: Steps) -> Float[Array, "*batch time states"]:
    """Return each step's log densities, with a ban on the states that its label rules out."""
    shape = (*leading_shape(model, steps), model.num_states)
    unary = missing.log_density(model.emission, live_rows(model, steps)).reshape(shape)
    if steps.labels is None:
        return unary
    labels = steps.labels[..., None]
    wrong = (labels >= 0) & (labels != jax.lax.broadcasted_iota(int, shape, len(shape) - 1))
    return jnp.where(labels >= model.num_states, np.nan, jnp.where(wrong, -jnp.inf, unary))


def unobserved(model: HMM, steps: Steps) -> Scores:
    """Return `scores` for steps that are all missing, without tracing the emission."""
    unary = jnp.zeros((*leading_shape(model, steps), model.num_states), model.log_initial.dtype)
    return dynamics(model).scores(*_driven(model, steps, unary), steps.mask)


def _driven(model: HMM, steps: Steps, unary: Array) -> tuple[Array, Array | None]:
    moving, drivers = dynamics(model), steps.drivers.where(steps.mask, jnp)
    return moving.started(unary, drivers), moving.transitions(drivers)


def live_rows(model: HMM, steps: Steps) -> Float[Array, "rows *step"]:
    """Return the observations along one axis, with the masked ones missing."""
    values, shape = steps.observations, model.emission.observation_shape
    if steps.mask is not None:
        live = jnp.expand_dims(steps.mask, range(steps.mask.ndim, values.ndim))
        values = jnp.where(live, values, np.nan)
    return values.reshape(-1, *shape)
