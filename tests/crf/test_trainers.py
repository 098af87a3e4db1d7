import functools

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from seqjax import crf, losses
from tests import oracle
from tests.crf.examples import K, chain_by_loops, penalised_loss, random_features, random_model

RANDOM = np.random.default_rng(0)
TRUTH = random_model(RANDOM)
SEQUENCES = [random_features(RANDOM, length) for length in [0, 1, 2, 3, 4, 4] * 4]
LABELS = [oracle.viterbi(chain_by_loops(TRUTH, features))[0] for features in SEQUENCES]
# No label sequence here uses this pair, so it may be banned.
BAN = min(
    np.ndindex(K, K), key=lambda p: sum(((y[:-1] == p[0]) & (y[1:] == p[1])).sum() for y in LABELS)
)
START = crf.CRF(*(np.zeros_like(table) for table in TRUTH[:4]))
START.transition[BAN] = -np.inf

LIKELIHOOD = {
    "lbfgs": (crf.LBFGS(), 100),
    "sgd": (crf.Minibatch(optax.sgd(optax.cosine_decay_schedule(1, 800), 0.8), batch_size=6), 200),
    "adam": (crf.Minibatch(optax.adam(optax.cosine_decay_schedule(0.1, 800)), batch_size=6), 200),
    "scaling": (crf.IterativeScaling(), 1000),
}
TRAINERS = LIKELIHOOD | {
    "owlqn": (crf.LBFGS(l1=0.3, l2=0.1), 100),
    "memm": (crf.LBFGS(loss=losses.memm), 100),
    "perceptron": (crf.Perceptron(), 300),
    "mira": (crf.MIRA(), 50),
    "svm": (crf.StructuredSVM(), 300),
}


@functools.cache
def trained(name):
    trainer, max_iter = TRAINERS[name]
    return crf.fit(START, SEQUENCES, LABELS, trainer=trainer, max_iter=max_iter, tol=1e-8)


def slope(objective, model):
    """Return the finite weights, and an objective's derivatives by central differences."""
    leaves, structure = jax.tree.flatten(model)
    flat = np.concatenate([np.asarray(leaf, float).ravel() for leaf in leaves])

    def at(weights):
        parts = np.split(weights, np.cumsum([leaf.size for leaf in leaves])[:-1])
        return objective(structure.unflatten(map(np.reshape, parts, map(np.shape, leaves))))

    steps = 1e-5 * np.eye(len(flat))[np.isfinite(flat)]
    return flat[np.isfinite(flat)], np.array([at(flat + s) - at(flat - s) for s in steps]) / 2e-5


@pytest.mark.parametrize("name", TRAINERS)
@pytest.mark.slow
def test_contract(name):
    fit, (trainer, _) = trained(name), TRAINERS[name]
    assert fit.stop_reason in ("converged", "max_iter")
    assert np.isinf(ravel_pytree(fit.model)[0]).sum() == 1
    assert fit.model.transition[BAN] == -np.inf
    assert fit.objectives[-1] < fit.objectives[1]
    paths = crf.decode(fit.model, SEQUENCES, local=name == "memm")
    assert np.mean(np.concatenate(paths) == np.concatenate(LABELS)) > 0.9

    steps = []
    again = crf.fit(
        START,
        iter(SEQUENCES),
        iter(LABELS),
        trainer=trainer,
        callback=lambda step: steps.append(step) or step.iteration == 2,
    )
    assert again.stop_reason == "callback"
    assert [step.value for step in steps] == again.objectives.tolist() == list(fit.objectives[:3])
    np.testing.assert_array_equal(steps[0].params.state, START.state)
    np.testing.assert_array_equal(steps[2].params.state, again.model.state)


def test_likelihood_trainers_agree_on_the_optimum():
    objective = functools.partial(penalised_loss, sequences=SEQUENCES, labels=LABELS, l2=1)
    best = trained("lbfgs")
    np.testing.assert_allclose(slope(objective, best.model)[1], 0, atol=2e-3)
    for name in LIKELIHOOD:
        fit = trained(name)
        assert fit.objectives[-1] == pytest.approx(objective(fit.model), rel=1e-5)
        assert fit.objectives[-1] == pytest.approx(best.objectives[-1], rel=2e-4), name
        np.testing.assert_allclose(fit.model.state, best.model.state, atol=0.05)


@pytest.mark.slow
def test_iterative_scaling_never_worsens(float64):
    start = jax.tree.map(np.float64, START)  # in float32, late gains are below the rounding
    fit = crf.fit(start, SEQUENCES, LABELS, trainer=crf.IterativeScaling(), max_iter=200, tol=0)
    assert len(fit.objectives) == 201
    assert np.diff(fit.objectives).max() < 0


def test_l1_meets_its_optimality_conditions_with_exact_zeros():
    model = trained("owlqn").model
    weights, gradient = slope(lambda m: penalised_loss(m, SEQUENCES, LABELS, 0.1), model)
    zero = weights == 0
    assert zero.sum() > 5
    assert (abs(gradient[zero]) < 0.302).all()
    np.testing.assert_allclose(gradient[~zero], -0.3 * np.sign(weights[~zero]), atol=2e-3)


