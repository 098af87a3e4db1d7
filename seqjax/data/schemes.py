"""Tag schemes: which label may follow which, and the spans that labels stand for."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

SCHEMES = {"BIO": "BIO", "IOB1": "BIO", "IOE": "IEO", "IO": "IO", "BIOES": "BIOES", "BMES": "BMESO"}
"""The prefixes that each scheme may use."""

_OTHER_NAMES = {"IOB2": "BIO", "IOE2": "IOE", "BILOU": "BIOES", "BMEWO": "BMES"}
_SPELLINGS = r"(?P<prefix>[BIMESLUW])[_.:](?P<type>.+)", r"(?P<type>.+)[-_.:](?P<prefix>[BIMESLUW])"

# The prefixes that need a span to be open before them, and those that cannot be a span's last.
_RULES = {
    "BIO": ("I", ""),
    "IOB1": ("B", ""),
    "IOE": ("", "I"),
    "IO": ("", ""),
    "BIOES": ("IE", "BI"),
    "BMES": ("ME", "BM"),
}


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
    """Return what `scheme` (BIO, IOB1, IOE, IO, BIOES or BMES) allows among a model's labels.

    >>> start, transition, end = constraints(["B-LOC", "I-LOC", "O"], scheme="BIO")
    >>> start.tolist(), transition[:, 1].tolist()
    ([True, False, True], [True, True, False])
    """
    scheme = check_scheme(scheme, labels)
    prefixes, types = np.array([split_label(label) for label in labels], str).reshape(-1, 2).T
    continuing, unfinished = _RULES[scheme]
    continues, may_stop = np.isin(prefixes, list(continuing)), ~np.isin(prefixes, list(unfinished))
    extends = np.isin(prefixes, list("BIM"))[:, None] & (types[:, None] == types)
    follows = np.where(continues, extends, may_stop[:, None])
    if scheme == "IOE":  # either prefix may open a span, or go on with one
        follows |= extends & (prefixes != "O")
    return Constraints(~continues, follows, may_stop)


def usable_constraints(labels: Sequence[str], scheme: str) -> Constraints:
    """Return `constraints`, unless they would keep a model from ever using one of its labels."""
    rules = constraints(labels, scheme=scheme)
    reached, finishes = rules.start, rules.end
    for _ in range(2):  # no label needs more than two others before it, or after
        reached = reached | rules.transition[reached].any(0)
        finishes = finishes | rules.transition[:, finishes].any(1)
    if len(faults := np.flatnonzero(~(reached & finishes))):
        number = faults[0]
        lacking = "end its span" if reached[number] else "open its span"
        suited = detect_scheme(labels)
        other = suited if suited != check_scheme(scheme, ()) else "another, such as IOB1"
        raise ValueError(
            f"under {scheme.upper()} the label {labels[number]} can never be used, since the model "
            f"has no label to {lacking}; drop the scheme, or use {other}"
        )
    return rules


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
    continuing, unfinished = _RULES[check_scheme(strict, labels)]

    def is_well_formed(span: Span) -> bool:
        first, last = parts[span.start][0], parts[span.stop - 1][0]
        # IOB1 keeps B for a span that directly follows one of its own type.
        before = parts[span.start - 1] if span.start else ("O", "")
        adjoins = first == "B" and before[0] != "O" and before[1] == span.type
        return (first not in continuing or adjoins) and last not in unfinished

    return list(filter(is_well_formed, found))


@functools.lru_cache(maxsize=4096)
def split_label(label: str) -> tuple[str, str]:
    """Return a label's prefix and type. L reads as E, U and W as S, and a plain tag as `O`."""
    prefix, _, kind = label.partition("-")
    if kind:
        prefix = {"L": "E", "U": "S"}.get(prefix, prefix)
    prefix = "S" if prefix == "W" else prefix
    return (prefix, kind) if prefix in ("B", "I", "M", "E", "S") else ("O", "")


def detect_scheme(labels: Iterable[str]) -> str | None:
    """Return the scheme that a set of labels is written in, or None if they are plain tags."""
    parts = {label: split_label(label) for label in set(labels)}
    prefixes = {prefix for prefix, _ in parts.values()}
    # B-NP and I-NP mean spans even beside a stray label. E and S alone may be parts of speech.
    typed = any(kind and prefix in "BI" for prefix, kind in parts.values())
    if not typed and any(prefix == "O" != label for label, (prefix, _) in parts.items()):
        return None
    if "I" in prefixes and prefixes <= set("IEO"):
        return "IOE" if "E" in prefixes else "IO"
    if prefixes <= set("BIO"):
        return "BIO"
    return "BMES" if "M" in prefixes or prefixes <= set("BES") else "BIOES"


def check_scheme(scheme: str, labels: Iterable[str]) -> str:
    """Return the scheme's name in capitals, having checked that the labels belong to it."""
    name = _OTHER_NAMES.get(scheme.upper(), scheme.upper())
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


def respelt(labels: Iterable[str]) -> dict[str, str]:
    """Return the usual spelling of labels such as `B_LOC` or `LOC-B`; nothing for any others.

    >>> respelt(["LOC-B", "LOC-I", "O"])
    {'LOC-B': 'B-LOC', 'LOC-I': 'I-LOC'}
    """
    inside = sorted(set(labels) - {"O"})
    if detect_scheme(inside) is None:
        for pattern in _SPELLINGS:
            found = [match for label in inside if (match := re.fullmatch(pattern, label))]
            if len(found) == len(inside) and any(match["prefix"] in "BI" for match in found):
                return {match[0]: f"{match['prefix']}-{match['type']}" for match in found}
    return {}
