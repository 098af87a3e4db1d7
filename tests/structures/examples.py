"""A batch of each structure, with ties, bans and masks, and a list of its outcomes."""

import functools
import itertools
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np

from seqjax import Chain, structures

MASKS = np.array(
    [list(map(int, m)) for m in ("11111", "11100", "10101", "01011", "00100", "00000")], bool
)
B, T = MASKS.shape


def scores(rng, *shape):
    return np.where(rng.random(shape) < 0.08, -np.inf, rng.integers(-2, 3, shape) / 2).astype("f")


def chain_of(rng, size, varying=False):
    edges = scores(rng, *[B, T - 1][: 2 * varying], size, size)
    unary = np.where(MASKS[..., None], scores(rng, B, T, size), np.nan)
    return Chain(unary, edges, scores(rng, size), scores(rng, size), MASKS)


def terms(
    chain, row, path, after_unary=lambda n: [], after_edge=lambda n: [], joins=lambda n: True
):
    """List a path's scores in the order that they multiply."""
    found = [chain.start[path[0]]] if path else []
    for n, (t, label) in enumerate(zip(np.flatnonzero(MASKS[row]), path, strict=True)):
        if n and joins(n):
            table = chain.transition[row, t - 1] if chain.transition.ndim > 2 else chain.transition
            found += [table[path[n - 1], label], *after_edge(n)]
        found += [chain.unary[row, t, label], *after_unary(n)]
    return found + [chain.end[label] for label in path[-1:]]


def paths(size, row):
    return itertools.product(range(size), repeat=int(MASKS[row].sum()))


def higher_order(rng, orders, varying=False):
    chain, tables = chain_of(rng, 2, varying), [scores(rng, *[2] * (n + 1)) for n in orders]

    def outcome(row, y):
        def runs(n):
            return [table[y[n + 1 - table.ndim : n + 1]] for table in tables if table.ndim <= n + 1]

        return (y,), terms(chain, row, y, after_edge=runs)

    listed = [[outcome(row, y) for y in paths(2, row)] for row in range(B)]
    return structures.HigherOrder(chain, tables), listed


def semi_markov(rng, longest, varying):
    chain, segment = chain_of(rng, 2, varying), scores(rng, *[B, T][: 2 * varying], longest, 2)
    if varying:
        room = np.where(MASKS, MASKS[:, ::-1].cumsum(1)[:, ::-1], 0)
        segment[np.arange(longest) >= room[..., None]] = np.nan

    def outcomes(row):
        live = np.flatnonzero(MASKS[row])
        for y, starts in itertools.product(paths(2, row), repeat=2):
            cuts = [*np.flatnonzero(starts), len(y)]
            spans = dict(itertools.pairwise(cuts))
            if cuts[0] or any(b - a > longest or len(set(y[a:b])) > 1 for a, b in spans.items()):
                continue
            own = {
                a: [(segment[row, live[a]] if varying else segment)[b - a - 1, y[a]]]
                for a, b in spans.items()
            }
            yield (
                (y, starts),
                terms(chain, row, y, lambda n, own=own: own.get(n, []), joins=starts.__getitem__),
            )

    return structures.SemiMarkov(chain, segment), [list(outcomes(row)) for row in range(B)]


def hidden_states(rng):
    chain = chain_of(rng, 4)
    return structures.HiddenStates(chain, 2), [
        [((tuple(s // 2 for s in path), path), terms(chain, row, path)) for path in paths(4, row)]
        for row in range(B)
    ]


def hidden_class(rng):
    chains = [chain_of(rng, 2), chain_of(rng, 2)]
    return structures.HiddenClass(chains), [
        [((k, path), terms(chains[k], row, path)) for k in range(2) for path in paths(2, row)]
        for row in range(B)
    ]


KINDS = {
    "second order": functools.partial(higher_order, orders=[2], varying=True),
    "third order": functools.partial(higher_order, orders=[3, 2]),
    "durations": functools.partial(semi_markov, longest=4, varying=False),
    "segments": functools.partial(semi_markov, longest=3, varying=True),
    "single positions": functools.partial(semi_markov, longest=1, varying=False),
    "hidden states": hidden_states,
    "hidden class": hidden_class,
}


@functools.cache
def example(kind):
    """Return a batch, and for each row the scores along each of its outcomes."""
    structure, listed = KINDS[kind](np.random.default_rng(1))
    return structure, [dict(outcomes) for outcomes in listed]


def probabilities(outcomes):
    weights = {name: np.exp(np.sum(factors, dtype=float)) for name, factors in outcomes.items()}
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items() if weight}, total


def name_of(path, row):
    return tuple(tuple(x[MASKS[row]].tolist()) if x.ndim else int(x) for x in path[:-1])


@dataclass(frozen=True)
class AtMost(structures.Structure):
    """Two labels, of which the second comes at most `limit` times. A state is (count, label)."""

    limit: int = field(metadata={"static": True})
    chain: Chain

    @property
    def state_labels(self):
        return np.tile([0, 1], self.limit + 1)

    def to_chain(self):
        labels, counts = self.state_labels, np.arange(self.limit + 1).repeat(2)
        follows = counts[:, None] + labels[None] == counts[None]
        edges = jnp.where(follows, self.chain.transition[labels][:, labels], -jnp.inf)
        start = np.where(counts == labels, 0, -np.inf)
        return Chain(self.chain.unary[..., labels], edges, start, mask=self.chain.mask)
