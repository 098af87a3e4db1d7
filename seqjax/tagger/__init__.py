"""Text in, labels out: templates, feature extraction and model files."""

from seqjax.storage.pickles import keep_importable
from seqjax.tagger.estimator import CRF
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.probabilities import Span, Tagging
from seqjax.tagger.tagger import Tagger

__all__ = ["CRF", "Span", "Tagger", "Tagging"]

keep_importable("seqjax.tagger.parts", Parts=TaggerModel)
