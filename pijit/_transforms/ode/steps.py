"""Knows the primitives whose result jumps: comparisons, roundings, searches and signs.

Each result takes one of some discrete *levels*. When the level changes, a smooth quantity called
the *margin* passes through zero. For `a > b` it is `a - b`; it is always linear in the operands.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pijit.ir.graph import Node, Primitive
from pijit.ir.types import Array
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import interpolation, ordering, reductions, special

Arrays = Sequence[Array]


class Term(NamedTuple):
    operand: int
    element: int  # in C order
    weight: float


class Margin(NamedTuple):
    terms: tuple[Term, ...]
    threshold: float = 0.0


class Change(NamedTuple):
    """A change says that one element of a result, as of `floor`, has jumped from `old` to `new`."""

    operands: Arrays
    element: int
    old: float
    new: float

    def term(self, operand: int, weight: float = 1.0) -> Term:
        """Return `weight` times the element of an operand that broadcasts to the changed one."""
        shape = np.broadcast_shapes(*(each.shape for each in self.operands))
        own = self.operands[operand].shape
        index = np.unravel_index(self.element, shape)[len(shape) - len(own) :]
        element = np.ravel_multi_index(index, own, "clip") if own else 0
        return Term(operand, int(element), weight)

    @property
    def first_step(self) -> tuple[float, float]:
        """Return the first unit interval from `old` towards `new`: (4, 5) for a fall from 5."""
        return (self.old, self.old + 1) if self.new > self.old else (self.old - 1, self.old)


def _toward_zero(lower: float, upper: float) -> float:
    return max(lower, upper, key=abs)


def _rounded(edge: Callable[[float, float], float], change: Change) -> Margin:
    return Margin((Term(0, change.element, 1.0),), edge(*change.first_step))


def _nearest(change: Change) -> Margin:
    return Margin((Term(0, change.element, 1.0),), (change.old + change.new) / 2)


def _divided(edge: Callable[[float, float], float], change: Change) -> Margin:
    return Margin((change.term(0), change.term(1, -edge(*change.first_step))))


def _searched(table: int, change: Change) -> Margin:
    passed = Term(table, int(change.first_step[0]), -1.0)
    return Margin((Term(1 - table, change.element, 1.0), passed))


def _table_edges(knots: Array) -> Array:
    """Return the places where `interp` may jump: its two ends, and the knots that are repeated."""
    return np.append(np.union1d(knots[:1], knots[1:][np.diff(knots) == 0]), knots[-1])


def _edges_passed(points: Array, knots: Array, *values: Array) -> object:
    return np.searchsorted(_table_edges(knots)[:-1], points, "right") + (points > knots[-1])


def _past_an_edge(change: Change) -> Margin:
    """Return what passes zero when `np.interp` jumps: the point's distance from that knot."""
    knots = change.operands[1]
    equal = np.flatnonzero(knots == _table_edges(knots)[int(change.first_step[0])]).tolist()
    return Margin((Term(0, change.element, 1.0), *(Term(1, n, -1 / len(equal)) for n in equal)))


def _overtaken(change: Change) -> Margin | None:
    terms = Term(0, int(change.old), 1.0), Term(0, int(change.new), -1.0)
    return Margin(terms) if change.operands[0].ndim == 1 else None


_MARGINS: dict[Primitive, Callable[[Change], Margin | None]] = {
    **dict.fromkeys(
        (el.less, el.less_equal, el.greater, el.greater_equal),
        lambda change: Margin((change.term(0), change.term(1, -1.0))),
    ),
    **dict.fromkeys((el.sign, el.arctan2), lambda change: Margin((change.term(0),))),
    el.copysign: lambda change: Margin((change.term(1),)),
    el.floor: functools.partial(_rounded, max),
    el.ceil: functools.partial(_rounded, min),
    **dict.fromkeys((el.trunc, el.convert), functools.partial(_rounded, _toward_zero)),
    **dict.fromkeys((el.rint, special.round_decimal), _nearest),
    **dict.fromkeys((el.floor_divide, el.remainder), functools.partial(_divided, max)),
    el.fmod: functools.partial(_divided, _toward_zero),
    el.tan: functools.partial(_rounded, lambda lower, upper: np.pi * (lower + upper) / 2),
    interpolation.interp: _past_an_edge,
    ordering.searchsorted: functools.partial(_searched, 0),
    ordering.digitize: functools.partial(_searched, 1),
    **dict.fromkeys((reductions.argmax, reductions.argmin, ordering.argsort), _overtaken),
}
# These give the level where the result itself is not that.
_LEVELS: dict[Primitive, Callable[..., object]] = {
    el.remainder: np.floor_divide,
    el.fmod: lambda x, y: np.rint((x - np.fmod(x, y)) / y),
    el.copysign: lambda x, y: np.signbit(np.broadcast_arrays(x, y)[1]),
    el.arctan2: lambda y, x: np.signbit(np.broadcast_arrays(y, x)[0]),
    el.tan: lambda x: np.rint(x.real / np.pi),
    interpolation.interp: _edges_passed,
}
# On complex numbers they jump across the real axis or the imaginary one.
_WITH_CUTS = (
    *(el.log, el.log2, el.log10, el.log1p, el.sqrt, el.power),
    *(el.arcsin, el.arccos, el.arctan, el.arcsinh, el.arccosh, el.arctanh),
)


def is_step(node: Node) -> bool:
    """Return whether the node's result may jump as a float operand varies smoothly."""
    is_discrete = bool(node.outputs) and not any(v.type.is_inexact for v in node.outputs)
    is_listed = node.primitive in _MARGINS and node.primitive is not el.convert
    return not node.regions and (is_discrete or is_listed or _has_cut(node))


def can_be_watched(node: Node) -> bool:
    """Return whether `decisions.watching` shows each jump of this step."""
    return len(node.outputs) == 1 and not (node.primitive is el.tan or _has_cut(node))


def _has_cut(node: Node) -> bool:
    return node.primitive in _WITH_CUTS and node.output.type.is_complex


def levels_of(node: Node, operands: Arrays, result: object) -> Array:
    if _has_cut(node):
        return np.signbit([operands[0].real, operands[0].imag])
    return np.array(_LEVELS[node.primitive](*operands) if node.primitive in _LEVELS else result)


def margin_of(node: Node, change: Change, signed: int | None) -> Margin | None:
    """Return what passed zero when a node's result, or the sign of operand `signed`, changed."""
    if signed is not None:
        return Margin((Term(signed, change.element, 1.0),))
    is_real = not any(value.type.is_complex for value in node.inputs)
    is_truth = node.primitive is el.convert and node.output.dtype.kind == "b"
    rule = _MARGINS.get(node.primitive)
    return rule(change) if rule and is_real and not is_truth else None
