"""Hidden-state CRFs: sub-states under each position's label, or under one label for them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import chain as chains
from seqjax.arrays import as_array
from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain, check_labels
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Element, Stack, take
from seqjax.semirings.logspace import logsumexp, peak, softmax
from seqjax.structures.base import Reducible, Structure, draw


class HiddenPath(NamedTuple):
    """The labels, the hidden state at each position, and the unnormalised score of the two."""

    labels: Int[Array, "..."]
    states: Int[Array, "*batch time"]
    score: Float[Array, "*batch"]


@dataclass(frozen=True, eq=False)
class HiddenStates(Reducible):
    """A chain over K×S hidden states, in which state s belongs to label `s // S`.

    `viterbi` finds the best labels and states together. To find the best labels with the states
    summed out is NP-hard; the largest `marginals` are the usual stand-in.

    >>> from seqjax import structures
    >>> chain = Chain(jnp.log(jnp.array([[1.0, 2.0, 3.0, 2.0]])), jnp.zeros((4, 4)))
    >>> structures.marginals(HiddenStates(chain, 2)).round(4).tolist()
    [[0.375, 0.625]]
    """

    chain: Chain
    num_labels: int = field(metadata={"static": True})

    def _checked(self) -> Batch:
        chain, ranks, timed, cost = check_chain(self.chain)
        count, size = self.num_labels, chain.unary.shape[-1]
        if not isinstance(count, int | np.integer) or count < 1 or size % count:
            raise ValueError(
                f"num_labels is {count!r} but unary has {size} states; pass a number that divides "
                "it, and ban the states that a label does not need"
            )
        return Batch(
            HiddenStates(chain, count), HiddenStates(ranks, count), HiddenStates(timed, count), cost
        )

    @property
    def _num_labels(self) -> int:
        return self.num_labels

    def _reduced(self, semiring: Semiring) -> Chain:
        return self.chain  # scores are `Log`'s elements, and no other semiring comes here

    def _path_sum(self, semiring: Semiring) -> Element:
        return chains.path_sum(self.chain, semiring)

    def _owners(self) -> Int[Array, " states"]:
        size = self.chain.unary.shape[-1]
        return jnp.arange(size, dtype=jnp.int32) // (size // self.num_labels)

    def _outcome(self, path: Path) -> HiddenPath:
        return HiddenPath(self._labels(path.labels), *path)


@dataclass(frozen=True, eq=False)
class HiddenClass(Structure):
    """One label for a whole sequence: label k scores `chains[k]`, summed over its hidden paths.

    The chains have one shape. Labels have no axis of time, and `marginals` are `[..., K]`.

    >>> from seqjax import structures
    >>> steady, restless = (Chain(jnp.eye(2), table) for table in (jnp.eye(2), 1 - jnp.eye(2)))
    >>> int(structures.marginals(HiddenClass([steady, restless])).argmax())
    1
    """

    chains: Sequence[Chain]

    def _checked(self) -> Batch:
        if isinstance(self.chains, Chain) or not len(self.chains):
            raise TypeError("chains must be a list, with a Chain for each label")
        values, ranks, timed, costs = zip(*map(check_chain, self.chains), strict=True)
        shapes = [jax.tree.map(jnp.shape, chain) for chain in values]
        for label, shape in enumerate(shapes):
            if str(shape) != str(shapes[0]):
                raise ValueError(
                    f"chains[{label}] has shapes {shape} but chains[0] has {shapes[0]}; give them "
                    "one shape, and ban the states that a label does not need"
                )
        return Batch(HiddenClass(values), HiddenClass(ranks), HiddenClass(timed), sum(costs))

    def _checked_labels(self, labels: Any) -> Batch:
        shape = (*self._checked().shape, 1, len(self.chains))
        like = Batch(Chain(jax.ShapeDtypeStruct(shape, float), None), Chain(2, None))
        return Batch(check_labels(as_array(labels)[..., None], like).value[..., 0], 0)

    def _path_sum(self, semiring: Semiring) -> Element:
        return semiring.sum(self._each(lambda chain: chains.path_sum(chain, semiring)))

    def _log_partition(self) -> Array:
        return logsumexp(self._each(chains.log_partition))

    def _marginals(self) -> Float[Array, " labels"]:
        return softmax(self._each(chains.log_partition))

    def _viterbi(self) -> HiddenPath:
        paths = self._each(chains.viterbi)
        return _chosen(paths, paths.score.argmax())

    def _sample(self, key: PRNGKeyArray) -> HiddenPath:
        choose, walk = jax.random.split(key)
        label = jax.random.categorical(choose, self._each(chains.log_partition))
        return _chosen(self._each(lambda chain: draw(walk, chain)), label)

    def _loss(self, labels: Int[Array, ""]) -> Array:
        scores = self._each(chains.log_partition)
        scores -= peak(scores)
        own = scores[labels]
        loss = jnp.where(own == -jnp.inf, jnp.inf, logsumexp(scores) - own)
        return jnp.where((labels >= 0) & (labels < len(scores)), loss, jnp.nan)

    def _each(self, query: Callable[[Chain], Any]) -> Stack:
        return jax.vmap(query)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *self.chains))


def _chosen(paths: Path, label: Int[Array, ""]) -> HiddenPath:
    states, score = take(paths, label)
    return HiddenPath(jnp.where(score > -jnp.inf, label, -1), states, score)
