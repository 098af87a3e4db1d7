"""Pretrained word vectors, from a mapping or a GloVe, word2vec or fastText text file."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from seqjax.data.lines import Source, name_of, numbered_lines

Vectors = Source | Mapping[str, Any]


def read_vectors(
    source: Vectors, encoding: str = "utf-8"
) -> tuple[list[str], Float[np.ndarray, "words size"]]:
    """Return the words and their vectors. A word that repeats keeps its first."""
    if isinstance(source, Mapping):
        name, entries = "vectors", ((f"vectors[{w!r}]", w, v) for w, v in source.items())
    elif isinstance(source, str | os.PathLike):
        name, entries = name_of(source), _entries(source, encoding)  # type: ignore[assignment]
    else:
        raise TypeError(f"vectors is a {type(source).__name__}; pass a file's path or a dict")
    table: dict[str, np.ndarray] = {}
    size = 0
    for where, word, numbers in entries:
        try:
            with np.errstate(over="ignore"):
                vector = np.array(numbers, np.float32)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{where}: expected a word and then numbers ({error})") from None
        size = size or vector.size
        if not size or not isinstance(word, str):
            raise ValueError(f"{where}: expected a word and then numbers, with spaces between")
        if vector.shape != (size,):
            raise ValueError(f"{where}: {vector.size} number(s) where the first word has {size}")
        if not np.isfinite(vector).all():
            raise ValueError(f"{where}: a number is not finite")
        table.setdefault(word, vector)
    if not table:
        raise ValueError(f"{name} is empty; expected words and their vectors")
    return list(table), np.stack(list(table.values()))


def _entries(path: Source, encoding: str) -> Iterator[tuple[str, str, list[str]]]:
    size = count = 0
    promised = None
    for number, line in numbered_lines(path, encoding=encoding):
        cells = [cell for cell in line.replace("\t", " ").split(" ") if cell]
        if not cells:
            continue
        if not size and len(cells) == 2 and all(map(str.isdecimal, cells)):
            promised, size = map(int, cells)
            continue
        size, count = size or len(cells) - 1, count + 1
        # A few of GloVe's words hold spaces, as in `. . .`; one more number is a fault.
        split = len(cells) - size
        split = split if split > 1 and not _is_number(cells[split - 1]) else 1
        yield f"{name_of(path)}, line {number}", " ".join(cells[:split]), cells[split:]
    if promised not in (None, count):
        raise ValueError(
            f"{name_of(path)} has {count} words but its first line promises {promised}; "
            "if it was cut short on purpose, remove that line"
        )


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
