"""The contract of every transition, a user's included: it answers as its table would."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import losses, structures, testing
from seqjax import semirings as sr
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import Program
from tests import oracle
from tests.chain import transitions
from tests.chain.examples import ban, normal
from tests.chain.transitions import Mine, Sticky, drawn, kinds
from tests.semirings.custom import Bottleneck, Matrices

KEY, T, K = jax.random.key(0), 4, 6
SMALL, WIDE = kinds(2, 3, 2), kinds(8, 9, 3)
MASKS = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]], bool)
QUICK = ("a user's sum",)


def each(names=SMALL, quick=QUICK):
    marks = (() if name in quick else pytest.mark.slow for name in names)
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=m) for n, m in zip(names, marks, strict=True)]
    )


def example(name, seed=0, among=SMALL):
    """Return a batch with masks and bans, and the same with the table."""
    rng, (make, _, table) = np.random.default_rng(seed), among[name]
    fields = drawn(among[name], rng)
    size = len(table(*fields))
    unary = ban(rng, normal(rng, len(MASKS), T, size), 0.1)
    chain = sj.Chain(unary, make(*fields), normal(rng, size), normal(rng, size), MASKS)
    return chain, chain._replace(transition=table(*fields))


@each()
def test_queries_equal_enumeration(name):
    def ask(chain):
        draws = sj.sample(KEY, chain)
        scores = sj.viterbi(chain).score, sj.top_k(chain, 3).score, sj.log_prob(chain, draws)
        return sj.log_partition(chain), sj.marginals(chain), sj.entropy(chain), draws, *scores

    chain, table = example(name)
    for row, *found in zip(oracle.rows(table), *jax.device_get(Program(ask)(chain)), strict=True):
        log_z, marginals, entropy, draw, best, three, log_prob = found
        truth = oracle.enumerate_all(row)
        leading = np.append(truth.scores, [-np.inf] * 3)[:3]
        assert_allclose([log_z, best, *three], [truth.log_z, leading[0], *leading], 1e-5, 1e-5)
        assert_allclose(entropy, truth.entropy, atol=1e-4)
        assert_allclose(marginals, truth.marginals, atol=1e-5)
        assert_allclose(np.exp(log_prob), truth.probs[(truth.paths == draw).all(1)].sum(), 1e-4)


@each(quick=["low rank"])
def test_counts_and_filters_are_the_tables(name):
    chain, table = example(name)
    found, pairs, filtered = sj.posterior(chain), sj.pair_marginals(chain), sj.filter(chain)
    for n, row in enumerate(oracle.rows(table)):
        truth = oracle.enumerate_all(row)
        assert_allclose(found.log_partition[n], truth.log_z, 1e-5, 1e-5)
        assert_allclose(found.marginals[n], truth.marginals, atol=1e-5)
        assert_allclose(found.transition_counts[n], truth.pair_marginals.sum(0), atol=1e-5)
        assert_allclose(pairs[n], truth.pair_marginals, atol=1e-5)
        assert_allclose(filtered[n], oracle.filtered(row), atol=1e-5)


@each(quick=["Kronecker"])
@pytest.mark.slow
def test_any_semiring_sums_the_tables_paths(name):
    chain, table = example(name)
    parts = sr.Count(), sr.Probability(), sr.Variance(), sr.KBest(2, sr.MaxPlus())
    for semiring in sr.Product(*parts), sr.Product(Bottleneck(), Matrices()), sr.Tempered(0.5):
        found, wanted = sj.path_sum(chain, semiring), testing.enumerate_paths(table, semiring)
        jax.tree.map(functools.partial(assert_allclose, rtol=2e-4, atol=1e-4), found, wanted)


@Program
def other_queries(chain, other):
    soft = sj.gumbel_crf(KEY, chain)
    return (
        sj.viterbi(chain),
        sj.top_k(chain, 3),
        sj.entropy(chain),
        sj.kl_divergence(chain, other),
        sj.expectation(chain, other),
        sj.count_distribution(chain, other, 9),
        sj.backward(chain, sr.Product(sr.Count(), Matrices())),
        sj.log_partition(sj.scaled(chain, 0.3)),
        sj.sparsemax(chain),
        sj.relaxed_score(chain, soft),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a user's sum", "Kronecker", "low rank"])
def test_a_table_too_large_to_write_out_is_read_by_columns(name):
    (chain, table), rng = example(name, among=WIDE), np.random.default_rng(1)
    fields = [np.round(x) for x in drawn(WIDE["Kronecker"], rng, bans=0)]
    other = sj.Chain(
        abs(np.round(normal(rng, T, 72))), sj.KroneckerTransition(list(map(abs, fields)))
    )
    dense = other._replace(transition=transitions.kronecker_table(*map(abs, fields)))
    found, wanted = other_queries(chain, other), other_queries(table, dense)
    jax.tree.map(functools.partial(assert_allclose, rtol=2e-4, atol=1e-4), found, wanted)


@each(quick=["low rank"])
def test_hard_chains_keep_the_contract_on_every_route(name):
    """Each sequence has its own transition, with scores from mild to far beyond a float's range."""
    rng, kind, count = np.random.default_rng(0), SMALL[name], 300
    scales = rng.choice([0.5, 3, 15, 60], (count, 2), p=[0.4, 0.3, 0.2, 0.1])
    rows = [drawn(kind, rng, scale, rng.choice([0, 0.3])) for scale in scales[:, 0]]
    fields = [np.stack(field) for field in zip(*rows, strict=True)]
    unary = np.float32(ban(rng, scales[:, 1, None, None] * normal(rng, count, 20, K), 0.05))
    start = np.float32(ban(rng, np.zeros((count, K)), 0.3))

    def ask(route, unary, start, fields):
        def log_z(unary, fields):
            return sj.log_partition(sj.Chain(unary, kind[0](*fields), start), route=route)

        return jax.value_and_grad(log_z, (0, 1))(unary, fields)

    def both(*arguments):
        return [jax.vmap(functools.partial(ask, route))(*arguments) for route in ("auto", "fast")]

    (log_z, (marginals, counts)), quick = jax.device_get(jax.jit(both)(unary, start, fields))
    passed = ~np.isnan(quick[0])
    assert 0.3 < passed.mean() < 0.95
    assert_allclose(quick[0][passed], log_z[passed], 1e-6, 1e-6)
    assert np.isnan(quick[1][0][~passed]).all()
    for n, row in enumerate(rows):
        truth = oracle.forward_backward(sj.Chain(unary[n], kind[2](*row), start[n]))
        assert_allclose(log_z[n], truth.log_z, 1e-5, 1e-4)
        assert_allclose(marginals[n], truth.marginals, atol=1e-4)
        flat = (np.where(x == -np.inf, x, 0) for x in (unary[n], kind[2](*row), start[n]))
        assert not marginals[n][oracle.forward_backward(sj.Chain(*flat)).marginals == 0].any()

        steps = [rng.standard_normal(x.shape) for x in row]
        after, before = (
            kind[2](*(x + h * d for x, d in zip(row, steps, strict=True))) for h in (1e-6, -1e-6)
        )
        legal = after > -np.inf
        wanted = truth.transition_counts[legal] @ (after[legal] - before[legal]) / 2e-6
        assert_allclose(
            sum((x[n] * d).sum() for x, d in zip(counts, steps, strict=True)), wanted, 1e-3, 1e-3
        )


