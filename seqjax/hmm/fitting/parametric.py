"""Maximum likelihood over a user's own parameters, by L-BFGS in units of their standard errors."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from seqjax.hmm import precision
from seqjax.hmm.data.batching import PackedBatch, mean_weight, to_feed
from seqjax.hmm.data.diagnosis import require_scores
from seqjax.hmm.data.encoding import read
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.calls import fitting
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.fitting.specification import Specification
from seqjax.hmm.fitting.stepping import folded
from seqjax.hmm.model import HMM, named, require_model, step_work, with_dtype
from seqjax.optimize import whitening
from seqjax.optimize.algorithms import StopReason
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, as_floats, converting, require_one_process
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager
from seqjax.semirings.elements import float_dtype
from seqjax.storage.pickles import pickled_as

_SUMS = 4093  # bins that the log-likelihood's terms are added into; a prime, as in `stepping`


@pickled_as("hmm.Builder")
class Builder:
    """A user's function from parameters to a model, and the number of independent parameters.

    A pickle keeps only that count, since a function may not be picklable.
    """

    build: Callable[[Any], HMM] | None = None

    def __init__(self, build: Callable[[Any], HMM], num_parameters: int) -> None:
        self.build, self.num_parameters = build, num_parameters

    def __getstate__(self) -> dict[str, int]:
        return {"num_parameters": self.num_parameters}

    def __deepcopy__(self, memo: Any) -> "Builder":
        return self


@pickled_as("hmm.ParameterFit")
class ParameterFit(NamedTuple):
    """The best parameters, their model, and the `builder` that makes the model from them.

    The other fields are as in a `Fit`.
    """

    params: Any
    model: HMM
    log_likelihoods: Float[np.ndarray, " iterations"]
    stop_reason: StopReason
    specification: Specification | None = None
    builder: Builder | None = None


@eager("hmm.to_chain and optax.lbfgs")
@fitting
def fit_parameters(
    build: Callable[[Any], HMM],
    params: Any,
    sequences: Any,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    labels: Any = None,
    weights: Any = None,
    max_iter: int = 500,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: CheckpointLike = None,
) -> ParameterFit:
    """Maximise the likelihood of `build(params)`, starting from `params`, a pytree of numbers.

    `build` must work under `jax.grad`, and should give a valid model for any real numbers: take a
    variance as an `exp`, and a probability as a `sigmoid`. The parameters' units do not matter.
    The fit has converged when the gradient predicts less than `tol` of further log-likelihood. The
    callback gets the parameters, and the other arguments are as for `baum_welch`.

    >>> import jax.numpy as jnp
    >>> from seqjax import hmm
    >>> def tenfold(log_rate):
    ...     rates = jnp.exp(log_rate) * jnp.array([1.0, 10.0])
    ...     return HMM.from_probs("stationary", [[0.9, 0.1], [0.1, 0.9]], hmm.Poisson(rates))
    >>> fit_parameters(tenfold, 0.0, [3, 3, 30, 30]).model.emission.rates.round().tolist()
    [3.0, 30.0]
    """
    require_one_process("fit_parameters", "call it in a program of one process")
    if not callable(build):
        raise TypeError(f"build is a {type(build).__name__}; pass a function from params to an HMM")
    with precision.while_undecided():
        model = _first_model(build, params)
    dataset = read(
        model,
        sequences,
        inputs=inputs,
        initial_inputs=initial_inputs,
        times=times,
        labels=labels,
        weights=weights,
    )
    start, unravel = ravel_pytree(as_parameters(params))

    def to_params(flat: Any) -> Any:
        return jax.device_get(unravel(flat.astype(start.dtype)))

    def to_model(flat: Array) -> HMM:
        require_model(model := build(unravel(flat)))
        return with_dtype(model, flat.dtype)._replace(names=None)

    callback = converting(precision.as_the_caller_set(callback), to_params)
    loop = Loop(max_iter, tol, callback, progress, checkpoint, maximize=True)
    feed = to_feed(model, dataset)
    weight, [data] = mean_weight(feed), jax.device_put(list(feed))
    work = data.gradient_weights.size * step_work(model)
    run = functools.partial(_slope.at(tiers.for_fit(work, iterations=200)), to_model)

    def terms_and_slope(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient, terms = jax.device_get(run(flat.astype(start.dtype), data))
        return folded(terms, size=_SUMS), gradient.astype(float)

    checkpointer = loop.checkpointer(dataset, method="fit_parameters", build=build, start=params)
    algorithm = whitening.algorithm(terms_and_slope, np.asarray(start), tol, weight)
    [(best, values, stop_reason)], _ = loop.run(algorithm, checkpointer)
    if not math.isfinite(values[-1]):
        require_scores(model.emission, dataset)
    if stop_reason == "stalled":
        if precision.may_widen():
            raise precision.TooNarrowError
        warnings.warn(
            "the fit stalled short of a maximum: no step along the slope raises the likelihood. "
            "Make build smooth, and valid for any real numbers",
            stacklevel=2,
        )
    built = functools.partial(_built.at(tiers.Tier.CHEAP), to_model)
    (fitted, slopes), (_, first) = jax.device_get([built(best.astype(start.dtype)), built(start)])
    fitted = named(fitted, dataset.names_for(model))
    specification = Specification.of(model, dataset, None, Restrictions()).ending_at(fitted)
    builder = Builder(build, max(_rank(slopes), _rank(first)))
    return ParameterFit(to_params(best), fitted, values, stop_reason, specification, builder)


def _first_model(build: Callable[[Any], HMM], params: Any) -> HMM:
    if not sum(map(np.size, jax.tree.leaves(start := as_parameters(params)))):
        raise ValueError("params holds no number; pass those to start from")
    return jax.device_get(_model.at(tiers.Tier.CHEAP)(build, start))


def _rank(slopes: np.ndarray) -> int:
    """Count the independent directions in which the parameters change the model, in any units."""
    scaled = np.nan_to_num(np.float64(slopes), nan=0, posinf=0, neginf=0)
    for axis in 0, 1, 0:
        scaled = scaled / np.linalg.norm(scaled, axis=axis, keepdims=True).clip(1e-300)
    values = np.linalg.svd(scaled, compute_uv=False)
    return int((values > np.finfo(slopes.dtype).eps ** 0.6).sum())


@program(static=1)
def _model(build: Callable[[Any], HMM], params: Any) -> HMM:
    require_model(model := build(params))
    return with_dtype(model, float_dtype(params))


@program(static=1)
def _built(to_model: Callable[[Array], HMM], flat: Array) -> tuple[HMM, Array]:
    """Return the model, and the slope of each of its numbers along each parameter."""
    return to_model(flat), jax.jacfwd(lambda x: ravel_pytree(to_model(x))[0])(flat)


@program(static=1)
def _slope(to_model: Callable[[Array], HMM], flat: Array, data: PackedBatch) -> tuple[Array, Array]:
    return jax.grad(lambda x: em.log_likelihood(data.scores(to_model(x)), data), has_aux=True)(flat)


def as_parameters(params: Any) -> Any:
    """Return a pytree of float arrays, in which a list of plain numbers is one array."""

    def is_table(node: Any) -> bool:
        return isinstance(node, list) and all(
            isinstance(x, int | float) or is_table(x) for x in node
        )

    return as_floats(jax.tree.map(np.asarray, params, is_leaf=is_table))
