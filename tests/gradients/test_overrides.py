"""`stop_gradient`, `custom_vjp`, `checkpoint` and the memory budget."""

import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import BACKENDS, call_compiled

import pijit
from pijit import GradientError, Tensor

X = np.array([0.3, -1.2, 0.8, 0.5])
on_backends = pytest.mark.parametrize("backend", BACKENDS)


def opaque_cube(x):
    return np.array(json.loads(json.dumps(x.tolist()))) ** 3


def cube_rule(x, out, dout):
    return (3 * out / x * dout,)


def on_tensors(f, x=X):
    tensor = Tensor(x, requires_grad=True)
    f(tensor).backward()
    return tensor.grad


@pytest.mark.parametrize("inner", [lambda x: x**3, opaque_cube], ids=["traced", "opaque"])
def test_custom_vjp_to_second_order_in_a_loop(inner):
    cube = pijit.custom_vjp(inner, cube_rule)

    def f(x, cube=cube):
        for _ in range(5):
            x = np.sin(cube(x)) + 1
        return x.sum()

    def plain(x):
        return f(x, lambda v: v**3)

    assert f(X) == pytest.approx(plain(X))
    expected = pijit.grad(plain)(X)
    for found in (pijit.grad(f, wait=True)(X), on_tensors(f), on_tensors(pijit.jit(f, wait=True))):
        assert_allclose(found, expected)
    assert_allclose(pijit.hessian(f, backend="numpy")(X), pijit.hessian(plain)(X), atol=1e-12)


@on_backends
def test_traced_rule_is_compiled_and_may_call_its_own_function(backend):
    matrix = np.add.outer(X, X)
    product = pijit.custom_vjp(
        lambda v, n: matrix @ v * n, lambda v, n, out, dout: (product(dout, n), None)
    )
    hessian = pijit.hessian(lambda v: np.sum(product(v, 2) ** 2), wait=True, backend=backend)
    assert_allclose(call_compiled(hessian, backend, X), 8 * matrix @ matrix)


def test_what_a_custom_function_reads_by_itself_keeps_its_gradient():
    def f(x, scale):
        return pijit.custom_vjp(lambda v: v * scale, lambda v, out, dout: (7 * dout,))(x).sum()

    dx, dscale = pijit.grad(f, (0, 1))(X, 2.0)
    assert_allclose([*dx, dscale], [7, 7, 7, 7, X.sum()])


@pytest.mark.parametrize(
    "gives", [lambda d: d, lambda d: (d, d), lambda d: (d[:2],), lambda d: ([d, d],)]
)
def test_rule_that_does_not_fit_is_named_once_it_is_needed(gives):
    def wrong_rule(x, out, dout):
        return gives(dout)

    def f(x, y):
        return np.sum(pijit.custom_vjp(np.sin, wrong_rule)(x) * y)

    assert_allclose(pijit.grad(f, 1)(X, X), np.sin(X))
    with pytest.raises(GradientError, match="wrong_rule"):
        pijit.grad(f)(X, X)


@pytest.mark.parametrize("inner", [lambda x: x**3, opaque_cube], ids=["traced", "opaque"])
def test_custom_vjp_has_no_forward_mode_but_a_jacobian(inner):
    cube = pijit.custom_vjp(inner, cube_rule)
    with pytest.raises(GradientError, match="forward mode"):
        pijit.jvp(cube, (X,), (X,))
    tall = pijit.jacobian(lambda x: np.tile(cube(x), 5), backend="numpy")(X)
    assert_allclose(tall, np.tile(np.diag(3 * X**2), (5, 1)))


@pytest.mark.parametrize("breaks", [False, True])
def test_stop_gradient(breaks):
    def f(x):
        buffer = np.zeros(4)
        buffer[:] = x * 2
        if breaks:
            id(x)
        stopped = pijit.stop_gradient({"a": buffer, "n": 3})
        return np.sum(x * stopped["a"] * stopped["n"])

    for found in (pijit.grad(f)(X), on_tensors(pijit.jit(f))):
        assert_allclose(found, 6 * X)


def stepped(block):
    def f(x):
        u = x.copy()
        for i in range(7):
            block(u, x, i)
        return np.sum(u * u)

    return f


def step(u, x, i):
    u[1:] += np.sin(u[:-1] * x[1:])
    for k in range(5):
        u[k % 4] *= np.cos(u[(k + i) % 4]) if u[0] > 0 else 0.9


@on_backends
def test_checkpoint_of_a_block_that_writes(backend):
    f = stepped(pijit.checkpoint(step))
    gradient = pijit.grad(f, wait=True, backend=backend)
    assert_allclose(call_compiled(gradient, backend, X), pijit.grad(stepped(step))(X))
    assert_allclose(
        pijit.hessian(f, backend="numpy")(X), pijit.hessian(stepped(step), backend="numpy")(X)
    )


@pytest.mark.parametrize("breaks", [False, True])
def test_checkpoint_repeats_no_print_and_no_draw(breaks, capsys):
    @pijit.checkpoint
    def block(x):
        print("once")
        if breaks:
            id(x)
        return np.exp(x * np.random.rand(4))

    for differentiate in (
        pijit.grad(lambda x: block(x).sum()),
        lambda x: on_tensors(lambda t: block(t).sum()),
    ):
        np.random.seed(0)
        found, after = differentiate(X), np.random.rand()
        np.random.seed(0)
        drawn = np.random.rand(4)
        assert_allclose(found, drawn * np.exp(X * drawn))
        assert (capsys.readouterr().out, after) == ("once\n", np.random.rand())


