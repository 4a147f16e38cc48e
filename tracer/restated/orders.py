"""These functions sort, search and keep heaps. They compare with `<` alone, as CPython's do."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from pijit.tracer.restated.steps import at, count_of, is_ordered, new_list, put, splice

Key = Callable[[Any], Any] | None
RUN = 8  # items that are sorted by insertion before any are merged


def sorted_(items: Iterable[Any], /, *, key: Key = None, reverse: bool = False) -> list[Any]:
    found = new_list()
    found.extend(items)
    sort(found, key=key, reverse=reverse)
    return found


def sort(items: list[Any], /, *, key: Key = None, reverse: bool = False) -> None:
    """Sort stably. Any such method gives one result, unless there is a NaN."""
    pairs = new_list()
    for item in items:
        rank = item if key is None else key(item)
        if not is_ordered(rank):
            raise ValueError
        pairs.append((rank,) if key is None else (rank, item))
    if len(pairs) != len(items):
        raise ValueError
    if reverse:
        pairs.reverse()
    start = _sort_by_rank(pairs)
    for position in range(len(items)):
        taken = len(items) - 1 - position if reverse else position
        put(items, position, at(pairs, count_of(start) + taken)[-1])


def _sort_by_rank(pairs: list[Any]) -> int:
    """Double the list, merge to and fro between its halves, and return where the result starts."""
    count = len(pairs)
    for position in range(count):
        pair, place = at(pairs, position), position
        while place & (RUN - 1) and pair[0] < at(pairs, count_of(place) - 1)[0]:
            put(pairs, place, at(pairs, count_of(place) - 1))
            place = count_of(place) - 1
        put(pairs, place, pair)
    source, width = 0, RUN
    if count > RUN:
        splice(pairs, count, 0, count, at(pairs, 0))
    while width < count:
        size, old = count_of(width), count_of(source)
        for low in range(old, old + count, 2 * size):
            middle, high = min(low + size, old + count), min(low + 2 * size, old + count)
            _merge(pairs, low, middle, high, low - old + count - old)
        source, width = count - old, 2 * size
    return source


def _merge(pairs: list[Any], low: int, middle: int, high: int, target: int) -> None:
    left, right = low, middle
    for place in range(target, target + count_of(high) - low):
        if right < high and (left == middle or at(pairs, right)[0] < at(pairs, left)[0]):
            taken, right = right, count_of(right) + 1
        else:
            taken, left = left, count_of(left) + 1
        put(pairs, place, at(pairs, taken))


def nsmallest(n: int, iterable: Iterable[Any], key: Key = None) -> list[Any]:
    return sorted_(iterable, key=key)[:n] if n > 0 else new_list()


def nlargest(n: int, iterable: Iterable[Any], key: Key = None) -> list[Any]:
    return sorted_(iterable, key=key, reverse=True)[:n] if n > 0 else new_list()


def _boundary(items: Any, low: int, high: int | None, is_before: Callable[[Any], Any]) -> int:
    if low < 0:
        raise ValueError
    low, high = (
        operator.index(low),
        len(items) if high is None or high == -1 else operator.index(high),
    )
    while low < high:
        middle = (low + high) >> 1
        if is_before(items[count_of(middle)]):
            low = count_of(middle) + 1
        else:
            high = middle
    return low


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> int:
    return _boundary(a, lo, hi, lambda item: (item if key is None else key(item)) < x)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> int:
    return _boundary(a, lo, hi, lambda item: not x < (item if key is None else key(item)))


def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


def _rise(heap: list[Any], item: Any, position: int, top: int) -> None:
    """Put an item into the gap at `position`, or as far above it towards `top` as it belongs."""
    while position > top:
        parent = (count_of(position) - 1) >> 1
        above = at(heap, parent)
        if not item < above:
            break
        put(heap, position, above)
        position = parent
    put(heap, position, item)


def _replace(heap: list[Any], item: Any, top: int) -> None:
    """Move the gap at `top` down to a leaf, and let the item rise from there, as `heapq` does."""
    gap = top
    while 2 * count_of(gap) + 1 < len(heap):
        child = 2 * count_of(gap) + 1
        if child + 1 < len(heap):
            child = child + (not at(heap, child) < at(heap, child + 1))
        put(heap, gap, at(heap, child))
        gap = child
    _rise(heap, item, gap, top)


def _a_list(heap: Any) -> None:
    if type(heap) is not list:
        raise TypeError


def heappush(heap: list[Any], item: Any, /) -> None:
    _a_list(heap)
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def heappop(heap: list[Any], /) -> Any:
    _a_list(heap)
    last = heap.pop()
    if not heap:
        return last
    least = at(heap, 0)
    _replace(heap, last, 0)
    return least


def heapreplace(heap: list[Any], item: Any, /) -> Any:
    _a_list(heap)
    least = heap[0]
    _replace(heap, item, 0)
    return least


def heappushpop(heap: list[Any], item: Any, /) -> Any:
    _a_list(heap)
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any], /) -> None:
    _a_list(heap)
    for top in range(len(heap) // 2 - 1, -1, -1):
        _replace(heap, at(heap, top), top)
