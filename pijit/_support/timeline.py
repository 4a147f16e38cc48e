"""While a profile is being taken, every stage reports its spans of time here."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

MOST_SPANS = 200_000  # that are kept one by one; later ones only add to the totals


@dataclass(eq=False, slots=True)
class Span:
    """A span is a timed piece of work, in nanoseconds on a clock that all processes share."""

    phase: str
    name: str
    start: int = field(default_factory=time.monotonic_ns)
    end: int = 0
    nested: int = 0  # the time of the spans directly inside it
    process: int = field(default_factory=os.getpid)
    thread: int = field(default_factory=threading.get_native_id)
    thread_name: str = field(default_factory=lambda: threading.current_thread().name)


class Timeline:
    def __init__(self) -> None:
        self.start = self.end = time.monotonic_ns()
        self.spans: list[Span] = []
        self.counts: Counter[str] = Counter()  # by phase
        self.times: Counter[str] = Counter()  # likewise, without nested spans
        self._open: set[Span] = set()

    def add(self, span: Span) -> None:
        """Add the part of the span that lies after the timeline's start."""
        if span.start < self.start:
            span = replace(span, start=self.start)
        if span.end >= span.start:
            self.counts[span.phase] += 1
            self.times[span.phase] += max(span.end - span.start - span.nested, 0)
            if len(self.spans) < MOST_SPANS:
                self.spans.append(span)


ACTIVE: list[Timeline] = []
_INNERMOST: ContextVar[Span | None] = ContextVar("pijit span", default=None)


@contextlib.contextmanager
def recording(timeline: Timeline) -> Iterator[None]:
    """Add the block's spans to the timeline, and cut off those that are open at its end."""
    ACTIVE.append(timeline)
    try:
        yield
    finally:
        ACTIVE.remove(timeline)
        timeline.end = time.monotonic_ns()
        unfinished, timeline._open = list(timeline._open), set()
        for each in unfinished:
            timeline.add(replace(each, end=timeline.end))


@contextlib.contextmanager
def span(phase: str, name: str) -> Iterator[None]:
    """Time a block for the profiler. That costs a microsecond, so hot paths test `ACTIVE` first."""
    if not ACTIVE:
        yield
        return
    this, timelines, outer = Span(phase, name), list(ACTIVE), _INNERMOST.get()
    token = _INNERMOST.set(this)
    for timeline in timelines:
        timeline._open.add(this)
    try:
        yield
    finally:
        this.end = time.monotonic_ns()
        _INNERMOST.reset(token)
        if outer and outer.thread == this.thread:
            outer.nested += this.end - this.start
        for timeline in timelines:
            if this in timeline._open:
                timeline._open.discard(this)
                timeline.add(this)
