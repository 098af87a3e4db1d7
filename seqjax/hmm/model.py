"""An HMM's parameters, and their checks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float

from seqjax import storage
from seqjax.hmm import long_run, precision
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.parameters import generators, simplex
from seqjax.hmm.parameters.ranges import Range
from seqjax.pytrees import exportable, named_leaves, register
from seqjax.runtime.arrays import as_array, is_known


@storage.register("hmm.Names")
@register
@dataclass(frozen=True)
class Names:
    """The names by which a model reads a frame's `columns`, and frames of covariates."""

    columns: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    inputs: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    initial_inputs: tuple[str, ...] | None = field(default=None, metadata={"static": True})


@storage.register("hmm.HMM")
@exportable
class HMM(NamedTuple):
    """A hidden Markov model with K states.

    Attributes:
        log_initial: `[K]`; log P(first state).
        log_transition: `[K, K]`; `[i, j]` is log P(next state = j | state = i).
        emission: The distribution of an observation in each state.
        input_weights: None, or `[K, K, F]` if the transitions depend on inputs u. Row i of the
            transition into step t is then `softmax(log_transition[i] + input_weights[i] @ uₜ)`.
        log_durations: None, or `[K, L]` for explicit durations: `[k, d]` is log P(a stay in state k
            lasts d + 1 steps). The transition then says which stay comes next.
        names: The names of the columns and of the inputs, if the model was fitted to frames.
        initial_weights: None, or `[K, G]` if the first state depends on covariates v. Its
            distribution is then `softmax(log_initial + initial_weights @ v)`.
        stays: None, or `Stays`: parametric durations, in place of `log_durations`.
        log_intensities: None, or `[K, K]` in continuous time, where there is no `log_transition`.
            The diagonal is `-inf`. With inputs, `input_weights @ uₜ` is added over the gap before
            step t.
        is_exact: None, or `[K]`, with 1 for each state whose time of entry is known exactly.
    """

    log_initial: Any
    log_transition: Any
    emission: Any
    input_weights: Any = None
    log_durations: Any = None
    names: Any = None
    initial_weights: Any = None
    stays: Any = None
    log_intensities: Any = None
    is_exact: Any = None

    @property
    def _identity(self) -> tuple[Any, ...]:
        """What identifies a model in a checkpoint: its numbers, without its names."""
        return *self[:5], *(x for x in self[6:] if x is not None)

    @classmethod
    def from_probs(
        cls,
        initial: Any,
        transition: Any,
        emission: Any,
        *,
        input_weights: Any = None,
        initial_weights: Any = None,
        durations: Any = None,
    ) -> Self:
        """Build from probabilities. `emission` is a family, or `[K, V]` symbol probabilities.

        `initial` may be "stationary", for the distribution that the transition settles to.
        `durations` are `[K, L]` probabilities, or `Stays`.

        >>> model = HMM.from_probs([1.0, 0.0], [[0.5, 0.5], [0.0, 1.0]], [[1.0], [1.0]])
        >>> model.num_states, model.log_initial.tolist()
        (2, [0.0, -inf])
        """
        fields = {"log_transition": simplex.to_logs(transition, "transition")}
        if isinstance(durations, Emission):
            fields["stays"] = durations
        elif durations is not None:
            fields["log_durations"] = simplex.to_logs(durations, "durations")
        return cls._checked(
            initial, len(transition), emission, input_weights, initial_weights, fields
        )

    @classmethod
    def from_intensities(
        cls,
        initial: Any,
        intensities: Any,
        emission: Any,
        exact: Iterable[int] = (),
        *,
        input_weights: Any = None,
        initial_weights: Any = None,
    ) -> Self:
        """Build a model in continuous time, on which every call takes `times=`.

        Args:
            initial: The distribution at a sequence's first time, as for `from_probs`.
            intensities: The generator, `[K, K]`. Its rows sum to zero, and its zeros stay zeros.
            emission: As for `from_probs`. The identity is a Markov model observed without error.
            exact: The absorbing states whose time of entry is known exactly, as with deaths.
            input_weights: `[K, K, F]`, the slopes of the log intensities on inputs.
            initial_weights: `[K, G]`, the slopes of the first state's log odds on its covariates.

        >>> model = HMM.from_intensities([1, 0], [[-0.5, 0.5], [0, 0]], np.eye(2), exact=[1])
        >>> model.transition.round(4).tolist()
        [[0.6065, 0.3935], [0.0, 1.0]]
        """
        size = len(logs := generators.to_logs(intensities))
        fields = {"log_intensities": logs, "is_exact": generators.flags(exact, size)}
        return cls._checked(initial, size, emission, input_weights, initial_weights, fields)

    @classmethod
    def _checked(
        cls, initial: Any, size: int, emission: Any, moving: Any, first: Any, fields: dict[str, Any]
    ) -> Self:
        if not isinstance(emission, Emission) and not callable(emission):
            emission = Categorical.from_probs(emission)
        stationary = long_run.is_stationary(initial)
        logs = simplex.to_logs(np.full(size, 1 / size) if stationary else initial, "initial")
        slopes = {"input_weights": moving, "initial_weights": first}
        fields |= {name: as_array(x) for name, x in slopes.items() if x is not None}
        model = cls(logs, None, emission)._replace(**fields)
        check_model(model)
        return dynamics(model).from_stationary() if stationary else model

    @property
    def initial(self) -> Float[Array, " states"]:
        """P(first state), for covariates of zero if it has any."""
        return simplex.exp(self.log_initial)

    @property
    def transition(self) -> Float[Array, "source target"]:
        """P(next state | state), for inputs of zero; in continuous time, one unit of time later."""
        if self.log_intensities is None:
            return simplex.exp(self.log_transition)
        return precision.widest(lambda model: dynamics(model).over(1.0))(self)

    @property
    def intensities(self) -> Float[Array, "source target"] | None:
        """The generator, for inputs of zero, if time is continuous."""
        return None if self.log_intensities is None else generators.from_logs(self.log_intensities)

    @property
    def durations(self) -> Float[Array, "states lengths"] | None:
        """P(a stay lasts 1, 2, … L steps | state), if the durations are explicit."""
        return None if (logs := dynamics(self).log_durations) is None else simplex.exp(logs)

    @property
    def num_states(self) -> int:
        """The number of states, K."""
        return np.shape(self.log_initial)[-1]


