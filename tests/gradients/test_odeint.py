"""Gradients through `scipy.integrate.odeint`. Those through switches are in a file of their own."""

import dataclasses
import math
import os
import threading
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import differences, slope_along
from scipy.integrate import ODEintWarning, odeint
from scipy.linalg import expm
from seeds import IS_LONG

import pijit
from pijit import GradientError, Tensor

pytestmark = pytest.mark.usefixtures("uncompiled", "ode_engine")

Y0, T, K = np.array([1.0, 0.5]), np.array([0.1, 0.4, 1.0]), np.array([1.1, 0.4])
TIGHT = {"rtol": 1e-11, "atol": 1e-11}
long = pytest.mark.skipif(not IS_LONG, reason="it takes seconds")


def predators(y, t, k, forcing, count):
    prey, hunters = y
    return [k[0] * prey - prey * hunters + forcing * np.sin(count * t), k[1] * prey - hunters]


def by_args(y0, t, k, forcing):
    return np.sum(np.sin(odeint(predators, y0, t, args=(k, forcing, 2), **TIGHT)))


def by_closure(y0, t, k, forcing):
    rates = np.zeros(2)
    rates[:] = k

    def slope(time, y):
        change = np.zeros(2)
        change[:] = predators(y, time, rates, forcing, 2)
        return change

    ys, report = odeint(slope, [y0[0], y0[1]], t, tfirst=True, full_output=True, **TIGHT)
    assert "successful" in report["message"]
    return np.sum(np.sin(ys))


@pytest.mark.parametrize("f", [by_args, by_closure])
def test_gradients_in_the_start_the_times_and_the_parameters(f, ode_method):
    args = [Y0, T, K, 0.3]
    value, gradients = pijit.value_and_grad(f, (0, 1, 2, 3))(*args)
    assert value == pytest.approx(f(*args))
    for position, gradient in enumerate(gradients):
        direction = np.random.default_rng(0).uniform(0.5, 1.5, np.shape(gradient))
        expected = slope_along(f, args, position, direction, 1e-4)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5)


def decayed(k, times=(0, 1, 1, 2), **options):
    return odeint(lambda y, t, k: -k * y, 3.0, times, (k,), **options)[-1, 0]


@pytest.mark.parametrize("options", [{}, {"Dfun": lambda y, t, k: [[-k]], "atol": [1e-9]}])
def test_scalars_repeated_times_and_options(options, ode_method):
    found = pijit.grad(lambda k: decayed(k, **options))(0.5)
    assert found == pytest.approx(-6 / np.e, rel=1e-5)


def test_second_order():
    second = pijit.hessian(lambda k: decayed(k, (0, 0.5), rtol=1e-6))(2.0)
    assert second == pytest.approx(0.75 / np.e, rel=1e-4)


def test_tensors_in_a_jitted_function():
    k = Tensor(0.5, requires_grad=True)
    pijit.jit(decayed)(k).backward()
    assert_allclose(k.grad, -6 / np.e, rtol=1e-5)


class Model:
    def __init__(self, k):
        self.k = k


@dataclasses.dataclass(frozen=True)
class Decay:
    rate: float
    name: str


def test_records_in_the_arguments_and_the_closure():
    def last(k):
        source = types.SimpleNamespace(k=k[1])
        args = (Decay(k[0], "slow"),)
        return odeint(lambda y, t, decay: -decay.rate * source.k * y, 1.0, [0, 1], args)[1, 0]

    assert_allclose(pijit.grad(last)(K), -K[::-1] * np.exp(-K.prod()), 1e-6)


def test_a_gradient_that_arrives_through_an_object_is_refused_however_late(recorded_odes):
    def f(k):
        model = Model(k)
        return odeint(lambda y, t: -y * (model.k if t > 0.5 else 1), Y0, T).sum()

    with pytest.raises(GradientError, match="pass that value in `args`"):
        pijit.grad(f)(0.5)


