"""Gradients through `quad`, `fixed_quad` and the rules for samples of `scipy.integrate`."""

import itertools
import math
import re

import numpy as np
import pandas as pd
import pytest
from oracle import assert_close, assert_same, captured, differences, scalar_of
from scipy import integrate
from scipy.interpolate import CubicSpline
from seeds import in_the_long_run
from solver_checks import assert_both_modes, cases, untraceable
from ways import quick_ways

import pijit
from pijit import GradientError

pytestmark = pytest.mark.usefixtures("uncompiled", "unoptimised")
P = np.array([0.6, 1.1, 1.7])


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


def wave(x, p):
    return np.exp(-p[0] * x) * np.cos(p[1] * x)


def ramp(x, p):
    return (x - p[0]) * p[1] if x > p[0] else 0


def cancelling(x):
    return math.log(1 - math.cos(x))


def planck(temperature):
    with np.errstate(over="ignore"):
        return quad(lambda x: x**3 / (np.exp(x / temperature) - 1), 0, np.inf)


def with_limits(p):
    return quad(wave, p[2], p[0], args=(p,))


def double(p):
    return integrate.dblquad(lambda y, x, p: wave(x * y, p), 0, p[2], 0.1, lambda x: p[1] * x, (p,))


def over_a_square(f):
    return integrate.dblquad(f, 0, 1, 0, 1)[0]


def triple(p):
    limits = 0, p[0], lambda x: -x, 1, lambda x, y: p[1] * x - y, 2
    return integrate.tplquad(lambda z, y, x: z * z * y + x * p[2], *limits, epsrel=1e-6)


def multiple(p, **options):
    ranges, opts = [lambda y, p: (0, p[2] + y), (0, 1)], [lambda y, p: {"points": [p[0], 9]}, {}]
    return integrate.nquad(lambda x, y, p: y * abs(x - p[0]), ranges, (p,), opts, **options)


def counted(p):
    return multiple(p, full_output=True)[2]["neval"]


def vector(p, **options):
    return integrate.quad_vec(lambda x: np.outer(np.exp(-p * x), p[:2]), p[0], 2, **options)


@cases(
    {"limits": with_limits, "underflowing_tail": lambda p: quad(wave, p[2], np.inf, 3 * p)},
    kink=lambda p: quad(ramp, 0, p[2], p, points=[p[0]]),
    cancelling=lambda p: quad(lambda x: p[1] * math.exp(-((x - p[0]) ** 2)), -np.inf, np.inf),
    singular=lambda p: quad(lambda x: x ** -p[0] * math.log(p[1] + x), 0, p[2]),
    vanishing=lambda p: quad(lambda x: (p[0] - 0.6) / (1e-4 + x * x), -1, 2),
    empty=lambda p: np.float64(quad(wave, p[0], 0.6, p)),
    root_at_the_limit=lambda p: quad(lambda x: math.sqrt(p[0] - x), 0, p[0], epsrel=1e-12),
    jump_at_the_limit=lambda p: quad(lambda x: np.where(x < p[0], p[1], 0), 0, p[0]),
    fixed_jump=lambda p: quad(lambda x: wave(x, p) * (x < 1), 0, p[2], points=[1]),
    table=lambda p: quad(lambda x: np.interp(x, p, p * p), 0, 2, points=p),
    cosine=lambda p: quad(wave, 0, 9, p, weight="cos", wvar=20),
    fourier=lambda p: quad(lambda x: 1 / (p[0] + x), 0, np.inf, weight="sin", wvar=2),
    algebraic=lambda p: quad(wave, 0, 1, p, weight="alg-loga", wvar=(-0.5, 0.5)),
    cauchy=lambda p: quad(wave, 0, 2, p, weight="cauchy", wvar=0.7),
    complex_parameter=lambda p: (lambda z: quad(lambda x: np.exp(z * x).imag, 0, 1))(
        p[0] + 1j * p[1]
    ),
    loop_inside=lambda p: quad(
        lambda x: sum(np.abs(x - p[n % 3]) for n in range(40)), 0, 2, points=p
    ),
    nested=lambda p: quad(lambda y: quad(wave, 0, y * p[2], p), 0, p[1]),
    overflowing_tail=lambda p: planck(p[0]),
    infinite_variable_limit=lambda p: quad(
        lambda x: math.exp(-x) * math.cos(x), *(p[:2] + np.array([0, np.inf]))
    ),
    table_with_fixed_ends=lambda p: quad(
        lambda x: np.interp(x, [0, 1, 2], p, 0), -1, 2, points=[0, 1]
    ),
    dblquad=lambda p: double(p)[0],
    kink_in_the_outer_variable=lambda p: over_a_square(lambda y, x: y * ramp(x, p)),
    tplquad=lambda p: triple(p)[0],
    nquad=lambda p: multiple(p)[0],
    nquad_with_its_count=lambda p: multiple(p, full_output=True)[0],
    quad_vec=lambda p: np.sum(np.sin(vector(p)[0])),
    quad_vec_of_a_number=lambda p: integrate.quad_vec(wave, p[2], np.inf, args=(p,))[0],
    complex_quad_vec=lambda p: abs(
        integrate.quad_vec(lambda x: np.exp(1j * p * x), 0, p[0])[0].sum()
    ),
    fixed_quad=lambda p: integrate.fixed_quad(wave, p[0], p[2], (p,), 7)[0],
)
def test_integrals_of_functions(f, way):
    assert_both_modes(f, way, P, 2e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: integrate.quad(wave, 0, p[2], p, full_output=True)[0],
        in_the_long_run(lambda p: vector(p, full_output=True)[0].sum()),
    ],
)
def test_full_output(f):
    assert_close(pijit.grad(f)(P), differences(f, P))


