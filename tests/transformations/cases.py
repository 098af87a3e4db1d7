"""Every query, loss, layer and EM step, as a function of a batch and of shared weights."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import seqjax as sj
from seqjax import hmm, losses, structures
from seqjax import semirings as sr
from tests.chain.transitions import Sticky
from tests.hmm.reference import EMISSIONS, model_of
from tests.nn.examples import rngs
from tests.semirings.custom import Bottleneck
from tests.structures.examples import AtMost

K = 3


class Data(NamedTuple):
    unary: np.ndarray
    mask: np.ndarray
    labels: np.ndarray
    keys: np.ndarray


def data(size, length):
    """The first row leaves the fast route, so that devices take different branches."""
    rng = np.random.default_rng(0)
    unary = rng.normal(size=(size, length, K)).astype(np.float32)
    unary[0, 0, 1:] = unary[0, -1, 0] = -200
    mask = np.arange(length) < length - np.arange(size)[:, None]
    labels = np.tile(np.int32([0, 0, *[1] * length][:length]), (size, 1))
    return Data(unary, mask, labels, rng.integers(2**32, size=(size, 2), dtype=np.uint32))


WEIGHTS = np.float32([[0.5, -90, -np.inf], [-1, 0.2, 0.3], [0.1, 0.7, -0.4]])
SEMIRINGS = sr.Product(
    sr.Count(),
    sr.Boolean(),
    sr.Variance(),
    sr.Histogram(2),
    sr.KBest(2, sr.MaxPlus()),
    Bottleneck(),
)


def chain(d, w):
    return sj.Chain(d.unary, w, w[1], mask=d.mask)


def sparse(d, w):
    return chain(d, w)._replace(transition=sj.SparseTransition.banded(w[:, :2], [0, 1]))


def low_rank(d, w):
    return chain(d, w)._replace(transition=sj.LowRankTransition(w[:, :2], w[1:]))


def sticky(d, w):
    return chain(d, w)._replace(transition=Sticky(*w))


def of_chain(query, make=chain, **options):
    return lambda d, w: query(make(d, w), **options)


def keyed(query, make=chain, **options):
    return lambda d, w: query(d.keys, make(d, w), **options)


def labelled(query, make=chain):
    return lambda d, w: query(make(d, w), d.labels)


def with_gradient(loss):
    """Shared weights get the sum of their gradients over the devices."""

    def run(d, w):
        found = jax.grad(lambda u, w: loss(d._replace(unary=u), w).sum(), (0, 1))(d.unary, w)
        return Shared(found[1], (loss(d, w), found[0]))

    return run


class Shared(NamedTuple):
    """A result for the whole batch, beside those for each sequence."""

    whole: object
    each: object = None


def layer_loss(d, w):
    layer = sj.nn.CRF(K, names=["O", "B-X", "I-X"], scheme="BIO", rngs=rngs())
    layer.transition[...] = w
    return losses.crf(layer(d.unary, d.mask), d.labels)


def observations(d, name):
    shape = EMISSIONS[name].observation_shape
    values = jnp.where(d.unary > 0, 1.0, 0.0)
    return values[..., np.arange(*shape) % K] if shape else values[..., 0]


def em_step(d, w, name):
    return hmm.em_step(model_of(EMISSIONS[name]), observations(d, name), d.mask)


def in_continuous_time(d, w):
    rates, read = [[-0.5, 0.5], [0, 0]], np.eye(2)
    model = hmm.HMM.from_intensities([0.5, 0.5], rates, read, [1], initial_weights=w[:2, :1])
    seen, times = (d.unary[..., 0] > 1).cumsum(-1).clip(max=1), abs(d.unary[..., 1]).cumsum(-1)
    ages = d.unary[..., 0, :1] * 0 + 1
    return sj.log_partition(hmm.to_chain(model, seen, d.mask, times=times, initial_inputs=ages))


def em_step_each(d, w, name):
    return jax.vmap(functools.partial(em_step, name=name), (0, None))(d, w)


def segments(d, w):
    return structures.SemiMarkov(chain(d, w), jnp.stack([d.unary, d.unary / 2], 2))


def triples(d, w):
    return structures.HigherOrder(chain(d, w), [jnp.stack([w, w.T, w])])


def classes(d, w):
    return structures.HiddenClass([chain(d, w), chain(d, w.T)])


def constrained(d, w):
    arcs = [0, 0, 1, 1, 0], [0, 1, 1, 1, 1], [0, None, 1, 2, 1]
    return structures.Constrained(chain(d, w), structures.Automaton(*arcs, w.ravel()[3:8], final=1))


def grid(make, *penalties):
    def build(d, w):
        lengths = d.mask.sum(-1, dtype=np.int32), 2
        return make(d.unary, *(w[1, 0] * x for x in penalties), lengths=lengths)

    return build


def spoken(query):
    def run(d, w):
        transcripts = jnp.pad(d.labels, ((0, 0), (0, 2)))[:, :2] + 1  # two long at any length
        return query(d.unary + w[1][None, None], ~d.mask, transcripts, None)

    return run


def changes(d):
    return sj.Chain(jnp.zeros_like(d.unary), 1 - np.eye(K))


QUERIES = {
    "log_partition": with_gradient(of_chain(sj.log_partition)),
    "marginals": of_chain(sj.marginals),
    "pair_marginals": of_chain(sj.pair_marginals),
    "transition_counts": of_chain(sj.transition_counts, sparse),
    "posterior": of_chain(sj.posterior),
    "filter": of_chain(sj.filter, sticky),
    "filter_chunk": lambda d, w: sj.filter_chunk(sj.FilterState.start(K), chain(d, w)),
    "viterbi": of_chain(sj.viterbi),
    "top_k": of_chain(sj.top_k, k=2),
    "sample": keyed(sj.sample),
    "score": labelled(sj.score),
    "log_prob": labelled(sj.log_prob),
    "entropy": of_chain(sj.entropy),
    "kl_divergence": lambda d, w: sj.kl_divergence(chain(d, w), sj.scaled(chain(d, w), 0.5)),
    "scaled": lambda d, w: sj.scaled(chain(d, w), w[0, 0]).unary,
    "expectation": lambda d, w: sj.expectation(chain(d, w), changes(d)),
    "count_distribution": lambda d, w: sj.count_distribution(chain(d, w), changes(d), 3),
    "path_sum": of_chain(sj.path_sum, semiring=SEMIRINGS),
    "forward": of_chain(sj.forward, semiring=sr.Log()),
    "backward": of_chain(sj.backward, semiring=sr.Expectation()),
    "sparsemax": of_chain(sj.sparsemax),
    "gumbel_crf": keyed(sj.gumbel_crf),
    "perturb_and_map": keyed(sj.perturb_and_map, straight_through=True),
    "relaxed_score": lambda d, w: sj.relaxed_score(chain(d, w), jax.nn.softmax(d.unary)),
    "losses.crf": with_gradient(lambda d, w: losses.crf(chain(d, w), d.labels)),
    "nn.CRF": with_gradient(layer_loss),
    "losses.partial": lambda d, w: losses.partial(chain(d, w), d.unary > -1),
    "losses.memm": with_gradient(labelled(losses.memm)),
    "losses.locally_normalized": lambda d, w: losses.locally_normalized(chain(d, w)).unary,
    "losses.structured_hinge": labelled(losses.structured_hinge),
    "continuous time": in_continuous_time,
    "em_step": functools.partial(em_step_each, name="gaussian"),
    "segments": of_chain(sj.viterbi, segments),
}
IN_BLOCKS = {
    "parallel marginals": of_chain(sj.marginals, method="parallel"),
    "parallel viterbi": of_chain(sj.viterbi, method="parallel"),
    "parallel sample": keyed(sj.sample, method="parallel"),
    "parallel path_sum": of_chain(sj.path_sum, semiring=sr.Count(), method="parallel"),
    "recompute": with_gradient(of_chain(sj.log_partition, method="recompute")),
}
FURTHER = {
    "temperature": with_gradient(lambda d, w: sj.path_sum(chain(d, w), sr.Tempered(w[0, 0]))),
    "low rank": with_gradient(labelled(losses.crf, low_rank)),
    "own transition": of_chain(sj.viterbi, sticky),
    "generic gradient": with_gradient(of_chain(sj.path_sum, semiring=sr.Log())),
    "entropy's gradient": with_gradient(of_chain(sj.entropy)),
    "draw's gradient": with_gradient(lambda d, w: keyed(sj.gumbel_crf)(d, w)[..., 0]),
    "per position": lambda d, w: sj.marginals(
        sj.Chain(d.unary, d.unary[:, 1:, None] + w[None, None], mask=d.mask)
    ),
    "own vmap": lambda d, w: jax.vmap(of_chain(sj.marginals), (0, None))(d, w),
    "segments' loss": with_gradient(labelled(structures.crf_loss, segments)),
    "segment_marginals": of_chain(structures.segment_marginals, segments),
    "triples' loss": with_gradient(labelled(structures.crf_loss, triples)),
    "triples' top_k": of_chain(sj.top_k, triples, k=2),
    "own structure": lambda d, w: [q(AtMost(1, chain(d, w))) for q in (sj.viterbi, sj.marginals)],
    "own structure's loss": labelled(structures.crf_loss, lambda d, w: AtMost(1, chain(d, w))),
    "automaton's loss": with_gradient(labelled(structures.crf_loss, constrained)),
    "automaton's sample": keyed(sj.sample, constrained),
    "alignment": with_gradient(of_chain(sj.log_partition, grid(structures.Alignment, 2, 1))),
    "warping": lambda d, w: [q(grid(structures.Warping)(d, w)) for q in (sj.viterbi, sj.marginals)],
    "ctc_loss": with_gradient(spoken(structures.ctc_loss)),
    "ctc_align": spoken(structures.ctc_align),
    "ctc_crf_loss": lambda d, w: spoken(functools.partial(structures.ctc_crf_loss, transition=w))(
        d, w
    ),
    "classes' loss": lambda d, w: structures.crf_loss(classes(d, w), d.labels[:, 0]),
    "classes' sample": keyed(sj.sample, classes),
    "classes' entropy": of_chain(sj.entropy, classes),
    **{f"em_step, {name}": functools.partial(em_step_each, name=name) for name in EMISSIONS},
    **{
        f"to_chain, {name}": lambda d, w, name=name: sj.log_partition(
            hmm.to_chain(model_of(EMISSIONS[name]), observations(d, name), d.mask)
        )
        for name in EMISSIONS
    },
}
