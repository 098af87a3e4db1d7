"""Higher-order, semi-Markov and hidden-state CRFs, each run as a chain over larger states."""

from seqjax.structures.hidden import HiddenClass, HiddenPath, HiddenStates
from seqjax.structures.higher_order import HigherOrder
from seqjax.structures.queries import (
    crf_loss,
    log_partition,
    marginals,
    path_sum,
    sample,
    segment_marginals,
    viterbi,
)
from seqjax.structures.semi_markov import SegmentPath, SemiMarkov

__all__ = [
    "HiddenClass",
    "HiddenPath",
    "HiddenStates",
    "HigherOrder",
    "SegmentPath",
    "SemiMarkov",
    "crf_loss",
    "log_partition",
    "marginals",
    "path_sum",
    "sample",
    "segment_marginals",
    "viterbi",
]
