"""A thread looks at the main thread's stack about a hundred times a second."""

import _thread
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import FrameType

from pijit._support.libraries import library_of
from pijit.autograd import eager
from pijit.executor.backends.numpy.code import NumpyCode
from pijit.executor.queues import WorkQueue
from pijit.executor.run.program import Program
from pijit.ir.graph import Position
from pijit.tracer.deopt.resumption import Invocation
from pijit.tracer.driver.capture import capture

INTERVAL = 0.005  # seconds; getting the GIL may take as long again

Listener = Callable[[list[FrameType], float], None]  # the frames, innermost first, and their time

_ACTIVITIES = {
    capture.__code__: "tracing",
    WorkQueue.drain.__code__: "waiting for pijit's queues",
    NumpyCode.run.__code__: "the NumPy back end",
    eager.call.__code__: "Tensors outside jit",
}
_INVOCATION = Invocation.run.__code__
_CALLS_KERNELS = ("<pijit", Program.choose_and_run.__code__.co_filename)  # files


def start_sampling(listeners: Sequence[Listener]) -> None:
    """Show the listeners this thread's stack at intervals, here and in each forked child."""

    def start() -> None:
        _thread.start_new_thread(_sample_forever, (_thread.get_ident(), listeners))

    if listeners:
        start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=start)


def _sample_forever(thread: int, listeners: Sequence[Listener]) -> None:
    now = time.perf_counter()
    while True:
        time.sleep(INTERVAL)
        before, now = now, time.perf_counter()
        _sample(sys._current_frames().get(thread), now - before, listeners)


def _sample(frame: FrameType | None, seconds: float, listeners: Sequence[Listener]) -> None:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    for listener in listeners:
        listener(frames, seconds)


def line_of(frame: FrameType) -> int:
    """Return the frame's line, or the last before it: the jump that ends a loop may have none."""
    earlier = (line for start, _, line in frame.f_code.co_lines() if line and start < frame.f_lasti)
    return frame.f_lineno or [frame.f_code.co_firstlineno, *earlier][-1]


class Times:
    """This adds up sampled seconds by activity, such as tracing, and by the user's line."""

    def __init__(self) -> None:
        self.seconds: dict[tuple[str, Position], float] = defaultdict(float)

    def sample(self, frames: list[FrameType], seconds: float) -> None:
        depth = next((depth for depth, frame in enumerate(frames) if _is_users(frame)), None)
        if depth is not None:
            code = frames[depth].f_code
            line = Position(code.co_filename, line_of(frames[depth]), code.co_name)
            self.seconds[_activity(frames[:depth]), line] += seconds


def _is_users(frame: FrameType) -> bool:
    """Return whether a frame runs the user's code, and not a library's or generated code."""
    name = frame.f_globals.get("__name__")
    is_scripts = name == "__main__" and frame.f_globals is vars(sys.modules["__main__"])
    is_module = name != "__main__" and name in sys.modules
    return is_scripts or (is_module and library_of(frame.f_code.co_filename) is None)


def _activity(callees: list[FrameType]) -> str:
    codes = [frame.f_code for frame in reversed(callees)]
    libraries = [library_of(code.co_filename) for code in codes]
    if any(code.co_filename.startswith("<frozen importlib") for code in codes):
        return "importing"
    if "pijit" not in libraries:
        return next(filter(None, libraries), "CPython").removesuffix(".py")
    if found := next((_ACTIVITIES[code] for code in codes if code in _ACTIVITIES), None):
        return found
    if codes[-1].co_filename.startswith(_CALLS_KERNELS) or codes[-1] is _INVOCATION:
        return "native code"
    return "calls from native code" if _INVOCATION in codes else "pijit's own Python"
