"""Choosing the number of states."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from seqjax import pytrees
from seqjax.hmm import precision
from seqjax.hmm.data.batching import pack_batch
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Family
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.parametric import ParameterFit
from seqjax.hmm.fitting.restarts import fit
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.fitting.specification import Problem, problem
from seqjax.hmm.model import HMM, ranges_of
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.ranges import Simplex, Slopes
from seqjax.hmm.queries.inference import likelihoods
from seqjax.optimize.loop import require_one_process
from seqjax.runtime.eager import eager
from seqjax.storage.pickles import pickled_as


@pickled_as("hmm.Criteria")
class Criteria(NamedTuple):
    """How well a model explains data, for its size. Lower AIC and BIC are better."""

    log_likelihood: float
    num_parameters: int
    aic: float
    bic: float


@pickled_as("hmm.Candidate")
class Candidate(NamedTuple):
    """One size of model in a sweep. `held_out` is a log-likelihood, so higher is better."""

    num_states: int
    fit: Fit
    aic: float
    bic: float
    held_out: float | None


@eager("hmm.em_step and hmm.to_chain")
@precision.call()
def criteria(
    model: Fit | ParameterFit | HMM,
    sequences: Any,
    *,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Literal["stationary"] | None = None,
    num_parameters: int | None = None,
) -> Criteria:
    """Return AIC = 2p - 2 log L and BIC = p log n - 2 log L, for n steps that are not missing.

    p counts the parameters that a fit left free: not those that it froze, shared or was given as
    zeros, nor a symbol that never occurs, nor a covariate that repeats others. A bare model takes
    the options of a fit, and its zeros count, since a fit may have found them.

    >>> round(criteria(HMM.from_probs([1.0], [[1.0]], [[0.5, 0.5]]), [0, 1]).aic, 4)  # 2 + 4 log 2
    4.7726
    """
    data = {"inputs": inputs, "labels": labels, "weights": weights}
    asked = problem(model, sequences, frozen=frozen, shared=shared, initial=initial, **data)
    if num_parameters is None and isinstance(model, ParameterFit) and model.builder:
        num_parameters = model.builder.num_parameters
    return scored(asked, num_parameters)


def scored(asked: Problem, num_parameters: int | None = None) -> Criteria:
    """Return the criteria of a problem that has been read."""
    model, dataset = asked.model, asked.source
    dataset.require_data()
    if num_parameters is None:
        num_parameters = _count(asked)
    counted = dataset.weights > 0
    total = float(dataset.weights[counted] @ likelihoods(model, dataset)[counted])
    steps = dataset.row_weights @ ~missing.steps(model.emission, dataset.observations.values)
    aic, bic = (float(cost * num_parameters - 2 * total) for cost in (2, np.log(steps)))
    return Criteria(total, num_parameters, aic, bic)


def _count(asked: Problem) -> int:
    model, restrictions, zeros = asked.model, asked.restrictions, dict(asked.zeros or {})
    leaves, allowed = pytrees.named_leaves(model.emission), model.emission._ranges()
    for name in (n for n, x in allowed.items() if isinstance(x, Simplex)):
        absent = allowed[name].pinned(np.asarray(leaves[name])).all(0, keepdims=True)
        if asked.given_prior is not None and model.emission._outcome_names:  # it fills the zeros
            absent = ~np.isin(np.arange(absent.size), asked.source.observations.values)[None]
        zeros[f"emission.{name}"] = zeros.get(f"emission.{name}", False) | absent
    if any(isinstance(x, Slopes) for x in ranges_of(model).values()):
        restrictions = restrictions.whitened(model, [pack_batch(model, asked.source)])
    return restrictions.num_parameters(model, zeros)


@eager("hmm.em_step and hmm.to_chain")
def sweep(
    key: PRNGKeyArray,
    sequences: Any,
    num_states: Iterable[int],
    family: Family,
    *,
    held_out: Any = None,
    held_out_inputs: Any = None,
    **options: Any,
) -> list[Candidate]:
    """Call `fit`, with any of its options, for each number of states, and score the results.

    With `inputs`, the `held_out` sequences need `held_out_inputs`. They may start in any state that
    the fit allowed: its initial distribution is smoothed by one more sequence.

    >>> from seqjax import hmm
    >>> import jax
    >>> found = sweep(jax.random.key(0), [2, 2, 2, 30, 30, 30], [1, 2], hmm.Poisson)
    >>> min(found, key=lambda candidate: candidate.bic).num_states
    2
    """
    if not isinstance(num_states, Iterable):
        raise TypeError(f"num_states is {num_states!r}; pass the sizes to try, such as range(1, 6)")
    require_one_process("sweep", "call hmm.fit for each size, or use one process")
    if callable(sequences):
        raise TypeError("sweep cannot take a stream; pass a list, or call hmm.fit for each size")
    sequences, held_out, held_out_inputs = map(_reusable, (sequences, held_out, held_out_inputs))
    options = {name: _reusable(value) for name, value in options.items()}
    if held_out is not None and (held_out_inputs is None) != (options.get("inputs") is None):
        raise ValueError(
            "pass held_out_inputs for the held_out sequences, exactly when there are inputs"
        )
    candidates = []
    for size in num_states:
        found = fit(key, sequences, size, family, **options)
        _, _, aic, bic = criteria(found, sequences, inputs=options.get("inputs"))
        try:
            score = (
                None
                if held_out is None
                else criteria(
                    _open(found, sequences, options), held_out, inputs=held_out_inputs
                ).log_likelihood
            )
        except ValueError as error:
            raise ValueError(f"in held_out, {error}") from None
        candidates.append(Candidate(int(size), found, aic, bic, score))
    return candidates


@precision.call()
def _open(found: Fit, sequences: Any, options: dict[str, Any]) -> HMM:
    """Return the model with a start that does not rest on how a few sequences happened to begin."""
    model, own = found.model, found.specification
    assert own is not None
    if own.stationary or "log_initial" in own.frozen:
        return model
    count = problem(found, sequences, inputs=options.get("inputs")).source.weights.sum()
    allowed = ~own.zeros.get("log_initial", np.zeros(model.num_states, bool))
    probs = (count * np.float64(model.initial) + allowed / allowed.sum()) / (count + 1)
    return model._replace(log_initial=simplex.to_logs(probs, "initial"))


def _reusable(data: Any) -> Any:
    return list(data) if hasattr(data, "__next__") else data
