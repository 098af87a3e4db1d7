"""The boundary of every query: arrays of the right type and shape, or an error with the remedy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from seqjax.batching.padding import split_key
from seqjax.chain.batch import Batch
from seqjax.chain.routing import RoutedTransition
from seqjax.chain.sparse import SparseTransition, to_table, with_scores
from seqjax.chain.types import Chain, Path
from seqjax.checks import as_mask, broadcasts, check_key, check_range, require_fixed
from seqjax.runtime.arrays import as_array, as_indices, cast
from seqjax.runtime.compiling.tiers import chain_work
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import float_dtype, same_structure

Shape = tuple[int, ...]


def check_keys(key: Any, shape: Shape) -> Batch:
    """Split one key across a batch, or check that an array of keys broadcasts against it."""
    keys = check_key(key)
    if not keys.shape and shape:
        keys = split_key(keys, shape)
    if not broadcasts(keys.shape, shape):
        raise ValueError(
            f"key has shape {keys.shape} but the batch has shape {shape}; "
            "pass one key, or keys whose last axes match the batch"
        )
    return Batch(keys, 0)


def check_chain(
    chain: Chain, *, elements_of: Semiring | None = None, dense: bool = False, edges: bool = True
) -> Batch:
    """Validate a chain of scores, or of a semiring's elements, and find its batch axes.

    With `dense`, a `SparseTransition` transition is written out as a table. Without `edges`, the
    transition is None, and the caller supplies its scores in some other way.
    """
    if not isinstance(chain, Chain):
        raise TypeError(
            f"got a {type(chain).__name__}; wrap the scores in Chain(unary, transition). "
            "For this query on a structure, pass its to_chain(); its loss is "
            "structures.crf_loss, and a graph has its queries in seqjax.graph"
        )
    if chain.unary is None or (edges and chain.transition is None):
        raise TypeError("a Chain needs both unary and transition; pass zeros for no score")
    fields = {name: field for name, field in zip(Chain._fields[:4], chain) if field is not None}  # noqa: B905
    sparse = chain.transition if isinstance(chain.transition, SparseTransition) else None
    routed = chain.transition if isinstance(chain.transition, RoutedTransition) else None
    if listed := sparse or routed:
        fields["transition"] = listed.scores
    if routed and dense:
        raise TypeError(
            "this call needs a table of transitions, and that structure's chain has none"
        )
    if elements_of is None:
        fields = {name: _scores(name, field) for name, field in fields.items()}
        like = jax.ShapeDtypeStruct((), float_dtype(fields))
    else:
        like = jax.eval_shape(lambda: elements_of.one(float_dtype(fields)))
    shapes = {name: _field_shape(name, field, like) for name, field in fields.items()}
    values = {name: _cast(field, like) for name, field in fields.items()}
    if chain.mask is not None:
        values["mask"] = as_mask(chain.mask)
        shapes["mask"] = values["mask"].shape

    num_edges = len(sparse.sources) if sparse else shapes["transition"][-1] if routed else None
    ranks: dict[str, Any] = _check_shapes(shapes, num_edges)
    require_fixed(shapes["unary"][-1], "the scores' last axis")
    for name in fields:
        ranks[name] = jax.tree.map(lambda leaf, rank=ranks[name]: rank + leaf.ndim, like)
    if sparse:
        values["transition"] = with_scores(sparse, values["transition"])
        if dense:
            zero = elements_of.zero(float_dtype(fields)) if elements_of else -np.inf
            values["transition"] = to_table(values["transition"], shapes["unary"][-1], zero)
            return check_chain(Chain(**values), elements_of=elements_of)
    varying: Any = len(shapes.get("transition", ())) > len(shapes["unary"]) - bool(listed)
    if routed:
        values["transition"] = RoutedTransition(values["transition"], routed.graph)
        ranks["transition"] = RoutedTransition(
            ranks["transition"], jax.tree.map(lambda _: 1, routed.graph)
        )
        varying = RoutedTransition(varying, False)
    cost = chain_work(shapes["unary"][-1], num_edges)
    cost *= sum(leaf.size for leaf in jax.tree.leaves(like))
    values, ranks = ({"transition": None} | given for given in (values, ranks))
    return Batch(Chain(**values), Chain(**ranks), Chain(True, varying, False, False, True), cost)


def unary_shape(chains: Batch) -> Shape:
    """Return `(..., T, K)` for a checked chain, of scores or of elements."""
    unary, rank = (jax.tree.leaves(tree.unary)[0] for tree in chains[:2])
    return unary.shape[: unary.ndim - rank + 2]


def check_field(name: str, field: Any, chains: Batch) -> tuple[Any, Shape]:
    """Cast further scores or elements as a checked chain's are, and return their own axes too."""
    axes = len(unary_shape(chains))
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), chains.value.unary)
    if isinstance(like, jax.ShapeDtypeStruct):
        field = _scores(name, field)
    shape = _field_shape(name, field, like)
    return _cast(field, like), shape


