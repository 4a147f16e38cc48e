"""A stand-in for the part of CuPy that pijit and its tests use, for machines with no GPU.

It has CuPy's awkward sides: no array turns into NumPy's by itself or mixes with one, a reduction
gives an array without axes, array indices wrap around, and of equal indices any one wins. Its
`//` and `%` start from the rounded quotient, and it takes a subnormal `float32` for zero.
"""

import functools
import math
import operator
import types

import numpy as np

from cupy import _machine, cuda

__version__ = "emulated"


def _view(address, shape, dtype, strides):
    form = {"shape": shape, "typestr": dtype.str, "strides": strides, "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=form | {"data": (address or 8, 0)}))


def _use(reads=(), writes=()):
    if any(each.data.mem.device_id != _machine.local.device for each in (*reads, *writes)):
        raise ValueError("The device where the array resides is different from the current device")
    blocks = ([_machine.block_at(x.data.ptr) for x in some if x.size] for some in (reads, writes))
    cuda.get_current_stream()._timeline.enqueue(*blocks)


def _unwrapped(thing, arrays):
    if isinstance(thing, np.ndarray):
        raise TypeError(f"Unsupported type {type(thing)}")
    if isinstance(thing, tuple | list):
        return type(thing)(_unwrapped(each, arrays) for each in thing)
    if isinstance(thing, dict):
        return {name: _unwrapped(each, arrays) for name, each in thing.items()}
    arrays += [thing] if type(thing) is ndarray else []
    return thing._host if type(thing) is ndarray else thing


def _wrapped(result, operands=()):
    if isinstance(result, tuple):
        return tuple(_wrapped(each, operands) for each in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for operand in (each for each in operands if np.may_share_memory(each._host, result)):
        start = operand.data + (result.ctypes.data - operand.data.ptr)
        view = ndarray(result.shape, result.dtype, start, result.strides)
        view.base = operand if operand.base is None else operand.base
        return view
    made = ndarray(result.shape, result.dtype, order="F" if result.flags.fnc else "C")
    _use(writes=[made])
    made._host[...] = result
    return made


def _lifted(function, writes_first=False, waits=False):
    def call(*args, out=None, **kwargs):
        arrays, given = [], (args, kwargs if out is None else kwargs | {"out": out})
        args, kwargs = _unwrapped(given, arrays)
        _use(arrays, arrays[:writes_first] if out is None else [out])
        if waits:
            cuda.get_current_stream().synchronize()
        with np.errstate(all="ignore"):
            result = function(*args, **kwargs)
        return _wrapped(result, arrays) if out is None else out

    return call


def _flushed(x):
    if not isinstance(x, np.ndarray | np.generic) or x.dtype != np.float32:
        return x
    is_subnormal = (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)
    return np.where(is_subnormal, x * 0, x) if is_subnormal.any() else x


def _flushing(function):
    """CuPy compiles its own kernels with `-ftz=true`."""
    return _lifted(lambda *args, **kwargs: _flushed(function(*map(_flushed, args), **kwargs)))


def _wrapped_around(key, shape):
    items = list(key) if type(key) is tuple else [key]
    items = [
        np.asarray(x) if isinstance(x, list | np.ndarray) else _unwrapped(x, []) for x in items
    ]
    is_mask = [isinstance(x, np.ndarray) and x.dtype == bool for x in items]
    widths = [
        x.ndim if mask else x is not None and x is not ...
        for x, mask in zip(items, is_mask, strict=True)
    ]
    axis = 0
    for number, item in enumerate(items):
        if isinstance(item, np.ndarray) and not is_mask[number] and item.size:
            items[number] = np.asarray(item.astype(np.int64) % shape[axis])
        axis += len(shape) - sum(widths) if item is ... else widths[number]
    return (*items, *[...] * all(item is not ... for item in items))


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape, dtype = tuple(shape), np.dtype(dtype)
        self.data = memptr or cuda.alloc(math.prod(shape) * dtype.itemsize)
        self._host = _view(self.data.ptr, shape[:: -1 if order == "F" else 1], dtype, strides)
        self._host, self.base = self._host.T if order == "F" else self._host, None
        if memptr and self._host.size:
            low, high = np.lib.array_utils.byte_bounds(self._host)
            assert memptr.mem.ptr <= low and high <= memptr.mem.ptr + memptr.mem.size

    @property
    def device(self):
        return cuda.Device(self.data.mem.device_id)

    @property
    def flags(self):
        own = self._host.flags
        return types.SimpleNamespace(
            c_contiguous=own.c_contiguous, f_contiguous=own.f_contiguous, owndata=self.base is None
        )

    def get(self):
        with self.device:
            _use([self])
            cuda.get_current_stream().synchronize()
        _machine.counts["bytes down"] += self.nbytes
        return self._host.copy()

    def astype(self, dtype, copy=True):
        return self if dtype == self.dtype and not copy else _lifted(np.array)(self, dtype)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, function, method, *inputs, **kwargs):
        known = (ndarray, np.ndarray, np.generic, int, float, complex)
        if function.__name__ not in globals() or not all(isinstance(x, known) for x in inputs):
            return NotImplemented
        kwargs = {name: each[0] if name == "out" else each for name, each in kwargs.items()}
        return getattr(globals()[function.__name__], method)(*inputs, **kwargs)

    def __array_function__(self, function, classes, args, kwargs):
        module = function.__module__.partition(".")[2]
        scope = vars(globals()[module]) if module in globals() else {} if module else globals()
        if function.__name__ not in scope or not set(classes) <= {ndarray, np.ndarray}:
            return NotImplemented
        return scope[function.__name__](*args, **kwargs)

    def __getitem__(self, key):
        key = _wrapped_around(key, self.shape)
        return _lifted(lambda host: host[key])(self)

    def __setitem__(self, key, value):
        key = _wrapped_around(key, self.shape)

        def write(host, value):
            if not np.isscalar(value) and not isinstance(value, np.ndarray):
                raise TypeError(f"Unsupported type {type(value)}")
            if not any(isinstance(item, np.ndarray) for item in key):
                host[key] = value
                return
            places = np.arange(host.size).reshape(host.shape)[key]
            values = np.empty(places.shape, host.dtype)
            values[...] = value
            host.flat[places.ravel()[::-1]] = values.ravel()[::-1]

        _lifted(write, writes_first=True)(self, value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __copy__(self, *_):
        return self.copy()

    __deepcopy__ = __copy__


def _on_the_host(function):
    return lambda self, *args: function(self.get(), *args)


def _in_place(function):
    return lambda self, other: function(self, other, out=self)


for _name in "shape dtype ndim size strides itemsize nbytes".split():
    setattr(ndarray, _name, property(operator.attrgetter(f"_host.{_name}")))
for _name in "T real imag".split():
    setattr(ndarray, _name, property(_lifted(operator.attrgetter(_name))))
for _name in """all any argmax argmin copy cumprod cumsum max mean min prod ravel reshape sum
        transpose var view""".split():
    setattr(ndarray, _name, _lifted(getattr(np.ndarray, _name)))
for _name in "__bool__ __int__ __float__ __repr__ __str__ __format__ item tobytes tolist".split():
    setattr(ndarray, _name, _on_the_host(getattr(np.ndarray, _name)))
for _name, _function in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or},
}.items():
    setattr(ndarray, f"__{_name}__", lambda a, b, function=_function: function(a, b))
    setattr(ndarray, f"__r{_name}__", lambda a, b, function=_function: function(b, a))
    setattr(ndarray, f"__i{_name}__", _in_place(_function))
