"""Loopy belief propagation: all factors send their messages at once, until no message changes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.routes.fallback import if_needed
from seqjax.graph.factors import FactorGraph, Tables, parts, score, work_of
from seqjax.graph.fixed_point import FixedPoint, check_limits, iterations, solve, stationary
from seqjax.graph.junction import viterbi
from seqjax.graph.local import Block, Field, Local, Rows, contract, is_forest, to_local
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.logspace import logsumexp, or_zero, peak, softmax

Messages = list[list[Rows]]  # from each block's factors to each place in their scopes


class Approximation(NamedTuple):
    """Estimates of the marginals and of log Z, and whether the iterations settled."""

    marginals: Float[Array, "variables labels"]
    log_partition: Float[Array, ""]
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]


class Decoding(NamedTuple):
    """A labelling, its exact score, and whether the iterations settled.

    `max_marginals[v, k]` estimates the best score with label k at v, less the best score of all.
    """

    labels: Int[Array, " variables"]
    score: Float[Array, ""]
    max_marginals: Float[Array, "variables labels"]
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]


def belief_propagation(
    graph: FactorGraph,
    *,
    damping: float | None = None,
    max_iter: int | None = None,
    tol: float = 1e-5,
) -> Approximation:
    """Run sum-product, and return its beliefs and the Bethe estimate of log Z. Trees are exact.

    `damping` is the share of each old log message that is kept: by default 0.5, or 0 on a tree.
    It has converged once no message moves by `tol`; `tol=0` runs all `max_iter` iterations. By
    default those are 1,000, or on a tree as many as its messages need to cross it.

    >>> graph = FactorGraph([2, 2], [((0, 1), jnp.log(jnp.array([[1.0, 1.0], [3.0, 3.0]])))])
    >>> result = belief_propagation(graph)
    >>> round(float(result.marginals[0, 1]), 4), bool(result.converged)
    (0.75, True)
    """
    max_iter = _iterations(graph, max_iter)
    check_limits(max_iter, tol)
    local, work = to_local(graph), work_of(graph) * iterations(max_iter, tol)
    return _sum_product(_damping(graph, damping), max_iter, tol, local, work=work)


def max_product(
    graph: FactorGraph,
    *,
    damping: float | None = None,
    max_iter: int | None = None,
    tol: float = 1e-5,
) -> Decoding:
    """Run max-product, with the options of `belief_propagation`, to find a good labelling.

    On a tree it is the best one. With loops it may not be, and may even be illegal.

    >>> result = max_product(FactorGraph([2, 2], [((0, 1), 1 - jnp.eye(2))]))
    >>> sorted(result.labels.tolist()), float(result.score)
    ([0, 1], 1.0)
    """
    max_iter = _iterations(graph, max_iter)
    check_limits(max_iter, tol)
    loopy, options = not is_forest(parts(graph)[0]), (_damping(graph, damping), max_iter, tol)
    work = work_of(graph) * iterations(max_iter, tol)
    beliefs, untied_beliefs, settled = _max_product(loopy, *options, to_local(graph), work=work)
    if not loopy:  # on a tree, Viterbi breaks ties exactly, with no threshold
        return Decoding(*viterbi(graph, max_entries=2**30), beliefs, *settled)
    found = [field.argmax(1).astype(jnp.int32) for field in (beliefs, untied_beliefs)]
    plain, untied = (score(graph, labels) for labels in found)
    labels = jnp.where(untied > plain, found[1], found[0])
    labels = jnp.where((beliefs > -jnp.inf).any(1).all(), labels, -1)
    return Decoding(labels, jnp.where(untied > plain, untied, plain), beliefs, *settled)


def supported(local: Local, max_iter: int) -> Bool[Array, "variables labels"]:
    """Return False for each label that is ruled out by propagating bans from factor to factor."""
    bans = local.map(lambda table: jnp.where(table == -jnp.inf, lax.stop_gradient(table), 0))
    return bans.field(_propagate(bans, True, 0.0, max_iter, 0.5).state) > -jnp.inf


def _iterations(graph: FactorGraph, max_iter: int | None) -> int:
    if max_iter is not None:
        return max_iter
    layout = parts(graph)[0]
    return max(len(layout.sizes) + 1, 1000) if is_forest(layout) else 1000


def _damping(graph: FactorGraph, damping: float | None) -> float:
    if damping is None:
        return 0.0 if is_forest(parts(graph)[0]) else 0.5
    if not 0 <= damping < 1:
        raise ValueError(f"damping is {damping}; pass at least 0 and less than 1")
    return float(damping)


@program(static=3)
def _sum_product(damping: float, max_iter: int, tol: float, local: Local) -> Approximation:
    messages, *settled = _propagate(local, False, damping, max_iter, tol)
    log_z = stationary(_bethe, local, messages)
    marginals = jnp.where(log_z == -jnp.inf, 0, softmax(local.field(messages)))
    return Approximation(marginals, log_z, *settled)


@program(static=4)
def _max_product(loopy: bool, damping: float, max_iter: int, tol: float, local: Local) -> tuple:
    def run(local: Local) -> tuple[Field, list[Array]]:
        messages, *settled = _propagate(local, True, damping, max_iter, tol)
        beliefs = local.field(messages) + local.constant
        return beliefs - peak(beliefs, 1), settled

    def nudged() -> Field:
        # Choosing among tied labels one variable at a time could mix two best labellings.
        nudge = 1e-2 * jax.random.uniform(jax.random.key(0), beliefs.shape, beliefs.dtype)
        unary = jnp.where(beliefs > -1e-4, local.unary + nudge, -jnp.inf)
        return run(lax.stop_gradient(local._replace(unary=unary)))[0]

    beliefs, settled = run(local)
    tied = ((beliefs > -1e-4).sum(1) > 1).any()
    untied = if_needed(tied, nudged, lax.stop_gradient(beliefs)) if loopy else beliefs
    return beliefs, untied, settled


def _propagate(local: Local, best: bool, damping: float, max_iter: int, tol: float) -> FixedPoint:
    def blend(new: Rows, old: Rows) -> Rows:
        mixed = (1 - damping) * new + damping * old if damping else new
        return mixed - or_zero(mixed.max(1, keepdims=True))

    def step(local: Local, messages: Messages) -> Messages:
        beliefs = local.field(messages)
        sent = [
            (_maxima if best else _sums)(block.tables, _cavities(block, beliefs, own))
            for block, own in zip(local.blocks, messages, strict=True)
        ]
        return jax.tree.map(blend, sent, messages)

    silence = [list(map(jnp.zeros_like, block.rows(local.unary))) for block in local.blocks]
    return solve(step, local, silence, max_iter, tol)


def _cavities(block: Block, beliefs: Field, messages: list[Rows]) -> list[Rows]:
    """Return what each variable tells a factor: its belief without that factor's message."""
    # Where the message is -inf the label is banned, so its cavity does not matter.
    cavities = [row - or_zero(own) for row, own in zip(block.rows(beliefs), messages, strict=True)]
    return [cavity - peak(cavity, 1) for cavity in cavities]


