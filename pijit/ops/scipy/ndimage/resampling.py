"""Each of `ndimage`'s geometric transforms evaluates a spline through the input at some places.

Whether a place is inside the input, and which sample is the nearest, can hang on the last bit of a
coordinate. So SciPy itself is asked, by resampling the samples' own numbers at order 0.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import scipy.ndimage

from pijit._support.errors import WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Shape, product
from pijit.ir.types import FLOAT, INT, Array, Type
from pijit.ops.numpy.arguments import DTypeArg, Flag, Int, Ints, Operand
from pijit.ops.numpy.delegation import Steps, as_real, constant_of, delegates, real_call, widened
from pijit.ops.numpy.indexing import getitem
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import as_axes, as_axis, as_flag, as_shape
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import filters
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.matrices import as_column
from pijit.ops.primitives.ordering import on_axis
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import require, size_value, static_int
from pijit.ops.scipy.ndimage.options import extended, for_each, result_type, truncated

Places = dict[int, Value]  # for each axis that is resampled, coordinates that broadcast together
Call = tuple[object, tuple[object, ...], dict[str, object]]  # a function, and some arguments

PREPADDING = 12  # how far SciPy extends the input for the two modes that its prefilter lacks
_OPEN, _CLOSED = ("nearest", "grid-constant"), ("constant", "wrap")
_PREFILTER_MODES = {
    **dict.fromkeys(("mirror", "constant", "grid-constant", "wrap"), "mirror"),
    **dict.fromkeys(("reflect", "grid-mirror", "nearest"), "reflect"),
    "grid-wrap": "grid-wrap",
}

_transform = functools.partial(delegates, is_in_c_order=True)


def _as_order(order: Int, mode: str) -> int:
    if not 0 <= (degree := static_int(order)) <= 5 or mode not in [*_PREFILTER_MODES]:
        raise WouldRaise("an unknown order or boundary mode")
    return degree


def _prefiltered(x: Value, axes: Sequence[int], order: int, mode: str) -> Value:
    options = {"order": order, "mode": _PREFILTER_MODES[mode], "is_transposed": False}
    for axis in axes if order > 1 else ():
        x = filters.spline_filter(x, axis=axis, **options)
    return x


@_transform(scipy.ndimage.spline_filter)
def spline_filter(
    input: Operand, order: Int = 3, output: DTypeArg = float, mode: str = "mirror"
) -> Steps:
    yield (type_ := result_type(input, output))
    yield _prefiltered(widened(input)[0], range(len(type_.shape)), _as_order(order, mode), mode)


@_transform(scipy.ndimage.spline_filter1d)
def spline_filter1d(
    input: Operand, order: Int = 3, axis: Int = -1, output: DTypeArg = float, mode: str = "mirror"
) -> Steps:
    yield (type_ := result_type(input, output))
    axes = [as_axis(axis, len(type_.shape))]
    yield _prefiltered(widened(input)[0], axes, _as_order(order, mode), mode)


@functools.cache
def _basis(order: int) -> Array:
    """Return the B-spline's pieces as polynomials on [0, 1], with a column for each tap."""
    table = np.zeros((order + 1, order + 1))
    for power, tap, knot in np.ndindex((order + 1,) * 3):
        if (offset := order - tap - knot) >= 0:
            count = (-1) ** knot * math.comb(order + 1, knot) * math.comb(order, power)
            table[power, tap] += count * offset ** (order - power)
    return table[::-1] / math.factorial(order)


def _polynomial(coefficients: Array, t: Value) -> Value:
    terms = (current().literal(each, FLOAT) for each in coefficients)
    return functools.reduce(lambda total, term: total * t + term, terms)


def _brought_in(place: Value, length: Dim, order: int, mode: str, nearest: Value) -> Value:
    """Move coordinates to within `order` samples of the input, to where the spline is the same."""
    last = as_real(length - 1)
    if mode in _OPEN:
        return el.where(
            place >= -order, el.where(place <= last + order, place, last + order), -order
        )
    if mode == "constant":
        return el.where(nearest >= 0, place, 0)
    if mode == "wrap":
        period = el.maximum(last, 1)
        return place + period * el.rint((as_real(nearest) - place) / period)
    if mode == "grid-wrap":
        return place - (last + 1) * el.floor(place / (last + 1))
    edge = 0 if mode == "mirror" else 0.5
    period = el.maximum(2 * last + 4 * edge, 1)
    place -= period * el.floor((place + edge) / period)
    return el.where(place > last + edge, 2 * (last + edge) - place, place)


