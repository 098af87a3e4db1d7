import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

import seqjax as sj
from seqjax import losses
from tests import oracle

MASKS = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0]], bool)


@pytest.fixture(params=["shared", "varying"])
def case(request):
    """A batch with a ban, holes and an empty row, NaN under its mask, and legal labels."""
    normal = np.random.default_rng(0).normal
    transition = normal(size=(3, 3) if request.param == "shared" else (4, 3, 3, 3))
    transition[..., 0, 2] = -np.inf
    unary = np.where(MASKS[..., None], normal(size=(4, 4, 3)), np.nan)
    chain = sj.Chain(unary, transition, normal(size=3), normal(size=3), MASKS)
    return chain, np.where(MASKS, [2, 0, 1, 1], -100)


def local_log_prob(chain, labels):
    live, total = np.flatnonzero(chain.mask), 0.0
    for n, t in enumerate(live):
        edges = chain.transition if chain.transition.ndim == 2 else chain.transition[t - 1]
        step = chain.unary[t] + (edges[labels[live[n - 1]]] if n else chain.start)
        total += log_softmax(step + (t == live[-1]) * chain.end)[labels[t]]
    return total


@pytest.mark.slow
def test_values_match_enumeration(case):
    chain, labels = case
    random = np.random.default_rng(1)
    allowed = (random.random((4, 4, 3)) < 0.5) | (labels[..., None] == np.arange(3))
    cost = random.random((4, 4, 3)) * (labels[..., None] != np.arange(3))
    found = [
        losses.crf(chain, labels),
        losses.partial(chain, allowed),
        losses.memm(chain, labels),
        losses.structured_hinge(chain, labels),
        losses.structured_hinge(chain, labels, cost=cost),
    ]
    for n, row in enumerate(oracle.rows(chain)):
        every, gold, live = oracle.enumerate_all(row), oracle.score(row, labels[n]), MASKS[n]
        paths, times = every.paths[:, live], np.flatnonzero(live)
        expected = [
            every.log_z - gold,
            -np.log(every.probs[allowed[n][times, paths].all(1)].sum()),
            -local_log_prob(row, labels[n]),
            (every.scores + (paths != labels[n][live]).sum(1)).max() - gold,
            (every.scores + cost[n][times, paths].sum(1)).max() - gold,
        ]
        np.testing.assert_allclose([loss[n] for loss in found], expected, atol=1e-5)


def test_local_normalisation_scores_every_path_as_the_memm_does(case):
    chain, _ = case
    local = jax.device_get(losses.locally_normalized(chain))
    for row, normalised in zip(oracle.rows(chain), oracle.rows(local), strict=True):
        paths = np.array(list(itertools.product(range(3), repeat=4)))
        expected = [local_log_prob(row, path) for path in paths]
        np.testing.assert_allclose(oracle.score(normalised, paths), expected, atol=1e-5)


def only(chain, labels):
    return losses.partial(chain, jax.nn.one_hot(labels, 3) > 0)


@pytest.mark.parametrize("loss", [losses.crf, only, losses.memm, losses.structured_hinge])
def test_gradients_and_illegal_targets(loss):
    """Row 0 is ordinary, 1 has an illegal target, 2 no legal path, and 3 leads by 1e4."""
    random = np.random.default_rng(2)
    unary, transition = random.normal(size=(4, 4, 3)), random.normal(size=(3, 3))
    labels = np.array([[2, 0, 1, 1], [0, 2, 1, 1], [2, 0, 1, 1], [2, 0, 1, 1]])
    transition[0, 2] = unary[2, 1] = -np.inf
    unary[3] += 1e4 * np.eye(3)[labels[3]]

    @jax.jit
    def evaluate(unary):
        values, pull_back = jax.vjp(lambda u: loss(sj.Chain(u, transition), labels), unary)
        return values, pull_back(jnp.ones(4))[0]

    values, gradient = evaluate(unary)
    assert values[1:].tolist() == [np.inf, np.inf, pytest.approx(0, abs=1e-5)]
    assert values[3] >= 0
    np.testing.assert_allclose(gradient[1:], 0, atol=1e-6)
    step = 0.01 * random.normal(size=unary.shape)
    change = (evaluate(unary + step)[0][0] - evaluate(unary - step)[0][0]) / 2
    assert float((gradient * step)[0].sum()) == pytest.approx(float(change), abs=1e-5)


def test_mistakes():
    chain = sj.Chain(np.zeros((2, 3)), np.zeros((3, 3)))
    with pytest.raises(TypeError, match="pass booleans"):
        losses.partial(chain, np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"allowed has shape \(3, 2\)"):
        losses.partial(chain, np.ones((3, 2), bool))
    with pytest.raises(ValueError, match=r"cost has shape \(3, 3\)"):
        losses.structured_hinge(chain, [0, 1], cost=np.ones((3, 3)))
    for loss in losses.crf, losses.memm, losses.structured_hinge:
        with pytest.raises(ValueError, match="label 3 at position 1"):
            loss(chain, [0, 3])
