"""Kinks that take the slope of one side at a tie, where their plain forms take the mean of both.

They compute the same values as their plain forms. `bprop/sides.py` puts them in their places.
"""

from dataclasses import replace

from pijit.ir.graph import Node, Primitive, Value
from pijit.ops import elementwise as el
from pijit.ops.library import Rule


def _variant(plain: Primitive, vjp: Rule | None) -> Primitive:
    return replace(
        plain,
        name=f"one_sided_{plain.name}",
        numpy=lambda *operands, **_: plain.numpy(*operands),
        vjp=vjp,
        takes_out=False,
    )


def _size_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    """Differentiate |x| with one side's slope at 0, unless the cotangent there is not finite."""
    (x,) = node.inputs
    is_tie = el.equal(x, 0) & el.isfinite(cotangent)
    return el.mul_zero(cotangent, el.where(is_tie, node.attributes["side"], el.sign(x)))


def _pick(plain: Primitive, direction: int) -> Primitive:
    def vjp(node: Node, operand: int, cotangent: Value) -> Value:
        assert plain.vjp
        shared = plain.vjp(replace(node, attributes={}), operand, cotangent)
        assert isinstance(shared, Value)
        wins = (node.attributes["side"] == direction) == (operand == 0)
        return el.where(el.equal(*node.inputs), cotangent if wins else 0, shared)

    return _variant(plain, vjp)


# The attribute `side` is the sign that a tie gives to the operand, or to the first less the second.
KINKS = {
    **{plain: _variant(plain, _size_vjp) for plain in (el.absolute, el.fabs)},
    **{plain: _pick(plain, 1) for plain in (el.maximum, el.fmax)},
    **{plain: _pick(plain, -1) for plain in (el.minimum, el.fmin)},
}
# These give the sign of x to a function of |x|. The sweep restates them, so they have no rule.
ODD = {plain: _variant(plain, None) for plain in (el.multiply, el.copysign)}
