"""Definitions of callables from libraries that pijit itself never imports."""

import numpy as np
import pytest
from oracle import strictly
from processes import python

import pijit
from pijit.ops.numpy import registry


def test_scipy_is_not_imported_until_the_user_does():
    script = """if True:
        import sys, numpy as np, pijit, pijit.executor.build.jobs
        pijit.jit(lambda x: np.i0(x), backend="numpy")(np.ones(2))
        assert not [name for name in sys.modules if "scipy" in name]
    """
    python("-c", script)


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def scale(self, x):
        return x * self.factor


def scaler_by(factor):
    return lambda x: x * factor


@pytest.mark.parametrize("make", [lambda factor: Scaler(factor).scale, scaler_by])
def test_a_definition_is_not_used_for_another_callable_with_the_same_code(make, monkeypatch):
    defined, other = make(2.0), make(3.0)
    monkeypatch.setitem(registry.DEFINITIONS, defined, registry.Definition(lambda x: -x, False))
    call = strictly(pijit.jit, lambda f, x: f(x), "numpy")
    assert call(defined, np.ones(1)) == -1
    assert call(other, np.ones(1)) == 3
