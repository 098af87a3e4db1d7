"""The boundary of every query: arrays of the right type and shape, or an error with the remedy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from seqjax.batching.padding import is_on_host, split_key
from seqjax.chain.batch import Batch
from seqjax.chain.sparse import SparseTransition, to_table, with_scores
from seqjax.chain.types import Chain, Path
from seqjax.compiling.tiers import chain_work
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import float_dtype, same_structure

Shape = tuple[int, ...]


def as_array(value: Any) -> Any:
    """Leave arrays as they are, and keep other concrete data on the host at full width."""
    if isinstance(value, jax.Array):
        return value
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    return np.asarray(value)


def cast(array: Any, dtype: Any) -> Any:
    """Give an array a type; with NumPy where possible, since JAX compiles for each shape."""
    if not is_on_host(array):
        return jnp.asarray(array, dtype)
    if isinstance(array, jax.Array) and array.dtype == dtype and not array.weak_type:
        return array
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype)


def as_mask(mask: Any) -> Any:
    """Return booleans. An additive mask, 0 where live, would otherwise be read inside out."""
    values = as_array(mask)
    if values.dtype != bool and is_known(values) and not (np.asarray(values) >= 0).all():
        raise ValueError("mask has a negative or NaN entry; pass True where a position is live")
    return values.astype(bool) if isinstance(values, np.ndarray) else cast(values, bool)


def is_known(*values: Any) -> bool:
    """Whether the values can be read now, which they cannot while JAX traces them."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def check_key(key: Any) -> PRNGKeyArray:
    """Return a random key, or an array of them, in its typed form."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if dtype != np.uint32:
        raise TypeError(
            f"the first argument has type {type(key).__name__} but must be a random key, such as "
            "jax.random.key(0)"
        )
    return jax.random.wrap_key_data(key)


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


def check_chain(chain: Chain, *, elements_of: Semiring | None = None, dense: bool = False) -> Batch:
    """Validate a chain of scores, or of a semiring's elements, and find its batch axes.

    With `dense`, a `SparseTransition` transition is written out as a table.
    """
    if not isinstance(chain, Chain):
        raise TypeError(
            f"got a {type(chain).__name__}; wrap the scores in Chain(unary, transition). "
            "Graphs and structures have their queries in seqjax.graph and seqjax.structures"
        )
    if chain.unary is None or chain.transition is None:
        raise TypeError("a Chain needs both unary and transition; pass zeros for no score")
    fields = {name: field for name, field in zip(Chain._fields[:4], chain) if field is not None}  # noqa: B905
    sparse = chain.transition if isinstance(chain.transition, SparseTransition) else None
    if sparse:
        fields["transition"] = sparse.scores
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

    ranks: dict[str, Any] = _check_shapes(shapes, sparse)
    for name in fields:
        ranks[name] = jax.tree.map(lambda leaf, rank=ranks[name]: rank + leaf.ndim, like)
    if sparse:
        edges = values["transition"] = with_scores(sparse, values["transition"])
        if dense:
            zero = elements_of.zero(float_dtype(fields)) if elements_of else -np.inf
            values["transition"] = to_table(edges, shapes["unary"][-1], zero)
            return check_chain(Chain(**values), elements_of=elements_of)
    varying = len(shapes["transition"]) > len(shapes["unary"]) - bool(sparse)
    cost = chain_work(shapes["unary"][-1], len(sparse.sources) if sparse else None)
    cost *= sum(leaf.size for leaf in jax.tree.leaves(like))
    return Batch(Chain(**values), Chain(**ranks), Chain(True, varying, False, False, True), cost)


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


def check_range(indices: Any, size: int, mask: Any, name: str) -> None:
    """Refuse a known index outside `range(size)` at a live position."""
    if not is_known(indices, mask):
        return
    indices, live = np.broadcast_arrays(indices, True if mask is None else np.asarray(mask, bool))
    outside = np.argwhere(live & ((indices < 0) | (indices >= size)))
    if len(outside):
        *row, position = outside[0].tolist()
        where = f"position {position}" + (f" of sequence {', '.join(map(str, row))}" if row else "")
        raise ValueError(
            f"{name} {indices[*outside[0]]} at {where} is out of range; "
            f"use 0 to {size - 1}, or mask that position"
        )


def as_indices(values: Any, size: int) -> Array:
    """Narrow integers to int32 without wrapping one that is out of range back into it."""
    top = min(size, jnp.iinfo(values.dtype).max) if values.size else size
    values = np.asarray(values) if is_on_host(values) else values
    return cast(values.clip(-1 if values.dtype.kind == "i" else 0, top), jnp.int32)


def broadcasts(*shapes: Shape) -> bool:
    """Whether the shapes broadcast together."""
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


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


def _check_shapes(shapes: dict[str, Shape], sparse: SparseTransition | None) -> dict[str, int]:
    """Return how many of each field's axes belong to one sequence."""
    unary = shapes["unary"]
    if len(unary) < 2 or unary[-1] == 0:
        raise ValueError(f"unary has shape {unary}; expected (..., T, K) with at least one label")
    batch, (length, labels) = unary[:-2], unary[-2:]
    edges = (max(length - 1, 0), *(sparse.sources.shape if sparse else (labels, labels)))
    cores = {
        "unary": (length, labels),
        "transition": edges if len(shapes["transition"]) == len(batch + edges) else edges[1:],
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
