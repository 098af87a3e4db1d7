"""Sums over data that lie on many devices, in many processes, or in a stream."""

from seqjax.scale.processes import join

__all__ = ["join"]
