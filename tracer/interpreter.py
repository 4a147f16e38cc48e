"""Runs a frame's instructions on symbolic values. It knows neither NumPy nor the Python version.

A handler changes the stack last, so that a failure leaves the frame as it was before the
instruction, ready for CPython to redo it.
"""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pijit._errors import Unsupported, WouldRaise
from pijit.ops.runtime import ensure
from pijit.tracer import regions
from pijit.tracer.decoder import free_variable
from pijit.tracer.flow import RETURNED, flow_of, only_raises
from pijit.tracer.instructions import NULL, Block, Op
from pijit.tracer.iterators import Counted
from pijit.tracer.paths import Split, Walker
from pijit.tracer.values import Cell, Either, Function, class_of

if TYPE_CHECKING:
    from pijit.tracer.calls import Tracer

Handler = Callable[["Frame", Any], Block | Split | None]

_HANDLERS: dict[Op, Handler] = {}
_EXHAUSTED = object()


class Frame:
    def __init__(self, tracer: Tracer, function: Function, variables: dict[str, Any]) -> None:
        self.tracer, self.function, self.variables = tracer, function, variables
        names = map(free_variable, function.code.co_freevars)
        variables.update(zip(names, function.closure, strict=True))
        self.cells: dict[str, Cell] = {}  # those that it made
        self.stack: list[Any] = []
        self.flow = flow_of(function.code)
        self.block, self.line = self.flow.entry, function.code.co_firstlineno
        self._walker = Walker(self)

    def run(self) -> Any:
        self._resume(self.flow.entry)
        return self.stack.pop()

    def generate(self) -> Iterator[Any]:
        block = self.flow.entry
        while (block := self._resume(block)) is not RETURNED:
            yield self.stack.pop()
            self.stack.append(None)

    def _resume(self, block: Block) -> Block:
        self.tracer.enter(self)
        block = self._walker.run(block)
        self.tracer.leave()
        return block

    def run_block(self, block: Block) -> Block | Split:
        """Gives where control goes next."""
        self.block, outcome = block, None
        for op, argument, line in block.instructions:
            self.line = self.function.code.co_firstlineno + line
            self.tracer.step()
            outcome = _HANDLERS[op](self, argument)
        outcome = outcome or block.following
        assert outcome
        return outcome

    def peek(self, count: int) -> list[Any]:
        return self.stack[len(self.stack) - count :]

    def replace(self, count: int, *results: Any) -> None:
        force, note = self.tracer.reader.force, self.tracer.memory.note
        self.stack[len(self.stack) - count :] = [note(force(result)) for result in results]


