"""Linear algebra where the tables do not reach: native routines, and degenerate matrices."""

import numpy as np
import pytest
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, slope_along, strictly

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


def check_gradient(function, a, backend="numpy"):
    assert_gradients(function, [a], [strictly(pijit.grad, function, backend)(a)])


@on_backends
def test_repeated_values_do_no_harm_where_their_vectors_are_unused(backend):
    def function(a):
        values, vectors = la.eigh(a)
        u, sizes, vh = la.svd(a)
        roots, modes = la.eig(a + 0j)
        top = vectors[:, -1].sum() ** 2 + u[:, 0].sum() * vh[0].sum() + modes[:, 0].real.sum() ** 2
        return top + np.sum(values**3) + np.sum(sizes**2) + np.sum(roots**2).real + la.pinv(a).sum()

    check_gradient(function, np.diag([3.0, 1.0, 1.0]), backend)


@on_backends
def test_a_singular_matrix_spoils_only_its_own_slogdet_gradient(backend):
    stack = np.stack([near_identity(3), np.ones((3, 3)), np.zeros((3, 3))])
    gradient = strictly(pijit.grad, lambda a: la.slogdet(a)[1][:2].sum(), backend)(stack)
    expected = [la.inv(stack[0]).T, np.full((3, 3), np.nan), np.zeros((3, 3))]
    assert_same(gradient, np.stack(expected), scale=1)


def test_a_matrix_norm_has_no_slope_at_zero():
    gradient = pijit.grad(lambda a: la.norm(a, "nuc") + la.norm(a, 2) + la.norm(a, 1))
    assert not gradient(np.zeros((3, 2))).any()


@on_backends
def test_the_dtype_of_a_real_spectrum_follows_the_data(backend):
    def function(a):
        values, vectors = la.eig(a)
        return np.sum(abs(values) ** 3) + np.sum(vectors.imag**3 + vectors.real**2 * a)

    eig = pijit.jit(lambda a: (la.eig(a), la.eigvals(a)), wait=True, backend=backend)
    gradient = pijit.grad(function, wait=True, backend=backend)
    for corner in (2.0, -2.0, 1.0):
        a = np.array([[1, 3, 0.2], [corner, 0.5, 0.1], [0.3, 0.4, 5]])
        assert_same(eig(a), (la.eig(a), la.eigvals(a)))
        assert_gradients(function, [a], [gradient(a)])


@on_backends
@pytest.mark.parametrize(
    "function",
    [
        lambda a: la.eigh(a + 0.3j)[1].imag.sum(),
        lambda a: la.svd(a + 0.3j).U.real.sum(),
        lambda a: la.svd(a[:, :2]).U[0, -1],
        lambda a: la.qr(a[:, :2], "complete").Q[0, -1],
        lambda a: la.pinv(a * np.arange(4), 0.5).sum(),
    ],
)
def test_a_gradient_that_the_rules_cannot_give_is_refused(function, backend):
    with pytest.raises(pijit.GradientError, match="cannot differentiate"):
        strictly(pijit.grad, function, backend)(near_identity(4))


@on_backends
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "view",
    [
        lambda a: np.einsum("ii->i", a),
        lambda a: np.einsum("ij->ji", a),
        lambda a: np.einsum("ij,->ij", a, 1.0),
        lambda a: np.einsum("ij->j", a[:1]),
        lambda a: la.matrix_power(a, 1),
    ],
)
def test_results_share_memory_when_numpys_do(view, order, backend):
    def write_through(a):
        view(a)[0] = 7

    def write_behind(a):
        seen = view(a)
        a[0, 0] = 5
        return seen * 1, seen

    for function in (write_through, write_behind):
        plain, compiled = (np.array(near_identity(3), order=order) for _ in range(2))
        expected = function(plain)
        found = pijit.jit(function, wait=True, backend=backend)(compiled)
        assert_same(compiled, plain)
        if expected:
            assert_same(found, expected)
            assert np.shares_memory(found[1], compiled) == np.shares_memory(expected[1], plain)


def test_the_rules_stay_linear_at_a_zero_cotangent():
    """Forward mode is the gradient of a pullback there."""

    def function(a):
        values, vectors = la.eigh(a + a.T)
        return (vectors * np.exp(values)) @ vectors.T + la.qr(a).R + la.pinv(a) * la.det(a)

    a, direction = near_identity(3), near_identity(3).T
    expected = slope_along(function, [a], 0, direction)
    pullback = pijit.grad(lambda a, cotangent: np.sum(function(a) * cotangent))
    tangent = pijit.grad(lambda cotangent: np.sum(pullback(a, cotangent) * direction))
    np.testing.assert_allclose(tangent(np.zeros((3, 3))), expected, atol=1e-6)


@on_backends
def test_products_and_factorisations_of_sizes_that_change_in_a_loop(backend):
    def function(a):
        total = 0.0
        for i in range(1, len(a)):
            corner = a[:i, :i]
            total += la.solve(corner, a[i, :i]).sum() + la.det(corner) + la.eigvalsh(corner)[0]
            total += np.einsum("ii,ij->", corner, corner) + np.fft.irfft(a[0], 2 * i + 1)[0]
        return total

    check_gradient(function, near_identity(5), backend)


def test_tensorsolve_takes_its_axes_as_an_array():
    def function(a, b):
        return la.tensorsolve(a, b, axes=np.array([0]))

    a = near_identity(6).reshape(6, 2, 3)
    assert_same(strictly(pijit.jit, function, "numpy")(a, a[1]), function(a, a[1]), scale=1.0)
