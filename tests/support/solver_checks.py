"""Checks of a function that calls one of SciPy's solvers, against SciPy and finite differences."""

from unittest import mock

import numpy as np
import pytest
from oracle import assert_close, differences
from seeds import in_the_long_run
from ways import BROKEN, NATIVE, WHOLE

import pijit
from pijit._runtime import reports


def cases(quick, **thorough):
    """Parametrise a test by `f` and `way`. A short run has only the `quick` ones, on NumPy."""
    rows = [pytest.param(f, WHOLE, id=name) for name, f in quick.items()]
    rows += [in_the_long_run(f, WHOLE, id=name) for name, f in thorough.items()]
    for kind, way in {"c": NATIVE, "broken": BROKEN}.items():
        rows += [in_the_long_run(f, way, id=f"{name}-{kind}") for name, f in quick.items()]
    return pytest.mark.parametrize(("f", "way"), rows)


def assert_both_modes(f, way, p, tolerance=1e-6, step=1e-4):
    """The value is SciPy's, with no side exit, and both modes agree with finite differences."""
    direction = np.cos(np.arange(p.size)).reshape(p.shape)

    def everything(p):
        value, tangent = pijit.jvp(f, [p], [direction])
        return value, tangent, pijit.grad(f)(p)

    with mock.patch.object(reports, "of_side_exit", wraps=reports.of_side_exit) as exits:
        value, tangent, gradient = way.of(pijit.jit, everything)(p)
    exits.assert_not_called()
    plain, expected = f(p), differences(f, p, step)
    assert type(value) is type(plain)
    assert_close(value, plain, 1e-7 if way is NATIVE else 1e-12)
    assert_close(gradient, expected, tolerance)
    assert_close(tangent, np.sum(expected * direction), tolerance)


def untraceable(function):
    """The function with a break in it."""
    return lambda *args: (id(args), function(*args))[1]
