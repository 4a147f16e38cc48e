"""`custom_jvp`, `check_grads`, and the warning about a derivative that is zero as a program."""

import json
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import call_compiled, differences
from scipy import sparse

import pijit
from pijit import GradientError, Tensor

pytestmark = pytest.mark.usefixtures("uncompiled")
X = np.array([0.3, -1.2, 0.8])


def opaque(function):
    return lambda x: function(np.array(json.loads(json.dumps(x.tolist()))))


def flat(function):
    return lambda x: pijit.stop_gradient(function(x))


hidden = pytest.mark.parametrize("hide", [flat, opaque])


def waves(hide):
    sin = pijit.custom_jvp(hide(np.sin), lambda x, out, tangents: cos(x) * tangents[0])
    cos = pijit.custom_jvp(hide(np.cos), lambda x, out, tangents: -sin(x) * tangents[0])
    return sin


def exp_rule(x, out, tangents):
    return out * tangents[0]


@hidden
def test_rules_that_call_each_other_serve_both_modes_to_any_order(hide):
    sin = waves(hide)

    def pushed(f):
        return lambda x: pijit.jvp(f, [x], [np.ones(3)])[1]

    def pulled(f):
        return pijit.grad(lambda x: f(x).sum())

    for a, b, c in [(pushed, pulled, pushed), (pulled, pushed, pulled), (pushed,) * 3]:
        third = pijit.jit(a(b(c(sin))), fullgraph=hide is flat)
        assert_allclose(third(X), -np.cos(X))


def test_rule_is_compiled_in_a_loop_and_shows_in_dumps(unoptimised):
    exp = pijit.custom_jvp(flat(np.exp), exp_rule)

    def f(x, steps, exp=exp):
        total = 1
        for i in range(steps):
            total = total * 0.5 + exp(x[i % 3] * total / 9)
        return total

    gradient = pijit.grad(f, wait=True, backend="c")
    found = call_compiled(gradient, "c", X, 40)
    assert_allclose(found, differences(lambda x: f(x, 40, np.exp), X), 1e-6)
    assert "custom_jvp" in pijit.dump(gradient)


@pytest.mark.parametrize("breaks", [False, True])
def test_nested_inputs_and_results(breaks):
    def f(p, count, *, power):
        if breaks:
            id(p)
        return pijit.stop_gradient({"y": p.a**power * p.b[0] * count, "n": count, "z": 1.5})

    def rule(p, count, out, tangents, *, power):
        dp, dcount = tangents
        assert dcount is None and dp.b[1] is None
        return {"y": out["y"] * (power * dp.a / p.a + dp.b[0] / p.b[0]), "n": None, "z": None}

    ruled = pijit.custom_jvp(f, rule)
    p = SimpleNamespace(a=X, b=(2.0, "text"))
    pijit.check_grads(lambda p: ruled(p, 3, power=2), p, order=2)
    found = pijit.grad(lambda p: ruled(p, 3, power=2)["y"].sum(), fullgraph=not breaks)(p)
    assert_allclose([*found.a, found.b[0]], [*12 * X, 3 * X @ X])


@hidden
@pytest.mark.parametrize("wrap", [lambda f: f, pijit.jit])
def test_on_tensors(hide, wrap):
    sin, x = waves(hide), Tensor(X, requires_grad=True)
    wrap(lambda x: sin(x).sum())(x).backward()
    assert_allclose(x.grad, np.cos(X))
    x.grad = None
    pijit.vjp(wrap(sin), x)[1](np.ones(3))[0].sum().backward()
    assert_allclose(x.grad, -np.sin(X))


@pytest.mark.parametrize("make", ["custom_jvp", "custom_vjp"])
def test_rule_counts_where_a_tensor_is_first_read_later_in_a_loop(make):
    rules = {"custom_jvp": exp_rule, "custom_vjp": lambda x, out, dout: (out * dout,)}
    exp, w = getattr(pijit, make)(flat(np.exp), rules[make]), Tensor(X, requires_grad=True)

    def f(x, steps, exp, w):
        y, _ = np.zeros(2), steps.item()  # so that nothing else has the loop traced again
        y[0] = x
        for _ in range(steps):
            y[0] = exp(y[0]) * w.sum()
        return y[0]

    pijit.jit(f)(X[0], np.int64(5), exp, w).backward()
    assert_allclose(w.grad, differences(lambda w: f(X[0], np.int64(5), np.exp, w), X), 1e-6)


