"""Small jobs as whole processes, and single requests, beside hmmlearn and sklearn-crfsuite.

Run `python -m experiments.benchmarks.startup`, on Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import seqjax as sj
from experiments.benchmarks.scripts import chunks, gaussians
from experiments.benchmarks.timing import compare, describe_machine, table
from experiments.corpora import WINDOW
from experiments.datasets import fetch
from experiments.peers import to_hmmlearn
from seqjax import hmm

ROUNDS = 5
ONLY_JAX = "-c", "import jax; jax.devices()"


def seconds(*commands: tuple[Any, ...], agree: float | None = None) -> list[float]:
    """Return the median time of each Python command. They take turns, after one untimed round."""
    times, outputs = np.zeros((ROUNDS + 1, len(commands))), [""] * len(commands)
    for turn, number in np.ndindex(times.shape):
        start = time.perf_counter()
        outputs[number] = subprocess.check_output([sys.executable, *commands[number]], text=True)
        times[turn, number] = time.perf_counter() - start
    if agree is not None:
        np.testing.assert_allclose(list(map(float, outputs)), float(outputs[-1]), agree)
    return np.median(times[1:], axis=0).tolist()


def processes(folder: Path) -> Iterator[tuple[Any, ...]]:
    """Yield seqjax's time with no cache and with a warm one, and the peer's."""
    os.environ["XDG_CACHE_HOME"], train = str(folder), fetch("conll2000/train.txt")

    def row(name: str, ours: float, cached: float, peer: float) -> tuple[Any, ...]:
        return name, ours, cached, peer, f"{peer / ours:.2f}×", f"{peer / cached:.2f}×"

    script = "-m", gaussians.__name__
    runs = (*script, "seqjax"), (*script, "seqjax", folder), (*script, "hmmlearn")
    yield row("The HMM script, beside hmmlearn", *seconds(*runs, agree=1e-4))
    script = "-m", chunks.__name__
    runs = (*script, "seqjax", train), (*script, "seqjax", train, folder), (*script, "peer", train)
    yield row("The CRF script, beside sklearn-crfsuite", *seconds(*runs, agree=5e-3))

    sentences = train.read_text("utf-8").split("\n\n")
    (few := folder / "few").write_text("\n\n".join(sentences[:300]), "utf-8")
    (one := folder / "one").write_text(sentences[300], "utf-8")
    learn = "-m", "seqjax", "learn", "--no-cache", WINDOW, few, folder / "model"
    subprocess.run([sys.executable, *learn], check=True, capture_output=True)
    tag = "-m", "seqjax", "tag", "-m", folder / "model", one
    yield row(
        "Tagging a sentence, beside starting JAX", *seconds((*tag, "--no-cache"), tag, ONLY_JAX)
    )
    demo = "-m", "seqjax", "demo"
    yield "The demo", *seconds((*demo, "--no-cache"), demo), "", "", ""


def requests() -> Iterator[tuple[Any, ...]]:
    """Yield the milliseconds for each of many small calls, and the seconds of the first pass."""
    x, y = chunks.corpus(fetch("conll2000/train.txt"))
    fits = {name: chunks.estimator(name).fit(x[:300], y[:300]) for name in ("seqjax", "peer")}
    tagging = {
        name: lambda fit=fit: np.concatenate([fit.predict_single(tokens) for tokens in x[300:]])
        for name, fit in fits.items()
    }
    yield _per_call("`predict_single`", tagging, 100, lambda a, b: (a == b).mean() > 0.99)

    values = np.tile(gaussians.observations(), (2, 1))
    model = hmm.fit(jax.random.key(0), values, 3, hmm.Gaussian).model
    peer, series = to_hmmlearn(model), [values[:n] for n in np.linspace(20, 2000, 300, dtype=int)]

    def each(ours: Any, theirs: Any) -> dict[str, Any]:
        calls = {"seqjax": ours, "peer": theirs}
        return {n: lambda f=f: np.concatenate([f(x) for x in series]) for n, f in calls.items()}

    decoding = each(lambda x: hmm.decode(model, x), peer.predict)
    yield _per_call(
        "`hmm.decode`, 300 lengths", decoding, 300, lambda a, b: (a == b).mean() > 0.999
    )
    smoothing = each(lambda x: sj.marginals(hmm.to_chain(model, x)), peer.predict_proba)
    yield _per_call(
        "`marginals`, 300 lengths", smoothing, 300, lambda a, b: abs(a - b).max() < 1e-4
    )


def _per_call(name: str, calls: dict[str, Any], count: int, agree: Any) -> tuple[Any, ...]:
    def check(answers: dict[str, Any]) -> None:
        if not agree(*answers.values()):
            raise SystemExit(f"{name}: the answers differ, so the times mean nothing")

    ours, peer = compare(calls, check).values()
    each = (1e3 * measure.seconds / count for measure in (ours, peer))
    return name, *each, f"{peer.seconds / ours.seconds:.2f}×", ours.first, peer.first


if __name__ == "__main__":
    describe_machine("hmmlearn", "sklearn-crfsuite")
    with tempfile.TemporaryDirectory() as name:
        header = "Work", "No cache", "Warm cache", "Peer", "Speed", "With the cache"
        table("Whole processes, s", header, processes(Path(name)))
    header = "Work", "seqjax, ms", "Peer", "Speed", "First pass, s", "Peer"
    table("Small calls", header, requests())
