"""These functions restate builtins in plain Python, for the tracer to inline."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pijit.tracer.models.registry import handles, restates
from pijit.tracer.restated import orders
from pijit.tracer.state.kinds import class_of

T = TypeVar("T")
_MISSING = type("_MISSING", (), {})
_COMPENSATES_INTS = sum([1e99, 1, -1e99]) == 1  # from Python 3.14
_COMPENSATES_COMPLEX = sum([1e99j, 1j, -1e99j]) == 1j  # likewise


def sum_(items: Iterable[Any], /, start: Any = 0) -> object:
    for item in items:
        start = start + item
    return start


def compensated_sum(items: Iterable[Any], /, start: Any = 0) -> object:
    """Sum as Python does from 3.12, adding last what the additions of floats have lost."""
    lost = lost_imag = 0.0
    for item in items:
        if _is_just(start, float):
            if _is_just(item, float) or (_COMPENSATES_INTS and _is_just(item, int, bool)):
                lost += _rounding_error(start, float(item))
            elif not _is_just(item, int, bool):
                start, lost = _restored(start, lost), 0.0
        elif _COMPENSATES_COMPLEX and _is_just(start, complex):
            if _is_just(item, complex):
                lost += _rounding_error(start.real, item.real)
                lost_imag += _rounding_error(start.imag, item.imag)
            elif _is_just(item, float, np.float64, int, bool):
                item = float(item)
                lost += _rounding_error(start.real, item)
            else:
                start, lost, lost_imag = _restored_complex(start, lost, lost_imag), 0.0, 0.0
        start = start + item
    if _COMPENSATES_COMPLEX and _is_just(start, complex):
        return _restored_complex(start, lost, lost_imag)
    return _restored(start, lost) if _is_just(start, float) else start


def _rounding_error(total: float, term: float) -> float:
    larger, smaller = (total, term) if abs(total) >= abs(term) else (term, total)
    return (larger - (total + term)) + smaller


def _restored_complex(total: complex, lost: float, lost_imag: float) -> complex:
    return complex(_restored(total.real, lost), _restored(total.imag, lost_imag))


def _restored(total: float, lost: float) -> float:
    return total + lost if lost and math.isfinite(lost) else total


def _is_just(number: object, *kinds: type) -> bool:
    """Test for Python's own numbers. Among Tensors, a test with `type` would be a break."""
    return type(number) in kinds


handles(_is_just)(lambda tracer, number, *kinds: class_of(number) in tracer.concrete(kinds))


restates(sum)(compensated_sum if sum([1e99, 1.0, -1e99]) else sum_)


@restates(math.prod)
def prod(items: Iterable[Any], /, *, start: Any = 1) -> object:
    for item in items:
        start = start * item
    return start


