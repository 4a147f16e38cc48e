"""Linear systems and determinants. Operands are stacks of one shape, in double precision.

Their routines are in `executor/backends/c/linalg.h`.
"""

from typing import Any

import numpy as np

from pijit.ir.graph import Node, Value
from pijit.ir.types import FLOAT, Array, Type, computed
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives.library import checked, fallible, library
from pijit.ops.primitives.matrices import adjoint, chain

SUBSTITUTION_BLOCK = 32

Cotangents = tuple[Any, ...]  # None stands for zero


def like_last(*operands: Type, **_: object) -> tuple[Type]:
    return (Type(operands[-1].dtype, operands[-1].shape),)


def inverse(a: Value) -> Value:
    return checked(inv, a)[0]


def solution(a: Value, b: Value) -> Value:
    return checked(solve, a, b)[0]


def triangular_solution(a: Value, b: Value, *, lower: bool) -> Value:
    """Solve `a @ x = b`, reading only the lower or the upper triangle of `a`."""
    if not lower:
        return checked(solve_upper, a, b)[0]
    return mat.reversed_rows(checked(solve_upper, mat.half_turned(a), mat.reversed_rows(b))[0])


def _inv_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    back = adjoint(node.outputs[0])
    return -chain(back, cotangents[0], back)


def _solve_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    back = solution(adjoint(node.inputs[0]), cotangents[0])
    return back if operand else chain(-back, adjoint(node.outputs[0]))


def _solve_upper_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    back = triangular_solution(adjoint(node.inputs[0]), cotangents[0], lower=True)
    return back if operand else mat.upper_part(chain(-back, adjoint(node.outputs[0])))


def _substitute_back(u: Array, b: Array) -> Array:
    """Solve an upper triangular system by halves.

    NumPy has no triangular solve, but its elimination finds nothing to do in a triangle.
    """
    if u.shape[-1] <= SUBSTITUTION_BLOCK:
        return np.linalg.solve(np.triu(u), b)
    half = u.shape[-1] // 2
    late = _substitute_back(u[..., half:, half:], b[..., half:, :])
    rest = b[..., :half, :] - np.ascontiguousarray(u[..., :half, half:]) @ late
    return np.concatenate([_substitute_back(u[..., :half, :half], rest), late], axis=-2)


def _cholesky_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    upper = adjoint(node.outputs[0])
    inner = chain(upper, mat.lower_part(cotangents[0]))
    inner = mat.lower_part(mat.on_diagonal(0.5 * inner, inner))
    half_done = triangular_solution(upper, inner, lower=False)
    return mat.folded_down(triangular_solution(upper, adjoint(half_done), lower=False))


inv = fallible("inv", like_last, lambda a: (np.linalg.inv(a),), _inv_vjp, "pj_inv")
solve = fallible("solve", like_last, lambda a, b: (np.linalg.solve(a, b),), _solve_vjp, "pj_solve")
solve_upper = fallible(
    "solve_upper",
    like_last,
    lambda u, b: (_substitute_back(u, b),),
    _solve_upper_vjp,
    "pj_solve_upper",
)
cholesky = fallible(
    "cholesky", like_last, lambda a: (np.linalg.cholesky(a),), _cholesky_vjp, "pj_cholesky"
)


def _slogdet_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value | None:
    (a,), (of_sign, weight) = node.inputs, cotangents
    if of_sign is not None and a.type.is_complex:
        of_angle = complexes.imag_part(of_sign * el.conjugate(node.outputs[0]))
        weight = complexes.make_complex(0 if weight is None else weight, of_angle)
    if weight is None:
        return None
    # One singular matrix must not make the inverse of the whole stack fail.
    is_singular = mat.as_factor(el.equal(node.outputs[0], 0))
    identity = el.cast(mat.diagonal_mask(a), a.dtype)
    slope = el.where(is_singular, np.nan, adjoint(inverse(el.where(is_singular, identity, a))))
    return el.scale(mat.as_factor(el.cast(weight, a.dtype)), slope)


slogdet = library(
    "slogdet",
    lambda a: (computed(a.dtype, a.shape[:-2]), computed(FLOAT, a.shape[:-2])),
    lambda a: tuple(np.linalg.slogdet(a)),
    _slogdet_vjp,
    "pj_slogdet",
)


def _products_of_the_others(x: Array) -> Array:
    """Return for each element the product of the others in its row, without dividing."""
    ones = np.ones_like(x[..., :1])
    before = np.cumprod(np.concatenate([ones, x[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([ones, x[..., :0:-1]], -1), -1)
    return np.asarray(before * after[..., ::-1])


def _rotated(a: Array) -> tuple[Array, Array, Array, Array]:
    """Return `(v, s, uh, phase)`, with `uh @ a @ v == diag(s)` and `det(a) == phase * prod(s)`.

    The phase is NaN where a matrix is not finite.
    """
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, a, 0))
    phase = np.where(is_finite, np.linalg.slogdet(u @ vh).sign[..., None, None], np.nan)
    return vh.mT.conj(), s, u.mT.conj(), phase


def _adjugate(a: Array) -> object:
    dets = np.linalg.det(a)[..., None, None]
    if np.all(np.isfinite(dets) & (abs(dets) >= np.finfo(FLOAT).tiny)):
        return dets * np.linalg.inv(a)  # the two errors cancel, even if nearly singular
    v, s, uh, phase = _rotated(a)
    return phase * (v * _products_of_the_others(s)[..., None, :]) @ uh


def _adjugate_slope(a: Array, direction: Array) -> object:
    v, s, uh, phase = _rotated(a)
    is_diagonal, turned = np.eye(a.shape[-1], dtype=bool), uh @ direction @ v
    without_both = _products_of_the_others(np.where(is_diagonal, 1, s[..., None, :]))
    without_both = np.where(is_diagonal, 0, without_both)
    diagonal = without_both @ np.diagonal(turned, axis1=-2, axis2=-1)[..., None]
    return phase * v @ np.where(is_diagonal, diagonal, -without_both * turned) @ uh


def _adjugate_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    return adjoint(adjugate_slope(node.inputs[0], adjoint(cotangent)))


def _adjugate_slope_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    if operand == 1:
        return _adjugate_vjp(node, 0, cotangent)
    a, direction = node.inputs
    undo = inverse(a)
    x, y = chain(undo, direction), chain(undo, adjoint(cotangent))
    xy, trace_x, trace_y = chain(x, y), mat.traces(x), mat.traces(y)
    mixed = chain(xy + chain(y, x) - trace_x * y - trace_y * x, undo)
    return adjoint(mat.as_factor(det(a)) * (mixed + (trace_x * trace_y - mat.traces(xy)) * undo))


def _det_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    return el.scale(mat.as_factor(cotangent), adjoint(adjugate(*node.inputs)))


det = library("det", lambda a: computed(a.dtype, a.shape[:-2]), np.linalg.det, _det_vjp, "pj_det")
# The first two derivatives of det, which need no inverse and so hold at a singular matrix.
adjugate = library("adjugate", like_last, _adjugate, _adjugate_vjp, "pj_adjugate")
adjugate_slope = library("adjugate_slope", like_last, _adjugate_slope, _adjugate_slope_vjp)
