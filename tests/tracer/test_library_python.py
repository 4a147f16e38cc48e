"""Functions of NumPy and the standard library that are traced as Python, against the real ones."""

import collections
import decimal
import functools
import math
import sys
from decimal import Decimal

import numpy as np
import pytest
from behaviour import as_plain, assert_whole, vector
from exactness import cases, check_case, exactly
from expressions import function_of, inputs
from oracle import assert_gradients, assert_same, scalar_of, strictly

import pijit

SMOOTH = cases("""
np.logspace(p, 2, 5), np.polyder(v), np.vander(v), np.unwrap(9 * v), np.nancumsum(A),
    np.hanning(5)
np.apply_along_axis(lambda r, c: r[:2] * r.sum() * c, 1, T, p),
    np.nanmedian(A, 0), A.tolist()[1]
np.fromiter((x * x for x in v), float), np.fromiter(v, float, 2), np.compress(m, A, 0)
np.abs(np.roots(v)).sum(), np.roots([1.0, -3 - p, s]).real.sum()
math.remainder(7 * p, 2 * s), *math.modf(9 * p), math.frexp(9 * p)[0], math.fsum(v)
math.hypot(p, s, 2), math.dist(u, u * p), math.remainder(p - 0.3, 1), math.ldexp(p, 3)
""")
OTHERS = cases("""
np.union1d(j, I), np.setdiff1d(I, j), np.nanargmin(A), np.fix(5 * A), np.resize(v, (2, 5))
np.ones(2) * np.full(2, max(0, p - s))
np.roots(v), np.roots([1, n, -3]), np.roots(v + 1j), np.roots(A4[0]), np.fromiter(j, "f4"),
    I.tolist()
""")


@pytest.mark.parametrize("expressions", SMOOTH + OTHERS)
def test_values_and_gradients(expressions):
    function, args = function_of([expressions], inputs())
    assert_same(strictly(pijit.jit, function, "numpy")(*args), function(*args), scale=1)
    if expressions in SMOOTH:
        argnums = tuple(n for n, x in enumerate(args) if np.result_type(x) == np.float64)
        gradient = strictly(
            pijit.grad, total := lambda *x: scalar_of(*function(*x)), "numpy", argnums
        )
        assert_gradients(total, args, gradient(*args))


FLOATS = [0.0, -0.0, 0.5, -1.5, 2.5, 3.0, -7.25, 1e-310, 2.0**40, 2.0**40 - 2**-13, 1e300, 0.1]


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (
            lambda x, y: math.remainder(x, y),
            [(x, y) for x in FLOATS for y in (1.0, -2.0, 0.3, 0.0)],
        ),
        (lambda x: (math.frexp(x), math.modf(x)), [(x,) for x in (*FLOATS, math.inf, math.nan)]),
        (lambda x, n: math.ldexp(x, int(n)), [(x, n) for x in FLOATS for n in (-30.0, 99.0, 2e3)]),
        (
            lambda x: math.fsum(x),
            [
                (np.array(x),)
                for x in ([1e100, 1, -1e100], [1, 2**-53, 2**-200], [1, 2**-53, -1e-99])
            ]
            + [(np.array(x),) for x in ([0.1, 0.2, 0.3], [-0.0] * 3, [1e308] * 3, [np.inf, 1, 2])],
        ),
        (
            lambda n, k: (math.gcd(n, k), math.lcm(n, k, 2), math.isqrt(n), math.comb(n, k)),
            [(np.int64(n), np.int64(k)) for n in (0, 12, 80, 2**60 - 1, -1) for k in (0, 3, 40)],
        ),
        (
            lambda n, k: (math.perm(n, k), math.factorial(n)),
            [(np.int64(n), np.int64(k)) for n in (0, 5, 25) for k in (0, -1, 2, 7)],
        ),
    ],
)
def test_math_is_exact(function, rows):
    def outcome(version, row):
        try:
            return repr(version(*row))
        except (ArithmeticError, ValueError) as error:
            return repr(error)

    for row in rows[:1]:
        strictly(pijit.jit, function, "numpy")(*row)
    jitted = pijit.jit(function, wait=True, backend="numpy")
    assert [outcome(jitted, row) for row in rows] == [outcome(function, row) for row in rows]


