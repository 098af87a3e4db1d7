"""Hidden Markov models: emission families, fitting, and what to ask of a fit."""

from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.bernoulli import Bernoulli
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.emissions.diagonal import DiagonalGaussian
from seqjax.hmm.emissions.gaussian import Gaussian
from seqjax.hmm.emissions.independent import Independent
from seqjax.hmm.emissions.mixture import GaussianMixture
from seqjax.hmm.emissions.poisson import Poisson
from seqjax.hmm.emissions.regression import Regression, lagged
from seqjax.hmm.emissions.tied import TiedGaussian
from seqjax.hmm.model import HMM, to_chain
from seqjax.hmm.prior import Prior
