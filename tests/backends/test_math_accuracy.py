"""The accuracy of the native elementary functions and sums, against wider arithmetic."""

import functools
import math

import numpy as np
import pytest
from oracle import assert_same, call_compiled, strictly
from seeds import IS_LONG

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


# As blocks.h promises.
IN_BLOCKS = dict.fromkeys("sin cos exp2 log2 log10 cbrt power".split(), 1) | dict.fromkeys(
    "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh expm1 log1p arctan2 hypot".split(),
    4,
)
UFUNCS = [getattr(np, name) for name in IN_BLOCKS]


def each_ufunc(x, y):
    return [ufunc(x) if ufunc.nin == 1 else ufunc(x, y) for ufunc in UFUNCS]


def pairs_of_arguments(dtype):
    """Return all pairs of some special values and then a sample, and how many the first are."""
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    sizes = [0, limits.smallest_subnormal, 1, 2, 3, 4, 8, 27, 1000, limits.max, np.inf, np.nan]
    special = np.reshape(np.meshgrid(*[[*sizes, *np.negative(sizes)]] * 2), (2, -1))
    right_angles = np.append(range(1, 99), random.integers(10**9, size=99)) * math.pi / 2
    near_edges = neighbours([*right_angles, 1, -1], dtype, 9)
    x = np.append(sample(dtype)[:: 1 if IS_LONG else 97], near_edges)
    y = np.where(random.random(len(x)) < 0.5, random.permutation(x), random.normal(0, 50, len(x)))
    return np.hstack([special, [x, y]]).astype(dtype), special.shape[1]


@pytest.mark.usefixtures("without_libmvec")
def test_functions_of_blocks(dtype):
    arguments, count = pairs_of_arguments(dtype)
    results = call_compiled(strictly(pijit.jit, each_ufunc, "c"), "c", *arguments)
    for name, found, exact in zip(IN_BLOCKS, results, each_ufunc(*wider(arguments)), strict=True):
        worst = ulps_off(found, exact).max()
        print(f"{name} {dtype.__name__}: {worst:.3f} ULP")
        assert worst <= IN_BLOCKS[name], name
        found, exact = found[:count], exact[:count]
        rounded = exact.astype(dtype)
        is_whole = (rounded == exact.round()) & (abs(rounded) < 1e6)
        is_plain = is_whole | np.isin(abs(rounded) / dtype(np.pi), [0.25, 0.5, 1])
        assert_same(found[is_plain], rounded[is_plain], ulps=0, signed_zeros=True)


@pytest.mark.usefixtures("without_libmvec")
def test_error_functions_of_blocks(dtype):
    def errors(x):
        found = np.empty((2, len(x)))
        for n in range(len(x)):
            found[0, n], found[1, n] = math.erf(x[n]), math.erfc(x[n])
        return found

    x = np.append(np.linspace(-7, 28, 9001), [0.0, -0.0, 1e-30, np.inf, -np.inf, np.nan])
    jitted, x = strictly(pijit.jit, errors, "c"), x.astype(dtype)
    assert_same(call_compiled(jitted, "c", x), errors(x), ulps=4, signed_zeros=True)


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
