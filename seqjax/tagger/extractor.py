"""What an extractor is: a function from sentences to the named features of each token."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Bool

from seqjax.data.tokens import Column, Positions
from seqjax.tagger.encoded import Encoded


class Extracted(NamedTuple):
    """Sentences whose ids index `state_names` and `edge_names`. A name may repeat in a list."""

    encoded: Encoded
    state_names: list[str]
    edge_names: list[str]

    @classmethod
    def of(cls, lengths: np.ndarray, state: Iterable[Column], edge: Iterable[Column] = ()) -> Self:
        """Give each column a slot. An edge column has no entry for a sentence's first token."""
        entered = Positions.of(lengths).before > 0
        state_names, ids = _slots(state, np.ones_like(entered))
        edge_names, edge_ids = _slots(edge, entered)
        return cls(Encoded(lengths, ids, None, edge_ids), state_names, edge_names)


def _slots(columns: Iterable[Column], live: Bool[np.ndarray, " tokens"]) -> tuple[list[str], Any]:
    names: list[str] = []
    rows = []
    for strings, codes in columns:
        rows.append((codes + len(names)).astype(np.int32))
        names += strings.tolist()
    places = np.full((len(live), len(rows)), -1, np.int32)
    if rows:
        places[live] = np.array(rows).T
    return names, places


class Extractor(Protocol):
    """Turns tokens into features, each of which is identified by its string alone."""

    @property
    def transition(self) -> bool:
        """Whether every edge shares one weight per label pair, besides its edge features."""

    def extract(self, sentences: Sequence[Sequence[Any]], first: int) -> Extracted:
        """Return the state and edge features of the tokens, laid end to end.

        `first` is the number that an error gives to the first sentence.
        """

    def settings(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild this extractor, fit for JSON."""
