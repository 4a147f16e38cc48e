"""A counted iterator's items follow from their position, so a loop over one can stay a loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ops.primitives.runtime import static_int
from pijit.tracer.state.values import Replay, Thing

LONGEST_UNROLLED = 128  # trips of a loop that collects items; a longer one stays a loop if it can
LIMITLESS = 2**39  # the items of a list that may grow
LARGEST_CONTAINER = 5000  # items that the tracer holds one by one


Feed = tuple[Any, ...]  # a kind and its parts, which are real objects in a running `Cursor`


def item_at(getitem: Callable[[Any, Dim], Thing], source: Feed, position: Dim) -> Any:
    """Return the item of a feed at a position. It serves stand-ins and real objects alike."""
    match source:
        case "range", start, step:
            return start + position * step
        case "items", sequence:
            return getitem(sequence, position)
        case "zip", *parts:
            return tuple([item_at(getitem, part, position) for part in parts])
        case "reversed", last, inner:
            return item_at(getitem, inner, last - position)
        case "skipping", count, inner:
            return item_at(getitem, inner, position + count)
        case "progress", bar, inner:
            getitem(bar, position)
            return item_at(getitem, inner, position)
    raise AssertionError(source)


def lengths_in(measure: Callable[[Any], Dim | None], source: Feed) -> list[Dim]:
    """Return how many items each list in a feed has for it. `measure` gives None for an array."""
    match source:
        case "items", sequence:
            return [length for length in [measure(sequence)] if length is not None]
        case "skipping", count, inner:
            return [length - count for length in lengths_in(measure, inner)]
        case "zip", *parts:
            return [length for part in parts for length in lengths_in(measure, part)]
    return []


class Extent(NamedTuple):
    """This tracks the length of a container that a loop over it may change."""

    stamp: Callable[[], object]  # it changes once code that may resize the container is traced
    stamped: object  # what it was when the iterator was made
    measure: Callable[[Value], Dim]  # it gives the present length, and is told if that is needed
    # Where it ends if its lists do not end sooner, or None if a `Cursor` cannot stand for it.
    stop: Dim | None = LIMITLESS


@dataclass(eq=False)
class Stepped:
    """This is a generator that may be advanced anywhere, as `control/stepping.py` describes."""

    step: Callable[[], tuple[Thing, Thing]]  # gives whether there is an item, and that item

    def __iter__(self) -> Stepped:
        return self

    def __next__(self) -> Thing:
        has_item, item = self.step()
        if has_item is False:
            raise StopIteration
        if has_item is not True:
            raise Unsupported("iterator", "the data decide how many items a generator has")
        return item


@dataclass(eq=False)
class Counted:
    length: Dim
    source: Feed
    getitem: Callable[[Thing, Dim], Thing]
    replay: Replay | None = None  # the call that made it
    extent: Extent | None = None
    first: Dim = 0  # how many items of the source were taken before the trace began
    position: Dim = 0
    is_spent: bool = False  # by a loop that may have stopped anywhere
    is_looped: bool = False  # a `for` has begun to take its items
    has_item: bool = False  # the body of its loop is about to be traced

    @property
    def is_new(self) -> bool:
        return self.position == 0 and not self.is_spent

    @property
    def is_unsteady(self) -> bool:
        """It is true if the container may no longer have the iterator's `length`."""
        return self.extent is not None and self.extent.stamp() != self.extent.stamped

    def can_be_listed(self) -> bool:
        """Return whether the iterator's length is known, and short enough to unroll."""
        length = current().hint(self.length)
        longest = LARGEST_CONTAINER if isinstance(self.length, int) else LONGEST_UNROLLED
        return length is not None and length <= longest

    def __length_hint__(self) -> int:
        return current().hint(self.length - self.position) or 0

    def __iter__(self) -> Counted:
        return self

    def __next__(self) -> Thing:
        if not self.has_item:
            if self.is_spent or not isinstance(self.position, int):
                raise Unsupported("iterator", "an iterator is used in or after a loop over it")
            if not self.can_be_listed():
                static_int(self.length)  # which raises if the data decide it
                raise Unsupported("long-loop", "too many items must be taken one by one")
            if self.position == static_int(self.length):
                raise StopIteration
        item: Thing = item_at(self.getitem, self.source, self.first + self.position)
        self.position, self.has_item = self.position + 1, False
        return item
