import jax
import jax.numpy as jnp
import numpy as np
import pytest

import seqjax as sj
from seqjax import crf, hmm, storage, testing
from tests import oracle
from tests.crf.examples import K, chain_by_loops, random_features, random_model


@pytest.mark.parametrize(
    "kinds",
    [
        ("sparse", None, False),
        ("valued", "sparse", False),
        ("dense", "dense", True),
        (None, "valued", False),
        (None, None, True),
    ],
)
def test_scores_match_loops(kinds):
    random = np.random.default_rng(0)
    model = random_model(random, edge=True, function=True)
    features = random_features(random, 4, *kinds)
    found = oracle.enumerate_all(jax.device_get(crf.to_chain(model, features)))
    expected = oracle.enumerate_all(chain_by_loops(model, features))
    np.testing.assert_array_equal(found.paths, expected.paths)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)


@pytest.mark.slow
def test_the_gradient_is_a_difference_of_counts_whatever_the_padding_holds():
    random = np.random.default_rng(1)
    model = random_model(random, edge=True, function=True)
    rows = [random_features(random, 4, "valued", "dense", True) for _ in range(2)]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *rows)
    mask = np.array([[1, 1, 1, 1], [0, 1, 1, 0]], bool)
    for leaf in jax.tree.leaves(batch):
        leaf[~mask] = 99 if leaf.dtype.kind == "i" else np.nan
    labels = random.integers(K, size=(2, 4))
    testing.check_gradient(lambda w: crf.to_chain(w, batch, mask), model, labels, hessian=False)


def test_functions_see_none_before_the_first_label():
    functions = [
        lambda previous, current, x, t: previous is None and current == "b",
        lambda previous, current, x, t: x[t] * (previous == "a" and current == "b"),
    ]
    model = crf.CRF(np.zeros((0, 2)), function=np.array([10.0, 1.0]))
    chain = crf.to_chain(model, crf.tabulate(functions, [2, 3, 5], "ab"))
    paths = [[1, 0, 1], [0, 1, 1], [0, 0, 0]]
    assert oracle.score(jax.device_get(chain), paths).tolist() == [15, 3, 0]


@pytest.mark.parametrize("features", [crf.Sparse([[0], [0]], [[-2.0], [0.0]]), [[-2.0], [0.0]]])
def test_a_banned_weight_bans_only_where_its_feature_fires(features):
    unary = crf.to_chain(crf.CRF([[1.0, -np.inf]]), features).unary
    assert unary.tolist() == [[-2, -np.inf], [0, 0]]


def test_an_hmm_keeps_its_conditional_distribution():
    emission = np.array([[0.1, 0.9, 0.0], [0.7, 0.2, 0.1]])
    initial, transition = np.array([0.6, 0.4]), np.array([[1.0, 0.0], [0.4, 0.6]])
    symbols = np.array([0, 2, 1, 0])
    model = hmm.HMM.from_probs(initial, transition, hmm.Categorical.from_probs(emission))
    chain = crf.to_chain(crf.from_hmm(model), crf.Sparse(symbols[:, None]))
    every = oracle.enumerate_all(jax.device_get(chain))
    y = every.paths
    joint = (
        initial[y[:, 0]] * transition[y[:, :-1], y[:, 1:]].prod(1) * emission[y, symbols].prod(1)
    )
    assert len(y) == 3
    np.testing.assert_allclose(every.probs, joint / joint.sum(), rtol=1e-5)


def test_an_hmm_with_other_emissions_takes_their_log_density():
    model = hmm.HMM.from_probs([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], hmm.Poisson([1.0, 5.0]))
    counts = np.array([0, 4, 7])
    chain = crf.to_chain(crf.from_hmm(model), model.emission.log_density(counts))
    found, expected = map(oracle.enumerate_all, (chain, hmm.to_chain(model, counts)))
    np.testing.assert_allclose(found.marginals, expected.marginals, atol=1e-6)


def test_an_unknown_id_is_an_error_or_under_jit_a_nan():
    model = crf.CRF(np.ones((2, 2)))
    for bad in 2, -2:
        features = crf.Sparse(jnp.array([[0], [bad]]))
        with pytest.raises(ValueError, match=f"feature {bad} at position 1 is out of range"):
            crf.to_chain(model, features)
        assert np.isnan(jax.jit(crf.to_chain)(model, features).unary[1]).all()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.zeros((4, 3), int), "wrap them in Sparse"),
        (crf.Sparse([0, 1]), r"ids\[:, None\]"),
        (crf.Sparse([[0.5]]), "pass integers"),
        (crf.Sparse([[0]], [[1, 2]]), "values have shape"),
        (crf.Sparse([[0]], [[np.inf]]), "value inf at position 0"),
        (crf.Features(), "features are empty"),
        (crf.Features(edge=crf.Sparse([[0]])), "num_edges"),
    ],
)
def test_bad_features_get_a_remedy(features, message):
    with pytest.raises((ValueError, TypeError), match=message):
        crf.to_chain(crf.CRF.zeros(num_labels=2, num_features=2), features)


def test_bad_weights_get_a_remedy():
    with pytest.raises(ValueError, match=r"transition weights have shape \(2, 3\)"):
        crf.to_chain(crf.CRF(np.ones((1, 2)), np.ones((2, 3))), [[1.0]])
    with pytest.raises(TypeError, match="pass a CRF"):
        crf.to_chain(sj.Chain(0, 0), [[1.0]])


def test_saving(tmp_path):
    model = random_model(np.random.default_rng(0), edge=True)
    storage.save(tmp_path / "model", model)
    copy = storage.load(tmp_path / "model")
    assert type(copy) is crf.CRF
    np.testing.assert_equal(tuple(copy), tuple(model))
