"""Solves the linear systems of the implicit function theorem, given only products with vectors.

This is plain NumPy on real vectors. The tracer follows it, and CPython runs it if the residual
cannot be traced.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pijit.ir.types import FLOAT
from pijit.ops.primitives.library import no_derivative

Vector = NDArray[Any]
Product = Callable[[Vector, bool], Vector]  # of a matrix, or if told so its transpose, and a vector
Linearised = Callable[[Vector], tuple[Vector, Product]]  # the residual and its Jacobian at a point
Inverse = Callable[[Vector, bool, float], tuple[Vector, Any]]  # a solution, and whether it is one

LARGEST_DENSE, LARGEST_DENSE_IF_NEED_BE = 200, 2000  # unknowns
MOST_ITERATIONS = 50_000  # of one start
MOST_FAILED_STARTS = 3
# The reason and the advice, if the point is no solution and if the system is singular there:
_OF_IMPLICIT = (
    (
        "because the solver's result does not make the residual small",
        "solve to a tighter tolerance, or check that the two belong together",
    ),
    (
        "because the residual's Jacobian is singular there, or too ill-conditioned to solve",
        "add equations that fix the solution, or scale them alike",
    ),
)
_OF_A_LIBRARY = (
    (
        "because it has not converged to a solution at which the function is smooth",
        "solve to a tighter tolerance, or from a better start",
    ),
    (
        "because the problem is singular at its result, or too ill-conditioned to solve",
        "check that it has converged, and that the problem fixes every unknown",
    ),
)


class Origin(NamedTuple):
    """This names the library's call that found a solution, and judges Newton's step from there."""

    label: str
    accepts: Callable[[Vector, Vector], Any]  # it takes the step and the residual
    is_linear: bool = False


def solver(linearised: Linearised, x: Vector, eps: float, origin: Origin | None = None) -> Product:
    """Return the product with the inverse of the residual's Jacobian at the solution `x`.

    It raises `GradientError` if `x` is no solution or the Jacobian is singular. Both are judged by
    a step of Newton's method, so the residual's units do not matter. At a simple root that step is
    short, and the Jacobian is the same at its other end. `eps` is the solution's rounding error.
    """
    residual, product = linearised(x)
    make = _dense if x.size <= LARGEST_DENSE else _iterative
    inverse, rough_inverse = make(product, x, eps)
    step, is_regular = inverse(residual, False, eps**0.25)
    if origin:
        is_root = origin.accepts(step, residual)
    else:
        is_root = _largest(step) <= eps**0.25 * _largest(x) + eps**0.5
    unsolved, singular = _OF_A_LIBRARY if origin else _OF_IMPLICIT
    label = origin.label if origin else None
    step = np.where(is_root, step, 0)
    here = rough_inverse(product(step, False))
    there = rough_inverse(linearised(x - step)[1](step, False))
    is_regular &= _largest(there - here) <= _largest(here) / 4

    def step_at(point: Vector) -> Vector:
        return inverse(linearised(point)[0], False, eps**0.25)[0]

    if not (origin and origin.is_linear) and is_root & is_regular:
        is_root = ~_meets_a_jump(step_at, x, step, eps)

    def solve(b: Vector, is_transposed: bool) -> Vector:
        found, is_solved = inverse(b, is_transposed, eps**0.8)
        is_needed = np.any(b != 0)
        # A root at a jump moves though the residual's tangent is zero.
        is_asked = is_needed | np.logical_not(is_transposed) if origin else is_needed
        zero = refuse_if(is_asked & ~is_root, *unsolved, label)
        zero += refuse_if(is_asked & is_root & ~(is_regular & is_solved), *singular, label)
        return np.where(is_needed, found + zero, 0).astype(x.dtype)

    return solve


def _meets_a_jump(step_at: Callable[[Vector], Vector], x: Vector, step: Vector, eps: float) -> Any:
    """Return whether Newton's steps, of which `step` is the first, stall at a jump of the residual.

    Towards a smooth root they shrink until only rounding is left. At a jump they go to and fro.
    """
    size, length = _largest(x), _largest(step)
    least = eps**0.75 * (size + length)
    goes_on = length > least
    if not goes_on and x.size <= LARGEST_DENSE:  # `x` may be right on a jump, as `sign` is at 0
        step = ((least / 4 + eps**4) * _noise(x, 0)).astype(x.dtype)
        length, goes_on = np.full_like(length, np.inf)[()], np.True_
    while goes_on:
        x, before = x - step, length
        step = step_at(x)
        length = _largest(step)
        goes_on = (length > least) & (length < before / 2)
    return _largest(step) > least and ~_is_noisy(step_at, x, step, eps ** (1 / 3) * size, eps)


def _is_noisy(
    step_at: Callable[[Vector], Vector], x: Vector, step: Vector, reach: Any, eps: float
) -> Any:
    """Return whether a residual is rough enough behind `x` to explain a step that does not shrink.

    Rounding errors and those of an inner solver recur within `reach`. Beside a jump all is smooth.
    """
    length = _largest(step)
    reach = reach + np.minimum(16 * length, eps**0.5)
    distance = first = np.minimum(0.3, reach / length / 4)  # in steps
    bend, is_rough = np.zeros_like(x), np.False_
    while distance * length <= reach and not is_rough:
        nearer, bend = bend, step_at(x + distance * step) - (1 + distance) * step
        # Curvature makes the bend four times as large at twice the distance.
        is_rough = (distance > first) & (_largest(bend - 4 * nearer) > length / 16)
        distance = 2 * distance
    return is_rough


def refuse_if(condition: Any, reason: str, advice: str, label: str | None = None) -> Any:
    """Return zero, or raise `GradientError` if the condition holds."""
    of = f"{label or 'implicit()'}, {reason}"
    return no_derivative.numpy(condition, of=of, advice=advice, dtype=FLOAT)


def _largest(v: Vector) -> Any:
    return np.max(np.abs(v))


def _dense(product: Product, x: Vector, eps: float) -> tuple[Inverse, Callable[[Vector], Vector]]:
    matrix = np.zeros((x.size, x.size))
    for row in range(x.size):
        matrix[row] = product((np.arange(x.size) == row).astype(x.dtype), True)
    has_inverse = np.isfinite(np.linalg.slogdet(matrix)[1])
    inverted = np.linalg.inv(np.where(has_inverse, matrix, np.eye(x.size)))
    # This is how far rounding the entries can move the determinant, however they are scaled.
    is_regular = has_inverse & (eps * np.sum(np.abs(inverted.T * matrix)) < 0.03)

    def inverse(b: Vector, is_transposed: bool, goal: float) -> tuple[Vector, Any]:
        return (b @ inverted if is_transposed else inverted @ b).astype(x.dtype), is_regular

    return inverse, lambda v: inverted @ v


def _iterative(
    product: Product, x: Vector, eps: float
) -> tuple[Inverse, Callable[[Vector], Vector]]:
    """Solve without a matrix. A diagonal one, as of independent equations, takes one iteration."""
    sums, probe = product(np.ones_like(x), False), 2 + _noise(x, 0)
    is_diagonal = np.all(np.abs(product(probe, False) - sums * probe) < np.abs(sums) / 100)
    diagonal = np.where(is_diagonal, sums, 1)

    def inverse(b: Vector, is_transposed: bool, goal: float) -> tuple[Vector, Any]:
        found, is_solved = _refined(
            lambda v: product(v, is_transposed) / diagonal,
            lambda v: product(v / diagonal, not is_transposed),
            b / diagonal,
            goal,
        )
        if x.size <= LARGEST_DENSE_IF_NEED_BE and not is_solved:
            return _dense(product, x, eps)[0](b, is_transposed, goal)
        return found, is_solved

    return inverse, lambda v: v / diagonal


def _noise(like: Vector, seed: int) -> Vector:
    return np.sin(np.arange(1, like.size + 1) ** 1.5 * (seed + 1.3)).astype(like.dtype)


def _refined(
    times: Callable[[Vector], Vector],
    transposed: Callable[[Vector], Vector],
    b: Vector,
    goal: float,
) -> tuple[Vector, Any]:
    """Solve by biconjugate gradients, which start again from what is left when they break down.

    They aim to leave under the fraction `goal` of `b`, and settle for its square root.
    """
    scale = np.where(np.any(b != 0), _largest(b), 1)
    b = b / scale
    x, left, size, starts, failures = np.zeros_like(b), b, np.linalg.norm(b), 0, 0
    aim, good, enough = goal / 16 * size, goal**0.75 * size, goal**0.5 * size
    while size > (enough if failures else good) and failures < MOST_FAILED_STARTS:
        # With `left` itself as the shadow, a symmetric matrix gets conjugate gradients.
        shadow = left / _largest(left) + min(starts, 1) * _noise(b, starts)
        better = x + _biconjugate(times, transposed, left, shadow, aim)
        still_left = b - times(better)
        smaller = np.linalg.norm(still_left)
        starts, failures = starts + 1, 0 if smaller < size / 2 else failures + 1
        if smaller < size:
            x, left, size = better, still_left, smaller
    return x * scale, ~(size > enough)


def _biconjugate(
    times: Callable[[Vector], Vector],
    transposed: Callable[[Vector], Vector],
    left: Vector,
    shadow: Vector,
    goal: Any,
) -> Vector:
    """Return the best solution on the way, a mean of the iterates with the least residual."""
    x, direction, shadow_direction = np.zeros_like(left), left, shadow
    best, best_left, rho, start = x, left, shadow @ left, left @ left
    for _ in range(min(10 * left.size, MOST_ITERATIONS)):
        image = times(direction)
        length = rho / (shadow_direction @ image)
        x, left = x + length * direction, left - length * image
        if not left @ left < 1e24 * start:
            break
        change = left - best_left
        weight = -(best_left @ change) / (change @ change)
        if not np.isfinite(weight):
            break
        best, best_left = best + weight * (x - best), best_left + weight * change
        if best_left @ best_left <= goal * goal:
            break
        shadow = shadow - length * transposed(shadow_direction)
        ratio = (shadow @ left) / rho
        direction, shadow_direction = left + ratio * direction, shadow + ratio * shadow_direction
        rho = rho * ratio
    return best