def test_decimal_rounds_to_whole_numbers_in_each_mode():
    def rounded(xs):
        found = np.zeros((len(xs), len(modes)))
        for n, x in enumerate(xs):
            found[n] = [float(Decimal(x).quantize(Decimal("1"), rounding=mode)) for mode in modes]
        return found, int(Decimal(xs[3]).to_integral_value()), Decimal(xs[5]).quantize(1)

    modes = [f"ROUND_{x}" for x in "UP DOWN CEILING FLOOR HALF_UP HALF_DOWN HALF_EVEN".split()]
    exactly(rounded, xs := np.array([0.0, -0.0, 0.5, -1.5, 2.5, -0.2, 0.49999999999999994, 7.75]))
    with decimal.localcontext(rounding=decimal.ROUND_DOWN):
        exactly(rounded, xs, is_whole=False)


@pytest.mark.parametrize(
    "body",
    cases("""
np.put(x, [0, -1, 2], [5, 6]) ;; y.put(1, x[0]) ;; np.copyto(x, x[::-1] * 2, where=x > 0.4) ;; 0
np.put_along_axis(y, np.argmax(y, 1, keepdims=True), -1, 1) ;; y.flags.c_contiguous, y.strides
(3, 8) <= sys.version_info < (3, 10), sys.version_info[0] * x, sys.version_info.minor
z = x * (1 + 2j) ;; part = z[1:].real ;; part /= 4 ;; other = z.imag ;; other += 1 ;; z, part
step(x, 0.5), step(y, x[:4]), step(x[0], 1), typed(x)
"""),
)
def test_writes_flags_and_vectorized_functions(body):
    step = np.vectorize(lambda x, edge: x if x > edge else 0)
    names = {"sys": sys, "step": step, "typed": np.vectorize(lambda x: x // 0.3, otypes=[np.int8])}
    check_case(body, lambda: {"x": vector(), "y": vector().reshape(2, 4)}, names)


def test_each_call_makes_its_own_named_tuple_class():
    def summary(x):
        inner = collections.namedtuple("Ends", "low high")(x.min(), x.max())
        kind = collections.namedtuple("Summary", ["span", "mean"], defaults=[0])
        return kind(inner.high - inner.low), kind(1, x.mean())

    jitted = strictly(pijit.jit, summary, "numpy")
    (first, second), (third, _) = jitted(vector()), jitted(vector())
    assert repr((first, second)) == repr(summary(vector())) and type(first).__module__ == __name__
    assert type(first) is type(second) is not type(third)


class Stored:
    def __set__(self, owner, value):
        vars(owner)["values"] = value


class Sample:
    values = Stored()

    def __init__(self, values):
        self.values, self.count = values, 0

    @functools.cached_property
    def total(self):
        self.count += 1
        return self.values.sum()


@pytest.mark.parametrize("edge", [0.5, 2.0])
def test_a_cached_property_is_computed_once_and_only_if_it_is_read(edge):
    def shares(sample, x):
        total = 0.0
        for each in x:
            if each > edge:
                total += each / sample.total
        return total

    assert_whole(shares, Sample(vector()), vector())


def test_a_descriptor_with_no_getter_gives_way_to_the_objects_own_value():
    assert not as_plain(lambda sample: (sample.values * 2, sample.values), Sample(vector())).breaks


@pytest.mark.parametrize("last", [0.1, 1, np.float64(0.1)], ids=repr)
def test_sum_keeps_what_this_python_keeps_of_lost_digits(last):
    exactly(
        lambda large, last: (sum([large, last, -large]), sum([large, 1.0, -large, last])),
        1e99,
        last,
    )
