"""This module recognises the calls that pijit compiles although NumPy has deprecated their form.

For each it gives a *sample*: the text of a tiny call that draws the same warning. The text may
name `np` and `scipy`.
"""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from pijit.ir.graph import Value
from pijit.ops.numpy.arguments import Axis, Operand
from pijit.ops.numpy.operands import as_array, as_operand, common_dtype, is_weak

Sampler = Callable[..., str | None]  # it takes a call's arguments

_SAMPLERS: dict[object, Sampler] = {}


def deprecated(target: object, sampler: Sampler, *, since_numpy: str) -> None:
    """Register the function that gives the sample of a call of `target`, if that call warns."""
    if np.lib.NumpyVersion(np.__version__) >= since_numpy:
        _SAMPLERS[target] = sampler


def sample_of(target: object, args: tuple[object, ...], kwargs: Mapping[str, object]) -> str | None:
    return _SAMPLERS[target](*args, **kwargs) if target in _SAMPLERS else None


def _tiny(x: Value) -> str:
    if is_weak(x):
        return repr(x.type.python_class())
    return f"np.zeros({(1,) * x.ndim}, {x.dtype.name!r})"


def _dot(name: str, a: Operand, b: Operand) -> str | None:
    x, y = as_array(a), as_array(b)
    return f"{name}({_tiny(x)}, {_tiny(y)})" if x.ndim >= 2 and y.ndim > 2 else None


def _append(arr: Operand, values: Operand, axis: Axis = None) -> str | None:
    x, y = as_operand(arr), as_operand(values)
    will_change = axis is None and common_dtype(x, y) != common_dtype(as_array(x), as_array(y))
    return f"np.append({_tiny(x)}, {_tiny(y)})" if will_change else None


deprecated(np.dot, functools.partial(_dot, "np.dot"), since_numpy="2.6.0")
deprecated(np.ndarray.dot, functools.partial(_dot, "np.ndarray.dot"), since_numpy="2.6.0")
deprecated(np.append, _append, since_numpy="2.6.0")
