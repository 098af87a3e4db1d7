"""hmmlearn's estimators, over `seqjax.hmm`."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ImportError("seqjax.estimators needs scikit-learn; run: pip install scikit-learn")

from seqjax.estimators.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from seqjax.estimators.gaussian import GMMHMM, GaussianHMM
from seqjax.storage.pickles import answer_to_old_names

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]

answer_to_old_names(__name__)
