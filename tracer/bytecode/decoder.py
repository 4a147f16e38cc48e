"""The decoder turns a listing's units into blocks of the tracer's own instructions."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType
from typing import Any

from bytecode.instr import CellVar, FreeVar, Label, TryBegin, TryEnd

from pijit.tracer.bytecode.cpython import VERSION
from pijit.tracer.bytecode.instructions import BRANCHES, EXITS, NULL, Block, Instruction, Op
from pijit.tracer.bytecode.listing import CALLEE, StackItem, Unit, listing_of

Step = tuple[Op] | tuple[Op, object]

_FUNCTION_PARTS = {
    16: "__annotate__",
    8: "closure",
    4: "__annotations__",
    2: "keyword_defaults",
    1: "defaults",
}
_CONVERSIONS = {1: str, 2: repr, 3: ascii}
_PUSH_NULL: Step = (Op.LOAD_CONST, NULL)
_AS_CALLEE: list[Step] = [_PUSH_NULL, *[(Op.SWAP, 2)] * (CALLEE[0] is StackItem.NULL)]
_NOT: Step = (Op.APPLY, (operator.not_, 1))
_IS_NONE: list[Step] = [(Op.LOAD_CONST, None), (Op.APPLY, (operator.is_, 2))]
_FORMAT: Step = (Op.APPLY, (format, 2))


def _slice(items: list[object]) -> slice:
    return slice(*items)


_FIXED: dict[str, list[Step]] = {
    **{name: [] for name in ("NOP", "NOT_TAKEN", "COPY_FREE_VARS", "END_FOR", "END_SEND")},
    "TO_BOOL": [(Op.APPLY, (operator.truth, 1))],
    "POP_TOP": [(Op.POP,)],
    "POP_ITER": [(Op.POP,)] * (1 + (VERSION >= (3, 15))),
    "PUSH_NULL": [_PUSH_NULL],
    "AS_CALLEE": _AS_CALLEE,
    "RETURN_GENERATOR": [(Op.LOAD_CONST, None)],
    "RETURN_VALUE": [(Op.RETURN,)],
    "YIELD_VALUE": [(Op.YIELD,)],
    "RERAISE": [(Op.RERAISE,)],
    "PUSH_EXC_INFO": [(Op.BEGIN_HANDLING,)],
    "POP_EXCEPT": [(Op.END_HANDLING,)],
    "CHECK_EXC_MATCH": [(Op.MATCH_EXCEPTION,)],
    "WITH_EXCEPT_START": [(Op.EXIT_WITH_ERROR, 4 + (VERSION >= (3, 14)))],
    "LOAD_ASSERTION_ERROR": [(Op.LOAD_CONST, AssertionError)],
    "UNARY_NOT": [_NOT],
    "GET_ITER": [(Op.APPLY, (iter, 1)), *[_PUSH_NULL] * (VERSION >= (3, 15))],
    "GET_YIELD_FROM_ITER": [(Op.APPLY, (iter, 1))],
    "GET_LEN": [(Op.COPY, 1), (Op.APPLY, (len, 1))],
    "LIST_TO_TUPLE": [(Op.APPLY, (tuple, 1))],
    "INTRINSIC_LIST_TO_TUPLE": [(Op.APPLY, (tuple, 1))],
    "STORE_SUBSCR": [(Op.STORE, operator.setitem)],
    "DELETE_SUBSCR": [(Op.APPLY, (operator.delitem, 2)), (Op.POP,)],
    "FORMAT_SIMPLE": [(Op.APPLY, (format, 1))],
    "FORMAT_WITH_SPEC": [_FORMAT],
    "BEFORE_WITH": [(Op.ENTER,), *[_PUSH_NULL, (Op.SWAP, 2)] * (VERSION >= (3, 14))],
    "MATCH_SEQUENCE": [(Op.COPY, 1), (Op.POLYFILL, ("matches_sequence", 1))],
    "MATCH_MAPPING": [(Op.COPY, 1), (Op.POLYFILL, ("matches_mapping", 1))],
    "MATCH_KEYS": [(Op.COPY, 2), (Op.COPY, 2), (Op.POLYFILL, ("matched_values", 2))],
}
_WITH_A_VARIABLE = {
    "LOAD_FAST": Op.LOAD_LOCAL,
    "LOAD_CLOSURE": Op.LOAD_LOCAL,
    "LOAD_FAST_AND_CLEAR": Op.TAKE_LOCAL,
    "STORE_FAST": Op.STORE_LOCAL,
    "MAKE_CELL": Op.MAKE_CELL,
    "LOAD_DEREF": Op.LOAD_CELL,
    "STORE_DEREF": Op.STORE_CELL,
    "STORE_GLOBAL": Op.STORE_GLOBAL,
    "LOAD_ATTR": Op.LOAD_ATTRIBUTE,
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
    """Return a free variable's key, which no local of an inlined comprehension shares."""
    return f"{name} (free)"


