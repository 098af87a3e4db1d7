"""How an HMM moves between states: by a fixed table, under inputs, or after stays of set lengths.

`dynamics(model)` picks the class, and no other module asks which kind a model is.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqjax.chain import Chain
from seqjax.chain.transitions.pattern import Pattern
from seqjax.hmm import long_run
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.basis import Basis
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import NAMED, REACH, Range, Slopes
from seqjax.hmm.unfolding import Scores, legal_edges
from seqjax.optimize import newton
from seqjax.runtime.arrays import as_array, is_known
from seqjax.runtime.compiling import tiers
from seqjax.semirings.logspace import or_zero, where
from seqjax.structures import SemiMarkov

_SHARES = NAMED["log simplex"].but(axes=())
_SLOPES = Slopes(state_axes=(0, 1), of="log_transition", on_shares=True)
_RANGES: dict[str, Range] = {
    "log_initial": _SHARES,
    "log_transition": _SHARES.but(state_axes=(0, 1)),
    "input_weights": _SLOPES,
    "log_durations": _SHARES,
}


@dataclass(frozen=True)
class Dynamics:
    """A model's initial distribution and transition, when it has no inputs and no durations."""

    model: Any

    @property
    def size(self) -> int:
        """K."""
        return self.model.num_states

    def shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        """Return the shape that each of its fields must have, for so many states."""
        return {"log_initial": (size,), "log_transition": (size, size)}

    @property
    def ranges(self) -> dict[str, Range]:
        """The range of each of its fields."""
        return {name: _RANGES[name] for name in self.shapes(self.size)}

    def rounding(self) -> Array | float:
        """Return how far rounding its parameters can move a step's score, if unusually far."""
        return 0.0

    @property
    def num_inputs(self) -> int | None:
        """How many inputs each step has, if it takes any."""
        return None

    @property
    def num_parameters(self) -> int:
        """How many of its numbers are free."""
        return sum(_RANGES[name].size(shape) for name, shape in self.shapes(self.size).items())

    @property
    def implied(self) -> dict[str, np.ndarray]:
        """The entries that this kind of model fixes, which are no parameters."""
        return {}

    @property
    def num_chain_states(self) -> int:
        """How many labels the model's chain has."""
        return self.size

    @property
    def chain_work(self) -> int:
        """The work at one position of that chain."""
        return tiers.chain_work(self.size)

    @property
    def mean_stays(self) -> Float[np.ndarray, " states"] | float:
        """The expected number of steps from one transition to the next."""
        return 1.0

    def require_no_inputs(self, remedy: str) -> None:
        """Refuse a model whose transitions depend on inputs."""

    def require_no_durations(self, remedy: str) -> None:
        """Refuse a model with explicit durations."""

    def at_zero_inputs(self) -> Any:
        """Return the model that takes no inputs, and is this one for inputs of zero."""
        return self.model._replace(input_weights=None)

    def at_inputs(self, inputs: Any) -> Any:
        """Return the model that takes no inputs, and is this one while they keep one value."""
        if inputs is not None:
            raise ValueError("got inputs, but this model's transitions do not depend on any")
        return self.model

    def from_stationary(self) -> Any:
        """Return the model whose sequences start from the stationary distribution."""
        remedy = 'it has no one stationary start, so leave out "stationary"'
        self.require_no_inputs(remedy)
        self.require_no_durations(remedy)
        return self.model._replace(log_initial=long_run.log_start(self.model.log_transition))

    # Inference.

    def transitions(self, inputs: Float[Array, "*steps inputs"] | None) -> Array | None:
        """Return the log transition into each step, or None if it is the same for all."""
        return None

    def scores(self, unary: Array, transitions: Array | None, mask: Any) -> Scores:
        """Put the steps' log densities and `transitions` together."""
        edges = self.model.log_transition if transitions is None else transitions[..., 1:, :, :]
        return Chain(unary, edges, self.model.log_initial, mask=mask)

    def sparse_edges(self) -> Pattern | None:
        """Return the legal edges, if they are so few that a list of them is quicker to run."""
        return legal_edges(self.model.log_transition)

    # Fitting.

    def first_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Return the counts to start the transition from, given those of neighbouring steps."""
        return pairs

    def expand(
        self, pairs: Array, inputs: Any, frozen: Frozen, basis: Basis | None
    ) -> newton.Quadratic | None:
        """Expand the log-likelihood of each step's expected pairs, unless counting will do."""
        return None

    def ascend(self, found: Any, prior: Prior, frozen: Frozen, basis: Basis | None) -> Any:
        """Return the model after a Newton step on what `expand` found."""
        return self.model

    def maximize(
        self, starts: Array, pairs: Array, stays: Any, prior: Prior, frozen: Frozen
    ) -> Any:
        """Return the model whose dynamics best explain these counts."""
        tables = {"log_initial": starts, "log_transition": pairs, "log_durations": stays}
        estimates = {
            name: simplex.estimate(tables[name], x, getattr(self.model, name), frozen.get(name))
            for name, x in self._concentrations(prior).items()
        }
        return self.model._replace(**estimates)

    def ascend_stationary(
        self, starts: Array, pairs: Array, prior: Prior, frozen: Frozen, length: Any
    ) -> Any:
        """Return the model after a step uphill, if its sequences have a stationary start."""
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
        return sum(simplex.log_prior(x, getattr(self.model, name)) for name, x in pairs)  # type: ignore[return-value]

    def moved(self, step: Any, frozen: Frozen, basis: Basis | None = None) -> Any:
        """Return the model with valid dynamics for any real `step`, which is laid out like it."""
        tables = {
            name: allowed.stepped(getattr(self.model, name), getattr(step, name), frozen.get(name))
            for name, allowed in self.ranges.items()
        }
        return self.model._replace(**tables)

    def permuted(self, order: Int[np.ndarray, " states"]) -> Any:
        """Return the model whose dynamics have this one's state `order[k]` as their state k."""
        convert: Any = np.asarray if is_known(self.model, order) else jnp.asarray
        tables = {
            n: x.permuted(convert(getattr(self.model, n)), order) for n, x in self.ranges.items()
        }
        return self.model._replace(**tables)

    def _concentrations(self, prior: Prior) -> dict[str, Array]:
        if prior.sticky.shape not in ((), (self.size,)):
            raise ValueError(
                f"prior.sticky has shape {prior.sticky.shape}; pass a number, or one for each state"
            )
        sticky = jnp.diag(jnp.broadcast_to(prior.sticky, (self.size,)))
        transition = 1 + simplex.extra_counts(prior.transition, sticky) + sticky
        return {"log_initial": prior.initial, "log_transition": transition}


