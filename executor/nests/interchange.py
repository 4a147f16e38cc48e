"""Runs the independent trips of a user's loop side by side, as the lanes of vectors.

The loop over lanes moves inside the body's own loops and branches. A branch becomes a mask, and an
inner `while` goes on until its last lane is done. This file decides where that pays, and
`masks.py` does it.
"""

from collections.abc import Mapping
from dataclasses import replace

from pijit.executor.nests.dependence import accesses, loops_in, outside_of, private_in
from pijit.executor.nests.edits import of_kind, substitute_in
from pijit.executor.nests.gathers import can_gather, gathered
from pijit.executor.nests.ir import (
    Apply,
    Bind,
    Buffer,
    Check,
    Choice,
    Element,
    Index,
    Literal,
    Loop,
    Repeat,
    Role,
    Scope,
    Statement,
    Store,
    estimate,
    expressions,
    polynomial,
    statements,
    work,
)
from pijit.executor.nests.masks import WIDTH, in_lanes
from pijit.executor.nests.threads import FEW_TRIPS, between_trips
from pijit.ir.sizes import Dim, Symbol, coefficient, symbols_in, upper_bound
from pijit.ir.types import INT
from pijit.ops.primitives import elementwise as el

LONGEST_UNROLLED = 12  # trips of a nest; a longer one runs as vectors by itself
LARGEST_BODY = 4000  # expression parts
LARGEST_SCRATCH = 2048  # elements, for each lane
LEAST_WORK = 20  # of a body with no loop of the user's in it
SCALAR_SLOWNESS = 50  # how much longer a chain of scalar functions takes than its work in nests
STRIDED_WORK = 6  # the work that makes up for one element that the lanes reach with a stride

# An idle lane gives a function the operand 1, which `arctanh` does not take.
_SCALAR_ONLY = {el.floor_divide, el.remainder, el.fmod, el.arctanh}
_WITH_VECTOR_FORMS = {*el.UFUNCS.values(), el.erf, el.erfc} - _SCALAR_ONLY


def spread_over_lanes(body: list[Statement], scope: Scope) -> list[Statement]:
    return [
        _in_lanes_if_due(each, body, scope) if isinstance(each, Repeat) else each for each in body
    ]


def _in_lanes_if_due(repeat: Repeat, around: list[Statement], scope: Scope) -> Repeat:
    is_long = repeat.is_counted and upper_bound(repeat.value.of, scope.largest) >= WIDTH
    if not (is_long and _has_vector_form(repeat)):
        return repeat
    outside = outside_of(repeat, around, scope.shared)
    links = between_trips(repeat, outside)
    if not all(links.values()):
        return repeat
    if not can_gather(body := _flattened(repeat.bodies[0], {})):
        return repeat
    body = gathered(body)
    scratch = (x for x in accesses(body) if x.role in (Role.SCRATCH, Role.REGISTER))
    own = set(scratch) - outside - private_in(body)
    if not (_moves_in_step(repeat, body, own, scope) and _gains(repeat.index, body, own, scope)):
        return repeat
    blocks = in_lanes(replace(repeat, bodies=(body,)), own, links)
    return replace(blocks, links=links, position=repeat.position)


def _has_vector_form(repeat: Repeat) -> bool:
    """Return whether vectors can do all steps of a body that is more than a list of stores."""
    inner = list(statements(repeat.bodies[0]))
    gathers = any(polynomial(each.value) is None for each in of_kind(Bind, inner))
    return (
        (gathers or any(isinstance(each, Loop | Choice | Repeat) for each in inner))
        and all(map(_is_maskable, inner))
        and all(map(_is_vectorisable, expressions(repeat.bodies[0])))
    )


def _is_maskable(statement: Statement) -> bool:
    if isinstance(statement, Repeat):
        return not (statement.pauses or statement.looks)
    return isinstance(statement, Store | Loop | Check | Choice | Bind)


def _is_vectorisable(part: object) -> bool:
    match part:
        case Element(buffer, _, indirect):
            return indirect is None and buffer.dtype.kind != "c"
        case Apply(el.convert, (operand,), dtype) if operand.dtype.kind == "f":
            return dtype.kind in "bf"
        case Apply(primitive, _, dtype) if primitive.cost >= el.LIBRARY:
            return dtype.kind == "f" and primitive in _WITH_VECTOR_FORMS
        case Apply(_, _, dtype):
            return dtype.kind != "c"
    return True


def _is_short(loop: Loop) -> bool:
    nest = of_kind(Loop, statements([loop]))
    are_short = all(isinstance(x.extent, int) and x.extent <= LONGEST_UNROLLED for x in nest)
    return are_short and estimate(work([loop])) <= LARGEST_BODY


