"""Every query and training step lowers for CUDA and TPU, as those devices need it."""

import functools
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import seqjax as sj
from seqjax import beam, crf, graph, hmm, losses, structures
from seqjax import semirings as sr
from seqjax.crf import linear
from seqjax.crf.packed import PackedBatch
from seqjax.hmm.parameters.covariances import factored
from seqjax.runtime.arrays import platform
from tests.hmm.reference import EMISSIONS, model_of
from tests.nn import examples

KEY, LABELS = jax.random.key(0), np.zeros((2, 6), int)
CHAIN = sj.Chain(np.zeros((2, 6, 3)), np.eye(3), np.zeros(3), np.zeros(3), np.ones((2, 6), bool))
SEMIRINGS = functools.reduce(
    sr.Product, [sr.Log(), sr.Count(), sr.Boolean(), sr.Expectation(), sr.KBest(2, sr.MaxPlus())]
)


@pytest.fixture(autouse=True)
def on_an_accelerator(monkeypatch):
    """Make the choices that are made while tracing as a GPU would."""
    for module in ("parallel", "choice"):
        monkeypatch.setattr(f"seqjax.chain.routes.{module}.platform", lambda *_: "gpu")


def lowered(function, *arguments, platforms):
    def flat(*leaves):
        return jax.tree.leaves(function(*jax.tree.unflatten(layout, leaves)))

    leaves, layout = jax.tree.flatten(arguments)
    return jax.export.export(jax.jit(flat), platforms=platforms)(*leaves).mlir_module()


