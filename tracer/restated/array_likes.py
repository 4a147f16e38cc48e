"""These classes restate `np.matrix` and masked arrays as plain arrays, in plain Python.

An *array-like* is one of those, a Series or a DataFrame (`labelled.py`), or a `poly1d`. Its
*restatement* is the class that spells its operations on a plain array. The tracer follows this
code, and the recorder runs it on Tensors, so it converts nothing with `np.asarray`. Only `ask` may
look at the real object.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from pijit.tracer.restated.steps import decline

T = TypeVar("T")
Function = Callable[..., Any]

_RESTATEMENTS: dict[str, type["RestatedArray"]] = {}  # by the real class's name
_WITH_A_DOMAIN = (np.sqrt, np.log, np.log2, np.log10, np.arcsin, np.arccos, np.arccosh, np.arctanh)
_DIVIDING = (np.divide, np.floor_divide, np.remainder, np.fmod)


def ask(function: Callable[..., T], /, *args: object) -> T:
    """Call a function of outside objects that has no effects. A graph's guards make that call."""
    return function(*args)


def unchanged(thing: T) -> T:
    return thing


class RestatedArray:
    """An object of this class stands for an array-like, whose numbers are in `array`.

    A public method or property restates the one of that name, if the real class has it.
    """

    home: ClassVar[tuple[str, str]]  # the module and the name of the real class
    can_be_made_real: ClassVar[bool] = True
    array: Any

    def __init_subclass__(cls) -> None:
        if "home" in vars(cls):
            _RESTATEMENTS[cls.home[1]] = cls

    @classmethod
    def real_class(cls) -> Any:
        return getattr(sys.modules.get(cls.home[0]), cls.home[1], None)

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "RestatedArray":
        """Make one for a real object. `lift` gives the Tensor of an array that has one."""
        raise NotImplementedError

    def to_real(self, mirror: Function) -> Any:
        """Make the real object. `mirror` gives a plain array for a Tensor."""
        raise NotImplementedError

    @classmethod
    def elementwise(cls, function: Function, *operands: Any) -> Any:
        """Apply an operator or a ufunc."""
        decline("this operation on an array-like is not compiled")

    @classmethod
    def product(cls, function: Function, left: Any, right: Any) -> Any:
        """Apply `@`, `np.matmul` or `np.dot`."""
        decline("this product of array-likes is not compiled")

    def reduced(self, name: str, is_method: bool, axis: Any, ddof: Any) -> Any:
        """Apply a method such as `sum`, or NumPy's function of that name. `...` is no axis."""
        raise NotImplementedError

    def get(self, key: Any) -> Any:
        raise NotImplementedError

    def items(self) -> Any:
        """Return a sequence of what a loop over it takes."""
        decline("a loop over this array-like is not compiled")

    def length(self) -> int:
        return len(self.array)

    def unwrapped(self) -> Any:
        """Return what `np.asarray` gives."""
        return self.array

    def updated(self, function: Function, other: Any) -> Self:
        """Apply an operator in place."""
        decline("this array-like is updated in place")

    @property
    def shape(self) -> Any:
        return self.array.shape

    @property
    def size(self) -> Any:
        return self.array.size

    @property
    def ndim(self) -> Any:
        return self.array.ndim

    @property
    def dtype(self) -> Any:
        return self.array.dtype


def restatement_of(kind: type) -> type[RestatedArray] | None:
    """Return the restatement of a real class, or the class itself if it is one."""
    if issubclass(kind, RestatedArray):
        return kind
    restatement = _RESTATEMENTS.get(kind.__name__)
    return restatement if restatement and restatement.real_class() is kind else None


def array_in(operand: Any) -> Any:
    return operand.array if isinstance(operand, RestatedArray) else operand


def attribute(array_like: RestatedArray, name: str) -> Any:
    return getattr(array_like, name)


def unwrapped(array_like: RestatedArray) -> Any:
    return array_like.unwrapped()


def items(array_like: RestatedArray) -> Any:
    return array_like.items()


def updated(function: Function, array_like: RestatedArray, other: Any) -> Any:
    return array_like.updated(function, other)


def reduced(
    name: str, is_method: bool, array_like: RestatedArray, /, axis: Any = ..., *, ddof: Any = None
) -> Any:
    return array_like.reduced(name, is_method, axis, ddof)


