"""The options of a fit, kept for its standard errors, its criteria and any further fit."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from seqjax import pytrees
from seqjax.batching.streams import Stream
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.encoding import read
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.restrictions import Restrictions, prior_for
from seqjax.hmm.model import HMM, check_model, ranges_of
from seqjax.hmm.parameters.prior import Prior, check_prior
from seqjax.storage.pickles import pickled_as

_STATIC = {"static": True}


@pickled_as("hmm.Specification")
@pytrees.register
@dataclass(frozen=True, eq=False)
class Specification:
    """The options of a fit. A mask is kept under its field's name, such as `emission.means`.

    Attributes:
        weights: Each sequence's weight, or None if all were 1.
        labels: The states that were known, with the sequences joined.
        prior: The prior, or None.
        frozen: The entries that were held fixed.
        shared: The entries that were equal in all states.
        zeros: The entries that started on a bound, such as the bans of a left-to-right model.
        stationary: Whether the initial distribution was the stationary one.
    """

    weights: Any
    labels: Any
    prior: Prior | None
    frozen: Frozen
    shared: Frozen
    zeros: Frozen
    stationary: bool = field(metadata=_STATIC)
    # Which of "labels" and "weights" came with a stream, and so could not be kept.
    _unrecorded: tuple[str, ...] = field(default=(), metadata=_STATIC)
    # A checksum of the data, if weights or labels are kept.
    _data: int = field(default=0, metadata=_STATIC)
    # A checksum of each fitted state.
    _states: tuple[int, ...] = field(default=(), metadata=_STATIC)

    @classmethod
    def of(
        cls, start: HMM, source: Dataset | Stream, prior: Prior | None, restrictions: Restrictions
    ) -> Self:
        """Return the specification of a fit from this start."""
        leaves = pytrees.named_leaves(start)
        zeros = {name: x.pinned(np.asarray(leaves[name])) for name, x in ranges_of(start).items()}
        zeros = {name: mask for name, mask in zeros.items() if np.any(mask)}
        masks: tuple[Any, Any, Any, bool] = (
            restrictions.frozen,
            restrictions.shared,
            zeros,
            restrictions.stationary,
        )
        if isinstance(source, Stream):
            return cls(
                None, None, prior, *masks, tuple({"labels", "weights"} & set(source.sources))
            )
        weights = source.weights if (source.weights != 1).any() else None
        is_tied = weights is not None or source.labels is not None
        return cls(weights, source.labels, prior, *masks, (), _checksum(source) if is_tied else 0)

    def ending_at(self, model: HMM) -> Self:
        """Record a checksum of each fitted state, to recognise the states if they are reordered."""
        return replace(self, _states=_fingerprints(model))

    def in_step_with(self, model: HMM) -> Self:
        """Return the specification for a model whose states may have been renumbered since."""
        now = _fingerprints(model)
        if now == self._states or sorted(now) != sorted(self._states):
            return self
        order = np.empty(len(now), int)
        order[np.argsort(now, stable=True)] = np.argsort(self._states, stable=True)
        return self.permuted(model, order)

    def permuted(self, model: HMM, order: np.ndarray) -> Self:
        """Return the specification of the model whose state k was `order[k]`."""
        allowed = ranges_of(model)

        def masks(own: Frozen) -> Frozen:
            return {name: allowed[name].permuted(mask, order) for name, mask in own.items()}

        labels = self.labels
        if labels is not None:
            labels = np.append(np.argsort(order), -1).astype(labels.dtype)[labels]
        return replace(
            self,
            labels=labels,
            prior=self.prior
            and self.prior._permuted(order, jax.tree.leaves(model.emission)[0].ndim),
            frozen=masks(self.frozen),
            shared=masks(self.shared),
            zeros=masks(self.zeros),
            _states=_fingerprints(model),
        )


class Problem(NamedTuple):
    """A model or a fit, its data, and its options, checked.

    Attributes:
        model: The model.
        source: The data, with their weights and labels.
        given_prior: The prior as it was given, or None.
        restrictions: What is frozen, shared or stationary.
        zeros: The entries that were given on a bound, if that is known.
    """

    model: HMM
    source: Any
    given_prior: Prior | None
    restrictions: Restrictions
    zeros: Frozen | None

    @property
    def prior(self) -> Prior:
        """The prior as arrays."""
        return prior_for(self.model, self.given_prior)

    def specification(self) -> Specification:
        """Return what a fit of this problem records."""
        found = Specification.of(self.model, self.source, self.given_prior, self.restrictions)
        return found if self.zeros is None else replace(found, zeros=self.zeros)


def problem(
    fit: Any,
    sequences: Any,
    *,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Any = None,
    streams: bool = False,
    **driving: Any,
) -> Problem:
    """Read and check a model's data and options. A fit supplies its own, and refuses others."""
    is_fit = not isinstance(fit, HMM) and hasattr(fit, "specification")
    model, own = (fit.model, fit.specification) if is_fit else (fit, None)
    check_model(model)
    given = Restrictions.of(model, frozen, shared, initial)
    extras = {"labels": labels, "weights": weights, **driving}
    source = read(model, sequences, streams=streams, **extras)
    if own is None:
        return Problem(model, source, prior, given, None)

    own = own.in_step_with(model)
    for name in (name for name in own._unrecorded if extras[name] is None):
        raise ValueError(f"the fit's {name} came with a stream, so it lacks them; pass {name}=...")
    agrees = {
        "prior": prior is None or _same(*(check_prior(x, float) for x in (prior, own.prior))),
        "frozen": not frozen or _same(given.frozen, own.frozen),
        "shared": not shared or _same(given.shared, own.shared),
        "initial": initial is None or own.stationary,
    }
    if own._data and (isinstance(source, Stream) or _checksum(source) != own._data):
        raise ValueError(
            "the fit has weights or labels for other sequences than these; pass its own data, or "
            "for other data, fit.model"
        )
    if isinstance(source, Dataset):
        recorded = np.ones(len(source.weights)) if own.weights is None else own.weights
        for name, value in {"weights": recorded, "labels": own.labels}.items():
            if name not in own._unrecorded:
                agrees[name] = extras[name] is None or _same(getattr(source, name), value)
                source = source._replace(**{name: value})
    for name in (name for name in agrees if not agrees[name]):
        raise ValueError(
            f"{name} contradicts the fit; leave it out, as a fit brings its own, or pass fit.model"
        )
    restrictions = Restrictions.of_masks(model, own.frozen, own.shared, own.stationary)
    return Problem(model, source, own.prior, restrictions, own.zeros)


def _same(first: Any, second: Any) -> bool:
    ours, theirs = map(pytrees.named_leaves, (first, second))
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[n], theirs[n]) for n in ours)


def _checksum(dataset: Dataset) -> int:
    with np.errstate(over="ignore"):
        values = np.nan_to_num(dataset.observations.values.astype(np.float32, order="C"))
    return zlib.crc32(values.tobytes(), zlib.crc32(np.int64(dataset.lengths).tobytes())) or 1


def _fingerprints(model: HMM) -> tuple[int, ...]:
    """Return a checksum of each state's parameters that does not depend on the states' order."""
    leaves, size = pytrees.named_leaves(model), model.num_states
    tables = [
        np.sort(np.float64(leaves[name]).reshape(size, -1))
        for name, allowed in ranges_of(model).items()
        if allowed.state_axes and np.shape(leaves[name])[:1] == (size,)
    ]
    return tuple(zlib.crc32(row.tobytes()) for row in np.hstack(tables))
