"""Gradients through `scipy.integrate.odeint`."""

import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import slope_along
from scipy.integrate import odeint

import pijit
from pijit import GradientError, Tensor

Y0, T, K = np.array([1.0, 0.5]), np.array([0.1, 0.4, 1.0]), np.array([1.1, 0.4])
TIGHT = {"rtol": 1e-11, "atol": 1e-11}


@pytest.fixture(autouse=True)
def uncompiled(strict, monkeypatch):
    """The adjoint's calls of `vjp` follow the environment, and compiling them takes long."""
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")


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
def test_gradients_in_the_start_the_times_and_the_parameters(f):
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
def test_scalars_repeated_times_and_options(options):
    found = pijit.grad(lambda k: decayed(k, **options))(0.5)
    assert found == pytest.approx(-6 / np.e, rel=1e-5)


def test_second_order():
    second = pijit.hessian(lambda k: decayed(k, (0, 0.5), rtol=1e-6))(2.0)
    assert second == pytest.approx(0.75 / np.e, rel=1e-4)


def test_tensors_in_a_jitted_function():
    k = Tensor(0.5, requires_grad=True)
    pijit.jit(decayed)(k).backward()
    assert_allclose(k.grad, -6 / np.e, rtol=1e-5)


def test_a_gradient_that_arrives_through_an_object_is_refused_however_late():
    def f(k):
        model = types.SimpleNamespace(k=k)
        return odeint(lambda y, t: -y * (model.k if t > 0.5 else 1), Y0, T).sum()

    with pytest.raises(GradientError, match="pass that value in `args`"):
        pijit.grad(f)(0.5)


def test_a_right_hand_side_that_changed_since_is_refused():
    def f(y):
        for rate in (1.0, 2.0):
            y = odeint(lambda y, t: -rate * y, y, T)[-1]  # noqa: B023
        return y.sum()

    with pytest.raises(GradientError, match="other values than in the forward pass"):
        pijit.grad(f)(Y0)


def test_errors_keep_their_types():
    with pytest.raises(ValueError, match="one-dimensional"):
        pijit.grad(lambda y: odeint(lambda y, t: y, np.outer(y, y), T).sum())(Y0)
    with pytest.raises(KeyError):
        pijit.grad(lambda y: odeint(lambda y, t: {}[t], y, T).sum())(Y0)
