"""The table of sparse operations by name, and SciPy's own calls for those names.

A function or a class has its own name, such as `kron`. An operator has that of its method, such as
`__add__`. An attribute or a method has a dot before it, such as `.T`.
"""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.trees import leaves, map_leaves
from pijit.ir.graph import Value
from pijit.ir.sizes import Size
from pijit.ops.numpy.operands import is_weak
from pijit.ops.numpy.options import as_dtype
from pijit.ops.numpy.registry import require_fit
from pijit.ops.primitives.runtime import unknown_errors
from pijit.ops.sparse.entries import Legacy, Matrix, converted, is_sparse_class, summed

F = TypeVar("F", bound=Callable[..., object])

OPERATIONS: dict[str, Callable[..., object]] = {}
# These give a derivative to the result that SciPy has found, which is their first argument.
AT_RESULTS: dict[str, Callable[..., object]] = {}
OF_VECTORS: dict[str, Callable[..., object]] = {}
PROPERTIES = (".T", ".dtype", ".format", ".imag", ".ndim", ".real", ".shape")
_MODULES = ("scipy.sparse", "scipy.sparse.linalg")


def defines(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def function_named(name: str) -> Any:
    found = (getattr(sys.modules.get(module), name, None) for module in _MODULES)
    return next(filter(None, found), None)


def function_name(target: object) -> str | None:
    """Return the name of a public function or class of `scipy.sparse`, and else None."""
    if not str(getattr(target, "__module__", None)).startswith(_MODULES[0]):
        return None
    name = str(getattr(target, "__name__", None))
    return name if function_named(name) is target else None


def real_call(name: str, args: Sequence[Any], kwargs: Mapping[str, object]) -> Any:
    if name[0] == ".":
        found = getattr(args[0], name[1:])
        return found(*args[1:], **kwargs) if callable(found) else found
    return (getattr(operator, name) if name[0] == "_" else function_named(name))(*args, **kwargs)


def apply(
    name: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    table: Mapping[str, Callable[..., object]] = OPERATIONS,
) -> Any:
    """Emit the nodes for an operation."""
    if any(isinstance(x, Matrix) and x.ndim == 1 for x in leaves(([*args], {**kwargs}))):
        table = OF_VECTORS
    if name not in table:
        raise Unsupported("opaque-call", f"pijit has no definition of {name} for a sparse matrix")
    require_fit(table[name], table[name], len(args), *kwargs)
    with unknown_errors():
        return table[name](*args, **kwargs)


def _sample(thing: object) -> object:
    if isinstance(thing, Matrix):
        return thing.kind(np.ones((2, 2), thing.data.dtype))
    if isinstance(thing, Value):
        ones = np.ones((2,) * thing.ndim, thing.dtype)
        return ones.item() if is_weak(thing) else ones[()]
    return 1 if isinstance(thing, Size) else thing


def sampled(name: str, *args: object, **kwargs: object) -> Any:
    """Return SciPy's result for small operands like these, whose class varies by its version."""
    try:
        with np.errstate(all="ignore"):
            return real_call(name, *map_leaves(_sample, (args, kwargs)))
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        raise Unsupported("call-form", f"this sparse {name} is not compiled") from None


def like(sample: Any, matrix: Matrix) -> Matrix:
    """Return a new matrix with these entries, of the sample's class and dtype."""
    if not is_sparse_class(type(sample)) or sample.ndim != 2:
        raise Unsupported("data-type", "sparse arrays are compiled with two axes")
    matrix = converted(matrix, as_dtype(sample.dtype))
    matrix = summed(matrix) if matrix.format == "coo" != sample.format else matrix
    is_exact = matrix.is_exact and sample.format in ("coo", "csc", "csr")
    return replace(matrix, kind=type(sample), is_exact=is_exact)


def dense_like(sample: object, value: Value) -> Value | Legacy:
    return Legacy(value) if isinstance(sample, np.matrix) else value
