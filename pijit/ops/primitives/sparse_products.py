"""This primitive multiplies a CSR or CSC matrix of float64 by a dense one, as SciPy does.

It has no derivative of its own, so it comes with a guide.
"""

import importlib

from pijit.ir.types import Array, Type
from pijit.ops.primitives.library import library


def _product(
    x: Array, data: Array, indices: Array, starts: Array, ruler: Array, is_by_columns: bool
) -> object:
    kind = getattr(importlib.import_module("scipy.sparse"), f"cs{'rc'[is_by_columns]}_array")
    return kind((data, indices, starts), (len(ruler), len(x))) @ x


# The indices are known to be in range. The ruler is as long as the matrix is tall.
compressed_product = library(
    "compressed_product",
    lambda x, data, indices, starts, ruler, **_: Type(x.dtype, ruler.shape + x.shape[1:]),
    _product,
    routine="pj_multiply_compressed",
    constants=lambda node: (node.inputs[2].dtype.itemsize, node.attributes["is_by_columns"]),
)
