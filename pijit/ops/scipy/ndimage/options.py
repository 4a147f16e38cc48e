"""Reads the options that `ndimage`'s functions share, such as outputs and boundary modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Shape
from pijit.ir.types import INT, Type
from pijit.ops.numpy.arguments import DTypeArg, Operand
from pijit.ops.numpy.indexing import getitem
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import SEQUENCES, as_dtype
from pijit.ops.numpy.padding import pad
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, ensure, require

_PADDINGS = {
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}


def result_type(input: Operand, output: DTypeArg, shape: Shape | None = None) -> Type:
    if isinstance(output, Value):
        raise Unsupported("call-form", "an array as `output` is not compiled; assign the result")
    x = as_array(input)
    require(x.ndim, ">=", 1, "the input has no axes")
    return Type(
        x.dtype if output is None else as_dtype(output), x.shape if shape is None else shape
    )


def for_each(option: Any, count: int) -> list[Any]:
    """Return an option's value for each of `count` axes. A single one serves them all."""
    if isinstance(option, Value) and option.shape:
        require(option.shape[0], "==", count, "an option has the wrong length")
        return [getitem(option, number) for number in range(count)]
    if not isinstance(option, SEQUENCES):
        return [option] * count
    require(len(option), "==", count, "an option has the wrong length")
    return list(option)


def truncated(length: float | Value) -> Dim:
    """Return the whole part of a number that must not be negative, as a size."""
    if isinstance(length, Value):
        ensure((length >= 0) & (length < 2.0**62), "a length is out of range")
        return as_size(el.cast(length, INT), minimum=0)
    if not 0 <= length < np.inf:
        raise WouldRaise("a length is out of range")
    return int(length)


def extended(x: Value, widths: Mapping[int, tuple[Dim, Dim]], mode: str, cval: Operand) -> Value:
    """Continue some axes on both sides, as a filter's `mode` says."""
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise WouldRaise("an unknown boundary mode")
    options = {"constant_values": cval} if _PADDINGS[mode] == "constant" else {}
    return pad(x, [widths.get(axis, (0, 0)) for axis in range(x.ndim)], _PADDINGS[mode], **options)
