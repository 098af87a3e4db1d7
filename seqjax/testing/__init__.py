"""Checks for your own semirings, transitions and models, none of which trusts the recursion."""

from seqjax.testing.enumeration import enumerate_paths
from seqjax.testing.gradient import GradientCheck, check_gradient
from seqjax.testing.laws import check_laws
from seqjax.testing.transitions import check_transition

__all__ = ["GradientCheck", "check_gradient", "check_laws", "check_transition", "enumerate_paths"]