@each(quick=())
@pytest.mark.parametrize("tier", [tiers.Tier.CHEAP, tiers.Tier.TUNED])
def test_gradients_and_hessians_are_counts_and_covariances(name, tier):
    rng, (make, *_) = np.random.default_rng(0), SMALL[name]
    unary, fields = normal(rng, T, K), drawn(SMALL[name], rng, bans=0)
    labels = sj.viterbi(sj.Chain(unary, make(*fields))).labels
    with tiers.forced(tier):
        testing.check_gradient(lambda w: sj.Chain(w[0], make(*w[1:])), [unary, *fields], labels)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["low rank", "a user's indices"])
def test_long_chains_by_each_method(name):
    rng, (make, _, table) = np.random.default_rng(0), SMALL[name]
    unary, fields = normal(rng, 3000, K) - 3, drawn(SMALL[name], rng, bans=0)
    chain, dense = (sj.Chain(unary, x) for x in (make(*fields), table(*fields)))
    truth = oracle.forward_backward(dense)
    for options in (
        {"route": "fast"},
        {"route": "exact"},
        {"method": "parallel"},
        {"method": "recompute"},
    ):
        ask = jax.grad(functools.partial(sj.log_partition, **options), allow_int=True)
        found = Program(ask)(chain)
        assert_allclose(found.unary, truth.marginals, atol=1e-4)
        assert_allclose(jax.tree.leaves(found.transition)[0].sum(), 2999, 1e-4)
    assert oracle.viterbi(dense)[1] - oracle.score(dense, sj.viterbi(chain).labels) < 1e-3


