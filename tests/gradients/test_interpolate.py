"""SciPy's interpolants, made in the function or outside it, against SciPy and differences."""

import time

import numpy as np
import pytest
from derivative_checks import check_forward_and_second, check_reverse, function_and_arguments
from expressions import lines
from oracle import assert_close, assert_gradients, call_compiled, captured, differences, strictly
from scipy import interpolate
from scipy.interpolate import CubicSpline, RectBivariateSpline, RegularGridInterpolator, interp1d
from seeds import in_the_long_run

import pijit
from pijit._support.errors import Unsupported
from pijit.tracer.models.registry import Restatement

pytestmark = pytest.mark.usefixtures("uncompiled")

random = np.random.default_rng(0)
X, W = np.array([0, 0.7, 1.1, 2, 3.2, 4, 5]), np.array([0, 1, 1.5, 2.5, 3, 4.2])
Y, Z = random.normal(size=7), random.normal(size=(7, 6))
Q, FAR = np.array([0.3, 1.6, 3.9]), np.array([[-0.6, 1.6], [3.9, 6.3]])
P = np.array([[0.3, 1.2], [4.4, 3.3], [2.1, 0.2]])
ARRAYS = {"X": X, "W": W, "Y": Y, "Z": Z, "Q": Q, "FAR": FAR, "P": P}
SCOPE = vars(interpolate) | {
    "np": np,
    "closed": lambda y: np.concatenate([y[:-1], y[:1]]),
    "grid": (X, W),
    "curve": CubicSpline(X, Y),
    "table": interp1d(X, Z.T, "cubic"),
    "lookup": RegularGridInterpolator((X, W[::-1]), Z),
    "smooth": RegularGridInterpolator((X, W), Z, "cubic"),
    "surface": RectBivariateSpline(X, W, Z, s=3),
}

QUICK = lines("""
    PchipInterpolator(X, Y)(Q); RectBivariateSpline(X, W, Z, kx=2, ky=1)(FAR, P[:2], grid=False)
    lookup(P) * curve(Q, 1) + interp1d(X, Y)(Q)
""")
THOROUGH = lines("""
    CubicSpline(X, Y)(FAR); CubicSpline(X, Z.T, 1, 'natural', False)(FAR, 1); curve(Q[0], 4) + Q[0]
    CubicSpline(X, closed(Y), bc_type='periodic')(FAR, 2); CubicSpline(X[:3], Y[:3])(Q)
    CubicSpline(X[:2], Y[:2], bc_type=((1, Q[0]), (2, Q[1])))(Q); Akima1DInterpolator(X, Z)(FAR)
    CubicHermiteSpline(X, Y, Z[:, 0]).derivative()(Q); PPoly(Z[:3], X[::-1]).antiderivative(2)(FAR)
    PPoly(Z[:3], X[::-1]).integrate(*FAR[0]); PPoly(Z[:4], X, 'periodic').integrate(*FAR[1, ::-1])
    PPoly(Z[:2], X, False).integrate(Q[0], FAR[1, 1]) * Q; pchip_interpolate(X, Z, Q)
    interp1d(X[::-1], Z, axis=0, fill_value='extrapolate')(FAR); interp1d(X, Y, 'quadratic')(Q[1])
    interp1d(X, Y, bounds_error=False, fill_value=(Q[0], Q[1]))(FAR); table(Q)
    interp1d(X, Y, 'previous')(Q) + interp1d(X, Y, 'nearest')(Q); make_interp_spline(X, Y, 0)(FAR)
    make_interp_spline(X, Z.T, axis=-1)(FAR, 1, False); make_interp_spline(X, Y, 5)(Q)
    make_interp_spline(X, Y, bc_type=('natural', [(1, Q[0])]))(Q); make_interp_spline(X, Y, 1)(FAR)
    make_interp_spline(X, closed(Z), bc_type='periodic')(FAR)
    make_interp_spline(X[:3], closed(Y[:3]), 2, bc_type='periodic')(FAR)
    make_interp_spline(X[1:-1], Y[1:-1], 2, [0, 0, 0, 1.4, 2.6, 5, 5, 5]).derivative()(Q)
    BSpline(X, Y[:4], 2, 'periodic').integrate(*FAR[0]); BSpline(X, Y[:4], 2).antiderivative()(Q)
    BSpline(X, Z[:5], 1, False).integrate(*Q[:2])
    RegularGridInterpolator((X, W), Z)((Q[:, None], Q[:2]))
    RegularGridInterpolator((X,), Z, bounds_error=False, fill_value=Q[0])(FAR.ravel())
    interpn((X, W), Z, FAR, bounds_error=False, fill_value=None); interpn(grid, Z, P, 'nearest')
    interpn((X, W[:3], W[:2]), Z.reshape(7, 3, 2), P[0, [0, 1, 0]]); smooth(P, nu=(1, 0))
    RegularGridInterpolator(grid, Z, 'pchip')(P[:1]); surface(Q, Q[:2], dy=1); surface.ev(Q, Q[0])
    RectBivariateSpline(X, W, Z)(Q, Q[0])
""")
CASES = [*QUICK, *map(in_the_long_run, THOROUGH)]