def _resampled(
    input: Operand,
    shape: Shape,
    places: Places,
    order: Int,
    mode: str,
    cval: Operand,
    prefilter: Flag,
    call: Call,
) -> Value:
    """Evaluate the input's spline. `call` is SciPy's function, and its arguments for the places."""
    (x,), degree, (function, args, kwargs) = widened(input), _as_order(order, mode), call
    require(x.type.size, ">=", 1, "the input is empty")
    numbers = move.reshaped(as_real(move.iota(length=x.type.size)), x.shape)
    options = {"order": 0, "mode": mode, "cval": -1, **kwargs}
    nearest = el.cast(real_call(function, [Type(FLOAT, shape)], (numbers, *args), options)[0], INT)
    if degree:
        found = _spline(x, shape, places, degree, mode, cval, as_flag(prefilter), nearest)
    else:
        found = move.gather(move.reshaped(x, (x.type.size,)), el.maximum(nearest, 0))
    if mode == "constant" or (mode == "grid-constant" and not degree):
        return el.where(nearest >= 0, found, el.cast(as_array(cval), x.dtype))
    return found


def _spline(
    x: Value,
    shape: Shape,
    places: Places,
    order: int,
    mode: str,
    cval: Operand,
    prefilter: bool,
    nearest: Value,
) -> Value:
    lengths, margin = x.shape, 2 * order
    padding = PREPADDING if prefilter and order > 1 and mode in _OPEN else 0
    x = extended(x, dict.fromkeys(places, (padding, padding)), mode, cval) if padding else x
    x = _prefiltered(x, [*places] if prefilter else [], order, mode)
    widths = dict.fromkeys(places, (margin, margin))
    table = extended(x, widths, "mirror" if mode in _CLOSED else mode, cval)
    starts, fractions = {}, {}
    for axis, place in places.items():
        own = nearest
        if mode == "wrap":
            own = nearest // size_value(product(lengths[axis + 1 :])) % size_value(lengths[axis])
        place = _brought_in(place + padding, x.shape[axis], order, mode, own) - (order - 1) / 2
        # Where the input ends, a straight line has only the slope on the inside.
        ends = (
            (0, lengths[axis] - 2)
            if order == 1 and mode in _CLOSED
            else (-margin, x.shape[axis] + order - 1)
        )
        start = el.fmin(el.fmax(el.floor(place), as_real(ends[0])), as_real(ends[1]))
        starts[axis], fractions[axis] = el.cast(start, INT) + margin, place - start
    return _weighted_taps(table, shape, starts, fractions, order)


def _weighted_taps(
    table: Value, shape: Shape, starts: Places, fractions: Places, order: int
) -> Value:
    """Add up the taps around each place. Those of the last axis lie side by side, as in memory."""
    *leading, last = starts
    basis = _basis(order)

    def weights(axis: int, coefficients: Array) -> Value:
        return el.cast(_polynomial(coefficients, as_column(fractions[axis])), table.dtype)

    def over(axes: list[int], indices: Places) -> Value:
        if not axes:
            return move.gather(table, *(indices[axis] for axis in range(table.ndim)))
        axis, *rest = axes
        terms = [
            weights(axis, basis[:, tap]) * over(rest, indices | {axis: indices[axis] + tap})
            for tap in range(order + 1)
        ]
        return sum(terms[1:], terms[0])

    kept = {
        k: on_axis(move.iota(length=shape[k]), k, len(shape))
        for k in range(table.ndim)
        if k not in starts
    }
    indices = {axis: as_column(start) for axis, start in (kept | starts).items()}
    indices[last] += move.iota(length=order + 1)
    terms = move.expanded(over(leading, indices) * weights(last, basis), (*shape, order + 1))
    return move.reshaped(reduce_sum(terms, axes=(len(shape),)), shape)


def _grid(shape: Shape) -> list[Value]:
    return [on_axis(as_real(move.iota(length=n)), k, len(shape)) for k, n in enumerate(shape)]


@_transform(scipy.ndimage.map_coordinates)
def map_coordinates(
    input: Operand,
    coordinates: Operand,
    output: DTypeArg = None,
    order: Int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: Flag = True,
) -> Steps:
    given = as_real(coordinates)
    require(given.ndim, ">=", 2, "the result has no axes")
    yield result_type(input, output, shape := given.shape[1:])
    places = dict(enumerate(for_each(given, as_array(input).ndim)))
    call: Call = scipy.ndimage.map_coordinates, (given,), {}
    yield _resampled(input, shape, places, order, mode, cval, prefilter, call)


@_transform(scipy.ndimage.shift)
def shift(
    input: Operand,
    shift: Operand,
    output: DTypeArg = None,
    order: Int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: Flag = True,
) -> Steps:
    yield (type_ := result_type(input, output))
    pairs = zip(_grid(type_.shape), for_each(shift, len(type_.shape)), strict=True)
    places = dict(enumerate(line - as_real(step) for line, step in pairs))
    call: Call = scipy.ndimage.shift, (shift,), {}
    yield _resampled(input, type_.shape, places, order, mode, cval, prefilter, call)


