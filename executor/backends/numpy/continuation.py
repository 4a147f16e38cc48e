"""Makes a graph of the rest of a run that has reached the head of a loop.

A run that has changed something outside cannot start again when its native code arrives. It moves
there by this graph, whose inputs are the values and sizes that the run holds at that moment.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pijit.ir.analysis import all_nodes, nodes_of_a_trip, pruned, repeats
from pijit.ir.builder import Builder, current
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, Size, Symbol, as_symbol, substitute, symbols_in
from pijit.ir.types import BOOL, INT, Array, Kind, Type
from pijit.ops.primitives import buffers, control, runtime
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move


class Halt(NamedTuple):
    """A halt is the state of a run on the NumPy back end just before a trip of `loop`."""

    loop: Node
    values: Mapping[Value, Any]
    sizes: Mapping[str, int]  # by the names of their symbols


class _Scope:
    """A scope maps the original graph's values and symbols to those in part of the new one."""

    def __init__(self, outer: "_Scope | None" = None) -> None:
        self.values: dict[Value, Value] = dict(outer.values) if outer else {}
        self.sizes: dict[Symbol, Dim] = dict(outer.sizes) if outer else {}


class Continuation:
    """This builds a `graph` that finishes a halted run, from the inputs of `inputs_at`."""

    def __init__(self, original: Graph, loop: Node) -> None:
        self._original, self._numbers = original, itertools.count()
        nodes = list(all_nodes(original.nodes))
        self._producers = {value: node for node in nodes for value in node.outputs}
        self._pushed = _pushed_values(original)
        self._getters: list[Callable[[Halt], object]] = []
        self._held = _Scope()  # what is taken from the halted run
        graph = Graph(original.name, assumptions=original.assumptions)
        with Builder(graph).active():
            for symbol in original.input_symbols():
                self._take_size(symbol)
            results = self._rest_of(original, _path_to(loop, original))
            pairs = zip(results, original.outputs, strict=True)
            graph.outputs = [el.identity(value, kind=like.type.kind) for value, like in pairs]
        self.graph = pruned(graph)

    def inputs_at(self, halt: Halt) -> list[object]:
        return [get(halt) for get in self._getters]

    def _rest_of(self, region: Graph, path: Sequence[Node]) -> list[Value]:
        """Emit what is left of a region. The run is inside each node of `path`."""
        node, *inner = path
        if not inner:
            carried = self._values(node.regions[0].inputs[1:], _Scope())
            results = self._later_trips(node, 0, current().literal(True, BOOL), carried)
        else:
            (side,) = (each for each in node.regions if inner[0] in each.nodes)
            results = self._rest_of(side, inner)
            if repeats(node):
                results = self._later_trips(node, 1, results[0], results[1:])
        scope = _Scope()
        scope.values.update(zip(node.outputs, results, strict=True))
        copies = self._copies(region.nodes[region.nodes.index(node) + 1 :], scope)
        current().graph.nodes += copies
        return self._values(region.outputs, scope)

    def _later_trips(
        self, loop: Node, skipped: int, goes_on: Value, starts: Sequence[Value]
    ) -> list[Value]:
        """Emit the rest of a halted loop, from its present trip or, if `skipped`, the next."""
        (body,), index = loop.regions, loop.regions[0].inputs[0]
        first = self._new_size(lambda halt: int(halt.values[index]) + skipped)
        (limit,) = self._values(loop.inputs[:1], _Scope())
        if limit.literal != control.ENDLESS:
            limit = limit - runtime.size_value(first)
        if not goes_on.literal:
            limit = el.where(goes_on, limit, 0)
        count, scope = self._new_symbol(), _Scope()
        self._rename_symbols(body, scope)
        carried = [self._defined(value, scope) for value in body.inputs[1:]]
        region = Graph(body.name, [Value(Type(INT, (), Kind.PYTHON, count)), *carried])
        if symbol := as_symbol(index.type.equals):
            scope.sizes[symbol] = first + count
        with current().inside(region):
            scope.values[index] = runtime.size_value(first + count)
        region.nodes += self._copies(body.nodes, scope)
        region.outputs = self._values(body.outputs, scope)
        trips, *ends = control.emit(control.loop, [limit, *starts], region)
        return [trips + runtime.size_value(first), *ends]

    def _copies(self, nodes: Sequence[Node], scope: _Scope) -> list[Node]:
        copies = []
        for node in nodes:
            inputs = tuple(self._values(node.inputs, scope))
            if (symbol := node.binds()) and symbol not in self._held.sizes:
                scope.sizes.setdefault(symbol, symbol.size)
            attributes = {key: self._resized(item, scope) for key, item in node.attributes.items()}
            copy = replace(node, inputs=inputs, attributes=attributes)
            copy.regions = tuple(self._region(node, each, _Scope(scope)) for each in node.regions)
            copy.outputs = tuple(self._defined(value, scope) for value in node.outputs)
            copies.append(copy)
        return copies

    def _region(self, node: Node, region: Graph, scope: _Scope) -> Graph:
        if repeats(node):
            self._rename_symbols(region, scope)
        inputs = [self._defined(value, scope) for value in region.inputs]
        nodes = self._copies(region.nodes, scope)
        return Graph(region.name, inputs, nodes, self._values(region.outputs, scope))

    def _rename_symbols(self, body: Graph, scope: _Scope) -> None:
        """Give a loop's symbols new names, since those of the present trip are still in scope."""
        index = as_symbol(body.inputs[0].type.equals)
        for symbol in filter(None, [index, *(node.binds() for node in nodes_of_a_trip(body))]):
            scope.sizes[symbol] = symbol._replace(name=f"rest{next(self._numbers)}").size

    def _defined(self, value: Value, scope: _Scope) -> Value:
        scope.values[value] = Value(self._resized(value.type, scope))
        return scope.values[value]

    def _resized(self, item: Any, scope: _Scope) -> Any:
        """Return a size, a type or a tuple of them, in the symbols of the new graph."""
        if isinstance(item, Size):
            for symbol in sorted(symbols_in(item) - {*scope.sizes, *self._held.sizes}, key=repr):
                self._take_size(symbol)
            return substitute(item, self._held.sizes | scope.sizes)
        if isinstance(item, tuple):
            return tuple.__new__(type(item), [self._resized(part, scope) for part in item])
        return item

    def _values(self, values: Sequence[Value], scope: _Scope) -> list[Value]:
        for value in values:
            if (
                value.literal is None
                and value not in scope.values
                and value not in self._held.values
            ):
                with current().back_in(current().root):
                    self._held.values[value] = self._taken(value)
        return [scope.values.get(value, self._held.values.get(value, value)) for value in values]

    def _taken(self, value: Value) -> Value:
        """Emit what brings a value that the halted run has computed into the new graph."""
        type_, producer = self._resized(value.type, _Scope()), self._producers.get(value)
        if type_.kind is not Kind.BUFFER:
            if type_.equals is not None:
                return runtime.size_value(type_.equals)
            return self._new_array(type_, lambda halt: self._apart(halt.values[value], halt))
        if producer is None:
            return self._new_input(type_, lambda halt: halt.values[value])
        if producer.primitive.is_view:
            (copy,) = self._copies([producer], _Scope())
            current().graph.nodes.append(copy)
            return copy.output
        if producer.primitive is control.stack:
            return self._stack(value)
        if producer.primitive is buffers.rows:
            return self._rows(value, type_)
        return buffers.allocate(self._new_array(type_, lambda halt: halt.values[value]))

    def _apart(self, data: Array, halt: Halt) -> Array:
        """Copy the data if the NumPy back end has left it in memory that the graph writes to."""
        written = (halt.values[x] for x in self._original.inputs if x.type.kind is Kind.BUFFER)
        return data.copy() if any(np.may_share_memory(data, each) for each in written) else data

    def _rows(self, value: Value, type_: Type) -> Value:
        count = self._new_size(lambda halt: len(halt.values[value].array))
        form = Type(type_.dtype, (count, *type_.shape[1:]))
        contents = self._new_array(form, lambda halt: halt.values[value].array)
        rows = buffers.rows(dtype=type_.dtype, shape=type_.shape[1:])
        buffers.make_room(rows, count)
        buffers.store(buffers.write, buffers.some_rows(rows, 0, count), contents)
        return rows

    def _stack(self, value: Value) -> Value:
        """Emit a new stack, and a loop that refills it with what the halted run's stack holds."""

        def lengths(halt: Halt) -> list[int]:
            return [each.size for each in halt.values[value]]

        def elements(halt: Halt) -> object:
            pieces = halt.values[value]
            return np.concatenate(pieces, axis=None) if pieces and has_axes else pieces

        has_axes, stack = bool(self._pushed[value].shape), control.stack(dtype=value.dtype)
        count = self._new_size(lambda halt: len(halt.values[value]))
        total = self._new_size(lambda halt: sum(lengths(halt)))
        flat = self._new_array(Type(value.dtype, (total,)), elements)
        sizes = self._new_array(Type(INT, (count,)), lengths)
        number, start, size = (self._new_symbol() for _ in range(3))
        body = Graph("refill", [Value(Type(INT, (), Kind.PYTHON, number)), Value(Type(INT))])
        with current().inside(body):
            length = move.reshaped(move.along(sizes, 0, number, 1), ())
            runtime.measure(body.inputs[1], binds=start)
            runtime.measure(length, binds=size)
            piece = move.along(flat, 0, start, size if has_axes else 1)
            buffers.store(control.push, stack, piece if has_axes else move.reshaped(piece, ()))
            body.outputs = [current().literal(True, BOOL), body.inputs[1] + length]
        control.emit(control.loop, [runtime.size_value(count), current().literal(0, INT)], body)
        return stack

    def _take_size(self, symbol: Symbol) -> None:
        size = self._held.sizes[symbol] = symbol.size
        self._new_input(Type(INT, (), Kind.PYTHON, size), lambda halt: halt.sizes[symbol.name])

    def _new_symbol(self) -> Size:
        return Symbol(f"rest{next(self._numbers)}").size

    def _new_size(self, get: Callable[[Halt], int]) -> Size:
        self._new_input(Type(INT, (), Kind.PYTHON, size := self._new_symbol()), get)
        return size

    def _new_array(self, like: Type, get: Callable[[Halt], object]) -> Value:
        form = Type(like.dtype, like.shape)
        return self._new_input(form, lambda halt: np.asarray(get(halt), like.dtype))

    def _new_input(self, type_: Type, get: Callable[[Halt], object]) -> Value:
        self._getters.append(get)
        return current().add_input(type_, f"held{len(self._getters)}")


def _pushed_values(graph: Graph) -> dict[Value, Value]:
    """Map each stack to the value that the graph, or a function that it calls, pushes onto it."""
    pushed = {}
    for node in all_nodes(graph.nodes):
        if node.primitive is control.push:
            pushed[node.inputs[0]] = node.inputs[1]
        elif node.function:
            inner = _pushed_values(node.function)
            pairs = zip(node.inputs, node.function.inputs, strict=False)
            pushed |= {stack: inner[own] for stack, own in pairs if own in inner}
    return pushed


def _path_to(loop: Node, region: Graph) -> list[Node]:
    """Return the loops and branches around the loop, outermost first, and then the loop."""
    (node,) = (each for each in region.nodes if loop in all_nodes([each]))
    sides = (each for each in node.regions if loop in all_nodes(each.nodes))
    return [node] if node is loop else [node, *_path_to(loop, next(sides))]
