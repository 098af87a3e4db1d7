"""CRF++'s models: reading text and binary ones, and writing the text that `crf_learn -t` does."""

import collections
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.data.lines import Source, name_of, numbered_lines, open_bytes
from seqjax.data.vocabulary import Vocabulary
from seqjax.storage.replacing import writing
from seqjax.tagger.features import Features
from seqjax.tagger.formats import crfpp_binary
from seqjax.tagger.templates import Templates

_VERSION = 100
_DECIMALS = 16  # CRF++ writes every weight with this many decimal places

_Lines = Iterator[tuple[int, str]]


class TextModel(NamedTuple):
    """The contents of a CRF++ model. `transition` is None if no template is a plain `B`."""

    labels: list[str]
    features: Features
    state: Float[np.ndarray, "features labels"]
    edge: Float[np.ndarray, "edge_features source target"]
    transition: Float[np.ndarray, "source target"] | None


def is_model(path: Source) -> bool:
    """Return whether a file starts like a CRF++ model, text or binary."""
    head = _head(path)
    text = head.removeprefix(b"\xef\xbb\xbf")
    return _is_binary(head) or re.match(rb"version: *[0-9]+\s*[\r\n]cost-factor:", text) is not None


def read_model(path: Source, *, encoding: str = "utf-8") -> TextModel:
    """Read a model. Its cost factor is multiplied into the weights, which are float64."""
    name = name_of(path)
    if _is_binary(_head(path)):
        with open_bytes(path) as file:
            labels, lines, offsets, weights = crfpp_binary.parse(file.read(), name, encoding)
        origins = [f"{name}, template {n}" for n, _ in enumerate(lines, 1)]
    else:
        labels, lines, origins, offsets, weights = _parse_text(path, encoding)
    templates, k = Templates(lines, origins=origins), len(labels)
    if not labels or len(set(labels)) < k or not lines:
        raise ValueError(f"{name} is damaged: it needs distinct labels, then templates")
    state, edge = ({x: n for x, n in offsets.items() if x[:1] == kind} for kind in "UB")
    # Each weight belongs to one feature, so a model is no larger in memory than its file.
    starts = np.array([*state.values(), *edge.values()], object)
    order, widths = np.argsort(starts), np.repeat([k, k * k], [len(state), len(edge)])
    ends = np.append(0, starts[order] + widths[order])
    if len(starts) < len(offsets) or (ends > np.append(starts[order], len(weights))).any():
        raise ValueError(
            f"{name} is damaged: its features do not each have their own among its "
            f"{len(weights)} weights"
        )

    def gather(offsets: list[int], width: int) -> np.ndarray:
        return weights[np.array(offsets, np.int64)[:, None] + np.arange(width)]

    transition = np.zeros((k, k)) if templates.transition else None  # the cut-off can drop `B`
    if templates.plain in edge:
        transition = gather([edge.pop(templates.plain)], k * k).reshape(k, k)
    return TextModel(
        labels,
        Features(templates, Vocabulary(state), Vocabulary(edge)),
        gather(list(state.values()), k),
        gather(list(edge.values()), k * k).reshape(-1, k, k),
        transition,
    )


def faults(features: Features, labels: Iterable[str], encoding: str) -> Iterator[str]:
    """Say what CRF++ would misread in a text model of these template features."""
    if "0\n".encode(encoding) != b"0\n":
        yield f"it cannot read {encoding}"
    yield from getattr(features.extractor, "crfpp_faults", tuple)()
    for name in itertools.chain(labels, features.state.names, features.edge.names):
        if " " in name or "\t" in name:
            yield f"{name!r:.60} has a space in it"


