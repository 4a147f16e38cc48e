"""Gradients through the root finders, minimisers and fits of `scipy.optimize`."""

import math

import numpy as np
import pandas as pd
import pytest
from oracle import assert_close, differences
from scipy import integrate, optimize
from seeds import in_the_long_run
from solver_checks import assert_both_modes, cases, untraceable

import pijit
from pijit import GradientError

pytestmark = pytest.mark.usefixtures("uncompiled", "unoptimised")
P = np.array([0.6, 1.1])
DAYS = np.linspace(0, 4, 9)
NOISE = np.random.default_rng(0).normal(0, 0.2, 9)
TABLE = pd.DataFrame({"day": DAYS, "count": 5 * np.exp(-DAYS) + NOISE}, index=range(9, 0, -1))
SHARP = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def kepler(x, e, mean):
    return x - e * np.sin(x) - mean


def kepler_slope(x, e, mean):
    return 1 - e * np.cos(x)


def balance(c, p):
    return [c[0] ** 2 + c[1] - p[0], c[0] - c[1] * p[1]]


def balance_jacobian(c, p):
    return [[2 * c[0], 1], [1, -p[1]]]


def bracketed(solver):
    return lambda p: solver(kepler, 0, np.pi, args=(p[0], p[1]), xtol=1e-13)


def by_root(method, **options):
    return lambda p: optimize.root(balance, [0.5, 0.5], (p,), method, tol=1e-12, **options).x[0]


def by_root_scalar(f=kepler, **options):
    return lambda p: optimize.root_scalar(f, tuple(p), xtol=1e-13, **options).root


@cases(
    {
        "brentq": bracketed(optimize.brentq),
        "fsolve": lambda p: optimize.fsolve(balance, [1, 1], p, xtol=1e-12)[0],
    },
    **{
        each: bracketed(getattr(optimize, each))
        for each in ("bisect", "brenth", "ridder", "toms748")
    },
    full_output=lambda p: optimize.brentq(kepler, 0, 4, tuple(p), full_output=True)[1].root,
    secant=lambda p: optimize.newton(kepler, p[1], args=p, tol=1e-13),
    halley=lambda p: optimize.newton(
        kepler, 1, kepler_slope, p, fprime2=lambda x, e, _: e * math.sin(x)
    ),
    newton_on_arrays=lambda p: optimize.newton(
        kepler, DAYS, kepler_slope, (p[0], p[1] * DAYS)
    ).sum(),
    newton_on_many=lambda p: optimize.newton(
        kepler, np.ones(300), kepler_slope, (p[0], np.linspace(0, p[1], 300))
    ).mean(),
    complex_newton=lambda p: optimize.newton(lambda z: z * z + p[0] * z + p[1], 1j, tol=1e-13).imag,
    root_scalar=by_root_scalar(bracket=[0, 4]),
    root_scalar_from_a_guess=by_root_scalar(x0=1.0),
    root_scalar_with_slopes=by_root_scalar(
        lambda *a: (kepler(*a), kepler_slope(*a)), x0=1, fprime=True
    ),
    fprime=lambda p: optimize.fsolve(balance, P, (p,), balance_jacobian, True)[0][1],
    fsolve_of_a_number=lambda p: optimize.fsolve(kepler, 1.0, tuple(p))[0],
    **{each: by_root(each) for each in ("hybr", "lm", "broyden1", "krylov", "df-sane")},
    root_with_jac=lambda p: optimize.root(
        lambda c: (balance(c, p), balance_jacobian(c, p)), P, jac=True
    ).x[1],
    fixed_point=lambda p: optimize.fixed_point(lambda x: p[1] + p[0] * np.sin(x), 1.0)[()],
    iteration=lambda p: optimize.fixed_point(
        lambda x: np.cos(p * x) / 2, P, (), 1e-13, method="iteration"
    )[1],
    nested=lambda p: optimize.brentq(lambda m: bracketed(optimize.brentq)((p[0], m)) - p[1], 0, 3),
    of_an_integral=lambda p: optimize.brentq(
        lambda b: integrate.quad(lambda x: np.exp(p[0] * x * x), 0, b)[0] - p[1], 0, 3
    ),
)
def test_zeros(f, way):
    assert_both_modes(f, way, P)


