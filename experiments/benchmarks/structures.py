"""CTC beside Optax, and alignments beside Biopython and tslearn."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
import optax
from Bio import Align
from tslearn.metrics import soft_dtw_alignment

import seqjax as sj
from experiments.benchmarks.timing import compare, describe_machine, table
from seqjax import semirings, structures

RNG = np.random.default_rng(0)


def with_gradient(loss: Callable, labels: np.ndarray) -> Callable:
    """Return the compiled loss and gradient of 16 × 300 frames."""

    def total(logits: jax.Array, labels: jax.Array, *paddings: jax.Array) -> jax.Array:
        return loss(logits, paddings[0], labels, paddings[1]).sum()

    others = jax.device_put((labels, np.zeros((16, 300), "f"), np.zeros(labels.shape, "f")))
    compiled = jax.jit(jax.value_and_grad(total))
    return lambda logits: compiled(logits, *others)


def ctc_rows() -> Iterator[list[object]]:
    """Time random logits, and then those that gradient descent has fitted to their transcripts."""
    labels, logits = (
        RNG.integers(1, 32, (16, 40)),
        jax.device_put(RNG.standard_normal((16, 300, 32), "f")),
    )
    for name in "Random", "Trained":
        losses = {
            "seqjax": with_gradient(structures.ctc_loss, labels),
            "optax": with_gradient(optax.ctc_loss, labels),
        }
        with jax.enable_x64(True):
            exact = jax.device_get(with_gradient(optax.ctc_loss, labels.copy())(np.float64(logits)))
        ours, peer = compare(
            {n: functools.partial(f, logits) for n, f in losses.items()}, lambda _: None, rounds=40
        ).values()
        errors = (f"{abs(np.asarray(f(logits)[1]) - exact[1]).max():.0e}" for f in losses.values())
        yield [
            name,
            1e3 * ours.seconds,
            1e3 * peer.seconds,
            f"{peer.seconds / ours.seconds:.1f}×",
            *errors,
            ours.first,
            peer.first,
        ]
        for _ in range(300):
            logits = logits - 5 * losses["optax"](logits)[1]


def alignment_rows() -> Iterator[list[object]]:
    """Time 32 pairs of 300 × 300."""
    blosum, (first, second) = (
        Align.substitution_matrices.load("BLOSUM62"),
        RNG.integers(20, size=(2, 32, 300)),
    )
    aligner = Align.PairwiseAligner(
        substitution_matrix=blosum, open_gap_score=-11, extend_gap_score=-1
    )
    pairs = [
        ["".join(blosum.alphabet[x] for x in row) for row in pair]
        for pair in zip(first, second, strict=True)
    ]
    aligned = structures.Alignment(
        jax.device_put(np.array(blosum, "f")[first[:, :, None], second[:, None]]), -11.0, -1.0
    )
    x, y = RNG.normal(size=(2, 32, 300)).cumsum(2) / 10
    warped = structures.Warping(jax.device_put(-(np.float32(x[:, :, None] - y[:, None]) ** 2)))
    best = jax.jit(lambda each: sj.path_sum(each, semirings.MaxPlus()))
    assert best(aligned).tolist() == [aligner.score(*pair) for pair in pairs]
    np.testing.assert_allclose(
        sj.marginals(warped)[0], soft_dtw_alignment(x[0], y[0])[0], atol=1e-4
    )
    jobs = {
        "Best score": (best, aligned, lambda: [aligner.score(*pair) for pair in pairs]),
        "Best alignment": (
            jax.jit(sj.viterbi),
            aligned,
            lambda: [aligner.align(*pair)[0].score for pair in pairs],
        ),
        "Match posteriors": (jax.jit(sj.marginals), aligned, None),
        "Soft-DTW's gradient": (
            jax.jit(sj.marginals),
            warped,
            lambda: list(map(soft_dtw_alignment, x, y)),
        ),
    }
    for name, (query, structure, peer) in jobs.items():
        calls = {"seqjax": functools.partial(query, structure)} | ({"peer": peer} if peer else {})
        ours, *other = compare(calls, lambda _: None, rounds=3).values()
        yield [name, 1e3 * ours.seconds, 1e3 * other[0].seconds if other else "", ours.megabytes]


if __name__ == "__main__":
    describe_machine("optax", "biopython", "tslearn")
    header = "Logits", "seqjax, ms", "Optax", "Speed-up", "Error", "Optax", "First call, s", "Optax"
    table("CTC", header, ctc_rows())
    table("Alignments", ["Work", "seqjax, ms", "Peer", "Peak, MB"], alignment_rows())
