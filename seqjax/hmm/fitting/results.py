"""What a fit returns, and the history that it is made from."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.hmm.model import HMM
from seqjax.optimize.algorithms import StopReason
from seqjax.optimize.loop import Result


class Fit(NamedTuple):
    """A fitted model, and how the fit went.

    Attributes:
        model: The last good model.
        log_likelihoods: From the starting model's to this one's.
        stop_reason: "converged", "max_iter", "callback" or "exhausted"; or, if an iteration failed
            and was dropped, "decreased" or "non_finite".
        objectives: What was maximised: `log_likelihoods` plus the log prior.
        unused_states: Those that the data almost never leave, so that their transitions, and
            perhaps their emissions, were not learnt.
        restart_scores: The last objective from each start.
    """

    model: HMM
    log_likelihoods: Float[np.ndarray, " iterations"]
    stop_reason: StopReason
    objectives: Float[np.ndarray, " iterations"]
    unused_states: tuple[int, ...]
    restart_scores: Float[np.ndarray, " restarts"]


class History(NamedTuple):
    """What a `Fit` needs from each iteration of each run, besides its objective."""

    likelihoods: Float[np.ndarray, "iterations runs"] = np.zeros(0)
    departures: Float[np.ndarray, "iterations runs states"] = np.zeros(0)

    def extended(self, likelihoods: Any, departures: Any) -> "History":
        """Add one iteration."""
        rows = np.asarray(likelihoods)[None], np.asarray(departures)[None]
        pairs = zip(self, rows, strict=True)
        return History(*(np.concatenate([old, row]) if len(old) else row for old, row in pairs))

    def best(self, results: list[Result], mean_weight: float) -> Fit:
        """Describe the run that ended highest."""
        scores = np.array([result.values[-1] for result in results])
        best = int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))
        model, objectives, stop_reason = results[best]
        unused = np.flatnonzero(self.departures[len(objectives) - 1, best] < 0.01 * mean_weight)
        likelihoods = self.likelihoods[: len(objectives), best].copy()
        return Fit(model, likelihoods, stop_reason, objectives, tuple(unused.tolist()), scores)
