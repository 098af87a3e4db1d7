"""The boundary of every query: arrays of the right type and shape, or an error with the remedy."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from seqjax.batching.padding import split_key
from seqjax.chain.batch import Batch
from seqjax.chain.routes.choice import or_nan
from seqjax.chain.transitions.base import Transition
from seqjax.chain.transitions.columns import tabulated
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.types import Chain, Path
from seqjax.checks import as_mask, broadcasts, check_key, check_range, require_fixed
from seqjax.runtime.arrays import (
    as_array,
    as_indices,
    cast,
    is_eager,
    is_known,
    loses_digits,
    platform,
)
from seqjax.runtime.compiling.arguments import ARRAYS, Argument
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.compiling.tiers import chain_work
from seqjax.semirings import Log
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
    chain: Chain,
    *,
    elements_of: Semiring | None = None,
    dense: bool = False,
    edges: bool = True,
    any_values: bool = False,
    continues: bool = False,
) -> Batch:
    """Validate a chain, and find its batch axes.

    Args:
        chain: The chain.
        elements_of: The semiring whose elements it holds, if it does not hold scores.
        dense: Whether to write its transition out as a table.
        edges: If False, the transition is None, and the caller scores the edges in another way.
        any_values: Whether it may hold `+inf`.
        continues: Whether a transition that varies has an edge into the first position too.
    """
    if not isinstance(chain, Chain):
        raise TypeError(
            f"got a {type(chain).__name__}; wrap the scores in Chain(unary, transition). "
            "For this query on a structure, pass its to_chain(); its loss is "
            "structures.crf_loss, and a graph has its queries in seqjax.graph"
        )
    if chain.unary is None or (edges and chain.transition is None):
        raise TypeError("a Chain needs both unary and transition; pass zeros for no score")
    if elements_of is None:
        _refuse_offsets(chain.transition)
        chain = _map_fields(_scores, chain, _is_nested_list)
        like = jax.ShapeDtypeStruct((), float_dtype(chain[:4]))
    else:
        chain = _complex_alike(chain)
        like = jax.eval_shape(lambda: elements_of.one(float_dtype(chain[:4])))
    is_field = functools.partial(same_structure, like)
    chain = _map_fields(lambda name, field: _cast(name, field, like), chain, is_field)
    if chain.mask is not None:
        chain = chain._replace(mask=as_mask(given := chain.mask))

    transition: Any = None if chain.transition is None else as_transition(chain.transition)
    is_stacked = transition is not None and transition._is_stacked
    fields = chain._replace(transition=transition.scores if is_stacked else None, mask=None)
    shapes = {
        name: _field_shape(name, x, like) for name, x in fields._asdict().items() if x is not None
    }
    shapes |= {} if chain.mask is None else {"mask": chain.mask.shape}
    own = _check_shapes(shapes, transition, continues)
    size = shapes["unary"][-1]
    require_fixed(size, "the scores' last axis")
    if elements_of is None and not any_values:
        _refuse_infinite(chain)
    if chain.mask is not None and not is_known(given):
        chain = _spoilt_by_mask(chain, as_array(given))

    def with_elements(name: str) -> Any:
        return jax.tree.map(lambda leaf: own[name] + leaf.ndim, like) if name in own else None

    ranks = Chain._make([*map(with_elements, Chain._fields[:4]), own.get("mask")])
    timed, work = Chain(True, False, False, False, True), chain_work(size)
    if transition is not None:
        transition._check(size, functools.partial(_field_shape, "transition", like=like))
        if dense and not transition._is_table:
            is_wide = any(map(loses_digits, jax.tree.leaves(transition)))
            with jax.enable_x64(True) if is_wide else contextlib.nullcontext():
                table = _table(size, Argument(elements_of), transition)
            table = jax.device_get(table) if is_wide else table
            return check_chain(
                chain._replace(transition=table), elements_of=elements_of, any_values=any_values
            )
        # These leaves are NumPy's, since a user's pytree may take a Python integer to be static.
        edge_ranks = jax.tree.map(
            lambda leaf: np.intp(1 if is_stacked else jnp.ndim(leaf)), transition
        )
        edge_timed = jax.tree.map(lambda _: np.False_, transition)
        if is_stacked:
            edge_ranks = edge_ranks._with(ranks.transition)
            edge_timed = edge_timed._with(own["transition"] > transition._axes)
        ranks, timed = (
            ranks._replace(transition=edge_ranks._plain()),
            timed._replace(transition=edge_timed._plain()),
        )
        step = (
            math.prod(shapes["transition"][-transition._axes :])
            if is_stacked
            else transition._size()
        )
        work = chain_work(size, step)
    return Batch(chain, ranks, timed, work * sum(leaf.size for leaf in jax.tree.leaves(like)))


@program(static=1)
def _table(num_labels: int, elements_of: Argument, transition: Transition) -> Any:
    if elements_of.value is None and not transition._is_stacked:
        return tabulated(transition, num_labels).scores
    return transition._table(elements_of.value or Log(), num_labels)


def unary_shape(chains: Batch) -> Shape:
    """Return `(..., T, K)` for a checked chain, of scores or of elements."""
    unary, rank = (jax.tree.leaves(tree.unary)[0] for tree in chains[:2])
    return unary.shape[: unary.ndim - rank + 2]


def check_field(name: str, field: Any, chains: Batch) -> tuple[Any, Shape]:
    """Cast another field to the type of a checked chain; return it and its `_field_shape`."""
    axes = len(unary_shape(chains))
    like = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[axes:], jnp.result_type(x)), chains.value.unary
    )
    if isinstance(like, jax.ShapeDtypeStruct):
        field = _scores(name, field)
    shape = _field_shape(name, field, like)
    return _cast(name, field, like), shape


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
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} is ragged; pad it to one length, and pass a mask. If it holds a semiring's "
            "elements, pass lifted=True"
        ) from error
    if not (jnp.issubdtype(scores.dtype, jnp.floating) or scores.dtype.kind in "iub"):
        raise TypeError(f"{name} has type {scores.dtype}; pass real log scores")
    return scores


def _map_fields(function: Callable[[str, Any], Any], chain: Chain, is_leaf: Any) -> Chain:
    """Apply a function to each field that is there, and to each of the transition's arrays."""
    unary, start, end = (
        None if chain[n] is None else function(Chain._fields[n], chain[n]) for n in (0, 2, 3)
    )
    if (edges := chain.transition) is not None:
        edges = (
            as_transition(edges)
            ._map(functools.partial(function, "transition"), is_leaf=is_leaf)
            ._plain()
        )
    return Chain(unary, edges, start, end, chain.mask)


