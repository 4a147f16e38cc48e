"""These handlers say what each of the tracer's instructions does to a frame.

A handler changes the stack last, so that a failure leaves the frame as it was before the
instruction, ready for CPython to redo it.
"""

import sys
from collections.abc import Callable, Iterator

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import library_of
from pijit._support.trees import MAPPINGS
from pijit.ir.sizes import Size
from pijit.ops.primitives.runtime import ensure
from pijit.tracer.bytecode.flow import RETURNED, ends_by_raising
from pijit.tracer.bytecode.instructions import NULL, Block, Op
from pijit.tracer.control import regions
from pijit.tracer.control.interpreter import Frame, Split, handles
from pijit.tracer.control.paths import end_progress
from pijit.tracer.control.raising import may_be_caught
from pijit.tracer.models import errstates, polyfills
from pijit.tracer.models.attributes import special_method
from pijit.tracer.state.breaks import FOLLOWS, Broken, Suspended
from pijit.tracer.state.errstates import Errstate, ErrstateExit
from pijit.tracer.state.iterators import Counted, Stepped
from pijit.tracer.state.kinds import class_of, is_object, real_class
from pijit.tracer.state.values import Array, Cell, Function, Kwargs, Symbolic, Thing

_EXHAUSTED = object()
_MAY_BE_CLOSED = "a generator may be dropped at a `yield` inside `try`, which would run its handler"


@handles(Op.LOAD_CONST)
def load_const(frame: Frame, constant: Thing) -> None:
    frame.stack.append(constant)


@handles(Op.LOAD_LOCAL)
def load_local(frame: Frame, name: str) -> None:
    frame.replace(0, regions.bound(frame.variables.get(name, NULL), name))
    if type(loaded := frame.stack[-1]) is not tuple and frame.tracer.reader.source_of(loaded):
        frame.tracer.reader.note_shared_read(loaded)
    if isinstance(loaded, Array | Size):
        _lend_name(frame, loaded, name)


def _lend_name(frame: Frame, thing: Array | Size, name: str) -> None:
    """Call a value, or a loop's index, after the first variable that it is read from."""
    if isinstance(thing, Array):
        values = [thing.held] if thing.buffer is None else [thing.held, thing.buffer]
    else:
        indices = (value for each in frame.tracer.builder.open_graphs for value in each.inputs[:1])
        values = [value for value in indices if value.type.equals == thing]
    for value in values:
        is_free = value.name is None and value.literal is None
        if is_free and library_of(frame.function.code.co_filename) != "pijit":
            value.name = name


@handles(Op.TAKE_LOCAL)
def take_local(frame: Frame, name: str) -> None:
    frame.stack.append(frame.variables.get(name, NULL))
    frame.assign(name, NULL)


@handles(Op.STORE_LOCAL)
def store_local(frame: Frame, name: str) -> None:
    frame.assign(name, frame.stack.pop())


@handles(Op.DELETE_LOCAL)
def delete_local(frame: Frame, name: str) -> None:
    regions.bound(frame.variables.get(name, NULL), name)
    frame.assign(name, NULL)


@handles(Op.LOAD_GLOBAL)
def load_global(frame: Frame, name: str) -> None:
    found = frame.tracer.reader.read_global(frame.function.globals, name)
    frame.replace(0, regions.bound(found, name))


@handles(Op.STORE_GLOBAL)
def store_global(frame: Frame, name: str) -> None:
    frame.tracer.effects.set_global(frame.function.globals, name, frame.stack[-1])
    frame.stack.pop()


@handles(Op.MAKE_CELL)
def make_cell(frame: Frame, name: str) -> None:
    frame.assign(name, frame.tracer.memory.note(Cell(frame.variables.get(name, NULL))))


@handles(Op.LOAD_CELL)
def load_cell(frame: Frame, name: str) -> None:
    frame.replace(0, regions.bound(frame.cell(name).content, name))


@handles(Op.STORE_CELL)
def store_cell(frame: Frame, name: str) -> None:
    cell = frame.cell(name)
    frame.tracer.effects.note_item(cell, None, frame.stack[-1])
    frame.tracer.effects.note_change(cell)
    frame.tracer.memory.assign(cell, cell.__dict__, "content", frame.stack.pop())


@handles(Op.LOAD_ATTRIBUTE)
def load_attribute(frame: Frame, name: str) -> None:
    frame.replace(1, frame.tracer.call(getattr, (frame.stack[-1], name)))


