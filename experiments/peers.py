"""hmmlearn, set up to do what seqjax does by default."""

import numpy as np
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

from seqjax import hmm


def to_hmmlearn(model: hmm.HMM, iterations: int = 0) -> CategoricalHMM | GaussianHMM:
    """Return the same model, set to take so many iterations with no priors."""
    size, emission = model.num_states, model.emission
    options = {"n_iter": iterations, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
    if isinstance(emission, hmm.Categorical):
        peer = CategoricalHMM(size, **options)
        peer.emissionprob_ = _normalised(emission.probs)
    else:
        full = isinstance(emission, hmm.Gaussian)
        kind = "full" if full else "diag"
        peer = GaussianHMM(size, kind, covars_prior=0, covars_weight=0, **options)
        peer.means_ = np.asarray(emission.means, float)
        peer.covars_ = np.asarray(emission.covariances if full else emission.variances, float)
    peer.startprob_, peer.transmat_ = _normalised(model.initial), _normalised(model.transition)
    return peer


def hmmlearn_history(model: hmm.HMM, sequences: list[np.ndarray], iterations: int) -> np.ndarray:
    """Return the log-likelihood before each iteration."""
    peer = to_hmmlearn(model, iterations)
    peer.fit(np.concatenate(sequences), [len(sequence) for sequence in sequences])
    return np.array(peer.monitor_.history)


def _normalised(probs: np.ndarray) -> np.ndarray:
    wide = np.asarray(probs, float)
    return wide / wide.sum(-1, keepdims=True)
