"""Time structured transitions, and a semiring of one's own, beside scans written by hand."""

import argparse
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import seqjax as sj
from experiments.benchmarks.timing import compare, describe_machine, table
from seqjax import structures

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> jax.Array:
    """Draw float32 scores."""
    return jnp.asarray(RANDOM.standard_normal(shape, np.float32))


def gradient(log_z: Callable, unary: jax.Array, *edges: jax.Array) -> functools.partial:
    """Compile log Z of a batch, with its gradient by the unary and by the edges."""

    def total(unary, edges):
        return jax.vmap(lambda row: log_z(row, *edges))(unary).sum()

    compiled = jax.jit(jax.value_and_grad(total, (0, 1))).lower(unary, edges).compile()
    return functools.partial(compiled, unary, edges)


def ours(transition: Callable) -> Callable:
    """Return log Z of one chain, given the maker of its transition."""
    return lambda unary, *edges: sj.log_partition(sj.Chain(unary, transition(*edges)))


def scaled_scan(step: Callable[[jax.Array], jax.Array], unary: jax.Array) -> jax.Array:
    """Run the forward algorithm in probabilities, with no check and no bans."""

    def advance(arriving, weights):
        joint = arriving * weights
        return step(joint / joint.sum()), jnp.log(joint.sum())

    return jax.lax.scan(advance, jnp.ones_like(unary[0]), jnp.exp(unary))[1].sum()


def kronecker() -> tuple[str, Callable, Callable]:
    """Two factors of 32 labels, beside their table."""

    def dense(a, b):
        return (a[:, None, :, None] + b[None, :, None, :]).reshape(1024, 1024)

    scores = normal(8, 100, 1024), normal(32, 32), normal(32, 32)
    factored = ours(lambda *tables: sj.KroneckerTransition(tables))
    return "Its table", gradient(factored, *scores), gradient(ours(dense), *scores)


def low_rank() -> tuple[str, Callable, Callable]:
    """16,384 labels at rank 64."""

    def by_hand(unary, left, right):
        left, right = jnp.exp(left), jnp.exp(right)
        return scaled_scan(lambda message: message @ left @ right, unary)

    scores = normal(8, 100, 16384), normal(16384, 64), normal(64, 16384)
    return "By hand", gradient(ours(sj.LowRankTransition), *scores), gradient(by_hand, *scores)


def sparse() -> tuple[str, Callable, Callable]:
    """1,024 labels, each with 32 successors at random."""
    successors = np.stack([RANDOM.permutation(1024)[:32] for _ in range(1024)])
    sources = np.arange(1024).repeat(32)

    def by_hand(unary, scores):
        weights = jnp.exp(scores)
        return scaled_scan(
            lambda x: jnp.zeros_like(x).at[successors].add(x[:, None] * weights), unary
        )

    listed = ours(lambda scores: sj.SparseTransition(sources, successors.ravel(), scores.ravel()))
    scores = normal(8, 100, 1024), normal(1024, 32)
    return "By hand", gradient(listed, *scores), gradient(by_hand, *scores)


def predecessors() -> tuple[str, Callable, Callable]:
    """1,024 labels with 32 predecessors each, which a scan by hand can gather."""
    sources = np.stack([RANDOM.permutation(1024)[:32] for _ in range(1024)])
    targets = np.arange(1024).repeat(32)

    def by_hand(unary, scores):
        weights = jnp.exp(scores)
        return scaled_scan(lambda message: (message[sources] * weights).sum(1), unary)

    listed = ours(lambda scores: sj.SparseTransition(sources.ravel(), targets, scores.ravel()))
    scores = normal(8, 100, 1024), normal(1024, 32)
    return "By hand", gradient(listed, *scores), gradient(by_hand, *scores)


@dataclass(frozen=True)
class FourMethods(sj.semirings.Semiring):
    """Log space, with no optional member."""

    def zero(self, dtype):
        return jnp.array(-jnp.inf, dtype)

    def one(self, dtype):
        return jnp.zeros((), dtype)

    def add(self, a, b):
        return jnp.logaddexp(a, b)

    def mul(self, a, b):
        return a + b


def semiring() -> tuple[str, Callable, Callable]:
    """The path sum at 64 labels under four methods, beside a scan with `logsumexp`."""
    unary, edges = normal(32, 128, 64), normal(64, 64)

    def by_hand(row, edges):
        def step(message, scores):
            return jax.nn.logsumexp(message[:, None] + edges, 0) + scores, None

        return jax.nn.logsumexp(jax.lax.scan(step, row[0], row[1:])[0])

    def four(row, edges):
        return sj.path_sum(sj.Chain(row, edges), FourMethods())

    calls = (
        functools.partial(jax.jit(jax.vmap(f, (0, None))), unary, edges) for f in (four, by_hand)
    )
    return "By hand", *calls


WORK = {each.__name__: each for each in (kronecker, low_rank, sparse, predecessors, semiring)}


def speeds(names: list[str]) -> Iterator[list[object]]:
    """Time each piece of work beside its peer."""

    def agree(answers: dict) -> None:
        pairs = zip(*map(jax.tree.leaves, answers.values()), strict=True)
        for found, wanted in pairs:
            np.testing.assert_allclose(found, wanted, 1e-3, 1e-4)

    for name in names:
        peer, own, theirs = WORK[name]()
        found = compare({"seqjax": own, peer: theirs}, agree, rounds=3, memory=False).values()
        first, second = (1e3 * each.seconds for each in found)
        yield [name, first, peer, second, f"{second / first:.2f}×"]


def memory() -> Iterator[list[object]]:
    """Count XLA's scratch numbers for each position and state of a gradient."""

    def trigram(unary, pairs, triples):
        return sj.log_partition(structures.HigherOrder(sj.Chain(unary, pairs), [triples]))

    calls = {
        "sparse": (sparse()[1], 8 * 100 * 1024),
        "A trigram CRF with 45 tags": (
            gradient(trigram, normal(32, 128, 45), normal(45, 45), normal(45, 45, 45)),
            32 * 128 * (45 + 45**2),
        ),
    }
    for name, (call, places) in calls.items():
        size = call.func.memory_analysis().temp_size_in_bytes
        yield [name, size / 1e6, size / 4 / places]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=WORK, default=list(WORK), help="time just these"
    )
    describe_machine()
    table(
        "Speed", ["Work", "seqjax, ms", "Peer", "ms", "Speed-up"], speeds(parser.parse_args().only)
    )
    table("Memory", ["Work", "MB", "Numbers for each position and state"], memory())
