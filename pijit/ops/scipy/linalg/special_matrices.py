"""`scipy.linalg`: matrices that are laid out from vectors or blocks."""

import scipy.linalg

from pijit._support.errors import Unsupported
from pijit.ir.graph import Value
from pijit.ops.numpy import shapes
from pijit.ops.numpy.arguments import Maybe, Operand
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.padding import pad
from pijit.ops.numpy.registry import implements
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives import movement as move
from pijit.ops.scipy.linalg.systems import not_empty


def _vector(thing: Operand) -> Value:
    x = as_array(thing)
    if x.ndim != 1:
        raise Unsupported("call-form", "this function of SciPy's is compiled for vectors")
    return not_empty(x)


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Operand, r: Maybe = None) -> Value:
    column = _vector(c)
    row = el.conjugated(column) if r is None else _vector(r)
    (rows,), (columns,) = column.shape, row.shape
    diagonals = shapes.concatenate([move.flipped(column, 0), move.along(row, 0, 1, columns - 1)])
    return move.gather(diagonals, mat.heights(rows, columns, 1 - rows))


@implements(scipy.linalg.circulant)
def circulant(c: Operand) -> Value:
    column = _vector(c)
    return toeplitz(column, shapes.roll(move.flipped(column, 0), 1))


@implements(scipy.linalg.block_diag)
def block_diag(first: Operand, /, *others: Operand) -> Value:
    blocks = [as_array(each) for each in (first, *others)]
    if any(each.ndim > 2 for each in blocks):
        raise Unsupported("call-form", "block_diag() is compiled for single matrices")
    blocks = [move.reshaped(each, (1,) * (2 - each.ndim) + each.shape) for each in blocks]
    widths = [each.shape[1] for each in blocks]
    rows = [pad(x, [(0, 0), (sum(widths[:n]), sum(widths[n + 1 :]))]) for n, x in enumerate(blocks)]
    return shapes.concatenate(rows)
