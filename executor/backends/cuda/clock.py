"""Measures device time for the profiler, by events around each launch."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from pijit._support import devices, timeline
from pijit.executor.backends.cuda.handles import Event
from pijit.ir.graph import Node

FIRST_LANE = 2**30  # in a trace a device is a thread, with a number that no real one has

Timed = int | Node  # the place of a launch, or a node that CuPy runs


class Clock:
    def __init__(self) -> None:
        self._cuda = devices.cupy().cuda
        self._events: list[tuple[Timed, Event, Event]] = []

    @contextlib.contextmanager
    def timing(self, what: Timed) -> Iterator[None]:
        start, end = self._cuda.Event(), self._cuda.Event()
        start.record()
        yield
        end.record()
        self._events.append((what, start, end))

    def read(self, name: str) -> Counter[Timed]:
        """Wait for the GPU, add its work to the profile, and return each launch's nanoseconds."""
        times: Counter[Timed] = Counter()
        events, self._events = self._events, []
        if not events:
            return times
        last = events[-1][-1]
        with timeline.span("device wait", name):
            last.synchronize()
        now, device = time.monotonic_ns(), self._cuda.Device().id
        lane, title = FIRST_LANE + device, f"GPU {device}"
        for what, start, end in events:
            length, ago = (round(1e6 * self._cuda.get_elapsed_time(start, x)) for x in (end, last))
            times[what] += length
            ends = now - ago, now - ago + length
            for each in list(timeline.ACTIVE):
                each.add(timeline.Span("device", name, *ends, thread=lane, thread_name=title))
        return times
