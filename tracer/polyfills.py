"""Built-in functions restated in plain Python, for the tracer to inline."""

import builtins
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

_MISSING = type("_MISSING", (), {})


def sum_(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def prod(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def map_(function: Callable[..., Any], /, *iterables: Iterable[Any]) -> Iterator[Any]:
    return (function(*items) for items in zip(*iterables, strict=False))


def filter_(function: Callable[[Any], Any] | None, items: Iterable[Any], /) -> Iterator[Any]:
    return (item for item in items if (item if function is None else function(item)))


def reduce(function: Callable[..., Any], items: Iterable[Any], total: Any = _MISSING, /) -> Any:
    for item in items:
        total = item if total is _MISSING else function(total, item)
    if total is _MISSING:
        raise TypeError
    return total


def _best(args: tuple[Any, ...], beats: Callable[[Any, Any], Any], key: Any, default: Any) -> Any:
    best, best_rank = default, _MISSING
    for item in args[0] if len(args) == 1 else args:
        rank = item if key is None else key(item)
        if best_rank is _MISSING or beats(rank, best_rank):
            best, best_rank = item, rank
    if best is _MISSING:
        raise ValueError
    return best


def min_(*args: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _best(args, lambda rank, best: rank < best, key, default)


def max_(*args: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _best(args, lambda rank, best: rank > best, key, default)


def partial(function: Callable[..., Any], /, *bound: Any, **named: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*bound, *args, **{**named, **kwargs})


def ufunc_at(ufunc: Any, array: Any, indices: Any, operand: Any) -> None:
    indices = np.array(indices)  # copies, as the writes may reach the originals
    operands = np.broadcast_to(np.array(operand), indices.shape + array.shape[1:])
    for index, each in zip(indices, operands, strict=True):
        array[index] = ufunc(array[index], each)


def sequences_equal(left: Any, right: Any) -> bool:
    return len(left) == len(right) and all(a == b for a, b in zip(left, right, strict=True))


def sequence_contains(items: Iterable[Any], wanted: Any) -> bool:
    return any(item == wanted for item in items)


POLYFILLS: dict[Any, Callable[..., Any]] = {
    builtins.sum: sum_,
    builtins.any: any_,
    builtins.all: all_,
    builtins.map: map_,
    builtins.filter: filter_,
    builtins.min: min_,
    builtins.max: max_,
    functools.reduce: reduce,
    functools.partial: partial,
    math.prod: prod,
}
