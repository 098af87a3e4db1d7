import numpy as np
import pytest
from scipy.special import log_softmax

from seqjax import Chain, crf
from tests import oracle
from tests.crf.examples import K, chain_by_loops, random_features, random_model


def test_packed_sequences_equal_separate_ones_even_beside_an_impossible_one():
    random = np.random.default_rng(0)
    model = random_model(random, edge=True)
    model.transition[0, 2] = model.end[1] = -np.inf
    lengths = [3, 0, 1, 2, 40, 7]
    sequences = [random_features(random, length, "valued", "sparse") for length in lengths]
    allowed = [(random.random((length, K)) < 0.7) | np.eye(K, dtype=bool)[0] for length in lengths]
    allowed[3] = np.eye(K, dtype=bool)[[0, 2]]
    paths = crf.decode(model, sequences, allowed=allowed)
    marginals = crf.marginals(model, sequences, allowed=allowed)
    assert paths[3].tolist() == [-1, -1]
    for n, features in enumerate(sequences):
        chain = chain_by_loops(model, features)
        chain.unary[~allowed[n]] = -np.inf
        np.testing.assert_array_equal(paths[n], oracle.viterbi(chain)[0])
        expected = oracle.forward_backward(chain).marginals
        np.testing.assert_allclose(marginals[n], expected, atol=1e-5)


def test_local_decoding_normalises_each_step():
    random = np.random.default_rng(1)
    model = random_model(random)
    sequences = [random_features(random, length) for length in random.integers(2, 9, 30)]
    paths = crf.decode(model, sequences, local=True)
    differ = 0
    for features, path in zip(sequences, paths, strict=True):
        chain = chain_by_loops(model, features)
        differ += (path != oracle.viterbi(chain)[0]).any()
        chain.unary[-1] += model.end
        steps = log_softmax(chain.transition + chain.unary[1:, None], axis=-1)
        local = Chain(0 * chain.unary, steps, model.start + chain.unary[0])
        np.testing.assert_array_equal(path, oracle.viterbi(local)[0])
    assert differ


def test_nothing_to_decode():
    model = crf.CRF(np.eye(2))
    assert crf.decode(model, []) == []
    assert crf.marginals(model, [np.zeros((0, 2))])[0].shape == (0, 2)


def test_mistakes_name_the_sequence():
    model, one = crf.CRF(np.eye(2)), crf.Sparse([[0], [1]])
    with pytest.raises(TypeError, match="pass a list of sequences"):
        crf.decode(model, one)
    with pytest.raises(ValueError, match="feature 5 at position 0 of sequence 1"):
        crf.decode(model, [one, crf.Sparse([[5]])])
    with pytest.raises(ValueError, match="sequence 1 has other kinds"):
        crf.decode(model, [one, np.eye(2)])
    with pytest.raises(ValueError, match="allowed at position 1 of sequence 0"):
        crf.decode(model, [one], allowed=[[[True, False], [False, False]]])
