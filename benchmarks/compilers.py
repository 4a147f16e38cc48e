"""Time the yardstick, and loops of library functions, under several C compilers.

    python benchmarks/compilers.py gcc clang "python -m ziglang cc"

Each compiler has a process of its own, and builds the runtime library too. They take turns, and
a time is the least processor time on one thread. A ratio above 1 is faster than the first compiler.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import pijit

sys.path.insert(0, str(Path(__file__).resolve().parent / "yardstick"))
from programs import PROGRAMS

TURNS, TURN_SECONDS = 15, 0.005
FUNCTIONS = {
    "sin": lambda x, y: np.sin(9 * x) * y,
    "sin, float32": lambda x, y: np.sin(x.astype(np.float32)),
    "power": lambda x, y: x**y,
    "log1p": lambda x, y: np.log1p(x).sum(),
    "expm1": lambda x, y: np.expm1(x),
    "log10": lambda x, y: np.log10(x),
    "arctan2": lambda x, y: np.arctan2(x, y),
    "logaddexp": lambda x, y: np.logaddexp(x, y),
    "haversine": lambda x, y: np.arcsin(np.hypot(np.sin(x / 2), np.cos(x) * np.sin(y / 2))),
}
GROUPS = {"value": PROGRAMS, "gradient": PROGRAMS, "function": FUNCTIONS}


def use(compiler: str) -> None:
    os.environ.update(CC=compiler, PIJIT_NUM_THREADS="1", PIJIT_STRICT="1")


@functools.cache
def prepared(group: str, name: str) -> tuple[Callable[[], object], int]:
    """Return a native call of one case, and how many of those fill a turn."""
    if group == "function":
        function = pijit.jit(FUNCTIONS[name], wait=True)
        args = tuple(np.random.default_rng(0).random((2, 20_000)))
    else:
        program = PROGRAMS[name]
        gradient = functools.partial(pijit.value_and_grad, argnums=program.argnums)
        function = (pijit.jit if group == "value" else gradient)(program.fn, wait=True)
        args = program.make_inputs(0)
    call = functools.partial(function, *args)
    call()
    seconds = min(timeit.repeat(call, timer=time.thread_time, number=1, repeat=9))
    assert pijit.stats(function).native_calls
    return call, max(1, int(TURN_SECONDS / seconds))


def take_a_turn(group: str, name: str) -> float:
    call, number = prepared(group, name)
    return timeit.timeit(call, timer=time.thread_time, number=number) / number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("compilers", nargs="+", metavar="CC")
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = [ProcessPoolExecutor(1, spawn, use, (cc,)) for cc in parser.parse_args().compilers]
        pools = list(map(stack.enter_context, pools))
        for group, names in GROUPS.items():
            ratios = []
            for name in names:
                turns = [pool.submit(take_a_turn, group, name).result() for pool in pools * TURNS]
                best = np.reshape(turns, (TURNS, -1)).min(axis=0)
                ratios.append(best[0] / best[1:])
                print(
                    f"{group:9}{name:15}{best[0] * 1e3:8.3f} ms", *map("{:6.2f}".format, ratios[-1])
                )
            means = map(statistics.geometric_mean, np.transpose(ratios))
            print(f"{group:9}{'geometric mean':26}", *map("{:6.2f}".format, means))


if __name__ == "__main__":
    main()
