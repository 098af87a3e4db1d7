import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import semirings as sr
from seqjax.testing import enumerate_paths
from tests.chain.examples import LAYOUTS, answers, batch, normal


@pytest.mark.parametrize("layout", [LAYOUTS[0], LAYOUTS[2]])
def test_a_batch_matches_the_oracle(layout):
    wanted = [answer.log_z for answer in answers(layout)]
    assert_allclose(enumerate_paths(batch(layout), sr.Log()), wanted, rtol=1e-5, atol=1e-5)


def test_it_exposes_a_wrong_hook():
    class Transposed(sr.MaxPlus):
        def vecmat(self, vector, matrix):
            return super().vecmat(vector, matrix.T)

    rng = np.random.default_rng(0)
    chain = sj.Chain(normal(rng, 4, 3), normal(rng, 3, 3))
    listed = enumerate_paths(chain, Transposed())
    assert_allclose(listed, sj.path_sum(chain, sr.MaxPlus()), rtol=1e-6)
    assert abs(listed - sj.path_sum(chain, Transposed())) > 0.01


def test_too_many_paths_and_a_traced_mask_are_refused():
    chain = sj.Chain(np.zeros((6, 10)), np.zeros((10, 10)), mask=np.ones(6, bool))
    with pytest.raises(ValueError, match=r"10\^6 paths, over the limit of 100,000"):
        enumerate_paths(chain, sr.Count())
    with pytest.raises(TypeError, match="call this outside jit"):
        jax.jit(enumerate_paths, static_argnums=1)(chain, sr.Count())
    assert enumerate_paths(chain._replace(mask=np.arange(6) > 0), sr.Count()) == 100_000
