"""Plain NumPy and finite differences as the judges of values and gradients."""

import numpy as np

import pijit

BACKENDS = ("numpy", "c")
STEP = 1e-6


def strictly(transform, function, backend, *args):
    """`function` under `jit` or `grad`, captured whole and compiled before it runs."""
    return transform(function, *args, wait=True, fullgraph=True, backend=backend)


def captured(function):
    """`function` under `jit`, captured whole and left on the NumPy back end."""
    return pijit.jit(function, backend="numpy", fullgraph=True)


def call_compiled(function, backend, *args):
    """Call it, and check that machine code gave the result unless the back end is NumPy."""
    before = pijit.stats(function).native_calls
    result = function(*args)
    stats = pijit.stats(function)
    assert stats.graphs and not stats.breaks, stats
    assert stats.native_calls - before == (backend != "numpy"), stats
    return result


def assert_same(actual, expected, *, ulps=16, scale=0.0, signed_zeros=False):
    """Equal in type, dtype, shape and value.

    Floats may differ by `ulps` roundings of their own size plus `scale`, the size of the terms
    that may have cancelled in them.
    """
    assert type(actual) is type(expected), f"{type(actual)} is not {type(expected)}"
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, ulps=ulps, scale=scale, signed_zeros=signed_zeros)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
    )
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
        return
    limits = np.finfo(expected.dtype)
    slack = ulps * float(limits.eps)
    floor = slack * (scale + float(limits.tiny))
    np.testing.assert_allclose(actual, expected, rtol=slack, atol=floor)
    if signed_zeros and expected.dtype.kind == "f":
        zeros = expected == 0
        assert np.array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros])), (
            "a zero has the wrong sign"
        )


def assert_close(
    actual, expected, tolerance=1e-7, *, scale=lambda top: max(1, top), is_relative=False, same=()
):
    """Each element may be off by `tolerance` times `scale` of the largest expected magnitude.

    If it `is_relative`, the element's own magnitude is added to that scale. Lists and tuples are
    compared item by item. Each function in `same`, such as `np.shape`, must give the same for both.
    """
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance, scale=scale, is_relative=is_relative, same=same)
        return
    for aspect in same:
        assert aspect(actual) == aspect(expected), f"{aspect(actual)} is not {aspect(expected)}"
    allowed = tolerance * scale(np.max(np.abs(expected), initial=0))
    np.testing.assert_allclose(actual, expected, rtol=tolerance * is_relative, atol=allowed)


def central_difference(function, step=STEP):
    """The slope at 0 of a function of one number."""
    return (function(step) - function(-step)) / (2 * step)


def differences(function, x, step=STEP):
    """The dense derivative by the array `x`, with the result's axes first."""
    units = np.eye(x.size).reshape(x.size, *x.shape)
    columns = [central_difference(lambda h, u=unit: function(x + h * u), step) for unit in units]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


def slope_along(function, args, position, direction, step=STEP):
    """The central difference of `function` as one argument moves along `direction`."""

    def moved(distance):
        point = args[position] + distance * direction
        if isinstance(args[position], np.ndarray):
            point = np.asarray(point)
        else:
            point = type(args[position])(point)
        return function(*args[:position], point, *args[position + 1 :])

    return central_difference(moved, step)


def assert_gradients(function, args, gradients, *, tolerance=1e-6, step=STEP):
    """`gradients` are those of a scalar `function` by its first, float64, arguments."""
    random = np.random.default_rng(0)
    rounding = 100 * np.finfo(float).eps * abs(function(*args)) / step
    for position, gradient in enumerate(gradients):
        assert np.shape(gradient) == np.shape(args[position]), f"argument {position}"
        assert np.result_type(gradient) == np.float64, f"argument {position}"
        for _ in range(2):
            direction = random.uniform(-1, 1, np.shape(gradient))
            terms = gradient * direction
            expected = slope_along(function, args, position, direction, step)
            allowed = tolerance * (1 + np.linalg.norm(terms)) + rounding
            assert abs(terms.sum() - expected) <= allowed, (
                f"argument {position}: slope {terms.sum()}, but differences give {expected}"
            )


def scalar_of(*results):
    """A smooth number in which every element of every result counts differently."""
    total = 0.0
    for result in results:
        flat = np.ravel(result)
        total = total + np.sum(np.sin(flat + 0.3) * np.cos(np.arange(flat.size) * 0.37))
    return total
