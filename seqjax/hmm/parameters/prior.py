"""What is believed about an HMM before any data."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from seqjax import pytrees
from seqjax.runtime.arrays import as_array, is_known
from seqjax.storage.pickles import pickled_as


@pickled_as("hmm.Prior")
@pytrees.register
@dataclass(frozen=True, kw_only=True, eq=False)
class Prior:
    """A prior for maximum a posteriori fits. The defaults give plain maximum likelihood.

    A Dirichlet concentration `c` adds `c - 1` to each count, except where the model has a zero.

    Attributes:
        initial: Concentration, a number or `[K]`.
        transition: Concentration, a number or `[K, K]`.
        durations: Concentration, a number or `[K, L]`.
        sticky: Counts added to each self-transition.
        emission: Concentration for symbols, Bernoulli outcomes and mixture weights; the shape of a
            gamma prior for Poisson rates.
        covariance: What covariances shrink towards: a variance (by default 1), `[D]` of them,
            or `[D, D]`.
        covariance_weight: How many observations `covariance` is worth, in each state: by default 1
            if `covariance` is given, and otherwise 0.
        coefficients: The standard deviation of a Gaussian prior about 0 on every slope, in its
            covariate's units. For probabilities that sum to 1, it is the standard deviation of
            the difference between any two outcomes' slopes.
    """

    initial: Any = 1.0
    transition: Any = 1.0
    durations: Any = 1.0
    sticky: Any = 0.0
    emission: Any = 1.0
    covariance: Any = None
    covariance_weight: Any = None
    coefficients: Any = None

    def __post_init__(self) -> None:
        if self.covariance_weight is None:
            object.__setattr__(self, "covariance_weight", float(self.covariance is not None))
        if self.covariance is None:
            object.__setattr__(self, "covariance", 1.0)

    @property
    def _identity(self) -> list[Any]:
        """What identifies a prior in a checkpoint: its fields that are not None."""
        return [x for x in (getattr(self, field.name) for field in fields(self)) if x is not None]

    @classmethod
    def smoothing(cls, count: float) -> Self:
        """Add `count` to every initial, transition, duration and emission count.

        >>> Prior.smoothing(0.5).emission
        1.5
        """
        return cls(initial=1 + count, transition=1 + count, durations=1 + count, emission=1 + count)

    def _permuted(self, order: np.ndarray, emission_rank: int) -> Self:
        """Return the prior for reordered states. Its arrays broadcast against the fields."""
        ranks = {
            "initial": 1,
            "sticky": 1,
            "transition": 2,
            "durations": 2,
            "emission": emission_rank,
        }
        changed = {}
        for name, rank in ranks.items():
            value = np.asarray(getattr(self, name))
            if name == "transition" and value.shape[-1:] == order.shape:
                value = value[..., order]
            has_states = value.ndim == rank and len(value) == len(order)
            changed[name] = value[order] if has_states else value
        return replace(self, **changed)


def check_prior(prior: Prior | None, dtype: Any) -> Prior:
    """Return the prior as arrays, or refuse one that has no maximum."""
    prior = Prior() if prior is None else prior
    if not isinstance(prior, Prior):
        raise TypeError(f"prior is {prior!r}; pass an hmm.Prior, such as Prior.smoothing(0.1)")
    given = {field.name: getattr(prior, field.name) for field in fields(prior)}
    values = {name: as_array(value) for name, value in given.items() if value is not None}
    for name, value in values.items():
        if is_known(value):
            _check(name, np.asarray(value))
    return Prior(**{name: value.astype(dtype) for name, value in values.items()})


def _check(name: str, value: np.ndarray) -> None:
    if not np.isfinite(value).all():
        raise ValueError(f"prior.{name} is not finite")
    if name == "coefficients" and (value.ndim or value <= 0):
        raise ValueError(f"prior.coefficients is {value}; pass one standard deviation, above 0")
    if name in ("initial", "transition", "durations", "emission"):
        if (value < 1).any():
            raise ValueError(
                f"prior.{name} has concentration {value.min()}, and below 1 the posterior has no "
                "maximum; use 1 or more, or Prior.smoothing(count) to add a count"
            )
    elif (np.linalg.eigvalsh(value) if value.ndim == 2 else value).min() < 0:
        raise ValueError(f"prior.{name} is negative; use 0 or more")
