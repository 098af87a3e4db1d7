"""Checks for your own semirings and models, against answers found without the recursion."""

from seqjax.testing.enumeration import enumerate_paths
from seqjax.testing.gradient import GradientCheck, check_gradient
from seqjax.testing.laws import check_laws

__all__ = ["GradientCheck", "check_gradient", "check_laws", "enumerate_paths"]
