"""CRF++'s binary models, which `crf_learn` writes by default. `docs/formats.md` has the layout."""

import math
import struct
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.crf.entries import ranges

_HEADER = struct.Struct("<IidIII")
_UNIT = np.dtype([("base", "<i4"), ("check", "<u4")])
_LONGEST = 8192  # the most bytes in a feature's name, which is CRF++'s limit for a line
_BYTES = np.array([bytes([code]) for code in range(256)], object)


class Contents(NamedTuple):
    """What the file holds. The weights include the cost factor."""

    labels: list[str]
    templates: list[str]
    offsets: dict[str, int]
    weights: Float[np.ndarray, " weights"]


def parse(content: bytes, name: str, encoding: str) -> Contents:
    """Read a whole file, or say how it is damaged."""
    try:
        _, _, cost_factor, num_weights, _, trie_size = _HEADER.unpack_from(content)
        labels, place = _strings(content, _HEADER.size)
        templates, place = _strings(content, place)
        if (size := place + trie_size + 4 * num_weights) != len(content) or trie_size % 8:
            raise ValueError(f"it has {len(content):,} bytes where its header promises {size:,}")
        offsets = _features(np.frombuffer(content, _UNIT, trie_size // 8, place))
        with np.errstate(all="ignore"):
            weights = cost_factor * np.frombuffer(content, "<f4", offset=place + trie_size).astype(
                float
            )
        if not (math.isfinite(cost_factor) and np.isfinite(weights).all()):
            raise ValueError("a weight is not finite")
    except (struct.error, ValueError) as error:
        fault = "it ends within its header" if isinstance(error, struct.error) else error
        raise ValueError(f"{name} is a truncated or damaged CRF++ model: {fault}") from None
    try:
        labels, templates = ([x.decode(encoding) for x in xs] for xs in (labels, templates))
        return Contents(labels, templates, {x.decode(encoding): n for x, n in offsets}, weights)
    except (UnicodeError, LookupError):
        raise ValueError(
            f"{name} is damaged, or its text is not {encoding}; name its encoding with --encoding"
        ) from None


def _strings(content: bytes, place: int) -> tuple[list, int]:
    """Return the strings of a section that starts with its size, and where it ends."""
    [size] = struct.unpack_from("<I", content, place)
    return list(filter(None, content[place + 4 : place + 4 + size].split(b"\0"))), place + 4 + size


def _features(trie: np.ndarray) -> list[tuple[bytes, int]]:
    """Walk a double-array trie a level at a time, and return each string with its offset."""
    base, check = trie["base"].astype(int), trie["check"].astype(int)
    codes = np.arange(len(trie)) - check - 1  # the byte that leads to each unit; -1 ends a string
    units = np.flatnonzero((check > 0) & (codes >= -1) & (codes < 256))
    units = units[np.argsort(check[units], kind="stable")]
    parents, seen = check[units], 0

    found: list[tuple[bytes, int]] = []
    nodes, strings = base[:1], np.array([b""], object)
    for _ in range(_LONGEST):
        first, stop = (np.searchsorted(parents, nodes, side) for side in ("left", "right"))
        if (seen := seen + (stop - first).sum()) > len(units) or not len(nodes):
            break
        children, strings = units[ranges(first, stop - first)], strings.repeat(stop - first)
        ends = codes[children] < 0
        found += zip(strings[ends], (-base[children[ends]] - 1).tolist(), strict=True)
        nodes, strings = base[children[~ends]], strings[~ends] + _BYTES[codes[children[~ends]]]
    if len(nodes) or seen != len(units) or any(offset < 0 for _, offset in found):
        raise ValueError("its index of features is not a tree")
    return found
