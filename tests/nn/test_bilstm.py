"""The BiLSTM, its inputs and its batches."""

import gzip

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit

from seqjax import nn
from seqjax.batching.lanes import tile
from seqjax.nn.lstm import LSTM
from seqjax.nn.vectors import read_vectors

ROWS = [[["Time", "N"], ["flies", "V"], ["fast", "R"]], [["Go", "V"]], [["fast", "J"]] * 7]
SIZES = {"hidden_size": 4, "word_size": 4, "feature_size": 4, "character_size": 4}
encode = jax.jit(nn.BiLSTM.__call__)


@pytest.fixture(scope="module")
def encoder():
    vectors = {"time": [3.0, 0.0], "zebra": [0.0, 3.0], "Zebra": [3.0, 3.0]}
    return nn.BiLSTM.for_corpus(ROWS, vectors=vectors, rngs=nnx.Rngs(0), **SIZES)


def textbook_lstm(bias, kernel, recurrent, x, mask, reverse):
    states = np.zeros((*mask.shape, len(recurrent)))
    for lane in range(mask.shape[1]):
        hidden = cell = np.zeros(len(recurrent))
        for t in range(len(x))[:: -1 if reverse else 1]:
            i, f, g, o = np.split(x[t, lane] @ kernel + bias + hidden @ recurrent, 4)
            cell = (expit(f) * cell + expit(i) * np.tanh(g)) * mask[t, lane]
            states[t, lane] = hidden = expit(o) * np.tanh(cell)
    return states


@pytest.mark.parametrize("reverse", [False, True])
def test_the_lstm_and_its_gradient_against_the_textbook(reverse):
    rng, lstm = np.random.default_rng(0), LSTM(4, 4, reverse=reverse, rngs=nnx.Rngs(0))
    x, weights = rng.standard_normal((2, 6, 2, 4), np.float32)
    mask = np.array([[1, 1, 1, 0, 1, 1], [0, 1, 1, 1, 1, 0]], bool).T
    value, gradient = jax.jit(jax.value_and_grad(lambda m: (m(x, mask) * weights).sum()))(lstm)
    leaves = [np.asarray(leaf, float) for leaf in jax.tree.leaves(lstm)]

    def moved(n, step):
        changed = [leaf + step if n == m else leaf for m, leaf in enumerate(leaves)]
        return (textbook_lstm(*changed, x, mask, reverse) * weights).sum()

    assert value == pytest.approx(moved(0, 0), abs=1e-5)
    for n, part in enumerate(jax.tree.leaves(gradient)):
        step = 1e-6 * rng.standard_normal(part.shape)
        assert (part * step).sum() * 2 == pytest.approx(moved(n, step) - moved(n, -step), rel=1e-3)


def test_a_sentence_is_the_same_alone_in_a_batch_and_under_any_padding(encoder):
    alone = encode(encoder, encoder.prepare(ROWS[:1])[0])[0]
    inputs, mask = encoder.prepare(ROWS, length=9)
    assert mask.sum(1).tolist() == [3, 1, 7]
    np.testing.assert_allclose(encode(encoder, inputs)[0, :3], alone, atol=1e-6)
    inputs.words[~mask], inputs.vectors[~mask] = 2, np.nan
    shifted = jax.tree.map(lambda field: np.roll(field, 2, axis=1), inputs)
    np.testing.assert_allclose(encode(encoder, shifted)[0, 2:5], alone, atol=1e-6)


def test_every_kind_of_input_counts(encoder):
    inputs, _ = encoder.prepare(ROWS, length=9)
    usual = encode(encoder, inputs)
    for name in "words", "spelling", "characters", "columns", "vectors":
        blanked = inputs._replace(**{name: 0 * getattr(inputs, name)})
        assert np.abs(encode(encoder, blanked) - usual).max() > 1e-4, name


def test_unseen_words_keep_their_pretrained_vectors_and_their_spelling(encoder):
    words = ["Zebra", "ZEBRA", "TIME", "yak", "", "f" + "x" * 500 + "s"]
    inputs, _ = encoder.prepare([[[word, "?"] for word in words]])
    assert (inputs.vectors[0, :4] > 0).tolist() == [[1, 1], [0, 1], [1, 0], [0, 0]]
    assert (inputs.words[0] > 0).tolist() == [0, 0, 1, 0, 0, 0]
    assert inputs.spelling[0, -1].any()
    assert not inputs.columns.any()


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [
        ([[]], {}, "nothing to train on"),
        (["Time flies"], {}, "sentence 0 is 'Time flies'; give a list"),
        ([[["a", "N"]], [["b"]]], {}, "column 1 .* sentence 1"),
        ([[{"word": "a"}]], {}, "not a string or a row"),
        (ROWS, {"dropout": 1}, "dropout is 1"),
        (ROWS, {"num_layers": 0}, "num_layers is 0"),
        (ROWS, {"vectors": {"a": [1, 2], "b": [1]}}, r"vectors\['b'\]: 1 number"),
    ],
)
def test_mistakes(sentences, options, message):
    with pytest.raises(ValueError, match=message):
        nn.BiLSTM.for_corpus(sentences, rngs=nnx.Rngs(0), **options)


@pytest.mark.parametrize("header", ["", "4 2\r\n"])
def test_glove_and_word2vec_text(tmp_path, header):
    text = f"\ufeff{header}1 1 -2 \r\n\r\n. . .\t3 4e0\r\n\u00a0 5 6\r\n1 7 8"
    (path := tmp_path / "vectors.txt.gz").write_bytes(gzip.compress(text.encode()))
    words, table = read_vectors(path)
    assert (words, table.tolist()) == (["1", ". . .", "\u00a0"], [[1, -2], [3, 4], [5, 6]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a 1 2\nb 1", "line 2: 1 number"),
        ("a 1 2\nb 1 2 3", "line 2: 3 number"),
        ("a 1 2\nb 1,5 2", "line 2: expected a word and then numbers"),
        ("a,1,2", "line 1: expected a word and then numbers"),
        ("a 1 1e99", "line 1: a number is not finite"),
        ("3 2\na 1 2", "has 1 words but its first line promises 3"),
    ],
)
def test_bad_vector_files(tmp_path, text, message):
    (path := tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_vectors(path)


def test_batches_hold_each_token_once_in_few_shapes_with_little_padding():
    lengths = np.array([*range(201), 5000] + [20] * 500)
    order = np.random.default_rng(0).permutation(len(lengths))
    found = list(tile(lengths, order, (16, 64)))
    rows = np.concatenate([lanes.rows[lanes.mask] for lanes in found])
    np.testing.assert_array_equal(np.sort(rows), np.arange(lengths.sum()))
    assert len({lanes.rows.shape for lanes in found}) <= 4
    assert len(rows) > 0.8 * sum(lanes.rows.size for lanes in found)
    for lanes in found:
        neighbours = lanes.mask[:, 1:] & lanes.mask[:, :-1]
        assert (lanes.owners[:, 1:] == lanes.owners[:, :-1])[neighbours].all()