@pytest.mark.parametrize("breaks", [False, True])
def test_rule_that_applies_its_own_function_to_the_tangent(breaks):
    def f(x):
        if breaks:
            id(x)
        return np.cumsum(x)

    total = pijit.custom_jvp(f, lambda x, out, tangents: total(tangents[0]))
    assert_allclose(pijit.grad(lambda x: total(x) @ X)(X), np.cumsum(X[::-1])[::-1])


def test_opaque_rule_serves_forward_mode_alone():
    hidden_sum = opaque(np.cumsum)
    total = pijit.custom_jvp(hidden_sum, lambda x, out, tangents: hidden_sum(tangents[0]))
    assert_allclose(pijit.jvp(lambda x: total(x**2) * 3, [X], [X])[1], 6 * np.cumsum(X**2))
    with pytest.raises(GradientError):
        pijit.grad(lambda x: total(x).sum())(X)


def test_what_the_function_reads_by_itself_keeps_its_gradient():
    def f(x, scale):
        return pijit.custom_jvp(lambda v: v * scale, rule=lambda v, out, d: 7 * d[0])(x).sum()

    dx, dscale = pijit.grad(f, (0, 1), fullgraph=True)(X, 2.0)
    assert_allclose([*dx, dscale], [7, 7, 7, X.sum()])


@pytest.mark.parametrize(
    ("gives", "message"),
    [
        (lambda d: d[0][:2], r"shape \(2,\), but result has shape \(3,\)"),
        (lambda d: d, "a tuple as the tangent of result"),
        (lambda d: np.ones(3), "must be linear"),
        (lambda d: d[0] + 1, "must be linear"),
        (lambda d: d[0] * d[0], "must be linear"),
        (lambda d: abs(d[0]), "must be linear"),
        (lambda d: np.clip(d[0], -1, 1), "must be linear"),
        (lambda d: d[0] / np.linalg.norm(d[0]), "must be linear"),
        (lambda d: d[0] * pijit.stop_gradient(d[0]), "must be linear"),
        (lambda d: None, "returns None"),
        (lambda d: np.cos(np.zeros(3)), "must be linear"),
    ],
)
def test_rule_that_does_not_fit_is_named_once_it_is_needed(gives, message):
    def wrong_rule(x, out, tangents):
        return gives(tangents)

    def f(x, y):
        return np.sum(pijit.custom_jvp(np.sin, wrong_rule)(x) * y)

    assert_allclose(pijit.grad(f, 1)(X, X), np.sin(X))
    with pytest.raises(GradientError, match=f"wrong_rule.*sin.*{message}"):
        pijit.grad(f)(X, X)


def skipping_zeros(x, out, tangents):
    return np.cos(x) * tangents[0] if np.any(tangents[0] != 0) else np.zeros(len(x))


def iterating(x, out, tangents):
    wanted, found = np.cos(x) * tangents[0], np.zeros(len(x))
    while np.linalg.norm(wanted - found) > 1e-12 * np.linalg.norm(wanted):
        found = found + 0.9 * (wanted - found)
    return found


@pytest.mark.parametrize("rule", [skipping_zeros, iterating])
def test_a_linear_rule_may_look_at_its_tangents(rule):
    sine = pijit.custom_jvp(np.sin, rule)
    assert_allclose(pijit.grad(lambda x: sine(x).sum())(X), np.cos(X))
    assert_allclose(pijit.jvp(sine, [X], [X])[1], np.cos(X) * X)


DENSE = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 5]])
SPARSE = sparse.csr_array(DENSE)
LINEAR = {
    "sparse product": lambda x: SPARSE @ x,
    "iterative solver": lambda x: sparse.linalg.cg(SPARSE, x, rtol=1e-12)[0],
    "least squares": lambda x: np.linalg.lstsq(DENSE, x)[0],
    "imaginary part": lambda x: (complex(x[0], x[1]) * (X + 1j)).imag,
    "sum from zero": lambda x: 0 * X + x,
}


@pytest.mark.parametrize("linear", LINEAR.values(), ids=LINEAR)
def test_a_linear_rule_is_captured_whole(linear):
    ruled = pijit.custom_jvp(flat(linear), lambda x, out, tangents: linear(tangents[0]))
    expected = [linear(row) @ X for row in np.eye(3)]
    assert_allclose(pijit.grad(lambda x: ruled(x) @ X, fullgraph=True)(X), expected)