class _InputDriven(Dynamics):
    def shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        last = np.shape(self.model.input_weights)[-1:]
        return super().shapes(size) | {"input_weights": (size, size, *last)}

    @property
    def num_inputs(self) -> int:
        return np.shape(self.model.input_weights)[-1]

    def rounding(self) -> Array:
        """The log odds at inputs of 0 cancel against the slopes' terms, however large both are."""
        logs = self.model.log_transition
        return 4 * jnp.finfo(logs.dtype).eps * abs(or_zero(logs)).max()

    def require_no_inputs(self, remedy: str) -> None:
        raise ValueError(f"this model's transitions depend on inputs; {remedy}")

    def transitions(self, inputs: Any) -> Array:
        pushes = jnp.einsum(
            "ijf,...f->...ij", self.model.input_weights, inputs, precision="highest"
        )
        base = jnp.broadcast_to(self.model.log_transition, pushes.shape)
        return simplex.normalised(base + pushes, base)

    def at_inputs(self, inputs: Any) -> Any:
        if inputs is None:
            self.require_no_inputs("pass one value of them, as inputs=...")
        inputs = as_array(inputs).reshape(-1) * 1.0
        if len(inputs) != self.num_inputs:
            raise ValueError(
                f"got {len(inputs)} inputs; pass one value for each of {self.num_inputs}"
            )
        return self.at_zero_inputs()._replace(log_transition=self.transitions(inputs))

    def expand(
        self, pairs: Array, inputs: Any, frozen: Frozen, basis: Basis | None
    ) -> newton.Quadratic:
        def objective(step: newton.Step) -> Array:
            logs = dynamics(self._stepped(step, frozen, basis)).transitions(inputs[..., 1:, :])
            return (pairs * where(pairs > 0, logs, 0)).sum()

        like = jnp.zeros((self.size, 1, self.size * (1 + self.num_inputs)), pairs.dtype)
        return newton.expand(objective, like, pairs.reshape(-1, self.size, self.size).sum((0, 2)))

    def ascend(self, found: Any, prior: Prior, frozen: Frozen, basis: Basis | None) -> Any:
        found = found.plus(
            lambda step: dynamics(self._stepped(step, frozen, basis)).log_prior(prior)
        )
        shape = self.model.input_weights.shape
        # Only differences within a row matter, so the weights are those against its reference.
        reference = _SLOPES.reference(self.model.log_transition > -np.inf)
        staying = jnp.broadcast_to(jnp.eye(self.size, dtype=bool)[reference][..., None], shape)
        intercepts = frozen.get("log_transition", np.zeros(shape[:2], bool))
        held = jnp.concatenate([intercepts[..., None], frozen.get("input_weights", staying)], -1)
        reach = np.full(found.gradient.shape[-1], REACH)
        return self._stepped(
            newton.step(found, reach, held.reshape(self.size, 1, -1)), frozen, basis
        )

    def maximize(
        self, starts: Array, pairs: Array, stays: Any, prior: Prior, frozen: Frozen
    ) -> Any:
        new = super().maximize(starts, pairs, stays, prior, frozen)
        return new._replace(log_transition=self.model.log_transition)

    def moved(self, step: Any, frozen: Frozen, basis: Basis | None = None) -> Any:
        if basis is not None:
            slopes = basis.slopes(step.input_weights)
            intercepts = step.log_transition + basis.shift(slopes)
            step = step._replace(log_transition=intercepts, input_weights=slopes)
        return super().moved(step, frozen)

    def _stepped(self, step: newton.Step, frozen: Frozen, basis: Basis | None) -> Any:
        terms = step.reshape(self.size, self.size, -1)
        own = {"log_transition": terms[..., 0], "input_weights": terms[..., 1:]}
        laid_out = self.model._replace(log_initial=0, **own)
        return self.moved(laid_out, frozen, basis)._replace(log_initial=self.model.log_initial)


