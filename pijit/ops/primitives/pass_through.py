"""Primitives that pass values on unchanged, but stop or replace their gradients."""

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
    "a function with a custom_vjp both in an argument and in a value that it reads by itself"
)


def _custom_type(*operands: Type, count: int, **_: object) -> tuple[Type, ...]:
    return operands[:count]


def _custom(*operands: Array, count: int, **_: object) -> Array | tuple[Array, ...]:
    results = tuple(np.array(each)[()] for each in operands[:count])
    return results if count > 1 else results[0]


def _custom_vjp(
    node: Node, operand: int, cotangent: Value | tuple[Value | None, ...]
) -> Value | None:
    count, rule = node.attributes["count"], node.attributes["rule"]
    cotangents = cotangent if isinstance(cotangent, tuple) else (cotangent,)
    if operand < count:  # for what the function reads apart from its arguments
        given = cotangents[operand]
        arguments = node.inputs[count : count + len(rule.outputs)]
        for argument in arguments if given is not None else ():
            total = reduce_sum(argument, axes=tuple(range(argument.ndim)))
            zero = tripwire(total, current().literal(True, BOOL), MIXED_DERIVATIVE)
            given = el.cast(zero, node.outputs[operand].dtype) + given
        return given
    if operand >= count + len(rule.outputs):
        return None
    key, known = (node, cotangents), current().known
    if key not in known:
        known[key] = _inlined(rule, node, cotangents)
    gradient: Value = known[key][operand - count]
    return gradient


def _inlined(rule: Graph, node: Node, cotangents: tuple[Value | None, ...]) -> list[Value]:
    pairs = zip(node.outputs, cotangents, strict=True)
    whole = [filled(0, out.dtype, out.shape) if given is None else given for out, given in pairs]
    actual = [*node.outputs, *whole, *node.inputs[len(node.outputs) :]]
    copies = dict(zip(rule.inputs, actual, strict=True))
    emit_copies(rule.nodes, copies)
    return [copies.get(value, value) for value in rule.outputs]


# Its operands are the `count` results of a function, its arguments, and whatever else its `rule`
# reads. The rule takes the results, their cotangents and the other operands, and gives the
# arguments' gradients. `sizes` are the symbols that it needs.
custom_vjp = Primitive("custom_vjp", _custom_type, _custom, _custom_vjp, cost=100)
