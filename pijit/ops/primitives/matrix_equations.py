"""Matrix equations, functions and factors that only `scipy.linalg` computes, in double precision.

SciPy is imported when one of these runs, by which time the user has imported it.
"""

import importlib
from collections.abc import Callable
from types import ModuleType

import numpy as np

from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ir.types import BOOL, FLOAT, INT, Array, Type, computed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.library import checked, fallible, library, no_derivative, placed
from pijit.ops.primitives.linalg import Cotangents, like_last, solution, triangular_solution
from pijit.ops.primitives.matrices import adjoint, chain
from pijit.ops.primitives.reductions import reduce_sum

# Eigenvalues that cancel to within this share make an equation singular. At the edge of stability
# a Riccati equation is solved only to the root of the rounding error.
_SINGULAR, _MARGINAL = 1e-14, 1e-7
_RESIDUAL = 1e-5  # the share of its terms by which a solution may miss


def _scipy() -> ModuleType:
    return importlib.import_module("scipy.linalg")


def _is_singular_equation(a: Array, b: Array, tolerance: float, is_discrete: bool) -> np.bool_:
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.False_
    left, right = np.linalg.eigvals(a)[:, None], np.linalg.eigvals(b)
    gaps = abs(1 - left * right if is_discrete else left + right)
    scale = 1 if is_discrete else max(abs(left).max(initial=0), abs(right).max(initial=0))
    return np.any(gaps <= tolerance * scale)


# It tells whether a @ x + x @ b = q is singular, or x - a @ x @ b = q if `is_discrete`.
is_singular_equation = library(
    "is_singular_equation", lambda *_, **__: computed(BOOL, ()), _is_singular_equation
)


def _refusing(node: Node, passing: Value, is_refused: Value, where: str) -> Value:
    """Return a cotangent as it is, but have it raise `GradientError` if `is_refused` holds."""
    of = f"{placed(f'{node.primitive.name}()')}, {where}"
    advice = "change the matrices so that the equation has one stable solution"
    zero = no_derivative(
        el.where(is_refused, passing, 0), of=of, dtype=passing.dtype, advice=advice
    )
    return passing + el.where(is_refused, zero, 0)  # so that higher orders pass too


def _unless_singular(node: Node, a: Value, b: Value, is_discrete: bool) -> Callable[[Value], Value]:
    """Return the check for both ends of a rule, since forward mode enters it at its result."""
    is_singular = is_singular_equation(
        a, b, current().literal(_SINGULAR, FLOAT), is_discrete=is_discrete
    )
    return lambda passing: _refusing(node, passing, is_singular, "where the equation is singular")


def _sylvester_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    (a, b, _), back = node.inputs, adjoint(node.outputs[0])
    check = _unless_singular(node, a, b, is_discrete=False)
    (of_q,) = checked(sylvester, adjoint(a), adjoint(b), check(cotangents[0]))
    return check(of_q if operand == 2 else -(chain(back, of_q) if operand else chain(of_q, back)))


sylvester = fallible(
    "sylvester", like_last, lambda a, b, q: (_scipy().solve_sylvester(a, b, q),), _sylvester_vjp
)


def _lyapunov_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    x, back = node.outputs[0], adjoint(node.inputs[0])
    check = _unless_singular(node, node.inputs[0], back, is_discrete=False)
    (of_q,) = checked(lyapunov, back, check(cotangents[0]))
    return check(of_q if operand else -(chain(of_q, adjoint(x)) + chain(adjoint(of_q), x)))


# It solves a @ x + x @ adjoint(a) = q. Unlike for `sylvester`, SciPy warns if x is not unique.
lyapunov = fallible(
    "lyapunov", like_last, lambda a, q: (_scipy().solve_continuous_lyapunov(a, q),), _lyapunov_vjp
)


def _discrete_lyapunov_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    a, x = node.inputs[0], node.outputs[0]
    check = _unless_singular(node, a, adjoint(a), is_discrete=True)
    (of_q,) = checked(discrete_lyapunov, adjoint(a), check(cotangents[0]), **node.attributes)
    return check(of_q if operand else chain(of_q, a, adjoint(x)) + chain(adjoint(of_q), a, x))


# It solves x - a @ x @ adjoint(a) = q.
discrete_lyapunov = fallible(
    "solve_discrete_lyapunov",
    like_last,
    lambda a, q, method: (_scipy().solve_discrete_lyapunov(a, q, method),),
    _discrete_lyapunov_vjp,
)


def _riccati(*given: Array, names: str, is_discrete: bool, balanced: bool) -> tuple[Array]:
    solve = _scipy().solve_discrete_are if is_discrete else _scipy().solve_continuous_are
    return (solve(**dict(zip(names, given, strict=True)), balanced=balanced),)


def _misses(
    given: dict[str, Value], x: Value, gain: Value, closed: Value, is_discrete: bool
) -> Value:
    """Emit whether `x` fails a Riccati equation, as it can if SciPy balances one with an `e`."""
    e = given["e"] if "e" in given else el.cast(mat.diagonal_mask(x), x.dtype)
    halves = [0.5 * given["q"], 0.5 * chain(adjoint(gain), given["r"], gain)]
    halves += [-chain(given["s"], gain)] if "s" in given else []
    if is_discrete:
        halves += [0.5 * chain(adjoint(closed), x, closed), -0.5 * chain(adjoint(e), x, e)]
    else:
        halves += [chain(adjoint(closed), x, e)]
    half, scale = (sum(terms[1:], terms[0]) for terms in (halves, [*map(mat.magnitudes, halves)]))
    return mat.largest_magnitudes(half + adjoint(half)) > _RESIDUAL * mat.largest_magnitudes(scale)


