"""Making arrays, and converting them."""

import functools
import math

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Size
from pijit.ir.types import BOOL, FLOAT, INT, DType, Kind
from pijit.ops.numpy.arguments import Axes, DTypeArg, Flag, Int, Ints, Maybe, Operand
from pijit.ops.numpy.broadcasting import aligned, broadcast_together
from pijit.ops.numpy.operands import (
    as_array,
    as_operand,
    common_dtype,
    fitted,
    from_nested,
    with_kind,
)
from pijit.ops.numpy.options import (
    SEQUENCES,
    as_axis,
    as_dtype,
    as_flag,
    as_length,
    as_shape,
    only_default,
)
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import (
    as_size,
    defer_unless,
    ensure,
    greatest,
    require,
    size_test,
    size_value,
    static_int,
)

_VANISHES = "arange()'s span vanishes beside its step"


def _own_or(dtype: DTypeArg, default: DType) -> DType:
    return default if dtype is None else as_dtype(dtype)


def _c_order(order: str | None) -> None:
    if order not in (None, "C", "K"):
        raise Unsupported("call-form", f"arrays are not made with order={order!r}")


@implements(np.asarray, np.asanyarray, may_alias=True)
def asarray(
    a: Operand, dtype: DTypeArg = None, order: str | None = None, *, copy: Flag | None = None
) -> Value:
    if copy is not None:
        return array(a, dtype, copy=copy, order=order)
    only_default(order=None if order == "K" else order)
    if isinstance(a, SEQUENCES):
        return from_nested(a, None if dtype is None else as_dtype(dtype))
    x = as_operand(a)
    return with_kind(fitted(x, _own_or(dtype, x.dtype)), Kind.ARRAY)


@implements(np.array, may_alias=True)
def array(
    object: Operand,
    dtype: DTypeArg = None,
    *,
    copy: Flag = True,
    order: str | None = None,
    subok: Flag = False,
    ndmin: Int = 0,
) -> Value:
    copy = None if copy is vars(np)["_CopyMode"].IF_NEEDED else copy
    if copy is not True and copy is not None:
        raise Unsupported("call-form", "array() is compiled with copy=True or copy=None")
    _c_order(None if order == "F" else order)  # NumPy itself is asked how a copy lies in memory
    x = asarray(object, dtype, None if copy else order)
    if copy and x is object:
        x = el.convert(x, dtype=x.dtype)
    return move.reshaped(x, (1,) * (static_int(ndmin) - x.ndim) + x.shape)


@implements(np.ascontiguousarray, may_alias=True)
def ascontiguousarray(a: Operand, dtype: DTypeArg = None) -> Value:
    x = asarray(a, dtype)
    return move.reshape(x, shape=x.shape or (1,))  # a view or a copy, as the layout decides


@implements(np.copy)
def copy(a: Operand, order: str | None = None) -> Value:
    _c_order(order)
    return asarray(a)


@implements(np.ndarray.copy)
def copy_method(a: Value, /, order: str | None = None) -> Value:
    _c_order(order)
    return a


@implements(np.astype, np.ndarray.astype, may_alias=True)
def astype(x: Operand, /, dtype: DTypeArg, *, copy: Flag = True) -> Value:
    source, target = as_array(x), as_dtype(dtype)
    return el.convert(source, dtype=target) if source.dtype != target or as_flag(copy) else source


@implements(np.full)
def full(
    shape: Ints, fill_value: Operand, dtype: DTypeArg = None, order: str | None = None
) -> Value:
    _c_order(order)
    dims = as_shape(shape)
    return move.broadcast(aligned(asarray(fill_value, dtype), dims), shape=dims)


@implements(np.full_like)
def full_like(
    a: Operand,
    fill_value: Operand,
    dtype: DTypeArg = None,
    order: str | None = None,
    *,
    shape: Axes = None,
) -> Value:
    x = as_array(a)
    return full(x.shape if shape is None else shape, fill_value, _own_or(dtype, x.dtype), order)


