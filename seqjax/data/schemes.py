"""Tag schemes: which label may follow which, and the spans that labels stand for."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

SCHEMES = {"BIO": "BIO", "BIOES": "BIOES", "BMES": "BMESO"}
"""The prefixes that each scheme may use."""


class Span(NamedTuple):
    """The tokens `start` to `stop - 1`, and their type, which is empty for bare labels."""

    start: int
    stop: int
    type: str


class Constraints(NamedTuple):
    """True where a label may come first, follow another, or come last."""

    start: Bool[np.ndarray, " labels"]
    transition: Bool[np.ndarray, "source target"]
    end: Bool[np.ndarray, " labels"]


def constraints(labels: Sequence[str], *, scheme: str) -> Constraints:
    """Return what `scheme` (BIO, BIOES or BMES) allows among a model's labels.

    >>> start, transition, end = constraints(["B-LOC", "I-LOC", "O"], scheme="BIO")
    >>> start.tolist(), transition[:, 1].tolist()
    ([True, False, True], [True, True, False])
    """
    scheme = check_scheme(scheme, labels)
    prefixes, types = np.array([split_label(label) for label in labels], str).reshape(-1, 2).T
    continues = np.isin(prefixes, ["I", "M", "E"])
    is_open = np.isin(prefixes, ["B", "I", "M"])
    may_stop = ~is_open | (scheme == "BIO")
    extends = is_open[:, None] & (types[:, None] == types)
    return Constraints(~continues, np.where(continues, extends, may_stop[:, None]), may_stop)


def spans(labels: Sequence[str], *, strict: str | None = None) -> list[Span]:
    """Return the spans of one sentence, as conlleval reads them.

    A label that cannot continue a span starts one. If `strict` names a scheme, only the spans that
    are well formed in it are kept.

    >>> labels = ["B-PER", "I-PER", "O", "I-LOC"]
    >>> spans(labels)
    [Span(start=0, stop=2, type='PER'), Span(start=3, stop=4, type='LOC')]
    >>> spans(labels, strict="BIO")
    [Span(start=0, stop=2, type='PER')]
    """
    parts = [split_label(label) for label in labels]
    found = []
    start, before, open_type = 0, "O", ""
    for t, (prefix, kind) in enumerate([*parts, ("O", "")]):
        if not (before in "BIM" and prefix in "IME" and kind == open_type):
            if before != "O":
                found.append(Span(start, t, open_type))
            start = t
        before, open_type = prefix, kind
    if strict is None:
        return found
    last = "BI" if check_scheme(strict, labels) == "BIO" else "ES"
    return [s for s in found if parts[s.start][0] in "BS" and parts[s.stop - 1][0] in last]


@functools.lru_cache(maxsize=4096)
def split_label(label: str) -> tuple[str, str]:
    """Return a label's prefix and type. BILOU reads as BIOES, and a plain tag as `O`."""
    prefix, _, kind = label.partition("-")
    if kind:
        prefix = {"L": "E", "U": "S"}.get(prefix, prefix)
    return (prefix, kind) if prefix in ("B", "I", "M", "E", "S") else ("O", "")


def detect_scheme(labels: Iterable[str]) -> str | None:
    """Return the scheme that a set of labels is written in, or None if they are plain tags."""
    parts = {label: split_label(label) for label in set(labels)}
    prefixes = {prefix for prefix, _ in parts.values()}
    # B-NP and I-NP mean spans even beside a stray label. E and S alone may be parts of speech.
    typed = any(kind and prefix in "BI" for prefix, kind in parts.values())
    if not typed and any(prefix == "O" != label for label, (prefix, _) in parts.items()):
        return None
    if prefixes <= set("BIO"):
        return "BIO"
    return "BMES" if "M" in prefixes or prefixes <= set("BES") else "BIOES"


def check_scheme(scheme: str, labels: Iterable[str]) -> str:
    """Return the scheme's name in capitals, having checked that the labels belong to it."""
    name = scheme.upper()
    if name not in SCHEMES:
        raise ValueError(f"unknown scheme {scheme!r}; choose from {', '.join(SCHEMES)}")
    for label in labels:
        prefix, _ = split_label(label)
        if prefix not in SCHEMES[name] or prefix == "O" != label:
            raise ValueError(
                f"label {label!r} is not in the {name} scheme, whose labels are "
                f"{', '.join(SCHEMES[name])}, with or without a type as in B-LOC"
            )
    return name
