"""Compare the peak memory of containers that a function makes. Run it from `benchmarks`, on Linux.

python -m everyday.memory [ITEMS]
"""

import collections
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import pijit

from .worker import first_calls


@dataclass(slots=True)
class Point:
    x: float
    y: float


def floats(n: int) -> float:
    items = []
    for i in range(n):
        items.append(i * 0.5)
    return items[n // 2]


def small_ints(n: int) -> float:
    items = []
    for i in range(n):
        items.append(i % 7)
    return items[n // 2]


def pairs(n: int) -> float:
    return [(i, i * 0.5) for i in range(n)][n // 2][1]


def short_lists(n: int) -> float:
    rows = [[] for _ in range(n // 4)]
    for i in range(n):
        rows[i % len(rows)].append(i * 0.5)
    return rows[n // 8][1]


def objects(n: int) -> float:
    return [Point(i * 0.5, i * 0.25) for i in range(n)][n // 2].y


def dict_of_floats(n: int) -> float:
    return {3 * i: i * 0.5 for i in range(n)}[3]


def set_of_ints(n: int) -> float:
    return len({i * i for i in range(n)})


def deque_of_floats(n: int) -> float:
    items = collections.deque()
    for i in range(n):
        items.append(i * 0.5)
    return items[n // 2]


def added_mb(function: Callable[[int], float], is_jitted: bool, items: int) -> float:
    runner = pijit.jit(function, wait=True, fullgraph=True) if is_jitted else function
    for tiny in (400, 800):  # so that the size is a variable of the graph
        assert runner(tiny) == function(tiny)
    return first_calls(runner, lambda scale: (round(items * scale),), 1)[1]


def main() -> None:
    items = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
    functions = [floats, small_ints, pairs, short_lists, objects]
    functions += [dict_of_floats, set_of_ints, deque_of_floats]
    print(f"{'MB':16} {'pijit':>8} {'CPython':>8} {'ratio':>6}")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for function in functions:
            own, plain = (pool.submit(added_mb, function, x, items).result() for x in (True, False))
            print(f"{function.__name__:16} {own:8.1f} {plain:8.1f} {own / plain:6.2f}")


if __name__ == "__main__":
    main()
