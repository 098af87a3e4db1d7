"""The checks that every package shares."""

import dataclasses

import jax
import numpy as np
import pytest

import seqjax as sj
from seqjax import beam, crf, hmm, structures
from seqjax.checks import require_counts
from seqjax.structures.base import Structure
from tests.nn import examples

ZEROS = np.zeros((4, 2))
CHAIN, MODEL = sj.Chain(ZEROS, np.eye(2)), hmm.HMM.from_probs([1.0], [[1.0]], [[0.5, 0.5]])
STAY = beam.LowRank(np.eye(2), np.eye(2))
MASKED = {
    "chain": lambda mask: sj.viterbi(CHAIN._replace(mask=mask)),
    "crf": lambda mask: crf.to_chain(crf.CRF(np.eye(2)), ZEROS, mask),
    "hmm": lambda mask: hmm.to_chain(MODEL, np.zeros(4), mask),
    "beam": lambda mask: beam.search(ZEROS, STAY, width=1, mask=mask),
    "bert": lambda mask: examples.encoder("bert").hidden_states([[0] * 4], [mask]),
    "nn.CRF": lambda mask: sj.nn.CRF(2, rngs=examples.rngs()).check_labels([0] * 4, mask),
    "structure": lambda mask: structures.viterbi(
        structures.HiddenStates(CHAIN._replace(mask=mask), 2)
    ),
}
COUNTED = {
    "k": lambda n: sj.top_k(CHAIN, n),
    "width": lambda n: beam.search(ZEROS, STAY, width=n),
    "horizon": lambda n: hmm.forecast(MODEL, [0], n),
    "length": lambda n: hmm.sample(jax.random.key(0), MODEL, n),
    "restarts": lambda n: hmm.fit(jax.random.key(0), [0, 1], 1, hmm.Poisson, restarts=n),
    "max_iter": lambda n: hmm.baum_welch(MODEL, [0], max_iter=n),
}


@pytest.mark.parametrize("name", MASKED)
def test_an_additive_mask_is_refused(name):
    with pytest.raises(ValueError, match="mask has a negative or NaN entry"):
        MASKED[name](np.array([0, 0, 0, -np.inf]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (name, value)
        for name in COUNTED
        for value in (-1, 1.5, "2", None)
        if (name, value) != ("restarts", None)  # that is its default
    ],
)
def test_a_count_must_be_a_whole_number(name, value):
    with pytest.raises(ValueError, match=f"{name} is .*; pass a whole number"):
        COUNTED[name](value)


def test_a_count_may_be_any_kind_of_integer():
    for value in (np.uint8(3), np.array(3), jax.numpy.array(3), 2**70):
        assert require_counts(1, count=value) is None


def test_a_structure_whose_first_field_is_static_makes_a_round_trip():
    @dataclasses.dataclass(frozen=True)
    class Scaled(Structure):
        factor: int = dataclasses.field(metadata={"static": True})
        table: float
        to_chain = None

    assert jax.tree.map(lambda leaf: leaf + 1, Scaled(2, 5.0)) == Scaled(2, 6.0)


def test_an_hmm_with_durations_is_no_crf():
    with pytest.raises(ValueError, match="explicit durations"):
        crf.from_hmm(MODEL._replace(log_durations=np.log([[0.5, 0.5]])))
