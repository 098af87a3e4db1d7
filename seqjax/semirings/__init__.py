"""The algebra that the chain recursion runs under: the interface, semirings and combinators."""

from seqjax.semirings.base import Semiring
from seqjax.semirings.expectation import Expectation
from seqjax.semirings.kbest import KBest
from seqjax.semirings.pairs import Lexicographic, Product
from seqjax.semirings.scalar import Boolean, Count, Log, MaxPlus, Probability

__all__ = [
    "Boolean",
    "Count",
    "Expectation",
    "KBest",
    "Lexicographic",
    "Log",
    "MaxPlus",
    "Probability",
    "Product",
    "Semiring",
]