def test_a_constant_float_has_a_tangent_of_zero():
    scaled = pijit.custom_jvp(np.multiply, lambda x, y, out, d: d[0] * y + x * d[1])
    assert_allclose(pijit.grad(lambda x: scaled(x, 2.0) @ X, fullgraph=True)(X), 2 * X)


def test_rule_of_the_wrong_shape_is_refused_in_forward_mode():
    summed = pijit.custom_jvp(lambda x: {"y": x}, lambda x, out, d: {"y": d[0].sum()})
    with pytest.raises(GradientError, match=r"shape \(\), but result\['y'\] has shape \(3,\)"):
        pijit.jvp(summed, [X], [X])


def test_pickles_and_needs_callables():
    exp = pickle.loads(pickle.dumps(pijit.custom_jvp(np.expm1, exp_rule)))
    assert pijit.grad(exp)(1.0) == pytest.approx(np.e - 1)
    with pytest.raises(TypeError, match=r"custom_jvp.*callable as rule"):
        pijit.custom_jvp(np.exp, None)


def test_check_grads_accepts_right_derivatives():
    def f(p, z, small, single, count):
        p["x"] *= 2
        return np.sin(p["x"]) * count, abs(z) * z * np.log(small), np.exp(single), count

    x = X.copy()
    assert pijit.check_grads(f, {"x": x}, 1 + 2j, 1e-9, np.float32(0), 3) is None
    assert_allclose(x, X)
    pijit.check_grads(np.log, np.array([1e-9, 1, 100]))
    cube = pijit.custom_vjp(lambda x: x**3, lambda x, out, dout: (3 * x**2 * dout,))
    pijit.check_grads(cube, Tensor(X, requires_grad=True), order=2)
    assert pijit.grad(lambda x: pijit.check_grads(np.sin, x) or x)(1.0) == 1


def test_check_grads_names_the_argument_and_both_values():
    product = pijit.custom_jvp(lambda a, p: a * p["b"], lambda a, p, out, d: d[0] * p["b"])
    with pytest.raises(AssertionError, match=r"args\[1\]\['b'\].* is 0, but .* give 2$"):
        pijit.check_grads(product, 2.0, {"b": 3.0})
    twice = pijit.custom_vjp(np.sin, lambda x, out, dout: (2 * dout * np.cos(x),))
    with pytest.raises(AssertionError, match=r"^reverse mode is wrong for sin.* is 2, .* give 1$"):
        pijit.check_grads(twice, 0.0)
    frozen = pijit.custom_jvp(np.exp, lambda x, out, d: pijit.stop_gradient(out) * d[0])
    pijit.check_grads(frozen, X)
    with pytest.raises(AssertionError, match="forward over reverse"):
        pijit.check_grads(frozen, X, order=2)


def bisected(a, breaks=False):
    low, high = 0.0, 2.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        if breaks:
            id(a)
        if middle * middle < a:
            low = middle
        else:
            high = middle
    return low


@pytest.mark.parametrize("breaks", [False, True])
def test_zero_derivative_through_comparisons_warns_once_with_the_line(breaks, unwarned):
    line = bisected.__code__.co_firstlineno + 6
    with pytest.warns(RuntimeWarning, match=f"test_custom_jvp.py:{line}.*pijit.implicit") as seen:
        for _ in range(2):
            assert pijit.grad(lambda a: (bisected(a, breaks), 2 * a), has_aux=True)(2.0)[0] == 0
    assert len(seen) == 1


@pytest.mark.parametrize("f", [lambda x: X[int(x[0])], lambda x: X[np.argmax(x)]])
def test_zero_derivative_through_integers_warns(f, unwarned):
    with pytest.warns(RuntimeWarning, match="comparisons or integers"):
        pijit.jvp(f, [X], [X])


def checked(a):
    if a < 0:
        raise ValueError
    return 1.0


def test_other_zero_derivatives_do_not_warn(unwarned):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        pijit.grad(checked)(2.0)
        pijit.grad(lambda a: bisected(pijit.stop_gradient(a)))(2.0)
        pijit.grad(lambda a: bisected(a) * a)(2.0)
        pijit.hessian(lambda a: a if a > 0 else 0.0)(2.0)
        pijit.hessian(lambda a: a if id(a) and a > 0 else 0.0)(2.0)
    assert not seen