@handles(Op.IMPORT)
def import_(frame: Frame, name: str) -> None:
    level, wanted = frame.tracer.concrete(frame.peek(2))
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
def apply(frame: Frame, argument: tuple[Thing, int]) -> None:
    function, count = argument
    frame.replace(count, frame.tracer.call(function, tuple(frame.peek(count))))


@handles(Op.POLYFILL)
def polyfill(frame: Frame, argument: tuple[str, int]) -> None:
    name, count = argument
    frame.replace(count, frame.tracer.call_polyfill(getattr(polyfills, name), *frame.peek(count)))


@handles(Op.STORE)
def store(frame: Frame, function: Thing) -> None:
    value, target, key = frame.peek(3)
    frame.tracer.call(function, (target, key, value))
    frame.replace(3)


@handles(Op.SUPER)
def super_(frame: Frame, _: None) -> None:
    function, *args = frame.peek(3)
    if frame.tracer.reader.force(function) is not super:
        raise Unsupported("statement", "`super` is not the built-in one")
    frame.replace(3, frame.tracer.call(super, tuple(args)))


@handles(Op.ENTER)
def enter(frame: Frame, _: None) -> None:
    tracer = frame.tracer
    manager = tracer.reader.force(frame.stack[-1])
    if isinstance(manager, Errstate):
        return frame.replace(1, errstates.enter(tracer, manager), None)
    methods = [
        special_method(tracer, manager, name) if is_object(manager) else None
        for name in ("__enter__", "__exit__")
    ]
    if any(method is None for method in methods):
        raise Unsupported("statement", f"`with` on a {class_of(manager).__name__} is not captured")
    frame.replace(1, methods[1], tracer.call(methods[0]))


@handles(Op.BUILD)
def build(frame: Frame, argument: tuple[Callable[[list[Thing]], Thing], int]) -> None:
    make, count = argument
    frame.replace(count, make(frame.peek(count)))


@handles(Op.GROW)
def grow(frame: Frame, argument: tuple[str, int, int]) -> None:
    method, count, depth = argument
    container = frame.tracer.reader.force(frame.stack[-count - depth])
    operands = frame.peek(count)
    if method == "merge":
        method, operands = "update", [more := frame.tracer.as_dict(*operands)]
        if frame.tracer.as_dict(container).keys() & more.keys():
            raise WouldRaise("a keyword argument is given twice")
    frame.tracer.call(getattr(real_class(class_of(container)), method), (container, *operands))
    frame.replace(count)


@handles(Op.UNPACK)
def unpack(frame: Frame, argument: tuple[int, int | None]) -> None:
    before, after = argument
    items = frame.tracer.unpacked(frame.stack[-1], before + 1 if after is None else None)
    if after is not None and len(items) >= before + after:
        starred = slice(before, len(items) - after)
        items[starred] = [frame.tracer.memory.note(items[starred])]
    elif after is not None or len(items) != before:
        raise WouldRaise("the wrong number of values to unpack", ValueError)
    frame.stack[-1:] = items[::-1]  # each is read, and guarded, only if it is used


def _call(frame: Frame, idle: list[Thing], args: list[Thing], kwargs: Kwargs) -> None:
    """Trace the call on top of the stack. `idle` holds dummy arguments for CPython to resume it."""
    operands = frame.peek(len(idle) + 2)
    pairs = zip(operands, [None, None, *idle], strict=True)
    frame.idle_call = [NULL if operand is NULL else empty for operand, empty in pairs]
    function, *bound = (each for each in operands[:2] if each is not NULL)
    frame.replace(len(operands), frame.tracer.call(function, (*bound, *args), kwargs, is_tail=True))


@handles(Op.CALL)
def call(frame: Frame, argument: tuple[int, tuple[str, ...]]) -> None:
    count, names = argument
    args, split = frame.peek(count), count - len(names)
    _call(frame, [None] * count, args[:split], dict(zip(names, args[split:], strict=True)))


@handles(Op.CALL_UNPACKED)
def call_unpacked(frame: Frame, has_keywords: bool) -> None:
    args, *keywords = frame.peek(1 + has_keywords)
    mappings = [frame.tracer.reader.force(each) for each in keywords if each is not NULL]
    if any(class_of(each) not in MAPPINGS for each in mappings):
        raise Unsupported("call-form", "keywords come from something other than a dict")
    kwargs = frame.tracer.as_dict(*mappings)
    if not all(isinstance(name, str) for name in kwargs):
        raise WouldRaise("keywords must be strings")
    _call(frame, [(), {}] if has_keywords else [()], frame.tracer.unpacked(args), kwargs)


