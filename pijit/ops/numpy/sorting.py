"""Sorting, searching, order statistics and counting into bins."""

import functools
import math
from collections.abc import Callable

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Primitive, Value
from pijit.ir.sizes import Dim, Shape, product
from pijit.ir.types import BOOL, FLOAT, INT, Kind
from pijit.ops.numpy import shapes, statistics
from pijit.ops.numpy.arguments import Axes, Axis, Flag, Int, Maybe, Operand, Results
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.calculus import diff
from pijit.ops.numpy.creation import asarray, evenly_spaced
from pijit.ops.numpy.indexing import flatnonzero, getitem
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype, is_weak
from pijit.ops.numpy.options import SEQUENCES, as_axes, as_flag, as_length, only_default
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.selecting import along_or_flat, as_indices, take_along_axis
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import library, ordering
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import cumsum
from pijit.ops.primitives.runtime import (
    as_size,
    defer_unless,
    ensure,
    least,
    require,
    size_test,
    size_value,
)

_SORTS = (None, "quicksort", "heapsort", "mergesort", "stable")


def _sorted(
    primitive: Primitive,
    a: Operand,
    axis: Axis = -1,
    kind: str | None = None,
    order: object = None,
    *,
    stable: Flag = None,
) -> Value:
    only_default(order=order)
    if kind not in _SORTS or (kind is not None and stable is not None):
        raise Unsupported("call-form", f"this use of kind={kind!r} is not compiled")
    x, at = along_or_flat(a, axis)
    return primitive(x, axis=at, algorithm="stable" if as_flag(stable) else kind)


implements(np.sort)(functools.partial(_sorted, ordering.sort))
implements(np.argsort, np.ndarray.argsort)(functools.partial(_sorted, ordering.argsort))


def _partitioned(primitive: Primitive, a: Operand, kth: Operand, axis: Axis = -1) -> Value:
    (x, at), ranks = along_or_flat(a, axis), as_array(kth)
    if ranks.dtype.kind not in "iu" or ranks.ndim > 1:
        raise WouldRaise("kth must be an integer or a vector of them")
    ranks, dim = el.cast(ranks, INT), x.shape[at]
    ensure((ranks >= -dim) & (ranks < dim), "kth is out of bounds")
    return primitive(x, ranks, axis=at)


implements(np.partition)(functools.partial(_partitioned, ordering.partition))
implements(np.argpartition, np.ndarray.argpartition)(
    functools.partial(_partitioned, ordering.argpartition)
)


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Operand, v: Operand, side: str = "left", sorter: Maybe = None) -> Value:
    table = as_array(a)
    if table.ndim != 1 or side not in ("left", "right"):
        raise WouldRaise("searchsorted() takes a vector, and the side 'left' or 'right'")
    if sorter is not None:
        order = conformed(as_indices(sorter), table.shape)
        ensure(order >= 0, "a sorter index is out of range")
        table = getitem(table, order)
    return ordering.search(table, as_array(v), side=side)


@implements(np.digitize)
def digitize(x: Operand, bins: Operand, right: Flag = False) -> Value:
    points, edges = as_array(x), as_array(bins)
    if edges.ndim != 1 or points.type.is_complex or edges.type.is_complex:
        raise WouldRaise("digitize() takes real numbers and a vector of edges")
    edges, flat = ordering.searchable(edges, points)
    (found,) = library.checked(ordering.digitize, flat, edges, right=as_flag(right))
    return move.reshaped(found, points.shape)


def _ranked(a: Operand, axis: Axes, keepdims: Flag) -> tuple[Value, Shape]:
    """Sort `a` along `axis`, which is moved first, for a median. Also return the result's shape."""
    x = as_array(a)
    if x.type.is_complex:
        raise Unsupported("data-type", "order statistics of complex numbers are not compiled")
    axes = as_axes(axis, x.ndim)
    kept = [each for each in range(x.ndim) if each not in axes]
    count, rest = product(x.shape[each] for each in axes), tuple(x.shape[each] for each in kept)
    require(count, ">=", 1, "an empty array has no order statistics")
    if axis is not None and len(axes) > 1:
        defer_unless(size_test(x.type.size, ">=", 1), "NumPy cannot merge an empty array's axes")
    rows = move.reshaped(move.transposed(x, [*kept, *axes]), (*rest, count))
    ranked = shapes.moveaxis(ordering.sort(rows, axis=len(rest), algorithm=None), -1, 0)
    ones = tuple(1 if each in axes else dim for each, dim in enumerate(x.shape))
    return ranked, ones if as_flag(keepdims) else rest


