"""Times functions that spend their time in searches, sorts, FFTs, sparse products and masks.

    python benchmarks/library_calls.py [PATTERN]

Each time is the best of calls that take turns with the plain function's.
"""

import re
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

import pijit

Array = np.ndarray
ROUNDS, CALLS = 5, 3


def radial_profile(radius: Array, data: Array) -> Array:
    return np.histogram(radius, 1000, weights=data)[0] / np.histogram(radius, 1000)[0]


def uneven_bins(x: Array, edges: Array) -> Array:
    return np.histogram(x, edges)[0]


def lookups(points: Array, knots: Array, values: Array) -> float:
    total = 0.0
    for point in points:
        total += np.interp(point, knots, values)
    return total


def medians(rows: Array) -> float:
    total = 0.0
    for row in rows:
        total += np.median(row)
    return total


def spectral_steps(u: Array) -> Array:
    damping = np.exp(-1e-3 * np.arange(len(u) // 2 + 1))
    for _ in range(1000):
        u = np.fft.irfft(np.fft.rfft(u - 1e-3 * u * u) * damping, len(u))
    return u


def blurred(image: Array) -> Array:
    return np.fft.irfft2(np.fft.rfft2(image) * 0.99, image.shape)


def power_steps(matrix: Any, x: Array) -> Array:
    for _ in range(10):
        x = matrix @ x * 0.2
    return x


def escape_under_a_mask(c: Array) -> Array:
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for step in range(60):
        is_near = abs(z) < 2
        counts[is_near] = step
        z[is_near] = z[is_near] ** 2 + c[is_near]
    return counts


def escape_by_shrinking(c: Array) -> Array:
    z, places, counts = np.zeros_like(c), np.arange(len(c)), np.zeros(len(c), int)
    for step in range(60):
        z = z * z + c
        is_near = abs(z) < 2
        counts[places[~is_near]] = step
        z, c, places = z[is_near], c[is_near], places[is_near]
    return counts


def cases() -> Iterator[tuple[str, Callable[..., Any], tuple[Any, ...]]]:
    numbers = np.random.default_rng(0)
    many, knots = numbers.random((2, 400_000)), np.sort(numbers.random(1000))
    plane = np.linspace(-2, 0.5, 250) + 1j * np.linspace(-1.25, 1.25, 250)[:, None]
    matrix = sparse.random_array((20_000, 20_000), density=5e-4, format="csr", rng=numbers)
    yield "two histograms", radial_profile, tuple(many)
    yield "a histogram with uneven bins", uneven_bins, (many[0], np.linspace(0, 1, 200) ** 2)
    yield "searchsorted", np.searchsorted, (knots, many[0])
    yield "interp", np.interp, (many[0], knots, np.sin(knots))
    yield "interp of one point, in a loop", lookups, (many[0, :10_000], knots, np.sin(knots))
    yield "medians of nine, in a loop", medians, (numbers.random((2000, 9)),)
    yield "a long sort", np.sort, (many[0],)
    yield "FFTs of 128 points, in a loop", spectral_steps, (numbers.random(128),)
    yield "FFTs of an image", blurred, (numbers.random((512, 512)),)
    yield "one FFT of 65,536 points", np.fft.rfft, (numbers.random(2**16),)
    yield "CSR products", power_steps, (matrix, numbers.random(20_000))
    yield "a fractal under a mask", escape_under_a_mask, (plane,)
    yield "a fractal whose arrays shrink", escape_by_shrinking, (plane.ravel(),)


def compare(name: str, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    jitted = pijit.jit(lambda *given: function(*given), wait=True, fullgraph=True)
    np.testing.assert_allclose(jitted(*args), function(*args), rtol=1e-9, atol=1e-9)
    calls = (lambda: function(*args), lambda: jitted(*args))
    rounds = [[min(timeit.repeat(x, repeat=CALLS, number=1)) for x in calls] for _ in range(ROUNDS)]
    plain, own = map(min, zip(*rounds, strict=True))
    print(f"{name:32}{1e3 * plain:10.2f}{1e3 * own:10.2f}{plain / own:8.1f}", flush=True)


def main() -> None:
    print(f"{'ms':32}{'plain':>10}{'pijit':>10}{'ratio':>8}")
    for case in cases():
        if re.search("".join(sys.argv[1:]), case[0]):
            compare(*case)


if __name__ == "__main__":
    main()
