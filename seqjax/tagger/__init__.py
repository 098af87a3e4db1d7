"""Text in, labels out: templates, feature extraction and model files."""

from seqjax.storage.pickles import keep_importable
from seqjax.tagger import metrics, scorers
from seqjax.tagger.estimator import CRF
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.probabilities import Tagging
from seqjax.tagger.spans import Entity, Span
from seqjax.tagger.tagger import Tagger

__all__ = ["CRF", "Entity", "Span", "Tagger", "Tagging", "metrics", "scorers"]

keep_importable("seqjax.tagger.parts", Parts=TaggerModel)
keep_importable("seqjax.tagger.probabilities", Span)
