"""Regressions in the dynamics: of the first state, the transition or the intensities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.basis import Basis
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import REACH, Range, Slopes
from seqjax.optimize import newton
from seqjax.semirings.logspace import or_zero, where

Bases = Mapping[str, Basis]
"""The basis of some covariates, under the name of their slopes."""


@dataclass(frozen=True)
class Link:
    """A field of log probabilities or log intensities, and its slopes on some covariates.

    Newton's method fits the two together.

    Attributes:
        model: The model.
        name: The name of the field of slopes. That field is None in a model with no covariates.
        slopes: The range of the slopes, whose `of` names the field of logs.
        logs: The range of the field of logs.
    """

    model: Any
    name: str
    slopes: Slopes
    logs: Range

    def at(self, covariates: Float[Array, "*steps covariates"] | None) -> Array:
        """Return the logs at each step."""
        if covariates is None:
            return self._base
        pushes = jnp.tensordot(covariates, self._weights, (-1, -1), precision="highest")
        base = jnp.broadcast_to(self._base, pushes.shape)
        return simplex.normalised(base + pushes, base) if self.slopes.on_shares else base + pushes

    def rounding(self) -> Float[Array, ""]:
        """Bound the rounding error: large intercepts and slope terms can cancel each other."""
        return 4 * jnp.finfo(self._base.dtype).eps * abs(or_zero(self._base)).max()

    def log_prior(self, prior: Prior) -> Any:
        """Return the prior's log density at the slopes."""
        return self.slopes.log_prior(self._weights, self._base > -np.inf, prior)

    def moved(self, step: Any, frozen: Frozen, bases: Bases) -> dict[str, Array]:
        """Return both fields after a `step`, which is laid out like the model."""
        of = self.slopes.of
        return self._moved(getattr(step, of), getattr(step, self.name), frozen, bases)

    def expand(
        self, counts: Array, covariates: Any, frozen: Frozen, bases: Bases
    ) -> newton.Quadratic:
        """Expand the expected log-likelihood to second order, with one block for each row."""

        def objective(step: newton.Step) -> Array:
            logs = self._of(self._stepped(step, frozen, bases)).at(covariates)
            return (counts * where(counts > 0, logs, 0)).sum()

        size, rows = self._base.shape[-1], self._base.size // self._base.shape[-1]
        like = jnp.zeros((rows, 1, size * (1 + self._weights.shape[-1])), counts.dtype)
        return newton.expand(objective, like, counts.reshape(-1, rows, size).sum((0, 2)))

    def ascend(
        self, found: newton.Quadratic, more: Callable[[Any], Any], frozen: Frozen, bases: Bases
    ) -> Any:
        """Return the model after a Newton step. `more` is the rest of a model's objective."""
        found = found.plus(lambda step: more(self._stepped(step, frozen, bases)))
        shape, idle = self._weights.shape, self._base == -np.inf
        if self.slopes.on_shares:  # only differences within a row matter
            idle = jnp.eye(shape[-2], dtype=bool)[self.slopes.reference(~idle)]
        intercepts = frozen.get(self.slopes.of, np.zeros(shape[:-1], bool))
        slopes = frozen.get(self.name, jnp.broadcast_to(idle[..., None], shape))
        held = jnp.concatenate([intercepts[..., None], slopes], -1).reshape(found.gradient.shape)
        reach = np.full(found.gradient.shape[-1], REACH)
        return self._stepped(newton.step(found, reach, held), frozen, bases)

    @property
    def _base(self) -> Array:
        return getattr(self.model, self.slopes.of)

    @property
    def _weights(self) -> Array:
        own = getattr(self.model, self.name)
        return jnp.zeros((*self._base.shape, 0), self._base.dtype) if own is None else own

    def _of(self, model: Any) -> "Link":
        return Link(model, self.name, self.slopes, self.logs)

    def _stepped(self, step: newton.Step, frozen: Frozen, bases: Bases) -> Any:
        terms = step.reshape(*self._base.shape, -1)
        return self.model._replace(**self._moved(terms[..., 0], terms[..., 1:], frozen, bases))

    def _moved(self, intercepts: Array, slopes: Array, frozen: Frozen, bases: Bases) -> Any:
        if basis := bases.get(self.name):
            slopes = basis.slopes(slopes)
            intercepts += basis.shift(slopes)
        logs = self.logs.stepped(self._base, intercepts, frozen.get(self.slopes.of))
        has_slopes = getattr(self.model, self.name) is not None
        return {self.slopes.of: logs, self.name: self._weights + slopes if has_slopes else None}
