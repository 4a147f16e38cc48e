"""`jvp`, `jacobian`, `hessian` and `weights=`, captured and across a break."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import BACKENDS, differences, strictly
from scipy import special

import pijit
from pijit import GradientError, Tensor
from pijit.ir.analysis import all_nodes, pruned

X = np.array([0.3, -1.2, 0.8, 0.5])
ways = pytest.mark.parametrize("way", ["numpy", "c", "broken"])


def in_way(way, transform, f, *args, **options):
    def broken(*given):
        id(given)
        return f(*given)

    backend = "c" if way == "c" else "numpy"
    chosen = broken if way == "broken" else f
    return transform(
        chosen, *args, wait=True, backend=backend, fullgraph=way != "broken", **options
    )


def wide(x):
    u = x.copy()
    for i in range(6):
        u[i % 4] = np.sin(u[i % 4] * u[(i + 1) % 4]) + x[0]
    return u[:2] * u[2:]


def tall(x):
    total, t = np.zeros((5, 3)), np.linspace(0, 1, 15).reshape(5, 3)
    while total.sum() < 40:
        total += np.exp(x[0] * t) + x[1] * x[2] * t**2 + x[3]
    return total


def straight(x):
    return np.outer(np.tanh(x), np.arange(9.0)) * x.sum()


@ways
@pytest.mark.parametrize("f", [wide, tall, straight])
def test_jacobian(f, way):
    jacobian = in_way(way, pijit.jacobian, f)
    assert_allclose(jacobian(X), differences(f, X), atol=1e-7)
    assert pijit.stats(jacobian).native_calls == (way == "c")


@ways
@pytest.mark.parametrize("f", [wide, tall])
def test_hessian(f, way):
    def objective(x):
        return np.sum(f(x) ** 2)

    expected = differences(pijit.grad(objective, backend="numpy"), X)
    assert_allclose(in_way(way, pijit.hessian, objective)(X), expected, rtol=1e-6, atol=1e-6)


@ways
def test_jacobian_is_nested_like_the_result_and_then_the_arguments(way):
    def f(p, n, s):
        return {"y": p["a"] * s * n, "count": n}, s * s

    found = in_way(way, pijit.jacobian, f, (0, 2))({"a": X, "k": 1}, 3, 2.0)
    assert found[0]["count"] is None and found[0]["y"][0]["k"] is None
    assert_allclose(found[0]["y"][0]["a"], 6 * np.eye(4))
    assert_allclose(found[0]["y"][1], 3 * X)
    assert found[1][1] == 4.0 and not found[1][0]["a"].any()


@ways
def test_jacobian_runs_the_function_once(way, capsys):
    def f(x):
        print("once")
        return x * np.random.rand(4)

    np.random.seed(0)
    found = in_way(way, pijit.jacobian, f)(X)
    np.random.seed(0)
    assert_allclose(found, np.diag(np.random.rand(4)))
    assert capsys.readouterr().out == "once\n"


def test_jacobian_follows_new_sizes():
    jacobian = pijit.jacobian(np.cumsum, wait=True, fullgraph=True)
    for size in (3, 5, 7, 9, 0):
        assert_allclose(jacobian(np.ones(size)), np.tri(size))
    assert pijit.stats(jacobian).graphs == 3


@pytest.mark.parametrize("breaks", [False, True])
@pytest.mark.parametrize("f", [wide, tall])
def test_jvp_alone_and_nested(f, breaks):
    def g(x):
        if breaks:
            id(x)
        return f(x)

    direction = np.cos(np.arange(4.0))
    out, tangent = pijit.jvp(g, (X,), (direction,))
    assert_allclose(out, f(X))
    assert_allclose(tangent, differences(f, X) @ direction, atol=1e-7)

    def slope(x):
        return np.sum(pijit.jvp(g, (x,), (direction * x,))[1])

    assert_allclose(pijit.grad(slope, backend="numpy")(X), differences(slope, X), atol=1e-6)
    gradient = pijit.grad(lambda x: np.sum(g(x) ** 2))
    product = pijit.jvp(gradient, (X,), (direction,))[1]
    assert_allclose(product, differences(gradient, X) @ direction, rtol=1e-6, atol=1e-6)


def test_jvp_of_complex_numbers_and_trees():
    z, dz = X + 1j * X[::-1], X * 1j + 1
    out, tangent = pijit.jvp(lambda p, n: (p[0] ** n, abs(p[0]), n), ([z], 2), ([dz], None))
    assert_allclose(tangent[0], 2 * z * dz)
    assert_allclose(tangent[1], (z.conj() * dz).real / abs(z))
    assert (out[2], tangent[2]) == (2, None)


@pytest.mark.parametrize(("args", "tangents"), [(X, X), ((X,), (X, X)), ((X,), (X[:2],))])
def test_jvp_refuses_tangents_that_do_not_fit(args, tangents):
    with pytest.raises(GradientError, match="tangent"):
        pijit.jvp(np.sin, args, tangents)


@ways
def test_weights(way):
    w, frozen, other = Tensor(X * 2, requires_grad=True), Tensor(X), Tensor(X, requires_grad=True)

    def f(x):
        for _ in range(5):
            x = x * w + frozen * other
        return x.sum()

    def plain(x, w):
        return np.sum(x * w**5 + X * X * sum(w**k for k in range(5)))

    gradient = in_way(way, pijit.grad, f, weights={"w": w, "frozen": frozen})
    for _ in range(2):
        dx, of = gradient(X)
        assert type(dx) is type(of["w"]) is np.ndarray and not of["frozen"].any()
        assert_allclose(dx, w.numpy() ** 5)
        assert_allclose(of["w"], differences(lambda v: plain(X, v), w.numpy()), rtol=1e-6)
        with pijit.no_grad():
            w -= 0.1
    assert w.grad is None and other.grad is None


def test_weight_that_changes_its_place_or_is_reached_through_a_result():
    a, b = Tensor(X, requires_grad=True), Tensor(X, requires_grad=True)
    used = [b]
    gradient = pijit.grad(lambda: np.sum(used[0] ** 2), None, weights=[a], backend="numpy")
    for tensor, expected in ((b, 0 * X), (a, 2 * X), (a * 3, 18 * X), (b, 0 * X)):
        used[0] = tensor
        assert_allclose(gradient()[0], expected)


def test_weights_must_be_tensors():
    with pytest.raises(GradientError, match="Tensors"):
        pijit.grad(np.sum, weights=[X])(X)


def test_forward_mode_refuses_a_call_without_a_derivative():
    def f(x, y):
        return x * special.dawsn(y)

    assert_allclose(pijit.jvp(f, (X, X), (X, None))[1], X * special.dawsn(X))
    with pytest.raises(GradientError, match="dawsn"):
        pijit.jvp(f, (X, X), (None, X))


def test_a_zero_cotangent_does_not_hide_a_missing_second_derivative():
    target = special.dawsn(X)
    with pytest.raises(GradientError, match="dawsn"):
        pijit.hessian(lambda x: np.sum((special.dawsn(x) - target) ** 2), backend="numpy")(X)


def smoothed(u):
    u, seen = u.copy(), []
    for i in range(len(u) + 2):
        u[1:-1] += 0.1 * np.diff(u, 2) * u[i % 3]
        if u[i % 5] > 0.1:
            u = np.tanh(u)
            seen.append(u.max())
    return u * sum(seen) + np.linalg.solve(np.outer(u, u) + np.eye(len(u)), u)


def primitives_of(jitted):
    graph = jitted._dispatcher.variants[0].runner.graph
    return [node.primitive.name for node in all_nodes(pruned(graph).nodes)]


def test_forward_mode_has_one_loop_and_no_tape():
    x = np.sin(np.arange(6.0))
    tangent = strictly(pijit.jit, lambda x: pijit.jvp(smoothed, (x,), (x,))[1], "numpy")
    assert_allclose(tangent(x), (smoothed(x * (1 + 1e-6)) - smoothed(x * (1 - 1e-6))) / 2e-6, 1e-6)
    jitted = strictly(pijit.jit, smoothed, "numpy")
    jitted(x)
    assert primitives_of(tangent).count("loop") == primitives_of(jitted).count("loop")
    assert "push" not in primitives_of(tangent)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("rows", "columns"), [(6, 6), (3, 6), (70, 70), (66, 70)])
def test_a_jacobian_carries_its_seeds_in_lanes(rows, columns, backend, unoptimised):
    def function(x):
        return smoothed(x)[:rows]

    x, jacobian = np.sin(np.arange(float(columns))), strictly(pijit.jacobian, function, backend)
    expected = [(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(columns)]
    assert_allclose(jacobian(x), np.transpose(expected), atol=1e-7)
    assert primitives_of(jacobian).count("tanh") == (1 if columns < 64 else 2)  # then in a loop
    assert ("push" in primitives_of(jacobian)) == (rows < columns)
