"""These classes restate pandas' Series and DataFrames, as `array_likes.py` describes.

The labels stay pandas' own objects, from outside. An operation that would realign them is declined.
"""

import operator
import sys
from typing import Any, Self

import numpy as np

from pijit.tracer.restated.array_likes import (
    Function,
    RestatedArray,
    array_in,
    ask,
    skipping,
    unchanged,
)
from pijit.tracer.restated.steps import decline

_BITWISE = (operator.and_, operator.or_, operator.xor, operator.invert)
_COMPARING = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_ROUNDING = (operator.floordiv, operator.mod, np.floor_divide, np.remainder)


def numbers_in(real: Any) -> Any:
    """Return the array of a Series or a DataFrame, or None unless NumPy's real dtypes hold it."""
    dtypes = [real.dtype] if real.ndim == 1 else [*real.dtypes]
    if not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in dtypes):
        return None
    array = real.to_numpy()
    return None if array.dtype.hasobject else array


def traits_of(real: Any) -> tuple[bool, bool, bool]:
    """Return its `is_uniform` and `is_writable`, and whether results would inherit metadata."""
    is_uniform = real.ndim == 1 or len(set(real.dtypes)) == 1
    may_lend = real.ndim == 2 and is_uniform and not copies_on_write()
    is_writable = may_lend and np.may_share_memory(real.values, real.values)
    has_metadata = bool(real.attrs) or not real.flags.allows_duplicate_labels
    return is_uniform, is_writable, has_metadata


def are_aligned(left: Any, right: Any) -> bool:
    return left is right or bool(left.equals(right))


