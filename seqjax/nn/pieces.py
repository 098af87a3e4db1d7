"""BERT's reader: words to pieces, and long sentences to overlapping windows."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from seqjax import storage
from seqjax.batching.lanes import Lanes
from seqjax.batching.shapes import round_up
from seqjax.data.tokens import lengths_of, read_column
from seqjax.nn.encoder import Text


def optional(name: str) -> Any:
    """Import one of the packages of the `bert` extra."""
    remedy = "run: pip install huggingface-hub 'tokenizers<1'"
    try:
        module = import_module(name)
    except ImportError:
        raise ImportError(f"BERT models need {name}; {remedy}") from None
    if name == "tokenizers" and not module.__version__.startswith("0."):
        raise ImportError(f"BERT models need tokenizers 0.x, not {module.__version__}; {remedy}")
    return module


class Pieces(NamedTuple):
    """BERT's inputs: windows packed into rows, and where each word's first piece lies."""

    ids: Int[np.ndarray, "rows pieces"]
    positions: Int[np.ndarray, "rows pieces"]  # within the window
    windows: Int[np.ndarray, "rows pieces"]  # pieces attend to those with the same number
    first: Int[np.ndarray, "lanes time"]  # an index into the flattened rows


class _Windows(NamedTuple):
    """One sentence's windows, and the window and position of each word's first piece."""

    ids: Int[np.ndarray, "windows pieces"]
    window: Int[np.ndarray, " words"]
    position: Int[np.ndarray, " words"]


@storage.register("nn.Splitter")
@dataclass(frozen=True, eq=False, repr=False)
class Splitter:
    """A tokenizer, used on one word at a time.

    Attributes:
        description: The tokenizer's JSON.
        opening: The piece that starts a window.
        closing: The piece that ends one.
        unknown: The piece for a word that yields none.
        window: The most pieces in a window, those two included.
    """

    description: UInt8[np.ndarray, " bytes"]
    opening: int
    closing: int
    unknown: int
    window: int

    num_columns = 1

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The `tokenizers.Tokenizer`."""
        try:
            tokenizer = optional("tokenizers").Tokenizer.from_buffer(self.description.tobytes())
        except ValueError as error:
            raise ValueError(f"the model's tokenizer is damaged ({error})") from None
        tokenizer.encode_special_tokens = True  # the word `[SEP]` is text, not a separator
        return tokenizer

    @functools.cached_property
    def _special(self) -> set[int]:
        added = self.tokenizer.get_added_tokens_decoder().items()
        return {self.opening, self.closing, *(n for n, token in added if token.special)} - {
            self.unknown
        }

    def read(self, sentences: Sequence[Sequence[Any]]) -> Text:
        """Split each distinct word once."""
        words, lengths = read_column(sentences, 0, first=0, reader="BERT"), lengths_of(sentences)
        forms = [[word.encode("utf-8", "replace").decode()] for word in words.strings]
        encode = functools.partial(
            self.tokenizer.encode_batch, is_pretokenized=True, add_special_tokens=False
        )
        by_form = [each.ids or [self.unknown] for each in encode(forms)]
        for number, ids in enumerate(by_form):
            if not self._special.isdisjoint(ids):  # XLM-R's own vocabulary has `<s>` as a piece
                by_form[number] = encode([re.findall(r"\w+|.", forms[number][0])])[0].ids
        pieces = map(by_form.__getitem__, words.codes.tolist())
        content = [self._windows(list(itertools.islice(pieces, n))) for n in lengths.tolist()]
        return Text(lengths, np.array([each.ids.size for each in content], int), content)

    def lay(self, text: Text, lanes: Lanes, room: int) -> Pieces:
        """Give each lane a row of pieces; or several, if it has more room than a window."""
        width, row = min(room, self.window), -1
        first, placed = np.zeros(lanes.rows.shape, np.int32), []
        for lane, owners in enumerate(np.where(lanes.mask, lanes.owners, -1)):
            row, used = row + 1, 0
            for number in np.unique(owners[owners >= 0]):
                sentence, starts = text.content[number], []
                for window in sentence.ids:
                    if used + len(window) > width:
                        row, used = row + 1, 0
                    starts.append(row * width + used)
                    placed.append((starts[-1], window))
                    used += len(window)
                first[lane, owners == number] = np.take(starts, sentence.window) + sentence.position
        height = len(first) * round_up(-(-(row + 1) // max(len(first), 1)))
        fields = np.zeros((3, height * width), np.int32)
        for count, (start, window) in enumerate(placed, 1):
            values = np.broadcast_arrays(window, np.arange(len(window)), count)
            fields[:, start : start + len(window)] = values
        ids, positions, windows = fields.reshape(3, height, width)
        return Pieces(ids, positions, windows, first)

    def _windows(self, words: list[list[int]]) -> _Windows:
        """Overlap the windows by half, and read each word in the one where it is most central."""
        ids = np.fromiter(itertools.chain.from_iterable(words), np.int32)
        counts = np.fromiter(map(len, words), int)
        first, span = np.cumsum(counts) - counts, min(len(ids), self.window - 2)
        starts = np.array([*range(0, len(ids) - span, max(span // 2, 1)), len(ids) - span])
        middles = starts + (span - 1) / 2
        window = np.searchsorted((middles[:-1] + middles[1:]) / 2, first)
        rows = np.empty((len(starts), span + 2), np.int32)
        rows[:, 0], rows[:, -1] = self.opening, self.closing
        rows[:, 1:-1] = ids[starts[:, None] + np.arange(span)]
        return _Windows(rows, window, first - starts[window] + 1)
