"""Text in, entities out."""

import unicodedata

import pandas as pd
import pytest

from seqjax import data
from seqjax.data import annotations, offsets, text
from seqjax.data.schemes import SCHEMES
from seqjax.tagger import Tagger
from seqjax.tagger.gazetteer import Gazetteer

TEXTS = ["Ann flew to New York.", "😀 Bo left\tKöln, (Rome)!", "", "Cy saw Rome"]
SPANS = [
    [(0, 3, "PER"), (12, 20, "LOC")],
    [(2, 4, "PER"), (10, 14, "LOC"), (17, 21, "LOC")],
    [],
    [(0, 2, "PER"), (7, 11, "LOC")],
]


@pytest.mark.parametrize(
    ("given", "tokens"),
    [
        ("a\xa0b\u3000c\u200bd\r\n", "a b c d"),
        ("3.14, 1,000. v2.x", "3.14 , 1,000 . v2 . x"),
        ("Ko\u0308ln हिन्दी", "Ko\u0308ln हिन्दी"),
        ("東京へ行くiPhone", "東 京 へ 行 く iPhone"),
        ("hi👩🏽‍💻❤️!", "hi 👩🏽‍💻 ❤️ !"),
        ("می\u200cرود", "می\u200cرود"),
    ],
)
def test_the_rule_for_tokens(given, tokens):
    assert data.tokenize(given) == tokens.split()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_spans_become_labels_that_read_back_as_those_spans(scheme):
    spans = [(0, 1, "X"), (2, 7, "Y"), *[(8, 9, "Y")] * (scheme != "IO"), (12, 15, "X")]
    [labels] = offsets.labelled(
        annotations.given(["a b c d e f g h"], [spans]), None, scheme
    ).labels
    assert data.spans(labels, strict=scheme) == [(a // 2, b // 2 + 1, kind) for a, b, kind in spans]


def test_decomposed_accents_make_the_same_words_at_their_own_offsets():
    [tokens] = text.split_texts([unicodedata.normalize("NFD", "Zoë saw Köln")], None)
    assert tokens[:3] == (["Zoë", "saw", "Köln"], [0, 5, 9], [4, 8, 14])


def test_entities_have_the_offsets_of_their_text(tmp_path):
    Tagger.train_on_text(TEXTS, SPANS).save(tmp_path / "model")
    tagger = Tagger.load(tmp_path / "model")
    found = tagger.entities(iter(TEXTS))
    assert [[e[:3] for e in each] for each in found] == SPANS
    assert [e.text for e in found[1]] == ["Bo", "Köln", "Rome"]
    [spans] = tagger.spans([data.tokenize(TEXTS[0])])
    assert [e.probability for e in found[0]] == pytest.approx([s.probability for s in spans])


def test_a_model_remembers_that_its_tokens_were_the_caller_s(tmp_path):
    with pytest.raises(ValueError, match=r"sentence 0 has the span 12:20.*'York\.'"):
        Tagger.train_on_text(TEXTS, SPANS, tokenizer=str.split)
    widened = Tagger.train_on_text(TEXTS, SPANS, tokenizer=str.split, cut_spans="widen")
    widened.save(tmp_path / "model")
    tagger = Tagger.load(tmp_path / "model")
    with pytest.raises(ValueError, match="tokenizer of your own"):
        tagger.entities(TEXTS)
    assert tagger.entities(TEXTS, tokenizer=str.split)[0][1].text == "New York."
    assert tagger.entities(["xAnn"], tokenizer=lambda _: [(1, 4)])[0][0][:4] == (1, 4, "PER", "Ann")
    with pytest.raises(ValueError, match="sentence 0 does not hold the token 'ann'"):
        tagger.entities(TEXTS, tokenizer=lambda text: text.lower().split())


def test_held_out_data_are_scored_at_each_iteration():
    tagger = Tagger.train_on_text(TEXTS, SPANS, held_out=(TEXTS[3:], SPANS[3:]))
    assert len(tagger.held_out_scores) == len(tagger.objectives)
    assert tagger.held_out_scores[0] < tagger.held_out_scores[-1] == 1


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(0, 8, "X"), (4, 11, "Y")], "shares a token"),
        ([(12, 99, "X")], "overruns"),
        ([(3, 4, "X")], "covers no token"),
        ([(0, 2.5, "X")], r"give \(start, stop, type\)"),
        ([("X", 0, 3)], r"give \(start, stop, type\)"),
        ([{"start": 0, "end": 3, "label": "X", "text": "Bob"}], "covers 'Ann' but says 'Bob'"),
        ([(0, 3, "Ann", "PER")], "covers 'Ann' but says 'PER'"),
        ({"spans": {}, "ents": [[0, 3, "PER"]]}, "spans under ents"),
        ({"answer": "accept", "ner": [{"start": 0, "end": 3, "label": "X"}]}, "spans under ner"),
    ],
)
def test_a_span_that_cannot_be_labelled_is_named(spans, message):
    with pytest.raises(ValueError, match=f"sentence 0 .*{message}"):
        Tagger.train_on_text(TEXTS[:1], [spans])


def test_offsets_may_be_floats_or_text():
    [record] = annotations.given(TEXTS[:1], [[(0.0, "3", "PER")]])
    assert record.mentions() == [annotations.Mention(0, 3, "PER")]


def test_a_table_is_not_read_as_its_columns_names():
    with pytest.raises(ValueError, match="to_dict"):
        Tagger.train_on_text(pd.DataFrame({"text": TEXTS, "entities": SPANS}))


def test_offsets_that_count_two_line_ends_as_one_are_named():
    with pytest.raises(ValueError, match=r"count \\r\\n as one"):
        Tagger.train_on_text(["Hi\r\nAnn Lee"], [[(3, 6, "PER")]], cut_spans="widen")


def test_a_gazetteer_matches_however_its_entries_are_spaced_or_composed():
    names = Gazetteer(["McDonald's", "Washington, D.C.", unicodedata.normalize("NFD", "Köln")])
    tokens = ["McDonald", "’s", "KÖLN", "Washington", ",", "D", ".", "C."]
    assert names.mark(tokens) == ["B", "E", "S", "B", "I", "I", "I", "E"]
    assert not any(Gazetteer(names.entries, loose=False).mark(tokens[:2]))
