"""Resident memory over a long training run, and over many functions made and dropped. Linux only.

python benchmarks/runtime/flat_memory.py steps|functions [COUNT]
"""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pijit

SAMPLES = 10
LARGEST_GROWTH = 2.0  # MB, after the first sample


def loss(w: Any, x: np.ndarray) -> Any:
    return np.mean(np.tanh(x @ w) ** 2)


def steps(count: int) -> Iterator[None]:
    """Batches of changing sizes, whose backward passes go to the run queue."""
    rng, f = np.random.default_rng(0), pijit.jit(loss)
    data, w = rng.normal(size=(1500, 32)), pijit.Tensor(rng.normal(size=(32, 2)), True)
    for x in pijit.prefetch(data[: rng.integers(1000, 1500)] for _ in range(count)):
        f(w, x).backward()
        with pijit.no_grad():
            w -= 0.01 * w.grad
        w.grad = None
        yield
    assert pijit.stats(f).native_calls > 0.9 * count


def functions(count: int) -> Iterator[None]:
    """Each has source of its own and loads native code, which for most comes from the cache."""
    x = np.linspace(0, 1, 100)
    for number in range(count):
        scope = {"np": np}
        exec(f"def f(x):\n    return np.sum(np.exp(x * {number % 25}))\n#{number}", scope)
        code = scope["f"].__code__
        scope["f"].__code__ = code.replace(co_firstlineno=number + 1)  # so that no two are equal
        if number % 2:
            f = pijit.grad(scope["f"], wait=True)
            slope = f(x)
        else:
            f, w = pijit.jit(scope["f"], wait=True), pijit.Tensor(x, requires_grad=True)
            f(w).backward()
            slope = w.grad
        np.testing.assert_allclose(slope, number % 25 * np.exp(x * (number % 25)))
        assert pijit.stats(f).native_calls == 1
        yield


def usage() -> tuple[float, int, int]:
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return resident / 1e6, mappings, len(list(Path("/proc/self/fd").iterdir()))


def main(kind: str, count: str = "") -> None:
    work, total = {"steps": (steps, 100_000), "functions": (functions, 2000)}[kind]
    total, sizes = int(count or total), []
    for done, _ in enumerate(work(total), 1):
        if done % (total // SAMPLES) == 0:
            size, mappings, files = usage()
            sizes.append(size)
            print(f"{done:>7} {kind}: {size:.1f} MB, {mappings} mappings, {files} open files")
    if (growth := sizes[-1] - sizes[0]) > LARGEST_GROWTH:
        sys.exit(f"memory grew by {growth:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIJIT_CACHE_DIR"] = folder
        main(*sys.argv[1:])
