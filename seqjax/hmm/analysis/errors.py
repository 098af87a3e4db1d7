"""Standard errors and confidence intervals, from the exact Hessian."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import scipy

from seqjax.hmm.analysis import information
from seqjax.hmm.analysis.estimates import estimates, nested
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.parametric import ParameterFit, as_parameters
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.fitting.specification import Problem, problem
from seqjax.hmm.model import HMM
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import Estimate, RangeLike, as_range
from seqjax.hmm.precision import in_float64
from seqjax.optimize.loop import require_one_process
from seqjax.runtime.eager import eager
from seqjax.storage.pickles import pickled_as

Build = Callable[[Any], HMM]


@pickled_as("hmm.Interval")
class Interval(NamedTuple):
    """The two ends of some confidence intervals."""

    low: Any
    high: Any


class Measured(NamedTuple):
    """One field's estimates, their errors, and why any is NaN."""

    estimate: Estimate
    errors: np.ndarray
    flags: np.ndarray


@eager("hmm.unconstrain and jax.hessian")
@in_float64
def standard_errors(
    model: Fit | ParameterFit | HMM | Build,
    sequences: Any,
    *,
    of: Callable[[Any], Any] | None = None,
    params: Any = None,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Literal["stationary"] | None = None,
) -> Any:
    """Return a fit's standard errors, laid out like the model: `.transition`, `.emission.means`.

    The error is NaN for a parameter that is on its boundary or that the data do not identify, and
    `.flags` says which. It is 0 for a frozen parameter. A `ParameterFit` gives the errors of its
    `params`.

    With inputs, `.input_weights` and `.log_odds` are measured against staying in the same state,
    or if that is banned, against the first possible state. `.initial_weights` and
    `.initial_log_odds` are measured against the first possible state. In continuous time the
    result has `.intensities`, and with inputs also `.hazard_ratios`.

    Args:
        model: A fit, which remembers its options. Or a model at its maximum, or the `build`
            function of `fit_parameters`; with those, pass the options from `labels` on as well.
        sequences: The data of the fit.
        of: A differentiable function of the model, or of `params`, whose errors to return instead.
        params: With a `build` function, the fitted parameters. The errors are laid out like them.
        inputs: As in the fit.
        initial_inputs: As in the fit.
        times: As in the fit.
        labels: As in the fit.
        weights: As in the fit. A sequence of weight w counts as w independent copies.
        prior: As in the fit. The errors are then those of Laplace's approximation.
        frozen: As in the fit.
        shared: As in the fit.
        initial: "stationary", if the fit had it.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([4.0]))
    >>> standard_errors(model, [3, 5, 4, 4]).emission.rates.round(4).tolist()
    [1.0]
    """
    data = {
        "inputs": inputs,
        "initial_inputs": initial_inputs,
        "times": times,
        "labels": labels,
        "weights": weights,
    }
    options: dict[str, Any] = {
        "prior": prior,
        "frozen": frozen,
        "shared": shared,
        "initial": initial,
    }
    found = measure(model, sequences, params=params, **data, **options)
    if of is not None or found.chart.build is not None:
        return found.errors(of or _same)[1]
    fields = by_field(found)
    errors = nested({name: each.errors for name, each in fields.items()})
    errors.flags = {
        f"{name}{list(place)}": str(flag)
        for name, each in fields.items()
        for place, flag in np.ndenumerate(each.flags)
        if flag
    }
    return errors


