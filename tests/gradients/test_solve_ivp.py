"""`solve_ivp` is captured with SciPy's own results, which have derivatives in both modes."""

import dataclasses
import functools
import sys
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_close, call_compiled, captured, differences, strictly
from scipy import sparse
from scipy.integrate import DOP853, RK45, odeint, quad, solve_ivp
from scipy.interpolate import CubicSpline, RegularGridInterpolator, interp1d
from scipy.optimize import brentq
from seeds import in_the_long_run
from ways import BROKEN, NATIVE, WHOLE

import pijit
from pijit import GradientError, Tensor
from pijit._runtime import reports
from pijit._transforms.ode import fields, recorded

pytestmark = pytest.mark.usefixtures("uncompiled")

P, TIMES = np.array([0.7, 1.3, 0.9, 0.2]), np.array([0.3, 0.5, 1.1])
TIGHT = {"rtol": 1e-9, "atol": 1e-10}


def swing(t, y, p):
    return [y[1], -p[0] * y[1] - p[1] * np.sin(y[0]) + 0.1 * t]


def solved(p, span=None, **options):
    span = (p[3], 1 + p[2]) if span is None else span
    return solve_ivp(swing, span, [p[2], 0], args=(p,), **TIGHT | options)


def at_times(p, **options):
    run = solved(p, t_eval=TIMES * p[1], **options)
    return np.sum(np.sin(run.y) * run.t)


def at_the_ends(p, **options):
    run = solved(p, **options)
    return run.y[0, -1] * run.t[-1] + run.y[0, 0] * run.t[0]


def dense(p):
    run = solved(p, dense_output=True)
    return np.sum(run.sol(TIMES[::-1] * p[1]) ** 2) + run.sol(p[0])[1]


def ground(t, y, p):
    return y[0] - p[3]


ground.terminal = True


def landing(p, **options):
    def ground(t, y, p):
        return y[0] - 2 * p[3] - 0.01 * t

    ground.terminal, ground.direction = True, -1
    run = solved(p, (0, 9), events=ground, **options)
    return run.t_events[0][0] * run.y_events[0][0, 1] + run.t[-1] * run.y[1, -1]


def crossings(p):
    events = [lambda t, y, p: y[0] - 0.1, lambda t, y, p: y[0] - 9, lambda t, y, p: t - p[0]]
    run = solved(p, (0, 7), events=events)
    times, states = run.t_events, run.y_events
    return np.sum(times[0] * states[0][:, 1]) + np.sum(times[1]) + states[2][0, 0]


def second_crossing(p):
    def upright(t, y, p):
        return y[0] - 0.1

    upright.terminal = 2
    return solved(p, (0, 9), events=upright).t[-1]


def dense_to_its_end(p):
    run = solved(p, (0, 2), dense_output=True)
    return np.sum(run.sol(np.linspace(run.t[0], run.t[-1], 5)))


def area_under_the_curve(p):
    run = solved(p, (0, 1), dense_output=True, rtol=1e-7)
    return quad(lambda t: run.sol(t)[0] ** 2, 0, p[0])[0]


def bounces(p):
    def floor(t, y):
        return y[0]

    floor.terminal, floor.direction = True, -1
    time, y = 0.0, np.array([p[2], 0.0])
    for _ in range(2):
        run = solve_ivp(
            lambda t, y: [y[1], -p[1] - p[3] * y[1]], (time, 20), y, events=floor, **TIGHT
        )
        time, y = run.t_events[0][0], np.array([1e-9, -p[0] * run.y_events[0][0, 1]])
    return time + y[1]


@dataclasses.dataclass
class Drug:
    rates: dict
    name: str = "none"


def nested(p):
    def slope(t, y, drug, doses):
        return doses[0][1] - drug.rates["out"] * y

    args = [Drug({"out": p[:2]}), ((None, p[2]),)]
    return np.sum(solve_ivp(slope, [0, 1], np.ones(2), args=args, **TIGHT).y[:, -1] ** 2)


class Tank:
    def __init__(self, k):
        self.k = k

    def slope(self, t, y):
        return -self.k[0] * y * (1 if t < 0.5 else self.k[1])


def by_a_method(p):
    return solve_ivp(Tank(p).slope, (0, 1), p[2:], **TIGHT).y[:, -1].sum()


