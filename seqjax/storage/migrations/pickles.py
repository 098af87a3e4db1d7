"""Old pickles, which name a class by its module. These tables do not change when a class moves."""

from collections.abc import Callable
from typing import Any

# By package and module, the classes that such a pickle may name. Each stands for the class
# registered as `package.Class`, unless another registered name follows an equals sign.
PLACES: dict[str, dict[str, str]] = {
    "chain": {"smoothing": "Smoothed", "sparse": "SparseTransition"},
    "crf": {
        "fitting": "Fit",
        "model": "CRF",
        "trainers.gradient": "LBFGS Minibatch",
        "trainers.margin": "MIRA Perceptron StructuredSVM",
        "trainers.minibatch": "Minibatch",
        "trainers.scaling": "IterativeScaling",
    },
    "data": {"vocabulary": "Vocabulary"},
    "estimators": {
        "base": "Monitor",
        "discrete": "CategoricalHMM MultinomialHMM PoissonHMM",
        "gaussian": "GMMHMM GaussianHMM",
    },
    "hmm": {
        "analysis.errors": "Interval",
        "analysis.estimates": "Fields",
        "analysis.prediction": "Prediction",
        "analysis.runs": "Segment",
        "analysis.tables": "Summary _Row",
        "em": "Update",
        "emissions.bernoulli": "Bernoulli",
        "emissions.beta": "Beta",
        "emissions.categorical": "Categorical",
        "emissions.covariates": "WithCovariates",
        "emissions.diagonal": "DiagonalGaussian",
        "emissions.gaussian": "Gaussian",
        "emissions.independent": "Independent",
        "emissions.mixture": "GaussianMixture",
        "emissions.negative_binomial": "NegativeBinomial",
        "emissions.poisson": "Poisson",
        "emissions.positive": "Gamma LogNormal",
        "emissions.regression": "Regression",
        "emissions.spherical": "SphericalGaussian",
        "emissions.student": "StudentT",
        "emissions.tied": "TiedGaussian",
        "emissions.trials": "Binomial Multinomial",
        "emissions.von_mises": "VonMises",
        "emissions.zero_inflated": "ZeroInflated",
        "filtering": "Belief Forecast",
        "fitting.em": "Update",
        "fitting.parametric": "ParameterFit",
        "fitting.results": "Fit",
        "fitting.selection": "Candidate Criteria",
        "model": "HMM",
        "prior": "Prior",
        "queries.filtering": "Belief Forecast",
        "queries.sampling": "Sample",
        "sampling": "Sample",
        "selection": "Candidate Criteria",
        "training": "Fit",
    },
    "nn": {
        "bilstm": "Settings=nn.BiLSTMSettings",
        "files": "File",
        "lexicon": "Lexicon _Tables",
        "pieces": "Splitter",
        "tagger": "Tagger",
        "transformer": "Settings=nn.BertSettings",
    },
    "optimize": {"loop": "Result"},
    "semirings": {"pairs": "Lexicographic Product"},
    "structures": {
        "alignment": "Alignment AlignmentPath",
        "automaton": "Automaton",
        "constrained": "Constrained",
        "ctc": "CTC",
        "hidden": "HiddenClass HiddenPath HiddenStates",
        "hidden_class": "HiddenClass",
        "higher_order": "HigherOrder",
        "semi_markov": "SegmentPath SemiMarkov",
        "speech": "TimedLabels",
        "warping": "Warping WarpingPath",
    },
    "tagger": {
        "builtin": "Builtin",
        "dicts": "Dicts",
        "estimator": "CRF",
        "features": "Features",
        "gazetteer": "Gazetteer",
        "log": "TrainingLog",
        "lookalikes": "Predictions SentenceTagger",
        "model": "Reading TaggerModel",
        "parts": "Parts=tagger.TaggerModel",
        "probabilities": "Span Tagging",
        "spans": "Entity Span",
        "tagger": "Tagger",
        "templates": "Templates _Template",
        "vocabulary": "Vocabulary=data.Vocabulary",
    },
}


def _estimator(state: dict[str, Any], make: Callable[[str], Any]) -> dict[str, Any]:
    """Convert the plain `Tagger` in an estimator of the first release to a `SentenceTagger`."""
    if "_tagger" not in state:
        return state
    tagger = make("tagger.SentenceTagger")
    vars(tagger).update(vars(state["_tagger"]))
    return state | {"_tagger": tagger}


STATES = {"tagger.CRF": _estimator}
"""For a class's registered name, the function that upgrades an unpickled object's attributes."""
