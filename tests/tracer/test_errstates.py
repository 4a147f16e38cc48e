"""`np.errstate` and `np.seterr` in a jitted function give the warnings and errors of NumPy."""

import contextlib
import math
import warnings

import numpy as np
import pytest
from behaviour import assert_alike, opaque, side_exits
from oracle import BACKENDS, assert_close

import pijit

ODD = np.array([0.5, 0.0, -1.0, 2.0, 900.0, 0.25])


def quiet_and_loud(x, out):
    with np.errstate(all="ignore", over="warn"):
        quiet = 1 / x + np.exp(x) + np.sqrt(x) + np.float64(1) / 0
        with np.errstate(over="ignore"):
            quiet += np.exp(x + 1)
    return quiet, 1 / x


@np.errstate(divide="ignore", invalid="ignore")
def entropies(p):
    return np.where(p > 0, -p * np.log(p), 0.0)


def in_a_loop(x, out):
    total = 0.0
    for i in range(8):
        total += entropies(x * i).sum()
    return total


def loud_beside_quiet_in_a_loop(x, out):
    total = 0.0
    for i in range(8):
        total += entropies(x * i).sum() + np.sqrt(x[2] + 6 - i)
    return total


def raises_between_writes(x, out):
    for i in range(len(x)):
        out[i] = 1.0
        with np.errstate(all="ignore", invalid="raise"):
            out[i] += np.log(x[i])


def catches_what_it_asked_for(x, out):
    with np.errstate(divide="raise", invalid="raise", over="ignore"):
        for i in range(len(x)):
            try:
                out[i] = np.log(x[i]) + np.exp(x[i])
            except FloatingPointError:
                out[i] = -7.0


def underflows(x, out):
    out[0] = 1.0
    with np.errstate(under="raise"):
        out += np.exp(-x)


def raises_nothing(x, out):
    with np.errstate(all="raise"):
        out += x * 1e-300


def calls_the_library(x, out):
    with np.errstate(all="ignore"):
        out[:] = np.ldexp(x * 0 + np.finfo(float).max, 1)
    try:
        with np.errstate(over="raise"):
            return np.ldexp(x * 0 + np.finfo(float).max, 1)
    except FloatingPointError:
        return None


def is_left_midway(x, out):
    np.seterr(over="ignore")
    with np.errstate(divide="ignore"):
        out[0] = 1.0
        count = int(x[4]) ** 8  # too large for the graph
        out[1:] = 1 / x[1:] + np.exp(x[1:])
    return count, np.log(x[:2])


def has_a_break(x, out):
    with np.errstate(divide="ignore"):
        y = 1 / x
        y = np.log(x * x * opaque(x[0])) * y[0]
    return y, np.sqrt(x)


def sets_and_restores(x, out):
    for i in range(len(x)):
        old = np.seterr(all="ignore")
        out[i] = np.log(x[i])
        np.seterr(**old)
    return old, np.geterr()


def sets_for_good(x, out):
    y = np.sqrt(x)
    np.seterr("ignore", over="raise")
    return y, 1 / x


def sets_and_fails(x, out):
    np.seterr(divide="raise")
    out[0] = 1.0
    return 1 / x


def recurs(x, out, depth=40):
    with np.errstate(all="ignore"):
        return recurs(x, out, depth - 1) + np.isinf(1 / x[1]) if depth > x[0] else 0


def catches_a_math_error(x, out):
    for i in range(len(x)):
        with contextlib.suppress(ValueError, OverflowError):
            out[i] = x[i] * (math.log(x[i]) + math.exp(x[i]))


WHOLE = [
    *(quiet_and_loud, in_a_loop, loud_beside_quiet_in_a_loop, sets_and_restores, sets_for_good),
    *(recurs, raises_nothing),
]
LEFT = [
    *(raises_between_writes, catches_what_it_asked_for, underflows, calls_the_library),
    *(is_left_midway, sets_and_fails, has_a_break, catches_a_math_error),
]


def seen(function, action, **modes):
    """The result or the error, the writes, the warnings with their lines, and the settings."""
    out = np.zeros(len(ODD))
    with np.errstate(**modes), warnings.catch_warnings(record=True, action=action) as caught:
        try:
            result = function(ODD.copy(), out)
        except (FloatingPointError, RuntimeWarning) as error:
            result = repr(error)
        after = np.geterr()
    return result, out, sorted({(each.lineno, str(each.message)) for each in caught}), after


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", WHOLE + LEFT)
def test_warnings_errors_and_settings_are_numpys(function, backend):
    jitted = pijit.jit(function, wait=True, backend=backend)
    for _ in range(2):
        assert_alike(seen(jitted, "always"), seen(function, "always"))
    assert bool(pijit.stats(jitted).breaks) <= (function in LEFT), pijit.explain(jitted)
    assert bool(side_exits(jitted)) <= (function in LEFT), pijit.explain(jitted)


@pytest.mark.parametrize("function", WHOLE + LEFT)
def test_they_combine_with_the_callers(function):
    jitted = pijit.jit(function, backend="numpy")
    for action, modes in [
        ("error", {}),
        ("always", {"all": "ignore"}),
        ("always", {"all": "raise"}),
    ]:
        assert_alike(seen(jitted, action, **modes), seen(function, action, **modes))


def test_what_is_ignored_stays_native_when_warnings_are_errors():
    jitted = pijit.jit(in_a_loop, wait=True)
    assert_alike(seen(jitted, "error"), seen(in_a_loop, "error"))
    assert pijit.stats(jitted).native_calls == 1


def test_a_gradient_passes_through_and_does_not_warn():
    x, expected = np.array([0.5, 0.0, 2.0]), [-1 - np.log(0.5), 0.0, -1 - np.log(2.0)]
    with warnings.catch_warnings(action="error"):
        gradient = pijit.grad(lambda p: entropies(p).sum(), backend="numpy", fullgraph=True)
        assert_close(gradient(x), np.array(expected))
        pijit.jit(entropies, backend="numpy")(
            p := pijit.Tensor(x, requires_grad=True)
        ).sum().backward()
        assert_close(p.grad, np.array(expected))
