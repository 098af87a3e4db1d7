"""`seqjax demo`: a tour of the library."""

import argparse
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import optax
from jaxtyping import ArrayLike

import seqjax as sj
from seqjax import crf, hmm, testing
from seqjax import semirings as sr
from seqjax.batching.padding import split_key
from seqjax.cli.options import use_cache
from seqjax.runtime.compiling.programs import Program
from seqjax.storage.replacing import writing

_WEATHER = ("sunny", "rainy")
_LENGTH, _TRAIN, _TEST = 50, 400, 200


def run(args: argparse.Namespace) -> None:
    """Run the five parts in turn, and save their figures if there is a folder for them."""
    use_cache(args)
    seed, folder = args.seed, args.figures
    if folder:
        # Fail before the tour, not after it, if plotting is not installed or the folder is bad.
        import_module("seqjax.plot")
        folder.mkdir(parents=True, exist_ok=True)
    weather = hmm.HMM.from_probs([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.1, 0.9], [0.8, 0.2]])
    umbrellas = hmm.to_chain(weather, [0, 0, 1])
    _decode(umbrellas)

    truth = hmm.HMM.from_probs(
        [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]
    )
    draw = Program(jax.vmap(lambda key: hmm.sample(key, truth, _LENGTH)))
    states, symbols = jax.device_get(draw(split_key(jax.random.key(seed), (_TRAIN + _TEST,))))
    fit = _recover(truth, symbols[:_TRAIN])
    trained = _compare(truth, fit.model, states, symbols)
    _compose(umbrellas)
    _check_gradient(trained, states[:8], symbols[:8])
    if folder:
        _save_figures(folder, umbrellas, fit, symbols[-1])


def _decode(chain: sj.Chain) -> None:
    _heading("1. Decode: an umbrella, an umbrella, then none")
    path = sj.viterbi(chain)
    _line("likelihood", f"{np.exp(sj.log_partition(chain)):.5f}")
    _line("best path", f"{_named(path.labels)}, with probability {np.exp(path.score):.6f}")
    _line("P(rain) each day", _row(np.asarray(sj.marginals(chain))[:, 1]))


def _recover(truth: hmm.HMM, symbols: np.ndarray) -> hmm.Fit:
    _heading(f"2. Recover an HMM from {symbols.size:,} of its own samples, by Baum-Welch")
    start = hmm.HMM.from_probs(
        [0.5, 0.5], [[0.6, 0.4], [0.4, 0.6]], [[0.4, 0.3, 0.3], [0.3, 0.3, 0.4]]
    )
    fit = hmm.baum_welch(start, list(symbols), max_iter=500, tol=1e-7)
    first, *_, last = history = fit.log_likelihoods
    _line(
        "log-likelihood",
        f"{first:.1f} to {last:.1f} in {len(history) - 1} iterations ({fit.stop_reason})",
    )
    for name, true, found in (
        ("transition", truth.transition, fit.model.transition),
        ("emission", truth.emission.probs, fit.model.emission.probs),
    ):
        for state, rows in enumerate(zip(np.asarray(true), np.asarray(found), strict=True)):
            _line(f"{name} row {state}", "true {}   found {}".format(*map(_row, rows)))
    return fit


def _compare(truth: hmm.HMM, learnt: hmm.HMM, states: np.ndarray, symbols: np.ndarray) -> crf.CRF:
    _heading(f"3. Train a CRF on the same samples with Optax, and label {_TEST} new sequences")
    fit = crf.fit(
        crf.CRF.zeros(num_labels=2, num_features=3),
        [crf.Sparse(row[:, None]) for row in symbols[:_TRAIN]],
        list(states[:_TRAIN]),
        trainer=crf.Minibatch(optax.adam(0.05)),
        max_iter=20,
    )
    _line("CRF loss", f"{fit.objectives[0]:.1f} to {fit.objectives[-1]:.1f}")
    unseen = symbols[_TRAIN:]
    for name, chain in (
        ("true HMM", hmm.to_chain(truth, unseen)),
        ("HMM, without labels", hmm.to_chain(learnt, unseen)),
        ("CRF, with labels", crf.to_chain(fit.model, crf.Sparse(unseen[..., None]))),
    ):
        right = np.equal(sj.viterbi(chain).labels, states[_TRAIN:])
        _line(name, f"{right.mean():.1%} of states right")
    return fit.model


def _compose(chain: sj.Chain) -> None:
    _heading("4. Compose semirings: one pass over the umbrella chain")
    count, best = sj.path_sum(chain, sr.Product(sr.Count(), sr.KBest(3, sr.MaxPlus())))
    _line("semiring", "Product(Count(), KBest(3, MaxPlus()))")
    _line("paths", f"{count:.0f}, of which the best three have probability {_row(np.exp(best))}")


def _check_gradient(model: crf.CRF, states: np.ndarray, symbols: np.ndarray) -> None:
    _heading("5. The CRF's gradient is empirical minus expected counts (transitions, 8 sequences)")
    features = crf.Sparse(symbols[..., None])
    check = testing.check_gradient(
        lambda weights: crf.to_chain(weights, features), model, states, hessian=False
    )
    empirical, expected = check.empirical.transition, check.expected.transition
    _line("empirical", _row(empirical, 8))
    _line("expected", _row(expected, 8))
    _line("difference", _row(np.subtract(empirical, expected), 8))
    _line("autodiff gradient", _row(check.gradient.transition, 8))
    _line("largest error", f"{check.gradient_error:.1e}, over all weights")


def _save_figures(folder: Path, umbrellas: sj.Chain, fit: hmm.Fit, symbols: np.ndarray) -> None:
    _heading("Figures")
    for name, ax in {
        "umbrella": sj.plot.trellis(umbrellas, names=_WEATHER, tokens=["umbrella"] * 2 + ["none"]),
        "baum-welch": sj.plot.training_curves({"Log-likelihood": fit.log_likelihoods}),
        "states": sj.plot.state_diagram(fit.model.transition),
        "posterior": sj.plot.signal(symbols, hmm.smooth(fit.model, symbols)),
    }.items():
        with writing(path := folder / f"{name}.png", "text") as file:
            ax.figure.savefig(file, format="png")
        _line(name, str(path))


def _heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def _line(name: str, text: str) -> None:
    print(f"   {name:<21}{text}", flush=True)


def _row(values: ArrayLike, width: int = 5) -> str:
    return " ".join(f"{value:{width}.3f}" for value in np.ravel(values))


def _named(labels: jax.Array) -> str:
    return ", ".join(_WEATHER[label] for label in labels.tolist())
