"""What a collective on 8 floats costs in a native loop, beside a Python loop over mpi4py's own.

mpiexec -n 2 python benchmarks/mpi/latency.py
"""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import pijit
from pijit import mpi

TRIPS = 10_000
WORLD = MPI.COMM_WORLD
NEXT, PREVIOUS = (WORLD.rank + 1) % WORLD.size, (WORLD.rank - 1) % WORLD.size


def looped(collective: Callable[[Any], Any]) -> Callable[[Any], None]:
    def loop(x: Any) -> None:
        for _ in range(TRIPS):
            collective(x)

    return loop


def microseconds(loop: Callable[[Any], None]) -> float:
    x = np.ones(8)
    return min(timeit.repeat(lambda: loop(x), number=1, repeat=7)) / TRIPS * 1e6


def main() -> None:
    out = np.empty(8)
    pairs = {
        "allreduce": (mpi.allreduce, lambda x: WORLD.Allreduce(x, out)),
        "sendrecv": (
            lambda x: mpi.sendrecv(x, NEXT, PREVIOUS),
            lambda x: WORLD.Sendrecv(x, NEXT, 0, out, PREVIOUS),
        ),
    }
    for name, (ours, bare) in pairs.items():
        native = microseconds(pijit.jit(looped(ours), wait=True, fullgraph=True))
        theirs = microseconds(looped(bare))
        if WORLD.rank == 0:
            print(f"{name}: {native:.1f} us in native code, {theirs:.1f} us with mpi4py alone")


if __name__ == "__main__":
    main()
