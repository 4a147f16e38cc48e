"""Reductions and running totals."""

import functools
import inspect
from collections.abc import Callable

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Primitive, Scalar, Value
from pijit.ir.sizes import Size
from pijit.ir.types import BOOL, FLOAT, INT, DType, Kind
from pijit.ops.numpy.arguments import Axes, Axis, DTypeArg, Flag, Int, Maybe, Operand
from pijit.ops.numpy.broadcasting import aligned
from pijit.ops.numpy.operands import as_array, as_operand, fitted
from pijit.ops.numpy.options import as_axes, as_axis, as_dtype, as_flag, only_default
from pijit.ops.numpy.registry import followed_by, implements
from pijit.ops.numpy.shapes import size
from pijit.ops.numpy.ufuncs import UNSIGNED, call_ufunc
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import reductions as reduce
from pijit.ops.primitives.runtime import as_size, defer_unless, require, size_test, size_value


def _axes(x: Value, axis: Axes) -> tuple[int, ...]:
    if isinstance(axis, list):
        raise WouldRaise("axis must be an integer or a tuple")
    if not x.shape and axis is not None and not isinstance(axis, tuple):
        as_axis(axis, 1)  # a ufunc reduces a scalar along axis 0 or -1
        return ()
    return tuple(sorted(as_axes(axis, x.ndim)))


def _finish(kept: Value, axes: tuple[int, ...], keepdims: Flag) -> Value:
    if as_flag(keepdims) and kept.shape:
        return kept
    shape = tuple(dim for axis, dim in enumerate(kept.shape) if axis not in axes)
    return move.reshape(kept, shape=shape, kind=Kind.SCALAR)


def _reduce(primitive: Primitive, x: Value, axis: Axes, keepdims: Flag) -> Value:
    axes = _axes(x, axis)
    return _finish(primitive(x, axes=axes), axes, keepdims)


def _widened(x: Value, dtype: DTypeArg) -> Value:
    """Cast to `dtype`, or else to that of NumPy's sums, which take small integers to 64 bits."""
    defaults: dict[str, DType] = {"b": INT, "i": INT, "u": UNSIGNED}
    return el.cast(x, as_dtype(defaults.get(x.dtype.kind, x.dtype) if dtype is None else dtype))


def as_mask(where: Operand, x: Value) -> Value:
    mask = as_array(where)
    if mask.dtype != BOOL:
        raise WouldRaise("`where` must be boolean")
    return move.expanded(aligned(mask, x.shape), x.shape)


def _masked(x: Value, where: Operand, otherwise: Scalar) -> Value:
    return x if where is True else el.where(as_mask(where, x), x, otherwise)


def _total(
    primitive: Primitive,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeArg = None,
    out: object = None,
    keepdims: Flag = False,
    initial: Maybe = None,
    where: Operand = True,
) -> Value:
    only_default(out=out)
    terms = _masked(as_array(a), where, primitive is reduce.reduce_prod)
    total = _reduce(primitive, _widened(terms, dtype), axis, keepdims)
    return _with_initial(primitive, total, initial)


def _with_initial(primitive: Primitive, total: Value, initial: Maybe) -> Value:
    if initial is None:
        return total
    return reduce.COMBINERS[primitive](total, _initial(initial, total))


def _initial(initial: Operand, like: Value) -> Value:
    if as_operand(initial).shape:
        raise WouldRaise("the initial value is not a scalar")
    return fitted(as_operand(initial), like.dtype)


def _extreme(
    primitive: Primitive,
    a: Operand,
    axis: Axes = None,
    out: object = None,
    keepdims: Flag = False,
    initial: Maybe = None,
    where: Operand = True,
) -> Value:
    only_default(out=out)
    x = as_array(a)
    if where is not True:
        if initial is None:
            raise WouldRaise("a maximum or minimum with `where` needs `initial`")
        x = _masked(x, where, _initial(initial, x))
    for each in _axes(x, axis):
        if initial is None:
            require(x.shape[each], ">=", 1, "an empty array has no extremes", ValueError)
        elif not current().decide(x.shape[each], ">=", 1):
            # The primitive has no identity, so it must meet at least one element.
            edge = move.expanded(_initial(initial, x), move.replaced(x.shape, each, 1))
            x = move.concatenate(x, edge, axis=each)
    return _with_initial(primitive, _reduce(primitive, x, axis, keepdims), initial)


def _logical(
    primitive: Primitive,
    a: Operand,
    axis: Axes = None,
    out: object = None,
    keepdims: Flag = False,
    *,
    where: Operand = True,
) -> Value:
    return _total(primitive, a, axis, BOOL, out, keepdims, where=where)


sum_ = implements(np.sum, np.ndarray.sum)(functools.partial(_total, reduce.reduce_sum))
prod = implements(np.prod, np.ndarray.prod)(functools.partial(_total, reduce.reduce_prod))
max_ = implements(np.max, np.amax, np.ndarray.max)(functools.partial(_extreme, reduce.reduce_max))
min_ = implements(np.min, np.amin, np.ndarray.min)(functools.partial(_extreme, reduce.reduce_min))
any_ = implements(np.any, np.ndarray.any)(functools.partial(_logical, reduce.reduce_sum))
all_ = implements(np.all, np.ndarray.all)(functools.partial(_logical, reduce.reduce_prod))


