"""Forecasts whose later steps depend on the earlier ones' values, and not only on their states."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import chain
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.parts import output_columns, parts_of
from seqjax.hmm.emissions.regression import Regression
from seqjax.hmm.model import HMM, step_work
from seqjax.hmm.scores import Steps, scores
from seqjax.hmm.unfolding import fold_states, unfolded
from seqjax.runtime.compiling.programs import program
from seqjax.semirings import Log

_DRAWS = 20_000


def require_past(emission: Emission, past: np.ndarray) -> None:
    """Refuse a series that does not end with as many values as there are lags."""
    for part, rows in parts_of(emission, past).values():
        lags = getattr(part, "lags", 0)
        if lags and (not len(rows) or np.isnan(rows[-1, : lags * part._num_outputs]).any()):
            raise ValueError(
                f"the forecast needs the series' last {lags} values; end it before any gap"
            )


def ahead(
    model: HMM, past: np.ndarray, shares: np.ndarray, given: Any, inputs: Any, levels: np.ndarray
) -> list[np.ndarray]:
    """Return the means, the variances and each quantile of the steps after `past`."""
    moving, horizon = dynamics(model), len(shares)
    is_exact = type(model.emission) is Regression and moving.num_chain_states == model.num_states
    tables = []
    if len(levels) or not is_exact:
        unseen = np.full((horizon, *past.shape[1:]), np.nan)
        steps, work = (
            Steps(np.concatenate([past, unseen]), None, inputs),
            _DRAWS * horizon * step_work(model),
        )
        drawn = np.asarray(_futures(model, steps, given, work=work))[
            ..., output_columns(model.emission)
        ]
        tables = [drawn.mean(0), drawn.var(0), *np.quantile(drawn, levels, 0)]
    if is_exact:
        logs: Any = (
            model.log_transition if inputs is None else moving.transitions(inputs[-horizon:])
        )
        moves = np.broadcast_to(np.exp(logs), (horizon, *model.log_transition.shape))
        tables[:2] = _moments(jax.device_get(model.emission), past[-1], shares[0], moves, given)
    return tables


def _moments(
    family: Regression, last: np.ndarray, first: np.ndarray, moves: np.ndarray, given: Any
) -> Float[np.ndarray, "2 horizon outputs"]:
    """Carry E[z zᵀ; state] forward, for z = (the lags less the latest values, 1)."""
    (size, width), kept = family.biases.shape, family.lags * family.biases.shape[1]
    latest, z = last[:width], np.append(last[:kept] - np.tile(last[:width], family.lags), 1)
    slopes, step = family.weights[..., :kept], np.tile(np.eye(kept + 1, k=-width), (size, 1, 1))
    step[:, :width, :kept], step[:, -1] = slopes, np.eye(kept + 1)[-1]
    second, found = first[:, None, None] * np.outer(z, z), []
    for t, covariates in enumerate(np.asarray(given, float)):
        second = np.einsum("ij,iab->jab", moves[t], second) if t else second
        step[:, :width, -1] = (
            family.biases
            - latest
            + family.weights @ np.append(np.tile(latest, family.lags), covariates)
        )
        second = step @ second @ step.mT
        second[:, :width, :width] += second[:, -1:, -1:] * family.covariances
        total = second.sum(0)
        found.append(
            [latest + total[:width, -1], total.diagonal()[:width] - total[:width, -1] ** 2]
        )
    return np.swapaxes(found, 0, 1)


@program()
def _futures(model: HMM, steps: Steps, given: Array) -> Float[Array, "draws horizon columns"]:
    whole, horizon = unfolded(scores(model, steps)), len(given)
    edges = whole.transition if steps.inputs is None else whole.transition[-horizon:]
    filtered = chain.forward(whole, Log())[-horizon - 1]
    future = chain.Chain(
        0 * whole.unary[-1:].repeat(horizon + 1, 0), edges, filtered - filtered.max()
    )

    def one(key: PRNGKeyArray) -> Array:
        walk, emit = jax.random.split(key)
        states = fold_states(chain.sample(walk, future)[1:], model.num_states)
        return model.emission.simulate(emit, states, given, steps.observations[-horizon - 1])

    return jax.vmap(one)(jax.random.split(jax.random.key(0), _DRAWS))