def emission_work(model: HMM) -> int:
    """Return the work of scoring one step."""
    size, moving = model.num_states, dynamics(model)
    covariates = size * (moving.num_inputs or 0) + (moving.num_initial_inputs or 0)
    return size * (4 * math.prod(model.emission.observation_shape) + covariates)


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
    if np.ndim(model.log_initial) > 1:
        raise ValueError(
            f"initial has shape {np.shape(model.log_initial)}; expected (K,). For a stack of "
            "models, as from hmm.bootstrap, map the call with jax.vmap"
        )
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
    dynamics(model).check()


def ranges_of(model: HMM) -> dict[str, Range]:
    """Return the range of each of a model's arrays, under its name and in its order."""
    found = {f"emission.{n}": x.under("emission") for n, x in model.emission._ranges().items()}
    found |= dynamics(model).ranges
    return {name: found[name] for name in named_leaves(model)}


def named(model: HMM, names: Names | None) -> HMM:
    """Return the model with these names. Programs get it with None, so names never recompile."""
    return model if model.names == names else model._replace(names=names)


def with_dtype(model: HMM, dtype: Any) -> HMM:
    """Cast every parameter to one floating type. NumPy arrays stay in NumPy."""
    tables = dynamics(model).shapes(model.num_states)
    arrays = model._replace(**{name: as_array(getattr(model, name)) for name in tables})
    return jax.tree.map(lambda leaf: as_array(leaf).astype(dtype), arrays)
