"""Makes forward mode and dense Jacobians out of reverse sweeps."""

from collections.abc import Callable, Sequence

from pijit._support.errors import GradientError, Unsupported
from pijit.bprop import recompute
from pijit.bprop.adjoints import active_values
from pijit.bprop.reverse import backpropagate
from pijit.bprop.sides import take_sides
from pijit.ir.analysis import all_nodes, messages
from pijit.ir.builder import current
from pijit.ir.cloning import Copies, can_repeat, emit_copies
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.pass_through import custom_vjp
from pijit.ops.primitives.runtime import size_value

NO_FORWARD_MODE = "a function that has a custom_vjp cannot be differentiated in forward mode"
FORWARD_COST = 2  # of a column of a Jacobian, where a row costs 1


class Linear:
    """A `Linear` multiplies vectors by the Jacobian of some nodes with respect to `sources`."""

    def __init__(self, nodes: Sequence[Node], sources: Sequence[Value], depth: int) -> None:
        """Prepare to differentiate `nodes`. The derivatives can be taken `depth` more times."""
        self._nodes, self._sources, self._home = nodes, sources, current().graph
        self._depth = depth

    def _here(self, results: Sequence[Value]) -> tuple[Sequence[Node], list[Value]]:
        """Return the nodes and their `results`, copied if their loops are in another region."""
        if current().graph is self._home or not any(n.regions or n.function for n in self._nodes):
            return self._nodes, list(results)
        nodes = self._nodes
        if recompute.outer_buffers(nodes) or messages(nodes) or not can_repeat(nodes):
            raise Unsupported("merge", "a function with loops and effects is pulled back in a loop")
        take_sides(nodes, active_values(nodes, self._sources))  # copies count as backward nodes
        copies: Copies = {}
        return emit_copies(nodes, copies), [copies.get(value, value) for value in results]

    def pull(self, results: Sequence[Value], cotangents: Sequence[Value]) -> list[Value]:
        nodes, results = self._here(results)
        gradients = backpropagate(
            nodes, zip(results, cotangents, strict=True), self._sources, self._depth
        )
        return _with_zeros(gradients, self._sources)

    def _has_forward_mode(self, results: Sequence[Value], sources: Sequence[Value]) -> bool:
        """Return whether no `custom_vjp` lies between these sources and the results."""
        beyond = active_values(self._nodes, _past_custom_rules(self._nodes, sources))
        return beyond.isdisjoint(results)

    def push(self, results: Sequence[Value], tangents: Sequence[Value | None]) -> list[Value]:
        """Return the results' tangents (forward mode), by differentiating the backward pass."""
        moved = [x for x, dx in zip(self._sources, tangents, strict=True) if dx is not None]
        if not self._has_forward_mode(results, moved):
            raise GradientError(NO_FORWARD_MODE)
        graph, (nodes, outputs) = current().graph, self._here(results)
        dummies = [el.identity(move.filled(0, v.dtype, v.shape), distinct=True) for v in results]
        earlier = set(graph.nodes)
        gradients = backpropagate(
            nodes, zip(outputs, dummies, strict=True), self._sources, self._depth
        )
        pairs = zip(gradients, tangents, strict=True)
        seeds = [(g, t) for g, t in pairs if g is not None and t is not None]
        backward = [node for node in graph.nodes if node not in earlier]
        return _with_zeros(backpropagate(backward, seeds, dummies), results)

    def jacobian(self, results: Sequence[Value]) -> list[list[Value]]:
        """Return the Jacobian of each result in each source. A tall one is built by columns."""

        def row(result: Value, unit: Value) -> list[Value]:
            return self.pull([result], [unit])

        def column(source: Value, unit: Value) -> list[Value]:
            return self.push(results, [unit if x is source else None for x in self._sources])

        rows, columns = (sum(v.type.size for v in each) for each in (results, self._sources))
        is_real = not any(source.type.is_complex for source in self._sources)
        is_tall = (current().hint(rows - FORWARD_COST * columns) or 0) > 0
        is_tall &= not messages(self._nodes)  # a column would move all ranks' inputs at once
        if not (is_tall and is_real and self._has_forward_mode(results, self._sources)):
            return [_stacked(out, self._sources, row) for out in results]
        by_source = [_stacked(x, results, column) for x in self._sources]
        return [
            [
                el.cast(_axes_rotated(blocks[number], x.ndim), x.dtype)
                for x, blocks in zip(self._sources, by_source, strict=True)
            ]
            for number in range(len(results))
        ]


def _past_custom_rules(nodes: Sequence[Node], sources: Sequence[Value]) -> list[Value]:
    """Return the results of each `custom_vjp` that depends on `sources`, even within a call."""
    active, found = active_values(nodes, sources), list[Value]()
    for node in all_nodes(nodes):
        if node.primitive is custom_vjp and not active.isdisjoint(node.inputs[len(node.outputs) :]):
            found += node.outputs
        elif node.function and not active.isdisjoint(node.inputs):
            count, own = node.attributes["count"], node.function.inputs
            outer = (x for x, operand in zip(own, node.inputs, strict=False) if operand in active)
            if _past_custom_rules(node.function.nodes, [*own[:count], *outer]):
                found += [*node.outputs, *node.buffers(Effect.WRITE)]
    return found


def _with_zeros(found: Sequence[Value | None], like: Sequence[Value]) -> list[Value]:
    pairs = zip(found, like, strict=True)
    return [move.filled(0, x.dtype, x.shape) if value is None else value for value, x in pairs]


def _axes_rotated(x: Value, count: int) -> Value:
    return move.transposed(x, [*range(count, x.ndim), *range(count)])


def _stacked(
    seeded: Value, targets: Sequence[Value], apply: Callable[[Value, Value], list[Value]]
) -> list[Value]:
    """Emit a loop that calls `apply(seeded, unit)` for each unit vector, and stacks the results."""
    builder, count = current(), seeded.type.size
    tables = [buffers.allocate(move.filled(0, t.dtype, (count, *t.shape))) for t in targets]
    with builder.inside(body := Graph("body")):
        index = builder.loop_index(count)
        body.inputs = [Value(Type(INT, (), Kind.PYTHON, index))]
        unit = el.cast(el.equal(move.iota(length=count), size_value(index)), seeded.dtype)
        parts = apply(seeded, move.reshaped(unit, seeded.shape))
        for table, found in zip(tables, parts, strict=True):
            row = buffers.some_rows(table, index, 1)
            buffers.store(buffers.write, row, move.reshaped(found, row.shape))
        body.outputs = [builder.literal(True, BOOL)]
    control.emit(control.loop, [size_value(count)], body)
    return [move.reshaped(buffers.read(t), (*seeded.shape, *t.shape[1:])) for t in tables]
