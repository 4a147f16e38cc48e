"""This traces SciPy's CSR, CSC and COO matrices as operands of products.

One from outside stays an `Outside`, whose arrays are read as graph inputs at each use.
"""

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.types import FLOAT
from pijit.ops.numpy import sparse
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.operands import as_operand
from pijit.ops.primitives.runtime import require
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import arrays
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.memory_orders import one_of
from pijit.tracer.state.strides import Layout
from pijit.tracer.state.values import (
    Args,
    Array,
    Intrinsic,
    Kwargs,
    Outside,
    Symbolic,
    Target,
    Thing,
    Unopened,
)

_TRANSPOSED_FORMATS = {"csr": "csc", "csc": "csr", "coo": "coo"}
_NAMES = {f"{form}_{flavour}" for form in _TRANSPOSED_FORMATS for flavour in ("array", "matrix")}


@dataclass(eq=False)
class Sparse(Symbolic):
    stands_for: type
    pattern: sparse.Pattern
    data: Array  # SciPy may share it with the caller, so it is read at each use
    index_arrays: list[tuple[Array, int]]  # each with the time at which the pattern read it
    birthplace: Graph = field(default_factory=lambda: current().graph)


def is_sparse_class(kind: object) -> bool:
    if not isinstance(kind, type) or kind.__name__ not in _NAMES:
        return False
    return getattr(sys.modules.get("scipy.sparse"), kind.__name__, None) is kind


def is_sparse(thing: Thing) -> bool:
    return is_sparse_class(class_of(thing))


def _format(kind: type) -> str:
    return kind.__name__[:3]


def _in_format(kind: type, form: str) -> type:
    found: type = getattr(sys.modules["scipy.sparse"], form + kind.__name__[3:])
    return found


def _assembled(
    tracer: Tracer, kind: type, data: Array, indices: Thing, shape: Thing, is_compressed: bool
) -> Sparse:
    indices = tracer.reader.force_all(indices)
    first, second, shape = arrays.operands(tracer, (*indices, shape), kind.__name__)
    if is_compressed:
        pattern = sparse.from_compressed(first, second, shape, _format(kind) == "csc")
    else:
        pattern = sparse.from_coordinates(first, second, shape)
    conformed(tracer.memory.read(data), pattern.rows.shape)
    watched = [(each, tracer.memory.now()) for each in indices if isinstance(each, Array)]
    return Sparse(kind, pattern, data, watched)


def _opened(tracer: Tracer, matrix: Thing) -> Sparse:
    if isinstance(matrix, Outside):
        kind = type(matrix.real)
        part = functools.partial(tracer.reader.part, matrix.real, matrix.source)
        is_compressed = _format(kind) != "coo"
        if len(tracer.unpacked(part("shape"))) != 2:
            raise Unsupported("data-type", "sparse arrays are compiled with two axes")
        indices = list(map(part, ("indices", "indptr") if is_compressed else ("row", "col")))
        data = tracer.reader.force(tracer.call(getattr, (matrix, "data")))  # it may be assigned
        if not isinstance(data, Array) or data.held.ndim != 1:
            raise Unsupported("data-type", "the .data of a sparse matrix is not a vector")
        return _assembled(tracer, kind, data, indices, part("shape"), is_compressed)
    assert isinstance(matrix, Sparse | Unopened)
    if matrix.birthplace not in tracer.builder.open_graphs:
        raise Unsupported(
            "merge", "a sparse matrix that is made in a branch or loop is used after it"
        )
    if isinstance(matrix, Unopened):
        return Sparse(matrix.stands_for, matrix.fetch(), matrix.data, [])
    if any(tracer.memory.has_changed_since(*watched) for watched in matrix.index_arrays):
        raise Unsupported("array-write", "the indices of a sparse matrix are changed")
    return matrix


def _derived(matrix: Sparse, **changes: Any) -> Sparse:
    return replace(matrix, birthplace=current().graph, **changes)


def construct(tracer: Tracer, kind: type, args: Args, kwargs: Kwargs) -> Sparse:
    args, kwargs = tracer.reader.force_all((args, kwargs))
    options = dict(zip(("shape", "dtype", "copy"), args[1:], strict=False))
    is_plain = len(args) < 5 and set(kwargs) <= {"shape", "dtype", "copy"} - set(options)
    match args[:1]:
        case [tuple([data, tuple([_, _]) | list([_, _]) as indices])] if is_plain:
            is_compressed = False
        case [tuple([data, *indices])] if is_plain and len(indices) == 2 and _format(kind) != "coo":
            is_compressed = True
        case _:
            raise Unsupported("call-form", f"{kind.__name__}() is compiled from data and indices")
    options |= kwargs
    given = arrays.operands(tracer, data, kind.__name__)
    value = asarray(given, tracer.concrete(options.get("dtype")))
    is_converted = not is_compressed and _format(kind) != "coo"
    is_copied = is_converted or tracer.concrete(options.get("copy")) or value is not given
    stored = data if isinstance(data, Array) and not is_copied else Array(value)
    return _assembled(tracer, kind, stored, indices, options.get("shape"), is_compressed)