def bowl(x, p):
    return np.sum(np.cosh(x - p)) + p[0] * x[0] * x[1] / 2


def bowl_slope(x, p):
    return np.sinh(x - p) + p[0] * x[::-1] / 2


def minimised(method, bounds=None, **options):
    def f(p):
        limits = bounds and bounds(p)
        fit = optimize.minimize(bowl, [0.4, 0.4], p, method, bounds=limits, tol=1e-12, **options)
        return fit.x[0] + 2 * fit.x[1] + fit.fun

    return f


def decay(t, activity, rate):
    return activity * np.exp(-rate * t)


def counts(p):
    return decay(DAYS, 5, p[1]) + p[0] + NOISE


def by_least_squares(bounds=lambda p: (-np.inf, np.inf), **options):
    def f(p):
        def misfit(x, t, *, y):
            return decay(t, *x) - y

        named = {"args": (DAYS,), "kwargs": {"y": counts(p)}, **SHARP, **options}
        fit = optimize.least_squares(misfit, [4, 0.5], "3-point", bounds(p), **named)
        return fit.x[1] + fit.cost + fit.fun[2]

    return f


def by_curve_fit(options=lambda p: {}, model=decay):
    return lambda p: optimize.curve_fit(model, DAYS * p[0], counts(p), **SHARP, **options(p))[0][1]


def fit_of_columns(model):
    def f(p):
        return optimize.curve_fit(model, TABLE.day * p[0], TABLE["count"] + p[1], P, **SHARP)[0][1]

    return f


def fit_of_a_series(model):
    return lambda p: (
        optimize.least_squares(
            lambda x: model(TABLE.day, *x) + p[0] - TABLE["count"], P, **SHARP
        ).cost
    )


def on_a_line(x, p):
    return np.cosh(x - p[0]) + p[1] * x


def by_minimize_scalar(**options):
    return lambda p: (fit := optimize.minimize_scalar(on_a_line, args=(p,), **options)).x + fit.fun


def budget(p):
    return {"type": "eq", "fun": lambda x, total: x.sum() - total, "args": (p[1],)}


def constrained(constraints, method=None, bounds=None, objective=bowl):
    def f(p):
        limits = {"constraints": constraints(p), "bounds": bounds and bounds(p)}
        fit = optimize.minimize(objective, [0.4, 0.4], p, method, tol=1e-13, **limits)
        return fit.x[0] + 2 * fit.x[1] + fit.fun

    return f


def ceiling(p):
    return [(None, None), (0, p[0])]


