"""Raw text to tokens, and spans of its characters to labels."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqjax.data.labels import SentenceError
from seqjax.data.schemes import SCHEMES, check_scheme

Tokenizer = Callable[[str], Iterable[Any]]
"""Gives a text's tokens: strings that occur in it, or `(start, stop)` pairs of offsets."""

_UNSPACED = "CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"
_TOKEN = re.compile(r"(?:[ad]|(?<=d)\.(?=d))(?:[admj]|(?<=d)\.(?=d))*|[^ ](?:m|jx?)*")


class _Kinds(dict[int, str]):
    """For each character, a letter for its part in a token."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character.isspace() or character in "\u200b\ufeff":
            kind = " "
        elif category[0] == "M" or category == "Cf" or 0x1F3FB <= code <= 0x1F3FF:  # or a skin tone
            kind = "j" if character == "\u200d" else "m"
        elif category[0] == "L" and not unicodedata.name(character, "").startswith(_UNSPACED):
            kind = "a"
        else:
            kind = "d" if category == "Nd" else "." if character in ".," else "x"
        return self.setdefault(code, kind)


_KINDS = _Kinds()


class Tokens(NamedTuple):
    """A text's tokens, and where each lies in it."""

    words: list[str]
    starts: list[int]
    stops: list[int]
    length: int  # of the text


def tokenize(text: str) -> list[str]:
    """Split a text by the taggers' own rule.

    A token is a run of letters and digits, in which `.` or `,` may stand between two digits; or
    any other visible character. In a script without spaces, each character is a token. Combining
    marks stay with the character before them. Saved models depend on this rule.

    >>> tokenize("O'Neil paid $1,200.50 in 北京.")
    ['O', "'", 'Neil', 'paid', '$', '1,200.50', 'in', '北', '京', '.']
    """
    return _located(text, _offsets).words


def characters(text: str) -> list[str]:
    """Return the tokens of a word segmenter: every character but white space."""
    return list("".join(text.split()))


def split_texts(texts: Iterable[str], tokenizer: Tokenizer | None) -> list[Tokens]:
    """Split each text with a function, or else by the rule of `tokenize` and into NFC."""
    if isinstance(texts, str):
        raise ValueError("got one string; pass a list of texts")
    found = []
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise SentenceError(number, f"is {text!r:.60}; pass each text as one string")
        try:
            tokens = _located(text, tokenizer or _offsets)
        except _Misplaced as error:
            raise SentenceError(number, str(error)) from None
        if tokenizer is None:
            tokens = tokens._replace(words=[unicodedata.normalize("NFC", w) for w in tokens.words])
        found.append(tokens)
    return found


def to_labels(
    texts: Sequence[Tokens],
    spans: Iterable[Iterable[Any]],
    scheme: str,
    where: Callable[[int], str] = "text {}".format,
) -> list[list[str]]:
    """Label the tokens that each `(start, stop, type)` touches, and warn of any that it cuts."""
    scheme, spans = check_scheme(scheme, ()), list(spans)
    if len(spans) != len(texts):
        raise ValueError(f"{len(texts)} texts but {len(spans)} lists of spans; give each its own")
    labels, cuts = [], []
    for number, (tokens, own) in enumerate(zip(texts, spans, strict=True)):
        row, previous = ["O"] * len(tokens.words), (0, "")
        for start, stop, kind in sorted(_span(span, number) for span in own):
            first = int(np.searchsorted(tokens.stops, start, "right"))
            last = int(np.searchsorted(tokens.starts, stop))
            shown = f"span {start}:{stop}"
            if first >= last or stop > tokens.length:
                raise SentenceError(
                    number, f"has the {shown}, which covers no token or overruns it"
                )
            if first < previous[0]:
                raise SentenceError(number, f"has the {shown}, which shares a token with another")
            if tokens.starts[first] < start or tokens.stops[last - 1] > stop:
                cut = tokens.words[first if tokens.starts[first] < start else last - 1]
                cuts.append(f"{where(number)}, {shown}, in {cut!r:.40}")
            prefixes = _prefixes(last - first, scheme, adjoins=previous == (first, kind))
            row[first:last], previous = [f"{prefix}-{kind}" for prefix in prefixes], (last, kind)
        labels.append(row)
    if cuts:
        warnings.warn(
            f"{len(cuts)} span(s) begin or end inside a token, and were widened to the whole of "
            f"it: {'; '.join(cuts)}. Correct them, or split the text with a function of your own",
            stacklevel=3,
        )
    return labels


class _Misplaced(Exception):
    """A tokenizer's answer that cannot be found in the text."""


def _offsets(text: str) -> Iterable[tuple[int, int]]:
    return (match.span() for match in _TOKEN.finditer(text.translate(_KINDS)))


def _located(text: str, tokenizer: Tokenizer) -> Tokens:
    found, place = Tokens([], [], [], len(text)), 0
    for token in tokenizer(text):
        if isinstance(token, str):
            start = text.find(token, place)
            stop = start + len(token)
        else:
            start, stop = token
        if not place <= start < stop <= len(text):
            raise _Misplaced(
                f"does not hold the token {token!r:.60} from offset {place} on; make the tokenizer "
                "return unchanged pieces of the text in order, or their (start, stop) offsets"
            )
        found.words.append(text[start:stop])
        found.starts.append(int(start))
        found.stops.append(place := int(stop))
    return found


def _span(span: Any, number: int) -> tuple[int, int, str]:
    fields = span
    if isinstance(span, Mapping):
        stop, kind = span.get("stop", span.get("end")), span.get("type", span.get("label"))
        fields = span.get("start"), stop, kind
    match fields:
        case [int() | np.integer() as start, int() | np.integer() as stop, str(kind), *_] if (
            0 <= start < stop and kind.split() == [kind]
        ):
            return int(start), int(stop), kind
    fault = f"has the span {span!r:.60}; give (start, stop, type), with no space in the type"
    raise SentenceError(number, fault)


def _prefixes(length: int, scheme: str, *, adjoins: bool) -> str:
    if scheme in ("BIOES", "BMES"):
        return "S" if length == 1 else "B" + SCHEMES[scheme][1] * (length - 2) + "E"
    opens = scheme == "BIO" or (scheme == "IOB1" and adjoins)
    return "I" * (length - 1) + "E" if scheme == "IOE" else "IB"[opens] + "I" * (length - 1)
