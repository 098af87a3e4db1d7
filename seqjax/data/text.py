"""Raw text to tokens."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from seqjax.data.tokens import SentenceError

Tokenizer = Callable[[str], Iterable[Any]]
"""Gives a text's tokens: strings that occur in it, or `(start, stop)` pairs of offsets."""

_UNSPACED = "CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"
_TOKEN = re.compile(r"(?:[ad]|(?<=d)\.(?=d))(?:[admj]|(?<=d)\.(?=d))*|[^ ](?:m|jx?)*")


class _Kinds(dict[int, str]):
    """A table for `str.translate` that gives each character's kind, as `_TOKEN` matches it.

    The kinds are `a` letter, `d` digit, `.` point or comma, `m` combining mark, `j` zero-width
    joiner, a space for white space, and `x` for a character that starts a token of its own.
    """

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
    """Split a text into tokens, as a tagger does by default.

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


def split_unspaced(word: str) -> list[str]:
    """Split a word around each character of a script that is written without spaces."""
    return [word] if word.isascii() else [word[a:b] for a, b in _runs(word.translate(_KINDS))]


def _runs(kinds: str) -> Iterable[tuple[int, int]]:
    return (match.span() for match in re.finditer("x|[^x]+", kinds))


def split_texts(texts: Iterable[str], tokenizer: Tokenizer | None) -> list[Tokens]:
    """Split each text with `tokenizer`. With None, use `tokenize` and put the tokens in NFC."""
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