@pytest.mark.parametrize("use", [lambda k: -np.array([k[0], k[1]]), lambda k: k[0] > 1])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.usefixtures("recorded_odes")
def test_so_is_one_that_is_converted_compared_or_stored_in_a_plain_array(use, is_stored):
    def f(k):
        model = Model(np.zeros(2) if is_stored else k.copy())
        model.k[:] = k
        return odeint(lambda y, t: use(model.k) * y, Y0, T).sum()

    with pytest.raises(GradientError, match="pass that value in `args`"):
        pijit.grad(f)(K)


WEIGHT = 0.0


@pytest.mark.parametrize("way", ["closure", "helper", "global", "attribute", "array"])
def test_a_right_hand_side_that_changed_since_is_differentiated_as_it_was(way, monkeypatch):
    model, array = Model(0.0), np.zeros(1)

    def total(k):
        slope = {
            "closure": lambda y, t, k: -(1 + k * weight) * y,
            "helper": lambda y, t, k: -rate(k) * y,
            "global": lambda y, t, k: -(1 + k * WEIGHT) * y,
            "attribute": lambda y, t, k: -(1 + k * model.k) * y,
            "array": lambda y, t, k: -(1 + k * array) * y,
        }[way]

        def rate(k):
            return 1 + k * weight

        found = 0.0
        for weight in (1.0, 4.0):
            model.k = array[0] = weight
            monkeypatch.setitem(globals(), "WEIGHT", weight)
            found += odeint(slope, 1.0, [0, 1], (k,), rtol=1e-6)[1, 0]
        return found

    assert pijit.grad(total)(0.0) == pytest.approx(-5 / np.e, rel=1e-4)


@pytest.mark.usefixtures("ode_method")
def test_a_right_hand_side_that_changes_between_backward_passes():
    def solved(k, end):
        return odeint(lambda y, t: -k * weight * y, 1.0, [0, end], rtol=1e-6)[1, 0]

    weight = 1.0
    pullback = pijit.vjp(solved, 1.0, 1.0)[1]
    for weight in (1.0, 4.0):  # noqa: B007
        assert_allclose(pullback(1.0), -1 / np.e, 1e-4)


def test_backward_ends_before_the_caller_can_change_the_right_hand_side():
    def total(k):
        return np.sum(np.ones(50_000) * odeint(slope, 1.0, [0, 1], (k,))[1, 0])

    def slope(y, t, k):
        threads.add(threading.current_thread())
        os.getpid()
        return -k * y

    threads = set()
    pijit.jit(total)(k := Tensor(1.0, requires_grad=True)).backward()
    assert k.grad == pytest.approx(-50_000 / np.e, rel=1e-6)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("start", [(1.0, 1.0), (1.0, 0.0), (1.0, 1e-14), (0.0, 1.0)])
def test_a_change_that_cannot_be_undone_is_refused_even_if_the_solution_hides_it(start, ode_engine):
    table = np.ones(10_000)

    def last(x):
        found = odeint(lambda y, t: -(1 + x[1] * table[0]) * y, x[0], T)[-1, 0]
        table[0] = 2
        return found

    if ode_engine == "traced":  # a graph keeps what the solve has read
        decay = np.exp(-0.9 * (1 + start[1]))
        assert_allclose(pijit.grad(last)(np.array(start)), [decay, -0.9 * start[0] * decay], 1e-6)
        return
    with pytest.raises(GradientError, match="other values than in the forward pass"):
        pijit.grad(last)(np.array(start))


def test_a_right_hand_side_that_rejects_parameters_beside_its_own():
    def slope(y, t, k):
        if k < 1:
            raise ValueError
        return -k * y

    found = pijit.grad(lambda k: odeint(slope, 1.0, [0, 1], (k,))[1, 0])(1.0)
    assert found == pytest.approx(-1 / np.e, rel=1e-6)


def test_errors_keep_their_types():
    with pytest.raises(ValueError, match="one-dimensional"):
        pijit.grad(lambda y: odeint(lambda y, t: y, np.outer(y, y), T).sum())(Y0)
    with pytest.raises(KeyError):
        pijit.grad(lambda y: odeint(lambda y, t: {}[t], y, T).sum())(Y0)


