"""Makes the primitives that a library computes, such as a factorisation or an FFT.

They are not compiled to loops. Native code calls their C `routine`, if they have one that takes the
case, and otherwise calls `numpy` through Python. So their attributes can hold no symbolic sizes,
and those are passed as operands.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.errors import GradientError
from pijit._support.remedies import OWN_RULE
from pijit.ir.builder import current
from pijit.ir.graph import Contribution, Node, Primitive, Value
from pijit.ir.types import BOOL, Array, DType, Kind, Type
from pijit.ops.primitives.runtime import ensure, is_caught, static_int

LIBRARY_COST = 100
_ERRORS = dict.fromkeys(("cholesky", "inv", "solve"), np.linalg.LinAlgError)
Rule = Callable[[Node, int, Any], Contribution]
Constants = Callable[[Node], tuple[int, ...]]


def like_first(x: Type, *_: Type, **__: object) -> Type:
    return Type(x.dtype, x.shape)


def library(
    name: str,
    infer: Callable[..., Type | tuple[Type, ...]],
    numpy: Callable[..., object],
    vjp: Rule | None = None,
    routine: str | None = None,
    constants: Constants | None = None,
) -> Primitive:
    """Make a primitive that native code runs by calling the Python function `numpy`.

    That function must give new arrays of exactly the inferred types, and not change its operands.
    """
    return Primitive(
        name,
        infer,
        numpy,
        vjp,
        cost=LIBRARY_COST,
        is_call=True,
        routine=routine,
        constants=constants,
    )


def fallible(
    name: str,
    infer: Callable[..., tuple[Type, ...]],
    numpy: Callable[..., tuple[object, ...]],
    vjp: Rule | None = None,
    routine: str | None = None,
    constants: Constants | None = None,
) -> Primitive:
    """Make a `library` primitive that may reject its data. Its last result says if it worked."""

    def infer_with_flag(*operands: Type, **attributes: object) -> tuple[Type, ...]:
        return *infer(*operands, **attributes), Type(BOOL, (), Kind.SCALAR)

    def attempt(*operands: Array, **attributes: object) -> tuple[object, ...]:
        try:
            return *numpy(*operands, **attributes), np.True_
        except ValueError:  # as `LinAlgError` is
            types = (Type(each.dtype, each.shape) for each in operands)
            return *(_undefined(each) for each in infer(*types, **attributes)), np.False_

    return library(name, infer_with_flag, attempt, vjp, routine, constants)


def _undefined(type_: Type) -> Array:
    shape = tuple(map(static_int, type_.shape))
    return np.full(shape, np.nan if type_.is_inexact else 0, type_.dtype)


def results(primitive: Primitive, *operands: Value, **attributes: object) -> tuple[Value, ...]:
    """Emit a node of a primitive that has several results, and return them all."""
    return current().emit(primitive, operands, attributes).outputs


def checked(primitive: Primitive, *operands: Value, **attributes: object) -> tuple[Value, ...]:
    """Emit a primitive that may fail, such as `cholesky`. If it does, CPython redoes the call.

    A backward pass cannot be left that way, so there the results are NaN.
    """
    *found, succeeded = results(primitive, *operands, **attributes)
    if current().is_backward:
        return tuple(found)
    is_edge = is_caught(kind := _ERRORS.get(primitive.name))
    ensure(succeeded, f"{primitive.name} rejects its data", kind)
    if is_edge:  # a gradient must not pass through the NaNs of a failure, even as zeros
        *found, _ = results(primitive, *operands, **attributes, distinct=True)
    return tuple(found)


def placed(what: str) -> str:
    """Return the subject of an error, followed by the line that is being emitted if it has one."""
    return f"{what} at {position}" if (position := current().position) else what


def _refuse(*cotangents: Array, of: str, dtype: DType, advice: str = OWN_RULE) -> object:
    if any(cotangent.any() for cotangent in cotangents):
        raise GradientError(f"pijit cannot differentiate {of}; {advice}")
    return dtype.type(0)


def _refusal_vjp(node: Node, operand: int, cotangent: Value) -> Value:
    return no_derivative(cotangent, **node.attributes | {"dtype": node.inputs[operand].dtype})


no_derivative = library(
    "no_derivative", lambda *_, dtype, **__: Type(dtype, (), Kind.SCALAR), _refuse, _refusal_vjp
)


def missing(node: Node, operand: int, cotangent: Value | tuple[Value | None, ...]) -> Value:
    """Serve as the rule of a primitive with no derivative, raising at any nonzero cotangent."""
    cotangents = cotangent if isinstance(cotangent, tuple) else (cotangent,)
    place = f" at {node.position}" if node.position else ""
    return no_derivative(
        *(each for each in cotangents if each is not None),
        of=f"{node.attributes.get('name', node.primitive.name)}(){place}",
        dtype=node.inputs[operand].dtype,
    )
