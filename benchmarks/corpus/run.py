"""Compares pijit with plain Python on third-party code, each workload in a process of its own.

Every third workload and script is set aside, so that nothing is tuned for it. Speeds are plain
time over pijit's time, so more than 1 is faster.
"""

import argparse
import compileall
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
SCRIPTS = {
    "auto_words": [HERE.parent / "auto" / "scripts" / "words.py"],
    "auto_meeus_examples": ["-m", "pymeeus.Moon"],
    "auto_routes": [HERE / "scripts" / "routes.py"],
    "auto_tracking": [HERE / "scripts" / "tracking.py"],
    "auto_posterior": [HERE / "scripts" / "posterior.py"],
    "auto_meeus_coordinates": ["-m", "pymeeus.Coordinates"],
}
SET_ASIDE = {*list(WORKLOADS)[2::3], *list(SCRIPTS)[2::3]}
MEMORY_CAP = 4 << 30
# Each target gives pijit's figure, the plain one, and the factor and allowance between them.
TARGETS = {
    "steady speed: none under 0.95x plain": ("steady", "plain_steady", 1 / 0.95, 0),
    "first five calls: none over 1.2x plain + 0.3 s": ("first", "plain_first", 1.2, 0.3),
    "--auto, cold: none over 1.05x plain + 0.3 s": ("cold", "plain_process", 1.05, 0.3),
    "--auto, warm: none over 1.05x plain + 0.3 s": ("warm", "plain_process", 1.05, 0.3),
    "peak memory: none over 1.2x plain + 50 MB": ("memory", "plain_memory", 1.2, 50),
}
Row = dict[str, Any]


class Failed(Exception):
    """A process crashed or ran out of time."""


def python(arguments: list[Any], folder: Path, timeout: float) -> tuple[float, bytes]:
    """Run Python with its compile cache in the folder, and return its time and output."""
    environment = os.environ | {
        "PIJIT_CACHE_DIR": str(folder / "cache"),
        "PIJIT_STRICT": "1",
        "PYTHONHASHSEED": "0",
    }
    output, errors = folder / "output", folder / "errors"
    # A pipe would stay open for as long as a compile that outlives the process.
    with output.open("wb") as stdout, errors.open("wb") as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            env=environment,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    waiter = threading.Thread(target=process.wait)  # `wait(timeout)` polls, which blurs the time.
    waiter.start()
    try:
        waiter.join(timeout)
        seconds = time.perf_counter() - start
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            waiter.join()
    if seconds >= timeout:
        raise Failed(f"timed out after {timeout:g} s")
    if process.returncode:
        last_lines = " | ".join(errors.read_text().splitlines()[-3:])
        raise Failed(f"exit status {process.returncode}: {last_lines}")
    return seconds, output.read_bytes()


def measure_workload(name: str, folder: Path, timeout: float) -> Row:
    findings, row = folder / "findings", {"stage": "plain calls"}
    findings.touch()
    try:
        python([HERE / "worker.py", name, findings], folder, timeout)
    except Failed as failure:
        row["failure"] = str(failure)
    for line in findings.read_text().splitlines():
        row |= json.loads(line)
    return row


def measure_script(name: str, folder: Path, timeout: float) -> Row:
    row: Row = {"stage": "plain run"}
    try:
        row["plain_process"], expected = python(SCRIPTS[name], folder, timeout)
        for cache in ("cold", "warm"):
            row["stage"] = f"{cache} run"
            command = ["-m", "pijit", "run", "--auto", "-q", *SCRIPTS[name]]
            row[cache], output = python(command, folder, timeout)
            if output != expected:
                row["wrong"] = f"the {cache} run printed something else"
    except Failed as failure:
        row["failure"] = str(failure)
    return row


