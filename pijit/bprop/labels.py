"""Builds a graph that finds which sources each element of some results depends on.

It repeats the nodes on labels (`links.py`), and computes the indices and sizes that those need. Its
inputs are the *facts*: the values outside all regions that these follow from. While the facts stay
the same, so does the answer.

At first floats are *unknown*. A branch on one takes both sides, and a loop that one ends takes any
number of trips. If an index or a size within a region needs a float, the graph follows the path
that the call takes, and that float is among the facts.
"""

import contextlib
from collections import ChainMap
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from pijit._support.errors import Unsupported
from pijit.bprop import recompute
from pijit.bprop.adjoints import active_values, open_function
from pijit.bprop.links import Links, constants
from pijit.bprop.reverse import backpropagate
from pijit.ir.analysis import (
    all_nodes,
    buffer_owners,
    dependents,
    influences,
    pruned,
    repeats,
    written_buffers,
)
from pijit.ir.builder import current
from pijit.ir.cloning import Copies, emit_copies
from pijit.ir.functions import closed, free_symbols
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import Dim, Shape, Symbol, as_symbol
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import buffers, control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import matmul, swap_last
from pijit.ops.primitives.runtime import as_size, size_value

_VIEWS = (move.broadcast, move.reshape, move.transpose, move.window)
_MOVES = {*_VIEWS, move.gather, move.concatenate, buffers.strided, buffers.read, buffers.allocate}
_MOVES |= {buffers.write, buffers.rows, buffers.reserve, control.stack, control.push, control.pop}
_FIRST_INDEX = {move.gather: 1, move.add_at: 2, buffers.write: 2, buffers.accumulate: 2}
_FACTORS = {el.multiply: (0, 1), el.mul_zero: (0, 1), el.divide: (0,)}  # whose zeros stay zeros


class _NeedsFloats(Exception):
    """The labels cannot be found while floats are unknown."""


def labelling(
    nodes: Sequence[Node],
    sources: Sequence[Value],
    results: Sequence[Value],
    contents: Mapping[Value, Value],
) -> tuple[Graph, list[Value]]:
    """Return a closed graph and the facts to run it on. The nodes lie in the graph being built.

    It gives the two ends of each link, and then the labels of the results. The sources' elements
    have the labels from 1 on. `contents` has what earlier buffers hold before the nodes run.
    """
    with contextlib.suppress(_NeedsFloats):
        return _Labeller(nodes, sources, results, contents, follows_path=False).graph()
    try:
        return _Labeller(nodes, sources, results, contents, follows_path=True).graph()
    except _NeedsFloats:
        raise Unsupported("opaque-call", "a loop's sparsity depends on a call to Python") from None


def _deciding(node: Node) -> list[Value]:
    """Return the values that decide whether a node's regions run, and how often."""
    return [node.inputs[0], *(node.regions[0].outputs[:1] if repeats(node) else ())]


def _varying(nodes: Sequence[Node], given: Container[Value] = ()) -> set[Value]:
    """Return the values that follow from floats. An integer outside all regions is a fact."""
    everything, owners = list(all_nodes(nodes)), buffer_owners(nodes)
    made = {value for node in everything for value in node.outputs}
    found = {x for node in nodes for x in node.uses() if x not in made and x.literal is None}
    found = {x for x in found if x.type.is_inexact or x in given}
    found.update(x for node in everything if _is_hosted(node) for x in node.outputs)
    facts = {
        x for node in nodes for x in node.outputs if x.dtype.kind in "iu" and not _is_buffer(x)
    }
    found, count = found - facts, -1
    while count < len(found):
        count, found = len(found), dependents(nodes, found, lambda value: value not in facts)
        for node in (x for x in everything if x.regions and not found.isdisjoint(_deciding(x))):
            written = (x for x in written_buffers(node, owners) if not control.is_stack(x))
            found |= {*node.outputs, *node.regions[0].inputs, *written} - facts
        bases = {buffers.base_of(x) for x in found.intersection(owners)}
        found |= {*bases, *(x for x in owners if buffers.base_of(x) in bases)}
    return found


