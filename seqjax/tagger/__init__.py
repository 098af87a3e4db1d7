"""Text in, labels out: templates, feature extraction and model files."""

from seqjax.storage.pickles import answer_to_old_names
from seqjax.tagger import metrics, scorers
from seqjax.tagger.probabilities import Tagging
from seqjax.tagger.sklearn.estimator import CRF
from seqjax.tagger.spans import Entity, Span
from seqjax.tagger.tagger import Tagger

__all__ = ["CRF", "Entity", "Span", "Tagger", "Tagging", "metrics", "scorers"]

answer_to_old_names(__name__)
