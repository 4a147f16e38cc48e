"""Checks for the programs in this folder. Each raises AssertionError with expected and got."""

import copy
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import pijit

Function = Callable[..., Any]


def close(got: Any, expected: Any, rtol: float = 1e-7, what: str = "value") -> None:
    """Equal structure, and numbers within `rtol` of the largest expected one."""
    if isinstance(expected, dict):
        assert list(got) == list(expected), f"{what}: keys {list(got)}, expected {list(expected)}"
        for key in expected:
            close(got[key], expected[key], rtol, f"{what}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), f"{what}: {len(got)} items, expected {len(expected)}"
        for i, pair in enumerate(zip(got, expected, strict=True)):
            close(*pair, rtol, f"{what}[{i}]")
    elif hasattr(expected, "__dict__") and not isinstance(expected, np.ndarray):
        close(vars(got), vars(expected), rtol, what)
    else:
        a, b = np.asarray(got), np.asarray(expected)
        agrees = a.shape == b.shape
        if agrees and b.dtype.kind in "fc":
            scale = np.abs(b[np.isfinite(b)]).max(initial=1e-12)
            agrees = a.dtype.kind in "fciu" and np.allclose(a, b, 0, rtol * scale, equal_nan=True)
        elif agrees:
            agrees = np.array_equal(a, b)
        assert agrees, f"{what}: expected {np.ravel(b)[:6]}, got {np.ravel(a)[:6]}"


def timed(f: Function, *args: Any) -> tuple[float, Any, Any]:
    """The seconds, the result and the arguments afterwards, of a call on copies of them."""
    args = copy.deepcopy(args)
    start = time.perf_counter()
    result = f(*args)
    return time.perf_counter() - start, result, args


def settled(jitted: Function, *args: Any) -> Function:
    for _ in range(3):
        timed(jitted, *args)
        pijit.wait()
    return jitted


def same(f: Function, *args: Any, rtol: float = 1e-7) -> Function:
    """With default options, results and written arguments are plain Python's, cold and native."""
    _, result, after = timed(f, *args)
    jitted = pijit.jit(f)
    for _ in range(3):
        _, got, got_after = timed(jitted, *args)
        close(got, result, rtol, "result")
        close(got_after, after, rtol, "arguments")
        pijit.wait()
    return jitted


def differences(f: Function, x: Any, step: float = 1e-6) -> np.ndarray:
    """Central differences, with the result's axes first."""
    x = np.array(x, float)
    moves = step * np.eye(x.size).reshape(x.size, *x.shape)
    columns = [(np.asarray(f(x + move)) - f(x - move)) / (2 * step) for move in moves]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


def right_gradient(f: Function, x: Any, expected: Any = None, rtol: float = 1e-5) -> Function:
    """With default options, cold and native. `expected` defaults to central differences."""
    expected = differences(f, x) if expected is None else expected
    gradient = pijit.grad(f)
    for _ in range(2):
        close(timed(gradient, x)[1], expected, rtol, "gradient")
        pijit.wait()
    return gradient


def right_or_refused(f: Function, x: Any, expected: Any = None, rtol: float = 1e-5) -> None:
    try:
        right_gradient(f, x, expected, rtol)
    except pijit.GradientError as error:
        print("refused:", error)
