"""Word segmentation as tagging: each character Begins, is in the Middle of, Ends or iS a word."""

from collections.abc import Iterable, Iterator, Sequence

from seqjax.data.lines import Source, name_of, numbered_lines, without_json
from seqjax.data.schemes import spans, split_label


def read_words(
    source: Source, *, encoding: str = "utf-8", allow_empty: bool = False
) -> Iterator[list[str]]:
    """Stream each line of a text, split at any Unicode white space; a blank line gives `[]`.

    Segmented text gives its words, and raw text the pieces between its spaces. The options are
    those of `read_columns`.
    """
    empty = True
    for _, line in without_json(numbered_lines(source, encoding=encoding), name_of(source)):
        words = line.split()
        empty &= not words
        yield words
    if empty and not allow_empty:
        raise ValueError(f"{name_of(source)} has no words; expected one sentence to a line")


def to_bmes(words: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the characters of some words, white space left out, and a BMES label for each.

    >>> to_bmes(["我", "喜欢", "图书馆"])
    (['我', '喜', '欢', '图', '书', '馆'], ['S', 'B', 'E', 'B', 'M', 'E'])
    """
    characters: list[str] = []
    labels: list[str] = []
    for word in words:
        word = "".join(word.split())
        characters += word
        labels += "B" + "M" * (len(word) - 2) + "E" if len(word) > 1 else "S" * len(word)
    return characters, labels


def from_bmes(characters: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Join labelled characters into words. None is lost, even if the labels are ill formed.

    >>> from_bmes("我喜欢图书馆", "SBEBME")
    ['我', '喜欢', '图书馆']
    """
    if len(characters) != len(labels):
        raise ValueError(f"{len(characters)} characters but {len(labels)} labels; give one each")
    inside = {t for span in spans(labels) for t in range(span.start + 1, span.stop)}
    starts = [t for t in range(len(labels)) if t not in inside]
    stops = [*starts[1:], len(labels)]
    return ["".join(characters[start:stop]) for start, stop in zip(starts, stops, strict=False)]


def keep_breaks(pieces: Iterable[str], labels: Sequence[str]) -> list[list[str]]:
    """Return the labels that each character may take if no word is to cross between two pieces.

    >>> keep_breaks(["ab", "c"], "BEMS")
    [['B', 'S'], ['E', 'S'], ['S']]
    """
    permitted = {"B": "BSO", "M": "BMESO", "E": "ESO", "S": "SO"}
    choices = {
        place: [label for label in labels if split_label(label)[0] in prefixes] or list(labels)
        for place, prefixes in permitted.items()
    }
    return [choices[place] for place in to_bmes(pieces)[1]]
