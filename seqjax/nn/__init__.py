"""Neural CRFs on Flax NNX. An encoder is one more way to make a `Chain`."""

from seqjax.nn.layer import CRF

__all__ = ["CRF"]
