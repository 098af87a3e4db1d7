"""Predictions with their spread: one step ahead along a series, or many steps past its end."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from seqjax.checks import require_counts
from seqjax.hmm.analysis import autoregression, predictive
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.encoding import read
from seqjax.hmm.data.reading import by_subject
from seqjax.hmm.emissions.parts import moment_names, output_columns, parts_of
from seqjax.hmm.model import HMM, with_dtype
from seqjax.hmm.precision import in_float64
from seqjax.hmm.queries.sampling import check_given, require_past
from seqjax.runtime.eager import eager
from seqjax.storage.pickles import pickled_as


@pickled_as("hmm.Prediction")
class Prediction(NamedTuple):
    """Predicted distributions. Each table of values is `[T]`, or `[T, D]` for several columns.

    Attributes:
        states: P(state), `[T, K]`.
        means: The expected values; for a `Categorical`, each symbol's probability. NaN for a
            family with no `mean`.
        variances: The variance of each column; NaN for a family with no `variance`.
        quantiles: A table for each level that was asked for.
    """

    states: Any
    means: Any
    variances: Any
    quantiles: tuple[Any, ...]


@eager("hmm.filter_step or hmm.to_chain")
@in_float64
def predict(
    model: HMM,
    sequences: Any,
    horizon: int | None = None,
    *,
    quantiles: Sequence[float] = (),
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    given: Any = None,
) -> Any:
    """Return a `Prediction` of each step from those before it, or of `horizon` steps past the end.

    Args:
        model: The model. For an honest back-test, fit it to earlier data.
        sequences: One sequence; a list of them, which gives a list; or a panel.
        horizon: How many steps to look past the end.
        quantiles: Levels such as `(0.05, 0.95)`. They are exact, except that an autoregression's
            come from 20,000 draws beyond its first step.
        inputs: The inputs to the transitions, which must cover the horizon too.
        initial_inputs: The covariates of each sequence's first state.
        times: In continuous time, the time of every step, including those of the horizon.
        given: Any covariates or numbers of trials over the horizon, as for `sample`. A frame
            is read by name.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0, 0.0], [[0.0, 1.0], [1.0, 0.0]], hmm.Poisson([1.0, 5.0]))
    >>> found = predict(model, [1], 2, quantiles=[0.95])
    >>> found.variances.round(4).tolist(), found.quantiles[0].tolist()
    ([5.0, 1.0], [9.0, 3.0])
    """
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles is {quantiles!r}; pass levels between 0 and 1, such as (0.05, 0.95)"
        )
    if horizon is not None:
        require_counts(1, horizon=horizon)
        dataset = read(
            model,
            sequences,
            inputs=inputs,
            initial_inputs=initial_inputs,
            times=times,
            further=horizon,
        )
        givens = [given] * len(dataset.lengths)
        if not dataset.single and given is not None:
            givens = by_subject(given, dataset.source.panel)
        if len(givens) != len(dataset.lengths):
            raise ValueError(f"given has {len(givens)} entries; pass one for each sequence")
        each = _ahead(with_dtype(model, np.float64), dataset, horizon, levels, givens)
        tables: list[Any] = [[own[n] for own in each] for n in range(3 + len(levels))]
        shaped = functools.partial(dataset.ahead, on_index=True)
    elif given is not None:
        raise ValueError("given is for a horizon; along a series, the covariates are its columns")
    else:
        dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
        shares, rows = predictive.states(model, dataset), dataset.observations.values
        tables = _described(model, shares, rows, levels)
        shaped = functools.partial(dataset.by_row, on_index=True)
    columns = dataset.source.columns
    outputs = columns and [columns[n] for n in output_columns(model.emission)]
    names = [*[moment_names(model.emission, columns)] * 2, *[outputs] * len(levels)]
    values = jax.tree.map(lambda x: x[:, 0] if x.shape[1] == 1 else x, tables[1:])
    fields = [shaped(tables[0]), *map(shaped, values, names)]
    if dataset.single or dataset.source.panel:
        return Prediction(*fields[:3], tuple(fields[3:]))  # type: ignore[call-arg]
    return [Prediction(a, b, c, tuple(rest)) for a, b, c, *rest in zip(*fields, strict=True)]


def _described(model: HMM, shares: Any, rows: Any, levels: np.ndarray) -> list[np.ndarray]:
    moments = (
        np.where(np.isnan(shares[:, :1]), np.nan, x)
        for x in predictive.moments(model, shares, rows)
    )
    return [
        shares,
        *moments,
        *(predictive.quantile(model, shares, rows, level) for level in levels),
    ]


def _ahead(
    model: HMM, dataset: Dataset, horizon: int, levels: np.ndarray, givens: list
) -> list[Any]:
    """Describe the last `horizon` steps of each sequence, which are missing."""
    emission = model.emission
    remembers = any(getattr(part, "lags", 0) for part, _ in parts_of(emission).values())
    shares, tables = predictive.states(model, dataset), []
    for length, stop, own in zip(dataset.lengths, np.cumsum(dataset.lengths), givens, strict=True):
        own, whole = (
            check_given(model, own, horizon, dataset.source.names),
            np.s_[stop - length : stop],
        )
        past, rows = np.split(dataset.observations.values[whole], [-horizon])
        if remembers:
            require_past(emission, past)
        if remembers or emission.num_given:  # any draw will do: only its covariates are read
            zeros, previous = np.zeros(horizon, int), past[-1] if remembers else None
            rows = np.asarray(emission.simulate(jax.random.key(0), zeros, own, previous), float)
        found = _described(model, shares[stop - horizon : stop], rows, levels)
        if remembers and horizon > 1:
            drivers = dataset.drivers.at(whole)
            later = autoregression.ahead(model, past, found[0], own, drivers, levels)
            found[1:] = (np.vstack([x[:1], y[1:]]) for x, y in zip(found[1:], later, strict=True))
        tables.append(found)
    return tables
