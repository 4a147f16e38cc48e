"""NumPy's Python code for polynomials is followed as it is, but for what this module restates.

NumPy drops a highest coefficient that is zero, and its gradient would go with it. So that case is
left to CPython, where the recorder refuses it.
"""

from typing import Any

import numpy as np

from pijit.tracer.restated.array_likes import Function, RestatedArray, array_in, ask
from pijit.tracer.restated.steps import decline

_MODULES = ("numpy.polynomial", "numpy.lib._polynomial_impl")


def is_followed(thing: Any) -> bool:
    """Return whether a function or a class is among NumPy's for polynomials."""
    function = getattr(thing, "_implementation", thing)
    home = getattr(function, "__globals__", {}).get("__name__") or getattr(thing, "__module__", "")
    is_method_of_poly1d = str(getattr(function, "__qualname__", "")).startswith("poly1d")
    return str(home).startswith(_MODULES) and not is_method_of_poly1d


def trimseq(seq: Any) -> Any:
    if len(seq) > 1 and seq[-1] == 0:
        raise ValueError
    return seq


class Poly1d(RestatedArray):
    home = "numpy", "poly1d"

    def __init__(self, array: Any, letter: str) -> None:
        self.array, self.letter = array, letter

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "Poly1d":
        return Poly1d(lift(ask(np.asarray, real)), ask(getattr, real, "variable"))

    def to_real(self, mirror: Function) -> Any:
        return np.poly1d(mirror(self.array), variable=self.letter)

    def length(self) -> int:
        return len(self.array) - 1

    def __call__(self, val: Any) -> Any:
        if isinstance(val, Poly1d):
            decline("polynomials are composed")
        return np.polyval(self.array, array_in(val))

    def deriv(self, m: int = 1) -> "Poly1d":
        array = self.array
        if not 0 < m < len(array):
            decline("this derivative of a poly1d is not compiled")
        for _ in range(m):
            array = array[:-1] * np.arange(len(array) - 1, 0, -1)
        return new_poly1d(array)

    def integ(self) -> "Poly1d":
        return new_poly1d(np.append(self.array / np.arange(len(self.array), 0, -1), 0))

    @property
    def coeffs(self) -> Any:
        return self.array

    c = coef = coefficients = coeffs


def new_poly1d(c_or_r: Any) -> Poly1d:
    array = np.atleast_1d(c_or_r)
    if array.ndim != 1 or not len(array):
        decline("poly1d() is compiled for a vector of coefficients")
    if len(array) > 1 and array[0] == 0:
        raise ValueError("its highest coefficient is zero, which NumPy drops")
    return Poly1d(array, "x")
