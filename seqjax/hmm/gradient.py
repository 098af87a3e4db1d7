"""Training by gradient, through parameters that may take any real values."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from seqjax.compiling.programs import program
from seqjax.hmm import em, simplex
from seqjax.hmm.corpus import Corpus, Packed
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.frozen import Freeze, of_emission, resolve, restore
from seqjax.hmm.model import HMM, check_model, step_work, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.hmm.training import Fit, Log
from seqjax.hmm.unfolding import Scores, parts
from seqjax.optimize import descent
from seqjax.optimize.checkpoints import Saving
from seqjax.optimize.loop import Callback, Iterate, Loop, Result, require_one_process, total
from seqjax.semirings.elements import float_dtype

Problem = tuple[HMM, Frozen, Packed, Prior]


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
    checkpoint: Saving = None,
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
    tell: dict[str, Any] = {"callback": callback, "progress": progress, "checkpoint": checkpoint}
    loop = Loop(max_iter=max_iter, tol=tol, patience=5, maximize=True, **tell)
    corpus = Corpus.read(model, sequences, inputs=inputs, labels=labels, weights=weights)
    corpus.require_data()
    dtype, masks = jnp.result_type(float), resolve(model, frozen)
    data, prior = jax.device_put(corpus.packed(model)), check_prior(prior, dtype)
    options = {"starting model": model, "optimizer": optimizer, "prior": prior, "frozen": masks}
    journal = loop.journal(corpus, method="fit_by_gradient", **options)
    problem, log = (with_dtype(model, dtype), masks, data, prior), Log(journal)
    zeros, work = (
        jax.tree.map(np.zeros_like, problem[0]),
        data.gradient_weights.size * step_work(model),
    )
    work *= 4  # a gradient fit takes more iterations than EM
    highest, count, leader = -math.inf, 1, model
    highest, count, leader = journal.keep("leader", lambda: (highest, count, leader))

    def iterates() -> Iterator[Iterate]:
        nonlocal highest, count, leader
        steps = descent.iterates(
            _loss, zeros, optimizer, lambda _: [problem], lambda *_: 0, journal, work=work
        )
        for each in steps:
            moved, terms, log_prior, departures, slope = jax.device_get(
                _assess(each.params, problem, work=work)
            )
            current = restore(moved, model, masks) if log.likelihoods else model
            log.add([total(terms)], [departures])
            value = total(terms) + float(log_prior)
            if highest <= value < math.inf:
                highest, count, leader = value, len(log.likelihoods), current
            yield Iterate(current, value, steep=slope > tol**0.25)

    _, values, stop_reason = loop.run(iterates(), journal)
    mean_weight = corpus.weights[corpus.weights > 0].mean()
    return log.best([Result(leader, values[:count], stop_reason)], mean_weight)


@program()
def _moved(model: HMM, step: HMM, frozen: Frozen) -> HMM:
    rows = {
        name: simplex.normalised(old + getattr(step, name), old, frozen.get(name))
        for name, old in model._asdict().items()
        if name.startswith("log_") and old is not None
    }
    emission = model.emission.moved(step.emission, of_emission(frozen))
    input_weights = jax.tree.map(jnp.add, model.input_weights, step.input_weights)
    return restore(HMM(emission=emission, input_weights=input_weights, **rows), model, frozen)


def _loss(step: HMM, problem: Problem) -> Float[Array, ""]:
    start, frozen, data, prior = problem
    model = _moved(start, step, frozen)
    slope, terms = em.log_likelihood(data.scores(model), data)
    # The terms hold the weighted value, and `slope` holds its derivative.
    likelihood = terms.sum() + jnp.where(slope > -jnp.inf, slope - jax.lax.stop_gradient(slope), 0)
    return -(likelihood + em.log_prior(model, prior)) / data.gradient_weights.sum(
        where=data.steps.mask
    )


@program(in_fit=True)
def _assess(step: HMM, problem: Problem) -> tuple[HMM, Array, Array, Array, Array]:
    start, frozen, data, prior = problem

    def build(step: HMM) -> tuple[Scores, Array]:
        model = _moved(start, step, frozen)
        return (data.scores(model), em.log_prior(model, prior))

    model, ((rows, belief), pull_back) = _moved(start, step, frozen), jax.vjp(build, step)
    terms, counts = em.expect(rows, data)
    slope = optax.tree.norm(pull_back((counts, jnp.ones_like(belief))), "inf")
    departures = parts(counts)[0].transition.sum(-1).reshape(-1, model.num_states).sum(0)
    return (
        model,
        terms,
        belief,
        departures,
        slope / data.gradient_weights.sum(where=data.steps.mask),
    )
