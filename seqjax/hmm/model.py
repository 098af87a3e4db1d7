"""An HMM's parameters, and the chain that they give a sequence."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from seqjax import storage
from seqjax.arrays import as_array, cast, is_known, is_on_host
from seqjax.batching import padding
from seqjax.chain import Chain
from seqjax.checks import as_mask, broadcasts
from seqjax.compiling import tiers
from seqjax.compiling.programs import program, size_of
from seqjax.hmm import reading, simplex
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.unfolding import Scores, unfolded
from seqjax.semirings.elements import float_dtype
from seqjax.structures import SemiMarkov


@storage.register("hmm.HMM")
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
    """

    log_initial: Any
    log_transition: Any
    emission: Any
    input_weights: Any = None
    log_durations: Any = None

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

        >>> model = HMM.from_probs([1.0, 0.0], [[0.5, 0.5], [0.0, 1.0]], [[1.0], [1.0]])
        >>> model.num_states, model.log_initial.tolist()
        (2, [0.0, -inf])
        """
        if not isinstance(emission, Emission) and not callable(emission):
            emission = Categorical.from_probs(emission)
        logs = simplex.to_logs(initial, "initial"), simplex.to_logs(transition, "transition")
        model = cls(
            *logs,
            emission,
            None if input_weights is None else as_array(input_weights),
            None if durations is None else simplex.to_logs(durations, "durations"),
        )
        check_model(model)
        return model

    @property
    def initial(self) -> Float[Array, " states"]:
        """P(first state)."""
        return jnp.exp(self.log_initial)

    @property
    def transition(self) -> Float[Array, "source target"]:
        """P(next state | state), for inputs of zero if there are any."""
        return jnp.exp(self.log_transition)

    @property
    def durations(self) -> Float[Array, "states lengths"] | None:
        """P(a stay lasts 1, 2, … L steps | state), if the durations are explicit."""
        return None if self.log_durations is None else jnp.exp(self.log_durations)

    @property
    def num_states(self) -> int:
        """K."""
        return np.shape(self.log_initial)[-1]


class Steps(NamedTuple):
    """What is known at each step, checked. Every array starts with the same axes."""

    observations: Float[Any, "..."]  # [..., T], followed by the shape of a step
    mask: Bool[Any, "*batch time"] | None = None
    inputs: Float[Any, "*batch time inputs"] | None = None
    labels: Any = None  # the state, or -1 where it is not known

    def padded(self, shape: tuple[int, ...], larger: tuple[int, ...]) -> Self:
        """Add masked steps on the host, so that leading axes of one shape become larger."""
        extra = dict(enumerate(new - old for old, new in zip(shape, larger, strict=True)))
        masked = self._replace(mask=np.ones(shape, bool) if self.mask is None else self.mask)
        return jax.tree.map(lambda leaf: padding.pad(leaf, extra), masked)


def to_chain(
    model: HMM,
    observations: Any,
    mask: Bool[ArrayLike, "*batch time"] | None = None,
    *,
    inputs: Float[ArrayLike, "*batch time inputs"] | None = None,
) -> Chain:
    """Return the chain whose log Z is the log-likelihood of observations, `[..., T, *step]`.

    A masked step is skipped. A NaN is missing instead: time passes, but nothing is seen. With
    explicit durations the chain has L×K labels, and label s is state `s % K`.

    >>> import seqjax as sj
    >>> model = HMM.from_probs([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.1, 0.9], [0.8, 0.2]])
    >>> round(float(jnp.exp(sj.log_partition(to_chain(model, [0, 0, 1])))), 5)
    0.09237
    """
    model, steps = check_steps(model, observations, mask, inputs)
    if not is_on_host(model, steps):
        return unfolded(scores(model, steps))
    # No step's scores depend on another's, so data of any shape are one column of them.
    shape = leading_shape(model, steps)
    rows = jax.tree.map(lambda x: np.reshape(x, (math.prod(shape), *x.shape[len(shape) :])), steps)
    run = _whole_step_scores if missing.has_whole_steps(rows.observations) else _step_scores
    found = padding.map_rows(run, model, rows, cost=emission_work(model))
    unary, edges = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), found)
    return jax.device_put(unfolded(_assembled(model, unary, edges, steps.mask)))


@program()
def scores(model: HMM, steps: Steps) -> Scores:
    """Return the scores of steps that have been checked."""
    unary, edges = _step_scores(model, steps)
    return _assembled(model, unary, edges, steps.mask)


def leading_shape(model: HMM, steps: Steps) -> tuple[int, ...]:
    """Return the axes of the batch and of time."""
    values = steps.observations
    return values.shape[: values.ndim - len(model.emission.observation_shape)]


def num_chain_states(model: HMM) -> int:
    """Return how many labels the model's chain has."""
    return np.size(model.log_initial if model.log_durations is None else model.log_durations)


def emission_work(model: HMM) -> int:
    """Return the work of scoring one step."""
    return 4 * model.num_states * math.prod(model.emission.observation_shape) + size_of(
        model.input_weights
    )


def step_work(model: HMM) -> int:
    """Return the work of inference at one step."""
    states = num_chain_states(model)
    edges = None if model.log_durations is None else 2 * (states + model.num_states**2)
    return tiers.chain_work(states, edges) + emission_work(model)


@program()
def _whole_step_scores(model: HMM, steps: Steps) -> tuple[Array, Array | None]:
    with missing.whole_steps(True):
        return _step_scores(model, steps)


