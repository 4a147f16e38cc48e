"""What it costs to go to CPython and back: at a break, and in a function that was sent back there.

python benchmarks/runtime/round_trips.py
"""

import time
import timeit
import zlib
from collections.abc import Callable

import numpy as np

import pijit

TRIPS = 2000


def loop(x: np.ndarray, trips: int, has_break: bool) -> float:
    total = 0.0
    for _ in range(trips):
        x = np.sin(x) * 0.5 + x * x * 0.1 + 1
        total += np.cos(x).sum()
        if has_break:
            zlib.crc32(b"a")
    return total


def once(x: np.ndarray, has_break: bool) -> float:
    x = np.sin(x) * 0.5 + x * x * 0.1 + 1
    if has_break:
        zlib.crc32(b"a")
    return (np.cos(x) * 0.5 + x * x * 0.1 + 1).sum()


def microseconds(call: Callable[[], object], number: int) -> float:
    return 1e6 * min(timeit.repeat(call, timer=time.thread_time, number=number, repeat=25)) / number


def main() -> None:
    x, looping, calling = np.ones(8), pijit.jit(loop, wait=True), pijit.jit(once, wait=True)
    whole, broken = (microseconds(lambda b=b: looping(x, TRIPS, b), 1) for b in (False, True))
    print(f"a break in a loop:         {(broken - whole) / TRIPS:5.2f} µs")
    whole, broken = (microseconds(lambda b=b: calling(x, b), 150) for b in (False, True))
    print(f"the first break in a call: {broken - whole:5.2f} µs")

    def checksum(text: bytes) -> int:
        return zlib.crc32(text)

    sent_back = pijit.jit(checksum)
    while "no-gain" not in pijit.explain(sent_back):
        microseconds(lambda: sent_back(b"a"), 100)
    plain, jitted = (microseconds(lambda f=f: f(b"a"), 2000) for f in (checksum, sent_back))
    print(f"a call that was sent back: {jitted - plain:5.2f} µs")


if __name__ == "__main__":
    main()