def print_row(name: str, row: Row) -> None:
    cells = ["WRONG" if "wrong" in row else "FAILED" if "failure" in row else "same"]
    if "steady" in row:
        cells.append("whole" if row["is_whole"] else "not whole")
        speed = row["plain_steady"] / row["steady"]
        cells.append(f"steady {speed:.2f}x of {1e3 * row['plain_steady']:.1f} ms")
    if "first" in row:
        cells.append(f"first five {row['first']:.2f} s (plain {row['plain_first']:.2f})")
        cells.append(f"peak {row['memory']:.0f} MB (plain {row['plain_memory']:.0f})")
    cells += [
        f"{key} {row[key]:.2f} s (plain {row['plain_process']:.2f})"
        for key in ("cold", "warm")
        if key in row
    ]
    print(f"{name:24}{', '.join(cells)}")
    if "wrong" in row:
        print(f"    WRONG: {row['wrong']}")
    if "failure" in row:
        print(f"    FAILED at stage '{row['stage']}': {row['failure']}")
    for report in row.get("reports", []):
        print("    {kind} [{id}] {place}: {reason}".format(**report))
    sys.stdout.flush()


def print_verdict(target: str, total: int, misses: Iterable[str]) -> None:
    misses = list(misses)
    print(f"{target:50}{total - len(misses):3} of {total:2}  {', '.join(misses)}".rstrip())


def print_summary(rows: dict[str, Row]) -> None:
    """Print how many meet each target, and the rest, worst first. No figure counts as a miss."""
    print("\nTargets met, and the misses with their cost over plain")
    unsound = (name for name, row in rows.items() if row.keys() & {"wrong", "failure"})
    print_verdict("same results: all", len(rows), unsound)
    for target, (key, plain, factor, allowance) in TARGETS.items():
        names = [name for name in rows if (name in SCRIPTS) == (plain == "plain_process")]
        costs = {
            name: rows[name][key] / rows[name][plain]
            for name in names
            if key in rows[name] and rows[name][key] > factor * rows[name][plain] + allowance
        }
        misses = [f"{name} (no figure)" for name in names if key not in rows[name]]
        misses += [f"{name} {cost:.3g}x" for name, cost in Counter(costs).most_common()]
        print_verdict(target, len(names), misses)
    functions = [row for name, row in rows.items() if name in WORKLOADS]
    print(f"whole: {sum(row.get('is_whole', False) for row in functions)} of {len(functions)}")
    for part, is_aside in (("the others", False), ("those set aside", True)):
        own = [x for name, x in rows.items() if "steady" in x and (name in SET_ASIDE) == is_aside]
        if gains := [row["plain_steady"] / row["steady"] for row in own]:
            mean, whole = statistics.geometric_mean(gains), sum(row["is_whole"] for row in own)
            print(f"{part}: {whole} of {len(own)} whole, {mean:.1f}x plain in the geometric mean")

    breaks = [
        (name, report["id"], report["reason"])
        for name, row in rows.items()
        for report in row.get("reports", [])
        if report["kind"] == "graph break"
    ]
    print(f"\n{'break':20}places  workloads  commonest reason")
    for key, count in Counter(key for _, key, _ in breaks).most_common():
        names, _, reasons = zip(*(each for each in breaks if each[1] == key), strict=True)
        print(f"{key:20}{count:6}{len(set(names)):11}  {Counter(reasons).most_common(1)[0][0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="include the third that is set aside")
    parser.add_argument("--only", nargs="+", metavar="PART", help="names that contain any of these")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each process")
    options = parser.parse_args()
    names = [
        name
        for name in [*WORKLOADS, *SCRIPTS]
        if options.all or name not in SET_ASIDE
        if not options.only or any(part in name for part in options.only)
    ]
    if not names:
        parser.error("no name matches; those that are set aside need --all")
    if sys.platform == "linux":  # The processes inherit the cap. macOS enforces none.
        limit, hard = resource.getrlimit(resource.RLIMIT_AS)
        if limit == resource.RLIM_INFINITY or limit > MEMORY_CAP:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, hard))
    for package in ("pijit", "tracer", "executor"):  # An installed copy has its bytecode too.
        compileall.compile_dir(HERE.parents[1] / package, quiet=1)

    rows = {}
    for name in names:
        measure = measure_script if name in SCRIPTS else measure_workload
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            rows[name] = measure(name, Path(folder), options.timeout)
        print_row(name, rows[name])
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    print_summary(rows)


if __name__ == "__main__":
    main()
