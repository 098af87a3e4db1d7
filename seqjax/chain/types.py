"""What the queries take and return."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float, Int

from seqjax.pytrees import exportable


@exportable
class Chain(NamedTuple):
    """Log scores over the paths of T positions and K labels, with any leading batch axes.

    score(y) = start[y₀] + Σₜ unary[t, yₜ] + Σₜ transition[yₜ₋₁, yₜ] + end[y_last]

    `-inf` bans a label or a pair. The fields are typed loosely because a chain is a plain pytree:
    it may also hold semiring elements (for `lifted=True`), gradients, or `vmap`'s `in_axes`.

    Attributes:
        unary: `[..., T, K]`, the score of each label at each position.
        transition: `[K, K]`, `[..., K, K]` or `[..., T-1, K, K]`; `[i, j]` scores i followed by j.
            It varies by position exactly when its rank is `unary.ndim + 1`, and entry `t-1` is
            then the edge into position t. A `SparseTransition` lists the legal edges instead.
        start: `[K]` or `[..., K]`, added at the first live position.
        end: `[K]` or `[..., K]`, added at the last live position.
        mask: `[..., T]`. False positions are skipped and their neighbours joined.

    >>> import seqjax as sj
    >>> chain = Chain(unary=[[0.0, 1.0], [2.0, 0.0]], transition=[[0.0, 0.0], [-5.0, 0.0]])
    >>> sj.viterbi(chain).labels.tolist()
    [0, 0]
    """

    unary: Any
    transition: Any
    start: Any = None
    end: Any = None
    mask: Any = None


@exportable
class Path(NamedTuple):
    """A label for each position, -1 where there is none, and the path's unnormalised score."""

    labels: Int[Array, "*batch time"]
    score: Float[Array, "*batch"]