def exact_jacobian(t, y, p):
    return [[0, 1], [-p[1] * np.cos(y[0]), -p[0]]]


def stiff(p, method):
    def slope(t, y):
        return [1e5 * (p[0] * np.cos(y[1]) - y[0]), p[1] * y[0] - y[1]]

    return solve_ivp(slope, (0, 2), p[2:], method, rtol=1e-8, atol=1e-9).y[:, -1].prod()


def by_odeint(p):
    y, report = odeint(swing, p[2:], TIMES * p[1], (p,), tfirst=True, full_output=True, **TIGHT)
    return np.sum(y**2) * (report["nfe"][-1] > 0)


def dense_until_an_event(p):
    run = solved(p, (0, 9), events=ground, dense_output=True)
    return run.t_events[0][0] * run.y_events[0][0, 1] + run.sol(p[0])[0]


QUICK = {"times": at_times, "dense until an event": dense_until_an_event}
THOROUGH = {
    "dense": dense,
    "terminal": landing,
    "ends": at_the_ends,
    "second crossing": second_crossing,
    "bounds of the dense output": dense_to_its_end,
    "crossings": crossings,
    "bounces": bounces,
    "nested": nested,
    "odeint": by_odeint,
    "terminal with times": functools.partial(landing, t_eval=TIMES),
    "backwards": lambda p: at_the_ends(p, span=(p[1], -p[3])),
    "integer times": lambda p: solved(p, (0, 2), t_eval=[0, 1, 2]).y.sum(),
    "vectorized": functools.partial(at_times, vectorized=True),
    "steps": functools.partial(at_times, max_step=0.1, first_step=0.01, atol=[1e-9, 1e-10]),
    "class": functools.partial(at_times, method=DOP853),
    "jac": functools.partial(at_times, method="LSODA", jac=exact_jacobian),
    "constant jac": functools.partial(at_times, method="BDF", jac=np.array([[0, 1], [-1, -0.7]])),
    "implicit event": functools.partial(landing, method="Radau"),
    **{x: functools.partial(at_times, method=x) for x in ("RK23", "LSODA")},
    **{x + " stiff": functools.partial(stiff, method=x) for x in ("Radau", "BDF", "LSODA")},
}
ROWS = [
    *(pytest.param(f, id=name) for name, f in QUICK.items()),
    *(in_the_long_run(f, id=name) for name, f in THOROUGH.items()),
]


@pytest.fixture
def unrecorded(monkeypatch):
    """A side exit would leave the solve to the recorder."""
    for name in ("odeint", "solve_ivp"):
        monkeypatch.setattr(recorded, name, lambda *_: pytest.fail("the graph was left"))


def assert_both_modes(f, transform):
    direction = np.cos(np.arange(len(P)))

    def both(p):
        value, pullback = pijit.vjp(f, p)
        return value, pullback(1.0)[0], pijit.jvp(f, [p], [direction])[1]

    (value, gradient, tangent), expected = transform(both)(P), differences(f, P, 1e-3)
    assert_close(value, f(P), 1e-8)
    assert_close(gradient, expected, 3e-5)
    assert_close(tangent, expected @ direction, 3e-5)


@pytest.mark.parametrize("f", [*ROWS, in_the_long_run(by_a_method)])
def test_a_captured_solve_has_both_modes(f, unrecorded):
    assert_both_modes(f, functools.partial(WHOLE.of, pijit.jit))


@pytest.mark.parametrize("f", ROWS)
def test_so_has_a_recorded_one(f, recorded_odes):
    assert_both_modes(f, pijit.jit)


@pytest.mark.parametrize("f", [in_the_long_run(f) for f in (at_times, dense, landing, by_odeint)])
@pytest.mark.parametrize("way", [NATIVE, BROKEN], ids=["c", "broken"])
def test_in_native_code_and_across_breaks(f, way, unrecorded):
    assert_close(way.of(pijit.grad, f)(P), differences(f, P, 1e-3), 3e-5)


@pytest.mark.parametrize("f", [in_the_long_run(area_under_the_curve)])
def test_an_integral_of_the_dense_output(f, unrecorded):
    assert_close(NATIVE.of(pijit.grad, f)(P), differences(f, P, 1e-3), 3e-5)