for _name, _function in {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}.items():
    setattr(ndarray, f"__{_name}__", lambda *operands, function=_function: function(*operands))


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *args, **kwargs):
        return _flushing(self._function)(*args, **kwargs)

    def at(self, a, indices, b=None):
        if self._function not in (np.add, np.maximum) or a.dtype.char not in "ifdIL":
            raise TypeError(f"cupy.{self._function.__name__}.at does not support {a.dtype}")
        key = _wrapped_around(indices, a.shape)

        def update(host, values):
            if any(isinstance(item, np.ndarray) for item in key):
                self._function.at(host, key, values)
            else:  # only index arrays get atomics
                host[key] = self._function(host[key], values)

        _lifted(update, writes_first=True)(a, b)


def array(obj, dtype=None, copy=True, order="K"):
    if type(obj) is ndarray:
        return _lifted(np.array)(obj, dtype, copy=copy or None, order=order)
    made = _wrapped(np.array(obj, dtype, order=order))
    _machine.counts["bytes up"] += made.nbytes
    return made


def asarray(a, dtype=None, order=None):
    fits = type(a) is ndarray and dtype in (None, a.dtype) and (not order or a.flags.c_contiguous)
    return a if fits else array(a, dtype, order=order or "K")


def _about_memory(function):
    return lambda *args: function(*_unwrapped(args, []))


