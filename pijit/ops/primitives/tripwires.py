"""Raises `GradientError` for the data at which a derivative does not exist, and for no other."""

from collections.abc import Callable, Sequence

from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.types import DType, Kind
from pijit.ops.primitives import control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.library import no_derivative
from pijit.ops.primitives.movement import filled, reshape
from pijit.ops.primitives.reductions import reduce_sum


def anywhere(mask: Value) -> Value:
    if not mask.shape:
        return mask
    return reshape(reduce_sum(mask, axes=tuple(range(mask.ndim))), shape=(), kind=Kind.SCALAR)


def only_if(condition: Value, compute: Callable[[], list[Value]]) -> Sequence[Value]:
    """Emit `compute() if condition else zeros`, as a branch of the graph."""
    with current().inside(taken := Graph("then")):
        taken.outputs = compute()
    with current().inside(skipped := Graph("else")):
        skipped.outputs = [
            filled(0, x.dtype, x.shape) if x.shape else el.constant(0, x) for x in taken.outputs
        ]
    return control.emit(control.branch, [condition], taken, skipped)


def refusal(is_refused: Value, of: str, dtype: DType, **advice: str) -> Value:
    """Emit a zero to add to a gradient, which raises `GradientError` if any of the mask is true."""
    builder, condition = current(), anywhere(is_refused)
    with builder.inside(raising := Graph("then")):
        raising.outputs = [no_derivative(condition, of=of, dtype=dtype, **advice)]
    passing = Graph("else", outputs=[builder.literal(0, dtype)])
    return control.emit(control.branch, [condition], raising, passing)[0]