def test_a_loop_of_solves_runs_natively(unoptimised):
    def decay(y, t, p):
        return -p[0] * y

    def f(p, doses):
        total = 0.0
        for dose in doses:
            total += odeint(decay, dose, [0, 1], (p,))[1, 0] ** 2
        return total

    gradient, doses, called = strictly(pijit.grad, f, "c"), np.arange(1.0, 30), set()
    expected = -2 * np.exp(-2 * P[0]) * np.sum(doses**2)
    assert call_compiled(gradient, "c", P, doses)[0] == pytest.approx(expected, rel=1e-6)
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_name))
    gradient(P, doses)
    sys.setprofile(None)
    assert "odeint" in called and not {"decay", "graph"} & called


@pytest.mark.parametrize("f", [in_the_long_run(f) for f in (at_times, dense, landing)])
def test_second_order(f, ode_engine):
    gradient = pijit.grad(f)
    assert_close(pijit.hessian(f)(P), differences(gradient, P, 1e-3), 1e-4)


@pytest.mark.parametrize("method", [in_the_long_run("RK45"), in_the_long_run("LSODA")])
def test_a_fast_forcing_that_shows_only_in_the_second_order(method, unrecorded):
    def f(k):
        run = solve_ivp(lambda t, y: [k * k * np.cos(300 * t)], (0, 1), [0.0], method, rtol=1e-8)
        return run.y[0, -1]

    assert pijit.hessian(f)(0.0) == pytest.approx(2 * np.sin(300) / 300, rel=1e-4)


@pytest.mark.parametrize("f", [in_the_long_run(at_times), in_the_long_run(landing)])
def test_a_batch_of_solves(f, unrecorded):
    batch = np.array([P, 1.1 * P])
    found = WHOLE.of(pijit.jit, pijit.vmap(pijit.grad(f)))(batch)
    assert_close(found, np.array([differences(f, p, 1e-3) for p in batch]), 3e-5)


@pytest.mark.parametrize("method", [in_the_long_run("RK45"), in_the_long_run("LSODA")])
def test_a_jacobian_whose_sizes_vary(method, unrecorded):
    def f(k, y0, times):
        run = solve_ivp(lambda t, y: -k * y, (0, times[-1]), y0, method, times, rtol=1e-8)
        if not run.success:
            raise RuntimeError(run.message)
        return run.y

    jacobian = strictly(pijit.jacobian, f, "numpy")
    for size in (2, 3, 4):
        y0, times = np.arange(1.0, size + 1), np.linspace(0, 1, size + 3)
        assert_close(jacobian(0.5, y0, times), -np.outer(y0, times * np.exp(-0.5 * times)), 1e-5)
    assert pijit.stats(jacobian).graphs == 2


def assert_same_result(found, expected):
    assert type(found) is type(expected) and [*found] == [*expected]
    assert [*map(type, found.values())] == [*map(type, expected.values())]
    for name in expected:
        if name == "sol" and expected.sol:
            assert type(found.sol) is type(expected.sol)
            assert_allclose(found.sol(TIMES), expected.sol(TIMES), 1e-9)
        elif name in ("t", "y"):
            assert np.result_type(found[name]) == np.result_type(expected[name])
            assert_allclose(found[name], expected[name], 1e-8, 1e-12)
        else:
            np.testing.assert_equal(found[name], expected[name])


def never(t, y, p):
    return 1.0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "LSODA", "dense_output": True, "events": [never, lambda t, y, p: y[0] - 0.5]},
        in_the_long_run({"t_eval": [1, 2], "span": (0, 3)}),
        in_the_long_run({"t_eval": [], "span": (0, 3)}),
        in_the_long_run({"span": (1, 1)}),
        in_the_long_run({"events": []}),
        in_the_long_run({"method": "DOP853"}),
        in_the_long_run({"method": "Radau", "jac": exact_jacobian}),
        in_the_long_run({"method": "BDF", "jac": exact_jacobian}),
    ],
)
def test_the_result_is_scipys(options):
    def f(p):
        return solved(p, rtol=1e-4, **options)

    assert_same_result(captured(f)(P), f(P))


