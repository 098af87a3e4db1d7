"""Corpora on the host, with NumPy alone: readers, tag schemes and scores."""

from seqjax.data.columns import read_columns
from seqjax.data.conllu import read_conllu
from seqjax.data.metrics import evaluate
from seqjax.data.schemes import constraints, spans
from seqjax.data.segmentation import from_bmes, read_words, to_bmes
from seqjax.data.text import tokenize
from seqjax.storage.pickles import answer_to_old_names

__all__ = [
    "constraints",
    "evaluate",
    "from_bmes",
    "read_columns",
    "read_conllu",
    "read_words",
    "spans",
    "to_bmes",
    "tokenize",
]

answer_to_old_names(__name__)
