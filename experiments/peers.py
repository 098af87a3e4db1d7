"""hmmlearn, set up to do what seqjax does by default."""

import numpy as np
from hmmlearn.hmm import GaussianHMM

from seqjax import hmm


def to_hmmlearn(model: hmm.HMM, iterations: int = 0) -> GaussianHMM:
    """Return the same Gaussian model, set to take so many iterations with no priors."""
    peer = GaussianHMM(
        model.num_states,
        covariance_type="full",
        covars_prior=0,
        covars_weight=0,
        n_iter=iterations,
        tol=-np.inf,
        init_params="",
        implementation="scaling",
    )
    peer.startprob_, peer.transmat_ = np.exp(model.log_initial), np.exp(model.log_transition)
    peer.means_, peer.covars_ = model.emission.means, model.emission.covariances
    return peer


def hmmlearn_history(model: hmm.HMM, sequences: list[np.ndarray], iterations: int) -> np.ndarray:
    """Return the log-likelihood before each iteration from a Gaussian start."""
    peer = to_hmmlearn(model, iterations)
    peer.fit(np.concatenate(sequences), [len(sequence) for sequence in sequences])
    return np.array(peer.monitor_.history)
