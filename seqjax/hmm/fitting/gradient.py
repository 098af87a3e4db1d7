"""Training by gradient, through parameters that may take any real values."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from seqjax import pytrees
from seqjax.hmm import precision
from seqjax.hmm.data.batching import PackedBatch, mean_weight, to_feed
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.calls import fitting, with_names
from seqjax.hmm.fitting.frozen import Freeze, resolve, restore
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.fitting.results import Fit, History, explained
from seqjax.hmm.fitting.specification import problem
from seqjax.hmm.fitting.stepping import Stepper
from seqjax.hmm.model import HMM, check_model, named, step_work, with_dtype
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.unfolding import Scores, split_scores
from seqjax.optimize import descent
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.optimize.checkpoints import CheckpointLike, lacks_option
from seqjax.optimize.loop import Callback, Loop, Result, require_one_process, total
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager
from seqjax.semirings.elements import float_dtype

_Fixed = tuple[HMM, Restrictions, PackedBatch, Prior]
_MOST_IDLE = 20  # a fit has stalled after this many iterations in a row with almost no change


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
    restrictions = Restrictions(resolve(model, frozen))
    return jax.tree.map(jnp.zeros_like, model), lambda params: _moved(model, params, restrictions)


@eager("hmm.unconstrain and hmm.to_chain")
@fitting
def fit_by_gradient(
    model: HMM | Fit,
    sequences: Any,
    optimizer: optax.GradientTransformation,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Literal["stationary"] | None = None,
    max_iter: int = 500,
    tol: float = 1e-7,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Improve a model with any Optax optimiser, on the negative log-likelihood per step.

    Each iteration uses all the data, on one device. The fit has converged when the log-likelihood
    per step changes by less than `tol` five times in a row, and EM could not improve the model. If
    it stops changing though EM could, it ends as "stalled". It returns the best model found, and
    the history up to that model. The other arguments are as for `baum_welch`.

    >>> from seqjax import hmm
    >>> start = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([1.0]))
    >>> fit_by_gradient(start, [2, 4], optax.lbfgs()).model.emission.rates.round(2).tolist()
    [3.0]
    """
    require_one_process("fit_by_gradient", "use baum_welch, or one process")
    extras = {
        "inputs": inputs,
        "initial_inputs": initial_inputs,
        "times": times,
        "labels": labels,
        "weights": weights,
        "prior": prior,
    }
    asked = problem(model, sequences, frozen=frozen, shared=shared, initial=initial, **extras)
    (model, dataset, _, restrictions, _), prior = asked, asked.prior
    dataset.require_data()
    names, model = dataset.names_for(model), named(model, None)
    callback = with_names(callback, names)
    loop = Loop(max_iter, tol, callback, progress, checkpoint, patience=5, maximize=True)
    options = {
        "starting model": model,
        "optimizer": optimizer,
        "prior": prior,
        **restrictions.options,
    }
    model, feed, masks = restrictions.start(model), to_feed(model, dataset), restrictions.frozen
    # `firsts` gives the basis that existing checkpoints were written in.
    whitened = restrictions.whitened(model, feed, firsts=True)
    if whitened.bases and not lacks_option(checkpoint, "whitened"):  # format 1 holds plain offsets
        restrictions, options = whitened, options | {"whitened": True}
        model = whitened.centred(model)
    checkpointer = loop.checkpointer(dataset, method="fit_by_gradient", **options)
    [data] = jax.device_put(list(feed))
    fixed = with_dtype(model, jnp.result_type(float)), restrictions, data, prior
    stepper, total_weight = Stepper(model, 1, feed, prior, whitened), dataset.row_weights.sum()
    work = 4 * data.gradient_weights.size * step_work(model)  # it takes more iterations than EM

    def em_gains(model: HMM) -> bool:
        [[now, following]] = stepper.advance([model], 2, 2)
        slack = max(1e-3 * mean_weight(feed), 10 * tol * total_weight) + now.report.rounding / 2
        return bool(following.value - now.value > slack)

    def init() -> _State:
        zeros = jax.tree.map(np.zeros_like, fixed[0])
        return _State(History(), (-math.inf, 1, model), *descent.init(optimizer, zeros))

    def evaluate(state: _State) -> tuple[_State, Iterate]:
        moved, terms, log_prior, visits, slope = jax.device_get(
            _assess(state.offsets, fixed, work=work)
        )
        history = state.earlier.extended([total(terms)], [visits])
        count, value = len(history.likelihoods), total(terms) + float(log_prior)
        current = restore(moved, model, masks) if count > 1 else model
        least = max(tol * total_weight, 4 * np.finfo(terms.dtype).eps * total(abs(terms)))
        with np.errstate(invalid="ignore"):
            idle = abs(np.diff(history.likelihoods[-1 - _MOST_IDLE :, 0])) <= least
        small = bool(tol and idle[-1:].any() and slope <= tol**0.25 and not em_gains(moved))
        stalled = tol and not small and idle.sum() == _MOST_IDLE
        is_best = not stalled and state.best[0] <= value < math.inf
        best = (value, count, current) if is_best else state.best
        iterate = Iterate(current, value, small=small, stop_reason="stalled" if stalled else None)
        return dataclasses.replace(state, best=best, history=history), iterate

    def step(state: _State) -> tuple[_State, Iterate]:
        moved = descent.update(_loss, optimizer, state.offsets, state.optimizer, fixed, work=work)
        return evaluate(_State(state.history, state.best, *moved))

    [result], state = loop.run(Algorithm(init=init, evaluate=evaluate, step=step), checkpointer)
    _, count, best = state.best
    ended = Result(best, result.values[:count], result.stop_reason)
    found = state.history.best([ended], mean_weight(feed))
    if found.stop_reason == "stalled" and precision.may_widen() and not model.emission._is_symbolic:
        raise precision.TooNarrowError
    return explained(found, dataset, asked.specification(), names)