def _variable(argument: str | CellVar | FreeVar) -> str:
    if isinstance(argument, FreeVar):
        return free_variable(argument.name)
    return argument if isinstance(argument, str) else argument.name


def decode(code: CodeType) -> list[Block]:
    """Return the code's blocks in their order. Lines count from the code's first."""
    labelled: dict[Label, Block] = defaultdict(Block)
    blocks = [block := Block()]
    line, latest = 0, block  # the latest block with a label

    def begin(new: Block, handler: Block | None) -> Block:
        if not (block.instructions and block.instructions[-1].op in EXITS):
            block.following = new
        new.handler = handler
        blocks.append(new)
        return new

    items = listing_of(code).items
    # From 3.12 CPython has handlers of its own around a generator, and around a `yield from`.
    own = {
        label: _names_after(items, n)[:1] for n, label in enumerate(items) if type(label) is Label
    }
    delegations: dict[Label, Block] = {}  # by where each `yield from` ends, the block that ends it
    outer: Block | None = None  # the handler of the latest instruction
    for position, item in enumerate(items):
        if isinstance(item, Label):
            if item in delegations:
                block = begin(delegations[item], outer)
                block.instructions.append(_delegated(_names_after(items, position), line))
            latest = block = begin(labelled[item], block.handler)
        elif isinstance(item, TryBegin):
            assert isinstance(item.target, Label) and isinstance(item.stack_depth, int)
            handler = labelled[item.target]
            handler.depth, handler.takes_offset = item.stack_depth, item.push_lasti
            if own[item.target] == ["CLEANUP_THROW"]:
                block = begin(Block(), outer)
            else:
                is_implicit = own[item.target] == ["INTRINSIC_STOPITERATION_ERROR"]
                block = begin(Block(), None if is_implicit else handler)
        elif isinstance(item, TryEnd):
            block = begin(Block(), None)
        else:
            number, outer = item.instrs[-1].lineno, block.handler
            line = line if number is None else number - code.co_firstlineno
            for step, (op, *rest) in enumerate(_translate(item.name, item.argument)):
                operand = labelled[item.argument] if op in BRANCHES else next(iter(rest), None)
                if item.name == "SEND":
                    operand = delegations[item.argument] = Block()
                operand = latest if op is Op.BEGIN_HANDLING else operand
                block.instructions.append(Instruction(op, operand, line, item.number, not step))
                if op in BRANCHES or op in EXITS or op is Op.YIELD:
                    block = begin(Block(), block.handler)
    return blocks


def _names_after(items: Sequence[object], position: int) -> list[str]:
    nearby = items[position + 1 : position + 8]
    return [each.name for each in nearby if isinstance(each, Unit) and each.name != "END_SEND"]


def _delegated(following: list[str], line: int) -> Instruction:
    """Return what gives the result of a `yield from`, which is otherwise decoded as a loop."""
    if following[:1] == ["POP_TOP"]:
        return Instruction(Op.LOAD_CONST, None, line)
    return Instruction(Op.UNSUPPORTED, "the result of a `yield from` is used", line)