def counts_from_zero(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def copies_on_write() -> bool:
    """Return whether this is pandas 3 or later, whose arrays are lent read-only."""
    return int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3


def _made(array: Any, axes: tuple[Any, ...], name: object) -> Any:
    pandas = sys.modules["pandas"]
    if array.ndim == 1:
        return pandas.Series(array, *axes, name=name, copy=False)
    return pandas.DataFrame(array, *axes, copy=False)


def selected_places(how: str, key: object, name: object, *axes: Any) -> Any:
    """Return what a subscript gives if each element is its own position in the flat array."""
    places = np.arange(np.prod(shape := [*map(len, axes)]), dtype=int).reshape(shape)
    numbered = _made(places, axes, name)
    found = (getattr(numbered, how) if how else numbered)[key]
    return found if found.ndim else int(found)


class Labelled(RestatedArray):
    """This is the base of the restatements for a Series and a DataFrame."""

    def __init__(self, array: Any, axes: tuple[Any, ...], label: Any = None) -> None:
        self.array, self.labels, self.label = array, axes, label
        self.is_uniform = True  # all its columns have the array's dtype
        self.is_given = False  # its array is from outside
        self.is_writable = False  # it is a DataFrame that a write to that array changes

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "Labelled":
        array, index = ask(numbers_in, real), ask(getattr, real, "index")
        if array is None:
            decline("a column has another dtype than NumPy's for real numbers")
        if cls is Series:
            made: Labelled = Series(lift(array), (index,), ask(getattr, real, "name"))
        else:
            made = Frame(lift(array), (index, ask(getattr, real, "columns")))
        made.is_uniform, made.is_writable, has_metadata = ask(traits_of, real)
        if has_metadata and not is_recorded():
            decline("pandas' attrs and flags are not compiled")
        made.is_given = True
        return made

    def to_real(self, mirror: Function) -> Any:
        return _made(mirror(self.array), self.labels, self.label)

    def _like(self, array: Any) -> "Labelled":
        return _labelled(array, self.labels, self.label)

    def _uniform(self) -> Any:
        if not self.is_uniform:
            decline("the columns of a DataFrame have several dtypes")
        return self.array

    @classmethod
    def elementwise(cls, function: Function, *operands: Any) -> Any:
        array_like = [each for each in operands if isinstance(each, Labelled)]
        widest, other = array_like[0], array_like[-1]
        if other.ndim > widest.ndim:
            widest, other = other, widest
        if other.ndim < widest.ndim and (isinstance(function, np.ufunc) or function in _COMPARING):
            decline("a Series meets a DataFrame")
        if other is not widest:
            for axis in range(-other.ndim, 0):
                _require_aligned(widest.labels[axis], other.labels[axis])
        arrays = [_operand(each, widest) for each in operands]
        kind = np.result_type(*arrays).kind
        is_logical = function in _BITWISE or function in _COMPARING
        if (function in _ROUNDING and kind != "f") or (function in _BITWISE and kind != "b"):
            decline("pandas has rules of its own for this operation on integers")
        if kind == "b" and not is_logical:
            decline("pandas has rules of its own for arithmetic on booleans")
        is_double = [
            np.result_type(x) == np.float64 for x in operands if not isinstance(x, RestatedArray)
        ]
        if not (widest.is_uniform and other.is_uniform) and is_double != [True]:
            decline("the columns of a DataFrame have several dtypes")
        if isinstance(function, np.ufunc):
            found = function(*arrays)
        else:
            with np.errstate(all="ignore"):
                found = function(*arrays)
        if found.shape != widest.shape or found.dtype.kind == "c":
            decline("the result does not fit the labels")
        is_named = widest.ndim == 1 and (other is widest or other.label == widest.label)
        return _labelled(found, widest.labels, widest.label if is_named else None)

    @classmethod
    def product(cls, function: Function, left: Any, right: Any) -> Any:
        found = function(array_in(left), array_in(right))
        if function is np.dot:
            return found
        if not isinstance(left, Labelled):
            if right.ndim == 2:
                decline("an array is multiplied by a DataFrame")
            return found
        if isinstance(right, Labelled):
            _require_aligned(left.labels[-1], right.labels[0])
            axes = left.labels[:-1] + right.labels[1:]
        elif left.ndim == 2 and np.ndim(right) > 1:
            decline("a DataFrame is multiplied by a matrix")
        else:
            axes = left.labels[:-1]
        return _labelled(found, axes, None) if axes else found

    def reduced(self, name: str, is_method: bool, axis: Any, ddof: Any) -> Any:
        array, ddof = self._uniform(), int(is_method) if ddof is None else ddof
        axis = (0 if is_method else None) if axis is ... else axis
        axis = 0 if axis == "index" else 1 if axis == "columns" else axis
        if axis not in (None, 0, 1) or (
            axis is None and self.ndim == 2 and not ask(copies_on_write)
        ):
            decline("this reduction of a DataFrame is not compiled")
        with np.errstate(all="ignore"):
            found, is_missing = skipping(name, array, array != array, axis, ddof)
        if name != "sum" and name != "prod":
            found = np.where(is_missing, np.nan, found)[()]
        return Series(found, (self.labels[1 - axis],)) if np.ndim(found) else found

    def get(self, key: Any, how: str = "") -> Any:
        array = self._uniform()
        is_place = self.ndim == 1 and isinstance(key, (int, np.integer)) and key is not True
        if is_place and key is not False and (how == "iloc" or ask(counts_from_zero, *self.labels)):
            if how != "iloc" and key < 0:
                raise ValueError  # pandas raises another
            return array[key]
        places = ask(selected_places, how, key, self.label, *self.labels)
        if isinstance(places, int):
            return array.ravel()[places]
        found = (Series if ask(getattr, places, "ndim") == 1 else Frame).from_real(
            places, unchanged
        )
        return _labelled(array.ravel()[ask(numbers_in, places)], found.labels, found.label)

    def unwrapped(self) -> Any:
        if self.is_given and self.ndim == 2 and self.array.flags.writeable and not self.is_writable:
            return self.array.copy("K")
        is_lent = self.is_given or not ask(copies_on_write)
        return self.array if is_lent else np.broadcast_to(self.array, self.shape)

    def updated(self, function: Function, other: Any) -> Self:
        found = self.elementwise(function, self, other)
        if self.is_given or found.ndim != self.ndim:
            decline("a Series or a DataFrame from outside is updated in place")
        self.array = found.array
        return self

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        is_converted = dtype is not None and np.dtype(dtype) != self.array.dtype
        return (
            self.array.astype(dtype or self.array.dtype)
            if copy or is_converted
            else self.unwrapped()
        )

    def dot(self, other: Any) -> Any:
        return self.product(operator.matmul, self, other)

    def abs(self) -> Any:
        return self.elementwise(operator.abs, self)

    def add(self, other: Any) -> Any:
        return self.elementwise(operator.add, self, other)

    def sub(self, other: Any) -> Any:
        return self.elementwise(operator.sub, self, other)

    def mul(self, other: Any) -> Any:
        return self.elementwise(operator.mul, self, other)

    def truediv(self, other: Any) -> Any:
        return self.elementwise(operator.truediv, self, other)

    def pow(self, other: Any) -> Any:
        return self.elementwise(operator.pow, self, other)

    def copy(self) -> "Labelled":
        return self._like(self._uniform().copy())

    def astype(self, dtype: Any) -> "Labelled":
        if np.dtype(dtype).kind != "f":
            decline("astype() is compiled for floats")
        return self._like(self.array.astype(dtype))

    def cumsum(self) -> "Labelled":
        array = self.doubles()
        sums = np.where(array != array, 0, array).cumsum(0)
        return self._like(np.where(array != array, np.nan, sums))

    def fillna(self, value: Any) -> "Labelled":
        array = self.doubles()
        return self._like(np.where(array != array, _number(value), array))

    def clip(self, lower: Any = None, upper: Any = None) -> "Labelled":
        array = self.doubles()
        if lower is not None and upper is not None and _number(lower) > _number(upper):
            raise ValueError  # pandas swaps them
        array = array if lower is None else np.where(array < _number(lower), lower, array)
        return self._like(
            array if upper is None else np.where(array > _number(upper), upper, array)
        )

    def where(self, cond: Any, other: Any = np.nan) -> "Labelled":
        array = self.doubles()
        for each in (cond, other):
            if isinstance(each, Labelled) and each.ndim == self.ndim:
                for axis in range(self.ndim):
                    _require_aligned(self.labels[axis], each.labels[axis])
        is_kept, fill = array_in(cond), array_in(other)
        if np.shape(is_kept) != self.shape or np.shape(fill) not in ((), self.shape):
            decline("where() is compiled for operands of the same shape")
        if np.result_type(is_kept).kind != "b" or np.result_type(fill).kind not in "if":
            decline("where() is compiled for a boolean condition and numbers")
        return self._like(np.where(is_kept, array, fill))

    def shift(self, periods: int = 1) -> "Labelled":
        array = self.doubles()
        if not isinstance(periods, (int, np.integer)):
            decline("shift() is compiled for one count of rows")
        sources = np.arange(len(array)) - periods
        is_inside = (sources >= 0) & (sources < len(array))
        moved = array[np.where(is_inside, sources, 0)]
        return self._like(np.where(is_inside, moved.T, np.nan).T)

    def diff(self, periods: int = 1) -> Any:
        return self.sub(self.shift(periods))

    def doubles(self) -> Any:
        if self._uniform().dtype != np.float64:
            decline("this method is compiled in double precision")
        return self.array

    @property
    def values(self) -> Any:
        return self.unwrapped()

    @property
    def index(self) -> Any:
        return self.labels[0]

    @property
    def iloc(self) -> "Positional":
        return Positional(self)

    @property
    def loc(self) -> "Indexer":
        return Indexer(self)


class Series(Labelled):
    home = "pandas", "Series"

    def items(self) -> Any:
        return self.array.tolist()

    def dropna(self) -> Any:
        if not is_recorded():
            decline("the labels that dropna() keeps depend on computed values")
        return self.array[self.array == self.array]

    def tolist(self) -> Any:
        return self.array.tolist()

    @property
    def name(self) -> Any:
        return self.label


class Frame(Labelled):
    home = "pandas", "DataFrame"

    @property
    def columns(self) -> Any:
        return self.labels[1]


class Indexer(RestatedArray):
    """This stands for `x.loc`."""

    home, how = ("pandas.core.indexing", "_LocIndexer"), "loc"

    def __init__(self, owner: Labelled) -> None:
        self.owner = owner

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "Indexer":
        owner = ask(getattr, real, "obj")
        return cls((Series if ask(getattr, owner, "ndim") == 1 else Frame).from_real(owner, lift))

    def to_real(self, mirror: Function) -> Any:
        return getattr(self.owner, self.how)

    def get(self, key: Any) -> Any:
        return self.owner.get(key, self.how)


class Positional(Indexer):
    """This stands for `x.iloc`."""

    home, how = ("pandas.core.indexing", "_iLocIndexer"), "iloc"


def is_recorded() -> bool:
    """Return True unless traced. The recorder needs only numbers, and has pandas make the rest."""
    return True


def _labelled(array: Any, axes: tuple[Any, ...], label: Any) -> Labelled:
    return Series(array, axes, label) if array.ndim == 1 else Frame(array, axes)


def _require_aligned(left: Any, right: Any) -> None:
    if not ask(are_aligned, left, right):
        decline("the labels of the operands differ, so pandas would realign them")


def _number(value: Any) -> Any:
    if isinstance(value, RestatedArray) or np.ndim(value):
        decline("this method is compiled for a number")
    return value


def _operand(operand: Any, widest: Labelled) -> Any:
    """Return an operand as NumPy must get it in order to do what pandas does."""
    if isinstance(operand, RestatedArray):
        return operand.array
    if isinstance(operand, (list, tuple)) or np.ndim(operand) > widest.ndim:
        decline("a Series or a DataFrame is combined with a sequence")
    if np.ndim(operand) == 1 and len(operand) != widest.shape[-1]:
        decline("the operand does not fit the labels")
    is_numpys = hasattr(operand, "dtype") and not np.ndim(operand)
    return operand.item() if is_numpys and widest.dtype != np.float64 else operand
