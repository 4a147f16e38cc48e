"""These functions say when a check of `np.testing` is sure to pass. They take its own arguments.

In any other case the graph is left, and the real function has the last word.
"""

from typing import Any

import numpy as np


def require(is_sure: object) -> None:
    if not is_sure:
        raise AssertionError


def _fit(actual: Any, desired: Any, strict: bool = False) -> bool:
    actual, desired = np.asarray(actual), np.asarray(desired)
    if strict:
        return bool(actual.shape == desired.shape and actual.dtype == desired.dtype)
    return bool(not actual.ndim or not desired.ndim or actual.shape == desired.shape)


def assert_(val: object, msg: object = "") -> object:
    return val


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float = 1e-7,
    atol: float = 0,
    equal_nan: bool = True,
    err_msg: object = "",
    verbose: object = True,
    *,
    strict: bool = False,
) -> object:
    actual, desired = np.asarray(actual), np.asarray(desired)
    fits = _fit(actual, desired, strict)
    return fits and np.all(np.isclose(actual, desired, rtol, atol, equal_nan))


def assert_array_equal(
    actual: Any, desired: Any, err_msg: object = "", verbose: object = True, *, strict: bool = False
) -> object:
    x, y = np.asarray(actual), np.asarray(desired)
    return _fit(x, y, strict) and np.all((x == y) | (np.isnan(x) & np.isnan(y)))


def assert_array_less(
    x: Any, y: Any, err_msg: object = "", verbose: object = True, *, strict: bool = False
) -> object:
    return _fit(x, y, strict) and np.all(np.asarray(x) < np.asarray(y))


def assert_equal(
    actual: Any, desired: Any, err_msg: object = "", verbose: object = True, *, strict: bool = False
) -> object:
    """Numbers that are not in an array must also agree in the sign of zero."""
    if isinstance(actual, np.ndarray) or isinstance(desired, np.ndarray):
        return assert_array_equal(actual, desired, strict=strict)
    if np.shape(actual) != np.shape(desired) or strict:
        return False
    return np.all(np.equal(actual, desired) & (np.signbit(actual) == np.signbit(desired)))


def assert_array_almost_equal(
    actual: Any, desired: Any, decimal: int = 6, err_msg: object = "", verbose: object = True
) -> object:
    """The limit is a little under NumPy's, so that no rounding matters."""
    if np.result_type(np.asarray(actual), np.asarray(desired)).kind in "biu":
        return assert_array_equal(actual, desired)
    return assert_allclose(actual, desired, 0.0, 1.499 * 10.0**-decimal)


def assert_almost_equal(
    actual: Any, desired: Any, decimal: int = 7, err_msg: object = "", verbose: object = True
) -> object:
    return assert_array_almost_equal(actual, desired, decimal)
