"""Time each program on pijit beside CPython and Numba. Run it from the `benchmarks` folder."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

from . import NAMES

PEERS = "CPython", "Numba"
TITLES = "whole", "pijit ms", "x CPython", "x Numba", "to native s", "pijit MB", "CPython MB"


def measured(*task: Any, timeout: float) -> dict[str, Any]:
    """Run the worker with an empty compile cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", f"{__package__}.worker", json.dumps(task)]
        env = os.environ | {"PIJIT_CACHE_DIR": cache}
        return json.loads(subprocess.check_output(command, env=env, timeout=timeout))


def show(name: str, *cells: str) -> None:
    print(f"{name:14}", *(f"{cell:>11}" for cell in cells), flush=True)


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m everyday", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, help="all by default")
    parser.add_argument("--no-numba", action="store_true", help="leave out the ports")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the work")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest one is reported")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each program")
    parser.add_argument("--explain", action="store_true", help="print why one is not whole")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


def main() -> None:
    options = parsed()
    show("program", *TITLES)
    speedups: dict[str, list[float]] = {peer: [] for peer in PEERS}
    whole, failed = 0, []
    for name in options.only:
        task = name, options.scale, options.repeats, not options.no_numba
        try:
            plain = measured("cpython", name, options.scale, timeout=options.timeout)
            own = measured("pijit", *task, timeout=options.timeout)
        except subprocess.SubprocessError as error:
            show(name, "timed out" if isinstance(error, subprocess.TimeoutExpired) else "failed")
            failed.append(name)
            continue
        if own["wrong"]:
            show(name, f"wrong result from {' and '.join(own['wrong'])}")
            failed.append(name)
            continue
        seconds = own["seconds"]
        whole += own["whole"]
        for peer in seconds.keys() & PEERS:
            speedups[peer].append(seconds[peer] / seconds["pijit"])
        show(
            name,
            "yes" if own["whole"] else "no",
            f"{seconds['pijit'] * 1e3:.2f}",
            *(f"{found[-1]:.2f}" if found else "-" for found in speedups.values()),
            f"{own['to_native']:.2f}",
            f"{own['mb']:.1f}",
            f"{plain['mb']:.1f}",
        )
        if options.explain and not own["whole"]:
            print(own["explanation"])
    means = [f"{statistics.geometric_mean(found):.2f}" for found in speedups.values() if found]
    show("geometric mean", f"{whole} of {len(options.only)}", "", *means)
    if failed:
        sys.exit(f"The means leave out what failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
