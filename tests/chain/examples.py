"""Batches of short, awkward chains. Each is one shape, so a query compiles once for it."""

import functools

import numpy as np

from seqjax import Chain
from tests import oracle

T, K = 5, 3
MASKS = "11111", "11100", "00111", "01010", "10011", "00100", "00000"
KINDS = "plain", "integers", "tied", "bans", "left to right", "sharp", "sharp bans", "no path"
LAYOUTS = "shared", "per sequence", "per position"


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def ban(rng, scores, share):
    return np.where(rng.random(scores.shape) < share, -np.inf, scores)


def stack(chains):
    return Chain(*(None if f[0] is None else np.stack(f) for f in zip(*chains, strict=True)))


def _sequence(rng, kind, mask, varying):
    fields = [normal(rng, *s) for s in [(T, K), (T - 1,) * varying + (K, K), (K,), (K,)]]
    if kind in ("integers", "tied"):
        fields = [np.round(field) * (kind == "integers") for field in fields]
    if "sharp" in kind:  # weights underflow float32, while sums of these scores stay exact
        fields = [
            np.round(field * 2) * 32 + np.round(normal(rng, *field.shape)) for field in fields
        ]
    if "bans" in kind:
        fields = [ban(rng, field, 0.2) for field in fields]
    if kind == "left to right":
        fields[1] = np.where(np.eye(K) + np.eye(K, k=1), fields[1], -np.inf)
        fields[2][1:] = -np.inf
    if kind == "no path":
        fields[0][2] = -np.inf
    return Chain(*fields, np.array([digit == "1" for digit in mask]))


@functools.cache
def batch(layout, seed=0):
    """Every kind of score under every mask. The shared layout has no mask, start or end."""
    rng = np.random.default_rng(seed)
    varying = layout == "per position"
    chain = stack([_sequence(rng, kind, mask, varying) for kind in KINDS for mask in MASKS])
    if layout == "shared":
        return Chain(chain.unary, np.float32([[1, 0, -np.inf], [-1, 2, 0], [0, -100, 1]]))
    return chain


@functools.cache
def answers(layout):
    return [oracle.enumerate_all(row) for row in oracle.rows(batch(layout))]


def best_labels(layout):
    """The best path of each sequence, or zeros where no path is legal."""
    return np.stack([a.paths[0] if len(a.paths) else np.zeros(T, int) for a in answers(layout)])


def with_padding(chain, filler):
    """Overwrite every score that the mask hides."""
    entered = (chain.mask & (chain.mask.cumsum(-1) > 1))[..., 1:, None, None]
    varying = chain.transition.ndim > chain.unary.ndim
    return chain._replace(
        unary=np.where(chain.mask[..., None], chain.unary, filler),
        transition=np.where(entered, chain.transition, filler) if varying else chain.transition,
    )