@eager("hmm.unconstrain and jax.hessian")
@in_float64
def confidence_intervals(
    model: Fit | ParameterFit | HMM | Build,
    sequences: Any,
    *,
    level: float = 0.95,
    of: Callable[[Any], Any] | None = None,
    within: RangeLike = "real",
    **options: Any,
) -> Interval:
    """Return Wald intervals, made on the log or log-odds scale so that they stay within range.

    Each end is laid out like the result of `standard_errors`, and `options` are that function's.
    `within` is the range of the values of `of`, written as for `parameter`.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([4.0]))
    >>> [end.emission.rates.round(2).item() for end in confidence_intervals(model, [3, 5, 4, 4])]
    [2.45, 6.53]
    """
    reach, allowed = deviate(level), as_range(within)
    found = measure(model, sequences, **options)
    if of is None and found.chart.build is None:
        fields = by_field(found).items()
        each = ({n: end(x.estimate, by * x.errors) for n, x in fields} for by in (-reach, reach))
        return Interval(*map(nested, each))
    values, errors, _ = found.errors(of or _same)
    for leaf in jax.tree.leaves(values):
        if ((leaf < allowed.low) | (leaf > allowed.high)).any():
            raise ValueError(f"within is {within!r}, but the function gives {leaf}")

    def ends(by: float) -> Any:
        bounds = allowed.low, allowed.high
        return jax.tree.map(lambda x, error: end(Estimate(x, *bounds), by * error), values, errors)

    return Interval(ends(-reach), ends(reach))


def measure(
    model: Any, sequences: Any, *, params: Any = None, **options: Any
) -> information.Information:
    """Check the arguments of `standard_errors`, and measure the information. Float64 must be on."""
    return measured(*posed(model, sequences, params, options))


def posed(
    model: Any, sequences: Any, params: Any, options: dict[str, Any]
) -> tuple[Problem, Any, Any]:
    """Return the problem, `build` and `params`. The last two are None for a plain model or fit."""
    require_one_process("standard_errors", "call it in a program of one process")
    build = model if callable(model) else None
    if (build is None) != (params is None):
        raise TypeError("pass a fit or a model, or else a build function with params=fit.params")
    if isinstance(model, ParameterFit):
        build, params = model.builder and model.builder.build, model.params
        if build is None:
            raise TypeError("a pickled fit lacks its function; pass build, with params=fit.params")
    if build and any(options.get(name) for name in ("frozen", "shared", "initial")):
        raise TypeError(
            "frozen, shared and initial are for a model; build holds its own constraints"
        )
    params = build and jax.tree.map(np.float64, as_parameters(params))
    asked = problem(
        jax.device_get(model(params)) if callable(model) else model, sequences, **options
    )
    asked.source.require_data()
    return asked, build, params


def measured(asked: Problem, build: Any, params: Any) -> information.Information:
    """Measure the information in a problem that has been read."""
    if build:
        return information.at_params(build, params, asked.model, asked.source, asked.prior)
    return information.at_model(asked.model, asked.source, asked.prior, asked.restrictions)


def by_field(found: information.Information) -> dict[str, Measured]:
    """Return the estimates, errors and flags of each reported field of a model."""
    values, errors, flags = found.errors()
    fields = {}
    for name, (_, low, high) in estimates(found.chart.origin).items():
        bounded = (values[name] <= low) | (values[name] >= high)
        why = np.where(bounded, information.BOUNDARY, flags[name])
        estimate = Estimate(values[name], low, high)
        fields[name] = Measured(estimate, np.where(bounded, np.nan, errors[name]), why)
    return fields


def by_parameter(found: information.Information, names: list[str]) -> dict[str, Measured]:
    """Return the estimates, errors and flags of a user's own parameters, under `names`."""
    each = zip(names, *map(jax.tree.leaves, found.errors(_same)), strict=True)
    return {name: Measured(Estimate(values), errors, flags) for name, values, errors, flags in each}


def deviate(level: float) -> float:
    """Return how many standard errors an interval reaches on each side."""
    if not 0 < level < 1:
        raise ValueError(f"level is {level!r}; pass a probability, such as 0.95")
    return float(scipy.special.ndtri((1 + level) / 2))


def end(estimate: Estimate, change: np.ndarray) -> np.ndarray:
    """Move some values by `change` to first order, along the link that their bounds imply."""
    values, low, high = estimate
    with np.errstate(all="ignore"):
        above, below = values - low, high - values
        step = change * (1 / above + 1 / below)
        between = low + (high - low) * scipy.special.expit(np.log(above / below) + step)
        choices = between, low + above * np.exp(step), high - below * np.exp(-step)
        return np.select(
            list(map(np.isfinite, (above + below, above, below))), choices, values + change
        )


def _same(params: Any) -> Any:
    return params