def _ufunc_reduce(
    function: Callable[..., Value], array: Operand, axis: Axes = 0, **options: object
) -> Value:
    if not set(options) <= set(inspect.signature(function).parameters):
        raise Unsupported("call-form", f"reduce() is not compiled with all of {list(options)}")
    return function(array, axis, **options)


for _ufunc, _function in [
    (np.add, sum_),
    (np.multiply, prod),
    (np.maximum, max_),
    (np.minimum, min_),
    (np.logical_or, any_),
    (np.logical_and, all_),
]:
    implements(_ufunc.reduce)(functools.partial(_ufunc_reduce, _function))


def _float_dtype(x: Value, dtype: DTypeArg) -> DType:
    chosen = as_dtype(dtype) if dtype is not None else x.dtype if x.type.is_inexact else FLOAT
    if chosen.kind not in "fc":
        raise Unsupported("call-form", "averages are compiled only in floats")
    return chosen


@implements(np.mean, np.ndarray.mean)
def mean(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeArg = None,
    out: object = None,
    keepdims: Flag = False,
    *,
    where: Operand = True,
) -> Value:
    x = as_array(a)
    total = sum_(x, axis, _float_dtype(x, dtype), out, keepdims, where=where)
    count = _counted(x, axis, keepdims, where)
    defer_unless(_exceeds(count, 0), "a mean is taken of no elements")
    return total / el.cast(count, total.dtype)


def _exceeds(count: Value, least: Operand) -> Value | bool:
    """Return `count > least`, as a bool if that is known while tracing, else as a graph value."""
    is_known = count.literal is not None or count.type.equals is not None
    if is_known and isinstance(least, int | Size):
        return size_test(as_size(count), ">=", least + 1)
    return call_ufunc(np.greater, count, least)


def _counted(x: Value, axis: Axes, keepdims: Flag, where: Operand) -> Value:
    count = size_value(size(x, axis))
    return count if where is True else sum_(as_mask(where, x), axis, keepdims=keepdims)


def squared_size(x: Value) -> Value:
    if not x.type.is_complex:
        return el.square(x)
    real, imag = complexes.parts(x)
    return el.square(real) + el.square(imag)


@implements(np.var, np.ndarray.var)
def var(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeArg = None,
    out: object = None,
    ddof: Scalar = 0,
    keepdims: Flag = False,
    *,
    where: Operand = True,
) -> Value:
    x = as_array(a)
    deviation = call_ufunc(np.subtract, x, mean(x, axis, dtype, keepdims=True, where=where))
    spread = sum_(squared_size(_masked(deviation, where, 0)), axis, dtype, out, keepdims)
    freedom = _counted(x, axis, keepdims, where)
    defer_unless(_exceeds(freedom, ddof), "a variance has no degrees of freedom")
    if not isinstance(ddof, int) or ddof != 0:
        freedom = el.maximum(call_ufunc(np.subtract, freedom, ddof), 0)
    return spread / el.cast(freedom, spread.dtype)


implements(np.std, np.ndarray.std)(followed_by(el.sqrt, var))


def _one_axis(x: Value, axis: Axis) -> tuple[Value, int]:
    """Return `x` and the number of `axis`, flattening `x` if it is a scalar or `axis` is None."""
    if axis is None or not x.shape:
        x = move.reshaped(x, (x.type.size,))
    return x, as_axis(0 if axis is None else axis, x.ndim)


def _arg_extreme(
    primitive: Primitive, a: Operand, axis: Axis = None, *, keepdims: Flag = False
) -> Value:
    x, along = _one_axis(as_array(a), axis)
    require(x.shape[along], ">=", 1, f"an empty sequence has no {primitive.name}", ValueError)
    found = primitive(x, axis=along)
    if as_flag(keepdims) and x.ndim != as_array(a).ndim:
        return move.reshape(found, shape=(1,) * as_array(a).ndim, kind=Kind.SCALAR)
    return _finish(found, (along,), keepdims)


implements(np.argmax, np.ndarray.argmax)(functools.partial(_arg_extreme, reduce.argmax))
implements(np.argmin, np.ndarray.argmin)(functools.partial(_arg_extreme, reduce.argmin))


def _running(primitive: Primitive, a: Operand, axis: Axis = None, dtype: DTypeArg = None) -> Value:
    x, along = _one_axis(_widened(as_array(a), dtype), axis)
    return primitive(x, axis=along)


implements(np.cumsum, np.ndarray.cumsum)(functools.partial(_running, reduce.cumsum))
implements(np.cumprod, np.ndarray.cumprod)(functools.partial(_running, reduce.cumprod))


def _accumulate(
    primitive: Primitive, array: Operand, axis: Int = 0, dtype: DTypeArg = None
) -> Value:
    x = as_array(array)
    along, widens = as_axis(axis, x.ndim), primitive in (reduce.cumsum, reduce.cumprod)
    return primitive(_widened(x, dtype) if widens or dtype is not None else x, axis=along)


for _ufunc, _scan in [
    (np.add, reduce.cumsum),
    (np.multiply, reduce.cumprod),
    (np.maximum, reduce.cummax),
    (np.minimum, reduce.cummin),
]:
    implements(_ufunc.accumulate)(functools.partial(_accumulate, _scan))
