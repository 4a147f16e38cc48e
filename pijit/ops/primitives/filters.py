"""These primitives are the linear filters in which guides for SciPy's functions are written.

Each is linear in its signal, and its derivatives are such filters again. Their routines are in
`executor/backends/c/filters.h`.
"""

import functools
import importlib

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pijit.ir.graph import Node, Primitive, Value
from pijit.ir.sizes import Dim, product
from pijit.ir.types import Array, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.convolution import mirrored
from pijit.ops.primitives.guides import guided
from pijit.ops.primitives.library import library, like_first
from pijit.ops.primitives.ordering import on_axis
from pijit.ops.primitives.runtime import static_int

LONGEST_INEXACT = 64  # along a longer axis, SciPy's spline filter is symmetric up to rounding


def _correlation_type(x: Type, kernel: Type) -> Type:
    assert x.dtype == kernel.dtype
    return Type(x.dtype, tuple(n - m + 1 for n, m in zip(x.shape, kernel.shape, strict=True)))


def _correlation(x: Array, kernel: Array) -> object:
    shape = tuple(n - m + 1 for n, m in zip(x.shape, kernel.shape, strict=True))
    if 0 in shape or not kernel.size:
        return np.zeros(shape, x.dtype)
    places, taps = [*range(x.ndim)], [*range(x.ndim, 2 * x.ndim)]
    return np.einsum(sliding_window_view(x, kernel.shape), places + taps, kernel, taps, places)


def padded_along(x: Value, axis: int, before: Dim, after: Dim) -> Value:
    """Put some zeros on each side of an axis."""
    left, right = (
        move.filled(0, x.dtype, move.replaced(x.shape, axis, n)) for n in (before, after)
    )
    parts = [left] * (before != 0) + [x] + [right] * (after != 0)
    return move.concatenate(*parts, axis=axis) if parts[1:] else x


def _correlation_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    x, kernel = node.inputs
    if operand == 1:
        return correlation(el.conjugated(x), cotangent)
    for axis, length in enumerate(kernel.shape):
        cotangent = padded_along(cotangent, axis, length - 1, length - 1)
    return correlation(cotangent, mirrored(kernel))


# The sum of `x[i + k] * kernel[k]`, wherever the whole kernel fits. It is compiled to loops.
correlation: Primitive = Primitive(
    "correlation", _correlation_type, _correlation, _correlation_vjp, cost=50
)


def weighted_past(x: Value, weights: Value, axis: int) -> Value:
    """Return the sum of `weights[k] * x[i - k]` along an axis, from rest."""
    kernel = on_axis(move.flipped(weights, 0), axis, x.ndim)
    return correlation(padded_along(x, axis, weights.shape[0] - 1, 0), kernel)


def _lagged_products(cotangent: Value, x: Value, axis: int, count: Dim) -> Value:
    """Return the gradient of `weighted_past(x, weights)` in its `count` weights."""
    later = padded_along(cotangent, axis, 0, count - 1)
    return move.reshaped(correlation(later, el.conjugated(x)), (count,))


def _backwards(filter_: Primitive, cotangent: Value, coefficients: Value, axis: int) -> Value:
    """Apply the transpose of a recursive filter, which is that filter against the time."""
    reverse = move.flipped(cotangent, axis)
    return move.flipped(filter_(reverse, el.conjugated(coefficients), along=axis), axis)


def _feedback(x: Array, a: Array, along: int) -> object:
    return importlib.import_module("scipy.signal").lfilter(np.ones(1, x.dtype), a, x, along)


def _feedback_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    a, axis = node.inputs[1], node.attributes["along"]
    drive = _backwards(feedback, cotangent, a, axis)
    return -_lagged_products(drive, node.output, axis, a.shape[0]) if operand else drive


# The y for which `weighted_past(y, a)` is x.
feedback: Primitive = library("feedback", like_first, _feedback, _feedback_vjp, "pj_feedback")


def _sections(x: Array, sos: Array, along: int) -> object:
    return importlib.import_module("scipy.signal").sosfilt(sos.copy(), x, along)


