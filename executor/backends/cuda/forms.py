"""Each primitive on device arrays: by CuPy where that does what NumPy does, else on the host."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit._support import devices
from pijit.executor.backends.cuda.graphs import delegated
from pijit.ir.graph import PRIMITIVES, Node, Primitive, Value
from pijit.ir.types import Kind
from pijit.ops import (
    buffers,
    complexes,
    decompositions,
    fourier,
    linalg,
    ordering,
    overrides,
    special,
)
from pijit.ops import elementwise as el
from pijit.ops import movement as move
from pijit.ops import reductions as reduce

Form = Callable[..., Any]  # takes `cupy` first, and gives None to leave the case to the host


def _as_it_is(primitive: Primitive) -> Form:
    """Its NumPy form uses only methods, and functions that NumPy hands over to CuPy."""
    return lambda cupy, *operands, **attributes: primitive.numpy(*operands, **attributes)


def _named(name: str) -> Form:
    return lambda cupy, *operands: getattr(cupy, name)(*operands)


def _special(name: str) -> Form:
    def form(cupy: Any, *operands: Any) -> Any:
        return getattr(importlib.import_module("cupyx.scipy.special"), name)(*operands)

    return form


def _fmod(cupy: Any, a: Any, b: Any) -> Any:
    """CuPy's takes integers through doubles."""
    if a.dtype.kind == "f":
        return cupy.fmod(a, b)
    rest = cupy.remainder(a, b)
    return cupy.where((rest != 0) & (cupy.less(a, 0) != (b < 0)), rest - b, rest)


def _remainder(cupy: Any, a: Any, b: Any) -> Any:
    """CuPy's, like its `//`, starts from the rounded quotient: it has `1 // 0.1` as 10, not 9."""
    if a.dtype.kind != "f":
        return cupy.remainder(a, b)
    rest = cupy.fmod(a, b)
    return cupy.copysign(cupy.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)