def test_the_value_and_the_report_are_those_of_scipy():
    def solved(k):
        ys, report = odeint(predators, Y0, T, (k, 0.3, 2), rtol=1e-4, full_output=True)
        return ys.sum(), (ys, report)

    (_, (ys, report)), _ = pijit.value_and_grad(solved, has_aux=True)(K)
    np.testing.assert_array_equal(ys, solved(K)[1][0])
    np.testing.assert_array_equal(report["nfe"], solved(K)[1][1]["nfe"])


@pytest.mark.parametrize("absorb", [3.0, 3e7])
def test_a_fast_mode_between_sparse_outputs(absorb, ode_method):
    hours = np.array([0, 0.5, 2, 24])

    def solved(p):
        def rates(y, t):
            return [-p[0] * y[0], p[0] * y[0] - p[1] * y[1]]

        return np.sum(odeint(rates, [10.0, 0], hours)[:, 1] ** 2)

    def exact(p):
        decays = np.exp(-p[1] * hours) - np.exp(-p[0] * hours)
        return np.sum((10 * p[0] / (p[0] - p[1]) * decays) ** 2)

    p = np.array([absorb, 0.1])
    assert_allclose(p * pijit.grad(solved)(p), p * pijit.grad(exact)(p), 1e-6, 1e-7)


@long
def test_stiff_kinetics_over_many_decades(ode_method):
    def rates(y, t, k):
        first, second, third = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return np.array([third - first, first - second - third, second])

    def fast_species(log_k, rtol=1e-7):
        options = {"rtol": rtol, "atol": rtol * np.array([1e-4, 1e-8, 1e-2]), "mxstep": 9000}
        ys = odeint(rates, [1.0, 0, 0], [0, 40, 4e7], (np.exp(log_k),), **options)
        return np.log(ys[1:, 1]).sum()

    log_k = np.log([0.04, 3e7, 1e4])
    expected = differences(lambda x: fast_species(x, 1e-11), log_k, 1e-3)
    assert_allclose(pijit.grad(fast_species)(log_k), expected, 1e-4)


@long
def test_a_relaxation_oscillator(ode_method):
    def last(p, tolerance=1e-7):
        def slope(y, t):
            return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0]]

        return odeint(slope, [p[1], 0], [0, 30], rtol=tolerance, atol=tolerance, mxstep=9000)[1, 0]

    p = np.array([30.0, 2.0])
    assert_allclose(pijit.grad(last)(p), differences(lambda x: last(x, 1e-12), p, 1e-3), 1e-4)


def test_a_very_stiff_system_at_rest_whose_steps_must_be_held_back(ode_method):
    def last(k):
        return odeint(lambda y, t: [1e11 * (k - y[0]), y[0] - y[1]], [2, 2], [0, 1, 1e3])[2, 1]

    assert pijit.grad(last)(2.0) == pytest.approx(1, rel=1e-4)


