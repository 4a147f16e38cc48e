"""What `profile()` adds to a small call, and that nothing is left of it afterwards.

python benchmarks/runtime/profile_cost.py
"""

import timeit

import numpy as np

import pijit

CALLS = 5000


def main() -> None:
    f, x = pijit.jit(lambda x: x + 1, wait=True), np.zeros(4)

    def microseconds() -> float:
        return 1e6 * min(timeit.repeat(lambda: f(x), number=CALLS, repeat=7)) / CALLS

    before = microseconds()
    with pijit.profile():
        during = microseconds()
    print(f"us a call: {before:.2f} before, {during:.2f} in a profile, {microseconds():.2f} after")


if __name__ == "__main__":
    main()
