"""A thread looks at the threads' stacks about a hundred times a second."""

import _thread
import itertools
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from pijit._support.libraries import library_of
from pijit._support.platforms import PLATFORM

INTERVAL = 0.005  # seconds; getting the GIL may take as long again
SHARE = 0.01  # of the time, at most, that samples of deep stacks take

Listener = Callable[[list[FrameType], float], None]  # the frames, innermost first, and their time

# Functions go by their names here, as their modules may not have been imported.
_ACTIVITIES = {
    "pijit.tracer.driver.capture.capture": "tracing",
    "pijit.executor.queues.WorkQueue.drain": "waiting for pijit's queues",
    "pijit.executor.backends.numpy.code.NumpyCode.run": "the NumPy back end",
    "pijit.autograd.eager.call": "Tensors outside jit",
    "pijit._cli.auto.loading.Loader.load": "importing",
}
_INVOCATION = "pijit.tracer.deopt.resumption.Invocation.run"
_CALLS_KERNELS = ("pijit.executor.run.program.", _INVOCATION)


class Line(NamedTuple):
    file: str
    number: int
    function: str


def start_sampling(of_this_thread: Listener | None, of_any_thread: Listener | None) -> None:
    """Show the listeners a stack at intervals, here and in each forked child."""

    def start() -> None:
        listeners = of_this_thread, of_any_thread
        _thread.start_new_thread(_sample_forever, (_thread.get_ident(), *listeners))

    if of_this_thread or of_any_thread:
        start()
        PLATFORM.around_forks(after_in_child=start)


def _sample_forever(thread: int, of_main: Listener | None, of_any: Listener | None) -> None:
    now, costs = time.perf_counter(), [0.0, 0.0]
    for turn in itertools.count():
        time.sleep(max(INTERVAL, min(costs) / SHARE))
        before, now, began = now, time.perf_counter(), time.thread_time()
        if of_main:
            of_main(_stack(sys._current_frames().get(thread)), now - before)
        if of_any:
            of_any(_stack(_busy_frame(turn)), now - before)
        costs[turn % 2] = time.thread_time() - began


def _busy_frame(turn: int) -> FrameType | None:
    """Return the innermost frame of each thread in turn, but not of those that plainly wait."""
    tops = sys._current_frames()
    del tops[_thread.get_ident()]  # this very frame, which would close a cycle
    waiting = ("pijit", "threading.py")
    busy = [top for top in tops.values() if library_of(top.f_code.co_filename) not in waiting]
    return busy[turn % len(busy)] if busy else None


def _stack(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def line_of(frame: FrameType) -> int:
    """Return the frame's line, or the last before it: the jump that ends a loop may have none."""
    earlier = (line for start, _, line in frame.f_code.co_lines() if line and start < frame.f_lasti)
    return frame.f_lineno or [frame.f_code.co_firstlineno, *earlier][-1]


class Times:
    """This adds up sampled seconds by activity, such as tracing, and by the user's line."""

    def __init__(self) -> None:
        self.seconds: dict[tuple[str, Line], float] = defaultdict(float)

    def sample(self, frames: list[FrameType], seconds: float) -> None:
        depth = next((depth for depth, frame in enumerate(frames) if is_users(frame)), None)
        if depth is not None:
            code = frames[depth].f_code
            line = Line(code.co_filename, line_of(frames[depth]), code.co_name)
            self.seconds[activity_of(frames[:depth]), line] += seconds


def is_users(frame: FrameType) -> bool:
    """Return whether a frame runs the user's code, and not a library's or generated code."""
    name = frame.f_globals.get("__name__")
    is_scripts = name == "__main__" and frame.f_globals is vars(sys.modules["__main__"])
    is_module = name != "__main__" and name in sys.modules
    return is_scripts or (is_module and library_of(frame.f_code.co_filename) is None)


def activity_of(callees: list[FrameType]) -> str:
    codes = [frame.f_code for frame in reversed(callees)]
    libraries = [library_of(code.co_filename) for code in codes]
    if any(code.co_filename.startswith("<frozen importlib") for code in codes):
        return "importing"
    if "pijit" not in libraries:
        return next(filter(None, libraries), "CPython").removesuffix(".py")
    names = [f"{x.f_globals.get('__name__')}.{x.f_code.co_qualname}" for x in reversed(callees)]
    if found := next((_ACTIVITIES[name] for name in names if name in _ACTIVITIES), None):
        return found
    if codes[-1].co_filename.startswith("<pijit") or names[-1].startswith(_CALLS_KERNELS):
        return "native code"
    return "calls from native code" if _INVOCATION in names else "pijit's own Python"
