"""Features that need no template, and assume nothing of the language or the script."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seqjax.data.tokens import Column, Positions, join, lengths_of, read_column
from seqjax.storage.pickles import pickled_as
from seqjax.tagger.extractor import Extracted
from seqjax.tagger.gazetteer import Gazetteer

LATEST = 3


@pickled_as("tagger.Builtin")
class Builtin:
    """The extractor for words, and for any further columns beside them.

    Saved models depend on the exact strings made here, so any change makes a new version.

    Args:
        num_columns: How many cells of each row to read; the first is the word.
        gazetteers: The entries of each name list, by the list's name.
        version: Which set of features.
    """

    transition = True
    version = 1  # the default for pickles of the first release, which store no version

    def __init__(
        self,
        *,
        num_columns: int = 1,
        gazetteers: Mapping[str, Iterable[str | Sequence[str]]] | None = None,
        version: int = LATEST,
    ) -> None:
        if version not in range(1, LATEST + 1):
            raise ValueError(f"there are no built-in features of version {version!r}")
        if num_columns < 1:
            raise ValueError("the built-in features need a column of words before the label")
        self.num_columns, self.version = num_columns, version
        self.gazetteers = {
            name: Gazetteer(names, loose=version > 1, unspaced=version > 2)
            for name, names in (gazetteers or {}).items()
        }

    def extract(self, sentences: Sequence[Sequence[Any]], first: int) -> Extracted:
        lengths = lengths_of(sentences)
        positions = Positions.of(lengths)
        word, *others = (
            read_column(sentences, index, first=first, reader="the model")
            for index in range(self.num_columns)
        )
        lower = word.map(str.lower)
        slots = itertools.chain(
            _word_features(word, lower, positions),
            _bags(lower, positions) if self.version == 1 else _spellings(word, lower, positions),
            *(_column_features(f"column{n}", c, lower, positions) for n, c in enumerate(others, 1)),
            self._gazetteer_features(word, lengths),
        )
        return Extracted.of(lengths, slots)

    def settings(self) -> dict[str, Any]:
        gazetteers = {name: sorted(names.entries) for name, names in self.gazetteers.items()}
        return {"num_columns": self.num_columns, "gazetteers": gazetteers, "version": self.version}

    def _gazetteer_features(self, word: Column, lengths: np.ndarray) -> Iterator[Column]:
        for name, gazetteer in self.gazetteers.items():
            sentences = np.split(word.strings[word.codes], np.cumsum(lengths)[:-1])
            marks = [mark or "O" for words in sentences for mark in gazetteer.mark(words.tolist())]
            yield join(f"gazetteer[{name}]=", Column.of(marks))


def _word_features(word: Column, lower: Column, positions: Positions) -> Iterator[Column]:
    at = positions.shift
    shape = word.map(_shape)
    suffixes = {n: lower.map(lambda w, n=n: w[-n:]) for n in range(1, 5)}  # type: ignore[misc]
    yield join("word=", word)
    yield join("lower=", lower)
    for n, suffix in suffixes.items():
        yield join(f"prefix{n}=", lower.map(lambda w, n=n: w[:n]))  # type: ignore[misc]
        yield join(f"suffix{n}=", suffix)
    yield join("shape=", shape)
    # A capital is less informative at the start of a sentence.
    opens = Column(np.array(["", ",first"], object), (positions.before == 0).astype(np.int64))
    yield join("case=", word.map(_case), opens)
    yield join("has=", word.map(_digits_and_hyphens))
    yield join("length=", word.map(lambda w: str(min(len(w), 12))))
    for offset in (-2, -1, 1, 2):
        yield join(f"lower[{offset:+}]=", at(lower, offset))
    for offset in (-1, 1):
        yield join(f"shape[{offset:+}]=", at(shape, offset))
        yield join(f"suffix2[{offset:+}]=", at(suffixes[2], offset))
    yield join("pair[-1]=", at(lower, -1), " ", lower)
    yield join("pair[+1]=", lower, " ", at(lower, 1))


def _bags(lower: Column, positions: Positions) -> Iterator[Column]:
    for offset in (-3, -2, -1, 1, 2, 3):
        yield join("before=" if offset < 0 else "after=", positions.shift(lower, offset))


def _spellings(word: Column, lower: Column, positions: Positions) -> Iterator[Column]:
    at, shape = positions.shift, word.map(_shape)
    yield join("bias", word.map(lambda _: ""))
    for n in (5, 6):
        yield join(f"suffix{n}=", lower.map(lambda w, n=n: w[-n:]))  # type: ignore[misc]
    yield join("shapes[-1]=", at(shape, -1), " ", shape)
    yield join("shapes[+1]=", shape, " ", at(shape, 1))
    for offset in (-2, 2):
        yield join(f"shape[{offset:+}]=", at(shape, offset))
    for n in range(1, 7):  # three characters that are neither a prefix nor a suffix
        yield join("inner=", lower.map(lambda w, n=n: w[n : n + 3] if n + 3 < len(w) else ""))  # type: ignore[misc]


def _column_features(
    name: str, column: Column, lower: Column, positions: Positions
) -> Iterator[Column]:
    before, after = positions.shift(column, -1), positions.shift(column, 1)
    yield join(f"{name}=", column)
    yield join(f"{name}+lower=", column, " ", lower)
    yield join(f"{name}[-1]=", before)
    yield join(f"{name}[+1]=", after)
    yield join(f"{name}.pair[-1]=", before, " ", column)
    yield join(f"{name}.pair[+1]=", column, " ", after)


def _shape(word: str) -> str:
    """Return the kind of each run of characters: `Xx-d` for Covid-19, `<CJK>` for 北京."""
    return "".join(kind for kind, _ in itertools.groupby(filter(None, map(_kind, word))))


@functools.cache
def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Lo":  # a letter without case: its script stands in
        return f"<{unicodedata.name(character, 'LETTER').split()[0]}>"
    if category[0] == "M" or category in ("Lm", "Cf"):  # belongs to the letter before it
        return ""
    kinds = {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "d", "Nl": "n", "No": "n", "So": "s", "Sc": "$"}
    return kinds.get(category, character)


def _case(word: str) -> str:
    if word.islower():
        return "lower"
    if word.isupper():
        return "upper"
    if word.istitle():
        return "title"
    return "none" if word.lower() == word.upper() else "mixed"


def _digits_and_hyphens(word: str) -> str:
    found = {
        "number": word.isnumeric(),
        "digit": any(map(str.isnumeric, word)),
        "hyphen": "Pd" in map(unicodedata.category, word),
    }
    return ",".join(name for name, present in found.items() if present) or "neither"