def _is_buffer(value: Value) -> bool:
    return value.type.kind is Kind.BUFFER


def _is_hosted(node: Node) -> bool:
    return node.primitive.effect in (Effect.HOST, Effect.EXIT)


def _bound_in(regions: Sequence[Graph]) -> set[Symbol | None]:
    nodes = [node for region in regions for node in all_nodes(region.nodes)]
    regions = [*regions, *(region for node in nodes for region in node.regions)]
    indices = (as_symbol(x.type.equals) for region in regions for x in region.inputs[:1])
    return {*indices, *(node.binds() for node in nodes)}


def _clamped(x: Value, low: Dim, high: Dim) -> Value:
    return el.minimum(el.maximum(x, size_value(low)), size_value(high))


class _Labeller:
    def __init__(
        self,
        nodes: Sequence[Node],
        sources: Sequence[Value],
        results: Sequence[Value],
        contents: Mapping[Value, Value],
        follows_path: bool,
    ) -> None:
        self._nodes, self._sources, self._contents = nodes, sources, contents
        self._results, self._home, self._follows_path = results, current().graph, follows_path
        needed = influences(nodes, results, lambda value: value.type.is_inexact)
        self._active, self._varying = active_values(nodes, sources) & needed, _varying(nodes)
        self._active |= {buffers.base_of(x) for x in self._active if _is_buffer(x)}
        self._unknown = set() if follows_path else self._varying
        self._moving = dependents(nodes, sources, lambda value: True)
        regions = [region for node in nodes for region in node.regions]
        self._inner, self._inner_symbols = {*_defined_in(regions)}, _bound_in(regions)
        self._has_stacks = _has_stacks(nodes)
        self._copies: Copies = {}  # of the nodes' own values
        self._labels: dict[Value, Value] = {}
        self._masks: dict[Value, Value] = {}
        self._guesses = 0  # how many of the open regions may not run in this call
        self._links: Links

    def graph(self) -> tuple[Graph, list[Value]]:
        builder = current()
        with builder.inside(region := Graph("labels")):
            builder.known = ChainMap()  # or else equal nodes from outside would become facts
            self._links = Links()
            self._labels = {source: self._links.fresh(source.shape) for source in self._sources}
            self._copies = recompute.refilled(self._nodes, self._contents)
            outer = [x for x in self._contents if x in self._active]
            blank = {x: constants(self._contents[x].shape) for x in outer}
            self._labels |= recompute.refilled(self._nodes, blank)
            self._visit(self._nodes, is_outermost=True)
            labels = [*map(self._whole, self._results)]
            region.outputs = [*self._links.noted(), *labels]
        graph, facts = closed(pruned(region))
        symbols = free_symbols(graph)
        is_at_hand = all(x not in self._inner and not _is_buffer(x) for x in facts)
        if not (is_at_hand and self._inner_symbols.isdisjoint(symbols)):
            raise _NeedsFloats
        graph.inputs[:0] = [Value(Type(INT, (), Kind.PYTHON, each.size)) for each in symbols]
        return graph, [*(size_value(each.size) for each in symbols), *facts]

    def _copy(self, value: Value) -> Value:
        return self._copies.get(value, value)

    def _whole(self, value: Value) -> Value:
        return self._labels[value] if value in self._labels else constants(value.shape)

    def _visit(self, nodes: Sequence[Node], is_outermost: bool = False) -> None:
        for node in nodes:
            if _is_hosted(node) or not self._contents.keys().isdisjoint(node.outputs):
                continue
            if node.primitive.effect is Effect.CALL:
                self._call(node)
            elif not node.regions:
                self._step(node, is_outermost)
            elif self._unknown.isdisjoint(_deciding(node)):
                self._follow(node)
            else:
                (self._close_loop if repeats(node) else self._take_both_sides)(node)
            if is_outermost and (node.regions or node.function):
                self._copies = {k: v for k, v in self._copies.items() if k not in node.outputs}

    def _step(self, node: Node, is_outermost: bool) -> None:
        """Label a node's results, and copy it unless they are unknown or can be had as facts."""
        made = node.outputs or node.inputs[:1]
        if is_outermost:
            is_constant = all(x.literal is not None or x in self._copies for x in node.inputs)
            is_pure = node.primitive.effect is Effect.NONE and not node.binds()
            is_copied = is_pure and (is_constant or node.primitive is move.broadcast)
            is_copied |= _is_buffer(made[0])
        else:
            is_copied = self._unknown.isdisjoint(made)
        is_on_buffer = any(map(_is_buffer, node.inputs[:1]))
        is_labelled = not self._active.isdisjoint(made)
        is_labelled = node.inputs[0] in self._labels if is_on_buffer else is_labelled
        node = self._made_safe(node) if self._guesses and (is_copied or is_labelled) else node
        if is_copied:
            emit_copies([replace(node, groups=())], self._copies)
        if is_labelled:
            self._label(node)

    def _made_safe(self, node: Node) -> Node:
        """Return a form of the node that stays within its arrays, where no check has run."""
        builder, inputs, attributes = current(), [*node.inputs], dict(node.attributes)
        shapes = (dim for value in (*node.inputs, *node.outputs) for dim in value.shape)
        if any(builder.hint(dim) in (None, 0, buffers.ENDLESS_ROWS) for dim in shapes):
            raise _NeedsFloats
        if (symbol := node.binds()) and symbol.minimum is not None:
            inputs[0] = el.maximum(self._copy(inputs[0]), symbol.minimum)
        first = _FIRST_INDEX.get(node.primitive, len(inputs))
        for axis, index in enumerate(inputs[first:]):
            builder.decide(length := inputs[0].shape[axis], ">=", 1)
            inputs[first + axis] = _clamped(self._copy(index), 0, length - 1)
        if "starts" in attributes:
            box = node.output if node.primitive is move.window else node.inputs[1]
            axes = attributes["starts"], attributes["steps"], box.shape, node.inputs[0].shape
            attributes["starts"] = tuple(map(_safe_start, *axes))
        return replace(node, inputs=tuple(inputs), attributes=attributes)

    def _label(self, node: Node) -> None:
        primitive, links = node.primitive, self._links
        first = _FIRST_INDEX.get(primitive, len(node.inputs))
        values, indices = node.inputs[:first], [*map(self._copy, node.inputs[first:])]
        if primitive is buffers.accumulate or (primitive is buffers.write and self._guesses):
            if values[1] in self._labels:
                links.add(self._labels[values[0]], self._labels[values[1]], indices)
            return
        if primitive in _MOVES:
            attributes = {k: INT if k == "dtype" else v for k, v in node.attributes.items()}
            operands = (*map(self._whole, values), *indices)
            found = current().emit(primitive, operands, {**attributes, "distinct": True}).outputs
        elif primitive.is_view and _is_buffer(node.output):
            found = (self._labels[values[0]],)
        elif primitive in (move.add_at, move.add_window):
            total = part = buffers.allocate(self._whole(values[0]))
            if primitive is move.add_window:
                part = move.window(total, **node.attributes, shape=values[1].shape)
            links.add(part, self._whole(values[1]), indices)
            found = (buffers.read(total),)
        elif primitive is el.where and values[0] not in self._varying:
            found = (el.where(self._copy(values[0]), *map(self._whole, values[1:])),)
        elif "rule" in node.attributes and "solver" not in node.attributes:
            found = self._through_rule(node)
        elif primitive is matmul:
            found = (self._product(values[0], values[1], node.output.shape),)
        else:
            found = (*links.through(node, [self._labels.get(value) for value in values]),)
            for mask in (self._mask(values[place]) for place in _FACTORS.get(primitive, ())):
                found = found if mask is None else (el.where(mask, *found, 0),)
        pairs = zip(node.outputs, found, strict=True)
        self._labels |= {value: labels for value, labels in pairs if value.type.is_inexact}

    def _through_rule(self, node: Node) -> tuple[Value, ...]:
        """Label the results of a function with its own rule, by reversing its pullback's links."""
        operands = [x for x in dict.fromkeys(node.inputs) if x in self._labels]
        seeds = {Value(x.type): self._links.fresh(x.shape) for x in node.outputs}
        with current().inside(rule := Graph("rule", [*seeds])):
            pairs = zip(node.outputs, seeds, strict=True)
            gradients = backpropagate([replace(node, groups=())], pairs, operands)
        self._admit(rule)
        outer = self._labels, self._active
        self._labels, self._active = dict(seeds), active_values(rule.nodes, seeds)
        with self._links.reversed():
            self._visit(rule.nodes)
        found, (self._labels, self._active) = self._labels, outer
        for operand, gradient in zip(operands, gradients, strict=True):
            if gradient in found:
                self._links.link(found[gradient], self._labels[operand])
        return tuple(seeds.values())

    def _admit(self, region: Graph) -> None:
        """Take note of the values of a region that is not among the nodes."""
        self._varying |= _varying(region.nodes, self._varying) | {*region.inputs}
        self._inner.update(_defined_in([region]))
        self._inner_symbols |= _bound_in([region])
        self._has_stacks |= _has_stacks(region.nodes)

    def _product(self, left: Value, right: Value, shape: Shape) -> Value:
        if (mask := self._mask(left)) is not None:
            return self._links.thinned_product(mask, self._whole(right), shape)
        if (mask := self._mask(right)) is not None:
            turned = swap_last(mask), swap_last(self._whole(left)), (*shape[:-2], *shape[:-3:-1])
            return swap_last(self._links.thinned_product(*turned))
        return self._links.product(self._labels.get(left), self._labels.get(right), shape)

    def _mask(self, factor: Value) -> Value | None:
        """Return where a factor is not zero, if it is taken from a constant matrix."""
        step, builder = current().producers.get(factor), current()
        if factor in self._moving or _is_buffer(factor):
            return None
        if step and step.primitive in (*_VIEWS, move.gather, el.convert):
            step = self._made_safe(step) if self._guesses and factor in self._inner else step
            if factor in self._inner or step.primitive in _VIEWS:
                mask, indices = self._mask(step.inputs[0]), map(self._copy, step.inputs[1:])
                if mask is None or step.primitive is el.convert:
                    return mask
                return step.primitive(mask, *indices, **step.attributes)
        if factor.ndim < 2 or factor in self._inner:
            return None
        if factor.literal is not None or factor in self._copies:
            return el.not_equal(self._copy(factor), 0)
        if factor not in self._masks:
            mask = self._masks[factor] = Value(Type(BOOL, factor.shape))
            operands = factor, el.constant(0, factor)
            self._home.nodes.append(Node(el.not_equal, operands, {}, (mask,), is_backward=True))
            builder.adopt(self._home.nodes[-1:])
        return self._masks[factor]

    def _carried(self, values: Sequence[Value]) -> tuple[list[int], list[int]]:
        """Return the places of the values that a region must give, and of those with labels."""
        known = [k for k, value in enumerate(values) if value not in self._unknown]
        return known, [k for k, value in enumerate(values) if value in self._active]

    def _pack(self, values: Sequence[Value], places: tuple[list[int], list[int]]) -> list[Value]:
        known, active = places
        return [*(self._copy(values[k]) for k in known), *(self._whole(values[k]) for k in active)]

    def _unpack(
        self, values: Sequence[Value], places: tuple[list[int], list[int]], found: Sequence[Value]
    ) -> None:
        known, active = ([values[k] for k in each] for each in places)
        self._copies.update(zip(known, found, strict=False))
        self._labels.update(zip(active, found[len(known) :], strict=True))

    def _region(
        self, region: Graph, given: tuple[list[int], list[int]], gives: tuple[list[int], list[int]]
    ) -> Graph:
        types = [region.inputs[k].type for k in given[0]]
        types += [_of_labels(region.inputs[k]) for k in given[1]]
        with current().inside(found := Graph(region.name, [*map(Value, types)])):
            self._unpack(region.inputs, given, found.inputs)
            self._visit(region.nodes)
            found.outputs = self._pack(region.outputs, gives)
        return found

    def _follow(self, node: Node) -> None:
        """Emit a branch or a loop that runs as the node's own does."""
        if repeats(node):
            if self._guesses and node.regions[0].outputs[0].literal is None:  # it may never end
                raise _NeedsFloats
            given = gives = self._carried(node.regions[0].inputs)
            operands = self._pack(node.inputs, given)
        else:
            given, gives = ([], []), self._carried(node.outputs)
            operands = [self._copy(node.inputs[0])]
        regions = [self._region(region, given, gives) for region in node.regions]
        self._unpack(node.outputs, gives, control.emit(node.primitive, operands, *regions))

    def _call(self, node: Node) -> None:
        if not self._follows_path:
            raise _NeedsFloats
        arguments = node.inputs[: node.attributes["count"]]
        given, gives = (
            ([*range(len(values))], [k for k, x in enumerate(values) if x.type.is_inexact])
            for values in (arguments, node.outputs)
        )
        if node.recurs:
            types = [*node.attributes["types"], *(_of_labels(node.outputs[k]) for k in gives[1])]
            found = control.emit_recur(self._pack(arguments, given), types)
        else:
            function = open_function(node, self._active)
            self._admit(function)
            operands = self._pack(arguments, given)
            found = control.emit_call(self._region(function, given, gives), operands)
        self._unpack(node.outputs, gives, found)

    def _guess(self, region: Graph) -> None:
        self._guesses += 1
        self._visit(region.nodes)
        self._guesses -= 1

    def _take_both_sides(self, node: Node) -> None:
        for side in node.regions:
            self._guess(side)
        for place, value in enumerate(node.outputs):
            if value in self._active:
                labels = [self._labels.get(side.outputs[place]) for side in node.regions]
                self._labels[value] = self._links.union(labels, value.shape)

    def _close_loop(self, node: Node) -> None:
        """Label one trip of a loop, with links from its start back to its end."""
        (body,), links = node.regions, self._links
        written = {
            buffers.base_of(x) for each in all_nodes([node]) for x in each.buffers(Effect.WRITE)
        }
        if self._has_stacks or not self._active.isdisjoint(written - {*_defined_in([body])}):
            raise _NeedsFloats
        _, places = self._carried(body.inputs)
        for k in places:
            start = links.joined([self._labels.get(node.inputs[k])], body.inputs[k].shape)
            self._labels[body.inputs[k]] = self._labels[node.outputs[k]] = start
        self._guess(body)
        for k in places:
            links.link(self._labels[body.inputs[k]], self._whole(body.outputs[k]))


def _of_labels(value: Value) -> Type:
    return Type(INT, value.shape)


def _has_stacks(nodes: Sequence[Node]) -> bool:
    return any(node.primitive is control.push for node in all_nodes(nodes))


def _defined_in(regions: Sequence[Graph]) -> Iterator[Value]:
    for region in regions:
        yield from region.inputs
        for inner in region.nodes:
            yield from (*inner.outputs, *_defined_in(inner.regions))


def _safe_start(start: Dim, step: Dim, count: Dim, length: Dim) -> Dim:
    """Return a window's start on one axis, moved so that all its elements exist."""
    builder = current()
    if builder.hint(start) is not None:
        return start
    if not isinstance(step, int) or not builder.decide(length - 1, ">=", (count - 1) * abs(step)):
        raise _NeedsFloats
    reach = (count - 1) * step
    low, high = (0, length - 1 - reach) if step > 0 else (-reach, length - 1)
    return as_size(_clamped(size_value(start), low, high), minimum=0)
