"""What pijit costs beside the work itself: a small call, and the caller's speed while compiling.

python benchmarks/overheads.py
"""

import statistics
import sys
import threading
import timeit
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

import pijit

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))
from programs import PROGRAMS


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=100_000, repeat=7)) * 10


def small_call() -> None:
    def plain(x: np.ndarray) -> np.ndarray:
        return x + 1

    jitted, x = pijit.jit(plain, wait=True), np.zeros(4)
    jitted(x)
    ours, numpy = microseconds(lambda: jitted(x)), microseconds(lambda: plain(x))
    print(f"x + 1 on four floats: {ours:.2f} us jitted, {numpy:.2f} us plain")


def times_while(step: Callable[[], object], goes_on: Callable[[], bool]) -> list[float]:
    times = []
    while goes_on():
        start = perf_counter()
        step()
        times.append(perf_counter() - start)
    return times


def while_compiling(name: str, step: Callable[[], object]) -> None:
    deadline = perf_counter() + 1.5
    quiet = times_while(step, lambda: perf_counter() < deadline)
    program = PROGRAMS["attention"]
    pijit.value_and_grad(program.fn)(*program.make_inputs(0))
    waiter = threading.Thread(target=pijit.wait)
    waiter.start()
    busy = times_while(step, waiter.is_alive)
    mean = statistics.mean(busy) / statistics.mean(quiet)
    median = statistics.median(busy) / statistics.median(quiet)
    print(f"{name} during a {sum(busy):.1f} s compile: {mean:.2f}x mean, {median:.2f}x median")


def main() -> None:
    x = np.random.default_rng(0).random(50_000)
    mlp = PROGRAMS["mlp"]
    args = mlp.make_inputs(0)
    while_compiling("elementwise NumPy", lambda: np.tanh(np.exp(-x) * x + 1).sum())
    while_compiling("NumPy with threaded BLAS", lambda: mlp.fn(*args))
    small_call()


if __name__ == "__main__":
    main()
