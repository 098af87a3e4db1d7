"""The interface of an emission family."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from seqjax import pytrees
from seqjax.arrays import as_array
from seqjax.hmm.prior import Prior

Observations = Float[Array, "time *step"]
PerState = Float[Array, "time states"]
States = Int[Array, " time"]
Frozen = Mapping[str, Bool[Array, "..."]]
"""A mask for each field that has entries which must not change."""
Refuse = Callable[[np.ndarray, str], None]
"""Raises, naming the place, if any value is marked. The text says what was expected."""
Family = Any
"""An `Emission` class, or what its `family(...)` returns."""


class Emission(ABC):
    """A distribution of observations for each state: a frozen dataclass, which becomes a pytree.

    A family defines the four abstract methods, and `blank` if `hmm.fit` is to start it from data.
    The other methods have defaults that suit fields whose first axis is the state. Steps that are
    wholly missing, frozen fields and states with no data are all handled by the caller. A field
    that holds no array needs `field(metadata={"static": True})`.
    """

    @abstractmethod
    def log_density(self, observations: Observations) -> PerState:
        """Return log p(observation | state)."""

    @abstractmethod
    def statistics(self, observations: Observations, weights: PerState) -> Any:
        """Return sufficient statistics: a pytree of sums over time, which add across batches."""

    @abstractmethod
    def maximize(self, statistics: Any, prior: Prior, frozen: Frozen) -> Self:
        """Return the parameters that best explain statistics which this instance collected."""

    @abstractmethod
    def sample(self, key: PRNGKeyArray, states: States) -> Shaped[Array, "time *step"]:
        """Draw an observation for each state."""

    # Starting from data.

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        """Return any valid parameters of the shape that these observations need."""
        raise TypeError(
            f"{cls.__name__} cannot start from data; give it a classmethod "
            "blank(num_states, observations), or pass a starting model to hmm.baum_welch"
        )

    @classmethod
    def family(cls, **options: Any) -> Family:
        """Return this family with options for its `blank`, to pass to `hmm.fit`."""
        try:
            inspect.signature(cls.blank).bind_partial(**options)
        except TypeError as error:
            raise TypeError(f"{cls.__name__}.family() {error}") from None
        return functools.partial(cls.blank, **options)

    def embedding(self, observations: np.ndarray) -> Float[np.ndarray, "time columns"]:
        """Return the coordinates in which to cluster observations."""
        return observations.reshape(len(observations), -1)

    def perturbed(self, key: PRNGKeyArray) -> Self:
        """Break any symmetry within a state that EM could not."""
        return self

    # Reading observations.

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one step."""
        return jax.eval_shape(lambda: self.sample(jax.random.key(0), jnp.zeros(1, int))).shape[1:]

    def encode(self, values: np.ndarray, refuse: Refuse) -> Float[np.ndarray, "time *step"]:
        """Turn a user's values into floats with NaN for missing, and refuse impossible ones."""
        return as_numbers(values, refuse)

    def missing(self, observations: Observations) -> Bool[Array, " time"]:
        """Mark the steps that say nothing about the state."""
        return jnp.isnan(observations).all(tuple(range(1, observations.ndim)))

    # Describing and changing the parameters.

    def check(self) -> None:  # noqa: B027
        """Raise `ValueError` if the parameters are not valid."""

    @property
    def num_states(self) -> int:
        """K."""
        return len(jax.tree.leaves(self)[0])

    @property
    def num_parameters(self) -> int:
        """How many numbers are free, for AIC and BIC."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self))

    def mean(self) -> Float[Array, "states *step"] | None:
        """Return each state's expected observation, or None if there is no such number."""
        return None

    def permuted(self, order: Int[np.ndarray, " states"]) -> Self:
        """Return the family whose state k is this one's `order[k]`."""
        return jax.tree.map(lambda leaf: leaf[order], self)

    def moved(self, step: Self, frozen: Frozen) -> Self:
        """Return valid parameters for any real `step`; these same ones for a step of zeros."""
        return jax.tree.map(jnp.add, self, step)

    def carried(self, statistics: Any, new: Self) -> Any:
        """Restate this instance's statistics for `new`, if they are relative to its parameters."""
        return statistics

    def log_prior(self, prior: Prior) -> Float[Array, ""] | float:
        """Return the log density, less its constant, of the prior that `maximize` uses."""
        return 0.0

    def rounding(self) -> Float[Array, ""] | float:
        """Return how far rounding the parameters can move a log density, if unusually far."""
        return 0.0

    # Families whose observations depend on inputs or on the past.

    @property
    def num_given(self) -> int:
        """How many columns must be given in order to draw the rest."""
        return 0

    def simulate(
        self, key: PRNGKeyArray, states: States, given: Array, previous: Array | None
    ) -> Shaped[Array, "time *step"]:
        """Draw observations from `[T, num_given]` inputs, following a `previous` step if any."""
        return self.sample(key, states)

    def __post_init__(self) -> None:
        for name in pytrees.fields(type(self), False):
            if isinstance(value := getattr(self, name), list | tuple):
                object.__setattr__(self, name, as_array(value) * 1.0)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        pytrees.register(cls)


def blank(family: Family, num_states: int, observations: np.ndarray) -> Emission:
    """Return a family's placeholder parameters."""
    make = family.blank if isinstance(family, type) and issubclass(family, Emission) else family
    if not callable(make) or isinstance(make, type):
        raise TypeError(
            f"family is {family!r}; pass a class such as hmm.Gaussian, or "
            "hmm.Categorical.family(alphabet=...). To start from parameters, use hmm.baum_welch"
        )
    return make(num_states, observations)


def as_numbers(values: np.ndarray, refuse: Refuse) -> np.ndarray:
    """Return finite floats or NaN, in the type that JAX computes in."""
    if values.dtype.kind not in "biuf":
        real = np.frompyfunc(lambda x: x is None or np.asarray(x).dtype.kind in "biuf", 1, 1)
        wrong = ~real(values).astype(bool)
        refuse(wrong, "a number, or NaN if it is missing; convert any text with float")
        values = np.where(wrong, np.nan, values.astype(object))
    with np.errstate(over="ignore"):
        numbers = values.astype(jnp.result_type(float), copy=False)
    refuse(
        np.isinf(numbers), f"a number that is finite in {numbers.dtype}, or NaN if it is missing"
    )
    return numbers


def require_shapes(emission: Emission, **axes: str) -> None:
    """Refuse fields whose shapes do not fit patterns such as `means="KD", covariances="KDD"`."""
    sizes: dict[str, int] = {}
    for name, letters in axes.items():
        shape = jnp.shape(getattr(emission, name))
        fits = [sizes.setdefault(a, n) == n for a, n in zip(letters, shape, strict=False)]
        if len(shape) != len(letters) or not all(fits):
            known = "".join(f", {a} = {n}" for a, n in sizes.items() if len(axes) > 1)
            raise ValueError(
                f"{type(emission).__name__}.{name} has shape {shape}; "
                f"expected ({', '.join(letters)}){known}"
            )
