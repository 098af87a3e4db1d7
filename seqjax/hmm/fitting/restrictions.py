"""Everything about how a fit may move a model, checked once and carried as one pytree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from seqjax import pytrees
from seqjax.batching import pooling
from seqjax.hmm import long_run, precision
from seqjax.hmm.data.batching import PackedBatch
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import parts
from seqjax.hmm.emissions.base import Emission, Frozen, overrides, within
from seqjax.hmm.emissions.covariates import WithCovariates
from seqjax.hmm.emissions.regression import Regression
from seqjax.hmm.fitting.frozen import Freeze, of_emission, resolve, resolve_shared, restore
from seqjax.hmm.model import HMM, ranges_of
from seqjax.hmm.parameters import basis
from seqjax.hmm.parameters.prior import Prior, check_prior
from seqjax.hmm.parameters.ranges import Slopes
from seqjax.runtime.arrays import is_known
from seqjax.runtime.compiling.users import is_library


@pytrees.register
@dataclass(frozen=True)
class Restrictions:
    """What a fit must keep to, and the coordinates that it moves in.

    Attributes:
        frozen: The entries that do not change.
        shared: The entries that are equal in all states.
        bases: A basis for each part that has covariates, and for each field of slopes
            in the dynamics.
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
        return cls.of_masks(
            model, resolve(model, frozen), resolve_shared(model, shared), bool(initial)
        )

    @classmethod
    def of_masks(cls, model: HMM, held: Frozen, tied: Frozen, stationary: bool) -> Self:
        """Like `of`, for options that are already resolved to a mask for each field."""
        if stationary and "log_initial" in held:
            raise ValueError("a stationary start follows the transition; freeze that, not initial")
        each = {name: part for name, (part, _) in parts.parts_of(model.emission).items()}
        if tied:
            _check_shared(model, tied)
        by_newton = [
            n for n, x in each.items() if _needs_newton(x, within(held, n), within(tied, n))
        ]
        return cls(held, tied, {}, tuple(by_newton), stationary)

    def whitened(
        self,
        model: HMM,
        blocks: Iterable[PackedBatch],
        *,
        whole: bool = False,
        firsts: bool = False,
    ) -> Self:
        """Add a whitening basis for each set of covariates. Without any, the data are not read.

        With `whole`, a basis keeps the directions in which the covariates do not vary. With
        `firsts`, the inputs at a sequence's first step count too, though no transition reads them.
        """
        each = {n: x for n, (x, _) in parts.parts_of(model.emission).items() if _has_covariates(x)}
        names = [
            *each,
            *(x.name for x in dynamics(model).links if getattr(model, x.name) is not None),
        ]
        triangles: dict[str, list[Any]] = {name: [] for name in names}
        mask: Any
        for (observations, mask, drivers, _), *_ in blocks if names else ():
            own = parts.parts_of(model.emission, observations[mask])
            rows = {name: part._covariates(own[name][1]) for name, part in each.items()}
            if drivers.inputs is not None:
                moves = mask & np.roll(mask, 1, -1)  # every lane ends with a gap
                rows["input_weights"] = drivers.inputs[mask if firsts or not moves.any() else moves]
            if drivers.initial_inputs is not None:
                rows["initial_weights"] = drivers.initial_inputs[mask & drivers.first]
            for name, x in rows.items():
                triangles[name] = [basis.joined([*triangles[name], basis.triangle_of(x)])]
        bases, masks = {}, [*self.frozen.items(), *self.shared.items()]
        slopes = {n: x for n, x in ranges_of(model).items() if isinstance(x, Slopes)}
        for name in names:
            everyone = [
                x for own in pooling.each([x.tolist() for x in triangles[name]]) for x in own
            ]
            own = {n: x for n, x in slopes.items() if n == name or n.startswith(f"{name}.")}
            if not (triangle := basis.joined(everyone))[0, 0]:
                raise ValueError(
                    "no step has all of its covariates, so there is nothing to fit; drop the "
                    "column that is always missing"
                )
            is_held = any(path == x.of for path, _ in masks for x in own.values())
            bases[name] = basis.Basis.of(
                triangle,
                [mask for path, mask in masks if path in own],
                centred=isinstance(each.get(name), WithCovariates) or not is_held,
                whole=whole,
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

    def free(self, model: HMM, name: str) -> Bool[np.ndarray, "..."]:
        """Mark the entries of a field that a fit moves. Tied entries are marked only once."""
        free = ~np.broadcast_to(
            self.frozen.get(name, False), np.shape(pytrees.named_leaves(model)[name])
        )
        if name in self.shared:
            free[1:] &= ~self.shared[name][1:]
        follows = self.stationary and name == "log_initial"
        return ranges_of(model)[name].distinct(free & (not follows))

    def num_parameters(self, model: HMM, zeros: Frozen) -> int:
        """Count the free parameters. `zeros` marks entries that the user fixed on a bound."""
        leaves, total = pytrees.named_leaves(model), 0
        banned: dict[str, Any] = {
            n: zeros.get(n, np.False_) | dynamics(model).implied.get(n, np.False_) for n in leaves
        }
        for name, allowed in ranges_of(model).items():
            free, whole = (
                self.free(model, name) & ~banned[name],
                allowed.size(np.shape(leaves[name])),
            )
            if isinstance(allowed, Slopes):
                possible = ~np.broadcast_to(banned[allowed.of], np.shape(leaves[allowed.of]))
                own = allowed.count(free, possible)
                total += own - self._num_collinear(name, free, own) - whole
            else:
                total += allowed.count(free) - whole
        # `total` is only a correction, since a user's family may define its own `num_parameters`.
        return total + dynamics(model).num_parameters + model.emission.num_parameters

    def _num_collinear(self, name: str, free: np.ndarray, count: int) -> int:
        """Count the slopes that are redundant, as their covariates are collinear or constant."""
        found = [x for part, x in self.bases.items() if name == part or name.startswith(f"{part}.")]
        moving = free.reshape(-1, free.shape[-1]).any(0)
        if not found or not moving.any():
            return 0
        return round(found[0].lost[moving].sum()) * count // int(moving.sum())

    def centred(self, model: HMM) -> HMM:
        """Recentre each `WithCovariates` whose centre is far from the data, unless it is held."""

        def moved(name: str, part: Emission) -> Emission:
            held = within({**self.frozen, **self.shared}, name)
            if type(part) is not WithCovariates or held or not precision.is_wide():
                return part
            center, whitener, _ = self.bases[name]
            gap = center if part.center is None else center - part.center
            return part._centred(center) if np.linalg.norm(whitener @ gap) > 10 else part

        return model._replace(emission=parts.map_parts(moved, model.emission))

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
        new = dynamics(model).moved(step, self.frozen, self.bases)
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
    given = {
        "covariance": np.any(checked.covariance_weight),
        "emission": np.any(checked.emission != 1) and not is_smoothing,
    }
    if checked.coefficients is not None and not any(
        isinstance(allowed, Slopes) for allowed in ranges_of(model).values()
    ):
        raise ValueError("the model has no slopes, so the Prior's coefficients would be ignored")
    is_smoothed = np.array_equal(checked.transition, checked.initial)
    if dynamics(model).is_timed and (
        np.any(checked.sticky) or (np.any(checked.transition != 1) and not is_smoothed)
    ):
        raise ValueError("intensities take no prior; leave out the Prior's transition and sticky")
    for name in (name for name in given if given[name] and name not in model.emission._priors):
        family = type(next(iter(parts.parts_of(model.emission).values()))[0]).__name__
        raise ValueError(
            f"{family} has no prior of that kind, so the Prior's {name} would be ignored; leave it "
            "out, or give a family of your own a method log_prior(self, prior)"
        )
    return checked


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
    allowed = model.emission._ranges()
    for name, mask in of_emission(shared).items():
        part = name.rpartition(".")[0]
        siblings = [x for n, x in allowed.items() if n.rpartition(".")[0] == part and x.is_fitted]
        is_by_state = all(x.state_axes for x in siblings) and mask.shape[:1] == (model.num_states,)
        if not (allowed[name].is_fitted and is_by_state):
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
        on_shares = isinstance(slopes := allowed[name], Slopes) and slopes.on_shares
        if (allowed[name].joint_axes or on_shares) and not mask.all():
            raise ValueError(f"the entries of {name} depend on each other; share it whole")
