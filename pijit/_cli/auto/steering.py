"""`Steering` opens gates in the code where samples show that the script spends its time."""

import gc
import time
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from pijit._cli.auto.loading import Loader
from pijit._cli.auto.stretches import Stretch
from pijit._cli.auto.watcher import Watcher
from pijit._cli.sampling import INTERVAL, line_of
from pijit._runtime.budget import Budget
from pijit._support.libraries import library_of

HOT = 4  # samples
LONG_LIVED = 3  # samples of one frame
FIRST_TRACE = 0.06  # seconds that the budget must hold before a stretch is tried
MOST_SAVED = 2.0  # seconds of estimated gains that the budget is given
UNTIL_NATIVE = 0.1  # seconds from the end of a compile until a waiting gate has opened again
_COMPILED_LIBRARIES = (None, "numpy", "scipy", "random.py")  # time in others cannot be saved

Key = tuple[str, int, str]


class _Age:
    """This counts how often a frame was sampled. As its `f_trace`, it keeps no frame alive."""

    samples = 0

    def __call__(self, *_: Any) -> None:
        pass


def _key(code: CodeType) -> Key:
    """Return a key that is the same for all variants of a function's code."""
    return code.co_filename, code.co_firstlineno, code.co_name


def _replace_code(old: CodeType, new: CodeType) -> None:
    """Have the functions that run one code object run another, from their next call on."""
    for holder in gc.get_referrers(old):
        if type(holder) is FunctionType and holder.__code__ is old:
            holder.__code__ = new


class Steering:
    def __init__(self, budget: Budget) -> None:
        self._watchers: dict[Key, Watcher] = {}
        self._codes: dict[Key, CodeType] = {}  # all that can have gates, as they are without
        self._samples: Counter[Key] = Counter()
        self._restored: set[Key] = set()  # the functions whose gates have been taken away
        self._tried: dict[Watcher, None] = {}
        self._budget, self.loader = budget, Loader(budget)
        self._compiled_at = -UNTIL_NATIVE
        self._counted: Stretch | None = None
        self._latest = 0.0  # the processor time of the last sample that counted
        self.is_stopped = False

    def watched(self, code: CodeType) -> CodeType:
        self._codes[_key(code)] = code
        watcher = self._watchers[_key(code)] = Watcher(code, self._budget)
        return watcher.code

    def watch_when_hot(self, code: CodeType) -> None:
        self._codes[_key(code)] = code

    def sample(self, frames: list[FrameType], _: float) -> None:
        """Credit the time since the last sample to the frames, which are innermost first."""
        if (worked := time.process_time()) < self._latest + INTERVAL / 2:
            return  # a call that sleeps, or waits for a core, is not a long one
        self._latest = worked
        if self._counted:  # for one interval, as that slows a loop down
            self._counted.end_counting()
            self._counted = None
        if self.is_stopped or self.loader.has_failed:
            return
        watched = [(frame, w) for frame in frames if (w := self._watchers.get(_key(frame.f_code)))]
        candidates = list(_candidates(watched))
        if self._tried and self._awaits_native_code():
            return
        own = (_key(each.f_code) in self._codes for each in frames)
        callees = frames[: next((depth for depth, is_own in enumerate(own) if is_own), None)]
        is_ours = all(
            library_of(each.f_code.co_filename) in _COMPILED_LIBRARIES for each in callees
        )
        if not (is_ours and self._credit(candidates)):
            self._change_gates(frames)

    def _awaits_native_code(self) -> bool:
        """Return whether to wait for a compile, after crediting the gains so far to the budget."""
        from pijit.executor.queues import GENERATE

        self.credit_gains()
        self._compiled_at = self._compiled_at if GENERATE.is_idle else time.perf_counter()
        return time.perf_counter() < self._compiled_at + UNTIL_NATIVE

    def credit_gains(self) -> None:
        self._budget.saved = min(sum(x.takeover.saved() for x in list(self._tried)), MOST_SAVED)

    def _change_gates(self, frames: list[FrameType]) -> None:
        """Give gates to functions that prove hot, and take them from those that they only slow."""
        for code in {frame.f_code for frame in frames if _key(frame.f_code) in self._codes}:
            watcher = self._watchers.get(key := _key(code))
            self._samples[key] += 1
            is_hot = watcher is None and self._samples[key] >= HOT and self._budget.left > 0
            is_spent = watcher and watcher.code is code and watcher.is_spent
            if is_hot or (is_spent and key not in self._restored):
                self._restored |= {key} if watcher else set()
                with self._budget.spending():
                    old = self._codes[key]
                    _replace_code(*((code, old) if watcher else (old, self.watched(old))))

    def _credit(self, candidates: list[tuple[Watcher, Stretch]]) -> bool:
        """Count a sample for the first stretch that can use it, and return whether there is one."""
        can_trace = self._budget.left > self.loader.cost + FIRST_TRACE
        for watcher, stretch in candidates:
            stretch.samples += 1
            if stretch.samples == HOT - 1:
                self._counted = stretch
                stretch.begin_counting()
            elif stretch.samples < HOT:
                pass
            elif watcher.has_short_calls(stretch):
                stretch.close()
            elif not can_trace:
                continue
            elif self.loader.is_done:
                with self._budget.spending():
                    watcher.takeover.open(stretch)
                self._tried[watcher] = None
            else:
                for _, each in candidates:  # whichever is passed first
                    each.call_at_gate(self.loader.load)
            return True
        return False


def _candidates(watched: list[tuple[FrameType, Watcher]]) -> Iterator[tuple[Watcher, Stretch]]:
    """Yield the stretches worth compiling: the innermost long call's loops, then its callees."""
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
