"""Replays runs of launches as CUDA graphs, which costs the host a fraction of launching them.

A run is known by all of its arguments, so a replay does exactly what the launches would. The trips
of a loop repeat within a call, or else from one call to the next, as long as the addresses do.
"""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from pijit._support import devices, settings
from pijit.executor.backends.cuda.blas import Gemm

FEWEST_LAUNCHES = 6  # that are worth a graph
MOST_GRAPHS = 256

# A product; or a kernel's place, blocks, threads and arguments.
Launch = Gemm | tuple[int, int, int, tuple[int, ...]]


class Launcher:
    def __init__(self, kernels: Mapping[int, Any]) -> None:
        self._kernels, self._lock = kernels, threading.Lock()
        self._can_capture = True
        # A run that was seen once has None. One that comes back too seldom is never captured.
        self._graphs: OrderedDict[tuple[Launch, ...], Any] = OrderedDict()

    def launch(self, launches: tuple[Launch, ...]) -> None:
        """On the current stream."""
        if len(launches) >= FEWEST_LAUNCHES and self._can_capture:
            with self._lock:
                is_known = launches in self._graphs
                if is_known and (graph := self._graphs.pop(launches) or self._captured(launches)):
                    self._graphs[launches] = graph
                    graph.launch()
                    return
                self._graphs[launches] = None
                if len(self._graphs) > MOST_GRAPHS:
                    self._graphs.popitem(last=False)
        self._one_by_one(launches, None)

    def _one_by_one(self, launches: tuple[Launch, ...], stream: Any) -> None:
        for launch in launches:
            if isinstance(launch, Gemm):
                launch.enqueue(stream)
            else:
                place, blocks, threads, arguments = launch
                self._kernels[place]((blocks,), (threads,), arguments, stream=stream)

    def _captured(self, launches: tuple[Launch, ...]) -> Any:
        """None if CUDA refuses. A capture runs nothing, so the launches are then still due."""
        stream = devices.cupy().cuda.Stream(non_blocking=True)
        try:
            stream.begin_capture()
            try:
                self._one_by_one(launches, stream)
            finally:
                graph = stream.end_capture()
        except RuntimeError as error:  # as are those of CUDA's runtime and driver
            self._can_capture = False
            settings.warn_once("capture", f"a loop is not replayed as a CUDA graph: {error}")
            return None
        return graph