def check_like_unary(name: str, values: Any, chains: Batch) -> Batch:
    """Validate an array with an entry for each position and label."""
    shape = chains.value.unary.shape
    if values.shape[-2:] != shape[-2:] or not broadcasts(values.shape, shape):
        raise ValueError(f"{name} has shape {values.shape} but unary has shape {shape}; match it")
    return Batch(values, 2, timed=True)


def check_labels(labels: ArrayLike, chains: Batch, num_labels: int | None = None) -> Batch:
    """Validate labels against a checked chain; their range too, if the values are known."""
    if isinstance(labels, Path):
        raise TypeError("got a Path; pass its .labels")
    chain, labels = chains.value, as_array(labels)
    length, num_labels = chain.unary.shape[-2], num_labels or chain.unary.shape[-1]
    if labels.size and not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(
            f"labels have type {labels.dtype}; pass integers from 0 to {num_labels - 1}"
        )
    if labels.shape[-1:] != (length,) or not broadcasts(labels.shape[:-1], chains.shape):
        raise ValueError(
            f"labels has shape {labels.shape} but unary has shape {chain.unary.shape}; "
            f"expected {(*chains.shape, length)}"
        )
    check_range(labels, num_labels, chain.mask, "label")
    return Batch(as_indices(labels, num_labels), 1, timed=True)


def _scores(name: str, field: Any) -> Any:
    try:
        scores = as_array(field)
    except ValueError:
        raise ValueError(f"{name} is ragged; pad it to one length, and pass a mask") from None
    if not (jnp.issubdtype(scores.dtype, jnp.floating) or scores.dtype.kind in "iub"):
        raise TypeError(f"{name} has type {scores.dtype}; pass real log scores")
    return scores


def _cast(field: Any, like: Any) -> Any:
    return jax.tree.map(lambda leaf, model: cast(leaf, model.dtype), field, like)


def _field_shape(name: str, field: Any, like: Any) -> Shape:
    """Return a field's own axes, less those of the element that it holds."""
    if same_structure(field, like):
        pairs = list(zip(jax.tree.leaves(field), jax.tree.leaves(like), strict=True))
        own = np.shape(pairs[0][0])[: np.ndim(pairs[0][0]) - pairs[0][1].ndim]
        if all(np.shape(leaf) == own + model.shape for leaf, model in pairs):
            return own
    raise ValueError(
        f"{name} has shapes {jax.tree.map(np.shape, field)} but one element has shapes "
        f"{jax.tree.map(lambda leaf: leaf.shape, like)}; with lifted=True, each array needs the "
        "field's axes followed by the element's"
    )


def _check_shapes(shapes: dict[str, Shape], num_edges: int | None) -> dict[str, int]:
    """Return how many of each field's axes belong to one sequence."""
    unary = shapes["unary"]
    if len(unary) < 2 or unary[-1] == 0:
        raise ValueError(f"unary has shape {unary}; expected (..., T, K) with at least one label")
    batch, (length, labels) = unary[:-2], unary[-2:]
    edges = (max(length - 1, 0), *((labels, labels) if num_edges is None else (num_edges,)))
    cores = {
        "unary": (length, labels),
        "transition": edges
        if len(shapes.get("transition", ())) == len(batch + edges)
        else edges[1:],
        "start": (labels,),
        "end": (labels,),
        "mask": (length,),
    }
    for name, shape in shapes.items():
        core = cores[name]
        own = shape[: -len(core)]
        fits = len(own) == len(batch) and all(n in (1, b) for n, b in zip(own, batch, strict=True))
        if shape[-len(core) :] != core or (own and not fits):
            forms = [core, batch + core]
            if name == "transition":
                forms = [edges[1:], batch + edges[1:], batch + edges]
            raise ValueError(
                f"{name} has shape {shape} but unary has shape {unary}, with {length} positions "
                f"and {labels} labels; expected {' or '.join(map(str, dict.fromkeys(forms)))}"
                + ("; a batch axis of size 1 is shared by all sequences" if batch else "")
            )
    return {name: len(cores[name]) for name in shapes}
