"""Sparse Jacobians and Hessians: their entries, their patterns, and when those are found again."""

import pickle
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, signal, sparse
from scipy.sparse.linalg import spsolve

import pijit
from pijit._transforms.sparse import colours, patterns, probed, traced

N = 12
NUMBERS = np.random.default_rng(0)
X = NUMBERS.uniform(0.5, 1.5, N)
POINTS = [X, -X, X * NUMBERS.choice([-1, 1], N)]
BAND = np.eye(N) - 2 * np.eye(N, k=1)
STORED = sparse.csr_array(BAND)
EDGES = [(k % N, (k + 1) % N) for k in range(20 * N)]

pytestmark = pytest.mark.usefixtures("uncompiled")


def differences(f, x, *rest):
    moves = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    return np.stack([np.ravel(f(x + dx, *rest) - f(x - dx, *rest)) / 2e-6 for dx in moves], -1)


def assert_right(found, f, x, *rest):
    assert type(found) is sparse.csr_array and found.has_canonical_format
    assert_allclose(found.toarray(), differences(f, x, *rest), rtol=1e-5, atol=1e-6)


@pytest.fixture
def searches(monkeypatch):
    """The list gains an item each time that a graph's labels are run, or products are searched."""
    found, search, run = [], probed._searched, traced.Planner._planned
    monkeypatch.setattr(probed, "_searched", lambda *args: found.append(0) or search(*args))
    monkeypatch.setattr(traced.Planner, "_planned", lambda *args: found.append(0) or run(*args))
    return found


def heat(u):
    r = -2 * u + np.sin(u)
    r[1:] += u[:-1]
    r[:-1] += u[1:]
    return r


def upwind(u):
    r = np.zeros(len(u))
    for i in range(1, len(u) - 1):
        r[i] = u[i] * (u[i] - u[i - 1]) if u[i] > 0 else u[i] * (u[i + 1] - u[i])
    return r


def overwrites(u):
    r = u * u
    for i in range(len(u)):
        if u[i] > 5:  # where it would read past the end
            r[i] = np.exp(u[i + 1])
        elif i == 0:
            r[i] = u[-1]
    return r


def newton(u):
    r = np.ones(len(u))
    for i in range(len(u)):
        root = 1.0
        while abs(root**3 + root - u[i]) > 1e-13:
            root -= (root**3 + root - u[i]) / (3 * root**2 + 1)
        r[i] = root
    return r


def shifts_until_small(u):
    while np.abs(u).max() > 0.2:
        u = 0.5 * np.concatenate([u[:1], u[:-1]])
    return u


def appends(u):
    found = []
    for i in range(40):
        found.append(u[i % len(u)] * u[(i + 1) % len(u)])
    return np.array(found)


def along_edges(u):
    r = np.zeros(len(u))
    for i, j in EDGES:
        r[i] += u[i] * u[j]
    return r


def overwritten_and_added(u):
    r = u.copy()
    r[np.array([0, 0, 3])] = u[5:8]
    np.add.at(r, np.array([1, 1]), u[-2:] ** 2)
    return r


