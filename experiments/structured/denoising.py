"""Recover four regions from a noisy image and a noisy volume, with scores learnt on another."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.ndimage import gaussian_filter

from experiments.plotting import figure
from seqjax import graph, optimize

LEVELS, NOISE = 4, 0.7
METHODS = {
    "Belief propagation": graph.belief_propagation,
    "Mean field": graph.mean_field,
    "Gibbs": functools.partial(graph.gibbs, jax.random.key(0), num_chains=4, num_sweeps=200),
}


def scene(shape: tuple[int, ...], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return smooth regions, and their numbers plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    labels = gaussian_filter(
        rng.normal(size=(LEVELS, *shape)), (0, *[4] * len(shape)), mode="wrap"
    ).argmax(0)
    return labels, labels + rng.normal(0, NOISE, shape)


def build(weights: jax.Array, noisy: np.ndarray) -> graph.FactorGraph:
    """Weigh each level's squared distance from the pixel, and agreement between neighbours."""
    unary = -weights[0] * (noisy[..., None] - jnp.arange(LEVELS)) ** 2
    return graph.grid(unary, weights[1] * jnp.eye(LEVELS))


def loss(weights: jax.Array, labels: np.ndarray, noisy: np.ndarray) -> jax.Array:
    """The pseudolikelihood of one scene."""
    return graph.pseudolikelihood_loss(build(weights, noisy), labels)


def main() -> None:
    """Print each method's share of wrong pixels, and draw the image and a slice of the volume."""
    with figure("denoising", 2, 6) as rows:
        for panels, shape in zip(rows, [(100, 100), (28, 28, 28)], strict=True):
            weights = optimize.lbfgs(loss, np.zeros(2), args=scene(shape, seed=0)).params
            truth, noisy = scene(shape, seed=1)
            pictures = {
                "Truth": truth,
                "Noisy": noisy,
                "Per pixel": noisy.round().clip(0, LEVELS - 1),
            }
            print(f"{shape}: weights {np.round(weights, 2)}")
            for name, method in METHODS.items():
                found = method(build(weights, noisy))
                pictures[name] = np.asarray(found.marginals).argmax(1).reshape(shape)
                print(f"  {name} converged: {found.converged}")
            for panel, (name, picture) in zip(panels, pictures.items(), strict=True):
                if name not in ("Truth", "Noisy"):
                    print(f"  {name}: {(wrong := (picture != truth).mean()):.2%} wrong")
                    name += f"\n{wrong:.1%} wrong"
                panel.imshow(picture.reshape(-1, *shape[-2:])[0], vmin=-0.5, vmax=LEVELS - 0.5)
                panel.set(title=name, xticks=[], yticks=[])
            panels[0].set_ylabel(" × ".join(map(str, shape)))


if __name__ == "__main__":
    main()
