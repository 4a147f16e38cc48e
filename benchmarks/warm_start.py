"""Times the first call of each yardstick program in a process whose cache is filled.

The figure is that call's time beyond a later one's, and leaves out the imports.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))

from programs import PROGRAMS

import pijit

REPEATS = 3


def first_call(name: str, mode: str) -> float:
    program = PROGRAMS[name]
    arguments, times = program.make_inputs(0, 1), []
    start = time.perf_counter()
    if mode == "value":
        jitted = pijit.jit(program.fn, wait=True)
    else:
        jitted = pijit.value_and_grad(program.fn, program.argnums, wait=True)
    for _ in range(2):
        jitted(*arguments)
        times.append(time.perf_counter() - start)
        start = time.perf_counter()
    assert pijit.stats(jitted).native_calls == 2
    return times[0] - times[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PIJIT_CACHE_DIR": folder}
        for name in PROGRAMS:
            cells = []
            for mode in ("value", "gradient"):
                command = [sys.executable, __file__, name, mode]
                runs = [
                    subprocess.check_output(command, env=environment) for _ in range(1 + REPEATS)
                ]
                cells.append(f"{mode} {1e3 * min(map(float, runs[1:])):5.1f} ms")
            print(f"{name:16}", *cells, flush=True)


if __name__ == "__main__":
    print(first_call(*sys.argv[1:])) if sys.argv[1:] else main()
