"""The encoder makes variants of a user's code that start midway, stop early, or report steps.

Each keeps the original instructions, lines and handlers, so CPython itself does the step at a
break, and its errors and tracebacks are the genuine ones.
"""

import inspect
import itertools
import opcode
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Bytecode
from bytecode.instr import CellVar, FreeVar, Instr, Label, TryBegin, TryEnd

from pijit.tracer.bytecode.cpython import VERSION
from pijit.tracer.bytecode.listing import (
    CALLEE,
    UNGATED,
    Stack,
    StackItem,
    Unit,
    applying,
    instr,
    listing_of,
    load_local,
    subscript,
)

# Code that stops returns its stack, `locals()`, its cells, the point and this. The cells are None
# if it has neither any nor a closure.
STOPPED = object()
_STATE = "<state>"  # no variable of the user's has this name
_SPARE_DEPTH = 6
_LOAD_CELL = "LOAD_CLOSURE" if VERSION < (3, 13) else "LOAD_FAST"
_INSPECT_THE_INTERPRETER = {
    *("locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe", "settrace"),
    *("getrefcount", "get_objects", "get_referrers", "setrecursionlimit"),
    *("extract_stack", "format_stack", "print_stack", "set_coroutine_origin_tracking_depth"),
    *("builtins", "__builtins__"),  # which pijit's own code needs at each stop
}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_JUMPS_BACK = {number for name, number in opcode.opmap.items() if "BACKWARD" in name}
_STORES = {opcode.opmap["STORE_ATTR"], opcode.opmap["STORE_GLOBAL"]}
_KEPT = (
    *("argnames", "argcount", "posonlyargcount", "kwonlyargcount", "flags"),
    *("name", "qualname", "cellvars", "freevars", "docstring"),
)
_ITERATING = {
    "GET_ITER",
    "UNPACK_SEQUENCE",
    "UNPACK_EX",
    "LIST_EXTEND",
    "SET_UPDATE",
    "GET_YIELD_FROM_ITER",
}


Item = Instr | Label | TryBegin | TryEnd
Hook = Callable[[Any], object]  # a variant calls it with a real object


class Start(NamedTuple):
    """This says where code resumes. That takes the `variables` and `stack` from its argument."""

    point: int
    raises: bool  # the argument's `error`, at once


class Hooks(NamedTuple):
    callee: Hook  # gives what to call in a callable's place
    calls: Collection[int] | None  # the units at which it is asked; None for all
    # Each of these, if given, is told of every operation.
    operate: Hook | None = None  # the operands, then the function
    iterable: Hook | None = None
    manager: Hook | None = None
    gates: Mapping[int, object] = {}  # a stop with a gate is taken only while that is true


def suspends(code: CodeType) -> bool:
    return bool(code.co_flags & _SUSPENDS)


def has_loop(code: CodeType) -> bool:
    return not _JUMPS_BACK.isdisjoint(code.co_code[::2])


def assigned_names(code: CodeType) -> set[str]:
    """Return roughly, but quickly, the attributes, globals and cells that the code assigns."""
    steps = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    names = {code.co_names[argument] for number, argument in steps if number in _STORES}
    has_cells = opcode.opmap["STORE_DEREF"] in code.co_code[::2]
    return names.union(code.co_freevars if has_cells else ())


def can_be_split(code: CodeType) -> bool:
    """Return whether a frame of this code can stop and go on in a new frame, unnoticed."""
    is_shadowed = not set(code.co_freevars).isdisjoint(code.co_varnames + code.co_cellvars)
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED) and not suspends(code)
    return is_function and not is_shadowed and _INSPECT_THE_INTERPRETER.isdisjoint(code.co_names)


def encode(code: CodeType, start: Start | None, stops: Collection[int], hooks: Hooks) -> CodeType:
    """Return a variant with these stops and hooks. With no start, it takes the usual arguments."""
    listing, entry = listing_of(code), Label()
    items: list[Item] = [*_prologue(code, start, entry)] if start else []
    stubs: list[Item] = []  # they lie outside all `try` blocks, as they empty the stack
    first = next(unit.number for unit in listing.units if unit.name == "RESUME")
    # A method that is loaded in CPython's own way cannot be handed over, or to a hook.
    stacks = (listing.units[point].stack or () for point in (*stops, *(start or ())[:1]))
    has_hooks = hooks.calls is None or bool(hooks.calls)
    may_fuse = not (has_hooks or any(StackItem.NULL in stack for stack in stacks))
    for item in listing.items:
        if not isinstance(item, Unit):
            items.append(item)
        elif not start or item.number > first:
            added: list[Item] = []
            if item.number in stops:
                added += _jump(stub := Label(), hooks.gates.get(item.number))
                stubs += _located([stub, *_stopped(code, item), instr("RETURN_VALUE")], item)
            if start and item.number == start.point:
                added += _raising(entry) if start.raises else [entry]
            if added or not (may_fuse and _fuse_method_load(items, item)):
                items += _located([*added, *_hooked(item, hooks)], item)
    return _assembled(code, listing.bytecode, start, items + stubs)


