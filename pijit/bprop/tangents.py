"""Forward mode adds to each node the nodes for its tangents, so it needs no tape.

A branch, a loop or a call also carries tangents, and a buffer's tangent is a buffer. A linear
primitive is applied to the tangents, and an elementwise one scales them by its slopes. The rule of
any other is transposed.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pijit._support import timeline
from pijit.bprop import recompute
from pijit.bprop.adjoints import active_values, open_function
from pijit.bprop.reverse import backpropagate, needs_neighbours
from pijit.bprop.sides import take_sides
from pijit.ir.analysis import all_nodes, influences, recurs
from pijit.ir.builder import current
from pijit.ir.functions import reclose
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import Kind, Type
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.collectives import is_transposed, transposed_results
from pijit.ops.primitives.movement import expanded, filled
from pijit.ops.primitives.pass_through import stop_gradient

Steps = dict[Node, tuple[list[Node], list[Value]]]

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
    tangents = _Tangents(dict(seeds), active & _needed(nodes, results), depth)
    tangents.push(nodes, results)
    builder.position, builder.is_backward = outer
    return [*map(tangents.whole, results)]


def _needed(nodes: Sequence[Node], ends: Iterable[Value]) -> set[Value]:
    stopped = {node.output for node in all_nodes(nodes) if node.primitive is stop_gradient}
    ends = [*ends, *transposed_results(nodes)]
    return influences(nodes, ends, lambda value: value.type.is_inexact and value not in stopped)


def has_control(nodes: Iterable[Node]) -> bool:
    return any(node.regions or node.primitive.effect is Effect.CALL for node in nodes)


def _is_buffer(value: Value) -> bool:
    return value.type.kind is Kind.BUFFER


def _is_plain(node: Node) -> bool:
    """Return whether a node has nothing to do with memory or control."""
    return not (has_control([node]) or any(map(_is_buffer, (*node.inputs, *node.outputs))))


def _takes_part(node: Node) -> bool:
    """Return whether a node needs tangents even if they are zero, as others count on it."""
    return bool(transposed_results([node])) or recurs([node])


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

    def push(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        outer = (buffers.base_of(x) for x in recompute.outer_buffers(nodes) if self._is_wanted(x))
        self._outer, steps = [*dict.fromkeys(outer)], self._steps(nodes, results)
        if has_control(nodes):
            self._interleave(current().graph, steps)
            return
        for node, step in steps.items():
            current().position = node.position
            self._push(*step)

    def _make_outer_buffers(self) -> None:
        self._of |= {base: buffers.zeros_like(base) for base in self._outer}
        self._outer = []

    def _interleave(self, graph: Graph, steps: Steps) -> None:
        def visit(node: Node) -> None:
            if node in steps and has_control([node]):
                self._carry(node)
            graph.nodes.append(node)
            if node in steps and not has_control([node]):
                start = len(graph.nodes)
                self._push(*steps[node])
                for added in graph.nodes[start:] if node.groups else ():
                    added.groups = node.groups

        current().emit_again(graph, visit)

    def _steps(self, nodes: Sequence[Node], results: Sequence[Value]) -> Steps:
        """Group the nodes that need tangents in runs, by last node, with the values wanted."""
        live = [node for node in nodes if self._is_live(node)]
        if not any(needs_neighbours(node, self._depth) for node in live):
            return {x: ([x], [v for v in x.outputs if v in self._wanted]) for x in live}
        steps, uses = {}, Counter([*results, *(value for node in live for value in node.uses())])
        for is_plain, group in itertools.groupby(live, _is_plain):
            for run in [[*group]] if is_plain else ([node] for node in group):
                own = Counter(value for node in run for value in node.inputs)
                made = (v for node in run for v in node.outputs if v in self._wanted)
                steps[run[-1]] = run, [value for value in made if uses[value] > own[value]]
        return steps

    def _is_live(self, node: Node) -> bool:
        touched = (v for x in all_nodes([node]) for v in (*x.outputs, *x.buffers(Effect.WRITE)))
        return any(self._is_wanted(value) for value in touched) or _takes_part(node)

    def _is_wanted(self, value: Value) -> bool:
        return value in self._wanted or (
            _is_buffer(value) and buffers.base_of(value) in self._wanted
        )

    def _push(self, run: list[Node], ends: list[Value]) -> None:
        node, *others = run
        if not _is_plain(node):
            self._push_through_memory(node)
        elif others or is_transposed(node) or needs_neighbours(node, self._depth):
            self._transpose(run, ends)
        elif any(value in self._of for value in node.inputs):
            if node.primitive.is_linear:
                self._of[node.output] = self._applied(node)
            elif _has_real_slopes(node):
                self._scale(node)
            else:
                self._transpose(run, ends)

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

    def _transpose(self, run: list[Node], ends: list[Value]) -> None:
        """Pull zeros back through some nodes, and the tangents back through that."""
        graph = current().graph
        starts = [*dict.fromkeys(x for node in run for x in node.inputs if x in self._of)]
        zeros = [el.identity(filled(0, x.dtype, x.shape), distinct=True) for x in ends]
        earlier = set(graph.nodes)
        found = backpropagate(run, zip(ends, zeros, strict=True), starts, self._depth)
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
            region.inputs.append(self._of[value])

    def _push_in(self, region: Graph, places: list[int]) -> None:
        results = [region.outputs[k] for k in places]
        self._interleave(region, self._steps(region.nodes, results))
        with current().inside(region):
            region.outputs = [*region.outputs, *map(self.whole, results)]


def _inexact_places(values: Sequence[Value]) -> list[int]:
    return [k for k, value in enumerate(values) if value.type.is_inexact]


def _has_real_slopes(node: Node) -> bool:
    """Return whether a node's rule only scales each element, and so is its own transpose."""
    dtypes = {value.dtype for value in (*node.inputs, *node.outputs) if value.type.is_inexact}
    is_scaling = node.primitive.is_elementwise and node.primitive.vjp is not None
    return is_scaling and len(dtypes) == 1 and node.output.type.is_float
