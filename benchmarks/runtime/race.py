"""Eight processes race on one empty cache, and some programs or workers are killed. Linux only.

python benchmarks/runtime/race.py [--rounds 50] [--first 0]
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import pijit
from pijit.executor.build import cache

RACERS, VICTIMS = 8, 3


def loss(w: np.ndarray, x: np.ndarray) -> np.floating:
    return np.sum(np.tanh(w * x))


def race() -> int:
    """Gives the number of compiles. Results are checked before and after the code arrives."""
    rng = np.random.default_rng()
    f, gradient = pijit.jit(loss), pijit.grad(loss)
    for _ in range(2):
        w, x = rng.normal(size=(2, 1000))
        tensor, slope = pijit.Tensor(w, requires_grad=True), x / np.cosh(w * x) ** 2
        (value := f(tensor, x)).backward()
        np.testing.assert_allclose(value.item(), loss(w, x), atol=1e-9)
        np.testing.assert_allclose([tensor.grad, gradient(w, x)], [slope, slope], atol=1e-12)
        pijit.wait()
    assert pijit.stats(f).native_calls and pijit.stats(gradient).native_calls
    return pijit.stats(f).compiles + pijit.stats(gradient).compiles


def start(folder: str) -> subprocess.Popen[bytes]:
    """Its workers and compilers can be told by their session, which is its own."""
    return subprocess.Popen(
        [sys.executable, "-W", "error::RuntimeWarning", __file__, "--child"],
        env=os.environ
        | {"PIJIT_CACHE_DIR": f"{folder}/cache", "TMPDIR": folder, "PIJIT_STRICT": "1"},
        stdout=subprocess.PIPE,
        start_new_session=True,
    )


def offspring(racer: subprocess.Popen[bytes]) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
            if int(session) == racer.pid != int(path.parent.name) and state != "Z":
                found.append(int(path.parent.name))
    return found


def one_round(rng: random.Random, folder: str, duration: float) -> Counter[str]:
    begin, racers = time.monotonic(), [start(folder) for _ in range(RACERS)]
    tally, killed = Counter[str](), set()
    moments = sorted(rng.uniform(0.2, 0.95) * duration for _ in range(VICTIMS))
    for racer, moment in zip(rng.sample(racers, VICTIMS), moments, strict=True):
        time.sleep(max(begin + moment - time.monotonic(), 0))
        if racer.poll() is not None:
            continue
        whom = rng.choice(["program", "worker", "both"])
        workers = [] if whom == "program" else offspring(racer)
        for pid in workers:
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(pid) == pid:
                    os.kill(pid, signal.SIGKILL)
                    tally["workers killed"] += 1
        if whom != "worker":
            racer.kill()
            killed.add(racer)
    for racer in racers:
        racer.communicate(timeout=300)
        assert racer.returncode == 0 or (racer in killed and racer.returncode == -signal.SIGKILL)
        tally["programs killed" if racer.returncode else "right results"] += 1
    tally["seconds"] = time.monotonic() - begin
    deadline = time.monotonic() + 70
    while any(map(offspring, racers)):
        assert time.monotonic() < deadline, "a worker or a compiler was left running"
        time.sleep(0.05)
    for entry in Path(folder, "cache").glob("*.entry"):
        assert cache.load(str(entry.parent), entry.stem), f"{entry} is damaged"
    latecomer = start(folder)
    assert latecomer.communicate()[0].strip() == b"0", "a later process had to compile"
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--first", type=int, default=0, help="the first round's number and seed")
    options, total, duration = parser.parse_args(), Counter[str](), 5.0
    for number in range(options.first, options.first + options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            tally = one_round(random.Random(number), folder, duration)
        duration = tally.pop("seconds")
        total += tally
        print(f"round {number}: {duration:.1f} s, {dict(tally)}", flush=True)
    print(f"{options.rounds} rounds passed: {dict(total)}")


if __name__ == "__main__":
    print(race()) if sys.argv[1:] == ["--child"] else main()