def peak_bytes(function, *args):
    function(*args)
    tracemalloc.start()
    try:
        return function(*args), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def layers(x):
    for _ in range(4):
        x = np.tanh(np.exp(np.sin(x)))
    return x


def test_checkpoint_saves_memory():
    def total(block):
        def f(x):
            for _ in range(20):
                x = block(x)
            return x.sum()

        return peak_bytes(pijit.grad(f, backend="numpy"), np.linspace(0, 1, 10_000))

    (expected, whole), (found, saving) = total(layers), total(pijit.checkpoint(layers))
    assert_allclose(found, expected)
    assert saving < whole / 4


def in_place(x, steps):
    u, means = x.copy(), []
    for i in range(steps):
        u[1:-1] += 0.01 * np.sin(u[2:] * u[:-2] + i)
        means.append(u.mean())
    return np.sum(u * u) + np.sum(np.array(means) ** 2)


def until_done(x, steps):
    u, count = x, 0
    while count < steps:
        u, count = u + 0.01 * np.sin(u * x), count + 1
    return np.sum(u * u) * count


def stops_early(x, steps):
    u, v = x.copy(), x * 0
    for i in range(2 * steps + 1):
        v[:] = u + 0.01 * np.sin(u)
        u, v = v, u
        if i == steps:
            break
    return np.sum(u * u) * i


@pytest.mark.parametrize("f", [in_place, until_done, stops_early])
def test_budget_bounds_the_tape(f):
    x, budget = np.linspace(0, 1, 1000), 1_500_000
    expected, whole = peak_bytes(pijit.grad(f, backend="numpy"), x, 777)
    found, peak = peak_bytes(pijit.grad(f, backend="numpy", memory_budget=budget), x, 777)
    assert_allclose(found, expected)
    assert peak < budget < whole / 3
    native = pijit.grad(f, wait=True, memory_budget=budget)
    for steps in (777, 0, 1, 500):
        assert_allclose(
            call_compiled(native, "c", x, steps), pijit.grad(f, backend="numpy")(x, steps)
        )


def test_tiny_budget_cuts_a_loop_on_several_levels_and_to_second_order():
    def slope(x, budget):
        return np.sum(pijit.grad(in_place, memory_budget=budget)(x, 200) ** 2)

    second = pijit.grad(slope, backend="numpy")
    assert_allclose(second(X, 1000), second(X, None))


def test_budget_from_the_environment_serves_tensors(monkeypatch):
    x = np.linspace(0, 1, 1000)

    def peak():
        jitted = pijit.jit(in_place, backend="numpy", wait=True)
        return peak_bytes(lambda: on_tensors(lambda t: jitted(t, 777), x))

    expected, whole = peak()
    monkeypatch.setenv("PIJIT_MEMORY_BUDGET", "1500KB")
    found, bounded = peak()
    assert_allclose(found, expected)
    assert bounded < 1_500_000 < whole / 3


@pytest.mark.parametrize("inner", [lambda x: x**3, opaque_cube], ids=["traced", "opaque"])
def test_forward_mode_is_refused_exactly_where_a_tangent_meets_a_rule(inner):
    cube = pijit.custom_vjp(inner, cube_rule)
    assert_allclose(pijit.jvp(lambda x, y: x * cube(y), (X, X), (X, None))[1], X**4)
    with pytest.raises(GradientError, match="forward mode"):
        pijit.grad(lambda x: pijit.jvp(cube, (x,), (X,))[1].sum(), backend="numpy")(X)


def test_forward_mode_passes_a_rule_whose_result_is_stopped():
    cube = pijit.custom_vjp(lambda x: x**3, cube_rule)
    assert_allclose(pijit.jvp(lambda x: x * pijit.stop_gradient(cube(x)), (X,), (X,))[1], X**4)


@pytest.mark.parametrize("budget", [0, 0.5, np.inf, np.nan])
def test_budget_must_be_a_number_of_bytes(budget):
    with pytest.raises(ValueError, match="memory_budget"):
        pijit.grad(np.sum, memory_budget=budget)


def test_custom_function_that_writes_to_its_argument_is_refused():
    def doubled(x):
        x[1:] *= 2
        return x.sum()

    custom = pijit.custom_vjp(doubled, lambda x, out, dout: (dout * x,))
    for differentiate in (pijit.grad(lambda x: custom(x) + x[1]), lambda x: on_tensors(custom, x)):
        with pytest.raises(GradientError, match=r"doubled.*must not write"):
            differentiate(X.copy())


@pytest.mark.parametrize("way", [*BACKENDS, "broken"])
def test_mixed_derivative_in_what_a_custom_function_reads_by_itself_is_refused(way):
    def f(x, scale):
        def wave(v):
            if way == "broken":
                id(v)
            return np.sin(v * scale)

        return pijit.custom_vjp(wave, lambda v, out, d: (d * scale * np.cos(v * scale),))(x).sum()

    options = {"wait": True, "backend": "c" if way == "c" else "numpy"}
    assert_allclose(pijit.hessian(f, 1, **options)(X, 2.0), -np.sum(X**2 * np.sin(2 * X)))
    with pytest.raises(GradientError, match="reads by itself"):
        pijit.grad(pijit.grad(f, 1), **options)(X, 2.0)