class OwnMethod(RK45):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"method": OwnMethod},
        in_the_long_run({"method": "BDF", "jac_sparsity": sparse.csr_array(np.ones((2, 2)))}),
        in_the_long_run(
            {"method": "Radau", "jac": lambda *given: sparse.csc_array(exact_jacobian(*given))}
        ),
    ],
)
def test_options_that_a_trace_may_not_take(options):
    f = functools.partial(at_the_ends, **options)
    assert_close(pijit.grad(lambda p: f(p))(P), differences(at_the_ends, P, 1e-3), 3e-5)


@pytest.mark.parametrize("method", [in_the_long_run("BDF")])
def test_a_sparse_jacobian_of_a_list_stays_in_the_graph(method, unrecorded):
    def f(p):
        return at_the_ends(p, method=method, jac=pijit.jacobian(swing, 1, sparse=True))

    assert_close(WHOLE.of(pijit.grad, f)(P), differences(at_the_ends, P, 1e-3), 3e-5)


def test_an_implicit_method_gets_the_exact_jacobian():
    def f(p, **options):
        return solved(p, method="Radau", dense_output=True, rtol=1e-4, **options)

    assert_same_result(captured(f)(P), f(P, jac=exact_jacobian))


def test_errors_and_warnings_are_scipys():
    with pytest.raises(ValueError, match="not within `t_span`"):
        captured(lambda p: solved(p, t_eval=[9.0]).y)(P)
    with pytest.raises(ValueError, match="`method` must be one of"):
        pijit.grad(lambda p: solved(p, method="Euler").y.sum())(P)
    with pytest.warns(UserWarning, match="no effect"):
        captured(lambda p: solved(p, min_step=0.1).y)(P)
    with pytest.warns(UserWarning, match="`rtol` is too small"):
        captured(lambda p, rtol: solved(p, rtol=rtol).y)(P, 1e-15)


@pytest.mark.parametrize("rtol", [1e-9, in_the_long_run(1e-15)])
@pytest.mark.filterwarnings("ignore:.*`rtol` is too small")
def test_a_solve_may_be_the_callback_of_another_solver(rtol, unrecorded):
    def shot(k, rtol):
        def miss(y0):
            return solve_ivp(lambda t, y: -k * y, (0, 0.1), [y0], rtol=rtol).y[0, -1] - 1

        return brentq(miss, 0, 9)

    assert captured(shot)(0.5, rtol) == pytest.approx(shot(0.5, rtol), rel=1e-10)


def test_a_solve_that_fails_has_scipys_result_and_no_gradient(ode_engine):
    def blown_up(k):
        return solve_ivp(lambda t, y: k * y * y, (0, 2), [1.0])

    assert pijit.jit(blown_up, wait=True)(1.0).message == blown_up(1.0).message
    line = blown_up.__code__.co_firstlineno + 1
    with pytest.raises(GradientError, match=rf"test_solve_ivp.py:{line}.* the solver failed"):
        pijit.grad(lambda k: blown_up(k).y[0, 1])(1.0)


def test_the_dense_output_has_no_gradient_beyond_its_span(ode_engine):
    with pytest.raises(GradientError, match="beyond its span"):
        pijit.grad(lambda p: solved(p, dense_output=True).sol(5.0)[0])(P)


def test_an_event_that_jumps_is_refused(ode_engine):
    def f(p):
        return solved(p, events=lambda t, y, p: np.sign(y[0] - 0.5)).t_events[0][0]

    with pytest.raises(GradientError, match=r"test_solve_ivp.py:\d+.* an event jumps"):
        pijit.grad(f)(P)


@pytest.mark.parametrize("dose", [lambda x: 2.0 * (x < 0), lambda x: 1 - np.tanh(1e15 * x)])
def test_a_jump_that_moves_has_its_derivative(dose):
    def f(k):
        return solve_ivp(lambda t, y: dose(t - k) - y, (0, 2), [0.0], **TIGHT).y[0, -1]

    assert pijit.grad(f)(0.7) == pytest.approx(2 * np.exp(0.7 - 2), rel=1e-6)


KNOTS = np.linspace(0, 1.2, 4)
FINE = {"rtol": 1e-11, "atol": 1e-12}


def driven(slope, y0=0.1):
    return solve_ivp(slope, (0, KNOTS[-1]), [y0], **FINE).y[0, -1]


def by_a_grid(p, y0=0.1, **options):
    grid = RegularGridInterpolator((KNOTS, 2 * KNOTS), np.cos(np.outer(p, p) / 2), **options)
    return driven(lambda t, y: grid([t, y[0]]) - 0.2 * y, y0)


