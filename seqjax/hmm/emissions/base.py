"""The interface of an emission family."""

import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from seqjax import pytrees
from seqjax.hmm.emissions import numeric
from seqjax.hmm.parameters import ranges
from seqjax.hmm.parameters.prior import Prior
from seqjax.runtime.arrays import as_array, is_known
from seqjax.runtime.compiling.users import is_library

Observations = Float[Array, "time *step"]
PerState = Float[Array, "time states"]
Moments = Float[Array, "2 states columns"]
States = Int[Array, " time"]
Frozen = Mapping[str, Bool[Array, "..."]]
"""A mask for each field that has entries which must not change."""
Refuse = Callable[[np.ndarray, str], None]
"""Raises an error that locates the first marked value, if any. The text says what was expected."""
Family = Any
"""An `Emission` class, or what its `family(...)` returns."""


class Emission(ABC):
    """A distribution of observations for each state: a frozen dataclass, which becomes a pytree.

    A family needs `log_density`, and a range for each field, declared with `hmm.parameter`. Its
    class statement may name the observations' range too, as in `(hmm.Emission, support="count")`.
    The other methods have defaults that suit fields whose first axis is the state. A family with a
    closed-form M-step defines `statistics` and `maximize`, and needs no ranges. The library
    handles wholly missing steps, frozen fields and states with no data. A field that holds no
    array needs `field(metadata={"static": True})`.
    """

    _support: ClassVar[ranges.Range | None] = None
    _step_ranks: ClassVar[tuple[int, ...]] = (0, 1)  # the numbers of axes that a step may have
    _own_priors: ClassVar[frozenset[str]] = frozenset()  # which parts of a `Prior` it reads
    _by_column: ClassVar[bool] = False  # whether each column has its own parameters and density

    @abstractmethod
    def log_density(self, observations: Observations) -> PerState:
        """Return log p(observation | state)."""

    def sample(self, key: PRNGKeyArray, states: States) -> Shaped[Array, "time *step"]:
        """Draw an observation for each state."""
        raise self._lacks("sample(self, key, states)")

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        """Return P(a value no greater than this one | state), for each column alone."""
        raise self._lacks("cdf(self, observations)")

    # The M-step.

    def statistics(self, observations: Observations, weights: PerState) -> Any:
        """Return what `maximize` needs: a pytree of sums over time, which add across batches."""
        if not overrides(self, "moved") and not ranges.declared(self):
            raise TypeError(
                f"{type(self).__name__} cannot be fitted; declare each field's range, as in "
                'rates: jax.Array = hmm.parameter("positive"), or define statistics and maximize'
            )
        return numeric.statistics(self, lambda step: self.moved(step, {}), observations, weights)

    def maximize(self, statistics: Any, prior: Prior, frozen: Frozen) -> Self:
        """Return parameters that better explain statistics which this instance collected."""
        return numeric.maximize(self, lambda step: self.moved(step, {}), statistics, prior, frozen)

    # Starting from data.

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray, *_: Any, **values: Any) -> Self:
        """Return any valid parameters of the shape that these observations need.

        By default each field is in the middle of its range, unless it is given in `values`.
        """
        declared, shape = ranges.declared(cls), (num_states, *observations.shape[1:])
        if declared.keys() != set(pytrees.fields(cls, False)):
            raise TypeError(
                f"{cls.__name__} cannot start from data; declare its fields with hmm.parameter, "
                "give it a classmethod blank(num_states, observations), or pass a starting model "
                "to hmm.baum_welch"
            )
        for name, allowed in declared.items():
            if name not in values and not allowed.is_fitted:
                raise TypeError(
                    f"{name} is constant; give it, as {cls.__name__}.family({name}=...)"
                )
            typical = allowed.typical(shape if allowed.state_axes else shape[1:])
            given = np.asarray(values.get(name, typical), float)
            is_spread_out = allowed.is_fitted or (allowed.state_axes and not given.ndim)
            values[name] = (
                np.broadcast_to(given.T, typical.T.shape).T.copy() if is_spread_out else given
            )
        return cls(**values)

    @classmethod
    def family(cls, **options: Any) -> Family:
        """Return this family with options for its `blank`, to pass to `hmm.fit`."""
        try:
            bound = inspect.signature(cls.blank).bind_partial(**options)
            inspect.signature(cls).bind_partial(**bound.arguments.get("values", {}))
        except TypeError as error:
            raise TypeError(f"{cls.__name__}.family() {error}") from None
        return functools.partial(cls.blank, **options)

    @classmethod
    def _ranks_with(cls, options: Mapping[str, Any]) -> tuple[int, ...]:
        """Return the numbers of axes that a step may have, under the options of `family`."""
        return cls._step_ranks

    def embedding(self, observations: np.ndarray) -> Float[np.ndarray, "time columns"]:
        """Return the coordinates in which to cluster observations."""
        return observations.reshape(len(observations), -1)

    def perturbed(self, key: PRNGKeyArray) -> Self:
        """Break any symmetry within a state that EM could not."""
        return self

    # Reading observations.

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one step. By default it is that of a draw, or of one state's parameter."""
        if not overrides(self, "sample"):
            return np.shape(jax.tree.leaves(self)[0])[1:]
        return jax.eval_shape(lambda: self.sample(jax.random.key(0), jnp.zeros(1, int))).shape[1:]

    def encode(self, values: np.ndarray, refuse: Refuse) -> Float[np.ndarray, "time *step"]:
        """Turn a user's values into floats with NaN for missing, and refuse impossible ones."""
        numbers = as_numbers(values, refuse)
        if self._support:
            wrong = ~self._support.contains(numbers) & ~np.isnan(numbers)
            zero = (numbers[wrong][:1] == 0).any()
            remedy = "; for a mass at zero, use hmm.ZeroInflated" if zero else ""
            refuse(wrong, f"{self._support}, or NaN if it is missing{remedy}")
        return numbers

    def missing(self, observations: Observations) -> Bool[Array, " time"]:
        """Mark the steps that say nothing about the state."""
        return jnp.isnan(observations).all(tuple(range(1, observations.ndim)))

    # Describing and changing the parameters.

    def check(self) -> None:
        """Raise `ValueError` if the parameters are not valid."""
        for name, allowed in self._own_ranges().items():
            values, which = self._members()[name], f"{type(self).__name__}.{name}"
            if allowed.state_axes and np.shape(values)[:1] != (self.num_states,):
                raise ValueError(f"{which} has shape {np.shape(values)}; give each state an entry")
            if is_known(values):
                allowed.check(np.asarray(values), which)

    @property
    def num_states(self) -> int:
        """The number of states, K."""
        leaves = pytrees.named_leaves(self)
        return next(len(leaves[name]) for name, x in self._ranges().items() if x.state_axes)

    @property
    def num_parameters(self) -> int:
        """How many numbers are free, for AIC and BIC."""
        allowed = self._ranges()
        return sum(
            field.num_parameters
            if isinstance(field, Emission)
            else allowed[name].size(np.shape(field))
            for name, field in self._members().items()
        )

    def mean(self) -> Float[Array, "states *step"] | None:
        """Return each state's expected observation, or None if there is no such number."""
        return None

    def variance(self) -> Float[Array, "states *step"] | None:
        """Return each state's variance, for forecasts, or None if it is not known."""
        return None

    def permuted(self, order: Int[np.ndarray, " states"]) -> Self:
        """Return the family whose state k is this one's `order[k]`."""
        allowed = self._ranges()

        def each(name: str, field: Any) -> Any:
            is_part = isinstance(field, Emission)
            return field.permuted(order) if is_part else allowed[name].permuted(field, order)

        return self._mapped(each)

    def moved(self, step: Self, frozen: Frozen) -> Self:
        """Return valid parameters for any real `step`; these same ones for a step of zeros."""
        allowed, steps, units = self._ranges(), step._members(), self._units()

        def each(name: str, field: Any) -> Any:
            if isinstance(field, Emission):
                return field.moved(steps[name], within(frozen, name))
            by = steps[name] * units[name] if name in units else steps[name]
            return allowed[name].stepped(field, by, frozen.get(name))

        return self._mapped(each)

    def carried(self, statistics: Any, new: Self) -> Any:
        """Convert this instance's statistics for use by `new`, if they depend on the parameters."""
        return statistics if overrides(self, "statistics") else numeric.carried(statistics)

    def log_prior(self, prior: Prior) -> Float[Array, ""] | float:
        """Return the log density, less its constant, of the family's prior, if it has one."""
        return 0.0

    def rounding(self) -> Float[Array, ""] | float:
        """Return a bound on a log density's error from rounded parameters; 0 if it is ordinary."""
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

    def _moments(self, row: Observations) -> Moments:
        """Return the means and the variances, given one step's covariates; NaN for any unknown."""
        is_method = callable(self.variance)  # a user's field may have the name
        return self._stacked(self.mean(), self.variance() if is_method else None)

    def _stacked(self, *pair: Any) -> Moments:
        unknown = np.full((self.num_states, self._num_outputs), np.nan)
        columns = (unknown if x is None else jnp.reshape(x, (self.num_states, -1)) for x in pair)
        return jnp.stack(jnp.broadcast_arrays(*columns))

    def _redrawn(self, key: PRNGKeyArray, states: States, like: Observations) -> Observations:
        """Draw a sequence with the same covariates as `like`."""
        columns = like.reshape(len(like), -1)
        given = columns[:, columns.shape[1] - self.num_given :]
        return self.simulate(key, states, given, None).astype(like.dtype)

    # What follows from the fields and their ranges.

    def _members(self) -> dict[str, Any]:
        """Return each array, and each family that this one holds, by its name."""
        return pytrees.named_leaves(self, self._is_part)

    def _mapped(self, function: Callable[[str, Any], Any]) -> Self:
        """Replace each of the `_members` by `function(name, field)`."""
        return pytrees.map_named(function, self, is_leaf=self._is_part)

    def _is_part(self, node: Any) -> bool:
        return node is not self and isinstance(node, Emission)

    def _own_ranges(self) -> dict[str, ranges.Range]:
        """Return the ranges that were declared, of the arrays that it holds itself."""
        fields = self._members()
        return {name: allowed for name, allowed in ranges.declared(self).items() if name in fields}

    def _ranges(self) -> dict[str, ranges.Range]:
        """Return the range of every array, those of its parts included."""
        own, found = self._own_ranges(), dict[str, ranges.Range]()
        usual = ranges.UNDECLARED if overrides(self, "moved") else ranges.NAMED["real"]
        for name, field in self._members().items():
            if isinstance(field, Emission):
                found |= {f"{name}.{n}": x.under(name) for n, x in field._ranges().items()}
            else:
                found[name] = own.get(name, usual)
        return found

    def _units(self) -> dict[str, Array]:
        """Return, for any field that has units, how far a step of 1 should move it."""
        return {}

    def _derived(self) -> dict[str, ranges.Estimate]:
        """Return any further quantities that a table of estimates should show."""
        return {}

    @property
    def _priors(self) -> frozenset[str]:
        """Which of "emission" and "covariance" in a `Prior` it reads. A user's may read both."""
        is_own = not is_library(type(self).log_prior)
        return frozenset({"emission", "covariance"}) if is_own else self._own_priors

    @property
    def _is_symbolic(self) -> bool:
        """Whether its observations are only symbols, which do not need float64."""
        return False

    @property
    def _outcome_names(self) -> tuple[Any, ...]:
        """The names of the symbols, if the observations are symbols."""
        return ()

    @property
    def _is_discrete(self) -> bool:
        return self._support is ranges.NAMED["count"]

    @property
    def _num_outputs(self) -> int:
        """How many of the first columns are drawn, rather than given."""
        return math.prod(self.observation_shape) - self.num_given

    def _require_drawable(self) -> None:  # noqa: B027
        """Refuse known parameters whose draws would overflow."""

    def _lacks(self, method: str) -> TypeError:
        return TypeError(f"this call needs {type(self).__name__} to have a method {method}")

    def __post_init__(self) -> None:
        for name in pytrees.fields(type(self), False):
            if isinstance(value := getattr(self, name), list | tuple):
                object.__setattr__(self, name, as_array(value) * 1.0)

    def __init_subclass__(cls, support: ranges.RangeLike | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if support is not None:
            cls._support = ranges.as_range(support)
        pytrees.register(cls)


def overrides(emission: Emission, method: str) -> bool:
    """Whether a family has its own version of a method."""
    return getattr(type(emission), method) is not getattr(Emission, method)


def within(masks: Frozen, part: str) -> Frozen:
    """Return the masks of one part of a model, under the part's own names for its fields."""
    prefix = f"{part}."
    return {n.removeprefix(prefix): mask for n, mask in masks.items() if n.startswith(prefix)}


def blank(family: Family, num_states: int, observations: np.ndarray) -> Emission:
    """Return a family's placeholder parameters."""
    make = family.blank if isinstance(family, type) and issubclass(family, Emission) else family
    if not callable(make) or isinstance(make, type):
        raise TypeError(
            f"family is {family!r}; pass a class such as hmm.Gaussian, or "
            "hmm.Categorical.family(alphabet=...). To start from parameters, use hmm.baum_welch"
        )
    return make(num_states, observations)


def within_columns(refuse: Refuse, shape: tuple[int, ...], first: int) -> Refuse:
    """Return the `refuse` of a part, whose columns begin at `first` in an array of this shape."""

    def refuse_part(bad: np.ndarray, expected: str) -> None:
        whole, width = np.zeros(shape, bool), math.prod(bad.shape[1:])
        whole[:, first : first + width] = bad.reshape(-1, width)
        refuse(whole, expected)

    return refuse_part


def as_numbers(values: np.ndarray, refuse: Refuse) -> np.ndarray:
    """Return finite floats or NaN, in the type that JAX computes in."""
    if values.dtype.kind not in "biuf":
        real = np.frompyfunc(lambda x: x is None or np.asarray(x).dtype.kind in "biuf", 1, 1)
        wrong = ~real(values).astype(bool)
        refuse(wrong, "a number, or NaN if it is missing; convert any text with float")
        values = np.where(wrong, np.nan, values.astype(object))
    with np.errstate(over="ignore", invalid="ignore"):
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
