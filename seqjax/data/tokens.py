"""Columns of tokens held as integers, so that each distinct feature's string is built once."""

import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

_FEW_TOKENS = 64  # below this, building duplicate strings costs less than finding the duplicates


class SentenceError(ValueError):
    """A fault in one sentence, which a caller that knows its file and line can report better."""

    def __init__(self, number: int, fault: str) -> None:
        super().__init__(number, fault)
        self.number, self.fault = number, fault

    def __str__(self) -> str:
        return f"sentence {self.number} {self.fault}"


class Column(NamedTuple):
    """A string for each token, `strings[codes]`. Two codes may stand for equal strings."""

    strings: Shaped[np.ndarray, " distinct"]
    codes: Int[np.ndarray, " tokens"]

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Column":
        index = dict(zip(dict.fromkeys(cells), itertools.count()))
        return cls(_objects(index), np.fromiter(map(index.__getitem__, cells), np.int64))

    def map(self, function: Callable[[str], str]) -> "Column":
        """Apply a function to each token's string, calling it once per distinct string."""
        strings, codes = Column.of([function(string) for string in self.strings])
        return Column(strings, codes[self.codes])

    def take(self, tokens: Bool[np.ndarray, " tokens"]) -> "Column":
        """Keep only the chosen tokens."""
        return Column(self.strings, self.codes[tokens])


class Positions(NamedTuple):
    """How many tokens of its own sentence lie before and after each token."""

    before: Int[np.ndarray, " tokens"]
    after: Int[np.ndarray, " tokens"]

    @classmethod
    def of(cls, lengths: Int[np.ndarray, " sentences"]) -> "Positions":
        stops, tokens = np.cumsum(lengths), np.arange(lengths.sum())
        return cls(tokens - (stops - lengths).repeat(lengths), stops.repeat(lengths) - 1 - tokens)

    def shift(self, column: Column, offset: int) -> Column:
        """Read `offset` rows ahead. Rows off the sentence read `_B-1`, `_B+1`, … as in CRF++."""
        if offset == 0:
            return column
        room, sign = (self.after, "+") if offset > 0 else (self.before, "-")
        beyond = abs(offset) - room
        markers = _objects(f"_B{sign}{n + 1}" for n in range(abs(offset)))
        shifted = column.codes.take(np.arange(len(room)) + offset, mode="clip")
        codes = np.where(beyond > 0, beyond + (len(column.strings) - 1), shifted)
        return Column(np.concatenate([column.strings, markers]), codes)


def join(prefix: str, *parts: Column | str) -> Column:
    """Concatenate columns and literal text, token by token. At least one part is a column.

    >>> words, tags = Column.of(["a", "b", "a"]), Column.of(["X", "Y", "X"])
    >>> joined = join("U:", words, "/", tags)
    >>> joined.strings[joined.codes].tolist()
    ['U:a/X', 'U:b/Y', 'U:a/X']
    """
    examples, codes = _distinct([part for part in parts if isinstance(part, Column)])
    strings = np.full(len(examples), _objects([prefix]))
    for part in parts:
        if isinstance(part, Column):
            strings += part.strings[part.codes[examples]]
        elif part:
            strings += _objects([part])
    return Column(strings, codes)


def _distinct(columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
    """Return one token with each combination of codes, and each token's combination."""
    tokens = np.arange(len(columns[0].codes))
    if len(tokens) < _FEW_TOKENS:
        return tokens, tokens
    keys, size = np.zeros_like(tokens), 1
    for column in columns:
        if size * len(column.strings) >= 2**63:
            keys, size = _renumber(keys, size)
        keys, size = keys * len(column.strings) + column.codes, size * len(column.strings)
    keys, size = _renumber(keys, size)
    examples = np.empty(size, np.int64)
    examples[keys] = tokens
    return examples, keys


def _renumber(keys: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    """Number the distinct keys, all below `size`, from 0; and say how many there are."""
    if size > 4 * len(keys):
        distinct, keys = np.unique(keys, return_inverse=True)
        return keys, len(distinct)
    ranks = np.cumsum(np.bincount(keys) > 0)  # a table is quicker than a sort
    return ranks[keys] - 1, int(ranks[-1])


def _objects(strings: Iterable[str]) -> np.ndarray:
    return np.fromiter(strings, object)


def lengths_of(sentences: Sequence[Sequence[Any]]) -> Int[np.ndarray, " sentences"]:
    """Return the number of tokens in each sentence."""
    return np.fromiter(map(len, sentences), np.int32)


def as_sentence(given: Any) -> Any:
    """Return a pandas series or frame as a list of its rows, and anything else as it is."""
    return given.to_numpy().tolist() if hasattr(given, "to_numpy") else given


def of_one_width(sentences: Iterable[Any]) -> Iterator[Any]:
    """Yield each sentence. Refuse a token with more columns than the first token of the corpus."""
    width = 0
    for number, sentence in enumerate(sentences):
        if isinstance(sentence, Sequence | np.ndarray) and len(sentence):
            widths = [len(x) if isinstance(x, list | tuple | np.ndarray) else 1 for x in sentence]
            if max(widths) > (width := width or widths[0]):
                fault = f"has a token of {max(widths)} columns, where the first has {width}"
                raise SentenceError(number, f"{fault}; give every token the same columns")
        yield sentence


def in_form(form: Any, sentence: Any) -> Any:
    """Put a sentence's cells in a Unicode normal form. Return the same object if none changes."""
    if not isinstance(sentence, list | tuple | np.ndarray):
        return sentence
    try:
        text = "\n".join([x if isinstance(x, str) else "\n".join(x) for x in sentence])
    except TypeError:  # a cell is not a string, which the code that reads the cells will report
        return sentence
    if unicodedata.is_normalized(form, text):
        return sentence
    normal = functools.partial(unicodedata.normalize, form)
    return [normal(x) if isinstance(x, str) else list(map(normal, x)) for x in sentence]


def read_column(
    sentences: Sequence[Sequence[Any]], index: int, *, first: int, reader: str
) -> Column:
    """Return one cell of each token, which is a row of strings or else just the word.

    `reader` says who wants the column, for the error if a token lacks it.
    """
    cells: list[str] = []
    for number, sentence in enumerate(sentences, first):
        try:
            cells += [((row,) if isinstance(row, str) else row)[index] for row in sentence]
        except IndexError:
            raise ValueError(
                f"{reader} reads column {index} (counting from 0), "
                f"which a token of sentence {number} does not have"
            ) from None
        except (KeyError, TypeError):
            raise _not_text(number) from None
    try:
        column = Column.of(cells)
        if all(isinstance(string, str) for string in column.strings):
            return column
    except TypeError:
        pass
    token = next(t for t, cell in enumerate(cells) if not isinstance(cell, str))
    raise _not_text(first + int(np.cumsum(lengths_of(sentences)).searchsorted(token, "right")))


def _not_text(number: int) -> ValueError:
    return ValueError(f"sentence {number} has a token that is not a string or a row of strings")
