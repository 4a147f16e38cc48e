"""Raises `GradientError` for the data at which a derivative does not exist, and for no other."""

from pijit.ir.builder import current
from pijit.ir.graph import Graph, Node, Primitive, Value
from pijit.ir.types import DType, Kind
from pijit.ops.primitives import control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.library import no_derivative
from pijit.ops.primitives.movement import reshape
from pijit.ops.primitives.reductions import reduce_sum


def anywhere(mask: Value) -> Value:
    if not mask.shape:
        return mask
    return reshape(reduce_sum(mask, axes=tuple(range(mask.ndim))), shape=(), kind=Kind.SCALAR)


def refusal(is_refused: Value, of: str, dtype: DType) -> Value:
    """Emit a zero to add to a gradient, which raises `GradientError` if the mask holds at all."""
    builder, condition = current(), anywhere(is_refused)
    with builder.inside(raising := Graph("then")):
        raising.outputs = [no_derivative(condition, of=of, dtype=dtype)]
    passing = Graph("else", outputs=[builder.literal(0, dtype)])
    return control.emit(control.branch, [condition], raising, passing)[0]


def _tripwire_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    is_armed, of = node.inputs[1], node.attributes["of"]
    zero = refusal(is_armed & el.not_equal(cotangent, 0), of, cotangent.dtype)
    return tripwire(cotangent + zero, is_armed, of=of)  # forward mode comes first with zeros


# It passes a gradient on unchanged. If its scalar flag is set, derivatives of that are refused.
tripwire: Primitive = el.view(
    "tripwire", lambda x, is_armed, of: x, lambda x, is_armed, of: x, _tripwire_vjp, "{0}"
)
