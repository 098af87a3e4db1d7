"""Transitions as a user would write them, and the library's, each beside its table in float64."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

import seqjax as sj

BAN = -np.inf


@dataclass(frozen=True)
class Mine(sj.Transition):
    table: jax.Array

    def step(self, semiring, message):
        return semiring.vecmat(message, self.table)

    def transposed(self):
        return Mine(self.table.T)


@dataclass(frozen=True)
class Sticky(sj.Transition):
    """Stay, or jump to any label: two ways from a label to itself, of different degrees."""

    stay: jax.Array
    leave: jax.Array
    enter: jax.Array

    def step(self, semiring, message):
        times = jax.vmap(semiring.mul)
        jumping = semiring.sum(times(message, self.leave))
        jumped = jax.vmap(semiring.mul, (None, 0))(jumping, self.enter)
        return jax.vmap(semiring.add)(times(message, self.stay), jumped)

    def transposed(self):
        return Sticky(self.stay, self.enter, self.leave)


@dataclass(frozen=True)
class Shuffle(sj.Transition):
    """Label j follows `sources[j]`, or the label `by` places before that."""

    scores: jax.Array
    sources: jax.Array = field(metadata={"scores": False})
    by: int = 1

    unambiguous = True

    def step(self, semiring, message):
        def moved(n):
            own = jax.tree.map(lambda x: jnp.roll(x, n * self.by, 0)[self.sources], message)
            return jax.vmap(semiring.mul)(own, jax.tree.map(lambda x: x[n], self.scores))

        return jax.vmap(semiring.add)(moved(0), moved(1))

    def transposed(self):
        size = len(self.sources)
        rows = (self.sources[None] - self.by * jnp.arange(2)[:, None]) % size
        table = jnp.full((size, size), BAN, self.scores.dtype)
        return Mine(table.at[jnp.arange(size)[None], rows].set(self.scores))


def kronecker_table(*tables):
    total = np.zeros((1, 1))
    for table in tables:
        size = len(total) * len(table)
        total = (total[:, None, :, None] + np.float64(table)[None, :, None]).reshape(size, size)
    return total


def low_rank_table(left, right):
    return np.logaddexp.reduce(np.float64(left)[:, :, None] + right[None], 1)


def sticky_table(stay, leave, enter):
    return np.logaddexp(np.where(np.eye(len(stay)), stay, BAN), np.float64(leave)[:, None] + enter)


def shuffle_table(scores):
    size = scores.shape[1]
    table = np.full((size, size), BAN)
    for n in (0, 1):
        table[(order(size) - n) % size, np.arange(size)] = scores[n]
    return table


def order(size):
    return np.random.default_rng(0).permutation(size).astype(np.int32)


def kinds(a, b, rank):
    """By name, for a × b labels: the maker of a transition, its fields' shapes, and its table."""
    k = a * b
    return {
        "a user's table": (Mine, [(k, k)], np.float64),
        "a user's sum": (Sticky, [(k,)] * 3, sticky_table),
        "a user's indices": (lambda x: Shuffle(x, order(k)), [(2, k)], shuffle_table),
        "Kronecker": (lambda *x: sj.KroneckerTransition(x), [(a, a), (b, b)], kronecker_table),
        "low rank": (sj.LowRankTransition, [(k, rank), (rank, k)], low_rank_table),
    }


def drawn(kind, rng, scale=1.0, bans=0.15):
    """Return fields for one of the `kinds`."""
    fields = (scale * rng.standard_normal(shape) for shape in kind[1])
    return [np.float32(np.where(rng.random(x.shape) < bans, BAN, x)) for x in fields]
