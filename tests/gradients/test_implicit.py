"""`implicit` against finite differences, in one graph and where CPython runs a part."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import call_compiled, differences
from scipy.optimize import brentq
from seeds import IS_LONG

import pijit
from pijit import GradientError, Tensor
from pijit._transforms import linear_systems
from pijit._transforms.implicit import _jitted_at_root

pytestmark = pytest.mark.usefixtures("uncompiled")
FIELD = np.array([0.3, -0.6, 0.8])
COUPLING = np.random.default_rng(0).normal(0, 0.25, (3, 3))


def broken(function):
    def call(*args, **kwargs):
        id(args)
        return function(*args, **kwargs)

    return call


def whole(function):
    return function


long = pytest.mark.skipif(not IS_LONG, reason="compiles for long")
either_way = pytest.mark.parametrize("way", [whole, broken])


def imbalance(x, a):
    return x**3 - a


def bisect(a):
    low, high = 0, 4
    while high - low > 1e-14:
        middle = (low + high) / 2
        low, high = (middle, high) if imbalance(middle, a) < 0 else (low, middle)
    return low


def misfit(x, field, coupling=COUPLING):
    return np.tanh(coupling @ x + field) - x


def relax(field, coupling=COUPLING, steps=60):
    x = np.zeros(len(field))
    for _ in range(steps):
        x += misfit(x, field, coupling)
    return x


@pytest.fixture(params=["dense", "iterative"])
def method(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(linear_systems, "LARGEST_DENSE", 0)
        monkeypatch.setattr(linear_systems, "LARGEST_DENSE_IF_NEED_BE", 0)
    _jitted_at_root.cache_clear()


@pytest.mark.parametrize(("solving", "way"), [(whole, whole), (broken, whole), (whole, broken)])
def test_bisection_to_third_order_in_both_modes(solving, way):
    root = pijit.implicit(solving(bisect), way(imbalance))

    def pushed(f):
        return lambda a: pijit.jvp(f, [a], [1.0])[1]

    third = pijit.grad(pushed(pijit.grad(root)), fullgraph=solving is way)
    assert third(8.0) == pytest.approx(10 / 27 * 8 ** (-8 / 3))
    assert pushed(pushed(root))(8.0) == pytest.approx(-2 / 9 * 8 ** (-5 / 3))


@either_way
def test_unsymmetric_system_to_second_order(way, method):
    solved = pijit.implicit(relax, way(misfit))
    gradient = pijit.grad(lambda h: np.sum(solved(h) ** 3), fullgraph=way is whole)
    assert_allclose(gradient(FIELD), differences(lambda h: np.sum(relax(h) ** 3), FIELD), 1e-6)
    product = pijit.jvp(gradient, [FIELD], [FIELD])[1]
    assert_allclose(product, differences(gradient, FIELD) @ FIELD, 1e-6)


@pytest.mark.parametrize("method", ["dense", pytest.param("iterative", marks=long)], indirect=True)
def test_is_compiled_whole_in_a_loop_and_shows_in_dumps(unoptimised, method):
    solved = pijit.implicit(relax, misfit)

    def f(field, steps, solved=solved):
        u = field.copy()
        for _ in range(steps):
            u[:] = solved(u) + field
        return u @ u

    gradient = pijit.grad(f, wait=True, backend="c")
    found = call_compiled(gradient, "c", FIELD, np.int64(3))
    assert_allclose(found, differences(lambda h: f(h, 3, relax), FIELD), 1e-6)
    assert " implicit" in pijit.dump(gradient)


@either_way
def test_nested_complex_and_single_precision_solutions(way):
    def solve(p, *, shift):
        return {"z": np.sqrt(p["z"]), "pair": (np.cbrt(p["a"] + shift), 7), "m": p["m"] / 2}

    def residual(x, p, *, shift):
        return [x["pair"][0] ** 3 - p["a"] - shift, 2 * x["m"] - p["m"], x["z"] ** 2 - p["z"]]

    p = {"z": np.array([1 + 2j, 3j]), "a": 2.0, "m": COUPLING.astype(np.float32)}
    solved = pijit.implicit(solve, way(residual))
    found, tangent = pijit.jvp(lambda p, s: solved(p, shift=s), [p, 1.0], [p, 1.0])
    assert found["pair"][1] == 7 and found["m"].dtype == np.float32
    assert_allclose(tangent["z"], found["z"] / 2)
    assert_allclose(tangent["m"], found["m"])
    assert tangent["pair"][0] == pytest.approx(found["pair"][0] / 3)


@either_way
def test_what_the_residual_reads_by_itself_has_all_derivatives(way):
    def root(a):
        solve = lambda: brentq(imbalance, 0, 4, (pijit.stop_gradient(a),), 1e-14)  # noqa: E731
        return pijit.implicit(solve, way(lambda x: imbalance(x, a * 1)))()

    assert pijit.grad(pijit.grad(root))(8.0) == pytest.approx(-2 / 9 * 8 ** (-5 / 3))


@either_way
@pytest.mark.parametrize("wrap", [whole, pijit.jit])
def test_on_tensors_given_or_reached(way, wrap):
    field, coupling = Tensor(FIELD, requires_grad=True), Tensor(COUPLING, requires_grad=True)
    known = relax(FIELD)
    wrap(pijit.implicit(relax, way(misfit)))(field).sum().backward()
    memo = pijit.implicit(lambda: known, way(lambda x: misfit(x, FIELD, coupling)))
    wrap(memo)().sum().backward()
    assert_allclose(field.grad, differences(lambda h: relax(h).sum(), FIELD), 1e-6)
    assert_allclose(coupling.grad, differences(lambda c: relax(FIELD, c).sum(), COUPLING), 1e-6)
    with pijit.no_grad():
        assert not pijit.implicit(relax, misfit)(field).requires_grad


def test_nests_with_itself_and_with_other_rules():
    root = pijit.implicit(bisect, imbalance)
    cube = pijit.implicit(lambda a: a**3, lambda x, a: root(x) - a)
    assert pijit.hessian(cube, fullgraph=True)(1.5) == pytest.approx(9)
    exp = pijit.custom_vjp(np.exp, lambda x, out, dout: (out * dout,))
    log = pijit.implicit(np.log, lambda x, a: exp(x) - a)
    assert pijit.grad(log, fullgraph=True)(4.0) == pytest.approx(0.25)
    optimum = pijit.implicit(np.log, pijit.grad(lambda x, a: np.exp(x) - a * x))
    assert pijit.hessian(optimum, fullgraph=True)(4.0) == pytest.approx(-1 / 16)


def test_large_systems_that_are_hard_for_an_iterative_solver():
    a = np.geomspace(1e-6, 1e6, 3000) * (-1) ** np.arange(3000)
    roots = pijit.implicit(np.cbrt, imbalance)
    assert_allclose(pijit.grad(lambda a: roots(a).sum())(a), np.cbrt(a) / a / 3)
    matrix = np.random.default_rng(0).normal(size=(201, 201))
    solved = pijit.implicit(lambda b: np.linalg.solve(matrix, b), lambda x, b: matrix @ x - b)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear_systems, "MOST_ITERATIONS", 20)
        assert_allclose(pijit.grad(lambda b: solved(b)[0])(a[:201]), np.linalg.inv(matrix)[0])


def test_memory_is_independent_of_the_steps():
    def f(field, steps):
        def solve(given):
            x = np.zeros(len(field))
            for _ in range(steps):
                x[:] = np.tanh(x / 2 + (field + given) / 2)
            return x

        return pijit.implicit(solve, lambda x, h: np.tanh(x / 2 + h) - x)(field).sum()

    gradient, field, peaks = pijit.grad(f, fullgraph=True), np.linspace(0, 1, 3000), []
    gradient(field, np.int64(50))
    for steps in map(np.int64, (50, 500)):
        tracemalloc.start()
        gradient(field, steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@either_way
def test_refuses_what_is_no_simple_root(way, method):
    def residual(x, a, matrix, square):
        return matrix @ x + square * x**2 - a

    solved = pijit.implicit(lambda a, matrix, square: known + 0, way(residual))
    gradient = pijit.grad(lambda a, weight, *rest: weight * solved(a, *rest)[0])
    for known, a, matrix, square, message in [  # noqa: B007
        (np.full(2, 1.01), 1e-20, 1e-20 * np.eye(2), 0.0, "does not make the residual small"),
        (np.full(2, 1e-9), 0.0, np.zeros((2, 2)), 1.0, "singular"),
        (np.zeros(2), 0.0, np.outer([0.1, 0.3], [1, 1 / 3]), 0.0, "singular"),
    ]:
        with pytest.raises(GradientError, match=message):
            gradient(a, 1.0, matrix, square)
        assert gradient(a, 0.0, matrix, square) == 0


@long
def test_on_a_gpu(cupy, monkeypatch):
    monkeypatch.delenv("PIJIT_BACKEND")
    roots = pijit.implicit(np.cbrt, imbalance)
    exp = pijit.custom_jvp(np.exp, lambda x, out, tangents: out * tangents[0])
    gradient = pijit.grad(lambda a: exp(roots(a)).sum(), fullgraph=True)
    for a in (np.linspace(1, 2, 3), np.linspace(1, 2, 300)):
        assert_allclose(gradient(cupy.asarray(a)).get(), np.exp(np.cbrt(a)) * np.cbrt(a) / a / 3)


def test_misuse_is_named_once_a_gradient_needs_it():
    def too_long(x, field):
        return np.append(x, 0)

    def in_place(field):
        field += 1
        return field

    solved = pijit.implicit(relax, too_long)
    assert_allclose(pijit.grad(lambda h, w: solved(h) @ w, 1)(FIELD, FIELD), relax(FIELD))
    with pytest.raises(GradientError, match=r"too_long.*shape \(4,\).*shape \(3,\)"):
        pijit.jacobian(solved)(FIELD)
    with pytest.raises(GradientError, match=r"in_place.*must not write"):
        pijit.jacobian(pijit.implicit(in_place, misfit))(FIELD.copy())
    with pytest.raises(IndexError):
        pijit.jacobian(pijit.implicit(lambda h, i: h, lambda x, h, i: x - h[i]))(
            FIELD, np.arange(1, 4)
        )


@either_way
def test_pickles_and_keeps_nothing_alive(way):
    assert pijit.grad(pickle.loads(pickle.dumps(pijit.implicit(bisect, imbalance))))(1.0) > 0
    coupling, field = COUPLING.copy(), Tensor(FIELD, requires_grad=True)
    alive = weakref.ref(coupling)
    gc.disable()
    try:
        pijit.implicit(relax, way(misfit))(field, coupling).sum().backward()
        pijit.wait()
        del coupling
        assert alive() is None
    finally:
        gc.enable()