def bind_arguments(
    tracer: Tracer, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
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
        defaults = force(function.defaults) or ()
        variables = dict(zip(positional[::-1], defaults[::-1], strict=False)) | variables
    if any(name not in variables for name in keyword_only):
        variables = (force(function.keyword_defaults) or {}) | variables
    if any(name not in variables for name in positional + keyword_only):
        raise WouldRaise(f"{code.co_name}() misses an argument")
    return variables


def handles(op: Op) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS[op] = handler
        return handler

    return register


def _bound(value: Any, name: str) -> Any:
    if value is NULL:
        raise WouldRaise(f"{name} is not bound")
    if isinstance(value, Either) and any(each is NULL for each in value.alternatives):
        return regions.without(value, NULL, f"{name} is not bound")
    return value


@handles(Op.LOAD_CONST)
def load_const(frame: Frame, constant: Any) -> None:
    frame.stack.append(constant)


@handles(Op.LOAD_LOCAL)
def load_local(frame: Frame, name: str) -> None:
    frame.replace(0, _bound(frame.variables.get(name, NULL), name))


@handles(Op.TAKE_LOCAL)
def take_local(frame: Frame, name: str) -> None:
    frame.stack.append(frame.variables.pop(name, NULL))


@handles(Op.STORE_LOCAL)
def store_local(frame: Frame, name: str) -> None:
    frame.variables[name] = frame.stack.pop()


@handles(Op.LOAD_GLOBAL)
def load_global(frame: Frame, name: str) -> None:
    frame.replace(0, frame.tracer.reader.read_global(frame.function.globals, name))


@handles(Op.MAKE_CELL)
def make_cell(frame: Frame, name: str) -> None:
    cell = frame.tracer.memory.note(Cell(frame.variables.get(name, NULL)))
    frame.variables[name] = frame.cells[name] = cell


@handles(Op.LOAD_CELL)
def load_cell(frame: Frame, name: str) -> None:
    frame.replace(0, _bound(frame.variables[name].content, name))


@handles(Op.STORE_CELL)
def store_cell(frame: Frame, name: str) -> None:
    if frame.variables[name].is_outside:
        raise Unsupported("side-effect", "a variable of an enclosing function is assigned")
    if name not in frame.cells:
        frame.tracer.memory.change(frame.variables[name])
    frame.variables[name].content = frame.stack.pop()


@handles(Op.LOAD_ATTRIBUTE)
def load_attribute(frame: Frame, name: str) -> None:
    frame.replace(1, frame.tracer.call(getattr, (frame.stack[-1], name)))


@handles(Op.IMPORT)
def import_(frame: Frame, name: str) -> None:
    level, wanted = frame.peek(2)
    reader = frame.tracer.reader
    modules = reader.fixed(sys.modules, "sys.modules")
    if level:
        raise Unsupported("statement", "a relative import is not captured")
    if name not in sys.modules:
        reader.guards.require("{1} not in {0}", modules, name)
        raise Unsupported("side-effect", f"{name} is imported for the first time")
    name = name if wanted else name.partition(".")[0]
    frame.replace(2, reader.read(sys.modules[name], reader.guards.child(modules, f"[{name!r}]")))


@handles(Op.POP)
def pop(frame: Frame, _: None) -> None:
    frame.stack.pop()


@handles(Op.COPY)
def copy(frame: Frame, depth: int) -> None:
    frame.stack.append(frame.stack[-depth])


@handles(Op.SWAP)
def swap(frame: Frame, depth: int) -> None:
    frame.stack[-1], frame.stack[-depth] = frame.stack[-depth], frame.stack[-1]


@handles(Op.APPLY)
def apply(frame: Frame, argument: tuple[Any, int]) -> None:
    function, count = argument
    frame.replace(count, frame.tracer.call(function, tuple(frame.peek(count))))


@handles(Op.STORE_ITEM)
def store_item(frame: Frame, _: None) -> None:
    value, target, key = frame.peek(3)
    frame.tracer.call(operator.setitem, (target, key, value))
    frame.replace(3)


@handles(Op.BUILD)
def build(frame: Frame, argument: tuple[Any, int]) -> None:
    make, count = argument
    frame.replace(count, make(frame.peek(count)))


@handles(Op.GROW)
def grow(frame: Frame, argument: tuple[str, int, int]) -> None:
    method, count, depth = argument
    container, operands = frame.stack[-count - depth], frame.peek(count)
    if method == "merge":
        method, operands = "update", [frame.tracer.call(dict, tuple(operands))]
        if container.keys() & operands[0].keys():
            raise WouldRaise("a keyword argument is given twice")
    frame.tracer.call(getattr(class_of(container), method), (container, *operands))
    frame.replace(count)


@handles(Op.UNPACK)
def unpack(frame: Frame, argument: tuple[int, int | None]) -> None:
    before, after = argument
    items = frame.tracer.call(list, (frame.stack[-1],))
    if after is not None and len(items) >= before + after:
        items[before : len(items) - after] = [
            frame.tracer.memory.note(items[before : len(items) - after])
        ]
    elif after is not None or len(items) != before:
        raise WouldRaise("the wrong number of values to unpack")
    frame.stack[-1:] = items[::-1]  # each is read, and guarded, only if it is used


def _call(frame: Frame, used: int, args: list[Any], kwargs: dict[str, Any]) -> None:
    function, *bound = (slot for slot in frame.peek(used + 2)[:2] if slot is not NULL)
    frame.replace(used + 2, frame.tracer.call(function, (*bound, *args), kwargs))


@handles(Op.CALL)
def call(frame: Frame, argument: tuple[int, tuple[str, ...] | None]) -> None:
    count, keywords = argument
    used = count + (keywords is None)
    args, names = frame.peek(used)[:count], frame.stack[-1] if keywords is None else keywords
    split = count - len(names)
    _call(frame, used, args[:split], dict(zip(names, args[split:], strict=True)))


@handles(Op.CALL_UNPACKED)
def call_unpacked(frame: Frame, has_keywords: bool) -> None:
    args, *keywords = frame.peek(1 + has_keywords)
    kwargs = frame.tracer.call(dict, tuple(keywords))
    if not all(isinstance(name, str) for name in kwargs):
        raise WouldRaise("keywords must be strings")
    _call(frame, 1 + has_keywords, frame.tracer.call(list, (args,)), kwargs)


@handles(Op.MAKE_FUNCTION)
def make_function(frame: Frame, _: None) -> None:
    frame.replace(1, Function(frame.stack[-1], frame.function.globals))


@handles(Op.SET_FUNCTION_PART)
def set_function_part(frame: Frame, name: str | None) -> None:
    part, function = frame.peek(2)
    if name:
        setattr(function, name, part)
    frame.replace(2, function)


@handles(Op.JUMP)
def jump(frame: Frame, target: Block) -> Block:
    return target


def _branch(frame: Frame, if_true: Block | None, if_false: Block | None) -> Block | Split:
    assert if_true and if_false
    truth = frame.tracer.call(bool, (frame.stack[-1],))
    frame.stack.pop()
    if isinstance(truth, bool):
        return if_true if truth else if_false
    if only_raises(if_true) == only_raises(if_false):
        return Split(truth.held, if_true, if_false)
    ensure(~truth.held if only_raises(if_true) else truth.held, "an exception is raised")
    return if_false if only_raises(if_true) else if_true


@handles(Op.JUMP_IF)
def jump_if(frame: Frame, target: Block) -> Block | Split:
    return _branch(frame, target, frame.block.following)


@handles(Op.JUMP_UNLESS)
def jump_unless(frame: Frame, target: Block) -> Block | Split:
    return _branch(frame, frame.block.following, target)


@handles(Op.NEXT)
def next_(frame: Frame, target: Block) -> Block | None:
    iterator = frame.stack[-1]
    if not isinstance(iterator, Counted) or iterator.index is None:
        frame.tracer.memory.advance(iterator)
    item = frame.tracer.evaluate(next, iterator, _EXHAUSTED)
    if item is _EXHAUSTED:
        frame.stack.pop()
        return target
    frame.replace(0, item)
    return None


@handles(Op.RETURN)
def return_(frame: Frame, _: None) -> Block:
    del frame.stack[:-1]
    return RETURNED


@handles(Op.YIELD)
def yield_(frame: Frame, _: None) -> None:
    if frame.block.handler:  # closing the generator would run it
        raise Unsupported("statement", "a `yield` inside `try` is not captured")


@handles(Op.RAISE)
def raise_(frame: Frame, _: None) -> None:
    raise WouldRaise("an exception is raised")


@handles(Op.UNSUPPORTED)
def unsupported(frame: Frame, argument: tuple[str, str]) -> None:
    raise Unsupported(*argument)
