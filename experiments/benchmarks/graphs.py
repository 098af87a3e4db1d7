"""Time belief propagation on a grid beside NumPy, and the dense CRF on images."""

import functools
from collections.abc import Iterator

import numpy as np

from experiments.benchmarks.timing import compare, describe_machine, table
from experiments.structured.photographs import load, refine
from seqjax import graph

ITERATIONS, DAMPING = 50, 0.5


def numpy_beliefs(unary: np.ndarray, pairwise: np.ndarray) -> np.ndarray:
    """Run the same updates with whole-array shifts, and a matrix product for each direction."""
    head, tail, every = slice(1, None), slice(None, -1), slice(None)
    down, right = ((tail, every), (head, every)), ((every, tail), (every, head))
    routes, weights = [down, down[::-1], right, right[::-1]], np.exp(pairwise)
    messages = np.zeros((4, *unary.shape), unary.dtype)
    for _ in range(ITERATIONS):
        beliefs, old = unary + messages.sum(0), messages.copy()
        for n, (source, target) in enumerate(routes):
            cavity = beliefs[source] - old[n ^ 1][source]
            sent = np.exp(cavity - cavity.max(-1, keepdims=True)) @ (
                weights.T if n % 2 else weights
            )
            mixed = (1 - DAMPING) * np.log(sent) + DAMPING * old[n][target]
            messages[n][target] = mixed - mixed.max(-1, keepdims=True)
    beliefs = np.exp(unary + messages.sum(0))
    return (beliefs / beliefs.sum(-1, keepdims=True)).reshape(-1, len(pairwise))


def grid_rows() -> Iterator[list[object]]:
    """Measure 50 iterations on 100 × 100 pixels with 5 labels."""
    rng = np.random.default_rng(0)
    unary, pairwise = (rng.standard_normal(shape, np.float32) for shape in [(100, 100, 5), (5, 5)])
    model, options = (
        graph.grid(unary, pairwise),
        {"damping": DAMPING, "max_iter": ITERATIONS, "tol": 0},
    )
    calls = {
        "seqjax": lambda: graph.belief_propagation(model, **options).marginals,
        "NumPy": lambda: numpy_beliefs(unary, pairwise),
    }
    found = compare(calls, lambda answers: np.testing.assert_allclose(*answers.values(), atol=1e-4))
    ours, theirs = found.values()
    yield [ours.seconds, theirs.seconds, f"{theirs.seconds / ours.seconds:.1f}×", ours.first]


def image_rows() -> Iterator[list[object]]:
    """Measure five iterations, with the making of both kernels."""
    images = [load(number)[::3] for number in (1, 2)]
    mosaic = np.tile(images[0][0], (5, 5, 1))[:1000, :1000]
    images.append((mosaic, np.random.default_rng(0).standard_normal((1000, 1000, 5), np.float32)))
    for image, unary in images:
        call = functools.partial(refine, image, unary)
        found = compare({"seqjax": call}, lambda _: None, rounds=3)["seqjax"]
        yield [" × ".join(map(str, unary.shape)), *found]


if __name__ == "__main__":
    describe_machine("numpy")
    table("Belief propagation, s", ["seqjax", "NumPy", "Speed-up", "First call"], grid_rows())
    table("Dense CRF, s", ["Pixels and labels", "Time", "First call", "Peak MB"], image_rows())
