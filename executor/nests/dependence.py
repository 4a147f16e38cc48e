"""Finds what statements read and write, and whether a loop's trips can meet in memory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import (
    Buffer,
    Call,
    Control,
    Element,
    Expression,
    Loop,
    Move,
    Product,
    Repeat,
    Reserve,
    Statement,
    Store,
    Swap,
    parts,
    statements,
)
from pijit.ir.graph import Primitive
from pijit.ir.sizes import (
    Dim,
    Opaque,
    Symbol,
    as_atom,
    as_symbol,
    coefficient,
    exact_quotient,
    is_nonnegative,
    substitute,
    symbols_in,
    without_floor,
)
from pijit.ops.primitives import elementwise as el

Ranges = tuple[tuple[Symbol, Dim], ...]  # inner variables, each from 0 to its extent

_ROW, _COLUMN = Symbol("row"), Symbol("column")


class Access(NamedTuple):
    offset: Dim | None  # None if it is found at run time
    inner: Ranges
    writes: bool = False
    combine: Primitive | None = None

    def given(self, values: Mapping[Symbol, Dim]) -> "Access":
        offset = None if self.offset is None else substitute(self.offset, values)
        inner = tuple((index, substitute(extent, values)) for index, extent in self.inner)
        return self._replace(offset=offset, inner=inner)


Accesses = dict[Buffer, set[Access]]


def accesses(body: list[Statement]) -> Accesses:
    found: Accesses = defaultdict(set)
    _collect(body, (), found)
    return dict(found)


def _collect(body: list[Statement], inner: Ranges, found: Accesses) -> None:
    def access(element: Element) -> Access:
        return Access(None if element.indirect else element.offset, inner)

    def read(expression: Expression | None) -> None:
        for part in parts(expression) if expression else ():
            if isinstance(part, Element):
                found[part.buffer].add(access(part))

    for statement in body:
        if isinstance(statement, Loop):
            _collect(statement.body, (*inner, (statement.variable, statement.extent)), found)
        elif isinstance(statement, Product):
            for matrix in statement.matrices:
                corner = _ROW.size * matrix.row_stride + _COLUMN.size * matrix.column_stride
                ranges = (*inner, (_ROW, matrix.rows), (_COLUMN, matrix.columns))
                writes = matrix is statement.result
                combine = el.add if writes and statement.adds else None
                whole = Access(matrix.first.offset + corner, ranges, writes, combine)
                found[matrix.first.buffer].add(whole)
        elif isinstance(statement, Call):
            for array in statement.operands + statement.results:
                found[array.first.buffer].add(Access(None, inner, array in statement.results))
        elif isinstance(statement, Move | Swap):
            for buffer in statement.buffers:
                found[buffer].add(Access(None, inner, writes=True))
        else:
            read(statement.value)
            if isinstance(statement, Reserve):
                found[statement.buffer].add(Access(None, inner, writes=True))
            if isinstance(statement, Repeat):
                ranges = (*inner, (statement.index, statement.value.of))
                _collect(statement.bodies[0], ranges, found)
                for own in filter(None, (statement.go_on, statement.trips)):
                    found[own.buffer].add(Access(0, inner, writes=True))
            elif isinstance(statement, Control):
                for each in statement.bodies:
                    _collect(each, inner, found)
            if isinstance(statement, Store):
                read(statement.target.indirect)
                written = access(statement.target)._replace(writes=True, combine=statement.combine)
                found[statement.target.buffer].add(written)


def is_written(group: Iterable[Access]) -> bool:
    return any(access.writes for access in group)


def only_combine(group: Iterable[Access]) -> Primitive | None:
    """Return the one operation with which all these accesses accumulate, or else None."""
    combines = {access.combine for access in group}
    return combines.pop() if len(combines) == 1 else None


class Span(NamedTuple):
    """A span bounds an access in trip i of a loop to `stride * i + [low, high]`.

    Multiples of the `strides_over` may be added to that. Each steps over all the trips at once.
    """

    stride: Dim
    low: Dim
    high: Dim
    strides_over: frozenset[Dim]


def _magnitude(dim: Dim | None) -> Dim | None:
    if dim is None:
        return None
    return dim if is_nonnegative(dim) else -dim if is_nonnegative(-dim) else None


def _untiled(access: Access) -> Access:
    """Return an access with each tile loop and the loop within it restated as one range."""
    offset, ranges = access.offset, dict(access.inner)
    for variable, extent in access.inner:
        match as_atom(extent):
            case Opaque("min", int(length), rest) if offset is not None:
                for tile in symbols_in(rest) & ranges.keys():
                    step, jump = coefficient(offset, variable), coefficient(offset, tile)
                    is_tiled = coefficient(rest, tile) == -length
                    if is_tiled and step is not None and jump == length * step:
                        offset = substitute(offset, {tile: 0})
                        ranges[variable] = substitute(rest, {tile: 0})
    return access._replace(offset=offset, inner=tuple(ranges.items()))


def span(access: Access, loop: Loop) -> Span | None:
    access = _untiled(access)
    stride = None if access.offset is None else coefficient(access.offset, loop.variable)
    width = _magnitude(stride)
    if access.offset is None or stride is None or width is None or width == 0:
        return None
    low = high = access.offset - stride * loop.variable.size
    over = set()
    for variable, extent in access.inner:
        step = coefficient(low, variable)
        length = _magnitude(step)
        if step is None or length is None:
            return None
        low, high = low - step * variable.size, high - step * variable.size
        if length != 0 and is_nonnegative(length - width * loop.extent):
            over.add(length)
        elif length == step:
            high += step * (extent - 1)
        else:
            low += step * (extent - 1)
    # Spans are compared across iterations, so they must not vary as that of `a[i * j]` does.
    variables = {loop.variable, *dict(access.inner)}
    is_steady = variables.isdisjoint(symbols_in((stride, low, *over)))
    return Span(stride, low, high, frozenset(over)) if is_steady else None


def _given_that_they_run(group: list[Access], loop: Loop) -> tuple[list[Access], Loop]:
    """Return the accesses and the loop, simplified by assuming that trip counts are positive."""

    def counts(access: Access) -> set[Symbol | None]:
        extents = (loop.extent, *(extent for _, extent in access.inner))
        return {as_symbol(without_floor(extent)) for extent in extents}

    common = set.intersection(*map(counts, group))
    signed = (each for each in common if each and each.minimum is None)
    if not (known := {each: each._replace(minimum=1).size for each in signed}):
        return group, loop
    loop = replace(loop, extent=substitute(loop.extent, known))
    return [access.given(known) for access in group], loop


def stay_apart(group: Iterable[Access], loop: Loop) -> bool:
    """Return whether no two trips of the loop reach the same element through these accesses."""
    group, loop = _given_that_they_run(list(group), loop)
    found = {span(access, loop) for access in group}
    spans = [each for each in found if each]
    if len(spans) < len(found) or len({each.stride for each in spans}) > 1:
        return False
    width = _magnitude(spans[0].stride)
    assert width is not None
    over = frozenset().union(*(each.strides_over for each in spans))
    if over and not any(all(exact_quotient(a, unit) is not None for a in over) for unit in over):
        return False

    def never_meet(a: Span, b: Span) -> bool:
        if is_nonnegative(width - 1 - (a.high - b.low)):
            return True
        return not over and is_nonnegative(a.low - b.high - 1 - width * (loop.extent - 1))

    return all(never_meet(a, b) for a in spans for b in spans)


def carried(loop: Loop) -> dict[Buffer, Primitive | None]:
    """Map each buffer that links a loop's trips to the operation that accumulates it, or None."""
    private = private_in([loop])
    return {
        buffer: only_combine(group)
        for buffer, group in accesses(loop.body).items()
        if is_written(group) and buffer not in private and not stay_apart(group, loop)
    }


def loops_in(body: list[Statement]) -> list[Loop]:
    return of_kind(Loop, statements(body))


def private_in(body: list[Statement]) -> set[Buffer]:
    return {buffer for loop in loops_in(body) for buffer in loop.private}


def written_in(body: list[Statement]) -> set[Buffer]:
    return {buffer for buffer, group in accesses(body).items() if is_written(group)}


def outside_of(statement: Statement, body: list[Statement], shared: set[Buffer]) -> set[Buffer]:
    """Return the buffers used outside the statement, given those `shared` beyond its body."""
    return shared.union(accesses([other for other in body if other is not statement]))
