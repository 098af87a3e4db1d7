"""Lists of names, matched against runs of tokens without regard to case."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from seqjax.data.text import split_unspaced
from seqjax.storage.pickles import pickled_as


@pickled_as("tagger.Gazetteer")
class Gazetteer:
    """A list of names. An entry is a string of words, or a sequence of tokens.

    >>> Gazetteer(["New York", "York"]).mark(["in", "new", "York"])
    ['', 'B', 'ES']
    >>> Gazetteer(["Washington, D.C."]).mark(["Washington", ",", "D.C."])
    ['B', 'I', 'E']
    """

    loose = unspaced = False  # the defaults for older pickles, which lack these attributes

    def __init__(
        self, entries: Iterable[str | Sequence[str]], *, loose: bool = True, unspaced: bool = True
    ) -> None:
        """With `loose`, neither Unicode's forms nor the spaces around punctuation matter.

        With `unspaced`, a name in a script such as Chinese matches however it is cut into tokens.
        """
        self.loose, self.unspaced = loose, unspaced
        texts = [entry if isinstance(entry, str) else " ".join(entry) for entry in entries]
        if row := next((text for text in texts if "\t" in text.strip()), None):
            raise ValueError(f"the gazetteer entry {row!r:.60} has a tab; give the name alone")
        self.entries = frozenset(map(self._normalise, texts)) - {""}
        self._prefixes = {
            " ".join(words[:stop])
            for words in map(str.split, self.entries)
            for stop in range(1, len(words) + 1)
        }

    def mark(self, tokens: Sequence[str]) -> list[str]:
        """Return the places (B, I, E, S) that each token has in the entries that cover it."""
        words = [self._normalise(token) for token in tokens]
        places: dict[int, set[str]] = {}
        for start, phrase in enumerate(words):
            stop = start + 1
            while phrase in self._prefixes:
                if phrase in self.entries:
                    marks = "S" if stop == start + 1 else "B" + "I" * (stop - start - 2) + "E"
                    for t, mark in enumerate(marks, start):
                        places.setdefault(t, set()).add(mark)
                if stop == len(words):
                    break
                phrase, stop = f"{phrase} {words[stop]}", stop + 1
        return ["".join(sorted(places[t])) if t in places else "" for t in range(len(words))]

    def _normalise(self, text: str) -> str:
        if not self.loose:
            return " ".join(text.casefold().split())
        folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
        words = re.findall(r"\w+|\S", folded.replace("’", "'"))
        return " ".join(itertools.chain(*map(split_unspaced, words)) if self.unspaced else words)