@handles(Op.MAKE_FUNCTION)
def make_function(frame: Frame, _: None) -> None:
    frame.replace(1, Function(frame.tracer.concrete(frame.stack[-1]), frame.function.globals))


@handles(Op.SET_FUNCTION_PART)
def set_function_part(frame: Frame, name: str) -> None:
    part, function = map(frame.tracer.reader.force, frame.peek(2))
    if not isinstance(function, Function) or function.outside is not None:
        raise Unsupported("statement", "a function is half made")
    if name == "closure":
        function.closure = frame.tracer.reader.force_all(part)
    elif name.startswith("__"):
        function.attributes[name] = part
    else:
        setattr(function, name, part)
    frame.replace(2, function)


@handles(Op.JUMP)
def jump(frame: Frame, target: Block) -> Block:
    return target


def _branch(frame: Frame, if_true: Block | None, if_false: Block | None) -> Block | Split:
    assert if_true and if_false
    truth = frame.tracer.call(bool, (frame.stack[-1],))
    assert isinstance(truth, bool | Array)
    frame.stack.pop()
    if frame.tracer.open_loops:
        frame.tracer.flags.note_branch(frame, truth, (if_true, if_false))
    if isinstance(truth, bool):
        return if_true if truth else if_false
    if (raises := ends_by_raising(if_true)) == ends_by_raising(if_false) or may_be_caught(
        frame.tracer
    ):
        return Split(truth.held, if_true, if_false)
    ensure(~truth.held if raises else truth.held, "an exception is raised")
    return if_false if raises else if_true


@handles(Op.JUMP_IF)
def jump_if(frame: Frame, target: Block) -> Block | Split:
    return _branch(frame, target, frame.block.following)


@handles(Op.JUMP_UNLESS)
def jump_unless(frame: Frame, target: Block) -> Block | Split:
    return _branch(frame, frame.block.following, target)


@handles(Op.NEXT)
def next_(frame: Frame, target: Block) -> Block | Split | None:
    tracer, depth = frame.tracer, frame.iterator_depth()
    iterator = tracer.reader.force(frame.stack[depth])
    if frame.block in tracer.strategy.broken_loops:
        raise Broken(tracer.strategy.broken_loops[frame.block])
    if not isinstance(iterator, Iterator) or isinstance(iterator, Symbolic):
        raise Unsupported(FOLLOWS, "CPython has begun this loop")
    if not isinstance(iterator, Counted) or not iterator.has_item:
        tracer.memory.advance(iterator)
    if isinstance(iterator, Counted):
        iterator.is_looped = True
    if isinstance(iterator, Stepped):
        has_item, item = iterator.step()
    else:
        has_item = (item := tracer.evaluate(next, iterator, _EXHAUSTED)) is not _EXHAUSTED
    if has_item is False:
        if isinstance(iterator, Counted):
            end_progress(tracer, iterator.source)
        del frame.stack[depth:]
        return target
    frame.replace(0, item)
    assert frame.block.following
    if has_item is True:
        return None
    return Split(tracer.memory.value_of(has_item), frame.block.following, target, depth)


@handles(Op.RETURN)
def return_(frame: Frame, _: None) -> Block:
    del frame.stack[:-1]
    return RETURNED


@handles(Op.YIELD)
def yield_(frame: Frame, _: None) -> Block | Split | None:
    if any(isinstance(each, ErrstateExit) for each in frame.stack):
        raise Unsupported("statement", "a `yield` lies under an np.errstate")
    if frame.consume is None:
        if frame.block.handler:
            raise Suspended(_MAY_BE_CLOSED)
        return None
    goes_on, following = frame.consume(frame.stack[-1]), frame.block.following
    if frame.block.handler and goes_on is not True:
        raise Unsupported("statement", _MAY_BE_CLOSED)
    frame.stack[-1] = None
    assert following
    if isinstance(goes_on, bool):
        return following if goes_on else RETURNED
    return Split(frame.tracer.memory.value_of(goes_on), following, RETURNED)


@handles(Op.UNSUPPORTED)
def unsupported(frame: Frame, reason: str) -> None:
    raise Unsupported("statement", reason)
