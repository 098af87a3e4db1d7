"""No public call compiles for each size of its data, and padding changes no answer."""

import importlib
import inspect
from dataclasses import dataclass

import jax
import numpy as np
import optax
import pytest

import seqjax as sj
from seqjax import beam, crf, hmm, losses, optimize
from seqjax import structures as st
from seqjax.runtime.compiling import tiers

KEY, K = jax.random.key(0), 3
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(400, 400)).astype("f")
EDGES, LOG, COUNT = TABLE[:K, :K], sj.semirings.Log(), sj.semirings.Count()
HMM = hmm.HMM.from_probs([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], hmm.Poisson([1.0, 6.0]))
CRF = crf.CRF(TABLE[:4, :K], EDGES)
COUNTS = RANDOM.poisson(np.where(np.arange(400) % 10 < 5, 1, 6))
ONCE, SGD = {"max_iter": 1}, optax.sgd(0.01)


def chain(n):
    """Both axes of its batch vary too."""
    shape = 2 + n % 3, 4 - n % 2, n, K
    return sj.Chain(TABLE.ravel()[: np.prod(shape)].reshape(shape), EDGES)


def one(n):
    return sj.Chain(TABLE[:n, :K], EDGES)


def labels(n):
    return np.broadcast_to(np.arange(n) % K, chain(n).unary.shape[:-1])


