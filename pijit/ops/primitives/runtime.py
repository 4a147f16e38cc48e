"""Emits the checks that leave a graph at run time, and converts between sizes and values."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit._support.errors import SideExit, Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Effect, Position, Primitive, Value
from pijit.ir.sizes import Dim, Size, larger, smaller
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.host import HOST
from pijit.ops.primitives.reductions import reduce_prod

Error = type[BaseException] | None

BAD_INDEX_HERE = "an index is out of bounds at the instruction that the frames are at"
COMPARISONS = {"==": el.equal, "!=": el.not_equal, ">=": el.greater_equal, "<": el.less}


def _check_type(holds: Type, *state: Type, **_: object) -> tuple[Type, ...]:
    assert holds.dtype == BOOL and holds.size == 1
    return ()


def _check(
    holds: np.bool_,
    *state: object,
    otherwise: str,
    slot: int | None = None,
    position: Position | None = None,
) -> None:
    if not holds:
        if slot is not None:
            HOST.get().call(slot, state)
        raise SideExit(otherwise, slot is not None, position)


# It leaves the graph unless its first operand holds. With a `slot`, the other operands become
# frames from which CPython goes on. Without one, CPython redoes the call.
check = Primitive("check", _check_type, _check, effect=Effect.EXIT)

# `size` turns a size into a value, and `measure` binds a new symbol to a value.
size = Primitive(
    "size",
    lambda of, dtype: Type(dtype, (), Kind.SCALAR, of if dtype == INT else None),
    lambda of, dtype: dtype.type(of),
    cost=0,
)

measure = Primitive(
    "measure", lambda x, binds: Type(INT, (), Kind.PYTHON, binds), lambda x, binds: x
)


def is_caught(kind: Error) -> bool:
    """Return whether a check for an error of this class would now lead to the user's handler."""
    catcher = current().catcher
    return kind is not None and catcher is not None and catcher.wants_check(kind)


@contextlib.contextmanager
def unknown_errors() -> Iterator[None]:
    """Leave each error within the block to CPython, whatever class its check names."""
    builder = current()
    catcher, builder.catcher = builder.catcher, None
    try:
        yield
    except WouldRaise as error:
        error.raised = None
        raise
    finally:
        builder.catcher = catcher


def ensure(holds: Value, otherwise: str, raises: Error = None) -> None:
    """Emit a check that hands the call to CPython unless `holds` is true in every element."""
    if holds.type.size != 1:
        holds = reduce_prod(holds, axes=tuple(range(holds.ndim)))
    builder = current()
    if (check, holds) in builder.known:
        return
    if builder.catcher and raises and is_caught(raises):
        builder.catcher.take_check(holds, raises)
        builder.known[check, holds] = None
    elif not builder.takes_check(holds, otherwise):
        builder.known[check, holds] = builder.emit(check, (holds,), {"otherwise": otherwise})


def defer_unless(is_usual: Value | bool, otherwise: str) -> None:
    """Emit a side exit unless `is_usual`, leaving special cases to the real NumPy or SciPy call.

    The formula still holds there, so a call on Tensors is tried again without this check.
    """
    if is_usual is not True and defer_unless not in current().known:
        ensure(current().literal(False, BOOL) if is_usual is False else is_usual, otherwise)


def never_defer() -> None:
    """Make `defer_unless` emit nothing in the rest of this graph."""
    current().known[defer_unless] = True


def size_test(left: Dim, relation: str, right: Dim) -> Value | bool:
    """Compare two sizes. The answer is a bool, or a graph value if the data decide it."""
    known = current().decide(left, relation, right)
    return COMPARISONS[relation](size_value(left), size_value(right)) if known is None else known


def size_value(dim: Dim) -> Value:
    if isinstance(dim, Size):
        return size(of=dim, dtype=INT, kind=Kind.PYTHON)
    return current().literal(dim, INT, Kind.PYTHON)


def require(left: Dim, relation: str, right: Dim, otherwise: str, raises: Error = None) -> None:
    """Require a relation of two sizes, like `n >= 1`. If it fails, CPython runs the real call."""
    found = size_test(left, relation, right)
    if isinstance(found, Value):
        ensure(found, otherwise, raises)
    elif not found:
        raise WouldRaise(otherwise, raises)


def as_size(number: object, minimum: int | None = None) -> Dim:
    """Turn an integer argument into a size. The caller guarantees that it is at least `minimum`."""
    if isinstance(number, Size):
        return number
    if not isinstance(number, Value):
        return _within_a_word(static_int(number))
    if number.shape or number.dtype.kind not in "iu":
        raise WouldRaise(f"{number.type} is not an integer")
    if number.type.equals is not None:
        return number.type.equals
    if number.literal is not None:
        return _within_a_word(int(number.literal))
    known = current().known
    if (measure, number) not in known:
        known[measure, number] = current().run_time_symbol(minimum)
        measure(el.cast(number, INT), binds=known[measure, number])
    measured: Size = known[measure, number]
    return measured


def _within_a_word(number: int) -> int:
    if abs(number) >= 2**63:
        raise Unsupported("data-type", "a size or an index needs more than 64 bits")
    return number


def static_int(number: Any) -> int:
    """Return an argument such as an axis as a plain int; the graph is valid only for that value."""
    if not isinstance(number, Size | Value):
        try:
            return operator.index(number)
        except TypeError as error:
            raise WouldRaise(str(error)) from error
    dim = as_size(number)
    hint = current().hint(dim)
    if hint is None:
        raise Unsupported("run-time-value", "an integer that depends on the data shapes the code")
    current().decide(dim, "==", hint)
    return hint


def least(left: Dim, right: Dim) -> Dim:
    """Return the smaller of two sizes. If known while tracing, the graph is tied to that order."""
    is_left = current().decide(right, ">=", left)
    return smaller(left, right) if is_left is None else left if is_left else right


def greatest(left: Dim, right: Dim) -> Dim:
    is_left = current().decide(left, ">=", right)
    return larger(left, right) if is_left is None else left if is_left else right
