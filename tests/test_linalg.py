"""Linear algebra where the tables do not reach: native routines, and degenerate matrices."""

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, strictly

import pijit
from pijit.ir.graph import PRIMITIVES

la = np.linalg
on_backends = pytest.mark.parametrize("backend", BACKENDS)


@pytest.fixture
def returns_to_python(monkeypatch):
    """The names of the library primitives that NumPy has computed."""
    names = []
    for primitive in PRIMITIVES.values():
        if primitive.is_call:

            def noting(*operands, name=primitive.name, numpy=primitive.numpy, **attributes):
                names.append(name)
                return numpy(*operands, **attributes)

            monkeypatch.setattr(primitive, "numpy", noting)
    return names


def filtered(a, readings):
    total = a[0, 0] * 0
    for reading in readings:
        spread = a @ a.T + np.diag(reading**2)
        whitened = la.solve(la.cholesky(spread), reading)
        total += whitened @ whitened + la.slogdet(spread)[1] + la.det(a) + la.inv(spread).trace()
    return total


def near_identity(side, *batch):
    return np.eye(side) + np.random.default_rng(side).normal(size=(*batch, side, side)) / (4 * side)


@pytest.mark.parametrize(("side", "dtype"), [(3, "f8"), (5, "f4"), (48, "f8"), (70, "f8")])
def test_only_large_matrices_return_to_python(side, dtype, returns_to_python):
    a, readings = near_identity(side).astype(dtype), near_identity(side)[:3].astype(dtype)
    both = strictly(pijit.value_and_grad, filtered, "c")
    value, gradient = call_compiled(both, "c", a, readings)
    assert bool(returns_to_python) == (side > 48)
    assert_same(value, filtered(a, readings), scale=side)
    wide = [a.astype(float), readings.astype(float)]
    assert_gradients(filtered, wide, [gradient.astype(float)], tolerance=1e-5)


@on_backends
def test_what_numpy_rejects_is_rejected_after_good_calls(backend):
    for function, bad in [
        (lambda a: la.inv(a), [[1, 2, 3], [2, 4, 6], [0.1, 0.7, 0.3]]),
        (lambda a: la.solve(a, a[0]), [[0.1, 0.7, 0.3], [3, 1, 7], [0.1, 0.7, 0.3]]),
        (lambda a: la.cholesky(a), [[1, 0, 0], [1, 1, 0], [0, 0, 1]]),
    ]:
        jitted = pijit.jit(function, wait=True, backend=backend)
        call_compiled(jitted, backend, np.eye(3))
        with pytest.raises(la.LinAlgError):
            jitted(np.array(bad, float))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e300, 1e-320])
def test_extreme_entries_give_what_numpy_gives(odd):
    def function(a):
        return la.inv(a), la.solve(a, a[0]), la.det(a), la.slogdet(a)

    a = np.diag([odd, 1e200, 1e-200]) + np.eye(3, k=1)
    assert_same(strictly(pijit.jit, function, "c")(a), function(a), ulps=2000)


@on_backends
@pytest.mark.parametrize("rank", range(5))
def test_det_has_three_derivatives_and_two_at_any_rank(rank, backend):
    a, weights = near_identity(4), np.cos(np.arange(16.0)).reshape(4, 4)
    a[rank:] = 2 * a[0] if rank else 0

    def derivative(function):
        gradient = strictly(pijit.grad, function, backend)
        assert_gradients(function, [a], [gradient(a)])
        return lambda a: np.sum(np.sin(gradient(a)) * weights)

    second = derivative(derivative(lambda a: la.det(a)))
    if rank == 4:
        derivative(second)