def skipping(name: str, array: Any, is_missing: Any, axis: Any, ddof: Any) -> tuple[Any, Any]:
    """Reduce the elements that are not missing. Also return where too few of them are left."""
    count = np.sum(~is_missing, axis)
    if name == "sum" or name == "prod":
        return getattr(np.where(is_missing, name == "prod", array), name)(axis), count == 0
    if name == "min" or name == "max":
        if array.dtype.kind != "f" or not array.size:
            decline("this extreme of an array-like is not compiled")
        beyond = np.inf if name == "min" else -np.inf
        return getattr(np.where(is_missing, beyond, array), name)(axis), count == 0
    array = array if array.dtype.kind == "f" else array.astype(np.float64)
    terms, spent = np.where(is_missing, 0, array), 0 if name == "mean" else ddof
    if name != "mean":
        counts = np.maximum(np.sum(~is_missing, axis, keepdims=True), 1).astype(array.dtype)
        terms = np.where(is_missing, 0, terms - terms.sum(axis, keepdims=True) / counts) ** 2
    mean = terms.sum(axis) / np.where(count > spent, count - spent, 1).astype(array.dtype)
    return np.sqrt(mean) if name == "std" else mean, count <= spent


class Matrix(RestatedArray):
    home = "numpy", "matrix"

    def __init__(self, array: Any) -> None:
        if array.ndim > 2:
            decline("a matrix has two axes")
        self.array = array if array.ndim == 2 else array.reshape(1, -1)

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "Matrix":
        return Matrix(lift(ask(np.asarray, real)))

    def to_real(self, mirror: Function) -> Any:
        return mirror(self.array).view(np.matrix)

    @classmethod
    def elementwise(cls, function: Function, *operands: Any) -> Any:
        arrays = [array_in(each) for each in operands]
        if function is operator.pow:
            if isinstance(operands[1], Matrix):
                decline("a matrix is an exponent")
            return Matrix(np.linalg.matrix_power(*arrays))
        if function is operator.mul and np.ndim(arrays[0]) and np.ndim(arrays[1]):
            return Matrix(np.dot(arrays[0], np.atleast_2d(arrays[1])))
        return Matrix(function(*arrays))

    @classmethod
    def product(cls, function: Function, left: Any, right: Any) -> Any:
        return Matrix(function(array_in(left), array_in(right)))

    def reduced(self, name: str, is_method: bool, axis: Any, ddof: Any) -> Any:
        options = {} if ddof is None else {"ddof": ddof}
        if axis is ... or axis is None:
            return getattr(self.array, name)(**options)
        return Matrix(getattr(self.array, name)(axis, keepdims=True, **options))

    def get(self, key: Any) -> Any:
        found = self.array[key]
        if not found.ndim:
            return found[()]
        is_column = found.ndim == 1 and isinstance(key, tuple) and len(key) > 1
        return Matrix(found[:, None] if is_column and np.isscalar(key[1]) else found)

    def dot(self, other: Any, /) -> Any:
        return self.product(np.dot, self, other)

    def copy(self) -> "Matrix":
        return Matrix(self.array.copy())

    def transpose(self) -> "Matrix":
        return Matrix(self.array.T)

    def reshape(self, *shape: Any) -> "Matrix":
        return Matrix(self.array.reshape(*shape))

    def trace(self) -> "Matrix":
        return Matrix(np.trace(self.array))

    def item(self, *position: Any) -> Any:
        return self.array.item(*position)

    @property
    def T(self) -> "Matrix":
        return Matrix(self.array.T)

    @property
    def H(self) -> "Matrix":
        return Matrix(self.array.T.conj() if self.array.dtype.kind == "c" else self.array.T)

    @property
    def I(self) -> "Matrix":  # noqa: E743
        rows, columns = self.array.shape
        return Matrix(np.linalg.inv(self.array) if rows == columns else np.linalg.pinv(self.array))

    @property
    def A(self) -> Any:
        return self.array[...]

    @property
    def A1(self) -> Any:
        return self.array.ravel()


def as_matrix(function: Function, *args: Any) -> Matrix:
    """Call a function such as `np.linalg.inv`, which gives a matrix if its last argument is one."""
    if not isinstance(args[-1], Matrix):
        decline("this function of a matrix is not compiled")
    return Matrix(function(*[array_in(each) for each in args]))


def new_matrix(data: Any) -> Matrix:
    if isinstance(data, (list, tuple)):
        return Matrix(np.vstack(data) if np.ndim(data[0]) else np.stack(data))
    return Matrix(np.copy(array_in(data)))


def as_matrix_view(data: Any) -> Matrix:
    if isinstance(data, Matrix):
        return data
    return Matrix(data[...]) if isinstance(data, np.ndarray) else new_matrix(data)


