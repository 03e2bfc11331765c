"""Defers Ctrl-C to points where an exception can propagate.

LLVM calls back into Python through ctypes, which discards exceptions, as do the finalizers of its objects.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_pending_handlers: list[Callable[[], object]] = []


@contextlib.contextmanager
def defer_interrupts() -> Iterator[None]:
    """Hold back the SIGINT handler until `deliver_interrupt` is called or the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if not _is_main_thread() or not callable(handler):
        yield
        return

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        _pending_handlers[:] = [lambda: handler(signal_number, frame)]

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver_interrupt()


def deliver_interrupt() -> None:
    """Run the handler of a deferred SIGINT, if there is one. The default handler raises KeyboardInterrupt."""
    if _pending_handlers and _is_main_thread():
        _pending_handlers.pop()()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
