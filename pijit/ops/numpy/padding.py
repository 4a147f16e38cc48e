"""`np.pad`. Like NumPy, it extends one axis after another, so corners follow from the margins."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ops.numpy import statistics
from pijit.ops.numpy.arguments import Int, Operand
from pijit.ops.numpy.creation import asarray, evenly_spaced
from pijit.ops.numpy.indexing import getitem, subscript
from pijit.ops.numpy.operands import as_array, as_element, as_operand, fitted
from pijit.ops.numpy.options import SEQUENCES, as_length
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import require, size_value, static_int

# It takes x, the axis, the width, whether the margin comes after x, and that side's option.
Margin = Callable[[Value, int, Dim, bool, Any], Value]


def _nested(thing: object) -> object:
    if isinstance(thing, Value) and thing.shape:
        if thing.literal is not None:
            return thing.literal.tolist()
        thing = [getitem(thing, row) for row in range(static_int(thing.shape[0]))]
    return [_nested(item) for item in thing] if isinstance(thing, SEQUENCES) else thing


def _pairs(given: object, ndim: int) -> list[list[object]]:
    """Broadcast an option of `np.pad` to a pair for each axis: its values before and after."""
    try:
        return list(map(list, np.broadcast_to(np.array(_nested(given), object), (ndim, 2))))
    except ValueError as error:
        raise WouldRaise(str(error)) from error


def _spread(edge: Value, x: Value, axis: int, width: Dim) -> Value:
    return move.expanded(edge, move.replaced(x.shape, axis, width))


def _constant(x: Value, axis: int, width: Dim, is_after: bool, number: Operand) -> Value:
    fill = as_operand(number)
    if fill.shape:
        raise WouldRaise("the constants are ragged")
    return _spread(fitted(as_element(fill, x.dtype), x.dtype), x, axis, width)


def _edge(x: Value, axis: int, width: Dim, is_after: bool, _: object = None) -> Value:
    return _spread(move.along(x, axis, x.shape[axis] - 1 if is_after else 0, 1), x, axis, width)


def _ramp(x: Value, axis: int, width: Dim, is_after: bool, end: Operand) -> Value:
    edge = move.reshaped(_edge(x, axis, 1, is_after), move.replaced(x.shape, axis))
    ramp, _ = evenly_spaced(end, edge, width, closed=False, dtype=x.dtype, axis=axis)
    return move.flipped(ramp, axis) if is_after else ramp


def _statistic(
    function: Callable[..., Value],
    x: Value,
    axis: int,
    width: Dim,
    is_after: bool,
    length: Int | None,
) -> Value:
    if length is not None:
        count = as_length(length)
        require(count, ">=", 1, "a statistic of no elements")
        ends = slice(-count, None) if is_after else slice(count)
        x = subscript(x, axis, ends)
    found = function(x, axis, keepdims=True)
    is_rounded = found.type.is_float and x.dtype.kind in "iu"
    return _spread(el.cast(el.rint(found) if is_rounded else found, x.dtype), x, axis, width)


def _periodic(
    mode: str, x: Value, axis: int, width: Dim, is_after: bool, style: str | None
) -> Value:
    if style not in (None, "even"):
        raise Unsupported("call-form", f"pad(reflect_type={style!r}) is not compiled")
    length = size_value(x.shape[axis])
    places = move.iota(length=width) + (length if is_after else size_value(-width))
    if mode == "wrap":
        sources = places % length
    else:
        turn = 2 * length - (2 if mode == "reflect" else 1)  # a place plus its mirror image
        places = places % el.maximum(turn + int(mode == "symmetric"), 1)
        sources = el.minimum(places, turn - places)
    return subscript(x, axis, sources)


_MODES: dict[str, tuple[Margin, str | None]] = {
    "constant": (_constant, "constant_values"),
    "empty": (_constant, None),
    "edge": (_edge, None),
    "linear_ramp": (_ramp, "end_values"),
    "maximum": (functools.partial(_statistic, statistics.max_), "stat_length"),
    "minimum": (functools.partial(_statistic, statistics.min_), "stat_length"),
    "mean": (functools.partial(_statistic, statistics.mean), "stat_length"),
    "reflect": (functools.partial(_periodic, "reflect"), "reflect_type"),
    "symmetric": (functools.partial(_periodic, "symmetric"), "reflect_type"),
    "wrap": (functools.partial(_periodic, "wrap"), None),
}
_DEFAULTS = {"constant": 0, "empty": 0, "linear_ramp": 0}


@implements(np.pad)
def pad(array: Operand, pad_width: Operand, mode: str = "constant", **options: object) -> Value:
    if not isinstance(mode, str) or mode not in _MODES or isinstance(pad_width, dict):
        raise Unsupported("call-form", f"this form of pad(mode={mode!r}) is not compiled")
    x, (margin, option) = asarray(array), _MODES[mode]
    if set(options) - {option}:
        raise WouldRaise(f"unsupported keyword arguments for mode {mode!r}")
    given = options.get(option or "", _DEFAULTS.get(mode))
    settings = _pairs(given, x.ndim)
    if mode == "linear_ramp" and as_array(given).type.size in (1, 2):
        settings = [list(map(as_array, pair)) for pair in settings]  # to NumPy, these are not weak
    for axis, widths in enumerate(_pairs(pad_width, x.ndim)):
        parts = [x]
        for is_after, width in zip((False, True), map(as_length, widths), strict=True):
            if width != 0:
                if margin is not _constant:
                    require(x.shape[axis], ">=", 1, "an empty axis is padded only with constants")
                side = margin(x, axis, width, is_after, settings[axis][is_after])
                parts.insert(2 * is_after, side)
        x = move.concatenate(*parts, axis=axis) if parts[1:] else x
    return x
