"""Computes each primitive on device arrays, by CuPy where that does as NumPy does."""

import importlib
import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from pijit._support import devices
from pijit.bprop import rules
from pijit.bprop.integrals import integral
from pijit.executor.backends.cuda.graphs import delegated
from pijit.ir.graph import PRIMITIVES, Node, Primitive, Value
from pijit.ir.sizes import Shape
from pijit.ir.types import Kind
from pijit.ops.primitives import (
    buffers,
    complexes,
    decompositions,
    fourier,
    linalg,
    ordering,
    pass_through,
    special,
)
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import reductions as reduce

Form = Callable[..., object]  # takes `cupy` first, and returns None to leave the case to the host
Array = np.ndarray  # the forms use only what CuPy's arrays have in common with NumPy's


def _as_it_is(primitive: Primitive) -> Form:
    """Return a primitive's NumPy form for use on CuPy's arrays, to which it already dispatches."""
    return lambda cupy, *operands, **attributes: primitive.numpy(*operands, **attributes)


def _named(name: str) -> Form:
    function_of = operator.attrgetter(name)
    return lambda cupy, *operands, **attributes: function_of(cupy)(*operands, **attributes)


def _special(name: str) -> Form:
    return lambda cupy, *xs: getattr(importlib.import_module("cupyx.scipy.special"), name)(*xs)


def _fmod(cupy: ModuleType, a: Array, b: Array) -> object:
    """Compute `fmod` exactly for integers too, which CuPy takes through doubles."""
    if a.dtype.kind == "f":
        return cupy.fmod(a, b)
    rest = cupy.remainder(a, b)
    return cupy.where((rest != 0) & (cupy.less(a, 0) != (b < 0)), rest - b, rest)


def _remainder(cupy: ModuleType, a: Array, b: Array) -> object:
    """Compute `%` as NumPy does. CuPy rounds the quotient first: its `1 // 0.1` is 10, not 9."""
    if a.dtype.kind != "f":
        return cupy.remainder(a, b)
    rest = cupy.fmod(a, b)
    return cupy.copysign(cupy.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)


