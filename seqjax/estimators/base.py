"""What all the estimators share: attributes to a model and back, the fit, and the queries."""

import collections
import logging
import math
import re
import sys
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from seqjax import hmm
from seqjax.checks import require_counts
from seqjax.estimators.reading import Samples, Table, samples
from seqjax.hmm import long_run
from seqjax.hmm.data.batching import to_feed
from seqjax.hmm.data.encoding import read
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.fitting.stepping import Stepper
from seqjax.hmm.model import Names
from seqjax.hmm.parameters.prior import check_prior
from seqjax.hmm.precision import in_float64
from seqjax.storage.pickles import pickled_as

Path = Int[np.ndarray, " samples"]

_log = logging.getLogger("seqjax.estimators")  # hmmlearn logs these warnings too
_HOOKS = re.compile(
    r"_(accumulate_sufficient_statistics|compute_(log_|lower_|likelihood|posteriors)|do_[em]step"
    r"|decode_|estep_begin|fit_(log|scaling)|generate_sample_from_state|initialize_sufficient|score)"
)


@pickled_as("estimators.Monitor")
@dataclass
class Monitor:
    """A fit's log-likelihoods, each from before an iteration's update."""

    tol: float
    n_iter: int
    verbose: bool
    history: collections.deque[float] = field(default_factory=collections.deque)

    @property
    def iter(self) -> int:
        """The number of iterations."""
        return len(self.history)

    @property
    def converged(self) -> bool:
        """Whether the gain fell below `tol` or, as in hmmlearn, the iterations ran out."""
        return self.iter >= self.n_iter or self._gain < self.tol

    def report(self, log_likelihood: float) -> None:
        """Record one iteration."""
        self.history.append(log_likelihood)
        if self.verbose:
            print(f"{self.iter:10d} {log_likelihood:16.8f} {self._gain:+16.8f}", file=sys.stderr)

    @property
    def _gain(self) -> float:
        return self.history[-1] - self.history[-2] if self.iter > 1 else np.nan


