"""What a fit returns, and the history that it is made from."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.diagnosis import require_scores
from seqjax.hmm.fitting.specification import Specification
from seqjax.hmm.model import HMM, named
from seqjax.optimize.algorithms import StopReason
from seqjax.optimize.loop import Result
from seqjax.storage.pickles import pickled_as


@pickled_as("hmm.Fit")
class Fit(NamedTuple):
    """A fitted model, and how the fit went.

    Attributes:
        model: The fitted model. If an iteration failed, it is the model from before that.
        log_likelihoods: One for each iteration, from the starting model to `model`.
        stop_reason: "converged", "max_iter", "callback" or "exhausted"; or, if an iteration failed
            and was dropped, "decreased" or "non_finite"; or "stalled", with a warning.
        objectives: What was maximised: `log_likelihoods` plus the log prior.
        unused_states: The states that the data almost surely never visit, so that nothing was
            learnt about them.
        restart_scores: The last objective from each start. A run that was stopped for duplicating
            another has that other's score.
        specification: The fit's options, which calls such as `standard_errors` reuse.
    """

    model: HMM
    log_likelihoods: Float[np.ndarray, " iterations"]
    stop_reason: StopReason
    objectives: Float[np.ndarray, " iterations"]
    unused_states: tuple[int, ...]
    restart_scores: Float[np.ndarray, " restarts"]
    specification: Specification | None = None


class History(NamedTuple):
    """What a `Fit` needs from each iteration of each run, besides its objective."""

    likelihoods: Float[np.ndarray, "iterations runs"] = np.zeros(0)
    visits: Float[np.ndarray, "iterations runs states"] = np.zeros(0)

    def extended(self, likelihoods: Any, visits: Any) -> "History":
        """Add one iteration."""
        rows = np.asarray(likelihoods)[None], np.asarray(visits)[None]
        pairs = zip(self, rows, strict=True)
        return History(*(np.concatenate([old, row]) if len(old) else row for old, row in pairs))

    def best(
        self,
        results: list[Result],
        mean_weight: float,
        dropped: Any = False,
        leaders: Any = slice(None),
    ) -> Fit:
        """Describe the run that ended highest, of those that were not `dropped` along the way.

        `leaders` gives the run that each came to follow, or else its own number.
        """
        scores = np.array([result.values[-1] for result in results])
        best = int(np.argmax(np.where(np.isnan(scores) | dropped, -np.inf, scores)))
        scores = scores[leaders]
        # A run that was dropped can lead the best by a rounding error.
        level = np.isclose(scores, scores[best], rtol=1e-6, atol=1e-3)
        scores[level] = np.minimum(scores[level], scores[best])
        model, objectives, stop_reason = results[best]
        unused = np.flatnonzero(self.visits[len(objectives) - 1, best] < 0.01 * mean_weight)
        likelihoods = self.likelihoods[: len(objectives), best].copy()
        return Fit(model, likelihoods, stop_reason, objectives, tuple(unused.tolist()), scores)


def reached_best(
    scores: np.ndarray, mean_weight: float, tol: float = 0
) -> Bool[np.ndarray, " runs"]:
    """Mark the scores that equal the best, as far as the tolerance and rounding can tell."""
    best = np.nanmax(scores, initial=-np.inf)
    return scores >= best - max(0.01, 10 * tol) * mean_weight - 2e-7 * abs(best)


def explained(fit: Fit, source: Any, specification: Specification, names: Any) -> Fit:
    """Add the names and specification to a fit. Raise if a bad value broke it; warn on a stall."""
    model = named(fit.model, names)
    fit = fit._replace(model=model, specification=specification.ending_at(model))
    if not np.isfinite(fit.objectives[-1]) and isinstance(source, Dataset):
        require_scores(fit.model.emission, source)
    if fit.stop_reason == "stalled":
        warnings.warn(
            "the fit stalled short of a maximum: no step along the slope raises the likelihood. "
            "A parameter is probably at the edge of the values that the density allows; declare "
            "its range with hmm.parameter, or write it as a function of a free number. For an "
            "optimiser of your own, the learning rate may be too small or too large",
            stacklevel=2,
        )
    return fit
