"""One step of expectation-maximisation. The expected counts are the gradient of log Z."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seqjax.arrays import as_array, as_indices, cast, is_known, is_on_host, is_symbolic
from seqjax.batching import padding, shapes
from seqjax.chain.packing import weighted_partition
from seqjax.checks import check_range
from seqjax.compiling.programs import program
from seqjax.hmm.data.batching import Layout, PackedBatch
from seqjax.hmm.data.checking import read_weights
from seqjax.hmm.data.encoding import check_steps
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Frozen, Observations, PerState
from seqjax.hmm.fitting.frozen import Freeze, of_emission, resolve, restore
from seqjax.hmm.model import HMM, require_model, step_work
from seqjax.hmm.prior import Prior, check_prior
from seqjax.hmm.scores import Steps, leading_shape, live_rows
from seqjax.hmm.unfolding import Scores, split_scores
from seqjax.pytrees import exportable


@exportable
class Update(NamedTuple):
    """The next model, and the log-likelihood of the one that went in."""

    model: HMM
    log_likelihood: Float[Array, ""]


class Counts(NamedTuple):
    """What the M-step needs from the data. Those of different data add up."""

    starts: Float[Array, " states"]
    pairs: Float[Array, "source target"]
    stays: Float[Array, "states lengths"] | None
    emission: Any
    seen: Float[Array, " states"]  # 0 for a state that no observation has any weight on
    weight: Float[Array, ""]
    magnitude: Float[Array, ""]  # the sum of the sizes of the log-likelihood's terms


class Report(NamedTuple):
    """What an E-step learns about the model that it ran."""

    terms: Any  # their sum is the weighted log-likelihood
    log_prior: Float[Array, ""]
    rounding: Float[Array, ""]  # a bound on the error in the sum of the two
    departures: Float[Array, " states"]  # the expected number of transitions out of each state


def em_step(
    model: HMM,
    observations: Any,
    mask: Bool[ArrayLike, "*batch time"] | None = None,
    *,
    labels: Int[ArrayLike, "*batch time"] | None = None,
    weights: Float[ArrayLike, "*batch"] | None = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
) -> Update:
    """Run one iteration of Baum-Welch on padded sequences. It works under `jit` and `vmap`.

    The data are as for `to_chain`, and the options as for `baum_welch`.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([1.0]))
    >>> jax.jit(em_step)(model, jnp.array([2, 4])).model.emission.rates.tolist()
    [3.0]
    """
    require_closed_form(model)
    model, steps = check_steps(model, observations, mask, None)
    dtype, size = model.log_initial.dtype, model.num_states
    shape = leading_shape(model, steps)
    ones: Any = jnp.ones if is_symbolic(*shape) else np.ones
    weights = cast(ones(shape[:-1]) if weights is None else as_array(weights), dtype)
    if weights.shape != shape[:-1]:
        raise ValueError(f"weights has shape {weights.shape}; expected {shape[:-1]}")
    if is_known(weights):
        read_weights(np.ravel(weights), weights.size)
    if labels is not None:
        labels = as_array(labels)
        if labels.shape != shape or labels.dtype.kind not in "iu":
            raise ValueError(
                f"labels has shape {labels.shape} and type {labels.dtype}; "
                f"expected integers of shape {shape}"
            )
        labels = np.asarray(labels) if is_on_host(labels) else labels
        check_range(labels * (labels != -1), size, steps.mask, "label")
        # One that is too low becomes `size`, which gives NaN under `jit`.
        steps = steps._replace(labels=as_indices(labels, size) + (labels < -1) * np.int32(size + 1))
    layout, cost = Layout(), step_work(model)
    if is_on_host(steps, weights) and all(shape):
        rows = steps.observations.reshape(-1, *model.emission.observation_shape)
        layout = Layout(whole_steps=missing.has_whole_steps(rows))
        larger = shapes.bucket_batch(shape, cost)
        spare = {0: larger[0] - shape[0]} if weights.ndim else {}
        steps, weights, shape = steps.padded(shape, larger), padding.pad(weights, spare), larger
    arguments = model, steps, weights, layout, check_prior(prior, dtype), resolve(model, frozen)
    return _update(*arguments, work=math.prod(shape) * cost)


@program(inline=True)
def _update(
    model: HMM, steps: Steps, weights: Array, layout: Layout, prior: Prior, frozen: Frozen
) -> Update:
    gradient_weights = jnp.broadcast_to(weights[..., None], leading_shape(model, steps))
    model, report = step(model, PackedBatch(steps, gradient_weights, layout), prior, frozen)
    return Update(model, report.terms.sum())


@program()
def step(model: HMM, data: PackedBatch, prior: Prior, frozen: Frozen) -> tuple[HMM, Report]:
    """Return the next model, and a report on this one."""
    terms, counts = collect(model, data)
    return maximize(model, counts, prior, frozen), assess(model, terms, counts, prior)


def collect(model: HMM, data: PackedBatch) -> tuple[Float[Array, "*batch time"], Counts]:
    """The E-step: return the terms of the log-likelihood, and the expected counts."""
    terms, expected = expect(data.scores(model), data)
    chain, stays = split_scores(expected)
    posteriors = chain.unary.reshape(-1, model.num_states)
    with missing.whole_steps(data.layout.whole_steps):
        emitted = _emitted(model.emission, live_rows(model, data.steps), posteriors)
    sizes = data.gradient_weights.sum(), abs(terms).sum()
    return terms, Counts(chain.start, chain.transition, stays, *emitted, *sizes)


def maximize(model: HMM, counts: Counts, prior: Prior, frozen: Frozen) -> HMM:
    """The M-step, for counts that this model collected."""
    emission = _estimate(model.emission, counts.emission, counts.seen, prior, of_emission(frozen))
    new = dynamics(model).maximize(counts.starts, counts.pairs, counts.stays, prior, frozen)
    return restore(new._replace(emission=emission), model, frozen)


def assess(model: HMM, terms: Any, counts: Counts, prior: Prior) -> Report:
    """Report on the model that collected some counts."""
    log_density, eps = log_prior(model, prior), jnp.finfo(counts.weight.dtype).eps
    rounding = 8 * eps * (counts.magnitude + counts.weight + abs(log_density))
    rounding += counts.weight * model.emission.rounding()
    return Report(terms, log_density, rounding, counts.pairs.sum(1))


def expect(rows: Scores, data: PackedBatch) -> tuple[Float[Array, "*batch time"], Scores]:
    """Return the terms of the weighted log-likelihood, and the expected count of each score."""
    counts, terms = jax.grad(log_likelihood, has_aux=True, allow_int=True)(rows, data)
    return terms, counts


def log_likelihood(rows: Scores, data: PackedBatch) -> tuple[Float[Array, ""], Array]:
    """Return a value whose gradient is the weighted log-likelihood's, and that sum's terms."""
    found = weighted_partition(data.chain(rows), data.gradient_weights)
    return found.value.sum(), jnp.where(
        data.gradient_weights == 0, 0, found.terms * data.gradient_weights
    )


def refit(
    emission: Emission, observations: Observations, weights: PerState, prior: Prior, frozen: Frozen
) -> Emission:
    """Estimate the emission from each step's weight on each state."""
    return _estimate(emission, *_emitted(emission, observations, weights), prior, frozen)


def _emitted(
    emission: Emission, observations: Observations, weights: PerState
) -> tuple[Any, Array]:
    seen = ((weights > 0) & ~emission.missing(observations)[:, None]).any(0)
    return missing.statistics(emission, observations, weights), seen.astype(weights.dtype)


def _estimate(
    emission: Emission, statistics: Any, seen: Array, prior: Prior, frozen: Frozen
) -> Emission:
    new, empty = emission.maximize(statistics, prior, frozen), seen == 0

    def kept(now: Array, before: Array) -> Array:
        if now.shape[:1] != empty.shape:
            return now
        rows = jnp.expand_dims(empty, range(1, now.ndim))
        return jnp.where(rows & jnp.isnan(now), before, now)  # a family may divide 0 by 0

    return jax.tree.map(kept, new, emission)


def log_prior(model: HMM, prior: Prior) -> Float[Array, ""]:
    """Return the prior's log density at a model, less its constant."""
    return dynamics(model).log_prior(prior) + model.emission.log_prior(prior)


def require_closed_form(model: HMM) -> None:
    """Refuse a model for which the M-step has none."""
    require_model(model)
    dynamics(model).require_no_inputs("use hmm.fit_by_gradient")
