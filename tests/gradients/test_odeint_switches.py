"""Gradients through `odeint` when the right-hand side switches."""

import bisect
import itertools
import math
import operator
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import slope_along
from scipy.integrate import odeint, solve_ivp
from scipy.interpolate import interp1d
from scipy.special import gamma
from seeds import one_in

import pijit
from pijit import GradientError
from pijit._transforms.ode import solution, stepping

pytestmark = pytest.mark.usefixtures("uncompiled", "ode_engine")

Y0, TIMES, P = np.array([0.2, 0.7]), np.array([0, 1.3, 5]), np.array([2.1, 0.3])
GRID, TABLE = np.arange(7.0), np.array([0, 1, 0.5, 2, 1, 0, 1])
FORCING = interp1d([0, 2.1, 9], [0, 1, 0])
STEPS = interp1d([0, 2, 9], [1, -1, 0], "previous")


class Model:
    def __init__(self, k):
        self.k = k


def doses(y, t, p):
    rate = 0.0
    for number in range(6):
        if number * p[0] < t < number * p[0] + 0.6:
            rate += 1
    return rate


def not_captured(y, t, p):
    if t < p[0]:
        os.getpid()
        return 2.0
    return 0.0


def masked(y, t, p):
    rates = np.ones(2)
    rates[y > 0.8 * p[0]] = p[0] / 3
    return rates


