"""Times some functions on pijit and on JAX, each in a process of its own, and compares results.

JAX runs with its default flags and with those that the yardstick tunes, and the faster counts.
"""

import argparse
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TUNED_FLAGS = (
    "--xla_cpu_enable_fast_math=true "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
)
SYSTEMS = {"pijit": "", "jax": "", "tuned jax": TUNED_FLAGS}

Function = Callable[..., Any]
Figures = dict[str, tuple[float, list[float]]]  # each case's seconds and digest


class Case(NamedTuple):
    name: str
    function: Function
    args: tuple[Any, ...]


Cases = Callable[[Any, Any, float], Iterator[Case]]  # takes pijit or JAX, its NumPy, and a scale


def timed(call: Function) -> float:
    """Return the median seconds of calls that take about a second together."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def digest(tree: Any) -> list[float]:
    if isinstance(tree, dict | list | tuple):
        parts = [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else tree
        return [number for part in parts for number in digest(part)]
    return [float(np.abs(tree).sum())]


def measure(cases: Cases, system: str, scale: float, pattern: str) -> Figures:
    if system == "pijit":
        import pijit as library

        def prepared(case: Case) -> Function:
            jitted = library.jit(case.function, wait=True, fullgraph=True)
            return lambda: jitted(*case.args)
    else:
        import jax as library

        library.config.update("jax_enable_x64", True)

        def prepared(case: Case) -> Function:
            jitted = library.jit(case.function)
            args = library.device_put(case.args)
            return lambda: library.block_until_ready(jitted(*args))

    found = {}
    for case in cases(library, np if system == "pijit" else library.numpy, scale):
        if re.search(pattern, case.name):
            result = digest((call := prepared(case))())
            found[case.name] = timed(call), result
    return found


def in_a_process(system: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "figures")
        command = [sys.executable, *sys.argv, "--worker", system, str(file)]
        subprocess.run(command, env=os.environ | {"XLA_FLAGS": SYSTEMS[system]}, check=True)
        return pickle.loads(file.read_bytes())


def figures(cases: Cases, description: str | None) -> list[Figures] | None:
    """Return the figures of each system, or None in the process that measures one of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pattern", nargs="?", default="", help="chooses cases by name")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the work")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        system, file = options.worker
        Path(file).write_bytes(pickle.dumps(measure(cases, system, options.scale, options.pattern)))
        return None
    return list(map(in_a_process, SYSTEMS))


def race(cases: Cases, description: str | None) -> None:
    if (found := figures(cases, description)) is None:
        return
    own, *peers = found
    print(f"{'ms':26}", *(f"{system:>10}" for system in SYSTEMS), f"{'ratio':>7}")
    ratios = []
    for name, (seconds, result) in own.items():
        for peer in peers:
            np.testing.assert_allclose(peer[name][1], result, rtol=1e-5, err_msg=name)
        times = [seconds, *(peer[name][0] for peer in peers)]
        ratios.append(min(times[1:]) / seconds)
        print(f"{name:26}", *(f"{1e3 * each:10.3f}" for each in times), f"{ratios[-1]:7.2f}")
    print(f"{'geometric mean':59} {statistics.geometric_mean(ratios):7.2f}")
