"""The classic kernels are right, native and differentiable. `benchmarks/` measures their speed."""

import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_gradients, assert_same, scalar_of
from seeds import one_in

import pijit

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from kernels import KERNELS

SHORT, LONG = 9, 135  # lengths of the main axis

NOT_CAPTURED = {
    "fnv1a_64": "Python ints of over 64 bits",
}
DIFFERENTIABLE = [name for name in KERNELS if KERNELS[name].argnums and name not in NOT_CAPTURED]

# These need a symmetric matrix, so the differences move it only in symmetric ways.
SYMMETRIC = {"conjugate_gradient"}


def inputs(name, length):
    return KERNELS[name].make_inputs(length / KERNELS[name].size)


def outcome(function, args):
    """The results, then the array arguments as the call left them."""
    result = function(*args)
    results = result if isinstance(result, tuple) else (result,)
    return [*results, *(arg for arg in args if isinstance(arg, np.ndarray))]


@pytest.mark.parametrize("name", one_in(10, KERNELS))
def test_results_and_arguments(name):
    plain = KERNELS[name].function
    jitted = pijit.jit(plain, wait=True, fullgraph=name not in NOT_CAPTURED)
    for length in (SHORT, LONG):
        actual, expected = (outcome(f, inputs(name, length)) for f in (jitted, plain))
        for got, wanted in zip(actual, expected, strict=True):
            scale = np.abs(wanted).max() if np.asarray(wanted).dtype.kind == "f" else 0.0
            assert_same(got, wanted, ulps=1024, scale=scale)
    if name not in NOT_CAPTURED:
        stats = pijit.stats(jitted)
        assert (stats.native_calls, stats.breaks) == (2, 0)


@pytest.mark.parametrize("name", one_in(9, DIFFERENTIABLE))
def test_gradient(name):
    function, argnums = KERNELS[name].function, KERNELS[name].argnums
    fixed = inputs(name, SHORT)

    def loss(*varied):
        args = list(fixed)
        for position, value in zip(argnums, varied, strict=True):
            args[position] = value
        if name in SYMMETRIC:
            args[0] = (args[0] + args[0].T) / 2
        args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        return scalar_of(*[each for each in outcome(function, args) if each is not None])

    varied = [fixed[position] for position in argnums]
    both = pijit.value_and_grad(loss, tuple(range(len(varied))), wait=True, fullgraph=True)
    value, gradients = both(*varied)
    np.testing.assert_allclose(value, loss(*varied), rtol=1e-10)
    assert_gradients(loss, varied, gradients)
    assert pijit.stats(both).native_calls == 1
