"""The tagging corpora, as lists of tokens and of labels."""

from pathlib import Path
from typing import Any, NamedTuple

from experiments.datasets import fetch
from seqjax import data

WINDOW = Path(__file__).with_name("window.template")


class Corpus(NamedTuple):
    """The tokens of each sentence, and their labels."""

    sentences: list[list[Any]]
    labels: list[list[str]]


def columns(name: str) -> Corpus:
    """Read a column file; a token is its row without the label."""
    sentences = list(data.read_columns(fetch(name)))
    rows = [[row[:-1] for row in sentence.rows] for sentence in sentences]
    return Corpus(rows, [sentence.column(-1) for sentence in sentences])


def ewt(split: str) -> Corpus:
    """Read the forms and the UPOS tags of English EWT."""
    return _treebank(f"ud_english_ewt/en_ewt-ud-{split}.conllu")


def gsdsimp(split: str, *, words: bool = False) -> Corpus:
    """Read the characters of Chinese GSDSimp and their BMES labels, or its words and UPOS tags."""
    treebank = _treebank(f"ud_chinese_gsdsimp/zh_gsdsimp-ud-{split}.conllu")
    characters, labels = zip(*map(data.to_bmes, treebank.sentences), strict=True)
    return treebank if words else Corpus(list(characters), list(labels))


def _treebank(name: str) -> Corpus:
    sentences = list(data.read_conllu(fetch(name)))
    return Corpus([s.column("FORM") for s in sentences], [s.column("UPOS") for s in sentences])
