"""Texts and their spans, as annotation tools export them."""

import contextlib
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from seqjax.data.lines import Lines, Source, name_of, numbered_lines

_EXAMPLE = '{"text": "in Rome", "entities": [[3, 7, "LOC"]]}'
_OF_TASKS = "id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"
_SPAN_KEYS = "entities", "spans", "label", "labels", "annotations"
_OTHER_SPAN_KEYS = "gold", "tokens", "predictions"  # they hold spans, but not the record's own


class Mention(NamedTuple):
    """A span as the annotation gives it, before it is checked against the text.

    Attributes:
        start: Its first offset.
        stop: The offset after its last.
        type: The kind of entity, such as LOC.
        text: The text that the span claims to cover, if the annotation includes it.
        in_characters: Whether seqjax wrote it, so that its offsets are never UTF-16.
    """

    start: int
    stop: int
    type: str
    text: str | None = None
    in_characters: bool = False


class Annotated(NamedTuple):
    """A text, its place in the input for error messages, and the fields of its record."""

    text: str
    where: str
    fields: Mapping[str, Any]

    def mentions(self) -> list[Mention] | None:
        """Return the text's spans, or None if it was rejected, skipped or never annotated."""
        try:
            return _mentions(self.fields)
        except ValueError as error:
            raise ValueError(f"{self.where} {error}") from None

    @property
    def gold(self) -> "Annotated":
        """The same text with the true spans, which `seqjax tag --jsonl` writes under `gold`."""
        if "gold" not in self.fields:
            raise ValueError(f"{self.where} has no gold spans; name their file with --gold")
        gold = self.fields["gold"]
        return self._replace(fields={"answer": "ignore"} if gold is None else {"entities": gold})


def read_annotated(source: Source, *, encoding: str = "utf-8") -> Iterator[Annotated]:
    """Stream the texts of a file of JSON Lines, or of one JSON array."""
    return from_lines(numbered_lines(source, encoding=encoding, arrays=True), name_of(source))


def from_lines(lines: Lines, name: str) -> Iterator[Annotated]:
    """Do as `read_annotated`, on lines that are already open."""
    for value, where in _values(lines, name):
        if isinstance(value, dict) and value.keys() == {"classes", "annotations"}:
            # This export wraps a list of spaCy's (text, spans) pairs.
            value = [pair for pair in value["annotations"] or () if pair]
        if isinstance(value, list) and not (value and isinstance(value[0], str)):
            yield from (_annotated(x, f"{where}, item {n}") for n, x in enumerate(value, 1))
        else:
            yield _annotated(value, where)


def given(texts: Any, spans: Iterable[Any] | None) -> list[Annotated]:
    """Pair each text with its spans. Without `spans`, `texts` is an export's path or records."""
    if spans is None and isinstance(texts, str | os.PathLike):
        return list(read_annotated(texts))
    if isinstance(texts, str):
        raise ValueError("got one string; pass a list of texts")
    if hasattr(texts, "columns"):
        raise ValueError('got a table; pass its records, as with frame.to_dict("records")')
    if spans is not None:
        texts, spans = list(texts), list(spans)
        if len(spans) != len(texts):
            raise ValueError(f"{len(texts)} texts but {len(spans)} lists of spans; give each one")
        texts = zip(texts, map(_as_fields, spans), strict=True)
    return [_annotated(record, f"sentence {number}") for number, record in enumerate(texts)]


def is_record(value: Any) -> bool:
    """Whether this is one text with its spans, and not a list of texts."""
    match value:
        case Mapping() | [str(), Mapping() | list() | tuple()]:
            return True
    return False


def _as_fields(spans: Any) -> Mapping[str, Any]:
    if isinstance(spans, Mapping):
        return spans
    return {"entities": list(spans)} if isinstance(spans, Iterable) else {}


def _values(lines: Lines, name: str) -> Iterator[tuple[Any, str]]:
    """Yield each line's JSON value, or parse the whole text if its first value spans lines."""
    filled = ((number, line) for number, line in lines if line.strip())
    for count, (number, line) in enumerate(filled):
        try:
            yield json.loads(line), f"{name}, line {number}"
        except (ValueError, RecursionError) as error:
            if count or not line.lstrip().startswith(("[", "{")):
                raise _not_json(f"{name}, line {number}", error) from None
            rest = itertools.chain([""] * (number - 1), [line], (text for _, text in lines))
            yield from _in_document("\n".join(rest), name)


