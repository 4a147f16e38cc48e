"""Measures gradients through sparse solves with 100,000 unknowns, beside SciPy's plain value.

python benchmarks/derivatives/sparse_solves.py [PATTERN]

Each function assembles a matrix and solves with it. Times are the medians of runs that take turns.
Memory is what two calls add to the peak of a new process. The target for both ratios is 1.5.
"""

import functools
import multiprocessing
import re
import resource
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from libraries import seconds
from scipy import sparse
from scipy.sparse import linalg

import pijit

SIDE, TURNS = 316, 3
ELEMENT = np.array([np.roll([4, -1, -2, -1], k) for k in range(4)]) / 6

Objective = Callable[[np.ndarray], Any]


def elements() -> tuple[Objective, int]:
    nodes = np.arange((SIDE + 1) ** 2).reshape(SIDE + 1, SIDE + 1)
    cells = nodes[:-1, :-1].reshape(-1, 1) + np.array([0, 1, SIDE + 2, SIDE + 1])
    rows, columns = np.repeat(cells, 4, axis=1).ravel(), np.tile(cells, 4).ravel()
    free = nodes[1:].ravel()

    def compliance(density: np.ndarray) -> Any:
        entries = np.outer(density**3, ELEMENT).ravel()
        stiffness = sparse.coo_array((entries, (rows, columns))).tocsc()
        return linalg.spsolve(stiffness[free, :][:, free], np.ones(len(free))).mean()

    return compliance, len(cells)


def differences(solve: Callable[..., np.ndarray]) -> tuple[Objective, int]:
    step = sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(SIDE + 1, SIDE))
    unit = sparse.eye_array(SIDE)
    slope = sparse.vstack([sparse.kron(unit, step), sparse.kron(step, unit)], "csr")

    def energy(permeability: np.ndarray) -> Any:
        matrix = slope.T @ sparse.diags_array(permeability) @ slope
        return np.mean(solve(matrix.tocsc(), np.ones(SIDE**2)) ** 2)

    return energy, slope.shape[0]


def band() -> tuple[Objective, int]:
    def deflection(k: np.ndarray) -> Any:
        bands = [-k[1:-1], k[1:] + k[:-1], -k[1:-1]]
        matrix = sparse.diags_array(bands, offsets=[-1, 0, 1], format="csc")
        return linalg.spsolve(matrix, np.ones(len(k) - 1)).mean()

    return deflection, SIDE**2 + 1


CASES = {
    "finite elements, spsolve": elements,
    "products, splu": functools.partial(differences, lambda a, b: linalg.splu(a).solve(b)),
    "three diagonals, spsolve": band,
}


def prepared(name: str) -> tuple[list[Objective], np.ndarray]:
    function, count = CASES[name]()
    gradient = pijit.grad(function, wait=True, fullgraph=True)
    return [function, gradient], np.random.default_rng(0).uniform(0.5, 1, count)


def peak() -> float:
    units = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units


def megabytes(name: str, which: int) -> float:
    functions, x = prepared(name)
    before = peak()
    for _ in range(2):
        functions[which](x)
    return peak() - before


def times(name: str) -> list[float]:
    (function, gradient), x = prepared(name)
    slope = (function(x * (1 + 1e-4)) - function(x * (1 - 1e-4))) / 2e-4
    np.testing.assert_allclose(gradient(x) @ x, slope, rtol=1e-2)
    turns = [[seconds(each, (x,)) for each in (function, gradient)] for _ in range(TURNS)]
    assert pijit.stats(gradient).native_calls == 1 + TURNS
    return [1e3 * statistics.median(each) for each in zip(*turns, strict=True)]


def in_a_process(function: Callable[..., Any], *args: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def main() -> None:
    print(" " * 26, *(f"{x:>8}" for y in ("ms", "MB") for x in (f"value {y}", "gradient", "ratio")))
    for name in CASES:
        if re.search("".join(sys.argv[1:2]), name):
            pairs = in_a_process(times, name), [in_a_process(megabytes, name, k) for k in (0, 1)]
            cells = (f"{plain:8.0f} {own:8.0f} {own / plain:8.2f}" for plain, own in pairs)
            print(f"{name:26}", *cells, flush=True)


if __name__ == "__main__":
    main()
