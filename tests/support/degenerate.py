"""Judging derivatives at points where values coincide, against extrapolated differences."""

import functools

import numpy as np
from oracle import assert_close, central_difference, differences

import pijit

STEP = 2e-3


def _extrapolated(estimate, step):
    """Combine two central differences into one whose error is of the fourth order in the step."""
    return (4 * estimate(step / 2) - estimate(step)) / 3


def fine_differences(function, x, step=STEP):
    """The dense derivative, with the result's axes first."""
    return _extrapolated(functools.partial(differences, function, x), step)


def curvature_along(function, x, direction, step=STEP):
    """The Hessian times a direction."""

    def gradient(distance):
        return fine_differences(function, x + distance * direction, step / np.pi)

    return _extrapolated(functools.partial(central_difference, gradient), step)


def direction_for(x):
    return np.random.default_rng(x.size).uniform(-1, 1, x.shape)


def unless_refused(compute, *args):
    """What it gives, or None if it raises `GradientError`."""
    try:
        return compute(*args)
    except pijit.GradientError:
        return None


def by_tensors(function, x):
    tensor = pijit.Tensor(x, requires_grad=True)
    function(tensor).backward()
    return tensor.grad


def products_with_the_hessian(function, direction, **options):
    """Functions of the point: by reverse mode twice, forward on reverse, and reverse on forward."""
    gradient = pijit.grad(function, **options)
    return [
        pijit.grad(lambda x: np.sum(gradient(x) * direction), **options),
        pijit.jit(lambda x: pijit.jvp(gradient, [x], [direction])[1], **options),
        pijit.grad(lambda x: pijit.jvp(function, [x], [direction])[1], **options),
    ]


def assert_close_unless_none(found, expected, tolerance):
    if found is not None:
        assert_close(found, expected, tolerance)