class _WithDurations(Dynamics):
    def shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        last = np.shape(self.model.log_durations)[-1:]
        return super().shapes(size) | {"log_durations": (size, *last)}

    @property
    def implied(self) -> dict[str, np.ndarray]:
        never_repeats = np.isneginf(np.diag(self.model.log_transition)).all()
        return {"log_transition": np.eye(self.size, dtype=bool) & never_repeats}

    @property
    def num_chain_states(self) -> int:
        return np.size(self.model.log_durations)

    @property
    def chain_work(self) -> int:
        return tiers.chain_work(self.num_chain_states, 2 * (self.num_chain_states + self.size**2))

    @property
    def mean_stays(self) -> Float[np.ndarray, " states"]:
        probs = simplex.to_probs(self.model.log_durations)
        return (probs * np.arange(1, probs.shape[1] + 1, dtype=probs.dtype)[None]).sum(1)

    def require_no_durations(self, remedy: str) -> None:
        raise ValueError(f"this model has explicit durations; {remedy}")

    def scores(self, unary: Array, transitions: Array | None, mask: Any) -> Scores:
        return SemiMarkov(super().scores(unary, None, mask), self.model.log_durations.T)  # type: ignore[arg-type]

    def sparse_edges(self) -> None:
        return None  # the unfolded chain has its own list

    def first_pairs(self, pairs: np.ndarray) -> np.ndarray:
        # A stay then ends only with a change of state.
        return pairs * (1 - np.eye(self.size)) if self.size > 1 else pairs

    def _concentrations(self, prior: Prior) -> dict[str, Array]:
        return super()._concentrations(prior) | {"log_durations": prior.durations}


def dynamics(model: Any) -> Dynamics:
    """Return the dynamics of an `HMM`."""
    if model.input_weights is None:
        return Dynamics(model) if model.log_durations is None else _WithDurations(model)
    if model.log_durations is not None:
        raise ValueError("the model has both input_weights and durations; use one of the two")
    return _InputDriven(model)
