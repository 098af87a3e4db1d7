"""The log-linear conditional random field, and its trainers."""

from seqjax.crf.features import Features, Sparse, tabulate
from seqjax.crf.fitting import Fit, fit
from seqjax.crf.inference import decode, marginals
from seqjax.crf.model import CRF, from_hmm, to_chain
from seqjax.crf.problem import Problem
from seqjax.crf.trainers.base import Trainer
from seqjax.crf.trainers.gradient import LBFGS
from seqjax.crf.trainers.margin import MIRA, Perceptron, StructuredSVM
from seqjax.crf.trainers.minibatch import Minibatch
from seqjax.crf.trainers.scaling import IterativeScaling
from seqjax.storage.pickles import answer_to_old_names

__all__ = [
    "CRF",
    "LBFGS",
    "MIRA",
    "Features",
    "Fit",
    "IterativeScaling",
    "Minibatch",
    "Perceptron",
    "Problem",
    "Sparse",
    "StructuredSVM",
    "Trainer",
    "decode",
    "fit",
    "from_hmm",
    "marginals",
    "tabulate",
    "to_chain",
]

answer_to_old_names(__name__)
