"""`scipy.linalg`: matrix equations and functions of a matrix."""

import functools

import scipy.linalg

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ops.numpy.arguments import Flag, Maybe, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.linalg import as_squares, narrowed, on_squares, result_dtype, widened
from pijit.ops.numpy.options import as_flag
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import matrix_equations
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import checked
from pijit.ops.scipy.linalg.systems import one_matrix, operand


def _riccati(
    is_discrete: bool,
    a: Operand,
    b: Operand,
    q: Operand,
    r: Operand,
    e: Maybe = None,
    s: Maybe = None,
    balanced: Flag = True,
) -> Value:
    given = {"a": a, "b": b, "q": q, "r": r, "e": e, "s": s}
    arrays = {name: operand(x) for name, x in given.items() if x is not None}
    arrays = {name: move.reshaped(x, (1,) * (2 - x.ndim) + x.shape) for name, x in arrays.items()}
    if any(x.dtype.char in "fF" for x in arrays.values()):
        raise Unsupported("data-type", "a Riccati equation is compiled in double precision")
    dtype, (states, controls) = result_dtype(*arrays.values()), one_matrix(arrays["b"]).shape
    shapes = {"b": (states, controls), "s": (states, controls), "r": (controls, controls)}
    operands = [
        widened(conformed(one_matrix(x), shapes.get(name, (states, states))), dtype)
        for name, x in arrays.items()
    ]
    options = {"names": "".join(arrays), "is_discrete": is_discrete, "balanced": as_flag(balanced)}
    return checked(matrix_equations.riccati, *operands, **options)[0]


implements(scipy.linalg.solve_continuous_are)(functools.partial(_riccati, False))
implements(scipy.linalg.solve_discrete_are)(functools.partial(_riccati, True))


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Operand, q: Operand, method: str | None = None) -> Value:
    left, given = one_matrix(a), one_matrix(q)
    if any(x.dtype.char in "fF" for x in (left, given)):
        raise Unsupported(
            "data-type", "SciPy's methods differ in how they promote single precision"
        )
    dtype, left = result_dtype(left, given), as_squares(left)[0]
    operands = (widened(each, dtype) for each in (left, conformed(given, left.shape)))
    return checked(matrix_equations.discrete_lyapunov, *operands, method=method)[0]


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Operand, b: Operand, q: Operand) -> Value:
    left, right, given = map(one_matrix, (a, b, q))
    dtype = result_dtype(left, right, given)
    left, right = as_squares(left)[0], as_squares(right)[0]
    operands = left, right, conformed(given, (left.shape[0], right.shape[0]))
    (x,) = checked(matrix_equations.sylvester, *(widened(each, dtype) for each in operands))
    return narrowed(x, dtype)


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Operand, q: Operand) -> Value:
    left, given = (one_matrix(each, check_finite=True) for each in (a, q))
    dtype, left = result_dtype(left, given), as_squares(left)[0]
    operands = (widened(each, dtype) for each in (left, conformed(given, left.shape)))
    return narrowed(checked(matrix_equations.lyapunov, *operands)[0], dtype)


@implements(scipy.linalg.sqrtm)
def sqrtm(A: Operand) -> Value:
    return on_squares(matrix_equations.sqrtm, one_matrix(A))[0]


@implements(scipy.linalg.expm)
def expm(A: Operand) -> Value:
    return on_squares(matrix_equations.expm, operand(A))[0]
