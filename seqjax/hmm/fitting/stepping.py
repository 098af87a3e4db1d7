"""Taking EM steps from several models: together, one at a time, or in passes over a stream."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqjax.batching.feed import Feed
from seqjax.hmm.data.batching import PackedBatch, mean_weight
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.model import HMM, named, step_work
from seqjax.hmm.parameters.prior import Prior
from seqjax.optimize import newton
from seqjax.pytrees import stack, unstack
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import Runner, program, size_of

# Up to `_BURST` EM steps share one call, or a CPU would spend a third of its time mapping scratch
# memory. `_BURST_SIZE` caps steps × positions × states × restarts, so a call lasts about a second.
_BURST, _BURST_SIZE = 8, 2**24
_APART = 2**21  # restarts run one at a time if an E-step takes at least this much work
_SMALL = 2**15  # below this size, a call's overhead rivals its steps, so a burst is longer
_SUMS = 127  # bins for the log-likelihood's terms; a prime, so unlikely to match a period in data


class Evaluated(NamedTuple):
    """A model, the model one EM step later, and the first one's report, with `folded` terms."""

    model: HMM
    following: HMM
    report: em.Report

    @property
    def likelihood(self) -> float:
        with np.errstate(invalid="ignore"):
            return float(self.report.terms.sum())

    @property
    def value(self) -> float:
        """The objective."""
        return self.likelihood + float(self.report.log_prior)


class Stepper:
    """Runs EM for some number of restarts.

    With `may_end`, restarts can stop at different times, so large ones run `apart`, in separate
    calls. `each_own` gives each restart its own observations, in place of the feed's.
    """

    def __init__(
        self,
        like: HMM,
        restarts: int,
        feed: Feed[PackedBatch],
        prior: Prior,
        restrictions: Restrictions,
        *,
        may_end: bool = False,
        each_own: np.ndarray | None = None,
    ) -> None:
        like = named(like, None)
        places = feed.source.lengths.sum() if isinstance(feed.source, Dataset) else math.inf
        self.feed, self.prior, self.restrictions = feed, prior, restrictions
        self.are_rivals, self.work_of_one = each_own is None, places * step_work(like)
        self.apart = may_end and self.are_rivals and feed.is_whole and self.work_of_one >= _APART
        self._work = self.work_of_one * (1 if self.apart else restarts)
        self._block = feed.on_one_device if each_own is None else next(iter(feed))
        kind: Any = type(like.emission), jnp.result_type(float)
        leaves = jax.tree.leaves((like, self._block))
        earlier = tiers.usage(kind, restarts, *map(np.shape, leaves))
        is_small = tiers.for_fit(self._work) is tiers.Tier.CHEAP
        self._runner = Runner.for_fit(self._work, optimistic=True, earlier=earlier, shape=places)
        # A small fit that keeps its length is worth a program with no padding.
        is_repeated = is_small and not self._runner.is_cheap and earlier.only_shape == places
        if is_repeated and self._block is not None and each_own is None:
            self._block = self._block.trimmed()
        self._in_blocks = Runner.for_fit(self._work, optimistic=True, quick=True)
        self._fixed = prior, restrictions
        self._each_own = jax.device_put(each_own)
        # The latest pass over a stream, kept because testing one step computes the next E-step.
        self._checked: tuple[Any, ...] | None = None

    @property
    def mean_weight(self) -> float:
        """The sequences' mean weight. It raises if there is nothing to fit."""
        return mean_weight(self.feed)

    def expect(self, *, iterations: int) -> None:
        """Choose the compilation tier again, now that this many more iterations are expected."""
        if self._runner.is_cheap:
            self._runner = Runner.for_fit(self._work, optimistic=True, iterations=iterations)

    def advance(
        self, models: Sequence[HMM | None], most: int, least: int = 1
    ) -> list[list[Evaluated]]:
        """Evaluate from `least` to `most` successive models, from each that is not None."""
        live = [n for n, model in enumerate(models) if model is not None]
        found: list[list[Evaluated]] = [[] for _ in models]
        for group in [[n] for n in live] if self.apart else [range(len(models))]:
            now: list[Any] = [jax.tree.map(np.asarray, models[n] or models[live[0]]) for n in group]
            while (taken := len(found[group[0]])) < least:
                for place, steps in enumerate(self._steps(stack(now), most - taken)):
                    for following, report in steps:
                        found[group[place]].append(Evaluated(now[place], following, report))
                        now[place] = following
        return [steps if n in live else [] for n, steps in enumerate(found)]

    def _steps(self, models: HMM, limit: int) -> list[list[tuple[HMM, em.Report]]]:
        """Return some steps from each of these models."""
        if self._block is None:
            return [[step] for step in unstack(self._in_passes(models))]
        arguments = models, self._block, *self._fixed, limit, self._each_own
        finish = self._runner.start(
            _burst, *arguments, failed=lambda x: np.isnan(x[1][1].terms).any()
        )
        count, found = jax.tree.map(np.asarray, finish())
        after, report = jax.tree.map(lambda steps: steps[:count].swapaxes(0, 1), found)
        return list(map(unstack, unstack((after, report._replace(terms=folded(report.terms, 2))))))

    def _in_passes(self, models: HMM) -> tuple[HMM, em.Report]:
        """Take one step. An inexact one is tested by a further pass, which the next step reuses."""
        terms, counts = self._collect(models)
        attempts = np.zeros(len(terms), int)
        while True:
            lengths = newton.length_at(attempts, models.log_initial.dtype)
            following, report = jax.device_get(
                _maximize_each(models, counts, *self._fixed, lengths)
            )
            if not em.is_inexact(counts, self._fixed[1]):
                break
            after, later = self._collect(following)
            priors = _maximize_each(following, later, *self._fixed, lengths)[1].log_prior
            with np.errstate(invalid="ignore"):
                gains = (after - terms).sum(1) + np.asarray(priors) - report.log_prior
            failed = ~(gains >= -report.rounding / 2) & (lengths > 0) & np.isfinite(terms).all(1)
            if not failed.any():
                break
            attempts += failed
        return following, report._replace(terms=terms, length=lengths)

    def _collect(self, models: HMM) -> tuple[Any, em.Counts]:
        leaves = jax.tree.leaves(models)
        if not self._checked or not all(map(np.array_equal, leaves, self._checked[0])):
            found = self.feed.total(_collect_each, (models, self._fixed[1]), runner=self._in_blocks)
            mean_weight(self.feed)  # a stream has now been counted, and may be empty
            self._checked = leaves, found
        return self._checked[1]