def write_model(path: str | os.PathLike[str], model: TextModel, *, encoding: str = "utf-8") -> None:
    """Write a text model, which `crf_learn -C` converts for `crf_test`. It appears atomically."""
    templates, k = model.features.extractor, len(model.labels)
    if not isinstance(templates, Templates):
        raise ValueError("a CRF++ model holds template features only; train with a template")
    state_names, edge_names = model.features.state.names, model.features.edge.names
    tables = [(model.state, (len(state_names), k)), (model.edge, (len(edge_names), k, k))]
    if templates.plain is not None:
        tables.append((np.asarray(model.transition), (k, k)))
        edge_names += (templates.plain,)
    for table, shape in tables:
        if table.shape != shape:
            raise ValueError(f"weights have shape {table.shape} but the features need {shape}")
    weights = np.concatenate([np.ravel(table) for table, _ in tables])
    offsets = [
        *zip(state_names, itertools.count(0, k)),
        *zip(edge_names, itertools.count(len(state_names) * k, k * k)),
    ]
    header = f"version: {_VERSION}", "cost-factor: 1", f"maxid: {len(weights)}"
    sections = [
        [*header, f"xsize: {templates.num_columns}"],
        model.labels,
        templates.lines,
        [f"{offset} {name}" for name, offset in sorted(offsets)],  # CRF++ builds a trie from these
    ]
    for line in itertools.chain(*sections):
        if not line or "\n" in line or "\r" in line:
            raise ValueError(f"a CRF++ model cannot hold {line!r}, as it is not one line of text")
    if fault := next(faults(model.features, model.labels, encoding), None):
        raise ValueError(f"CRF++ would misread this model, since {fault}; change that, or use save")
    text = "".join("".join(f"{line}\n" for line in section) + "\n" for section in sections)
    with writing(path, "model") as file:
        file.write(text.encode(encoding))
        for start in range(0, len(weights), 65536):
            block = weights[start : start + 65536].tolist()
            file.write(("%.16f\n" * len(block) % tuple(block)).encode("ascii"))


def _head(path: Source) -> bytes:
    with open_bytes(path) as file:
        return file.peek(64)[:64]


def _is_binary(head: bytes) -> bool:
    # A safetensors file starts with a 64-bit length, which could be 100 too, and then a brace.
    return head[:4] == _VERSION.to_bytes(4, "little") and head[4:9] != b"\0\0\0\0{"


def _parse_text(path: Source, encoding: str) -> tuple[Any, ...]:
    name, lines = name_of(path), numbered_lines(path, encoding=encoding)
    size, cost_factor = _read_header(lines, name)
    labels = [label for _, label in _section(lines)]
    templates = {f"{name}, line {number}": line for number, line in _section(lines)}
    offsets = _read_offsets(lines, name, num_labels=len(labels), size=size)
    weights = cost_factor * _read_weights(lines, name, size=size)
    return labels, list(templates.values()), list(templates), offsets, weights


def _section(lines: _Lines) -> _Lines:
    return itertools.takewhile(lambda numbered: numbered[1], lines)


def _read_header(lines: _Lines, name: str) -> tuple[int, float]:
    header = dict(line.partition(":")[::2] for _, line in _section(lines))
    try:
        version, size = int(header["version"]), int(header["maxid"])
        cost_factor = float(header["cost-factor"])
    except (KeyError, ValueError):
        raise ValueError(
            f"{name} is not a CRF++ text model, which starts with version, cost-factor and maxid"
        ) from None
    if version != _VERSION or not math.isfinite(cost_factor):
        raise ValueError(
            f"{name} has version {version} and cost-factor {cost_factor}; "
            f"expected version {_VERSION} and a finite factor"
        )
    return size, cost_factor


def _read_offsets(lines: _Lines, name: str, *, num_labels: int, size: int) -> dict[str, int]:
    offsets = {}
    widths = {"U": num_labels, "B": num_labels**2}
    for number, line in _section(lines):
        offset, _, feature = line.partition(" ")
        kind = feature[:1]
        if not (offset.isdecimal() and kind in widths and int(offset) + widths[kind] <= size):
            raise ValueError(
                f"{name}, line {number}: {line[:60]!r} is not an offset into the {size} weights "
                "followed by a feature; the model is damaged"
            )
        offsets[feature] = int(offset)
    return offsets


def _read_weights(lines: _Lines, name: str, *, size: int) -> np.ndarray:
    last = collections.deque(["", ""], 2)

    def parse() -> Iterator[float]:
        for number, line in lines:
            try:
                weight = float(line)
            except ValueError:
                if not line.strip():
                    continue
                weight = math.nan
            if not math.isfinite(weight):
                raise ValueError(f"{name}, line {number}: {line[:60]!r} is not a finite weight")
            last.append(line)
            yield weight

    weights = np.fromiter(parse(), np.float64)
    if len(weights) != size:
        raise ValueError(
            f"{name} has {len(weights)} weights where its header promises {size}; "
            "it is truncated or damaged"
        )
    before, final = (len(line.strip().partition(".")[2]) for line in last)
    if final < before == _DECIMALS:
        raise ValueError(f"{name} is truncated: its last weight, {last[1]}, is cut short")
    return weights
