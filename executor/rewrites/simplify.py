"""Folds constants, shares equal nodes, and turns small branches into selections."""

import functools
import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pijit.executor.rewrites.bounds import Bounds, size_of
from pijit.executor.rewrites.cheaper import cheaper_result
from pijit.executor.rewrites.strength import in_cheaper_form
from pijit.ir.analysis import repeats
from pijit.ir.builder import Builder, current, result_types
from pijit.ir.graph import Effect, Graph, Node, Primitive, Value
from pijit.ir.sizes import Symbol
from pijit.ir.types import BOOL, INT, Kind
from pijit.ops.primitives import buffers, runtime
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import expanded

DEAREST_SPECULATION = 40  # the cost of both sides of a branch, which then both run
LONGEST_SPECULATED = 4  # elements
_FOLDED = {
    *(el.add, el.subtract, el.multiply, el.divide, el.negative, el.small_power, el.square),
    *(el.absolute, el.fabs, *el.CHAIN_PRODUCTS, el.convert, el.isnan, el.isinf, el.isfinite),
    *(el.equal, el.not_equal, el.less, el.less_equal, el.greater, el.greater_equal),
    *(el.bitwise_and, el.bitwise_or, el.invert, el.logical_and, el.logical_or, el.logical_not),
}
_DIVISIONS = (el.divide, el.reciprocal)
_FUNCTIONS = {primitive for primitive in el.UFUNCS.values() if primitive.cost > el.DIVISION}

Evaluator = Callable[[Value], Value]


def simplified(graph: Graph, truths: Mapping[Value, bool]) -> Graph:
    """Return a simpler graph with the same results. `truths` are comparisons of known outcome."""
    result = replace(graph, nodes=[])
    with Builder(result).active() as builder:
        known = {value: builder.literal(truth, BOOL) for value, truth in truths.items()}
        result.outputs = _Simplifier(Bounds(), known).emit_all(graph)
    return result


def _scalar(value: Value) -> np.generic | None:
    """Return the number of a literal with no axes, and None for any other value."""
    return None if value.shape else value.literal


