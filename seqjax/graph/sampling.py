"""Gibbs sampling. Variables that share no factor are drawn together."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from seqjax.batching.padding import split_key
from seqjax.checks import check_key
from seqjax.graph.factors import FactorGraph, parts, work_of
from seqjax.graph.local import Field, Local, colouring, to_local
from seqjax.graph.propagation import supported
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.logspace import softmax

Labels = Int[Array, " variables"]
_SEARCH_SWEEPS = 2000


class Draws(NamedTuple):
    """Estimated marginals, each chain's last labelling, and how well the chains agree.

    `r_hat` is the split R̂ of each variable's worst label: near 1 where the chains have mixed, and
    inf if a chain found no legal labelling. `converged` says that all are below 1.05.
    """

    marginals: Float[Array, "variables labels"]
    labels: Int[Array, "chains variables"]
    r_hat: Float[Array, " variables"]
    converged: Bool[Array, ""]


def gibbs(
    key: PRNGKeyArray,
    graph: FactorGraph,
    *,
    num_chains: int = 16,
    num_sweeps: int = 1000,
    warmup: int = 200,
) -> Draws:
    """Run chains from random starts, and average the conditionals of the sweeps after `warmup`.

    Bans can cut the legal labellings into parts that no chain crosses. `r_hat` shows that only if
    the chains start in different parts.

    >>> draws = gibbs(jax.random.key(0), FactorGraph([2, 2], [((0, 1), jnp.eye(2))]))
    >>> round(float(draws.marginals[0, 0]), 1), bool(draws.converged)
    (0.5, True)
    """
    key = check_key(key)
    if num_chains < 1 or num_sweeps < 4 or warmup < 0:
        raise ValueError(
            f"num_chains is {num_chains}, num_sweeps {num_sweeps} and warmup {warmup}; "
            "pass at least 1, 4 and 0"
        )
    local, colours = lax.stop_gradient(to_local(graph)), colouring(parts(graph)[0])
    work = work_of(graph) * num_chains * (num_sweeps + warmup) * int(colours.max(initial=0) + 1)
    return _gibbs(num_sweeps, warmup, split_key(key, (num_chains,)), local, colours, work=work)


def legal_start(
    key: PRNGKeyArray, local: Local, colours: Labels, preference: Field
) -> tuple[Labels, Bool[Array, ""]]:
    """Search from the preferred labels for a legal labelling. Return it, and whether it is one."""
    allowed = supported(local, _SEARCH_SWEEPS)
    bans = local.map(lambda table: (table == -jnp.inf).astype(table.dtype))
    possible = allowed.any(1).all() & (bans.constant == 0)

    def legal(labels: Labels) -> Array:
        return (jnp.take_along_axis(bans.given(labels), labels[:, None], 1) == 0).all()

    def field(labels: Labels) -> Field:
        # The penalty is finite, so that the walk can climb out of a dead end.
        return jnp.where(allowed, -4 * bans.given(labels), -jnp.inf)

    def walk(state: tuple[Labels, Array]) -> tuple[Labels, Array]:
        labels, sweep = state
        return _sweep(jax.random.fold_in(key, sweep), field, colours, labels)[0], sweep + 1

    labels, _ = lax.while_loop(
        lambda state: possible & ~legal(state[0]) & (state[1] < _SEARCH_SWEEPS),
        walk,
        (lax.argmax(jnp.where(allowed, preference, -jnp.inf), 1, jnp.int32), jnp.int32(0)),
    )
    return labels, possible & legal(labels)


def _sweep(
    key: PRNGKeyArray, field: Callable[[Labels], Field], colours: Labels, labels: Labels
) -> tuple[Labels, Field]:
    """Redraw every variable once. Return the labels, and the distributions that they came from."""
    like = jax.eval_shape(field, labels)
    chances = jax.random.uniform(key, (len(labels), 1), like.dtype)

    def redraw(colour: Array, state: tuple[Labels, Field]) -> tuple[Labels, Field]:
        conditionals, due = softmax(field(state[0])), colours == colour
        below = jnp.cumsum(conditionals, 1)
        drawn = lax.argmax((below > chances * below[:, -1:]) & (conditionals > 0), 1, jnp.int32)
        return jnp.where(due, drawn, state[0]), jnp.where(due[:, None], conditionals, state[1])

    return lax.fori_loop(0, colours.max(initial=-1) + 1, redraw, (labels, jnp.zeros_like(like)))


@program(static=2)
def _gibbs(sweeps: int, warmup: int, keys: PRNGKeyArray, local: Local, colours: Labels) -> Draws:
    shape, dtype, half = local.unary.shape, local.unary.dtype, sweeps // 2

    def run(key: PRNGKeyArray) -> tuple[Array, ...]:
        place, search, draw = jax.random.split(key, 3)
        labels, legal = legal_start(search, local, colours, jax.random.uniform(place, shape, dtype))

        def step(sweep: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            labels, total, counts = state
            labels, chances = _sweep(jax.random.fold_in(draw, sweep), local.given, colours, labels)
            seen = jax.nn.one_hot(labels, shape[1], dtype=dtype)
            halves = ((sweep - warmup) // half == jnp.arange(2))[:, None, None]
            return labels, total + (sweep >= warmup) * chances, counts + halves * seen[None]

        start = labels, jnp.zeros(shape, dtype), jnp.zeros((2, *shape), dtype)
        return legal, *lax.fori_loop(0, warmup + sweeps, step, start)

    legal, labels, totals, counts = jax.vmap(run)(keys)
    total = jnp.where(legal[:, None, None], totals, 0).sum(0)
    marginals = total / jnp.where(legal.any(), total.sum(1, keepdims=True), 1)
    r_hat = jnp.where(legal.all(), _r_hat(lax.collapse(counts, 0, 2) / half, half), jnp.inf)
    converged = (r_hat < 1.05).all() & jnp.isfinite(marginals).all()
    return Draws(marginals, jnp.where(legal[:, None], labels, -1), r_hat, converged)


def _r_hat(shares: Float[Array, "halves variables labels"], length: int) -> Array:
    within = (shares * (1 - shares)).mean(0) * length / (length - 1)
    between = shares.var(0, ddof=1)
    return jnp.sqrt(jnp.where(between == 0, 1, (length - 1) / length + between / within)).max(1)