# Each is a source term, beside a decay.
JUMPS = {
    "if": lambda y, t, p: 2.0 if t < p[0] else 0.0,
    "state against parameter": lambda y, t, p: np.where(y > 0.7 * p[0], 0.9, 2.0),
    "state against constant": lambda y, t, p: np.where(y > 1.5, 1.1, p[0]),
    "comparisons as numbers": lambda y, t, p: (t > p[0]) * (t <= 2 * p[0]),
    "sign": lambda y, t, p: np.sign(t - p[0]),
    "copysign": lambda y, t, p: np.copysign(1, t - p[0]),
    "heaviside": lambda y, t, p: np.heaviside(t - p[0], 0.5),
    "floor": lambda y, t, p: math.floor(t / p[0]),
    "ceil": lambda y, t, p: np.ceil(y / p[0]),
    "round": lambda y, t, p: round(t / p[0]) + round(t / p[0] / 9, 1),
    "index": lambda y, t, p: TABLE[int(t / p[0])],
    "remainder": lambda y, t, p: t % p[0] < p[1],
    "fmod": lambda y, t, p: np.fmod(-t, p[0]),
    "parity": lambda y, t, p: (t // p[0] % 2 == 0) + bool(np.floor(t / p[0])),
    "searchsorted": lambda y, t, p: TABLE[np.searchsorted(GRID * p[0], t)],
    "digitize": lambda y, t, p: TABLE[np.digitize(t, GRID * p[0])],
    "bisect": lambda y, t, p: TABLE[bisect.bisect([p[0], 2 * p[0]], t)],
    "argmax": lambda y, t, p: TABLE[np.argmax(np.array([t, p[0]]))],
    "lexsort": lambda y, t, p: np.lexsort(np.array([[t, p[0]]]))[0],
    "angle": lambda y, t, p: np.angle(np.exp(1j * t * p[0])),
    "end of a table": lambda y, t, p: np.interp(t - p[0], GRID, TABLE + 1, left=0),
    "start of a table": lambda y, t, p: np.interp(t, GRID + p[0], TABLE + 1, left=0),
    "table of the state": lambda y, t, p: np.interp(y, [0, 0.7 * p[0]], [2, 1.5], right=0.9),
    "repeated knot": lambda y, t, p: np.interp(t - p[0], [-9, 1, 1, 9], [0, 1, 3, 2]),
    "pole": lambda y, t, p: np.arctan(np.tan(t - p[0])),
    "quotient": lambda y, t, p: 2 - (y - p[0]) / abs(y - p[0]) / 2,
    "too steep to resolve": lambda y, t, p: np.tanh(1e15 * (t - p[0])),
    "steep": lambda y, t, p: np.tanh(1e9 * (t - p[0])) / 100,
    "loop": doses,
    "break": not_captured,
    "mask": masked,
    "tested twice": lambda y, t, p: (t < p[0]) + (2 * p[0] > 2 * t) * y / 2,
    "with a fixed one": lambda y, t, p: (t < p[0]) + 3.0 * (t > 2.1),
    "with another": lambda y, t, p: (t < p[0]) + 2.0 * (t < 7 * p[1]),
    "cancelling another": lambda y, t, p: 1.0 * (t < p[0]) + (t >= 7 * p[1]),
}
WITHOUT_MOVING_JUMPS = {
    "fixed time": lambda y, t, p: p[0] if t < 2 else 0,
    "short window with no effect yet": lambda y, t, p: (p[0] - 2.1) * (2 < t < 2.05),
    "maximum and abs": lambda y, t, p: np.maximum(t - p[0], 0) - np.abs(y - 1),
    "max": lambda y, t, p: max(t - p[0], 0),
    "continuous where": lambda y, t, p: p[0] - np.where(y > 1, y - 1, 0),
    "interp": lambda y, t, p: np.interp(t - p[0], GRID, TABLE) + np.interp(y, GRID, TABLE),
    "table of parameters": lambda y, t, p: np.interp(t, [1, 2], p, left=0) + FORCING(t),
    "opaque in the time": lambda y, t, p: p[0] * FORCING(t) + (FORCING(t) > 0.5),
    "opaque jump": lambda y, t, p: p[0] * STEPS(t),
    "starts on a threshold": lambda y, t, p: p[0] + np.sign(y - Y0) + (y == 0.2),
}
REFUSED = {
    "equality": lambda y, t, p: np.maximum(t, p[0]) == t,
    "truth": lambda y, t, p: bool(np.maximum(t - p[0], 0)),
    "conversion by a builtin": lambda y, t, p: operator.methodcaller("__int__")(t / p[0]),
    "opaque function": lambda y, t, p: np.array_equiv(np.maximum(t - p[0], 0), 0),
    "branch cut": lambda y, t, p: np.log(np.exp(1j * t * p[0])).imag,
    "order matters": lambda y, t, p: (t < p[0]) * (t < 7 * p[1]),
    "too often": lambda y, t, p: np.floor(p[0] * (t + 1) * 1e15) / 1e15 * (t > 1),
}


def loss(p, source):
    return np.sin(odeint(lambda y, t: source(y, t, p) - p[1] * y, Y0, TIMES, hmax=0.1)).sum()


def reference(p, source):
    """By another solver, as LSODA can stall after a jump at the tolerance needed here."""
    options = {"t_eval": TIMES, "rtol": 1e-10, "atol": 1e-10, "max_step": 0.04}
    run = solve_ivp(lambda t, y: source(y, t, p) - p[1] * y, TIMES[[0, -1]], Y0, **options)
    return np.sin(run.y).sum()


def check(source):
    direction = np.array([1, 0.4])
    expected = slope_along(reference, [P, source], 0, direction, 3e-4)
    assert pijit.grad(loss)(P, source) @ direction == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", one_in(2, [*JUMPS, *WITHOUT_MOVING_JUMPS]))
def test_a_switch_has_its_derivative(name):
    check((JUMPS | WITHOUT_MOVING_JUMPS)[name])


@pytest.mark.parametrize(
    "name", ["state against parameter", "with another", "short window with no effect yet"]
)
def test_so_it_has_by_the_adjoint(name, monkeypatch):
    monkeypatch.setattr(solution, "MOST_FORWARD_STATES", 0)
    check((JUMPS | WITHOUT_MOVING_JUMPS)[name])


@pytest.mark.parametrize("source", REFUSED.values(), ids=REFUSED)
def test_any_other_is_refused_by_its_line(source):
    line = source.__code__.co_firstlineno
    with pytest.raises(GradientError, match=f"switches at test_odeint_switches.py:{line},"):
        pijit.grad(loss)(P, source)


@pytest.mark.usefixtures("ode_method")
def test_the_start_moves_a_switch_also_backwards_in_time():
    def last(y0):
        return odeint(lambda y, t: np.where(y > 1, -3.0 * y, -y), y0, [0, -2])[1, 0]

    assert pijit.grad(last)(0.5) == pytest.approx(3 * 0.25 * np.exp(6), rel=1e-6)


def test_the_solver_does_not_stall_after_a_jump():
    """Without restarts, LSODA keeps to a tiny step on some of these."""
    for rate, tolerance in itertools.product((0.5, 0.9, 1.1), (1e-10, 1e-11, 1e-12)):
        *_, last = stepping.pieces(
            lambda t, y, rate=rate: np.where(y > 1.5, rate, 2.1) - 0.3 * y,
            Y0,
            np.linspace(0, 5, 256)[1:],
            stepping.Tolerances(tolerance, np.full(2, tolerance)),
            None,
        )
        crossed = np.log((7 - Y0) / 5.5) / 0.3
        expected = rate / 0.3 + (1.5 - rate / 0.3) * np.exp(-0.3 * (5 - crossed))
        assert_allclose(last.state(5.0), expected, 1e-7)


def test_a_state_that_stops_at_a_threshold():
    def area(p):
        return odeint(lambda y, t: [-p[0] if y[0] > 0 else 0, y[0]], [p[1], 0], [0, 3])[1, 1]

    assert_allclose(pijit.grad(area)(np.array([1.0, 2])), [-2, 2], 1e-6)


@pytest.mark.parametrize(("k", "tolerance"), [(0.667, 1e-9), (0.51, 1e-10), (1.216, 1e-12)])
@pytest.mark.parametrize("sign", [np.sign, lambda x: x / (abs(x) + 1e-300)])
def test_a_threshold_between_the_interpolants_of_two_steps(k, tolerance, sign):
    def last(k):
        def slope(y, t):
            return 0.1 + (k - 0.1) * (1 - sign(y - 5)) / 2

        options = {"rtol": tolerance, "atol": tolerance, "mxstep": 5000}
        return odeint(slope, 0.5, np.linspace(0, 10, 21), **options)[-1, 0]

    assert pijit.grad(last)(k) == pytest.approx(0.45 / k**2, rel=1e-6)


def test_a_lag_before_a_table_starts():
    def area(lag):
        return odeint(lambda y, t: np.interp(t - lag, [0, 10], [1, 1.0], 0), 0.0, [0, 5])[1, 0]

    assert pijit.grad(area)(1.7) == pytest.approx(-1, rel=1e-6)


def test_a_jump_that_moves_for_no_visible_reason_is_refused():
    with pytest.raises(GradientError, match="cannot tell what decides"):
        pijit.grad(loss)(P, lambda y, t, p: np.arctan(gamma(-0.5 - t / p[0] / 2)))


@pytest.mark.parametrize(("delay", "unit"), [(1e-9, 1.0), (1e-20, 1.0), (1.0, 1e9)])
def test_so_is_one_whose_parameter_is_tiny_beside_the_time(delay, unit):
    def slope(y, t, delay):
        return np.arctan(gamma(-0.5 - (t - delay) / unit / 4)) / unit

    with pytest.raises(GradientError, match="cannot tell what decides"):
        pijit.grad(lambda x: odeint(slope, 1.0, [0, 3 * unit], (x,))[1, 0])(delay)


def test_a_fixed_jump_that_a_tiny_parameter_scales_is_not_refused():
    def last(k):
        return odeint(lambda y, t: np.exp(-k * 1e9) * np.maximum(STEPS(t), 0), 0.0, [0, 3])[1, 0]

    assert pijit.grad(last)(1e-9) == pytest.approx(-2e9 / np.e, rel=1e-6)


def test_dry_friction_from_rest():
    def last(p):
        return odeint(lambda y, t: [y[1], -y[0] - p[0] * np.sign(y[1])], [p[1], 0], [0, 8])[1, 0]

    assert_allclose(pijit.grad(last)(np.array([0.05, 1])), [1 - 5 * np.cos(8), np.cos(8)], 1e-6)


@pytest.mark.usefixtures("ode_method")
def test_a_kink_right_at_an_output():
    def area(k):
        return odeint(lambda y, t: np.maximum(t - k, 0), 0.0, [0, 1, 3]).sum()

    assert pijit.grad(area)(1.0) == pytest.approx(-2, rel=1e-7)


def test_controls_that_are_all_equal_so_that_the_state_shows_no_switch():
    def last(controls):
        return odeint(lambda y, t: controls[min(int(t), 39)] - 0.1 * y, 0.0, [0, 40])[1, 0]

    expected = np.diff(np.exp(0.1 * (np.arange(41) - 40))) / 0.1
    assert_allclose(pijit.grad(last)(np.zeros(40)), expected, 1e-6)


def test_sliding_along_a_threshold_is_refused():
    def last(k):
        return odeint(lambda y, t: -k * np.sign(y), 1.0, [0, 1.01], atol=1e-3)[1, 0]

    with pytest.raises(GradientError, match=r"switches.py:\d+, and the solution slides"):
        pijit.grad(last)(1.0)


def test_a_threshold_that_arrives_through_an_object_is_refused():
    def last(stop):
        model = Model(stop)
        return odeint(lambda y, t: (t < model.k) - y, 0.0, [0, 3])[1, 0]

    with pytest.raises(GradientError, match=r"switches.py:\d+ through an object"):
        pijit.grad(last)(1.0)


def test_second_order_through_a_kink_has_the_jump_of_the_first():
    def area(k):
        return odeint(lambda y, t: np.maximum(t - k, 0), 0.0, [0, 3])[1, 0]

    assert pijit.hessian(area)(1.0) == pytest.approx(1, rel=1e-6)


def test_second_order_through_a_moving_jump_is_refused():
    with pytest.raises(GradientError, match="only a first derivative"):
        pijit.hessian(loss)(P, JUMPS["if"])