class Estimator(BaseEstimator, ABC):
    """An HMM whose parameters are attributes. `lengths` cuts the rows of `X` into sequences."""

    # Each estimator is a dataclass that lists its arguments in hmmlearn's order.
    n_components: int
    startprob_prior: Any
    transmat_prior: Any
    algorithm: str
    random_state: Any
    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    # A fit or the user sets these.
    startprob_: Any
    transmat_: Any

    # The emission's letters in `params` and `init_params`, each with the attribute that it names.
    _letters: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for hook in filter(_HOOKS.match, dir(cls)):
            raise TypeError(
                f"{cls.__name__} overrides {hook}, a hook of hmmlearn's that seqjax would never "
                "call; write the model as a subclass of seqjax.hmm.Emission"
            )

    @abstractmethod
    def _emission(self) -> hmm.Emission:
        """Return the emission family that the attributes describe."""

    @abstractmethod
    def _guess(self, X: Table, wanted: set[str], rng: np.random.RandomState) -> dict[str, Any]:
        """Return starting values for at least the attributes that are wanted."""

    @abstractmethod
    def _learner(self) -> tuple[hmm.Emission, dict[str, str], Any]:
        """Return the family to fit, its field for each `params` letter, and its Dirichlet prior."""

    @abstractmethod
    def _learnt(self, learner: Any) -> dict[str, Any]:
        """Return the estimator's attributes, from the fitted form of `_learner`'s family."""

    @property
    def model_(self) -> hmm.HMM:
        """The model as an `hmm.HMM`, for use with the functions of `seqjax.hmm`."""
        check_is_fitted(self, ["startprob_", "transmat_", *self._letters.values()])
        if np.shape(self.startprob_) != (self.n_components,):
            raise ValueError(
                f"startprob_ must have one entry for each of {self.n_components} states"
            )
        model = hmm.HMM.from_probs(self.startprob_, self.transmat_, self._emission())
        names = vars(self).get("feature_names_in_")
        return model if names is None else model._replace(names=Names(tuple(names)))

    @in_float64
    def fit(self, X: Any, lengths: Any = None) -> Self:
        """Initialise the attributes named in `init_params`, and fit those in `params` by EM."""
        require_counts(1, n_components=self.n_components)
        keeps_columns = any(
            x not in self.init_params and hasattr(self, n) for x, n in self._letters.items()
        )
        if not keeps_columns:
            self.__dict__.pop("feature_names_in_", None)
        sequences, names, _ = self._samples(X, lengths)
        if names:
            self.feature_names_in_ = np.array(names, object)
        self._initialise(np.concatenate(sequences))
        dataset = read(self.model_, sequences)
        dataset.require_data()
        learner, fields, concentration = self._learner()
        model, fields = (
            self.model_._replace(emission=learner, names=None),
            {"s": "initial", "t": "transition"} | fields,
        )
        frozen = [name for letter, name in fields.items() if letter not in self.params]
        prior = hmm.Prior(
            initial=self.startprob_prior, transition=self.transmat_prior, emission=concentration
        )
        restrictions = Restrictions.of(model, frozen)
        if (count := self._num_fitted()) > (size := dataset.observations.values.size):
            _log.warning(
                "Fitting %d free parameters to only %d numbers gives a degenerate solution",
                count,
                size,
            )
        stepper = Stepper(
            model,
            1,
            to_feed(model, dataset),
            check_prior(prior, float),
            restrictions,
        )
        if type(vars(self).get("monitor_")) in (Monitor, type(None)):
            self.monitor_: Any = Monitor(self.tol, self.n_iter, self.verbose)
        else:  # the user has set a monitor with hmmlearn's interface
            self.monitor_._reset()
        done = not self.n_iter
        while not done:
            for step in stepper.advance([model], self.n_iter - self.monitor_.iter)[0]:
                if not np.isfinite(step.likelihood):
                    raise ValueError(
                        f"the log-likelihood is {step.likelihood}; the model rules X out"
                    )
                self.monitor_.report(step.likelihood)
                model = step.following
                if done := self.monitor_.converged or self.monitor_.iter >= self.n_iter:
                    break
        found = {"startprob_": np.exp(model.log_initial), "transmat_": np.exp(model.log_transition)}
        found |= self._learnt(model.emission)
        for letter, name in self._attributes.items():
            if letter in self.params:
                setattr(self, name, np.array(found[name]))
        return self

    @in_float64
    def score(self, X: Any, lengths: Any = None) -> float:
        """Return the log-likelihood."""
        return float(np.sum(hmm.log_likelihood(self.model_, self._samples(X, lengths).sequences)))

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, Table]:
        """Return the log-likelihood, and each state's posterior at each step."""
        return self.score(X, lengths), self.predict_proba(X, lengths)

    @in_float64
    def predict_proba(self, X: Any, lengths: Any = None) -> Table:
        """Return each state's posterior at each step."""
        data = self._samples(X, lengths)
        posteriors = hmm.smooth(self.model_, data.sequences)
        _require_possible([not each.size or each.any() for each in posteriors])
        return data.in_rows(posteriors)

    def predict(self, X: Any, lengths: Any = None) -> Path:
        """Return the states that `decode` finds."""
        data = self._samples(X, lengths)
        return data.in_rows(self._paths(data, self.algorithm))

    @in_float64
    def decode(
        self, X: Any, lengths: Any = None, algorithm: str | None = None
    ) -> tuple[float, Path]:
        """Return the path's log probability, or for "map" a sum of posteriors; and the states."""
        if (algorithm := algorithm or self.algorithm) == "map":
            posteriors = self.predict_proba(X, lengths)
            return float(posteriors.max(1).sum()), posteriors.argmax(1)
        paths = self._paths(data := self._samples(X, lengths), algorithm)
        found = hmm.criteria(self.model_, data.sequences, labels=paths, num_parameters=0)
        return found.log_likelihood, data.in_rows(paths)

    @in_float64
    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Table, Path]:
        """Return observations and their states, which begin at `currstate` if it is given."""
        rng = check_random_state(self.random_state if random_state is None else random_state)
        model = self.model_
        if currstate is not None:
            model = hmm.HMM.from_probs(
                np.eye(self.n_components)[currstate], self.transmat_, model.emission
            )
        key = jax.random.key(rng.randint(2**31))
        states, values = hmm.sample(key, model, n_samples, given=self._given(n_samples))
        width = math.prod(model.emission.observation_shape)
        return np.array(values).reshape(n_samples, width), np.array(states, int)

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Return Akaike's criterion; lower is better."""
        return self._criteria(X, lengths).aic

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Return the Bayesian criterion; lower is better."""
        return self._criteria(X, lengths).bic

    def get_stationary_distribution(self) -> Float[np.ndarray, " states"]:
        """Return the share of time spent in each state in the long run."""
        check_is_fitted(self, "transmat_")
        return long_run.shares(np.asarray(self.transmat_, float))

    def __getattr__(self, name: str) -> Any:
        if name == "n_features":  # unset if the user set the parameters without a fit
            return self._emission().observation_shape[0]
        if name == "monitor_":  # before a fit
            return Monitor(self.tol, self.n_iter, self.verbose)
        if hasattr(type(self), name):  # a property raised: run it again to show its own error
            return object.__getattribute__(self, name)
        raise AttributeError(f"{type(self).__name__} has no {name}; a fit sets those that end in _")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _attributes(self) -> dict[str, str]:
        return {"s": "startprob_", "t": "transmat_"} | self._letters

    def _initialise(self, X: Table) -> None:
        size, rng = self.n_components, check_random_state(self.random_state)
        wanted = {
            name
            for letter, name in self._attributes.items()
            if letter in self.init_params or not hasattr(self, name)
        }
        for letter, name in self._attributes.items():
            if letter in self.init_params and hasattr(self, name):
                _log.warning("%s is set, but will be overwritten: init_params has %r", name, letter)
        moves = (rng.dirichlet(np.ones(size), size) + 1 / size) / 2
        found = {"startprob_": np.full(size, 1 / size), "transmat_": moves} | self._guess(
            X, wanted, rng
        )
        for name in wanted:
            setattr(self, name, found[name])

    @in_float64
    def _paths(self, data: Samples, algorithm: str) -> list[Path]:
        methods: dict[str, Any] = {"viterbi": "viterbi", "map": "posterior"}
        if algorithm not in methods:
            raise ValueError(f"algorithm is {algorithm!r}; pass 'viterbi' or 'map'")
        paths = hmm.decode(self.model_, data.sequences, method=methods[algorithm])
        _require_possible([(path >= 0).all() for path in paths])
        return [path.astype(int) for path in paths]

    @in_float64
    def _criteria(self, X: Any, lengths: Any) -> hmm.Criteria:
        count = dynamics(self.model_).num_parameters + self._num_parameters()
        return hmm.criteria(self.model_, self._samples(X, lengths).sequences, num_parameters=count)

    def _num_parameters(self) -> int:
        return self._emission().num_parameters

    def _num_fitted(self) -> int:
        """Count about how many parameters a fit moves."""
        size = self.n_components
        sizes = {"s": size - 1, "t": size * (size - 1)}
        own = self._num_parameters() if set(self._letters) & set(self.params) else 0
        return own + sum(count for letter, count in sizes.items() if letter in self.params)

    def _samples(self, X: Any, lengths: Any) -> Samples:
        return samples(X, lengths, vars(self).get("feature_names_in_"))

    def _given(self, n_samples: int) -> Any:
        return None


def _require_possible(each: list[Any]) -> None:
    if len(faults := np.flatnonzero(np.logical_not(each))):
        number = faults[0]
        raise ValueError(f"sequence {number} is impossible under the model, so it has no states")


def centres(X: Table, count: int, rng: np.random.RandomState) -> tuple[Table, Path]:
    """Return the k-means centres and each row's cluster. A NaN counts as its column's mean."""
    filled = np.where(np.isnan(X), np.ma.masked_invalid(X).mean(0).filled(0), X)
    rows = np.resize(filled, (max(len(filled), count), X.shape[1]))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # few distinct rows
        found = KMeans(count, n_init=4, random_state=rng).fit(rows)
    return found.cluster_centers_, found.labels_[: len(X)]