def by_a_curve(kind, p):
    curve = kind(KNOTS, p)
    return driven(lambda t, y: curve(y / 2))


TABLES = {
    "linear": functools.partial(by_a_curve, interp1d),
    "spline": functools.partial(by_a_curve, CubicSpline),
    "kink in a total": lambda p: solve_ivp(
        lambda t, y: [-p[0] * y[0], 100 * max(y[0] - p[3], 0)], (30, 35), [1, 0], **FINE
    ).y[1, -1],
    "clamp": lambda p: driven(lambda t, y: p[1] - max(y[0] - p[3], 0)),
    "jump that is not reached": lambda p: driven(lambda t, y: p[1] * y * (y < 9 * p[0])),
}


@pytest.mark.parametrize("f", [by_a_grid, *(in_the_long_run(f, id=x) for x, f in TABLES.items())])
def test_a_switch_that_proves_to_be_a_kink_stays_in_the_graph(f, unrecorded):
    assert_close(WHOLE.of(pijit.grad, f)(P), differences(f, P, 1e-3), 3e-5)


@pytest.mark.parametrize("width", [in_the_long_run(1e-4)])
def test_a_narrow_window_that_has_no_effect_yet(width, unrecorded):
    def f(k):
        return driven(lambda t, y: 1 + k * y * (0.5 < y[0] < 0.5 + width))

    assert WHOLE.of(pijit.grad, f)(0.0) == pytest.approx(width * (0.5 + width / 2), rel=1e-4)


def off_the_grid(p):
    return by_a_grid(p, 2.2, bounds_error=False, fill_value=2.0)


def crossing_over(p):
    def slope(t, y):
        total = 0.0
        for n in range(8):  # one of these rises, as another falls
            total += (y[n] > p[3]) * 1e-3 * (n + 1)
        return np.array([1, -1, p[0] * y[2], 0, 0, 0, 0, 0, total])

    y0 = np.array([0.1, 0.3, 0, 0, 0, 0, 0, 0, 0])
    return 1e3 * solve_ivp(slope, (0, 1), y0, **FINE).y[-1, -1]


@pytest.mark.parametrize("f", [in_the_long_run(off_the_grid), in_the_long_run(crossing_over)])
def test_one_that_jumps_is_a_break_from_then_on(f, monkeypatch):
    monkeypatch.setattr(fields, "_JUMPED", set())
    gradient, expected = pijit.grad(f), differences(f, P, 1e-2)
    with mock.patch.object(reports, "of_side_exit", wraps=reports.of_side_exit) as exits:
        for _ in range(2):
            assert_close(gradient(P), expected, 3e-5)
    assert fields._JUMPED and exits.call_count <= 1  # with a `try` in SciPy, it is traced anew
    assert "may switch at test_solve_ivp.py" in str(pijit.explain(gradient))


def test_a_complex_state_has_a_value_and_is_refused_a_gradient():
    def f(k):
        return np.abs(solve_ivp(lambda t, y: (1j - k) * y, (0, 1), [1 + 0j]).y[0, -1])

    assert pijit.jit(f, wait=True)(0.5) == f(0.5)
    with pytest.raises(GradientError, match="its state is complex"):
        pijit.grad(f)(0.5)


@pytest.mark.parametrize("options", [in_the_long_run({}), in_the_long_run({"dense_output": True})])
def test_a_result_on_tensors_keeps_its_gradients_outside_the_call(options):
    def end(run):
        return run.sol(1.0)[0] if options else run.y[0, -1]

    end(pijit.jit(lambda p: solved(p, **options))(p := Tensor(P, requires_grad=True))).backward()
    assert_close(p.grad, differences(lambda p: end(solved(p, **options)), P, 1e-3), 3e-5)


def test_a_sparse_matrix_with_a_gradient_in_the_right_hand_side():
    def diffused(p):
        matrix = p[0] * sparse.diags([1.0, -2, 1], [-1, 0, 1], shape=(4, 4), format="csr")
        return solve_ivp(lambda t, y: matrix @ y, (0, 0.2), p, **TIGHT).y[0, -1]

    assert_close(pijit.grad(diffused, fullgraph=True)(P), differences(diffused, P), 1e-6)
