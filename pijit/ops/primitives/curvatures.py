"""Defines zeros that are added to a gradient, and raise if that is differentiated again.

Most stand for the unknown second derivative of a function of n = |x| at x = 0 (`bprop/kinks.py`).
That matters only if x can leave 0, and the attribute `moves` says how this is found out:

- "shown": the operand `moved` has a derivative if x has one.
- "assumed": there is no telling.
- "marked": n is a square root that was recorded by itself, so nothing around it is in sight. Its
  tangent is taken to be NaN, which a mask stops. If that comes back to n, `unless_marked` raises.
"""

import numpy as np

from pijit.ir.builder import current
from pijit.ir.graph import Node, Primitive, Value
from pijit.ir.types import BOOL, Array, Type, computed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.tripwires import anywhere, refusal

_ADVICE = (
    "if the result is smooth there, write it with the square in place of the size, or with "
    "np.where. If not, move off that point, or hold the operand with pijit.stop_gradient"
)


def _zeros_type(*operands: Type, **_: object) -> Type:
    return computed(operands[0].dtype, el.broadcast_shape(*(x.shape for x in operands)))


def _zeros(*operands: Array, **_: object) -> Array:
    return np.zeros(np.broadcast(*operands).shape, operands[0].dtype)[()]


def _refused(node: Node, mask: Value) -> Value:
    advice = node.attributes.get("advice", _ADVICE)
    return refusal(mask, node.attributes["of"], node.output.dtype, advice=advice)


def _where_it_moves(node: Node, mask: Value, cotangent: Value) -> Value:
    return mask & el.not_equal(cotangent, 0) if node.attributes["moves"] == "shown" else mask


def times_unknown(node: Node, is_unknown: Value, cotangent: Value) -> Value:
    """Emit a zero that raises `GradientError` where `is_unknown` meets a nonzero cotangent.

    The zero also raises when differentiated, because forward mode starts from zero cotangents.
    """
    zero = _refused(node, _where_it_moves(node, is_unknown, cotangent))
    return unknown_factor(cotangent, is_unknown, **node.attributes) + zero


def _tangent_vjp(node: Node, operand: int, cotangent: Value) -> Value | None:
    _, _, if_flat, always = node.inputs
    return _refused(node, always | (if_flat & el.equal(cotangent, 0))) if operand == 1 else None


# The operands are the cotangent of n, `moved`, and two masks of where the second derivative is
# unknown: one holds if that cotangent is zero, one always. `through_unknown` is the rule.
unknown_curvature = Primitive("unknown_curvature", _zeros_type, _zeros, c="0")
# This is the transpose of `unknown_curvature`. Its first operand is the tangent of `moved`.
_unknown_tangent = Primitive("unknown_tangent", _zeros_type, _zeros, _tangent_vjp, "0")
# Zero times its first operand, in place of a factor that is unknown where the mask holds.
unknown_factor = Primitive(
    "unknown_factor",
    _zeros_type,
    _zeros,
    lambda node, operand, cotangent: times_unknown(node, node.inputs[1], cotangent),
    "0",
)


def tripwire(x: Value, is_armed: Value, of: str, advice: str = _ADVICE) -> Value:
    """Emit a zero that raises `GradientError` if it is differentiated in `x` where `is_armed`."""
    return unknown_factor(x, is_armed, of=of, moves="shown", advice=advice)


def _change_slope(x: Value, out: Value, order: int, of: str) -> Value:
    if order == 2:
        return 1 + _change(x, order=1, of=of)
    return tripwire(x, current().literal(True, BOOL), of)


_change = Primitive("change", _zeros_type, _zeros, el.chain_rule(_change_slope), "0")


def change_of(x: Value, of: str) -> Value:
    """Emit a zero with the derivatives of `x`, for an expansion that is right to second order.

    A third derivative raises `GradientError`.
    """
    return _change(x, order=2, of=f"{of} a third time")


def through_unknown(node: Node, cotangent: Value, active: set[Value]) -> list[tuple[Value, Value]]:
    """Differentiate an `unknown_curvature` node, and return (operand, cotangent) pairs.

    The list is empty if the node's first operand is constant, since nothing curves then.
    """
    of_size, moved, if_flat, always = node.inputs
    if of_size not in active:
        return []
    if moved not in active:
        masks = (_where_it_moves(node, mask, cotangent) for mask in (if_flat, always))
        return [(of_size, _unknown_tangent(cotangent, moved, *masks, **node.attributes))]
    is_flat = el.equal(of_size, 0)
    is_unknown = always | (if_flat & is_flat)
    if node.attributes["moves"] != "marked":
        return [(moved, times_unknown(node, is_unknown, cotangent))]
    # With zeros throughout, this may be forward mode, which would give the NaN as its result.
    mark = el.where(is_unknown & is_flat, el.constant(np.nan, of_size), 0)
    return [
        (of_size, mark),
        (moved, times_unknown(node, is_unknown & ~anywhere(~is_flat), cotangent)),
    ]


def unless_marked(cotangent: Value, is_kink: Value, of: str) -> Value:
    """Return the cotangent, but raise `GradientError` at run time if it is NaN at a kink."""
    return cotangent + refusal(is_kink & el.isnan(cotangent), of, cotangent.dtype, advice=_ADVICE)
