"""A transform's result is a Tensor just if it depends on one that needs a gradient."""

import math
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import differences
from ways import NATIVE, all_ways, quick_ways

import pijit
from pijit import GradientError, Tensor

X, W = np.array([0.3, -1.2, 0.8]), np.array([0.7, 0.4, -0.9])
GLOBAL = None


def weight():
    return Tensor(W, requires_grad=True)


def energy(x, w):
    y = np.sin(x * x)  # which comes before any use of the weight
    return np.sum(np.exp(w * y) * x)


def slope(x, w):
    return np.exp(w * np.sin(x * x)) * (1 + 2 * w * x * x * np.cos(x * x))


def curvature(x, w):
    return slope(x + 1e-30j, w).imag * 1e30


def assert_follows(result, w, expected):
    """Its value is `expected(W)`, and the gradient of its squares is that function's."""
    assert type(result) is Tensor and w.grad is None
    assert_allclose(result.numpy(), expected(W))
    np.sum(result**2).backward()
    squares = differences(lambda v: expected(v) ** 2, W).reshape(-1, W.size)
    assert_allclose(w.grad, squares.sum(axis=0), rtol=1e-6, atol=1e-9)
    w.grad = None


def assert_plain(result, expected):
    assert isinstance(result, np.ndarray | np.floating), type(result)
    assert_allclose(result, expected)


class Model:
    def __init__(self, w):
        self.w = w

    def energy(self, x):
        return energy(x, self.w)


@quick_ways
@pytest.mark.parametrize(
    "route",
    [
        lambda w: (lambda x: energy(x, w), ()),
        lambda w: (lambda x: energy(x, GLOBAL), ()),
        lambda w: (Model(w).energy, ()),
        lambda w: (lambda x, w=w: energy(x, w), ()),
        lambda w: (energy, (w,)),
        lambda w: (lambda x, model: model.energy(x), (Model(w),)),
        lambda w: (lambda x, half=w / 2: energy(x, 2 * half), ()),
    ],
    ids=["closure", "global", "attribute", "default", "argument", "in an object", "history"],
)
def test_every_route_to_a_tensor(way, route, monkeypatch):
    monkeypatch.setitem(globals(), "GLOBAL", w := weight())
    f, rest = route(w)
    assert_follows(way.of(pijit.grad, f)(X, *rest), w, lambda w: slope(X, w))


TRANSFORMS = {
    "grad": (lambda f: pijit.grad(f)(X), slope),
    "value": (lambda f: pijit.value_and_grad(f)(X)[0], energy),
    "jvp": (lambda f: pijit.jvp(f, (X,), (X,))[1], lambda x, w: slope(x, w) @ x),
    "jvp's value": (lambda f: pijit.jvp(f, (X,), (X,))[0], energy),
    "vjp": (lambda f: pijit.vjp(f, X)[1](2.0)[0], lambda x, w: 2 * slope(x, w)),
    "vjp's value": (lambda f: pijit.vjp(f, X)[0], energy),
    "jacobian": (lambda f: pijit.jacobian(f)(X), slope),
    "hessian": (
        lambda f: pijit.hessian(f)(X),
        lambda x, w: np.diag(curvature(x, w)),
    ),
}


