"""Choosing the number of states."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from seqjax.hmm.data.encoding import read
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Family
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.restarts import fit
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.model import HMM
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
def criteria(
    model: HMM,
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

    p counts the parameters that the fit's `frozen`, `shared` and `initial` leave free. A
    probability of zero counts, unless it is frozen or is the ban on repeating an explicit stay.

    >>> round(criteria(HMM.from_probs([1.0], [[1.0]], [[0.5, 0.5]]), [0, 1]).aic, 4)  # 2 + 4 log 2
    4.7726
    """
    dataset = read(model, sequences, inputs=inputs, labels=labels, weights=weights)
    dataset.require_data()
    if num_parameters is None:
        num_parameters = Restrictions.of(model, frozen, shared, initial).num_parameters(model)
    counted = dataset.weights > 0
    total = float(dataset.weights[counted] @ likelihoods(model, dataset)[counted])
    steps = dataset.row_weights @ ~missing.steps(model.emission, dataset.observations.values)
    aic, bic = (float(cost * num_parameters - 2 * total) for cost in (2, np.log(steps)))
    return Criteria(total, num_parameters, aic, bic)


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

    With `inputs`, the `held_out` sequences need `held_out_inputs`.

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
    sequences, held_out = (_reusable(data) for data in (sequences, held_out))
    if held_out is not None and (held_out_inputs is None) != (options.get("inputs") is None):
        raise ValueError(
            "pass held_out_inputs for the held_out sequences, exactly when there are inputs"
        )
    counted = {
        name: options[name] for name in options.keys() & {"inputs", "weights", "frozen", "shared"}
    }
    if isinstance(options.get("initial"), str):
        counted["initial"] = options["initial"]
    candidates = []
    for size in num_states:
        found = fit(key, sequences, size, family, **options)
        _, _, aic, bic = criteria(found.model, sequences, **counted)
        try:
            score = (
                None
                if held_out is None
                else criteria(found.model, held_out, inputs=held_out_inputs).log_likelihood
            )
        except ValueError as error:
            raise ValueError(f"in held_out, {error}") from None
        candidates.append(Candidate(int(size), found, aic, bic, score))
    return candidates


def _reusable(data: Any) -> Any:
    return list(data) if hasattr(data, "__next__") else data