@pytrees.register
@dataclass(frozen=True)
class _State:
    earlier: History
    best: tuple[float, int, HMM]  # the highest objective, the history's length then, and the model
    offsets: HMM
    optimizer: optax.OptState
    # `earlier` plus the current iterate. Checkpoints omit it.
    history: History = field(default=History(), metadata={"static": True})


@program()
def _moved(model: HMM, step: HMM, restrictions: Restrictions) -> HMM:
    return restrictions.moved(model, step)


def _loss(step: HMM, fixed: _Fixed) -> Float[Array, ""]:
    start, restrictions, data, prior = fixed
    model = _moved(start, step, restrictions)
    slope, terms = em.log_likelihood(data.scores(model), data)
    # The terms hold the weighted value, and `slope` holds its derivative.
    likelihood = terms.sum() + jnp.where(slope > -jnp.inf, slope - jax.lax.stop_gradient(slope), 0)
    return -(likelihood + em.log_prior(model, prior)) / data.gradient_weights.sum(
        where=data.steps.mask
    )


@program(in_fit=True)
def _assess(step: HMM, fixed: _Fixed) -> tuple[HMM, Array, Array, Array, Array]:
    start, restrictions, data, prior = fixed

    def build(step: HMM) -> tuple[Scores, Array]:
        model = _moved(start, step, restrictions)
        return (data.scores(model), em.log_prior(model, prior))

    model, ((rows, log_prior), pull_back) = _moved(start, step, restrictions), jax.vjp(build, step)
    terms, counts = em.expect(rows, data)
    slope = optax.tree.norm(pull_back((counts, jnp.ones_like(log_prior))), "inf")
    visits = split_scores(counts)[0].unary.reshape(-1, model.num_states).sum(0)
    return (
        model,
        terms,
        log_prior,
        visits,
        slope / data.gradient_weights.sum(where=data.steps.mask),
    )
