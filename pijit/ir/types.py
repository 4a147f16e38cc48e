"""Defines the types of graph values."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pijit._support.devices import is_on_device
from pijit.ir.sizes import Dim, Shape, product

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[tuple[Any, ...], DType]  # the data of a value, as NumPy holds them
Number: TypeAlias = complex | np.number | np.bool_

BOOL = np.dtype(np.bool_)
INT = np.dtype(np.int64)
FLOAT = np.dtype(np.float64)
COMPLEX = np.dtype(np.complex128)
DTYPES: dict[DType, DType] = {
    dtype: dtype for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())
}
PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
PYTHON_TYPES = {dtype: kind for kind, dtype in PYTHON_DTYPES.items()}


class Kind(enum.Enum):
    """A kind says whether a value is a Python number, a NumPy scalar, an array or a buffer."""

    PYTHON = "python"  # a weak scalar: bool, int, float or complex
    SCALAR = "scalar"  # a NumPy scalar
    ARRAY = "array"
    BUFFER = "buffer"  # an array that is written to, or a view of one


class Type(NamedTuple):
    dtype: DType
    shape: Shape = ()
    kind: Kind = Kind.ARRAY
    equals: Dim | None = None  # for an integer scalar, the size that it holds

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def is_inexact(self) -> bool:
        """Return whether a value of this type can have a gradient."""
        return self.dtype.kind in "fc"

    @property
    def python_class(self) -> type:
        if self.kind is Kind.PYTHON:
            return PYTHON_TYPES[self.dtype]
        scalar_class: type = self.dtype.type
        return scalar_class if self.kind is Kind.SCALAR else np.ndarray

    def view(self, shape: Shape) -> Type:
        return Type(self.dtype, shape, Kind.BUFFER if self.kind is Kind.BUFFER else Kind.ARRAY)

    def __str__(self) -> str:
        if self.kind is Kind.PYTHON:
            name = self.python_class.__name__
            return name if self.equals is None else f"{name}({self.equals})"
        name = "&" * (self.kind is Kind.BUFFER) + short_name(self.dtype)
        return name if self.kind is Kind.SCALAR else f"{name}[{', '.join(map(str, self.shape))}]"


def short_name(dtype: DType) -> str:
    return "b8" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def computed(dtype: DType, shape: Shape) -> Type:
    """Return the type of a computed result, which NumPy makes a scalar when it has no axes."""
    return Type(dtype, shape, Kind.ARRAY if shape else Kind.SCALAR)


def type_of(data: Any) -> Type | None:
    """Return the static type of a number or an array, or None if graphs cannot hold it."""
    kind = type(data)
    if kind is np.ndarray or is_on_device(data):
        dtype = DTYPES.get(data.dtype)
        return None if dtype is None else Type(dtype, data.shape)
    if kind in PYTHON_DTYPES:
        return Type(PYTHON_DTYPES[kind], (), Kind.PYTHON)
    if issubclass(kind, np.generic) and data.dtype in DTYPES and kind is DTYPES[data.dtype].type:
        return Type(DTYPES[data.dtype], (), Kind.SCALAR)
    return None
