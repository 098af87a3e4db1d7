"""The algebra that the chain recursion runs under: the interface, semirings and combinators."""

from seqjax.semirings.base import Semiring
from seqjax.semirings.combinators import Lexicographic, Product
from seqjax.semirings.expectation import Expectation, Histogram, Variance
from seqjax.semirings.kbest import KBest
from seqjax.semirings.scalar import Boolean, Count, Log, MaxPlus, Probability, Tempered
from seqjax.storage.pickles import answer_to_old_names

__all__ = [
    "Boolean",
    "Count",
    "Expectation",
    "Histogram",
    "KBest",
    "Lexicographic",
    "Log",
    "MaxPlus",
    "Probability",
    "Product",
    "Semiring",
    "Tempered",
    "Variance",
]

answer_to_old_names(__name__)
