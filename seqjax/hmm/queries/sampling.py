"""Simulating an HMM."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, Shaped

from seqjax import chain
from seqjax.batching import padding, shapes
from seqjax.checks import check_key, require_counts
from seqjax.hmm import precision
from seqjax.hmm.data import frames
from seqjax.hmm.data.padded import check_steps
from seqjax.hmm.data.values import as_values, is_pandas
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.parts import given_columns, parts_of
from seqjax.hmm.model import HMM, Names, check_model, named, step_work
from seqjax.hmm.parameters.ranges import NAMED
from seqjax.hmm.scores import Steps, scores, unobserved
from seqjax.hmm.unfolding import fold_states, unfolded
from seqjax.pytrees import exportable, named_leaves
from seqjax.runtime.arrays import is_known, is_on_host
from seqjax.runtime.compiling.programs import program
from seqjax.storage.pickles import pickled_as


@pickled_as("hmm.Sample")
@exportable
class Sample(NamedTuple):
    """A path of states and what they emitted. Symbols come as numbers."""

    states: Int[Array, " time"]
    observations: Shaped[Array, "time *step"]


@precision.call()
def sample(
    key: PRNGKeyArray,
    model: HMM,
    length: int,
    *,
    after: Any = None,
    given: Any = None,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
) -> Sample:
    """Draw one sequence. For many, `vmap` over keys.

    Args:
        key: A random key.
        model: The model.
        length: How many steps to draw.
        after: Observations to continue, which makes the draw one possible future. If they are
            impossible, the states are -1 and the observations -1 or NaN. An autoregression
            needs them.
        given: `[length, F]`, what the emission needs for each draw: the number of trials if that
            varies, and then any covariates other than lags.
        inputs: The inputs to the transitions, for the steps of `after` and then the new ones.
        initial_inputs: The covariates of the first state, `[G]`.
        times: The times of those same steps. An exact state appears at the first step after it
            is entered.

    >>> flip = HMM.from_probs([1.0, 0.0], [[0.0, 1.0], [1.0, 0.0]], np.eye(2))
    >>> sample(jax.random.key(0), flip, 3).observations.tolist()
    [0, 1, 0]
    """
    check_model(model)
    require_counts(0, length=length)
    model.emission._require_drawable()
    step = model.emission.observation_shape
    # Float64 draws differ from those under `jit`, so use it only for large values or tiny spreads.
    covariates = [as_values(x) for x in (inputs, initial_inputs) if x is not None]
    is_large = precision.model_needs_float64([model, covariates])
    precision.fix(is_on_host(key, model) and (is_large or _is_sharp(model.emission)))
    precision.settle(False)
    table = np.full((model.num_states,) * 2, -np.log(model.num_states), np.float32)
    still = HMM(model.log_initial, table, model.emission, names=model.names)  # reads no drivers
    fixed, past = check_steps(still, np.zeros((0, *step)) if after is None else after)
    require_past(model.emission, past.observations)
    driving = {
        what: frames.aligned(x, after.index, what, length)
        if is_pandas(after) and is_pandas(x)
        else x
        for what, x in {"inputs": inputs, "times": times}.items()
    }
    if past.observations.ndim != 1 + len(step):
        raise ValueError(f"after has shape {past.observations.shape}; pass one sequence")
    unseen = np.full((length, *step), np.nan, fixed.log_initial.dtype)
    join: Any = np.concatenate if isinstance(past.observations, np.ndarray) else jnp.concatenate
    model, steps = check_steps(
        model, join([past.observations, unseen]), initial_inputs=initial_inputs, **driving
    )
    given = check_given(model, given, length)
    model = named(model, None)
    key, seen, cost = check_key(key), len(past.observations), step_work(model)
    # Some generators' draws depend on their number, so the same padding is used under `jit`.
    spare = shapes.bucket(length, cost, shapes.SHORTEST) - length
    options = seen > 0, missing.has_whole_steps(past.observations)
    if not is_on_host(key, model, steps, given):
        found = _sample(*options, key, model, steps, jnp.pad(given, ((0, spare), (0, 0))), seen)
        return Sample(*(field[:length] for field in found))
    total = shapes.bucket(seen + length, cost, shapes.SHORTEST)
    steps, given = steps.padded((seen + length,), (total,)), padding.pad(given, {0: spare})
    found = _sample(*options, key, model, steps, given, seen, work=total * cost)
    found = Sample(*(padding.trim(field, {0: spare}) for field in found))
    return found if precision.has_widened() else jax.device_put(found)


def _is_sharp(emission: Emission) -> bool:
    """Whether some spread is so small that float32 might blur the draws."""
    leaves = named_leaves(emission)
    spreads = (
        np.diagonal(leaves[name], 0, -2, -1) if x.joint_axes else np.asarray(leaves[name])
        for name, x in emission._ranges().items()
        if x.is_spread
    )
    return any(x.itemsize > 4 and (x < 1e-3).any() for x in spreads)


def require_past(emission: Emission, past: Any) -> None:
    """Refuse to continue a series that does not end with as many values as there are lags."""
    for part, rows in parts_of(emission, past).values():
        if not (lags := getattr(part, "lags", 0)):
            continue
        last = rows[-1:, : lags * part._num_outputs]
        if not len(rows) or (is_known(last) and np.isnan(last).any()):
            raise ValueError(
                f"an autoregression goes on from the series' last {lags} values; pass "
                f"hmm.lagged(series, {lags}) with no gap at its end, as after=... to hmm.sample"
            )


def check_given(model: HMM, given: Any, length: int, names: frames.Names = None) -> Any:
    """Check `given`, the columns needed to draw `length` steps. A frame is read by name."""
    emission, names = model.emission, (model.names or Names()).columns or names
    if is_pandas(given):
        frames.require_order(given.index, what="the index of given")
    if names and None not in (numbers := given_columns(emission)):
        given = frames.by_names(given, tuple(names[n] for n in numbers), "the given covariates")  # type: ignore[index]
    given = np.zeros((length, 0)) if given is None else as_values(given)
    given = given[:, None] if given.ndim == 1 else given
    if given.shape != (expected := (length, emission.num_given)):
        raise ValueError(f"given has shape {given.shape}; this emission needs {expected}")
    first = 0
    for part, _ in parts_of(emission).values() if is_known(given) else ():
        if getattr(getattr(part, "base", part), "trials", 0) is None:
            trials = np.asarray(given)[:, first]
            if len(faults := trials[~NAMED["count"].contains(trials)]):
                wrong = faults[0]
                raise ValueError(f"column {first} of given is the trials, but holds {wrong}")
        first += part.num_given
    return given


@program(static=2)
def _sample(
    continues: bool,
    whole_steps: bool,
    key: PRNGKeyArray,
    model: HMM,
    steps: Steps,
    given: Array,
    seen: int,
) -> Sample:
    """Draw a step for each row of `given`. The caller discards those that are padding."""
    walk, emit = jax.random.split(key)
    with missing.whole_steps(whole_steps):
        path = chain.sample(walk, unfolded((scores if continues else unobserved)(model, steps)))
    path = lax.dynamic_slice(
        jnp.pad(path, (0, len(given)), constant_values=-1), [seen], [len(given)]
    )
    states = fold_states(path, model.num_states)
    previous = steps.observations[seen - 1] if continues else None
    drawn = model.emission.simulate(emit, states.clip(0), given, previous)
    nothing = jnp.nan if jnp.issubdtype(drawn.dtype, jnp.floating) else -1
    return Sample(states, jnp.where(states[0] >= 0, drawn, nothing))
