"""Settings for every test, doctests included. Tests mostly compile, so these make that quick."""

import functools
import gc
import os
import re
import sys

import jax
import pytest

from seqjax.runtime.compiling import tiers

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_traceback_in_locations_limit", 0)  # only profilers read them
gc.set_threshold(100_000)  # tracing makes so many objects that collecting is a fifth of its time

os.environ["SEQJAX_NO_CACHE"] = "1"

# Unless this is set, or a test asks for the `tier` or `optimised` fixture, XLA optimises nothing.
OPTIMIZE = bool(os.environ.get("SEQJAX_TEST_OPTIMIZED"))
jax.config.update("jax_disable_most_optimizations", not OPTIMIZE)

# XLA's older CPU back end compiles far sooner. An unknown flag is fatal, so it is set only where it
# is known to exist. `XLA_FLAGS= pytest` tests the default back end.
if jax.__version_info__ < (0, 11) and not OPTIMIZE:
    QUICK = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", QUICK)

NEEDS_FLAX = re.compile(r"(?<![a-z.])(nn|neural|bilstm|bert)(?![a-z])")


@functools.cache
def has_flax():
    """Flax uses JAX's internals, so it can lag the newest release."""
    try:
        import seqjax.nn  # noqa: F401
    except ImportError:
        return False
    return True


def pytest_ignore_collect(collection_path):
    """Leave out the modules that import Flax, where it cannot be."""
    return True if NEEDS_FLAX.search(collection_path.name) and not has_flax() else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test whose name says that it uses a network."""
    for item in items:
        if NEEDS_FLAX.search(item.nodeid) or item.get_closest_marker("flax"):
            item.add_marker(pytest.mark.flax)
            item.add_marker(pytest.mark.skipif(not has_flax(), reason="Flax cannot be imported"))


@pytest.fixture(autouse=True, scope="session")
def compiler_threads_first():
    """Save a fifth of the time that a later XLA takes to compile.

    It builds a new MLIR context for each kernel that it queues while its threads are busy. On Linux
    a priority belongs to one thread, so once those have started, this one can give way to them.
    """
    if sys.platform == "linux" and jax.__version_info__ >= (0, 11):
        jax.jit(lambda x: x + 1)(0.0)
        os.nice(15)


@pytest.fixture(autouse=True)
def no_earlier_calls():
    """Let no test's tier depend on the tests before it."""
    tiers.usage.cache_clear()


@pytest.fixture(autouse=True)
def no_open_figures():
    """Close what a test drew: pyplot warns at twenty figures, in whichever test comes then."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
