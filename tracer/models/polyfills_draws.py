"""These functions restate random draws, so that a gradient can follow their parameters."""

from typing import Any

import numpy as np
from numpy.random import Generator

Shape = tuple[int, ...] | None


def normal(rng: Generator, size: Shape, loc: float = 0.0, scale: float = 1.0) -> object:
    if np.any(scale < 0):
        raise ValueError
    return _like_a_draw(loc + scale * np.asarray(rng.standard_normal(size)), size)


def uniform(rng: Generator, size: Shape, low: float = 0.0, high: float = 1.0) -> object:
    if not np.all(np.isfinite(high - low) & (high >= low)):
        raise ValueError
    return _like_a_draw(low + (high - low) * np.asarray(rng.random(size)), size)


def exponential(rng: Generator, size: Shape, scale: float = 1.0) -> object:
    if np.any(scale < 0):
        raise ValueError
    return _like_a_draw(scale * np.asarray(rng.standard_exponential(size)), size)


def _like_a_draw(value: Any, size: Shape) -> object:
    if size is not None and np.shape(value) != size:
        raise ValueError
    return float(value) if size is None else np.asarray(value)


def choice(rng: Generator, a: Any, **options: Any) -> object:
    return np.asarray(a)[rng.choice(len(a), **options)]


def permutation(rng: Generator, x: Any) -> object:
    return np.asarray(x)[rng.permutation(len(x))]


def shuffle(rng: Generator, x: Any) -> None:
    x[...] = permutation(rng, x)