def speech(n):
    return TABLE[:n, :K], None, 1 + np.arange(n // 3) % 2, None


def features(n):
    return [crf.Sparse(np.arange(n)[:, None] % 4)]


def automaton(n):
    """Read any of a few words, after an optional first label."""
    states = np.arange(n // 4)
    sources, targets = [0, *states, *states], [1, *states, *states + 1]
    read = [None, *states % K, *(states + 1) % K]
    return st.Automaton(sources, targets, read, TABLE[0, : len(read)], final=[n // 4])


def fitted(n):
    return hmm.baum_welch(HMM, COUNTS[:n]).model


def poisson(logs):
    return HMM._replace(emission=hmm.Poisson(jax.numpy.exp(logs)))


@dataclass(frozen=True)
class Doubled(st.Structure):
    """Two states for each label, in NumPy alone."""

    unary: np.ndarray
    state_labels = np.arange(2 * K) // 2

    def to_chain(self):
        return sj.Chain(self.unary.repeat(2, -1), TABLE[: 2 * K, : 2 * K])


STRUCTURES = {
    "Alignment": lambda n: st.Alignment(TABLE[:n, : n - 9], -2.0, -0.5),
    "CTC": lambda n: st.CTC(*speech(n)[::2]),
    "Constrained": lambda n: st.Constrained(one(n), automaton(n)),
    "HiddenClass": lambda n: st.HiddenClass([one(n)] * 2),
    "HiddenStates": lambda n: st.HiddenStates(sj.Chain(TABLE[:n, :4], TABLE[:4, :4]), 2),
    "HigherOrder": lambda n: st.HigherOrder(one(n), [TABLE[:K, : K * K].reshape(K, K, K)]),
    "SemiMarkov": lambda n: st.SemiMarkov(one(n), TABLE[: n // 4, :K]),
    "Structure": lambda n: Doubled(TABLE[:n, :K]),
    "Transducer": lambda n: st.Transducer(TABLE[:n, : n - 9], TABLE[:n, : n - 10]),
    "Warping": lambda n: st.Warping(TABLE[:n, : n - 9]),
}
CALLS = {
    **{
        name: lambda n, name=name: getattr(sj, name)(chain(n))
        for name in (
            "entropy",
            "filter",
            "log_partition",
            "marginals",
            "pair_marginals",
            "posterior",
            "sparsemax",
            "viterbi",
        )
    },
    **{
        name: lambda n, name=name: getattr(sj, name)(KEY, chain(n))
        for name in ("gumbel_crf", "perturb_and_map", "sample")
    },
    "backward": lambda n: sj.backward(chain(n), LOG),
    "count_distribution": lambda n: sj.count_distribution(
        one(n), sj.Chain(np.ones((n, K)), np.zeros((K, K))), 4
    ),
    "expectation": lambda n: sj.expectation(chain(n), chain(n)),
    "filter_chunk": lambda n: sj.filter_chunk(sj.FilterState.start(K), chain(n)),
    "forward": lambda n: sj.forward(chain(n), LOG),
    "kl_divergence": lambda n: sj.kl_divergence(chain(n), chain(n)),
    "log_prob": lambda n: sj.log_prob(chain(n), labels(n)),
    "path_sum": lambda n: sj.path_sum(chain(n), COUNT),
    "relaxed_score": lambda n: sj.relaxed_score(chain(n), np.eye(K)[labels(n)]),
    "scaled": lambda n: sj.scaled(chain(n), 0.5),
    "score": lambda n: sj.score(chain(n), labels(n)),
    "top_k": lambda n: sj.top_k(chain(n), 2),
    "transition_counts": lambda n: sj.transition_counts(chain(n)),
    "beam.search": lambda n: beam.search(
        chain(n).unary, lambda previous, _: jax.numpy.asarray(EDGES)[previous], width=2
    ),
    "losses.crf": lambda n: losses.crf(chain(n), labels(n)),
    "losses.locally_normalized": lambda n: losses.locally_normalized(chain(n)),
    "losses.memm": lambda n: losses.memm(chain(n), labels(n)),
    "losses.partial": lambda n: losses.partial(chain(n), np.eye(K, dtype=bool)[labels(n)]),
    "losses.structured_hinge": lambda n: losses.structured_hinge(chain(n), labels(n)),
    "crf.decode": lambda n: crf.decode(CRF, features(n)),
    "crf.fit": lambda n: crf.fit(CRF, features(n), [np.arange(n) % K], **ONCE),
    "crf.marginals": lambda n: crf.marginals(CRF, features(n)),
    "crf.tabulate": lambda n: crf.tabulate([lambda a, b, x, t: a == b], range(n), range(K)),
    "crf.to_chain": lambda n: crf.to_chain(CRF, features(n)[0]),
    **{
        f"hmm.{name}": lambda n, name=name: getattr(hmm, name)(HMM, COUNTS[:n])
        for name in (
            *("criteria", "decode", "em_step", "filter", "log_likelihood", "predict"),
            *("residuals", "segments", "smooth", "to_chain"),
        )
    },
    **{
        f"hmm.{name}": lambda n, name=name: getattr(hmm, name)(fitted(n), COUNTS[:n])
        for name in ("confidence_intervals", "standard_errors", "summary")
    },
    "hmm.baum_welch": lambda n: hmm.baum_welch(HMM, COUNTS[:n], **ONCE),
    "hmm.bootstrap": lambda n: hmm.bootstrap(KEY, HMM, COUNTS[:n], num_samples=2),
    "hmm.fit": lambda n: hmm.fit(KEY, COUNTS[:n], 2, hmm.Poisson, restarts=1, **ONCE),
    "hmm.fit_by_gradient": lambda n: hmm.fit_by_gradient(HMM, COUNTS[:n], SGD, **ONCE),
    "hmm.fit_parameters": lambda n: hmm.fit_parameters(poisson, np.r_[0, 1.5], COUNTS[:n], **ONCE),
    "hmm.fit_supervised": lambda n: hmm.fit_supervised(
        COUNTS[:n], np.arange(n) % 2, 2, hmm.Poisson
    ),
    "hmm.forecast": lambda n: hmm.forecast(HMM, COUNTS[:n], n // 4),
    "hmm.lagged": lambda n: hmm.lagged(TABLE[0, :n], 2),
    "hmm.online_em": lambda n: hmm.online_em(HMM, [COUNTS[:n]]),
    "hmm.sample": lambda n: hmm.sample(KEY, HMM, n),
    "hmm.sample_states": lambda n: hmm.sample_states(KEY, HMM, COUNTS[:n], num_samples=5 + n % 4),
    "hmm.sweep": lambda n: hmm.sweep(KEY, COUNTS[:n], [2], hmm.Poisson, restarts=1, **ONCE),
    "structures.crf_loss": lambda n: st.crf_loss(STRUCTURES["Alignment"](n), np.full(n, -1)),
    "structures.ctc_align": lambda n: st.ctc_align(*speech(n)),
    "structures.ctc_crf_loss": lambda n: st.ctc_crf_loss(*speech(n), EDGES),
    "structures.ctc_loss": lambda n: st.ctc_loss(*speech(n)),
    "structures.log_partition": lambda n: st.log_partition(STRUCTURES["Warping"](n)),
    "structures.marginals": lambda n: st.marginals(STRUCTURES["CTC"](n)),
    "structures.path_sum": lambda n: st.path_sum(STRUCTURES["Constrained"](n), COUNT),
    "structures.sample": lambda n: st.sample(KEY, STRUCTURES["Alignment"](n)),
    "structures.segment_marginals": lambda n: st.segment_marginals(STRUCTURES["SemiMarkov"](n)),
    "structures.viterbi": lambda n: st.viterbi(STRUCTURES["Alignment"](n)),
    **{
        f"structures.{name}": lambda n, make=make: [sj.viterbi(make(n)), sj.marginals(make(n))]
        for name, make in STRUCTURES.items()
    },
}
EXEMPT = {
    "take no data": {
        *("cache_compilations", "crf.from_hmm", "losses.declare", "scale.join"),
        *("hmm.dwell_times", "hmm.filter_step", "hmm.parameter", "hmm.sort_states"),
        *("hmm.stationary", "hmm.transition_over", "hmm.unconstrain"),
    },
    "run the user's function on shapes that only it knows": {"optimize.descend", "optimize.lbfgs"},
}
# A factor graph's layout is its program, and the checkers run on tiny examples. The rest compile
# nothing, or only through the calls above; `test_counts.py` has the taggers.
OTHER_PACKAGES = {"graph", "testing", "data", "estimators", "nn", "plot", "storage", "tagger"}


def test_every_public_call_is_listed():
    public = set()
    for package in {"", *sj._PACKAGES} - OTHER_PACKAGES:
        module = importlib.import_module(f"seqjax.{package}".rstrip("."))
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.isclass(value) or issubclass(value, st.Structure):
                public.add(f"{package}.{name}".lstrip("."))
    assert public == set(CALLS).union(*EXEMPT.values())


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_neighbouring_sizes_share_their_programs(name, compilations):
    with tiers.forced(tiers.Tier.CHEAP):
        CALLS[name](41)
        compilations.clear()
        for size in range(36, 60, 3):
            CALLS[name](size), CALLS[name](size + 1)
    assert compilations == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ctc_align", "viterbi"])
def test_500_calls_with_10_to_300_labels(name, compilations, optimised):
    rng = np.random.default_rng(1)
    for count in rng.integers(10, 301, 500):
        if name == "viterbi":
            sj.viterbi(st.Alignment(TABLE[: rng.integers(10, 301), :count], -2.0, -0.5))
        else:
            logits = rng.standard_normal((count * rng.integers(2, 5), 9), "f")
            st.ctc_align(logits, None, rng.integers(1, 9, count), None)
    assert len(compilations) <= 15


def test_a_semiring_that_counts_bans_meets_no_padding():
    class Every(sj.semirings.Count):
        def lift(self, score):
            return jax.numpy.ones_like(score)

    cuts = st.SemiMarkov(sj.Chain(np.zeros((5, 1)), np.zeros((1, 1))), np.zeros((2, 1)))
    assert sj.path_sum(cuts, Every()) == 8


@pytest.mark.parametrize("name", ["local", "CTC", "Constrained", "SemiMarkov", "Transducer"])
@pytest.mark.slow
def test_padding_changes_no_answer_and_no_draw(name):
    def answers(structure):
        draws = sj.sample(KEY, structure), sj.perturb_and_map(KEY, structure)
        return sj.viterbi(structure), sj.marginals(structure), draws

    local = st.Alignment(np.zeros((2, 3), "f"), -2.0, -0.5, mode="local")
    structure = local if name == "local" else STRUCTURES[name](20)
    padded, plain = (jax.tree.leaves(run(structure)) for run in (answers, jax.jit(answers)))
    for found, wanted in zip(padded, plain, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_an_optimiser_shares_its_program_among_new_data(compilations):
    def fit(center):
        return optimize.lbfgs(lambda w: ((w - center) ** 2).sum(), np.zeros(3)).params

    fit(TABLE[0, :3])
    compilations.clear()
    np.testing.assert_allclose(fit(TABLE[1, :3]), TABLE[1, :3], atol=1e-4)
    assert compilations == []