@pytest.mark.parametrize("name", ["Kronecker", "low rank"])
def test_no_query_holds_the_table(name):
    def sizes(jaxpr):
        for equation in jaxpr.eqns:
            yield from (math.prod(x.aval.shape) for x in equation.outvars)
            for inner in jax.tree.leaves(equation.params):
                if hasattr(inner, "eqns"):
                    yield from sizes(inner)

    def ask(unary, fields):
        chain = sj.Chain(unary, kind[0](*fields))
        labels = sj.viterbi(chain).labels
        others = (
            sj.top_k(chain, 2),
            sj.sample(KEY, chain),
            sj.filter(chain),
            sj.path_sum(chain, Bottleneck()),
        )
        return losses.crf(chain, labels) + sj.entropy(chain), others

    kind = kinds(32, 16, 4)[name]
    fields = drawn(kind, np.random.default_rng(0))
    traced = jax.make_jaxpr(jax.grad(ask, (0, 1), has_aux=True))(np.zeros((8, 512), "f"), fields)
    assert 8 * 512 <= max(sizes(traced)) <= 512**2 // 2


def test_elements_multiply_in_the_order_of_the_factors():
    rng, matrices = np.random.default_rng(0), Matrices()
    unary, a, b = (rng.random((*shape, 2, 2), "f") for shape in [(3, 6), (2, 2), (3, 3)])
    table = np.einsum("ijab,klbc->ikjlac", a, b).reshape(6, 6, 2, 2)
    wanted = sj.backward(sj.Chain(unary, table), matrices, lifted=True)
    for transition in sj.KroneckerTransition([a, b]), Mine(table):
        found = sj.backward(sj.Chain(unary, transition), matrices, lifted=True)
        assert_allclose(found, wanted, 1e-5)


def test_whole_numbers_lists_and_structures():
    unary, table = np.float32([[1, 0], [0, 2], [1, 1]]), [[0, 1], [2, 0]]
    wanted = oracle.enumerate_all(sj.Chain(unary, table)).log_z
    with tiers.forced(tiers.Tier.TUNED):
        for transition in Mine(table), sj.KroneckerTransition([table, [[0]]]):
            assert_allclose(sj.log_partition(sj.Chain(unary, transition)), wanted, 1e-6)
    hidden = structures.HiddenStates(sj.Chain(unary, Mine(np.array(table))), 1)
    assert_allclose(sj.log_partition(hidden), wanted, 1e-6)


