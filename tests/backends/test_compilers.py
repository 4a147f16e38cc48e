"""What C leaves to the compiler must come out as in NumPy, with GCC and with Clang."""

import warnings

import numpy as np
import pytest
from oracle import assert_same, call_compiled, strictly
from systems import IS_ARM

import pijit

INTEGERS = ("i1", "u1", "i2", "u2", "i4", "i8", "u8")
NEAR = [-1.5, -300.0, 70000.0, -2e9, 3e9]
FAR = [5e9, -3e9, 1e19, 2e19, -1e19, np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.usefixtures("each_compiler")


def one_by_one(function, args):
    """On Arm, NumPy's cast depends on the element's place. Native code casts as it does alone."""
    results = (function(*(each[n : n + 1] for each in args)) for n in range(len(args[0])))
    return map(np.concatenate, zip(*results, strict=True))


def test_floats_beyond_an_integer_type_are_cast_as_in_numpy():
    def casts(x, y, near):
        constant = np.where(x < 0, np.nan, 1e30)
        wide = [each.astype(kind) for each in (x, y, constant) for kind in INTEGERS]
        return *wide, near.astype("u4")  # further out, NumPy's own depends on the element's place

    x = np.tile(NEAR + FAR, 5)
    args = x, x.astype("f4"), np.tile(NEAR, 13)
    with np.errstate(invalid="ignore"):
        found = call_compiled(strictly(pijit.jit, casts, "c"), "c", *args)
        expected = one_by_one(casts, args) if IS_ARM else casts(*args)
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)


def test_logarithms_warn_only_where_numpy_does():
    def logs(x, y, out):
        for n in range(len(x)):
            out[n] += np.log(x[n] + out[n - 1] ** 2)
        return np.log(x), np.log(y)

    def warned(function, *args):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(*args, np.zeros(37))
        return {str(each.message).split()[0] for each in caught}

    jitted, x = strictly(pijit.jit, logs, "c"), np.linspace(0.5, 3, 37)
    call_compiled(jitted, "c", x, x.astype("f4"), np.zeros(37))
    for special in (1.0, 0.0, -1.0, np.inf, np.nan):
        x[20] = special
        assert warned(jitted, x, x.astype("f4")) == warned(logs, x, x.astype("f4"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_extremes_keep_nan_and_the_sign_of_zero(dtype):
    def extremes(x):
        return x.max(axis=1), x.min(axis=1)

    x = np.random.default_rng(0).normal(size=(9, 77)).astype(dtype)
    x[1], x[2], x[3], x[4] = -abs(x[1]), abs(x[2]), -0.0, -np.inf
    x[5, 3], x[6, 76], x[7, 40], x[8, 9] = np.nan, -np.nan, np.inf, -np.nan
    found = call_compiled(strictly(pijit.jit, extremes, "c"), "c", x)
    assert_same(found, extremes(x), ulps=0, signed_zeros=True)


@pytest.mark.parametrize("length", [8, 128, 1001])
def test_values_and_totals_pass_the_calls_that_cut_a_loop(length, without_libmvec):
    def mixed(x, scale):
        half, is_large = x / 2, x > 1
        x += np.sin(np.cos(half) * np.cos(scale))
        y = np.where(is_large, np.arctan2(half, x), half) ** scale
        return (half * y).sum(), np.where(is_large, y, -y).max(), y

    jitted, x = strictly(pijit.jit, mixed, "c"), np.linspace(0.1, 3, length)
    call_compiled(jitted, "c", x.copy(), 1.7)
    own = x.copy()
    assert_same((jitted(own, 1.7), own), (mixed(x, 1.7), x), scale=1)
