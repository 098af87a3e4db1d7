"""An HMM's parameters, and their checks."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float

from seqjax import storage
from seqjax.hmm import long_run
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.ranges import Range
from seqjax.pytrees import exportable, named_leaves, register
from seqjax.runtime.arrays import as_array, is_known


@storage.register("hmm.Names")
@register
@dataclass(frozen=True)
class Names:
    """The names by which a model reads a frame's `columns`, and those of a frame of `inputs`."""

    columns: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    inputs: tuple[str, ...] | None = field(default=None, metadata={"static": True})


@storage.register("hmm.HMM")
@exportable
class HMM(NamedTuple):
    """A hidden Markov model with K states.

    Attributes:
        log_initial: `[K]`.
        log_transition: `[K, K]`; `[i, j]` is log P(next state = j | state = i).
        emission: The distribution of an observation in each state.
        input_weights: None, or `[K, K, F]` if the transitions depend on inputs u. Row i of the
            transition into step t is then `softmax(log_transition[i] + input_weights[i] @ uₜ)`.
        log_durations: None, or `[K, L]` for explicit durations: `[k, d]` is log P(a stay in state k
            lasts d + 1 steps). The transition then says which stay comes next.
        names: Those of the columns and of the inputs, if it was fitted to frames.
    """

    log_initial: Any
    log_transition: Any
    emission: Any
    input_weights: Any = None
    log_durations: Any = None
    names: Any = None

    @property
    def _identity(self) -> tuple[Any, ...]:
        """A checkpoint knows a model by its numbers alone."""
        return self[:5]

    @classmethod
    def from_probs(
        cls,
        initial: Any,
        transition: Any,
        emission: Any,
        *,
        input_weights: Any = None,
        durations: Any = None,
    ) -> Self:
        """Build from probabilities. `emission` is a family, or `[K, V]` symbol probabilities.

        `initial` may be "stationary", for the distribution that the transition settles to.

        >>> model = HMM.from_probs([1.0, 0.0], [[0.5, 0.5], [0.0, 1.0]], [[1.0], [1.0]])
        >>> model.num_states, model.log_initial.tolist()
        (2, [0.0, -inf])
        """
        if not isinstance(emission, Emission) and not callable(emission):
            emission = Categorical.from_probs(emission)
        stationary = long_run.is_stationary(initial)
        initial = np.full(len(transition), 1 / len(transition)) if stationary else initial
        logs = simplex.to_logs(initial, "initial"), simplex.to_logs(transition, "transition")
        model = cls(
            *logs,
            emission,
            None if input_weights is None else as_array(input_weights),
            None if durations is None else simplex.to_logs(durations, "durations"),
        )
        check_model(model)
        return dynamics(model).from_stationary() if stationary else model

    @property
    def initial(self) -> Float[Array, " states"]:
        """P(first state)."""
        return simplex.exp(self.log_initial)

    @property
    def transition(self) -> Float[Array, "source target"]:
        """P(next state | state), for inputs of zero if there are any."""
        return simplex.exp(self.log_transition)

    @property
    def durations(self) -> Float[Array, "states lengths"] | None:
        """P(a stay lasts 1, 2, … L steps | state), if the durations are explicit."""
        return None if self.log_durations is None else simplex.exp(self.log_durations)

    @property
    def num_states(self) -> int:
        """K."""
        return np.shape(self.log_initial)[-1]


def emission_work(model: HMM) -> int:
    """Return the work of scoring one step."""
    size, num_inputs = model.num_states, dynamics(model).num_inputs or 0
    return 4 * size * math.prod(model.emission.observation_shape) + size**2 * num_inputs


def step_work(model: HMM) -> int:
    """Return the work of inference at one step."""
    return dynamics(model).chain_work + emission_work(model)


def require_model(model: HMM) -> None:
    """Refuse anything but an `HMM`."""
    if not isinstance(model, HMM):
        remedy = "fit.model" if hasattr(model, "model") else "an HMM"
        raise TypeError(f"got a {type(model).__name__}; pass {remedy}")


def check_model(model: HMM) -> None:
    """Refuse a model whose parts do not fit together."""
    require_model(model)
    if not isinstance(model.emission, Emission):
        raise TypeError(
            f"emission is a {type(model.emission).__name__}; pass a family with its parameters, "
            "such as hmm.Poisson(rates). To start from data, use hmm.fit"
        )
    for path, leaf in jax.tree.leaves_with_path(model):
        if is_known(leaf) and np.isnan(np.asarray(leaf)).any():
            raise ValueError(f"model{jax.tree_util.keystr(path)} holds NaN; pass numbers")
    model.emission.check()
    size = model.emission.num_states
    for name, shape in dynamics(model).shapes(size).items():
        if np.shape(getattr(model, name)) != shape:
            raise ValueError(
                f"{name.removeprefix('log_')} has shape {np.shape(getattr(model, name))} but the "
                f"emission has {size} states; expected {shape}"
            )
        if is_known(values := getattr(model, name)):
            dynamics(model).ranges[name].check(np.asarray(values), name)


def ranges_of(model: HMM) -> dict[str, Range]:
    """Return the range of each of a model's arrays, under its name and in its order."""
    found = {f"emission.{n}": x.under("emission") for n, x in model.emission._ranges().items()}
    found |= dynamics(model).ranges
    return {name: found[name] for name in named_leaves(model)}


def named(model: HMM, names: Names | None) -> HMM:
    """Return the model with these names, or with none. Programs take it so, and serve any names."""
    return model if model.names == names else model._replace(names=names)


def with_dtype(model: HMM, dtype: Any) -> HMM:
    """Give every parameter one floating type, leaving on the host what is there."""
    tables = dynamics(model).shapes(model.num_states)
    arrays = model._replace(**{name: as_array(getattr(model, name)) for name in tables})
    return jax.tree.map(lambda leaf: as_array(leaf).astype(dtype), arrays)
