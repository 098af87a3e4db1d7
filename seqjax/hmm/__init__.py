"""Hidden Markov models: emission families, fitting, and what to ask of a fit."""

from seqjax.hmm.analysis.checks import residuals
from seqjax.hmm.analysis.errors import Interval, confidence_intervals, standard_errors
from seqjax.hmm.analysis.prediction import Prediction, predict
from seqjax.hmm.analysis.resampling import bootstrap
from seqjax.hmm.analysis.runs import Segment, segments
from seqjax.hmm.analysis.tables import Summary, summary
from seqjax.hmm.data.lags import lagged
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.emissions.continuous import Beta, Gamma, LogNormal, StudentT, VonMises
from seqjax.hmm.emissions.counts import NegativeBinomial, Poisson
from seqjax.hmm.emissions.covariates import WithCovariates
from seqjax.hmm.emissions.gaussians import (
    DiagonalGaussian,
    Gaussian,
    SphericalGaussian,
    TiedGaussian,
)
from seqjax.hmm.emissions.independent import Independent
from seqjax.hmm.emissions.mixture import GaussianMixture
from seqjax.hmm.emissions.regression import Regression
from seqjax.hmm.emissions.stays import Stays
from seqjax.hmm.emissions.trials import Bernoulli, Binomial, Multinomial
from seqjax.hmm.emissions.zero_inflated import ZeroInflated
from seqjax.hmm.fitting.baum_welch import baum_welch
from seqjax.hmm.fitting.em import Update, em_step
from seqjax.hmm.fitting.gradient import fit_by_gradient, unconstrain
from seqjax.hmm.fitting.online import online_em
from seqjax.hmm.fitting.parametric import ParameterFit, fit_parameters
from seqjax.hmm.fitting.restarts import fit
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.fitting.selection import Candidate, Criteria, criteria, sweep
from seqjax.hmm.fitting.supervised import fit_supervised
from seqjax.hmm.model import HMM
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import parameter
from seqjax.hmm.queries.filtering import Belief, Forecast, filter, filter_step, forecast
from seqjax.hmm.queries.inference import decode, log_likelihood, sample_states, smooth, to_chain
from seqjax.hmm.queries.sampling import Sample, sample
from seqjax.hmm.queries.states import dwell_times, sort_states, stationary, transition_over
from seqjax.storage.pickles import answer_to_old_names

__all__ = [
    "HMM",
    "Belief",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Candidate",
    "Categorical",
    "Criteria",
    "DiagonalGaussian",
    "Emission",
    "Fit",
    "Forecast",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Independent",
    "Interval",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "ParameterFit",
    "Poisson",
    "Prediction",
    "Prior",
    "Regression",
    "Sample",
    "Segment",
    "SphericalGaussian",
    "Stays",
    "StudentT",
    "Summary",
    "TiedGaussian",
    "Update",
    "VonMises",
    "WithCovariates",
    "ZeroInflated",
    "baum_welch",
    "bootstrap",
    "confidence_intervals",
    "criteria",
    "decode",
    "dwell_times",
    "em_step",
    "filter",
    "filter_step",
    "fit",
    "fit_by_gradient",
    "fit_parameters",
    "fit_supervised",
    "forecast",
    "lagged",
    "log_likelihood",
    "online_em",
    "parameter",
    "predict",
    "residuals",
    "sample",
    "sample_states",
    "segments",
    "smooth",
    "sort_states",
    "standard_errors",
    "stationary",
    "summary",
    "sweep",
    "to_chain",
    "transition_over",
    "unconstrain",
]

answer_to_old_names(__name__)
