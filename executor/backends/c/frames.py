"""Decides where a C function keeps each buffer, and spells taking and releasing that memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from pijit.executor.backends.c.spelling import as_double, c_type
from pijit.executor.backends.c.statements import Speller
from pijit.executor.nests.dependence import accesses, loops_in
from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import (
    Buffer,
    Control,
    Element,
    Repeat,
    Role,
    Statement,
    Tasks,
    parts,
    statements,
)

LARGEST_IN_FRAME = 4096  # bytes, for a buffer that lives across loops
LARGEST_FRAME, LARGEST_RECURSIVE_FRAME = 256 << 10, 2048  # bytes, for all of those
LARGEST_NUMBER = 16  # bytes


@dataclass
class Frame:
    """A frame tracks the memory of one C function whose body holds whole nests."""

    c: Speller
    is_task: bool
    bytes_left: int = LARGEST_FRAME
    held: dict[Buffer, bool] = field(default_factory=dict)  # and whether it has room of its own
    open_loops: int = 0

    def takes_room(self, buffer: Buffer) -> bool:
        size = self.c.most_bytes(buffer)
        fits = size <= min(LARGEST_IN_FRAME, max(self.bytes_left, LARGEST_NUMBER))
        self.bytes_left -= int(size) if fits else 0
        return fits

    def hold(self, buffer: Buffer, is_recursive: bool) -> Iterator[str]:
        """Yield the C that allocates a buffer. Small, frequent scratch avoids the memory pool."""
        is_frequent = (self.open_loops > 0 or self.is_task) and not is_recursive
        has_room = is_frequent and buffer.role is Role.SCRATCH and not isinstance(buffer.size, int)
        self.held[buffer], name = has_room, self.c.name(buffer)
        if not _grows(buffer):
            size = as_double(buffer.size * buffer.dtype.itemsize)
            yield f"PJ_{'OCCUPY' if has_room else 'HOLD'}({name}, {size});"

    def release(self, buffer: Buffer) -> str:
        name = self.c.name(buffer)
        if buffer.role is Role.STACK:
            return f"pj_clear(rt, &{name});"
        if buffer.role is Role.GROWING:
            return f"PJ_RELEASE({name});"
        return f"PJ_VACATE({name});" if self.held[buffer] else f"PJ_LET_GO({name});"

    def declarations(self) -> Iterator[str]:
        for buffer, has_room in self.held.items():
            name, kind = self.c.name(buffer), c_type(buffer.dtype)
            yield (
                f"pj_stack {name} = {{0}};" if buffer.role is Role.STACK else f"{kind} *{name} = 0;"
            )
            yield from [f"int64_t {name}_bytes = 0;"] * (buffer.role is Role.GROWING)
            yield from [f"PJ_ROOM({kind}, {name});"] * has_room
        if blocks := [f"*{self.c.name(buffer)}" for buffer in self.held if not _grows(buffer)]:
            yield f"struct {{ void {', '.join(blocks)}; }} held = {{0}};"

    def release_all(self) -> Iterator[str]:
        yield from map(self.release, filter(_grows, self.held))
        if not all(map(_grows, self.held)):
            yield "PJ_LET_GO_OF_ALL();"


def _grows(buffer: Buffer) -> bool:
    return buffer.role in (Role.STACK, Role.GROWING)


def shared_buffers(statement: Statement) -> list[Buffer]:
    private = {buffer for loop in loops_in([statement]) for buffer in loop.private}
    return [buffer for buffer in accesses([statement]) if buffer not in private]


def within_one_body(statement: Statement) -> set[Buffer]:
    """Return the buffers that a branch or a loop uses in only one of its bodies."""
    if not isinstance(statement, Control):
        return set()
    own = (statement.go_on, statement.trips) if isinstance(statement, Repeat) else ()
    bare = {part.buffer for part in (*own, *parts(statement.value)) if isinstance(part, Element)}
    counts = Counter(buffer for body in statement.bodies for buffer in accesses(body))
    in_tasks = accesses([*of_kind(Tasks, statements([statement]))])  # a chunk has its own stacks
    once = (buffer for buffer, count in counts.items() if count == 1)
    return {buffer for buffer in once if buffer in in_tasks or buffer.role is not Role.STACK} - bare
