"""What a tagger's `scheme` allows: a tag scheme's pairs, or a regular expression's paths.

A regular expression splits each label into states, one for each place in the expression that the
label can lead to. Every labelling then has one path, and the rules are again about pairs.
"""

import functools
import re
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from seqjax.data import patterns
from seqjax.data.schemes import Constraints, usable_constraints

MAX_STATES = 1024


class Rules(NamedTuple):
    """Constraints on states, and the label that each state stands for."""

    owners: Int[np.ndarray, " states"]
    allowed: Constraints

    @classmethod
    def on_labels(cls, allowed: Constraints) -> Self:
        """Return the rules whose states are the labels."""
        return cls(np.arange(len(allowed.start)), allowed)

    def both(self, other: Self | None) -> Self:
        """Return the rules that allow what these two both do."""
        if other is None:
            return self
        own, theirs = np.nonzero(self.owners[:, None] == other.owners)
        _require_few(len(own))
        pairs = zip(_at(self.allowed, own), _at(other.allowed, theirs), strict=True)
        return type(self)(self.owners[own], Constraints(*(a & b for a, b in pairs)))


def is_pattern(scheme: str | None) -> bool:
    """Whether a `scheme` is a regular expression, which it is unless it is one word."""
    if not isinstance(scheme, str | None):
        raise TypeError(
            f"scheme is a {type(scheme).__name__}; pass a name, or a pattern as a string"
        )
    return scheme is not None and bool(re.search(r"\W", scheme))


@functools.lru_cache(maxsize=16)
def rules_for(labels: tuple[str, ...], scheme: str) -> Rules:
    """Return the rules of a tag scheme, or of a regular expression over the labels' names."""
    if not is_pattern(scheme):
        return Rules.on_labels(usable_constraints(labels, scheme))
    sources, targets, read, final = patterns.from_regex(scheme, labels)
    (owners, reached), states = np.unique([read, targets], axis=1, return_inverse=True)
    if not len(owners):
        raise ValueError(f"the pattern {scheme!r:.200} allows no label")
    _require_few(len(owners))
    entered = np.zeros((targets.max() + 1, len(owners)), bool)
    entered[sources, states] = True
    return Rules(owners, Constraints(entered[0], entered[reached], np.isin(reached, final)))


def _at(allowed: Constraints, states: np.ndarray) -> Constraints:
    return Constraints(
        allowed.start[states], allowed.transition[np.ix_(states, states)], allowed.end[states]
    )


def _require_few(count: int) -> None:
    if not 0 < count <= MAX_STATES:
        raise ValueError(
            f"the pattern splits the labels into {count:,} states, and a tagger takes 1 to "
            f"{MAX_STATES:,}; simplify it, or use structures.Constrained"
        )
