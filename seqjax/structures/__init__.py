"""Higher orders, segments, hidden states, automata and lattices, each run as a chain."""

from seqjax.chain.batch import Batch
from seqjax.chain.structure import Structure
from seqjax.storage.pickles import answer_to_old_names
from seqjax.structures.automata.automaton import Automaton
from seqjax.structures.automata.constrained import Constrained
from seqjax.structures.lattices.alignment import Alignment, AlignmentPath
from seqjax.structures.lattices.ctc import CTC
from seqjax.structures.lattices.speech import TimedLabels, ctc_align, ctc_crf_loss, ctc_loss
from seqjax.structures.lattices.transducer import Transducer, TransducerPath
from seqjax.structures.lattices.warping import Warping, WarpingPath
from seqjax.structures.queries import (
    crf_loss,
    log_partition,
    marginals,
    path_sum,
    sample,
    segment_marginals,
    viterbi,
)
from seqjax.structures.reductions.hidden import HiddenPath, HiddenStates
from seqjax.structures.reductions.hidden_class import HiddenClass
from seqjax.structures.reductions.higher_order import HigherOrder
from seqjax.structures.reductions.semi_markov import SegmentPath, SemiMarkov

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
    "Transducer",
    "TransducerPath",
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