def _joint(tables: Tables, cavities: list[Rows], place: int) -> Float[Array, "factors labels rest"]:
    """Add to each table the cavities of all places but one, and put that place's axis first."""
    for axis, cavity in enumerate(cavities, 1):
        if axis != place + 1:
            tables += jnp.expand_dims(cavity, [a for a in range(1, tables.ndim) if a != axis])
    return lax.collapse(jnp.moveaxis(tables, place + 1, 1), 2)


def _maxima(tables: Tables, cavities: list[Rows]) -> list[Rows]:
    return [_joint(tables, cavities, place).max(2) for place in range(len(cavities))]


def _sums(tables: Tables, cavities: list[Rows]) -> list[Rows]:
    """Multiply probabilities, and redo it in log space if any sum is small enough to be wrong."""
    places = range(len(cavities))
    weights = jnp.exp(tables - peak(tables, tuple(range(1, tables.ndim))))
    sums = [contract(weights, list(map(jnp.exp, cavities)), place) for place in places]
    floor = float(jnp.finfo(tables.dtype).tiny) ** 0.39
    return if_needed(
        jnp.array([rows.min() < floor for rows in sums]).any(),
        lambda: [logsumexp(_joint(tables, cavities, place)) for place in places],
        [jnp.log(jnp.maximum(rows, floor)) for rows in sums],
    )


def _bethe(local: Local, messages: Messages) -> Float[Array, ""]:
    """Return Σ log Z_variable + Σ log Z_factor - Σ log Z_link, whose gradient is the beliefs."""
    beliefs = local.field(messages)
    total = local.constant + logsumexp(beliefs).sum()
    for block, own in zip(local.blocks, messages, strict=True):
        cavities = _cavities(block, beliefs, own)
        terms = logsumexp(logsumexp(_joint(block.tables, cavities, 0)) + cavities[0])
        for cavity, message in zip(cavities, own, strict=True):
            terms -= or_zero(logsumexp(cavity + message))
        total += terms.sum()
    return jnp.where(total == -jnp.inf, -jnp.inf, total)
