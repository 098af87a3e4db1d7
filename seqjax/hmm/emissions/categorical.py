"""Symbols from a finite alphabet."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    Refuse,
    States,
    as_numbers,
    require_shapes,
)
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import parameter


class Level(str):
    """A value from a pandas categorical column, which remembers all the categories in order."""

    levels: tuple[str, ...]


@storage.register("hmm.Categorical")
@dataclass(frozen=True, eq=False)
class Categorical(Emission, support="count"):
    """One of V symbols at each step: a number from 0 to V - 1, or a string of the alphabet.

    Attributes:
        log_probs: `[K, V]`.
        alphabet: The symbols' names, if they have any.
        unknown: Names that mean a missing step, as NaN and None always do.
        ignore_case: Whether a name in upper or lower case stands for the symbol too.

    >>> bases = Categorical.from_probs([[0.5, 0.5], [0.1, 0.9]], alphabet="AC", unknown="N")
    >>> bases.alphabet, bases.num_symbols
    (('A', 'C'), 2)
    """

    log_probs: Float[Any, "states symbols"] = parameter("log simplex")
    alphabet: tuple[str, ...] = field(default=(), kw_only=True, metadata={"static": True})
    unknown: tuple[str, ...] = field(default=(), kw_only=True, metadata={"static": True})
    ignore_case: bool = field(default=False, kw_only=True, metadata={"static": True})

    _own_priors = frozenset({"emission"})
    _step_ranks = (0,)
    _is_symbolic = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("alphabet", "unknown"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @classmethod
    def from_probs(
        cls,
        probs: Any,
        *,
        alphabet: Sequence[str] = (),
        unknown: Sequence[str] = (),
        ignore_case: bool = False,
    ) -> Self:
        """Build from `[K, V]` probabilities."""
        logs = simplex.to_logs(probs, "emission")
        return cls(logs, alphabet=tuple(alphabet), unknown=tuple(unknown), ignore_case=ignore_case)

    @classmethod
    def blank(
        cls,
        num_states: int,
        observations: np.ndarray,
        *,
        alphabet: Sequence[str] | int | None = None,
        unknown: Sequence[str] = (),
        ignore_case: bool | None = None,
        probs: Any = None,
    ) -> Self:
        """Return a placeholder. `alphabet` is the symbols' names or number; by default, those seen.

        If some names differ only in case, `ignore_case` must say whether they are one symbol.
        `probs`, `[K, V]`, holds starting probabilities, whose zeros stay zeros; or booleans, which
        are True for the symbols that each state may emit.
        """
        if alphabet is None:
            alphabet = _alphabet(observations, tuple(unknown), ignore_case)
            has_order = any(isinstance(x, Level) for x in observations.ravel()[:100].tolist())
            if probs is not None and not (isinstance(alphabet, int) or has_order):
                raise ValueError(
                    f"say which of {alphabet} each column of probs is for, as alphabet=..."
                )
            is_numbered = isinstance(alphabet, int) and np.ndim(probs) == 2
            alphabet = np.shape(probs)[1] if is_numbered else alphabet
        size, names = (
            (int(alphabet), ())
            if isinstance(alphabet, int | np.integer)
            else (len(alphabet), alphabet)
        )
        if not 0 < size <= 2**24:
            raise ValueError(f"the alphabet has {size} symbols; it may have from 1 to {2**24}")
        logs = np.full((num_states, size), -np.log(size))
        if probs is not None:
            if np.shape(probs) != logs.shape:
                raise ValueError(f"probs has shape {np.shape(probs)}; expected {logs.shape}")
            logs = simplex.to_logs(simplex.evenly(probs), "probs")
        return cls(
            logs, alphabet=tuple(names), unknown=tuple(unknown), ignore_case=bool(ignore_case)
        )

    @property
    def probs(self) -> Float[Array, "states symbols"]:
        """P(symbol | state)."""
        return simplex.exp(self.log_probs)

    @property
    def num_symbols(self) -> int:
        """The number of symbols, V."""
        return self.log_probs.shape[-1]

    def log_density(self, observations: Observations) -> PerState:
        table = jnp.asarray(self.log_probs).T
        return table.at[self._indices(observations)].get(mode="fill", fill_value=np.nan)

    def cdf(self, observations: Observations) -> PerState:
        table = jnp.pad(self.probs.cumsum(1), ((0, 0), (1, 0))).T
        return table[self._indices((jnp.floor(observations) + 1).clip(0))]

    def statistics(self, observations: Observations, weights: PerState) -> Array:
        # Counting in blocks keeps a small weight from vanishing beside a count of millions.
        length, size = weights.shape[0], max(self.num_symbols, 1024)
        blocks = jnp.zeros(
            ((length + size - 1) // size, self.num_symbols, self.num_states), weights.dtype
        )
        places = jnp.arange(length) // size, self._indices(observations)
        return blocks.at[places].add(weights, mode="drop").sum(0).T

    def maximize(self, statistics: Array, prior: Prior, frozen: Frozen) -> Self:
        held = frozen.get("log_probs")
        logs = simplex.estimate(statistics, prior.emission, self.log_probs, held)
        return replace(self, log_probs=logs)

    def sample(self, key: PRNGKeyArray, states: States) -> Int[Array, " time"]:
        def draws(key: PRNGKeyArray, probs: Array) -> Array:
            return jax.random.choice(key, self.num_symbols, states.shape, p=probs)

        by_state = jax.vmap(draws)(jax.random.split(key, self.num_states), self.probs)
        return by_state[states, jnp.arange(len(states))]

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        size = self.num_symbols
        table = np.eye(size) if size <= 16 else np.random.default_rng(0).normal(size=(size, 16))
        table = np.vstack([table, np.full(table.shape[1], np.nan)]).astype(np.float32)
        return table[np.nan_to_num(observations, nan=size).astype(int)]

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return ()

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        expected = f"a whole number from 0 to {self.num_symbols - 1}"
        if values.dtype.kind in "UO" and self.alphabet:
            shown = ", ".join(map(repr, self.alphabet[:10])) + ", ..." * (self.num_symbols > 10)
            expected = f"one of {shown}"
            _require_one_kind(values, self.unknown)
            given, values = values, self._numbered(values, self.ignore_case)
            if (self._numbered(given[values < 0][:1], True) != -1).any():
                expected += " (for either case, give the Categorical ignore_case=True)"
        symbols = as_numbers(values, refuse)
        outside = (symbols < 0) | (symbols >= self.num_symbols) | (np.floor(symbols) < symbols)
        refuse(outside, f"a symbol of the alphabet: {expected}, or NaN if it is missing")
        return symbols

    def check(self) -> None:
        require_shapes(self, log_probs="KV")
        names = (*self.alphabet, *self.unknown)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError(
                "an alphabet and its unknown symbols must be distinct strings; "
                "numbered symbols run from 0 to V - 1 and need no names"
            )
        if self.alphabet and len(self.alphabet) != self.num_symbols:
            raise ValueError(
                f"the alphabet has {len(self.alphabet)} symbols but each state has "
                f"{self.num_symbols} probabilities; give one for each symbol"
            )
        super().check()

    def mean(self) -> Array:
        return self.probs

    def variance(self) -> Array:
        return self.probs * (1 - self.probs)

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.emission, self.log_probs)

    @property
    def _outcome_names(self) -> tuple[Any, ...]:
        return self.alphabet or tuple(range(self.num_symbols))

    def _numbered(self, names: np.ndarray, ignore_case: bool) -> np.ndarray:
        """Return each name's number: NaN if it means missing, and -1 if it is no symbol."""
        known = dict.fromkeys(self.unknown, np.nan) | {x: n for n, x in enumerate(self.alphabet)}
        numbers: dict[Any, float] = {None: np.nan} | {n: n for n in range(self.num_symbols)}
        if ignore_case:
            numbers |= {case(x): n for x, n in known.items() for case in (str.lower, str.upper)}
        found = map((numbers | known).get, names.tolist(), itertools.repeat(-1))
        return np.where(names != names, np.nan, np.fromiter(found, float, len(names)))

    def _indices(self, observations: Observations) -> Int[Array, " time"]:
        """Return indices, with an invalid symbol as V, since a negative index would wrap round."""
        valid = (observations >= 0) & (observations == jnp.floor(observations))
        return jnp.where(valid, observations, np.inf).clip(max=self.num_symbols).astype(jnp.int32)