def _constant(number: int, shape: Ints, dtype: DTypeArg = None, order: str | None = None) -> Value:
    _c_order(order)
    return move.filled(number, _own_or(dtype, FLOAT), as_shape(shape))


def _constant_like(
    number: int, a: Operand, dtype: DTypeArg = None, order: str | None = None, *, shape: Axes = None
) -> Value:
    x = as_array(a)
    return _constant(number, x.shape if shape is None else shape, _own_or(dtype, x.dtype), order)


implements(np.zeros, np.empty)(functools.partial(_constant, 0))
implements(np.ones)(functools.partial(_constant, 1))
implements(np.zeros_like, np.empty_like)(functools.partial(_constant_like, 0))
implements(np.ones_like)(functools.partial(_constant_like, 1))


@implements(np.ndarray)
def ndarray(shape: Ints, dtype: DTypeArg = None) -> Value:
    return _constant(0, shape, dtype)


def _is_integer(number: object) -> bool:
    return isinstance(number, int | Size) or as_operand(number).dtype.kind in "iu"


@implements(np.arange)
def arange(
    first: Maybe = None,
    /,
    stop: Maybe = None,
    step: Maybe = None,
    dtype: DTypeArg = None,
    *,
    start: Maybe = None,
) -> Value:
    if (first is None and stop is None) or (first is not None and start is not None):
        raise WouldRaise("arange() needs a stop, and at most one start")
    if first is not None:
        start, stop = (None, first) if stop is None else (first, stop)
    bounds = 0 if start is None else start, stop, 1 if step is None else step
    operands = [as_operand(bound) for bound in bounds]
    if any(x.shape for x in operands):
        raise Unsupported("call-form", "arange() is compiled for scalar bounds")
    natural = as_dtype(np.result_type(INT, *(x.dtype for x in operands)))
    target = _own_or(dtype, natural)
    if target == BOOL:
        raise Unsupported("data-type", "arange() of booleans is not compiled")
    if all(map(_is_integer, bounds)):
        length = _integer_range_length(*map(as_size, bounds))
    else:
        length = _float_range_length(*(el.cast(x, common_dtype(*operands)) for x in operands))
    counter = el.cast(move.iota(length=length), target)
    begin, _, stride = operands
    if begin.literal == 0 and stride.literal == 1:
        return counter
    # NumPy steps by the difference of the first two elements, after rounding them.
    summed = common_dtype(begin, stride) if natural.kind == "f" else natural
    second = el.cast(begin, summed) + el.cast(stride, summed)
    origin = fitted(begin, target)
    points = origin + counter * (el.cast(second, target) - origin)
    # The first is the start itself, also if that is -0.0 or the step is infinite.
    return el.where(el.equal(counter, 0), origin, points) if target.kind == "f" else points


def is_falling(step: Dim) -> Dim:
    """Return 1 for a negative step and otherwise 0, as a size that may depend on the data."""
    known = current().decide(step, "<", 0)
    return as_size(el.cast(size_value(step) < 0, INT), minimum=0) if known is None else int(known)


def range_length(start: Dim, stop: Dim, step: Dim) -> Dim:
    require(step, "!=", 0, "a step of zero")
    direction = 1 - 2 * is_falling(step)
    span, stride = (stop - start) * direction, step * direction
    return (greatest(span, 0) - 1) // stride + 1  # adding the stride first could overflow


def _integer_range_length(start: Dim, stop: Dim, step: Dim) -> Dim:
    """Return the length of an integer `arange`, leaving spans of over 53 bits to NumPy."""
    if not isinstance(step, int) or abs(step) > 2**10:  # else no such array fits in memory
        for span in (stop - start, start - stop):
            defer_unless(size_test(span, "<", 2**53), "arange() rounds its length")
    return range_length(start, stop, step)


