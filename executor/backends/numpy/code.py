"""Runs a graph as generated Python that calls NumPy, and tests whether arguments fit a graph."""

import contextvars
import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from pijit._support.codegen import Namespace
from pijit._support.devices import device_class
from pijit._support.errors import SideExit
from pijit.executor.backends.numpy.continuation import Halt
from pijit.executor.backends.numpy.float_events import Event
from pijit.executor.backends.numpy.writer import Writer
from pijit.executor.observing import Observer
from pijit.ir.graph import Graph, Node, Position
from pijit.ir.sizes import OPAQUE_FUNCTIONS, render, symbols_in
from pijit.ir.types import Kind


def _namespace() -> Namespace:
    return Namespace(np=np, floordiv=OPAQUE_FUNCTIONS["floordiv"])


def _inputs(graph: Graph) -> list[str]:
    return [f"v{number}" for number in range(len(graph.inputs))]


def _input_sizes(graph: Graph) -> Iterator[str]:
    for symbol, (number, axis) in graph.input_symbols().items():
        yield f"{symbol.name} = v{number}" + ("" if axis is None else f".shape[{axis}]")


def make_matcher(graph: Graph, is_resident: bool = False) -> Callable[..., bool]:
    """Return a function that tells whether arguments fit the graph's types and assumptions.

    With `is_resident`, a device array may stand for any of NumPy's arrays and scalars.
    """
    namespace, known, device = _namespace(), graph.input_symbols().keys(), device_class()
    types, sizes = [], [assumption.render() for assumption in graph.assumptions]
    for name, value in zip(_inputs(graph), graph.inputs, strict=True):
        may_be_on_device = is_resident and value.type.kind is not Kind.PYTHON
        if may_be_on_device:
            types.append(f"type({name}) in {namespace.name((value.type.python_class, device))}")
        else:
            types.append(f"type({name}) is {namespace.name(value.type.python_class)}")
        if may_be_on_device or value.type.python_class is np.ndarray:
            types.append(f"{name}.dtype == {namespace.name(value.dtype)}")
            types.append(f"{name}.ndim == {value.ndim}")
        expected = {f"{name}.shape[{axis}]": dim for axis, dim in enumerate(value.shape)}
        if value.type.equals is not None:
            expected[name] = value.type.equals
        sizes += [
            f"{a} == {render(dim)}" for a, dim in expected.items() if symbols_in(dim) <= known
        ]
    body = [
        *(f"if not {test}: return False" for test in types),
        *_input_sizes(graph),
        *(f"if not {test}: return False" for test in sizes),
        "return True",
    ]
    return namespace.define("matches", _inputs(graph), body)


class NumpyCode:
    def __init__(self, graph: Graph, is_observed: bool = False) -> None:
        self.graph, namespace = graph, _namespace()
        writer = Writer(graph, namespace, _input_sizes(graph), is_observed)
        parameters = ["observer", "poll", "pause", *_inputs(graph)]
        self._function = namespace.define("graph", parameters, writer.lines)
        self._nodes_by_line, self._names = writer.nodes_by_line, writer.names
        is_python = [value.type.kind is Kind.PYTHON for value in graph.outputs[:1]]
        self._is_on_python_numbers = any(is_python)  # which raise errors, but never warn

    def bare(self, observer: Observer | None) -> Callable[..., tuple[Any, ...]]:
        """Return the graph as a plain function of its inputs, in which NumPy itself warns."""
        function = functools.partial(self._function, observer, lambda can_halt: None, None)
        return np.errstate(all="ignore")(function) if self._is_on_python_numbers else function

    def run(
        self,
        inputs: tuple[object, ...],
        events: dict[Event, None],
        observer: Observer | None = None,
        poll: Callable[[bool], None] = lambda can_halt: None,
        pause: Callable[[int, tuple[Any, ...]], None] = lambda slot, state: None,
    ) -> tuple[Any, ...]:
        """Run the graph, and add to `events` what NumPy would warn of.

        `poll` and `pause` are called before iterations of loops, and may raise to end the run.
        """
        log = _Log(self._function, self._nodes_by_line, events, contextvars.copy_context())
        with np.errstate(all="log", call=log):
            try:
                results: tuple[Any, ...] = self._function(observer, poll, pause, *inputs)
            except SideExit as reason:
                reason.position = reason.position or self._position_of(reason)
                raise
            return results

    def _position_of(self, error: Exception) -> Position | None:
        """Return the position of the node that has raised an error."""
        steps = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in steps if frame.f_globals is self._function.__globals__]
        node = self._nodes_by_line.get(lines[-1]) if lines else None
        return node.position if node else None

    def halt(self) -> Halt:
        """Return the state of the run that has stopped at a loop head to call `poll`."""
        frame = _frame_of(self._function)
        held = dict(frame.f_locals)
        values = {value: held[name] for value, name in self._names.items() if name in held}
        return Halt(self._nodes_by_line[frame.f_lineno], values, held)


def _frame_of(function: Callable[..., object]) -> FrameType:
    frame = sys._getframe()
    while frame.f_globals is not function.__globals__:
        assert frame.f_back
        frame = frame.f_back
    return frame


class _Log(NamedTuple):
    function: Callable[..., object]
    nodes_by_line: dict[int, Node]
    events: dict[Event, None]
    callers_context: contextvars.Context  # for `float_events.unlogged`

    def write(self, message: str) -> None:
        node = self.nodes_by_line.get(_frame_of(self.function).f_lineno)
        if node and can_warn(node):
            text = message.removeprefix("Warning: ").strip()
            self.events[Event(text, node.position, node.modes)] = None


def can_warn(node: Node) -> bool:
    """Return whether a node may warn. Backward nodes and Python's own numbers never do."""
    is_forward = not node.is_backward and not node.regions
    return is_forward and all(v.type.kind is not Kind.PYTHON for v in node.outputs)