def _translate(name: str, argument: Any) -> list[Step]:
    if name == "RESUME":  # after a `yield from`, nothing else pops what was sent
        return [(Op.POP,)] * (argument & 3 == 2)
    if name in _FIXED:
        return _FIXED[name]
    if name in _WITH_A_VARIABLE:
        return [(_WITH_A_VARIABLE[name], _variable(argument))]
    if name in _GROWING:
        return [(Op.GROW, (*_GROWING[name], argument))]
    steps = _data(name, argument) or _control(name, argument) or _calls(name, argument)
    return steps or [(Op.UNSUPPORTED, f"the instruction {name} is not captured")]


def _data(name: str, argument: Any) -> list[Step]:
    match name:
        case "LOAD_CONST":
            return [(Op.LOAD_CONST, argument)]
        case "DELETE_FAST":
            return [(Op.DELETE_LOCAL, _variable(argument))]
        case "LOAD_GLOBAL":
            return [(Op.LOAD_GLOBAL, argument[1]), *_AS_CALLEE * argument[0]]
        case "LOAD_SUPER_ATTR":
            return [(Op.SUPER,), (Op.LOAD_ATTRIBUTE, argument)]
        case "STORE_ATTR":
            return [(Op.LOAD_CONST, argument), (Op.STORE, setattr)]
        case "IMPORT_NAME":
            return [(Op.IMPORT, argument if isinstance(argument, str) else argument[-1])]
        case "IMPORT_FROM":
            return [(Op.COPY, 1), (Op.LOAD_ATTRIBUTE, argument)]
        case "COPY" | "SWAP":
            return [(Op[name], argument)]
        case "OPERATE":
            return [(Op.APPLY, argument)]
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
            return [(Op.BUILD, (tuple, argument)), (Op.APPLY, ("".join, 1))]
        case "BUILD_MAP":
            return [(Op.BUILD, (_alternating_pairs, 2 * argument)), (Op.APPLY, (dict, 1))]
        case "BUILD_CONST_KEY_MAP":
            return [(Op.BUILD, (_keys_last, argument + 1))]
        case "UNPACK_SEQUENCE":
            return [(Op.UNPACK, (argument, None))]
        case "UNPACK_EX":
            return [(Op.UNPACK, (argument & 0xFF, argument >> 8))]
        case "MATCH_CLASS":
            return [(Op.LOAD_CONST, argument), (Op.POLYFILL, ("matched_attributes", 4))]
        case "CONVERT_VALUE":
            return [(Op.APPLY, (_CONVERSIONS[argument], 1))]
        case "FORMAT_VALUE":
            spec: list[Step] = [] if argument & 4 else [(Op.LOAD_CONST, "")]
            if convert := _CONVERSIONS.get(argument & 3):
                spec += [(Op.SWAP, 2), (Op.APPLY, (convert, 1)), (Op.SWAP, 2)]
            return [*spec, _FORMAT]
    return []


def _alternating_pairs(items: list[object]) -> list[tuple[object, object]]:
    return list(zip(items[::2], items[1::2], strict=True))


def _keys_last(items: list[Any]) -> dict[object, object]:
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
        case "FOR_ITER" | "SEND":
            return [(Op.NEXT,)]
        case "RAISE_VARARGS":
            return [(Op.RAISE, argument)]
        case "RETURN_CONST":
            return [(Op.LOAD_CONST, argument), (Op.RETURN,)]
    return []


def _calls(name: str, argument: Any) -> list[Step]:
    match name:
        case "CALL":
            return [(Op.CALL, argument)]
        case "CALL_FUNCTION_EX":
            return [(Op.CALL_UNPACKED, argument)]
        case "MAKE_FUNCTION":
            flags = argument if VERSION < (3, 13) else 0
            parts = [part for flag, part in _FUNCTION_PARTS.items() if flags & flag]
            return [(Op.MAKE_FUNCTION,), *((Op.SET_FUNCTION_PART, part) for part in parts)]
        case "SET_FUNCTION_ATTRIBUTE":
            return [(Op.SET_FUNCTION_PART, _FUNCTION_PARTS[argument])]
    return []
