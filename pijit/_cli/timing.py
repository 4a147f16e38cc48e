"""A `Timer` measures where each jitted function's time goes, for `pijit dump`.

The profiler's stopwatches time the lines within graphs, and samples of the stack find all else.
A stopwatch costs far more than a small graph, so once runs are many only some of them get one.
"""

import contextlib
import sys
import time
import weakref
from collections import defaultdict
from types import FrameType

from pijit._cli.sampling import activity_of, is_users, line_of
from pijit._runtime import session
from pijit._runtime.dispatch import Dispatcher, Point
from pijit._support import timeline
from pijit._support.libraries import library_of
from pijit._support.locks import ForkSafeLock
from pijit._wrapper import Jitted, dispatcher_of
from pijit.dump.lines import Samples
from pijit.dump.records import Activity
from pijit.executor import observing
from pijit.executor.run.program import Program
from pijit.ir.text_form import Place

STOPWATCH = 60e-6  # the seconds that timing adds to a run of a graph
CREDIT, SHARE = 0.1, 0.05  # stopwatches may take these seconds, and this share of the time
# Seconds. With Python's usual 5 ms, samples would fall only where the script lets go of the GIL.
SWITCH_INTERVAL = 50e-6

_CALL = "_caller.<locals>.call"  # of a jitted function
_ACTIVITIES: dict[str, Activity] = {
    "native code": "native",
    "the NumPy back end": "numpy",
    "pijit's own Python": "overhead",
    "tracing": "compiling",
    "importing": "compiling",
    "waiting for pijit's queues": "compiling",
}
_COMPILING = Point._trace.__code__, Program.compile.__code__
_FIRST_TIME = Point._trace_and_run.__code__, session.Session._encoded.__code__


class Timer:
    def __init__(self) -> None:
        self._samples = weakref.WeakKeyDictionary[
            Dispatcher, dict[tuple[tuple[Place, ...], Activity], float]
        ]()
        self._began, self._runs = time.perf_counter(), timeline.Timeline()
        self._timing: contextlib.ExitStack | None = None
        self._lock, self._has_stopped = ForkSafeLock(), False
        self._usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL)
        self._ration()

    def finished(self, functions: list[Jitted]) -> dict[Dispatcher, Samples]:
        """Stop measuring, and return the samples of each function."""
        with self._lock:
            self._has_stopped = True
            self._pause()
        sys.setswitchinterval(self._usual_interval)
        return {each: self._samples.get(each, {}) for each in map(dispatcher_of, functions)}

    def sample(self, frames: list[FrameType], seconds: float) -> None:
        lines = list(map(line_of, frames))  # first, since the script soon takes the GIL back
        with self._lock:
            if self._has_stopped:
                return
            self._ration()
            depths = {each: n for n, x in enumerate(frames) if (each := _dispatcher_in(x))}
            for dispatcher, depth in depths.items():
                if found := _found_in(frames[: depth + 1], lines, dispatcher):
                    self._samples.setdefault(dispatcher, defaultdict(float))[found] += seconds

    def _ration(self) -> None:
        """Stop timing runs when that has cost too much, and start again when it can be afforded."""
        spent = STOPWATCH * self._runs.counts.copy().total()
        left = CREDIT + SHARE * (time.perf_counter() - self._began) - spent
        if left < 0:
            self._pause()
        elif left > CREDIT / 2 and not self._timing:
            self._timing = contextlib.ExitStack()
            self._timing.enter_context(observing.in_use(self))
            self._timing.enter_context(timeline.recording(self._runs))

    def _pause(self) -> None:
        if self._timing:
            self._timing.close()
            self._timing = None


def _dispatcher_in(frame: FrameType) -> Dispatcher | None:
    is_call = frame.f_code is session.run.__code__ or frame.f_code.co_qualname == _CALL
    found = frame.f_locals.get("dispatcher") if is_call else None
    return found if isinstance(found, Dispatcher) else None


def _is_source(frame: FrameType, dispatcher: Dispatcher) -> bool:
    if library := dispatcher.options.library:
        return library_of(frame.f_code.co_filename) in (library, None)
    return is_users(frame) and not frame.f_code.co_filename.startswith("<string>")  # a dataclass's


def _found_in(
    frames: list[FrameType], lines: list[int], dispatcher: Dispatcher
) -> tuple[tuple[Place, ...], Activity] | None:
    """Return the lines and the activity within a call, or None if a stopwatch is timing it."""
    own = [depth for depth, frame in enumerate(frames) if _is_source(frame, dispatcher)]
    activity = _ACTIVITIES.get(activity_of(frames[: own[0]] if own else frames), "python")
    if activity == "compiling" or any(frame.f_code in _COMPILING for frame in frames):
        return (), "compiling"
    for frame in (each for each in frames if each.f_code is Program.choose_and_run.__code__):
        variables = frame.f_locals
        if (
            "stopwatch" in variables
            and variables["self"]._context.times is dispatcher.context.times
        ):
            return None
    if activity == "overhead" and any(frame.f_code in _FIRST_TIME for frame in frames):
        return (), "compiling"
    codes = ((frames[depth].f_code, lines[depth]) for depth in own)
    places = dict.fromkeys((code.co_filename, line, code.co_name) for code, line in codes)
    return tuple(places), "overhead" if activity == "python" and not places else activity
