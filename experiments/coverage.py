"""How often 95% intervals cover the truth, over 500 simulated series of 500 steps."""

import jax
import numpy as np

from seqjax import hmm

EMISSION = hmm.DiagonalGaussian([[0.0], [3.0]], [[1.0], [2.0]])
TRUTH = hmm.HMM.from_probs("stationary", [[0.9, 0.1], [0.2, 0.8]], EMISSION)


def reported(model: object) -> np.ndarray:
    """Return the stays, the means and the variances."""
    tables = np.diag(model.transition), model.emission.means, model.emission.variances
    return np.concatenate(tables, axis=None)


def coverage(count: int = 500) -> np.ndarray:
    """Return the share of series whose interval holds each true value. A NaN holds none."""
    covered = []
    for key in jax.random.split(jax.random.key(0), count):
        series = np.asarray(hmm.sample(key, TRUTH, 500).observations)
        fit = hmm.fit(key, series, 2, hmm.DiagonalGaussian, initial="stationary", restarts=2)
        ends = hmm.confidence_intervals(hmm.sort_states(fit.model), series, initial="stationary")
        covered.append(
            (reported(ends.low) < reported(TRUTH)) & (reported(TRUTH) < reported(ends.high))
        )
    return np.mean(covered, 0)


if __name__ == "__main__":
    print(f"Two stays, two means and two variances: {100 * coverage()} percent")
