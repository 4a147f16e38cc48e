"""Measure one program in a process of its own, and print the figures as JSON."""

import gc
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import port, program

Function = Callable[..., Any]
TINY = 0.01  # the scale of the call that compiles, which leaves little freed memory to reuse


def timed(function: Function, args: tuple[Any, ...]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def peak_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10


def first_calls(function: Function, inputs: Function, scale: float) -> tuple[float, float]:
    """Time a tiny call and a full one together, and find the MB that the full one adds at most."""
    tiny, _ = timed(function, inputs(TINY))
    args = inputs(scale)
    gc.collect()
    if sys.platform != "linux":
        return tiny + timed(function, args)[0], float("nan")
    Path("/proc/self/clear_refs").write_text("5")  # this resets the peak
    before = peak_mb()
    full, _ = timed(function, args)
    return tiny + full, peak_mb() - before


def same(result: Any, expected: Any) -> bool:
    """Whether the numbers agree. A port gives arrays where its program gives lists."""
    if isinstance(expected, tuple):
        return len(result) == len(expected) and all(map(same, result, expected))
    return np.shape(result) == np.shape(expected) and np.allclose(result, expected, 1e-9, 1e-12)


def in_cpython(name: str, scale: float) -> dict[str, Any]:
    return {"mb": first_calls(program(name).run, program(name).inputs, scale)[1]}


def on_pijit(name: str, scale: float, repeats: int, numba: bool) -> dict[str, Any]:
    import pijit

    plain, inputs = program(name).run, program(name).inputs
    jitted = pijit.jit(plain, wait=True)
    first, mb = first_calls(jitted, inputs, scale)
    systems = {
        "CPython": lambda: timed(plain, inputs(scale)),
        "pijit": lambda: timed(jitted, inputs(scale)),
    }
    if numba:
        systems["Numba"] = lambda: timed(port(name).run, port(name).convert(*inputs(scale)))
        systems["Numba"]()
    seconds, wrong = dict.fromkeys(systems, float("inf")), set()
    for _ in range(repeats):
        results = {}
        for system, call in systems.items():
            taken, results[system] = call()
            seconds[system] = min(seconds[system], taken)
        wrong |= {system for system in systems if not same(results[system], results["CPython"])}
    stats = pijit.stats(jitted)
    return {
        "seconds": seconds,
        "wrong": sorted(wrong),
        "whole": not stats.breaks and stats.native_calls == stats.calls,
        "to_native": first - seconds["pijit"],
        "mb": mb,
        "explanation": pijit.explain(jitted),
    }


if __name__ == "__main__":
    task, *arguments = json.loads(sys.argv[1])
    print(json.dumps({"cpython": in_cpython, "pijit": on_pijit}[task](*arguments)))
