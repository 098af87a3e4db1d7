"""The loss of a structure, the marginals of segments, and `seqjax`'s queries under other names."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from seqjax import chain as chains
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.structure import Structure, ask
from seqjax.checks import as_mask
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Element
from seqjax.structures.base import summed_out
from seqjax.structures.reductions.semi_markov import SemiMarkov


def log_partition(structure: Structure) -> Float[Array, "*batch"]:
    """Return log Z, over every labelling, segmentation and hidden state."""
    return chains.log_partition(_checked(structure))


def path_sum(structure: Structure, semiring: Semiring) -> Element:
    """Return the semiring sum over all outcomes of the product of their scores, each lifted.

    A table's score follows the transition that completes its run, and a segment's follows the
    unary of its first position.

    >>> from seqjax import Chain, semirings
    >>> cuts = SemiMarkov(Chain(jnp.zeros((5, 1)), jnp.zeros((1, 1))), jnp.zeros((2, 1)))
    >>> float(path_sum(cuts, semirings.Count()))  # the ways to cut five into ones and twos
    8.0
    """
    return chains.path_sum(_checked(structure), semiring)


def marginals(structure: Structure) -> Float[Array, "... labels"]:
    """Return the probability of each label: `[..., T, K]`, or `[..., K]` for a `HiddenClass`."""
    return chains.marginals(_checked(structure))


def segment_marginals(structure: SemiMarkov) -> Float[Array, "*batch time lengths labels"]:
    """Return P(a segment with label k starts at t and has length l + 1), `[..., T, L, K]`."""
    _segments(structure, "segment_marginals")
    return over_batch(_segment_marginals, structure.to_batch(), time_axis=0, width_axis=1)


def viterbi(structure: Structure) -> Any:
    """Return the best outcome and its score, with labels of -1 if none is legal."""
    return chains.viterbi(_checked(structure))


def sample(key: PRNGKeyArray, structure: Structure) -> Any:
    """Return an exact draw, in the form that `viterbi` gives. Keys work as in `seqjax.sample`."""
    return chains.sample(key, _checked(structure))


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
    known = _checked(structure).check_labels(labels)
    if starts is None:
        return ask(structure, crf_loss, known, by=_by_sum)
    structure = _segments(structure, "starts")
    marks = as_mask(starts)
    if marks.shape != known.value.shape:
        raise ValueError(f"starts has shape {marks.shape} but labels has {known.value.shape}")
    return over_batch(
        SemiMarkov._segmented_loss, structure.to_batch(), known, Batch(marks, 1, timed=True)
    )


def _by_sum(structure: Structure, query: Any, labels: Array) -> Array:
    return summed_out(structure, labels)


def _checked(structure: Structure) -> Structure:
    if not isinstance(structure, Structure):
        raise TypeError(
            f"got a {type(structure).__name__}; pass a Structure, such as a SemiMarkov. "
            "The queries on a plain Chain are in seqjax itself"
        )
    return structure


def _segments(structure: Any, name: str) -> SemiMarkov:
    if not isinstance(structure, SemiMarkov):
        raise TypeError(f"{name} needs a SemiMarkov, but got a {type(structure).__name__}")
    return structure


def _segment_marginals(structure: SemiMarkov) -> Array:
    def log_z(segment: Array) -> Array:
        return chains.log_partition(dataclasses.replace(structure, segment=segment))

    shape = structure.chain.unary.shape[0], *structure.segment.shape[-2:]
    return jax.grad(log_z)(jnp.broadcast_to(structure.segment, shape))