def _alphabet(observations: np.ndarray, unknown: tuple[str, ...], ignore_case: bool | None) -> Any:
    """Return the names that occur, or else how many numbered symbols there must be."""
    values = observations.ravel() if observations.dtype == object else np.unique(observations)
    seen = {x for x in values.tolist() if x is not None and x == x and x not in unknown}
    if texts := {x for x in seen if isinstance(x, str)}:
        _require_one_kind(values, unknown)
        levels = next((x.levels for x in values.tolist() if isinstance(x, Level)), ())
        names = [x for x in levels if x not in unknown] + sorted(map(str, texts - set(levels)))
        if ignore_case:
            missing = {x.upper() for x in unknown}
            names = [x for x in dict.fromkeys(map(str.upper, names)) if x not in missing]
            return names if levels else sorted(names)
        for name in names if ignore_case is None and not levels else ():
            if twin := next(
                (x for x in (name.lower(), name.upper()) if x != name and x in texts), None
            ):
                raise ValueError(
                    f"{name!r} and {twin!r} differ only in case; pass hmm.Categorical.family("
                    "ignore_case=True) if they are one symbol, or ignore_case=False if they are two"
                )
        return names
    size = int(max(filter(math.isfinite, seen), default=0)) + 1
    if size > max(10_000, 1000 * len(seen)):
        raise ValueError(
            f"{len(seen)} symbols have codes up to {size - 1}, and each code below that would be a "
            "symbol too; renumber them from 0, as np.unique(x, return_inverse=True) does, or pass "
            f"hmm.Categorical.family(alphabet={size}) if there are so many"
        )
    return max(size, 1)


def _require_one_kind(values: np.ndarray, unknown: tuple[str, ...]) -> None:
    """Refuse a mix of numbers and names, since a number would be read as a symbol's index."""
    seen = set(values.ravel().tolist()) - set(unknown) if values.dtype == object else set()
    numbers = [x for x in seen if not isinstance(x, str | None) and x == x]
    if numbers and (name := next((x for x in seen if isinstance(x, str)), None)) is not None:
        raise ValueError(
            f"the symbols mix numbers, such as {numbers[0]!r}, with names, such as {name!r}; "
            "make them all strings, or give a number to each name"
        )
