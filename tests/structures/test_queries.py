"""The queries of `seqjax` on structures, the library's and a user's."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import seqjax as sj
from seqjax import semirings as sr
from seqjax import structures, testing
from tests import oracle
from tests.semirings.custom import Matrices
from tests.structures.examples import AtMost, example, name_of, probabilities

KINDS = "second order", "segments", "hidden states", "hidden class"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_top_k_entropy_and_divergence(kind):
    structure, listed = example(kind)
    best = jax.device_get(sj.top_k(structure, 3))
    entropy, divergence = (
        sj.entropy(structure),
        sj.kl_divergence(structure, sj.scaled(structure, 0)),
    )
    for row, outcomes in enumerate(listed):
        probs = list(probabilities(outcomes)[0].values())
        scores = sorted([*map(sum, outcomes.values()), -np.inf, -np.inf], reverse=True)
        assert_array_equal(best.score[row], scores[:3])
        names = [name_of([x[row, n] for x in best], row) for n in range(min(len(probs), 3))]
        assert [sum(outcomes[name]) for name in dict.fromkeys(names)] == scores[: len(names)]
        assert_allclose(entropy[row], special.entr(probs).sum(), atol=1e-5)
        assert_allclose(divergence[row], np.log(max(len(probs), 1)) - entropy[row], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_lifted_fields_in_parallel_and_by_enumeration(kind):
    structure, semiring = example(kind)[0], sr.Product(sr.Count(), Matrices())

    def lift(scores):
        return jax.vmap(lift)(scores) if scores.ndim else semiring.lift(scores)

    lifted = jax.tree.map(lambda x: x if x.dtype == bool else lift(jnp.asarray(x)), structure)
    wanted = sj.path_sum(structure, semiring)
    found = sj.path_sum(lifted, semiring, lifted=True, method="parallel")
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-4, 1e-5), found, wanted)
    first = jax.tree.map(lambda x: x[1] if x.shape[:1] == (6,) else x, structure)
    for part, whole in zip(testing.enumerate_paths(first, semiring), wanted, strict=True):
        assert_allclose(part, whole[1], 1e-4, 1e-5)


def test_the_chains_of_a_hidden_class_may_have_their_own_masks():
    rng = np.random.default_rng(0)
    masks = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0]], bool)
    chains = [sj.Chain(*(rng.normal(size=s) for s in [(3, 2), (2, 2, 2), 2, 2]), m) for m in masks]
    exact = [oracle.enumerate_all(chain) for chain in chains]
    scores = np.concatenate([each.scores for each in exact])
    structure = structures.HiddenClass(chains)
    assert_allclose(sj.top_k(structure, 9).score, np.sort(scores)[::-1], atol=1e-5)
    wanted = special.softmax([each.log_z for each in exact])
    assert_allclose(sj.marginals(structure, semiring=sr.Tempered(1)), wanted, atol=1e-6)


def test_q_takes_the_mask_of_p():
    p = example("segments")[0]
    q = structures.SemiMarkov(p.chain._replace(mask=None), p.segment)
    assert_allclose(sj.kl_divergence(p, q), 0, atol=1e-5)


@pytest.mark.slow
def test_a_structure_from_public_names():
    rng = np.random.default_rng(0)
    chain = sj.Chain(rng.normal(size=(2, 4, 2)).astype("f"), rng.normal(size=(2, 2)).astype("f"))
    structure, exact = AtMost(1, chain), oracle.enumerate_all(oracle.rows(chain)[1])
    kept = exact.paths.sum(1) <= 1
    paths, scores = exact.paths[kept], exact.scores[kept]
    probs = special.softmax(scores)

    assert_allclose(jax.jit(sj.log_partition)(structure)[1], special.logsumexp(scores), 1e-5)
    assert_allclose(sj.marginals(structure)[1, :, 1], probs @ paths, 1e-5)
    assert_array_equal(sj.viterbi(structure).labels[1], paths[0])
    assert_array_equal(sj.top_k(structure, 3).labels[1], paths[:3])
    assert_allclose(sj.entropy(structure)[1], special.entr(probs).sum(), 1e-5)
    assert_allclose(sj.kl_divergence(structure, structure), 0, atol=1e-6)
    assert_allclose(structures.crf_loss(structure, paths[2])[1], -np.log(probs[2]), 1e-5)
    assert (
        sj.sample(jax.random.split(jax.random.key(0), (50, 2)), structure).labels.sum(-1).max() == 1
    )
    for query in sj.path_sum, testing.enumerate_paths:
        assert query(structure, sr.Count()).tolist() == [5, 5]

    def to_chain(transition):
        return AtMost(1, chain._replace(transition=transition))

    assert testing.check_gradient(to_chain, chain.transition, paths[:2]).hessian_error < 1e-4


@dataclasses.dataclass(frozen=True)
class Rising(structures.Structure):
    """Labels never fall. It is written for one sequence, and declares its axes."""

    unary: np.ndarray
    mask: np.ndarray

    def to_batch(self, elements_of=None):
        return structures.Batch(self, ranks=Rising(2, 1), timed=True)

    def to_chain(self):
        size = self.unary.shape[1]
        return sj.Chain(self.unary, np.where(np.tri(size).T, 0, -np.inf), mask=self.mask)

    def answer_directly(self, query, *arguments, **options):
        return self.mask.sum() if query is sj.entropy else None


def test_a_users_structure_may_declare_its_batch_and_answer_directly():
    unary = np.random.default_rng(0).standard_normal((2, 5, 3), "f")
    rising = Rising(unary, np.arange(5) < np.array([[5], [3]]))
    rows = oracle.rows(sj.Chain(2 * unary, np.where(np.tri(3).T, 0, -np.inf), mask=rising.mask))
    wanted = [oracle.enumerate_all(row).marginals for row in rows]
    np.testing.assert_allclose(sj.marginals(sj.scaled(rising, 2)), wanted, atol=1e-5)
    assert sj.entropy(rising).tolist() == [5, 3]


CHAIN = sj.Chain(np.zeros((4, 2)), np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: sj.pair_marginals(AtMost(1, CHAIN)), r"pass its to_chain\(\)"),
        (lambda: sj.path_sum(AtMost(1, CHAIN), sr.Log(), lifted=True), "to_elements"),
        (lambda: sj.gumbel_crf(jax.random.key(0), AtMost(1, CHAIN)), "use perturb_and_map"),
        (lambda: sj.scaled(AtMost(1, CHAIN), 2), "scale them before"),
        (lambda: sj.kl_divergence(CHAIN, AtMost(1, CHAIN)), "one kind and size"),
        (lambda: sj.kl_divergence(AtMost(2, CHAIN), AtMost(1, CHAIN)), "one kind and size"),
    ],
)
def test_misuse_is_refused_with_the_remedy(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()
