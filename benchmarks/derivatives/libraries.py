"""Measures gradients through SciPy's filters, splines and distances, in calls of the plain value.

python benchmarks/derivatives/libraries.py [PATTERN]

The gradient is that of the squared error of one SciPy call, and the value is that call alone. Their
processor times are the medians of runs that take turns. pijit gets one thread, as SciPy's calls use
no more. The target is at most 3.
"""

import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from racing import Case
from scipy import interpolate, ndimage, signal
from scipy.spatial import distance

import pijit

TURNS = 9
RANDOM = np.random.default_rng(0)


def images() -> Iterator[Case]:
    image, kernel = RANDOM.random((512, 512)), RANDOM.random((5, 5))
    places = np.mgrid[:512, :512] + RANDOM.normal(size=(2, 512, 512))
    yield Case("gaussian_filter", lambda x: ndimage.gaussian_filter(x, 2.0), (image,))
    yield Case("gaussian_filter, sigma", lambda s: ndimage.gaussian_filter(image, s), (2.0,))
    yield Case("uniform_filter", lambda x: ndimage.uniform_filter(x, 7), (image,))
    yield Case("sobel", lambda x: ndimage.sobel(x), (image,))
    yield Case("laplace", lambda x: ndimage.laplace(x), (image,))
    yield Case("convolve, both", lambda x, k: ndimage.convolve(x, k), (image, kernel))
    yield Case("shift, both", lambda x, by: ndimage.shift(x, by), (image, np.array([0.3, 1.6])))
    yield Case("zoom", lambda x: ndimage.zoom(x, 1.5), (image,))
    yield Case("rotate, both", lambda x, by: ndimage.rotate(x, by, reshape=False), (image, 20.0))
    yield Case(
        "map_coordinates, both", lambda x, at: ndimage.map_coordinates(x, at), (image, places)
    )
    yield Case(
        "map_coordinates, linear", lambda at: ndimage.map_coordinates(image, at, order=1), (places,)
    )
    yield Case("fftconvolve, both", lambda x, k: signal.fftconvolve(x, k), (image, image[:31, :31]))


def signals() -> Iterator[Case]:
    samples, (b, a) = RANDOM.normal(size=300_000), signal.butter(4, 0.2)
    sos = signal.butter(8, 0.2, output="sos")
    yield Case("lfilter", lambda x: signal.lfilter(b, a, x), (samples,))
    yield Case("lfilter, all", lambda b, a, x: signal.lfilter(b, a, x), (b, a, samples))
    yield Case("filtfilt", lambda x: signal.filtfilt(b, a, x), (samples,))
    yield Case("sosfilt", lambda x: signal.sosfilt(sos, x), (samples,))
    yield Case("sosfilt, sections", lambda sos: signal.sosfilt(sos, samples), (sos,))
    yield Case("sosfiltfilt", lambda x: signal.sosfiltfilt(sos, x), (samples,))


def distances() -> Iterator[Case]:
    for count, features in ((1000, 3), (400, 64)):
        x, y = RANDOM.normal(size=(2, count, features))
        yield Case(f"cdist, {features} features", lambda x, y: distance.cdist(x, y), (x, y))
        yield Case(f"pdist, {features} features", lambda x: distance.pdist(x), (x,))


def splines() -> Iterator[Case]:
    x, y, at = np.linspace(0, 1, 1000), RANDOM.normal(size=1000), RANDOM.random(100_000)
    long = np.linspace(0, 1, len(at))  # so that making the spline takes most of the time
    for kind in ("interp1d", "CubicSpline", "PchipInterpolator", "make_interp_spline"):
        make = getattr(interpolate, kind)
        yield Case(kind, lambda y, at, make=make: make(x, y)(at), (y, at))
        yield Case(f"{kind}, long", lambda y, make=make: make(long, y)(x), (at,))
    curve = interpolate.CubicSpline(x, y)
    yield Case("CubicSpline, made before", lambda at: curve(at), (at,))
    yield Case("CubicSpline, sorted points", lambda at: curve(at), (np.sort(at),))
    axis, table, points = np.linspace(0, 1, 100), RANDOM.random((100, 100)), at.reshape(-1, 2)
    yield Case(
        "RegularGridInterpolator",
        lambda z, at: interpolate.RegularGridInterpolator((axis, axis), z)(at),
        (table, points),
    )
    yield Case(
        "RectBivariateSpline",
        lambda z, at: interpolate.RectBivariateSpline(axis, axis, z).ev(at[:, 0], at[:, 1]),
        (table, points),
    )
    yield Case(
        "RectBivariateSpline, a grid",
        lambda z, at: interpolate.RectBivariateSpline(axis, axis, z)(at, at),
        (table, np.sort(at[:400])),
    )


GROUPS = [images, signals, splines, distances]


def seconds(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def measured(case: Case) -> tuple[float, float]:
    """Return the seconds of SciPy's call and of the gradient in all the case's arguments."""
    function = case.function
    target = RANDOM.random(np.shape(function(*case.args)))
    gradient = pijit.grad(
        lambda *args: np.sum((function(*args) - target) ** 2),
        tuple(range(len(case.args))),
        wait=True,
        fullgraph=True,
    )
    turns = [[seconds(each, case.args) for each in (function, gradient)] for _ in range(TURNS)]
    assert pijit.stats(gradient).native_calls == TURNS
    plain, differentiated = map(statistics.median, zip(*turns, strict=True))
    return plain, differentiated


def main() -> None:
    os.environ["PIJIT_NUM_THREADS"] = "1"
    print(f"{'ms':28} {'value':>8} {'gradient':>8} {'ratio':>6}")
    for case in (case for group in GROUPS for case in group()):
        if re.search("".join(sys.argv[1:2]), case.name):
            plain, gradient = measured(case)
            print(
                f"{case.name:28} {1e3 * plain:8.2f} {1e3 * gradient:8.2f} {gradient / plain:6.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
