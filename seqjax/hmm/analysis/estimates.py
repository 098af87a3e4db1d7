"""A model's parameters as they are reported, each with its bounds."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np

from seqjax import pytrees
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.covariates import WithCovariates
from seqjax.hmm.emissions.parts import parts_of
from seqjax.hmm.model import HMM, ranges_of
from seqjax.hmm.parameters.generators import GENERATOR
from seqjax.hmm.parameters.ranges import Estimate, Range, Slopes
from seqjax.storage.pickles import pickled_as

_ODDS = {"log_transition": "log_odds", "log_initial": "initial_log_odds"}


@pickled_as("hmm.Fields")
class Fields(SimpleNamespace):
    """Numbers laid out like a model. A field may be read as an attribute, or by its name."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def estimates(model: HMM) -> dict[str, Estimate]:
    """Return the parameters under names such as `emission.parts.0.rates`, with no logarithms."""
    return {name: estimate for name, estimate, _, _ in described(model)}


def described(model: HMM) -> Iterator[tuple[str, Estimate, Range, Any]]:
    """Yield each estimate's name, values and range, and a mask of entries to omit from tables."""
    leaves, allowed = pytrees.named_leaves(model), ranges_of(model)
    own = [name for name in allowed if name in dynamics(model).ranges]
    for name in [*own, *(name for name in allowed if name not in own)]:
        values, each = leaves[name], allowed[name]
        if isinstance(each, Slopes):
            yield from _slopes(name, values, each, leaves[each.of], allowed[each.of])
            continue
        idle: Any = ~each.distinct(np.ones(np.shape(values), bool))
        if each is GENERATOR:  # a move that is not allowed, or the diagonal of an absorbing state
            idle = each.reported(name, values)["intensities"].values == 0
        for label, estimate in each.reported(name, values).items():
            yield label, estimate, each, idle
    for path, (part, _) in parts_of(model.emission).items():
        if isinstance(part, WithCovariates):
            path, part = f"{path}.base", part.base
        for name, estimate in part._derived().items():
            yield f"{path}.{name}", estimate, Range(), False


def _slopes(
    name: str, values: Any, each: Slopes, base: Any, of: Range
) -> Iterator[tuple[str, Estimate, Range, Any]]:
    """Yield the estimates of a regression. For probabilities, use log odds against a reference."""
    idle = of.pinned(base)
    if each.on_shares:
        reference = each.reference(~idle)[..., None]
        idle |= jnp.arange(base.shape[-1]).reshape(*[1] * (base.ndim - 1), -1) == reference
        values = values - jnp.take_along_axis(values, reference[..., None], -2)
        if label := _ODDS.get(each.of):
            yield label, Estimate(base - jnp.take_along_axis(base, reference, -1)), of, idle
    yield name, Estimate(values), each, idle[..., None]
    if of is GENERATOR:
        yield "hazard_ratios", Estimate(jnp.exp(values), 0), each, idle[..., None]


def nested(named: Mapping[str, Any]) -> Any:
    """Turn names such as `emission.parts.0.rates` into attributes and tuples."""
    groups: dict[str, dict[str, Any]] = {}
    for name, value in named.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = value
    fields = {head: group[""] if "" in group else nested(group) for head, group in groups.items()}
    return tuple(fields.values()) if all(map(str.isdigit, fields)) else Fields(**fields)
