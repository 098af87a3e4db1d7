"""How the fast route lays out its work: chain by chain, in lanes, or in blocks of time."""

import functools
from collections.abc import Callable
from typing import Any

from seqjax.chain.lanes import Abreast, in_lanes
from seqjax.chain.routes import blocks, fast
from seqjax.chain.routes.parallel import Method
from seqjax.chain.routes.results import Gradient, GradientWeights, LogPartition
from seqjax.chain.trellis import Trellis
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.variants import mapped, with_variants

FEWEST_LANES = 4  # a smaller batch is mapped by plain `vmap`
_MOST_LABELS_IN_LANES = 20
_MOST_LABELS_IN_BLOCKS = 5  # blocks do K times the work, which a CPU repays only for small K
_SHORTEST_IN_BLOCKS = 4096  # "auto" cuts no shorter chain into blocks of time


def log_partition(scores: Trellis, *, method: Method) -> tuple[LogPartition, fast.Trusted]:
    """Do as `fast.log_partition`, in the quickest layout that the method allows."""
    return _laid_out(fast.log_partition, blocks.log_partition, method, scores)


def gradient(
    scores: Trellis, gradient_weights: GradientWeights, *, counts: bool, method: Method
) -> tuple[Gradient, fast.Trusted]:
    """Do as `fast.gradient`, in the quickest layout that the method allows."""
    plain = functools.partial(fast.gradient, counts=counts)
    in_blocks = functools.partial(blocks.gradient, counts=counts)
    return _laid_out(plain, in_blocks, method, scores, gradient_weights)


def has_one_table(scores: Trellis) -> bool:
    """Whether a chain has a fixed length above 1 and one dense table, as lanes and blocks need."""
    is_fixed = not is_symbolic(scores.length) and scores.length > 1
    return is_fixed and scores.transition._is_table and not scores.varying


def _laid_out(
    plain: Callable[..., Any],
    in_blocks: Callable[..., Any],
    method: Method,
    scores: Trellis,
    *others: Any,
) -> Any:
    if method == "parallel":
        batched = functools.partial(mapped, in_blocks)
        return with_variants(plain, alone=in_blocks, batched=batched)(scores, *others)
    if not has_one_table(scores) or scores.num_labels > _MOST_LABELS_IN_LANES:
        return plain(scores, *others)

    def abreast(scores: Trellis, *others: Any) -> Any:
        return plain(Abreast.of(scores), *others)

    is_long = scores.length >= _SHORTEST_IN_BLOCKS and scores.num_labels <= _MOST_LABELS_IN_BLOCKS
    if method == "auto" and is_long:
        return in_lanes(plain, abreast, least=4 * FEWEST_LANES, alone=in_blocks)(scores, *others)
    return in_lanes(plain, abreast, least=FEWEST_LANES)(scores, *others)
