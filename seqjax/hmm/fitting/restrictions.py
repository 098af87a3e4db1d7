"""Everything about how a fit may move a model, checked once and carried as one pytree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from seqjax import pytrees
from seqjax.batching import pooling
from seqjax.hmm import long_run
from seqjax.hmm.data.batching import PackedBatch
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import basis, parts
from seqjax.hmm.emissions.base import Emission, Frozen, overrides, within
from seqjax.hmm.emissions.covariates import WithCovariates
from seqjax.hmm.emissions.regression import Regression
from seqjax.hmm.fitting.frozen import Freeze, of_emission, resolve, resolve_shared, restore
from seqjax.hmm.model import HMM
from seqjax.hmm.prior import Prior, check_prior
from seqjax.runtime.arrays import is_known
from seqjax.runtime.compiling.users import is_library

_INPUTS = "input_weights"


@pytrees.register
@dataclass(frozen=True)
class Restrictions:
    """What a fit must keep to, and the coordinates that it moves in.

    Attributes:
        frozen: The entries that do not change.
        shared: The entries that are equal in all states.
        bases: A basis for each part that has covariates, and for the transition's inputs.
        by_newton: The parts whose own M-step, if they have one, cannot keep to the restrictions.
        stationary: Whether the initial distribution is the stationary one.
    """

    frozen: Frozen = field(default_factory=dict)
    shared: Frozen = field(default_factory=dict)
    bases: Mapping[str, basis.Basis] = field(default_factory=dict)
    by_newton: tuple[str, ...] = field(default=(), metadata={"static": True})
    stationary: bool = field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, model: HMM, frozen: Freeze = (), shared: Freeze = (), initial: Any = None) -> Self:
        """Check a fit's options."""
        if initial is not None and not long_run.is_stationary(initial):
            raise ValueError(
                'the model holds the first probabilities; initial can only be "stationary"'
            )
        held, tied = resolve(model, frozen), resolve_shared(model, shared)
        if initial and "log_initial" in held:
            raise ValueError("a stationary start follows the transition; freeze that, not initial")
        each = {name: part for name, (part, _) in parts.parts_of(model.emission).items()}
        if tied:
            _check_shared(model, tied)
        by_newton = [
            n for n, x in each.items() if _needs_newton(x, within(held, n), within(tied, n))
        ]
        return cls(held, tied, {}, tuple(by_newton), bool(initial))

    def whitened(self, model: HMM, blocks: Iterable[PackedBatch]) -> Self:
        """Add the bases that suit these data. They are read only if the model has any inputs."""
        each = {n: x for n, (x, _) in parts.parts_of(model.emission).items() if _has_covariates(x)}
        names = [*each, *[_INPUTS] * bool(dynamics(model).num_inputs)]
        triangles: dict[str, list[Any]] = {name: [] for name in names}
        for (observations, mask, inputs, _), *_ in blocks if names else ():
            own = parts.parts_of(model.emission, observations[mask])
            for name in names:
                x = inputs[mask] if name == _INPUTS else each[name]._covariates(own[name][1])  # type: ignore[index]
                triangles[name] = [basis.joined([*triangles[name], basis.triangle_of(x)])]
        bases, masks = {}, [*self.frozen.items(), *self.shared.items()]
        for name in names:
            everyone = [
                x for own in pooling.each([x.tolist() for x in triangles[name]]) for x in own
            ]
            slopes = name if name == _INPUTS else f"{name}.weights"
            intercepts = "log_transition" if name == _INPUTS else f"{name}.biases"
            bases[name] = basis.Basis.of(
                basis.joined(everyone),
                [mask for path, mask in masks if path.startswith(slopes)],
                centred=all(path != intercepts for path, _ in masks),
            )
        return replace(self, bases=bases)

    @property
    def options(self) -> dict[str, Any]:
        """What a checkpoint records."""
        return {
            "frozen": self.frozen,
            "shared": self.shared or None,
            "stationary": self.stationary or None,
        }

    @property
    def input_basis(self) -> basis.Basis | None:
        """The basis of the inputs to the transitions."""
        return self.bases.get(_INPUTS)

    def free(self, model: HMM, name: str) -> Bool[np.ndarray, "..."]:
        """Mark the entries of a field that a fit moves. Of those that are equal, one is marked."""
        free = ~np.broadcast_to(
            self.frozen.get(name, False), np.shape(pytrees.named_leaves(model)[name])
        )
        if name in self.shared:
            free[1:] &= ~self.shared[name][1:]
        if name.endswith(".center") or (self.stationary and name == "log_initial"):
            return np.zeros_like(free)
        return np.tril(free) if _is_symmetric(model, name) else free

    def num_parameters(self, model: HMM) -> int:
        """Count the parameters that are left free."""

        def count(free: np.ndarray, name: str) -> int:
            if (axis := share_axis(model, name)) == -1:
                return (free.sum(-1) - 1).clip(0).sum()
            return free.sum(axis).clip(max=free.shape[axis] - 1).sum() if axis else free.sum()

        implied = dynamics(model).implied
        lost = sum(
            count(Restrictions().free(model, name), name)
            - count(self.free(model, name) & ~implied.get(name, np.False_), name)
            for name in pytrees.named_leaves(model)
        )
        return int(dynamics(model).num_parameters + model.emission.num_parameters - lost)

    def start(self, model: HMM) -> HMM:
        """Return a starting model that keeps to the restrictions."""
        leaves = pytrees.named_leaves(model)
        for path, mask in self.shared.items():
            if (mask & (np.asarray(leaves[path]) != np.asarray(leaves[path])[:1])).any():
                raise ValueError(f"{path} is shared, but differs between states; start it equal")
        return self.followed(model)

    def followed(self, model: HMM) -> HMM:
        """Return the model with a stationary start, if that is required."""
        return dynamics(model).from_stationary() if self.stationary else model

    def applied(self, emission: Emission) -> Emission:
        """Return the emission whose M-step and `moved` keep to the restrictions."""

        def constrained(name: str, part: Emission) -> Emission:
            masks = within(self.frozen, name), within(self.shared, name)
            return parts.constrained(part, *masks, self.bases.get(name), name in self.by_newton)

        return parts.map_parts(constrained, emission)

    def moved(self, model: HMM, step: HMM) -> HMM:
        """Return a valid model for any real `step`, which is laid out like it."""
        emission = self.applied(model.emission).moved(step.emission, of_emission(self.frozen))
        new = dynamics(model).moved(step, self.frozen, self.input_basis)
        new = new._replace(emission=parts.unconstrained(emission))
        return self.followed(restore(new, model, self.frozen))


