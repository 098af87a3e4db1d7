"""Fit three Gaussian states to 1,650 × 2 numbers; then score, decode, smooth and sample.

Run `python -m experiments.benchmarks.scripts.gaussians LIBRARY [CACHE]`.
"""

import sys

import numpy as np


def observations() -> np.ndarray:
    """Return stays of 25 steps at three overlapping places."""
    rng = np.random.default_rng(0)
    centres = np.array([[0.0, 0.0], [3.0, 1.0], [0.0, 4.0]])
    return centres[rng.integers(3, size=66).repeat(25)] + rng.normal(size=(1650, 2))


def with_seqjax(values: np.ndarray, cache: str | None = None) -> float:
    """Return the log-likelihood of the best of eight starts."""
    import jax

    import seqjax as sj
    from seqjax import hmm

    if cache:
        sj.cache_compilations(cache)
    model = hmm.fit(jax.random.key(0), values, 3, hmm.Gaussian).model
    hmm.decode(model, values)
    hmm.smooth(model, values)
    np.asarray(hmm.sample(jax.random.key(1), model, 500).observations)
    return hmm.log_likelihood(model, values)


def with_hmmlearn(values: np.ndarray) -> float:
    """Do as `with_seqjax`."""
    from hmmlearn.hmm import GaussianHMM

    fits = [GaussianHMM(3, "full", n_iter=100, random_state=seed).fit(values) for seed in range(8)]
    model = max(fits, key=lambda fit: fit.score(values))
    model.decode(values)
    model.predict_proba(values)
    model.sample(500)
    return model.score(values)


if __name__ == "__main__":
    library, *options = sys.argv[1:]
    print({"seqjax": with_seqjax, "hmmlearn": with_hmmlearn}[library](observations(), *options))
