"""The restated containers are built from these steps, each of which has a model in the tracer.

A step checks nothing, since its caller keeps within bounds. Its body says what the model does.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn, TypeVar

from pijit._support.errors import Unsupported
from pijit.ops.primitives.heaps import stride_of

T = TypeVar("T")
MISSING: Any = type("MISSING", (), {})


class Restated:
    """An object of this class stands for a container of the class `stands_for`.

    The class method `opened` makes one from a real container, and `fill` does the reverse.
    """

    stands_for: ClassVar[type]
    hidden: ClassVar[tuple[str, ...]] = ("version",)  # the fields that `fill` does not need
    exact_without: ClassVar[str | None] = None  # `fill` is exact only while this field is None
    shifts_with: ClassVar[str] = "is_changed"  # once this is assigned, all of it is stored back
    version: int  # it counts the changes that an iteration does not survive
    is_changed: bool

    def snapshot(self) -> list[Any]:
        """Return what `fill` needs in order to store only the changes from now on."""
        return []

    def __init_subclass__(cls) -> None:
        cls.__name__ = getattr(cls, "stands_for", cls).__name__  # for the reasons of breaks


def decline(reason: str) -> NoReturn:
    """Make the call that a polyfill restates a break."""
    raise Unsupported("call-form", reason)


def new_list() -> list[Any]:
    return []


def count_of(number: int) -> int:
    """Return an int that is neither negative nor huge, so that arithmetic on it needs no checks."""
    return number


def at(items: list[T], position: int) -> T:
    return items[position]


def put(items: list[T], position: int, item: T) -> None:
    items[position] = item


def splice(items: list[T], position: int, removed: int, added: int = 0, item: Any = None) -> None:
    items[position : position + removed] = [item] * added


def has_keys(items: object) -> bool:
    return hasattr(type(items), "keys")


def place_of(key: object) -> int:
    """Return a hash below 2**31. Equal keys have the same."""
    return hash(key) % 2**31


def fill_slots(slots: list[int], places: list[int]) -> None:
    """Make over three slots for each place, and enter its position plus 1 by double hashing."""
    slots[:] = [0] * (1 << (3 * len(places) | 7).bit_length())
    for entry, slot in enumerate(places, 1):
        stride = stride_of(slot)
        while slots[slot % len(slots)]:
            slot += stride
        slots[slot % len(slots)] = entry


def probe(slots: list[int], keys: list[Any], key: object, place: int) -> tuple[int, int]:
    """Return the slot that has the key, or else the free one that it would get, and its entry."""
    stride = stride_of(place)
    while entry := slots[place % len(slots)]:
        if entry > 0 and keys[entry - 1] == key:
            break
        place += stride
    return place % len(slots), entry


def is_ordered(item: object) -> bool:
    """Return whether there is no NaN in a number or a tuple, which would sort in its own way."""
    if isinstance(item, tuple):
        return all(map(is_ordered, item))
    return not (isinstance(item, float) and math.isnan(item))


def note_store(owner: Restated) -> None:
    owner.is_changed = True


def note_restructuring(owner: Restated) -> None:
    owner.is_changed, owner.version = True, owner.version + 1


def watching(owner: Restated, items: Iterator[T], skipped: int = 0) -> Iterator[T]:
    version = owner.version
    for item in itertools.islice(items, skipped, None):
        yield item
        if owner.version != version:
            raise RuntimeError