@program(inline=True)
def _step_scores(model: HMM, steps: Steps) -> tuple[Array, Array | None]:
    """Return each step's log densities, and the transition into it if inputs decide that."""
    shape = (*leading_shape(model, steps), model.num_states)
    unary = missing.log_density(model.emission, live_rows(model, steps)).reshape(shape)
    if steps.labels is not None:
        labels = steps.labels[..., None]
        wrong = (labels >= 0) & (labels != jax.lax.broadcasted_iota(int, shape, len(shape) - 1))
        unary = jnp.where(labels >= model.num_states, np.nan, jnp.where(wrong, -jnp.inf, unary))
    if steps.inputs is None:
        return unary, None
    inputs = (
        steps.inputs if steps.mask is None else jnp.where(steps.mask[..., None], steps.inputs, 0)
    )
    return unary, transitions(model, inputs)


def _assembled(model: HMM, unary: Array, edges: Array | None, mask: Any) -> Scores:
    transition = model.log_transition if edges is None else edges[..., 1:, :, :]
    chain = Chain(unary, transition, model.log_initial, mask=mask)
    return chain if model.log_durations is None else SemiMarkov(chain, model.log_durations.T)


def transitions(model: HMM, inputs: Float[Array, "*steps inputs"]) -> Float[Array, "*steps k k"]:
    """Return the log transition into each step, given its inputs."""
    pushes = jnp.einsum("ijf,...f->...ij", model.input_weights, inputs, precision="highest")
    base = jnp.broadcast_to(model.log_transition, pushes.shape)
    return simplex.normalised(base + pushes, base)


def live_rows(model: HMM, steps: Steps) -> Float[Array, "rows *step"]:
    """Return the observations along one axis, with the masked ones missing."""
    values, shape = steps.observations, model.emission.observation_shape
    if steps.mask is not None:
        live = jnp.expand_dims(steps.mask, range(steps.mask.ndim, values.ndim))
        values = jnp.where(live, values, np.nan)
    return values.reshape(-1, *shape)


def check_model(model: HMM) -> None:
    """Refuse a model whose parts do not fit together."""
    if not isinstance(model, HMM):
        remedy = "fit.model" if hasattr(model, "model") else "an HMM"
        raise TypeError(f"got a {type(model).__name__}; pass {remedy}")
    if not isinstance(model.emission, Emission):
        raise TypeError(
            f"emission is a {type(model.emission).__name__}; pass a family with its parameters, "
            "such as hmm.Poisson(rates). To start from data, use hmm.fit"
        )
    model.emission.check()
    for path, leaf in jax.tree.leaves_with_path(model):
        if is_known(leaf) and np.isnan(np.asarray(leaf)).any():
            raise ValueError(f"model{jax.tree_util.keystr(path)} holds NaN; pass numbers")
    size = model.emission.num_states
    expected = {"log_initial": (size,), "log_transition": (size, size)}
    if model.input_weights is not None:
        expected["input_weights"] = (size, size, *np.shape(model.input_weights)[-1:])
    if model.log_durations is not None:
        if model.input_weights is not None:
            raise ValueError("the model has both input_weights and durations; use one of the two")
        expected["log_durations"] = (size, *np.shape(model.log_durations)[-1:])
    for name, shape in expected.items():
        if np.shape(getattr(model, name)) != shape:
            raise ValueError(
                f"{name.removeprefix('log_')} has shape {np.shape(getattr(model, name))} but the "
                f"emission has {size} states; expected {shape}"
            )
        if name.startswith("log_") and is_known(getattr(model, name)):
            simplex.check_rows(np.exp(np.asarray(getattr(model, name))), f"exp({name})")


def with_dtype(model: HMM, dtype: Any) -> HMM:
    """Give every parameter one floating type, leaving on the host what is there."""
    arrays = HMM._make(x if x is None or x is model.emission else as_array(x) for x in model)
    return jax.tree.map(lambda leaf: as_array(leaf).astype(dtype), arrays)


def check_steps(model: HMM, observations: Any, mask: Any, inputs: Any) -> tuple[HMM, Steps]:
    """Validate rectangular data, which may be traced; their values too, if they are known."""
    check_model(model)
    try:
        values = reading.as_values(observations)
    except ValueError:
        raise ValueError("observations is ragged; pad it to one length, and pass a mask") from None
    mask = None if mask is None else as_mask(mask)
    step = model.emission.observation_shape
    if step == (1,) and (
        values.ndim == 1 or values.shape[-1:] != step or np.shape(mask) == values.shape
    ):
        values = values[..., None]
    shape = values.shape[: values.ndim - len(step)]
    if not shape or values.shape[len(shape) :] != step:
        expected = ", ".join(map(str, ("...", "T", *step)))
        raise ValueError(f"observations has shape {values.shape}; expected ({expected})")
    if mask is not None:
        if (
            mask.shape[-1:] != shape[-1:]
            or mask.ndim > len(shape)
            or not broadcasts(mask.shape, shape)
        ):
            raise ValueError(
                f"mask has shape {mask.shape}; expected {shape}, like the observations"
            )
        mask = (np if is_on_host(mask) or isinstance(mask, np.ndarray) else jnp).broadcast_to(
            mask, shape
        )
    dtype = float_dtype(model, values if values.dtype.kind == "f" else None)
    if is_known(values, mask) or values.dtype.kind in "UO":
        values = reading.encode_padded(
            model.emission, values, shape, mask if is_known(mask) else None
        )
    reading.require_inputs(model.input_weights, inputs)
    if inputs is not None:
        inputs, expected_shape = as_array(inputs), (*shape, np.shape(model.input_weights)[-1])
        if inputs.shape != expected_shape:
            raise ValueError(f"inputs has shape {inputs.shape}; expected {expected_shape}")
        inputs = cast(inputs, dtype)
    return with_dtype(model, dtype), Steps(values.astype(dtype), mask, inputs)
