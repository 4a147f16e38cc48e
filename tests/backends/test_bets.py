"""Native derivatives use plain products, and run again where zero has met an infinity or a NaN."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pijit

X = np.linspace(0.5, 2, 3000)
AT_ZERO = np.r_[0, X[1:]]


def masked_root(x):
    return np.sum(np.where(x > 0, np.sin(np.sqrt(x)) * np.exp(-x), 0) * x)


def slope_of_masked_root(x):
    x, root = x + (x == 0), np.sqrt(x)
    return np.exp(-x) * (np.cos(root) * root / 2 + np.sin(root) * (1 - x))


def bets(function):
    return "PJ_LOST_BET" in pijit.dump(function, stages=["c"])


def test_a_lost_bet_is_run_again_and_not_made_twice():
    gradient = pijit.grad(masked_root, wait=True)
    assert_allclose(gradient(X), slope_of_masked_root(X))
    assert bets(gradient) and pijit.stats(gradient).compiles == 1
    for x in (AT_ZERO, X, AT_ZERO):
        assert_allclose(gradient(x), slope_of_masked_root(x))
    stats = pijit.stats(gradient)
    assert (stats.native_calls, stats.compiles) == (4, 2) and not bets(gradient)


def test_the_call_after_a_wait_is_native():
    gradient = pijit.grad(masked_root)
    gradient(AT_ZERO)
    pijit.wait()
    before = pijit.stats(gradient).native_calls
    assert_allclose(gradient(AT_ZERO), slope_of_masked_root(AT_ZERO))
    assert pijit.stats(gradient).native_calls == before + 1


def test_a_true_nan_stays():
    def curve(x):
        return np.sum(np.sin(np.exp(np.cos(x) * x)))

    gradient, x = pijit.grad(curve, wait=True), np.r_[np.nan, X[1:]]
    gradient(X)
    assert bets(gradient)
    assert_allclose(gradient(x), pijit.grad(curve, backend="numpy")(x))


def test_a_gradient_in_a_loop_loses_its_bet_without_a_warning():
    gradient = pijit.grad(masked_root)

    def summed(x):
        total = 0.0
        for k in range(1, 6):
            total += gradient(x * k).sum()
        return total

    jitted = pijit.jit(summed, wait=True, fullgraph=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = jitted(AT_ZERO)
    assert_allclose(found, sum(slope_of_masked_root(AT_ZERO * k).sum() for k in range(1, 6)))
    stats = pijit.stats(jitted)
    assert (stats.native_calls, stats.compiles) == (1, 2) and not caught


def compared(x):
    return np.where(pijit.grad(masked_root)(x) == 0, 1.0, 2.0)


def stored(x):
    x -= pijit.grad(masked_root)(x)
    return x


@pytest.mark.parametrize("function", [compared, stored])
def test_no_bet_where_a_nan_could_hide_or_the_graph_not_run_again(function):
    jitted = pijit.jit(function, wait=True, fullgraph=True)
    expected = pijit.jit(function, backend="numpy")(AT_ZERO.copy())
    assert_allclose(jitted(AT_ZERO.copy()), expected)
    assert pijit.stats(jitted).native_calls == 1 and not bets(jitted)


def test_a_tensor_gets_the_gradient_of_the_second_run():
    jitted = pijit.jit(masked_root, wait=True)
    for x in (X, AT_ZERO, AT_ZERO):
        jitted(tensor := pijit.Tensor(x, requires_grad=True)).backward()
        assert_allclose(tensor.grad, slope_of_masked_root(x))
