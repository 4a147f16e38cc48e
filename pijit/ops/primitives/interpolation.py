"""Piecewise linear interpolation.

Knots that are out of order, and values that are infinite, are left to NumPy itself, since its
results for them depend on how it searches.
"""

import numpy as np

from pijit.ir.graph import Contribution, Node, Value
from pijit.ir.types import computed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import ordering
from pijit.ops.primitives.library import library


def _interp_vjp(node: Node, operand: int, cotangent: Value) -> Contribution:
    """Pull a cotangent back to one operand of `interp`. At a knot, take the slope on the right."""
    points, knots, values = node.inputs[:3]
    last, passed = knots.shape[0] - 1, ordering.search(knots, points, side="right")
    is_left = el.equal(passed, 0)
    is_right = points > move.reshaped(move.along(knots, 0, last, 1), ())
    if operand > 2:
        return el.where(is_left if operand == 3 else is_right, cotangent, 0)
    low, high = el.maximum(passed - 1, 0), el.minimum(passed, last)
    is_inside, start = low < high, move.gather(knots, low)
    width = el.where(is_inside, move.gather(knots, high) - start, 1)
    share = el.where(is_inside, points - start, 0) / width
    if operand == 2:
        whole, share = el.where(is_left | is_right, 0, cotangent), el.cast(share, values.dtype)
    else:
        rise = el.where(is_inside, move.gather(values, high) - move.gather(values, low), 0)
        along = mat.real(el.scale(cotangent, el.conjugated(rise))) / width
        if operand == 0:
            return along
        whole = -along
    early, late = el.scale(whole, 1 - share), el.scale(whole, share)
    return lambda total: move.add_at(move.add_at(total, early, low), late, high)


# It takes the points, the knots, their values, and the values left and right of all the knots.
interp = library(
    "interp",
    lambda points, knots, values, left, right: computed(values.dtype, points.shape),
    np.interp,
    _interp_vjp,
    "pj_interpolate",
    lambda node: (node.output.type.is_float,),
)
