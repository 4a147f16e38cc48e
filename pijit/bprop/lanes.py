"""Makes a sweep carry many tangents or cotangents at once, on a last axis of *lanes*.

Only the nodes that depend on the seeds gain that axis, so the function's own work, its slopes and
its control flow are shared. A node that has no form with lanes is run for each lane in turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pijit.ir.analysis import all_nodes, buffer_owners, dependents, repeats, written_buffers
from pijit.ir.builder import current
from pijit.ir.cloning import emit_copies
from pijit.ir.graph import Effect, Node, Value
from pijit.ir.sizes import Dim, Size, product
from pijit.ir.types import Kind, Type
from pijit.ops.primitives import buffers, control, linalg, reductions
from pijit.ops.primitives import movement as move

# These act on the axes that they name, whatever follows.
_ON_FIRST_AXES = {*reductions.COMBINERS, reductions.recurrence, move.concatenate, move.add_window}
_ON_FIRST_AXES |= {move.broadcast, move.reshape, move.transpose, move.window}
_INDEXED = {move.gather: 1, move.add_at: 2, buffers.write: 2, buffers.accumulate: 2}  # values first
_ON_COLUMNS = (reductions.matmul, linalg.solve, linalg.solve_upper)  # of the second operand


def spread(seeds: dict[Value, Value], count: Dim, results: Sequence[Value]) -> list[Value]:
    """Put each seed's form with lanes in its place, and return the results with `count` lanes."""
    graph = current().graph
    lanes = _Lanes(dict(seeds), _varying(graph.nodes, set(seeds)), count)
    outer, current().is_backward = current().is_backward, True
    current().emit_again(graph, lanes.visit)
    current().is_backward = outer
    return [*map(lanes.whole, results)]


def _varying(nodes: list[Node], varying: set[Value]) -> set[Value]:
    """Return all that differs between lanes. Such a buffer has them from its start."""
    owners, count = buffer_owners(nodes), 0
    while count < len(varying):
        count, varying = len(varying), dependents(nodes, varying, lambda value: True)
        for node in (each for each in all_nodes(nodes) if _lanes_part_ways(each, varying)):
            varying.update(node.outputs, written_buffers(node, owners))
    return varying


def _lanes_part_ways(node: Node, varying: set[Value]) -> bool:
    deciding = (*node.inputs[:1], *(node.regions[0].outputs[:1] if repeats(node) else ()))
    return bool(node.regions) and not varying.isdisjoint(deciding)


def lane_of(x: Value, lane: Dim) -> Value:
    return move.reshape(move.along(x, x.ndim - 1, lane, 1), shape=x.shape[:-1])


