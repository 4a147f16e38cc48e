"""This handles assignments whose source lies in the array that they write to.

A graph reads the whole source first. So does NumPy, except into a vector, under a mask and from a
sequence, where it may read what it has just written. CPython does those in which that can show.
"""

from typing import NoReturn

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.trees import leaves
from pijit.ir.builder import current
from pijit.ir.graph import Node
from pijit.ir.sizes import Dim
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import iota
from pijit.ops.primitives.runtime import ensure, size_value
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.memory import Memory, owner_of
from pijit.tracer.state.strides import Layout, c_layout, placed
from pijit.tracer.state.values import Array, Thing

Line = tuple[Dim, Dim]  # where its first element lies in the owner's memory, and its stride


def shares_owner(things: Thing, target: Array) -> bool:
    """Return whether an array among them, other than a scalar, may share memory with the target."""
    arrays = (x for x in leaves(things) if isinstance(x, Array) and class_of(x) is np.ndarray)
    return any(owner_of(array) is owner_of(target) for array in arrays)


def refuse(what: str) -> NoReturn:
    raise Unsupported("array-write", f"{what} may share memory with the array that is written")


def check_vector(memory: Memory, target: Array, source: Array) -> None:
    """Leave the graph if NumPy would read an element of the source after writing to it."""
    (length,), owner = target.held.shape, owner_of(target)
    if source.held.shape[-1:] in ((), (1,)):
        return
    usual = c_layout(owner.held.ndim)
    written, read = _line(target, usual), _line(source, usual)
    if written and read and written[1] == read[1]:
        return  # then NumPy goes in the direction that is safe
    layout, *others = memory.orders.exactly(owner).table.values()
    written, read = _line(target, layout), _line(source, layout)
    if others or not written or not read:
        refuse("the source of an assignment")
    if not _are_apart(written, read, length):
        _ensure_read_in_time(written, read, length)


def _line(view: Array, layout: Layout) -> Line | None:
    steps: list[Node] = []
    while view.view:
        steps[:0] = view.view.steps
        view = view.view.base
    offset, strides = placed(layout, view.held.shape, steps)
    return None if offset is None else (offset, next(iter(strides.values()), 0))


def _are_apart(one: Line, other: Line, length: Dim) -> bool:
    """Return whether the sizes alone show that two lines of this length do not meet."""
    ends = [(start, start + (length - 1) * stride) for start, stride in (one, other)]
    return any(
        all(current().decide(low, "<", high) for low in lower for high in higher)
        for lower, higher in (ends, ends[::-1])
    )


def _ensure_read_in_time(written: Line, read: Line, length: Dim) -> None:
    """Emit a check that NumPy would read no element after it has overwritten it.

    NumPy copies towards higher addresses, unless the source starts lower than the target.

    If the two run in opposite directions, it copies the source first.
    """
    (start, stride), (origin, step) = (map(size_value, line) for line in (written, read))
    reads = iota(length=length)
    gaps, divisor = origin + reads * step - start, el.where(el.equal(stride, 0), 1, stride)
    writes = gaps // divisor  # the turn in which each element of the source is written, if at all
    is_hit = el.equal(writes * divisor, gaps) & (writes >= 0) & (writes < length)
    last = size_value(length - 1)
    lowest, lowest_read = (
        el.minimum(x, x + last * n) for x, n in ((start, stride), (origin, step))
    )
    is_in_order = el.equal(stride > 0, lowest_read >= lowest)
    is_late = el.where(is_in_order, writes < reads, writes > reads)
    is_direct = el.equal(stride > 0, step > 0)
    ensure(~(is_hit & is_late & is_direct), "an assignment reads what it has written")