def _zoomed(length: Dim, factor: Operand) -> Dim:
    known = constant_of(factor)
    if known is not None and known >= 0 and known % 1 == 0:
        return length * int(known)
    if known is not None and isinstance(length, int):
        return truncated(np.rint(length * known))
    return truncated(el.rint(as_real(length) * as_real(factor)))


@_transform(scipy.ndimage.zoom)
def zoom(
    input: Operand,
    zoom: Operand,
    output: DTypeArg = None,
    order: Int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: Flag = True,
    *,
    grid_mode: Flag = False,
) -> Steps:
    lengths = as_array(input).shape
    shape = tuple(map(_zoomed, lengths, for_each(zoom, len(lengths))))
    yield result_type(input, output, shape)
    places, edge = {}, 0.5 * as_flag(grid_mode)
    for axis, line in enumerate(_grid(shape)):
        old, new = (as_real(each[axis]) + (2 * edge - 1) for each in (lengths, shape))
        places[axis] = (line + edge) * (old / el.maximum(new, 1)) - edge
    call: Call = scipy.ndimage.zoom, (zoom,), {"grid_mode": grid_mode}
    yield _resampled(input, shape, places, order, mode, cval, prefilter, call)


@_transform(scipy.ndimage.affine_transform)
def affine_transform(
    input: Operand,
    matrix: Operand,
    offset: Operand = 0.0,
    output_shape: Ints | None = None,
    output: DTypeArg = None,
    order: Int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: Flag = True,
) -> Steps:
    x, entries = as_array(input), as_real(matrix)
    shape = x.shape if output_shape is None else as_shape(output_shape)
    yield result_type(x, output, shape)
    grid, places = _grid(shape), {}
    is_homogeneous = entries.ndim == 2 and static_int(entries.shape[1]) == x.ndim + 1
    require(entries.ndim, ">=", 1, "the matrix is a number")
    width = x.ndim if is_homogeneous or entries.ndim == 1 else entries.shape[-1]
    require(width, "==", len(shape), "the matrix does not fit")
    for axis, start in enumerate(for_each(0 if is_homogeneous else offset, x.ndim)):
        row = getitem(entries, axis)
        terms = (
            [getitem(row, k) * line for k, line in enumerate(grid)]
            if row.shape
            else [row * grid[axis]]
        )
        places[axis] = sum(terms, getitem(row, x.ndim) if is_homogeneous else as_real(start))
    call: Call = scipy.ndimage.affine_transform, (matrix, offset, output_shape), {}
    yield _resampled(x, shape, places, order, mode, cval, prefilter, call)


def _turned(length: Dim, other: Dim, angle: Operand) -> Dim:
    """Return the length along one axis of the box around a rectangle that has been turned."""
    known = constant_of(angle)
    if (
        known is not None
        and math.isfinite(known)
        and isinstance(length, int)
        and isinstance(other, int)
    ):
        turn = math.radians(known)
        return int(abs(math.cos(turn)) * length + abs(math.sin(turn)) * other + 0.5)
    cos, sin = map(el.absolute, _cosine_and_sine(angle))
    return truncated(cos * as_real(length) + sin * as_real(other) + 0.5)


def _cosine_and_sine(degrees: Operand) -> tuple[Value, Value]:
    radians = move.reshaped(as_real(degrees), ()) * (math.pi / 180)
    return el.cos(radians), el.sin(radians)


@_transform(scipy.ndimage.rotate)
def rotate(
    input: Operand,
    angle: Operand,
    axes: Ints = (1, 0),
    reshape: Flag = True,
    output: DTypeArg = None,
    order: Int = 3,
    mode: str = "constant",
    cval: Operand = 0.0,
    prefilter: Flag = True,
) -> Steps:
    x = as_array(input)
    plane, sizes = sorted(as_axes(axes, x.ndim)), list(x.shape)
    if len(plane) != 2 or as_array(angle).shape:
        raise WouldRaise("a rotation takes two axes and one angle")
    for axis, other in (plane, plane[::-1]) if as_flag(reshape) else ():
        sizes[axis] = _turned(x.shape[axis], x.shape[other], angle)
    yield result_type(x, output, shape := tuple(sizes))
    down, across = (_grid(shape)[axis] - as_real(shape[axis] - 1) / 2 for axis in plane)
    cos, sin = _cosine_and_sine(angle)
    turned = cos * down + sin * across, cos * across - sin * down
    places = {k: each + as_real(x.shape[k] - 1) / 2 for k, each in zip(plane, turned, strict=True)}
    call: Call = scipy.ndimage.rotate, (angle, axes, reshape), {}
    yield _resampled(x, shape, places, order, mode, cval, prefilter, call)
