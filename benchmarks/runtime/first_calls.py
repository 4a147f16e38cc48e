"""Each yardstick gradient as the first function of a process, with an empty and a filled cache.

python benchmarks/runtime/first_calls.py [PROGRAM ...]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from time import perf_counter

import numpy as np

import pijit

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
from programs import PROGRAMS


def measure(name: str) -> dict[str, float]:
    program = PROGRAMS[name]
    args = program.make_inputs(0)
    both = pijit.value_and_grad(program.fn, argnums=program.argnums)
    start = perf_counter()
    value, _ = both(*args)
    first, stats = perf_counter() - start, pijit.stats(both)
    pijit.wait()
    to_native = perf_counter() - start
    np.testing.assert_allclose(value, program.fn(*args), program.rtol)
    steady = statistics.median(timeit.repeat(lambda: both(*args), number=1, repeat=9))
    is_cached = stats.native_calls == 1 and stats.compiles == 0 and stats.cache_hits > 0
    return {"first": first, "to_native": to_native, "steady": steady, "is_cached": is_cached}


def in_new_process(name: str, folder: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--child", name]
    return json.loads(
        subprocess.check_output(command, env=os.environ | {"PIJIT_CACHE_DIR": folder})
    )


def main(names: list[str]) -> None:
    print(f"{'ms':<14}{'empty: to native':>18}{'filled: first call':>20}{'steady':>8}{'more':>8}")
    delays, extras = [], []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = in_new_process(name, folder), in_new_process(name, folder)
        if not warm["is_cached"]:
            sys.exit(f"{name} did not run from the cache")
        delay, first, steady = 1e3 * cold["to_native"], 1e3 * warm["first"], 1e3 * warm["steady"]
        delays.append(delay)
        extras.append(first - steady)
        print(f"{name:<14}{delay:>18.0f}{first:>20.1f}{steady:>8.1f}{first - steady:>8.1f}")
    print(f"{'median':<14}{statistics.median(delays):>18.0f}{statistics.median(extras):>36.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(sys.argv[1:] or list(PROGRAMS))
