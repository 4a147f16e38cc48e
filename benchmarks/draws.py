"""Times random draws: in a loop beside CPython and Numba, and as arrays beside NumPy.

python benchmarks/draws.py [PATTERN]
"""

import random  # noqa: F401 - the timed calls use it
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

import pijit

WEIGHTS = np.array([0.1, 0.2, 0.3, 0.15, 0.05, 0.2])
SCALARS = """
    rng.random(); rng.normal(0.0, 2.0); rng.exponential(2.0); rng.integers(0, 100)
    rng.poisson(4.0); rng.gamma(2.5); rng.binomial(20, 0.3); rng.choice(6, p=WEIGHTS)
    np.random.rand(); np.random.randn(); np.random.exponential(2.0); np.random.randint(100)
    np.random.poisson(4.0); np.random.gamma(2.5); np.random.binomial(20, 0.3)
    random.random(); random.gauss(0.0, 2.0); random.expovariate(2.0); random.randint(1, 100)
"""
ARRAYS = """
    rng.random(n); rng.standard_normal(n); rng.normal(x, 2.0); rng.standard_exponential(n)
    rng.integers(0, 100, n); rng.poisson(4.0, n); rng.choice(6, n, p=WEIGHTS); rng.permutation(n)
    rng.permutation(x); rng.shuffle(x); rng.choice(n, n // 4, replace=False)
    np.random.rand(n); np.random.randn(n); np.random.randint(0, 100, n); np.random.shuffle(x)
    np.random.binomial(20, 0.3, n)
"""
LOOP = "total = 0.0\n    for _ in range(n):\n        total += {}\n    return total"


def function(body: str) -> Callable[..., Any]:
    scope = dict(globals())
    exec(f"def drawing(rng, n, x):\n    {body}", scope)
    return scope["drawing"]


def nanoseconds(drawing: Callable[..., Any], count: int) -> float:
    """Return the least time for one number, of several calls."""
    arguments, times = (np.random.default_rng(0), count, np.ones(count)), []
    for _ in range(12):
        start = time.thread_time()
        drawing(*arguments)
        times.append(time.thread_time() - start)
    return min(times) / count * 1e9


def on_numba(drawing: Callable[..., Any]) -> float:
    try:
        return nanoseconds(numba.njit(drawing), 300_000)
    except numba.TypingError:
        return np.nan


def calls_in(table: str) -> list[str]:
    calls = map(str.strip, re.split("[;\n]", table.strip()))
    return [call for call in calls if re.search("".join(sys.argv[1:]), call)]


def main() -> None:
    jit = pijit.jit(wait=True, fullgraph=True, backend="c")
    print(f"{'ns for a draw in a loop':42}{'CPython':>9}{'Numba':>9}{'pijit':>9}")
    for call in calls_in(SCALARS):
        plain = function(LOOP.format(call))
        times = nanoseconds(plain, 2000), on_numba(plain), nanoseconds(jit(plain), 300_000)
        print(f"{call:42}", *(f"{each:8.1f}" for each in times))
    print(f"{'ns for an element':42}{'NumPy':>9}{'pijit':>9}  at 10,000, and at 1,000,000")
    for call in calls_in(ARRAYS):
        versions = (plain := function(f"return {call}")), jit(plain)
        times = [nanoseconds(each, count) for count in (10**4, 10**6) for each in versions]
        print(f"{call:42}", *(f"{each:8.1f}" for each in times))


if __name__ == "__main__":
    main()
