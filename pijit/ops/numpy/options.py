"""Reading the arguments that shape a graph: dtypes, axes, lengths and flags."""

from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Shape, Size
from pijit.ir.types import DTYPES, DType, Kind
from pijit.ops.numpy.arguments import DTypeArg
from pijit.ops.primitives.runtime import as_size, require, static_int

SEQUENCES = (list, tuple, range)


def as_dtype(spec: DTypeArg) -> DType:
    if isinstance(spec, Value) and spec.type.kind is not Kind.SCALAR:
        raise WouldRaise(f"{spec.type} is not a dtype")
    try:
        dtype = np.dtype(spec)
    except TypeError as error:
        raise WouldRaise(str(error)) from error
    if dtype not in DTYPES:
        raise Unsupported("data-type", f"{dtype} values are not compiled")
    return DTYPES[dtype]


def as_axis(axis: object, ndim: int) -> int:
    if isinstance(axis, bool) or not -ndim <= (number := static_int(axis)) < ndim:
        raise WouldRaise(f"axis {axis} is out of bounds for {ndim} dimensions")
    return number % ndim


def as_axes(axes: object, ndim: int) -> list[int]:
    if axes is None:
        return list(range(ndim))
    found = [as_axis(axis, ndim) for axis in one_or_many(axes)]
    if len(set(found)) < len(found):
        raise WouldRaise("an axis is repeated")
    return found


def one_or_many(thing: object) -> list[Any]:
    """List the items of a sequence or a constant array. Anything else is a list of one."""
    if isinstance(thing, Value) and thing.shape:
        if thing.literal is None:
            raise Unsupported("run-time-value", "an array is used as a list of sizes or axes")
        return list(thing.literal)
    return list(thing) if isinstance(thing, SEQUENCES) else [thing]


def as_extent(number: object) -> Dim:
    if isinstance(number, bool):
        raise WouldRaise("a boolean is not a dimension")
    return as_size(number)


def as_length(number: object) -> Dim:
    length = as_extent(number)
    require(length, ">=", 0, "negative dimensions are not allowed")
    return length


def as_shape(shape: object) -> Shape:
    return tuple(map(as_length, one_or_many(shape)))


def as_flag(flag: object) -> bool:
    if isinstance(flag, Value) and flag.literal is not None and not flag.shape:
        return bool(flag.literal)
    return bool(static_int(flag) if isinstance(flag, Size | Value) else flag)


def only_default(**options: object) -> None:
    """Raise `Unsupported` if any of these options, which pijit does not compile, is not None."""
    for name, option in options.items():
        if option is not None:
            raise Unsupported("call-form", f"the {name} option is not compiled here")
