"""Checking spans of characters against their text, and turning them into labels of tokens."""

import bisect
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from seqjax.data.annotations import Annotated, Mention
from seqjax.data.labels import Gold, Label
from seqjax.data.rules import is_pattern
from seqjax.data.schemes import SCHEMES, Span, check_scheme
from seqjax.data.text import Tokenizer, Tokens, split_texts

CutSpans = Literal["widen", "drop"] | None
_ASTRAL, _CRLF = re.compile(r"[\U00010000-\U0010ffff]"), re.compile("\r\n")


class Labelled(NamedTuple):
    """The words of some texts, their labels, and where each text was read."""

    words: list[list[str]]
    labels: Gold
    places: list[str]


def labelled(
    records: Iterable[Annotated],
    tokenizer: Tokenizer | None,
    scheme: str,
    *,
    utf16: bool | None = None,
    cut_spans: CutSpans = None,
    for_scores: bool = False,
) -> Labelled:
    """Label the tokens of each text that was not rejected.

    With `for_scores`, a span that cuts a token is neither widened nor dropped: it counts as missed.
    """
    if cut_spans not in (None, "widen", "drop"):
        raise ValueError(f"cut_spans is {cut_spans!r}; pass 'widen' or 'drop'")
    scheme, records = "BIO" if is_pattern(scheme) else check_scheme(scheme, ()), list(records)
    found, tasks = Labelled([], Gold(), []), dict[Any, list[Span]]()
    for record, tokens in zip(
        records, split_texts((x.text for x in records), tokenizer), strict=True
    ):
        if (spans := checked(record, tokens, utf16)) is None:
            continue
        # Label Studio's short form has a record for each annotation of a task. Count the task once.
        if "annotation_id" in record.fields:
            task = str(record.fields.get("id")), record.text
            if task in tasks and tasks[task] != spans:
                raise ValueError(f"{record.where} disagrees with an earlier annotation; keep one")
            if task in tasks and "id" in record.fields:
                continue
            tasks[task] = spans
        whole = [span for span in spans if _cut(span, tokens) is None]
        if cut_spans is None and len(whole) < len(spans):
            span = next(span for span in spans if span not in whole)
            raise ValueError(
                f"{record.where} has the span {span.start}:{span.stop}, which cuts the token "
                f"{_cut(span, tokens)!r:.40}; correct it, or pass --cut-spans widen or drop "
                "(in Python, cut_spans=)"
            )
        found.labels.missed += (len(spans) - len(whole)) * for_scores
        kept = spans if cut_spans == "widen" and not for_scores else whole
        found.labels.append(_labels(kept, tokens, scheme, record.where))
        found.words.append(tokens.words)
        found.places.append(record.where)
    if not for_scores and any(found.words) and all(y == "O" for row in found.labels for y in row):
        raise ValueError(f"{found.places[0]} and the texts after it have no span to learn from")
    return found


def checked(record: Annotated, tokens: Tokens, utf16: bool | None) -> list[Span] | None:
    """Return a text's spans in characters, trimmed of white space; None if it is not annotated.

    With `utf16` None, offsets count characters, but are refused if only UTF-16 would suit them.
    """
    if (mentions := record.mentions()) is None:
        return None
    text = record.text

    def faults(convert: Callable[[int], int]) -> list[tuple[Mention, str]]:
        found = ((x, _fault(x, _moved(x, convert), text, tokens)) for x in mentions)
        return [(mention, fault) for mention, fault in found if fault]

    from_utf16 = _from_utf16(text)
    own = from_utf16 if utf16 else int
    for mention, fault in (wrong := faults(own)):
        remedy = "correct it"
        if utf16 is None and _fits_better(faults(from_utf16), wrong):
            remedy = (
                "the offsets would fit as UTF-16, so pass --utf16 (in Python, utf16=True), or "
                "--no-utf16 if they do count characters"
            )
        elif utf16 and _fits_better(faults(int), wrong):
            remedy = "the offsets would fit as characters, so drop --utf16"
        elif _fits_better(faults(_from_single_line_ends(text, utf16)), wrong):
            remedy = r"the offsets count \r\n as one, so replace it with \n in the text"
        elif fault.startswith("cuts"):
            continue
        raise ValueError(
            f"{record.where} has the span {mention.start}:{mention.stop}, which {fault}; {remedy}"
        )
    return sorted({_trimmed(_moved(mention, own), text) for mention in mentions})