def _riccati_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    """Pull back through the Lyapunov equation that the solution obeys at its optimal gain.

    The equation is stationary in that gain, so the gain's own change does not count. `q` and `r`
    can only change symmetrically, and so their gradients are symmetric.
    """
    names, is_discrete = node.attributes["names"], node.attributes["is_discrete"]
    given, x = dict(zip(names, node.inputs, strict=True)), node.outputs[0]
    a, b, r, e = given["a"], given["b"], given["r"], given.get("e")
    weighted = chain(adjoint(b), x)
    pull = chain(weighted, a) if is_discrete else weighted if e is None else chain(weighted, e)
    pull = pull + adjoint(given["s"]) if "s" in given else pull
    gain = solution(r + chain(weighted, b) if is_discrete else r, pull)
    closed, seed = a - chain(b, gain), 0.5 * (cotangents[0] + adjoint(cotangents[0]))
    loop = closed if e is None else solution(e, closed)
    seed = seed if e is None else solution(e, adjoint(solution(e, seed)))
    margin = current().literal(_MARGINAL, FLOAT)
    is_marginal = is_singular_equation(loop, adjoint(loop), margin, is_discrete=is_discrete)
    is_wrong = _misses(given, x, gain, closed, is_discrete)
    seed = _refusing(node, seed, is_wrong, "where SciPy's result does not solve the equation")
    seed = _refusing(node, seed, is_marginal, "where the closed loop is at the edge of stability")
    if is_discrete:
        (of_q,) = checked(discrete_lyapunov, loop, seed, method=None)
        of_a = 2 * chain(x, closed, of_q)
    else:
        (of_q,) = checked(lyapunov, loop, -seed)
        of_a = 2 * (chain(x, of_q) if e is None else chain(x, e, of_q))
    match names[operand]:
        case "a":
            return of_a
        case "b":
            return -chain(of_a, adjoint(gain))
        case "q":
            return of_q
        case "r":
            return chain(gain, of_q, adjoint(gain))
        case "s":
            return -2 * chain(of_q, adjoint(gain))
    return -2 * chain(x, given["e"], of_q) if is_discrete else 2 * chain(x, closed, of_q)


# `names` has a letter for each operand: a, b, q and r, and then e and s if they are given.
riccati = fallible("riccati", lambda a, *_, **__: like_last(a), _riccati, _riccati_vjp)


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


def banded_adjoint(bands: Value, below: int, above: int) -> Value:
    """Return the conjugate transpose of a matrix in band storage."""
    rows, is_inside = _band_rows(bands, below)
    mirrored = mat.as_column(below + above - move.iota(length=bands.shape[0]))
    return el.where(is_inside, el.conjugated(move.gather(bands, mirrored, rows)), 0)


def _banded_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    bands, below, above = node.inputs[0], node.attributes["below"], node.attributes["above"]
    flipped = banded_adjoint(bands, below, above)
    (of_b,) = checked(banded_solve, flipped, cotangents[0], below=above, above=below)
    if operand == 1:
        return of_b
    rows, is_inside = _band_rows(bands, above)
    products = reduce_sum(move.gather(of_b, rows) * el.conjugated(node.outputs[0]), axes=(2,))
    return el.where(is_inside, -move.reshaped(products, bands.shape), 0)


def _solve_banded(
    bands: Array, b: Array, below: int, above: int, is_positive: bool = False
) -> tuple[Array]:
    if is_positive:
        return (_scipy().solveh_banded(bands[: above + 1], b, check_finite=False),)
    return (_scipy().solve_banded((below, above), bands, b, check_finite=False),)


banded_solve = fallible("solve_banded", like_last, _solve_banded, _banded_vjp)


def _lu(a: Array) -> tuple[Array, Array]:
    factors, swaps, info = _scipy().get_lapack_funcs("getrf", [a])(a)
    if info:
        raise ValueError("the matrix is singular")
    return factors, swaps.astype(np.int32)


def _lu_vjp(node: Node, operand: int, cotangents: Cotangents) -> Value:
    (factors, swaps, _), given = node.outputs, cotangents[0]
    lower = adjoint(el.where(mat.diagonal_mask(factors), 1, mat.lower_part(factors)))
    upper, is_below = mat.upper_part(factors), mat.heights(*factors.shape) < 0
    of_lower, of_upper = el.where(is_below, given, 0), mat.upper_part(given)
    inner = el.where(is_below, chain(lower, of_lower), chain(of_upper, adjoint(upper)))
    half_done = triangular_solution(lower, inner, lower=False)
    of_ordered = adjoint(triangular_solution(upper, adjoint(half_done), lower=False))
    return move.gather(of_ordered, checked(row_order, swaps)[1])


# It gives both factors in one square, and the row with which LAPACK has swapped each row in turn.
lu = fallible(
    "lu_factor", lambda a: (*like_last(a), Type(np.dtype(np.int32), a.shape[:1])), _lu, _lu_vjp
)


def _row_order(swaps: Array) -> tuple[Array, Array]:
    if np.any((swaps < 0) | (swaps >= len(swaps))):
        raise ValueError("a pivot is out of range")
    order = list(range(len(swaps)))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order, INT), np.argsort(order).astype(INT)


# It gives the permutation that such swaps make, and its inverse.
row_order = fallible("row_order", lambda swaps: (Type(INT, swaps.shape),) * 2, _row_order)
