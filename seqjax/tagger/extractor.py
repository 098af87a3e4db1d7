"""What an extractor is: a function from sentences to the named features of each token."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from seqjax.data.tokens import Column


class Spill(NamedTuple):
    """The features that did not fit in their token's slots, in order of token."""

    tokens: Int[np.ndarray, " spilt"]
    ids: Int[np.ndarray, " spilt"]
    values: Float[np.ndarray, " spilt"]

    @classmethod
    def joined(cls, parts: Iterable[Self | None]) -> Self | None:
        """Merge some, and drop their empty entries. Return None if nothing is left."""
        given = [part for part in parts if part is not None]
        if not given:
            return None
        tokens, ids, values = map(np.concatenate, zip(*given, strict=True))
        order = np.flatnonzero(ids >= 0)[np.argsort(tokens[ids >= 0], kind="stable")]
        return cls(tokens[order], ids[order], values[order]) if len(order) else None


def num_slots(sizes: Int[np.ndarray, " tokens"]) -> int:
    """Return the slots for tokens with so many features: enough for all, but for far outliers."""
    most = int(sizes.max(initial=0))
    if most <= 8 + 2 * sizes.min(initial=most):
        return most
    usual = int(np.quantile(sizes, 63 / 64, method="higher"))
    return most if most <= 8 + 2 * usual else usual


class Table(NamedTuple):
    """The features of each token, as places in `names`, which may repeat; -1 is an empty slot."""

    names: list[str]
    places: Int[np.ndarray, "tokens slots"]
    values: Float[np.ndarray, "tokens slots"] | None = None
    spill: Spill | None = None

    @classmethod
    def of(cls, slots: Iterable[Column], live: Bool[np.ndarray, " tokens"]) -> "Table":
        """Give each column a slot. The columns hold the `live` tokens only."""
        names: list[str] = []
        rows = []
        for strings, codes in slots:
            rows.append((codes + len(names)).astype(np.int32))
            names += strings.tolist()
        places = np.full((len(live), len(rows)), -1, np.int32)
        if rows:
            places[live] = np.array(rows).T
        return cls(names, places)

    @classmethod
    def empty(cls, num_tokens: int) -> "Table":
        return cls([], np.empty((num_tokens, 0), np.int32))


class Extractor(Protocol):
    """Turns tokens into features, each of which is identified by its string alone."""

    @property
    def transition(self) -> bool:
        """Whether every edge shares one weight per label pair, besides its edge features."""

    def extract(self, sentences: Sequence[Sequence[Any]], first: int) -> tuple[Table, Table]:
        """Return the state and edge features of the tokens, laid end to end.

        Row t of the second table describes the edge into token t. `first` is the number that an
        error gives to the first sentence.
        """

    def settings(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild this extractor, fit for JSON."""