@pytest.mark.parametrize(
    "f",
    [
        with_limits,
        in_the_long_run(lambda p: quad(wave, p[2], np.inf, p)),
        in_the_long_run(lambda p: double(p)[0]),
        in_the_long_run(lambda p: np.sum(vector(p)[0] ** 2)),
    ],
)
def test_second_order(f):
    assert_close(pijit.hessian(f, fullgraph=True)(P), differences(pijit.grad(f), P, 1e-4), 1e-6)


@pytest.mark.parametrize("kind", ["linear", in_the_long_run("spline")])
def test_each_item_of_a_long_table_has_its_share(kind):
    knots = np.linspace(0, 1, 60)

    def area(heights):
        if kind == "spline":
            return quad(CubicSpline(knots, heights), 0, 1)
        return quad(lambda x: np.interp(x, knots, heights), 0, 1)

    units = np.eye(len(knots))
    shares = CubicSpline(knots, units).integrate(0, 1), np.trapezoid(units, knots)
    assert_close(pijit.grad(area)(1 + knots), shares[kind == "linear"], 1e-9)


def test_the_second_order_at_a_moving_kink_is_refused():
    with pytest.raises(GradientError, match="jumps"):
        pijit.hessian(lambda a: quad(lambda x: abs(x - a), 0, 2))(0.6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda p: quad(lambda x: 1 if x < p[0] else 0, 0, 2, points=[p[0]]), "jumps"),
        (lambda p: quad(lambda x: np.sin(p[0] / x), 0, 1, limit=3), "has not converged"),
        *(
            in_the_long_run(*each)
            for each in [
                (lambda p: quad(lambda x: np.floor(x * p[1]), 0, 2), "jumps"),
                (lambda p: quad(lambda x: x % p[0], 0, 1), "jumps"),
                (lambda p: quad(lambda x: np.interp(x - p[0], [0, 9], [1, 2], 0), 0, 1), "jumps"),
                (lambda p: over_a_square(lambda y, x: y < p[0]), "jumps"),
                (lambda p: over_a_square(lambda y, x: x < p[0]), "jumps"),
                (lambda p: over_a_square(lambda y, x: 1 if y > 0.5 and x < p[0] else 0), "jumps"),
                (lambda p: integrate.tplquad(lambda z, y, x: x < p[0], *[0, 1] * 3)[0], "jumps"),
                (
                    lambda p: integrate.quad_vec(lambda x: np.sin(p / x), 0, 1, limit=3)[0][0],
                    "not converged",
                ),
                (lambda p: quad(lambda x: np.heaviside(x - p[0], 0), 0, 1), "jumps"),
                (lambda p: quad(lambda x: (p[0] - x) ** -0.5, 0, p[0]), "singular"),
                (lambda p: quad(lambda x: (x + p[0] - 0.6) ** -0.5, 0, 1), "singular"),
                (lambda p: quad(lambda x: max(x, p[0]) * cancelling(x), 0, 1), "raises"),
                (lambda p: quad(cancelling, p[0] - 0.6, 1), "raises"),
                (lambda p: quad(np.exp, 0, 1, weight="cos", wvar=p[0]), "wvar"),
                (lambda p: quad(untraceable(wave), 0, 1, p), "cannot be traced"),
                (lambda p: quad(wave, 0, 1, p, complex_func=True).real, "complex_func"),
                (lambda p: integrate.quad(wave, 0, 1, p)[1], "item 1 of the result"),
            ]
        ),
    ],
)
def test_refusals_name_the_line_and_the_cause(f, cause):
    for derivative in (pijit.grad(f), lambda p: pijit.jvp(f, [p], [P])):
        with pytest.raises(GradientError, match=cause) as caught:
            derivative(P)
        assert re.search(r"quad(_vec)?\(\) at test_integrals.py:", str(caught.value))
        assert cause != "jumps" or "fix: split the integral" in str(caught.value)