def case(expression):
    return function_and_arguments(expression, SCOPE, ARRAYS)


@pytest.mark.parametrize("expression", CASES)
def test_value_and_gradient(expression):
    check_reverse(*case(expression), fullgraph=True)


@pytest.mark.parametrize("expression", [QUICK[-1], *map(in_the_long_run, QUICK[:-1] + THOROUGH)])
def test_forward_mode_and_second_order(expression):
    check_forward_and_second(*case(expression))


@pytest.mark.parametrize("expression", CASES)
def test_the_recorder_follows_what_is_not_traced(expression, monkeypatch):
    def refuse(*_):
        raise Unsupported("opaque-call", "it is left to the recorder")

    monkeypatch.setattr(Restatement, "__call__", refuse)
    check_reverse(*case(expression))


@pytest.mark.parametrize("expression", [*map(in_the_long_run, [QUICK[1], THOROUGH[0]])])
def test_native_code(expression):
    assert check_reverse(*case(expression), fullgraph=True, backend="c").native_calls == 1


@pytest.mark.usefixtures("unoptimised")
def test_a_loop_of_lookups_stays_native():
    def travel(y, x):
        speed = interpolate.PPoly(y, X)
        for _ in range(20):
            x = x + 0.1 * speed(x)
        return x

    gradient = strictly(pijit.grad, travel, "c", (0, 1))
    assert_gradients(travel, (Z[:2], 2.5), call_compiled(gradient, "c", Z[:2], 2.5))


@pytest.mark.usefixtures("unoptimised")
def test_the_native_search_is_numpys():
    def search(table, points):
        return (
            table.searchsorted(points),
            table.searchsorted(points, "right"),
            [table.searchsorted(points[0, 0])],
        )

    jitted = strictly(pijit.jit, search, "c")
    points = np.array([[2, -np.inf, 0, 0, 1, 1, 2], [np.nan, 9, 3, 3, 2.5, np.inf, 0]])
    for table in ([0, 1, 1, 2, 3], [-np.inf, 2, 2, 2, np.inf], [0, 1, 2, 3, np.nan]):
        for each in (points, points[::-1].copy()):
            args = np.array(table, float), each
            np.testing.assert_equal(call_compiled(jitted, "c", *args), search(*args))


@pytest.mark.parametrize(
    "expression",
    [
        "interp1d(X, Y)",
        *map(
            in_the_long_run,
            lines("""
                make_interp_spline(X, Y, 1); RegularGridInterpolator((X,), Y)
                interp1d(X, Y[None]); interp1d(X, Y, 'slinear')
            """),
        ),
    ],
)
def test_either_end_has_the_slope_of_the_inside(expression):
    line = eval(expression, SCOPE | ARRAYS)
    slopes = pijit.grad(lambda x: line(x).sum())(X[[0, -1]])
    assert_close(slopes, (np.diff(Y) / np.diff(X))[[0, -1]], 1e-12)


