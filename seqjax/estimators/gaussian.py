"""The estimators for real numbers."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from seqjax import hmm
from seqjax.estimators.base import Estimator, centres
from seqjax.estimators.priors import ShrunkGaussian
from seqjax.estimators.reading import Table
from seqjax.storage.pickles import pickled_as

_KINDS = "spherical", "diag", "full", "tied"


@pickled_as("estimators.GaussianHMM")
@dataclass(eq=False, repr=False)
class GaussianHMM(Estimator):
    """One Gaussian for each state, with `means_` of `[K, D]`.

    Reading `covars_` gives `[K, D, D]`. Set it in that shape, or in that of its `covariance_type`:
    `[K]` for "spherical", `[K, D]` for "diag", and `[D, D]` for "tied".

    >>> GaussianHMM().fit([[1.0], [np.nan], [3.0]]).means_.round(4).tolist()
    [[2.0]]
    """

    n_components: int = 1
    covariance_type: str = "diag"
    min_covar: float = 1e-3
    startprob_prior: Any = 1.0
    transmat_prior: Any = 1.0
    means_prior: Any = 0
    means_weight: Any = 0
    covars_prior: Any = 1e-2
    covars_weight: Any = 1
    algorithm: str = "viterbi"
    random_state: Any = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "stmc"
    init_params: str = "stmc"
    implementation: str = "log"

    _letters: ClassVar = {"m": "means_", "c": "covars_"}

    @property
    def covars_(self) -> np.ndarray:
        """A full covariance matrix for each state."""
        kind, held = _kind(self), self._covars_
        if kind in ("full", "tied"):
            return held if kind == "full" else np.tile(held, (self.n_components, 1, 1))
        size = np.shape(self.means_)[-1] if hasattr(self, "means_") else held[0].size
        return held.reshape(len(held), -1, 1) * np.eye(size)

    @covars_.setter
    def covars_(self, covars: Any) -> None:
        kind, given = _kind(self), np.array(covars, float)
        if kind == "spherical" and given.size == self.n_components:
            given = given.ravel()
        if given.ndim == 3 and kind != "full":
            own = given[0] if kind == "tied" else given.diagonal(0, 1, 2).copy()
            if not np.allclose(
                given, own if kind == "tied" else own[..., None] * np.eye(own.shape[1]), atol=0
            ):
                raise ValueError(f"covars_ holds matrices that are not of the type {kind!r}")
            given = own
        if kind == "spherical" and given.ndim == 2 and not len(given) % self.n_components:
            # After a fit, hmmlearn holds a copy of the variance for each column.
            given = given.reshape(self.n_components, -1)
        if kind == "spherical" and given.ndim == 2 and np.allclose(given, given[:, :1], atol=0):
            given = given[:, 0]
        axes = {"spherical": "K", "diag": "KD", "tied": "DD", "full": "KDD"}[kind]
        if given.ndim != len(axes):
            raise ValueError(f"covars_ has shape {given.shape}; {kind!r} needs ({', '.join(axes)})")
        self._covars_ = given

    def _emission(self) -> hmm.Emission:
        families = hmm.SphericalGaussian, hmm.DiagonalGaussian, hmm.Gaussian, hmm.TiedGaussian
        return families[_KINDS.index(_kind(self))](np.asarray(self.means_, float), self._covars_)

    def _guess(self, X: Table, wanted: set[str], rng: np.random.RandomState) -> dict[str, Any]:
        self.n_features, size = X.shape[1], self.n_components
        means = centres(X, size, rng)[0] if "means_" in wanted else None
        return {"means_": means, "covars_": _first_covars(self, X, (size,))}

    def _learner(self) -> tuple[hmm.Emission, dict[str, str], Any]:
        kind, means, full = _kind(self), np.asarray(self.means_, float), self.covars_
        is_full, parts = kind in ("full", "tied"), len(means) if kind == "tied" else 1
        plain = (
            hmm.Gaussian(means, full)
            if is_full
            else hmm.DiagonalGaussian(means, full.diagonal(0, 1, 2))
        )
        extra = np.maximum(np.subtract(self.covars_weight, means.shape[1] if is_full else 1), 0)
        terms = np.divide(self.covars_prior, parts), extra / parts
        fields = {"m": "means", "c": "covariances" if is_full else "variances"}
        return _shrunk(kind, plain, self.means_prior, self.means_weight, *terms), fields, 1.0

    def _learnt(self, learner: ShrunkGaussian) -> dict[str, Any]:
        return {"means_": learner.base.means, "covars_": _compact(learner)}


@pickled_as("estimators.GMMHMM")
@dataclass(eq=False, repr=False)
class GMMHMM(Estimator):
    """`n_mix` Gaussians for each state, with `weights_` of `[K, M]` and `means_` of `[K, M, D]`.

    `covars_` is `[K, M]` for "spherical", `[K, M, D]` for "diag", `[K, M, D, D]` for "full", and
    `[K, D, D]` for "tied".

    >>> GMMHMM(n_mix=2).fit([[0.0], [1.0], [8.0], [9.0]]).weights_.round(2).tolist()
    [[0.5, 0.5]]
    """

    n_components: int = 1
    n_mix: int = 1
    min_covar: float = 1e-3
    startprob_prior: Any = 1.0
    transmat_prior: Any = 1.0
    weights_prior: Any = 1.0
    means_prior: Any = 0.0
    means_weight: Any = 0.0
    covars_prior: Any = None
    covars_weight: Any = None
    algorithm: str = "viterbi"
    covariance_type: str = "diag"
    random_state: Any = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "stmcw"
    init_params: str = "stmcw"
    implementation: str = "log"

    _letters: ClassVar = {"w": "weights_", "m": "means_", "c": "covars_"}

    def _emission(self) -> hmm.GaussianMixture:
        weights, means, covars = (
            np.asarray(getattr(self, x), float) for x in self._letters.values()
        )
        kind = _kind(self)
        if means.ndim != 3 or covars.ndim != {"spherical": 2, "full": 4}.get(kind, 3):
            raise ValueError(
                f"means_ of shape {means.shape} and covars_ of {covars.shape} do not suit {kind!r}"
            )
        for axis in _pooled(kind, 2):
            covars = np.expand_dims(covars, axis).repeat(means.shape[axis], axis)
        return hmm.GaussianMixture(weights, means, covars)

    def _guess(self, X: Table, wanted: set[str], rng: np.random.RandomState) -> dict[str, Any]:
        self.n_features, shape = X.shape[1], (self.n_components, self.n_mix)
        found = {
            "weights_": np.full(shape, 1 / self.n_mix),
            "covars_": _first_covars(self, X, shape),
        }
        if "means_" in wanted:
            states = centres(X, self.n_components, rng)[1]
            groups = (X[states == k] if k in states else X for k in range(self.n_components))
            found["means_"] = np.stack([centres(rows, self.n_mix, rng)[0] for rows in groups])
        return found

    def _learner(self) -> tuple[hmm.Emission, dict[str, str], Any]:
        plain, kind = self._emission(), _kind(self)
        (_, mix, size), prior, weight = plain.means.shape, self.covars_prior, self.covars_weight
        if kind in ("full", "tied"):
            parts = mix if kind == "tied" else 1
            degrees = np.asarray(0 if weight is None else np.add(weight, parts + size + 1))
            terms = [
                np.asarray(0 if prior is None else prior) / parts,
                degrees[..., None, None] / parts,
            ]
            terms = [x[..., None, :, :] if kind == "tied" and x.ndim else x for x in terms]
        else:  # `covars_prior` and `covars_weight` are then an inverse gamma's shape and scale
            parts = size if kind == "spherical" else 1
            extra = np.asarray(0 if prior is None else 1 + 2 * np.add(prior, 1) / parts)
            terms = [2 * np.asarray(0 if weight is None else weight) / parts, extra]
            terms = [x[..., None] if kind == "spherical" else x for x in terms]
        pull = np.asarray(self.means_weight)[..., None]
        fields = {"w": "weights", "m": "means", "c": "covariances"}
        return _shrunk(kind, plain, self.means_prior, pull, *terms), fields, self.weights_prior

    def _learnt(self, learner: ShrunkGaussian) -> dict[str, Any]:
        plain = learner.base
        return {"weights_": plain.weights, "means_": plain.means, "covars_": _compact(learner)}

    def _num_parameters(self) -> int:
        weights, means, covars = (np.asarray(getattr(self, x)) for x in self._letters.values())
        spreads = (
            np.tril(np.ones_like(covars)).sum() if _kind(self) in ("full", "tied") else covars.size
        )
        return int(weights.size - len(weights) + means.size + spreads)


def _kind(estimator: Any) -> str:
    if estimator.covariance_type not in _KINDS:
        raise ValueError(f"covariance_type is {estimator.covariance_type!r}; choose from {_KINDS}")
    return estimator.covariance_type


def _pooled(kind: str, leading: int) -> tuple[int, ...]:
    """Return the axes that share one covariance. `leading` counts the state and mixture axes."""
    return {"tied": (leading - 1,), "spherical": (leading,)}.get(kind, ())


def _first_covars(estimator: Any, X: Table, leading: tuple[int, ...]) -> np.ndarray:
    gaps = (np.ma.masked_invalid(X) - np.ma.masked_invalid(X).mean(0)).filled(0)
    whole = gaps.T @ gaps / max(len(X) - 1, 1) + estimator.min_covar * np.eye(X.shape[1])
    kind = _kind(estimator)
    one = np.asarray(
        {"spherical": whole.diagonal().mean(), "diag": whole.diagonal()}.get(kind, whole)
    )
    return np.zeros((*leading[: len(leading) - (kind == "tied")], *one.shape)) + one


def _shrunk(
    kind: str, plain: Any, center: Any, pull: Any, scatter: Any, extra: Any
) -> ShrunkGaussian:
    means, spreads = (np.zeros(leaf.shape) for leaf in jax.tree.leaves(plain)[-2:])
    pooled = _pooled(kind, means.ndim - 1)
    return ShrunkGaussian(
        plain, means + center, means + pull, spreads + scatter, spreads + extra, pooled
    )


def _compact(learner: ShrunkGaussian) -> np.ndarray:
    return jax.tree.leaves(learner.base)[-1].mean(learner.pooled)