@quick_ways
def test_samples_in_a_series(way):
    column = pd.Series(P, index=[7, 5, 6])

    def f(p):
        return integrate.simpson(column * p, x=column) + integrate.trapezoid(column * p[0])

    assert_close(way.of(pijit.grad, f)(P), differences(f, P))


@pytest.mark.parametrize("f", [double, vector, *map(in_the_long_run, (triple, multiple, counted))])
def test_the_results_of_the_other_integrators_are_scipys(f):
    assert_same(captured(f)(P), f(P), scale=1e-3)


def test_quad_warns_as_it_does_without_pijit():
    def f(a):
        return integrate.quad(lambda x: np.sin(a / x), 0, 1, limit=3)

    with pytest.warns(integrate.IntegrationWarning) as caught:
        assert_same(captured(f)(0.6), f(0.6))
    assert len({(x.filename, x.lineno, str(x.message)) for x in caught}) == len(caught) - 1 == 1


def all_rules(y, x, axis):
    found = []
    for spacing in ({"x": x}, {"dx": np.ravel(x)[0]}):
        options = {"axis": axis, **spacing}
        found += [integrate.trapezoid(y, **options), integrate.simpson(y, **options)]
        found += [integrate.cumulative_trapezoid(y, initial=0, **options)]
        found += [integrate.cumulative_simpson(y.real, initial=0.5, **options)]
    if y.shape[axis] in (2, 3, 9):
        found.append(integrate.romb(y, np.ravel(x)[0], axis))
    return found


def samples(shape, is_shared, dtype=float):
    random = np.random.default_rng(0)
    x = np.cumsum(random.uniform(0.5, 1, shape[:1] if is_shared else shape), axis=0)
    return (9 * random.uniform(size=shape)).astype(dtype), x


SHAPES = itertools.product([(2,), (3,), (9,), (2, 3), (4, 2), (9, 2, 3)], [False, True])


@pytest.mark.parametrize(
    ("shape", "is_shared"), [((6,), True), *(in_the_long_run(*each) for each in SHAPES)]
)
def test_rules_for_samples(shape, is_shared):
    y, x = samples(shape, is_shared)
    assert_same(captured(all_rules)(y, x, 0), all_rules(y, x, 0), scale=100)
    in_y, in_x = pijit.grad(lambda y, x: scalar_of(*all_rules(y, x, 0)), (0, 1), fullgraph=True)(
        y, x
    )
    assert_close(in_y, differences(lambda y: scalar_of(*all_rules(y, x, 0)), y), 1e-6)
    assert_close(in_x, differences(lambda x: scalar_of(*all_rules(y, x, 0)), x), 1e-6)


@pytest.mark.parametrize("dtype", [in_the_long_run(each) for each in ("i8", "f4", "c16")])
@pytest.mark.parametrize("shape", [(3,), (4,), (4, 2)])
def test_rules_for_samples_keep_their_types(dtype, shape):
    y, x = samples(shape, True, dtype)
    for found, expected in zip(captured(all_rules)(y, x, 0), all_rules(y, x, 0), strict=True):
        assert_close(found, expected, 1e-6, same=(type, np.result_type, np.shape))


@pytest.mark.parametrize(
    "call",
    [
        lambda y: integrate.romb(y),
        lambda y: integrate.simpson(y, x=y[1:]),
        lambda y: integrate.cumulative_trapezoid(y, y[1:]),
        lambda y: integrate.cumulative_simpson(y, x=-y),
    ],
)
def test_samples_that_do_not_fit_raise_scipys_error(call):
    y = np.arange(4.0)
    with pytest.raises(ValueError) as expected:
        call(y)
    with pytest.raises(ValueError) as found:
        pijit.grad(lambda y: np.sum(call(y)))(y)
    assert str(found.value) == str(expected.value)