def _without_errors(function):
    """cuSOLVER leaves numbers that are not finite."""

    def call(a, *args):
        try:
            return function(a, *args)
        except np.linalg.LinAlgError:
            return np.full_like(args[0] if args else a, np.nan)

    return _lifted(call)


def _floor_divide(a, b, **out):
    is_float = np.result_type(a, b).kind == "f"
    return np.floor(a / b, **out) if is_float else np.floor_divide(a, b, **out)


def _remainder(a, b, **out):
    is_float = np.result_type(a, b).kind == "f"
    return np.subtract(a, np.floor(a / b) * b, **out) if is_float else np.remainder(a, b, **out)


def _fmod(a, b):
    """Integers go through doubles."""
    dtype = np.result_type(a, b)
    rest = np.fmod(a, b, dtype=float)
    return (rest if dtype.kind == "f" else np.where(b == 0, 0, rest)).astype(dtype)


def _irfft(a, n=None, axis=-1, norm=None):
    """For cuFFT the result is undefined unless the spectrum is that of a real signal."""
    signal = np.fft.irfft(a, n, axis, norm)
    length = signal.shape[axis]
    return signal + np.take(a, [0, 0 if length % 2 else length // 2], axis).imag.any()


def _eigh(a, UPLO="L"):
    """The signs of cuSOLVER's vectors need not be LAPACK's."""
    values, vectors = np.linalg.eigh(a, UPLO)
    return values, -vectors


def _namespace(module, names, lift=_lifted):
    return {name: lift(getattr(module, name)) for name in names.split()}


_UFUNCS = """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
    bitwise_or bitwise_xor cbrt ceil conjugate copysign cos cosh divide equal exp exp2 expm1 fabs
    floor fmax fmin greater greater_equal hypot invert isfinite isinf isnan
    left_shift less less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or
    logical_xor matmul maximum minimum multiply negative nextafter not_equal positive power
    reciprocal right_shift rint sign sin sinh sqrt square subtract tan tanh trunc"""
_FUNCTIONS = """arange broadcast_to concatenate cumsum empty empty_like eye mean ones
    ravel reshape round sort stack sum transpose triu where zeros zeros_like"""
globals().update(_namespace(np, _UFUNCS, ufunc), **_namespace(np, _FUNCTIONS))
globals().update(
    _namespace(np, "may_share_memory ndim result_type shape shares_memory size", _about_memory)
)
floor_divide, remainder, fmod = map(ufunc, (_floor_divide, _remainder, _fmod))
copyto = _lifted(np.copyto, writes_first=True)
flatnonzero = _lifted(np.flatnonzero, waits=True)
argsort = _lifted(functools.partial(np.argsort, kind="stable"))
searchsorted = _flushing(np.searchsorted)
fft = types.SimpleNamespace(**_namespace(np.fft, "fft ifft rfft"), irfft=_lifted(_irfft))
linalg = types.SimpleNamespace(
    eigh=_lifted(_eigh),
    **_namespace(np.linalg, "eigvalsh slogdet svd"),
    **_namespace(np.linalg, "inv solve", _without_errors),
)
