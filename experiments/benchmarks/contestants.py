"""Each library's public call for a batch of chains with one shared transition."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode
from hmmlearn.base import BaseHMM

import seqjax as sj
from experiments.benchmarks.timing import Call


class Problem(NamedTuple):
    """Scores for every library. The transition is normalised, which the HMM libraries need."""

    unary: np.ndarray
    transition: np.ndarray
    start: np.ndarray

    @classmethod
    def random(cls, batch: int, length: int, labels: int) -> "Problem":
        """Draw float32 scores, the same ones for the same shape."""
        rng = np.random.default_rng(0)
        unary = rng.standard_normal((batch, length, labels), np.float32)
        edges = rng.standard_normal((labels + 1, labels), np.float32)
        edges -= np.logaddexp.reduce(edges, 1, keepdims=True)
        return cls(unary, edges[1:], edges[0])

    @classmethod
    def normalised(cls, unary: np.ndarray, transition: np.ndarray) -> "Problem":
        """Take a CRF's scores, and move the total of each transition row into the unary."""
        totals = np.logaddexp.reduce(transition, 1)
        start = np.full_like(totals, -np.log(len(totals)))
        return cls(unary + totals, transition - totals[:, None], start)


class Gradient(NamedTuple):
    """The sum of log Z over the batch, and its gradient."""

    value: jax.Array
    unary: jax.Array
    transition: jax.Array


def seqjax_gradient(problem: Problem, *, mask: np.ndarray | None = None, own_vmap=False) -> Call:
    """Differentiate `log_partition`."""
    query = _mapped(sj.log_partition) if own_vmap else sj.log_partition
    return _differentiated(lambda *fields: query(_chain(*fields)), problem, mask)


def seqjax_viterbi(problem: Problem, *, mask: np.ndarray | None = None, own_vmap=False) -> Call:
    """Call `viterbi`."""
    query = _mapped(sj.viterbi) if own_vmap else sj.viterbi
    return _compiled(lambda *fields: query(_chain(*fields)).labels, *problem, mask)


def dynamax_gradient(problem: Problem) -> Call:
    """Differentiate `hmm_filter`."""

    def log_partition(unary, transition, start):
        initial, matrix = jnp.exp(start), jnp.exp(transition)
        return jax.vmap(lambda row: hmm_filter(initial, matrix, row).marginal_loglik)(unary)

    return _differentiated(log_partition, problem)


def dynamax_viterbi(problem: Problem) -> Call:
    """Call `hmm_posterior_mode`."""
    decode = jax.vmap(hmm_posterior_mode, (None, None, 0))
    return _compiled(decode, np.exp(problem.start), np.exp(problem.transition), problem.unary)


def hmmlearn_gradient(problem: Problem) -> Call:
    """Run the E-step, whose expected counts are the gradient."""
    model, rows, lengths = _hmmlearn(problem)

    def call() -> Gradient:
        model.posteriors = []
        counts, value = model._do_estep(rows, lengths)
        return Gradient(value, np.stack(model.posteriors), counts["trans"])

    return call


def hmmlearn_viterbi(problem: Problem) -> Call:
    """Call `predict`."""
    model, rows, lengths = _hmmlearn(problem)
    return lambda: model.predict(rows, lengths).reshape(len(lengths), -1)


def torch_gradient(problem: Problem) -> Call:
    """Differentiate pytorch-crf's normaliser."""
    import torch

    layer, unary = _torch(problem)
    unary, mask = unary.requires_grad_(), torch.ones(unary.shape[:2], dtype=torch.bool)

    def call() -> Gradient:
        value = layer._compute_normalizer(unary, mask).sum()
        by_unary, by_transition = torch.autograd.grad(value, (unary, layer.transitions))
        return Gradient(value.item(), by_unary.numpy().swapaxes(0, 1), by_transition.numpy())

    return call


def torch_viterbi(problem: Problem) -> Call:
    """Call pytorch-crf's `decode`."""
    import torch

    layer, unary = _torch(problem)
    mask = torch.ones(unary.shape[:2], dtype=torch.bool)
    return torch.no_grad()(lambda: np.array(layer.decode(unary, mask)))


QUERIES = {
    "gradient": (seqjax_gradient, dynamax_gradient, hmmlearn_gradient, torch_gradient),
    "Viterbi": (seqjax_viterbi, dynamax_viterbi, hmmlearn_viterbi, torch_viterbi),
}


def require_agreement(problem: Problem, answers: dict, but: str = "") -> None:
    """Hold each library to hmmlearn's float64 answer. `but` may drift on a long chain."""
    exact = answers["hmmlearn"]
    for name, answer in answers.items():
        slack = 100 if name == but else 1
        if isinstance(answer, Gradient):
            np.testing.assert_allclose(answer.value, exact.value, 1e-5 * slack, err_msg=name)
            for found, expected in zip(answer[1:], exact[1:], strict=True):
                np.testing.assert_allclose(found, expected, 1e-3 * slack, 1e-4, err_msg=name)
        else:  # paths may differ where two nearly tie, so compare their scores
            scores = _score(problem, np.asarray(answer)), _score(problem, exact)
            np.testing.assert_allclose(*scores, 1e-5 * slack, err_msg=name)


def _score(problem: Problem, labels: np.ndarray) -> np.ndarray:
    nodes = np.take_along_axis(problem.unary, labels[..., None], 2).sum((1, 2), float)
    edges = problem.transition[labels[:, :-1], labels[:, 1:]].sum(1, float)
    return problem.start[labels[:, 0]] + nodes + edges


def _chain(unary, transition, start, mask) -> sj.Chain:
    return sj.Chain(unary, transition, start, mask=mask)


def _mapped(query):
    return jax.vmap(query, (sj.Chain(0, None, mask=0),))


def _compiled(function, *arguments) -> Call:
    function, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: function(*arguments)


def _differentiated(log_partition, problem: Problem, *extras) -> Call:
    def both(*arguments) -> Gradient:
        total = jax.value_and_grad(lambda *fields: log_partition(*fields).sum(), (0, 1))
        value, gradient = total(*arguments)
        return Gradient(value, *gradient)

    return _compiled(both, *problem, *extras)


class _GivenScores(BaseHMM):
    """An hmmlearn model whose observations are their own log-likelihoods."""

    def _compute_log_likelihood(self, rows):
        return rows

    def _accumulate_sufficient_statistics(self, stats, rows, lattice, posteriors, *messages):
        super()._accumulate_sufficient_statistics(stats, rows, lattice, posteriors, *messages)
        self.posteriors.append(posteriors)


def _hmmlearn(problem: Problem) -> tuple[BaseHMM, np.ndarray, list[int]]:
    batch, length, labels = problem.unary.shape
    model = _GivenScores(labels, implementation="scaling")
    model.startprob_, model.transmat_ = (
        np.exp(field.astype(float)) for field in (problem.start, problem.transition)
    )
    return model, problem.unary.reshape(-1, labels).astype(float), [length] * batch


def _torch(problem: Problem) -> tuple[Any, Any]:
    import torch  # only the benchmarks that compare with it need it
    import torchcrf

    layer = torchcrf.CRF(len(problem.start))
    layer.load_state_dict(
        {
            "transitions": torch.tensor(problem.transition),
            "start_transitions": torch.tensor(problem.start),
            "end_transitions": torch.zeros(len(problem.start)),
        }
    )
    return layer, torch.tensor(problem.unary.swapaxes(0, 1).copy())
