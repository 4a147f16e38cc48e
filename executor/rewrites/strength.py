"""Finds cheaper forms of elementwise operations that have a constant operand."""

import math

import numpy as np

from pijit.ir.builder import current
from pijit.ir.graph import Primitive, Value
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import rounding

LARGEST_HALF_POWER = 8
_COMPARISONS = (el.equal, el.not_equal, el.less, el.less_equal, el.greater, el.greater_equal)


def in_cheaper_form(primitive: Primitive, inputs: tuple[Value, ...]) -> Value | None:
    numbers = [x.literal for x in inputs if x.literal is not None and not x.shape]
    if len(inputs) != 2 or len(numbers) != 1:
        return None
    (number,), first = numbers, inputs[0]
    if primitive in el.CHAIN_PRODUCTS and 0 < abs(number) < math.inf and number != 1:
        return el.multiply(*inputs)
    if first.literal is not None:
        return None
    if primitive is el.power and first.type.is_float and abs(number) < LARGEST_HALF_POWER:
        is_half = number % 1 == 0.5 and not rounding.is_exact()
        return _half_power(first, float(number)) if is_half else None
    return _narrow_comparison(primitive, first, number) if primitive in _COMPARISONS else None


def _half_power(x: Value, exponent: float) -> Value:
    """Compute a power such as `x ** 2.5` by a root. As in `pow`, -0 and -inf count as positive."""
    root = el.fabs(el.sqrt(el.where(el.equal(x, -math.inf), math.inf, x)))
    whole = int(abs(exponent))
    power = root * el.raised(el.fabs(x), whole) if whole else root
    return power if exponent > 0 else 1 / power


def _narrow_comparison(primitive: Primitive, x: Value, number: int) -> Value | None:
    """Compare small integers with a Python int that fits their type, without widening them."""
    source = current().producers.get(x)
    if source is None or source.primitive is not el.convert or x.dtype.kind != "i":
        return None
    (narrow,) = source.inputs
    if narrow.dtype.kind not in "iu" or narrow.dtype.itemsize >= x.dtype.itemsize:
        return None
    limits = np.iinfo(narrow.dtype)
    return primitive(narrow, int(number)) if limits.min <= number <= limits.max else None
