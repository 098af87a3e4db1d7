"""`Chain`, the one recursion over it, and the queries that the recursion answers."""

from seqjax.chain.decoding import sample, top_k, viterbi
from seqjax.chain.information import entropy, expectation, kl_divergence
from seqjax.chain.partition import log_partition, marginals, pair_marginals, transition_counts
from seqjax.chain.scoring import log_prob, score
from seqjax.chain.sparse import SparseTransition
from seqjax.chain.sums import backward, forward, path_sum
from seqjax.chain.types import Chain, Path

__all__ = [
    "Chain",
    "Path",
    "SparseTransition",
    "backward",
    "entropy",
    "expectation",
    "forward",
    "kl_divergence",
    "log_partition",
    "log_prob",
    "marginals",
    "pair_marginals",
    "path_sum",
    "sample",
    "score",
    "top_k",
    "transition_counts",
    "viterbi",
]
