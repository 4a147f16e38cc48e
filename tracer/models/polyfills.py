"""Built-in functions restated in plain Python, for the tracer to inline."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pijit.tracer.models.registry import restates

_MISSING = type("_MISSING", (), {})


def sum_(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def compensated_sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    """From 3.12, `sum` keeps what the additions of Python's own floats lose, and adds it last."""
    lost = 0.0
    for item in items:
        total = start + item
        if type(start) is float and type(item) is float:
            larger, smaller = (start, item) if abs(start) >= abs(item) else (item, start)
            lost += (larger - total) + smaller
        start = total
    return start + lost if type(start) is float and lost and math.isfinite(lost) else start


restates(sum)(compensated_sum if sum([1e99, 1.0, -1e99]) else sum_)


@restates(math.prod)
def prod(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@restates(any)
def any_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@restates(all)
def all_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@restates(map)
def map_(function: Callable[..., Any], /, *iterables: Iterable[Any]) -> Iterator[Any]:
    if len(iterables) == 1:  # `zip` could not pass on the items of a run-time generator
        return (function(item) for item in iterables[0])
    return (function(*items) for items in zip(*iterables, strict=False))


@restates(filter)
def filter_(function: Callable[[Any], Any] | None, items: Iterable[Any], /) -> Iterator[Any]:
    return (item for item in items if (item if function is None else function(item)))


@restates(functools.reduce)
def reduce(function: Callable[..., Any], items: Iterable[Any], total: Any = _MISSING, /) -> Any:
    for item in items:
        total = item if total is _MISSING else function(total, item)
    if total is _MISSING:
        raise TypeError
    return total


def _best(args: tuple[Any, ...], beats: Callable[[Any, Any], Any], key: Any, default: Any) -> Any:
    """`best` starts unbound, so that a run-time loop never mixes a marker with the items."""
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
def min_(*args: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _best(args, lambda rank, best: rank < best, key, default)


@restates(max)
def max_(*args: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _best(args, lambda rank, best: rank > best, key, default)


def ufunc_at(ufunc: Any, array: Any, indices: Any, operand: Any) -> None:
    """Places and operands are copied first, as the writes may reach the originals."""
    lines = np.indices(array.shape, sparse=True)
    places = [np.broadcast_to(line, array.shape)[indices].flatten() for line in lines]
    operands = np.broadcast_to(np.array(operand), array[indices].shape).flatten()
    for turn, each in enumerate(operands):
        place = tuple([line[turn] for line in places])
        array[place] = ufunc(array[place], each).astype(array.dtype)


def sequences_equal(left: Any, right: Any) -> bool:
    return len(left) == len(right) and all(a == b for a, b in zip(left, right, strict=True))


def sequence_contains(items: Iterable[Any], wanted: Any) -> bool:
    return any(item == wanted for item in items)


def extend(items: Any, more: Iterable[Any]) -> None:
    for item in more[:] if more is items else more:
        items.append(item)


def listed(items: Iterable[Any]) -> list[Any]:
    found: list[Any] = []
    extend(found, items)
    return found


def joined(left: Any, right: Any) -> list[Any]:
    if type(left) is not list or type(right) is not list:
        raise TypeError
    items = left[:]
    items.extend(right)
    return items


# Random draws, restated so that a gradient can follow their parameters.


def normal(generator: Any, size: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    if np.any(scale < 0):
        raise ValueError
    return _like_a_draw(loc + scale * np.asarray(generator.standard_normal(size)), size)


def uniform(generator: Any, size: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
    if not np.all(np.isfinite(high - low) & (high >= low)):
        raise ValueError
    return _like_a_draw(low + (high - low) * np.asarray(generator.random(size)), size)


def exponential(generator: Any, size: Any, scale: Any = 1.0) -> Any:
    if np.any(scale < 0):
        raise ValueError
    return _like_a_draw(scale * np.asarray(generator.standard_exponential(size)), size)


def _like_a_draw(value: Any, size: Any) -> Any:
    if size is not None and np.shape(value) != size:
        raise ValueError
    return float(value) if size is None else np.asarray(value)


def choice(generator: Any, a: Any, **options: Any) -> Any:
    return np.asarray(a)[generator.choice(len(a), **options)]


def permutation(generator: Any, x: Any) -> Any:
    return np.asarray(x)[generator.permutation(len(x))]


def shuffle(generator: Any, x: Any) -> None:
    x[...] = permutation(generator, x)


# The steps of a `match` statement. CPython redoes one that raises.

_IS_SEQUENCE, _IS_MAPPING, _MATCHES_ITSELF = 1 << 5, 1 << 6, 1 << 22


def has_flag(kind: type, flag: int) -> bool:
    return bool(kind.__flags__ & flag)


def matches_sequence(subject: Any) -> bool:
    return has_flag(type(subject), _IS_SEQUENCE)


def matches_mapping(subject: Any) -> bool:
    return has_flag(type(subject), _IS_MAPPING)


def matched_values(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if len(set(keys)) < len(keys):
        raise ValueError
    values = []
    for key in keys:
        values.append(subject.get(key, _MISSING))
        if values[-1] is _MISSING:
            return None
    return tuple(values)


def matched_attributes(subject: Any, kind: Any, names: Any, count: int) -> tuple[Any, ...] | None:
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
