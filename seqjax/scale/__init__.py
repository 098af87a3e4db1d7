"""Fits that many processes share."""

from seqjax.scale.processes import join

__all__ = ["join"]
