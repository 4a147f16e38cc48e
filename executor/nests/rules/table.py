"""Holds the table of rules, the walk that applies it, and the formulas that rules share."""

import functools
from collections.abc import Callable, Sequence

from pijit.executor.layouts import Layout
from pijit.executor.nests.ir import Apply, Element, Expression, Index, Kernel, apply
from pijit.executor.nests.lowering import Formula, Indices, Lowering, place
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.sizes import Dim, Shape
from pijit.ir.types import DType
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move

Rule = Callable[[Lowering, Node], Formula | None]
RULES: dict[Primitive, Rule] = {}


def lower(graph: Graph, layouts: Sequence[Layout], can_swap: bool = False) -> Kernel:
    lowering = Lowering(graph, layouts, can_swap)
    lower_nodes(lowering, graph)
    lowering.kernel.outputs = [lowering.output(value) for value in graph.outputs]
    return lowering.kernel


def lower_nodes(lowering: Lowering, graph: Graph) -> None:
    for node in graph.nodes:
        lowering.position = node.position
        lowering.pass_uses(node.uses())
        rule = _elementwise if node.primitive.is_elementwise else RULES[node.primitive]
        if (formula := rule(lowering, node)) is not None:
            lowering.define(node.output, formula)


def lowers(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def combined(
    shape: Shape, operands: Sequence[Formula], cost: int, make: Callable[..., Expression]
) -> Formula:
    return Formula(
        shape,
        lambda indices: make(*(operand.at(indices) for operand in operands)),
        cost + sum(operand.cost for operand in operands),
        frozenset().union(*(operand.reads for operand in operands)),
    )


def converted(formula: Formula, dtype: DType) -> Formula:
    if formula.sample().dtype == dtype:
        return formula
    return combined(formula.shape, [formula], 1, lambda x: apply(el.convert, x, dtype=dtype))


def _elementwise(lowering: Lowering, node: Node) -> Formula:
    primitive, result = node.primitive, node.output
    operands = [lowering.spread(value, result.shape) for value in node.inputs]
    if not primitive.cost:
        return operands[0]
    return combined(
        result.shape,
        operands,
        primitive.cost,
        lambda *elements: Apply(primitive, elements, result.dtype, node.attributes, node.position),
    )


def boxed(formula: Formula, starts: Shape, steps: Shape, shape: Shape) -> Formula:
    boxes = list(zip(starts, steps, strict=True))
    return formula.viewed(
        shape, lambda at: [a + b * i for (a, b), i in zip(boxes, at, strict=True)]
    )


def picked(lowering: Lowering, table: Formula, indices: Sequence[Value], shape: Shape) -> Formula:
    """Return the elements of a table in memory that arrays of indices pick along its first axes."""
    first, strides = place(table, [0] * len(table.shape)), strides_of(table)
    count = len(indices)
    rank = len(shape) - (len(table.shape) - count)
    rows = [
        lowering.spread(index, shape[:rank]).viewed(shape, lambda at: at[:rank])
        for index in indices
    ]
    chosen = combined(shape, rows, move.gather.cost, functools.partial(_weighted, strides))

    def at(where: Indices) -> Element:
        inner = sum(i * stride for i, stride in zip(where[rank:], strides[count:], strict=True))
        return Element(first.buffer, first.offset + inner, chosen.at(where))

    return Formula(shape, at, chosen.cost, chosen.reads | {first.buffer})


def _weighted(strides: Sequence[Dim], *indices: Expression) -> Expression:
    terms = [apply(el.multiply, i, Index(s)) for i, s in zip(indices, strides, strict=False)]
    return functools.reduce(functools.partial(apply, el.add), terms)


def in_memory(lowering: Lowering, value: Value) -> Formula:
    formula = lowering.stored(value)
    return formula if formula.strided() else lowering.store(formula)


def strides_of(formula: Formula) -> list[Dim]:
    strided = formula.strided()
    assert strided
    return strided[1]
