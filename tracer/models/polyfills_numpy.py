"""These functions restate NumPy's that loop, call back or write, for the tracer to inline."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pijit.ops.numpy.decompositions import complex_eig
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.registry import handles, restates, traced_for
from pijit.tracer.restated.steps import decline as decline
from pijit.tracer.state.values import Array, Thing

handles(decline)(lambda tracer, reason: decline(reason))


def detached(x: Any) -> Any:
    """Return a Tensor's plain array, for compiled code to work on. In a trace it is a break."""
    return getattr(x, "_data", x)


handles(detached)(lambda tracer, x: decline("SciPy's compiled code does this step"))


def _eigenvalues(matrix: Any) -> Any:
    return np.linalg.eigvals(matrix) + 0j


@handles(_eigenvalues)
def _complex_eigenvalues(tracer: Tracer, matrix: Thing) -> Array:
    found: Any = complex_eig(tracer.memory.value_of(matrix))
    return Array(found.eigenvalues)


_KEEPS_COMPLEX = np.roots([1.0, 1.0]).dtype.kind == "c"


@traced_for(np.roots)
def roots(p: Any) -> Any:
    """Return the eigenvalues of the companion matrix, which NumPy makes real if all of them are."""
    p = np.atleast_1d(p)
    p = p if p.dtype.kind in "fc" else p.astype(float)
    if p.ndim != 1 or len(p) < 2:
        decline("roots() is compiled for two coefficients or more")
    if p[0] == 0 or p[-1] == 0:  # NumPy strips those
        raise ValueError
    companion = np.eye(len(p) - 1, k=-1, dtype=p.dtype)
    companion[0] = -p[1:] / p[0]
    found = _eigenvalues(companion)
    return (
        found if _KEEPS_COMPLEX or p.dtype.kind == "c" or np.any(found.imag) else found.real.copy()
    )


@traced_for(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    members = np.ravel(ar1) if assume_unique else np.unique(ar1)
    return members[np.isin(members, ar2, invert=True)]


# From NumPy 2.6 `unwrap` is compiled, but this form of it in Python remains.
_unwrap: Any = getattr(sys.modules["numpy.lib._function_base_impl"], "_unwrap_fallback", None)
if _unwrap:

    @restates(np.unwrap)
    def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
        return _unwrap(np.asanyarray(p), period / 2 if discont is None else discont, period, axis)


@traced_for(np.ndarray.tolist)
def tolist(a: Any, /) -> Any:
    return [row.tolist() for row in a] if a.ndim else a.item()


@traced_for(np.fromiter)
def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1) -> Any:
    if np.dtype(dtype).kind not in "biufc":
        decline("fromiter() is compiled for numbers")
    if count < 0:
        return np.array([np.dtype(dtype).type(item) for item in iter], dtype)
    found, taken = np.zeros(count, dtype), 0
    for item in iter if count else ():
        found[taken], taken = item, taken + 1
        if taken == count:
            break
    if taken < count:
        raise ValueError
    return found


@traced_for(np.put, np.ndarray.put)
def put(a: Any, ind: Any, v: Any) -> None:
    places = np.ravel(ind)
    values = np.resize(np.array(v, a.dtype), places.shape)
    if not np.size(v):
        decline("put() is given no values")
    a[np.unravel_index(np.where(places < 0, places + a.size, places), a.shape)] = values


@traced_for(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    rows = np.moveaxis(np.asarray(arr), axis, -1)
    outer, axis = rows.shape[:-1], axis % rows.ndim
    first = np.asarray(func1d(rows[(0,) * len(outer)], *args, **kwargs))
    found = np.zeros(outer + first.shape, first.dtype)
    found[(0,) * len(outer)] = first
    for n in range(1, rows.size // max(rows.shape[-1], 1)):
        place = np.unravel_index(n, outer)
        found[place] = np.asarray(func1d(rows[place], *args, **kwargs))
    if not rows.shape[-1]:
        raise ValueError
    added = range(first.ndim)
    return np.moveaxis(found, [len(outer) + n for n in added], [axis + n for n in added])


@traced_for(np.vectorize.__call__)
def vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the function on each element. Without `otypes`, NumPy calls it twice on the first."""
    if kwargs or not args or self.signature is not None or len(self.excluded) or self.cache:
        decline("vectorize() is compiled for positional arguments, with no options but `otypes`")
    given = [np.asarray(each) for each in args]
    if self.otypes is None:
        sample = self.pyfunc(*[each[(0,) * each.ndim] for each in given])
        is_single, dtype = np.isscalar(sample), np.asarray(sample).dtype
    else:
        is_single, dtype = len(self.otypes) == 1, self.otypes[0]
    spread = np.broadcast_arrays(*given)
    if not is_single or (spread[0].ndim > 1 and not is_in_c_order(*given)):
        decline("vectorize() is compiled for one result, and arrays in C order")
    columns, found = [each.flatten() for each in spread], np.zeros(spread[0].size, dtype)
    for n in range(len(found)):
        found[n] = self.pyfunc(*[each[n].item() for each in columns])
    return found.reshape(spread[0].shape).copy()


def is_in_c_order(*arrays: Any) -> bool:
    return all(each.flags.c_contiguous for each in arrays)


@handles(is_in_c_order)
def _is_in_c_order(tracer: Tracer, *arrays: Array) -> bool:
    layouts = (tracer.memory.orders.of(each).table.values() for each in arrays)
    return all(layout.is_c_order for each in layouts for layout in each)
