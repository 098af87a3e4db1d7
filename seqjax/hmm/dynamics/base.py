"""The base class of dynamics: one transition table for all steps, and the first state."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax import pytrees
from seqjax.chain import Chain
from seqjax.chain.transitions.pattern import Pattern
from seqjax.hmm import long_run
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.dynamics.links import Bases, Link
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import NAMED, Range, Slopes
from seqjax.hmm.unfolding import Scores, legal_edges, split_scores
from seqjax.optimize import newton
from seqjax.runtime.arrays import as_array, is_known
from seqjax.runtime.compiling import tiers
from seqjax.semirings.logspace import or_zero, where

SHARES = NAMED["log simplex"].but(axes=())
MOVES = SHARES.but(state_axes=(0, 1))
_FIRST = Slopes(of="log_initial", on_shares=True)

Expansions = dict[str, newton.Quadratic]
"""What Newton's method needs for each part that counting cannot fit."""


@dataclass(frozen=True)
class Dynamics:
    """A model's first state, which may have covariates, and its table of transitions."""

    model: Any

    # Its fields.

    @property
    def size(self) -> int:
        """The number of states, K."""
        return self.model.num_states

    def shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        """Return the shape that each of its arrays must have, for `size` states."""
        slopes = {} if (count := self.num_initial_inputs) is None else {"initial_weights": (count,)}
        rows = {"log_initial": (), **slopes, **self._rows(size)}
        return {name: (size, *row) for name, row in rows.items()}

    def _rows(self, size: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of one state's part of each array that makes the transitions."""
        return {"log_transition": (size,)}

    @property
    def ranges(self) -> dict[str, Range]:
        """The range of each of its arrays."""
        known = {"log_initial": SHARES, "initial_weights": _FIRST, **self._ranges}
        return {n: x for n, x in known.items() if getattr(self.model, n.split(".")[0]) is not None}

    @property
    def _ranges(self) -> dict[str, Range]:
        return {"log_transition": MOVES}

    @property
    def links(self) -> list[Link]:
        """Its regressions on covariates: the first state's, and then the transitions'."""
        return [] if self.num_initial_inputs is None else [self._first]

    @property
    def _first(self) -> Link:
        return Link(self.model, "initial_weights", _FIRST, SHARES)

    def check(self) -> None:
        """Check whatever the shapes and the ranges do not cover."""
        if self.model.is_exact is not None:
            raise ValueError("only a model in continuous time has exact states")

    @property
    def num_parameters(self) -> int:
        """How many of its numbers are free."""
        leaves = pytrees.named_leaves(self.model)
        return sum(allowed.size(np.shape(leaves[name])) for name, allowed in self.ranges.items())

    @property
    def implied(self) -> dict[str, np.ndarray]:
        """Masks of the entries that this kind of model fixes, and that do not count as free."""
        return {}

    def permuted(self, order: Int[np.ndarray, " states"]) -> Any:
        """Return the model whose dynamics have this one's state `order[k]` as their state k."""
        convert: Any = np.asarray if is_known(self.model, order) else jnp.asarray
        own = self.ranges
        return pytrees.map_named(
            lambda name, x: own[name].permuted(convert(x), order) if name in own else x, self.model
        )

    # The data that it reads.

    @property
    def num_inputs(self) -> int | None:
        """How many inputs each step has, if it takes any."""
        return _width(self.model.input_weights)

    @property
    def num_initial_inputs(self) -> int | None:
        """How many covariates the first state has, if any."""
        return _width(self.model.initial_weights)

    @property
    def is_timed(self) -> bool:
        """Whether it reads each observation's time."""
        return False

    def require_no_inputs(self, remedy: str) -> None:
        """Refuse a model with covariates in its dynamics."""
        if self.num_inputs is not None:
            raise ValueError(f"this model's transitions depend on inputs; {remedy}")
        if self.num_initial_inputs is not None:
            raise ValueError(f"this model's first state depends on initial_inputs; {remedy}")

    def require_no_durations(self, remedy: str) -> None:
        """Refuse a model with explicit durations."""

    def at_inputs(self, inputs: Any) -> Any:
        """Return the model without inputs that equals this one when the inputs are constant."""
        if self.num_inputs is None and inputs is not None:
            raise ValueError("got inputs, but this model's transitions do not depend on any")
        if self.num_inputs is not None and inputs is None:
            self.require_no_inputs("pass one value of them, as inputs=...")
        return self.model if inputs is None else self._fixed(self.links[-1], inputs)

    def at_initial_inputs(self, covariates: Any) -> Any:
        """Return the model whose initial distribution is this one's at these covariates."""
        if (self.num_initial_inputs is None) != (covariates is None):
            raise ValueError(
                "pass one value of initial_inputs exactly when the model has initial_weights"
            )
        return self.model if covariates is None else self._fixed(self._first, covariates)

    def _fixed(self, link: Link, covariates: Any) -> Any:
        covariates = as_array(covariates).reshape(-1) * 1.0
        if len(covariates) != (count := _width(getattr(self.model, link.name))):
            raise ValueError(f"got {len(covariates)} inputs; pass one value for each of {count}")
        return self.model._replace(**{link.slopes.of: link.at(covariates), link.name: None})

    # What the parameters imply, in a model with no inputs.

    @property
    def allowed(self) -> Bool[np.ndarray, "source target"]:
        """Which transitions are not banned."""
        return np.asarray(self.model.log_transition) > -np.inf

    @property
    def moves(self) -> Float[np.ndarray, "source target"]:
        """The probabilities of one transition."""
        return simplex.to_probs(self.model.log_transition)

    @property
    def mean_stays(self) -> Float[np.ndarray, " states"] | float:
        """The expected time that one transition in `moves` takes, from each state."""
        return 1.0

    @property
    def log_durations(self) -> Float[Array, "states lengths"] | None:
        """The log probability of each length of stay, if those are explicit."""
        return None

    def over(self, interval: Any) -> Float[Array, "*interval source target"]:
        """Return P(state after `interval` | state now)."""
        self.require_no_durations("a state's future depends on how long it has lasted")
        steps = np.asarray(interval)
        if (steps % 1).any():
            raise ValueError(f"interval is {interval!r}, but this model moves in whole steps")
        moves = self.moves
        power: Any = (np if is_known(moves) else jnp).linalg.matrix_power
        each = [power(moves, int(count)) for count in steps.flat]
        return as_array(each).reshape(*steps.shape, *moves.shape)

    def from_stationary(self) -> Any:
        """Return the model whose sequences start from the stationary distribution."""
        remedy = 'it has no one stationary start, so leave out "stationary"'
        self.require_no_inputs(remedy)
        self.require_no_durations(remedy)
        logs = long_run.log_start(self.moves)
        return self.model._replace(log_initial=logs.astype(self.model.log_initial.dtype))

    # Inference.

    @property
    def num_chain_states(self) -> int:
        """How many labels the model's chain has."""
        return self.size

    @property
    def chain_work(self) -> int:
        """The work at one position of that chain."""
        return tiers.chain_work(self.size)

    def rounding(self) -> Array | float:
        """Return a bound on a step's score error from rounded parameters; 0 if it is ordinary."""
        return sum(link.rounding() for link in self.links)

    def log_initial(self, drivers: Drivers) -> Float[Array, "*steps states"]:
        """Return log P(first state) at each step, as if a sequence began there."""
        return self._first.at(drivers.initial_inputs)

    def started(self, unary: Array, drivers: Drivers) -> Array:
        """Add the initial scores to each sequence's first step, if they depend on covariates."""
        if drivers.first is None:
            return unary
        return unary + where(drivers.first[..., None], self.log_initial(drivers), 0)

    def transitions(self, drivers: Drivers) -> Array | None:
        """Return the log transition into each step, or None if it is the same for all."""
        return None

    def scores(self, unary: Array, transitions: Array | None, mask: Any) -> Scores:
        """Combine `unary`, as `started` returns it, with the transitions and the initial scores."""
        edges = self.model.log_transition if transitions is None else transitions[..., 1:, :, :]
        start = self.model.log_initial
        if self.num_initial_inputs is not None:
            start = (np if isinstance(start, np.ndarray) else jnp).zeros_like(start)
        return Chain(unary, edges, start, mask=mask)

    def sparse_edges(self) -> Pattern | None:
        """Return the legal edges, if they are so few that a list of them is quicker to run."""
        return legal_edges(self.model.log_transition)

    # Fitting.

    def guessed(self, pairs: np.ndarray, stays: np.ndarray, gap: float) -> Any:
        """Return a starting model from a guess's pair counts, its mean stays and a typical gap."""
        pairs = pairs * self.allowed
        logs = simplex.to_logs(pairs / pairs.sum(1, keepdims=True), "transition")
        return self.model._replace(log_transition=logs)

    def expand(
        self, expected: Scores, drivers: Drivers, frozen: Frozen, bases: Bases
    ) -> Expansions:
        """Return quadratic expansions of the expected log-likelihood, for Newton's method.

        There is one for each part whose M-step has no closed form.
        """
        if drivers.first is None:
            return {}
        firsts = where(drivers.first[..., None], split_scores(expected)[0].unary, 0)
        return {
            "initial_weights": self._first.expand(firsts, drivers.initial_inputs, frozen, bases)
        }

    def ascend(
        self, found: Expansions, starts: Array | None, prior: Prior, frozen: Frozen, bases: Bases
    ) -> Any:
        """Take a Newton step on the expansions from `expand`.

        `starts`, the expected counts of first states, is given only for a stationary start.
        """

        def more(model: Any) -> Array:
            moving = type(self)(model)
            if starts is None:
                return moving.log_prior(prior)
            logs = moving.from_stationary().log_initial
            counts = starts + simplex.extra_counts(prior.initial, starts)
            return moving.log_prior(prior) + (counts * or_zero(logs)).sum()

        model = self.model
        for number in range(len(self.links)):
            link = type(self)(model).links[number]
            model = link.ascend(found[link.name], more, frozen, bases)
        return model

    def maximize(
        self, starts: Array, pairs: Array, stays: Any, prior: Prior, frozen: Frozen
    ) -> Any:
        """Return the model whose tables best explain these counts."""
        tables = {"log_initial": starts, "log_transition": pairs, "log_durations": stays}
        linked = {link.slopes.of for link in self.links}
        estimates = {
            name: simplex.estimate(tables[name], x, getattr(self.model, name), frozen.get(name))
            for name, x in self._concentrations(prior).items()
            if name not in linked
        }
        return self.model._replace(**estimates)

    def ascend_stationary(
        self, starts: Array, pairs: Array, prior: Prior, frozen: Frozen, length: Any
    ) -> Any:
        """Improve the transition for a stationary start, where the M-step has no closed form."""
        old, held = self.model.log_transition, frozen.get("log_transition")
        extra = simplex.extra_counts(self._concentrations(prior)["log_transition"], pairs)
        starts += simplex.extra_counts(prior.initial, starts)
        counts = long_run.adjusted_pairs(
            old, starts, pairs + where(old > -np.inf, extra, 0), held, length
        )
        return self.model._replace(log_transition=simplex.estimate(counts, 1.0, old, held))

    def log_prior(self, prior: Prior) -> Float[Array, ""]:
        """Return the prior's log density at the dynamics, less its constant."""
        pairs = self._concentrations(prior).items()
        tables: Any = sum(simplex.log_prior(x, getattr(self.model, name)) for name, x in pairs)
        return sum((link.log_prior(prior) for link in self.links), tables)

    def moved(self, step: Any, frozen: Frozen, bases: Bases) -> Any:
        """Return the model with valid dynamics for any real `step`, which is laid out like it."""
        fields = {
            name: self.ranges[name].stepped(
                getattr(self.model, name), getattr(step, name), frozen.get(name)
            )
            for name in self.shapes(self.size)
        }
        for link in self.links:
            fields |= link.moved(step, frozen, bases)
        return self.model._replace(**fields)

    def _concentrations(self, prior: Prior) -> dict[str, Array]:
        if prior.sticky.shape not in ((), (self.size,)):
            raise ValueError(
                f"prior.sticky has shape {prior.sticky.shape}; pass a number, or one for each state"
            )
        sticky = jnp.diag(jnp.broadcast_to(prior.sticky, (self.size,)))
        transition = 1 + simplex.extra_counts(prior.transition, sticky) + sticky
        return {"log_initial": prior.initial, "log_transition": transition}


def _width(slopes: Any) -> int | None:
    return None if slopes is None else (1, *np.shape(slopes))[-1]
