"""`grad`, `value_and_grad` and `vjp`, captured and not."""

import collections
import contextlib
import copy
import functools
import math
import numbers
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import differences

import pijit
from pijit import GradientError, Tensor

Params = collections.namedtuple("Params", "w b")
X = np.array([0.3, -1.2, 0.8])


def uncaptured(f):
    def broken(*args, **kwargs):
        id(f)
        return f(*args, **kwargs)

    return broken


@pytest.fixture(params=["numpy", "c", "uncaptured"])
def run(request):
    """Calls a transformed function in one of the three ways in which it can run."""
    way = request.param

    def call(transform, f, *args, kwargs=None, **options):
        backend = "c" if way == "c" else "numpy"
        f = uncaptured(f) if way == "uncaptured" else f
        transformed = transform(f, backend=backend, wait=True, **options)
        result = transformed(*args, **kwargs or {})
        stats = pijit.stats(transformed)
        assert bool(stats.breaks) == (way == "uncaptured")
        assert stats.native_calls == (way == "c") or stats.breaks
        return result

    return call


def test_nested_inputs_give_nested_plain_gradients(run):
    def f(tree, *, scale):
        (w, b), rest = tree["layer"], tree["rest"]
        return scale * (w * w).sum() * b + rest[0] * rest[1]

    tree = {"layer": Params(X.astype("f"), 2.0), "rest": [np.array(3.0), 4, X, "name", None]}
    value, got = run(pijit.value_and_grad, f, tree, kwargs={"scale": 0.5})
    assert value == pytest.approx(f(tree, scale=0.5)) and isinstance(value, np.floating)
    assert type(got["layer"]) is Params and isinstance(got["layer"].b, float)
    np.testing.assert_allclose(got["layer"].w, 2 * X.astype("f"), strict=True)
    assert got["layer"].b == pytest.approx(X @ X / 2)
    assert type(got["rest"][0]) is np.ndarray
    np.testing.assert_equal(got["rest"], [4.0, None, np.zeros(3), None, None])


def test_one_array_in_several_places_has_separate_partials(run):
    a, b = run(pijit.grad, lambda a, b, c: (a * b**2 * c * X).sum(), X, X, X, argnums=(0, -2))
    np.testing.assert_allclose([a, b], [X**4, 2 * X**4])


def test_gradients_share_no_memory(run):
    a, b = run(pijit.grad, lambda a, b: ((a + b) * X).sum(), X, X, argnums=(0, 1))
    a += 1
    np.testing.assert_array_equal([b, X], [[0.3, -1.2, 0.8]] * 2)


def test_aux_is_plain(run):
    (value, aux), gradient = run(
        pijit.value_and_grad, lambda x: (x @ x, {"y": x * 2, "n": len(x)}), X, has_aux=True
    )
    assert value == pytest.approx(X @ X) and type(aux["y"]) is np.ndarray and aux["n"] == 3
    np.testing.assert_allclose([gradient, aux["y"]], [2 * X] * 2)


def test_constant_function_has_zero_gradient(run):
    np.testing.assert_array_equal(run(pijit.grad, lambda x: 1.5, X), np.zeros(3), strict=True)


def test_type_checks_see_arrays_and_floats(run):
    def f(x, s):
        checks = isinstance(x, np.ndarray), isinstance(s, float), isinstance(x[0], numbers.Real)
        return x.sum() * s * (1 + sum(checks) + np.isscalar(s))

    np.testing.assert_allclose(run(pijit.grad, f, X, 2.0, argnums=(0, 1))[0], np.full(3, 10.0))


def test_tensor_read_by_closure_keeps_its_gradient(run):
    w = Tensor(X * 2, requires_grad=True)
    gradient = run(pijit.grad, lambda x: (x * w).sum(), X)
    np.testing.assert_allclose(gradient.numpy(), X * 2, strict=True)
    assert w.grad is None
    gradient.backward(X)
    np.testing.assert_allclose(w.grad, X)