def _fits_better(other: list[tuple[Mention, str]], own: list[tuple[Mention, str]]) -> bool:
    return {mention for mention, _ in other} < {mention for mention, _ in own}


def _fault(mention: Mention, span: Span, text: str, tokens: Tokens) -> str | None:
    if span.stop > len(text):
        return "overruns the text"
    if min(span.start, span.stop) < 0:
        return "splits a character"
    covered = text[span.start : span.stop]
    if mention.text is not None and _plain(covered) != _plain(mention.text):
        return f"covers {covered!r:.40} but says {mention.text!r:.40}"
    first, stop = _covered(span, tokens)
    if first >= stop:
        return "covers no token"
    return (word := _cut(_trimmed(span, text), tokens)) and f"cuts the token {word!r:.40}"


def _plain(text: str) -> list[str]:
    """Return the words, for comparison. Label Studio writes a line break as backslash and n."""
    return unicodedata.normalize("NFC", text).replace("\\n", "\n").split()


def _moved(mention: Mention, convert: Callable[[int], int]) -> Span:
    convert = int if mention.in_characters else convert
    return Span(convert(mention.start), convert(mention.stop), mention.type)


def _from_utf16(text: str) -> Callable[[int], int]:
    middles = [found.start() + n + 1 for n, found in enumerate(_ASTRAL.finditer(text))]

    def convert(offset: int) -> int:
        before = bisect.bisect_left(middles, offset)
        return -1 if middles[before : before + 1] == [offset] else offset - before

    return convert


def _from_single_line_ends(text: str, utf16: bool | None) -> Callable[[int], int]:
    ends = [found.start() - n for n, found in enumerate(_CRLF.finditer(text))]
    within = _from_utf16(text.replace("\r\n", "\n")) if utf16 else int
    return lambda offset: within(offset) + bisect.bisect_left(ends, within(offset))


def _trimmed(span: Span, text: str) -> Span:
    covered = text[span.start : span.stop]
    start = span.stop - len(covered.lstrip())
    return Span(start, start + len(covered.strip()), span.type)


def _covered(span: Span, tokens: Tokens) -> tuple[int, int]:
    first = bisect.bisect_right(tokens.stops, span.start)
    return first, bisect.bisect_left(tokens.starts, span.stop)


def _cut(span: Span, tokens: Tokens) -> str | None:
    """Return the token inside which a span begins or ends."""
    first, stop = _covered(span, tokens)
    if tokens.starts[first] < span.start:
        return tokens.words[first]
    return tokens.words[stop - 1] if tokens.stops[stop - 1] > span.stop else None


def _labels(spans: list[Span], tokens: Tokens, scheme: str, where: str) -> list[Label]:
    row: list[Label] = ["O"] * len(tokens.words)
    previous = 0, ""
    for span in spans:
        first, stop = _covered(span, tokens)
        if first < previous[0]:
            raise ValueError(
                f"{where} has the span {span.start}:{span.stop}, which shares a token with "
                "another; a token takes one label, so keep one of them"
            )
        adjoins = previous == (first, span.type)
        if adjoins and scheme == "IO":
            raise ValueError(f"{where} has two spans in a row, which IO would merge; use BIO")
        prefixes = _prefixes(stop - first, scheme, adjoins=adjoins)
        row[first:stop], previous = [f"{x}-{span.type}" for x in prefixes], (stop, span.type)
    return row


def _prefixes(length: int, scheme: str, *, adjoins: bool) -> str:
    if scheme in ("BIOES", "BMES"):
        return "S" if length == 1 else "B" + SCHEMES[scheme][1] * (length - 2) + "E"
    opens = scheme == "BIO" or (scheme == "IOB1" and adjoins)
    return "I" * (length - 1) + "E" if scheme == "IOE" else "IB"[opens] + "I" * (length - 1)
