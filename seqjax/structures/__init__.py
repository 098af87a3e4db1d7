"""Higher-order, semi-Markov and hidden-state CRFs, each run as a chain over larger states."""

from seqjax.chain.structure import Structure
from seqjax.storage.pickles import keep_importable
from seqjax.structures.hidden import HiddenPath, HiddenStates
from seqjax.structures.hidden_class import HiddenClass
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
    "Structure",
    "crf_loss",
    "log_partition",
    "marginals",
    "path_sum",
    "sample",
    "segment_marginals",
    "viterbi",
]

keep_importable("seqjax.structures.hidden", HiddenClass)