def _refuse_offsets(transition: Any) -> None:
    """Refuse a row of Python integers in a transition's field: it could be scores or offsets."""

    def is_row(node: Any) -> bool:
        return (
            isinstance(node, tuple | list) and bool(node) and all(isinstance(x, int) for x in node)
        )

    def check(node: Any) -> None:
        if is_row(node):
            raise TypeError(
                f"a field of {type(transition).__name__} holds {node}; for scores pass an array, "
                "and for sizes or offsets a tuple in a field annotated tuple[int, ...]"
            )

    if isinstance(transition, Transition) and not transition._is_stacked:
        transition._map(check, is_leaf=lambda node: is_row(node) or _is_nested_list(node))


def _is_nested_list(node: Any) -> bool:
    return isinstance(node, list) and all(isinstance(x, int | float) for x in jax.tree.leaves(node))


def _complex_alike(chain: Chain) -> Chain:
    """Make every field complex, if one is and each element is a single array."""
    if not isinstance(chain.unary, ARRAYS) or not any(
        map(jnp.iscomplexobj, jax.tree.leaves(chain[:4]))
    ):
        return chain
    return _map_fields(lambda _, field: jax.tree.map(lambda x: x + 0j, field), chain, None)


def _cast(name: str, field: Any, like: Any) -> Any:
    def leaf_cast(leaf: Any, model: Any) -> Any:
        if jnp.iscomplexobj(leaf) and model.dtype.kind != "c":
            raise TypeError(f"{name} is complex but the semiring's `one` is not; make that complex")
        if not loses_digits(leaf):
            return cast(leaf, model.dtype)
        if is_eager():
            return leaf  # `over_batch` then computes in float64
        if _rounding_moves_odds(leaf):
            raise ValueError(
                f"{name} holds float64 scores so far from zero that float32 would change the "
                "answer; take the largest from each row, or enable float64 in JAX"
            )
        return cast(leaf, model.dtype)

    _field_shape(name, field, like)
    return jax.tree.map(leaf_cast, field, like)


def _rounding_moves_odds(scores: np.ndarray) -> bool:
    """Whether float32 would move two scores near the top of one row apart by over 1e-3."""
    scores = np.atleast_1d(scores)
    with np.errstate(invalid="ignore", over="ignore"):
        errors, near = (
            scores - scores.astype(np.float32),
            scores > scores.max(-1, keepdims=True) - 20,
        )
        spread = errors.max(-1, where=near, initial=-np.inf) - errors.min(
            -1, where=near, initial=np.inf
        )
    return bool((spread > 1e-3).any())


def _refuse_infinite(chain: Chain) -> None:
    """Raise on a score of `+inf`. Scores that are traced or off the CPU give NaN instead."""
    if not is_known(chain.mask):
        return

    def check(name: str, scores: Any) -> None:
        if (
            not is_known(scores)
            or platform(scores) != "cpu"
            or not getattr(scores, "is_fully_addressable", True)
        ):
            return
        if np.max(scores := np.asarray(scores), initial=0) < np.inf:
            return
        found: Any = scores == np.inf
        if chain.mask is not None and name == "unary":
            found = found & np.asarray(chain.mask)[..., None]
        elif chain.mask is not None and name == "transition":
            edges: Any = as_transition(chain.transition)
            if edges._is_stacked and scores.ndim - edges._axes == chain.unary.ndim - 1:
                live = np.asarray(chain.mask)
                entered = (live & (live.cumsum(-1) > 1))[..., -scores.shape[-1 - edges._axes] :]
                found = found & entered.reshape(*entered.shape, *[1] * edges._axes)
        if found.any():
            raise ValueError(
                f"{name} is +inf at {np.argwhere(found)[0].tolist()}, which is no score; to "
                "force a label, ban the others with -inf"
            )

    _map_fields(check, chain, None)


def _spoilt_by_mask(chain: Chain, mask: Any) -> Chain:
    """Under jit we cannot raise, so a mask with a negative or NaN entry gives NaN."""
    if mask.dtype.kind in "bu":
        return chain
    valid = (mask >= 0).all()
    return chain._replace(
        unary=or_nan(valid, jax.tree.map(jnp.asarray, chain.unary)), mask=chain.mask | ~valid
    )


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


def _check_shapes(shapes: dict[str, Shape], transition: Any, continues: bool) -> dict[str, int]:
    """Return how many of each field's axes belong to one sequence."""
    unary = shapes["unary"]
    if len(unary) < 2 or unary[-1] == 0:
        raise ValueError(f"unary has shape {unary}; expected (..., T, K) with at least one label")
    batch, (length, labels) = unary[:-2], unary[-2:]
    step = transition._shape(labels, shapes["transition"]) if "transition" in shapes else ()
    edges = (length if continues else max(length - 1, 0), *step)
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
