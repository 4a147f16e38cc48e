"""Random programs that are smooth, at points where their steps are not: right, or refused."""

import random

import numpy as np
import pytest
from degenerate import (
    by_tensors,
    curvature_along,
    direction_for,
    fine_differences,
    products_with_the_hessian,
    unless_refused,
)
from oracle import assert_close
from seeds import program_count

import pijit

PROGRAMS = 24 * program_count(1)
WEIGHTS = np.cos(np.arange(9.0) ** 2).reshape(3, 3)
TURN = np.linalg.qr(WEIGHTS).Q
POINTS = [
    *(np.zeros((3, 3)), np.eye(3), np.ones((3, 3)) / 2, np.diag([1.0, 1.0, 0.0])),
    *(TURN, TURN @ np.diag([0.5, 0.5 + 1e-11, 1.0]) @ TURN.T),
]

# Each step makes a new 3 x 3 matrix `x` from the last, and is smooth as a whole.
SIZES = [
    *("abs(x)", "la.norm(x)", "la.norm(x, axis=0)", "la.norm(x - x.T, axis=1, keepdims=True)"),
    *("np.hypot(x, x.T)", "np.std(x, axis=1)", "np.sqrt(np.sum(x * x, 0))", "abs(np.fft.fft(x))"),
    *("la.norm(x[:, None] - x[None], axis=-1)", "np.sqrt(np.diag(x.T @ x))", "abs(x).T[::-1]"),
]
EVEN = [
    *("n**2", "n * n", "np.cos(n)", "np.exp(-np.square(n))", "n * np.tanh(n)", "np.hypot(n, 1)"),
    *("np.sum(n * n)", "np.vdot(n, n)", "np.cosh(n / 2) * x", "np.exp(n / 2) + np.exp(-n / 2)"),
]
EIGH = ["x + x.T", "x @ x.T", "np.eye(3) + x.T @ x"]
FUNCTIONS = ["np.sin(w)", "np.exp(-w * w)", "w", "np.log(1 + w * w)", "w / (1 + np.sum(w * w))"]
SPELLINGS = [
    *("(v * d) @ v.T", "v @ np.diag(d) @ v.T", "v.dot(d[:, None] * v.T)", "x * np.prod(1 + d)"),
    *("np.einsum('ik,k,jk->ij', v, d, v)", "v @ (d * (x @ v)).T", "x + ((v * d) @ v.T)[0, 1]"),
    "x + np.sum((W @ v) ** 2 * d, 1) / 8",
]
SVD = [
    *("(u * np.tanh(s)) @ vt", "(u * np.cos(s)) @ u.T", "vt.T @ np.diag(s * s) @ vt"),
    "x + np.sum(np.cos(s))",
]
PLAIN = ["x @ W / 2", "np.sin(x)", "x - x.T", "np.sort(x, axis=1).sum(1) + x", "x * x[0]"]


def step(choose):
    return choose(
        [
            [f"n = {choose(SIZES)}", f"x = x + 0.5 * ({choose(EVEN)})"],
            [f"n = {choose(SIZES)}", f"x = x * ({choose(EVEN)})"],
            [
                f"w, v = la.eigh({choose(EIGH)})",
                f"d = {choose(FUNCTIONS)}",
                f"x = {choose(SPELLINGS)}",
            ],
            ["u, s, vt = la.svd(x)", f"x = {choose(SVD)}"],
            ["u, s, vt = la.svd(x + 8 * np.eye(3))", "x = 4 * u @ vt - 4 * np.eye(3)"],
        ]
    )


def source_of(seed):
    choose = random.Random(seed).choice
    lines = [*step(choose), *choose([[], [f"x = {choose(PLAIN)}"], step(choose)])]
    if seed % 4 == 0:
        lines = ["for _ in range(5):", *(f"    {line}" for line in [*lines, "x = np.sin(x) / 2"])]
    lines.append(f"return np.sum({choose(['W * x', 'np.sin(x + W)', 'x * x'])})")
    return "def program(x):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_derivatives_are_right_or_refused(seed):
    scope = {"np": np, "la": np.linalg, "W": WEIGHTS}
    exec(source := source_of(seed), scope)
    print(source)
    program, direction = scope["program"], direction_for(WEIGHTS)
    gradient = pijit.grad(program, backend="numpy")
    product = products_with_the_hessian(program, direction, backend="numpy")[seed % 3]
    for x in random.Random(seed).sample(POINTS, 2):
        expected = fine_differences(program, x, step=2e-4)
        assert_close(gradient(x), expected, 1e-6)
        if (found := unless_refused(by_tensors, program, x)) is not None:
            assert_close(found, expected, 1e-6)
        if (found := unless_refused(product, x)) is not None:
            assert_close(found, curvature_along(program, x, direction, step=5e-4), 1e-4)
