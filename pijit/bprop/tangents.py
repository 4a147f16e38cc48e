"""Forward mode adds to each node the nodes for its tangents, so it needs no tape.

A branch, a loop or a call also carries tangents, and a buffer's tangent is a buffer. A linear
primitive is applied to the tangents, and an elementwise one scales them by its slopes. The rule of
any other is transposed.

Where the chain rule gives 0 / 0, a rule takes the limit from the nodes around it. The nodes of its
region are transposed all together, which takes a tape for their loops. So are all nodes if one is
a collective, since its messages must come in the same order on a rank that runs on Tensors.
"""

from collections.abc import Iterable, Mapping, Sequence

from pijit._support import timeline
from pijit.bprop import recompute
from pijit.bprop.adjoints import active_values, open_function
from pijit.bprop.limits import Parts, limit_takers, parts_of
from pijit.bprop.reverse import backpropagate
from pijit.bprop.sides import take_sides
from pijit.ir.analysis import all_nodes, influences, recurs
from pijit.ir.builder import current
from pijit.ir.functions import reclose
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import Kind, Type
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.collectives import transposed_results
from pijit.ops.primitives.movement import expanded, filled
from pijit.ops.primitives.pass_through import stop_gradient

_ON_MEMORY = (Effect.ALLOCATE, Effect.READ, Effect.WRITE)


@timeline.span("bprop", "forward transform")
def push_forward(
    nodes: Sequence[Node], seeds: Mapping[Value, Value], results: Sequence[Value], depth: int
) -> list[Value]:
    """Emit the results' tangents, given those of some sources. `depth` is as for `backpropagate`.

    If the nodes have regions or calls, they must lie in the graph being built, after the seeds.
    """
    builder, active = current(), active_values(nodes, seeds)
    take_sides(nodes, active)
    outer, builder.is_backward = (builder.position, builder.is_backward), True
    tangents = _Tangents(dict(seeds), wanted := active & needed_values(nodes, results), depth)
    if transposed_results(nodes) or limit_takers(nodes, wanted, depth):
        tangents.transpose(nodes, [*seeds], [value for value in results if value in wanted])
    else:
        tangents.push(nodes)
    builder.position, builder.is_backward = outer
    return [*map(tangents.whole, results)]


def needed_values(nodes: Sequence[Node], ends: Iterable[Value]) -> set[Value]:
    """Return the values in which `ends`, or another rank's results, may have a derivative."""
    stopped = {node.output for node in all_nodes(nodes) if node.primitive is stop_gradient}
    ends = [*ends, *transposed_results(nodes)]
    return influences(nodes, ends, lambda value: value.type.is_inexact and value not in stopped)


def has_control(nodes: Iterable[Node]) -> bool:
    return any(node.regions or node.primitive.effect is Effect.CALL for node in nodes)


def _is_buffer(value: Value) -> bool:
    return value.type.kind is Kind.BUFFER


def _like(value: Value) -> Value:
    return Value(Type(value.dtype, value.shape))


