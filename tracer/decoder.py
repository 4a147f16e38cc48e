"""From CPython's bytecode to blocks of our instructions. Nothing else knows the Python version."""

import itertools
import operator
import sys
from collections import defaultdict
from types import CodeType
from typing import Any

from bytecode import Bytecode
from bytecode.instr import FreeVar, Instr, Label, TryBegin, TryEnd

from pijit.tracer.instructions import BRANCHES, EXITS, NULL, Block, Instruction, Op

VERSION = sys.version_info[:2]
IS_SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 13)

Step = tuple[Op] | tuple[Op, Any]

_ARITHMETIC = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()
_BINARY = [getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i") for name in _ARITHMETIC]
_FUNCTION_PARTS = {8: "closure", 4: None, 2: "keyword_defaults", 1: "defaults"}
_CONVERSIONS = {1: str, 2: repr, 3: ascii}

_PUSH_NULL: Step = (Op.LOAD_CONST, NULL)
_NOT: Step = (Op.APPLY, (operator.not_, 1))
_IS_NONE: list[Step] = [(Op.LOAD_CONST, None), (Op.APPLY, (operator.is_, 2))]
_FORMAT: Step = (Op.APPLY, (format, 2))


def _slice(items: list[Any]) -> slice:
    return slice(*items)


_FIXED: dict[str, list[Step]] = {
    "NOP": [],
    "RESUME": [],
    "PRECALL": [],
    "COPY_FREE_VARS": [],
    "TO_BOOL": [(Op.APPLY, (operator.truth, 1))],
    "POP_TOP": [(Op.POP,)],
    "PUSH_NULL": [_PUSH_NULL],
    "END_FOR": [] if VERSION == (3, 12) else [_PUSH_NULL],  # from 3.13 a POP_TOP follows
    "RETURN_GENERATOR": [(Op.LOAD_CONST, None)],
    "RETURN_VALUE": [(Op.RETURN,)],
    "YIELD_VALUE": [(Op.YIELD,)],
    "RAISE_VARARGS": [(Op.RAISE,)],
    "RERAISE": [(Op.RAISE,)],
    "LOAD_ASSERTION_ERROR": [(Op.LOAD_CONST, AssertionError)],
    "UNARY_POSITIVE": [(Op.APPLY, (operator.pos, 1))],
    "INTRINSIC_UNARY_POSITIVE": [(Op.APPLY, (operator.pos, 1))],
    "UNARY_NEGATIVE": [(Op.APPLY, (operator.neg, 1))],
    "UNARY_INVERT": [(Op.APPLY, (operator.invert, 1))],
    "UNARY_NOT": [_NOT],
    "GET_ITER": [(Op.APPLY, (iter, 1))],
    "LIST_TO_TUPLE": [(Op.APPLY, (tuple, 1))],
    "INTRINSIC_LIST_TO_TUPLE": [(Op.APPLY, (tuple, 1))],
    "BINARY_SUBSCR": [(Op.APPLY, (operator.getitem, 2))],
    "BINARY_SLICE": [(Op.BUILD, (_slice, 2)), (Op.APPLY, (operator.getitem, 2))],
    "STORE_SUBSCR": [(Op.STORE_ITEM,)],
    "STORE_SLICE": [(Op.BUILD, (_slice, 2)), (Op.STORE_ITEM,)],
    "DELETE_SUBSCR": [(Op.APPLY, (operator.delitem, 2)), (Op.POP,)],
    "FORMAT_SIMPLE": [(Op.APPLY, (format, 1))],
    "FORMAT_WITH_SPEC": [_FORMAT],
    "STORE_GLOBAL": [(Op.UNSUPPORTED, ("side-effect", "a global variable is assigned"))],
    "STORE_ATTR": [(Op.UNSUPPORTED, ("side-effect", "an attribute is assigned"))],
    "BEFORE_WITH": [(Op.UNSUPPORTED, ("statement", "a `with` block is not captured"))],
}
_WITH_A_VARIABLE = {
    "LOAD_FAST": Op.LOAD_LOCAL,
    "LOAD_FAST_CHECK": Op.LOAD_LOCAL,
    "LOAD_CLOSURE": Op.LOAD_LOCAL,
    "LOAD_FAST_AND_CLEAR": Op.TAKE_LOCAL,
    "STORE_FAST": Op.STORE_LOCAL,
    "MAKE_CELL": Op.MAKE_CELL,
    "LOAD_DEREF": Op.LOAD_CELL,
    "STORE_DEREF": Op.STORE_CELL,
}
_GROWING = {
    "LIST_APPEND": ("append", 1),
    "LIST_EXTEND": ("extend", 1),
    "SET_ADD": ("add", 1),
    "SET_UPDATE": ("update", 1),
    "MAP_ADD": ("__setitem__", 2),
    "DICT_UPDATE": ("update", 1),
    "DICT_MERGE": ("merge", 1),
}


def free_variable(name: str) -> str:
    """Its slot. An inlined comprehension may have a local of the same name."""
    return f"{name} (free)"


def _variable(argument: Any) -> str:
    if isinstance(argument, FreeVar):
        return free_variable(argument.name)
    return argument if isinstance(argument, str) else argument.name


def decode(code: CodeType) -> list[Block]:
    """The code's control-flow graph, in the order of the code. Lines count from its first."""
    labelled: dict[Label, Block] = defaultdict(Block)
    blocks = [block := Block()]
    keywords: tuple[str, ...] = ()
    line = 0

    def begin(new: Block, handler: Block | None) -> Block:
        if not (block.instructions and block.instructions[-1].op in EXITS):
            block.following = new
        new.handler = handler
        blocks.append(new)
        return new

    items = list(Bytecode.from_code(code))
    # From 3.12 a handler of CPython's own lies around all of a generator.
    implicit = {
        label
        for label, first in itertools.pairwise(items)
        if getattr(getattr(first, "arg", None), "name", "") == "INTRINSIC_STOPITERATION_ERROR"
    }
    for item in items:
        if isinstance(item, Label):
            block = begin(labelled[item], block.handler)
        elif isinstance(item, TryBegin):
            assert isinstance(item.target, Label)
            block = begin(Block(), None if item.target in implicit else labelled[item.target])
        elif isinstance(item, TryEnd):
            block = begin(Block(), None)
        elif isinstance(item, Instr):
            line = line if item.lineno is None else item.lineno - code.co_firstlineno
            argument: Any = item.arg
            for op, *rest in _translate(item.name, argument, keywords):
                operand = labelled[argument] if op in BRANCHES else next(iter(rest), None)
                block.instructions.append(Instruction(op, operand, line))
                if op in BRANCHES or op in EXITS or op is Op.YIELD:
                    block = begin(Block(), block.handler)
            if item.name != "PRECALL":
                keywords = argument if item.name == "KW_NAMES" else ()
    return blocks


def _translate(name: str, argument: Any, keywords: tuple[str, ...]) -> list[Step]:
    name = name.replace("_FORWARD", "").replace("_BACKWARD", "")
    if name == "CALL_INTRINSIC_1":
        name = argument.name
    if name in _FIXED:
        return _FIXED[name]
    if name in _WITH_A_VARIABLE:
        return [(_WITH_A_VARIABLE[name], _variable(argument))]
    if name in _GROWING:
        return [(Op.GROW, (*_GROWING[name], argument))]
    steps = _data(name, argument) or _control(name, argument) or _calls(name, argument, keywords)
    if steps or name == "KW_NAMES":
        return steps
    return [(Op.UNSUPPORTED, ("statement", f"the instruction {name} is not captured"))]


def _data(name: str, argument: Any) -> list[Step]:
    match name:
        case "LOAD_CONST":
            return [(Op.LOAD_CONST, argument)]
        case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
            ops = [_WITH_A_VARIABLE[f"{part}_FAST"] for part in name.split("_")[::2]]
            return [(op, _variable(each)) for op, each in zip(ops, argument, strict=True)]
        case "DELETE_FAST":
            variable = _variable(argument)
            return [(Op.LOAD_LOCAL, variable), (Op.POP,), _PUSH_NULL, (Op.STORE_LOCAL, variable)]
        case "LOAD_GLOBAL":
            steps: list[Step] = [(Op.LOAD_GLOBAL, argument[1]), *[_PUSH_NULL] * argument[0]]
            return steps if VERSION >= (3, 13) else steps[::-1]
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_call, attribute = argument if VERSION > (3, 11) else (name != "LOAD_ATTR", argument)
            return [(Op.LOAD_ATTRIBUTE, attribute), *[_PUSH_NULL] * is_call]
        case "IMPORT_NAME":
            return [(Op.IMPORT, argument)]
        case "IMPORT_FROM":
            return [(Op.COPY, 1), (Op.LOAD_ATTRIBUTE, argument)]
        case "COPY" | "SWAP":
            return [(Op[name], argument)]
        case "BINARY_OP":
            return [(Op.APPLY, (_BINARY[argument], 2))]
        case "COMPARE_OP":
            relation, _, cast = argument.name.lower().partition("_")
            return [(Op.APPLY, (getattr(operator, relation), 2)), *_FIXED["TO_BOOL"] * bool(cast)]
        case "IS_OP":
            return [(Op.APPLY, (operator.is_, 2)), *[_NOT] * argument]
        case "CONTAINS_OP":
            return [(Op.SWAP, 2), (Op.APPLY, (operator.contains, 2)), *[_NOT] * argument]
        case "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_SLICE":
            makers = {"BUILD_TUPLE": tuple, "BUILD_LIST": list, "BUILD_SLICE": _slice}
            return [(Op.BUILD, (makers[name], argument))]
        case "BUILD_SET":
            return [(Op.BUILD, (list, argument)), (Op.APPLY, (set, 1))]
        case "BUILD_STRING":
            return [(Op.BUILD, ("".join, argument))]
        case "BUILD_MAP":
            return [(Op.BUILD, (_alternating_pairs, 2 * argument)), (Op.APPLY, (dict, 1))]
        case "BUILD_CONST_KEY_MAP":
            return [(Op.BUILD, (_keys_last, argument + 1))]
        case "UNPACK_SEQUENCE":
            return [(Op.UNPACK, (argument, None))]
        case "UNPACK_EX":
            return [(Op.UNPACK, (argument & 0xFF, argument >> 8))]
        case "CONVERT_VALUE":
            return [(Op.APPLY, (_CONVERSIONS[argument], 1))]
        case "FORMAT_VALUE":
            spec: list[Step] = [] if argument & 4 else [(Op.LOAD_CONST, "")]
            if convert := _CONVERSIONS.get(argument & 3):
                spec += [(Op.SWAP, 2), (Op.APPLY, (convert, 1)), (Op.SWAP, 2)]
            return [*spec, _FORMAT]
    return []


def _alternating_pairs(items: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(items[::2], items[1::2], strict=True))


def _keys_last(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(items[-1], items[:-1], strict=True))


def _control(name: str, argument: Any) -> list[Step]:
    match name:
        case "JUMP" | "JUMP_NO_INTERRUPT":
            return [(Op.JUMP,)]
        case "POP_JUMP_IF_TRUE":
            return [(Op.JUMP_IF,)]
        case "POP_JUMP_IF_FALSE":
            return [(Op.JUMP_UNLESS,)]
        case "POP_JUMP_IF_NONE":
            return [*_IS_NONE, (Op.JUMP_IF,)]
        case "POP_JUMP_IF_NOT_NONE":
            return [*_IS_NONE, (Op.JUMP_UNLESS,)]
        case "JUMP_IF_TRUE_OR_POP":
            return [(Op.COPY, 1), (Op.JUMP_IF,), (Op.POP,)]
        case "JUMP_IF_FALSE_OR_POP":
            return [(Op.COPY, 1), (Op.JUMP_UNLESS,), (Op.POP,)]
        case "FOR_ITER":
            return [(Op.NEXT,)]
        case "RETURN_CONST":
            return [(Op.LOAD_CONST, argument), (Op.RETURN,)]
    return []


def _calls(name: str, argument: Any, keywords: tuple[str, ...]) -> list[Step]:
    match name:
        case "CALL":
            return [(Op.CALL, (argument, keywords))]
        case "CALL_KW":
            return [(Op.CALL, (argument, None))]
        case "CALL_FUNCTION_EX":
            return [(Op.CALL_UNPACKED, bool(argument & 1))]
        case "MAKE_FUNCTION":
            flags = argument if VERSION < (3, 13) else 0
            parts = [part for flag, part in _FUNCTION_PARTS.items() if flags & flag]
            return [(Op.MAKE_FUNCTION,), *((Op.SET_FUNCTION_PART, part) for part in parts)]
        case "SET_FUNCTION_ATTRIBUTE":
            return [(Op.SET_FUNCTION_PART, _FUNCTION_PARTS[argument])]
    return []