def _floor_divide(cupy: Any, a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        return cupy.floor_divide(a, b)
    rest, quotient = cupy.fmod(a, b), cupy.divide(a, b)
    nearly = cupy.subtract(a, rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    whole = (below := cupy.floor(nearly)) + (nearly - below > 0.5)
    return cupy.where(cupy.equal(b, 0), quotient, cupy.copysign(whole, quotient))


def _add_window(cupy: Any, total: Any, update: Any, starts: Any, steps: Any) -> Any:
    total = total.copy()
    window = move.window.numpy(total, starts, steps, update.shape)
    cupy.add(window, update, out=window)
    return total


def _accumulate(cupy: Any, buffer: Any, value: Any, *indices: Any) -> tuple[()]:
    if not indices:
        cupy.add(buffer, value, out=buffer)
    else:
        devices.add_at(buffer, indices, value)
    return ()


def _add_at(cupy: Any, total: Any, update: Any, *indices: Any) -> Any:
    _accumulate(cupy, total := total.copy(), update, *indices)
    return total


def _write(cupy: Any, buffer: Any, value: Any, *indices: Any) -> tuple[()]:
    """CuPy would let any of equal indices win, so each is given the last one's value."""
    picked, rest = (
        value.shape[: value.ndim - buffer.ndim + len(indices)],
        buffer.shape[len(indices) :],
    )
    if indices and (count := int(np.prod(picked))) > 1:
        winners = cupy.zeros(buffer.shape[: len(indices)], np.uint64)
        cupy.maximum.at(winners, indices, cupy.arange(count, dtype=np.uint64).reshape(picked))
        value = value.reshape((count, *rest))[winners[indices].astype(np.int64)]
    buffer[indices or ...] = value
    return ()


def _rows(cupy: Any, **attributes: Any) -> Any:
    rows = buffers.rows.numpy(**attributes)
    rows.array = cupy.asarray(rows.array)
    return rows


def _strided(cupy: Any, x: Any, offset: int, strides: Any, shape: Any) -> Any:
    steps = tuple(stride * x.itemsize for stride in strides)
    return cupy.ndarray(shape, x.dtype, x[offset:].data, steps)


def _complex(cupy: Any, real: Any, imag: Any) -> Any:
    shape = np.broadcast_shapes(real.shape, imag.shape)
    result = cupy.empty(shape, np.promote_types(real.dtype, np.complex64))
    result.real[...], result.imag[...] = real, imag
    return result


def _unless_rejected(function: Callable[..., Any]) -> Form:
    """Where NumPy raises, CuPy gives numbers that are not finite. NumPy then judges the case."""

    def form(cupy: Any, *operands: Any, **attributes: Any) -> Any:
        found = function(cupy.linalg, *operands, **attributes)
        found = tuple(found) if isinstance(found, tuple) else (found,)
        is_fine = all(cupy.isfinite(each).all() for each in (*operands, *found))
        return (*found, np.True_) if is_fine else None

    return form


def _transform(name: str) -> Form:
    return lambda cupy, x, **options: getattr(cupy.fft, name)(x, **options)


def _irfft(cupy: Any, x: Any, ruler: Any, axis: int, norm: str) -> Any:
    """NumPy ignores the imaginary parts that a real signal cannot have. cuFFT needs them zero."""
    x = x.copy()
    for end in (0,) if len(ruler) % 2 else (0, -1):
        x.imag[(*[slice(None)] * axis, end)] = 0
    return cupy.fft.irfft(x, len(ruler), axis, norm)


FORMS: dict[Primitive, Form] = {
    **{primitive: _named(ufunc.__name__) for ufunc, primitive in el.UFUNCS.items()},
    **{primitive: _special(name) for name, primitive in special.SCIPY_UFUNCS.items()},
    **{each: _transform(each.name) for each in (fourier.fft, fourier.ifft, fourier.rfft)},
    **{
        primitive: _as_it_is(primitive)
        for primitive in (
            *(el.convert, el.identity, el.item, el.small_power, special.without_slope),
            *(move.reshape, move.transpose, move.window, move.broadcast, move.concatenate),
            *(move.nonzero, buffers.reserve, overrides.stop_gradient),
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
    overrides.custom_vjp: lambda cupy, *operands, count, **_: operands[:count],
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


def uploaded(data: Any) -> Any:
    return devices.cupy().asarray(data) if isinstance(data, np.ndarray | np.generic) else data


def downloaded(value: Value, data: Any) -> Any:
    """As the NumPy back end holds it."""
    data = np.asarray(devices.to_host(data), value.dtype)
    return data[()] if value.type.kind in (Kind.PYTHON, Kind.SCALAR) else data


def results_of(node: Node, found: Any) -> Sequence[Any]:
    return found if isinstance(found, tuple | list) else (found,)[: len(node.outputs)]


def is_single(value: Value) -> bool:
    """CuPy compiles its own kernels to take such numbers for zero if they are subnormal."""
    return value.dtype.char in "fF"


def agrees_with_numpy(node: Node) -> bool:
    """Whether CuPy's result of this library call differs from NumPy's by rounding at most."""
    if node.primitive is ordering.argsort:  # the order of ties is each algorithm's own
        return node.attributes["algorithm"] in ("stable", "mergesort")
    if node.primitive in (delegated, ordering.searchsorted, linalg.slogdet):
        return not any(map(is_single, node.inputs))
    return node.primitive not in (decompositions.eigh, decompositions.svd)  # as are vectors' signs


def evaluate(
    node: Node, operands: Sequence[Any], attributes: dict[str, Any], may_use_cupy: bool
) -> Sequence[Any]:
    """Results with axes are on the device. Arithmetic on the host's scalars stays there."""
    primitive, found = node.primitive, None
    is_scalar = primitive.is_elementwise and not any(map(devices.is_on_device, operands))
    if may_use_cupy and primitive in FORMS and not (is_scalar and not node.output.shape):
        by_value = np.generic if isinstance(primitive.numpy, np.ufunc) else ()
        given = (each if isinstance(each, by_value) else uploaded(each) for each in operands)
        found = FORMS[primitive](devices.cupy(), *given, **attributes)
    if found is None and (node.outputs or primitive not in FORMS):
        found = primitive.numpy(*map(downloaded, node.inputs, operands), **attributes)
    return list(map(_settled, node.outputs, results_of(node, found)))


def _settled(value: Value, data: Any) -> Any:
    if value.type.kind is Kind.BUFFER:
        return data
    if devices.is_on_device(data):
        return data.astype(value.dtype, copy=False)
    data = np.asarray(data, value.dtype)
    return uploaded(data) if value.shape else data[()]
