"""The CRF layer, against enumeration and pytorch-crf."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import seqjax as sj
from seqjax import data, losses, nn
from tests import oracle

BIO = ["O", "B-X", "I-X"]
MASK = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0], [0, 0, 0, 0, 0]], bool)
GOLD = np.where(MASK, [[1, 2, 0, 1, 1], [0, 1, 0, 2, 0], [0, 0, 1, 0, 0], [0] * 5], -100)
SCORES = np.random.default_rng(0).standard_normal((4, 5, 3), np.float32)


def bio():
    return nn.CRF(3, names=BIO, scheme="BIO", rngs=nnx.Rngs(0))


@jax.jit
def loss_and_gradients(layer, scores, labels, mask):
    def total(layer, scores):
        each = losses.crf(layer(scores, mask=mask), labels)
        return each.sum(), each

    gradients, each = jax.grad(total, (0, 1), has_aux=True)(layer, scores)
    return each, *gradients


def test_holes_and_masked_labels_against_enumeration():
    layer = bio()
    dirty = np.where(MASK[..., None], SCORES, np.nan)
    each, by_layer, by_scores = loss_and_gradients(layer, dirty, GOLD, MASK)
    paths = sj.viterbi(layer(dirty, mask=MASK)).labels
    start, transition = np.array(layer.start[...]), np.array(layer.transition[...])
    start[2] = transition[0, 2] = -np.inf
    rows = oracle.rows(sj.Chain(SCORES, transition, start, layer.end[...], MASK))
    for n, row in enumerate(rows[:3]):
        listed = oracle.enumerate_all(row)
        assert each[n] == pytest.approx(listed.log_z - oracle.score(row, GOLD[n]), abs=1e-5)
        expected = listed.marginals - (GOLD[n][:, None] == np.arange(3))
        np.testing.assert_allclose(by_scores[n], expected, atol=1e-5)
        np.testing.assert_array_equal(paths[n], listed.paths[0])
    assert each[3] == 0
    assert by_layer.start[2] == by_layer.transition[0, 2] == 0


def test_loss_gradients_and_paths_equal_pytorch_crf():
    torchcrf = pytest.importorskip("torchcrf")
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(1)
    scores, labels = rng.standard_normal((6, 20, 7), np.float32), rng.integers(7, size=(6, 20))
    mask = np.arange(20) < np.array([20, 1, 2, 9, 13, 19])[:, None]
    layer, peer = nn.CRF(7, rngs=nnx.Rngs(0)), torchcrf.CRF(7, batch_first=True)
    pairs = {"transition": "transitions", "start": "start_transitions", "end": "end_transitions"}
    for ours, theirs in pairs.items():
        values = rng.standard_normal(getattr(layer, ours).shape, np.float32)
        getattr(layer, ours)[...], getattr(peer, theirs).data = values, torch.tensor(values)

    emissions = torch.tensor(scores, requires_grad=True)
    expected = -peer(emissions, torch.tensor(labels), torch.tensor(mask), reduction="none")
    expected.sum().backward()
    each, by_layer, by_scores = loss_and_gradients(layer, scores, labels, mask)
    np.testing.assert_allclose(each, expected.detach().numpy(), rtol=1e-5)
    np.testing.assert_allclose(by_scores, emissions.grad.numpy(), atol=2e-5)
    for ours, theirs in pairs.items():
        gradient = getattr(peer, theirs).grad.numpy()
        np.testing.assert_allclose(getattr(by_layer, ours)[...], gradient, atol=1e-4)
    paths = np.asarray(sj.viterbi(layer(scores, mask=mask)).labels)
    assert [p[p >= 0].tolist() for p in paths] == peer.decode(emissions, torch.tensor(mask))


def test_weight_decay_and_optimiser_state_stay_finite():
    layer = bio()
    optimizer = nnx.Optimizer(layer, optax.adamw(0.1, weight_decay=0.1), wrt=nnx.Param)

    @nnx.jit
    def step(layer, optimizer):
        value, gradient = nnx.value_and_grad(lambda m: losses.crf(m(SCORES, MASK), GOLD).sum())(
            layer
        )
        optimizer.update(layer, gradient)
        return value

    values = [step(layer, optimizer) for _ in range(10)]
    assert values[-1] < values[0] - 1
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(nnx.state((layer, optimizer))))
    assert layer(SCORES).transition[0, 2] == -np.inf


def test_bfloat16_scores_are_computed_in_float32():
    rounded = jnp.asarray(SCORES, jnp.bfloat16)
    each, by_layer, by_scores = loss_and_gradients(bio(), rounded, GOLD, MASK)
    expected = loss_and_gradients(bio(), rounded.astype(jnp.float32), GOLD, MASK)
    np.testing.assert_allclose(each, expected[0], rtol=1e-6)
    np.testing.assert_allclose(by_layer.transition[...], expected[1].transition[...], atol=1e-6)
    assert (each.dtype, by_scores.dtype) == (jnp.float32, jnp.bfloat16)


@pytest.mark.parametrize(
    ("scheme", "names"),
    [("BIO", [*BIO, "I-Y"]), ("BIOES", ["B-X", "I-X", "E-X", "O"]), ("BMES", list("BMES"))],
)
def test_paths_are_well_formed_whatever_the_scores(scheme, names):
    layer = nn.CRF(4, names=names, scheme=scheme, rngs=nnx.Rngs(0))
    scores = 1e6 * np.random.default_rng(0).standard_normal((50, 6, 4), np.float32)
    for path in sj.viterbi(layer(scores)).labels.tolist():
        labels = [names[y] for y in path]
        assert min(path) >= 0
        assert data.spans(labels, strict=scheme) == data.spans(labels)


def test_constraints_of_ones_own_add_to_a_scheme():
    own = [True, False, True], np.ones((3, 3), bool), [True] * 3
    layer = nn.CRF(3, names=BIO, scheme="BIO", constraints=own, rngs=nnx.Rngs(0))
    assert np.isfinite(layer(SCORES).start).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([2, 0, 2, 3], "sentence 1 starts with E"),
        ([3, 0, 1, 2], "sentence 1 has M after S at position 2"),
        ([3, 0, 3, 0], "sentence 1 ends with B"),
        ([3, 0, -100, 3], "label -100 at position 2 of sequence 1"),
    ],
)
def test_illegal_gold_labels_name_their_sentence(row, message):
    layer = nn.CRF(4, names=list("BMES"), scheme="BMES", rngs=nnx.Rngs(0))
    mask = [[1, 0, 1, 1]] * 2
    layer.check_labels([[0, -100, 2, 3]] * 2, mask)
    with pytest.raises(ValueError, match=message):
        layer.check_labels([[0, -100, 2, 3], row], mask)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (0, {}, "num_labels is 0"),
        (3, {"scheme": "BIO"}, "needs the labels' names"),
        (2, {"names": BIO}, "2 distinct names"),
        (2, {"names": ["NOUN", "VERB"], "scheme": "BIO"}, "not in the BIO scheme"),
        (3, {"constraints": [np.ones(3), np.ones((3, 3)), np.ones(3)]}, r"bool\[3, 3\]"),
        (4, {}, r"scores has shape \(4, 5, 3\) but the layer has 4 labels"),
    ],
)
def test_mistakes(size, options, message):
    with pytest.raises(ValueError, match=message):
        nn.CRF(size, rngs=nnx.Rngs(0), **options)(SCORES)
