"""Forward mode where CPython runs the function keeps only its latest steps."""

import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import central_difference
from scipy import special

import pijit
from pijit import GradientError, Tensor
from pijit._transforms import forward
from pijit.autograd import sweep, trails

X, DX = np.linspace(0.2, 1.1, 6), np.linspace(1.0, -1.0, 6)


@pytest.fixture(autouse=True)
def short_trails(monkeypatch):
    monkeypatch.setattr(trails, "MOST_BYTES", 0)


def jvp(f, x, dx):
    """Take the derivative with no trace at all, so that each NumPy call is a step."""
    return forward._jvp(sweep.EagerSweep(x), f, [x], {"tangents": [dx]})[1]


softened = pijit.custom_jvp(
    lambda x: np.log1p(np.exp(x)), lambda x, out, dx: dx[0] / (1 + np.exp(-x))
)


def swings(x):
    v = np.zeros(6) * x
    for _ in range(12):
        v = v - 0.1 * np.sin(x)
        x = x + 0.1 * v
    return x * v


def writes(x):
    u, history = x.copy(), []
    inner = u[1:]
    for i in range(20):
        u[i % 6] = np.sin(inner[i % 5] * u[(i + 2) % 6])
        inner[[0, 3, 0]] = u[3:] * 0.9
        history.append(u[i % 3] + 0)
    u[4] = 1.0
    return u * sum(history)


def descends(x):
    w = x
    for _ in range(6):
        w = w - 0.1 * pijit.grad(lambda y: np.sum(np.cos(y * x)))(w)
    return w


def pulls_late(x):
    _, pull = pijit.vjp(swings, x * x)
    return pull(swings(x))[0]


def keeps_a_transpose(x):
    grid = np.sin(x.reshape(2, 3))
    kept = grid.T
    grid[0] *= x[:3]
    return swings(x) * kept.ravel()


def has_a_rule(x):
    for _ in range(12):
        x = softened(x) * 0.7
    return x


def only_shows_what_has_no_derivative(x):
    shown = special.struve(1, x)
    x = swings(x)
    assert shown.shape == x.shape
    return x


@pytest.mark.parametrize(
    "f",
    [
        swings,
        writes,
        descends,
        pulls_late,
        keeps_a_transpose,
        has_a_rule,
        only_shows_what_has_no_derivative,
    ],
)
def test_the_tangent_is_the_slope(f):
    assert_allclose(jvp(f, X, DX), central_difference(lambda h: f(X + h * DX)), atol=1e-7)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jvp(swings, x, DX),
        lambda x: jvp(has_a_rule, x, x),
        lambda x: pijit.vjp(lambda y: swings(id(y) * 0 + y), x[::-1])[1](swings(x))[0],
    ],
    ids=["jvp", "jvp of a rule", "vjp of a view"],
)
def test_an_inner_derivative_keeps_the_steps_that_it_goes_through(f):
    assert_allclose(jvp(f, X, DX), central_difference(lambda h: f(X + h * DX)), atol=1e-7)


@pytest.mark.parametrize("f", [swings, has_a_rule])
def test_no_grad_does_not_stop_a_tangent(f):
    assert_allclose(pijit.no_grad()(jvp)(f, X, DX), jvp(f, X, DX))


@pytest.mark.parametrize("has_break", [False, True])
def test_a_tangent_counts_as_it_was_on_entry(has_break):
    def accumulates(x):
        if has_break:
            id(x)
        x[1:] += x[:-1]
        return x[::2].copy()

    def along_itself(x):
        return pijit.jvp(accumulates, [x], [x])[1]

    assert_allclose(along_itself(X.copy()), accumulates(X.copy()))
    assert_allclose(pijit.grad(lambda x: along_itself(x * 1).sum())(X), [1, 1, 1, 1, 1, 0])


def test_a_missing_derivative_is_not_forgotten():
    with pytest.raises(GradientError, match="struve"):
        jvp(lambda x: swings(special.struve(1, x)), X, DX)


def test_the_tangent_has_a_gradient_in_a_tensor_that_the_function_reads():
    def slope(scale):
        return jvp(lambda x: swings(swings(x) * scale), X, DX).sum()

    slope(scale := Tensor(0.7, requires_grad=True)).backward()
    assert_allclose(scale.grad, central_difference(lambda h: slope(0.7 + h)), atol=1e-7)


def peak_of(f, x):
    pijit.jvp(f, [x], [x])
    tracemalloc.start()
    pijit.jvp(f, [x], [x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_does_not_grow_with_the_steps_between_breaks():
    def relax(x):
        for _ in range(200):
            x = np.sin(x) + 0.1 * np.roll(x, 1)
            sys._getframe()
        return x

    assert peak_of(relax, x := np.linspace(0, 1, 20_000)) < 60 * x.nbytes


def test_a_tall_jacobian_takes_a_pass_for_each_column():
    passes = []
    counted = pijit.custom_jvp(lambda x: x * 1.0, lambda x, out, dx: passes.append(1) or dx[0])

    def residuals(p):
        sys._getframe()
        return counted(p[0] * np.exp(-p[1] * times))

    times = np.linspace(0, 1, 300)
    found = pijit.jacobian(residuals)(np.array([2.0, 0.5]))
    assert_allclose(found, np.c_[np.exp(-times / 2), -2 * times * np.exp(-times / 2)])
    assert len(passes) == 2


def test_a_gradient_in_weights_through_steps_that_jvp_has_dropped_is_refused():
    def outer(y):
        h = weight = y * 2
        for _ in range(25):
            h = h + 0.05 * np.sin(h)
            sys._getframe()
        return pijit.grad(lambda z: np.sum(h * z), weights=[weight])(1.0)

    with pytest.raises(pijit.GradientError, match="make that Tensor inside the function"):
        pijit.jvp(outer, [x := np.full(200_000, 0.5)], [x])
