"""A chain with silent steps, written out as the table that the checks read."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.routing import RoutedTransition
from seqjax.chain.sums import lift_chain
from seqjax.chain.types import Chain
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, float_dtype, take
from seqjax.semirings.vectors import Vectors


def is_routed(chain: Any) -> bool:
    """Whether a chain's transition is a graph."""
    return isinstance(getattr(chain, "transition", None), RoutedTransition)


def tabulated(chain: Chain, semiring: Semiring, lifted: bool) -> Chain:
    """Return a chain of elements whose table holds the sum of the routes between two labels."""
    chains = check_chain(chain, elements_of=semiring if lifted else None)
    found = over_batch(_tabulated, chains, padded=False, semiring=semiring, lifted=lifted)
    return found._replace(mask=chain.mask)


def _tabulated(chain: Chain, semiring: Semiring, lifted: bool) -> Chain:
    trellis = lift_chain(semiring, chain, lifted)
    vectors = Vectors(semiring, float_dtype(trellis.unary))
    alone = jax.vmap(vectors.marking)(jnp.eye(trellis.num_labels, dtype=bool))

    def table(edges: Stack) -> Stack:
        return jax.vmap(trellis.edge_layout.step(semiring, edges))(alone)

    edges = (
        jax.vmap(table)(take(trellis.transition, np.s_[1:]))
        if trellis.varying
        else table(trellis.transition)
    )
    return Chain(trellis.unary, edges, trellis.start, trellis.end)
