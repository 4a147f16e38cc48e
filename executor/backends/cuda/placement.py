"""Decides what the driver does on the host, and what goes into kernels.

The user's loop is a kernel if its trips are independent, or if it is too small for more than one
thread. Else the driver runs it and launches what is inside. Scalars that follow from Python's
numbers and from sizes stay on the host, where a branch on them waits for nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from pijit.executor.nests.dependence import accesses, is_written, loops_in, outside_of, private_in
from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import (
    Bind,
    Buffer,
    Call,
    Check,
    Choice,
    Control,
    Element,
    Expression,
    Index,
    Kernel,
    Literal,
    Loop,
    Move,
    Product,
    Repeat,
    Reserve,
    Role,
    Statement,
    Store,
    Swap,
    estimate,
    statements,
    work,
)
from pijit.executor.nests.threads import between_trips
from pijit.ir.sizes import Symbol, lower_bound, symbols_in, upper_bound
from pijit.ir.types import Kind

# One thread does a nest of this much work, or of more if that keeps a loop around it in one kernel.
LARGEST_SERIAL, LARGEST_IN_A_SERIAL_LOOP = 64, 400
LARGEST_LOCAL = 2048  # bytes, for a buffer of one thread
FEWEST_PARALLEL_TRIPS = 64
NEST_WORK_PER_TRIP = 500  # above this, a thread for each trip is slower than launches in turn


class Trips(NamedTuple):
    """`Trips` describes a loop whose iterations are independent, and so can be GPU threads."""

    trips: int  # about how many, with those of the loops that join it
    totals: set[Buffer]  # the sums that the trips share
    scratch: list[Buffer]  # the buffers that each trip has to itself


def shared_buffers(body: list[Statement]) -> list[Buffer]:
    private = private_in(body)
    return [buffer for buffer in accesses(body) if buffer not in private]


def bound_in(body: list[Statement]) -> set[Symbol]:
    inner = list(statements(body))
    return {
        *(each.variable for each in inner if isinstance(each, Loop)),
        *(each.index for each in inner if isinstance(each, Repeat)),
        *(each.symbol for each in inner if isinstance(each, Bind)),
    }


def _needs_the_host(body: list[Statement]) -> bool:
    kinds = (Product, Call, Move, Reserve, Swap)
    return any(isinstance(each, kinds) for each in statements(body))


class Placement:
    def __init__(self, kernel: Kernel) -> None:
        self.largest = kernel.largest
        self.independent: dict[Repeat, Trips] = {}
        self.parallel: set[Repeat] = set()  # those of them that are worth a thread for each trip
        self._serial: set[Statement] = set()
        self._classify(kernel.body, set())
        self._name_what_the_host_reads(kernel.body)
        self.on_host: set[Buffer] = set()
        self._keep_on_the_host(kernel)
        self.has_device_checks = any(
            isinstance(inner, Check)
            for each in self._driven(kernel.body)
            if self.is_serial(each) or each in self.parallel
            for inner in statements([each])
        )

    def fits_a_thread(self, buffer: Buffer) -> bool:
        return upper_bound(buffer.size, self.largest) * buffer.dtype.itemsize <= LARGEST_LOCAL

    def is_serial(self, statement: Statement) -> bool:
        """Return whether a single GPU thread runs the statement."""
        if isinstance(statement, Store | Check):
            return not self._is_for_the_host(statement)
        return statement in self._serial

    def _is_driven(self, statement: Statement) -> TypeGuard[Control]:
        """Return whether the statement is a branch or a loop that runs in Python, on the host."""
        is_kernel = statement in self._serial or statement in self.parallel
        return isinstance(statement, Control) and not is_kernel

    def driven_loops(self, body: list[Statement]) -> set[Symbol]:
        """Return the index symbols of the loops that run in Python, on the host, at every depth."""
        controls = [each for each in body if self._is_driven(each)]
        inner = (self.driven_loops(inner) for each in controls for inner in each.bodies)
        return {each.index for each in controls if isinstance(each, Repeat)}.union(*inner)

    def _classify(self, body: list[Statement], shared: set[Buffer]) -> bool:
        """Note which statements need only one GPU thread, and return whether all of them do."""
        is_serial = True
        for each in body:
            size = upper_bound(work([each]), self.largest) if isinstance(each, Loop) else 0
            if isinstance(each, Control):
                may_be_serial = self._classify_control(each, outside_of(each, body, shared))
            else:
                may_be_serial = size <= LARGEST_IN_A_SERIAL_LOOP and not _needs_the_host([each])
            if may_be_serial and size <= LARGEST_SERIAL and isinstance(each, Loop | Control):
                self._serial.add(each)
            is_serial &= may_be_serial
        return is_serial

    def _classify_control(self, control: Control, outside: set[Buffer]) -> bool:
        is_serial = True
        for body in control.bodies:
            others = (accesses(other) for other in control.bodies if other is not body)
            is_serial &= self._classify(body, outside.union(*others))
        if isinstance(control, Repeat) and self._shares_out(control, outside):
            return False
        own = bound_in([control])
        unsized = (b for b in accesses([control]) if not own.isdisjoint(symbols_in(b.size)))
        return is_serial and all(self.fits_a_thread(b) and b not in outside for b in unsized)

    def _shares_out(self, repeat: Repeat, outside: set[Buffer]) -> bool:
        (body,), trips = repeat.bodies, estimate(repeat.value.of)
        if not repeat.is_counted or _needs_the_host(body):
            return False
        scratch = [b for b in shared_buffers(body) if b.role is Role.SCRATCH and b not in outside]
        if not all(map(self.fits_a_thread, (*scratch, *private_in(body)))):
            return False
        totals = between_trips(repeat, outside)
        if any(combine is None and not _is_flag(b, body) for b, combine in totals.items()):
            return False
        if inner := self._joined(repeat):
            trips *= self.independent[inner].trips
        self.independent[repeat] = Trips(trips, set(totals), scratch)
        largest = max((estimate(work([each])) for each in loops_in(body)), default=0)
        has_wider = any(
            self.independent[each].trips > trips
            for each in self.parallel.intersection(statements(body))
        )
        is_worth_it = trips >= FEWEST_PARALLEL_TRIPS and largest <= NEST_WORK_PER_TRIP * trips
        if is_worth_it and not has_wider:
            self.parallel.add(repeat)
        return repeat in self.parallel

    def chain_from(self, repeat: Repeat) -> list[Repeat]:
        """Return a loop, and the loops within it that can share its grid of GPU threads."""
        inner = self._joined(repeat)
        return [repeat, *(self.chain_from(inner) if inner else ())]

    def _joined(self, outer: Repeat) -> Repeat | None:
        """Return the loop that ends `outer`'s body, if the two can be flattened into one grid."""
        if not outer.bodies[0]:
            return None
        *first, last = outer.bodies[0]
        if not isinstance(last, Repeat) or last not in self.independent:
            return None
        limits = tuple(each.value.of for each in self.chain_from(last))
        is_regular = bound_in([outer]).isdisjoint(symbols_in(limits))
        # What stands before it is done in each of its trips, and so not at all if it has none.
        may_be_skipped = Bind if min(map(lower_bound, limits)) < 1 else Bind | Check
        return last if is_regular and all(isinstance(x, may_be_skipped) for x in first) else None

    def _driven(self, body: list[Statement]) -> Iterator[Statement]:
        """Yield a body's statements, looking inside the loops and branches that Python runs."""
        for each in body:
            if self._is_driven(each):
                for inner in each.bodies:
                    yield from self._driven(inner)
            else:
                yield each

    def _name_what_the_host_reads(self, body: list[Statement]) -> None:
        """Make kernels store the conditions and sizes that Python needs, so each is one fetch."""
        old, body[:] = list(body), []
        for each in old:
            is_read = each not in self._serial
            if is_read and isinstance(each, Bind | Reserve | Choice) and not _is_plain(each.value):
                body.append(Store(named := Element(Buffer(each.value.dtype, 1)), each.value))
                each.value = named
            body.append(each)
            if self._is_driven(each) and isinstance(each, Repeat) and each.trips:
                body.append(Store(each.trips, count := Element(Buffer(each.trips.dtype, 1))))
                each.trips = count
            for inner in each.bodies if self._is_driven(each) else ():
                self._name_what_the_host_reads(inner)

    def _keep_on_the_host(self, kernel: Kernel) -> None:
        """Fill `on_host` with the scalars that no kernel writes and the tapes that none touches."""
        ends = kernel.inputs + kernel.outputs, kernel.graph.inputs + kernel.graph.outputs
        found, used = self.on_host, accesses(kernel.body)
        found |= {b for b, value in zip(*ends, strict=True) if value.type.kind is Kind.PYTHON}
        found |= {b for b in used if b.role is Role.SCRATCH and b.size == 1}
        found |= {b for b in used if b.role in (Role.STACK, Role.PIECE)}
        driven = [s for s in self._driven(kernel.body) if not isinstance(s, Move | Bind | Reserve)]
        while True:
            touched = accesses([each for each in driven if not self._is_for_the_host(each)])
            lost = {b for b in found & touched.keys() if b.stack or is_written(touched[b])}
            if not lost:
                return
            stacks = {buffer.stack for buffer in lost if buffer.stack}
            found -= lost | stacks | {buffer for buffer in found if buffer.stack in stacks}

    def _is_for_the_host(self, statement: Statement) -> bool:
        is_scalar = isinstance(statement, Store | Check)
        return is_scalar and self.on_host.issuperset(accesses([statement]))


def _is_plain(value: Expression) -> bool:
    return isinstance(value, Index) or (isinstance(value, Element) and not value.indirect)


def _is_flag(buffer: Buffer, body: list[Statement]) -> bool:
    """Return whether a buffer is only ever set to one constant, and never read in this body."""
    stores = of_kind(Store, statements(body))
    values = [each.value for each in stores if each.target.buffer is buffer and not each.combine]
    constants = {each.value if isinstance(each, Literal) else None for each in values}
    is_only_set = all(each.writes and not each.combine for each in accesses(body)[buffer])
    has_counts = any(isinstance(each, Repeat) and not each.is_counted for each in statements(body))
    return is_only_set and not has_counts and len(constants) == 1 and None not in constants
