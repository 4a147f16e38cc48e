"""Turning Python arguments into graph values, with NumPy's promotion and casts."""

from collections.abc import Sequence

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Shape, Size
from pijit.ir.types import INT, DType, Kind, type_of
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.options import SEQUENCES, as_dtype
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import ensure, require, size_value

LONGEST_LITERAL = 10_000


def as_operand(thing: object) -> Value:
    """Turn an argument into a graph value. A Python number stays weak, as it does in a ufunc."""
    if isinstance(thing, Value):
        return thing
    if isinstance(thing, Size):
        return size_value(thing)
    if isinstance(thing, SEQUENCES):
        return from_nested(thing, None)
    type_ = type_of(thing)
    if type(thing) is int and not -(2**63) <= thing < 2**63:
        raise Unsupported("data-type", "a Python int needs more than 64 bits")
    if type_ is None:
        raise Unsupported("data-type", f"this {type(thing).__name__} value is not compiled")
    return current().literal(thing, type_.dtype, type_.kind)


def as_array(thing: object) -> Value:
    """Turn an argument into a graph value with a dtype of its own, as `np.asarray` would."""
    x = as_operand(thing)
    return with_kind(x, Kind.SCALAR) if is_weak(x) else x


def is_weak(x: Value) -> bool:
    """Tell whether `x` is a Python number, whose dtype yields to that of an array."""
    return x.type.kind is Kind.PYTHON


def with_kind(x: Value, kind: Kind) -> Value:
    if x.shape or x.type.kind is kind:
        return x
    if x.literal is not None:
        return current().literal(x.literal, x.dtype, kind)
    return el.identity(x, kind=kind)


def _flat_items(nested: object) -> tuple[Shape, list[object]]:
    if not isinstance(nested, SEQUENCES):
        return (), [nested]
    if len(nested) > LONGEST_LITERAL:
        raise Unsupported("too-large", f"a sequence of {len(nested)} items becomes an array")
    parts = [_flat_items(item) for item in nested]
    if len({shape for shape, _ in parts}) > 1:
        raise Unsupported("call-form", "an array is made from sequences of unequal depth or length")
    inner = parts[0][0] if parts else ()
    return (len(parts), *inner), [item for _, items in parts for item in items]


def from_nested(nested: Sequence[object], dtype: DType | None) -> Value:
    outer, items = _flat_items(nested)
    parts = [as_operand(item) for item in items]
    if dtype is None:
        dtype = as_dtype(np.result_type(*{part.dtype for part in parts} or [float]))
    parts = [fitted(as_element(part, dtype), dtype) for part in parts]
    if all(part.literal is not None and not part.shape for part in parts):
        return current().literal(np.reshape([part.literal for part in parts], outer), dtype)
    inner = parts[0].shape
    rows = [move.reshaped(conformed(part, inner), (1, *inner)) for part in parts]
    return move.reshaped(move.concatenate(*rows, axis=0), (*outer, *inner))


def common_dtype(*operands: Value) -> DType:
    samples = (x.type.python_class() if is_weak(x) else x.dtype for x in operands)
    return as_dtype(np.result_type(*samples))


def as_element(value: Value, dtype: DType) -> Value:
    """Prepare a NumPy scalar for storing in a signed dtype, where NumPy checks that it fits."""
    if value.type.kind is Kind.SCALAR and dtype.kind == "i" and not np.can_cast(value.dtype, dtype):
        return with_kind(value, Kind.PYTHON)
    return value


def from_python_numbers(x: Value) -> Value:
    """Mark the array `x` as made from Python numbers, so that a later cast checks their range."""
    current().known[from_python_numbers, x] = True
    return x


def fitted(x: Value, dtype: DType) -> Value:
    """Cast `x` to a dtype. As in NumPy, a Python number out of an integer dtype's range raises."""
    is_python = is_weak(x) or (from_python_numbers, x) in current().known
    if is_python and dtype.kind in "iu" and x.dtype.kind != "b" and x.dtype != dtype:
        problem = f"a Python number is out of bounds for {dtype}"
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if x.literal is not None:
            if not (np.isfinite(x.literal) and low <= int(x.literal) <= high):
                raise WouldRaise(problem)
        elif x.type.is_float:
            ensure((el.trunc(x) >= float(low)) & (el.trunc(x) < float(high + 1)), problem)
        elif x.type.equals is not None:
            require(x.type.equals, ">=", low, problem)
            require(min(high, np.iinfo(INT).max), ">=", x.type.equals, problem)
        else:
            own = np.iinfo(x.dtype)
            ensure((x >= max(low, own.min)) & (x <= min(high, own.max)), problem)
    return el.cast(x, dtype)
