"""Which program a call gets."""

import multiprocessing
import warnings

import jax
import numpy as np
import pytest

import seqjax as sj
from seqjax import crf, hmm
from seqjax.runtime.compiling import options, tiers
from seqjax.runtime.compiling.programs import Program
from seqjax.runtime.compiling.tiers import BREAK_EVEN, Tier
from tests import oracle

CHAIN = sj.Chain(np.zeros((4, 2)), np.eye(2))


def tier_of(program, **work):
    return Tier(int(program(0, **work)))


def reporter(**settings):
    return Program(lambda zero: zero + tiers.tracing.value.value, **settings)


def test_a_call_is_tuned_once_it_or_its_repeats_have_paid_for_that():
    program = reporter()
    found = [tier_of(program, work=BREAK_EVEN / 10) for _ in range(5)]
    assert found == [Tier.CHEAP] * 3 + [Tier.TUNED] * 2
    assert (tier_of(program, work=1), tier_of(program, work=BREAK_EVEN)) == (Tier.CHEAP, Tier.TUNED)


def test_the_tier_of_a_fits_part_does_not_depend_on_earlier_calls():
    program = reporter(in_fit=True)
    assert {tier_of(program, work=BREAK_EVEN / 60) for _ in range(100)} == {Tier.CHEAP}
    assert tier_of(program, work=BREAK_EVEN / 40) is Tier.TUNED


def test_the_ninth_fit_of_any_size_is_tuned():
    earlier = tiers.Usage()
    found = [tiers.for_fit(1, earlier=earlier) for _ in range(10)]
    assert found == [Tier.CHEAP] * 8 + [Tier.TUNED] * 2


@pytest.mark.slow
def test_a_repeated_hmm_fit_changes_its_program_once_and_keeps_its_answer(compilations):
    counts = np.random.default_rng(0).poisson(np.repeat([2, 9, 2], 50))
    start = hmm.HMM.from_probs([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hmm.Poisson([1.0, 5.0]))
    first = hmm.baum_welch(start, counts).log_likelihoods
    compilations.clear()
    for _ in range(12):
        np.testing.assert_allclose(hmm.baum_welch(start, counts).log_likelihoods, first, 1e-12)
    assert compilations == ["jit(_burst)"]


def test_a_callers_jit_gets_the_tuned_program_even_for_constants():
    program = reporter()
    assert Tier(int(jax.jit(lambda: program(0))())) is Tier.TUNED
    assert jax.jit(lambda: sj.log_partition(CHAIN))() == pytest.approx(sj.log_partition(CHAIN))


def test_an_option_that_xla_lacks_is_left_out(monkeypatch):
    known, unknown = ("xla_backend_optimization_level", 0), ("xla_no_such_option", True)
    monkeypatch.setattr(options, "UNOPTIMIZED", (unknown, known))
    assert tier_of(reporter()) is Tier.CHEAP
    if jax.default_backend() == "cpu":
        assert options.attempt(dict, (unknown, known)) == dict([known])


def test_the_cheap_program_has_one_sweep_each_way():
    def loops(tier):
        return Program(sj.marginals).lower(tier, CHAIN).as_text().count("stablehlo.while")

    assert loops(Tier.CHEAP) == loops(Tier.OPTIMISTIC) == 2
    assert loops(Tier.TUNED) == 4


def test_an_optimistic_fit_falls_back_where_probability_space_fails():
    # A state falls 300 nats behind and recovers.
    ids, start = np.repeat([0, 1], 3)[:, None], np.float32([[0, -100], [-101, 0]])
    model = crf.CRF(start, np.where(np.eye(2), 0, -np.inf))
    data = model, [crf.Sparse(ids)], [[0] * 6]
    with tiers.forced(Tier.OPTIMISTIC):
        assert np.isnan(Program(sj.log_partition)(crf.to_chain(model, crf.Sparse(ids))))
        found = crf.fit(*data, trainer=crf.LBFGS(l2=0), max_iter=2).objectives
    log_z = oracle.forward_backward(sj.Chain(start[ids[:, 0]], model.transition)).log_z
    assert found[0] == pytest.approx(log_z + 303, rel=1e-5)
    assert found[-1] < found[0] / 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_worker_forked_after_the_first_call_gets_an_error_and_does_not_hang():
    sj.viterbi(CHAIN)
    with (
        warnings.catch_warnings(action="ignore"),
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(RuntimeError, match=r"spawn.*fork before"),
    ):
        pool.apply_async(sj.viterbi, [CHAIN]).get(timeout=60)
