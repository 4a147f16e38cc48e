"""Raises `GradientError` for the data at which a derivative does not exist, and for no other."""

from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.types import DType, Kind
from pijit.ops.primitives import control
from pijit.ops.primitives.library import no_derivative
from pijit.ops.primitives.movement import reshape
from pijit.ops.primitives.reductions import reduce_sum


def anywhere(mask: Value) -> Value:
    if not mask.shape:
        return mask
    return reshape(reduce_sum(mask, axes=tuple(range(mask.ndim))), shape=(), kind=Kind.SCALAR)


def refusal(is_refused: Value, of: str, dtype: DType, **advice: str) -> Value:
    """Emit a zero to add to a gradient, which raises `GradientError` if any of the mask is true."""
    builder, condition = current(), anywhere(is_refused)
    with builder.inside(raising := Graph("then")):
        raising.outputs = [no_derivative(condition, of=of, dtype=dtype, **advice)]
    passing = Graph("else", outputs=[builder.literal(0, dtype)])
    return control.emit(control.branch, [condition], raising, passing)[0]