@cases(
    {
        "bounds": minimised("L-BFGS-B", ceiling, jac=bowl_slope),
        "curve_fit": by_curve_fit(lambda p: {"sigma": 1 + p[0] * DAYS}),
    },
    **{each: minimised(each, jac=bowl_slope) for each in ("BFGS", "CG", "Newton-CG", "SLSQP")},
    **{each: minimised(each, ceiling) for each in ("Nelder-Mead", "TNC")},
    idle_bounds=minimised(None, lambda p: np.array([[-5, 5], [-5, p[1] + 2]])),
    bounds_object=minimised("SLSQP", lambda p: optimize.Bounds([p[1] / 2, 0], 5), jac=bowl_slope),
    equal_bounds=minimised("L-BFGS-B", lambda p: [(p[0], p[0]), (0, 5)], jac=bowl_slope),
    hessian=minimised("trust-exact", jac=bowl_slope, hess=pijit.hessian(bowl)),
    value_and_grad=lambda p: optimize.minimize(
        pijit.value_and_grad(bowl), P, p, jac=True, tol=1e-12
    ).x[0],
    equation=constrained(budget),
    equation_and_bound=constrained(budget, bounds=ceiling),
    trust_constr=constrained(budget, "trust-constr"),
    inequalities=constrained(lambda p: {"type": "ineq", "fun": lambda x: [p[0] - x @ x, x[0] + 5]}),
    linear_constraint=constrained(lambda p: optimize.LinearConstraint([1, p[0]], 2 * p[1])),
    brent=by_minimize_scalar(tol=1e-12),
    bounded=by_minimize_scalar(bounds=(-3, 3), options={"xatol": 1e-10}),
    held_scalar=lambda p: optimize.minimize_scalar(on_a_line, None, (p[0], 3), (p,)).fun,
    least_squares=by_least_squares(),
    lm=by_least_squares(method="lm"),
    **{x: by_least_squares(lambda p: (0, [9, p[0]]), method=x) for x in ("trf", "dogbox")},
    **{x: by_least_squares(loss=x, f_scale=0.2) for x in ("huber", "soft_l1", "cauchy", "arctan")},
    curve_fit_with_bounds=by_curve_fit(lambda p: {"bounds": ([0, 0], [np.inf, p[1]])}),
    curve_fit_with_covariance=by_curve_fit(lambda p: {"sigma": np.eye(9) + p[0], "p0": (5, 1)}),
    curve_fit_of_an_object=lambda p: optimize.curve_fit(
        lambda data, *x: decay(data["days"], *x), {"days": DAYS * p[0]}, counts(p), P, **SHARP
    )[0][1],
    surplus_equations=lambda p: optimize.root(
        lambda x: decay(DAYS, *x) - counts(p), P, method="lm", tol=1e-14
    ).x[0],
    columns=fit_of_columns(decay),
    series=fit_of_a_series(decay),
    curve_fit_in_full=by_curve_fit(lambda p: {"full_output": True}, lambda t, a, b: decay(t, a, b)),
)
@pytest.mark.filterwarnings("ignore:delta_grad == 0")
def test_minima(f, way):
    assert_both_modes(f, way, P, 2e-4, 3e-3)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: optimize.minimize(untraceable(bowl), P, p, bounds=ceiling(p), tol=1e-12).fun,
        constrained(lambda p: optimize.NonlinearConstraint(lambda x: p[1] * x @ x, 0, p[0])),
        in_the_long_run(
            constrained(budget, None, lambda p: optimize.Bounds(0, p[0]), untraceable(bowl))
        ),
        in_the_long_run(lambda p: optimize.fsolve(untraceable(balance), P, p)[0]),
        in_the_long_run(by_curve_fit(lambda p: {"p0": P}, untraceable(decay))),
        fit_of_columns(untraceable(decay)),
        in_the_long_run(fit_of_a_series(untraceable(decay))),
        in_the_long_run(minimised("BFGS", jac=bowl_slope, callback=lambda x: None)),
        in_the_long_run(by_least_squares(loss=lambda z: np.array([z, 1 + 0 * z, 0 * z]))),
        in_the_long_run(lambda p: optimize.newton(kepler, P, args=p, full_output=True).root[0]),
    ],
)
def test_calls_that_cpython_makes(f):
    assert_close(pijit.grad(f)(P), differences(f, P, 3e-3), 2e-4)


@pytest.mark.parametrize(
    "f",
    [
        bracketed(optimize.brentq),
        in_the_long_run(minimised("L-BFGS-B", ceiling, jac=bowl_slope)),
        in_the_long_run(by_curve_fit()),
        in_the_long_run(constrained(budget)),
        in_the_long_run(lambda p: optimize.fsolve(untraceable(balance), P, p)[0]),
    ],
)
def test_second_order(f):
    assert_close(pijit.hessian(f)(P), differences(pijit.grad(f), P, 1e-3), 1e-4)


def test_a_minimum_just_inside_a_bound_is_free():
    def f(p):
        return optimize.least_squares(lambda x: x - p, [3.0], bounds=(1, 5), **SHARP).x[0]

    slope = pijit.grad(f, fullgraph=True)
    assert [slope(1 + 1e-5), slope(1 - 1e-5)] == pytest.approx([1, 0])


@pytest.mark.parametrize(
    "residual",
    [
        lambda x, p: (1e7 + np.sin(x)) - 1e7 - p,
        in_the_long_run(lambda x, p: x + (1e7 + x / 30) - 1e7 - p),
        in_the_long_run(lambda x, p: optimize.bisect(lambda y: y - x, -2, 2, xtol=1e-7) - p),
    ],
)
def test_a_noisy_residual_is_not_taken_for_a_jump(residual):
    slope = pijit.grad(lambda p: optimize.brentq(residual, -1, 1.5, p), fullgraph=True)
    assert all(0.9 < slope(p) < 1.2 for p in np.linspace(0.2, 0.5, 60))


