"""These functions restate `itertools` as generators, so that a loop over one can stay a loop.

Each does at once what the real call does at once, such as `iter`. One that raises leaves its step
to CPython. Most have a single `yield`, since the body of a loop over them is traced at each.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from pijit.tracer.models.polyfills_numpy import decline
from pijit.tracer.models.registry import handles, traced_for
from pijit.tracer.state.kinds import class_of

T = TypeVar("T")
Items = tuple[Any, ...]
MOST_NESTED = 3  # items of an arrangement that each get a loop; more would be slow to trace
_MISSING = type("_MISSING", (), {})


def _is_a(thing: object, *kinds: type) -> bool:
    """Test the exact class. Unlike `type`, it may be asked of an iterator or a Tensor."""
    return type(thing) in kinds


handles(_is_a)(lambda tracer, thing, *kinds: class_of(thing) in kinds)


def _whole(number: Any) -> int:
    if not isinstance(number, (int, np.integer)):
        decline("itertools is given a count that is no integer")
    return int(number)


@traced_for(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    if type(start) is bool or type(step) is bool:
        decline("count() is given a bool")
    for each in (start, step):
        if not isinstance(each, (int, float, complex, np.number)):
            decline("count() is given something other than a number")
    return _counted(start, step)


def _counted(number: Any, step: Any) -> Iterator[Any]:
    while True:
        yield number
        number = number + step


@traced_for(itertools.repeat)
def repeat(object: T, times: Any = _MISSING) -> Iterator[T]:
    return _forever(object) if times is _MISSING else (object for _ in range(_whole(times)))


def _forever(item: T) -> Iterator[T]:
    while True:
        yield item


@traced_for(itertools.cycle)
def cycle(items: Iterable[T], /) -> Iterator[T]:
    is_fixed = _is_a(items, tuple, range)
    return _cycled(() if is_fixed else iter(items), items if is_fixed else [])


def _cycled(first: Iterable[T], saved: Any) -> Iterator[T]:
    for item in first:
        saved.append(item)
        yield item
    position = 0
    while position < len(saved):
        yield saved[position]
        position = position + 1 if position + 1 < len(saved) else 0


@traced_for(itertools.chain)
def chain(*iterables: Iterable[T]) -> Iterator[T]:
    return from_iterable(iterables)


@traced_for(itertools.chain.from_iterable)
def from_iterable(iterables: Iterable[Iterable[T]], /) -> Iterator[T]:
    return (item for each in iterables for item in each)


@traced_for(itertools.accumulate)
def accumulate(iterable: Iterable[Any], func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    return _accumulated(iter(iterable), operator.add if func is None else func, initial)


def _accumulated(items: Iterable[Any], combine: Any, initial: Any) -> Iterator[Any]:
    """Yield the totals. `total` may start unbound, so that its type does not vary."""
    if has_total := initial is not None:
        total = initial
        yield total
    for item in items:
        total, has_total = combine(total, item) if has_total else item, True
        yield total


@traced_for(itertools.pairwise)
def pairwise(items: Any, /) -> Iterator[Items]:
    if _is_a(items, np.ndarray) and items.ndim > 1:  # a loop could not carry a view
        return ((items[n], items[n + 1]) for n in range(len(items) - 1))
    return _paired(iter(items))


def _paired(items: Iterable[T]) -> Iterator[tuple[T, T]]:
    previous: T
    has_previous = False
    for item in items:
        if has_previous:
            yield previous, item  # noqa: F821
        previous, has_previous = item, True


@traced_for(itertools.islice)
def islice(items: Iterable[T], first: Any, /, *others: Any) -> Iterator[T]:
    if len(others) > 2:
        raise TypeError
    start, stop, step = (first, *others, None)[:3] if others else (None, first, None)
    start, step = 0 if start is None else _bound(start), 1 if step is None else _bound(step)
    if step == 0:
        raise ValueError
    return _sliced(iter(items), start, None if stop is None else _bound(stop), step)


def _bound(number: Any) -> int:
    if not 0 <= _whole(number) <= sys.maxsize:
        raise ValueError
    return int(number)


def _sliced(items: Iterable[T], start: int, stop: int | None, step: int) -> Iterator[T]:
    """Yield the items of a slice, and take no more from the iterator than CPython does."""
    if stop is not None and stop == 0 and start == 0:
        return
    for position, item in enumerate(items):
        if position >= start and (step == 1 or (position - start) % step == 0):
            yield item
        if stop is not None and position + 1 >= stop and position + 1 >= start:
            return


@traced_for(itertools.starmap)
def starmap(function: Callable[..., T], items: Iterable[Any], /) -> Iterator[T]:
    return (function(*item) for item in items)


@traced_for(itertools.takewhile)
def takewhile(holds: Callable[[T], object], items: Iterable[T], /) -> Iterator[T]:
    return _taken(holds, iter(items))


def _taken(holds: Callable[[T], object], items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if not holds(item):
            return
        yield item


@traced_for(itertools.dropwhile)
def dropwhile(holds: Callable[[T], object], items: Iterable[T], /) -> Iterator[T]:
    return _dropped(holds, iter(items))


def _dropped(holds: Callable[[T], object], items: Iterable[T]) -> Iterator[T]:
    has_begun = False
    for item in items:
        if has_begun := has_begun or not holds(item):
            yield item


@traced_for(itertools.filterfalse)
def filterfalse(holds: Callable[[T], object] | None, items: Iterable[T], /) -> Iterator[T]:
    return (item for item in items if not (item if holds is None else holds(item)))


@traced_for(itertools.compress)
def compress(data: Iterable[T], selectors: Iterable[object]) -> Iterator[T]:
    return (item for item, is_kept in zip(data, selectors) if is_kept)  # noqa: B905


@traced_for(itertools.zip_longest)
def zip_longest(*iterables: Iterable[object], fillvalue: object = None) -> Iterator[Items]:
    if all([_is_a(each, list, tuple, range, np.ndarray) for each in iterables]):
        return _padded(fillvalue, *iterables)
    return _zipped_longest(fillvalue, *[(item for item in each) for each in iterables])


def _padded(fill: object, *sequences: Any) -> Iterator[Items]:
    position = 0
    while True:
        items: Items = ()
        has_item = False
        for each in sequences:
            items += (each[position] if position < len(each) else fill,)
            has_item |= position < len(each)
        if not has_item:
            return
        yield items
        position += 1


def _zipped_longest(fill: object, *iterators: Iterator[object]) -> Iterator[Items]:
    while True:
        items: Items = ()
        has_item = False
        for number in range(len(iterators)):
            item = next(iterators[number], _MISSING)
            items += (fill if item is _MISSING else item,)
            has_item |= item is not _MISSING
        if not has_item:
            return
        yield items


# `combinatorics.py` hands these sequences that nothing changes, and a constant `count`.


def product(*pools: Sequence[object]) -> Iterator[Items]:
    return _nested((), *pools) if len(pools) <= MOST_NESTED else _by_digits(*pools)


def _nested(chosen: Items, *pools: Sequence[object]) -> Iterator[Items]:
    if not pools:
        yield chosen
        return
    for item in pools[0]:
        yield from _nested((*chosen, item), *pools[1:])


def _by_digits(*pools: Sequence[object]) -> Iterator[Items]:
    total = 1
    for length in tuple([len(pool) for pool in pools]):
        total *= length
    for number in range(total):
        yield _with_digits(number, *pools)


def _with_digits(number: int, *pools: Sequence[object]) -> Items:
    if not pools:
        return ()
    last = pools[-1]
    return (*_with_digits(number // len(last), *pools[:-1]), last[number % len(last)])


def combinations(pool: Sequence[object], count: int, gap: int = 1) -> Iterator[Items]:
    """Return the choices whose positions rise by at least `gap`."""
    return _rising(pool, count, gap, 0, ()) if count <= MOST_NESTED else _dialled(pool, count, gap)


def _rising(
    pool: Sequence[object], count: int, gap: int, first: int, chosen: Items
) -> Iterator[Items]:
    if count == 0:
        yield chosen
        return
    for position in range(first, len(pool) - gap * (count - 1)):
        yield from _rising(pool, count - 1, gap, position + gap, (*chosen, pool[position]))


def _dialled(pool: Sequence[object], count: int, gap: int) -> Iterator[Items]:
    """Yield the choices from one loop, which advances their positions as an odometer does."""
    positions, leeway = gap * np.arange(count), len(pool) - 1 - gap * (count - 1)
    place = 0 if leeway >= 0 else -1
    while place >= 0:
        yield _at(pool, positions, count)
        place = count - 1
        while place >= 0 and positions[place] == leeway + gap * place:
            place -= 1
        if place >= 0:
            positions[place] += 1
            for later in range(place + 1, count):
                positions[later] = positions[later - 1] + gap


def combinations_with_replacement(pool: Sequence[object], count: int) -> Iterator[Items]:
    return combinations(pool, count, 0)


def permutations(pool: Sequence[object], count: int) -> Iterator[Items]:
    """Follow CPython's algorithm, in which each place counts down the items left for it."""
    length = len(pool)
    order, left = np.arange(length), length - np.arange(count)
    place = 0 if count <= length else -1
    while place >= 0:
        yield _at(pool, order, count)
        place = count - 1
        while place >= 0 and left[place] == 1:
            first = order[place]
            for later in range(place + 1, length):
                order[later - 1] = order[later]
            order[length - 1], left[place] = first, length - place
            place -= 1
        if place >= 0:
            left[place] -= 1
            other = length - left[place]
            order[place], order[other] = order[other], order[place]


def _at(pool: Sequence[object], positions: Any, count: int) -> Items:
    return (*_at(pool, positions, count - 1), pool[int(positions[count - 1])]) if count else ()
