"""Choosing the number of states."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from seqjax import pytrees
from seqjax.batching.padding import map_rows
from seqjax.hmm import precision
from seqjax.hmm.data.batching import pack_batch
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Family
from seqjax.hmm.emissions.parts import parts_of
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.parametric import ParameterFit
from seqjax.hmm.fitting.restarts import fit
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.fitting.specification import Problem, problem
from seqjax.hmm.model import HMM, emission_work, named, ranges_of, with_dtype
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.ranges import Simplex, Slopes
from seqjax.hmm.queries.inference import likelihoods
from seqjax.hmm.scores import Steps, emitted
from seqjax.optimize.loop import require_one_process
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager
from seqjax.storage.pickles import pickled_as

Counted = Literal["steps", "subjects"]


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
    initial_inputs: Any = None,
    times: Any = None,
    labels: Any = None,
    weights: Any = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Literal["stationary"] | None = None,
    num_parameters: int | None = None,
    count: Counted = "steps",
) -> Criteria:
    """Return AIC = 2p - 2 log L and BIC = p log n - 2 log L.

    n is the number of "steps" that are not missing or, with `count="subjects"`, of sequences that
    have any such step. p counts the parameters that a fit left free. It omits those that were
    frozen or given as zeros, symbols that never occur and redundant covariates, and it counts a
    shared parameter once. With a bare model, pass the options of its fit; its zeros then count as
    parameters, since the fit may have estimated them.

    >>> round(criteria(HMM.from_probs([1.0], [[1.0]], [[0.5, 0.5]]), [0, 1]).aic, 4)  # 2 + 4 log 2
    4.7726
    """
    data = {
        "inputs": inputs,
        "initial_inputs": initial_inputs,
        "times": times,
        "labels": labels,
        "weights": weights,
    }
    asked = problem(model, sequences, frozen=frozen, shared=shared, initial=initial, **data)
    if num_parameters is None and isinstance(model, ParameterFit) and model.builder:
        num_parameters = model.builder.num_parameters
    return scored(asked, sample_size(asked, count), num_parameters)


def sample_size(asked: Problem, count: Counted) -> float:
    """Return the n of BIC, in which each sequence counts as often as its weight says."""
    if count not in get_args(Counted):
        raise ValueError(f"count is {count!r}; pass 'steps' or 'subjects'")
    (values, lengths), weights = asked.source.observations, asked.source.weights
    asked.source.require_data()
    if count == "subjects" and asked.source.single:
        raise ValueError("with one subject BIC would have no penalty; count steps, or pass a panel")
    owners = np.arange(len(lengths)).repeat(lengths)[~missing.steps(asked.model.emission, values)]
    return float(weights[owners if count == "steps" else np.unique(owners)].sum())


def scored(asked: Problem, size: float, num_parameters: int | None = None) -> Criteria:
    """Return the criteria of a problem that has been read, given its `sample_size`."""
    model, dataset = asked.model, asked.source
    if num_parameters is None:
        num_parameters = _count(asked)
    counted = dataset.weights > 0
    total = float(dataset.weights[counted] @ likelihoods(model, dataset)[counted])
    aic, bic = (float(cost * num_parameters - 2 * total) for cost in (2, np.log(size)))
    return Criteria(total, num_parameters, aic, bic)


def _count(asked: Problem) -> int:
    model, restrictions, zeros = asked.model, asked.restrictions, dict[str, Any](asked.zeros or {})
    leaves, allowed = pytrees.named_leaves(model.emission), model.emission._ranges()
    parts = parts_of(model.emission, asked.source.observations.values)
    for name in (n for n, x in allowed.items() if isinstance(x, Simplex)):
        absent = allowed[name].pinned(np.asarray(leaves[name])).all(0, keepdims=True)
        [(part, rows)] = (x for own, x in parts.items() if f"emission.{name}".startswith(f"{own}."))
        # A prior gives unseen symbols some probability, so look for them in the data instead.
        if asked.given_prior is not None and part._outcome_names:
            symbols = np.reshape(rows, (len(rows), -1))[:, 0]  # any other columns are covariates
            absent = ~np.isin(np.arange(absent.size), symbols)[None]
        zeros[f"emission.{name}"] = zeros.get(f"emission.{name}", False) | absent
    for name, unused in _never_read(asked).items():
        is_shared = restrictions.shared.get(name, np.False_)
        zeros[name] = zeros.get(name, False) | (unused & ~is_shared)
    if asked.source.lengths.max() < 2:  # a latent class model, in which nothing moves
        zeros |= dict.fromkeys(["log_transition", "log_intensities"], np.True_)
    if any(isinstance(x, Slopes) for x in ranges_of(model).values()):
        restrictions = restrictions.whitened(model, [pack_batch(model, asked.source)])
    return restrictions.num_parameters(model, zeros)


def _never_read(asked: Problem) -> dict[str, Bool[np.ndarray, "states ..."]]:
    """Mark, in each field, the states that always lack its columns, as death lacks a reading."""
    rows = asked.source.observations.values
    if len(parts_of(asked.model.emission)) < 2 or not np.isnan(rows).any():
        return {}
    typed = with_dtype(named(asked.model, None), rows.dtype)
    possible = map_rows(_possible, typed, Steps(rows), cost=emission_work(typed))
    leaves, found = pytrees.named_leaves(typed), {}
    fields = [name for name, allowed in ranges_of(typed).items() if allowed.state_axes]
    for own, pair in parts_of(typed.emission, rows).items():
        unread = ~possible[~missing.steps(*pair)].any(0)
        for name in (name for name in fields if name.startswith(f"{own}.")):
            found[name] = np.expand_dims(unread, tuple(range(1, np.ndim(leaves[name]))))
    return found


@program()
def _possible(model: HMM, steps: Steps) -> Bool[Array, "time states"]:
    return emitted(model, steps) > -np.inf


@eager("hmm.em_step and hmm.to_chain")
def sweep(
    key: PRNGKeyArray,
    sequences: Any,
    num_states: Iterable[int],
    family: Family,
    *,
    held_out: Any = None,
    held_out_inputs: Any = None,
    held_out_initial_inputs: Any = None,
    held_out_times: Any = None,
    count: Counted = "steps",
    **options: Any,
) -> list[Candidate]:
    """Call `fit`, with any of its options, for each number of states, and score the results.

    A fit with `inputs` needs `held_out_inputs` for the `held_out` sequences, and likewise for
    `initial_inputs` and `times`. Held-out sequences may start in any state that the fit allowed,
    because the initial distribution is smoothed by one extra count. `count` is as for `criteria`.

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
    sequences, held_out = map(_reusable, (sequences, held_out))
    options = {name: _reusable(value) for name, value in options.items()}
    given = held_out_inputs, held_out_initial_inputs, held_out_times
    later = dict(zip(("inputs", "initial_inputs", "times"), map(_reusable, given), strict=True))
    own: dict[str, Any] = {name: options.get(name) for name in later}
    for name in later if held_out is not None else ():
        if (later[name] is None) != (own[name] is None):
            raise ValueError(
                f"pass held_out_{name} for the held_out sequences, exactly when there are {name}"
            )
    candidates, score = [], None
    for size in num_states:
        found = fit(key, sequences, size, family, **options)
        _, _, aic, bic = criteria(found, sequences, count=count, **own)
        try:
            if held_out is not None:
                score = criteria(_open(found, sequences, own), held_out, **later).log_likelihood
        except ValueError as error:
            raise ValueError(f"in held_out, {error}") from None
        candidates.append(Candidate(int(size), found, aic, bic, score))
    return candidates


@precision.call()
def _open(found: Fit, sequences: Any, driving: dict[str, Any]) -> HMM:
    """Return the model with a smoothed initial distribution, for scoring held-out data."""
    model, own = found.model, found.specification
    assert own is not None
    if own.stationary or "log_initial" in own.frozen or driving["initial_inputs"] is not None:
        return model
    count = problem(found, sequences, **driving).source.weights.sum()
    allowed = ~own.zeros.get("log_initial", np.zeros(model.num_states, bool))
    probs = (count * np.float64(model.initial) + allowed / allowed.sum()) / (count + 1)
    return model._replace(log_initial=simplex.to_logs(probs, "initial"))


def _reusable(data: Any) -> Any:
    return list(data) if hasattr(data, "__next__") else data
