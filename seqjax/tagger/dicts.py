"""Features that the caller has worked out, in the forms that sklearn-crfsuite accepts."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqjax.crf.entries import ranges
from seqjax.data.tokens import lengths_of
from seqjax.storage.pickles import pickled_as
from seqjax.tagger.encoded import Encoded, Spill, num_slots
from seqjax.tagger.extractor import Extracted

_LARGEST = float(np.finfo(np.float32).max)
_NUMBERS = (float, int, np.bool_, numbers.Real)


@pickled_as("tagger.Dicts")
class Dicts:
    """The extractor for tokens that are feature dicts, or lists of feature names.

    | Entry | Feature | Value |
    | --- | --- | --- |
    | `"w": "cat"` | `w:cat` | 1 |
    | `"w": True`, `"w": 0.5` | `w` | 1, 0.5; `False` and 0 give no feature |
    | `"w": ["a", "b"]` | `w:a`, `w:b` | 1 |
    | `"w": {"a": 2}` | `w:a` | 2 |
    """

    transition = True

    def extract(self, sentences: Sequence[Sequence[Any]], first: int) -> Extracted:
        names: list[str] = []
        weighted: dict[int, float] = {}  # by place in `names`; most values are 1 and go unrecorded
        stops = [0]
        for number, sentence in enumerate(sentences, first):
            for position, token in enumerate(sentence):
                try:
                    _flatten(token, "", names, weighted)
                except ValueError as error:
                    raise ValueError(f"sentence {number}, token {position}: {error}") from None
                stops.append(len(names))
        sizes, index = np.diff(stops), dict(zip(dict.fromkeys(names), itertools.count()))
        codes = np.fromiter(map(index.__getitem__, names), np.int32, len(names))
        flat = np.ones(len(names), np.float32)
        flat[list(weighted)] = list(weighted.values())

        filled = np.arange(slots := num_slots(sizes)) < sizes[:, None]
        extra = np.maximum(sizes - slots, 0)
        spilt = ranges(np.array(stops[:-1], int) + slots, extra)
        spill = Spill(np.arange(len(sizes)).repeat(extra), codes[spilt], flat[spilt])
        places, values = np.full(filled.shape, -1, np.int32), np.zeros(filled.shape, np.float32)
        places[filled], values[filled] = np.delete(codes, spilt), np.delete(flat, spilt)
        fields = places, values if weighted else None, places[:, :0], Spill.joined([spill])
        return Extracted(Encoded(lengths_of(sentences), *fields), list(index), [])

    def settings(self) -> dict[str, Any]:
        return {}


def _flatten(features: Any, prefix: str, names: list[str], weighted: dict[int, float]) -> None:
    """Append the names in a dict or a list, and record each value that is not 1."""
    if isinstance(features, list | tuple | set | frozenset):
        found = [prefix + _text(name) for name in features]
        names += sorted(found) if isinstance(features, set | frozenset) else found
        return
    if not isinstance(features, Mapping):
        what = f"feature {prefix[:-1]!r}" if prefix else "the token"
        expected = "a string, a number, a bool, " if prefix else ""
        raise ValueError(f"{what} is {features!r:.60}; expected {expected}a dict or a list")
    for key, value in features.items():
        name = prefix + (key if type(key) is str else _text(key))
        if type(value) is str:
            names.append(f"{name}:{value}")
        elif value is True:
            names.append(name)
        elif value is False:
            continue
        elif type(value) is float and value == 1:
            names.append(name)
        elif isinstance(value, _NUMBERS):
            number = value if isinstance(value, int) else float(value)  # an int may not fit a float
            if not abs(number) <= _LARGEST:
                raise ValueError(f"feature {name!r} is {value}; values must be finite in float32")
            if number not in (0, 1):
                weighted[len(names)] = number
            if number:
                names.append(name)
        elif isinstance(value, str | bytes):
            names.append(f"{name}:{_text(value)}")
        else:
            _flatten(value, f"{name}:", names, weighted)


def _text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise ValueError(f"the feature name {name!r:.60} is not a string")
    return name.decode() if isinstance(name, bytes) else str(name)
