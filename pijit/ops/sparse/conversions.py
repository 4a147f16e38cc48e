"""These are the attributes of sparse matrices, and the methods that give them another form."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ops.numpy import registry
from pijit.ops.numpy.arguments import DTypeArg, Flag
from pijit.ops.numpy.options import as_dtype, as_flag
from pijit.ops.numpy.shapes import reshape
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import require, size_value
from pijit.ops.sparse.entries import (
    FORMATS,
    Matrix,
    converted,
    summed,
    to_dense,
)
from pijit.ops.sparse.table import defines, like, sampled

defines(".shape")(lambda matrix: matrix.shape)
defines(".ndim")(lambda matrix: matrix.ndim)
defines(".dtype")(lambda matrix: matrix.data.dtype)
defines(".format")(lambda matrix: matrix.format)
defines(".toarray")(to_dense)
defines(".copy")(lambda matrix: matrix.having(matrix.data))


def _restored(name: str, matrix: Matrix, *args: object, **options: object) -> Matrix:
    """Return the same entries in the class that a method gives, or the very matrix if it does."""
    sample = matrix.kind(np.ones((2, 2), matrix.data.dtype))
    if any(isinstance(each, Value) for each in (*args, *options.values())):
        raise Unsupported("run-time-value", f"an option of {name}() is known only at run time")
    found = sampled(name, sample, *args, **options)
    if found is sample:
        return matrix
    has_data = {matrix.format, found.format}.isdisjoint(("dok", "lil"))
    return replace(
        like(found, matrix), is_view=has_data and np.shares_memory(found.data, sample.data)
    )


def in_format(matrix: Matrix, form: str | None, copy: Flag = False) -> Matrix:
    found = _restored(".asformat", matrix, form, copy=as_flag(copy))
    return replace(found, is_view=True) if found is matrix else found


def _converted(name: str, matrix: Matrix, **options: Flag) -> Matrix:
    if options.keys() - {"copy"}:
        raise Unsupported("call-form", f"options of a sparse {name}() are not compiled")
    return _restored(name, matrix, **options)


defines(".asformat")(functools.partial(_restored, ".asformat"))
for _form in FORMATS:
    defines(f".to{_form}")(functools.partial(_converted, f".to{_form}"))


@defines(".astype")
def astype(matrix: Matrix, dtype: DTypeArg, copy: Flag = True) -> Matrix:
    if not as_flag(copy) and as_dtype(dtype) == matrix.data.dtype:
        return matrix
    found = converted(matrix, as_dtype(dtype))
    return found if found.data.dtype == matrix.data.dtype else summed(found)


@defines(".T", ".transpose")
def transposed(matrix: Matrix, *, copy: Flag = False) -> Matrix:
    return _restored(".transpose", matrix, copy=as_flag(copy)).transposed()


@defines(".reshape")
def reshaped(matrix: Matrix, *lengths: Any, order: str = "C") -> Matrix:
    given: Any = lengths[0] if len(lengths) == 1 else lengths
    shape = reshape(move.filled(0, matrix.data.dtype, matrix.shape), given).shape
    if len(shape) != 2 or order not in ("C", "F"):
        raise Unsupported("data-type", "sparse arrays are compiled with two axes")
    if current().decide(shape[0], "==", matrix.shape[0]):
        return matrix
    require(shape[0], "!=", matrix.shape[0], "SciPy gives the very matrix")
    found = _restored(".reshape", matrix, (4, 1))
    found, shape = (found, shape) if order == "C" else (found.transposed(), shape[::-1])
    ranks, width = found.rows * found.shape[1] + found.columns, size_value(shape[1])
    found = replace(found, rows=ranks // width, columns=ranks % width, shape=shape)
    return found if order == "C" else found.transposed()


def _part(name: str, matrix: Matrix) -> Matrix:
    data = registry.apply(getattr(np, name[1:]), (matrix.data,), {})
    assert isinstance(data, Value)
    return replace(like(sampled(name, matrix), matrix.having(data)), is_view=True)


for _name in (".real", ".imag"):
    defines(_name)(functools.partial(_part, _name))


@defines(".conj", ".conjugate")
def conjugate(matrix: Matrix) -> Matrix:
    return like(sampled(".conj", matrix), matrix.having(el.conjugated(matrix.data)))
