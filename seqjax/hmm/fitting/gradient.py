"""Training by gradient, through parameters that may take any real values."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from seqjax import pytrees
from seqjax.compiling.programs import program
from seqjax.eager import eager
from seqjax.hmm.data.batching import PackedBatch, pack_batch
from seqjax.hmm.data.encoding import read
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.frozen import Freeze, of_emission, resolve, restore
from seqjax.hmm.fitting.results import Fit, History
from seqjax.hmm.model import HMM, check_model, step_work, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.hmm.unfolding import Scores, split_scores
from seqjax.optimize import descent
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, Result, require_one_process, total
from seqjax.semirings.elements import float_dtype

_Fixed = tuple[HMM, Frozen, PackedBatch, Prior]


def unconstrain(model: HMM, *, frozen: Freeze = ()) -> tuple[Any, Callable[[Any], HMM]]:
    """Return free parameters, and the differentiable function that turns them into a model.

    They are offsets from `model`, so they start at zero. Whatever their values, probabilities sum
    to 1, covariances are positive definite, zeros stay zeros, and `frozen` entries do not move.

    >>> params, constrain = unconstrain(HMM.from_probs([1.0], [[1.0]], [[0.5, 0.5]]))
    >>> constrain(jax.tree.map(lambda leaf: leaf + 7, params)).emission.probs.tolist()
    [[0.5, 0.5]]
    """
    check_model(model)
    model = with_dtype(model, float_dtype(model))
    masks = resolve(model, frozen)
    return jax.tree.map(jnp.zeros_like, model), lambda params: _moved(model, params, masks)


@eager("hmm.unconstrain and hmm.to_chain")
def fit_by_gradient(
    model: HMM,
    sequences: Any,
    optimizer: optax.GradientTransformation,
    *,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    max_iter: int = 500,
    tol: float = 1e-7,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Improve a model with any Optax optimiser, on the negative log-likelihood per step.

    `inputs` holds `[T, F]` for each sequence, if the model has `input_weights`. Each iteration
    uses all the data, on one device. The fit has converged after five relative changes in a row
    below `tol`, with no slope above its fourth root. It returns the best model met, and the history
    up to that one. The other arguments are as for `baum_welch`. A new `optimizer` object compiles
    again.

    >>> from seqjax import hmm
    >>> start = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([1.0]))
    >>> fit_by_gradient(start, [2, 4], optax.lbfgs()).model.emission.rates.round(2).tolist()
    [3.0]
    """
    require_one_process("fit_by_gradient", "use baum_welch, or one process")
    loop = Loop(max_iter, tol, callback, progress, checkpoint, patience=5, maximize=True)
    dataset = read(model, sequences, inputs=inputs, labels=labels, weights=weights)
    dataset.require_data()
    dtype, masks = jnp.result_type(float), resolve(model, frozen)
    data, prior = jax.device_put(pack_batch(model, dataset)), check_prior(prior, dtype)
    options = {"starting model": model, "optimizer": optimizer, "prior": prior, "frozen": masks}
    checkpointer = loop.checkpointer(dataset, method="fit_by_gradient", **options)
    problem = with_dtype(model, dtype), masks, data, prior
    work = 4 * data.gradient_weights.size * step_work(model)  # it takes more iterations than EM

    def init() -> _State:
        zeros = jax.tree.map(np.zeros_like, problem[0])
        return _State(History(), (-math.inf, 1, model), *descent.init(optimizer, zeros))

    def evaluate(state: _State) -> tuple[_State, Iterate]:
        moved, terms, log_prior, departures, slope = jax.device_get(
            _assess(state.offsets, problem, work=work)
        )
        history = state.earlier.extended([total(terms)], [departures])
        count, value = len(history.likelihoods), total(terms) + float(log_prior)
        current = restore(moved, model, masks) if count > 1 else model
        best = (value, count, current) if state.best[0] <= value < math.inf else state.best
        iterate = Iterate(current, value, steep=slope > tol**0.25)
        return dataclasses.replace(state, best=best, history=history), iterate

    def step(state: _State) -> tuple[_State, Iterate]:
        moved = descent.update(_loss, optimizer, state.offsets, state.optimizer, problem, work=work)
        return evaluate(_State(state.history, state.best, *moved))

    [result], state = loop.run(Algorithm(init=init, evaluate=evaluate, step=step), checkpointer)
    _, count, best = state.best
    mean_weight = dataset.weights[dataset.weights > 0].mean()
    return state.history.best(
        [Result(best, result.values[:count], result.stop_reason)], mean_weight
    )


@pytrees.register
@dataclass(frozen=True)
class _State:
    earlier: History
    best: tuple[float, int, HMM]  # the highest objective, the iterates up to it, and its model
    offsets: HMM
    optimizer: optax.OptState
    history: History = field(default=History(), metadata={"static": True})  # with the latest


@program()
def _moved(model: HMM, step: HMM, frozen: Frozen) -> HMM:
    emission = model.emission.moved(step.emission, of_emission(frozen))
    return restore(dynamics(model).moved(step, frozen)._replace(emission=emission), model, frozen)


def _loss(step: HMM, problem: _Fixed) -> Float[Array, ""]:
    start, frozen, data, prior = problem
    model = _moved(start, step, frozen)
    slope, terms = em.log_likelihood(data.scores(model), data)
    # The terms hold the weighted value, and `slope` holds its derivative.
    likelihood = terms.sum() + jnp.where(slope > -jnp.inf, slope - jax.lax.stop_gradient(slope), 0)
    return -(likelihood + em.log_prior(model, prior)) / data.gradient_weights.sum(
        where=data.steps.mask
    )


@program(in_fit=True)
def _assess(step: HMM, problem: _Fixed) -> tuple[HMM, Array, Array, Array, Array]:
    start, frozen, data, prior = problem

    def build(step: HMM) -> tuple[Scores, Array]:
        model = _moved(start, step, frozen)
        return (data.scores(model), em.log_prior(model, prior))

    model, ((rows, log_prior), pull_back) = _moved(start, step, frozen), jax.vjp(build, step)
    terms, counts = em.expect(rows, data)
    slope = optax.tree.norm(pull_back((counts, jnp.ones_like(log_prior))), "inf")
    departures = split_scores(counts)[0].transition.sum(-1).reshape(-1, model.num_states).sum(0)
    return (
        model,
        terms,
        log_prior,
        departures,
        slope / data.gradient_weights.sum(where=data.steps.mask),
    )