@pytest.mark.parametrize("wrap", [lambda f: f, uncaptured], ids=["captured", "uncaptured"])
@pytest.mark.parametrize(
    ("f", "argument", "options"),
    [
        (lambda x: x * 2, X, {}),
        (lambda x: x[:1], X, {}),
        (lambda x: x.argmax(), X, {}),
        (lambda x: None, X, {}),
        (lambda x: (x.sum(), x), X, {}),
        (lambda x: x.sum(), X, {"has_aux": True}),
        (lambda x: x.sum(), X, {"argnums": 1}),
        (lambda n: n * 2.0, 3, {}),
        (lambda n: (n * 2.0).sum(), np.arange(3), {}),
    ],
)
def test_gradient_that_does_not_exist(wrap, f, argument, options):
    with pytest.raises(GradientError):
        pijit.grad(wrap(f), backend="numpy", **options)(argument)


def test_users_error_keeps_its_type():
    with pytest.raises(ValueError, match="broadcast"):
        pijit.grad(lambda x: (x + np.ones(2)).sum())(X)


def test_nested_gradients_to_third_order():
    grad = functools.partial(pijit.grad, backend="numpy", fullgraph=True)
    assert grad(grad(grad(lambda s: np.sin(2 * s))))(0.4) == pytest.approx(-8 * math.cos(0.8))
    product = grad(lambda x: grad(lambda y: np.exp(y @ y))(x) @ X)(X)
    expected = differences(lambda x: 2 * np.exp(x @ x) * x @ X, X)
    np.testing.assert_allclose(product, expected, rtol=1e-6)


def test_backward_through_a_gradient():
    w = Tensor(X, requires_grad=True)
    pijit.grad(lambda x: (x**3).sum(), backend="numpy")(w).sum().backward()
    np.testing.assert_allclose(w.grad, 6 * X)


@pytest.mark.parametrize("wrap", [lambda f: f, uncaptured, pijit.jit])
def test_pullback_is_reusable_and_keeps_the_values_on_entry(wrap):
    x = X.copy()
    out, pullback = pijit.vjp(wrap(lambda x, s: {"y": np.exp(x) * s, "t": (x @ x, 3)}), x, 2.0)
    np.testing.assert_allclose(out["y"], 2 * np.exp(X), strict=True)
    x[:] = out["y"][:] = 0
    for k in (1.0, -3.0):
        dx, ds = pullback({"y": k * X, "t": (k, None)})
        np.testing.assert_allclose(dx, k * (2 * X * np.exp(X) + 2 * X))
        assert ds == pytest.approx(k * X @ np.exp(X))
    for bad in (X, {"y": X[:2], "t": (1.0, None)}):
        with pytest.raises(GradientError):
            pullback(bad)


def test_vjp_inside_jit_is_captured():
    jitted = pijit.jit(lambda x, v: pijit.vjp(np.sin, x)[1](v)[0], backend="numpy", fullgraph=True)
    np.testing.assert_allclose(jitted(X, X * 2), np.cos(X) * X * 2)


def test_writes_to_the_argument_reach_the_caller():
    def f(x):
        x *= x
        x[0] = x[1]
        return x.sum()

    x = X.copy()
    np.testing.assert_allclose(pijit.grad(f)(x), [0, 4 * X[1], 2 * X[2]])
    np.testing.assert_allclose(x, X[[1, 1, 2]] ** 2)
    with pytest.raises(GradientError, match="overlaps"):
        pijit.grad(lambda a, b: f(a) + b.sum())(x, x[1:])


def newton_root(x):
    root = target = x @ x
    while abs(root * root - target) > 1e-13:
        root = (root + target / root) / 2
    return root


def fill_a_buffer_like_the_input(x):
    buffer = np.zeros_like(x)
    for i in range(3):
        buffer[i] = x[i] * x[i - 1]
    return buffer.sum()


def use_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: (x @ x).item()).result() * x[0]


