"""Sentences as arrays of feature ids."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from seqjax.tagger.vocabulary import translate


class Spill(NamedTuple):
    """The features that did not fit in their token's slots, in order of token."""

    tokens: Int[np.ndarray, " spilt"]
    ids: Int[np.ndarray, " spilt"]
    values: Float[np.ndarray, " spilt"]

    @classmethod
    def joined(cls, parts: Iterable[Self | None]) -> Self | None:
        """Merge spills, and drop their empty entries. Return None if nothing is left."""
        given = [part for part in parts if part is not None]
        if not given:
            return None
        tokens, ids, values = map(np.concatenate, zip(*given, strict=True))
        order = np.flatnonzero(ids >= 0)[np.argsort(tokens[ids >= 0], kind="stable")]
        return cls(tokens[order], ids[order], values[order]) if len(order) else None


def num_slots(sizes: Int[np.ndarray, " tokens"]) -> int:
    """Choose the slots per token, given each token's feature count. Only far outliers spill."""
    most = int(sizes.max(initial=0))
    if most <= 8 + 2 * sizes.min(initial=most):
        return most
    usual = int(np.quantile(sizes, 63 / 64, method="higher"))
    return most if most <= 8 + 2 * usual else usual


class Encoded(NamedTuple):
    """The feature ids of some sentences, laid end to end; -1 is an empty slot.

    Attributes:
        lengths: The number of tokens in each sentence.
        ids: The state features of each token. One that appears twice counts twice.
        values: The value of each, or None if all are 1.
        edge_ids: The features of the edge into each token; none at the first of a sentence.
        spill: The further state features of the few tokens that have far more than the rest.
    """

    lengths: Int[np.ndarray, " sentences"]
    ids: Int[np.ndarray, "tokens slots"]
    values: Float[np.ndarray, "tokens slots"] | None
    edge_ids: Int[np.ndarray, "tokens edge_slots"]
    spill: Spill | None = None

    def translated(self, state: np.ndarray, edge: np.ndarray) -> Self:
        """Give each state and edge feature its new id."""
        spill = self.spill and self.spill._replace(ids=translate(self.spill.ids, state))
        ids, edge_ids = translate(self.ids, state), translate(self.edge_ids, edge)
        return self._replace(ids=ids, edge_ids=edge_ids, spill=Spill.joined([spill]))

    def compact(self) -> Self:
        """Move each token's features to its first slots, and drop the slots left empty."""
        ids, values = _compact(self.ids, self.values)
        return self._replace(ids=ids, values=values, edge_ids=_compact(self.edge_ids, None)[0])

    def listed(self, tokens: slice = np.s_[:]) -> Spill:
        """List the state features of a slice of tokens, counting tokens from the slice's start."""
        first, stop, _ = tokens.indices(len(self.ids))
        present = self.ids[tokens] >= 0
        rows, ids = np.nonzero(present)[0], self.ids[tokens][present]
        values = (
            np.ones(len(ids), np.float32) if self.values is None else self.values[tokens][present]
        )
        own = Spill(rows, ids, values)
        if self.spill is None:
            return own
        spilt = slice(*np.searchsorted(self.spill.tokens, [first, stop]))
        more = Spill(self.spill.tokens[spilt] - first, *(x[spilt] for x in self.spill[1:]))
        return Spill.joined([own, more]) or own

    def with_slots(self, slots: int | None = None) -> Self:
        """Give each token `slots` slots, and spill the rest. By default, leave nothing to spill."""
        tokens, ids, values = self.listed()
        places = np.arange(len(tokens)) - np.searchsorted(tokens, tokens)
        shape = len(self.ids), places.max(initial=-1) + 1 if slots is None else slots
        kept, table, amounts = places < shape[1], np.full(shape, -1, np.int32), np.zeros(shape, "f")
        table[tokens[kept], places[kept]], amounts[tokens[kept], places[kept]] = (
            ids[kept],
            values[kept],
        )
        spill = Spill.joined([Spill(tokens[~kept], ids[~kept], values[~kept])])
        return self._replace(
            ids=table, values=None if self.values is None else amounts, spill=spill
        )

    def take(self, sentences: Bool[np.ndarray, " sentences"]) -> Self:
        """Keep the chosen sentences."""
        kept, spill = sentences.repeat(self.lengths), self.spill
        if spill:
            ids = np.where(kept[spill.tokens], spill.ids, -1)
            spill = Spill.joined([Spill((kept.cumsum() - 1)[spill.tokens], ids, spill.values)])
        rows = (field if field is None else field[kept] for field in self[1:4])
        return type(self)._make([self.lengths[sentences], *rows, spill])


def concatenate(batches: Sequence[Encoded]) -> Encoded:
    """Join batches, which may have different numbers of slots."""
    if len(batches) == 1:
        return batches[0]
    if len({batch.ids.shape[1] for batch in batches}) > 1:  # a batch of outliers may be too wide
        slots = num_slots(np.concatenate([(batch.ids >= 0).sum(1) for batch in batches]))
        batches = [x.with_slots(slots) if x.ids.shape[1] > slots else x for x in batches]
    lengths, ids, values, edge_ids, spills = zip(*batches, strict=True)
    firsts = np.cumsum([0, *map(len, ids)])
    spill = Spill.joined(
        x and x._replace(tokens=x.tokens + n) for x, n in zip(spills, firsts, strict=False)
    )
    stacked = None
    if any(v is not None for v in values):
        pairs = zip(ids, values, strict=True)
        stacked = _stack([np.ones(i.shape, np.float32) if v is None else v for i, v in pairs], 0)
    return Encoded(np.concatenate(lengths), _stack(ids, -1), stacked, _stack(edge_ids, -1), spill)


def _stack(tables: Sequence[np.ndarray], fill: int) -> np.ndarray:
    slots = max(table.shape[1] for table in tables)
    return np.concatenate(
        [np.pad(t, ((0, 0), (0, slots - t.shape[1])), constant_values=fill) for t in tables]
    )


def _compact(ids: np.ndarray, values: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    slots = (ids >= 0).sum(1).max(initial=0)
    order = np.argsort(ids < 0, axis=1, kind="stable")[:, :slots]
    moved = None if values is None else np.take_along_axis(values, order, 1)
    return np.take_along_axis(ids, order, 1), moved
