"""Defines a lock that is free in a forked child, even if another thread held it at the fork."""

import threading

from pijit._support.platforms import PLATFORM


class ForkSafeLock:
    def __init__(self) -> None:
        self._renew()
        PLATFORM.around_forks(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
