"""Baum-Welch: the EM step in a loop, from one start or from several at once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqjax.hmm import em
from seqjax.hmm.compiling import compiled
from seqjax.hmm.corpus import Corpus, Packed
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.frozen import Freeze, resolve, restore
from seqjax.hmm.model import HMM, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.optimize.loop import Callback, Iterate, Loop, Result, StopReason, total

# Several steps share one call, which on a CPU would otherwise spend a third of its time mapping
# its scratch memory afresh. The size, in steps × states × restarts, keeps a call to about a second.
_BURST, _BURST_SIZE = 8, 2**24


class Fit(NamedTuple):
    """A fitted model, and how the fit went.

    Attributes:
        model: The last good model.
        log_likelihoods: From the starting model's to this one's.
        stop_reason: "converged", "max_iter" or "callback"; or, if an iteration failed and was
            dropped, "decreased" or "non_finite".
        objectives: What was maximised: `log_likelihoods` plus the log prior.
        unused_states: Those that the data almost never leave, so that their transitions, and
            perhaps their emissions, were not learnt.
        restart_scores: The last objective from each start.
    """

    model: HMM
    log_likelihoods: Float[np.ndarray, " iterations"]
    stop_reason: StopReason
    objectives: Float[np.ndarray, " iterations"]
    unused_states: tuple[int, ...]
    restart_scores: Float[np.ndarray, " restarts"]


class Record(NamedTuple):
    """What a `Fit` keeps of one iteration, besides its objective."""

    log_likelihood: float
    departures: Float[np.ndarray, " states"]


def baum_welch(
    model: HMM,
    sequences: Any,
    *,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    max_iter: int = 100,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> Fit:
    """Improve a model by expectation-maximisation. Its zero probabilities stay zero.

    Args:
        model: Where to start.
        sequences: One sequence, or a list of them with any lengths.
        labels: The state at each step, or -1 where it is not known, arranged like `sequences`.
        weights: How many times each sequence counts.
        prior: By default none, which gives maximum likelihood.
        frozen: Names to leave unchanged, such as "transition", "emission" or "means"; or a dict
            from a name to booleans for its entries or its states.
        max_iter: The most iterations.
        tol: Stop once an iteration's relative gain is below this; 0 runs `max_iter` of them.
        callback: Called with an `optimize.Step` that holds the model; returning True stops.
        progress: Whether to show a bar; by default, on a terminal.

    >>> from seqjax import hmm
    >>> start = HMM.from_probs([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hmm.Poisson([1.0, 10.0]))
    >>> fit = baum_welch(start, [[2, 2, 30, 30], [2]])
    >>> fit.model.emission.rates.round(2).tolist(), fit.stop_reason
    ([2.0, 30.0], 'converged')
    """
    loop = Loop(max_iter=max_iter, tol=tol, callback=callback, progress=progress, maximise=True)
    em.require_fixed_transitions(model)
    corpus = Corpus.read(model, sequences, labels=labels, weights=weights)
    return race([model], corpus, prior, resolve(model, frozen), loop)


def race(
    starts: Sequence[HMM], corpus: Corpus, prior: Prior | None, frozen: Frozen, loop: Loop
) -> Fit:
    """Run EM from each start, all under one `vmap`, and return the best fit."""
    dtype = jnp.result_type(float)
    data, prior = corpus.packed(starts[0]), check_prior(prior, dtype)
    records: list[list[Record]] = [[] for _ in starts]
    size = data.emphasis.size * starts[0].num_states * len(starts)

    def steps() -> Iterator[tuple[HMM, em.Report]]:
        stack = jax.tree.map(lambda *x: np.stack(x), *(with_dtype(s, dtype) for s in starts))
        left, run = loop.max_iter + 1, compiled(_burst, size)
        while True:
            count, found = jax.device_get(run(stack, data, prior, frozen, left, float(loop.tol)))
            done = unstack(found)[:count]
            yield from done
            stack, left = done[-1][0], left - int(count)

    def rounds() -> Iterator[list[Iterate]]:
        models = starts
        for stack, found in steps():
            iterates = []
            for model, report, record in zip(models, unstack(found), records, strict=True):
                record.append(Record(total(report.terms), report.departures))
                objective = record[-1].log_likelihood + float(report.log_prior)
                iterates.append(Iterate(model, objective, float(report.rounding)))
            yield iterates
            models = [restore(*pair, frozen) for pair in zip(unstack(stack), starts, strict=True)]

    return best(loop.race(rounds()), records, corpus)


def best(results: list[Result], records: list[list[Record]], corpus: Corpus) -> Fit:
    """Describe the run that ended highest."""
    scores = np.array([result.values[-1] for result in results])
    winner = int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))
    model, objectives, stop_reason = results[winner]
    history = records[winner][: len(objectives)]
    unused = history[-1].departures < 0.01 * corpus.weights[corpus.weights > 0].mean()
    likelihoods = np.array([record.log_likelihood for record in history])
    return Fit(
        model, likelihoods, stop_reason, objectives, tuple(np.flatnonzero(unused).tolist()), scores
    )


def unstack(stack: Any) -> list[Any]:
    """Split a pytree along the first axis of its leaves."""
    leaves, structure = jax.tree.flatten(stack)
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]


def _burst(
    stack: HMM, data: Packed, prior: Prior, frozen: Frozen, limit: int, tol: float
) -> tuple[Array, tuple[HMM, em.Report]]:
    """Take up to `limit` steps, or fewer if they seem to settle; the caller decides if they did."""

    def advance(state: tuple) -> tuple:
        count, stack, before, _, kept = state
        stack, report = step = _step_each(stack, data, prior, frozen)
        value = report.terms.reshape(len(before), -1).sum(1) + report.log_prior
        going = (tol == 0) | (value - before >= tol * abs(value)).any()
        return (
            count + 1,
            stack,
            value,
            going,
            jax.tree.map(lambda a, x: a.at[count].set(x), kept, step),
        )

    like = jax.eval_shape(_step_each, stack, data, prior, frozen)
    size = data.emphasis.size * stack.log_initial.size + sum(x.size for x in jax.tree.leaves(like))
    room = min(max(_BURST_SIZE // size, 1), _BURST)
    kept = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), like)
    start = jnp.int32(0), stack, jnp.full_like(like[1].log_prior, -jnp.inf), True, kept
    count, *_, kept = lax.while_loop(
        lambda state: (state[0] < jnp.minimum(limit, room)) & state[3], advance, start
    )
    return count, kept


def _step_each(stack: HMM, data: Packed, prior: Prior, frozen: Frozen) -> tuple[HMM, em.Report]:
    if len(stack.log_initial) > 1:
        return jax.vmap(em.step, (0, None, None, None))(stack, data, prior, frozen)
    # A batch of one would turn plain matrix products into slower batched ones.
    return jax.tree.map(lambda leaf: leaf[None], em.step(unstack(stack)[0], data, prior, frozen))