def _transpose(tracer: Tracer, matrix: Sparse) -> Sparse:
    kind = _in_format(matrix.stands_for, _TRANSPOSED_FORMATS[_format(matrix.stands_for)])
    return _derived(matrix, stands_for=kind, pattern=matrix.pattern.transposed())


def _convert(form: str, tracer: Tracer, matrix: Sparse) -> Sparse:
    copy = Array(tracer.memory.read(matrix.data))
    return _derived(matrix, stands_for=_in_format(matrix.stands_for, form), data=copy)


def _to_array(tracer: Tracer, matrix: Sparse) -> Array:
    dense = sparse.to_dense(matrix.pattern, tracer.memory.read(matrix.data))
    return _laid(dense, is_fortran=_format(matrix.stands_for) == "csc")


def _product(tracer: Tracer, matrix: Sparse, dense: Thing, is_left: bool = True) -> Array:
    x = as_operand(arrays.operands(tracer, dense, "a sparse product"))
    if not x.shape:
        raise Unsupported("call-form", "a sparse matrix is in a matrix product with a scalar")
    multiply = sparse.times_dense if is_left else sparse.dense_times
    found = multiply(matrix.pattern, tracer.memory.read(matrix.data), x)
    if matrix.stands_for.__name__ == "coo_array" and found.ndim == 1:
        problem = "SciPy may give a scalar for a COO product of length 1"
        if current().decide(found.shape[0], "==", 1):
            raise Unsupported("call-form", problem)
        require(found.shape[0], "!=", 1, problem)
    return _laid(found, is_fortran=not is_left)


def _laid(value: Value, is_fortran: bool) -> Array:
    order = range(value.ndim)[:: -1 if is_fortran else 1]
    return Array(value, layout=one_of([Layout.dense(order)], None))


_PROPERTIES: dict[str, Callable[..., Thing]] = {
    "T": _transpose,
    "shape": lambda tracer, matrix: matrix.pattern.shape,
    "ndim": lambda tracer, matrix: 2,
    "dtype": lambda tracer, matrix: matrix.data.held.dtype,
}
_METHODS: dict[str, tuple[Callable[..., Thing], int]] = {  # with the number of arguments
    "dot": (_product, 1),
    "toarray": (_to_array, 0),
    "transpose": (_transpose, 0),
    **{f"to{form}": (functools.partial(_convert, form), 0) for form in _TRANSPOSED_FORMATS},
}


def has_attribute(owner: Thing, name: str) -> bool:
    """Return whether `owner` is a sparse matrix whose attribute `name` has a model here."""
    is_plain = isinstance(owner, Outside) and name in ("shape", "ndim")
    return (name in _PROPERTIES or name in _METHODS) and is_sparse(owner) and not is_plain


def load_attribute(tracer: Tracer, owner: Thing, name: str) -> Thing:
    if name in _PROPERTIES:
        return _PROPERTIES[name](tracer, _opened(tracer, owner))
    method, arity = _METHODS[name]

    def run(*args: Thing, **kwargs: Thing) -> Thing:
        if kwargs or len(args) != arity:
            raise Unsupported("call-form", f"options of a sparse .{name}() are not compiled")
        if name == f"to{_format(class_of(owner))}":
            return owner
        return method(tracer, _opened(tracer, owner), *args)

    return Intrinsic(run)


def operate(tracer: Tracer, function: Target, *args: Thing) -> Thing:
    """Trace an operator that has a sparse operand."""
    is_left = is_sparse(args[0])
    matrix, others = _opened(tracer, args[0 if is_left else 1]), args[1:] if is_left else args[:1]
    is_scalar = not any(as_operand(x).shape for x in arrays.operands(tracer, others, "an operator"))
    is_legacy = matrix.stands_for.__name__.endswith("matrix")  # whose `*` is the matrix product
    if function is operator.matmul or (function is operator.mul and is_legacy and not is_scalar):
        return _product(tracer, matrix, others[0], is_left)
    divides = function is operator.truediv and is_left and matrix.data.held.dtype == FLOAT
    if not is_scalar or not (divides or function in (operator.mul, operator.neg)):
        raise Unsupported("call-form", f"{function.__name__}() of a sparse matrix is not compiled")
    if divides:
        function, others = operator.mul, (tracer.call(function, (1.0, *others)),)
    return _derived(matrix, data=tracer.call(function, (matrix.data, *others)))