def _floor_divide(cupy: ModuleType, a: Array, b: Array) -> object:
    if a.dtype.kind != "f":
        return cupy.floor_divide(a, b)
    rest, quotient = cupy.fmod(a, b), cupy.divide(a, b)
    nearly = cupy.subtract(a, rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    whole = (below := cupy.floor(nearly)) + (nearly - below > 0.5)
    return cupy.where(cupy.equal(b, 0), quotient, cupy.copysign(whole, quotient))


def _add_window(
    cupy: ModuleType, total: Array, update: Array, starts: Shape, steps: Shape
) -> object:
    total = total.copy()
    window = move.window.numpy(total, starts, steps, update.shape)
    cupy.add(window, update, out=window)
    return total


def _accumulate(cupy: ModuleType, buffer: Array, value: Array, *indices: Array) -> tuple[()]:
    if not indices:
        cupy.add(buffer, value, out=buffer)
    else:
        devices.add_at(buffer, indices, value)
    return ()


def _add_at(cupy: ModuleType, total: Array, update: Array, *indices: Array) -> object:
    _accumulate(cupy, total := total.copy(), update, *indices)
    return total


def _write(cupy: ModuleType, buffer: Array, value: Array, *indices: Array) -> tuple[()]:
    """Do `buffer[indices] = value` so that the last of equal indices wins, which CuPy does not."""
    rest = buffer.shape[len(indices) :]
    picked = value.shape[: value.ndim - len(rest)]
    if indices and (count := int(np.prod(picked))) > 1:
        winners = cupy.zeros(buffer.shape[: len(indices)], np.uint64)
        cupy.maximum.at(winners, indices, cupy.arange(count, dtype=np.uint64).reshape(picked))
        value = value.reshape((count, *rest))[winners[indices].astype(np.int64)]
    buffer[indices or ...] = value
    return ()


def _with_own_rule(cupy: ModuleType, *operands: Array, count: int, **_: object) -> object:
    return operands[:count]


def _rows(cupy: ModuleType, **attributes: object) -> object:
    rows = buffers.rows.numpy(**attributes)
    rows.array = cupy.asarray(rows.array)
    return rows


def _strided(cupy: ModuleType, x: Array, offset: int, strides: Shape, shape: Shape) -> object:
    steps = tuple(stride * x.itemsize for stride in strides)
    return cupy.ndarray(shape, x.dtype, x[offset:].data, steps)


def _complex(cupy: ModuleType, real: Array, imag: Array) -> object:
    shape = np.broadcast_shapes(real.shape, imag.shape)
    result = cupy.empty(shape, np.promote_types(real.dtype, np.complex64))
    result.real[...], result.imag[...] = real, imag
    return result


def _unless_rejected(function: Callable[..., Array | tuple[Array, ...]]) -> Form:
    """Wrap a `cupy.linalg` call to return None at a NaN or an infinity, so that NumPy redoes it."""

    def form(cupy: ModuleType, *operands: Array, **attributes: object) -> object:
        result = function(cupy.linalg, *operands, **attributes)
        found = result if isinstance(result, tuple) else (result,)
        is_fine = all(cupy.isfinite(each).all() for each in (*operands, *found))
        return (*found, np.True_) if is_fine else None

    return form


def _irfft(cupy: ModuleType, x: Array, ruler: Array, axis: int, norm: str) -> object:
    """Compute `irfft` on CuPy, first zeroing the imaginary parts that NumPy would ignore."""
    x = x.copy()
    for end in (0,) if len(ruler) % 2 else (0, -1):
        x.imag[(slice(None),) * axis + (end,)] = 0
    return cupy.fft.irfft(x, len(ruler), axis, norm)


FORMS: dict[Primitive, Form] = {
    **{primitive: _named(ufunc.__name__) for ufunc, primitive in el.UFUNCS.items()},
    **{primitive: _special(name) for name, primitive in special.SCIPY_UFUNCS.items()},
    **{each: _named(f"fft.{each.name}") for each in (fourier.fft, fourier.ifft, fourier.rfft)},
    **{
        primitive: _as_it_is(primitive)
        for primitive in (
            *(el.convert, el.identity, el.item, el.small_power, special.without_slope),
            *(move.reshape, move.transpose, move.window, move.broadcast, move.concatenate),
            *(move.nonzero, buffers.reserve, pass_through.stop_gradient),
        )
    },
    PRIMITIVES["irfft"]: _irfft,
    el.fmod: _fmod,
    el.remainder: _remainder,
    el.floor_divide: _floor_divide,
    el.where: _named("where"),
    el.mul_zero: lambda cupy, x, y: cupy.where((x == 0) | (y == 0), x.dtype.type(0), x * y),
    el.real_part: lambda cupy, z: z.real,
    complexes.imag_part: lambda cupy, z: z.imag,
    complexes.make_complex: _complex,
    move.iota: lambda cupy, length: cupy.arange(length, dtype=np.int64),
    move.gather: lambda cupy, x, *indices: x[indices],
    move.add_window: _add_window,
    move.add_at: _add_at,
    buffers.allocate: lambda cupy, first: first.copy(),
    buffers.read: lambda cupy, buffer: buffer.copy(),
    buffers.write: _write,
    buffers.accumulate: _accumulate,
    buffers.write_where: lambda cupy, buffer, value, mask: cupy.copyto(buffer, value, where=mask),
    buffers.rows: _rows,
    buffers.strided: _strided,
    **dict.fromkeys(
        (pass_through.custom_vjp, rules.custom_jvp, rules.implicit, integral), _with_own_rule
    ),
    reduce.reduce_sum: lambda cupy, x, axes: x.sum(axes, keepdims=True),
    reduce.reduce_prod: lambda cupy, x, axes: x.prod(axes, keepdims=True),
    reduce.reduce_max: lambda cupy, x, axes: x.max(axes, keepdims=True),
    reduce.reduce_min: lambda cupy, x, axes: x.min(axes, keepdims=True),
    reduce.argmax: lambda cupy, x, axis: x.argmax(axis, keepdims=True),
    reduce.argmin: lambda cupy, x, axis: x.argmin(axis, keepdims=True),
    reduce.cumsum: lambda cupy, x, axis: x.cumsum(axis),
    reduce.cumprod: lambda cupy, x, axis: x.cumprod(axis),
    reduce.matmul: _named("matmul"),
    delegated: lambda cupy, x, of, types, **rest: FORMS[PRIMITIVES[of]](cupy, x, **rest),
    ordering.sort: lambda cupy, x, axis, algorithm: cupy.sort(x, axis),
    ordering.argsort: lambda cupy, x, axis, algorithm: cupy.argsort(x, axis),
    ordering.searchsorted: lambda cupy, table, points, side: cupy.searchsorted(table, points, side),
    linalg.slogdet: lambda cupy, a: tuple(cupy.linalg.slogdet(a)),
    linalg.inv: _unless_rejected(lambda module, a: module.inv(a)),
    linalg.solve: _unless_rejected(lambda module, a, b: module.solve(a, b)),
    decompositions.eigh: _unless_rejected(lambda module, a, uplo: module.eigh(a, uplo)),
    decompositions.eigvalsh: _unless_rejected(lambda module, a, uplo: module.eigvalsh(a, uplo)),
    decompositions.svd: _unless_rejected(
        lambda module, a, is_tall, is_full: module.svd(a, is_full)
    ),
}


def uploaded(data: object) -> object:
    return devices.cupy().asarray(data) if isinstance(data, np.ndarray | np.generic) else data


def downloaded(value: Value, data: object) -> np.ndarray | np.generic:
    """Return the data on the host, as the NumPy back end would hold it."""
    array = np.asarray(devices.to_host(data), value.dtype)
    return array[()] if value.type.kind in (Kind.PYTHON, Kind.SCALAR) else array


def is_single(value: Value) -> bool:
    """Return whether a value is float32 or complex64, whose subnormals CuPy takes for zero."""
    return value.dtype.char in "fF"


def agrees_with_numpy(node: Node) -> bool:
    """Return whether CuPy's result of this library call differs from NumPy's only by rounding."""
    if node.primitive is ordering.argsort:  # the order of ties is each algorithm's own
        return node.attributes["algorithm"] in ("stable", "mergesort")
    if node.primitive in (delegated, ordering.searchsorted, linalg.slogdet):
        return not any(map(is_single, node.inputs))
    return node.primitive not in (decompositions.eigh, decompositions.svd)  # as are vectors' signs


def evaluate(
    node: Node, operands: Sequence[object], attributes: dict[str, object], may_use_cupy: bool
) -> Sequence[object]:
    """Run one node on CuPy, or on NumPy if CuPy cannot, and return its results."""
    primitive, found = node.primitive, None
    is_scalar = primitive.is_elementwise and not any(map(devices.is_on_device, operands))
    if may_use_cupy and primitive in FORMS and not (is_scalar and not node.output.shape):
        by_value = np.generic if isinstance(primitive.numpy, np.ufunc) else ()
        given = (each if isinstance(each, by_value) else uploaded(each) for each in operands)
        found = FORMS[primitive](devices.cupy(), *given, **attributes)
    if found is None and (node.outputs or primitive not in FORMS):
        found = primitive.numpy(*map(downloaded, node.inputs, operands), **attributes)
    results = found if isinstance(found, tuple | list) else [found]
    return list(map(_settled, node.outputs, results))


def _settled(value: Value, data: Any) -> object:
    if value.type.kind is Kind.BUFFER:
        return data
    if devices.is_on_device(data):
        return data.astype(value.dtype, copy=False)
    data = np.asarray(data, value.dtype)
    return uploaded(data) if value.shape else data[()]
