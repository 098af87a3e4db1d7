"""The fast route's check: it must never accept a wrong answer, and must keep fitted models."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax.chain.routes import exact, fast
from seqjax.chain.trellis import to_trellis
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import Program
from tests import oracle

COUNT, T, K = 4000, 48, 5
BAN = -np.inf


def hard_chain(rng):
    """Draw a transition's pattern, and then up to five kinds of trouble."""
    scale = rng.choice([0.3, 2, 8, 20, 80], p=[0.3, 0.3, 0.2, 0.1, 0.1])
    unary, edges = scale * rng.normal(size=(T, K)), rng.choice([1, 8, 30]) * rng.normal(size=(K, K))
    ends = rng.choice([1, 40]) * rng.normal(size=(2, K))
    stay, ladder = np.eye(K), np.eye(K) + np.eye(K, k=1)
    ring, some = stay + np.roll(stay, 1, 1), rng.random((K, K)) < 0.6
    allowed = [stay, ladder, ring, some, np.tri(K).T, np.ones((K, K))][rng.integers(6)]
    edges = np.where(allowed, edges, rng.choice([BAN, BAN, -45, -70, -100, -1e4]))
    if rng.random() < 0.4:  # a burst
        unary[(first := rng.integers(T)) : first + 4, rng.integers(K)] += rng.uniform(-50, 50)
    if rng.random() < 0.4:  # a state falls behind, leads, and falls behind again
        course = np.repeat([-1, 1, 1, -1], T // 4) * rng.uniform(0, 10) * rng.choice([-1, 1])
        unary[:, rng.integers(K)] += course
    if rng.random() < 0.3:  # the states are favoured in order
        unary += rng.uniform(0, 60) * stay[np.sort(rng.integers(K, size=T))]
    if rng.random() < 0.3:
        unary[rng.random((T, K)) < 0.05] = BAN
    if rng.random() < 0.3:
        ends[rng.integers(2), 1:] = BAN
    return sj.Chain(*map(np.float32, (unary, edges, *ends)), rng.random(T) < rng.choice([0.8, 1]))


def in_float64(chains):
    """Return log Z, the marginals and the counts, by the textbook recursions over the batch."""
    unary, edges, start, end, mask = chains
    total, seen = np.logaddexp.reduce, np.zeros((len(unary), 1), bool)
    alphas, betas, alpha, beta = [], [], start, end
    for t in range(T):
        arriving = np.where(seen, total(alpha[:, :, None] + edges, 1), start)
        alphas.append((alpha, seen))
        alpha = np.where(mask[:, t, None], arriving + unary[:, t], alpha)
        seen = seen | mask[:, t, None]
    log_z = total(alpha + end, 1)
    safe, counts = np.where(log_z > BAN, log_z, 0)[:, None], 0
    for t in reversed(range(T)):
        (before, seen), onward, live = alphas[t], beta + unary[:, t] - safe, mask[:, t, None]
        pairs = np.where((seen & live)[..., None], before[..., None] + edges + onward[:, None], BAN)
        counts += np.exp(pairs)
        betas.append(np.exp(np.where(seen | ~live, total(pairs, 1), start + onward)))
        beta = np.where(live, total(edges + (beta + unary[:, t])[:, None], 2), beta)
    return log_z, np.stack(betas[::-1], 1), counts


@functools.cache
def sweep():
    """Return the chains, a direction, and the true answers with the gradient's change along it."""
    rng = np.random.default_rng(0)
    chains = jax.tree.map(lambda *x: np.stack(x), *(hard_chain(rng) for _ in range(COUNT)))
    step = [rng.standard_normal(field.shape, np.float32) / 4 for field in chains[:2]]

    def moved(size):
        unary, edges, start, end = map(np.float64, chains[:4])
        return in_float64((unary + size * step[0], edges + size * step[1], start, end, chains.mask))

    size = np.float64(1e-4)
    pairs = zip(moved(size)[1:], moved(-size)[1:], strict=True)
    return chains, step, moved(0), [(a - b) / (2 * size) for a, b in pairs]


@Program
def accepted(chains):
    return jax.vmap(lambda c: fast.gradient(to_trellis(c), jnp.ones(1), counts=False)[1])(chains)


def test_the_batched_oracle_is_the_textbook_one():
    chains, _, found, _ = sweep()
    for number, chain in enumerate(oracle.rows(jax.tree.map(lambda x: x[:40], chains))):
        for ours, wanted in zip(found, oracle.forward_backward(chain), strict=True):
            assert_allclose(ours[number], wanted, 1e-8, 1e-8)


def test_the_sweep_lies_on_both_sides_of_the_check():
    with tiers.forced(tiers.Tier.TUNED):
        assert 0.25 < np.mean(accepted(sweep()[0])) < 0.75


def test_values_gradients_and_hessians_of_thousands_of_hard_chains(tier):
    chains, step, (log_z, marginals, counts), (marginal_changes, count_changes) = sweep()

    def total(unary, edges):
        return sj.log_partition(chains._replace(unary=unary, transition=edges))

    def gradient(*fields):
        return jax.grad(lambda *x: total(*x).sum(), (0, 1))(*fields)

    assert_allclose(sj.log_partition(chains), log_z, 1e-5, 1e-4)
    fields = tuple(chains[:2])
    with_change = Program(lambda *x: jax.jvp(gradient, x[:2], x[2:]))(*fields, *step)
    for first, second in (Program(gradient)(*fields), with_change[0]):
        assert_allclose(first, marginals, 0, 1e-4)
        assert_allclose(second, counts, 1e-4, 1e-4)
        assert not np.asarray(first)[chains.unary == BAN].any()
        assert not np.asarray(second)[chains.transition == BAN].any()
    assert_allclose(with_change[1][0], marginal_changes, 1e-3, 1e-4)
    assert_allclose(with_change[1][1], count_changes, 1e-3, 2e-3)


@pytest.mark.slow
def test_a_label_that_bans_put_out_of_reach_has_a_marginal_of_exactly_zero(tier):
    chains = sweep()[0]
    flat = [np.where(field == BAN, BAN, 0.0) for field in chains[:4]]
    assert not np.asarray(sj.marginals(chains))[in_float64((*flat, chains.mask))[1] == 0].any()


@pytest.mark.parametrize(
    ("second", "length", "size"),
    [(jax.hessian, 6, 2), (lambda f: jax.jacrev(jax.grad(f)), 2, 5)],
    ids=["forward", "reverse"],
)
def test_a_whole_hessian_with_no_mask_is_a_covariance(second, length, size):
    # With no mask to stand between them, XLA is free to merge the route's constant factors.
    def to_chain(weights):
        return sj.Chain(*(x.reshape(-1, size) for x in (weights[size**2 :], weights[: size**2])))

    weights = np.random.default_rng(0).standard_normal(size * (size + length), np.float32)
    paths = np.array(list(np.ndindex((size,) * length)))
    counts = np.transpose([oracle.score(to_chain(unit), paths) for unit in np.eye(len(weights))])
    wanted = np.cov(counts.T, aweights=np.exp(counts @ weights), bias=True)
    with tiers.forced(tiers.Tier.TUNED):
        found = Program(second(lambda w: sj.log_partition(to_chain(w))))(weights)
    assert_allclose(found, wanted, atol=1e-5)


def test_a_label_that_is_banned_gets_no_floor_in_either_sweep(optimised):
    unary = np.float32([[0, 0], [0, BAN], [BAN, 0], [0, 0]])

    def messages(chain):
        ahead = fast.forward(to_trellis(chain))
        return ahead.messages.leaving, fast.backward(ahead).messages.leaving

    for found in Program(messages).at(tiers.Tier.TUNED)(sj.Chain(unary, np.zeros((2, 2), "f"))):
        assert ((found == 0) == (unary == BAN)).all()


def in_phases(rng, size, count):
    stays = rng.integers(5, 16, (count, size))
    means = 1.5 * rng.normal(size=(size, 13))
    return means, [means.repeat(n, 0) + rng.normal(size=(n.sum(), 13)) for n in stays]


@pytest.mark.parametrize("leak", [0, 0.02], ids=["left to right", "dense"])
def test_fitted_models_are_accepted(leak):
    hmm = pytest.importorskip("seqjax.hmm")  # a bare accelerator may lack what it imports
    means, data = in_phases(np.random.default_rng(0), 8, 100)
    moves = np.eye(8) + np.eye(8, k=1) + leak
    moves /= moves.sum(1, keepdims=True)
    start = hmm.HMM.from_probs(moves[0], moves, hmm.DiagonalGaussian(means, 2 + 0 * means))
    model = hmm.baum_welch(start, data, max_iter=10, tol=0).model
    mask = np.arange(120) < np.array([len(x) for x in data])[:, None]
    values = np.zeros((100, 120, 13), np.float32)
    values[mask] = np.concatenate(data)
    assert all(map(is_accepted, oracle.rows(jax.device_get(hmm.to_chain(model, values, mask)))))


@jax.jit
def is_accepted(chain):
    return fast.gradient(to_trellis(chain), jnp.ones(1), counts=False)[1]


def test_a_confident_semi_markov_model_and_a_band_are_accepted():
    structures = pytest.importorskip("seqjax.structures")
    rng = np.random.default_rng(0)
    unary = np.float32(15 * np.eye(4)[rng.integers(4, size=30).repeat(6)])
    segments = structures.SemiMarkov(sj.Chain(unary, np.zeros((4, 4), "f")), np.zeros((8, 4), "f"))
    assert is_accepted(segments.to_chain())
    sources, targets = np.nonzero(np.tri(300, k=2) - np.tri(300, k=-1))
    band = sj.SparseTransition(sources, targets, np.zeros(len(sources), "f"))
    assert is_accepted(sj.Chain(rng.standard_normal((100, 300), "f"), band))


@pytest.mark.parametrize("size", [24, 128], ids=["a table for each", "one product"])
@pytest.mark.slow
def test_only_the_sequence_that_fails_the_check_is_computed_again(size, monkeypatch):
    rows, plain = [], exact.gradient

    def counted(scores, *others, **options):
        jax.debug.callback(lambda _: rows.append(1), scores.unary)
        return plain(scores, *others, **options)

    monkeypatch.setattr(exact, "gradient", counted)
    unary = np.random.default_rng(0).standard_normal((12, 40, size), np.float32)
    unary[7, :20, 0], unary[7, 20:, 0] = -10, 10
    edges = np.where(np.eye(size), np.float32(0), BAN)
    total = jax.grad(lambda *fields: sj.log_partition(sj.Chain(*fields)).sum(), (0, 1))
    marginals, counts = jax.block_until_ready(jax.jit(total)(unary, edges))
    jax.effects_barrier()
    jax.clear_caches()  # the traces hold the counter
    wanted = [oracle.forward_backward(sj.Chain(row, edges)) for row in unary]
    assert_allclose(marginals, [each.marginals for each in wanted], atol=1e-5)
    assert_allclose(counts, sum(each.transition_counts for each in wanted), 1e-4, 1e-4)
    assert 1 <= len(rows) <= 2  # a wide chain's counts are redone apart from its marginals


@pytest.mark.slow
def test_a_second_derivative_through_the_callers_scan_reaches_a_redone_row():
    chains, step, _, (changes, _) = sweep()
    few = jax.tree.map(lambda x: x[:32], chains)

    def total(unary):
        def add(total, _):
            return total + sj.log_partition(few._replace(unary=unary)).sum() / 2, None

        return jax.lax.scan(add, 0.0, length=2)[0]

    def along(edges, unary):
        moved = jax.grad(lambda e: sj.log_partition(few._replace(unary=unary, transition=e)).sum())
        return (moved(edges) * step[1][:32]).sum() + (jax.grad(total)(unary) * step[0][:32]).sum()

    assert_allclose(
        jax.jit(jax.grad(along, 1))(few.transition, few.unary), changes[:32], 1e-3, 1e-4
    )


def test_a_fit_and_its_queries_fall_back_when_the_optimistic_program_fails():
    hmm = pytest.importorskip("seqjax.hmm")
    start = hmm.HMM.from_probs([0.5, 0.5], np.eye(2), hmm.DiagonalGaussian([[0], [9]], [[1], [1]]))
    data = [np.repeat([0.0, 9.0], 4)[:, None], np.ones((5, 1))]
    wanted = [oracle.forward_backward(jax.device_get(hmm.to_chain(start, x))) for x in data]
    with tiers.forced(tiers.Tier.OPTIMISTIC):
        history = hmm.baum_welch(start, data, max_iter=2, tol=0).log_likelihoods
    assert history[0] == pytest.approx(sum(each.log_z for each in wanted), rel=1e-5)
    assert history[-1] > history[0]
    with tiers.forced(tiers.Tier.TUNED):
        assert_allclose(hmm.smooth(start, data[0]), wanted[0].marginals, atol=1e-4)
        assert_allclose(hmm.log_likelihood(start, data), [each.log_z for each in wanted], 1e-5)
