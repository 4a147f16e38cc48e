"""Derivatives of smooth functions that pass through `abs`, a norm or a root at zero."""

import math
import os

import numpy as np
import pytest
from degenerate import (
    assert_close_unless_none,
    by_tensors,
    curvature_along,
    direction_for,
    fine_differences,
    products_with_the_hessian,
    unless_refused,
)
from oracle import assert_close, call_compiled, strictly
from seeds import IS_LONG

import pijit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of the masked divisions

norm = np.linalg.norm
ORIGIN, WEIGHTS = np.zeros(4), np.array([1.0, -2.0, 0.5, 3.0])
DIRECTION = direction_for(ORIGIN)
PLACES = np.array([[0.0, 0.0], [1.0, 0.3], [0.2, 2.0]])


def distances(x):
    points = PLACES * (1 + x[3]) + x[:3, None] * WEIGHTS[:2]
    gaps = points[:, None] - points[None]
    return np.sqrt(np.sum(gaps * gaps, -1))


def matern(r):
    return (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def in_a_loop(x):
    total = 0.0
    for i in range(6):
        total += np.cos(norm(i * x)) * (1 + total) + abs(x[i % 4]) ** 2
    return total


def carried(x):
    size = norm(x)
    for _ in range(6):
        size = np.sin(size)
    return size * size


def across_a_break(x):
    size = norm(x)
    os.getppid()
    return size**2


def diagonal_overwritten(x):
    d = distances(x)
    d[np.arange(3), np.arange(3)] = 1
    return np.sum(1 / d)


def quadrupoles(a, b):
    return np.hypot(a, b) * np.cos(2 * np.arctan2(b, a))


RIGHT = {
    "norm": lambda x: norm(x) ** 2,
    "abs": lambda x: np.sum(abs(x) ** 2 * WEIGHTS),
    "spectrum": lambda x: np.sum(abs(np.fft.fft(x + 1)) ** 2 * WEIGHTS),
    "hypot": lambda x: np.hypot(x[0], x[1]) ** 2,
    "math": lambda x: (
        math.hypot(x[0], x[1]) ** 2 + math.sqrt(x @ x) ** 2 + (float(x @ x) ** 0.5) ** 2
    ),
    "std": lambda x: np.std(x + 1) ** 2,
    "root": lambda x: np.sqrt(np.sum(x * x)) ** 2,
    "product": lambda x: norm(x) * norm(x),
    "with a factor": lambda x: np.square(norm(x)) * (x[0] + 2),
    "axis": lambda x: norm(x.reshape(2, 2), axis=1) ** 2 @ WEIGHTS[:2],
    "pairs": lambda x: np.sum(norm(x.reshape(2, 1, 2) - x.reshape(1, 2, 2), axis=-1) ** 2),
    "cosine": lambda x: np.cos(norm(x)),
    "matern": lambda x: (matern(norm(x)) + x[0]) ** 2,
    "softplus": lambda x: np.sum(softplus(x) ** 2),
    "huber": lambda x: np.sum(np.where(abs(x) < 1, abs(x) ** 2 / 2, abs(x) - 0.5)),
    "norm of norms": lambda x: norm(norm(abs(x).reshape(2, 2), axis=1)) ** 2,
    "guarded root": lambda x: np.sqrt(np.maximum(x @ x, 0)) ** 2,
    "size of a square": lambda x: np.sum(abs(x * x) + abs(np.fft.fft(x) * np.fft.fft(x).conj())),
    "loop": in_a_loop,
    "polar that stays zero": lambda x: np.sum(quadrupoles(*(PLACES * (1 + x[:2])).T)) ** 2,
    "geodesic": lambda x: np.arccos(np.cos(x[0]) * np.cos(x[1])) ** 2,
    "guarded arc": lambda x: np.sum(np.arccos(np.clip(np.cos(x), -1, 1)) ** 2 * WEIGHTS),
    "hyperbolic": lambda x: np.cos(np.arccosh(1 + x @ x)),
    "larger times smaller": lambda x: (
        np.maximum(x[0], x[1:]) * np.minimum(x[1:], x[0]) @ x[1:]
        + np.maximum(x[0], x[1]) * np.minimum(x[1], x[0])
    ),
    "both halves": lambda x: np.sum(np.maximum(x, 0) ** 2) + np.sum(np.fmax(-2 * x, 0) ** 2) / 4,
    "larger of two signs": lambda x: np.cos(np.maximum(x, -x)) @ WEIGHTS,
    "copied sign": lambda x: np.copysign(x, WEIGHTS) ** 2 @ WEIGHTS,
    "touching": lambda x: abs(np.cos(x) - 1) @ WEIGHTS + np.maximum(x[0], np.expm1(x[0])),
    "touching in a plane": lambda x: np.minimum(np.cos(x[0]) * np.cos(x[1:]), 1) @ WEIGHTS[1:],
    "root that stays zero": lambda x: np.sum(norm(PLACES * (1 + x[:2]), 4, axis=1) ** 2),
}
PAIR_SUMS = {
    "where": lambda x: np.sum(np.where(np.eye(3) > 0, 0, 1 / distances(x))) ** 2,
    "triangle": lambda x: np.sum(1 / distances(x)[np.triu_indices(3, 1)]),
    "overwritten": diagonal_overwritten,
    "padded": lambda x: np.sum(1 / (distances(x) + np.eye(3))),
}
RIGHT |= PAIR_SUMS | {
    "stress": lambda x: np.sum((distances(x) - 1.1 * (1 - np.eye(3))) ** 2),
    "kernel": lambda x: np.linalg.slogdet(np.exp(-distances(x)) + matern(distances(x)))[1],
}
BEYOND_SIGHT = {
    "dot": lambda x: abs(x) @ abs(x),
    "two norms": lambda x: norm(x) * np.sqrt(x @ x),
    "carried": carried,
    "break": across_a_break,
    "fourth root": lambda x: ((x @ x) ** 0.25) ** 4,
    "other norm": lambda x: norm(x[:1], 4) ** 2 + x[1] ** 2,
    "odd norm": lambda x: norm(x[:1], 3) ** 2,
    "two arcs": lambda x: np.arccos(np.cos(x)) @ np.arccos(np.cos(x)),
    "polar": lambda x: (np.hypot(x[0], x[1]) * np.sin(np.arctan2(x[1], x[0]))) ** 2,
    "root of a fourth power": lambda x: np.sum(np.sqrt(x**4)),
    "size of a complex square": lambda x: np.sum(abs(np.fft.fft(x) ** 2)),
}


def expected_of(function):
    return curvature_along(function, ORIGIN, DIRECTION, step=2e-4)


@pytest.mark.parametrize("name", RIGHT)
def test_second_derivatives_are_right_in_every_order_of_the_modes(name):
    expected = expected_of(RIGHT[name])
    for product in products_with_the_hessian(RIGHT[name], DIRECTION, backend="numpy"):
        assert_close(product(ORIGIN), expected, 1e-3)


@pytest.mark.parametrize("name", BEYOND_SIGHT)
def test_what_the_rule_cannot_see_is_right_or_refused(name):
    expected = expected_of(BEYOND_SIGHT[name])
    for product in products_with_the_hessian(BEYOND_SIGHT[name], DIRECTION, backend="numpy"):
        found = unless_refused(product, ORIGIN)
        assert_close_unless_none(found, expected, 1e-3)


@pytest.mark.parametrize("name", ["norm", "root", "spectrum", "matern", "softplus", *PAIR_SUMS])
def test_steps_that_are_recorded_one_by_one_are_right_or_refused(name, monkeypatch):
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    function, expected = RIGHT[name], expected_of(RIGHT[name])
    products = products_with_the_hessian(function, DIRECTION)
    for product in products[:2] if name in PAIR_SUMS else ():
        assert_close(product(ORIGIN), expected, 1e-3)
    for found in (unless_refused(product, ORIGIN) for product in products):
        assert_close_unless_none(found, expected, 1e-3)


def test_a_root_that_is_recorded_alone_refuses_beside_others_that_are_not_zero(monkeypatch):
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    hessian = pijit.hessian(lambda x: np.sum(np.sqrt(x * x) ** 2))
    with pytest.raises(pijit.GradientError, match="where that is zero"):
        hessian(np.array([0.0, 1.0]))


def test_a_gradient_of_tensors_can_be_differentiated():
    x = pijit.Tensor(ORIGIN, requires_grad=True)
    (pijit.grad(RIGHT["norm"], backend="numpy")(x) @ WEIGHTS).backward()
    assert_close(x.grad, 2 * WEIGHTS)


@pytest.mark.parametrize("name", RIGHT if IS_LONG else ["loop"])
def test_native_code_gives_the_same(name, unoptimised):
    hessian = strictly(pijit.hessian, RIGHT[name], "c")
    assert_close(call_compiled(hessian, "c", ORIGIN) @ DIRECTION, expected_of(RIGHT[name]), 1e-3)


def test_native_code_refuses_only_at_the_kink(unoptimised):
    hessian = strictly(pijit.hessian, BEYOND_SIGHT["dot"], "c")
    assert_close(call_compiled(hessian, "c", WEIGHTS), 2 * np.eye(4))
    with pytest.raises(pijit.GradientError, match="where that is zero"):
        hessian(ORIGIN)


def test_the_third_derivative_is_right_and_the_fourth_is_refused():
    def derivative(function, order):
        return derivative(pijit.grad(function, backend="numpy"), order - 1) if order else function

    assert derivative(lambda x: abs(x) ** 2 * np.exp(x), 3)(0.0) == pytest.approx(6)
    halves = derivative(lambda x: (np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2) * np.exp(x), 3)
    assert halves(0.0) == pytest.approx(6)
    with pytest.raises(pijit.GradientError):
        derivative(lambda x: np.cos(abs(x)), 4)(0.0)


def test_true_kinks_keep_their_conventions():
    def lasso(x):
        return np.sum((x - WEIGHTS) ** 2) + 0.3 * np.mean(abs(x))

    def network(x):
        return np.sum((np.maximum(np.outer(WEIGHTS, x), 0) @ WEIGHTS - 1) ** 2)

    assert_close(pijit.hessian(lasso, backend="numpy")(ORIGIN), 2 * np.eye(4))
    for function, curvatures in [
        (lambda x: np.sum(np.maximum(x, 0) ** 2 + 3 * np.minimum(x, 0) ** 2), 2 * np.eye(4)),
        (lambda x: np.sum(np.maximum(x, 0) * x), np.eye(4)),
        (lambda x: np.sum(np.maximum(x * x[::-1], 0)), np.eye(4)[::-1]),
    ]:
        assert_close(pijit.hessian(function, backend="numpy")(ORIGIN), curvatures)
    half_slopes = np.outer(WEIGHTS, WEIGHTS) / 2
    assert_close(pijit.hessian(network, backend="numpy")(ORIGIN), 2 * half_slopes.T @ half_slopes)


def test_a_first_derivative_has_none_of_this():
    gradient = pijit.grad(RIGHT["matern"], backend="numpy")
    gradient(ORIGIN)
    text = pijit.dump(gradient)
    assert "sqrt" in text and "isfinite" not in text and "unknown" not in text


def sigmoid(x):
    e = np.exp(-abs(x))
    return np.where(x >= 0, 1 / (1 + e), e / (1 + e))


def sigmoid_by_a_branch(x):
    result = np.zeros(4)
    for _ in range(3):
        for i in range(len(x)):
            t = x[i]
            e = math.exp(-abs(t))
            result[i] += 1 / (1 + e) if t > 0 else e / (1 + e)
    return result


def sigmoid_by_a_mask(x):
    result = 1 / (1 + np.exp(-abs(x)))
    result[x < 0] = 1 - result[x < 0]
    return result


SELECTED = {
    "mask": sigmoid_by_a_mask,
    "negative zero": lambda x: np.copysign(1, -x) * np.tanh(abs(x)),
    "sigmoid": sigmoid,
    "sigmoid and softplus": lambda x: sigmoid(x) + softplus(x),
    "branch": sigmoid_by_a_branch,
    "checkpoint": pijit.checkpoint(sigmoid),
    "difference": lambda x: np.where(x + 1 > 1 - x, 1, -1) * np.tanh(abs((1 - x) - (x + 1))),
    "softplus": lambda x: x * (0 < x) + np.log1p(np.exp(-np.fabs(-x))),  # noqa: SIM300
    "elu": lambda x: np.where(x > 0, x + x * x / 2, np.expm1(np.minimum(x, 0))),
    "symlog": lambda x: np.copysign(np.arcsinh(abs(x)), x),
    "falling size": lambda x: np.copysign(np.exp(-abs(x) * (2 + x[0])) - 1, x) * (1 + x[1]),
    "sign": lambda x: np.sign(x) * abs(x),
    "scaled sign": lambda x: -(2 + x[1]) * np.sign(3 * x) * np.sin(np.maximum(x, -x)),
    "broadcast": lambda x: np.sign(x[0]) * np.tanh(abs(x[0]) * WEIGHTS),
    "threshold": lambda x: np.where((y := x + 1) > 1.0, 1, -1) * np.tanh(abs(y - 1)),
    "sign bit": lambda x: np.where(np.signbit(y := x * WEIGHTS), -1, 1) * np.tanh(abs(y)),
    "step": lambda x: (2 * np.heaviside(x, 0) - 1) * np.tanh(abs(x)),
    "opposite sides": lambda x: sigmoid(x) * SELECTED["elu"](x) + sigmoid(x),
}


@pytest.mark.parametrize("name", SELECTED)
def test_a_kink_takes_the_side_of_a_selection(name):
    def function(x):
        return np.sum(WEIGHTS * (SELECTED[name](x) + 1) ** 2)

    expected = fine_differences(function, ORIGIN)
    tangent = pijit.jit(lambda x: pijit.jvp(function, [x], [DIRECTION])[1], backend="numpy")
    assert_close(pijit.grad(function, backend="numpy")(ORIGIN), expected, 1e-3)
    assert_close(by_tensors(pijit.jit(function, backend="numpy"), ORIGIN), expected, 1e-3)
    if name != "branch":  # whose `math.exp` takes no Tensors
        assert_close(by_tensors(function, ORIGIN), expected, 1e-3)
    assert_close(tangent(ORIGIN), expected @ DIRECTION, 1e-3)
    if name != "falling size":  # which has no second derivative
        for product in products_with_the_hessian(function, DIRECTION, backend="numpy"):
            assert_close(product(ORIGIN), expected_of(function), 1e-3)


def series(x):
    """Return exp(|x|) - 1, by a loop that has the kink inside."""
    term, total = 1 + 0 * x, 0.0
    for k in range(1, 12):
        term = term * abs(x) / k
        total = total + term
    return total


def nested_sines(x, depth):
    return abs(x) if depth == 0 else np.sin(nested_sines(x, depth - 1))


def by_pieces(x):
    size, result = abs(x), np.zeros(4)
    result[:2] = np.tanh(size[:2])
    for i in range(2, len(x)):
        result[i] += size[i] * 2
    return result


def by_elements(x):
    result = np.zeros(4)
    for _ in range(5):
        for i in range(len(x)):
            result[i] = math.tanh(abs(x[i]))
    return result


SIZES = {
    "elements": by_elements,
    "loop": series,
    "recursion": lambda x: nested_sines(x, 40),
    "writes": by_pieces,
    "sum": lambda x: np.sin(abs(x)[:, None] * [1.0, 2.0]).sum(axis=1),
    "product": lambda x: np.sin(abs(x)[:, None] * [1.0, 2.0]) @ np.ones(2),
    "table": lambda x: np.interp(abs(x), [0, 2.5, 4], [0, 3, 4]),
}


@pytest.mark.parametrize("name", SIZES)
def test_a_kink_meets_its_selection_beyond_elementwise_steps(name):
    size = SIZES[name]

    def function(x):
        return WEIGHTS @ (np.where(x >= 0, size(x), -size(x)) + np.sign(y := x[::-1]) * size(y))

    def by_copysign(x):
        return WEIGHTS @ np.copysign(size(x), x)

    expected = fine_differences(function, ORIGIN)
    assert_close(pijit.grad(function, backend="numpy")(ORIGIN), expected, 1e-3)
    gradient = pijit.grad(by_copysign, backend="numpy")
    assert_close(gradient(WEIGHTS), fine_differences(by_copysign, WEIGHTS), 1e-6)
    with pytest.raises(pijit.GradientError, match="copysign"):
        gradient(ORIGIN)


def test_a_selection_of_each_element_meets_the_kink_of_the_whole():
    def function(x):
        size, total = np.tanh(abs(x)), 0.0
        for i in range(len(x)):
            total += size[i] if x[i] > 0 else -size[i]
        return total

    assert_close(pijit.grad(function, backend="numpy")(np.zeros(6)), np.ones(6))


def test_an_earlier_kink_and_a_bias_do_not_hide_a_later_joint():
    def function(x):
        y = np.maximum(x[0] + 1, 0) + x[1:] - 1
        return np.sum(np.sign(y) * np.log1p(abs(y)))

    assert_close(pijit.grad(function, backend="numpy")(ORIGIN), np.array([3.0, 1, 1, 1]))


def sigmoid_across_a_break(x):
    e = np.exp(-abs(x - 1))
    os.getppid()
    return np.where(x >= 1, 1 / (1 + e), e / (1 + e)) @ np.arange(len(x))


def symlog_across_a_break(x):
    sign = np.sign(y := np.cumsum(x - 1))
    os.getppid()
    return np.sum(np.exp(sign * np.log1p(abs(y))))


def branch_across_a_break(x):
    size = np.tanh(abs(t := x[0] - 1))
    if t >= 0:
        os.getppid()
        return np.exp(size)
    return np.exp(-size)


def elements_across_a_break(x):
    total, x = 0.0, x - 1
    for i in range(len(x)):
        e, size = np.exp(-abs(x[i])), math.tanh(abs(t := float(x[i])))
        os.getppid()
        total += (1 / (1 + e) if x[i] >= 0 else e / (1 + e)) + (size if t > 0 else -size)
    return total


@pytest.mark.parametrize(
    "function",
    [sigmoid_across_a_break, symlog_across_a_break, branch_across_a_break, elements_across_a_break],
)
def test_a_kink_meets_its_selection_across_a_break(function):
    gradient = pijit.grad(function, backend="numpy")
    for x in (np.ones(4), np.ones(3)):  # the second length is a symbol
        assert_close(gradient(x), fine_differences(function, x, 1e-6), 1e-4)


def test_recorded_steps_take_sides_in_every_order_of_the_modes(monkeypatch):
    def function(x):
        return np.sum(sigmoid(x) ** 2) + (max(x[0], 0) + np.log1p(np.exp(-abs(x[0])))) ** 2

    monkeypatch.setenv("PIJIT_DISABLE", "1")
    for product in products_with_the_hessian(function, DIRECTION):
        assert_close(product(ORIGIN), expected_of(function), 1e-3)


def test_a_step_before_a_joint_still_gets_the_gradient_that_it_retains():
    x = pijit.Tensor(0.0, requires_grad=True)
    size = abs(x)
    result = np.where(x >= 0, 2 * size, -2 * size)
    size.retain_grad()
    result.backward()
    assert size.grad == 2


def test_a_kink_that_is_selected_from_both_sides_is_refused_at_its_tie():
    def function(x):
        return np.sum(sigmoid(x) + np.where(x > 0, abs(x), -abs(x)))

    gradient = pijit.grad(function, backend="numpy")
    assert_close(gradient(WEIGHTS), fine_differences(function, WEIGHTS))
    with pytest.raises(pijit.GradientError, match="both sides"):
        gradient(ORIGIN)


def test_native_code_takes_the_same_sides_and_limits(unoptimised):
    def function(x):
        return np.sum(
            sigmoid(x) + softplus(x) + SELECTED["symlog"](2 * x + x)
        ) + turned_about_the_origin(x)

    gradient = strictly(pijit.grad, function, "c")
    for x in (ORIGIN, WEIGHTS):
        assert_close(call_compiled(gradient, "c", x), fine_differences(function, x), 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(abs(x)) + np.sum(np.where(x < 0, x * x, 0)),
        lambda x: np.sum(abs(x)) / (1 + np.sum(x > 0)),
        lambda x: np.sum(np.sign(x) * np.sqrt(abs(x))),
        lambda x: np.sum(np.where(x > 0, x, 0) + np.where(x < 0, x, 0) + abs(x)),
        lambda x: np.sum(np.heaviside(x, 0.5) * np.exp(-abs(x))),
        lambda x: np.sum(np.sign(x) * (1 + abs(x))),
        lambda x: np.sum(np.sign(x[1:]) * np.maximum(abs(x[1:]) - x[0], 0)),
    ],
)
def test_a_kink_that_no_selection_smooths_keeps_a_slope_of_zero(function):
    assert not pijit.grad(function, backend="numpy")(ORIGIN).any()
    assert not by_tensors(function, ORIGIN).any()


def by_magnitude_and_phase(x):
    z = np.fft.fft(x + 1)
    half_turn = np.exp(0.5j * np.angle(z))
    return np.fft.ifft(np.tanh(abs(z)) * half_turn * half_turn).real @ WEIGHTS


def turned_about_the_origin(x):
    a, b = -x[:2], x[2:]
    angle = np.arctan2(b, a) + 0.3
    points = np.sqrt(a**2 + b * b) * np.stack([np.cos(angle), np.sin(angle)])
    return np.sin(points.ravel() @ WEIGHTS + 1)


@pytest.mark.parametrize("function", [by_magnitude_and_phase, turned_about_the_origin])
def test_polar_coordinates_have_derivatives_at_the_origin(function):
    gradient = pijit.grad(function, backend="numpy")
    tangent = pijit.jit(lambda x: pijit.jvp(function, [x], [DIRECTION])[1], backend="numpy")
    for x in (ORIGIN, WEIGHTS):
        assert_close(gradient(x), fine_differences(function, x), 1e-6)
        assert_close(by_tensors(function, x), fine_differences(function, x), 1e-6)
        assert_close(tangent(x), fine_differences(function, x) @ DIRECTION, 1e-6)
