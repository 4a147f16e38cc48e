"""A frame runs the instructions of one block, by the handlers in `models/opcodes.py`."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from pijit._support.errors import WouldRaise
from pijit.ir.graph import Value
from pijit.tracer.bytecode.instructions import NULL, Block, Op
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.values import Args, Function, Kwargs, Thing
from pijit.tracer.trace import FrameState


class Split(NamedTuple):
    """A block ends in a split if its condition is known only at run time."""

    condition: Value
    if_true: Block
    if_false: Block
    depth: int | None = None  # to which the false side cuts the stack


Handler = Callable[["Frame", Any], Block | Split | None]

_HANDLERS: dict[Op, Handler] = {}


class Frame(FrameState):
    def __init__(
        self, tracer: Tracer, function: Function, variables: dict[str, Thing], can_resume: bool
    ) -> None:
        super().__init__(tracer, function, variables, can_resume)
        self.tracer = tracer

    def run_block(self, block: Block, start: int = 0) -> Block | Split:
        """Trace a block from instruction `start`, and return where control goes next."""
        self.block, outcome = block, None
        for op, argument, line, unit, is_first in block.instructions[start:]:
            self.line = self.function.code.co_firstlineno + line
            self.tracer.step()
            if is_first:
                self.unit, self.stack_before = unit, tuple(self.stack)
                if self.tracer.exits.wants_pause:
                    self.tracer.flags.look_if_needed()
                self.tracer.exits.before_unit()
            outcome = _HANDLERS[op](self, argument)
        outcome = outcome or block.following
        assert outcome
        return outcome

    def iterator_depth(self) -> int:
        """Return the index on the stack of the loop's iterator. NULL or None may lie above it."""
        return max(n for n, each in enumerate(self.stack) if each is not NULL and each is not None)

    def assign(self, name: str, value: Thing) -> None:
        self.variables[name] = value
        self.settled[name] = value if self.tracer.builder.graph is self.home else NULL

    def peek(self, count: int) -> list[Thing]:
        return self.stack[len(self.stack) - count :]

    def replace(self, count: int, *results: Thing) -> None:
        force, note = self.tracer.reader.force, self.tracer.memory.note
        self.stack[len(self.stack) - count :] = [note(force(result)) for result in results]


def bind_arguments(tracer: Tracer, function: Function, args: Args, kwargs: Kwargs) -> Kwargs:
    code, force = function.code, tracer.reader.force
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword_only = [next(names) for _ in range(code.co_kwonlyargcount)]
    variables = dict(zip(positional, args, strict=False))
    if code.co_flags & inspect.CO_VARARGS:
        variables[next(names)] = args[len(positional) :]
    elif len(args) > len(positional):
        raise WouldRaise(f"{code.co_name}() got too many arguments")
    by_name = {*positional[code.co_posonlyargcount :], *keyword_only}
    others = {name: value for name, value in kwargs.items() if name not in by_name}
    if code.co_flags & inspect.CO_VARKEYWORDS:
        variables[next(names)] = tracer.memory.note(others)
    elif others:
        raise WouldRaise(f"{code.co_name}() got an unexpected keyword")
    for name in by_name & kwargs.keys():
        if name in variables:
            raise WouldRaise(f"{code.co_name}() got {name} twice")
        variables[name] = kwargs[name]
    if any(name not in variables for name in positional):
        defaults: Any = force(function.defaults) or ()
        variables = dict(zip(positional[::-1], defaults[::-1], strict=False)) | variables
    if any(name not in variables for name in keyword_only):
        defaults = force(function.keyword_defaults) or {}
        variables = {name: defaults[name] for name in keyword_only if name in defaults} | variables
    if any(name not in variables for name in positional + keyword_only):
        raise WouldRaise(f"{code.co_name}() misses an argument")
    return variables


def handles(op: Op) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS[op] = handler
        return handler

    return register
