"""NumPy puts an operator's result into a large operand that nothing else refers to.

The result then has that operand's order in memory, whatever the other's is.
"""

import functools
import operator

import numpy as np

from pijit.ir.builder import current
from pijit.ir.types import Type
from pijit.tracer.state.values import Args, Array, Result, Target

LEAST_BYTES = 2**18
_COMMUTING = (operator.add, operator.mul, operator.and_, operator.or_, operator.xor)
_OTHERS = (operator.sub, operator.truediv, operator.floordiv, operator.lshift, operator.rshift)


def candidates(target: Target, args: Args, result: Type) -> list[Array]:
    """Return the operands whose memory NumPy may reuse for the result, the likelier first."""
    arrays = [x for x in args if isinstance(x, Array)]
    if target not in _COMMUTING + _OTHERS or len(arrays) < len(args):
        return []
    is_small = isinstance(result.size, int) and not is_large(result)
    if is_small or any(x.held.shape != result.shape for x in arrays):
        return []
    takeable = arrays if target in _COMMUTING else arrays[:1]
    return [x for x in takeable if x.held.dtype == result.dtype and _owns_its_memory(x)]


def _owns_its_memory(array: Array) -> bool:
    """Return whether the array is no view. A subscript or `einsum` out of C order gives one."""
    if array.view or not isinstance(array.origin, Result):
        return not (array.view or array.source or array.origin)
    return array.origin.call.function not in (operator.getitem, np.einsum)


def is_large(type_: Type) -> bool:
    return bool(current().decide(type_.size * type_.dtype.itemsize, ">=", LEAST_BYTES))


@functools.cache
def is_done_here() -> bool:
    """Return whether NumPy reuses operands on this platform and version of Python."""
    plain = np.zeros((2, LEAST_BYTES), np.uint8)
    return bool((plain.copy("F") + plain).flags.f_contiguous)
