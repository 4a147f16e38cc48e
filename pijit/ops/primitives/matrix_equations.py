"""Matrix equations and functions that only `scipy.linalg` computes, in double precision.

SciPy is imported when one of these runs, by which time the user has imported it.
"""

import importlib
from types import ModuleType

import numpy as np

from pijit.ir.graph import Node, Value
from pijit.ir.types import Array
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import checked, fallible
from pijit.ops.primitives.linalg import Cotangents, like_last
from pijit.ops.primitives.matrices import adjoint, chain
from pijit.ops.primitives.reductions import reduce_sum


def _scipy() -> ModuleType:
    return importlib.import_module("scipy.linalg")


def _sylvester_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    (a, b, _), back = node.inputs, adjoint(node.outputs[0])
    (of_q,) = checked(sylvester, adjoint(a), adjoint(b), cotangents[0])
    return of_q if operand == 2 else -(chain(back, of_q) if operand else chain(of_q, back))


# It solves a @ x + x @ b = q.
sylvester = fallible(
    "sylvester", like_last, lambda a, b, q: (_scipy().solve_sylvester(a, b, q),), _sylvester_vjp
)


def _lyapunov_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    x, (of_q,) = node.outputs[0], checked(lyapunov, adjoint(node.inputs[0]), cotangents[0])
    return of_q if operand else -(chain(of_q, adjoint(x)) + chain(adjoint(of_q), x))


# It solves a @ x + x @ adjoint(a) = q. Unlike for `sylvester`, SciPy warns if x is not unique.
lyapunov = fallible(
    "lyapunov", like_last, lambda a, q: (_scipy().solve_continuous_lyapunov(a, q),), _lyapunov_vjp
)


def _sqrtm(a: Array) -> tuple[Array]:
    root = _scipy().sqrtm(a)
    if not np.can_cast(root.dtype, a.dtype):
        raise ValueError("the root of a real matrix is complex")
    return (root.astype(a.dtype),)


def _sqrtm_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    back = adjoint(node.outputs[0])
    return checked(sylvester, back, back, cotangents[0])[0]


sqrtm = fallible("sqrtm", like_last, _sqrtm, _sqrtm_vjp)


def _expm_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    """Pull a cotangent e back through `expm(a)`: the top right of `expm([[a*, e], [0, a*]])`."""
    back, side = adjoint(node.inputs[0]), node.inputs[0].shape[-1]
    # A large e would cost accuracy, so it is scaled by a power of two, which has no slope.
    largest = mat.largest_magnitudes(cotangents[0])
    unit = el.cast(el.exp2(el.floor(el.log2(el.where(largest > 0, largest, 1)))), back.dtype)
    top = mat.side_by_side(back, cotangents[0] / unit)
    bottom = mat.side_by_side(mat.zeros_like(back), back)
    (whole,) = checked(expm, move.concatenate(top, bottom, axis=back.ndim - 2))
    return unit * mat.columns_of(mat.rows_of(whole, 0, side), side, 2 * side)


expm = fallible("expm", like_last, lambda a: (_scipy().expm(a),), _expm_vjp)


def _band_rows(bands: Value, above: int) -> tuple[Value, Value]:
    """Return the matrix row of each element in band storage, and a mask of the rows that exist."""
    count, side = bands.shape
    rows = move.iota(length=side) + mat.as_column(move.iota(length=count)) - above
    is_inside = (rows >= 0) & (rows < side)
    return el.where(is_inside, rows, 0), is_inside


def _banded_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    bands, below, above = node.inputs[0], node.attributes["below"], node.attributes["above"]
    rows, is_inside = _band_rows(bands, below)
    mirrored = mat.as_column(below + above - move.iota(length=bands.shape[0]))
    flipped = el.where(is_inside, el.conjugated(move.gather(bands, mirrored, rows)), 0)
    (of_b,) = checked(banded_solve, flipped, cotangents[0], below=above, above=below)
    if operand == 1:
        return of_b
    rows, is_inside = _band_rows(bands, above)
    products = reduce_sum(move.gather(of_b, rows) * el.conjugated(node.outputs[0]), axes=(2,))
    return el.where(is_inside, -move.reshaped(products, bands.shape), 0)


def _solve_banded(bands: Array, b: Array, below: int, above: int) -> tuple[Array]:
    return (_scipy().solve_banded((below, above), bands, b, check_finite=False),)


banded_solve = fallible("solve_banded", like_last, _solve_banded, _banded_vjp)
