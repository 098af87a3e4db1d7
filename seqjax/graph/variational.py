"""Mean field: the best distribution under which the variables are independent."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from seqjax.chain.routes.fallback import if_needed
from seqjax.graph.factors import FactorGraph, parts, work_of
from seqjax.graph.fixed_point import check_limits, iterations, solve, stationary
from seqjax.graph.local import Field, Local, colouring, contract, to_local
from seqjax.graph.propagation import Approximation
from seqjax.graph.sampling import Labels, legal_start
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.logspace import log, or_zero, softmax


def mean_field(graph: FactorGraph, *, max_iter: int = 1000, tol: float = 1e-5) -> Approximation:
    """Return independent marginals q, and the lower bound E_q[score] + H(q) on log Z.

    Only variables that share no factor move together, so no iteration lowers the bound. If there
    are bans it starts from one legal labelling; the bound is `-inf` if its search finds none.

    >>> result = mean_field(FactorGraph([2, 2], [((0, 1), jnp.eye(2))]))
    >>> round(float(result.log_partition), 3)  # log Z is 2.006
    1.886
    """
    check_limits(max_iter, tol)
    colours = colouring(parts(graph)[0])
    count = int(colours.max(initial=-1)) + 1
    work = work_of(graph) * count * iterations(max_iter, tol)
    return _mean_field(count, max_iter, tol, to_local(graph), colours, work=work)


@program(static=3)
def _mean_field(
    num_colours: int, max_iter: int, tol: float, local: Local, colours: Labels
) -> Approximation:
    fixed = lax.stop_gradient(local)
    banning = jnp.array([(block.tables == -jnp.inf).any() for block in fixed.blocks], bool).any()

    def one_labelling() -> Field:
        labels, _ = legal_start(jax.random.key(0), fixed, colours, fixed.unary)
        return jax.nn.one_hot(labels, fixed.unary.shape[1], dtype=fixed.unary.dtype)

    def sweep(local: Local, q: Field) -> Field:
        def update(colour: Array, q: Field) -> Field:
            banned = if_needed(banning, lambda: _banned(fixed, q), jnp.zeros(q.shape, bool))
            best = softmax(jnp.where(banned, -jnp.inf, _expected(local, q)))
            return jnp.where((colours == colour)[:, None], best, q)

        return lax.fori_loop(0, num_colours, update, q)

    start = if_needed(banning, one_labelling, softmax(fixed.unary))
    q, converged, iterations = solve(sweep, local, start, max_iter, tol)
    legal = (q > 0).any(1).all() & ~(_banned(fixed, q) & (q > 0)).any()
    legal = (legal & (local.constant > -jnp.inf)) | jnp.isnan(q).any()
    bound = jnp.where(legal, stationary(_bound, local, q), -jnp.inf)
    return Approximation(jnp.where(legal, q, 0), bound, converged & legal, iterations)


def _expected(local: Local, q: Field) -> Field:
    """Return each label's mean score, over the legal entries, as the other variables follow q."""
    return local.field(
        [
            [contract(or_zero(tables), rows, place) for place in range(len(rows))]
            for tables, rows in ((block.tables, block.rows(q)) for block in local.blocks)
        ]
    )


def _banned(local: Local, q: Field) -> Bool[Array, "variables labels"]:
    """Return the labels that would meet a ban, however seldom."""
    bans = local.map(lambda table: (table == -jnp.inf).astype(table.dtype))
    return _expected(bans, (q > 0).astype(q.dtype)) > 0


def _bound(local: Local, q: Field) -> Float[Array, ""]:
    total = local.constant + (q * (or_zero(local.unary) - or_zero(log(q)))).sum()
    for block in local.blocks:
        rows = block.rows(q)
        total += (contract(or_zero(block.tables), rows, 0) * rows[0]).sum()
    return total
