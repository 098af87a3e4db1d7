"""Calls outside `jit`, and whole fits, while a mesh is set."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P

import seqjax as sj
from seqjax import crf, hmm, losses, optimize
from seqjax.tagger import CRF, Tagger
from tests.hmm.reference import EMISSIONS, model_of
from tests.nn import examples
from tests.transformations import cases
from tests.transformations.cases import WEIGHTS

DATA = cases.data(4, 5)
COUNTS = np.int32([[2, 3, 30, 31, 2, 1], [29, 2, 2, 33, 30, 28]])
WORDS, TAGS = [["a", "b"], ["b", "a", "c"]], [["X", "Y"], ["Y", "X", "X"]]


def mesh():
    return jax.make_mesh((jax.device_count(),), ("data",))


def divided(tree):
    """Put the rows on the mesh, if one is set."""
    is_set = not jax.sharding.get_abstract_mesh().empty
    return jax.device_put(tree, P("data")) if is_set else tree


def hmm_fit():
    model = hmm.fit(jax.random.key(0), list(COUNTS), 2, hmm.Poisson, restarts=1, max_iter=3).model
    return model, hmm.decode(model, jnp.asarray(COUNTS[0])), hmm.stationary(hmm.sort_states(model))


def other_hmm_calls():
    model, key = jax.tree.map(jnp.asarray, model_of(EMISSIONS["poisson"])), jax.random.key(0)
    fits = hmm.baum_welch, functools.partial(hmm.fit_by_gradient, optimizer=optax.adam(0.1))
    return (
        [fit(model, list(COUNTS), max_iter=2).model for fit in fits],
        hmm.online_em(model, iter(COUNTS)).model,
        hmm.fit_supervised(list(COUNTS), list(COUNTS // 20), 2, hmm.Poisson),
        hmm.em_step(model, divided(COUNTS)),
        sj.marginals(hmm.to_chain(model, divided(COUNTS))),
        hmm.sample(key, model, 4),
        hmm.sample_states(key, model, COUNTS[0]),
        hmm.forecast(model, COUNTS[0], 2),
        hmm.filter_step(model, hmm.Belief.start(model), 3),
    )


def tagger():
    trained = Tagger.train(WORDS, TAGS, template="U:%x[0,0]\nB", max_iter=3)
    assert trained.tag(WORDS) == TAGS
    return trained.marginals(WORDS), [p.probability for p in trained.top_k(WORDS, 2)[0]]


def estimator():
    features = [[{"word": word} for word in words] for words in WORDS]
    fitted = CRF(algorithm="ap", max_iterations=2).fit(features, TAGS)
    return list(fitted.predict_marginals(features))


def neural_tagger():
    encoder = examples.encoder("bilstm")
    return sj.nn.Tagger.train(WORDS, TAGS, encoder=encoder, max_iter=1).marginals(WORDS)


def linear_crf():
    model = crf.CRF.zeros(num_labels=3, num_features=3)

    def loss(model, ids, labels):
        return losses.crf(crf.to_chain(model, crf.Features(crf.Sparse(ids))), labels).sum()

    return jax.grad(loss)(model, *divided((DATA.labels[..., None], DATA.labels)))


def minimisers():
    def loss(w, d):
        return losses.crf(cases.chain(d, w), d.labels)

    start, data = jnp.zeros((3, 3)), divided(DATA)
    descended = optimize.descend(loss, start, optax.sgd(0.1), lambda _: [data], max_iter=2)
    return optimize.lbfgs(loss, start, args=(data,), max_iter=2).params, descended.params


def eager_queries():
    names = "viterbi", "sample", "log_partition", "segments"
    on_host = sj.viterbi(cases.chain(DATA, WEIGHTS))
    return on_host, [cases.QUERIES[name](divided(DATA), jnp.asarray(WEIGHTS)) for name in names]


@pytest.mark.parametrize(
    "job",
    [
        hmm_fit,
        tagger,
        *(
            pytest.param(job, marks=pytest.mark.slow)
            for job in (
                other_hmm_calls,
                estimator,
                neural_tagger,
                linear_crf,
                minimisers,
                eager_queries,
            )
        ),
    ],
)
@pytest.mark.slow
def test_a_mesh_changes_no_result(job):
    with jax.set_mesh(mesh()):
        found = jax.device_get(job())
    chex.assert_trees_all_close(found, jax.device_get(job()), rtol=1e-3, atol=1e-4)


def test_results_are_divided_as_the_batch_is():
    def run(counts):
        return sj.viterbi(hmm.to_chain(model_of(EMISSIONS["poisson"]), counts))

    with jax.set_mesh(mesh()):
        path = jax.jit(run).trace(divided(COUNTS)).out_info
    assert (path.labels.sharding.spec, path.score.sharding.spec) == (P("data", None), P("data"))