def test_a_small_area_is_not_lost_beside_large_ones():
    spline = interpolate.BSpline(np.arange(12.0), [1e12, 1, 2, 3, 1, 2, 5, 1], 3, False)
    assert_close(
        captured(lambda b: spline.integrate(6.2, b))(6.3), spline.integrate(6.2, 6.3), 1e-13
    )


def test_the_nearest_value_keeps_its_dtype():
    def f(z):
        return RegularGridInterpolator((X, W), z, "nearest")(P)

    np.testing.assert_array_equal(captured(f)(Z.astype("f4")), f(Z.astype("f4")), strict=True)


def test_a_spline_that_is_returned_is_scipys_own():
    made = captured(lambda y: CubicSpline(X, y))(Y)
    assert type(made) is CubicSpline
    assert_close(made.roots(), CubicSpline(X, Y).roots(), 1e-12)


def test_a_change_to_an_outside_interpolant_is_seen():
    lookup = RegularGridInterpolator((X, W), Z.copy())
    jitted = captured(lambda points: lookup(points))
    for _ in range(2):
        assert_close(jitted(P), lookup(P), 1e-14)
        lookup.values[...] += 1


def test_a_spline_keeps_its_gradient_across_a_break_and_ends_with_arrays():
    kept = []

    def loss(y):
        kept.append(interpolate.PPoly(y, X))
        time.sleep(0)
        return kept[-1](Q).sum()

    gradient = pijit.grad(loss)(Z[:2])
    assert type(kept[0].c) is np.ndarray
    assert_close(gradient, differences(loss, Z[:2]))


@pytest.mark.parametrize(
    "expression",
    [
        "RegularGridInterpolator((X[::-1], W), Z)(P)",
        in_the_long_run("RegularGridInterpolator((X, W), Z, 'cubic', solver=spsolve)(P)"),
    ],
)
def test_grids_that_scipy_sets_up_itself(expression):
    from scipy.sparse.linalg import spsolve

    check_reverse(*function_and_arguments(expression, SCOPE | {"spsolve": spsolve}, ARRAYS))


@pytest.mark.parametrize(
    "expression",
    [
        "RegularGridInterpolator(grid, Z)(FAR)",
        *map(
            in_the_long_run,
            lines("""
                interp1d(X, Y)(FAR); make_interp_spline(-X, Y)(Q); CubicSpline(X, Y / 0)(Q)
                curve(Q, -1); surface(-Q, Q); RectBivariateSpline(W, X, Z)(Q, Q)
                make_interp_spline(X, Y, bc_type='periodic')(Q); make_interp_spline(X, Y, 7)(Q)
            """),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_errors_are_scipys(expression):
    function, args = case(expression)
    with pytest.raises(ValueError) as plain:
        function(*args)
    for transformed in (pijit.jit(function), pijit.grad(lambda *args: function(*args).sum())):
        with pytest.raises(ValueError) as found:
            transformed(*args)
        assert str(found.value) == str(plain.value)


def test_smoothing_is_refused_at_the_users_line():
    def loss(z):
        return RectBivariateSpline(X, W, z, s=2.0)(1, 1).sum()

    assert_close(pijit.jit(loss)(Z), loss(Z), 1e-14)
    with pytest.raises(
        pijit.GradientError, match=r"only with s=0.* \(at test_interpolate.py:\d+\)"
    ):
        pijit.grad(loss)(Z)


def test_roots_are_refused():
    with pytest.raises(pijit.GradientError, match="roots"):
        pijit.grad(lambda c: interpolate.PPoly(c, X).roots().sum())(Z[:2])