def _in_document(text: str, name: str) -> Iterator[tuple[Any, str]]:
    decoder, place, line = json.JSONDecoder(), 0, 1
    while (start := json.decoder.WHITESPACE.match(text, place).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", place, start)
        try:
            value, place = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _not_json(f"{name}, line {getattr(error, 'lineno', line)}", error) from None
        yield value, f"{name}, line {line}"
        line += text.count("\n", start, place)


def _not_json(where: str, error: Exception) -> ValueError:
    return ValueError(f"{where}: expected JSON such as {_EXAMPLE} ({getattr(error, 'msg', error)})")


def _annotated(record: Any, where: str) -> Annotated:
    match record:
        case [str(text), Mapping() as fields]:  # spaCy
            return Annotated(text, where, fields)
        case [str(text), list() | tuple() as spans]:
            return Annotated(text, where, {"entities": spans})
        case {"text": str(text)} | {"data": str(text)} | {"data": {"text": str(text)}}:
            return Annotated(text, where, record)
        case {"annotation_id": _}:  # Label Studio's short form, where the text's key can vary
            own = [x for key, x in record.items() if isinstance(x, str) and key not in _OF_TASKS]
            if len(own) == 1:
                return Annotated(own[0], where, record)
        case {"data": Mapping() as data}:  # Label Studio's full form, likewise
            if len(texts := [value for value in data.values() if isinstance(value, str)]) == 1:
                return Annotated(texts[0], where, record)
    raise ValueError(f"{where} is {record!r:.60}; expected a text and its spans, as in {_EXAMPLE}")


def _mentions(fields: Mapping[str, Any]) -> list[Mention] | None:
    if fields.get("answer") in ("reject", "ignore") or fields.get("was_cancelled"):
        return None
    if fields.get("annotation_id", 0) in (None, ""):  # Label Studio's short form, unannotated
        return None
    if fields.get("_view_id") == "ner":
        raise ValueError("has a yes or no on some spans, and others may be missing; mark them all")
    if isinstance(fields.get("data"), Mapping) and "text" not in fields:
        return _of_task(fields.get("annotations", fields.get("completions")) or [])
    lists = {
        key: value
        for key, value in zip(fields, map(_unwrapped, fields.values()), strict=True)
        if isinstance(value, list | tuple)
        and (key in _SPAN_KEYS or any(map(_is_region, value[:1])))
    }
    spans = {key: x for key, x in lists.items() if not all(isinstance(y, str) for y in x)}
    if not spans and (stray := [key for key, x in fields.items() if _holds_spans(key, x)]):
        raise ValueError(f"has what look like spans under {stray[0]}; name that key entities")
    if len(spans) > 1:
        raise ValueError(f"has spans under both {' and '.join(spans)}; keep one")
    # Prodigy and Label Studio's short export leave the key out where there is no span.
    is_done = "answer" in fields or "annotation_id" in fields
    if not spans and not is_done and all(lists.values()):
        raise ValueError(f"has no list of spans; expected JSON such as {_EXAMPLE}")
    kept = (x for x in itertools.chain(*spans.values()) if not _is_rejected(x))
    return list(map(_mention, kept))


def _of_task(annotations: list[Any]) -> list[Mention] | None:
    """Return the spans of one of Label Studio's tasks."""
    if not all(isinstance(x, Mapping) and isinstance(x.get("result"), list) for x in annotations):
        raise ValueError("has an annotation with no result; export the tasks as JSON")
    done = [x for x in annotations if not (x.get("was_cancelled") or x.get("skipped"))]
    versions = []
    for each in [x for x in done if x.get("ground_truth")] or done:
        values = (x.get("value") for x in each["result"] if isinstance(x, Mapping))
        versions.append([_mention(x) for x in values if _is_region(x)])
    if len({frozenset(span[:3] for span in version) for version in versions}) > 1:
        raise ValueError("has annotations that disagree; keep one, or mark it as ground truth")
    return versions[0] if versions else None


def _unwrapped(value: Any) -> Any:
    """Make a list of spans from a single span, a JSON string of spans, or spaCy's span groups."""
    if isinstance(value, str) and value.startswith('[{"'):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if _is_region(value):
        return [value]
    if isinstance(value, Mapping) and all(isinstance(x, list) for x in value.values()):
        return list(itertools.chain(*value.values()))
    return value


def _is_region(value: Any) -> bool:
    """Whether this is one of Label Studio's labelled regions."""
    keys = map(str, value) if isinstance(value, Mapping) and "start" in value else ()
    return any(key.endswith(("labels", "taxonomy")) for key in keys)


def _holds_spans(key: str, value: Any) -> bool:
    """Whether a field of a record would be read as spans, if it had a key that we know."""
    if key in _OTHER_SPAN_KEYS or not isinstance(value := _unwrapped(value), list | tuple):
        return False
    try:
        return any(map(_mention, value[:1]))
    except ValueError:
        return False


def _is_rejected(span: Any) -> bool:
    return isinstance(span, Mapping) and span.get("answer") in ("reject", "ignore")


def _mention(span: Any) -> Mention:
    named, fields = span._asdict() if hasattr(span, "_asdict") else span, span

    def first(*keys: str) -> Any:
        return next((named[key] for key in keys if key in named), None)

    if isinstance(named, Mapping) and first("start", "start_offset") is not None:
        kind = first("labels", "label", "type", "taxonomy")
        while isinstance(kind, list) and len(kind) == 1:
            [kind] = kind
        fields = first("start", "start_offset"), first("stop", "end", "end_offset"), kind
    else:
        named = {}
    match fields:
        case [start, stop, str(kind), *rest] if (
            0 <= (start := _offset(start)) < (stop := _offset(stop)) and kind.strip()
        ):
            claimed = rest[0] if rest else named.get("text")  # fourth, as in an `Entity`
            text = claimed if isinstance(claimed, str) else None
            is_ours = {"stop", "probability"} <= named.keys() or named.get("unit") == "character"
            name = unicodedata.normalize("NFC", " ".join(kind.split()))
            return Mention(start, stop, name, text, is_ours)
    raise ValueError(f"has the span {span!r:.80}; give (start, stop, type), with one type's name")


def _offset(value: Any) -> int:
    """Read 7, 7.0 or "7", as exports from tables write it. Anything else gives -1."""
    return int(found[1]) if (found := re.fullmatch(r"(\d{1,18})(\.0)?", str(value))) else -1