def _float_range_length(start: Value, stop: Value, step: Value) -> Dim:
    if start.literal is None or stop.literal is None or step.literal is None:
        steps = el.ceil(quotient := (stop - start) / step)
        defer_unless(el.not_equal(quotient, 0) | el.equal(start, stop), _VANISHES)
        ensure(el.fabs(steps) < 2.0**53, "arange() cannot compute a length")
        return as_size(el.cast(el.maximum(steps, 0), INT), minimum=0)
    with np.errstate(all="ignore"):
        count = (stop.literal - start.literal) / step.literal
    if not np.isfinite(count):
        raise WouldRaise("arange() cannot compute a length")
    defer_unless(bool(count != 0 or start.literal == stop.literal), _VANISHES)
    return max(0, math.ceil(count))


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: Int = 50,
    endpoint: Flag = True,
    retstep: Flag = False,
    dtype: DTypeArg = None,
    axis: Int = 0,
) -> Value | tuple[Value, Value | float]:
    count, closed = as_length(num), as_flag(endpoint)
    points, step = evenly_spaced(start, stop, count, closed, dtype, axis)
    if not as_flag(retstep):
        return points
    has_step = current().decide(count - closed, ">=", 1)
    if has_step is None:
        raise Unsupported("run-time-value", "the type of linspace()'s step depends on the data")
    return points, step if has_step else math.nan


# From NumPy 2.6, the span between equal ends is a positive zero, even if they are infinite.
_SKIPS_EQUAL_ENDS = np.lib.NumpyVersion(np.__version__) >= "2.6.0"


def evenly_spaced(
    start: Operand, stop: Operand, count: Dim, closed: bool, dtype: DTypeArg = None, axis: Int = 0
) -> tuple[Value, Value]:
    """Return the points of `linspace`, and their step."""
    low, high = broadcast_together(as_operand(start), as_operand(stop))
    natural = common_dtype(low, high, as_operand(1.0))
    low, high = el.cast(low, natural), el.cast(high, natural)
    span = high - low
    if _SKIPS_EQUAL_ENDS:
        span = el.where(el.equal(high, low) & el.not_equal(span, 0), 0, span + 0)
    counter = move.reshaped(move.iota(length=count), (count, *[1] * span.ndim))
    intervals = el.maximum(size_value(count - closed), 1)
    step = span / el.cast(intervals, natural)
    points = _multiples(el.cast(counter, natural), step, span, el.cast(intervals, natural)) + low
    if closed:
        points = el.where(el.equal(counter, intervals), high, points)
    target = _own_or(dtype, natural)
    order = list(range(1, points.ndim))
    order.insert(as_axis(axis, points.ndim), 0)
    points = el.cast(el.floor(points) if target.kind in "iu" else points, target)
    return move.transposed(points, order), step


def _multiples(counter: Value, step: Value, span: Value, intervals: Value) -> Value:
    """Return `counter * step` for `linspace`, rounded as NumPy does also if the step underflows."""
    if not step.shape:
        defer_unless(el.not_equal(step, 0) | el.equal(span, 0), "linspace()'s step underflows")
        return counter * step
    has_zero = reduce_sum(el.equal(step, 0), axes=tuple(range(step.ndim)))
    return el.where(has_zero, counter / intervals * span, counter * step)


@implements(np.eye)
def eye(N: Int, M: Int | None = None, k: Int = 0, dtype: DTypeArg = None) -> Value:
    height = mat.heights(as_length(N), as_length(N if M is None else M), as_size(k))
    return el.cast(el.equal(height, 0), _own_or(dtype, FLOAT))


@implements(np.identity)
def identity(n: Int, dtype: DTypeArg = None) -> Value:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Int, M: Int | None = None, k: Int = 0, dtype: DTypeArg = None) -> Value:
    height = mat.heights(as_length(N), as_length(N if M is None else M), as_size(k))
    return el.cast(height <= 0, _own_or(dtype, FLOAT))
