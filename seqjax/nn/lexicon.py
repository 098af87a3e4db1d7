"""The BiLSTM's reader: numbers for words, their spelling and characters, and other columns."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from seqjax import storage
from seqjax.batching import pooling
from seqjax.batching.lanes import Lanes
from seqjax.data.tokens import Column, lengths_of, of_one_width, read_column
from seqjax.data.vocabulary import Vocabulary, from_bytes, to_bytes
from seqjax.nn.encoder import Text
from seqjax.storage.pickles import pickled_as

# Saved models depend on these, and on the exact strings that `_normal` and `_spelling` make.
_CHARACTERS, _SPELLINGS = 16, 8
_UNKNOWN, _NO_CHARACTER = 0, 1


class Words(NamedTuple):
    """The BiLSTM's inputs. An id of 0 stands for whatever training did not see."""

    words: Int[np.ndarray, "lanes time"]
    spelling: Int[np.ndarray, "lanes time features"]
    characters: Int[np.ndarray, "lanes time characters"]
    columns: Int[np.ndarray, "lanes time columns"]
    vectors: Float[np.ndarray, "lanes time size"]
    mask: Bool[np.ndarray, "lanes time"]


@pickled_as("nn._Tables")
class _Tables(NamedTuple):
    words: Vocabulary
    spelling: Vocabulary
    characters: Vocabulary
    columns: Vocabulary
    pretrained: Vocabulary


@storage.register("nn.Lexicon")
@dataclass(frozen=True, eq=False, repr=False)
class Lexicon:
    """The strings that have embeddings.

    Attributes:
        strings: Each of the tables as JSON, most frequent first.
        vectors: The pretrained vectors. They are inputs, not weights, so they serve words that
            training never saw just as well, and a large table costs training nothing.
        num_columns: How many cells of each token are read; the first is the word.
        num_repeated: How many of the words training saw more than once.
    """

    strings: UInt8[np.ndarray, " bytes"]
    vectors: Float[np.ndarray, "pretrained size"]
    num_columns: int
    num_repeated: int

    @classmethod
    def of(
        cls,
        sentences: Sequence[Sequence[Any]],
        min_count: int,
        vectors: tuple[list[str], np.ndarray] | None,
    ) -> Self:
        """Collect the strings of a training corpus, from all processes."""
        token = next(itertools.chain.from_iterable(sentences), None)
        width = max(len(token), 1) if isinstance(token, list | tuple | np.ndarray) else 1
        width = pooling.largest(0 if token is None else width)
        if not width:
            raise ValueError("there is nothing to train on; give at least one token")
        word, *others = _columns(list(of_one_width(sentences)), width)
        words = _counted(map(_normal, word.strings[word.codes]))
        # A spelling that only one word has, or a character seen once, gets the id for unknown, so
        # that the unknown embedding is trained too.
        spelling = _counted(itertools.chain.from_iterable(map(_spelling, word.strings)))
        characters = _counted(itertools.chain.from_iterable(word.strings[word.codes]))
        cells = _counted(itertools.chain(*(c.strings[c.codes] for c in others)))
        names, table = vectors or ([], np.zeros((0, 0), np.float32))
        if table.any():
            table = table / np.float32(np.sqrt(np.square(table, dtype=float).mean()))
        tables = _common(words, min_count), _common(spelling, 2), _common(characters, 2)
        strings = to_bytes([*tables, _common(cells, 1), names])
        return cls(strings, table, width, len(_common(words, max(min_count, 2))))

    @functools.cached_property
    def tables(self) -> _Tables:
        """The decoded strings."""
        return _Tables(*map(Vocabulary, from_bytes(self.strings)))

    def read(self, sentences: Sequence[Sequence[Any]]) -> Text:
        """Number each distinct word once."""
        (word, *others), tables = _columns(sentences, self.num_columns), self.tables
        forms, lengths = word.strings.tolist(), lengths_of(sentences)
        spelling = tables.spelling.lookup([name for form in forms for name in _spelling(form)])
        characters = np.full((len(forms), _CHARACTERS), _NO_CHARACTER, np.int32)
        for row, form in zip(characters, forms, strict=True):
            ids = tables.characters.lookup(_ends(form))
            row[1 : len(ids) + 1] = np.where(ids < 0, _UNKNOWN, ids + 2)
        pretrained = tables.pretrained.lookup(forms)
        for fallback in str.lower, _normal:
            rows = tables.pretrained.lookup(list(map(fallback, forms)))
            pretrained = np.where(pretrained < 0, rows, pretrained)
        vectors = np.zeros((len(forms), self.vectors.shape[1]), np.float32)
        vectors[pretrained >= 0] = self.vectors[pretrained[pretrained >= 0]]
        cells = np.zeros((len(word.codes), len(others)), np.int32)
        for n, column in enumerate(others):
            cells[:, n] = tables.columns.lookup(column.strings.tolist())[column.codes] + 1
        words = tables.words.lookup(list(map(_normal, forms))) + 1
        by_form = words, spelling.reshape(-1, _SPELLINGS) + 1, characters, vectors
        return Text(lengths, lengths + 1, (word.codes, by_form, cells))

    def lay(self, text: Text, lanes: Lanes, room: int) -> Words:
        """Return the BiLSTM's inputs for each position of the lanes."""
        codes, by_form, cells = text.content
        forms = lanes._replace(rows=lanes.lay(codes, -1))
        words, spelling, characters, vectors = (forms.lay(table, 0) for table in by_form)
        return Words(words, spelling, characters, lanes.lay(cells, 0), vectors, lanes.mask)


def _columns(sentences: Sequence[Sequence[Any]], count: int) -> list[Column]:
    """Return the words, and the other cells with their column's number in front."""
    found = [read_column(sentences, n, first=0, reader="the model") for n in range(count)]
    return [found[0], *(c.map(f"{n}=".__add__) for n, c in enumerate(found[1:], 1))]


def _counted(names: Iterable[str]) -> Counter[str]:
    return pooling.counts(Counter(names))


def _common(counts: Counter[str], least: int) -> list[str]:
    return [name for name, count in counts.most_common() if count >= least]


def _normal(word: str) -> str:
    return re.sub(r"\d", "0", word.lower())


def _spelling(word: str) -> Iterable[str]:
    shape = "".join(kind for kind, _ in itertools.groupby(map(unicodedata.category, word)))
    normal = _normal(word)
    prefixes = (f"prefix{n}={normal[:n]}" for n in (1, 2, 3))
    return f"shape={shape}", *prefixes, *(f"suffix{n}={normal[-n:]}" for n in (1, 2, 3, 4))


def _ends(word: str) -> str:
    """Drop the middle of a long word, so that a blank fits on either side."""
    half = _CHARACTERS // 2 - 1
    return word if len(word) <= 2 * half else word[:half] + word[-half:]
