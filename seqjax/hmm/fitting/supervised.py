"""Fitting to known states, by counting."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax.checks import require_counts
from seqjax.hmm import precision
from seqjax.hmm.data.batching import to_feed
from seqjax.hmm.data.encoding import encode, settle
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Family
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.guesses import path_counts
from seqjax.hmm.fitting.initialization import Rows, first_emissions, state_weights
from seqjax.hmm.fitting.placeholders import check_for_family, placeholder
from seqjax.hmm.fitting.restarts import fit
from seqjax.hmm.fitting.restrictions import Restrictions, prior_for
from seqjax.hmm.model import HMM, with_dtype
from seqjax.hmm.parameters.prior import Prior
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.optimize.loop import Loop, require_one_process, total
from seqjax.pytrees import unstack
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager


@eager("hmm.em_step with labels")
@precision.call()
def fit_supervised(
    sequences: Any,
    labels: Any,
    num_states: int,
    family: Family,
    *,
    times: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
) -> HMM:
    """Count the transitions and emissions of known states. `Prior.smoothing` avoids zeros.

    A state that no transition starts from gets a uniform row. With `times`, transitions cannot be
    counted, so the intensities are fitted by `fit`. The arguments are as for `fit`.

    >>> from seqjax import hmm
    >>> model = fit_supervised(["aab", "b"], [[0, 0, 1], [1]], 2, hmm.Categorical)
    >>> model.transition[0].tolist(), model.emission.alphabet
    ([0.5, 0.5], ('a', 'b'))
    """
    require_one_process("fit_supervised", "use hmm.fit(..., labels=labels), or one process")
    require_counts(1, num_states=num_states)
    # With `times`, the data are read a second time, by `fit`.
    sequences, labels, weights = (
        list(x) if isinstance(x, Iterator) else x for x in (sequences, labels, weights)
    )
    checked = check_for_family(sequences, num_states, family, labels=labels, weights=weights)
    model = placeholder(checked, num_states, family)
    settle(model, checked, guessed=True)
    dataset = encode(model, checked)
    dataset.require_data()
    if dataset.labels is None:
        raise TypeError("labels is None; without labels, use hmm.fit")
    if len(faults := np.flatnonzero(dataset.labels < 0)):
        row = faults[0]
        raise ValueError(
            f"the label at {dataset.observations.locate(row)} is not known; for partly known "
            "labels use hmm.fit(..., labels=labels)"
        )
    if times is not None:
        given = {"times": times, "labels": labels, "weights": weights, "prior": prior}
        return fit(jax.random.key(0), sequences, num_states, family, restarts=1, **given).model
    dtype = jnp.result_type(float)
    model, prior = with_dtype(model, dtype), prior_for(model, prior)
    restrictions = Restrictions.of(model).whitened(model, to_feed(model, dataset))
    rows, tier = Rows.of(model, dataset, dataset.labels[None])

    # Counting is done at once, but a mixture or a missing dimension needs EM of its own.
    def init() -> Emission:
        no_smoothing = np.zeros(1, np.int32), np.zeros(1, dtype)
        stack = first_emissions.at(tier)(model.emission, rows, prior, restrictions, *no_smoothing)
        return unstack(jax.device_get(stack))[0]

    def step(emission: Emission) -> tuple[Emission, Iterate]:
        following, terms = _improved.at(tier)(emission, rows, prior, restrictions)
        return following, Iterate(emission, total(terms))

    [result], _ = Loop(100, 1e-6, maximize=True).run(Algorithm(init=init, evaluate=step, step=step))
    starts, pairs = (x.astype(dtype) for x in path_counts(dataset.labels, dataset, num_states))
    counted = _counted(model._replace(emission=result.params), starts, pairs, prior)
    return jax.device_get(counted)._replace(names=dataset.names)


@program(in_fit=True)
def _counted(model: HMM, starts: Array, pairs: Array, prior: Prior) -> HMM:
    return dynamics(model).maximize(starts, pairs, None, prior, {})


@program()
def _improved(
    emission: Emission, rows: Rows, prior: Prior, restrictions: Restrictions
) -> tuple[Emission, Array]:
    observations, weights, [states], layout = rows
    with missing.whole_steps(layout.whole_steps):
        densities = missing.log_density(emission, observations)[jnp.arange(len(states)), states]
        following = em.refit(
            emission, observations, state_weights(emission, states, weights), prior, restrictions
        )
    terms = jnp.append(jnp.where(weights > 0, weights * densities, 0), emission.log_prior(prior))
    return following, terms