def steps(u):
    for _ in range(len(u) // 4):
        u = u + 0.1 * np.tanh(BAND @ u)
    return u


def scalar_product(u):
    r = np.zeros(N)
    for i in range(N):
        for j in range(N):
            r[i] += BAND[i, j] * np.sin(u[j])
    return r


softplus = pijit.custom_vjp(
    lambda x: np.log1p(np.exp(x)), lambda x, y, dy: (dy / (1 + np.exp(-x)),)
)
rolled = pijit.custom_vjp(lambda x: np.roll(x, 1), lambda x, y, dy: (np.roll(dy, -1),))
reversed_ = pijit.custom_jvp(lambda x: x[::-1] * 2, lambda x, y, dx: dx[0][::-1] * 2)
cube_root = pijit.implicit(np.cbrt, lambda y, x: y**3 - x)

STEADY = {  # with the number of entries
    "slices": (heat, 3 * N - 2),
    "both sides of a branch": (upwind, 3 * N - 6),
    "a side that cannot run": (overwrites, 2 * N),
    "a loop that floats end": (newton, N),
    "any number of trips": (shifts_until_small, N * (N + 1) // 2),
    "where": (lambda u: np.where(u > 0, np.roll(u, 1), u * u), 2 * N),
    "where by position": (lambda u: np.where(np.arange(N) < 3, u[::-1], u * u), N),
    "repeated indices": (overwritten_and_added, N + 2),
    "a list": (appends, 80),
    "an outside list": (along_edges, 2 * N),
    "a matrix with zeros": (lambda u: BAND @ u**2, 2 * N - 1),
    "that matrix on the right": (lambda u: u**2 @ BAND, 2 * N - 1),
    "that matrix in a loop": (steps, 4 * N - 6),
    "that matrix by elements": (scalar_product, 2 * N - 1),
    "that matrix as a factor": (lambda u: (BAND * np.sin(u)).sum(1), 2 * N - 1),
    "a sparse matrix": (lambda u: STORED @ u**2, 2 * N - 1),
    "products of blocks": (lambda u: u.reshape(3, 2, 2) @ u.reshape(3, 2, 2), 3 * N),
    "inverses of blocks": (lambda u: np.linalg.inv(u.reshape(3, 2, 2) + 4 * np.eye(2)), 4 * N),
    "determinants": (lambda u: np.linalg.det(u.reshape(3, 2, 2)), N),
    "a running sum": (lambda u: np.cumsum(u.reshape(3, 4), 0), 2 * N),
    "maxima": (lambda u: u.reshape(4, 3).max(1), N),
    "a sort": (lambda u: np.sort(u.reshape(4, 3)), 3 * N),
    "an FFT": (lambda u: np.fft.fft(u.reshape(3, 4)).real, 4 * N),
    "a long kernel": (lambda u: signal.convolve(u, np.arange(1.0, 11)), 10 * N),
    "interpolation": (lambda u: np.interp(u, np.array([-2.0, 0, 2]), np.array([1.0, 0, 3])), N),
    "a full row and column": (lambda u: np.append(u[0] * u, u @ u), 3 * N - 1),
    "rules": (lambda u: softplus(u) * rolled(u), 2 * N),
    "a forward rule": (lambda u: reversed_(u) * u, 2 * N),
    "an implicit function": (lambda u: np.append(cube_root(u[:3]), u[3:]), N + 6),
    "the argument itself": (lambda u: u, N),
    "a constant": (lambda u: np.ones(3), 0),
}


@pytest.mark.parametrize("name", STEADY)
def test_one_pattern_serves_all_points(name, searches):
    f, entries = STEADY[name]
    jacobian = pijit.jacobian(f, sparse=True, fullgraph=True)
    for x in POINTS:
        assert_right(found := jacobian(x), f, x)
    assert (found.nnz, len(searches)) == (entries, 1)


def bins(u):
    r = np.zeros(8)
    for x in u:
        r[int(2 * x + 4)] += x * x
    return r


def positives(u):
    found = [0.0]
    for x in u:
        if x > 0:
            found.append(x * x)
    return np.array(found)


def halves(u, start, stop):
    if stop - start == 1 or u[start] < -1:
        return u[start] ** 2
    return halves(u, start, (start + stop) // 2) * halves(u, (start + stop) // 2, stop)


MOVING = {
    "an order": lambda u: u[np.argsort(u)] ** 2,
    "a mask": lambda u: u[u > -1] ** 2,
    "indices in a loop": bins,
    "a list of some": positives,
    "a recursion": lambda u: halves(u, 0, len(u)) * u[:2],
}


@pytest.mark.parametrize("name", MOVING)
def test_a_pattern_follows_indices_that_depend_on_floats(name):
    jacobian = pijit.jacobian(MOVING[name], sparse=True, fullgraph=True)
    for x in POINTS:
        assert_right(jacobian(x), MOVING[name], x)


@pytest.mark.parametrize("has_break", [False, True])
def test_a_pattern_follows_arguments_and_closures(has_break, searches):
    picks, matrix = np.arange(N), np.eye(N)

    def f(u, shift, scale):
        if has_break:
            time.sleep(0)
        return scale * u[picks] * np.roll(u, shift) + matrix @ u

    def check(x, shift, scale):
        searches.clear()
        assert_right(jacobian(x, shift, scale), f, x, shift, scale)
        return len(searches)

    jacobian = pijit.jacobian(f, sparse=True)
    assert [check(X, 0, 1.0), check(-X, 0, 2.0)] == [1, 0]
    picks[3] = 7
    assert check(X, 0, 1.0) == 1
    matrix[5, 0] = 1e-9
    assert check(X, 0, 1.0) == 1 and jacobian(X, 0, 1.0)[5, 0] == 1e-9
    assert [check(X, 2, 1.0), check(X, 5, 1.0), check(X, 5, 0.0)] == [1, 1, 0]
    picks, matrix = np.arange(5), np.eye(5)
    assert check(X[:5], 1, 1.0) == 1


def test_a_break_between_branches():
    def f(u):
        r = np.append(heat(u) * u[0], u @ u) if u[0] > 0 else np.append(softplus(u[::-1]), 0)
        time.sleep(0)
        return r * r

    jacobian = pijit.jacobian(f, sparse=True)
    for x in [*POINTS, X]:
        assert_right(jacobian(x), f, x)


def test_a_loop_that_uses_an_outside_array(searches):
    work = np.zeros(N)

    def f(u):
        for i in range(1, N):
            work[i] += u[i] * u[i - 1]
        return work * u

    jacobian = pijit.jacobian(f, sparse=True, fullgraph=True)
    for call in (1, 2):
        products = np.r_[0, X[1:] * X[:-1]]
        expected = np.diag((call + 1) * products) + np.diag(X[1:] ** 2, -1)
        assert_allclose(jacobian(X).toarray(), expected)
        assert_allclose(work, call * products)
    assert len(searches) == 1


def test_the_function_runs_once(capsys):
    generator, seen = np.random.default_rng(1), np.zeros(N)

    def f(u):
        print("ran")
        seen[:] += u
        return u[picks := generator.permutation(N)] ** 2, picks

    jacobian = pijit.jacobian(f, sparse=True, has_aux=True)
    for _ in range(2):
        found, picks = jacobian(X)
        assert_allclose(found.toarray(), np.diag(2 * X)[picks])
    assert capsys.readouterr().out == "ran\n" * 2
    assert_allclose(seen, 2 * X)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_aux(is_sparse):
    jacobian = pijit.jacobian(lambda u: (u**2, {"sum": u.sum()}), has_aux=True, sparse=is_sparse)
    found, aux = pickle.loads(pickle.dumps(jacobian(X)))
    assert_allclose(found @ X, 2 * X**2)
    assert aux == {"sum": pytest.approx(X.sum())}
    with pytest.raises(pijit.GradientError, match="must return a pair"):
        pijit.jacobian(heat, has_aux=True, sparse=is_sparse)(X)


@pytest.mark.parametrize("has_break", [False, True])
def test_nested_arguments_and_results(has_break):
    def f(p, scale):
        if has_break:
            time.sleep(0)
        return {"r": p["u"] * scale, "n": 3, "s": p["v"].sum(), "none": p["u"][:0]}

    found = pijit.jacobian(f, (0, 1), sparse=True)({"u": X, "v": np.ones((2, 2), "f4")}, 2.0)
    assert_allclose(found["r"][0]["u"].toarray(), 2 * np.eye(N))
    assert_allclose(found["r"][1].toarray(), X[:, None])
    assert_allclose(found["s"][0]["v"].toarray(), np.ones((1, 4), "f4"), strict=True)
    assert (found["n"], found["r"][0]["v"].nnz, found["none"][1].shape) == (None, 0, (0, 1))


def springs(x):
    total = x[0] ** 2 * np.sum(np.cos(x))
    for i in range(1, len(x)):
        total += np.exp(x[i] - x[i - 1]) if x[i] > 0 else x[i] ** 4
    return total


def test_a_hessian_covers_both_sides(searches):
    hessian = pickle.loads(pickle.dumps(pijit.hessian(springs, sparse=True)))
    for x in POINTS:
        assert_right(found := hessian(x), pijit.grad(springs), x)
    assert (found.nnz, len(searches)) == (5 * N - 6, 1)


def test_native_code(monkeypatch, unoptimised):
    monkeypatch.delenv("PIJIT_BACKEND")
    monkeypatch.setattr(traced, "PATIENCE", 0)
    jacobian = pijit.jacobian(overwrites, sparse=True, wait=True)
    for x in [X, np.r_[6, X[1:]], X[:5], X[:7]]:
        assert_right(found := jacobian(x), overwrites, x)
        found.data[:] = 0
        found.eliminate_zeros()  # which must not reach the next result
    assert pijit.stats(jacobian).native_calls == 4


def test_within_jit_and_grad():
    def slope(u):
        return np.sum((pijit.jacobian(heat, sparse=True)(u) @ X) ** 2)

    def newton_step(u):
        return u - spsolve(pijit.jacobian(heat, sparse=True)(u), heat(u))

    assert_allclose(pijit.jit(slope, fullgraph=True)(X), slope(X))
    assert_allclose(pijit.grad(slope)(X), differences(slope, X)[0], rtol=1e-5)
    assert_allclose(pijit.jit(newton_step)(X), newton_step(X))


def test_scipys_solvers():
    def residual(u):
        return heat(u) - 3 * u - X

    def slope(t, u):
        return heat(u) * (1 if t < 0.5 else 2)

    fit = optimize.least_squares(residual, X, pijit.jacobian(residual, sparse=True))
    assert fit.cost < 1e-9
    ends = [
        integrate.solve_ivp(slope, (0, 1), X, "BDF", jac=jac, rtol=1e-7).y[:, -1]
        for jac in (None, pijit.jacobian(slope, 1, sparse=True))
    ]
    assert_allclose(*ends, rtol=1e-4)


@pytest.mark.parametrize("has_break", [False, True])
@pytest.mark.parametrize("kind", [list, tuple])
def test_a_right_hand_side_may_give_a_sequence_of_numbers(kind, has_break):
    def slope(t, y):
        if has_break:
            time.sleep(0)
        return kind([y[1], -y[0] * y[2], 1])

    jacobian, y0 = pijit.jacobian(slope, 1, sparse=True, fullgraph=not has_break), [2.0, 3, 4]
    assert_allclose(jacobian(0.0, np.array(y0)).toarray(), [[0, 1, 0], [-4, 0, -2], [0, 0, 0]])
    assert integrate.solve_ivp(slope, (0, 0.1), y0, "Radau", jac=jacobian).success
    with_aux = pijit.jacobian(lambda y: (slope(0, y), y[0]), sparse=True, has_aux=True)
    matrix, first = with_aux(np.array(y0))
    assert (matrix.shape, first) == ((3, 3), 2)


def test_tensors():
    jacobian, tensor = pijit.jacobian(heat, sparse=True), pijit.Tensor(X, requires_grad=True)
    with pijit.no_grad():
        assert_right(jacobian(tensor), heat, X)
    (jacobian(tensor) @ X).sum().backward()
    assert_allclose(tensor.grad, -np.sin(X) * X)


def broken(f):
    def with_a_break(u):
        id(u)
        return f(u)

    return with_a_break


@pytest.mark.parametrize("change", [lambda f: f, broken])
def test_an_entry_that_is_zero_keeps_its_slopes(change):
    jacobian = pijit.jacobian(change(lambda u: u**2 + np.roll(u, 1) ** 3), sparse=True)
    zeros = np.zeros(N)

    def total(u):
        return (jacobian(u) @ X).sum()

    assert_allclose(pijit.grad(total)(zeros), 2 * X)
    assert_allclose(pijit.hessian(total)(zeros), 6 * np.diag(X))
    total(tensor := pijit.Tensor(zeros, requires_grad=True)).backward()
    assert_allclose(tensor.grad, 2 * X)


@pytest.mark.parametrize("f", [heat, upwind, broken(heat)])
def test_arrays_on_a_gpu(cupy, f):
    for backend in ("cuda", "numpy"):
        jacobian = pijit.jacobian(f, sparse=True, backend=backend, wait=True)
        for x in POINTS:
            assert_right(jacobian(cupy.asarray(x)), f, x)
        if f in (heat, upwind):
            assert pijit.stats(jacobian).native_calls == len(POINTS) * (backend == "cuda")
    assert_right(pijit.jacobian(f, sparse=True, backend="cuda")(X), f, X)


def test_a_dense_jacobian_sees_an_outside_list():
    assert pijit.jacobian(along_edges)(np.ones(600)).sum() == 2 * len(EDGES)


def test_errors(monkeypatch):
    with pytest.raises(pijit.GradientError, match="needs real arguments"):
        pijit.jacobian(np.abs, sparse=True)(X + 1j)
    with pytest.raises(pijit.GradientError, match="returns real floats"):
        pijit.jacobian(np.fft.fft, sparse=True)(X)
    with pytest.raises(pijit.GradientError, match="is not sparse"):
        pijit.jacobian(lambda u: u - u.mean(), sparse=True)(np.ones(20_000))
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(ImportError, match="needs SciPy"):
        pijit.jacobian(heat, sparse=True)(X)


@pytest.mark.parametrize(("shape", "most"), [((400,), 3), ((20, 30), 5), ((8, 9, 10), 13)])
def test_a_stencil_gets_few_colours(shape, most):
    lines = [sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n)) for n in shape]
    pattern = lines.pop()
    for line in lines:
        pattern = sparse.kronsum(pattern, line)
    pattern = patterns.pattern_of(*pattern.nonzero(), pattern.shape)
    found = colours.coloured(pattern)
    assert found.max() < most
    assert (pattern @ np.eye(most)[found]).max() == 1
