"""Settings and fixtures for every test."""

import gc
import os
from pathlib import Path

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_traceback_in_locations_limit", 0)  # only profilers read them
gc.set_threshold(100_000)  # tracing makes so many objects that collecting is a fifth of its time

# Tests mostly compile, which XLA's older CPU back end does far sooner. An unknown flag is fatal, so
# it is set only where it is known to exist. `XLA_FLAGS= pytest` tests the default back end.
if jax.__version_info__ < (0, 11):
    QUICK = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", QUICK)


@pytest.fixture
def unoptimised():
    """Compile quickly and run slowly, for a test of many functions on tiny arrays."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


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
