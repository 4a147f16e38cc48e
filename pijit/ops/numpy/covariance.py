"""Covariance and correlation matrices."""

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, DType, Kind
from pijit.ops.numpy.arguments import DTypeArg, Flag, Int, Maybe, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.creation import asarray
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.options import as_dtype, as_flag
from pijit.ops.numpy.registry import implements
from pijit.ops.numpy.shapes import concatenate, diag, squeeze
from pijit.ops.numpy.statistics import mean, sum_
from pijit.ops.numpy.ufuncs import clip_method
from pijit.ops.primitives import complexes
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import swap_last
from pijit.ops.primitives.runtime import as_size, ensure, require, size_value

# Before NumPy 2.2, a matrix of one row is one variable, whatever `rowvar` says.
TRANSPOSES_ONE_ROW = np.lib.NumpyVersion(np.__version__) >= "2.2.0"


def _variables(x: Value, rowvar: bool, transposes_one_row: bool) -> Value:
    """Arrange the data as a matrix with one variable in each row."""
    if x.ndim > 2:
        raise WouldRaise("the data have more than 2 dimensions")
    if x.ndim < 2:
        return move.reshaped(x, (1, x.type.size))
    if rowvar or transposes_one_row:
        return x if rowvar else swap_last(x)
    if current().decide(x.shape[0], "==", 1):
        return x
    require(x.shape[0], "!=", 1, "a single row is a single variable")
    return swap_last(x)


def _weights(given: Operand, data: Value) -> Value:
    weights = conformed(el.cast(as_array(given), FLOAT), data.shape[1:])
    ensure(weights >= 0, "weights cannot be negative")
    return weights


def _precision(arrays: list[Value], dtype: DTypeArg) -> DType:
    chosen = as_dtype(np.result_type(FLOAT, *(x.dtype for x in arrays)) if dtype is None else dtype)
    if chosen.kind not in "fc":
        raise Unsupported("call-form", "covariances are compiled only in floats")
    return chosen


@implements(np.cov)
def cov(
    m: Operand,
    y: Maybe = None,
    rowvar: Flag = True,
    bias: Flag = False,
    ddof: Int | None = None,
    fweights: Maybe = None,
    aweights: Maybe = None,
    *,
    dtype: DTypeArg = None,
) -> Value:
    parts = [_variables(as_array(m), as_flag(rowvar), TRANSPOSES_ONE_ROW)]
    require(parts[0].shape[0], ">=", 1, "there are no variables")
    if y is not None:
        parts.append(_variables(as_array(y), as_flag(rowvar), transposes_one_row=False))
    parts = [el.cast(part, _precision(parts, dtype)) for part in parts]
    data = parts[0] if y is None else concatenate(parts)
    lost = el.cast(size_value(int(not as_flag(bias)) if ddof is None else as_size(ddof)), FLOAT)
    if fweights is None and aweights is None:
        weighted = deviations = data - mean(data, 1, keepdims=True)
        freedom = el.cast(size_value(data.shape[1]), FLOAT) - lost
    else:
        if np.finfo(data.dtype).dtype != FLOAT:
            raise Unsupported("call-form", "weighted covariances are compiled in double precision")
        counts, trusts = (
            move.filled(1, FLOAT, data.shape[1:]) if given is None else _weights(given, data)
            for given in (fweights, aweights)
        )
        ensure(el.equal(counts, el.rint(counts)), "fweights must be integers")
        weights, total = el.cast(counts * trusts, data.dtype), sum_(counts * trusts)
        ensure(total > 0, "the weights sum to zero")
        deviations = data - sum_(data * weights, 1, keepdims=True) / el.cast(total, data.dtype)
        weighted = deviations * weights
        freedom = total - lost * sum_(counts * trusts * trusts) / total
    ensure(freedom > 0, "there are no degrees of freedom")
    spread = mat.chain(deviations, mat.adjoint(weighted)) * el.cast(1 / freedom, data.dtype)
    return asarray(squeeze(spread))


@implements(np.corrcoef)
def corrcoef(x: Operand, y: Maybe = None, rowvar: Flag = True, *, dtype: DTypeArg = None) -> Value:
    spread = cov(x, y, rowvar, dtype=dtype)
    if not spread.shape:
        return el.divide(spread, spread, kind=Kind.SCALAR)
    deviations = el.cast(el.sqrt(mat.real(diag(spread))), spread.dtype)
    ratios = spread / mat.as_column(deviations) / deviations
    if ratios.type.is_complex:
        return complexes.make_complex(*map(_within_one, complexes.parts(ratios)))
    return _within_one(ratios)


def _within_one(x: Value) -> Value:
    """Clip correlations to [-1, 1], since rounding may lead just outside."""
    return clip_method(x, -1, 1)
