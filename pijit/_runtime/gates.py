"""A frame that CPython runs stops at a gate only while that is open. A timer opens gates."""

import _thread
import time

from pijit._support.locks import ForkSafeLock
from pijit._support.platforms import PLATFORM

TICK = 0.02  # seconds


class Gate(list[bool]):
    """A gate is open while it is not empty, which CPython tests without a call."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    def open(self) -> None:
        self[:] = [True]

    def close_for(self, seconds: float) -> None:
        self.clear()
        with _lock:
            is_served, _alarms[self] = bool(_alarms), time.monotonic() + seconds
        if not is_served:
            _thread.start_new_thread(_serve, ())  # so that `threading` does not list it

    def close_for_good(self) -> None:
        with _lock:
            if self in _alarms:  # another takes its place, since `_serve` runs while any is set
                _alarms[Gate()] = _alarms.pop(self)
            self.clear()


_alarms: dict[Gate, float] = {}  # when each is to open
_lock = ForkSafeLock()


def _serve() -> None:
    """Open each gate when its time has come, and end when none is left."""
    while True:
        time.sleep(TICK)
        with _lock:
            for gate in [gate for gate, due in _alarms.items() if due < time.monotonic()]:
                del _alarms[gate]
                gate.open()
            if not _alarms:
                return


def _open_all() -> None:
    while _alarms:
        _alarms.popitem()[0].open()


PLATFORM.around_forks(after_in_child=_open_all)  # as the thread does not live on there
