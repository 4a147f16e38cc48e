"""Tracing code that nobody asked to have traced: within a budget, and only for a gain."""

import dataclasses
import itertools
import time
from collections.abc import Iterator

import numpy as np

from pijit.ir.analysis import all_nodes, repeats
from pijit.ir.graph import Effect, Graph, Node
from pijit.ir.types import Kind
from pijit.ops.primitives import rounding
from pijit.tracer.driver.attempt import Request
from pijit.tracer.driver.capture import Capture, capture
from pijit.tracer.state.breaks import Break
from pijit.tracer.state.callers import SizeHistory

CREDIT, SHARE = 1.1, 0.2  # tracing may take these seconds, and this share of the script's time
SHORTEST_TRACE = 0.1  # seconds; each trace leaves as much for the next
# Microseconds: what CPython takes for an operation, and native code for a call to Python.
ON_ARRAYS, ON_NUMPY_SCALARS, ON_PYTHON_NUMBERS, HOST_CALL = 0.7, 0.07, 0.02, 1.5


class OutOfTime(BaseException):
    """Not an `Exception`, which would count as a fault of the tracer's."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Budget:
    def __init__(self) -> None:
        self._began, self._spent = time.perf_counter(), 0.0

    @property
    def left(self) -> float:
        return CREDIT + SHARE * (time.perf_counter() - self._began) - self._spent

    def capture(self, request: Request, must_be_whole: bool) -> Capture:
        began = time.thread_time()
        steps = _steps_within(max(self.left - SHORTEST_TRACE, SHORTEST_TRACE))
        try:
            with rounding.exact():
                captured = capture(request._replace(steps=steps), must_be_whole)
        finally:
            self._spent += time.thread_time() - began
        if call := _costly_call(captured.graph):
            reason = (
                f"{call.attributes.get('name', call.primitive.name)}() would slow a native loop"
            )
            why = Break("host-call", reason, call.position)
            return dataclasses.replace(captured, is_void=True, breaks=[why], sites=[])
        return captured


def _steps_within(seconds: float) -> Iterator[int]:
    deadline = time.thread_time() + seconds
    for step in itertools.count():
        if step % 64 == 0 and time.thread_time() > deadline:
            raise OutOfTime(seconds)
        yield step


def _costly_call(graph: Graph) -> Node | None:
    """One to Python, in an innermost loop that has too little else to gain from native code."""
    for loop in filter(repeats, all_nodes(graph.nodes)):
        body = loop.regions[0].nodes
        nodes = list(all_nodes(body))
        # A call with no result in a branch, such as a `print`, is taken to be rare.
        calls = [
            node
            for node in nodes
            if node.primitive.is_call and not node.primitive.routine
            if node in body or node.attributes.get("gives", True)
        ]
        gain = sum(map(_time_in_cpython, set(nodes) - set(calls)))
        if calls and not any(map(repeats, nodes)) and gain < HOST_CALL * len(calls):
            return calls[0]
    return None


def _time_in_cpython(node: Node) -> float:
    primitive = node.primitive
    if not primitive.cost or primitive.is_view or primitive.effect is Effect.EXIT:
        return 0
    if any(value.shape for value in node.inputs + node.outputs):
        return ON_ARRAYS
    is_python = all(value.type.kind is Kind.PYTHON for value in node.inputs)
    return ON_PYTHON_NUMBERS if is_python else ON_NUMPY_SCALARS


class History(SizeHistory):
    """Counters move on while their code is compiled, so they are symbolic from the first."""

    def __init__(self, counters: set[str]) -> None:
        super().__init__()
        self._counters = counters

    def observe(self, variables: dict[str, object]) -> None:
        """Learn from a call that is not traced."""
        for name, value in variables.items():
            if type(value) is int:
                self.has_changed((name, 0, 0), value)
            elif type(value) is np.ndarray:
                for axis, length in enumerate(value.shape):
                    self.has_changed((name, value.ndim, axis), length)

    def has_changed(self, place: tuple[str, int, int], value: int) -> bool:
        label, ndim, axis = place
        if label.startswith("operand "):  # a loop's item, or the first number or the rows left
            is_moving = label.endswith("[1]") and not axis if "." in label else not ndim
        else:
            is_moving = not ndim and label.rpartition(".")[2] in self._counters
        return is_moving or super().has_changed(place, value)