def _unless_nan(found: Value, ranked: Value, shape: Shape) -> Value:
    if ranked.type.is_float:  # a NaN is sorted last
        found = el.where(el.isnan(getitem(ranked, -1)), math.nan, found)
    return move.reshape(found, shape=shape, kind=Kind.SCALAR)


def _leaves_input_alone(overwrite_input: Flag) -> None:
    if as_flag(overwrite_input):
        raise Unsupported("call-form", "overwrite_input=True is not compiled")


@implements(np.median)
def median(
    a: Operand,
    axis: Axes = None,
    out: object = None,
    overwrite_input: Flag = False,
    keepdims: Flag = False,
) -> Value:
    only_default(out=out)
    _leaves_input_alone(overwrite_input)
    ranked, shape = _ranked(a, axis, keepdims)
    count = ranked.shape[0]
    first = (count - 1) // 2
    middle = move.along(ranked, 0, first, count - 2 * first)
    return _unless_nan(statistics.mean(middle, 0), ranked, shape)


@implements(np.nanmedian)
def nanmedian(a: Operand, axis: Axes = None, *, keepdims: Flag = False) -> Value:
    ranked, shape = _ranked(a, axis, keepdims)
    count = statistics.sum_(~call_ufunc(np.isnan, ranked), 0, keepdims=True)
    defer_unless(count > 0, "a slice is all NaN")
    middle = move.concatenate((count - 1) // 2, count // 2, axis=0)
    found = statistics.mean(take_along_axis(ranked, middle, 0), 0)
    return move.reshape(found, shape=shape, kind=Kind.SCALAR)


# Each method turns the exact rank, which is fractional, into the one that it uses.
_METHODS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda rank: rank,
    "midpoint": lambda rank: 0.5 * (el.floor(rank) + el.ceil(rank)),
    "lower": el.floor,
    "higher": el.ceil,
    "nearest": el.rint,
}


def _quantile(
    whole: int,
    a: Operand,
    q: Operand,
    axis: Axes = None,
    out: object = None,
    overwrite_input: Flag = False,
    method: str = "linear",
    keepdims: Flag = False,
) -> Value:
    only_default(out=out)
    _leaves_input_alone(overwrite_input)
    ranked, shape = _ranked(a, axis, keepdims)
    given = as_operand(q)
    is_plain = given.type.is_float or whole != 1 or ranked.type.is_float
    if method not in _METHODS or ranked.dtype == BOOL or not is_plain or given.ndim > 1:
        raise Unsupported("call-form", f"this form of quantile (method={method!r}) is not compiled")
    shares = call_ufunc(np.divide, given, whole)
    ensure((shares >= 0) & (shares <= 1), "a quantile is out of range")
    last = ranked.shape[0] - 1
    rank = _METHODS[method](shares * last)
    low = el.minimum(el.cast(rank, INT), last)
    found = move.gather(ranked, low)
    if method in ("linear", "midpoint"):
        fraction = rank - el.floor(rank)
        dtype = ranked.dtype if is_weak(given) and ranked.type.is_float else None
        dtype = common_dtype(ranked, fraction) if dtype is None else dtype
        fraction = move.reshaped(fraction, rank.shape + (1,) * (ranked.ndim - 1))
        above = move.gather(ranked, el.minimum(low + 1, last))
        # Measured from the nearer end, as NumPy does to keep the result monotonic.
        is_late = fraction >= 0.5
        start, share = el.where(is_late, above, found), el.where(is_late, fraction - 1, fraction)
        found = el.cast(start, dtype) + el.cast(above - found, dtype) * el.cast(share, dtype)
    return _unless_nan(found, ranked, rank.shape + shape)


implements(np.quantile)(functools.partial(_quantile, 1))
implements(np.percentile)(functools.partial(_quantile, 100))


@implements(np.unique)
def unique(
    ar: Operand,
    return_index: Flag = False,
    return_inverse: Flag = False,
    return_counts: Flag = False,
    axis: Axis = None,
    *,
    equal_nan: Flag = True,
) -> Results:
    only_default(axis=axis)
    x = shapes.ravel(ar)
    if x.type.is_complex:
        raise Unsupported("data-type", "unique() of complex numbers is not compiled")
    ranked, places = ordering.sort(x, axis=0, algorithm=None), move.iota(length=x.shape[0])
    before = move.gather(ranked, el.maximum(places - 1, 0))
    is_new = el.not_equal(ranked, before)
    if x.type.is_float and as_flag(equal_nan):
        is_new = is_new & ~el.isnan(before)
    is_new = is_new | el.equal(places, 0)
    starts = flatnonzero(is_new)
    found = [move.gather(ranked, starts)]
    if as_flag(return_index):
        found.append(move.gather(ordering.stable_order(x, 0), starts))
    if as_flag(return_inverse):
        groups = cumsum(el.cast(is_new, INT), axis=0) - 1
        inverse = move.tally(ordering.stable_order(x, 0), x.shape[0], groups)
        found.append(move.reshape(inverse, shape=as_array(ar).shape))
    if as_flag(return_counts):
        found.append(diff(starts, append=x.shape[0]))
    return tuple(found) if found[1:] else found[0]