def folded(terms: np.ndarray, leading: int = 0, size: int = _SUMS) -> Float[np.ndarray, "... sums"]:
    """Add the log-likelihood's terms round-robin into `size` bins, in float64.

    Changes in the bins have about the same sum of squares as changes in the terms, which is all
    that `acceleration.distance` needs.
    """
    with np.errstate(invalid="ignore"):
        return _dealt(np, terms, leading, size).sum(-2, np.float64)


def _dealt(numpy: Any, terms: Any, leading: int, size: int) -> Any:
    rows = terms.reshape(*terms.shape[:leading], -1)
    rows = numpy.pad(rows, [(0, 0)] * leading + [(0, -rows.shape[-1] % size)])
    return rows.reshape(*rows.shape[:-1], -1, size)


@program()
def _burst(
    models: HMM,
    data: PackedBatch,
    prior: Prior,
    restrictions: Restrictions,
    limit: int,
    each_own: Array | None,
) -> tuple[Array, tuple[HMM, em.Report]]:
    """Take up to `limit` steps, and return their number and the result of each."""

    def one(model: HMM, own: Array | None) -> tuple[HMM, em.Report]:
        steps = data.steps if own is None else data.steps._replace(observations=own)
        return em.step(model, data._replace(steps=steps), prior, restrictions)

    def step(models: HMM) -> tuple[HMM, em.Report]:
        return _each(one, models, each_own)

    def advance(count: Array, state: tuple) -> tuple:
        new = step(state[0])
        return new[0], jax.tree.map(lambda steps, each: steps.at[count].set(each), state[1], new)

    like = jax.eval_shape(step, models)
    size = data.gradient_weights.size * models.log_initial.size + size_of(like)
    room = min(max(_BURST_SIZE // size, 1), _BURST * (4 if size < _SMALL else 1))
    kept = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), like)
    count = jnp.minimum(limit, room)
    return count, lax.fori_loop(0, count, advance, (models, kept))[1]


def _collect_each(
    shared: tuple[HMM, Restrictions], data: PackedBatch
) -> tuple[Float[Array, "restarts sums terms"], em.Counts]:
    terms, counts = _each(lambda model: em.collect(model, data, shared[1]), shared[0])
    return _dealt(jnp, terms, 1, _SUMS).mT, counts


@program(in_fit=True)
def _maximize_each(
    models: HMM, counts: em.Counts, prior: Prior, restrictions: Restrictions, lengths: Array
) -> tuple[HMM, em.Report]:
    def finish(model: HMM, counts: em.Counts, length: Array) -> tuple[HMM, em.Report]:
        new = em.maximize(model, counts, prior, restrictions, length)
        return new, em.assess(model, None, counts, prior)

    return _each(finish, models, counts, lengths)


def _each(function: Callable[..., Any], models: HMM, *others: Any) -> Any:
    if len(models.log_initial) > 1:
        return jax.vmap(function)(models, *others)
    # A batch of one would turn plain matrix products into slower batched ones.
    found = function(*unstack((models, *others))[0])
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], found)
