"""Linear regression on inputs, and with it autoregression."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import normal, spread
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Moments,
    Observations,
    PerState,
    States,
    require_shapes,
)
from seqjax.hmm.emissions.gaussians import Gaussian, Statistics
from seqjax.hmm.parameters.basis import Basis
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import Slopes, parameter

_SLOPES = Slopes(axes=("outputs", "covariates"), of="biases")


@storage.register("hmm.Regression")
@dataclass(frozen=True, eq=False)
class Regression(Emission):
    """y ~ N(weights · x + biases, covariances). Each step holds the D outputs, then the F inputs.

    The inputs have no distribution, so a step that lacks one counts as missing.

    Attributes:
        weights: `[K, D, F]`.
        biases: `[K, D]`.
        covariances: `[K, D, D]`.
        lags: How many past steps' outputs come first among the inputs, as `lagged` arranges them.
        center: `[F]`, typical inputs. It changes no density, but keeps the fit accurate when the
            inputs are far from zero.

    >>> doubling = Regression([[[2.0]]], [[0.0]], [[[1.0]]], lags=1)
    >>> doubling.observation_shape
    (2,)
    """

    weights: Float[Any, "states outputs inputs"] = parameter(_SLOPES)
    biases: Float[Any, "states outputs"] = parameter("real")
    covariances: Float[Any, "states outputs outputs"] = parameter("covariance")
    lags: int = field(default=0, kw_only=True, metadata={"static": True})
    center: Any = parameter("constant", per_state=False, default=None, kw_only=True)

    _own_priors = frozenset({"covariance"})
    _step_ranks = (1,)

    @classmethod
    def blank(
        cls,
        num_states: int,
        observations: np.ndarray,
        *,
        num_outputs: int | None = None,
        lags: int = 0,
    ) -> Self:
        """Return a placeholder, with `num_outputs` outputs: by default 1, or as `lags` implies."""
        columns = observations.reshape(len(observations), -1)
        size = num_outputs or (columns.shape[1] // (lags + 1) if lags else 1)
        if not 0 < size < columns.shape[1]:
            raise ValueError(
                f"a step has {columns.shape[1]} columns, which leaves none for inputs; put the "
                "inputs after the outputs, or use hmm.lagged(series, lags)"
            )
        noise, inputs = Gaussian.blank(num_states, columns[:, :size]), columns[:, size:]
        weights = np.zeros((num_states, size, inputs.shape[1]))
        return cls(
            weights, noise.means, noise.covariances, lags=lags, center=spread.pooled(inputs)[0]
        )

    def log_density(self, observations: Observations) -> PerState:
        return normal.log_density(self._normals(*self._split(observations)))

    def cdf(self, observations: Observations) -> Float[Array, "time states outputs"]:
        y, deviations = self._split(observations)[0].T, normal.deviations(self.covariances)
        return stats.norm.cdf(y[:, None], self._means(observations), deviations[None])

    def statistics(
        self, observations: Observations, weights: PerState, basis: Basis | None = None
    ) -> Statistics:
        """Collect moments of the inputs in a `basis`, which is by default about the `center`."""
        basis = basis or self._basis
        y, x = self._split(observations)
        white = normal.dot(basis.whitener, x - basis.center[:, None])
        terms = jnp.concatenate([jnp.ones_like(y[:1]), white])
        found = normal.moments(self._normals(y, x), terms, weights.T)
        return found, spread.Scale.of(y.T, weights)

    def maximize(
        self, statistics: Statistics, prior: Prior, frozen: Frozen, basis: Basis | None = None
    ) -> Self:
        (found, scale), basis, held = statistics, basis or self._basis, None
        if "biases" in frozen:  # a bias is the value at 0, so the moments must be about 0 too
            center = normal.dot(basis.whitener, basis.center)
            back = jnp.eye(len(center) + 1, dtype=center.dtype).at[1:, 0].set(center)[None]
            xx = normal.dot(normal.dot(back, found.xx), back.mT)
            found = found._replace(xx=xx, rx=normal.dot(found.rx, back.mT))
            basis = basis._replace(center=0 * center)
        if frozen.keys() & {"biases", "weights"}:
            biases = frozen.get("biases", jnp.zeros(self.biases.shape, bool))
            slopes = frozen.get("weights", jnp.zeros(self.weights.shape, bool))
            held = jnp.concatenate([biases[..., None], slopes], axis=-1)
        ridge = None if prior.coefficients is None else self._ridge(prior, basis)
        changes = jax.vmap(normal.correction)(found, self.covariances, held, ridge)
        slopes = basis.slopes(changes[..., 1:])
        return replace(
            self,
            weights=self.weights + slopes,
            biases=self.biases + (changes[..., 0] + basis.shift(slopes)),
            covariances=normal.covariances(found, changes, scale, prior, self.covariances),
        )

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        slopes = new.weights - self.weights
        at_centre = new.biases - self.biases + normal.dot(slopes, self._center)
        changes = jnp.concatenate([at_centre[..., None], slopes], axis=-1)
        return jax.vmap(normal.carried)(statistics[0], changes), statistics[1]

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        if self.num_given:
            raise ValueError("this Regression has inputs; draw with hmm.sample(..., given=inputs)")
        return self.simulate(key, states, jnp.zeros((len(states), 0)), None)

    @property
    def num_given(self) -> int:
        return self.weights.shape[2] - self.lags * self.weights.shape[1]

    def simulate(
        self, key: PRNGKeyArray, states: States, given: Array, previous: Array | None
    ) -> Observations:
        slopes, kept = jnp.asarray(self.weights), self.lags * self.weights.shape[1]
        rests = Gaussian(self.biases, self.covariances).sample(key, states)

        def step(past: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            state, rest, inputs = now
            x = jnp.concatenate([past, inputs.astype(past.dtype)])
            row = jnp.concatenate([normal.dot(slopes[state], x) + rest, x])
            return row[:kept], row

        past = jnp.zeros(kept) if previous is None else previous[:kept]
        return lax.scan(step, past.astype(rests.dtype), (states, rests, given))[1]

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (sum(self.weights.shape[1:]),)

    def missing(self, observations: Observations) -> Bool[Array, " time"]:
        y, x = self._split(observations)
        return jnp.isnan(y).all(0) | jnp.isnan(x).any(0)

    def check(self) -> None:
        center = {} if self.center is None else {"center": "F"}
        require_shapes(self, weights="KDF", biases="KD", covariances="KDD", **center)
        if self.lags < 0 or self.num_given < 0:
            raise ValueError(
                f"Regression.weights has shape {self.weights.shape}, which does not fit "
                f"lags={self.lags}; expected at least lags × D inputs"
            )
        super().check()

    def log_prior(self, prior: Prior) -> Array:
        slopes = _SLOPES.log_prior(self.weights, np.ones(self.biases.shape, bool), prior)
        return normal.log_prior(self.covariances, prior) + slopes

    def _ridge(self, prior: Prior, basis: Basis) -> tuple[Array, Array]:
        """Return the prior's curvature and slope along each state's correction."""
        scaled = jnp.pad(basis.whitener, ((1, 0), (0, 0))) / prior.coefficients
        curvatures = jnp.stack([normal.dot(scaled, scaled.T)] * self.num_states)
        return curvatures, -normal.dot(self.weights / prior.coefficients, scaled.T[None])

    def rounding(self) -> Array:
        sizes = abs(self.biases) + normal.dot(abs(self.weights), abs(self._center))
        # Each step's prediction is rounded too, which moves its density to first order.
        blur = jnp.finfo(sizes.dtype).eps * sizes / normal.deviations(self.covariances)
        return normal.rounding(self.covariances, 4 * sizes) + blur.max()

    def _normals(self, y: Array, x: Array) -> normal.Normals:
        def residuals(line: tuple[Array, Array], rows: Any) -> Array:
            return self._residuals(*line, *(jnp.asarray(each)[:, rows] for each in (y, x)))

        lines = self.weights, self.biases
        return normal.Normals(residuals, lines, self.covariances, jnp.isnan(y))

    def _residuals(
        self, slopes: Array, biases: Array, y: Array, x: Array
    ) -> Float[Array, "dims time"]:
        """Compute residuals about the centre, so that rounding does not grow with the level."""
        center = self._center[:, None]
        return (y - _predict(slopes, biases, center)) - normal.dot(slopes, x - center)

    def _means(self, observations: Observations) -> Float[Array, "time states outputs"]:
        each = jax.vmap(_predict, (0, 0, None))(
            self.weights, self.biases, self._split(observations)[1]
        )
        return jnp.moveaxis(each, -1, 0)

    def _redrawn(self, key: PRNGKeyArray, states: States, like: Observations) -> Observations:
        """Draw from the first step that has all its lags. A missing covariate takes `center`."""
        size, kept = self._num_outputs, self.lags * self._num_outputs
        first = jnp.argmin(jnp.isnan(like[:, size : size + kept]).any(1))
        x = jnp.roll(
            jnp.where(jnp.isnan(like[:, size:]), self._center[None], like[:, size:]), -first, 0
        )
        drawn = jnp.roll(self.simulate(key, jnp.roll(states, -first), x[:, kept:], x[0]), first, 0)
        return jnp.where(jnp.arange(len(like))[:, None] < first, like, drawn)

    def _units(self) -> dict[str, Array]:
        return {"biases": normal.deviations(self.covariances)}

    def _covariates(self, observations: Any) -> Float[Any, "time inputs"]:
        return observations[:, self.weights.shape[1] :]

    def _in_basis(self, step: Self, basis: Basis) -> Self:
        deviations = normal.deviations(self.covariances)
        slopes = basis.slopes(step.weights) * deviations.mean(0)[None, :, None]
        return replace(step, weights=slopes, biases=step.biases + basis.shift(slopes) / deviations)

    @property
    def _num_outputs(self) -> int:
        return self.weights.shape[1]

    @property
    def _basis(self) -> Basis:
        return Basis(self._center, jnp.eye(len(self._center), dtype=self._center.dtype))

    @property
    def _center(self) -> Float[Array, " inputs"]:
        zeros = jnp.zeros_like(self.weights[0, 0])
        return zeros if self.center is None else jnp.asarray(self.center)

    def _split(self, observations: Observations) -> tuple[Array, Array]:
        size = self.weights.shape[1]
        return observations[:, :size].T, observations[:, size:].T

    def _moments(self, row: Observations) -> Moments:
        return self._stacked(self._means(row[None])[0], normal.deviations(self.covariances) ** 2)


def _predict(
    slopes: Array, biases: Array, x: Float[Array, "inputs time"]
) -> Float[Array, "dims time"]:
    return normal.dot(slopes, x) + biases[:, None]
