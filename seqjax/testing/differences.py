"""A model's derivative against finite differences, which know nothing of autodiff."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqjax.chain.types import Chain
from seqjax.testing.features import Features, Weights

Scores = Float[np.ndarray, " scores"]

# No one step suits both curvature and rounding, so each score takes the one that agrees best with
# its neighbours. Their ratio is no power of two, under which rounded scores would agree by chance.
_RATIO = 3.3
_STEPS = 0.2 / _RATIO ** np.arange(11)
_TOLERANCE = 5e-4
_POINTS = 5


class _Slopes(NamedTuple):
    """Each live score's slope along one direction."""

    claimed: Scores  # by autodiff
    found: Scores  # by differences
    errors: Scores  # what the differences' own error cannot explain; 0 where they say nothing


def check_derivative(features: Features) -> float:
    """Move one array of weights at a time. Return the largest error in the slope of a score."""
    try:
        with jax.enable_x64(True):
            wide = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), features.weights)
            return _check(Features(features.to_chain, wide), features.precision)
    except (TypeError, ValueError):  # the model insists on its own types
        return _check(features, features.precision)


def _check(features: Features, precision: float) -> float:
    rng, worst = np.random.default_rng(1), 0.0
    start = jax.device_get(features.weights)
    leaves, structure = jax.tree.flatten_with_path(start)

    def noise(leaf: np.ndarray, size: Any) -> np.ndarray:
        moves = np.where(np.isfinite(leaf), rng.standard_normal(leaf.shape) * size, 0)
        return moves.astype(leaf.dtype)

    def nearby() -> Weights:
        moves = jax.tree.map(lambda x: noise(x, np.where(x == 0, 1, abs(x))), start)
        return _moved(start, moves, 0.1)

    for n, (path, leaf) in enumerate(leaves):
        moves = [np.zeros_like(other) for _, other in leaves]
        moves[n] = noise(leaf, np.maximum(abs(leaf), 1))
        # A kink, or steps that agree by luck, spoil one point. A fault shows at others too.
        suspects, errors = np.True_, np.array(np.inf)
        for number in range(_POINTS):
            point = nearby() if number else start
            claimed, found, gaps = _slopes(features, point, jax.tree.unflatten(structure, moves))
            # Autodiff rounds too, in proportion to the terms that cancel in a slope.
            size = abs(found) + min(1e4 * precision, 1) * np.sqrt(np.mean(found**2))
            suspects = suspects & (gaps > max(_TOLERANCE, 32 * precision) * size)
            errors = np.minimum(errors, gaps)
            if not suspects.any():
                break
        else:
            i = np.where(suspects, errors, 0).argmax()
            share = abs(claimed[i] - found[i]) / max(abs(claimed[i]), abs(found[i]))
            raise AssertionError(
                f"the derivative of to_chain with respect to weights{jax.tree_util.keystr(path)} "
                f"disagrees with finite differences by {share:.2%}: along a random direction, "
                f"autodiff gives one score a slope of {claimed[i]:.6g}, and they give "
                f"{found[i]:.6g}; look for a stop_gradient or a wrong custom derivative"
            )
        worst = max(worst, float(errors.max()))
    return worst


@np.errstate(invalid="ignore", over="ignore")  # bans, and steps out of the domain, give NaN
def _slopes(features: Features, point: Weights, move: Weights) -> _Slopes:
    mask, dtype = features.chains.value.mask, features.chains.value.unary.dtype

    def at(step: float) -> Scores:
        return _live(features.scores_at(jax.device_put(_moved(point, move, step))), mask)

    claimed, middle = _live(features.push(move, point), mask), at(0)
    rounding = float(jnp.finfo(dtype).eps) * abs(middle)
    found, doubt = np.zeros_like(claimed), np.full_like(claimed, np.inf)
    slopes: list[Scores] = []
    bends: list[Scores] = []
    for step in _STEPS:
        above, below = at(step), at(-step)
        slopes = [*slopes[-1:], (above - below) / (2 * step)]
        bends = [*bends[-1:], (above + below - 2 * middle) / step]
        if len(slopes) == 2:
            kink = abs(_RATIO * bends[1] - bends[0]) / _RATIO  # a smooth bend shrinks with the step
            spread = abs(slopes[1] - slopes[0]) + kink + rounding / step
            # A step too small to move a rounded weight says nothing.
            better = (spread < doubt) & ((slopes[1] != 0) | (found == 0))
            found, doubt = np.where(better, slopes[1], found), np.where(better, spread, doubt)
    errors = abs(claimed - found) - doubt
    return _Slopes(claimed, found, np.where(errors > 0, errors, 0))


def _moved(start: Weights, move: Weights, step: float) -> Weights:
    return jax.tree.map(lambda w, m: (w + step * m).astype(w.dtype), start, move)


def _live(scores: Chain, mask: Any) -> Scores:
    """Return the scores in one row, less those that the mask hides."""
    unary, edges, *ends = jax.tree.map(lambda x: np.asarray(x, np.float64), scores[:4])
    if mask is not None:
        live = np.broadcast_to(mask, unary.shape[:-1])
        if edges.ndim > unary.ndim:
            entered = (live & (live.cumsum(-1) > 1))[..., 1:]
            edges = np.broadcast_to(edges, entered.shape + edges.shape[-2:])[entered]
        unary = unary[live]
    return np.concatenate([x.ravel() for x in (unary, edges, *ends) if x is not None])
