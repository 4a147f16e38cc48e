"""Runs a graph on CuPy, op by op: at once, while its kernels are built."""

import contextlib
from collections.abc import Callable
from typing import Any

from pijit.executor.backends.cuda import forms
from pijit.executor.backends.cuda.arguments import Arguments
from pijit.executor.backends.cuda.clock import Clock
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Size, Symbol, as_symbol, substitute
from pijit.ir.types import INT, Kind
from pijit.ops import control, host, runtime

_ON_THE_HOST = (control.stack, control.push, control.pop, runtime.size, host.look)


class Stage:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._spent: dict[Node, list[Value]] = {}  # after each node
        self._find_spent(graph)

    def _find_spent(self, region: Graph) -> None:
        own = {value for node in region.nodes for value in node.outputs} - set(region.outputs)
        for node in reversed(region.nodes):
            self._spent[node] = [
                v for v in dict.fromkeys([*node.uses(), *node.outputs]) if v in own
            ]
            own.difference_update(self._spent[node])
            for inner in node.regions:
                self._find_spent(inner)

    def run(self, arguments: Arguments, poll: Callable[[], None], clock: Clock | None) -> list[Any]:
        """Each trip of a loop calls `poll`, which may raise to end the run."""
        run, graph = _Run(self._spent, arguments, poll, clock), self.graph
        for symbol, (number, axis) in graph.input_symbols().items():
            given = arguments.values[number]
            run.sizes[symbol] = int(given) if axis is None else given.shape[axis]
        inputs = [
            value.dtype.type(given) if value.type.kind is Kind.PYTHON else given
            for value, given in zip(graph.inputs, arguments.values, strict=True)
        ]
        try:
            return [each.copy() for each in run.region(graph, inputs)]  # a result is fresh memory
        except KeyboardInterrupt:
            if run.pause:
                arguments.give_frames(*run.pause)
            raise
        finally:
            run.pause = None
            run.values.clear()  # a traceback must not hold on to the device's memory


class _Run:
    """A value without axes may be a NumPy scalar. Only buffers are ever changed."""

    def __init__(
        self,
        spent: dict[Node, list[Value]],
        arguments: Arguments,
        poll: Callable[[], None],
        clock: Clock | None,
    ) -> None:
        self._spent, self._arguments, self._poll, self._clock = spent, arguments, poll, clock
        self.values: dict[Value, Any] = {}
        self.sizes: dict[Symbol, int] = {}
        self.pause: tuple[Node, list[Any]] | None = None  # the latest, with its state

    def region(self, graph: Graph, inputs: list[Any]) -> list[Any]:
        self.values.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node.primitive is host.pause:
                self.pause = node, list(map(self._data, node.inputs))
            else:
                self.values.update(zip(node.outputs, self._results(node), strict=True))
            for value in self._spent[node]:
                del self.values[value]
        return list(map(self._data, graph.outputs))

    def _data(self, value: Value) -> Any:
        if value.literal is not None and value not in self.values:
            self.values[value] = forms.uploaded(value.literal) if value.shape else value.literal
        return self.values[value]

    def _results(self, node: Node) -> Any:
        primitive, operands = node.primitive, list(map(self._data, node.inputs))
        if primitive is control.branch:
            return self.region(node.regions[0 if operands[0] else 1], [])
        if primitive is control.loop:
            return self._loop(node.regions[0], int(operands[0]), operands[1:])
        if symbol := node.binds():
            self.sizes[symbol] = int(operands[0])
            return [INT.type(self.sizes[symbol])]
        attributes = {name: self._known(item) for name, item in node.attributes.items()}
        if primitive in _ON_THE_HOST:
            return (primitive.numpy(*operands, **attributes),)[: len(node.outputs)]
        is_timed = self._clock and primitive.cost
        with self._clock.timing(node) if self._clock and is_timed else contextlib.nullcontext():
            return self._arguments.perform(node, operands, attributes)

    def _loop(self, body: Graph, limit: int, carried: list[Any]) -> list[Any]:
        index, symbol, go_on = 0, as_symbol(body.inputs[0].type.equals), True
        while index < limit and go_on:
            self._poll()
            if symbol:
                self.sizes[symbol] = index
            go_on, *carried = self.region(body, [INT.type(index), *carried])
            index += 1
        return [INT.type(index), *carried]

    def _known(self, item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(self._known, item))
        return substitute(item, self.sizes) if isinstance(item, Size) else item