def gated(code: CodeType, gates: Mapping[int, object], take_over: Hook) -> CodeType:
    """Return code that runs as the original does, until it comes to a gate that is true.

    There the frame lets go of its variables and calls `take_over((stopped, globals, *closure))`.
    That gives `(False, result)`, or `(True, error)` to be raised without a trace of this frame.
    """
    listing = listing_of(code)
    items: list[Item] = []
    stubs: list[Item] = []
    for item in listing.items:
        if not isinstance(item, Unit):
            items.append(item)
            continue
        if item.number in gates:
            items += _located(_jump(stub := Label(), gates[item.number]), item)
            stubs += _located([stub, *_stopped(code, item), *_handing_over(code, take_over)], item)
        if not _fuse_method_load(items, item):
            items += item.instrs
    made = _assembled(code, listing.bytecode, None, items + stubs)
    UNGATED[made] = code
    return made


def _fuse_method_load(items: list[Item], unit: Unit) -> bool:
    """Load a method as CPython does, with no bound method, and return whether the unit was that."""
    load = items[-1] if items else None
    if unit.name != "AS_CALLEE" or not isinstance(load, Instr) or load.name != "LOAD_ATTR":
        return False
    argument: Any = load.arg
    if VERSION == (3, 11):
        items[-1] = Instr("LOAD_METHOD", argument, location=load.location)
    else:
        items[-1] = Instr("LOAD_ATTR", (True, argument[1]), location=load.location)
    return True


def _handing_over(code: CodeType, take_over: Hook) -> list[Item]:
    items: list[Item] = [*_calling(globals)]
    items += [instr(_LOAD_CELL, FreeVar(name)) for name in code.co_freevars]
    items.append(instr("BUILD_TUPLE", 2 + len(code.co_freevars)))
    for name in code.co_varnames:
        if name not in code.co_cellvars:
            items += [instr("LOAD_CONST", None), instr("STORE_FAST", name)]
    items += [*applying(take_over), instr("UNPACK_SEQUENCE", 2), *_jump_if_true(raises := Label())]
    return [*items, instr("RETURN_VALUE"), raises, instr("RERAISE", 0)]


def _jump(target: Label, gate: object | None) -> list[Instr]:
    if gate is None:
        return [instr("JUMP_FORWARD", target)]
    return [instr("LOAD_CONST", gate), *_jump_if_true(target)]


def _jump_if_true(target: Label) -> list[Instr]:
    name = "POP_JUMP_FORWARD_IF_TRUE" if VERSION == (3, 11) else "POP_JUMP_IF_TRUE"
    return [*([instr("TO_BOOL")] if VERSION >= (3, 13) else []), instr(name, target)]


def _located(items: Sequence[Item], unit: Unit) -> Sequence[Item]:
    for item in items:
        if isinstance(item, Instr) and item.location is None:
            item.location = unit.instrs[-1].location
    return items


def _raising(entry: Label) -> list[Item]:
    usual = Label()
    return [instr("JUMP_FORWARD", usual), entry, instr("RAISE_VARARGS", 1), usual]


def _assembled(
    code: CodeType, original: Bytecode, start: Start | None, items: list[Item]
) -> CodeType:
    made = Bytecode(items)
    for name in _KEPT:
        setattr(made, name, getattr(original, name))
    made.first_lineno, made.filename = code.co_firstlineno, code.co_filename
    if start:
        made.argnames = [_parameter(code)]
        made.argcount, made.posonlyargcount, made.kwonlyargcount = 1, 0, 0
        made.flags &= ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    depth = code.co_stacksize + _SPARE_DEPTH + len(code.co_cellvars + code.co_freevars)
    concrete = made.to_concrete_bytecode(compute_exception_stack_depths=False)
    return concrete.to_code(stacksize=depth, compute_exception_stack_depths=False)


def _parameter(code: CodeType) -> str:
    """Return the name of a variant's parameter. `super()` looks for its object there."""
    return code.co_varnames[0] if code.co_argcount else _STATE


