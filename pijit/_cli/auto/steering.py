"""Opening the gates where the main thread's time goes."""

import time
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from pijit._cli.auto.gates import Stretch
from pijit._cli.auto.watcher import PATIENCE, Watcher
from pijit._cli.sampling import INTERVAL, line_of
from pijit._runtime.tiers import Budget
from pijit._support.libraries import library_of
from pijit.executor.queues import GENERATE

EXTRA_CREDIT = 0.4  # seconds of tracing, since one budget serves all of a script's functions
HOT = 4  # samples
LONG_LIVED = 3  # samples of one frame
_COMPILED_LIBRARIES = (None, "numpy", "scipy", "random.py")  # time in others cannot be saved


class _Age:
    """It counts a frame's samples as its `f_trace`; holding the frame would keep it alive."""

    samples = 0

    def __call__(self, *_: Any) -> None:
        pass


def _key(code: CodeType) -> tuple[str, int, str]:
    """Return a key that is the same for all variants of a function's code."""
    return code.co_filename, code.co_firstlineno, code.co_name


class Steering:
    def __init__(self) -> None:
        self._watchers: dict[tuple[str, int, str], Watcher] = {}
        self._tried: dict[Watcher, None] = {}
        self._budget = Budget(EXTRA_CREDIT)
        self._budget.start()
        self._counted: Stretch | None = None
        self._latest = 0.0  # the processor time of the last sample that counted
        self.is_stopped = False

    def watched(self, code: CodeType) -> CodeType:
        watcher = self._watchers[_key(code)] = Watcher(code, self._budget)
        return watcher.code

    def sample(self, frames: list[FrameType], _: float) -> None:
        """Credit the time since the last sample to the frames, which are innermost first."""
        if (worked := time.process_time()) < self._latest + INTERVAL / 2:
            return  # a call that sleeps, or waits for a core, is not a long one
        self._latest = worked
        if self._counted:  # for one interval, as that slows a loop down
            self._counted.end_counting()
            self._counted = None
        if self.is_stopped:
            return
        watched = [(frame, w) for frame in frames if (w := self._watchers.get(_key(frame.f_code)))]
        candidates = list(_candidates(watched))
        now, is_compiling = time.perf_counter(), not GENERATE.is_idle
        for watcher in self._tried:
            if watcher.paused_until and watcher.paused_until + PATIENCE * is_compiling < now:
                watcher.reopen(waits=is_compiling)
                return
        if is_compiling or not watched:
            return
        callees = frames[: frames.index(watched[0][0])]
        if all(library_of(each.f_code.co_filename) in _COMPILED_LIBRARIES for each in callees):
            self._credit(candidates)

    def _credit(self, candidates: list[tuple[Watcher, Stretch]]) -> None:
        for watcher, stretch in candidates:
            if stretch.trace_time < self._budget.left:
                stretch.samples += 1
                if stretch.samples == HOT - 1:
                    self._counted = stretch
                    stretch.begin_counting()
                if stretch.samples >= HOT:
                    self._tried[watcher] = None
                    watcher.open(stretch)
                return


def _candidates(watched: list[tuple[FrameType, Watcher]]) -> Iterator[tuple[Watcher, Stretch]]:
    """Yield the loops of the innermost long call, as they cover most, and then what it calls."""
    ages = [_aged(frame) for frame, _ in watched]
    first = next((depth for depth, age in enumerate(ages) if age >= LONG_LIVED), len(ages) - 1)
    for depth in range(first, -1, -1):
        frame, watcher = watched[depth]
        if ages[depth] >= LONG_LIVED:
            stretches = [loop for loop in watcher.loops if line_of(frame) in loop.lines]
        else:
            stretches = [watcher.whole]
        yield from ((watcher, stretch) for stretch in stretches if not stretch.is_tried)


def _aged(frame: FrameType) -> int:
    frame.f_trace = age = frame.f_trace or _Age()
    if not isinstance(age, _Age):  # a debugger is at work
        return 0
    age.samples += 1
    return age.samples
