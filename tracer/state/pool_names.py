"""These names identify pools, columns and kinds of item, alike in all attempts and processes."""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pijit._support.classes import HEAP_TYPE, class_attribute
from pijit.ir.types import INT, PYTHON_DTYPES, DType, Type
from pijit.tracer.restated.steps import Restated

MOST_OPTIONS = 8  # kinds of item in one column
LONGEST_FIXED = 16  # items of a tuple that is kept item by item, or of lists that all have as many
MOST_KEYS = 32  # of a dict that is kept as a record
ITEMS = ""  # the field that stands for the items of a list
NAMES = " "  # the field of an outside object that stands for the names of all of its others
TAGS = "tags"
TAG = np.dtype(np.int8)


class PoolName(NamedTuple):
    """A class has one pool. Lists, arrays and hash tables have one for each place that has them."""

    kind: type
    place: Hashable = None
    detail: Any = None  # the keys of dicts that are records, or arrays' dtype, rank and layout
    is_single: bool = False  # it is one list, which has the pool's items to itself

    @property
    def is_sequence(self) -> bool:
        return self.kind in (list, tuple)

    @property
    def is_array(self) -> bool:
        return self.kind is np.ndarray


ColumnName: TypeAlias = tuple[Hashable, ...]  # the pool, the field, and the way into any tuples


def label_of(name: Any) -> str:
    """Return the user's words for a pool, a column or a part of either, such as `Body.mass`."""
    if not isinstance(name, PoolName):
        is_field = isinstance(name[0], PoolName) and type(name[1]) is str and name[1]
        return (
            name[0] if type(name[0]) is str else label_of(name[0]) + f".{name[1]}" * bool(is_field)
        )
    if isinstance(name.place, tuple):
        return label_of(name.place)
    return "items" if name.is_single else name.kind.__name__  # a dict or a set has such lists too


class Number(NamedTuple):
    """This option of a column is a number of one class."""

    kind: type

    @property
    def dtype(self) -> DType:
        return PYTHON_DTYPES.get(self.kind) or np.dtype(self.kind)


class Coded(NamedTuple):
    """This option is a date, held as its ticks, or a record of one table, held as its position."""

    encoding: Any  # as in `encoded.py`
    table: Any = None

    @property
    def dtype(self) -> DType:
        return INT


class Copied(NamedTuple):
    """This option is an array that is stored by value, so that nothing may write to it again."""

    type: Type

    @property
    def dtype(self) -> DType:
        return self.type.dtype


class Tupled(NamedTuple):
    """This option is a tuple, whose items have columns of their own."""

    kind: type
    length: int


class Member(NamedTuple):
    """This option is a reference, which is the number of a row in a pool."""

    pool: PoolName

    @property
    def dtype(self) -> DType:
        return INT


class Same(NamedTuple):
    """This option is one object, such as None, and so needs no memory but the tag."""

    thing: Any


Option: TypeAlias = Number | Coded | Copied | Tupled | Member | Same


def position_of(option: Option, options: list[Option]) -> int | None:
    for position, other in enumerate(options):
        if type(other) is type(option) and _is_equal(other, option):
            return position
    return None


def _is_equal(a: Option, b: Option) -> bool:
    if isinstance(a, Same) and isinstance(b, Same):
        return a.thing is b.thing or (type(a.thing) is type(b.thing) is str and a.thing == b.thing)
    return a == b


def is_record_keys(keys: tuple[object, ...]) -> bool:
    return 0 < len(keys) <= MOST_KEYS and all(type(key) is str and key for key in keys)


def has_plain_fields(kind: type) -> bool:
    """Return whether a class's objects are nothing but their attributes, and have no finaliser."""
    bases = [base for base in kind.__mro__[:-1] if base.__name__ != "SimpleNamespace"]
    is_python = all(base.__flags__ & HEAP_TYPE and _is_not_compiled(base) for base in bases)
    return is_python and not callable(class_attribute(kind, "__del__"))


def _is_not_compiled(kind: type) -> bool:
    is_own = kind.__module__.startswith("pijit") and not issubclass(kind, Restated)
    return not is_own and ("__slots__" in vars(kind) or bool(kind.__dictoffset__))
