"""The questions that every structure answers. Masks, bans and batches work as for a chain."""

import dataclasses
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from seqjax.chain import Path
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_keys
from seqjax.checks import as_mask
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import Element
from seqjax.structures.base import Reducible, Structure
from seqjax.structures.hidden import HiddenPath
from seqjax.structures.semi_markov import SegmentPath, SemiMarkov

Outcome = Path | SegmentPath | HiddenPath


def log_partition(structure: Structure) -> Float[Array, "*batch"]:
    """Return log Z, over every labelling, segmentation and hidden state."""
    return over_batch(_call, _checked(structure), name="_log_partition")


def path_sum(structure: Structure, semiring: Semiring) -> Element:
    """Return the semiring sum over all outcomes of the product of their scores, each lifted.

    A table's score follows the transition that completes its run, and a segment's follows the
    unary of its first position.

    >>> from seqjax import Chain, semirings
    >>> cuts = SemiMarkov(Chain(jnp.zeros((5, 1)), jnp.zeros((1, 1))), jnp.zeros((2, 1)))
    >>> float(path_sum(cuts, semirings.Count()))  # the ways to cut five into ones and twos
    8.0
    """
    require_semiring(semiring, "semiring")
    return over_batch(_call, _checked(structure), name="_path_sum", semiring=semiring)


def marginals(structure: Structure) -> Float[Array, "... labels"]:
    """Return the probability of each label: `[..., T, K]`, or `[..., K]` for a `HiddenClass`."""
    time_axis = 0 if isinstance(structure, Reducible) else None
    return over_batch(_call, _checked(structure), time_axis=time_axis, name="_marginals")


def segment_marginals(structure: SemiMarkov) -> Float[Array, "*batch time lengths labels"]:
    """Return P(a segment with label k starts at t and has length l + 1), `[..., T, L, K]`."""
    _require_segments(structure, "segment_marginals")
    return over_batch(_segment_marginals, structure._checked(), time_axis=0)


def viterbi(structure: Structure) -> Outcome:
    """Return the best outcome and its score, with labels of -1 if none is legal."""
    return over_batch(_call, _checked(structure), time_axis=0, name="_viterbi")


def sample(key: PRNGKeyArray, structure: Structure) -> Outcome:
    """Return an exact draw, in the form that `viterbi` gives. Keys work as in `seqjax.sample`."""
    structures = _checked(structure)
    keys = check_keys(key, structures.shape)
    return over_batch(_call, structures, keys, time_axis=0, name="_sample")


def crf_loss(
    structure: Structure,
    labels: Int[ArrayLike, "..."],
    *,
    starts: Bool[ArrayLike, "*batch time"] | None = None,
) -> Float[Array, "*batch"]:
    """Return -log P(labels), with hidden states summed out: +inf, with gradient 0, if illegal.

    For a `SemiMarkov`, `starts` marks each segment's first position. Without it, every
    segmentation that gives these labels counts.
    """
    structures, known = _checked(structure), structure._checked_labels(labels)
    if starts is None:
        return over_batch(_call, structures, known, name="_loss")
    _require_segments(structure, "starts")
    marks = as_mask(starts)
    if marks.shape != known.value.shape:
        raise ValueError(f"starts has shape {marks.shape} but labels has {known.value.shape}")
    return over_batch(_call, structures, known, Batch(marks, 1, timed=True), name="_segmented_loss")


def _checked(structure: Structure) -> Batch:
    if not isinstance(structure, Structure):
        raise TypeError(
            f"got a {type(structure).__name__}; pass a HigherOrder, SemiMarkov, HiddenStates or "
            "HiddenClass. The queries on a plain Chain are in seqjax itself"
        )
    return structure._checked()


def _require_segments(structure: Any, name: str) -> None:
    if not isinstance(structure, SemiMarkov):
        raise TypeError(f"{name} needs a SemiMarkov, but got a {type(structure).__name__}")


def _call(structure: Structure, *arguments: Any, name: str, **options: Any) -> Any:
    return operator.methodcaller(name, *arguments, **options)(structure)


def _segment_marginals(structure: SemiMarkov) -> Array:
    def log_z(segment: Array) -> Array:
        return dataclasses.replace(structure, segment=segment)._log_partition()

    shape = len(structure.chain.unary), *structure.segment.shape[-2:]
    return jax.grad(log_z)(jnp.broadcast_to(structure.segment, shape))
