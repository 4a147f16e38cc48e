"""These functions find the data in an object, and skip the code and services that it refers to."""

import array
import contextlib
import decimal
import enum
import fractions
import gc
import logging
import random
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit._support.libraries import library_of


class Code:
    """`Code` is the base class of pijit's own callables, which searches for data do not enter."""


_INEXACT = re.compile("float|complex|^[<>][fc]", re.IGNORECASE)  # in the name of a dtype
_NO_DATA = (
    *(str, bytes, int, types.NoneType, enum.Enum),
    *(type, types.ModuleType, types.FunctionType, types.CodeType, types.FrameType, Code),
    *(np.ufunc, type(np.sum), np.dtype, np.random.Generator, np.random.RandomState),
    *(random.Random, logging.Logger),
)


def contents(thing: object) -> Iterator[object]:
    """Yield an object and all the data that it refers to, however indirectly, each once."""
    seen: dict[int, object] = {}
    pending = [thing]
    while pending:
        if issubclass(type(thing := pending.pop()), _NO_DATA) or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        yield thing
        pending += gc.get_referents(thing)
        if issubclass(type(thing), np.ndarray):
            values = np.asarray(thing)
            pending += [values[name] for name in values.dtype.names or ()]
            pending += list(values.flat) if values.dtype == object else []


def holds_floats(thing: object) -> bool:
    """Return whether an object holds a non-integer number or an array of them, at any depth.

    Class attributes that the user has defined count too.
    """
    parts = list(contents(thing))
    return any(map(_is_inexact, parts)) or any(map(shares_floats, set(map(type, parts))))


def shares_floats(kind: type) -> bool:
    """Return whether the class attributes that the user has given to `kind` hold floats."""
    if issubclass(kind, _NO_DATA):
        return False
    found: dict[str, object] = {}
    for base in reversed(kind.__mro__):
        file = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
        if library_of(file) is None:
            found |= vars(base)
    data = [x for name, x in found.items() if not (name[:2] == "__" or hasattr(type(x), "__get__"))]
    return any(map(_is_inexact, contents(data)))


def _is_inexact(thing: Any) -> bool:
    kind = type(thing)
    if issubclass(kind, float | complex | fractions.Fraction | decimal.Decimal):
        return True
    if hasattr(kind, "dtype") and hasattr(kind, "__array__"):  # an array of any library
        return bool(_INEXACT.search(str(getattr(thing, "dtype", ""))))
    if issubclass(kind, array.array | memoryview) or hasattr(kind, "_b_base_"):  # as of ctypes
        with contextlib.suppress(ValueError):  # it has been released
            return memoryview(thing).format[-1] in "efdg"
    return False
