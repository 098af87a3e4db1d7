"""How the sweeps compile on a CPU: where a loop is made whole, and whether that still pays."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax.runtime.compiling import loops, tiers
from seqjax.runtime.compiling.programs import Program
from tests import oracle
from tests.scale.jobs import finish, start

pytestmark = pytest.mark.usefixtures("optimised")
needed = pytest.mark.skipif(not loops.is_available(), reason="this XLA has no use for it")

T = 5000


def chain(size, *, varying=False, masked=False, dtype=np.float32):
    rng = np.random.default_rng(size)
    edges = rng.standard_normal((T - 1,) * varying + (size, size), dtype)
    mask = rng.random(T) < 0.9 if masked else None
    return sj.Chain(rng.standard_normal((T, size), dtype), edges, mask=mask)


def whole_loops(query, *arguments):
    text = Program(query).lower(tiers.Tier.OPTIMISTIC, *arguments).compile().as_text()
    return sum(" call(" in line and f'{loops.MARK}="true"' in line for line in text.splitlines())


@needed
def test_xla_still_needs_the_request_and_still_honours_it(monkeypatch):
    asked = whole_loops(sj.log_partition, chain(16))
    monkeypatch.setattr(loops, "is_available", lambda: False)
    alone = whole_loops(sj.log_partition, chain(17))
    assert asked == 2, "XLA no longer honours the request; remove compiling/loops.py"
    assert alone == 0, "XLA now does this unasked; remove compiling/loops.py"


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is a CPU's scheduler that is slow")
def test_a_step_of_a_batch_has_at_most_eight_kernels():
    batch = chain(17)._replace(unary=np.zeros((32, 128, 17), np.float32))
    text = Program(sj.marginals).lower(tiers.Tier.OPTIMISTIC, batch).compile().as_text()
    bodies = [text.split(f"\n%{name} ")[1] for name in re.findall(r"body=%([\w.]+)", text)]
    kernels = [len(re.findall(r" (fusion|copy|dot)\(", body.split("\n}")[0])) for body in bodies]
    assert len(kernels) == 2
    assert max(kernels) <= 8


def test_other_platforms_and_batches_get_a_plain_loop():
    exported = jax.jit(sj.marginals).trace(chain(8)).lower(lowering_platforms=("cuda",))
    assert loops.MARK not in exported.as_text()
    batch = chain(8)._replace(unary=np.zeros((2, T, 8), np.float32))
    assert loops.MARK not in jax.jit(sj.marginals).lower(batch).as_text()


@needed
@pytest.mark.parametrize(
    ("size", "options"),
    [(5, {"masked": True}), (32, {}), (9, {"varying": True, "masked": True}), (12, {"dtype": "d"})],
)
def test_a_whole_loop_is_right_inside_the_callers_control_flow(size, options):
    scores = chain(size, **options)

    def codes(scores):
        return *jax.value_and_grad(sj.log_partition, allow_int=True)(scores), sj.viterbi(scores)

    def nested(scores):
        return jax.lax.map(jax.checkpoint(lambda _: codes(scores)), np.arange(2))

    with jax.enable_x64("dtype" in options), tiers.forced(tiers.Tier.TUNED):
        log_z, gradient, path = jax.device_get(Program(nested)(scores))
    wanted = oracle.forward_backward(scores)
    assert_allclose(log_z, wanted.log_z, 1e-5)
    assert_allclose(gradient.unary[1], wanted.marginals, atol=1e-4)
    assert_allclose(oracle.score(scores, path.labels[1]), oracle.viterbi(scores)[1], 1e-7)


@needed
def test_scores_that_are_constants_of_the_callers_jit():
    script = f"""
import jax, seqjax as sj
from tests.runtime.test_loops import chain
scores = chain(6)
def codes(edges):
    whole = scores._replace(transition=edges)
    return sj.log_partition(whole), sj.marginals(scores)[{T // 2}, 0], sj.viterbi(whole).score
print(*jax.jit(codes)(scores.transition))
"""
    wanted = oracle.forward_backward(chain(6))
    expected = wanted.log_z, wanted.marginals[T // 2, 0], oracle.viterbi(chain(6))[1]
    found = finish(start("-c", script))  # apart, since XLA would end the process
    assert_allclose(np.float64(found.split()[-3:]), expected, 1e-5)
