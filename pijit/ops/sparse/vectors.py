"""A sparse array with one axis, as `A[0]` gives, is a matrix of one row that has few operations."""

from dataclasses import replace
from typing import Any

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.statistics import sum_
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import require
from pijit.ops.sparse.arithmetic import times_dense, total
from pijit.ops.sparse.entries import Matrix, to_dense
from pijit.ops.sparse.table import OF_VECTORS, OPERATIONS


def _dense(vector: Matrix) -> Value:
    return move.reshaped(to_dense(vector), vector.shape[1:])


def _product(left: Any, right: Any) -> Value:
    vector, other = (left, right) if isinstance(left, Matrix) else (right, left)
    if isinstance(other, Matrix):
        raise Unsupported("call-form", "a sparse vector is multiplied by a dense array")
    require(as_array(other).ndim, "==", 1, "a sparse vector is multiplied by a vector")
    return sum_(times_dense(replace(vector, ndim=2), as_array(other)))


OF_VECTORS[".shape"] = lambda vector: vector.shape[1:]
OF_VECTORS[".sum"] = lambda vector: total(replace(vector, ndim=2))
OF_VECTORS[".toarray"] = OF_VECTORS[".todense"] = _dense
OF_VECTORS[".dot"] = OF_VECTORS["__matmul__"] = _product
OF_VECTORS.update({name: OPERATIONS[name] for name in (".dtype", ".format", ".ndim")})
