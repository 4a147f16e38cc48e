"""Complex numbers: their parts, and which other primitives take them.

As in PyTorch, the adjoint of z = x + iy is dL/dx + i dL/dy.
"""

from collections.abc import Iterable

import numpy as np

from pijit._support.errors import Unsupported
from pijit.ir.analysis import all_nodes
from pijit.ir.graph import Node, Primitive, Value
from pijit.ir.types import Array, Type, computed
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import reductions as reduce
from pijit.ops.primitives.guides import guided


def _make_type(real: Type, imag: Type) -> Type:
    assert real.dtype == imag.dtype
    shape = el.broadcast_shape(real.shape, imag.shape)
    return computed(np.promote_types(real.dtype, np.complex64), shape)


def _make(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


make_complex: Primitive = Primitive(
    "complex",
    _make_type,
    _make,
    lambda node, operand, cotangent: (imag_part if operand else el.real_part)(cotangent),
    "pj_complex_{t}({0}, {1})",
)
imag_part: Primitive = Primitive(
    "imag",
    el.real_part.infer,
    np.imag,
    lambda node, operand, cotangent: make_complex(0, cotangent),
    "__imag__ {0}",
    is_view=True,
)


def parts(z: Value) -> tuple[Value, Value]:
    return el.real_part(z), imag_part(z)


_ELEMENTWISE = {
    *(el.add, el.subtract, el.multiply, el.divide, el.negative, el.positive, el.conjugate),
    *(el.square, el.reciprocal, el.small_power, el.power, el.sqrt, el.exp, el.log),
    *(el.sin, el.cos, el.tan, el.sinh, el.cosh, el.tanh, el.equal, el.not_equal),
    *(el.where, el.convert, el.identity, el.item, el.real_part, imag_part, guided),
}
_REAL_ONLY = {
    *(reduce.reduce_max, reduce.reduce_min, reduce.argmax, reduce.argmin),
    *(reduce.reduce_prod, reduce.cumprod, reduce.cummax, reduce.cummin),
}


def refuse_what_is_real_only(nodes: Iterable[Node]) -> None:
    for node in all_nodes(nodes):
        if any(value.type.is_complex for value in node.inputs):
            primitive = node.primitive
            drops_a_part = primitive is el.convert and node.output.dtype.kind not in "bc"
            is_known = primitive in _ELEMENTWISE or not primitive.is_elementwise
            if drops_a_part or not is_known or primitive in _REAL_ONLY:
                raise Unsupported("data-type", f"{primitive} of complex numbers is not compiled")
