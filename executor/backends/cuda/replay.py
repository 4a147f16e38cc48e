"""Replays runs of launches as CUDA graphs, which costs the host a fraction of launching them.

A run is known by all of its arguments, so a replay does exactly what the launches would. The trips
of a loop repeat within a call, or else from one call to the next, as long as the addresses do.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping

from pijit._support import devices, settings
from pijit.executor.backends.cuda.cublas import Gemm
from pijit.executor.backends.cuda.handles import Stream

FEWEST_LAUNCHES = 6  # fewer are not worth a CUDA graph
MOST_GRAPHS = 256

# A launch is a product, or a kernel's place, blocks, threads and arguments.
Launch = Gemm | tuple[int, int, int, tuple[int, ...]]
Replay = Callable[[], object]


class Launcher:
    def __init__(self, kernels: Mapping[int, Callable[..., None]]) -> None:
        self._kernels, self._lock = kernels, threading.Lock()
        self._can_capture = True
        # A run that was seen once maps to None. One that comes back too seldom is never captured.
        self._graphs: OrderedDict[tuple[Launch, ...], Replay | None] = OrderedDict()

    def launch(self, launches: tuple[Launch, ...]) -> None:
        """Launch kernels on the current stream, as one CUDA graph if they were seen before."""
        if len(launches) >= FEWEST_LAUNCHES and self._can_capture:
            with self._lock:
                is_known = launches in self._graphs
                if is_known and (replay := self._graphs.pop(launches) or self._captured(launches)):
                    self._graphs[launches] = replay
                    replay()
                    return
                self._graphs[launches] = None
                if len(self._graphs) > MOST_GRAPHS:
                    self._graphs.popitem(last=False)
        self._one_by_one(launches, None)

    def _one_by_one(self, launches: tuple[Launch, ...], stream: Stream | None) -> None:
        for launch in launches:
            if isinstance(launch, Gemm):
                launch.enqueue(stream)
            else:
                place, blocks, threads, arguments = launch
                self._kernels[place]((blocks,), (threads,), arguments, stream=stream)

    def _captured(self, launches: tuple[Launch, ...]) -> Replay | None:
        """Record the launches as a CUDA graph, and return its launcher, or None if CUDA refuses."""
        stream = devices.cupy().cuda.Stream(non_blocking=True)
        try:
            stream.begin_capture()
            try:
                self._one_by_one(launches, stream)
            finally:
                replay: Replay = stream.end_capture().launch
        except RuntimeError as error:  # CuPy's errors from CUDA are of this class
            self._can_capture = False
            settings.warn_once("capture", f"a loop is not replayed as a CUDA graph: {error}")
            return None
        return replay
