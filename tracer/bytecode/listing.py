"""A listing gives a code object as a list of units, which the decoder and the encoder share.

A unit is a few of CPython's instructions that a frame never stops within. Units are respelt so that
the stack holds only objects, and NULLs in places that are known in advance.
"""

import enum
import operator
from collections.abc import Container, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from bytecode import Bytecode
from bytecode.instr import BinaryOp, Instr, Label, TryBegin, TryEnd

from pijit.tracer.bytecode.cpython import VERSION
from pijit.tracer.bytecode.memo import per_code


class StackItem(enum.Enum):
    OBJECT = enum.auto()
    NULL = enum.auto()
    HIDDEN = enum.auto()  # an exception in flight, or a variable that a comprehension shadows
    HANDLED = enum.auto()  # what a handler keeps until it ends


Stack = tuple[StackItem, ...]
# What a call needs under its arguments.
CALLEE = (
    (StackItem.OBJECT, StackItem.NULL) if VERSION >= (3, 13) else (StackItem.NULL, StackItem.OBJECT)
)

_ARITHMETIC = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()
_BINARY = [getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i") for name in _ARITHMETIC]
_OPERATIONS = {
    **dict.fromkeys(("UNARY_POSITIVE", "INTRINSIC_UNARY_POSITIVE"), (operator.pos, 1)),
    "UNARY_NEGATIVE": (operator.neg, 1),
    "UNARY_INVERT": (operator.invert, 1),
    "BINARY_SUBSCR": (operator.getitem, 2),
}
_COMMON_CONSTANTS = (
    *(AssertionError, NotImplementedError, tuple, all, any, list, set),
    *(None, "", True, False, -1),
)
_NO_POINTS = {"COPY_FREE_VARS", "MAKE_CELL", "RESUME", "NOP", "NOT_TAKEN", "END_FOR"}
_LEAVES: dict[str, Stack] = {
    "PUSH_NULL": (StackItem.NULL,),
    "LOAD_FAST_AND_CLEAR": (StackItem.HIDDEN,),
    "LOAD_SPECIAL": (StackItem.OBJECT, StackItem.HIDDEN),
    "PUSH_EXC_INFO": (StackItem.HANDLED, StackItem.OBJECT),
    "CALL_FUNCTION_EX": (StackItem.OBJECT,),
}


@dataclass(eq=False)
class Unit:
    name: str
    argument: Any
    instrs: list[Instr]
    leaves: Stack = ()  # on top of the stack
    number: int = 0
    stack: Stack | None = None  # before it; None if it is never reached
    handler: TryBegin | None = None

    @property
    def is_point(self) -> bool:
        """Return whether a frame can stop before this unit, and go on in another function."""
        return self.can_start and StackItem.HANDLED not in (self.stack or ())

    @property
    def can_start(self) -> bool:
        """Return whether a new frame can begin with this unit, as it also can within a handler."""
        is_plain = self.stack is not None and StackItem.HIDDEN not in self.stack
        return is_plain and self.name not in _NO_POINTS

    @property
    def target(self) -> Label | None:
        return self.argument if isinstance(self.argument, Label) else None


def instr(name: str, *argument: Any) -> Instr:
    return Instr(name, *argument)


def applying(function: object) -> list[Instr]:
    """Return instructions that replace the top of the stack by the function's result for it."""
    call = [instr("PRECALL", 0)] if VERSION == (3, 11) else []
    return [instr("LOAD_CONST", function), instr("SWAP", 2), *call, instr("CALL", 0)]


def subscript() -> Instr:
    return instr("BINARY_SUBSCR") if VERSION < (3, 14) else instr("BINARY_OP", BinaryOp(26))


def load_local(variable: object) -> Instr:
    is_checked = VERSION > (3, 11) and isinstance(variable, str)
    return instr("LOAD_FAST_CHECK" if is_checked else "LOAD_FAST", variable)


def _as_callee() -> list[Instr]:
    return [instr("PUSH_NULL"), *[instr("SWAP", 2)] * (CALLEE[0] is StackItem.NULL)]


def _exit_method(manager: Any) -> object:
    found = [vars(base)["__exit__"] for base in type(manager).__mro__ if "__exit__" in vars(base)]
    if not found:
        with manager:  # for CPython's own error
            pass
    bind = getattr(type(found[0]), "__get__", None)
    return bind(found[0], manager, type(manager)) if bind else found[0]


class Listing:
    def __init__(self, code: CodeType) -> None:
        self.bytecode = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
        self.items = list(_grouped(list(self.bytecode)))
        self.units: list[Unit] = []
        self._labelled: dict[Label, int] = {}
        handler = None
        for item in self.items:
            if isinstance(item, Label):
                self._labelled[item] = len(self.units)
            elif isinstance(item, Unit):
                item.number, item.handler = len(self.units), handler
                self.units.append(item)
            else:
                handler = item if isinstance(item, TryBegin) else None
        self._find_stacks()

    def successors(self, unit: Unit) -> list[Unit]:
        """Return the units that may follow this one unless it raises, the jump's target first."""
        numbers = [self._labelled[unit.target]] if unit.target else []
        numbers += [] if unit.instrs[-1].is_final() else [unit.number + 1]
        return [self.units[number] for number in numbers]

    def points_after(self, number: int, points: Container[int]) -> set[int]:
        """Return the first of `points` on each path from a unit, also through its handler."""
        start, seen = self.units[number], set[Unit]()
        pending = self.successors(start)
        pending += [self._first_of(start.handler)] if start.handler else []
        while pending:
            if (unit := pending.pop()) not in seen:
                seen.add(unit)
                pending += [] if unit.number in points else self.successors(unit)
        return {unit.number for unit in seen if unit.number in points}

    def may_raise_in_handler(self, start: Unit) -> bool:
        """Return whether a `raise` statement can follow a unit before its handlers have ended."""
        pending, seen = [start], set[Unit]()
        while pending:
            if (unit := pending.pop()) not in seen and StackItem.HANDLED in (unit.stack or ()):
                seen.add(unit)
                pending += self.successors(unit)
                pending += self.successors(self._first_of(unit.handler)) if unit.handler else []
        return any(unit.name == "RAISE_VARARGS" for unit in seen)

    def _first_of(self, handler: TryBegin) -> Unit:
        assert isinstance(handler.target, Label)
        return self.units[self._labelled[handler.target]]

    def _find_stacks(self) -> None:
        pending: list[tuple[Unit, Stack]] = [(self.units[0], ())]
        while pending:
            unit, stack = pending.pop()
            if unit.stack is not None:
                continue
            unit.stack = stack
            if handler := unit.handler:
                caught = (StackItem.HIDDEN,) * (1 + handler.push_lasti)
                pending.append((self._first_of(handler), stack[: handler.stack_depth] + caught))
            for way, following in enumerate(self.successors(unit)):
                pending.append((following, _after(unit, stack, bool(unit.target) and not way)))


def _after(unit: Unit, stack: Stack, jumps: bool) -> Stack:
    items = list(stack)
    if unit.name == "SWAP":
        items[-1], items[-unit.argument] = items[-unit.argument], items[-1]
        return tuple(items)
    growth = sum(each.stack_effect(jumps) for each in unit.instrs)
    growth = 1 if unit.name == "RETURN_GENERATOR" else growth  # the value that starts it
    items = (items + [StackItem.OBJECT] * growth)[: len(stack) + growth]
    return (*items[: len(items) - len(unit.leaves)], *unit.leaves)


UNGATED: dict[CodeType, CodeType] = {}  # code with gates is read as the code that it was made from


@per_code
def listing_of(code: CodeType) -> Listing:
    return listing_of(UNGATED[code]) if code in UNGATED else Listing(code)


def _grouped(items: list[Any]) -> Iterator[Unit | Label | TryBegin | TryEnd]:
    at = 0
    while at < len(items):
        if not isinstance(items[at], Instr):
            yield items[at]
            at += 1
            continue
        names = [getattr(item, "name", "") for item in items[at : at + 6]]
        group = items[at : at + _group_length(names)]
        for unit in _units(group):
            for each in unit.instrs:
                each.location = each.location or group[-1].location
            yield unit
        at += len(group)


def _group_length(names: list[str]) -> int:
    match names:
        case ["KW_NAMES", "PRECALL", *_]:
            return 3
        case ["KW_NAMES" | "PRECALL", *_] | ["LOAD_CONST", "CALL_KW", *_]:
            return 2
        case ["END_FOR", "POP_TOP" | "POP_ITER", *_] if VERSION >= (3, 13):
            return 2
        case ["COPY", "LOAD_SPECIAL", "SWAP", "SWAP", "LOAD_SPECIAL", "CALL"]:
            return 6
    return 1


def _units(group: list[Instr]) -> list[Unit]:
    first, last = group[0], group[-1]
    argument: Any = first.arg
    name = argument.name if first.name == "CALL_INTRINSIC_1" else first.name
    if len(group) == 6:
        if getattr(group[1].arg, "name", "") != "EXIT":
            return [unit for each in group for unit in _units([each])]
        exit_method = [*applying(_exit_method), instr("PUSH_NULL")]
        instrs = [first, *exit_method, *group[2:]]
        return [Unit("BEFORE_WITH", None, instrs, (*CALLEE, StackItem.OBJECT))]
    if last.name in ("CALL", "CALL_KW"):
        keywords = argument if name in ("KW_NAMES", "LOAD_CONST") else ()
        return [Unit("CALL", (last.arg, keywords), group, (StackItem.OBJECT,))]
    if "_FAST" in name and name not in ("DELETE_FAST", "LOAD_FAST_AND_CLEAR"):
        actions = [word for word in name.split("_") if word in ("LOAD", "STORE")]
        variables = argument if len(actions) == 2 else [argument]
        return [
            Unit(
                f"{action}_FAST", x, [load_local(x) if action == "LOAD" else instr("STORE_FAST", x)]
            )
            for action, x in zip(actions, variables, strict=True)
        ]
    return _respelt(name, argument) or [_as_it_is(name, argument, group)]


def _respelt(name: str, argument: Any) -> list[Unit]:
    slicing = Unit("BUILD_SLICE", 2, [instr("BUILD_SLICE", 2)])
    match name:
        case "BINARY_SLICE":
            return [slicing, Unit("OPERATE", (operator.getitem, 2), [subscript()])]
        case "STORE_SLICE":
            return [slicing, Unit("STORE_SUBSCR", None, [instr("STORE_SUBSCR")])]
        case "GET_ITER" if VERSION >= (3, 15) and not argument:
            instrs = [*applying(iter), instr("PUSH_NULL")]
            return [Unit(name, None, instrs, (StackItem.OBJECT, StackItem.NULL))]
        case "LOAD_ATTR" | "LOAD_METHOD" if VERSION == (3, 11):
            is_call, attribute, load = name == "LOAD_METHOD", argument, instr("LOAD_ATTR", argument)
            name = "LOAD_ATTR"
        case "LOAD_ATTR" | "LOAD_SUPER_ATTR":
            is_call, attribute = argument[0], argument[-1]
            load = instr(name, (False, *argument[1:]))
        case _:
            return []
    callee = [Unit("AS_CALLEE", None, _as_callee(), CALLEE)] if is_call else []
    return [Unit(name, attribute, [load]), *callee]


def _as_it_is(name: str, argument: Any, instrs: list[Instr]) -> Unit:
    match name:
        case "BINARY_OP":
            function = _BINARY[argument] if argument < len(_BINARY) else operator.getitem
            return Unit("OPERATE", (function, 2), instrs)
        case "LOAD_COMMON_CONSTANT":
            return Unit("LOAD_CONST", _COMMON_CONSTANTS[argument], instrs)
        case "LOAD_SMALL_INT":
            return Unit("LOAD_CONST", argument, instrs)
        case "LOAD_GLOBAL":
            return Unit(name, argument, instrs, CALLEE if argument[0] else ())
        case "CALL_FUNCTION_EX":
            return Unit(name, VERSION >= (3, 14) or bool(argument & 1), instrs, _LEAVES[name])
    if name in _OPERATIONS:
        return Unit("OPERATE", _OPERATIONS[name], instrs)
    name = name.replace("_FORWARD", "").replace("_BACKWARD", "")
    return Unit(name, argument, instrs, _LEAVES.get(name, ()))
