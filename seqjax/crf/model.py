"""The CRF's weights, and the chain that they give a sequence."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from seqjax import storage
from seqjax.chain import Chain
from seqjax.checks import as_mask
from seqjax.crf import linear
from seqjax.crf.checks import check_features, check_shapes
from seqjax.crf.features import Features, Sparse, as_features
from seqjax.runtime.arrays import as_array, as_indices, cast, is_eager, is_known, is_on_host
from seqjax.runtime.compiling.programs import Program
from seqjax.semirings.elements import float_dtype

if TYPE_CHECKING:
    from seqjax.hmm import HMM


@storage.register("crf.CRF")
class CRF(NamedTuple):
    """The weights of a log-linear chain: P(y | x) ∝ exp Σₜ w · f(yₜ₋₁, yₜ, x, t).

    A table that is None is no part of the model. A weight of `-inf` bans its labels wherever its
    feature is not zero, and training leaves it so.

    Attributes:
        state: `[F, K]`, for each state feature and label.
        transition: `[K, K]`; `[i, j]` scores i followed by j everywhere.
        start: `[K]`, for the first label.
        end: `[K]`, for the last label.
        edge: `[E, K, K]`, for each edge feature and pair of labels.
        function: `[M]`, for each tabulated function.
    """

    state: Any
    transition: Any = None
    start: Any = None
    end: Any = None
    edge: Any = None
    function: Any = None

    @classmethod
    def zeros(
        cls, *, num_labels: int, num_features: int = 0, num_edges: int = 0, num_functions: int = 0
    ) -> Self:
        """Return the uniform model, with so many state features, edge features and functions.

        >>> CRF.zeros(num_labels=3, num_features=10).state.shape
        (10, 3)
        """
        zeros = functools.partial((np if is_eager() else jnp).zeros, dtype=jnp.result_type(float))
        model = cls(
            zeros((num_features, num_labels)),
            zeros((num_labels, num_labels)),
            zeros(num_labels),
            zeros(num_labels),
            zeros((num_edges, num_labels, num_labels)) if num_edges else None,
            zeros(num_functions) if num_functions else None,
        )
        return jax.device_put(model)

    @property
    def num_labels(self) -> int:
        """K."""
        return jnp.shape(self.state)[-1]

    @property
    def is_local(self) -> bool:
        """Whether each step is normalised alone, as after training on `losses.memm`."""
        return False


@storage.register("crf.MEMM")
class MEMM(CRF):
    """The same weights, as those of a maximum-entropy Markov model."""

    __slots__ = ()

    @property
    def is_local(self) -> bool:
        return True


def to_chain(
    model: CRF, features: Any, mask: Bool[ArrayLike, "*batch time"] | None = None
) -> Chain:
    """Return the chain of scores for `Features`, a `Sparse`, or a dense `[..., T, F]` array.

    These are the scores that a loss takes. An MEMM's distribution is `losses.locally_normalized` of
    them.

    >>> model = CRF(state=jnp.array([[1.0, 0.0], [0.0, 2.0]]))
    >>> to_chain(model, Sparse(ids=[[0, 1], [1, -1]])).unary.tolist()
    [[1.0, 2.0], [0.0, 2.0]]
    """
    model, features = as_weights(model), as_arrays(as_features(features))
    mask = None if mask is None else as_mask(mask)
    check_shapes(model, features, mask)
    if is_known(features, mask):
        check_features(model, features, mask)
    if not is_on_host(model, features, mask):
        return _compiled_scores(model, narrowed(model, features), mask)
    model, features, mask = jax.tree.map(np.asarray, (model, features, mask))
    return jax.device_put(_clean_scores(model, narrowed(model, features), mask))


def from_hmm(model: "HMM") -> CRF:
    """Return the CRF with the same P(states | observations) as an HMM.

    For a `Categorical` HMM its features are the symbols, `Sparse(symbols[:, None])`. For any other
    family they are the dense `model.emission.log_density(observations)`, which must be finite.

    >>> from seqjax import hmm
    >>> weather = hmm.HMM.from_probs([1.0], [[1.0]], hmm.Categorical.from_probs([[0.5, 0.5]]))
    >>> from_hmm(weather).state.shape
    (2, 1)
    """
    from seqjax import hmm  # here, since its SciPy would add a quarter to `seqjax tag`'s start-up
    from seqjax.hmm.dynamics import dynamics

    dynamics(model).require_no_inputs("use hmm.to_chain for it")
    if dynamics(model).is_timed:
        raise ValueError("this model is in continuous time; use hmm.to_chain for it")
    dynamics(model).require_no_durations("a CRF has none, so use hmm.to_chain for it")
    if isinstance(model.emission, hmm.Categorical):
        state = jnp.asarray(model.emission.log_probs).T
    else:
        state = jnp.eye(model.num_states)
    return jax.device_put(as_weights(CRF(state, model.log_transition, model.log_initial)))


def scores(
    model: CRF, features: Features, mask: Array | None, apply: Callable[..., Array] = linear.apply
) -> Chain:
    """Return the chain for features that have been checked. It is linear in the weights.

    If the model has a transition, its state table may be `linear.widened`.
    """
    num_labels = model.num_labels if model.transition is None else len(model.transition)
    dtype, xp = model.state.dtype, _namespace(model)
    unary = []
    edges = []
    if features.state is not None:
        unary.append(apply(model.state, features.state)[..., :num_labels])
    if features.edge is not None:
        edges.append(apply(model.edge, features.edge))
    if features.function is not None:
        table = linear.apply(model.function, features.function)
        unary.append(table[..., -1, :])
        edges.append(table[..., :-1, :])
    transition = (
        xp.zeros((num_labels,) * 2, dtype) if model.transition is None else model.transition
    )
    for varying in edges:
        transition = xp.broadcast_to(transition, varying[..., 1:, :, :].shape)
        transition = transition + varying[..., 1:, :, :]
    total = sum(unary[1:], unary[0]) if unary else xp.zeros(edges[0].shape[:-1], dtype)
    return Chain(total, transition, model.start, model.end, mask)


def accumulate(weights: CRF, features: Features, amounts: Chain) -> CRF:
    """Add each feature, times the amount on the score that it feeds: the transpose of `scores`."""
    added = {"start": amounts.start, "end": amounts.end, "transition": amounts.transition}
    tables = weights._asdict()
    if features.state is not None:
        spare = weights.num_labels - amounts.unary.shape[-1]  # the table may be `linear.widened`
        unary = jnp.pad(amounts.unary, [(0, 0)] * (amounts.unary.ndim - 1) + [(0, spare)])
        tables["state"] = linear.accumulate(weights.state, features.state, unary)
    if amounts.transition.ndim > 2:
        added["transition"] = amounts.transition.reshape(-1, *amounts.transition.shape[-2:]).sum(0)
        edges = jnp.pad(amounts.transition, [(0, 0)] * (amounts.unary.ndim - 2) + _NONE_INTO_FIRST)
        if features.edge is not None:
            tables["edge"] = linear.accumulate(weights.edge, features.edge, edges)
        if features.function is not None:
            both = jnp.concatenate([edges, amounts.unary[..., None, :]], axis=-2)
            tables["function"] = linear.accumulate(weights.function, features.function, both)
    tables |= {name: tables[name] + added[name] for name in added if tables[name] is not None}
    return CRF(**tables)


_NONE_INTO_FIRST = [(1, 0), (0, 0), (0, 0)]


def as_weights(model: CRF) -> CRF:
    """Give every table one floating type, leaving on the host what is there."""
    if not isinstance(model, CRF):
        raise TypeError(f"got a {type(model).__name__}; pass a CRF, such as CRF.zeros(...)")
    tables = [None if table is None else as_array(table) for table in model]
    dtype = float_dtype(tables)
    return jax.tree.map(lambda table: cast(table, dtype), CRF(*tables))


def as_arrays(features: Features) -> Features:
    """Turn nested lists into arrays."""

    def convert(block: Any) -> Any:
        if isinstance(block, Sparse):
            return Sparse(*map(convert, block))
        return None if block is None else as_array(block)

    return Features(*map(convert, features))


def narrowed(model: CRF, features: Features) -> Features:
    """Give ids 32 bits, and values the type of the weights."""

    def narrow(block: Any, table: Any) -> Any:
        if not isinstance(block, Sparse):
            return None if block is None else cast(block, model.state.dtype)
        ids = _namespace(model).where(block.ids < -1, len(table), as_indices(block.ids, len(table)))
        return Sparse(ids, narrow(block.values, None))

    return Features(*map(narrow, features, (model.state, model.edge, model.function)))


def _clean_scores(model: CRF, features: Features, mask: Array | None) -> Chain:
    """Blank what the chain ignores: a NaN there would still reach the gradient of the weights."""
    leaf, xp = jax.tree.leaves(features)[0], _namespace(model)
    shape = leaf.shape[: -3 if leaf is features.function else -1]
    live = xp.ones(shape, bool) if mask is None else xp.broadcast_to(mask, shape)
    entered = live & (live.cumsum(-1) > 1)

    def blank(block: Any, keep: Array) -> Any:
        return jax.tree.map(
            lambda x: xp.where(keep.reshape(shape + (1,) * (x.ndim - keep.ndim)), x, 0), block
        )

    return scores(model, Features(*map(blank, features, (live, entered, live))), mask)


_compiled_scores = Program(_clean_scores)


def _namespace(model: CRF) -> Any:
    return np if isinstance(model.state, np.ndarray) else jnp
