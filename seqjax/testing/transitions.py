"""A transition of one's own, compared with the table that it should stand for."""

from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from seqjax.chain import Chain, Transition
from seqjax.chain.checks import check_chain
from seqjax.runtime.compiling.programs import Program
from seqjax.semirings import Count, KBest, Log, MaxPlus, Product
from seqjax.semirings.base import Semiring, lift


def check_transition(transition: Transition, table: Float[ArrayLike, "source target"]) -> None:
    """Check that a transition and its transpose have the edges of a `[K, K]` table of log scores.

    It steps from each label alone, and from all at once. It does so with plain floats, and with
    elements that are tuples and have axes of their own. If the class says that it is `unambiguous`,
    it also counts the ways between each two labels. Scores may differ by 1e-4.

    Raises:
        AssertionError: With the first edge that differs.

    >>> from seqjax import LowRankTransition
    >>> two_ways = LowRankTransition(np.zeros((3, 2)), np.zeros((2, 3)))
    >>> check_transition(two_ways, np.full((3, 3), np.log(2)))
    >>> check_transition(two_ways, np.zeros((3, 3)))
    Traceback (most recent call last):
    AssertionError: LowRankTransition.step gives 0.693147 for the edge from 0 to 0, but the table 0
    """
    if not isinstance(transition, Transition):
        raise TypeError(f"got a {type(transition).__name__}; pass a Transition, and then its table")
    wanted = np.asarray(table, float)
    if wanted.ndim != 2 or len(wanted) != wanted.shape[1]:
        raise ValueError(f"table has shape {wanted.shape}; expected (K, K)")
    size, name = len(wanted), type(transition).__name__
    transition = check_chain(Chain(np.zeros((1, size), np.float32), transition)).value.transition
    # The last message holds every label, and so shows a step that is not a sum over its sources.
    alone = np.where(np.eye(size), 0, -np.inf)
    messages = np.vstack([alone, np.random.default_rng(0).normal(size=size)]).astype(np.float32)
    turns = {f"{name}.step": (False, wanted), f"{name}.transposed().step": (True, wanted.T)}

    for what, (turned, edges) in turns.items():
        edges = np.vstack([edges, np.logaddexp.reduce(messages[-1, :, None] + edges, 0)])
        _require_equal(what, _stepped(transition, turned, Log(), messages), edges)
        try:
            logs, counts, best = _stepped(transition, turned, _COMPOUND, messages)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise AssertionError(
                f"{what} fails when an element is a tuple of arrays; rearrange a message with "
                "jax.tree.map and along its first axis, and map add and mul with jax.vmap"
            ) from error
        _require_equal(f"{what}, on a tuple of arrays,", logs, edges)
        if not np.array_equal(best[..., 1] > -np.inf, counts > 1):
            raise AssertionError(f"{what} mixes up the axes of an element with that of the labels")
        if transition.unambiguous and len(many := np.argwhere(counts[:-1] > 1)):
            source, target = many[0]
            raise AssertionError(
                f"{name} says that it is unambiguous, but {what} has {counts[source, target]:g} "
                f"ways from {source} to {target}"
            )
    # `scaled` multiplies an unambiguous transition's fields, so they must hold all of its scores.
    if transition.unambiguous:
        doubled = _stepped(transition._map(lambda x: 2 * x), False, Log(), messages)
        _require_equal(f"{name}.step, with its fields doubled,", doubled[:-1], 2 * wanted)


_COMPOUND = Product(Log(), Count(), KBest(2, MaxPlus()))


def _stepped(transition: Transition, turned: bool, semiring: Semiring, messages: Any) -> Any:
    def run(transition: Transition, messages: Any) -> Any:
        own = transition.transposed() if turned else transition
        step = own._map(lambda scores: lift(semiring, scores))._stepper(semiring, messages.shape[1])
        return jax.lax.map(step, lift(semiring, messages))

    return jax.device_get(Program(run)(transition, messages))


def _require_equal(what: str, found: np.ndarray, wanted: np.ndarray) -> None:
    if len(wrong := np.argwhere(~np.isclose(found, wanted, 1e-5, 1e-4))):
        source, target = wrong[0]
        edge = f"the edge from {source}" if source < found.shape[1] else "a sum over all labels"
        raise AssertionError(
            f"{what} gives {found[source, target]:g} for {edge} to {target}, "
            f"but the table {wanted[source, target]:g}"
        )
