"""Training neural taggers."""

import jax
import numpy as np
import pytest
from flax import nnx

from seqjax import data, nn
from tests.nn import examples
from tests.nn.examples import LABELS, QUICK, SENTENCES


@pytest.fixture(scope="module")
def bilstm():
    return examples.encoder("bilstm")


@pytest.fixture(scope="module")
def bert():
    return examples.encoder("bert")


def train(encoder, labels=LABELS, sentences=SENTENCES, **options):
    return nn.Tagger.train(
        sentences, labels, encoder=encoder, **QUICK | {"scheme": "BIO"} | options
    )


def same(a, b):
    return all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))


@pytest.mark.parametrize("kind", ["bilstm", "bert"])
@pytest.mark.slow
def test_it_learns_repeatably_with_one_compilation_and_leaves_the_encoder_alone(
    kind, request, compilations
):
    encoder = request.getfixturevalue(kind)
    before = jax.tree.map(np.array, encoder)
    tagger = train(encoder, iter([*LABELS, []]), iter([*SENTENCES, []]), max_iter=60)
    assert tagger.tag(SENTENCES) == LABELS
    assert (len(tagger.objectives), tagger.stop_reason) == (61, "max_iter")
    assert tagger.objectives[-1] < tagger.objectives[0] / 4
    assert same(encoder, before)
    assert not same(tagger.encoder, before)
    first, again, other = (train(encoder, max_iter=2, seed=seed).encoder for seed in (0, 0, 1))
    assert same(first, again)
    assert not same(first, other)
    assert compilations.count("jit(update)") <= 1


def test_the_encoder_and_the_head_have_their_own_rates(bilstm):
    start = train(bilstm, max_iter=0)
    head_only = train(bilstm, max_iter=3, learning_rate=0)
    encoder_only = train(bilstm, max_iter=3, crf_learning_rate=0)
    assert same(head_only.encoder, bilstm)
    assert not same(head_only.model, start.model)
    assert not same(encoder_only.encoder, bilstm)
    assert same(encoder_only.model, start.model)


def test_a_frozen_softmax_reports_its_cross_entropy_and_learns_no_transitions(bert):
    steps = []
    tagger = train(bert, head="softmax", scheme=None, freeze=True, callback=steps.append)
    assert same(tagger.encoder, bert)
    assert not tagger.model.transition.any()
    # The corpus is about one batch, so the last epoch's loss is that of the epoch before's weights.
    table = np.concatenate(steps[-2].params.marginals(SENTENCES))
    gold = [tagger.labels.index(label) for row in LABELS for label in row]
    entropy = -np.log(table[np.arange(len(gold)), gold]).mean()
    assert tagger.objectives[-1] == pytest.approx(entropy, rel=2e-3)
    assert entropy < 0.8 * tagger.objectives[0]


def test_early_stopping_returns_the_best_epoch(bilstm):
    # The places have other labels than in training, one of them new.
    wrong = [[*row[:-1], "O" if n % 2 else "B-ORG"] for n, row in enumerate(LABELS)]
    steps = []
    tagger = train(bilstm, held_out=(SENTENCES, wrong), patience=2, callback=steps.append)
    scores = [data.evaluate(wrong, step.params.tag(SENTENCES)).f1 for step in steps]
    assert tagger.held_out_scores.tolist() == scores
    assert (tagger.stop_reason, len(tagger.objectives)) == ("stalled", len(steps))
    assert np.argmax(scores[1:]) + 1 == steps[-1].iteration - 2
    best = max(n for n, score in enumerate(scores) if score == max(scores[1:]))
    assert same(tagger.encoder, steps[best].params.encoder)


def test_a_callback_stops_it_and_bars_show(bilstm, capsys):
    tagger = train(bilstm, callback=lambda step: step.iteration == 2, progress=True)
    assert (tagger.stop_reason, len(tagger.objectives)) == ("callback", 3)
    assert "epoch 2" in capsys.readouterr().err


@pytest.mark.slow
def test_partial_labels(bert):
    labels = [[None, *row[1:-1], {"B-LOC", "O"}] for row in LABELS[:3]] + LABELS[3:]
    tagger = train(bert, labels, held_out=(SENTENCES, labels), max_iter=60, patience=60)
    assert tagger.held_out_scores.max() == 1
    assert tagger.tag(SENTENCES[3:]) == LABELS[3:]


@pytest.mark.slow
def test_a_gradient_that_redoes_each_block_is_the_same(bert, monkeypatch):
    inputs, _ = bert.prepare(SENTENCES[:2])

    def gradient():
        return jax.jit(jax.grad(lambda m: m(inputs, rngs=nnx.Rngs(0))[..., 0].sum()))(bert)

    usual = gradient()
    monkeypatch.setattr("seqjax.nn.transformer._MOST_PIECES_KEPT", 0)
    for a, b in zip(jax.tree.leaves(usual), jax.tree.leaves(gradient()), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [*LABELS[:-1], ["O", "I-PER", "O", "O"]]}, "sentence 11 has I-PER after O"),
        ({"labels": [*LABELS[:-1], [None, "O", {"I-PER"}, "O"]]}, "sentence 11 has no legal"),
        ({"labels": [["O"], *LABELS[1:]]}, "sentence 0 has 3 tokens but 1 labels"),
        ({"labels": LABELS[:3]}, "sentence 3 has no labels"),
        ({"labels": [], "sentences": []}, "nothing to train on"),
        ({"held_out": (SENTENCES[:1], [["O"]])}, "held-out data, sentence 0 has 3 tokens"),
        ({"held_out": SENTENCES}, "pass a pair"),
        ({"head": "memm"}, "choose crf or softmax"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"learning_rate": float("nan")}, "learning_rate is nan"),
        ({"learning_rate": 1e38}, "lower the learning rate"),
        ({"encoder": "bilstm"}, "BiLSTM.for_corpus"),
    ],
)
def test_mistakes(bilstm, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(**{"encoder": bilstm} | options)


def test_a_regular_expression_is_checked_and_then_always_kept(bilstm, tmp_path):
    with pytest.raises(ValueError, match="sentence 0 has no legal tagging"):
        train(bilstm, scheme="O+", max_iter=0)
    pattern = " | ".join(" ".join(row) for row in LABELS)
    train(bilstm, scheme=pattern, max_iter=0).save(tmp_path / "model")
    tagger = nn.Tagger.load(tmp_path / "model")
    assert all(
        row in LABELS for scheme in (None, "BIO") for row in tagger.tag(SENTENCES, scheme=scheme)
    )
