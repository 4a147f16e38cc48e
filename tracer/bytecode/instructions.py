"""This is the tracer's own instruction set, the same on every Python version."""

import enum
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Op(enum.Enum):
    """These are the operations; each comment gives the argument. Cells lie in local variables."""

    LOAD_CONST = enum.auto()  # the constant
    LOAD_LOCAL = enum.auto()  # name
    TAKE_LOCAL = enum.auto()  # name; unbinds it, and pushes NULL if it was unbound
    STORE_LOCAL = enum.auto()  # name; storing NULL unbinds it
    DELETE_LOCAL = enum.auto()  # name
    LOAD_GLOBAL = enum.auto()  # name
    STORE_GLOBAL = enum.auto()  # name
    MAKE_CELL = enum.auto()  # name
    LOAD_CELL = enum.auto()  # name
    STORE_CELL = enum.auto()  # name
    LOAD_ATTRIBUTE = enum.auto()  # name
    IMPORT = enum.auto()  # module name
    POP = enum.auto()
    COPY = enum.auto()  # depth
    SWAP = enum.auto()  # depth
    APPLY = enum.auto()  # (function, operand count): operators are ordinary calls
    POLYFILL = enum.auto()  # (name in `polyfills`, operand count)
    STORE = enum.auto()  # `setitem` or `setattr`; the value lies under the target and the key
    SUPER = enum.auto()  # calls `super` on the class and the object above it
    ENTER = enum.auto()  # replaces a context manager by its exit method and what it gives
    BUILD = enum.auto()  # (function of a list of items, item count)
    GROW = enum.auto()  # (method name, operand count, depth of the container under them)
    UNPACK = enum.auto()  # (count before the star, count after it or None)
    # Under the arguments of a call lie two items, of which one may be NULL.
    CALL = enum.auto()  # (argument count, keyword names)
    CALL_UNPACKED = enum.auto()  # whether there is an item, maybe NULL, for the keywords
    MAKE_FUNCTION = enum.auto()
    SET_FUNCTION_PART = enum.auto()  # name of the part
    JUMP = enum.auto()  # block
    JUMP_IF = enum.auto()  # block
    JUMP_UNLESS = enum.auto()  # block
    NEXT = enum.auto()  # block, entered with the iterator popped once it is exhausted
    RETURN = enum.auto()
    YIELD = enum.auto()
    RAISE = enum.auto()  # operand count: none, the exception, or that and its cause
    RERAISE = enum.auto()
    BEGIN_HANDLING = enum.auto()  # the handler's block; marks the stack under the exception
    END_HANDLING = enum.auto()  # pops that mark
    MATCH_EXCEPTION = enum.auto()  # replaces classes by whether the exception under them has one
    EXIT_WITH_ERROR = enum.auto()  # depth of a `with`'s exit method; pushes what that gives
    UNSUPPORTED = enum.auto()  # the reason


BRANCHES = {Op.JUMP, Op.JUMP_IF, Op.JUMP_UNLESS, Op.NEXT}
EXITS = {Op.JUMP, Op.RETURN, Op.RAISE, Op.RERAISE}


class Null(enum.Enum):
    NULL = enum.auto()


NULL = Null.NULL


class Instruction(NamedTuple):
    op: Op
    argument: Any = None
    line: int = 0
    unit: int = -1  # the number of the listing's unit that it is part of
    is_first: bool = False  # of that unit


@dataclass(eq=False, repr=False)
class Block:
    """A block is a node of the control-flow graph. Only its last instruction can branch."""

    instructions: list[Instruction] = field(default_factory=list)
    following: "Block | None" = None  # where control falls through to
    handler: "Block | None" = None  # where an exception goes
    # Only of a handler:
    depth: int = 0  # of the stack that it is entered with, under the exception
    takes_offset: bool = False  # CPython puts the place of the error between those

    @property
    def first_filled(self) -> "Block":
        """Return this block, or if it is empty the first one after it that is not."""
        return self.following.first_filled if self.following and not self.instructions else self

    @property
    def next_handler(self) -> "Block | None":
        """Return where an exception goes that this handler raises, or passes on."""
        return self.first_filled.handler

    @property
    def ends_with(self) -> bool:
        """Return whether this is the handler of a `with` statement."""
        return any(each.op is Op.EXIT_WITH_ERROR for each in self.first_filled.instructions)
