"""Graceful shutdown: a termination signal ends the input, so that the frames already read are still written."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Self, TypeVar

# `timeout` and some supervisors send one signal to both the process and its group.
DUPLICATE_SIGNAL_SECONDS = 1.0

Item = TypeVar("Item")


class _ReadInterrupted(BaseException):
    """Unblocks a read in the main thread."""


class GracefulShutdown:
    """A context in which SIGINT, SIGTERM and SIGHUP end `iterate`. A second signal raises `KeyboardInterrupt`."""

    def __init__(self) -> None:
        self.received_signal: signal.Signals | None = None
        self._received_time = 0.0
        self._is_reading = False
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            signals = [signal.SIGINT, signal.SIGTERM]
            # nohup ignores SIGHUP, and that must stay in effect.
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                signals.append(signal.SIGHUP)
            self._previous_handlers = {number: signal.signal(number, self._handle_signal) for number in signals}
        return self

    def __exit__(self, *exception_info: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        if self.received_signal is None:
            self.received_signal, self._received_time = signal.Signals(number), time.monotonic()
            if self._is_reading:
                raise _ReadInterrupted
        elif time.monotonic() - self._received_time > DUPLICATE_SIGNAL_SECONDS:
            raise KeyboardInterrupt

    def iterate(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items` until a signal arrives. In the main thread, the signal also ends a blocked read."""
        iterator, is_main_thread = iter(items), threading.current_thread() is threading.main_thread()
        while True:
            try:
                try:
                    if is_main_thread:
                        self._is_reading = True
                    if self.received_signal:
                        return
                    item = next(iterator)
                finally:
                    if is_main_thread:
                        self._is_reading = False
            except (StopIteration, _ReadInterrupted):
                return
            yield item