class _Tangents:
    """This holds the tangents so far. One that is missing is zero, and one may be narrow."""

    def __init__(self, seeds: dict[Value, Value], wanted: set[Value], depth: int) -> None:
        self._of, self._wanted, self._depth = seeds, wanted, depth
        self._outer: list[Value] = []  # the buffers from before the nodes that still lack tangents

    def whole(self, value: Value) -> Value:
        if value not in self._of:
            return filled(0, value.dtype, value.shape)
        return expanded(self._of[value], value.shape)

    def push(self, nodes: Sequence[Node]) -> None:
        outer = (buffers.base_of(x) for x in recompute.outer_buffers(nodes) if self._is_wanted(x))
        self._outer = [*dict.fromkeys(outer)]
        if has_control(nodes):
            self._interleave(current().graph, nodes)
        else:
            self._push_each(nodes)

    def _push_each(self, nodes: Sequence[Node]) -> None:
        for node in filter(self._is_live, nodes):
            current().position = node.position
            self._push(node)

    def _make_outer_buffers(self) -> None:
        self._of |= {base: buffers.zeros_like(base) for base in self._outer}
        self._outer = []

    def _interleave(self, graph: Graph, nodes: Sequence[Node]) -> None:
        live = set(filter(self._is_live, nodes))

        def visit(node: Node) -> None:
            if node in live and has_control([node]):
                self._carry(node)
            graph.nodes.append(node)
            if node in live and not has_control([node]):
                start = len(graph.nodes)
                self._push(node)
                for added in graph.nodes[start:] if node.groups else ():
                    added.groups = node.groups

        current().emit_again(graph, visit)

    def _is_live(self, node: Node) -> bool:
        touched = (v for x in all_nodes([node]) for v in (*x.outputs, *x.buffers(Effect.WRITE)))
        # A recursive call takes tangents even if they are zero, as its function does.
        return any(self._is_wanted(value) for value in touched) or recurs([node])

    def _is_wanted(self, value: Value) -> bool:
        return value in self._wanted or (
            _is_buffer(value) and buffers.base_of(value) in self._wanted
        )

    def _push(self, node: Node) -> None:
        if any(map(_is_buffer, (*node.inputs, *node.outputs))):
            self._push_through_memory(node)
        elif any(value in self._of for value in node.inputs):
            if node.primitive.is_linear:
                self._of[node.output] = self._applied(node)
            elif _has_real_slopes(node):
                self._scale(node)
            else:
                ends = [value for value in node.outputs if value in self._wanted]
                self.transpose([node], [x for x in node.inputs if x in self._of], ends)

    def _applied(self, node: Node) -> Value:
        operands = (self.whole(x) if x.type.is_inexact else x for x in node.inputs)
        return node.primitive(*operands, **node.attributes)

    def _scale(self, node: Node) -> None:
        assert node.primitive.vjp
        for number, operand in enumerate(node.inputs):
            term = (
                node.primitive.vjp(node, number, self._of[operand]) if operand in self._of else None
            )
            if isinstance(term, Value):
                total = self._of.get(node.output)
                self._of[node.output] = term if total is None else total + term

    def transpose(self, nodes: Sequence[Node], starts: list[Value], ends: list[Value]) -> None:
        """Pull zeros back through some nodes, and the tangents back through that."""
        graph, starts, ends = current().graph, [*dict.fromkeys(starts)], [*dict.fromkeys(ends)]
        zeros = [el.identity(filled(0, x.dtype, x.shape), distinct=True) for x in ends]
        earlier = set(graph.nodes)
        found = backpropagate(nodes, zip(ends, zeros, strict=True), starts, self._depth)
        seeds = [(g, self.whole(x)) for g, x in zip(found, starts, strict=True) if g is not None]
        backward = [node for node in graph.nodes if node not in earlier]
        pairs = zip(ends, backpropagate(backward, seeds, zeros), strict=True)
        self._of |= {end: tangent for end, tangent in pairs if tangent is not None}

    def _push_through_memory(self, node: Node) -> None:
        if (primitive := node.primitive) is not control.stack:  # which may stand much earlier
            self._make_outer_buffers()
        if primitive is buffers.allocate:
            self._of[node.output] = buffers.allocate(self.whole(node.inputs[0]))
        elif primitive.effect is Effect.ALLOCATE:
            self._of[node.output] = primitive(**node.attributes)
        elif primitive.effect in _ON_MEMORY and buffers.base_of(node.inputs[0]) in self._of:
            target, *rest = node.inputs
            rest[:1] = map(self.whole, rest[:1])
            if primitive is not buffers.reserve:  # each view makes room for itself
                made = current().emit(primitive, (self._buffer(target), *rest), {**node.attributes})
                self._of.update(zip(node.outputs, made.outputs, strict=True))

    def _buffer(self, view: Value) -> Value:
        if (step := buffers.view_step(view)) is None:
            return self._of[view]
        return buffers.viewed_with_room(step, self._buffer(step.inputs[0]))

    def _carry(self, node: Node) -> None:
        """Give a branch, a loop or a call more operands and results, for tangents."""
        self._make_outer_buffers()
        if node.primitive is control.branch:
            places = [k for k, value in enumerate(node.outputs) if value in self._wanted]
            for region in node.regions:
                self._push_in(region, places)
        elif node.primitive is control.loop:
            places = [k for k, value in enumerate(node.regions[0].inputs) if value in self._wanted]
            node.inputs += tuple(self.whole(node.inputs[k]) for k in places)
            self._add_inputs(node.regions[0], places)
            self._push_in(node.regions[0], places)
        else:
            places = _inexact_places(node.outputs)
            self._carry_in_a_call(node, places)
        added = [_like(node.outputs[k]) for k in places]
        self._of.update(zip((node.outputs[k] for k in places), added, strict=True))
        node.outputs += tuple(added)
        current().producers |= dict.fromkeys(added, node)

    def _carry_in_a_call(self, node: Node, places: list[int]) -> None:
        count = node.attributes["count"]
        given = [*node.inputs[:count]]
        given += [self.whole(given[k]) for k in _inexact_places(given)]
        if node.recurs:
            types = (*node.attributes["types"], *(_like(node.outputs[k]).type for k in places))
            node.inputs, node.attributes = tuple(given), {"count": len(given), "types": types}
            return
        function = open_function(node, self._wanted)
        self._add_inputs(function, _inexact_places(function.inputs))
        self._push_in(function, places)
        node.inputs = tuple(given)
        reclose(node, function)

    def _add_inputs(self, region: Graph, places: list[int]) -> None:
        for value in [region.inputs[k] for k in places]:
            self._of[value] = _like(value)
            region.inputs = [*region.inputs, self._of[value]]

    def _push_in(self, region: Graph, places: list[int]) -> None:
        results = [region.outputs[k] for k in places]
        takers = limit_takers(region.nodes, self._wanted, self._depth)
        parts = parts_of(region, takers, self._wanted, self._depth) if takers else None
        if not parts:
            self._interleave(region, region.nodes)
        with current().inside(region):
            if parts:
                self._push_in_parts(parts, results)
            region.outputs = [*region.outputs, *map(self.whole, results)]

    def _push_in_parts(self, parts: Parts, results: list[Value]) -> None:
        position, nodes = current().position, parts.transposed
        self._push_each(parts.reads)
        made = {value for node in nodes for value in node.outputs}
        starts = [x for node in nodes for x in node.uses() if x in self._of and x not in made]
        ends = [*results, *(x for node in parts.writes for x in node.inputs)]
        self.transpose(nodes, starts, [x for x in ends if x in made and x in self._wanted])
        self._push_each(parts.writes)
        current().position = position


def _inexact_places(values: Sequence[Value]) -> list[int]:
    return [k for k, value in enumerate(values) if value.type.is_inexact]


def _has_real_slopes(node: Node) -> bool:
    """Return whether a node's rule only scales each element, and so is its own transpose."""
    dtypes = {value.dtype for value in (*node.inputs, *node.outputs) if value.type.is_inexact}
    is_scaling = node.primitive.is_elementwise and node.primitive.vjp is not None
    return is_scaling and len(dtypes) == 1 and node.output.type.is_float
