"""Fixtures for any test."""

import itertools
import os
from pathlib import Path

import jax
import pytest

from seqjax.runtime.compiling import options, tiers

XLA_DEFAULTS = (
    ("xla_backend_optimization_level", 3),
    ("xla_llvm_disable_expensive_passes", False),
    ("xla_cpu_use_fusion_emitters", True),
    ("xla_cpu_parallel_codegen_split_count", 32),
)
_TESTS = itertools.count()


@pytest.fixture(autouse=True)
def room_to_compile():
    """The tests' own `jit`s take memory maps too, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if next(_TESTS) % 10 == 0 and maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture
def optimised(monkeypatch):
    """Compile the library's tuned programs as a user's process does, with XLA's defaults.

    Programs are kept apart by their options, so no other test can get these or supply them.
    """
    monkeypatch.setattr(options, "OPTIMIZED", XLA_DEFAULTS)


@pytest.fixture(params=[tiers.Tier.CHEAP, tiers.Tier.TUNED], ids=["cheap", "tuned"])
def tier(request, optimised):
    """Run a test under each tier, whatever the size of its data."""
    with tiers.forced(request.param):
        yield request.param


@pytest.fixture
def float64():
    """Enable 64-bit types for one test."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets."""
    folder = os.environ.get("SEQJAX_DATA")
    if not folder:
        pytest.skip("needs real data; set SEQJAX_DATA to the folder that holds it")
    return Path(folder)


@pytest.fixture
def compilations():
    """The name of each program that XLA is asked for from now on, eager operations included."""
    names = []

    def listen(event, seconds, fun_name=None, **_):
        if event.endswith("/backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
