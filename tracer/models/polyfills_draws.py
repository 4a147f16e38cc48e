"""These functions restate random draws in plain Python, for the tracer and the recorder to follow.

A draw with a location or a scale is a standard one that is then moved and stretched. That takes
the same bits from the generator, and gives the parameters their gradients. A draw of items is one
of their places, and then plain indexing.
"""

import math
from collections.abc import Callable, MutableSequence, Sequence
from random import Random
from typing import Any

import numpy as np
from numpy.random import Generator

Shape = tuple[int, ...] | None


def normal(rng: Generator, size: Shape, loc: Any = 0.0, scale: Any = 1.0) -> object:
    return _like_a_draw(loc + _scaled(rng.standard_normal, size, scale), size)


def laplace(rng: Generator, size: Shape, loc: Any = 0.0, scale: Any = 1.0) -> object:
    return _like_a_draw(loc + _scaled(rng.laplace, size, scale), size)


def logistic(rng: Generator, size: Shape, loc: Any = 0.0, scale: Any = 1.0) -> object:
    return _like_a_draw(loc + _scaled(rng.logistic, size, scale), size)


def gumbel(rng: Generator, size: Shape, loc: Any = 0.0, scale: Any = 1.0) -> object:
    return _like_a_draw(loc + _scaled(rng.gumbel, size, scale), size)


def lognormal(rng: Generator, size: Shape, mean: Any = 0.0, sigma: Any = 1.0) -> object:
    return _like_a_draw(np.exp(mean + _scaled(rng.standard_normal, size, sigma)), size)


def exponential(rng: Generator, size: Shape, scale: Any = 1.0) -> object:
    return _like_a_draw(_scaled(rng.standard_exponential, size, scale), size)


def rayleigh(rng: Generator, size: Shape, scale: Any = 1.0) -> object:
    return _like_a_draw(_scaled(rng.rayleigh, size, scale), size)


def gamma(rng: Generator, size: Shape, shape: Any, scale: Any = 1.0) -> object:
    return _like_a_draw(_scaled(rng.standard_gamma, size, scale, shape), size)


def uniform(rng: Generator, size: Shape, low: Any = 0.0, high: Any = 1.0) -> object:
    width = np.subtract(high, low, dtype=float)
    if not np.all(np.isfinite(width)) or (isinstance(rng, Generator) and np.any(width < 0)):
        raise ValueError
    return _like_a_draw(low + width * np.asarray(rng.random(size)), size)


def _scaled(standard: Callable[..., Any], size: Shape, scale: Any, *others: Any) -> Any:
    if np.any(np.signbit(scale) & ~np.isnan(scale)):
        raise ValueError
    return scale * np.asarray(standard(*others, size=size))


def _like_a_draw(value: Any, size: Shape) -> object:
    return float(value) if size is None else np.asarray(value)


def _gamma_in_python(rng: Random, alpha: float, beta: float) -> float:
    if beta <= 0:
        raise ValueError
    return rng.gammavariate(alpha, 1.0) * beta


_OF_NUMPY = (normal, laplace, logistic, gumbel, lognormal, exponential, rayleigh, gamma, uniform)
RESCALED: dict[str, Callable[..., object]] = {each.__name__: each for each in _OF_NUMPY}
RESCALED_IN_PYTHON: dict[str, Callable[..., object]] = {
    "uniform": lambda rng, a, b: a + (b - a) * rng.random(),
    "gauss": lambda rng, mu, sigma: mu + rng.gauss(0.0, 1.0) * sigma,
    "normalvariate": lambda rng, mu, sigma: mu + rng.normalvariate(0.0, 1.0) * sigma,
    "lognormvariate": lambda rng, mu, sigma: math.exp(rng.normalvariate(mu, sigma)),
    "expovariate": lambda rng, rate: rng.expovariate(1.0) / rate,
    "gammavariate": _gamma_in_python,
}


def taken(items: Any, places: Any) -> object:
    return np.take(items, places, axis=0)


def picked(items: Sequence[object], places: Any) -> object:
    return [items[place] for place in places] if np.ndim(places) else items[places]


def as_ints(numbers: Any) -> object:
    return [int(number) for number in numbers] if np.ndim(numbers) else int(numbers)


def reorder_array(items: Any, order: Any) -> None:
    items[...] = items[order]


def reorder_list(items: MutableSequence[object], order: Any) -> None:
    before = items[:]
    for place in range(len(before)):
        items[place] = before[order[place]]


def choice(rng: Generator, a: Any, *args: Any, **kwargs: Any) -> object:
    return taken(a, rng.choice(len(a), *args, **kwargs))


def permutation(rng: Generator, x: Any, axis: int = 0) -> object:
    return taken(x, rng.permutation(len(x)))


def shuffle(rng: Generator, x: Any, axis: int = 0) -> None:
    (reorder_list if type(x) is list else reorder_array)(x, rng.permutation(len(x)))


# These are for the recorder. A trace makes the draw in the user's frame, which an error then has.
OF_ITEMS: dict[str, Callable[..., object]] = {f.__name__: f for f in (choice, permutation, shuffle)}