@restates(any)
def any_(items: Iterable[object], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@restates(all)
def all_(items: Iterable[object], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@restates(map)
def map_(function: Callable[..., T], /, *iterables: Iterable[object]) -> Iterator[T]:
    if len(iterables) == 1:  # `zip` could not pass on the items of a run-time generator
        return (function(item) for item in iterables[0])
    return (function(*items) for items in zip(*iterables, strict=False))


@restates(filter)
def filter_(function: Callable[[T], object] | None, items: Iterable[T], /) -> Iterator[T]:
    return (item for item in items if (item if function is None else function(item)))


@restates(functools.reduce)
def reduce(
    function: Callable[..., object], items: Iterable[object], total: object = _MISSING, /
) -> object:
    for item in items:
        total = item if total is _MISSING else function(total, item)
    if total is _MISSING:
        raise TypeError
    return total


def _best(args: tuple[Any, ...], beats: Callable[..., object], key: Any, default: object) -> object:
    """Return the item that beats all others. `best` starts unbound, so its type never varies."""
    best_rank, has_best = None, False
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if not has_best or beats(rank, best_rank):
            best, best_rank, has_best = item, rank, True
    if has_best:
        return best
    if default is _MISSING:
        raise ValueError
    return default


@restates(min)
def min_(*args: object, key: object = None, default: object = _MISSING) -> object:
    return _best(args, lambda rank, best: rank < best, key, default)


@restates(max)
def max_(*args: object, key: object = None, default: object = _MISSING) -> object:
    return _best(args, lambda rank, best: rank > best, key, default)


def ufunc_at(ufunc: np.ufunc, array: Any, indices: Any, operand: Any) -> None:
    """Do `ufunc.at` in a loop, on copies of the indices and operands that no write can reach."""
    lines = np.indices(array.shape, sparse=True)
    places = [np.broadcast_to(line, array.shape)[indices].flatten() for line in lines]
    operands = np.broadcast_to(np.array(operand), array[indices].shape).flatten()
    for turn, each in enumerate(operands):
        place = tuple([line[turn] for line in places])
        array[place] = ufunc(array[place], each).astype(array.dtype)


def is_float(thing: object) -> bool:
    return isinstance(thing, float | np.inexact)


def _same(a: Any, b: Any) -> Any:
    """Compare two items. Two NaNs count as equal if they are one object, which CPython must say."""
    if is_float(a) and is_float(b) and (a != a) & (b != b):
        raise ValueError
    return (has_identity(a) and a is b) or a == b


def has_identity(thing: object) -> bool:
    """Return whether a comparison of items tries `is` first, to any effect other than for NaN."""
    return not isinstance(thing, int | float | complex | str | tuple | np.generic)


def sequences_equal(left: Sequence[object], right: Sequence[object]) -> bool:
    if len(left) != len(right):
        return False
    for a, b in zip(left, right):  # noqa: B905, SIM110
        if not _same(a, b):
            return False
    return True


def sequences_ordered(compare: Callable[[Any, Any], T], left: Any, right: Any) -> T:
    for a, b in zip(left, right):  # noqa: B905
        if not _same(a, b):
            return compare(a, b)
    return compare(len(left), len(right))


def index(items: Sequence[object], wanted: object, /, *bounds: int) -> int:
    if bounds:
        start, stop = (*bounds, len(items))[:2]
        first = max(start + len(items), 0) if start < 0 else start
        return first + index(items[start:stop], wanted)
    for position, item in enumerate(items):
        if _same(item, wanted):
            return position
    raise ValueError


def count(items: Iterable[object], wanted: object, /) -> int:
    total = 0
    for item in items:
        if _same(item, wanted):
            total += 1
    return total


def remove(items: list[object], wanted: object, /) -> None:
    del items[index(items, wanted)]


def repeated(items: list[T], times: int) -> list[T]:
    found: list[T] = []
    for _ in range(times if items else 0):
        found.extend(items)
    return found


def scatter(items: list[T], start: int, step: int, new: list[T]) -> None:
    for turn, item in enumerate(new):
        items[start + turn * step] = item


def sorted_by_first(pairs: list[tuple[object, T]], reverse: bool) -> list[T]:
    return [pair[1] for pair in orders.sorted_(pairs, key=lambda pair: pair[0], reverse=reverse)]


def from_keys(keys: Iterable[Any], value: T) -> dict[object, T]:
    return {key: value for key in keys}


def sequence_contains(items: Iterable[object], wanted: object) -> bool:
    for item in items:  # noqa: SIM110
        if _same(item, wanted):
            return True
    return False


def is_in_range(number: int, start: int, stop: int, step: int) -> bool:
    is_within = start <= number < stop if step > 0 else stop < number <= start
    return is_within and (number - start) % step == 0


def extend(items: list[T], more: Iterable[T]) -> None:
    for item in more[:] if more is items else more:
        items.append(item)


def listed(items: Iterable[T]) -> list[T]:
    found: list[T] = []
    extend(found, items)
    return found


def enumerated(items: Iterable[T], number: int) -> Iterator[tuple[int, T]]:
    for item in items:
        yield number, item
        number += 1


def first(items: Iterable[object], default: object = _MISSING, /) -> object:
    for item in items:
        if item is not _MISSING:  # always so, but only a real loop can be traced in a generator
            return item
    if default is _MISSING:
        raise StopIteration
    return default


def joined(left: Any, right: Any) -> object:
    if type(left) is not type(right) or type(left) not in (list, tuple):
        raise TypeError
    items = list(left)
    items.extend(right)
    return items if type(left) is list else tuple(items)


# The steps of a `match` statement. CPython redoes one that raises.

_IS_SEQUENCE, _IS_MAPPING, _MATCHES_ITSELF = 1 << 5, 1 << 6, 1 << 22


def has_flag(kind: type, flag: int) -> bool:
    return bool(kind.__flags__ & flag)


def matches_sequence(subject: object) -> bool:
    return has_flag(type(subject), _IS_SEQUENCE)


def matches_mapping(subject: object) -> bool:
    return has_flag(type(subject), _IS_MAPPING)


def matched_values(
    subject: Mapping[object, object], keys: tuple[object, ...]
) -> tuple[object, ...] | None:
    if len(set(keys)) < len(keys):
        raise ValueError
    values = []
    for key in keys:
        values.append(subject.get(key, _MISSING))
        if values[-1] is _MISSING:
            return None
    return tuple(values)


def matched_attributes(
    subject: object, kind: object, names: tuple[str, ...], count: int
) -> tuple[object, ...] | None:
    if not isinstance(kind, type):
        raise TypeError
    if not isinstance(subject, kind):
        return None
    values = []
    if count == 1 and not hasattr(kind, "__match_args__") and has_flag(kind, _MATCHES_ITSELF):
        values.append(subject)
    elif count:
        positional = kind.__match_args__  # type: ignore[attr-defined]
        if type(positional) is not tuple or len(positional) < count:
            raise TypeError
        names = positional[:count] + names
    if len(set(names)) < len(names):
        raise TypeError
    for name in names:
        values.append(getattr(subject, name, _MISSING))
        if values[-1] is _MISSING:
            return None
    return tuple(values)