def assert_lowers(function, *arguments):
    text = lowered(function, *arguments, platforms=["cuda", "tpu"])
    assert not re.findall(r"custom_call @\w*callback|stablehlo\.(?:send|recv|infeed|outfeed)", text)
    assert not re.findall(r"[<x]f64>", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
    return text


def inaccurate(text):
    """Return the exponentials and logarithms that are used, and are left to a TPU's default."""
    found = []
    for body in text.split("func.func"):
        for name, rest in re.findall(
            r"(%\w+) = stablehlo\.(?:exponential|log|log_plus_one) (.*)", body
        ):
            if "HIGHEST" not in rest and len(re.findall(rf"{name}\b", body)) > 1:
                found.append(rest)
    return found


def step(loss):
    """Return one step of Adam on a loss."""

    def run(params, *data):
        optimizer, slope = optax.adam(0.1), jax.grad(lambda p: loss(p, *data).sum())(params)
        return optax.apply_updates(params, optimizer.update(slope, optimizer.init(params))[0])

    return run


def by_method(chain, method):
    queries = sj.log_partition, sj.marginals, sj.viterbi, functools.partial(sj.sample, KEY)
    return [q(chain, method=method) for q in queries], sj.path_sum(chain, SEMIRINGS, method=method)


QUERIES = {
    "sequential": lambda c: by_method(c, "sequential"),
    "parallel": lambda c: by_method(c, "parallel"),
    "recompute": lambda c: sj.marginals(c, method="recompute"),
    "sparse": lambda c: by_method(
        c._replace(transition=sj.SparseTransition.banded(c.transition[:, :2], [0, 1])), "sequential"
    ),
    "messages": lambda c: (sj.forward(c, SEMIRINGS), sj.backward(c, SEMIRINGS), sj.top_k(c, 2)),
    "pairs": lambda c: (sj.pair_marginals(c), sj.transition_counts(c)),
    "information": lambda c: (sj.entropy(c), sj.kl_divergence(c, c), sj.expectation(c, c)),
    "scores": lambda c: (sj.score(c, LABELS), sj.log_prob(c, LABELS)),
    "losses": lambda c: (
        losses.partial(c, c.unary < 1),
        losses.memm(c, LABELS),
        losses.structured_hinge(c, LABELS),
    ),
    "beam": lambda c: beam.search(c.unary, beam.LowRank(c.transition, c.transition), width=2),
    "low rank": lambda c: [
        q(c._replace(transition=sj.LowRankTransition(c.transition, c.transition)))
        for q in (sj.marginals, sj.viterbi)
    ],
    "forward-backward": lambda c: [sj.posterior(c, method=m) for m in ("sequential", "parallel")],
    "filters": lambda c: (sj.filter(c), sj.filter_chunk(sj.FilterState.start(3), c)),
}
DRAWS = "sequential", "parallel", "sparse"  # JAX's Gumbel noise takes plain logs


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.slow
def test_chains(name):
    text = assert_lowers(QUERIES[name], CHAIN)
    assert name in DRAWS or inaccurate(text) == []


@pytest.mark.parametrize("name", EMISSIONS)
def test_hmms(name):
    def run(model, values):
        belief = hmm.filter_step(model, hmm.Belief.start(model), values[0])
        return hmm.em_step(model, values), belief

    assert_lowers(run, model_of(EMISSIONS[name]), np.zeros((6, *EMISSIONS[name].observation_shape)))


@pytest.mark.slow
def test_no_loop_of_an_hmms_fit_takes_every_step_in_turn():
    model = hmm.HMM.from_probs([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hmm.Poisson([1.0, 5.0]))
    counts = np.zeros(1_000_000, "f")
    assert_lowers(hmm.em_step, model, counts)
    trips = re.findall(r"length=(\d+)", str(jax.make_jaxpr(hmm.em_step)(model, counts)))
    assert max(map(int, trips)) < 5000


def test_the_log_linear_crf():
    def loss(model, features):
        return losses.crf(crf.to_chain(model, features), LABELS)

    model = crf.CRF.zeros(num_labels=3, num_features=3, num_edges=3)
    assert_lowers(step(loss), model, crf.Features(crf.Sparse(LABELS[..., None]), CHAIN.unary))


def test_the_neural_layer():
    from flax import nnx

    definition, params, rest = nnx.split(sj.nn.CRF(3, rngs=nnx.Rngs(0)), nnx.Param, ...)

    def loss(params, scores):
        return losses.crf(nnx.merge(definition, params, rest)(scores), LABELS)

    assert_lowers(step(loss), params, CHAIN.unary.astype(jnp.bfloat16))


@pytest.mark.parametrize("kind", ["bilstm", "bert"])
def test_the_neural_taggers(kind):
    from flax import nnx

    from seqjax.nn import stepping
    from seqjax.nn.network import Network

    network = Network(examples.encoder(kind), ("O", "B-LOC", "I-LOC"), "crf", "BIO")
    definition, params, rest = nnx.split(network, nnx.Param, ...)
    inputs, mask = network.encoder.prepare(examples.SENTENCES[:2], length=6)
    batch, rates = (inputs, PackedBatch(crf.Features(), mask, LABELS)), stepping.Rates(*[0.1] * 5)

    def run(params, batch):
        return stepping.update(definition, False, stepping.init(params, KEY), rest, batch, rates)

    assert_lowers(run, params, batch)


@pytest.mark.parametrize(
    ("structure", "labels"),
    [
        (structures.HigherOrder(CHAIN._replace(mask=None), [np.zeros((3, 3, 3))]), LABELS),
        (structures.SemiMarkov(CHAIN._replace(mask=None), np.zeros((2, 6, 2, 3))), LABELS),
        (structures.HiddenStates(CHAIN._replace(mask=None), 3), LABELS),
        (structures.HiddenClass([CHAIN._replace(mask=None)] * 2), LABELS[:, 0]),
    ],
    ids=["higher order", "semi-Markov", "hidden states", "hidden class"],
)
@pytest.mark.slow
def test_structures(structure, labels):
    def run(s):
        return (
            step(structures.crf_loss)(s, labels),
            structures.viterbi(s),
            structures.sample(KEY, s),
        )

    assert_lowers(run, structure)


@pytest.mark.slow
def test_graphs():
    def run(g):
        exact = step(graph.crf_loss)(g, LABELS), graph.viterbi(g)
        loopy = graph.belief_propagation(g), graph.max_product(g), graph.mean_field(g)
        return exact, loopy, graph.gibbs(KEY, g), step(graph.pseudolikelihood_loss)(g, LABELS)

    assert_lowers(run, graph.grid(CHAIN.unary, CHAIN.transition))


def test_the_dense_crf():
    kernel = graph.gaussian_kernel(CHAIN.unary, position=1, color=1)
    assert_lowers(step(lambda unary: graph.dense_crf(unary, [kernel], [1.0])), CHAIN.unary)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (factored, [np.zeros((2, 4, 4))]),
        (hmm.DiagonalGaussian(np.eye(2), np.ones((2, 2))).log_density, [np.zeros((6, 2))]),
        (linear.apply_by_lane, [np.eye(3), crf.Sparse(LABELS[..., None])]),
    ],
    ids=["Cholesky factors", "diagonal densities", "sparse features"],
)
def test_only_a_cpu_gets_its_extra_loop(function, arguments):
    cpu, gpu = (lowered(function, *arguments, platforms=[name]) for name in ("cpu", "cuda"))
    assert cpu.count("stablehlo.while") == gpu.count("stablehlo.while") + 1


def test_the_platform_is_that_of_the_default_device_or_of_the_arrays(monkeypatch):
    [cpu, *_] = jax.devices("cpu")
    placed, gpu = jax.device_put(0.0, cpu), types.SimpleNamespace(platform="gpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [gpu])
    assert (platform(), platform(placed)) == ("gpu", "cpu")
    with jax.default_device(cpu):
        assert platform() == "cpu"


def test_the_check_sees_a_product_without_precision_and_a_callback():
    with pytest.raises(AssertionError):
        assert_lowers(jnp.dot, np.eye(2), np.eye(2))
    with pytest.raises((AssertionError, NotImplementedError, ValueError)):
        assert_lowers(lambda x: jax.pure_callback(np.sin, jax.typeof(x), x), np.eye(2))
