"""Runs a graph on CuPy op by op, so that a call need not wait until its kernels are built."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from pijit._support.company import is_from_a_signal
from pijit.executor.backends.cuda import forms
from pijit.executor.backends.cuda.clock import Clock
from pijit.executor.backends.cuda.transfers import Arguments
from pijit.ir.functions import bindings
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Size, Symbol, as_symbol, substitute
from pijit.ir.types import INT, Kind
from pijit.ops.primitives import control, host, runtime

_ON_THE_HOST = (control.stack, control.push, control.pop, runtime.size, host.look)


def spent_after(region: Graph) -> dict[Node, list[Value]]:
    """Return for each node, at every depth, the values that are not needed after it."""
    own = {value for node in region.nodes for value in node.outputs} - set(region.outputs)
    spent: dict[Node, list[Value]] = {}
    for node in reversed(region.nodes):
        spent[node] = [v for v in dict.fromkeys([*node.uses(), *node.outputs]) if v in own]
        own.difference_update(spent[node])
        for inner in filter(None, (*node.regions, node.function)):
            spent |= spent_after(inner)
    return spent


class Stage:
    """A stage runs a graph op by op on CuPy. Each loop trip calls `poll`, which may raise."""

    def __init__(
        self,
        spent: dict[Node, list[Value]],
        arguments: Arguments,
        poll: Callable[[], None],
        clock: Clock | None,
    ) -> None:
        self._spent, self._arguments, self._poll, self._clock = spent, arguments, poll, clock
        self._values: dict[Value, Any] = {}  # one without axes may be a NumPy scalar
        self._sizes: dict[Symbol, int] = {}
        self._pause: tuple[Node, list[object]] | None = None  # the latest, with its state
        self._recur: Callable[..., list[object]]  # calls the function that this stage runs

    def run(self, graph: Graph) -> list[object]:
        for symbol, (number, axis) in graph.input_symbols().items():
            given = self._arguments.values[number]
            self._sizes[symbol] = int(given) if axis is None else given.shape[axis]
        inputs = [
            value.dtype.type(given) if value.type.kind is Kind.PYTHON else given
            for value, given in zip(graph.inputs, self._arguments.values, strict=True)
        ]
        try:
            return [each.copy() for each in self._region(graph, inputs)]  # a result is fresh memory
        except BaseException as error:
            if self._pause and (isinstance(error, KeyboardInterrupt) or is_from_a_signal(error)):
                self._arguments.give_frames(*self._pause)
            raise
        finally:
            self._pause = None
            self._values.clear()  # a traceback must not hold on to the device's memory

    def _region(self, graph: Graph, inputs: list[object]) -> list[Any]:
        self._values.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node.primitive is host.pause:
                self._pause = node, list(map(self._data, node.inputs))
            else:
                self._values.update(zip(node.outputs, self._results(node), strict=True))
            for value in self._spent[node]:
                del self._values[value]
        return list(map(self._data, graph.outputs))

    def _data(self, value: Value) -> Any:
        if value.literal is not None and value not in self._values:
            self._values[value] = forms.uploaded(value.literal) if value.shape else value.literal
        return self._values[value]

    def _results(self, node: Node) -> Sequence[object]:
        primitive, operands = node.primitive, list(map(self._data, node.inputs))
        if primitive is control.branch:
            return self._region(node.regions[0 if operands[0] else 1], [])
        if primitive is control.loop:
            return self._loop(node.regions[0], int(operands[0]), operands[1:])
        if node.function:
            sizes = [substitute(size, self._sizes) for size in node.attributes["sizes"]]
            call = functools.partial(self._call, node.function, bindings(node.function, sizes))
            results: Sequence[object] = primitive.numpy(call, *operands, *sizes)
            return results
        if node.recurs:
            return self._recur(*operands)
        if symbol := node.binds():
            self._sizes[symbol] = int(operands[0])
            return [INT.type(self._sizes[symbol])]
        attributes = {name: self._known(item) for name, item in node.attributes.items()}
        if primitive in _ON_THE_HOST:
            return (primitive.numpy(*operands, **attributes),)[: len(node.outputs)]
        is_timed = self._clock and primitive.cost
        with self._clock.timing(node) if self._clock and is_timed else contextlib.nullcontext():
            return self._arguments.perform(node, operands, attributes)

    def _call(self, function: Graph, sizes: dict[Symbol, Any], *inputs: object) -> list[object]:
        self._poll()
        inner = Stage(self._spent, self._arguments, self._poll, self._clock)
        inner._sizes = dict(sizes)
        inner._recur = lambda *operands: self._call(function, sizes, *operands, *sizes.values())
        return inner._region(function, list(inputs))

    def _loop(self, body: Graph, limit: int, carried: list[object]) -> list[object]:
        index, symbol, go_on = 0, as_symbol(body.inputs[0].type.equals), True
        while index < limit and go_on:
            self._poll()
            if symbol:
                self._sizes[symbol] = index
            go_on, *carried = self._region(body, [INT.type(index), *carried])
            index += 1
        return [INT.type(index), *carried]

    def _known(self, item: object) -> object:
        if type(item) is tuple:
            return tuple(map(self._known, item))
        return substitute(item, self._sizes) if isinstance(item, Size) else item
