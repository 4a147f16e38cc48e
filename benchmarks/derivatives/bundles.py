"""Times the Jacobian blocks of a bundle adjustment beside derivatives written by hand in C.

python benchmarks/derivatives/bundles.py [OBSERVATIONS ...]

The C is compiled with `-O3 -march=native -fopenmp`, and runs on one thread and on all.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from racing import timed

import pijit


def reprojection(camera: Any, point: Any, weight: Any, seen: Any) -> Any:
    turn, offset = camera[:3], point - camera[3:6]
    angle = np.sqrt(turn @ turn)
    axis, cosine = turn / angle, np.cos(angle)
    y = offset * cosine + np.cross(axis, offset) * np.sin(angle)
    y = y + axis * (axis @ offset) * (1 - cosine)
    flat = y[:2] / y[2]
    square = flat @ flat
    stretch = 1 + camera[9] * square + camera[10] * square**2
    return weight * (flat * stretch * camera[6] + camera[7:9] - seen)


@pijit.jit(wait=True, fullgraph=True)
def blocks(cameras: Any, points: Any, weights: Any, seen: Any, pairs: Any) -> Any:
    def block(weight: Any, place: Any, pair: Any) -> Any:
        derivatives = pijit.jacobian(reprojection, (0, 1, 2))
        return derivatives(cameras[pair[0]], points[pair[1]], weight, place)

    return pijit.vmap(block)(weights, seen, pairs)


def by_hand(library: ctypes.CDLL, threads: int, *arrays: Any) -> Any:
    count = len(arrays[-1])
    found = np.empty((count, 2, 11)), np.empty((count, 2, 3)), np.empty((count, 2))
    library.blocks(ctypes.c_int64(count), threads, *(x.ctypes for x in (*arrays, *found)))
    return found


def scene(count: int) -> tuple[Any, ...]:
    random = np.random.default_rng(0)
    cameras = random.normal(size=(50, 11)) * 0.2 + np.eye(11)[6]
    points = random.normal(size=(count // 4, 3)) + np.array([0, 0, 10])
    pairs = np.c_[random.integers(50, size=count), np.arange(count) // 4]
    return cameras, points, random.random(count), random.normal(size=(count, 2)), pairs


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "bundles.so")
        flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", built, "-lm"], check=True)
        library = ctypes.CDLL(str(built))
    print(f"{'observations':>12} {'pijit ms':>9} {'C ms':>9} {'C, threads':>10} {'ratio':>6}")
    for count in map(int, sys.argv[1:] or [32_000, 320_000]):
        arrays = scene(count)
        for own, expected in zip(blocks(*arrays), by_hand(library, 1, *arrays), strict=True):
            np.testing.assert_allclose(own, expected, atol=1e-9)
        own = timed(partial(blocks, *arrays))
        peers = [timed(partial(by_hand, library, n, *arrays)) for n in (1, os.cpu_count() or 1)]
        figures = f"{1e3 * own:9.2f} {1e3 * peers[0]:9.2f} {1e3 * peers[1]:10.2f}"
        print(f"{count:12} {figures} {min(peers) / own:6.2f}")


if __name__ == "__main__":
    main()
