"""Checks and broadcasts the shapes of operands.

Primitives need equal lengths to be the same symbol, so `n` is renamed to `m` once they must match.
"""

from pijit._support.errors import WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.sizes import Dim, Shape, Size
from pijit.ops.primitives import control
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.runtime import ensure, require, size_value


def conformed(x: Value, shape: Shape) -> Value:
    """Check that `x` has this shape, and return it with its lengths renamed to those of `shape`."""
    problem = f"shapes {x.shape} and {shape} do not match"
    if x.ndim != len(shape):
        raise WouldRaise(problem)
    if x.shape == shape:
        return x
    for have, want in zip(x.shape, shape, strict=True):
        require(have, "==", want, problem)
    return move.window(x, starts=(0,) * x.ndim, steps=(1,) * x.ndim, shape=shape)


def common_shape(*shapes: Shape) -> Shape:
    rank, result = max(map(len, shapes)), []
    for axis in range(-rank, 0):
        dims = list(dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis))
        dims = [dim for dim in dims if dim != 1]
        if len(dims) > 1:
            dims = [dim for dim in dims if not current().decide(dim, "==", 1)]
        result.append(min(dims, key=lambda dim: isinstance(dim, Size), default=1))
    return tuple(result)


def aligned(x: Value, shape: Shape) -> Value:
    """Check that `x` broadcasts to `shape`, and rename each length to 1 or to that of `shape`."""
    if x.ndim > len(shape):
        raise WouldRaise(f"shape {x.shape} does not broadcast to {shape}")
    wanted = list(shape[len(shape) - x.ndim :])
    for axis, (have, want) in enumerate(zip(x.shape, wanted, strict=True)):
        is_one = have != want and current().decide(have, "==", 1)
        if is_one is None and want != 1 and not current().decide(have, "==", want):
            x = _stretched(x, axis, want)
        wanted[axis] = 1 if is_one else want
    return conformed(x, tuple(wanted))


def _stretched(x: Value, axis: int, length: Dim) -> Value:
    """Broadcast an axis to `length`, when it is known only at run time whether its length is 1."""
    shape, have = move.replaced(x.shape, axis, length), size_value(x.shape[axis])
    fits = el.equal(have, size_value(length))
    ensure(fits | el.equal(have, 1), f"shape {x.shape} does not broadcast to {shape}")
    regions = Graph("then"), Graph("else")
    for region, taken in zip(regions, (length, 1), strict=True):
        with current().inside(region):
            region.outputs = [move.expanded(move.along(x, axis, 0, taken), shape)]
    return control.emit(control.branch, [fits], *regions)[0]


def broadcast_together(*operands: Value) -> list[Value]:
    shape = common_shape(*(x.shape for x in operands))
    return [aligned(x, shape) for x in operands]
