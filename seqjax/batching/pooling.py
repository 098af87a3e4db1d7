"""What all the processes of a fit know of its data together. Each holds only its own part."""

import collections
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int

from seqjax.scale import processes

Number = TypeVar("Number", int, float)


def num_parts() -> int:
    """Return how many processes share the data."""
    return processes.count()


def own_part() -> int:
    """Return which of the parts this process holds."""
    return processes.index()


def each(value: Any) -> list[Any]:
    """Return a value that JSON can hold from every process, in their order."""
    return processes.gather(value)


def total(number: Number) -> Number:
    """Add up a number over the processes."""
    return sum(each(number))


def largest(number: Number) -> Number:
    """Return the largest of the processes' numbers."""
    return max(each(number))


def union(names: Iterable[str]) -> set[str]:
    """Return the names that any process has."""
    return set().union(*each(list(names)))


def counts(own: Mapping[str, Any]) -> collections.Counter[str]:
    """Add up counts by name, in the order in which the processes met the names."""
    return sum(map(collections.Counter, each(own)), collections.Counter[str]())


def vocabulary(
    names: Sequence[str], own: Int[np.ndarray, " own"]
) -> tuple[Sequence[str], np.ndarray, Int[np.ndarray, " own"]]:
    """Do as `counts` for millions of names. Return all, their counts, and the places of ours."""
    if processes.alone():
        return names, own, np.arange(len(names))
    places = collections.defaultdict[str, int](itertools.count().__next__)
    theirs = processes.gather_bytes(json.dumps(list(names)).encode())
    ids = [np.fromiter(map(places.__getitem__, json.loads(x.tobytes())), np.intp) for x in theirs]
    every = np.concatenate(processes.gather_bytes(own)).view(np.int64)
    return list(places), np.bincount(np.concatenate(ids), every), ids[processes.index()]