def _flattened(body: list[Statement], given: Mapping[Symbol, Dim]) -> list[Statement]:
    """Copy a body with its short nests unrolled, and formulas in place of the symbols it binds."""
    result, values = list[Statement](), dict(given)
    for statement in body:
        if isinstance(statement, Loop) and _is_short(statement):
            for trip in range(estimate(statement.extent)):
                at = {statement.variable: statement.start + trip}
                result += _flattened(statement.body, values | at)
        elif isinstance(statement, Loop):
            result.append(_copied_nest(statement))
            substitute_in(result[-1:], values)
        elif isinstance(statement, Bind):
            substitute_in([bind := replace(statement)], values)
            if (meaning := polynomial(bind.value)) is None:
                result.append(bind)
            else:
                values[bind.symbol] = meaning
        elif isinstance(statement, Choice | Repeat):
            result += _flattened_control(statement, values)
        else:
            result.append(replace(statement))
            substitute_in(result[-1:], values)
    return result


def _copied_nest(loop: Loop) -> Loop:
    body = [_copied_nest(each) if isinstance(each, Loop) else replace(each) for each in loop.body]
    return replace(loop, body=body)


def _flattened_control(control: Choice | Repeat, values: dict[Symbol, Dim]) -> list[Statement]:
    """Copy a branch or a loop. Each lane counts a loop's trips by itself."""
    copy = replace(control)
    copy.bodies = tuple([] for _ in control.bodies)  # type: ignore[assignment]
    substitute_in([copy], values)
    for inner, original in zip(copy.bodies, control.bodies, strict=True):
        inner += _flattened(original, values)
    if not (isinstance(copy, Repeat) and (trips := copy.trips)):
        return [copy]
    copy.trips = None
    copy.bodies[0].append(Store(trips, Index(copy.index.size + 1)))
    return [Store(trips, Literal(0, INT)), copy]


def _moves_in_step(repeat: Repeat, body: list[Statement], own: set[Buffer], scope: Scope) -> bool:
    """Return whether all trips have inner loops of the same limits, and small scratch."""
    inner = list(statements(body))
    sizes = [buffer.size for buffer in accesses(body)]
    sizes += [each.value.of for each in of_kind(Repeat, inner)]
    sizes += [dim for each in of_kind(Loop, inner) for dim in (each.start, each.extent)]
    varying = {repeat.index, *(each.symbol for each in of_kind(Bind, statements([repeat])))}
    return (
        varying.isdisjoint(symbols_in(tuple(sizes)))
        and all(upper_bound(buffer.size, scope.largest) <= LARGEST_SCRATCH for buffer in own)
        and len(list(expressions(body))) <= LARGEST_BODY
    )


def _gains(index: Symbol, body: list[Statement], own: set[Buffer], scope: Scope) -> bool:
    """Return whether the time goes into arithmetic that no inner loop can run as vectors."""
    repeats, nests = of_kind(Repeat, statements(body)), of_kind(Loop, body)
    rest: list[Statement] = [each for each in body if not isinstance(each, Loop)]
    scalar_work = estimate(work(rest, FEW_TRIPS))
    # A nest stays as it is, but one under a mask would run for idle lanes too.
    if 4 * sum(estimate(work([each])) for each in loops_in(rest)) > scalar_work:
        return False
    if repeats:
        return all(
            not loops_in([each])
            and _is_arithmetic(each.bodies[0], index, own)
            and not _is_parallel(each, body, own, scope)
            for each in repeats
        )
    least = max(LEAST_WORK, estimate(work([*nests])) // SCALAR_SLOWNESS)
    has_function = any(x.primitive.cost >= el.INLINED for x in of_kind(Apply, expressions(rest)))
    return scalar_work >= least and (has_function or not nests) and _is_arithmetic(rest, index, own)


def _is_arithmetic(body: list[Statement], index: Symbol, own: set[Buffer]) -> bool:
    """Return whether a body computes much for each element that does not fit a vector."""
    shared = (each for each in of_kind(Element, expressions(body)) if each.buffer not in own)
    awkward = {
        (each.buffer, each.offset, each.indirect)
        for each in shared
        if each.indirect
        or coefficient(each.offset, index) not in ((0, 1) if each.dtype.itemsize >= 4 else (0,))
    }
    return estimate(work(body, FEW_TRIPS)) >= STRIDED_WORK * len(awkward)


def _is_parallel(inner: Repeat, body: list[Statement], own: set[Buffer], scope: Scope) -> bool:
    """Return whether an inner loop has enough independent trips to take the lanes itself."""
    if not inner.is_counted or upper_bound(inner.value.of, scope.largest) < WIDTH:
        return False
    inside = set(statements([inner]))
    others = (x for x in statements(body) if isinstance(x, Store | Check) and x not in inside)
    outside = accesses([*others]).keys() | accesses([inner]).keys() - own
    return all(between_trips(inner, outside).values())
