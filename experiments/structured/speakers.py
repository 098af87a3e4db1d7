"""Japanese Vowels: a hidden-state CRF that is trained to tell the nine speakers apart."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.japanese_vowels import TEST_SPEAKERS, TRAIN_SPEAKERS, load
from seqjax import Chain, optimize, structures

STATES, PENALTIES = 3, (0.1, 1.0, 10.0)


def padded(utterances: list[np.ndarray], like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a diagonal Gaussian's features of each standardised frame, and the mask."""
    lengths = np.array(list(map(len, utterances)))
    mask, z = (
        np.arange(29) < lengths[:, None],
        (np.concatenate(utterances) - like.mean(0)) / like.std(0),
    )
    features = np.zeros((*mask.shape, 2 * z.shape[1] + 1))
    features[mask] = np.column_stack([z, z**2 / 2, np.ones(len(z))])
    return features, mask


def build(weights: tuple, features: jax.Array, mask: jax.Array) -> structures.HiddenClass:
    """Give each speaker a chain."""
    each = zip(*weights, strict=True)
    return structures.HiddenClass([Chain(features @ w, pairs, mask=mask) for w, pairs in each])


def objective(weights: tuple, frames: tuple, counted: jax.Array, l2: float) -> jax.Array:
    """Return the losses of the counted utterances, and the penalty."""
    losses = structures.crf_loss(build(weights, *frames), TRAIN_SPEAKERS) * counted
    return jnp.append(losses, l2 / 2 * optax.tree.norm(weights, squared=True))


def train(frames: tuple, counted: np.ndarray, l2: float, seed: int = 0) -> tuple:
    """Start at random, since the states of a speaker would otherwise stay alike."""
    rng, shapes = np.random.default_rng(seed), (frames[0].shape[-1], STATES)
    start = tuple(rng.normal(0, 0.1, (9, rows, STATES)) for rows in shapes)
    return optimize.lbfgs(objective, start, args=(frames, counted, l2), tol=1e-4).params


def main() -> None:
    """Choose the penalty by three-fold cross-validation, and test from three starts."""
    utterances = load("ae.train")
    seen, unseen = (padded(x, np.concatenate(utterances)) for x in (utterances, load("ae.test")))
    folds = np.arange(len(utterances)) % 3 == np.arange(3)[:, None]

    def held_out(l2: float) -> float:
        return sum(
            jax.jit(objective)(train(seen, ~fold, l2), seen, fold, 0.0).sum() for fold in folds
        )

    l2 = min(PENALTIES, key=held_out)
    for seed in range(3):
        model = build(train(seen, folds.any(0), l2, seed), *unseen)
        right = (structures.marginals(model).argmax(1) == TEST_SPEAKERS).sum()
        print(f"Penalty {l2}, start {seed}: {right} of {len(TEST_SPEAKERS)}")


if __name__ == "__main__":
    main()
