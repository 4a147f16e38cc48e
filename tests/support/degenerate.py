"""Judging derivatives at points where values coincide, against extrapolated differences."""

import numpy as np

import pijit

STEP = 2e-3


def along(function, x, direction, step=STEP):
    """The derivative along a direction. Its error is of the fourth order in the step."""

    def central(h):
        return (function(x + h * direction) - function(x - h * direction)) / (2 * h)

    return (4 * central(step / 2) - central(step)) / 3


def differences(function, x, step=STEP):
    """The dense derivative, with the result's axes first."""
    units = np.eye(x.size).reshape(x.size, *x.shape)
    columns = [along(function, x, unit, step) for unit in units]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


def curvature_along(function, x, direction, step=STEP):
    """The Hessian times a direction."""
    return along(lambda y: differences(function, y, step / np.pi), x, direction, step)


def assert_close(found, expected, tolerance=1e-7):
    allowed = tolerance * max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=allowed)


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
