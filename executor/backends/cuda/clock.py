"""Device time for the profiler, from events around each launch."""

import contextlib
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

from pijit._support import devices, timeline

FIRST_LANE = 2**30  # in a trace a device is a thread, with a number that no real one has


class Clock:
    def __init__(self) -> None:
        self._cuda = devices.cupy().cuda
        self._events: list[tuple[Hashable, Any, Any]] = []

    @contextlib.contextmanager
    def timing(self, what: Hashable) -> Iterator[None]:
        start, end = self._cuda.Event(), self._cuda.Event()
        start.record()
        yield
        end.record()
        self._events.append((what, start, end))

    def read(self, name: str) -> Counter[Any]:
        """Waits for the device, and reports its spans. Gives each thing's nanoseconds."""
        times: Counter[Any] = Counter()
        events, self._events = self._events, []
        if not events:
            return times
        last = events[-1][-1]
        with timeline.span("device wait", name):
            last.synchronize()
        now, device = time.monotonic_ns(), self._cuda.Device().id
        lane: dict[str, Any] = {"thread": FIRST_LANE + device, "thread_name": f"GPU {device}"}
        for what, start, end in events:
            length, ago = (round(1e6 * self._cuda.get_elapsed_time(start, x)) for x in (end, last))
            times[what] += length
            for each in list(timeline.ACTIVE):
                each.add(timeline.Span("device", name, now - ago, now - ago + length, **lane))
        return times
