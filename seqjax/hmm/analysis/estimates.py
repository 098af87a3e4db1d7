"""A model's parameters as they are reported, each with its bounds."""

import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from seqjax import pytrees
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import ranges
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.emissions.mixture import GaussianMixture
from seqjax.hmm.emissions.positive import Gamma
from seqjax.hmm.model import HMM
from seqjax.storage.pickles import pickled_as


class Estimate(NamedTuple):
    """Some values, and the bounds of each."""

    values: Any
    low: Any = -math.inf
    high: Any = math.inf


@pickled_as("hmm.Fields")
class Fields(SimpleNamespace):
    """Numbers laid out like a model. A field may be read as an attribute, or by its name."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def estimates(model: HMM) -> dict[str, Estimate]:
    """Return the parameters under names such as `emission.parts.0.rates`, with no logarithms."""
    found = {}
    for name in dynamics(model).shapes(model.num_states):
        if name.startswith("log_"):
            found[name.removeprefix("log_")] = Estimate(jnp.exp(getattr(model, name)), 0, 1)
    if dynamics(model).num_inputs is not None:
        for name, table in (
            ("log_odds", model.log_transition),
            ("input_weights", model.input_weights),
        ):
            found[name] = Estimate(table - table[np.diag_indices(model.num_states)][:, None])
    return found | dict(_of_family("emission", model.emission))


def nested(named: Mapping[str, Any]) -> Any:
    """Turn names such as `emission.parts.0.rates` into attributes and tuples."""
    groups: dict[str, dict[str, Any]] = {}
    for name, value in named.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = value
    fields = {head: group[""] if "" in group else nested(group) for head, group in groups.items()}
    return tuple(fields.values()) if all(map(str.isdigit, fields)) else Fields(**fields)


def is_matrix(name: str, values: Any) -> bool:
    """Whether a field holds covariance matrices, rather than their diagonals."""
    field, rank = name.rpartition(".")[2], np.ndim(values)
    return field in ("covariance", "covariances") and rank > 1 and len(set(values.shape[-2:])) == 1


def _of_family(path: str, family: Emission) -> Iterator[tuple[str, Estimate]]:
    declared = ranges.declared(family)
    for field in pytrees.fields(type(family), False):
        own = {f"{path}.{field}": getattr(family, field)}
        for name, value in pytrees.named_leaves(own, lambda x: isinstance(x, Emission)).items():
            if isinstance(value, Emission):
                yield from _of_family(name, value)
            elif field in declared and declared[field] is not ranges.NAMED["angle"]:
                yield name, Estimate(value, declared[field].low, declared[field].high)
            elif field == "log_probs":
                yield f"{path}.probs", Estimate(jnp.exp(value), 0, 1)
            elif isinstance(family, GaussianMixture) and field == "weights":
                yield name, Estimate(value, 0, 1)
            elif isinstance(family, GaussianMixture) and field == "covariances" and value.ndim == 3:
                yield name, Estimate(value, 0)
            elif is_matrix(name, value):
                yield name, Estimate(value, np.where(np.eye(value.shape[-1]), 0, -np.inf))
            elif field != "center":
                yield name, Estimate(value)
    if isinstance(family, Gamma):
        yield f"{path}.deviations", Estimate(family.deviations, 0)
