"""`Chain`, the one recursion over it, and the queries that the recursion answers."""

from seqjax.chain.counting import count_distribution
from seqjax.chain.decoding import sample, top_k, viterbi
from seqjax.chain.gradients import marginals, pair_marginals, transition_counts
from seqjax.chain.information import entropy, expectation, kl_divergence
from seqjax.chain.partition import log_partition
from seqjax.chain.relaxed import gumbel_crf, perturb_and_map, relaxed_score
from seqjax.chain.scoring import log_prob, score
from seqjax.chain.smoothing import Smoothed, sparsemax
from seqjax.chain.sparse import SparseTransition
from seqjax.chain.sums import backward, forward, path_sum
from seqjax.chain.tempering import scaled
from seqjax.chain.types import Chain, Path

__all__ = [
    "Chain",
    "Path",
    "Smoothed",
    "SparseTransition",
    "backward",
    "count_distribution",
    "entropy",
    "expectation",
    "forward",
    "gumbel_crf",
    "kl_divergence",
    "log_partition",
    "log_prob",
    "marginals",
    "pair_marginals",
    "path_sum",
    "perturb_and_map",
    "relaxed_score",
    "sample",
    "scaled",
    "score",
    "sparsemax",
    "top_k",
    "transition_counts",
    "viterbi",
]
