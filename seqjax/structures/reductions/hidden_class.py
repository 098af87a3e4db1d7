"""A hidden-state CRF with one label for a whole sequence.

The commonest queries run each label's chain alone. The rest use one chain of T + 1 positions, whose
first chooses the label. There each label has its S states, S more in which to wait at a position
that it masks, and one in which to wait for its first live position.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax import chain as chains
from seqjax.chain import Chain, Path, SparseTransition
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain, check_labels
from seqjax.chain.queries.decoding import draw
from seqjax.chain.structure import Structure
from seqjax.chain.trellis import lift_chain
from seqjax.runtime.arrays import as_array
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, float_dtype, repeat, select, stacked, take
from seqjax.semirings.logspace import logsumexp, nan_unless, peak, softmax
from seqjax.storage.pickles import pickled_as
from seqjax.structures.queries import crf_loss
from seqjax.structures.reductions.hidden import HiddenPath
from seqjax.structures.reductions.stacks import edges_of, flat, listed


@pickled_as("structures.HiddenClass")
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

    marginals_have_time = False

    @property
    def state_labels(self) -> Int[np.ndarray, " states"]:
        return np.arange(len(self.chains)).repeat(2 * self._num_states + 1)

    def from_path(self, path: Path) -> HiddenPath:
        label, own = super().from_path(path).labels[..., 0], path.labels[..., 1:]
        own = jnp.where(own < 0, -1, own % (2 * self._num_states + 1))
        return HiddenPath(label, jnp.where(own < self._num_states, own, -1), path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Array:
        return super().from_marginals(marginals[..., 0, :])

    @property
    def _num_states(self) -> int:
        return np.shape(self.chains[0].unary)[-1]

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        if isinstance(self.chains, Chain) or not len(self.chains):
            raise TypeError("chains must be a list, with a Chain for each label")
        checked = [check_chain(chain, elements_of=elements_of) for chain in self.chains]
        values, ranks, timed, costs, _ = zip(*checked, strict=True)
        shapes = [jax.tree.map(jnp.shape, chain) for chain in values]
        for label, shape in enumerate(shapes):
            if str(shape) != str(shapes[0]):
                raise ValueError(
                    f"chains[{label}] has shapes {shape} but chains[0] has {shapes[0]}; give them "
                    "one shape, and ban the states that a label does not need"
                )
        return Batch(HiddenClass(values), HiddenClass(ranks), HiddenClass(timed), sum(costs))

    def check_labels(self, labels: Any) -> Batch:
        shape = (*self.to_batch().shape, 1, len(self.chains))
        like = Batch(Chain(jax.ShapeDtypeStruct(shape, float), None), Chain(2, None))
        return Batch(check_labels(as_array(labels)[..., None], like).value[..., 0], 0)

    def agreeing_states(self, labels: Array, chain: Chain) -> Bool[Array, "*batch time states"]:
        every = jnp.broadcast_to(labels[..., None], (*labels.shape, chain.unary.shape[-2]))
        return super().agreeing_states(every, chain)

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        parts = [_with_waits(semiring, chain, lifted) for chain in self.chains]
        unary, start, end = (
            jax.tree.map(lambda *leaves, axis=axis: jnp.concatenate(leaves, axis), *fields)
            for *fields, axis in zip(
                *((p.unary, p.start, p.end) for p in parts), (1, 0, 0), strict=True
            )
        )
        edges, size = parts[0].transition, jax.tree.leaves(parts[0].start)[0].shape[0]
        varying = jax.tree.leaves(edges.scores)[0].ndim == jax.tree.leaves(unary)[0].ndim
        scores = jax.tree.map(
            lambda *leaves: jnp.concatenate(leaves, int(varying)),
            *(part.transition.scores for part in parts),
        )
        firsts = size * np.arange(len(parts))[:, None]
        ends = (firsts + edges.sources).ravel(), (firsts + edges.targets).ravel()
        return Chain(unary, SparseTransition(*ends, scores), start, end)

    def answer_directly(self, query: Any, *arguments: Any, **options: Any) -> Any:
        if query is chains.path_sum:
            return options["semiring"].sum(
                stacked(*(query(each, **options) for each in self.chains))
            )
        if query is chains.log_partition:
            return logsumexp(self._each(query, **options))
        if query is chains.marginals and "semiring" not in options:
            return softmax(self._each(chains.log_partition, **options))
        if query is chains.viterbi:
            paths = self._each(query, **options)
            return _chosen(paths, paths.score.argmax())
        if query is chains.sample:
            choose, walk = jax.random.split(*arguments)
            label = jax.random.categorical(choose, self._each(chains.log_partition, **options))
            return _chosen(self._each(lambda chain: draw(walk, chain, **options)), label)
        return self._loss(*arguments) if query is crf_loss else None

    def _loss(self, labels: Int[Array, ""]) -> Array:
        scores = self._each(chains.log_partition)
        scores -= peak(scores)
        own = scores[labels]
        loss = jnp.where(own == -jnp.inf, jnp.inf, logsumexp(scores) - own)
        return nan_unless((labels >= 0) & (labels < len(scores)), loss)

    def _each(self, query: Callable[..., Any], **options: Any) -> Stack:
        return jax.vmap(lambda chain: query(chain, **options))(stacked(*self.chains))


def _with_waits(semiring: Semiring, chain: Chain, lifted: bool) -> Chain:
    """Return one label's part of the whole chain, which has no mask."""
    chain = check_chain(chain, elements_of=semiring if lifted else None, dense=True).value
    own = lift_chain(semiring, chain, lifted)
    one, zero = (make(float_dtype(own.unary)) for make in (semiring.one, semiring.zero))
    size, live = own.num_labels, jnp.append(False, own.live)
    scored = select(live, concatenate(repeat(zero, 1, size), own.unary), zero)
    idle = select(~live, repeat(one, own.length + 1, size + 1), zero)

    states, table = np.arange(size), edges_of(own)
    if own.varying:  # `listed` drops the edge into the first position
        table = concatenate(repeat(one, 1, size, size), table)
    waiting, unborn = states + size, np.array([2 * size])
    edges = [
        (states[:, None], states, flat(table, 1, 2)),
        (waiting[:, None], states, flat(table, 1, 2)),
        (unborn, states, repeat(own.start, 1)),
        (
            np.r_[states, waiting, unborn],
            np.r_[waiting, waiting, unborn],
            repeat(one, 1, 2 * size + 1),
        ),
    ]
    return Chain(
        jax.tree.map(lambda *leaves: jnp.concatenate(leaves, 1), scored, idle),
        listed(edges, own.varying),
        concatenate(repeat(zero, 2 * size), repeat(one, 1)),
        concatenate(own.end, own.end, repeat(one, 1)),
    )


def _chosen(paths: Path, label: Int[Array, ""]) -> HiddenPath:
    states, score = take(paths, label)
    return HiddenPath(jnp.where(score > -jnp.inf, label, -1), states, score)
