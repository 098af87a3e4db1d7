"""Small examples whose answers can be worked out on paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import semirings as sr


@pytest.mark.slow
def test_umbrella():
    emission = np.array([[0.1, 0.9], [0.8, 0.2]])
    chain = sj.Chain(*map(np.log, (emission.T[[0, 0, 1]], [[0.7, 0.3], [0.4, 0.6]], [0.6, 0.4])))
    alpha, beta = sj.forward(chain, sr.Probability()), sj.backward(chain, sr.Probability())
    assert_allclose(alpha, [[0.06, 0.32], [0.017, 0.168], [0.07119, 0.02118]], rtol=1e-5)
    assert_allclose(beta, [[0.1635, 0.258], [0.69, 0.48], [1, 1]], rtol=1e-5)
    assert_allclose(np.exp(sj.log_partition(chain)), 0.09237, rtol=1e-5)
    assert_allclose(sj.marginals(chain)[:, 1], [0.893797, 0.873011, 0.229295], atol=1e-6)
    best = sj.viterbi(chain)
    assert best.labels.tolist() == [1, 1, 0]
    assert_allclose(np.exp(best.score), 0.055296, rtol=1e-5)


def test_global_decoding_differs_from_local():
    chain = sj.Chain(np.log([[0.8, 0.7], [0.6, 0.9]]), np.log([[0.1, 0.2], [0.1, 1.0]]))
    weights = np.exp(sj.score(chain, [[0, 0], [0, 1], [1, 0], [1, 1]]))
    assert_allclose(weights, [0.048, 0.144, 0.042, 0.63], rtol=1e-5)
    assert sj.viterbi(chain).labels.tolist() == [1, 1]
    assert chain.unary.argmax(1).tolist() == [0, 1]


def test_john_lives_in_london():
    chain = sj.Chain(
        unary=[[1.5, 0.2, 0.1], [0.1, 1.2, 0.1], [0.1, 1.0, 0.1], [0.3, 0.2, 1.8]],
        transition=[[0.1, 1.0, 0.1], [0.5, 0.3, 0.8], [0.1, 1.0, 0.1]],
        start=[0.1, 0.5, 0.1],
    )
    alpha = np.exp(sj.forward(chain, sr.Log()))
    assert_allclose(alpha[:2], [[4.9530, 2.0138, 1.2214], [11.2108, 64.7494, 12.4945]], atol=1e-4)
    assert float(sj.log_partition(chain)) == pytest.approx(9.306524)
    assert_allclose(sj.entropy(chain), 3.374764, atol=1e-5)
    assert_allclose(sj.marginals(chain)[1], [0.159052, 0.663682, 0.177265], atol=1e-6)
    labels, scores = sj.top_k(chain, 4)
    assert labels[0].tolist() == [0, 1, 1, 2]
    assert_allclose(scores, [7.7, 6.6, 6.4, 6.4], rtol=1e-6)
    assert_allclose(np.exp(sj.log_prob(chain, labels[0])), 0.200584, atol=1e-6)
