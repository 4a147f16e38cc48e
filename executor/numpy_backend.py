"""A graph as straight Python that calls NumPy: ready at once, and the reference for native code."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pijit._codegen import Namespace, tuple_text
from pijit.executor.float_events import Event
from pijit.ir.graph import Graph, Node, Value, buffer_owners, written_buffers
from pijit.ir.sizes import Size, render, symbols_in
from pijit.ir.types import Kind
from pijit.ops import buffers
from pijit.ops import elementwise as el
from pijit.ops import movement as move

_WHOLE_VIEWS = (move.reshape, el.identity)


def _namespace() -> Namespace:
    return Namespace(np=np, floordiv=lambda top, bottom: top // bottom if bottom else 0)


def _inputs(graph: Graph) -> list[str]:
    return [f"v{number}" for number in range(len(graph.inputs))]


def _input_sizes(graph: Graph) -> Iterator[str]:
    for symbol, (number, axis) in graph.input_symbols().items():
        yield f"{symbol.name} = v{number}" + ("" if axis is None else f".shape[{axis}]")


def make_matcher(graph: Graph) -> Callable[..., bool]:
    """A function that tells whether the graph was made for its arguments."""
    namespace, known = _namespace(), graph.input_symbols().keys()
    types, sizes = [], [assumption.render() for assumption in graph.assumptions]
    for name, value in zip(_inputs(graph), graph.inputs, strict=True):
        types.append(f"type({name}) is {namespace.name(value.type.python_class)}")
        if value.type.python_class is np.ndarray:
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
    def __init__(self, graph: Graph) -> None:
        writer = _Writer(graph)
        self._function = writer.namespace.define("graph", _inputs(graph), writer.lines)
        self._nodes_by_line = writer.nodes_by_line

    def run(self, inputs: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Event]]:
        log = _Log(self._function, self._nodes_by_line)
        with np.errstate(all="log", call=log):
            return self._function(*inputs), log.events


class _Log:
    def __init__(self, function: Any, nodes_by_line: dict[int, Node]) -> None:
        self.events: list[Event] = []
        self._function, self._nodes_by_line = function, nodes_by_line

    def write(self, message: str) -> None:
        frame: Any = sys._getframe()
        while frame.f_code is not self._function.__code__:
            frame = frame.f_back
        node = self._nodes_by_line[frame.f_lineno]
        if can_warn(node):
            self.events.append(Event(message.removeprefix("Warning: ").strip(), node.position))


def can_warn(node: Node) -> bool:
    """Backward never warns, and nor does arithmetic on Python's own numbers."""
    return not node.is_backward and all(v.type.kind is not Kind.PYTHON for v in node.outputs)


class _Writer:
    """Values are deleted when they are spent, and their memory is reused where NumPy allows."""

    def __init__(self, graph: Graph) -> None:
        self.namespace, self.lines = _namespace(), list(_input_sizes(graph))
        self.nodes_by_line: dict[int, Node] = {}
        self._names = dict(zip(graph.inputs, _inputs(graph), strict=True))
        self._owners: dict[Value, Value] = {}  # the computed array whose memory each value is in
        self._whole: set[Value] = set()  # values that are all of that memory
        self._last_use: dict[Value, int] = {}
        self._last_read: dict[Value, int] = {}  # of an owner's memory, through any view
        self._borrowed: set[Value] = set()  # reads that need no copy
        self._study(graph)
        for value, name in self._names.items():
            if value.type.kind is Kind.PYTHON:
                self.lines.append(f"{name} = {self.namespace.name(value.dtype.type)}({name})")
        for step, node in enumerate(graph.nodes):
            self._write(node, step)
        self.lines.append(f"return {tuple_text(['False', *map(self._result, graph.outputs)])}")

    def _study(self, graph: Graph) -> None:
        for node in graph.nodes:
            for value in node.outputs:
                if not node.primitive.is_view:
                    self._owners[value] = value
                    self._whole.add(value)
                elif node.inputs[0] in self._owners:
                    self._owners[value] = self._owners[node.inputs[0]]
                    if node.primitive in _WHOLE_VIEWS and node.inputs[0] in self._whole:
                        self._whole.add(value)
        for step, used in enumerate([*(node.inputs for node in graph.nodes), graph.outputs]):
            for value in used:
                self._last_use[value] = self._last_read[self._owners.get(value, value)] = step
        owners, next_write = buffer_owners(graph.nodes), dict[Value, int]()
        for step, node in reversed(list(enumerate(graph.nodes))):
            next_write.update(dict.fromkeys(written_buffers(node, owners), step))
            if node.primitive is buffers.read:
                deadline = next_write.get(owners[node.inputs[0]], len(graph.nodes) - 1)
                if self._last_read.get(node.output, 0) <= deadline:
                    self._borrowed.add(node.output)

    def _use(self, value: Value) -> str:
        return self._names[value] if value.literal is None else self.namespace.name(value.literal)

    def _attribute(self, item: Any) -> str:
        if isinstance(item, tuple):
            return tuple_text(map(self._attribute, item))
        return render(item) if isinstance(item, int | Size) else self.namespace.name(item)

    def _write(self, node: Node, step: int) -> None:
        if symbol := node.binds():
            self.lines.append(f"{symbol.name} = int({self._use(node.inputs[0])})")
        arguments = list(map(self._use, node.inputs))
        arguments += [f"{name}={self._attribute(item)}" for name, item in node.attributes.items()]
        if (spent := self._spent_operand(node, step)) is not None:
            arguments.append(f"out={self._use(spent)}")
        call = f"{self.namespace.name(node.primitive.numpy)}({', '.join(arguments)})"
        if not self._borrowed.isdisjoint(node.outputs):
            call = arguments[0]
        for value in node.outputs:
            self._names[value] = f"v{len(self._names)}"
            call = f"{self._names[value]} = {call}"
        self.lines.append(call)
        self.nodes_by_line[len(self.lines) + 1] = node
        done = [v for v in node.inputs if v.literal is None and self._last_use[v] == step]
        if done:
            self.lines.append(f"del {', '.join(dict.fromkeys(map(self._use, done)))}")

    def _spent_operand(self, node: Node, step: int) -> Value | None:
        if not node.primitive.takes_out or not node.output.shape:
            return None
        for value in node.inputs if node.primitive.is_elementwise else node.inputs[:1]:
            sharing = {other for other in node.inputs if self._owners.get(other) is value}
            is_spent = sharing == {value} and self._last_read[value] == step
            is_spent &= value not in self._borrowed
            if is_spent and (value.dtype, value.shape) == (node.output.dtype, node.output.shape):
                return value
        return None

    def _result(self, value: Value) -> str:
        name, type_ = self._use(value), value.type
        if type_.kind is not Kind.ARRAY:
            return f"{self.namespace.name(type_.python_class)}({name})"
        is_fresh = value in self._whole and self._owners[value] in self._last_read
        if is_fresh:
            del self._last_read[self._owners[value]]  # a second result needs its own copy
        return f"np.{'asarray' if is_fresh else 'array'}({name}, order='C')"
