"""The programs that a process keeps are bounded, and a JAX that moves a name loses little."""

import collections
import sys
from pathlib import Path

import numpy as np
import pytest

from seqjax.runtime.compiling import kept
from seqjax.runtime.compiling.programs import Program
from tests.scale.jobs import finish, start

linux = pytest.mark.skipif(sys.platform != "linux", reason="counts memory maps")


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(kept, "_programs", collections.OrderedDict())
    program = Program(lambda x: x.cumsum())
    return lambda size: program(np.ones(size, "f"))


def maps():
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def test_the_program_used_least_recently_goes_first(run, monkeypatch, compilations):
    monkeypatch.setattr(kept, "MOST", 3)
    for size in 1, 2, 3, 1, 4, 1, 3:
        run(size)
    assert len(compilations) == 4
    assert run(2).tolist() == [1, 2]
    assert len(compilations) == 5


@linux
@pytest.mark.parametrize("bound", ["count", "maps"])
@pytest.mark.slow
def test_a_dropped_program_gives_back_its_memory(run, bound, monkeypatch):
    if bound == "count":
        monkeypatch.setattr(kept, "MOST", 20)
    else:
        monkeypatch.setattr(kept, "_is_short_of_maps", lambda: True)
    for size in range(100, 120):
        run(size)
    before = maps()
    for size in range(120, 200):
        run(size)
    assert maps() < before + 80  # each program takes three or more


@pytest.mark.parametrize(
    "move",
    [
        "del jax._src.xla_bridge.backends_are_initialized",
        "sys.modules['jax.extend.core'] = sys.modules['jax.experimental.xla_metadata'] = None",
    ],
)
@pytest.mark.slow
def test_the_library_works_without_an_internal_name(move):
    script = f"""
import sys, jax, numpy as np, optax, jax.experimental.multihost_utils
{move}
import seqjax as sj
print(sj.viterbi(sj.Chain(np.eye(2), np.zeros((2, 2)))).labels.tolist())
print(round(float(sj.optimize.lbfgs(lambda w: (w - 3) ** 2, 0.0).params)))
"""
    assert finish(start("-c", script)).splitlines() == ["[0, 1]", "3"]
