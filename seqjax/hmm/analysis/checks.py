"""Pseudo-residuals, which are standard normal and independent if the model is right."""

from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import PRNGKeyArray

from seqjax.checks import check_key
from seqjax.hmm.analysis import predictive
from seqjax.hmm.data.encoding import read
from seqjax.hmm.emissions.parts import output_columns
from seqjax.hmm.model import HMM
from seqjax.hmm.precision import in_float64
from seqjax.runtime.eager import eager

_TAIL = 2.0**-53  # the smallest tail probability p for which float64 tells 1 - p from 1


@eager("hmm.filter_step and the family's cdf")
@in_float64
def residuals(
    model: HMM,
    sequences: Any,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    key: PRNGKeyArray | None = None,
) -> Any:
    """Return Φ⁻¹(P(a value no greater than this one | the steps before it)), for each column alone.

    The residuals are `[T]` or `[T, D]`, NaN where a value is missing, and at most 8.2 in size. A
    discrete value, such as a count, covers an interval of cumulative probability, and takes its
    midpoint. With a `key` it takes a random point instead, which makes its residual exactly normal.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0], [[1.0]], hmm.DiagonalGaussian([[1.0]], [[4.0]]))
    >>> residuals(model, [3.0, -3.0]).round(4).tolist()
    [1.0, -2.0]
    """
    dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
    rows, outputs = dataset.observations.values, output_columns(model.emission)
    values = rows.reshape(len(rows), np.prod(rows.shape[1:], dtype=int))[:, outputs]
    just_below = values - np.maximum(1e-14 * abs(values), 1e-300)
    shares = predictive.states(model, dataset)
    high = predictive.cdf(model, shares, rows)
    low = predictive.cdf(model, shares, predictive.with_outputs(model.emission, rows, just_below))
    share: Any = 0.5
    if key is not None:
        seed = np.asarray(jax.random.bits(check_key(key), (4,), np.uint32))
        share = np.random.default_rng(seed).random(low.shape)
    found = scipy.special.ndtri((low + share * (high - low)).clip(_TAIL, 1 - _TAIL))
    found = np.where(np.isnan(values), np.nan, found)
    names = dataset.source.columns and [dataset.source.columns[n] for n in outputs]
    return dataset.by_row(found[:, 0] if len(outputs) == 1 else found, names, on_index=True)
