"""What the neural studies count, and how they split their data."""

import itertools

from experiments.conll2000_bilstm import split
from experiments.corpora import Corpus
from experiments.neural import count_illegal
from seqjax import data


def test_illegal_transitions_are_the_spans_that_strict_scoring_drops():
    for path in itertools.product(["O", "B-X", "I-X", "B-Y", "I-Y"], repeat=3):
        dropped = len(data.spans(path)) - len(data.spans(path, strict="BIO"))
        assert count_illegal([list(path)]) == dropped


def test_a_tenth_is_held_out_and_none_of_it_is_trained_on():
    train, held_out = split(Corpus(list(range(1000)), list(range(1000))))
    assert len(held_out.labels) == 100
    assert sorted(train.sentences + held_out.sentences) == list(range(1000))
    assert train.sentences == train.labels
