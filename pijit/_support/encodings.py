"""These functions take dates, text and structured arrays apart into plain arrays, and back.

A date is held as its count of ticks. A structured array has a *column* for each field that has no
fields of its own. A field of text, or of any other dtype that graphs lack, is held as its bytes.
An object of Python's `datetime` is held as microseconds: since 1970, since midnight, or its length.
"""

import array
import datetime
import itertools
from typing import Any, NamedTuple

import numpy as np

Path = tuple[str, ...]  # the names that lead to a field
_NUMBERS = set(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split()))
_TYPECODES = set("bBhHiIlLqQfd")
TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta)
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=datetime.UTC)


class Column(NamedTuple):
    path: Path
    dtype: np.dtype[Any]  # of the field's elements
    shape: tuple[int, ...]  # of the sub-arrays that it lies in

    @property
    def plain(self) -> np.dtype[Any]:
        """Return the dtype that holds the field. A field of bytes adds it as a last axis."""
        if is_date(self.dtype):
            return np.dtype((np.int64, self.shape))
        if self.dtype in _NUMBERS:
            return np.dtype((self.dtype, self.shape))
        return np.dtype((np.uint8, (*self.shape, self.dtype.itemsize)))


def is_date(dtype: np.dtype[Any]) -> bool:
    """Return whether it is `datetime64` or `timedelta64`, in the machine's byte order."""
    return dtype.kind in "Mm" and dtype.isnative


def is_number(dtype: np.dtype[Any]) -> bool:
    return dtype in _NUMBERS


def columns_of(dtype: np.dtype[Any], path: Path = (), shape: tuple[int, ...] = ()) -> list[Column]:
    base, shape = dtype.base, shape + dtype.shape
    if base.names is None:
        return [Column(path, base, shape)]
    return [each for name in base.names for each in columns_of(base[name], (*path, name), shape)]


def is_table(dtype: Any) -> bool:
    """Return whether it is a structured dtype whose fields do not overlap, and have no titles."""
    if not dtype.names or len(dtype.fields) != len(dtype.names):
        return False
    ends = sorted((start, start + field.itemsize) for field, start in dtype.fields.values())
    are_apart = all(a[1] <= b[0] for a, b in itertools.pairwise(ends))
    inner = (field.base for field, _ in dtype.fields.values())
    is_nested_well = all(each.names is None or is_table(each) for each in inner)
    return are_apart and is_nested_well and all(start < end for start, end in ends)


def typecode_of(real: Any) -> str | None:
    """Return the typecode of an `array.array`, a `bytearray` or a flat `memoryview` of numbers."""
    if type(real) is memoryview:
        code = real.format if "released" not in repr(real) and real.ndim == 1 else None
    else:
        code = real.typecode if type(real) is array.array else "B"
    return code if code in _TYPECODES else None


def column(real: Any, path: Path = ()) -> np.ndarray[Any, Any]:
    """Return a plain view of one field, or of an array or a buffer that has no fields."""
    field = np.asarray(real)
    if isinstance(real, np.void) and real.base is None:  # then NumPy has made a copy
        field.flags.writeable = False
    for name in path:
        field = field[name]
    if field.dtype in _NUMBERS:
        return field
    return field.view(np.int64) if is_date(field.dtype) else field[..., None].view(np.uint8)


def ticks(date: np.datetime64 | np.timedelta64) -> Any:
    return date.astype(np.int64)


def is_in_utc(real: object) -> bool:
    return getattr(real, "tzinfo", None) is datetime.UTC


def count_of(real: Any) -> int | None:
    """Return the microseconds of one of the `TIMES`, or None if they are not all there is to it."""
    kind = type(real)
    if kind is datetime.date:
        real -= _EPOCH.date()
    elif kind is not datetime.timedelta:
        if real.fold or not (
            real.tzinfo is None or (is_in_utc(real) and kind is not datetime.time)
        ):
            return None
        moment = datetime.datetime.combine(_EPOCH, real) if kind is datetime.time else real
        real = moment - (_EPOCH if real.tzinfo is None else _EPOCH_IN_UTC)
    count: int = real // _MICROSECOND
    return count if abs(count) < 2**62 else None


def counted(kind: type, is_utc: bool, count: int) -> object:
    """Return the object of one of the `TIMES` that has this count."""
    length = int(count) * _MICROSECOND
    if kind is datetime.timedelta:
        return length
    moment = (_EPOCH_IN_UTC if is_utc else _EPOCH) + length
    return moment if kind is datetime.datetime else getattr(moment, kind.__name__)()


def hollow(table: Any) -> np.ndarray[Any, Any]:
    """Return an array with no elements that has a table's shape, and one more axis."""
    return np.empty((*table.shape, 0), bool)


def assembled(kind: type, dtype: Any, *columns: Any) -> Any:
    """Return a new array or scalar of this class, with the contents of these columns."""
    if issubclass(kind, array.array | bytearray):
        (items,) = columns
        data = items if type(items) is list else np.asarray(items).tobytes()
        return bytearray(data) if kind is bytearray else array.array(dtype, data)
    first: Any = np.asarray(columns[0])
    if is_date(dtype):
        made = first.view(dtype)
    else:
        fields = columns_of(dtype)
        made = np.zeros_like(first[(..., *[0] * fields[0].plain.ndim)], dtype)
        for field, contents in zip(fields, columns, strict=True):
            column(made, field.path)[...] = contents
    if not issubclass(kind, np.ndarray):
        return made[()]
    return made if kind is np.ndarray else made.view(kind)
