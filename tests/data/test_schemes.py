import itertools
import re

import numpy as np
import pytest

from seqjax import data
from seqjax.data import constraints, evaluate, from_bmes, read_columns, spans, to_bmes
from seqjax.data.patterns import from_regex
from seqjax.data.schemes import detect_scheme
from seqjax.data.segmentation import keep_breaks

# One well-formed span of each scheme, over labels written as two characters each.
GRAMMARS = {
    "BIO": ("BI", r"B(.)(?:I\1)*"),
    "BIOES": ("BIES", r"S.|B(.)(?:I\1)*E\1"),
    "BMES": ("BMES", r"S.|B(.)(?:M\1)*E\1"),
}


def paths(prefixes):
    labels = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in "xy")]
    for length in range(1, 5):
        for path in itertools.product(labels, repeat=length):
            yield path, "".join(label.replace("-", "").ljust(2, "_") for label in path)


@pytest.mark.parametrize("scheme", GRAMMARS)
def test_constraints_and_strict_spans_follow_the_grammar(scheme):
    prefixes, grammar = GRAMMARS[scheme]
    labels = sorted({label for path, _ in paths(prefixes) for label in path})
    start, transition, end = constraints(labels, scheme=scheme)
    for path, text in paths(prefixes):
        ids = [labels.index(label) for label in path]
        legal = start[ids[0]] and transition[ids[:-1], ids[1:]].all() and end[ids[-1]]
        assert legal == bool(re.fullmatch(f"(?:O_|{grammar})*", text)), path
        expected = [(m.start() // 2, m.end() // 2, m[0][1]) for m in re.finditer(grammar, text)]
        assert spans(path, strict=scheme) == expected, path


def test_any_label_may_start_a_lenient_span():
    for path, text in paths("BIES"):
        found = re.finditer(r"[SE].|[BI](.)(?:I\1)*(?:E\1)?", text)
        assert spans(path) == [(m.start() // 2, m.end() // 2, m[0][1]) for m in found], path


def test_labels_outside_the_scheme():
    with pytest.raises(ValueError, match="'E-X' is not in the BIO scheme"):
        constraints(["B-X", "E-X"], scheme="bio")
    with pytest.raises(ValueError, match="'NOUN' is not in the BMES scheme"):
        constraints(["NOUN"], scheme="BMES")
    with pytest.raises(ValueError, match="unknown scheme 'IOX'"):
        constraints(["O"], scheme="IOX")


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [
        ("B I O", "BIO"),
        ("O", "BIO"),
        ("B-NP I-NP O PUNCT", "BIO"),
        ("B-X E-X S-X O", "BIOES"),
        ("B-X L-X U-X O", "BIOES"),
        ("B M E S", "BMES"),
        ("B E S", "BMES"),
        ("NOUN VERB", None),
        ("S E B V -LRB- IN-TL", None),
    ],
)
def test_detect_scheme(labels, scheme):
    assert detect_scheme(labels.split()) == scheme


def test_types_may_be_empty_or_hold_hyphens():
    assert spans(["B", "I", "O", "B"]) == [(0, 2, ""), (3, 4, "")]
    assert spans(["B-creative-work", "I-creative-work"]) == [(0, 2, "creative-work")]


def test_bmes_round_trip():
    words = ["我", "喜欢", "𠮷野家", "2024"]
    assert from_bmes(*to_bmes(words)) == words
    assert to_bmes(["1 0", " "]) == (["1", "0"], ["B", "E"])
    assert from_bmes([], []) == []
    for labels in itertools.product("BMESO", repeat=3):
        assert "".join(from_bmes("abc", labels)) == "abc"
    with pytest.raises(ValueError, match="2 characters but 1 labels"):
        from_bmes("ab", "S")


def test_spaces_in_raw_text_stay_word_breaks():
    choices = keep_breaks(["ab", "cd"], "BMES")
    found = {" ".join(from_bmes("abcd", labels)) for labels in itertools.product(*choices)}
    assert found == {"ab cd", "a b cd", "ab c d", "a b c d"}


def test_strict_and_lenient_counts():
    gold, predicted = [["B-X", "I-X", "O"]], [["I-X", "I-X", "O"]]
    assert evaluate(gold, predicted).spans == (1, 1, 1)
    assert evaluate(gold, predicted, strict=True).spans == (1, 0, 0)


def test_spans_end_with_their_sentence():
    assert evaluate([["B-X"], ["I-X"]], [["B-X"], ["B-X"]]).spans == (2, 2, 2)


def test_a_label_never_predicted_is_missed():
    result = evaluate([["I-LST", "B-NP"]], [["O", "B-NP"]])
    assert result.by_type == {"LST": (1, 0, 0), "NP": (1, 1, 1)}
    assert (result.spans.precision, result.spans.recall, result.accuracy) == (1, 0.5, 0.5)


def test_word_f1():
    result = evaluate([to_bmes(["ab", "c", "de"])[1]], [to_bmes(["ab", "cde"])[1]])
    assert (result.scheme, result.spans, result.f1) == ("BMES", (3, 2, 1), 0.4)


def test_unequal_counts():
    with pytest.raises(ValueError, match="sentence 1 has 1 gold labels but 2 predicted"):
        evaluate([["O"], ["O"]], [["O"], ["O", "O"]])
    with pytest.raises(ValueError, match="1 gold sentences but 0 predicted"):
        evaluate([["O"]], [])
    with pytest.raises(ValueError, match="sentence 0 is a string"):
        evaluate(["B-X"], ["B-X"])


def test_conlleval_report(data_dir):
    sentences = list(read_columns(data_dir / "conlleval/output.txt"))
    result = evaluate((s.column(-2) for s in sentences), (s.column(-1) for s in sentences))
    assert result.report() == (data_dir / "conlleval/result.txt").read_text()


@pytest.mark.parametrize(
    ("gold", "found"),
    [
        ("B-P E-P O W-L", "B-P E-P O O"),
        ("B-P M-P E-P W-L", "B-P M-P E-P O"),
        ("B_P I_P O B_L", "B_P I_P O O"),
        ("PER-B PER-I O LOC-B", "PER-B PER-I O O"),
        ("I-P I-P B-P O", "I-P I-P O O"),
        ("I-P E-P O E-L", "I-P E-P O O"),
        ("I-P I-P O I-L", "I-P I-P O O"),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_one_span_of_two_is_found_in_any_scheme_and_spelling(gold, found, strict):
    assert data.evaluate([gold.split()], [found.split()], strict=strict).spans == (2, 1, 1)


def test_an_unknown_prefix_is_refused_and_gold_that_breaks_its_scheme_is_reported():
    with pytest.raises(ValueError, match="'X-L' has a prefix that the BIO scheme lacks"):
        data.evaluate([["B-P", "X-L"]], [["B-P", "O"]])
    with pytest.warns(UserWarning, match="1 gold span.*drop strict"):
        data.evaluate([["B-P", "O", "I-P"]], [["O"] * 3], scheme="BIO", strict=True)
    with pytest.raises(ValueError, match=r"1 gold span.*follow IOB1"):
        data.evaluate([["I-P", "B-P"]], [["I-P", "B-P"]], scheme="BIO", strict=True)


@pytest.mark.parametrize(
    ("scheme", "pattern"),
    [("IOB1", "(O|[Ii]|(?<=[IB])B|(?<=[ib])b)*"), ("IOE", "(O|I*E|i*e)*"), ("IO", "[OIi]*")],
)
def test_the_further_schemes_allow_what_their_definitions_do(scheme, pattern):
    letters = [x for x in "OIiBbEe" if x in pattern]
    labels = ["O" if x == "O" else f"{x.upper()}-{'XY'[x.islower()]}" for x in letters]
    start, transition, end = data.constraints(labels, scheme=scheme)
    for path in itertools.product(range(len(labels)), repeat=4):
        legal = start[path[0]] and transition[path[:-1], path[1:]].all() and end[path[-1]]
        assert legal == bool(re.fullmatch(pattern, "".join(letters[y] for y in path)))
        named = [labels[y] for y in path]
        assert legal == (data.spans(named) == data.spans(named, strict=scheme))


@pytest.mark.parametrize("pattern", ["(a |) b", "(| a) b", "(a | | a) b"])
def test_an_alternative_may_be_empty(pattern):
    np.testing.assert_equal(from_regex(pattern, "ab"), from_regex("a? b", "ab"))
