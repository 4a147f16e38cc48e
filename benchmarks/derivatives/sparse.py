"""Times sparse Jacobians and Hessians against the jitted function's own value.

    python benchmarks/derivatives/sparse.py [--scale 10]

"pattern" is the time of the first call, which traces, finds the pattern, colours it and gives the
first matrix. The compile cache starts empty. A stencil's target is 2 s for that, and 15 values for
each later call. Those times are the least of many.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse  # noqa: F401  so that its import is not timed

import pijit

REPEATS = 40
Array = np.ndarray
Function = Callable[..., Any]


def slices(u: Array) -> Array:
    r = -4 * u + 0.1 * np.exp(u)
    r[1:] += u[:-1]
    r[:-1] += u[1:]
    r[:, 1:] += u[:, :-1]
    r[:, :-1] += u[:, 1:]
    return r


def loops(u: Array) -> Array:
    r = u.copy()
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            r[i, j] = around - 4 * u[i, j] + 0.1 * np.exp(u[i, j])
    return r


def network(x: Array, tails: Array, heads: Array) -> Array:
    flow, balance = np.tanh(x[tails] - x[heads]), np.zeros_like(x)
    np.add.at(balance, tails, flow)
    np.add.at(balance, heads, -flow)
    return balance


def bordered(x: Array) -> Array:
    return np.append(x[0] * np.exp(x[1:]) - x[:-1], np.sum(x**2))


def chain(x: Array) -> float:
    return np.sum(np.diff(x) ** 4) + np.sum(1 - np.cos(x))


def cases(count: int) -> Iterator[tuple[str, Function, Function, tuple[Any, ...]]]:
    numbers, side = np.random.default_rng(0), round(count**0.5)
    grid, x = numbers.random((side, side)), numbers.random(count)
    tails = np.repeat(np.arange(count), 2)
    heads = (tails + numbers.integers(1, 50, len(tails))) % count
    yield "five-point stencil, slices", pijit.jacobian, slices, (grid,)
    yield "five-point stencil, loops", pijit.jacobian, loops, (grid,)
    yield "network of index arrays", pijit.jacobian, network, (x, tails, heads)
    yield "a full row and a full column", pijit.jacobian, bordered, (x,)
    yield "Hessian of a chain", pijit.hessian, chain, (x,)


def seconds(f: Function, args: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    f(*args)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the 250,000 unknowns")
    parser.add_argument("--only", default="", help="run the cases whose names have this text")
    options = parser.parse_args()
    print("| case | entries | pattern, s | value, ms | matrix, ms | values |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, transform, f, args in cases(round(250_000 * options.scale)):
        if options.only not in name:
            continue
        value, matrix = pijit.jit(f, wait=True), transform(f, sparse=True)
        value(*args)
        first = seconds(matrix, args)
        for _ in range(3):
            pijit.wait()
            entries = matrix(*args).nnz
        times = [min(seconds(g, args) for _ in range(REPEATS)) for g in (value, matrix)]
        cells = f"{first:.2f} | {1e3 * times[0]:.2f} | {1e3 * times[1]:.1f}"
        print(f"| {name} | {entries:,} | {cells} | {times[1] / times[0]:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIJIT_CACHE_DIR"] = folder
        main()
