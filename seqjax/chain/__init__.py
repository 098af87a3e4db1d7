"""`Chain`, the one recursion over it, and the queries that the recursion answers."""

from seqjax.chain.queries.counting import count_distribution
from seqjax.chain.queries.decoding import sample, top_k, viterbi
from seqjax.chain.queries.filtering import FilterState, filter, filter_chunk
from seqjax.chain.queries.gradients import (
    Posterior,
    marginals,
    pair_marginals,
    posterior,
    transition_counts,
)
from seqjax.chain.queries.information import entropy, expectation, kl_divergence
from seqjax.chain.queries.partition import log_partition
from seqjax.chain.queries.relaxed import gumbel_crf, perturb_and_map, relaxed_score
from seqjax.chain.queries.scoring import log_prob, score
from seqjax.chain.queries.smoothing import Smoothed, sparsemax
from seqjax.chain.queries.sums import backward, forward, path_sum
from seqjax.chain.queries.tempering import scaled
from seqjax.chain.transitions.base import Transition
from seqjax.chain.transitions.factored import KroneckerTransition, LowRankTransition
from seqjax.chain.transitions.sparse import SparseTransition
from seqjax.chain.types import Chain, Path
from seqjax.storage.pickles import answer_to_old_names

__all__ = [
    "Chain",
    "FilterState",
    "KroneckerTransition",
    "LowRankTransition",
    "Path",
    "Posterior",
    "Smoothed",
    "SparseTransition",
    "Transition",
    "backward",
    "count_distribution",
    "entropy",
    "expectation",
    "filter",
    "filter_chunk",
    "forward",
    "gumbel_crf",
    "kl_divergence",
    "log_partition",
    "log_prob",
    "marginals",
    "pair_marginals",
    "path_sum",
    "perturb_and_map",
    "posterior",
    "relaxed_score",
    "sample",
    "scaled",
    "score",
    "sparsemax",
    "top_k",
    "transition_counts",
    "viterbi",
]

answer_to_old_names(__name__)
