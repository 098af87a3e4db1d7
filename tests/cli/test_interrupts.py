"""Ctrl-C stops a command even where Python would drop the exception."""

import gc
import importlib
import signal
import sys
import time

import pytest

from seqjax.cli.interrupts import never_lost


@pytest.fixture(autouse=True)
def default_handler():
    """A test runner in the background may have been told to ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def stops(work):
    deadline = time.monotonic() + 30
    try:
        with never_lost():
            work()
            while time.monotonic() < deadline:
                time.sleep(0.01)
    except KeyboardInterrupt:
        return time.monotonic() < deadline
    return False


def test_in_a_callback_of_the_garbage_collector():
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)

    assert stops(lambda: (gc.callbacks.append(callback), gc.collect(0)))


def test_an_import_is_finished_first(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    monkeypatch.syspath_prepend(tmp_path)
    assert stops(lambda: importlib.import_module("slow_module"))
    assert sys.modules.pop("slow_module")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
