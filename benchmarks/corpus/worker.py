"""Measures one workload. Each finding is appended to a file at once, so a stall loses none."""

import copy
import json
import random
import re
import resource
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from workloads import WORKLOADS

FIRST_CALLS = 5
STEADY_PAIRS, STEADY_SECONDS = 7, 1.0
TOLERANCE = 1e-8  # relative to an array's largest element, since sums may round differently
REPORT = re.compile(r"^pijit: (.+?) \[(.+?)\](?: in (.+?))?\n.*?^  why: (.+?)^  cost:", re.M | re.S)
Leaves = dict[str, Any]


def leaves(thing: Any, path: str, seen: dict[int, str]) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of everything that the thing holds, with the containers' types."""
    if isinstance(thing, np.ndarray | np.generic | int | float | complex | str | None):
        yield path, thing
        return
    if isinstance(thing, np.random.Generator):
        yield path, repr(thing.bit_generator.state)
        return
    if not isinstance(thing, tuple) and seen.setdefault(id(thing), path) != path:
        yield path, f"the same object as {seen[id(thing)]}"
        return
    yield path, type(thing).__name__
    if isinstance(thing, list | tuple | deque):
        parts = enumerate(thing)
    elif isinstance(thing, dict):
        parts = thing.items()
    elif hasattr(thing, "__dict__"):
        parts = vars(thing).items()
    else:
        parts = [("repr", re.sub("0x[0-9a-fA-F]+", "", repr(thing)))]
    for key, part in parts:
        yield from leaves(part, f"{path}[{key!r}]", seen)


def agrees(got: Any, expected: Any) -> bool:
    if type(got) is not type(expected):
        return False
    if isinstance(expected, int | str | None):
        return got == expected
    if type(expected) is float and got == expected:
        return True
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind not in "fc":
        return np.array_equal(got, expected)
    scale = np.max(abs(expected), where=np.isfinite(expected), initial=0)
    return np.allclose(got, expected, rtol=0, atol=TOLERANCE * scale, equal_nan=True)


def difference(got: Leaves, expected: Leaves) -> str | None:
    if got.keys() != expected.keys():
        return f"only one side has {min(got.keys() ^ expected.keys())}"
    for path, value in expected.items():
        if not agrees(got[path], value):
            return f"{path} is {got[path]!r:.200}, not {value!r:.200}"
    return None


def timed(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[float, Leaves]:
    """Return the time of one call, and its result, arguments and next random draws afterwards."""
    arguments = copy.deepcopy(arguments)
    random.seed(0)
    np.random.seed(0)
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    draws = random.random(), np.random.random()
    return seconds, dict(leaves({"result": result, "arguments": arguments, "draws": draws}, "", {}))


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(name: str, record: Callable[..., None]) -> None:
    plain, arguments = WORKLOADS[name]()
    _, expected = timed(plain, arguments)  # This also does the package's lazy imports.

    def checked(function: Callable[..., Any]) -> float:
        seconds, got = timed(function, arguments)
        if wrong := difference(got, expected):
            record(wrong=f"plain calls disagree: {wrong}" if function is plain else wrong)
        return seconds

    first = sum(checked(plain) for _ in range(FIRST_CALLS))
    record(plain_first=first, plain_memory=peak_megabytes(), stage="first calls")

    import pijit  # It comes this late so that the plain peak leaves it out.

    def record_state(**more: Any) -> None:
        reports = [
            {"kind": kind, "id": key, "place": place, "reason": " ".join(why.split())}
            for kind, key, place, why in REPORT.findall(pijit.explain(jitted))
        ]
        record(reports=reports, memory=peak_megabytes(), **more)

    jitted = pijit.jit(plain)
    record_state(first=sum(checked(jitted) for _ in range(FIRST_CALLS)), stage="waiting")
    for _ in range(2):  # A call in native code can reach code that is not compiled yet.
        pijit.wait()
        checked(jitted)
    pijit.wait()
    record_state(stage="steady calls")

    before, pairs = pijit.stats(jitted), []
    while len(pairs) < STEADY_PAIRS and sum(map(sum, pairs)) < STEADY_SECONDS:
        pairs.append((checked(plain), checked(jitted)))
    after = pijit.stats(jitted)
    plain_steady, steady = map(min, zip(*pairs, strict=True))
    is_whole = not after.breaks and after.native_calls > before.native_calls
    record_state(plain_steady=plain_steady, steady=steady, is_whole=is_whole, stage="exit")


def main() -> None:
    name, output = sys.argv[1:]
    with Path(output).open("a") as file:
        measure(name, lambda **found: print(json.dumps(found), file=file, flush=True))


if __name__ == "__main__":
    main()
