"""Floating-point errors that are set to raise do so exactly where they do in NumPy."""

import contextlib
import warnings

import numpy as np
import pytest
from behaviour import assert_alike
from oracle import BACKENDS

import pijit


def unused(x, out):
    np.log(x)
    1 / x
    return x + 1


def partly_used(x, out):
    return np.exp(x)[0], np.where(x > 0, np.sqrt(x), 0.0)


def unused_total(x, out):
    (x * 1e305) @ np.full(len(x), 1e3)
    (x * 1e3).astype(np.int8)
    return x


def between_writes(x, out):
    for i in range(len(x)):
        out[i] = 1.0
        out[i] += np.log(x[i]) + np.exp(x[i])
    out[0] = 5.0


def in_place(x, out):
    out += 1
    out /= x
    out += 1


def in_a_loop_with_prints(x, out):
    total = 0.0
    for each in x:
        print("next")
        total = total + np.sqrt(each) / each
    return np.isnan(total)


def accumulated(x, out):
    out[3] = 1.797e308
    np.add.at(out, np.arange(6), x * 1e303)
    out[0] = 1


def beside_special_values(x, out):
    out[0] = 1
    np.stack([np.full(6, np.inf), x * 1.3e305 + 1e307]).sum(axis=1)
    np.logaddexp(x, 0.0)
    out[1] = 1


def integers(x, out):
    counts = (x > 0) * 2**62
    counts // (x != 0)
    abs(-2 * counts[0] * (x[3] < -9)), (-2 * counts) // np.where(x == np.inf, -1, 1)
    return counts[0] + counts[3] * (x[3] > 9)


@contextlib.contextmanager
def warnings_as_errors():
    with warnings.catch_warnings(action="error"):
        yield


MODES = {
    "invalid": lambda: np.errstate(all="ignore", invalid="raise"),
    "divide": lambda: np.errstate(all="ignore", divide="raise"),
    "over": lambda: np.errstate(all="ignore", over="raise"),
    "all": lambda: np.errstate(all="raise"),
    "filter": warnings_as_errors,
}
PROGRAMS = [unused, partly_used, unused_total, between_writes, in_place, in_a_loop_with_prints]


def sample(odd):
    return np.array([0.01, 0.02, 0.03, odd, 0.05, 0.06]), np.zeros(6)


def ending(function, odd, mode, capsys):
    """How the call ends, what it has written by then, and what it has printed."""
    x, out = sample(odd)
    try:
        with MODES[mode]():
            function(x, out)
        error = None
    except (FloatingPointError, RuntimeWarning) as caught:
        error = repr(caught)
    return error, out, capsys.readouterr().out


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [*PROGRAMS, accumulated, beside_special_values, integers])
def test_errors_come_where_numpy_has_them(function, backend, capsys):
    jitted, errors = pijit.jit(function, wait=True, backend=backend), set()
    for mode in MODES if backend == "numpy" else ["invalid", "filter", "all"]:
        for odd in (0.04, 0.0, -1.0, 1000.0, -1000.0, np.nan, np.inf):
            expected = ending(function, odd, mode, capsys)
            assert_alike(ending(jitted, odd, mode, capsys), expected, f"{mode}, {odd}")
            errors.add(expected[0])
    assert len(errors) > 2 and not pijit.stats(jitted).breaks


@pytest.mark.parametrize("function", [unused, between_writes])
def test_a_call_with_no_error_stays_native_whatever_raises(function):
    jitted = pijit.jit(function, wait=True)
    jitted(*sample(0.04))
    with np.errstate(all="raise", under="ignore"):
        jitted(*sample(0.04))
    assert pijit.stats(jitted).native_calls == 2


def test_an_error_that_is_ignored_does_not_leave_the_graph():
    jitted = pijit.jit(unused, wait=True)
    with np.errstate(divide="ignore", over="raise", invalid="raise"):
        jitted(*sample(0.0))
    assert pijit.stats(jitted).native_calls == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_gradient_raises_for_the_value_that_it_does_not_need(backend):
    gradient = pijit.grad(lambda x: np.sum(np.log(x)), wait=True, backend=backend)
    with np.errstate(invalid="raise"):
        assert gradient(np.array([2.0])) == 0.5
        with pytest.raises(FloatingPointError):
            gradient(np.array([-2.0]))


@pytest.mark.parametrize("name", ["cholesky", "inv"])
def test_an_unused_factorisation_still_raises(name):
    def checked(a):
        getattr(np.linalg, name)(a)
        return a + 1

    jitted = pijit.jit(checked, wait=True, fullgraph=True)
    jitted(np.eye(3))
    with pytest.raises(np.linalg.LinAlgError):
        jitted(np.zeros((3, 3)))