def median(penalty):
    return lambda p: optimize.minimize_scalar(lambda x: abs(x - DAYS - p[0]).sum() + penalty(x)).x


def root_at_a_jump(wrap):
    return lambda p: optimize.brentq(wrap(lambda x: x + (5 if x > p[0] else -5)), -2, 2)


def root_at_a_small_jump(height, wrap=lambda f: f, **options):
    def f(p):
        residual = wrap(lambda x: np.expm1(x - P[0]) + height * np.sign(x - p[0]))
        return optimize.root_scalar(residual, **options).root

    return f


def minimum_beside_a_jump(p):
    def penalised(x):
        return (x - P[0] + 2e-4) ** 2 + (1.0 if x < p[0] else 0.0)

    return optimize.minimize_scalar(penalised, bounds=(0, 3), options={"xatol": 1e-9}).x


def minimum_at_a_jump(wrap):
    def f(p):
        penalised = wrap(lambda x: x * x + (100.0 if x < p[0] else 0.0))
        return optimize.minimize_scalar(penalised, bounds=(0, 3)).x

    return f


UNSOLVED, SINGULAR = "has not converged", "singular"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda p: optimize.bisect(kepler, 0, 4, tuple(p), maxiter=14, disp=False), UNSOLVED),
        (lambda p: optimize.curve_fit(decay, DAYS, counts(p))[1][0, 0], "item 1 of the result"),
        (root_at_a_jump(lambda f: f), UNSOLVED),
        (root_at_a_jump(untraceable), UNSOLVED),
        (
            lambda p: optimize.brentq(lambda x: 1e4 * (x - P[0]) + np.sign(x - p[0]), -9, 9),
            UNSOLVED,
        ),
        (root_at_a_small_jump(1e-10, bracket=(0, 3)), UNSOLVED),
        *(
            in_the_long_run(*each)
            for each in [
                (root_at_a_small_jump(1e-8, untraceable, bracket=(0, 3)), UNSOLVED),
                (root_at_a_small_jump(1e-8, bracket=(0, 3), method="bisect", xtol=1e-5), UNSOLVED),
                (root_at_a_small_jump(1e-5, x0=1.0, xtol=1e-4), UNSOLVED),
                (lambda p: optimize.newton(lambda x: x - P[0] + np.sign(x - p[0]), P[0]), UNSOLVED),
                (minimum_beside_a_jump, UNSOLVED),
                (lambda p: optimize.brentq(lambda x: x / 9 + np.sign(x - p[0]), -1, 2), UNSOLVED),
                (lambda p: optimize.fsolve(lambda x: x * x + p[0], 1.0)[0], "converged"),
                (lambda p: optimize.brentq(lambda x: (x - p[0]) ** 3, 0, 2, maxiter=999), SINGULAR),
                (minimised("BFGS", options={"maxiter": 1}), UNSOLVED),
                (lambda p: optimize.minimize(lambda x: (x.sum() - p[0]) ** 2, P).x[0], SINGULAR),
                (minimum_at_a_jump(lambda f: f), UNSOLVED),
                (minimum_at_a_jump(untraceable), UNSOLVED),
                (lambda p: integrate.quad(untraceable(lambda x: x < p[0]), 0, 1)[0], "traced"),
                (median(lambda x: x * x / 9), UNSOLVED),
                (median(lambda x: 0), f"{UNSOLVED}|{SINGULAR}"),
                (constrained(lambda p: [budget(p), budget(2 * p)]), f"{UNSOLVED}|{SINGULAR}"),
                (by_curve_fit(lambda p: {"nan_policy": "omit"}), "nan_policy"),
                (
                    lambda p: optimize.minimize(bowl, P, p, "L-BFGS-B").hess_inv.todense()[0, 0],
                    "hess_inv",
                ),
            ]
        ),
    ],
)
def test_refusals_name_the_line_and_the_cause(f, cause):
    for derivative in (pijit.grad(f), lambda p: pijit.jvp(f, [p], [P])):
        with pytest.raises(GradientError, match=cause) as caught:
            derivative(P)
        assert "() at test_optimize.py:" in str(caught.value)
