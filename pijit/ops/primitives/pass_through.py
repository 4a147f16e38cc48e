"""Primitives that pass values on unchanged, but stop or replace their gradients."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from pijit.ir.builder import current
from pijit.ir.cloning import emit_copies
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.types import BOOL, Array, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.curvatures import tripwire
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.reductions import reduce_sum

# With the attribute `unboxes`, its result is a plain array even if it is made from a Tensor.
stop_gradient = el.marker("stop_gradient")
MIXED_DERIVATIVE = (
    "a function with a custom rule both in an argument and in a value that it reads by itself"
)

# From a node and its results' cotangents to its arguments' gradients. None stands for zero.
Pullback = Callable[[Node, Sequence[Value | None]], Sequence[Value | None]]


def with_own_rule(name: str, pull_back: Pullback) -> Primitive:
    """Make a primitive that gives a function's results the derivative that `pull_back` emits.

    Its operands are the `count` results, the function's `arity` arguments, and whatever else the
    closed graph `rule` reads. `sizes` are the symbols that it needs.
    """
    return Primitive(name, _custom_type, _custom, functools.partial(_vjp, pull_back), cost=100)


def _custom_type(*operands: Type, count: int, **_: object) -> tuple[Type, ...]:
    return operands[:count]


def _custom(*operands: Array, count: int, **_: object) -> Array | tuple[Array, ...]:
    results = tuple(np.array(each)[()] for each in operands[:count])
    return results if count > 1 else results[0]


def _vjp(
    pull_back: Pullback, node: Node, operand: int, cotangent: Value | tuple[Value | None, ...]
) -> Value | None:
    count, arity = node.attributes["count"], node.attributes["arity"]
    cotangents = cotangent if isinstance(cotangent, tuple) else (cotangent,)
    if operand < count:  # for what the function reads apart from its arguments
        given = cotangents[operand]
        for argument in node.inputs[count : count + arity] if given is not None else ():
            total = reduce_sum(argument, axes=tuple(range(argument.ndim)))
            always = current().literal(True, BOOL)
            zero = tripwire(total, always, MIXED_DERIVATIVE, "pass it as an argument")
            given = el.cast(zero, node.outputs[operand].dtype) + given
        return given
    if operand >= count + arity:
        return None
    key, known = (node, cotangents), current().known
    if key not in known:
        known[key] = pull_back(node, cotangents)
    gradient: Value | None = known[key][operand - count]
    return gradient


def inlined(graph: Graph, operands: Sequence[Value]) -> tuple[list[Node], list[Value]]:
    """Emit a copy of a closed graph on these operands, and return its nodes and its results."""
    copies = dict(zip(graph.inputs, operands, strict=True))
    nodes = emit_copies(graph.nodes, copies)
    return nodes, [copies.get(value, value) for value in graph.outputs]


def _by_the_rule(node: Node, cotangents: Sequence[Value | None]) -> list[Value]:
    pairs = zip(node.outputs, cotangents, strict=True)
    whole = [filled(0, out.dtype, out.shape) if given is None else given for out, given in pairs]
    return inlined(node.attributes["rule"], [*whole, *node.outputs, *node.inputs[len(whole) :]])[1]


# Its `rule` takes the results' cotangents, the results and the other operands, and gives the
# arguments' gradients.
custom_vjp = with_own_rule("custom_vjp", _by_the_rule)
