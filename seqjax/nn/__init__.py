"""Neural CRFs on Flax NNX. An encoder is one more way to make a `Chain`."""

from seqjax.nn.bert import Bert
from seqjax.nn.bilstm import BiLSTM
from seqjax.nn.layer import CRF
from seqjax.nn.tagger import Tagger

__all__ = ["CRF", "Bert", "BiLSTM", "Tagger"]
