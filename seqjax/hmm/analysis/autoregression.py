"""Forecasts for an autoregression, whose steps depend on earlier values as well as on states."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import chain
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.emissions.parts import output_columns
from seqjax.hmm.emissions.regression import Regression
from seqjax.hmm.model import HMM, named
from seqjax.hmm.scores import Steps, scores
from seqjax.hmm.unfolding import fold_states, unfolded
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program
from seqjax.semirings import Log

_DRAWS, _AT_ONCE = 20_000, 100  # simulated futures in all, and in each call


def ahead(
    model: HMM,
    past: np.ndarray,
    shares: np.ndarray,
    given: Any,
    drivers: Drivers,
    levels: np.ndarray,
) -> list[np.ndarray]:
    """Return the means, the variances and each quantile of the steps after `past`."""
    moving, horizon = dynamics(model), len(shares)
    is_exact = type(model.emission) is Regression and moving.num_chain_states == model.num_states
    tables = []
    if len(levels) or not is_exact:
        unseen = np.full((horizon, *past.shape[1:]), np.nan)
        steps = Steps(np.concatenate([past, unseen]), None, drivers)
        # Compiling this program thoroughly would take more memory than the draws do.
        futures = _futures.at(tiers.Tier.CHEAP)
        drawn = np.empty((horizon, len(outputs := output_columns(model.emission)), _DRAWS))
        for first in range(0, _DRAWS, _AT_ONCE):
            own = futures(named(model, None), steps, given, first)
            drawn[..., first : first + _AT_ONCE] = np.moveaxis(np.asarray(own)[..., outputs], 0, -1)
        each = [[x.mean(1), x.var(1), *np.quantile(x, levels, 1)] for x in drawn]
        tables = list(np.swapaxes(each, 0, 1))
    if is_exact:
        logs = moving.transitions(drivers.at(np.s_[-horizon:]))
        logs = model.log_transition if logs is None else logs
        moves = np.broadcast_to(np.exp(logs), (horizon, moving.size, moving.size))
        tables[:2] = _moments(jax.device_get(model.emission), past[-1], shares[0], moves, given)
    return tables


def _moments(
    family: Regression, last: np.ndarray, first: np.ndarray, moves: np.ndarray, given: Any
) -> Float[np.ndarray, "2 horizon outputs"]:
    """Return exact means and variances, by carrying E[z zᵀ; state] forward in time.

    z holds the lagged values, less the last observed value, and then a 1.
    """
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
def _futures(
    model: HMM, steps: Steps, given: Array, first: int
) -> Float[Array, "draws horizon columns"]:
    whole, horizon = unfolded(scores(model, steps)), len(given)
    edges = dynamics(model).transitions(steps.drivers.at(np.s_[-horizon:]))
    edges = whole.transition if edges is None else edges
    filtered = chain.forward(whole, Log())[-horizon - 1]
    future = chain.Chain(
        0 * whole.unary[-1:].repeat(horizon + 1, 0), edges, filtered - filtered.max()
    )

    def one(key: PRNGKeyArray) -> Array:
        walk, emit = jax.random.split(key)
        states = fold_states(chain.sample(walk, future)[1:], model.num_states)
        return model.emission.simulate(emit, states, given, steps.observations[-horizon - 1])

    keys = jax.random.split(jax.random.key(0), _DRAWS)
    return jax.vmap(one)(jax.lax.dynamic_slice_in_dim(keys, first, _AT_ONCE))
