"""Times `jvp` beside the jitted value, on the yardstick's programs, and compares their memory.

python benchmarks/derivatives/forward.py [--scale 10] [NAME ...]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import pijit

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
from programs import PROGRAMS, Program
from trees import leaves, tree_map

ROUNDS, SHORTEST_ROUND = 7, 0.02  # seconds


def seconds(call: Callable[[], Any]) -> float:
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < SHORTEST_ROUND:
        call()
        count += 1
    return spent / count


def peak_bytes(call: Callable[[], Any], arguments: Any) -> int:
    """Return the most that a call holds of the memory pool, together with its arguments."""
    with pijit.profile() as profile:
        call()
    own = sum(np.asarray(each).nbytes for each in leaves(arguments) if each is not None)
    return profile.pool_peak - profile.pool_now + own


def ratios(program: Program, scale: float) -> tuple[float, float]:
    args = program.make_inputs(0, scale)
    tangents = [
        tree_map(lambda x: x * 0 + 1, arg) if place in program.argnums else None
        for place, arg in enumerate(args)
    ]
    value = pijit.jit(program.fn, wait=True, fullgraph=True)
    both = pijit.jit(lambda a, t: pijit.jvp(program.fn, a, t), wait=True, fullgraph=True)
    calls = lambda: value(*args), lambda: both(args, tangents)
    gradients = pijit.grad(program.fn, program.argnums, wait=True)(*args)
    expected = [np.sum(each, dtype=float) for each in leaves(gradients)]
    size = sum(np.abs(each).sum() for each in leaves(gradients))
    assert abs(calls[1]()[1] - sum(expected)) <= 10 * program.rtol * size, program.name
    calls[0]()
    times = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
    memory = peak_bytes(calls[1], (args, tangents)) / peak_bytes(calls[0], args)
    return statistics.median(b / a for a, b in times), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*PROGRAMS])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the work")
    options, found = parser.parse_args(), []
    print(f"{'jvp / value':16}{'time':>8}{'memory':>8}")
    for name in options.names:
        found.append(ratios(PROGRAMS[name], options.scale))
        print(f"{name:16}{found[-1][0]:8.2f}{found[-1][1]:8.2f}", flush=True)
    times, memories = map(statistics.geometric_mean, zip(*found, strict=True))
    print(f"{'geometric mean':16}{times:8.2f}{memories:8.2f}")


if __name__ == "__main__":
    main()
