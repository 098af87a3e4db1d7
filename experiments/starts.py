"""How often `hmm.fit` finds the optimum: simulated problems, beside a fit from the truth."""

import argparse
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

from experiments.benchmarks.timing import table
from seqjax import hmm

SLACK = 0.05  # of log-likelihood


class Problem(NamedTuple):
    """A true model and its data, how to fit them, and hmmlearn's estimator for a seed."""

    truth: hmm.HMM
    sequences: list[np.ndarray]
    family: Any
    options: dict[str, Any]
    peer: Callable[[int], Any] | None = None


def paths(rng: np.random.Generator, initial: Any, transition: Any, shape: tuple) -> np.ndarray:
    """Draw states, `[sequences, steps]`."""
    states = [choose(rng, np.tile(initial, (shape[0], 1)))]
    while len(states) < shape[1]:
        states.append(choose(rng, transition[states[-1]]))
    return np.transpose(states)


def choose(rng: np.random.Generator, probs: np.ndarray) -> np.ndarray:
    """Draw an outcome for each row of probabilities."""
    return (rng.random((*probs.shape[:-1], 1)) > probs.cumsum(-1)[..., :-1]).sum(-1)


def sticky(rng: np.random.Generator, size: int, stay: float) -> np.ndarray:
    """Return a transition that stays with at least this probability."""
    return stay * np.eye(size) + (1 - stay) * rng.dirichlet(np.ones(size), size)


def branching(rng: np.random.Generator) -> Problem:
    """Five states in a tree, of which the fit knows only that no path goes back."""
    moves = np.zeros((5, 5))
    for child in range(1, 5):
        moves[rng.integers(child), child] = rng.uniform(0.05, 0.15)
    transition, initial = moves + np.diag(1 - moves.sum(1)), np.eye(5)[0]
    probs = 0.6 * np.eye(6)[rng.permutation(6)[:5]] + 0.4 * rng.dirichlet(np.ones(6), 5)
    data = choose(rng, probs[paths(rng, initial, transition, (200, 20))])
    onward = np.triu(np.ones((5, 5))) / np.arange(5, 0, -1)[:, None]

    def peer(seed: int) -> Any:
        model = CategoricalHMM(5, n_iter=500, tol=1e-3, init_params="se", random_state=seed)
        model.transmat_ = onward
        return model

    truth = hmm.HMM.from_probs(initial, transition, probs)
    return Problem(truth, list(data), hmm.Categorical, {"transition": onward}, peer)


def rare(rng: np.random.Generator) -> Problem:
    """Four Gaussians in two dimensions, one of which has about 2% of the steps."""
    transition = sticky(rng, 4, 0.9)
    transition[:3, 3], transition[3] = 0.004, [0.07, 0.07, 0.06, 0.8]
    transition /= transition.sum(1, keepdims=True)
    means, scales = 2 * rng.normal(size=(4, 2)), rng.uniform(0.6, 1.4, (4, 2))
    [states] = paths(rng, np.full(4, 0.25), transition, (1, 3000))
    truth = hmm.HMM.from_probs(np.full(4, 0.25), transition, hmm.DiagonalGaussian(means, scales**2))

    def peer(seed: int) -> Any:
        return GaussianHMM(4, "diag", n_iter=500, tol=1e-3, random_state=seed)

    return Problem(
        truth, [rng.normal(means[states], scales[states])], hmm.DiagonalGaussian, {}, peer
    )


def channels(rng: np.random.Generator) -> Problem:
    """A panel with five states and three channels of three symbols, each nearly certain."""
    transition, initial = sticky(rng, 5, 0.8), rng.dirichlet(np.ones(5))
    probs = 0.97 * rng.dirichlet(np.full(3, 0.3), (3, 5)) + 0.01
    states = paths(rng, initial, transition, (300, 12))
    data = np.stack([choose(rng, own[states]) for own in probs], -1)
    emission = hmm.Independent(list(map(hmm.Categorical.from_probs, probs)))
    family = hmm.Independent.family(parts=[hmm.Categorical.family(alphabet=3)] * 3)
    return Problem(hmm.HMM.from_probs(initial, transition, emission), list(data), family, {})


def regression(rng: np.random.Generator) -> Problem:
    """Three linear regressions on two covariates, which differ mostly in their slopes."""
    transition, slopes = sticky(rng, 3, 0.93), rng.normal(size=(3, 1, 2))
    [states], x = paths(rng, np.ones(3) / 3, transition, (1, 1500)), rng.normal(size=(1500, 2))
    biases = 0.3 * rng.normal(size=(3, 1))
    y = (slopes[states, 0] * x).sum(1) + biases[states, 0] + rng.normal(size=1500)
    emission = hmm.Regression(slopes, biases, np.ones((3, 1, 1)))
    truth = hmm.HMM.from_probs(np.ones(3) / 3, transition, emission)
    return Problem(truth, [np.column_stack([y, x])], hmm.Regression, {})


def choices(rng: np.random.Generator) -> Problem:
    """Three logistic regressions on two covariates, with long stays."""
    transition, slopes = sticky(rng, 3, 0.97), 2 * rng.normal(size=(3, 2))
    states, x = paths(rng, np.ones(3) / 3, transition, (8, 250)), rng.normal(size=(8, 250, 2))
    odds = np.exp(biases := rng.normal(size=3))
    y = rng.logistic(size=(8, 250)) < (slopes[states] * x).sum(-1) + biases[states]
    emission = hmm.WithCovariates(hmm.Bernoulli(odds / (1 + odds)), {"probs": slopes})
    truth = hmm.HMM.from_probs(np.ones(3) / 3, transition, emission)
    return Problem(
        truth, list(np.dstack([y, x])), hmm.WithCovariates.family(base=hmm.Bernoulli), {}
    )


KINDS = {kind.__name__: kind for kind in (branching, rare, channels, regression, choices)}


def solved(kind: str, seed: int, *, peer: bool = True) -> tuple[float, ...]:
    """Say whether seqjax, and hmmlearn's best of eight, reach the truth's fit; and at what cost."""
    problem = KINDS[kind](np.random.default_rng(seed))
    data, size = problem.sequences, problem.truth.num_states
    wanted = hmm.baum_welch(problem.truth, data).log_likelihoods[-1] - SLACK
    began = time.perf_counter()
    fit = hmm.fit(jax.random.key(seed), data, size, problem.family, **problem.options)
    seconds, theirs = time.perf_counter() - began, np.nan
    if peer and problem.peer:
        joined = np.concatenate(data).reshape(sum(map(len, data)), -1), list(map(len, data))
        estimators = (problem.peer(n).set_params(implementation="scaling") for n in range(8))
        theirs = max(each.fit(*joined).score(*joined) for each in estimators) >= wanted
    return fit.log_likelihoods[-1] >= wanted, theirs, len(fit.restart_scores), seconds


def row(kind: str, seeds: range, peer: bool) -> list[object]:
    """Count the problems of one kind that each library solves."""
    ours, theirs, starts, seconds = np.transpose([solved(kind, n, peer=peer) for n in seeds])
    counts = ("" if np.isnan(x).any() else f"{x.sum():.0f} of {len(x)}" for x in (ours, theirs))
    return [kind, *counts, np.median(starts), np.median(seconds)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=KINDS, nargs="+", default=KINDS)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 20), metavar=("FIRST", "END"))
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    header = "Problem", "seqjax", "hmmlearn", "Starts", "Seconds"
    rows = (row(kind, range(*options.seeds), not options.no_peer) for kind in options.only)
    table("Fits that score as well as one from the truth", header, rows)
