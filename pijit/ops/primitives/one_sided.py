"""Defines forms of `abs`, `maximum` and the like that take one side's slope at a tie.

The plain forms take the mean of both sides. `bprop/sides.py` swaps these in.
"""

from dataclasses import replace

from pijit.ir.graph import Contribution, Node, Primitive, Value
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.curvatures import times_unknown
from pijit.ops.primitives.library import Rule

BY_SIGN_BIT = 0  # the side that the sign of a zero names


def _variant(plain: Primitive, vjp: Rule | None, prefix: str = "one_sided") -> Primitive:
    return replace(
        plain,
        name=f"{prefix}_{plain.name}",
        numpy=lambda *operands, **_: plain.numpy(*operands),
        vjp=vjp,
        takes_out=False,
    )


def compared(kink: Node) -> tuple[Value, ...]:
    """Return the operands that a kink compares: both of `maximum(a, b)`, or the x of `abs(x)`."""
    return kink.inputs[:1] if kink.primitive is el.copysign else kink.inputs


def _side(node: Node, like: Value) -> Value:
    if side := node.attributes["side"]:
        return el.constant(side, like)
    return el.copysign(1, node.inputs[0] if node.inputs[0].literal is None else -node.inputs[1])


def _one_sided(plain: Primitive, direction: int = 0) -> Primitive:
    """Make a form of `plain` whose slope at a tie is that of the side in its attribute `side`.

    `direction` is 1 for a maximum, -1 for a minimum, and 0 for `abs` or `copysign`.
    """

    def vjp(node: Node, operand: int, cotangent: Value) -> Contribution:
        assert plain.vjp
        shared = plain.vjp(replace(node, attributes={}), operand, cotangent)
        if not isinstance(shared, Value):
            return shared
        x, *others = node.inputs
        # An infinite slope, as under a root, stays stopped at zero.
        is_tie = el.equal(x, *others) if direction else el.equal(x, 0) & el.isfinite(cotangent)
        if node.attributes["side"] is None:
            return shared + times_unknown(node, is_tie, cotangent)
        side = _side(node, cotangent)
        if direction:
            own = el.where(el.equal(side, -direction if operand else direction), cotangent, 0)
        else:
            own = cotangent * (side * el.copysign(1, *others) if others else side)
        return el.where(is_tie, own, shared)

    return _variant(plain, vjp)


# The attribute `side` is the sign that a tie gives to the operand, or to the first less the second.
# If it is None, the derivative at a tie is refused.
KINKS = {
    **{plain: _one_sided(plain) for plain in (el.absolute, el.fabs, el.copysign)},
    **{plain: _one_sided(plain, 1) for plain in (el.maximum, el.fmax)},
    **{plain: _one_sided(plain, -1) for plain in (el.minimum, el.fmin)},
}
# These give the sign of x to a function of |x|. The sweep restates them, so they have no rule.
ODD = {plain: _variant(plain, None, "odd") for plain in (el.multiply, el.copysign)}
