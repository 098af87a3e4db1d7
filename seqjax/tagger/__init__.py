"""Text in, labels out: templates, feature extraction and model files."""

from seqjax.tagger.estimator import CRF
from seqjax.tagger.probabilities import Span, Tagging
from seqjax.tagger.tagger import Tagger

__all__ = ["CRF", "Span", "Tagger", "Tagging"]
