import random
import re
from collections import Counter
from pathlib import Path

import pytest

from seqjax.data import read_columns
from seqjax.tagger.features import Features
from seqjax.tagger.templates import Templates

ROOT = Path(__file__).parents[2]

# Shared prefixes, repeated lines, and cells that join into equal strings or mimic a boundary.
CELLS = ["a", "b", "ab", "a/b", "b/a", "/", "_B-1", "_B+2", "#", "人", "x y", "\0", "%x[0,0]"]
LINES = [
    "U:%x[0,0]",
    "U:%x[0,0]",
    "U:%x[-1,1]",
    "U:%x[0,0]%x[1,0]",
    "U:%x[-2,0]/%x[3,1]",
    "U:a%x[0,1]",
    "U:a",
    "U1:100%#%x[0,0] # text",
    "U2:" + "".join(f"%x[{row},{column}]" for row in range(-5, 6) for column in (0, 1)),
    "B",
    "B:%x[0,0]",
    "B:%x[-1,0]%x[0,1]",
    "B:a",
]


def expand(line, sentence, t):
    def cell(match):
        row = t + int(match[1])
        if row < 0:
            return f"_B{row}"
        if row >= len(sentence):
            return f"_B+{row - len(sentence) + 1}"
        return sentence[row][int(match[2])]

    return re.sub(r"%x\[(-?\d+),(\d+)\]", cell, line)


def oracle(lines, sentences):
    return [
        [expand(line, sentence, t) for line in lines if line != "B" and (t or line[0] == "U")]
        for sentence in sentences
        for t in range(len(sentence))
    ]


def corpus(seed, size):
    rng = random.Random(seed)
    return [[rng.choices(CELLS, k=2) for _ in range(rng.randrange(9))] for _ in range(size)]


def strings(features, encoded):
    return [
        [features.state.names[i] for i in state if i >= 0]
        + [features.edge.names[i] for i in edge if i >= 0]
        for state, edge in zip(encoded.ids, encoded.edge_ids, strict=True)
    ]


@pytest.mark.parametrize("size", [0, 1, 4, 200])
@pytest.mark.parametrize("min_count", [1, 3])
def test_features_are_the_expanded_strings(size, min_count):
    train, test = corpus(0, size), corpus(1, size)
    counts = Counter(name for token in oracle(LINES, train) for name in token)
    kept = {name for name, count in counts.items() if count >= min_count}
    features, encoded = Features(Templates(LINES)).grow(train, min_count=min_count)
    assert sorted(features.state.names + features.edge.names) == sorted(kept)
    for sentences, ids in (train, encoded), (test, features.encode(test)):
        expected = [[name for name in token if name in kept] for token in oracle(LINES, sentences)]
        assert strings(features, ids) == expected
        assert ids.lengths.tolist() == [len(sentence) for sentence in sentences]


@pytest.mark.parametrize(
    ("lines", "plain", "edge_slots"),
    [
        (["B"], "B", 0),
        (["B00"], "B00", 0),
        (["U%x[0,0]"], None, 0),
        (["B", "B%x[0,0]"], "B", 1),
        (["B", "B"], None, 2),
        (["Ba", "B%x[0,0]"], None, 2),
    ],
)
def test_the_shared_transition(lines, plain, edge_slots):
    features, encoded = Features(Templates(lines)).grow([["a", "a"]])
    assert (features.extractor.plain, features.transition) == (plain, plain is not None)
    assert encoded.edge_ids.shape == (2, edge_slots)


def test_comments_and_line_ends(tmp_path):
    path = tmp_path / "template"
    path.write_bytes(b"\xef\xbb\xbf# top\r\nU0:%x[0,0] \t# why\r\n \r\nU1:#%x[0,0]#\r\nB \r\n")
    assert Templates.read(path).lines == ["U0:%x[0,0]", "U1:#%x[0,0]#", "B"]


@pytest.mark.parametrize(
    "line", ["X:%x[0,0]", "U:%x[0]", "U:%x[0, 1]", "U:%x[0,-1]", "U%x[1001,0]"]
)
def test_malformed_lines_are_named(line):
    with pytest.raises(ValueError, match="mine, line 3"):
        Templates.parse(f"B\n\n{line}", source="mine")


def test_no_templates():
    with pytest.raises(ValueError, match="has no templates"):
        Templates.parse("# nothing")


def test_label_and_missing_columns_are_named():
    templates = Templates.parse("U0:%x[0,0]\nU1:%x[0,2]")
    templates.check_columns(3)
    with pytest.raises(
        ValueError, match=r"line 2: U1:%x\[0,2\] reads column 2, which is the label"
    ):
        templates.check_columns(2)
    with pytest.raises(ValueError, match=r"line 2: .* does not exist"):
        templates.check_columns(1)
    with pytest.raises(ValueError, match=r"line 2: .* sentence 1 does not have"):
        Features(templates).encode([[["a", "b", "c"]], ["word"]])


@pytest.mark.parametrize(("min_count", "weights"), [(1, 280), (2, 115)])
def test_weight_counts_match_crfpp(min_count, weights):
    folder = ROOT / "tests/fixtures/crfpp"
    sentences = (sentence.rows for sentence in read_columns(folder / "tiny.data"))
    templates = Templates.read(folder / "tiny.template")
    features, _ = Features(templates).grow(sentences, min_count=min_count)
    assert 5 * len(features.state) + 25 * (len(features.edge) + 1) == weights


def test_conll2000_weight_count(data_dir):
    sentences = (sentence.rows for sentence in read_columns(data_dir / "conll2000/train.txt"))
    templates = Templates.read(ROOT / "experiments/window.template")
    features, _ = Features(templates).grow(sentences, min_count=3)
    assert 22 * len(features.state) + 22**2 == 1_679_700
