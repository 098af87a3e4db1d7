"""Settings for every test, doctests included. Tests mostly compile, so these make that quick."""

import gc
import os
import sys

import jax
import pytest

from seqjax.runtime.compiling import tiers

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_traceback_in_locations_limit", 0)  # only profilers read them
gc.set_threshold(100_000)  # tracing makes so many objects that collecting is a fifth of its time

os.environ["SEQJAX_NO_CACHE"] = "1"

# Unless a test asks for the `tier` or `optimised` fixture, XLA optimises nothing.
jax.config.update("jax_disable_most_optimizations", True)

# XLA's older CPU back end compiles far sooner. An unknown flag is fatal, so it is set only where it
# is known to exist. `XLA_FLAGS= pytest` tests the default back end.
if jax.__version_info__ < (0, 11):
    QUICK = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", QUICK)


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
