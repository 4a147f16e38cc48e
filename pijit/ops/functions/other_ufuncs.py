"""The definition that serves every ufunc that has none of its own."""

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ops import library, ufunc_calls
from pijit.ops.functions.arguments import DTypeArg, Operand, Results
from pijit.ops.functions.operands import as_operand, broadcast_together, fitted
from pijit.ops.functions.registry import implements_other_ufuncs
from pijit.ops.functions.ufuncs import loop_dtypes


@implements_other_ufuncs
def call_library(ufunc: np.ufunc, *args: Operand, dtype: DTypeArg = None) -> Results:
    if len(args) != ufunc.nin:
        raise Unsupported("call-form", f"{ufunc.__name__}() is compiled for {ufunc.nin} operands")
    operands = broadcast_together(*map(as_operand, args))
    dtypes = loop_dtypes(ufunc, operands, dtype)
    found = library.results(
        ufunc_calls.ufunc_call,
        *map(fitted, operands, dtypes),
        name=ufunc_calls.full_name(ufunc),
        dtypes=tuple(dtypes[ufunc.nin :]),
    )
    return found if ufunc.nout > 1 else found[0]