def _sections_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    (x, sos), axis = node.inputs, node.attributes["along"]
    if operand == 0:
        return _backwards(sections, cotangent, sos, axis)
    formula = _gradient_by_sections(node, cotangent)
    if x.type.is_complex:
        return formula
    order = [*(k for k in range(x.ndim) if k != axis), axis]
    shape = product(x.shape[k] for k in order[:-1]), x.shape[axis]
    rows = (move.reshaped(move.transposed(each, order), shape) for each in (x, cotangent))
    return guided(section_gradient(*rows, sos), formula)


def _gradient_by_sections(node: Node, cotangent: Value) -> Value:
    """Spell a cascade's gradient in its coefficients in primitives that have derivatives."""
    (x, sos), axis = node.inputs, node.attributes["along"]
    rows = [move.along(sos, 0, number, 1) for number in range(static_int(sos.shape[0]))]
    signals, parts = [x], list[Value]()
    for row in rows[:-1]:
        signals.append(sections(signals[-1], row, along=axis))
    for row, given, made in reversed(
        [*zip(rows, signals, [*signals[1:], node.output], strict=True)]
    ):
        b, a = (move.along(move.reshaped(row, (6,)), 0, start, 3) for start in (0, 3))
        drive = _backwards(feedback, cotangent, a, axis)
        parts[:0] = _lagged_products(drive, given, axis, 3), -_lagged_products(drive, made, axis, 3)
        kernel = on_axis(el.conjugated(b), axis, x.ndim)
        cotangent = correlation(padded_along(drive, axis, 0, 2), kernel)
    return move.reshaped(move.concatenate(*parts, axis=0), sos.shape)


# A cascade of second-order sections, from rest. Each denominator starts with 1.
sections: Primitive = library("sections", like_first, _sections, _sections_vjp)


def _section_gradient(x: Array, cotangent: Array, sos: Array) -> object:
    lfilter = importlib.import_module("scipy.signal").lfilter
    found, states = np.empty(sos.shape, sos.dtype), []
    for row in sos:
        states.append(np.pad(lfilter([1], row[3:], x), [(0, 0), (2, 0)]))
        x = lfilter(row[:3], row[3:], x)
    for row, state, gradient in reversed([*zip(sos, states, found, strict=True)]):
        given, cotangent = cotangent, lfilter(row[:3], row[3:], cotangent[:, ::-1])[:, ::-1]
        pasts = sliding_window_view(state, 3, 1)[..., ::-1]
        gradient[:] = np.einsum("krt,rtj->kj", [given, -cotangent], pasts).ravel()
    return found


# The gradient of `sections` in its coefficients, from real signals and cotangents as rows.
section_gradient = library(
    "section_gradient",
    lambda x, cotangent, sos: like_first(sos),
    _section_gradient,
    routine="pj_section_gradient",
)


def _spline_filter(x: Array, axis: int, order: int, mode: str, is_transposed: bool) -> object:
    """Apply SciPy's spline filter or its transpose.

    The filter is symmetric, once the two ends of a mirrored axis have half the weight of the rest.
    """
    real = importlib.import_module("scipy.ndimage").spline_filter1d
    solve, length = functools.partial(real, order=order, mode=mode, output=x.dtype), x.shape[axis]
    if not is_transposed:
        return solve(x, axis=axis)
    if length <= LONGEST_INEXACT:
        matrix = solve(np.eye(length, dtype=x.dtype), axis=0)
        return np.moveaxis(np.tensordot(matrix, x, (0, axis)), 0, axis)
    if mode != "mirror":
        return solve(x, axis=axis)
    found = x.copy()
    np.moveaxis(found, axis, 0)[[0, -1]] *= 2
    solve(found, axis=axis, output=found)
    np.moveaxis(found, axis, 0)[[0, -1]] /= 2
    return found


def _spline_filter_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    other_way = {"is_transposed": not node.attributes["is_transposed"]}
    return spline_filter(cotangent, **node.attributes | other_way)


# The coefficients of the spline through some samples. `mode` is "mirror", "reflect" or "grid-wrap".
spline_filter: Primitive = library("spline_filter", like_first, _spline_filter, _spline_filter_vjp)
spline_filter.is_linear = True