@implements(np.bincount)
def bincount(x: Operand, /, weights: Maybe = None, minlength: Int = 0) -> Value:
    bins = as_indices(x)
    require(bins.ndim, "==", 1, "bincount() takes a vector")
    ensure((bins >= 0) & (bins < 2**40), "a bin is negative, or too large to allocate")
    highest = statistics.max_(bins, initial=as_length(minlength) - 1)
    amounts = None if weights is None else conformed(asarray(weights, FLOAT), bins.shape)
    return move.tally(bins, as_size(highest + 1, minimum=0), amounts)


def _even_edges(x: Value, count: Dim, limits: Maybe) -> Value:
    require(count, ">=", 1, "there must be at least one bin")
    if limits is None:
        sample = x
        if not current().decide(x.shape[0], ">=", 1):  # without data, the range is 0 to 1
            filler = move.iota(length=2 - 2 * least(x.shape[0], 1))
            sample = move.concatenate(x, el.cast(filler, x.dtype), axis=0)
        ends = [statistics.min_(sample), statistics.max_(sample)]
    else:
        given = limits if isinstance(limits, SEQUENCES) else shapes.parts_of(limits)
        require(shapes.length(limits), "==", 2, "a range has two ends")
        ends = [conformed(as_operand(end), ()) for end in given]
    dtype = common_dtype(x, *ends, as_operand(1.0))
    spacing_dtype = common_dtype(*ends, as_operand(1.0))
    low, high = (el.cast(end, spacing_dtype) for end in ends)
    ensure(el.isfinite(low) & el.isfinite(high), "the range is not finite")
    margin = el.where(el.equal(low, high), el.constant(0.5, low), 0)
    edges, _ = evenly_spaced(low - margin, high + margin, count + 1, closed=True)
    edges = el.cast(edges, dtype)
    ensure(diff(edges) > 0, "the bins have no width")
    return edges


@implements(np.histogram, may_alias=True)
def histogram(
    a: Operand,
    bins: Operand | str = 10,
    range: Maybe = None,
    density: Flag = None,
    weights: Maybe = None,
) -> tuple[Value, Value]:
    x = shapes.ravel(a)
    if isinstance(bins, str) or x.dtype.kind in "bc":
        raise Unsupported("call-form", "histogram() is compiled for real data and given bins")
    if shapes.ndim(bins):
        edges = asarray(bins)
        require(edges.ndim, "==", 1, "the edges must be a vector")
        require(edges.shape[0], ">=", 2, "a bin has two edges")
        is_falling = getitem(edges, slice(-1)) > getitem(edges, slice(1, None))
        ensure(~is_falling, "the edges must increase")
    else:
        edges = _even_edges(x, as_length(bins), range)
    amounts = None
    if weights is not None:
        amounts = shapes.ravel(conformed(as_array(weights), as_array(a).shape))
        if amounts.dtype.kind not in "fc" and amounts.dtype != INT:
            raise Unsupported("data-type", f"weights of {amounts.dtype} are not compiled")
    count = edges.shape[0] - 1
    # The first and last slots take what lies outside. The last bin includes its right edge.
    is_at_end = call_ufunc(np.equal, x, getitem(edges, -1))
    slots = el.where(is_at_end, size_value(count), ordering.search(edges, x, side="right"))
    totals = move.tally(slots, count + 2, amounts)
    if shapes.ndim(bins):  # for which NumPy takes differences of a running total
        defer_unless(call_ufunc(np.isfinite, totals), "the weights are not finite")
        defer_unless(~call_ufunc(np.isnan, edges), "an edge is NaN")
    totals = move.along(totals, 0, 1, count)
    if as_flag(density):
        heights = call_ufunc(np.divide, totals, el.cast(diff(edges), FLOAT))
        return call_ufunc(np.divide, heights, statistics.sum_(totals)), edges
    return totals, edges
