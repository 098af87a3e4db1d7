"""Making Ctrl-C stop a command wherever it lands."""

import _thread
import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def never_lost() -> Iterator[None]:
    """Deliver an interrupt again if it came where `KeyboardInterrupt` cannot get out.

    Python drops an exception in a garbage-collection callback, and JAX has one. An import of
    compiled code turns it into another error, or into a crash.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    timers: list[threading.Timer] = []
    report = sys.unraisablehook

    def postpone() -> None:
        timers.append(threading.Timer(0.02, _thread.interrupt_main))
        timers[-1].start()

    def on_signal(number: int, frame: FrameType | None) -> None:
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if not any(name.startswith("<frozen importlib") for name in files):
            timers.clear()
            raise KeyboardInterrupt
        postpone()

    def on_dropped(event: Any) -> None:
        postpone() if event.exc_type is KeyboardInterrupt else report(event)

    signal.signal(signal.SIGINT, on_signal)
    sys.unraisablehook = on_dropped
    try:
        yield
        if timers:  # an interrupt is still pending
            raise KeyboardInterrupt
    finally:
        for timer in timers:
            timer.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = report