def _prologue(code: CodeType, start: Start, entry: Label) -> Sequence[Item]:
    unit, parameter = listing_of(code).units[start.point], _parameter(code)
    assert unit.stack is not None
    items: list[Item] = [instr("COPY_FREE_VARS", len(code.co_freevars))] if code.co_freevars else []
    if parameter != _STATE:
        items += [instr("LOAD_FAST", parameter), instr("STORE_FAST", _STATE)]
        items += [instr("DELETE_FAST", parameter)]
    items += [instr("MAKE_CELL", CellVar(name)) for name in code.co_cellvars]
    items.append(instr("RESUME", 0))

    def part(name: str) -> list[Instr]:
        return [
            load_local(_STATE),
            instr("LOAD_ATTR", name if VERSION == (3, 11) else (False, name)),
        ]

    items += part("variables")
    for name in dict.fromkeys(code.co_varnames + code.co_cellvars):
        items += [instr("LOAD_CONST", name), instr("COPY", 2), instr("CONTAINS_OP", 1)]
        items += [*_jump_if_true(unbound := Label()), instr("COPY", 1), instr("LOAD_CONST", name)]
        items += [subscript(), instr("STORE_FAST", name), unbound]
    items.append(instr("POP_TOP"))
    numbers = itertools.count()
    for item in unit.stack:
        if item is StackItem.NULL:
            items.append(instr("PUSH_NULL"))
        else:
            items += [*part("stack"), instr("LOAD_CONST", next(numbers)), subscript()]
        if item is StackItem.HANDLED:
            items += [instr("PUSH_EXC_INFO"), instr("POP_TOP")]
    items += part("error") if start.raises else []
    for name in ("variables", "stack", "error")[: 2 + start.raises]:
        items += [instr("LOAD_CONST", None), load_local(_STATE), instr("STORE_ATTR", name)]
    return _located([*items, instr("DELETE_FAST", _STATE), instr("JUMP_FORWARD", entry)], unit)


def _stopped(code: CodeType, unit: Unit) -> list[Instr]:
    assert unit.stack is not None
    items = [instr("BUILD_LIST", len(unit.stack))]
    if StackItem.NULL in unit.stack:
        items, drop = [instr("BUILD_LIST", 0)], ("STORE_FAST", _STATE)
        for item in reversed(unit.stack):
            taken = instr(*drop) if item is StackItem.NULL else instr("LIST_APPEND", 1)
            items += [instr("SWAP", 2), taken]
        items += [*applying(reversed), *applying(list)]
    items += _calling(locals)
    items += [instr(_LOAD_CELL, CellVar(name)) for name in code.co_cellvars]
    has_cells = code.co_cellvars or code.co_freevars
    items += [
        instr("BUILD_TUPLE", len(code.co_cellvars)) if has_cells else instr("LOAD_CONST", None)
    ]
    items += [instr("LOAD_CONST", unit.number), instr("LOAD_CONST", STOPPED)]
    return [*items, instr("BUILD_TUPLE", 5)]


def _calling(function: object) -> list[Instr]:
    """Return instructions that call a function with no arguments."""
    parts = [
        instr("PUSH_NULL") if x is StackItem.NULL else instr("LOAD_CONST", function) for x in CALLEE
    ]
    return [*parts, *([instr("PRECALL", 0)] if VERSION == (3, 11) else []), instr("CALL", 0)]


def _hooked(unit: Unit, hooks: Hooks) -> list[Instr]:
    if unit.stack is None:
        return unit.instrs
    if unit.name in ("CALL", "CALL_FUNCTION_EX"):
        if hooks.calls is not None and unit.number not in hooks.calls:
            return unit.instrs
        depth = _callee_depth(unit, unit.stack)
        swap = [instr("SWAP", depth)] if depth > 1 else []
        return [*_starred(unit, hooks), *swap, *applying(hooks.callee), *swap, *unit.instrs]
    if hooks.iterable and unit.name in _ITERATING:
        return [*applying(hooks.iterable), *unit.instrs]
    if hooks.manager and unit.name == "BEFORE_WITH":
        return [*applying(hooks.manager), *unit.instrs]
    if hooks.operate is None:
        return unit.instrs
    match unit.name:
        case "OPERATE":
            return _operation(hooks, *unit.argument)
        case "LOAD_ATTR":
            return [instr("LOAD_CONST", unit.argument), *_operation(hooks, getattr, 2)]
        case "STORE_SUBSCR":
            return _store(hooks, operator.setitem)
        case "STORE_ATTR":
            return [instr("LOAD_CONST", unit.argument), *_store(hooks, setattr)]
    return unit.instrs


def _starred(unit: Unit, hooks: Hooks) -> list[Instr]:
    """Return the instructions that pass the `items` of `f(*items)` through the iterable hook."""
    if unit.name == "CALL" or hooks.iterable is None:
        return []
    swap = [instr("SWAP", 2)] if unit.argument else []
    return [*swap, *applying(hooks.iterable), *swap]


def _callee_depth(unit: Unit, stack: Stack) -> int:
    depth: int = 2 + (unit.argument[0] if unit.name == "CALL" else 1 + unit.argument)
    return depth - (stack[-depth] is StackItem.NULL)


def _operation(hooks: Hooks, function: object, count: int) -> list[Instr]:
    packing = [instr("LOAD_CONST", function), instr("BUILD_TUPLE", count + 1)]
    return [*packing, *applying(hooks.operate)]


def _store(hooks: Hooks, function: object) -> list[Instr]:
    """Return the instructions for a hooked store, whose value lies under the target and the key."""
    return [instr("SWAP", 2), instr("SWAP", 3), *_operation(hooks, function, 3), instr("POP_TOP")]