class Masked(RestatedArray):
    """NumPy leaves open what lies under a mask, so no real array is ever made from one of these."""

    home, can_be_made_real = ("numpy.ma", "MaskedArray"), False

    def __init__(self, array: Any, is_missing: Any) -> None:
        if not array.ndim or array.dtype.kind == "c":
            decline("masked arrays are compiled with real numbers and an axis")
        self.array, self.is_missing = array, np.broadcast_to(is_missing, array.shape)

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "Masked":
        return Masked(lift(ask(np.asarray, real)), ask(np.ma.getmaskarray, real))

    @classmethod
    def elementwise(cls, function: Function, *operands: Any) -> Any:
        arrays, is_missing = [array_in(each) for each in operands], np.False_
        for each in operands:
            is_missing = is_missing | each.is_missing if isinstance(each, Masked) else is_missing
        is_operator = not isinstance(function, np.ufunc)
        if function in _DIVIDING or function is operator.floordiv or function is operator.mod:
            decline("this division of a masked array is not compiled")
        with np.errstate(all="ignore"):
            found = function(*arrays)
        if is_operator and found.dtype.kind != "b" and found.dtype != np.float64:
            decline("operators on masked arrays are compiled in double precision")
        if function is operator.truediv or function is operator.pow:
            is_missing = is_missing | ~np.isfinite(found)
        elif function in _WITH_A_DOMAIN:
            is_outside = ~np.isfinite(found) & ~np.isnan(arrays[0])
            is_missing = is_missing | (is_outside & ((found != np.inf) | (arrays[0] != np.inf)))
        return Masked(found, is_missing)

    def reduced(self, name: str, is_method: bool, axis: Any, ddof: Any) -> Any:
        axis = None if axis is ... else axis
        if self.array.dtype != np.float64:
            decline("masked arrays are reduced in double precision")
        found, is_missing = skipping(name, self.array, self.is_missing, axis, ddof or 0)
        if name != "sum" and name != "prod" and np.any(~np.isfinite(found) & ~is_missing):
            raise ValueError  # NumPy masks some of those
        return _masked_or_number(found, is_missing)

    def get(self, key: Any) -> Any:
        return _masked_or_number(self.array[key], self.is_missing[key])

    def unwrapped(self) -> Any:
        decline("the numbers under a mask are used")

    def filled(self, fill_value: Any) -> Any:
        if fill_value is None or np.result_type(self.array, fill_value) != self.array.dtype:
            decline("filled() is compiled for a number of the array's kind")
        if not np.any(self.is_missing):
            return self.array  # as NumPy makes no copy then
        return np.where(self.is_missing, fill_value, self.array)

    def compressed(self) -> Any:
        return self.array[~self.is_missing]

    def count(self) -> Any:
        return np.sum(~self.is_missing)

    def reshape(self, *shape: Any) -> "Masked":
        return Masked(self.array.reshape(*shape), self.is_missing.reshape(*shape))

    def copy(self) -> "Masked":
        return Masked(self.array.copy(), self.is_missing.copy())

    def ravel(self) -> "Masked":
        return Masked(self.array.ravel(), self.is_missing.ravel())

    @property
    def T(self) -> "Masked":
        return Masked(self.array.T, self.is_missing.T)


def _masked_or_number(found: Any, is_missing: Any) -> Any:
    if np.ndim(found):
        return Masked(found, is_missing)
    if is_missing:
        raise ValueError  # NumPy gives the constant `masked`
    return found


def masked_ufunc(ufunc: np.ufunc, operand: Any) -> Masked:
    """Restate a function such as `np.ma.sqrt`, which masks all that is not finite."""
    found: Masked = Masked.elementwise(ufunc, masked_where(False, operand))
    return masked_invalid(found) if ufunc in _WITH_A_DOMAIN else found


def masked_where(condition: Any, a: Any) -> Masked:
    array = array_in(a)
    if isinstance(condition, RestatedArray) or np.shape(condition) not in ((), np.shape(array)):
        decline("a mask is compiled as a plain array of the same shape")
    is_missing = np.not_equal(condition, 0)
    return Masked(
        np.copy(array), is_missing | a.is_missing if isinstance(a, Masked) else is_missing
    )


def masked_array(data: Any, mask: Any = False) -> Masked:
    """Restate `np.ma.array`, which shares the memory of the arrays that it is given."""
    copied, array = masked_where(mask, data), array_in(data)
    is_shared = isinstance(mask, np.ndarray) and mask.dtype == np.bool_ and mask.ndim > 0
    return Masked(
        array if isinstance(array, np.ndarray) else copied.array,
        mask if is_shared and not isinstance(data, Masked) else copied.is_missing,
    )


def masked_invalid(a: Any) -> Masked:
    return masked_where(~np.isfinite(array_in(a)), a)