def prior_for(model: HMM, prior: Prior | None, dtype: Any = None) -> Prior:
    """Return a checked prior, and refuse one on an emission that would ignore it."""
    checked = check_prior(prior, dtype or jnp.result_type(float))
    if prior is None or not is_known(checked):
        return checked
    is_smoothing = all(
        np.array_equal(checked.emission, x) for x in (checked.initial, checked.transition)
    )
    if not (
        np.any(checked.covariance_weight) or (np.any(checked.emission != 1) and not is_smoothing)
    ):
        return checked
    families = [model.emission] * isinstance(model.emission, parts.ZeroInflated)
    families += [part for part, _ in parts.parts_of(model.emission).values()]
    families = [x.base if isinstance(x, WithCovariates) else x for x in families]
    if not any(overrides(x, "log_prior") for x in families):
        raise ValueError(
            f"{type(families[0]).__name__} has no prior, so the Prior's emission and covariance "
            "would be ignored; leave them out, or give the family a method log_prior(self, prior)"
        )
    return checked


def share_axis(model: HMM, name: str) -> int | None:
    """Return the axis along which a field holds shares of 1, which is -1, or slopes on them, -2."""
    if not name.startswith("emission."):
        return -2 if name == _INPUTS else -1
    redundant = model.emission._redundant().get(name.removeprefix("emission."))
    if not redundant or _is_symmetric(model, name):
        return None
    return -2 if ".weights." in name else -1


def _is_symmetric(model: HMM, name: str) -> bool:
    return "covariance" in name and name.removeprefix("emission.") in model.emission._redundant()


def _has_covariates(part: Emission) -> bool:
    return type(part) in (Regression, WithCovariates)  # a subclass may have its own M-step


def _needs_newton(part: Emission, frozen: Frozen, shared: Frozen) -> bool:
    if shared or not overrides(part, "statistics"):
        return True
    if is_library(type(part).maximize) or not frozen or not is_known(frozen):
        return False
    # A user's M-step need not read the masks. It is right if each state is all frozen or all free.
    leaves, size = pytrees.named_leaves(part), part.num_states
    if any(np.shape(leaf)[:1] != (size,) for leaf in leaves.values()):
        return False
    masks = (np.broadcast_to(frozen.get(n, False), np.shape(leaf)) for n, leaf in leaves.items())
    held = np.hstack([mask.reshape(size, -1) for mask in masks])
    return bool((held.any(1) != held.all(1)).any())


def _check_shared(model: HMM, shared: Frozen) -> None:
    parameters, redundant = model.emission._reaches(), model.emission._redundant()
    for name, mask in of_emission(shared).items():
        if name not in parameters or mask.shape[:1] != (model.num_states,):
            raise ValueError(
                f"cannot share {name}; share only fields whose first axis is the state, and use "
                "Gaussian for TiedGaussian"
            )
        if not any(
            f"emission.{name}".startswith(f"{part}.") for part in parts.parts_of(model.emission)
        ):
            raise ValueError(
                f"cannot share {name}; for that, write the model for hmm.fit_parameters"
            )
        if redundant.get(name) and not mask.all():
            raise ValueError(f"the entries of {name} depend on each other; share it whole")