class _Lanes:
    def __init__(self, seeds: dict[Value, Value], varying: set[Value], count: Dim) -> None:
        self._of, self._varying, self._count = seeds, varying, count

    def _narrow(self, value: Value) -> Value:
        """Return a value with lanes, or else in a shape that broadcasts against them."""
        if value in self._of:
            return self._of[value]
        return move.reshaped(value, (*value.shape, 1)) if value.shape else value

    def whole(self, value: Value) -> Value:
        return move.expanded(self._narrow(value), (*value.shape, self._count))

    def _with_lanes(self, value: Value) -> Value:
        self._of[value] = Value(Type(value.dtype, (*value.shape, self._count)))
        return self._of[value]

    def visit(self, node: Node) -> None:
        is_made = any(value in self._varying and value not in self._of for value in node.outputs)
        if node.regions and not _lanes_part_ways(node, self._varying):
            self._carry(node)
        elif not (is_made or node.regions or any(value in self._of for value in node.inputs)):
            current().graph.nodes.append(node)
        else:
            self._of.update(zip(node.outputs, self._outputs(node), strict=True))

    def _carry(self, node: Node) -> None:
        places = {k for k, value in enumerate(node.outputs) if value in self._varying}

        def changed(values: Sequence[Value], change: Callable[[Value], Value]) -> list[Value]:
            return [change(value) if k in places else value for k, value in enumerate(values)]

        if node.primitive is control.loop:
            node.inputs = tuple(changed(node.inputs, self.whole))
        for region in node.regions:
            region.inputs = changed(region.inputs, self._with_lanes)
            current().emit_again(region, self.visit)
            with current().inside(region):
                region.outputs = changed(region.outputs, self.whole)
        node.outputs = tuple(changed(node.outputs, self._with_lanes))
        current().graph.nodes.append(node)
        current().producers |= dict.fromkeys(node.outputs, node)

    def _outputs(self, node: Node) -> Sequence[Value]:
        primitive, inputs = node.primitive, node.inputs
        values = _INDEXED.get(primitive, len(inputs))
        if primitive.is_elementwise:
            return [self._whole_result(node)]
        if primitive in _ON_COLUMNS and sum(value in self._of for value in inputs) == 1:
            if inputs[1] in self._of:
                return self._by_columns(node)
            if primitive is reductions.matmul:
                return [self._by_rows(node)]
        is_on_memory = primitive.effect in (Effect.ALLOCATE, Effect.READ, Effect.WRITE)
        is_direct = is_on_memory or primitive in _ON_FIRST_AXES or primitive in _INDEXED
        if not is_direct or any(index in self._of for index in inputs[values:]):
            return self._lane_by_lane(node)
        first = [
            self._of[x] if x.type.kind is Kind.BUFFER else self.whole(x) for x in inputs[:values]
        ]
        attributes = {name: self._attribute(node, name) for name in node.attributes}
        attributes["distinct"] = any(x.type.kind is Kind.BUFFER for x in inputs)
        return current().emit(primitive, (*first, *inputs[values:]), attributes).outputs

    def _whole_result(self, node: Node) -> Value:
        found = node.primitive(*map(self._narrow, node.inputs), **node.attributes)
        return move.expanded(found, (*node.output.shape, self._count))

    def _attribute(self, node: Node, name: str) -> object:
        added = {"shape": self._count, "starts": 0, "steps": 1}
        if node.primitive is move.transpose:
            added["axes"] = node.output.ndim
        return (*node.attributes[name], added[name]) if name in added else node.attributes[name]

    def _by_columns(self, node: Node) -> list[Value]:
        """Emit one product or solution, with each lane as more columns."""
        a, b = node.inputs
        wide = move.reshaped(self._of[b], (*b.shape[:-1], b.shape[-1] * self._count))
        found, *flags = current().emit(node.primitive, (a, wide), {**node.attributes}).outputs
        pairs = zip(flags, node.outputs[1:], strict=True)
        flags = [move.expanded(flag, (*like.shape, self._count)) for flag, like in pairs]
        return [move.reshaped(found, (*node.outputs[0].shape, self._count)), *flags]

    def _by_rows(self, node: Node) -> Value:
        a, b = node.inputs
        *batch, rows, columns = node.output.shape
        shape = *a.shape[:-2], product((rows, self._count)), a.shape[-1]
        tall = move.reshaped(reductions.swap_last(self._of[a]), shape)
        found = move.reshaped(reductions.matmul(tall, b), (*batch, rows, self._count, columns))
        return reductions.swap_last(found)

    def _lane_by_lane(self, node: Node) -> list[Value]:
        shapes = [(self._count, *value.shape) for value in node.outputs]
        pairs = zip(node.outputs, shapes, strict=True)
        tables = [buffers.allocate(move.filled(0, value.dtype, shape)) for value, shape in pairs]

        def trip(lane: Size) -> None:
            copies = {x: lane_of(self._of[x], lane) for x in node.uses() if x in self._of}
            emit_copies([replace(node, groups=())], copies)
            for table, value in zip(tables, node.outputs, strict=True):
                row = buffers.some_rows(table, lane, 1)
                buffers.store(buffers.write, row, move.reshaped(copies[value], row.shape))

        control.in_a_loop(self._count, trip)
        return [move.rotated(buffers.read(table), 1) for table in tables]
