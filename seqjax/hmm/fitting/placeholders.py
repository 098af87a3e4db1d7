"""The model that `hmm.fit` begins with: it has the right shape and the right zeros."""

from typing import Any, NamedTuple

import numpy as np

from seqjax.hmm import precision
from seqjax.hmm.data import reading
from seqjax.hmm.data.checking import Dataset, check
from seqjax.hmm.data.reading import Expected
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.emissions.base import Family, blank
from seqjax.hmm.emissions.stays import Stays
from seqjax.hmm.model import HMM
from seqjax.hmm.parameters import generators, simplex


def check_for_family(sequences: Any, num_states: int, family: Family, **extras: Any) -> Dataset:
    """Check sequences for which there is no model yet."""
    return check(*reading.sequences(sequences, Expected.by_family(family)), num_states, **extras)


class Given(NamedTuple):
    """The options of `hmm.fit` that shape the dynamics."""

    initial: Any = None
    transition: Any = None
    intensities: Any = None
    exact: Any = ()
    max_duration: int | None = None
    durations: Family = None

    @property
    def moves(self) -> Any:
        """The transition or the intensities, whichever was given."""
        return self.intensities if self.transition is None else self.transition

    @property
    def has_values(self) -> bool:
        """Whether `moves` holds starting values, rather than booleans for what is allowed."""
        return self.moves is not None and np.asarray(self.moves).dtype != bool


def placeholder(
    checked: Dataset,
    size: int,
    family: Family,
    given: Given = Given(),  # noqa: B008
    drivers: Drivers = Drivers(),  # noqa: B008
) -> HMM:
    """Return a model of the shape that the data need, with uniform dynamics unless given."""
    if not checked.observations.values.size:
        raise ValueError("there is nothing to fit: no sequence has an observation")
    with precision.while_undecided():
        emission = blank(family, size, checked.observations.values)
    initial = simplex.evenly(np.ones(size, bool) if given.initial is None else given.initial)
    moves = np.ones((size, size), bool) if given.moves is None else np.asarray(given.moves)
    each = {"input_weights": (drivers.inputs, 2), "initial_weights": (drivers.initial_inputs, 1)}
    slopes = {
        name: np.zeros((*[size] * rank, rows.shape[1]))
        for name, (rows, rank) in each.items()
        if rows is not None
    }
    if drivers.gaps is None:
        if given.intensities is not None or np.size(given.exact):
            raise ValueError("intensities and exact are for continuous time; pass times=... too")
        durations = _durations(size, given.max_duration, given.durations)
        return HMM.from_probs(
            initial, simplex.evenly(moves), emission, durations=durations, **slopes
        )
    if not all(x is None for x in (given.transition, given.max_duration, given.durations)):
        raise ValueError(
            "with times there is no transition and no durations; pass intensities=..., as a "
            "generator or as True for each move that is allowed"
        )
    if moves.dtype == bool and moves.shape == (size, size):
        moves = moves & ~np.eye(size, dtype=bool)
        if given.moves is None and (is_exact := generators.flags(given.exact, size)) is not None:
            moves[is_exact > 0] = False
        moves = moves - np.diag(moves.sum(1))
    return HMM.from_intensities(initial, moves, emission, given.exact, **slopes)


def _durations(size: int, longest: int | None, family: Family) -> Any:
    if family is None:
        return longest and np.full((size, longest), 1 / longest)
    if not callable(family):
        raise TypeError(
            f"durations is a {type(family).__name__}; pass the class hmm.Poisson or "
            "hmm.NegativeBinomial, with max_duration. To start from values, use hmm.baum_welch"
        )
    if longest is None:
        raise ValueError("durations need max_duration, the most steps that a stay may last")
    return Stays(blank(family, size, np.arange(longest / 2)), longest)
