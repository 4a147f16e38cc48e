"""These functions find the source and the bytecode of what a trace went through."""

import dis
import linecache
from collections.abc import Iterable, Iterator
from types import CodeType

from pijit._runtime.dispatch import Dispatcher
from pijit._support.libraries import library_of
from pijit._wrapper import code_of
from pijit.dump.records import Bytecode, Excerpt, Instruction
from pijit.ir.text_form import Place


def traced_code(
    function: object, dispatcher: Dispatcher, places: Iterable[Place]
) -> list[CodeType]:
    """Return the code objects of the user's traced functions, and of libraries' in `places`."""
    planned = [plan.code for plan in list(dispatcher.plans.values())]
    guarded = [x for each in list(dispatcher.variants) for x in each.guards.namespace.objects()]
    known = [code_of(function), *planned, *guarded]
    outermost = [code for code in known if isinstance(code, CodeType)]
    named = {(file, name) for file, _, name in places}
    home = dispatcher.home
    found = {
        (code.co_filename, code.co_firstlineno, code.co_name, _last_line(code)): code
        for outer in outermost
        for code in _with_inner(outer)
        if library_of(code.co_filename) is None or (code.co_filename, code.co_name) in named
        if library_of(code.co_filename) != "pijit"
    }
    return [found[key] for key in sorted(found, key=lambda key: (key[:3] != (home or ())[:3], key))]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _last_line(code: CodeType) -> int:
    return max(end or 0 for _, end, _, _ in code.co_positions())


def excerpts(codes: list[CodeType]) -> list[Excerpt]:
    """Return the source of each function, except of those that lie inside another."""
    found: dict[int, Excerpt] = {}  # by id, because equal code may come from two files
    shown: set[tuple[str, int]] = set()
    for code in sorted(codes, key=lambda code: (code.co_firstlineno, code.co_qualname.count("."))):
        file, first, name = code.co_filename, code.co_firstlineno, code.co_name
        lines = [line.rstrip() for line in linecache.getlines(file)[first - 1 : _last_line(code)]]
        numbered = {(file, first + number) for number in range(len(lines))}
        if not numbered <= shown:
            shown |= numbered
            found[id(code)] = Excerpt(file=file, function=name, first_line=first, lines=lines)
    return [found[id(code)] for code in codes if id(code) in found]


def bytecode(code: CodeType) -> Bytecode:
    instructions = [
        Instruction(
            line=each.positions.lineno if each.positions else None,
            offset=each.offset,
            name=each.opname,
            argument=_argument(each),
        )
        for each in dis.get_instructions(code)
    ]
    return Bytecode(file=code.co_filename, function=code.co_name, instructions=instructions)


def _argument(instruction: dis.Instruction) -> str:
    if isinstance(instruction.argval, CodeType):  # its `repr` holds an address
        return f"<code of {instruction.argval.co_qualname}>"
    return instruction.argrepr or ("" if instruction.arg is None else str(instruction.arg))
