"""An error in place of a hang, in a process that was forked after JAX had started its threads."""

import os

from seqjax.runtime.internals import backends_are_initialized

_had_threads = _lost_threads = False


def require_usable_jax() -> None:
    """Refuse to hand work to threads that stayed behind in the parent process."""
    if _lost_threads:
        raise RuntimeError(
            "this process was forked after JAX had started, and would hang; start workers with "
            "multiprocessing.get_context('spawn'), or fork before the first use of JAX"
        )


def _before_fork() -> None:
    global _had_threads
    _had_threads = backends_are_initialized()


def _in_child() -> None:
    global _lost_threads
    _lost_threads = _had_threads


if backends_are_initialized and hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
