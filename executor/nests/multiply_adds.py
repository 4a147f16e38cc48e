"""Fuses each term of a matrix product into the total that it is added to.

No other product is fused: the user's own are rounded before they are used, as in NumPy.
"""

from dataclasses import replace

from pijit.executor.nests.ir import Apply, Statement, Store, apply, statements
from pijit.ops.primitives import elementwise as el

fusable_product = replace(el.multiply, name="fusable_product")
_multiply_add = replace(el.multiply, name="multiply_add", c="PJ_FMA{f}({0}, {1}, {2})")


def fuse_multiply_adds(body: list[Statement]) -> list[Statement]:
    for store in statements(body):
        match store:
            case Store(target, Apply(product, factors), el.add) if product is fusable_product:
                if target.dtype.kind == "f":
                    store.value, store.combine = apply(_multiply_add, *factors, target), None
    return body
