"""Fixtures for any test."""

import os
from pathlib import Path

import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def room_to_compile():
    """Each compiled program takes memory maps, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.fixture
def optimised():
    """Compile as a user's program does."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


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