def test_an_oscillator_at_rest_whose_state_gives_no_hint_of_its_derivative(ode_method):
    def last(force):
        return odeint(lambda y, t: [y[1], force - 400 * y[0]], [0, 0], [0, 3])[1, 0]

    assert pijit.grad(last)(0.0) == pytest.approx((1 - np.cos(60)) / 400, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_units_of_parameters_do_not_matter(scale, ode_method):
    def last(rate, source):
        return odeint(lambda y, t: source - rate / scale * y, 1.0, [0, 2])[1, 0]

    found = pijit.grad(last, (0, 1))(scale, 1e-20)
    assert_allclose(found, [-2 * np.exp(-2) / scale, 1 - np.exp(-2)], 1e-6)


def test_a_state_that_is_tiny_or_decays_far(ode_method):
    def logarithm(k):
        return np.log(odeint(lambda y, t: -k * y, 1e-12, [0, 40], atol=1e-45, mxstep=900)[1, 0])

    assert pijit.grad(logarithm)(1.0) == pytest.approx(-40, rel=1e-5)


@pytest.mark.parametrize("k", [0.3, 0.7, 1.3])
def test_a_parameter_whose_derivative_is_only_rounding(k, ode_method):
    found = pijit.grad(lambda k: odeint(lambda y, t: -y * k / k, Y0, T).sum())(k)
    assert found == pytest.approx(0, abs=1e-14)


def test_an_infinite_jacobian_at_the_start(ode_method):
    def level(p):
        return odeint(lambda y, t: p[0] - p[1] * np.sqrt(y), 0.0, [0, 2], **TIGHT)[1, 0]

    assert_allclose(pijit.grad(level)(K), differences(level, K, 1e-4), 1e-5)


def test_a_narrow_pulse_that_scipy_was_told_about(ode_method):
    def last(p):
        def slope(y, t):
            return -p[0] * y * np.exp(-(((t - 70) / 0.01) ** 2))

        return odeint(slope, p[1], [0, 70, 100], tcrit=[70, 100])[2, 0]

    area = 0.01 * np.sqrt(np.pi)
    expected = np.exp(-50 * area) * np.array([-2 * area, 1])
    assert_allclose(pijit.grad(last)(np.array([50.0, 2.0])), expected, 1e-5)


def test_many_parameters(ode_engine):
    def linear(matrix, y0):
        return np.sin(odeint(lambda y, t: matrix @ y, y0, T, **TIGHT)[-1]).sum()

    def exact(matrix, y0):
        return np.sin(expm(matrix * (T[-1] - T[0])) @ y0).sum()

    rng = np.random.default_rng(0)
    args = rng.normal(size=(20, 20)) / 4 - np.diag(np.geomspace(1, 1e3, 20)), rng.normal(size=20)
    for pair in zip(*(pijit.grad(f, (0, 1))(*args) for f in (linear, exact)), strict=True):
        assert_allclose(*pair, 1e-7, 1e-12)


def test_a_banded_system_with_its_jacobian():
    size = 60
    y0 = np.sin(np.linspace(0, 3, size))

    def slope(y, t, k):
        padded = np.concatenate([np.zeros(2), y, np.zeros(1)])
        return k[0] * (padded[1:-2] - 2 * y + padded[3:]) + k[1] * (padded[:-3] - y)

    def bands(y, t, k):
        return np.tile([k[0], -2 * k[0] - k[1], k[0], k[1]], (size, 1))

    def heat(k):
        options = {"col_deriv": True, "ml": 2, "mu": 1, "mxstep": 5000, **TIGHT}
        return odeint(slope, y0, [0, 1], (k,), bands, **options)[1, 20]

    def exact(k):
        diagonal = -(2 * k[0] + k[1]) * np.eye(size) + k[1] * np.eye(size, k=-2)
        return (expm(diagonal + k[0] * (np.eye(size, k=1) + np.eye(size, k=-1))) @ y0)[20]

    k = np.array([900.0, 30.0])
    assert_allclose(pijit.grad(heat)(k), pijit.grad(exact)(k), 1e-6)


@pytest.mark.parametrize("times", [[2, 2, 1.5, 0.5, 0.5], [1, 1], [1], [1e9, 1e9 + 1]])
def test_times_that_decrease_repeat_or_are_far_from_zero(times, ode_method):
    def solved(k, y0, t):
        return np.sum(odeint(lambda y, t: -k * y, y0, t)[:, 0] ** 2)

    def exact(k, y0, t):
        return np.sum((y0 * np.exp(-k * (t - t[0]))) ** 2)

    args = 0.7, 1.5, np.array(times, float)
    for pair in zip(*(pijit.grad(f, (0, 1, 2))(*args) for f in (solved, exact)), strict=True):
        assert_allclose(*pair, 1e-5, 1e-12)


def test_nothing_is_evaluated_beyond_a_critical_time(ode_method):
    def last(k):
        return odeint(lambda y, t: k * math.sqrt(1 - t), 0.0, [0, 1], tcrit=[1.0], hmax=0.3)[1, 0]

    assert pijit.grad(last)(2.0) == pytest.approx(2 / 3, rel=1e-6)


def test_a_jacobian_that_closes_over_a_parameter():
    def last(k):
        def jacobian(t, y):
            return np.array([[-k]])

        return odeint(lambda t, y: k * (t - y), 0.0, [0, 1], Dfun=jacobian, tfirst=True)[1, 0]

    assert pijit.grad(last)(1e4) == pytest.approx(1e-8, rel=1e-5)


def test_nested_arguments_and_a_right_hand_side_that_is_not_captured(ode_method):
    log = []

    def slope(y, t, named, log):
        log.append(os.getpid())
        return -named["rates"][0] * named["rates"][1] * y

    def last(k):
        args = {"rates": [k[0], k[1:]], "name": "decay"}, log
        return odeint(slope, 1.0, [0, 1], args, rtol=1e-6)[1, 0]

    assert_allclose(pijit.grad(last)(K), -K[::-1] * np.exp(-K.prod()), 1e-4)
    assert log


def forced(x):
    return odeint(lambda y, t: np.cos(t) - x[0] * y, x[1], x[2:])[-1, 0]


def forced_exactly(x):
    k, y0, start, stop = x
    steady = (k * np.cos(x[2:]) + np.sin(x[2:])) / (1 + k * k)
    return (y0 - steady[0]) * np.exp(-k * (stop - start)) + steady[1]


X = np.array([0.7, 1.5, 0.2, 1.1])


def test_a_hessian_in_all_the_inputs(ode_method):
    assert_allclose(pijit.hessian(forced)(X), pijit.hessian(forced_exactly)(X), 1e-5, 1e-7)


def test_forward_mode_and_forward_over_reverse():
    for transform in (lambda f: f, pijit.grad):
        found, expected = (
            pijit.jvp(transform(f), [X], [X[::-1]]) for f in (forced, forced_exactly)
        )
        assert_allclose(found, expected, 1e-5, 1e-7)


def test_a_gradient_is_differentiated_in_a_tensor_that_it_reaches_by_closure():
    k = Tensor(0.5, requires_grad=True)
    pijit.grad(lambda y: odeint(lambda y, t, k: -k * y, y, [0, 1], (k,))[1, 0] ** 2)(1.0).backward()
    assert_allclose(k.grad, -4 / np.e, rtol=1e-6)


def test_third_order():
    third = pijit.grad(pijit.grad(pijit.grad(lambda k: decayed(k, (0, 0.5), rtol=1e-6))))(2.0)
    assert third == pytest.approx(-0.375 / np.e, rel=1e-4)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_second_order_in_any_units(scale):
    second = pijit.hessian(lambda k: decayed(k / scale, (0, 9)))(0.1 * scale)
    assert second == pytest.approx(243 * np.exp(-0.9) / scale**2, rel=1e-5, abs=0)


def test_a_custom_rule_in_the_right_hand_side_to_second_order():
    times = pijit.custom_vjp(lambda k, y: k * y, lambda k, y, out, d: (np.sum(d * y), d * k))

    def last(k):
        return odeint(lambda y, t: -times(k, y), 1.0, [0, 2], rtol=1e-6)[1, 0]

    assert pijit.hessian(last)(0.5) == pytest.approx(4 / np.e, rel=1e-4)


def test_native_code_gives_the_same(monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "c")
    gradient = pijit.grad(lambda k: odeint(lambda y, t: -k * y * (t < k), 1.0, [0, 2])[1, 0])
    for _ in range(2):
        assert gradient(1.5) == pytest.approx(-3 * np.exp(-2.25), rel=1e-6)
        pijit.wait()


@pytest.mark.parametrize(
    ("slope", "options"), [(lambda y, t, k: k * y * y, {}), (lambda y, t, k: -k * y, {"mxstep": 3})]
)
def test_a_solve_that_failed_is_refused(slope, options):
    gradient = pijit.grad(lambda k: odeint(slope, 1.0, [0, 2], (k,), **options)[1, 0])
    with pytest.warns(ODEintWarning), pytest.raises(GradientError, match="the solver failed"):
        gradient(1.0)


def test_values_that_are_far_from_the_solution_are_refused():
    def lorenz(y, t, r):
        return [10 * (y[1] - y[0]), y[0] * (r - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]

    def last(r):
        return odeint(lorenz, [-8, 7, 27], [0, 15], (r,), rtol=1e-4, mxstep=9000)[1, 0]

    with pytest.raises(GradientError, match="too far from the solution"):
        pijit.grad(last)(28.0)


def test_a_complex_parameter_is_refused():
    with pytest.raises(GradientError, match="complex parameter"):
        pijit.grad(lambda k: odeint(lambda y, t: -abs(k) * y, Y0, T).sum())(1 + 1j)