class _Simplifier:
    """A simplifier emits simpler copies of nodes into the graph being built.

    `equal` maps results to the values that replace them. A branch in `flattened` becomes `where`
    nodes, whatever it costs to compute both sides.
    """

    def __init__(
        self, bounds: Bounds, equal: Mapping[Value, Value], flattened: Container[Node] = ()
    ) -> None:
        self._bounds, self._equal, self._flattened = bounds, equal, flattened
        self._new, self._numbers = dict[Value, Value](), itertools.count()

    def _find(self, value: Value) -> Value:
        if _scalar(value) is not None:
            return current().literal(value.literal, value.dtype)
        return self._new.get(value, value)

    def emit_all(self, graph: Graph) -> list[Value]:
        for node in graph.nodes:
            current().position = node.position
            self._new.update(zip(node.outputs, self._emit(node), strict=True))
        return list(map(self._find, graph.outputs))

    def _emit(self, node: Node) -> Sequence[Value]:
        inputs, first = tuple(map(self._find, node.inputs)), next(iter(node.outputs), None)
        if first in self._equal:
            return [self._find(self._equal[node.output])]
        if node.regions:
            return (self._loop if repeats(node) else self._branch)(node, inputs)
        if node.primitive.is_elementwise:
            return [_elementwise(node.primitive, inputs, node.attributes)]
        if node.primitive is runtime.check and _scalar(inputs[0]):
            return []
        if node.primitive is runtime.size and isinstance(node.attributes["of"], int):
            return [el.cast(current().literal(node.attributes["of"], INT), node.output.dtype)]
        if (cheaper := cheaper_result(node, inputs)) is not None:
            return [cheaper]
        outputs = _copy(node, inputs)
        self._bounds.note(replace(node, inputs=inputs))
        return outputs

    def _region(self, original: Graph, inputs: Sequence[Value] = ()) -> Graph:
        region = Graph(original.name, list(inputs))
        with current().inside(region):
            region.outputs = self.emit_all(original)
        return region

    def _branch(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
        (condition,) = inputs
        if _scalar(condition) is not None:
            return self.emit_all(node.regions[not condition.literal])
        sides = [self._region(region) for region in node.regions]
        current().position = node.position
        is_dear = _speculation_cost(sides, self._bounds) > DEAREST_SPECULATION
        if is_dear and node not in self._flattened:
            return _copy(replace(node, regions=tuple(sides)), inputs)
        results = [
            _speculate(side, condition, not number, may_warn=not node.is_backward)
            for number, side in enumerate(sides)
        ]
        return [
            _elementwise(el.where, (condition, *pair), {}) for pair in zip(*results, strict=True)
        ]

    def _loop(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
        (body,) = node.regions
        fresh = [Value(value.type) for value in body.inputs]
        if fresh[0].type.equals is None:
            fresh[0].type = fresh[0].type._replace(equals=Symbol(f"trip{next(self._numbers)}").size)
        self._new.update(zip(body.inputs, fresh, strict=True))
        outer, self._bounds = self._bounds, self._bounds.inside(fresh[0], inputs[0])
        region = self._region(body, fresh)
        while shortcuts := _first_trip_shortcuts(region, inputs):
            region = _Simplifier(self._bounds, {}, shortcuts)._region(region, fresh)
        if needless := _needless_selections(region, inputs):
            region = _Simplifier(self._bounds, needless)._region(region, fresh)
        self._bounds, current().position = outer, node.position
        return _copy(replace(node, regions=(region,)), inputs)


def _copy(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
    builder = current()
    # A view of a buffer that grows is valid only until it next does.
    is_shared = node.primitive.effect is Effect.NONE and not node.regions and not node.binds()
    is_shared &= not any(x.type.kind is Kind.BUFFER and buffers.is_growing(x) for x in inputs)
    key = node.primitive, inputs, tuple(node.attributes.items()), "copy"
    if is_shared and key in builder.known:
        outputs: Sequence[Value] = builder.known[key].outputs
        return outputs
    copy = replace(node, inputs=inputs, outputs=tuple(Value(value.type) for value in node.outputs))
    builder.graph.nodes.append(copy)
    builder.producers.update(dict.fromkeys(copy.outputs, copy))
    if is_shared:
        builder.known[key] = copy
    return copy.outputs


def _elementwise(
    primitive: Primitive, inputs: tuple[Value, ...], attributes: dict[str, object]
) -> Value:
    numbers = list(map(_scalar, inputs))
    if not primitive.cost:
        return inputs[0]
    is_function = primitive in _FUNCTIONS and all(x.type.is_float for x in inputs)
    if (primitive in _FOLDED or is_function) and all(number is not None for number in numbers):
        (result,) = result_types(primitive, inputs, attributes, ())
        try:
            with np.errstate(all="raise"):  # what warns is left to the running graph
                return current().literal(primitive.numpy(*numbers, **attributes), result.dtype)
        except FloatingPointError:
            pass
    sizes = [size for size in map(size_of, inputs) if size is not None]
    if primitive in (el.add, el.subtract) and len(sizes) == 2:
        return runtime.size_value(sizes[0] + sizes[1] * (1 if primitive is el.add else -1))
    if (cheaper := in_cheaper_form(primitive, inputs)) is not None:
        return cheaper
    shape = el.broadcast_shape(*(value.shape for value in inputs))
    same = _unchanged_operand(primitive, inputs)
    if same is not None and same.shape == shape:
        return same
    return primitive(*inputs, **attributes)


def _unchanged_operand(primitive: Primitive, inputs: tuple[Value, ...]) -> Value | None:
    if primitive is el.where:
        condition, a, b = inputs
        is_known = _scalar(condition) is not None
        return (a if condition.literal else b) if is_known else a if a is b else None
    for one, other in (inputs, inputs[::-1]) if len(inputs) == 2 else ():
        if primitive in (el.multiply, *el.CHAIN_PRODUCTS) and _scalar(one) == 1:
            return None if one.type.is_complex else other
        if primitive is el.add and _is_identity_of_addition(one):
            return other
        is_logical = primitive in (el.bitwise_and, el.bitwise_or) and one.dtype == BOOL
        if is_logical and _scalar(one) is not None:
            return other if bool(one.literal) == (primitive is el.bitwise_and) else one
    return None


def _is_identity_of_addition(value: Value) -> bool:
    if _scalar(value) != 0 or value.type.is_complex:
        return False
    return not value.type.is_float or bool(np.signbit(value.literal))


def _speculation_cost(sides: Sequence[Graph], bounds: Bounds) -> float:
    nodes = [node for side in sides for node in side.nodes]
    results = [value for side in sides for value in side.outputs]
    selections = sum(_elements(value) - 1 for value in results)
    return selections + sum(_node_cost(node, bounds) for node in nodes)


def _elements(value: Value) -> float:
    size = value.type.size
    return size if isinstance(size, int) and 0 < size <= LONGEST_SPECULATED else np.inf


def _node_cost(node: Node, bounds: Bounds) -> float:
    primitive = node.primitive
    is_whole = primitive in (buffers.write, buffers.accumulate) and len(node.inputs) == 2
    if is_whole or primitive is buffers.write_where:
        return 2 * _elements(node.inputs[1])
    if primitive.is_elementwise and primitive.cost <= el.DIVISION:
        return primitive.cost * _elements(node.output)
    is_free = primitive in (buffers.read, runtime.size) or bounds.is_safe_view(node)
    grows = any(x.type.kind is Kind.BUFFER and buffers.is_growing(x) for x in node.inputs)
    return 0 if is_free and not grows else np.inf


def _speculate(side: Graph, condition: Value, when: bool, may_warn: bool) -> list[Value]:
    """Emit one side of a branch to run always, with writes masked unless `condition == when`."""

    def selected(value: Value, idle: Value) -> Value:
        return el.where(condition, *((value, idle) if when else (idle, value)))

    new: dict[Value, Value] = {}
    for node in side.nodes:
        current().position = node.position
        inputs = tuple(new.get(value, value) for value in node.inputs)
        if node.primitive.effect is Effect.WRITE and _is_outside(inputs[0]):
            _write_only_if(condition if when else ~condition, node.primitive, *inputs)
        elif node.primitive.effect is Effect.WRITE:
            target, value, *mask = inputs
            is_write = node.primitive is not buffers.accumulate
            idle = buffers.read(target) if is_write else current().literal(-0.0, value.dtype)
            value = el.where(*mask, value, idle) if mask else value
            primitive = buffers.write if is_write else buffers.accumulate
            buffers.store(primitive, target, selected(value, idle))
        elif node.primitive.is_elementwise:
            if node.primitive in _DIVISIONS and inputs[-1].literal is None and may_warn:
                one = current().literal(1, inputs[-1].dtype)  # the branch may be there to avoid 0
                inputs = (*inputs[:-1], selected(inputs[-1], one))
            new[node.output] = _elementwise(node.primitive, inputs, node.attributes)
        else:
            (new[node.output],) = _copy(node, inputs)
    return [new.get(value, value) for value in side.outputs]


def _is_outside(buffer: Value) -> bool:
    return buffers.base_of(buffer) not in current().producers


def _write_only_if(
    condition: Value, how: Primitive, target: Value, value: Value, *mask: Value
) -> None:
    """Emit a write under a mask. Rewriting old values instead could undo another thread's."""
    value = buffers.read(target) + value if how is buffers.accumulate else value
    condition = expanded(functools.reduce(el.bitwise_and, mask, condition), target.shape)
    buffers.store(buffers.write_where, target, value, condition)


def _tags(starts: Sequence[Value]) -> list[int]:
    """Return the positions of a loop's int variables that start constant, as type tags do."""
    return [k for k, x in enumerate(starts) if k and x.dtype == INT and _scalar(x) is not None]


def _first_and_later(body: Graph, starts: Sequence[Value]) -> tuple[Evaluator, Evaluator]:
    """Return two functions that simplify a loop's values: in its first trip, and in the rest."""
    evaluate = functools.partial(_evaluated, body)
    first = evaluate(dict(zip(body.inputs[1:], starts[1:], strict=True)))
    steady = {k: first(body.outputs[k]) for k in _tags(starts)}
    while True:
        steady = {k: value for k, value in steady.items() if _scalar(value) is not None}
        later = evaluate({body.inputs[k]: value for k, value in steady.items()})
        if not (moving := [k for k in steady if later(body.outputs[k]) is not steady[k]]):
            return first, later
        steady = {k: value for k, value in steady.items() if k not in moving}


def _first_trip_shortcuts(body: Graph, starts: Sequence[Value]) -> set[Node]:
    """Return a loop's branches that only skip some float arithmetic in the first trip."""
    branches = [node for node in body.nodes if node.regions and not repeats(node)]
    branches = [node for node in branches if not all(side.nodes for side in node.regions)]
    if not branches or not _tags(starts):
        return set()
    _, later = _first_and_later(body, starts)
    return {
        node
        for node in branches
        if (truth := _scalar(later(node.inputs[0]))) is not None
        and not node.regions[bool(truth)].nodes
        and all(map(_is_float_arithmetic, node.regions[not truth].nodes))
        and not any(value.shape for value in node.outputs)
    }


def _is_float_arithmetic(node: Node) -> bool:
    return node.primitive.is_elementwise and node.output.type.is_float


def _needless_selections(body: Graph, starts: Sequence[Value]) -> dict[Value, Value]:
    """Map each `where` in a loop whose result is always one of its operands to that operand."""
    selections = [node for node in body.nodes if node.primitive is el.where]
    if not selections or not _tags(starts):
        return {}
    (first, later), needless = _first_and_later(body, starts), {}
    for node in selections:
        condition, *sides = node.inputs
        if _scalar(truth := later(condition)) is not None:
            usual = sides[not truth.literal]
            if first(usual) is first(node.output) and usual.shape == node.output.shape:
                needless[node.output] = usual
    return needless


def _evaluated(body: Graph, given: dict[Value, Value]) -> Evaluator:
    """Return a function that simplifies a value of a loop's body, supposing the `given` inputs."""
    simplifier = _Simplifier(Bounds(), {})
    simplifier._new = given
    nodes = [node for node in body.nodes if node.primitive.is_elementwise]
    simplifier._region(Graph(body.name, nodes=nodes))
    return simplifier._find
