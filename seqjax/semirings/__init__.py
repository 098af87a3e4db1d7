"""The algebra that the chain recursion runs under: the interface, semirings and combinators."""

from seqjax.semirings.base import Semiring
from seqjax.semirings.expectation import Expectation, Histogram, Variance
from seqjax.semirings.kbest import KBest
from seqjax.semirings.pairs import Lexicographic, Product
from seqjax.semirings.scalar import Boolean, Count, Log, MaxPlus, Probability, Tempered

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
