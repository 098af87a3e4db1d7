"""A chain with silent steps, written out as the table that the checks read."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.transitions.vectors import Vectors
from seqjax.chain.trellis import lift_chain
from seqjax.chain.types import Chain
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, float_dtype, take


def is_silent(chain: Any) -> bool:
    """Whether a chain's transition has silent steps."""
    return as_transition(getattr(chain, "transition", None))._is_silent


def tabulated(chain: Chain, semiring: Semiring, lifted: bool) -> Chain:
    """Return a chain of elements whose table holds the sum of the ways between two labels."""
    chains = check_chain(chain, elements_of=semiring if lifted else None)
    found = over_batch(_tabulated, chains, padded=False, semiring=semiring, lifted=lifted)
    return found._replace(mask=chain.mask)


def _tabulated(chain: Chain, semiring: Semiring, lifted: bool) -> Chain:
    trellis = lift_chain(semiring, chain, lifted)
    transition: Any = trellis.transition
    vectors = Vectors(semiring, float_dtype(trellis.unary))
    alone = jax.vmap(vectors.marking)(jnp.eye(trellis.num_labels, dtype=bool))

    def table(edges: Stack) -> Stack:
        return jax.vmap(transition._with(edges)._stepper(semiring, trellis.num_labels))(alone)

    edges = (
        jax.vmap(table)(take(transition.scores, np.s_[1:]))
        if trellis.varying
        else table(transition.scores)
    )
    return Chain(trellis.unary, edges, trellis.start, trellis.end)