def test_the_svm_solves_its_quadratic_program():
    pairs = list(zip(SEQUENCES, LABELS, strict=True))
    sizes = np.cumsum([table.size for table in START[:4]])
    basis = [
        crf.CRF(*map(np.reshape, np.split(unit, sizes[:-1]), map(np.shape, START[:4])))
        for unit in np.eye(sizes[-1])
    ]
    rows, costs = [], []
    for n, (features, gold) in enumerate(pairs):
        paths = oracle.enumerate_all(chain_by_loops(START, features)).paths
        counts = np.array(
            [oracle.score(chain_by_loops(unit, features), [gold, *paths]) for unit in basis]
        ).T
        rows.append(np.hstack([counts[0] - counts[1:], np.eye(len(pairs))[[n] * len(paths)]]))
        costs.append((paths != gold).sum(1))
    rows, costs, size = np.vstack(rows), np.concatenate(costs), sizes[-1]
    expected = minimize(
        lambda x: (x[:size] @ x[:size] / 2 + x[size:].sum(), np.r_[x[:size], np.ones(len(pairs))]),
        np.r_[np.zeros(size), np.full(len(pairs), 4)],
        jac=True,
        constraints={"type": "ineq", "fun": lambda x: rows @ x - costs, "jac": lambda x: rows},
    )
    assert trained("svm").objectives[-1] == pytest.approx(expected.fun, rel=0.02)


def test_the_perceptron_stops_once_it_is_right():
    fit = trained("perceptron")
    assert (fit.objectives[0], fit.stop_reason) == (0, "converged")
    assert all(map(np.array_equal, crf.decode(fit.model, SEQUENCES), LABELS))


def test_without_transitions_it_is_logistic_regression():
    x = np.random.default_rng(1).normal(size=(60, 4)) * [1, 1, 10, 0.1]
    y = (x[:, :3] + x[:, 3:]).argmax(1)
    expected = LogisticRegression(fit_intercept=False, tol=1e-9, max_iter=999)
    expected.fit(x, y, sample_weight=np.full(60, 0.5))  # halving the loss doubles its penalty
    parts = np.split(x, 6), np.split(y, 6)
    fit = crf.fit(crf.CRF(np.zeros((4, 3))), *parts, trainer=crf.LBFGS(l2=2), tol=1e-8)
    assert fit.model.transition is None
    np.testing.assert_allclose(fit.model.state, expected.coef_.T, atol=2e-3)


@pytest.mark.parametrize("name", ["partial", "scaling", "mira"])
@pytest.mark.slow
def test_every_kind_of_feature(name):
    random = np.random.default_rng(2)
    start = jax.tree.map(np.zeros_like, random_model(random, edge=True, function=True))
    sequences = [random_features(random, n, "valued", "sparse", True) for n in (1, 3, 2, 3)]
    labels = [random.integers(K, size=n) for n in (1, 3, 2, 3)]
    if name == "partial":
        labels[1] = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 0]], bool)
    trainer = TRAINERS.get(name, [None])[0]
    fit = crf.fit(start, sequences, labels, trainer=trainer, max_iter=1000, tol=1e-8)
    if name == "mira":
        assert fit.objectives[-1] < 0.05
    else:
        objective = functools.partial(penalised_loss, sequences=sequences, labels=labels, l2=1)
        assert fit.objectives[-1] == pytest.approx(objective(fit.model), rel=1e-5)
        np.testing.assert_allclose(slope(objective, fit.model)[1], 0, atol=0.01)


@pytest.mark.parametrize(
    ("labels", "trainer", "message"),
    [
        ([[0, 3]], None, "label 3 at position 1 of sequence 0"),
        (None, None, "labels is None"),
        ([[0]], None, "sequence 0 has 2 positions but 1 labels"),
        ([[0, 1], [0]], None, "labels for 2 sequences"),
        ([[0.0, 1.0]], None, "pass an integer"),
        ([np.ones((2, 3), bool)], crf.MIRA(), "MIRA needs every label"),
        ([[0, 0]], optax.adam(0.1), "crf.Minibatch"),
        ([[0, 0]], crf.IterativeScaling(), "negative features"),
    ],
)
def test_mistakes(labels, trainer, message):
    with pytest.raises((ValueError, TypeError), match=message):
        crf.fit(START, [crf.Sparse([[0], [1]], [[1], [-1]])], labels, trainer=trainer)


def test_labels_that_the_model_bans():
    labels = [*LABELS[:2], np.array(BAN), *LABELS[3:]]
    with pytest.raises(ValueError, match="bans the labels of sequence 2"):
        crf.fit(START, SEQUENCES, labels)


def test_bad_settings():
    with pytest.raises(ValueError, match="nothing to train on"):
        crf.fit(START, [], [])
    with pytest.raises(ValueError, match="l2 is -1"):
        crf.LBFGS(l2=-1)
    with pytest.raises(ValueError, match="needs a penalty"):
        crf.StructuredSVM(l2=0)


@pytest.mark.slow
def test_threads_take_the_steps_of_one_in_the_callers_precision(monkeypatch, float64):
    monkeypatch.setattr("seqjax.batching.feed._LEAST_FOR_A_THREAD", 1)
    one, two = (
        crf.fit(START, SEQUENCES, LABELS, trainer=crf.LBFGS(threads=n), max_iter=4) for n in (1, 2)
    )
    np.testing.assert_allclose(two.objectives, one.objectives, rtol=1e-12)
