"""hmmlearn's estimators, over `seqjax.hmm`."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ImportError("seqjax.estimators needs scikit-learn; run: pip install 'seqjax[estimators]'")

from seqjax.estimators.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from seqjax.estimators.gaussian import GMMHMM, GaussianHMM

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]
