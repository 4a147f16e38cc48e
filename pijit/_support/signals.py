"""Delays the program's signal handlers while a graph holds changes that they should see."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps each answer in an enum, slowly
import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

LONGEST_DELAY = 1.0  # seconds
_SIGNALS = sorted(map(int, signal.valid_signals()))[:31]  # real-time signals are left out

Handler = Callable[[int, FrameType | None], object]


def handlers() -> dict[int, Handler]:
    """Return the handlers that the program has set, by their signals."""
    found = zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True)
    return {
        n: each for n, each in found if callable(each) and each is not signal.default_int_handler
    }


def has_handlers() -> bool:
    return bool(handlers())


class Deferral:
    """Between a deferral's `begin` and `end`, signals are noted and their handlers wait."""

    _open: "Deferral | None" = None

    def __init__(self) -> None:
        self._handlers: dict[int, Handler] = {}
        self._due: dict[int, float] = {}  # by signal, the time at which it can wait no longer

    def begin(self) -> None:
        if _is_main_thread() and Deferral._open is None:  # only that thread runs handlers
            self._handlers, Deferral._open = handlers(), self
            for number in self._handlers:
                _signal.signal(number, self._note)

    def end(self) -> None:
        """Put the signal handlers back, and run those whose signals have come meanwhile."""
        if Deferral._open is self:
            Deferral._open = None
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) == self._note:  # else a late handler has set another
                    _signal.signal(number, handler)
            self._run_handlers()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if Deferral._open is not self:  # the end has been interrupted
            self._handlers[number](number, frame)
        elif number not in self._due:
            self._due[number] = time.monotonic() + LONGEST_DELAY
            _thread.start_new_thread(self._remind, (number,))
        elif time.monotonic() >= self._due[number]:
            del self._due[number]
            self._handlers[number](number, frame)

    def _remind(self, number: int) -> None:
        """Send a delayed signal again after `LONGEST_DELAY`, so that a timeout still works."""
        time.sleep(LONGEST_DELAY)
        if Deferral._open is self and number in self._due:
            _thread.interrupt_main(signal.Signals(number))

    def _run_handlers(self) -> None:
        """Run each handler that is due, even if an earlier one raises."""
        if self._due:
            del self._due[number := min(self._due)]
            try:
                self._handlers[number](number, sys._getframe())
            finally:
                self._run_handlers()

    @staticmethod
    def has_signals() -> bool:
        """Return whether a delayed signal is waiting for this thread to leave its graph."""
        return bool(Deferral._open and Deferral._open._due) and _is_main_thread()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
