"""Implements `profile()`, which records where the time and the memory go."""

import contextlib
import json
import linecache
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from pijit._support import timeline
from pijit._support.platforms import PLATFORM
from pijit._support.trees import walk
from pijit.executor import observing
from pijit.executor.backends.c import loader
from pijit.executor.queues import RUN
from pijit.ir.analysis import every_node
from pijit.ir.graph import Graph, Node

VERSION = 1
MOST_LINES = 15  # in the summary
PHASES = (
    *("trace", "bprop", "cache", "generate queue", "worker start", "optimise", "compile"),
    *("forward", "forward + backward", "backward", "device", "data load"),
    *("data wait", "compile wait", "backward wait", "device wait"),
)

Line = tuple[str, int, bool]  # the file, the line, and whether this is its backward pass


class Profile(timeline.Timeline):
    """A profile holds the times and the memory use that `profile()` has recorded."""

    __module__ = "pijit"

    def __init__(self) -> None:
        super().__init__()
        self.lines: Counter[Line] = Counter()  # nanoseconds
        self.pool_use: list[tuple[int, int]] = []  # times and bytes
        self.pool_peak = self.pool_now = self.process_peak = 0

    def summary(self) -> str:
        """Return tables of the time by phase and by line, and the peak of memory."""
        end = time.monotonic_ns() if self in timeline.ACTIVE else self.end
        order = [*PHASES, *self.times]
        phases = [
            [phase, str(self.counts[phase]), _milliseconds(self.times[phase])]
            for phase in sorted(self.times, key=order.index)
        ]
        memory = (
            f"memory: the pool peaked at {_megabytes(self.pool_peak)} and ended with "
            f"{_megabytes(self.pool_now)} in use; the process at {_megabytes(self.process_peak)}"
        )
        parts = [
            f"{_milliseconds(end - self.start)} ms in all; threads and the worker overlap",
            _table(["phase", "count", "ms"], phases, "<>>"),
            _table(["line", "forward ms", "backward ms", "source"], self._line_rows(), "<>><"),
            memory,
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def _by_line(self) -> list[tuple[str, int, int, int]]:
        """Return each file and line with its times forward and backward, the longest first."""
        lines = self.lines.copy()
        rows = {(*line[:2], lines[*line[:2], False], lines[*line[:2], True]) for line in lines}
        return sorted(rows, key=lambda row: (-row[2] - row[3], row))

    def _line_rows(self) -> list[list[str]]:
        rows = self._by_line()
        shown = [
            [
                f"{PurePath(file).name}:{line}" if file else "(no line)",
                *map(_milliseconds, times),
                linecache.getline(file, line).strip()[:60],
            ]
            for file, line, *times in rows[:MOST_LINES]
        ]
        if rest := rows[MOST_LINES:]:
            totals = sum(row[2] for row in rest), sum(row[3] for row in rest)
            shown.append([f"({len(rest)} more)", *map(_milliseconds, totals), ""])
        return shown

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which Perfetto and `chrome://tracing` open."""
        lines = [
            {"file": file, "line": line, "forward_ms": forward / 1e6, "backward_ms": backward / 1e6}
            for file, line, forward, backward in self._by_line()
        ]
        totals = {
            "version": VERSION,
            "phases": {
                phase: {"count": count, "ms": self.times[phase] / 1e6}
                for phase, count in self.counts.copy().items()
            },
            "lines": lines,
            "pool_peak_bytes": self.pool_peak,
            "process_peak_bytes": self.process_peak,
            "spans_left_out": self.counts.total() - len(self.spans),
        }
        trace = {"traceEvents": list(self._events()), "displayTimeUnit": "ms", "otherData": totals}
        Path(path).write_text(json.dumps(trace))

    def _events(self) -> Iterator[Mapping[str, object]]:
        spans, own = list(self.spans), os.getpid()
        threads = {(span.process, span.thread): span.thread_name for span in spans}
        for (process, thread), name in threads.items():
            place = {"ph": "M", "pid": process, "tid": thread}
            title = "program" if process == own else "pijit worker"
            yield place | {"name": "process_name", "args": {"name": title}}
            yield place | {"name": "thread_name", "args": {"name": name}}
        for span in spans:
            yield {
                **{"ph": "X", "pid": span.process, "tid": span.thread},
                **{"cat": span.phase, "name": f"{span.phase}: {span.name}"},
                **{"ts": (span.start - self.start) / 1e3, "dur": (span.end - span.start) / 1e3},
            }
        for moment, used in list(self.pool_use):
            counter = {"ph": "C", "pid": own, "name": "memory pool", "args": {"bytes": used}}
            yield counter | {"ts": (moment - self.start) / 1e3}


def _milliseconds(nanoseconds: float) -> str:
    return f"{nanoseconds / 1e6:,.2f}"


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _table(heading: list[str], rows: list[list[str]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    formats = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    lines = ("  ".join(map(format, row, formats)).rstrip() for row in [heading, *rows])
    return "\n".join(lines) if rows else ""


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record what pijit does meanwhile, in all threads and in the worker.

    The result has `.summary()` and `.save(path)`. Leaving waits for pending backward passes.
    """
    _note_memory()  # which ends the stretch whose peak the pool remembers
    result = Profile()
    with observing.in_use(result), timeline.recording(result):
        try:
            yield result
            RUN.drain()
        finally:
            _note_memory()
            result.process_peak = PLATFORM.peak_memory()


def _profiles() -> list[Profile]:
    return [each for each in timeline.ACTIVE if isinstance(each, Profile)]


def _note_memory() -> None:
    if runtime := loader.runtime():
        use = runtime.pool_use()
        for each in _profiles():
            each.pool_peak = max(each.pool_peak, use.recent_peak)
            if use.current != each.pool_now and len(each.pool_use) < timeline.MOST_SPANS:
                each.pool_use.append((time.monotonic_ns(), use.current))
            each.pool_now = use.current


class Stopwatch:
    """A stopwatch times one run of a graph for the profiler, node by node.

    It also adds the times to `totals`, those of a function's `Context`, which the dumps show.
    """

    def __init__(self, totals: Counter[tuple[Node | None, bool, bool]]) -> None:
        self.times: dict[Node | None, float] = defaultdict(float)
        self._totals, self._native = totals, defaultdict[Node | None, float](float)
        self._start, self._here = 0, observing.present_position()

    def before(self, node: Node, inputs: tuple[object, ...]) -> None:
        self._start = time.monotonic_ns()

    def after(self, node: Node, outputs: tuple[object, ...]) -> None:
        self.times[node] += time.monotonic_ns() - self._start

    def add_places(self, shares: Sequence[dict[Node, float]], spent: Sequence[int]) -> None:
        for nodes, nanoseconds in zip(shares, spent, strict=True):
            for node, share in nodes.items() or [(None, 1.0)]:
                self.times[node] += nanoseconds * share
                self._native[node] += nanoseconds * share

    @contextlib.contextmanager
    def running(self, graph: Graph, has_backward: bool) -> Iterator[None]:
        in_backward = observing.IN_BACKWARD.get()
        phase = "backward" if in_backward else "forward + backward" if has_backward else "forward"
        try:
            with timeline.span(phase, graph.name):
                yield
        finally:
            _note_memory()
            profiles = _profiles()
            for node, spent in self.times.items():
                is_backward = in_backward or bool(node and node.is_backward)
                self._totals[node, True, is_backward] += round(self._native[node])
                self._totals[node, False, is_backward] += round(spent - self._native[node])
                position = (node and node.position) or self._here
                file, line = (position.file, position.line) if position else ("", 0)
                for each in profiles:
                    each.lines[file, line, is_backward] += round(spent)


def shares_of(graph: Graph, places: list[list[list[int]]]) -> list[dict[Node, float]]:
    """Return, for each timed section of a kernel, the share of its work that each node does.

    `places` lists for each section the nodes whose results it stores, with their work. That work is
    shared with the nodes that were fused into them.
    """
    nodes = list(every_node(graph))
    producers = {value: node for node in nodes if not node.regions for value in node.outputs}
    stored = {nodes[number] for pairs in places for number, _ in pairs}

    def unstored_operands(node: Node) -> set[Node]:
        return {producers[value] for value in node.inputs if value in producers} - stored

    def fused_into(last: Node) -> dict[Node, int]:
        costs = {node: node.primitive.cost for node in walk([last], unstored_operands)}
        costs[last] = max(costs[last], 1)
        placed = {node: cost for node, cost in costs.items() if node.position and cost}
        return placed or costs  # a tape's push or pop has no line

    result = []
    for pairs in places:
        shares: dict[Node, float] = defaultdict(float)
        total = sum(work for _, work in pairs)
        for number, work in pairs:
            costs = fused_into(nodes[number])
            scale = work / total / sum(costs.values())
            for node, cost in costs.items():
                shares[node] += cost * scale
        result.append({node: share for node, share in shares.items() if share})
    return result
