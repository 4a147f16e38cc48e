"""Measures the gradient of a fixed-point iteration, by `implicit` and through its steps.

python benchmarks/derivatives/fixed_points.py [UNKNOWNS ...]

Each figure comes from a process of its own. Memory is how far its peak rises over that of a run of
100 steps, which has compiled the same graph. Processor time is in calls of the jitted solver.
"""

import multiprocessing
import resource
import sys
import timeit
from time import process_time

import numpy as np
from numpy.typing import NDArray

import pijit

Floats = NDArray[np.float64]
MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10  # in units of `ru_maxrss`


def residual(spins: Floats, field: Floats, steps: np.int64) -> Floats:
    return np.tanh(0.3 * np.roll(spins, 1) + 0.4 * spins + field) - spins


def relax(field: Floats, steps: np.int64) -> Floats:
    spins = np.zeros_like(field)
    for _ in range(steps):
        spins = spins + residual(spins, field, steps)
    return spins


def measured(is_implicit: bool, unknowns: int, steps: int) -> tuple[float, float, float]:
    """Return the added megabytes, the relative time, and the sum of the gradient."""
    solve = pijit.implicit(relax, residual) if is_implicit else relax
    gradient = pijit.grad(lambda *args: np.sum(solve(*args) ** 2), wait=True, fullgraph=True)
    field, value = np.linspace(-1, 2, unknowns), pijit.jit(relax, wait=True)
    for function in (value, gradient):
        function(field, np.int64(100))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    total = gradient(field, np.int64(steps)).sum()
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / MEGABYTE
    slow, quick = (
        min(timeit.repeat(lambda f=f: f(field, np.int64(steps)), timer=process_time, number=1))
        for f in (gradient, value)
    )
    return added, slow / quick, total


def main() -> None:
    print(f"{'unknowns':>8} {'steps':>6} {'implicit':>18} {'through the steps':>18}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for unknowns in map(int, sys.argv[1:] or (1000, 10_000)):
            for steps in (500, 5000):
                rows = [pool.apply(measured, (way, unknowns, steps)) for way in (True, False)]
                np.testing.assert_allclose(rows[0][2], rows[1][2], 1e-8)
                cells = (f"{added:7.1f} MB {ratio:6.2f}x" for added, ratio, _ in rows)
                print(f"{unknowns:8} {steps:6}", *cells, flush=True)


if __name__ == "__main__":
    main()
