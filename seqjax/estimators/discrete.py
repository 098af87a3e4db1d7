"""The estimators for symbols and counts."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from seqjax import hmm
from seqjax.data.ragged import Ragged
from seqjax.estimators.base import Estimator, centres
from seqjax.estimators.priors import ShrunkPoisson
from seqjax.estimators.reading import Table
from seqjax.hmm.data.encoding import encode_rows
from seqjax.hmm.fitting.guesses import standardised
from seqjax.storage.pickles import pickled_as


@pickled_as("estimators.CategoricalHMM")
@dataclass(eq=False, repr=False)
class CategoricalHMM(Estimator):
    """One column of symbols from 0 to `n_features - 1`, with `emissionprob_` of `[K, V]`.

    >>> CategoricalHMM().fit([[0], [1], [1], [1]]).emissionprob_.round(4).tolist()
    [[0.25, 0.75]]
    """

    n_components: int = 1
    startprob_prior: Any = 1.0
    transmat_prior: Any = 1.0
    _: KW_ONLY
    emissionprob_prior: Any = 1.0
    n_features: int | None = None
    algorithm: str = "viterbi"
    random_state: Any = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "ste"
    init_params: str = "ste"
    implementation: str = "log"

    _letters: ClassVar = {"e": "emissionprob_"}

    def _emission(self) -> hmm.Categorical:
        return hmm.Categorical.from_probs(np.atleast_2d(self.emissionprob_))

    def _guess(self, X: Table, wanted: set[str], rng: np.random.RandomState) -> dict[str, Any]:
        if "emissionprob_" not in wanted:
            self.n_features = np.shape(self.emissionprob_)[-1]
        family = hmm.Categorical.blank(1, X, alphabet=self.n_features)
        self.n_features, size = family.num_symbols, self.n_components
        if "emissionprob_" not in wanted:
            return {}
        # Cluster a moving average: clustering single symbols would just group equal symbols.
        symbols = encode_rows(family, Ragged(X, np.array([len(X)]))).values
        running = scipy.ndimage.uniform_filter1d(standardised(family.embedding(symbols)), 5, 0)
        counts, seen = (
            rng.gamma(2, len(X) / size / self.n_features / 4, (size, self.n_features)),
            ~np.isnan(symbols),
        )
        np.add.at(counts, (centres(running, size, rng)[1][seen], symbols[seen].astype(int)), 1)
        return {"emissionprob_": counts / counts.sum(1, keepdims=True)}

    def _learner(self) -> tuple[hmm.Emission, dict[str, str], Any]:
        return self._emission(), {"e": "emission"}, self.emissionprob_prior

    def _learnt(self, learner: hmm.Categorical) -> dict[str, Any]:
        return {"emissionprob_": np.exp(learner.log_probs)}


@pickled_as("estimators.MultinomialHMM")
@dataclass(eq=False, repr=False)
class MultinomialHMM(Estimator):
    """A count for each outcome, with `emissionprob_` of `[K, V]`. Each row adds up to `n_trials`.

    >>> MultinomialHMM().fit([[1, 1], [0, 2]]).emissionprob_.round(4).tolist()
    [[0.25, 0.75]]
    """

    n_components: int = 1
    n_trials: Any = None
    startprob_prior: Any = 1.0
    transmat_prior: Any = 1.0
    algorithm: str = "viterbi"
    random_state: Any = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "ste"
    init_params: str = "ste"
    implementation: str = "log"

    _letters: ClassVar = {"e": "emissionprob_"}

    def _emission(self) -> hmm.Multinomial:
        return hmm.Multinomial(np.atleast_2d(self.emissionprob_) * 1.0)

    def _guess(self, X: Table, wanted: set[str], rng: np.random.RandomState) -> dict[str, Any]:
        self.n_features, self._totals = X.shape[1], X.sum(1)
        if self.n_trials is not None and (abs(self._totals - self.n_trials) > 0).any():
            raise ValueError(f"each row of X must add up to n_trials, which is {self.n_trials}")
        if "emissionprob_" not in wanted:
            return {}
        shares = centres(X / np.maximum(self._totals, 1)[:, None], self.n_components, rng)[0]
        shares = shares.clip(0) + 0.1 / X.shape[1]
        return {"emissionprob_": shares / shares.sum(1, keepdims=True)}

    def _learner(self) -> tuple[hmm.Emission, dict[str, str], Any]:
        return self._emission(), {"e": "emission"}, 1.0

    def _learnt(self, learner: hmm.Multinomial) -> dict[str, Any]:
        return {"emissionprob_": learner.probs}

    def _given(self, n_samples: int) -> Any:
        trials = np.unique(getattr(self, "_totals", ()) if self.n_trials is None else self.n_trials)
        if len(trials := trials[~np.isnan(trials)]) != 1:
            raise ValueError("to sample, set n_trials to one number")
        return np.repeat(trials, n_samples)


@pickled_as("estimators.PoissonHMM")
@dataclass(eq=False, repr=False)
class PoissonHMM(Estimator):
    """Columns of independent counts, with `lambdas_` of `[K, D]`.

    >>> PoissonHMM().fit([[2], [4]]).lambdas_.round(4).tolist()
    [[3.0]]
    """

    n_components: int = 1
    startprob_prior: Any = 1.0
    transmat_prior: Any = 1.0
    lambdas_prior: Any = 0.0
    lambdas_weight: Any = 0.0
    algorithm: str = "viterbi"
    random_state: Any = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "stl"
    init_params: str = "stl"
    implementation: str = "log"

    _letters: ClassVar = {"l": "lambdas_"}

    def _emission(self) -> hmm.Poisson:
        return hmm.Poisson(np.atleast_2d(self.lambdas_) * 1.0)

    def _guess(self, X: Table, wanted: set[str], rng: np.random.RandomState) -> dict[str, Any]:
        self.n_features = X.shape[1]
        if "lambdas_" not in wanted:
            return {}
        return {"lambdas_": centres(np.sqrt(abs(X) + 0.1), self.n_components, rng)[0] ** 2}

    def _learner(self) -> tuple[hmm.Emission, dict[str, str], Any]:
        plain = self._emission()
        terms = (np.zeros(plain.rates.shape) + x for x in (self.lambdas_prior, self.lambdas_weight))
        return ShrunkPoisson(plain, *terms), {"l": "rates"}, 1.0

    def _learnt(self, learner: ShrunkPoisson) -> dict[str, Any]:
        return {"lambdas_": learner.base.rates}
