"""The exact observed information at a maximum, and the directions that it leaves undetermined.

It is always computed in float64. Each direction is compared with the information that we would
have if the states were known (Louis 1982), so the result does not depend on the parameters' units.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from seqjax import pytrees
from seqjax.hmm.analysis.estimates import estimates
from seqjax.hmm.data.batching import PackedBatch, pack_batch
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.model import HMM, named, ranges_of, require_model, step_work, with_dtype
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import Slopes
from seqjax.hmm.unfolding import score_tables
from seqjax.pytrees import stack
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program

BOUNDARY, UNIDENTIFIED = "boundary", "not identified"
MOST_PARAMETERS = 3000

_SHORTFALL = 0.05  # the log-likelihood by which a model may miss its maximum
# In a quadratic log-likelihood, a move of one standard error loses 0.5. If the loss is outside
# these bounds, the curvature is not trusted.
_FLAT, _STEEP = 0.02, 10

Directions = Float[np.ndarray, "coordinates directions"]


class NoMaximumError(ValueError):
    """The likelihood still rises from the model, so its curvature gives no errors."""


@pytrees.register
@dataclass(frozen=True)
class _Chart:
    """Coordinates about a model, or about the parameters that `build` makes one from.

    `free` indexes the entries of the flattened `origin` that may move.
    """

    origin: Any
    free: Any
    restrictions: Restrictions | None
    build: Callable[[Any], HMM] | None = field(metadata={"static": True})

    def point(self, coordinates: Array) -> Any:
        flat, unravel = ravel_pytree(self.origin)
        step = unravel(jnp.zeros_like(flat).at[self.free].set(coordinates))
        if self.restrictions is None:
            return jax.tree.map(jnp.add, self.origin, step)
        return self.restrictions.moved(self.origin, step)

    def model(self, coordinates: Array) -> HMM:
        point = self.point(coordinates)
        require_model(model := self.build(point) if self.build else point)
        return with_dtype(model, coordinates.dtype)._replace(names=None)


class Information(NamedTuple):
    """The directions from a maximum, split into known, bounded and flat ones.

    Attributes:
        chart: The coordinates.
        known: Uncorrelated directions, each one standard error long.
        bounded: Directions that end at a boundary.
        flat: Directions that the data do not identify.
        reported: The model's `estimates`, and their slopes along the coordinates.
    """

    chart: _Chart
    known: Directions
    bounded: Directions
    flat: Directions
    reported: tuple[Any, Any]

    def errors(self, function: Callable[[Any], Any] | None = None) -> tuple[Any, Any, Any]:
        """Return a function's value, its errors by the delta method, and why any is NaN."""
        value, slopes = self.reported
        if function is not None:
            run = _slopes.at(tiers.Tier.CHEAP)
            value, slopes = jax.device_get(
                run(function, self.chart, np.zeros(len(self.chart.free)))
            )

        def judged(value: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            with np.errstate(invalid="ignore", over="ignore"):
                error, bounded, flat = (np.linalg.norm(slope @ x, axis=-1) for x in self[1:4])
            at_bound = (bounded > 0.1 * error) | ~np.isfinite(value + error)
            flags = np.select([at_bound, flat > 0.01 * error], [BOUNDARY, UNIDENTIFIED], "")
            return np.where(flags == "", error, np.nan), flags

        pairs = jax.tree.map(judged, value, slopes)
        return value, *jax.tree.transpose(
            jax.tree.structure(value), jax.tree.structure((0, 0)), pairs
        )


def at_model(model: HMM, dataset: Dataset, prior: Prior, restrictions: Restrictions) -> Information:
    """Measure the information about the parameters that a fit under these restrictions moves."""
    data, model = pack_batch(model, dataset), with_dtype(restrictions.start(model), np.float64)
    leaves, allowed = pytrees.named_leaves(model := named(model, None)), ranges_of(model)
    whitened = restrictions.whitened(model, [data], whole=True)
    free, spreads, idle = [], [], list[bool]()
    for name, values in leaves.items():
        own = allowed[name].coordinates(restrictions.free(model, name), np.asarray(values))
        free.append(own.ravel())
        spreads += [allowed[name].is_spread] * int(own.sum())
        bases = (x for part, x in whitened.bases.items() if f"{name}.".startswith(f"{part}."))
        lost = next(bases).lost if isinstance(allowed[name], Slopes) else 0
        idle += np.broadcast_to(lost > 1 - 1e-9, own.shape)[own].tolist()
    chart = _Chart(model, np.flatnonzero(np.concatenate(free)), whitened, None)
    return _measured(chart, model, data, prior, np.array(spreads, bool), np.array(idle, bool))


def at_params(
    build: Callable[[Any], HMM], params: Any, model: HMM, dataset: Dataset, prior: Prior
) -> Information:
    """Measure the information about a user's own parameters, whose `model` is given too."""
    count = sum(map(np.size, jax.tree.leaves(params)))
    chart, data = _Chart(params, np.arange(count), None, build), pack_batch(model, dataset)
    return _measured(chart, model, data, prior, *np.zeros((2, count), bool))


def _measured(
    chart: _Chart,
    model: HMM,
    data: PackedBatch,
    prior: Prior,
    spreads: np.ndarray,
    idle: np.ndarray,
) -> Information:
    """Measure the information in a chart's coordinates.

    `spreads` marks variances and the like, which can collapse. `idle` marks the slopes on constant
    covariates, whose curvature is only rounding error.
    """
    if (count := len(chart.free)) > MOST_PARAMETERS:
        raise ValueError(
            f"the model has {count} free parameters, and errors are limited to "
            f"{MOST_PARAMETERS}; freeze those that are of no interest"
        )
    weights = data.gradient_weights[data.steps.mask]
    work, weight = 4 * data.gradient_weights.size * step_work(model), weights.mean()
    run = _curvature.at(tiers.for_fit(work, iterations=3 * count))
    fixed, origin = jax.device_put((chart, data, prior)), np.zeros(count)
    units = np.eye(count)

    def along_each(hidden: float) -> tuple[Float[np.ndarray, "free free"], Any]:
        rows, changes = stack([run(*fixed, origin, unit, hidden)[2] for unit in (*units, origin)])
        slopes = jax.tree.map(lambda x: np.moveaxis(x[:-1], 0, -1), changes)
        return -(rows[:-1] + rows[:-1].T) / 2, slopes

    height, (slope, values), _ = jax.device_get(run(*fixed, origin, origin, 1.0))
    (observed, slopes), (complete, _) = along_each(1.0), along_each(0.0)
    if not np.isfinite(height + observed.sum() + slope.sum()):
        raise NoMaximumError("the log-likelihood or its slope is not finite at this model")

    def drops(direction: np.ndarray) -> list[float]:
        """Return the log-likelihood lost one standard error to each side, the smaller first."""
        move = direction / np.sqrt(abs(direction @ observed @ direction) / weight or 1e-6)
        lost = [(height - run(*fixed, side * move, origin, 1.0)[0]) / weight for side in (1, -1)]
        return sorted(np.nan_to_num(lost, nan=np.inf))

    sizes, axes = abs(observed.diagonal()) / weight, np.eye(len(slope))
    doubtful = (sizes < 100) | (chart.build is not None)
    found = [drops(x) if own else [0.5, 0.5] for x, own in zip(axes, doubtful, strict=True)]
    least, most = np.where(idle, 0, np.reshape(found, (-1, 2)).T)
    collapsed = spreads & (abs(slope) > np.maximum(4 * sizes, 0.4) * weight)
    kept = (least > _FLAT) & (least < _STEEP) & ~collapsed
    bounded = collapsed | ((least <= _FLAT) & (most > _FLAT))

    square = np.ix_(kept, kept)
    known, flat, gain = _split(
        observed[square],
        complete[square],
        slope[kept],
        weights.sum(),
        lambda direction: _FLAT < drops(direction @ axes[kept])[0] < _STEEP,
    )
    gain += max(-least[~collapsed].min(initial=0), 0) * weight
    if gain > _SHORTFALL * weight + 1e-7 * abs(height):
        raise NoMaximumError(
            f"the model is about {gain:.2g} short of a maximum of this log-likelihood, so it has "
            "no standard errors; pass the fit itself with its own data, or fit for longer"
        )
    others = units[~kept & ~bounded].T
    return Information(
        chart,
        units[kept].T @ known,
        units[bounded].T,
        np.hstack([units[kept].T @ flat, others]),
        (values, slopes),
    )


def _split(
    observed: np.ndarray,
    complete: np.ndarray,
    slope: np.ndarray,
    count: float,
    is_quadratic: Callable[[np.ndarray], bool],
) -> tuple[Directions, Directions, float]:
    """Return the known directions, the flat ones, and the gain that the slope promises."""
    scales = 1 / np.sqrt(np.maximum(abs(complete.diagonal()), abs(observed.diagonal())))
    sizes, axes = np.linalg.eigh(scales[:, None] * complete * scales[None])
    real, axes = abs(sizes) > 1e-10, scales[:, None] * axes
    for n in np.flatnonzero(real & (abs(sizes) < 1e-3)):  # it may be the tangent of a bent ridge
        real[n] = is_quadratic(axes[:, n])
    white = axes[:, real] / np.sqrt(abs(sizes[real]))
    shares, turned = np.linalg.eigh(white.T @ observed @ white)
    pull = slope @ white @ turned
    # Just off a ridge, the remaining slope makes a false curvature along it of about this size.
    seen = shares > np.clip(10 * np.linalg.norm(pull) / np.sqrt(count), 1e-6, 1e-3)
    known = white @ turned[:, seen] / np.sqrt(shares[seen])
    flat = np.hstack([white @ turned[:, ~seen], axes[:, ~real]])
    return known, flat, float((pull**2 / np.where(seen, shares, 1)).sum()) / 2


@program()
def _curvature(
    chart: _Chart, data: PackedBatch, prior: Prior, at: Array, along: Array, hidden: Array
) -> tuple[Array, Any, Any]:
    """Return the objective, the pair (gradient, estimates), and that pair's derivative `along`.

    If `hidden` is 0, the expected counts are held fixed, as though the states had been seen.
    """

    def scored(x: Array) -> tuple[tuple[list[Array], Array], Any]:
        scores = data.scores(model := chart.model(x))
        reported = {name: each.values for name, each in estimates(model).items()}
        return (score_tables(scores), em.log_prior(model, prior)), (scores, reported)

    def slope(x: Array) -> tuple[tuple[Array, Any], Array]:
        (_, log_prior), pull_back, (scores, reported) = jax.vjp(scored, x, has_aux=True)
        terms, expected = em.expect(scores, data)
        counts = [
            hidden * c + (1 - hidden) * jax.lax.stop_gradient(c) for c in score_tables(expected)
        ]
        return (*pull_back((counts, jnp.ones_like(log_prior))), reported), terms.sum() + log_prior

    found, change, value = jax.jvp(slope, (at,), (along,), has_aux=True)
    return value, found, change


@program(static=1)
def _slopes(function: Callable[[Any], Any], chart: _Chart, origin: Array) -> tuple[Any, Any]:
    def twice(x: Array) -> tuple[Any, Any]:
        value = jax.tree.map(lambda leaf: jnp.asarray(leaf, x.dtype), function(chart.point(x)))
        return value, value

    slopes, value = jax.jacfwd(twice, has_aux=True)(origin)
    return value, slopes
