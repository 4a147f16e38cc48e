"""What pijit costs beside the work itself: calls, compiling, prints and a bounded tape.

python benchmarks/overheads.py
"""

import contextlib
import functools
import io
import os
import resource
import statistics
import sys
import threading
import timeit
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import autograd
import autograd.numpy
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


def best_of(*calls: Callable[[], object], rounds: int = 15) -> list[float]:
    """Seconds for each. They take turns, so that a busy spell slows all alike."""
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds + 1)]
    return [min(each) for each in zip(*times[1:], strict=True)]


def eager_operation() -> None:
    def chain(numpy: Any, x: Any) -> Any:
        for _ in range(20):
            x = numpy.tanh(x * data + 0.5) - x / 3
        return numpy.sum(x)

    def ours() -> object:
        chain(np, tensor := pijit.Tensor(data, requires_grad=True)).backward()
        return tensor.grad

    data, peer = np.linspace(0, 1, 8), autograd.grad(lambda x: chain(autograd.numpy, x))
    own, other = (1e6 * t / 101 for t in best_of(ours, lambda: peer(data), rounds=100))
    print(f"an eager operation, forward and backward: {own:.1f} us, {other:.1f} us in autograd")


def heat(kappa: np.ndarray, u0: np.ndarray, dt: float, steps: int, prints: bool) -> Any:
    u = u0.copy()
    for step in range(steps):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += dt * kappa[1:-1, 1:-1] * laplacian
        u[0, 1:-1], u[-1, 1:-1] = u[1, 1:-1], u[-2, 1:-1]
        if prints and step % 10 == 0:
            print(f"step {step}: {u[1, 1]:.4f}")
    return np.mean(u**2)


def printing_in_a_loop() -> None:
    jitted, (kappa, u0, _, dt, steps) = pijit.jit(heat, wait=True), PROGRAMS["heat"].make_inputs(0)
    with contextlib.redirect_stdout(io.StringIO()):
        calls = (
            functools.partial(jitted, kappa, u0, dt, steps, prints) for prints in (False, True)
        )
        silent, printing = best_of(*calls, rounds=100)
    print(f"heat with a print every 10 steps: {printing / silent:.2f}x")


def budgeted_gradient() -> None:
    """The bounded one runs first, since the peak only grows."""
    kappa, u0, _, dt, _ = PROGRAMS["heat"].make_inputs(0)
    for budget in (300_000_000, None):
        gradient = pijit.grad(heat, memory_budget=budget, wait=True)
        (seconds,) = best_of(functools.partial(gradient, kappa, u0, dt, 20_000, False), rounds=2)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(f"heat's gradient over 20,000 steps, budget {budget}: {seconds:.2f} s, {peak:.0f} MB")


def times_while(step: Callable[[], object], goes_on: Callable[[], bool]) -> list[float]:
    times = []
    while goes_on():
        start = perf_counter()
        step()
        times.append(perf_counter() - start)
    return times


def while_compiling(name: str, step: Callable[[], object], compiled: str) -> None:
    """Each use needs a program of its own, as the worker remembers what it has compiled."""
    deadline = perf_counter() + 1.5
    quiet = times_while(step, lambda: perf_counter() < deadline)
    program = PROGRAMS[compiled]
    pijit.value_and_grad(program.fn)(*program.make_inputs(0))
    waiter = threading.Thread(target=pijit.wait)
    waiter.start()
    busy = times_while(step, waiter.is_alive)
    mean = statistics.mean(busy) / statistics.mean(quiet)
    median = statistics.median(busy) / statistics.median(quiet)
    print(f"{name} during a {sum(busy):.1f} s compile: {mean:.2f}x mean, {median:.2f}x median")


def main() -> None:
    os.environ["PIJIT_CACHE_SIZE"] = "0"  # or a second run would have nothing to compile
    x = np.random.default_rng(0).random(50_000)
    mlp = PROGRAMS["mlp"]
    args = mlp.make_inputs(0)
    while_compiling("elementwise NumPy", lambda: np.tanh(np.exp(-x) * x + 1).sum(), "options")
    while_compiling("NumPy with threaded BLAS", lambda: mlp.fn(*args), "attention")
    small_call()
    eager_operation()
    printing_in_a_loop()
    budgeted_gradient()


if __name__ == "__main__":
    main()
