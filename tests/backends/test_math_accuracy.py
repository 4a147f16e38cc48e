"""The accuracy of the native exp, log, tanh and sums, against wider arithmetic."""

import functools
import math

import numpy as np
import pytest
from oracle import assert_same, call_compiled, strictly

import pijit

POINTS = 400_000
MOST_ULPS = {"exp": 1.5, "log": 1.5, "tanh": 4}  # as transcendental.h promises

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]


def wider(array):
    if array.dtype == np.float32:
        return array.astype(np.float64)
    if np.finfo(np.longdouble).eps >= np.finfo(np.float64).eps:
        pytest.skip("long double is no wider than double here")
    return array.astype(np.longdouble)


@functools.cache
def native(name):
    ufunc = getattr(np, name)
    jitted = strictly(pijit.jit, lambda x: ufunc(x), "c")
    return functools.partial(call_compiled, jitted, "c")


def neighbours(centres, dtype, reach=40):
    """The floats on either side of each centre."""
    integer = np.dtype(f"i{np.dtype(dtype).itemsize}")
    bits = np.asarray(centres, dtype).view(integer)
    around = (bits[:, None] + np.arange(-reach, reach + 1, dtype=integer)).view(dtype).ravel()
    return around[np.isfinite(around)]


def edges(dtype):
    """Where a result overflows, turns subnormal or vanishes, or a reduction changes its step."""
    limits = np.finfo(dtype)
    extremes = [float(each) for each in (limits.max, limits.tiny, limits.smallest_subnormal)]
    logs = [*np.log(extremes), math.log(extremes[-1]) - math.log(2)]
    sizes = [*extremes, 0, 1, 0.5**0.5, 2**0.5, 10, 20, *np.arange(1, 120) * math.log(2) / 4]
    return neighbours([*logs, *sizes, *np.negative(sizes)], dtype)


def sample(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    reach = -math.log(limits.smallest_subnormal)
    any_bits = np.frombuffer(random.bytes(POINTS * limits.bits // 8), dtype)
    ranges = [random.uniform(-size, size, POINTS).astype(dtype) for size in (0.5, 2, 20, reach)]
    return np.concatenate([any_bits[np.isfinite(any_bits)], *ranges, edges(dtype)])


def ulps_off(found, exact):
    """Where the rounded result is not finite, `found` must be just that."""
    rounded = exact.astype(found.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    limits = np.finfo(found.dtype)
    _, exponent = np.frexp(np.maximum(abs(exact[finite]), limits.tiny))
    return np.ldexp(abs(found[finite] - exact[finite]), limits.nmant + 1 - exponent)


@pytest.mark.parametrize("name", MOST_ULPS)
def test_error_in_ulps(name, dtype):
    x = sample(dtype)
    worst = ulps_off(native(name)(x), getattr(np, name)(wider(x))).max()
    print(f"{name} {dtype.__name__}: {worst:.3f} ULP")
    assert worst <= MOST_ULPS[name]


@pytest.mark.parametrize("name", MOST_ULPS)
def test_special_values(name, dtype):
    limits = np.finfo(dtype)
    sizes = [0.0, limits.smallest_subnormal, limits.tiny, 1, 1e4, limits.max, np.inf, np.nan]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    expected = getattr(np, name)(x)
    exact = ~np.isfinite(expected) | np.isin(abs(expected), [0, 1, limits.smallest_subnormal])
    in_vectors = native(name)(np.tile(x, 9))[: len(x)]
    one_by_one = np.array([native(name)(number) for number in x])
    for found in (in_vectors, one_by_one):
        assert_same(found, expected, ulps=4)
        assert_same(found[exact], expected[exact], ulps=0, signed_zeros=True)


SUMS = {
    "whole": lambda x: x.sum(),
    "fused": lambda x: (x * 2).sum(),
    "strided": lambda x: x[::3].sum(),
    "mean": lambda x: x.mean(),
    "long_rows": lambda x: x.reshape(3, -1).sum(1),
    "short_rows": lambda x: x.reshape(-1, 3).sum(),
    "columns": lambda x: x.reshape(-1, 3).sum(0),
    "transposed": lambda x: x.reshape(3, -1).T.sum(0),
    "column_vector": lambda x: x[:, None].sum(0),
    "two_axes": lambda x: (x.reshape(-1, 3) * np.ones(3, x.dtype)).sum(),
    "masked": lambda x: x[x > 0].sum(),
}


@pytest.mark.parametrize("form", SUMS)
def test_long_sums_are_as_accurate_as_numpys(form, dtype):
    function, count = SUMS[form], 6_000_000
    jitted = strictly(pijit.jit, function, "c")
    # Equal terms round the same way each time, which is the worst case for a running total.
    for x in (np.random.default_rng(0).random(count, dtype), np.full(count, 0.1, dtype)):
        exact = np.atleast_1d(function(wider(x)))
        own, numpys = (
            ulps_off(np.atleast_1d(total), exact).max()
            for total in (call_compiled(jitted, "c", x), function(x))
        )
        print(f"{form} {dtype.__name__}: {own:.1f} ULP, and NumPy {numpys:.1f}")
        # Either may be lucky by a few roundings.
        assert own <= 2 * numpys + 4
