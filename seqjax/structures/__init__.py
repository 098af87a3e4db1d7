"""Higher orders, segments, hidden states, automata and alignments, each run as a chain."""

from seqjax.chain.batch import Batch
from seqjax.chain.structure import Structure
from seqjax.storage.pickles import answer_to_old_names
from seqjax.structures.alignment import Alignment, AlignmentPath
from seqjax.structures.automaton import Automaton
from seqjax.structures.constrained import Constrained
from seqjax.structures.ctc import CTC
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
from seqjax.structures.speech import TimedLabels, ctc_align, ctc_crf_loss, ctc_loss
from seqjax.structures.warping import Warping, WarpingPath

__all__ = [
    "CTC",
    "Alignment",
    "AlignmentPath",
    "Automaton",
    "Batch",
    "Constrained",
    "HiddenClass",
    "HiddenPath",
    "HiddenStates",
    "HigherOrder",
    "SegmentPath",
    "SemiMarkov",
    "Structure",
    "TimedLabels",
    "Warping",
    "WarpingPath",
    "crf_loss",
    "ctc_align",
    "ctc_crf_loss",
    "ctc_loss",
    "log_partition",
    "marginals",
    "path_sum",
    "sample",
    "segment_marginals",
    "viterbi",
]

answer_to_old_names(__name__)