FOLLOWED = {
    "thread": use_a_thread,
    "loop": newton_root,
    "branch": lambda x: sum(v * v if v > 0 else -v for v in x),
    "builtins": lambda x: max(x) * sorted(x)[1] + abs(min(x)),
    "item": lambda x: x.sum().item() * x.item(1),
    "floor": lambda x: x[0] * math.floor(x[1]) + int(x[1]) * x[2],
    "jitted callee": lambda x: pijit.jit(np.tanh, backend="numpy")(x).sum(),
    "printing": lambda x: len(f"{x[0]:.1f}") * x.sum(),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_gradient_is_followed_across_a_break(name):
    got = pijit.grad(uncaptured(FOLLOWED[name]))(X)
    np.testing.assert_allclose(got, differences(FOLLOWED[name], X), atol=1e-6)


def store_an_element(x):
    buffer = np.zeros(2)
    buffer[0] = x[0] * x[1]
    return buffer.sum() + x[2]


def store_through_flat(x):
    buffer = np.zeros(2)
    buffer.flat[0] = x[0]
    return buffer.sum() + x[2]


def fill_with_an_element(x):
    buffer = np.zeros(2)
    buffer.fill(x[0])
    return buffer.sum() + x[2]


def accumulate(x):
    total = np.zeros(3)
    total += x
    return total @ x


def copy_the_same_numbers(x):
    buffer = X.copy()
    np.copyto(buffer, x)
    return buffer @ x


def swallow_the_error(x):
    try:
        return math.exp(x[0])
    except Exception:  # noqa: BLE001
        return x[1]


def reuse_a_pullback():
    _, pullback = pijit.vjp(np.sin, X)
    return lambda x: pullback(x)[0] @ x


def cubic(x):
    return (x**3).sum()


RISKY = {
    **{f.__name__: f for f in (store_an_element, store_through_flat, fill_with_an_element)},
    **{f.__name__: f for f in (accumulate, copy_the_same_numbers, swallow_the_error)},
    "buffer like": fill_a_buffer_like_the_input,
    "math": lambda x: math.exp(x[0]) + x[1],
    "array": lambda x: np.array([x[0], x[1] ** 2]).sum() + x[2],
    "asarray": lambda x: np.asarray(x) @ x,
    "fromiter": lambda x: np.fromiter(x, float) @ x,
    "full": lambda x: np.full(3, x[0]) @ x,
    "plain method": lambda x: X.dot(x) + x[0],
    "tolist": lambda x: sum(x.tolist()) + x[0],
    "objects": lambda x: x.astype(object).sum() + x[0],
    "deque": lambda x: np.stack(collections.deque([x, x * x])).sum(),
    "deepcopy": lambda x: copy.deepcopy(x) @ x,
    "opaque": lambda x: np.i0(x) @ x,
    "callback": lambda x: np.vectorize(lambda v: v * x[0])(x).sum(),
    "dict key": lambda x: x[1] * {round(v, 1): 2 for v in X}.get(np.round(x[0], 1), 1),
    "cache": lambda x: functools.cache(np.sin)(x[0]) + x[1],
    "new tensor": lambda x: (Tensor(x) * x).sum().item(),
    "inner gradient": lambda x: pijit.grad(uncaptured(cubic))(x) @ x,
    "captured inner gradient": lambda x: pijit.grad(cubic, backend="numpy")(x) @ x,
    "inner closure": lambda x: pijit.grad(uncaptured(lambda y: y @ x**2))(X) @ x,
    "inner value": lambda x: pijit.value_and_grad(uncaptured(cubic))(x)[0],
    "inner vjp": lambda x: pijit.vjp(cubic, x)[1](x[0])[0].sum(),
}


@pytest.mark.parametrize("name", [*RISKY, "earlier pullback"])
def test_gradient_is_right_or_refused(name):
    f = RISKY.get(name) or reuse_a_pullback()
    expected = differences(f, X)
    for function in (f, uncaptured(f)):
        with contextlib.suppress(GradientError):
            got = pijit.grad(function, backend="numpy")(X)
            np.testing.assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize("step", [1, -2])
def test_ravel_of_an_argument_is_a_view_only_if_numpy_makes_one(step):
    def clearing(x):
        x.ravel()[0] = 0.0
        return np.sum(x * x)

    x = np.arange(1.0, 7)[::step]
    expected = 2 * x * [step != 1, *[1] * (len(x) - 1)]
    np.testing.assert_array_equal(pijit.grad(clearing, backend="numpy")(x), expected)


@pytest.mark.parametrize(
    "use", [lambda t, p: np.interp(t, [1, 2], p), lambda t, p: t * np.sort(p)[0] + p[1]]
)
def test_a_loop_that_both_indexes_an_array_and_rearranges_it(use):
    def f(p, times):
        total = 0.0
        for t in times:
            total = 0.9 * total + use(t, p)
        return total

    p, times = np.array([2.1, 0.3]), np.linspace(0, 5, 50)
    expected = [(f(p + move, times) - f(p - move, times)) / 0.02 for move in 0.01 * np.eye(2)]
    np.testing.assert_allclose(pijit.grad(f, backend="numpy")(p, times), expected)