def test_classes_as_people_write_them():
    @dataclasses.dataclass(frozen=True)
    class WithDiagonal(sj.LowRankTransition):
        stay: jax.Array

        def step(self, semiring, message):
            stayed = jax.vmap(semiring.mul)(message, self.stay)
            return jax.vmap(semiring.add)(super().step(semiring, message), stayed)

        def transposed(self):
            return WithDiagonal(self.right.T, self.left.T, self.stay)

    @dataclasses.dataclass(frozen=True)
    class Rolled(sj.Transition):
        by: tuple[int, ...]

        def __post_init__(self):
            object.__setattr__(self, "score", np.float32(2))

        def step(self, semiring, message):
            moved = jax.tree.map(lambda x: jnp.roll(x, self.by[0], 0), message)
            return jax.vmap(semiring.mul, (0, None))(moved, self.score)

        def transposed(self):
            return Rolled((-self.by[0],))

    def ask(chain):
        return sj.log_partition(chain, route="fast"), sj.viterbi(chain).score

    rng = np.random.default_rng(0)
    unary, left, right, stay = (3 + normal(rng, *s) for s in [(T, 3), (3, 2), (2, 3), (3,)])
    summed = np.logaddexp(
        transitions.low_rank_table(left, right), np.where(np.eye(3), stay, -np.inf)
    )
    ring = np.where(np.roll(np.eye(3), 1, 1), 2, -np.inf)
    for transition, table in (WithDiagonal(left, right, stay), summed), (Rolled((1,)), ring):
        truth = oracle.enumerate_all(sj.Chain(unary, table))
        assert_allclose(ask(sj.Chain(unary, transition)), [truth.log_z, truth.scores[0]], 1e-5)
    with pytest.raises(TypeError, match=r"holds \(0, 1\); for scores pass an array"):
        sj.viterbi(sj.Chain(unary, Mine((0, 1))))


@pytest.mark.parametrize(
    ("transition", "message"),
    [
        (sj.KroneckerTransition([np.eye(2), np.eye(2)]), "sizes multiply to 6"),
        (sj.KroneckerTransition([np.ones((2, 3)), np.ones((3, 2))]), "expected square"),
        (sj.LowRankTransition(np.ones((6, 2)), np.ones((6, 2))), r"\(6, R\) and \(R, 6\)"),
        (sj.LowRankTransition(np.ones((5, 6, 2)), np.ones((5, 2, 6))), "use vmap"),
        (Mine(np.ones((6, 1))), "return 6 elements"),
        (Mine(np.full((6, 6), np.inf)), r"transition is \+inf"),
    ],
)
def test_a_transition_that_does_not_fit_is_refused(transition, message):
    with pytest.raises(ValueError, match=message):
        sj.log_partition(sj.Chain(np.zeros((T, K)), transition))


@each()
def test_the_checker_passes_a_right_transition(name):
    chain, table = example(name)
    testing.check_transition(chain.transition, table.transition)
    with pytest.raises(AssertionError, match=r"step gives .* but the table"):
        testing.check_transition(chain.transition, table.transition + 0.01)


def test_the_checker_names_each_mistake():
    @dataclasses.dataclass(frozen=True)
    class Unturned(Mine):
        def transposed(self):
            return self

    @dataclasses.dataclass(frozen=True)
    class OnlyArrays(Mine):
        def step(self, semiring, message):
            return super().step(semiring, jnp.asarray(message))

    class Boastful(Sticky):
        unambiguous = True

    table, ones = np.float32([[0, 1], [2, 3]]), np.ones((3, 2), "f")
    for transition, wanted, message in [
        (Unturned(table), table, r"transposed\(\).step gives 1 for the edge from 0 to 1"),
        (OnlyArrays(table), table, "jax.tree.map"),
        (Boastful(*ones), transitions.sticky_table(*ones), "2 ways from 0 to 0"),
    ]:
        with pytest.raises(AssertionError, match=message):
            testing.check_transition(transition, wanted)


def test_the_gradient_of_sparse_edges_takes_no_array_of_time_by_edges():
    sources, targets = np.divmod(np.random.default_rng(0).permutation(256**2)[:8192], 256)

    def log_z(unary, scores):
        return sj.log_partition(
            sj.Chain(unary, sj.SparseTransition(sources, targets, scores))
        ).sum()

    unary = np.zeros((8, 400, 256), "f")
    compiled = jax.jit(jax.grad(log_z, (0, 1))).lower(unary, np.zeros(8192, "f")).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 15 * unary.nbytes
