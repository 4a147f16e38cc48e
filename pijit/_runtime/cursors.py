"""A trace cannot take up a real iterator in mid-loop, so this swaps those for `Cursor`s."""

import itertools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.tracer.deopt.resumption import Cursor
from pijit.tracer.state.iterators import LIMITLESS, lengths_in

_RANGE_ITERATOR = type(iter(range(0)))
_LIST_ITERATOR: type = type(iter([]))
_ARRAY_ITERATOR = type(iter(np.empty(0)))
_LARGEST_BOUND = 2**40


def make_traceable(stack: list[Any]) -> None:
    """Put Cursors in place of the iterators of loops in progress, where nothing can notice."""
    for position in range(len(stack)):
        if type(stack[position]) is not Cursor and (found := _rest_of(stack, position, holders=1)):
            stack[position] = Cursor.at(found[0], 0, found[1])


def make_quick(stack: list[Any]) -> None:
    """Put real iterators in place of Cursors, as CPython runs its own much faster."""
    for position in range(len(stack)):
        if type(stack[position]) is Cursor and not _is_shared(stack, position, holders=1):
            cursor = stack[position]
            stack[position] = _iterator_over(cursor.source, cursor.position, cursor.stop) or cursor


def trips_left(stack: list[Any]) -> int:
    """Return how many items the iterator on top of the stack has left, or 0 if unknown."""
    source, count = _rest_of(stack, len(stack) - 1, holders=1) or ((), 0)
    lengths: Any = lengths_in(lambda items: len(items) if type(items) is list else None, source)
    return int(min([count, *lengths]))


def _iterator_over(source: tuple[Any, ...], first: int, stop: int) -> Iterator[Any] | None:
    match source:
        case "range", start, step:
            return iter(range(start + first * step, start + stop * step, step))
        case "items", np.ndarray() as array:
            return iter(array[first:stop])
        case "items", list() as items:
            (iterator := iter(items)).__setstate__(first)  # type: ignore[attr-defined]
            return iterator if stop >= LIMITLESS else itertools.islice(iterator, stop - first)
        case "skipping", count, inner:
            return _iterator_over(inner, first + count, stop + count)
        case "zip", *parts:
            iterators = [_iterator_over(part, first, stop) for part in parts]
            return zip(*iterators, strict=False) if all(iterators) else None
    return None


def _rest_of(holder: Any, position: int, holders: int) -> tuple[tuple[Any, ...], int] | None:
    """Return what the iterator `holder[position]` has left, as a feed and a count, or None."""
    if _is_shared(holder, position, holders):
        return None
    iterator: Any = holder[position]
    kind: Any = type(iterator)
    if kind is _RANGE_ITERATOR:
        _, (numbers,), taken = iterator.__reduce__()
        rest = numbers[taken:]
        is_small = max(map(abs, (rest.start, rest.stop, rest.step))) < _LARGEST_BOUND
        return (("range", rest.start, rest.step), len(rest)) if is_small else None
    if kind is _ARRAY_ITERATOR:
        _, (array,), *taken = iterator.__reduce__()
        is_array = type(array) is np.ndarray
        return (("items", array[taken[0] :]), operator.length_hint(iterator)) if is_array else None
    if kind is _LIST_ITERATOR:
        _, (items,), *taken = iterator.__reduce__()
        is_list = type(items) is list and taken
        return (("skipping", taken[0], ("items", items)), LIMITLESS) if is_list else None
    if kind is enumerate:
        state = iterator.__reduce__()[1]
        inner = _rest_of(state, 0, holders=2)
        return inner and (("zip", ("range", state[1], 1), inner[0]), inner[1])
    if kind is zip:
        _, inners, *is_strict = iterator.__reduce__()  # the tuple that the zip itself holds
        parts = [_rest_of(inners, number, holders=1) for number in range(len(inners))]
        lengths = {part[1] for part in parts if part}
        if (
            parts
            and all(parts)
            and (not is_strict or len(lengths - {LIMITLESS}) == len(lengths) == 1)
        ):
            return ("zip", *(part[0] for part in parts if part)), min(lengths)
    return None


def _is_shared(holder: Any, position: int, holders: int) -> bool:
    """Return whether the code may have a name for the iterator, and take items from it itself."""
    return _references(holder, position) - _references([object()], 0) >= holders


def _references(holder: Any, position: int) -> int:
    return sys.getrefcount(holder[position])