@quick_ways
@pytest.mark.parametrize("is_jitted", [False, True], ids=["outside jit", "inside jit"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform(way, is_jitted, name, monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")
    (derive, expected), w = TRANSFORMS[name], weight()
    f = way.function(lambda x: energy(x, w))
    run = way.made(pijit.jit, derive) if is_jitted else derive
    assert_follows(run(f), w, lambda w: expected(X, w))
    with pijit.no_grad():
        assert_plain(run(f), expected(X, W))
    w.requires_grad = False
    assert_plain(run(f), expected(X, W))


@quick_ways
def test_a_plain_call_does_not_decide_for_later_ones(way):
    w = Tensor(W)
    gradient = way.of(pijit.grad, lambda x: energy(x, w))
    assert_plain(gradient(X), slope(X, W))
    w.requires_grad = True
    with pijit.no_grad():
        assert_plain(gradient(X), slope(X, W))
    assert_follows(gradient(X), w, lambda w: slope(X, w))


def test_native_code_gives_the_history_of_every_transform():
    w = weight()

    def f(x):
        return energy(x, w)

    def everything():
        along, back = pijit.jvp(f, (X,), (X,))[1], pijit.vjp(f, X)[1](2.0)[0]
        return along + back + pijit.hessian(f)(X) @ X

    gradient, jitted = NATIVE.of(pijit.grad, f), NATIVE.made(pijit.jit, everything)
    for _ in range(2):
        assert_follows(gradient(X), w, lambda w: slope(X, w))
        assert_follows(
            jitted(), w, lambda w: slope(X, w) @ X + 2 * slope(X, w) + curvature(X, w) * X
        )


def test_native_graphs_between_breaks_keep_their_inputs():
    w = weight()

    def f(x):
        y = np.sin(x * x)
        id(x)
        return np.sum(np.exp(w * y) * x)

    gradient = pijit.grad(f, backend="c", wait=True)
    for _ in range(2):
        assert_follows(gradient(X), w, lambda w: slope(X, w))
    assert pijit.stats(gradient).breaks and pijit.stats(gradient).native_calls


@quick_ways
def test_only_results_that_depend_on_it_are_tensors(way):
    w = weight()

    def f(x):
        fixed = pijit.stop_gradient(w)
        return np.sum(fixed * x * x) + np.sum(w * w), (x * 2, w * x, np.argmax(w))

    (value, (plain, kept, index)), gradient = way.of(pijit.value_and_grad, f, has_aux=True)(X)
    assert_plain(gradient, 2 * W * X)
    assert_plain(plain, 2 * X)
    assert isinstance(index, np.integer) and type(value) is Tensor
    assert_follows(kept, w, lambda w: w * X)


@all_ways
@pytest.mark.parametrize("is_jitted", [False, True], ids=["outside jit", "inside jit"])
def test_weights_give_plain_results(way, is_jitted):
    w = weight()
    f = way.function(lambda x: (energy(x, w), w))
    if is_jitted:
        inner = pijit.value_and_grad(f, has_aux=True, weights=[w])
        run = way.made(pijit.jit, lambda x: inner(x))
    else:
        run = way.made(pijit.value_and_grad, f, has_aux=True, weights=[w])
    (value, aux), (dx, (dw,)) = run(X)
    assert_plain(value, energy(X, W))
    assert_plain(aux, W)
    assert_plain(dx, slope(X, W))
    assert_plain(dw, np.exp(W * np.sin(X * X)) * np.sin(X * X) * X)


@quick_ways
def test_with_some_weights_only_their_gradients_are_plain(way):
    w, other = weight(), Tensor(2.0, requires_grad=True)
    dx, (dw,) = way.of(pijit.grad, lambda x: other * np.sum(x * w**3), weights=[w])(X)
    assert_plain(dw, 6 * X * W * W)
    assert_follows(dx, w, lambda w: 2 * w**3)
    assert_allclose(other.grad, np.sum(4 * W**6))


@quick_ways
@pytest.mark.parametrize("argnums", [0, None])
def test_a_tensor_argument_reaches_the_gradients_in_weights(way, argnums):
    w, other = weight(), Tensor(2.0, requires_grad=True)
    found = way.of(pijit.grad, lambda s: s * np.sum(w**3), argnums, weights=w)(other)
    assert_follows(found if argnums is None else found[1], w, lambda w: 6 * w * w)
    assert_allclose(other.grad, np.sum(36 * W**4))


def test_a_history_from_before_the_call_is_not_differentiated_twice():
    w, other = weight(), Tensor(2.0, requires_grad=True)
    cubes = w**3
    (dw,) = pijit.grad(lambda s: s * cubes.sum(), None, weights=[w], backend="numpy")(other)
    assert_allclose(dw.numpy(), 6 * W * W)
    with pytest.raises(GradientError, match="before the call"):
        dw.sum().backward()


@quick_ways
def test_an_outer_gradient_in_weights(way):
    w = weight()
    inner = pijit.grad(way.function(lambda: np.sum(w**4)), None, weights=[w])
    assert_plain(way.made(pijit.grad, lambda: inner()[0].sum(), None, weights=[w])()[0], 12 * W * W)


def test_a_write_to_the_result_leaves_the_pullback_alone():
    w = weight()
    out, pullback = pijit.vjp(lambda x: np.sin(w * x), X)
    out *= 2
    assert_follows(pullback(X)[0], w, lambda w: X * w * np.cos(w * X))


@quick_ways
def test_a_tangent_in_a_record_keeps_its_gradient(way, monkeypatch):
    monkeypatch.setenv("PIJIT_BACKEND", "numpy")
    w, fixed = weight(), weight()
    f = way.function(lambda p: np.sin(p.x * pijit.stop_gradient(fixed)))
    _, along = pijit.jvp(f, [types.SimpleNamespace(x=X)], [types.SimpleNamespace(x=w * w)])
    assert_follows(along, w, lambda w: w * w * W * np.cos(X * W))
    assert fixed.grad is None


def test_with_nothing_traced(monkeypatch):
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    w = weight()
    found = pijit.grad(lambda p: energy(p.x, w))(types.SimpleNamespace(x=X))
    assert_follows(found.x, w, lambda w: slope(X, w))


def test_python_steps_a_print_and_a_written_argument(capsys):
    w = weight()

    def f(x):
        print("step")
        x *= w
        return sum(math.exp(each) for each in x)

    gradient = pijit.grad(f, backend="numpy")
    for _ in range(2):
        assert_follows(gradient(x := X.copy()), w, lambda w: w * np.exp(w * X))
        assert_allclose(x, X * W)
        assert capsys.readouterr().out == "step\n"


@quick_ways
def test_what_the_function_leaves_outside_keeps_its_history(way):
    w, state = weight(), types.SimpleNamespace()

    def f(x):
        state.given, state.plain, state.kept = x, 2 * x, np.sin(w * x)
        return x @ x

    assert_plain(way.of(pijit.grad, f)(X), 2 * X)
    assert state.given is X
    assert_plain(state.plain, 2 * X)
    assert_follows(state.kept, w, lambda w: np.sin(w * X))


@quick_ways
def test_a_tensor_that_only_a_rule_reads(way):
    w = weight()
    scaled = pijit.custom_vjp(lambda x: x * 1, lambda x, out, dout: (dout * np.exp(w),))
    value, gradient = way.of(pijit.value_and_grad, lambda x: np.sum(scaled(x) ** 2))(X)
    assert_allclose(value.item(), X @ X)
    assert_follows(gradient, w, lambda w: 2 * X * np.exp(w))


@quick_ways
def test_a_rule_whose_argument_depends_on_it(way):
    w = weight()
    exp = pijit.custom_vjp(np.exp, lambda x, out, dout: (dout * out,))
    gradient = way.of(pijit.grad, lambda x: exp(w * x).sum())
    assert_follows(gradient(X), w, lambda w: w * np.exp(w * X))


@quick_ways
def test_an_inner_gradient_in_another_thread_sees_the_outer_variable(way):
    def f(w):
        inner = pijit.grad(way.function(lambda x: np.sum(np.exp(w * x))), backend="numpy")
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: inner(X)).result().sum()

    assert_plain(pijit.grad(f, backend="numpy")(W), (1 + W * X) * np.exp(W * X))


def test_a_tensor_that_a_loop_carries_into_a_later_gradient():
    w, rate = weight(), Tensor(0.5, requires_grad=True)
    gradient = pijit.grad(lambda x: np.sum(w * x * x), weights=[w])

    def descend(x):
        for _ in range(6):
            x = x - gradient(x)[0] * rate
        return x.sum()

    pijit.jit(descend, backend="numpy")(X).backward()
    assert_allclose(rate.grad, np.sum(-12 * W * X * (1 - W) ** 5))
