"""The distribution of each step given those before it: a mixture over the predicted states."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.batching import padding
from seqjax.chain import Chain, packing
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.recursion import sweep
from seqjax.chain.trellis import to_trellis
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.companions import firsts
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import normal
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.parts import columns_of, output_columns
from seqjax.hmm.emissions.trials import Multinomial
from seqjax.hmm.model import HMM, emission_work, with_dtype
from seqjax.hmm.parameters import ranges
from seqjax.hmm.queries.running import by_position
from seqjax.hmm.unfolding import fold_probs
from seqjax.runtime.compiling.programs import Program
from seqjax.semirings import Log, logspace

Rows = Float[Any, "rows *step"]
Shares = Float[Any, "rows states"]
Columns = Float[np.ndarray, "rows outputs"]

# A quantile is found by bisection on arcsinh(value): the largest value tried, and the step count.
_WIDEST, _HALVINGS = 1e30, 110
_CDF_WORK = 64  # a cdf's cost relative to a density's; many are series or continued fractions


def states(model: HMM, dataset: Dataset) -> Shares:
    """Return P(state at t | observations before t) for all rows; NaN after an impossible one."""
    # A prediction must not use the fact that its own step enters an exact state.
    unaware = dataset._replace(drivers=dataset.drivers._replace(entries=None))
    shares, first = by_position(_predicted, model, unaware), firsts(dataset.lengths)
    # A joined chain has its initial scores in `unary`, so the arriving messages lack them.
    shares[first] = np.exp(dynamics(model).log_initial(dataset.drivers.at(first)))
    return np.where(shares.any(1, keepdims=True), shares, np.nan)


def cdf(model: HMM, shares: Shares, rows: Rows) -> Columns:
    """Return the probability of a value no greater than each."""
    return _by_row(_CDF, model, (shares, rows))


def moments(model: HMM, shares: Shares, rows: Rows) -> tuple[Columns, Columns]:
    """Return the means and the variances. Only the covariates in `rows` are read."""
    found = _by_row(_MOMENTS, model, (shares, rows))
    return found[:, 0], found[:, 1]


def quantile(model: HMM, shares: Shares, rows: Rows, level: float) -> Columns:
    """Return the least values whose `cdf` reaches a level."""
    if any(
        isinstance(x, Multinomial) and not x.trials for x, _ in columns_of(model.emission).values()
    ):
        raise ValueError("a Multinomial has quantiles only if it has a fixed number of trials")
    steps = shares, rows, np.full(len(rows), level)
    found = _by_row(_QUANTILE, model, steps, _HALVINGS * _CDF_WORK)
    return np.where(abs(found - found.round()) < 1e-11 * abs(found) + 1e-30, found.round(), found)


def with_outputs(emission: Emission, rows: Rows, values: Any) -> Rows:
    """Return `rows` with `values` in the output columns, and the covariates unchanged."""
    flat, outputs = rows.reshape(len(rows), math.prod(rows.shape[1:])), output_columns(emission)
    if isinstance(rows, np.ndarray):
        flat = flat.copy()
        flat[:, outputs] = values
        return flat.reshape(rows.shape)
    return flat.at[:, outputs].set(values).reshape(rows.shape)


def _by_row(function: Program, model: HMM, rows: tuple, passes: int = 1) -> np.ndarray:
    emission = with_dtype(model, np.float64).emission
    return padding.map_rows(function, emission, rows, cost=passes * emission_work(model))


def _predicted(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    def lane(chain: Chain) -> Array:
        messages = sweep(Log(), to_trellis(chain))
        return logspace.softmax(jnp.stack([messages.arriving, messages.leaving], 1))

    before, after = jnp.unstack(
        over_batch(lane, check_chain(packing.join(lanes)), time_axis=0), axis=2
    )
    probs = fold_probs(before[..., :-1], size)  # the gap's label has a share too
    total = probs.sum(-1, keepdims=True)
    return probs / jnp.where(total > 0, total, 1), after[:, -1].sum(-1) > 0


def _cdf(emission: Emission, steps: tuple[Shares, Rows]) -> Array:
    shares, rows = steps
    return (shares[..., None] * emission.cdf(rows).reshape(*shares.shape, -1)).sum(1)


def _moments(emission: Emission, steps: tuple[Shares, Rows]) -> Array:
    def one(shares: Array, row: Array) -> Array:
        return normal.mixed(shares, emission._moments(row))

    return jax.vmap(one)(*steps)


def _quantile(emission: Emission, steps: tuple[Shares, Rows, Array]) -> Array:
    shares, rows, levels = steps
    limits = [
        np.pi if getattr(part, "base", part)._support is ranges.NAMED["angle"] else _WIDEST
        for part, _ in columns_of(emission).values()
        for _ in range(part._num_outputs)
    ]

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        below = _cdf(emission, (shares, with_outputs(emission, rows, jnp.sinh(middle))))
        short = jnp.where(jnp.isnan(below), middle < 0, below < levels[:, None])
        return jnp.where(short, middle, bounds[0]), jnp.where(short, bounds[1], middle)

    ends = jnp.broadcast_to(np.arcsinh(limits), (len(rows), len(limits)))
    found = jnp.sinh(jax.lax.fori_loop(0, _HALVINGS, halve, (-ends, ends))[1])
    return found + 0 * _cdf(emission, (shares, with_outputs(emission, rows, found)))  # keeps a NaN


_CDF, _MOMENTS, _QUANTILE = Program(_cdf), Program(_moments), Program(_quantile)
