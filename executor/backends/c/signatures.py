"""Decides how the operands of a graph's function reach its C function, and spells its calls.

A function may change the variables of a stack or of a buffer that it grows, so it hands them back.
What all levels of a recursion have in common lies in one struct, under macros with the usual names.
"""

from pijit.executor.backends.c.spelling import c_size, c_type
from pijit.executor.backends.c.statements import Speller, indent
from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import Buffer, Invoke, Kernel, Reserve, Role, Strided, statements


class Signature:
    def __init__(self, c: Speller, kernel: Kernel, name: str) -> None:
        self._c, self._kernel, self._name = c, kernel, name
        self._changed = _changed_by(kernel)
        again = [x for x in of_kind(Invoke, statements(kernel.body)) if x.function is kernel]
        passed = (pair for each in again for pair in _pairs(each))
        varying = {own for own, x in passed if x.first.buffer is not own or x.first.offset != 0}
        self._shared = [x for x in kernel.inputs if kernel.is_recursive and x not in varying]
        self._own = [x for x in kernel.inputs if x not in self._shared]

    def _variables(self, buffer: Buffer, name: str | None = None) -> dict[str, str]:
        """Return the C variables for one of the function's buffers, with their types."""
        name, pointer = name or self._c.name(buffer), f"{c_type(buffer.dtype)} *"
        if buffer.role is Role.STACK:
            return {name: "pj_stack"}
        return {name: pointer} | ({f"{name}_bytes": "int64_t"} if buffer in self._changed else {})

    def _fields(self) -> dict[str, str]:
        fields = {k: v for buffer in self._shared for k, v in self._variables(buffer).items()}
        sizes = self._kernel.symbols if self._kernel.is_recursive else ()
        return fields | {symbol.name: "int64_t" for symbol in sizes}

    def _copied(self) -> dict[str, str]:
        changed = (buffer for buffer in self._own if buffer in self._changed)
        return {k: v for buffer in changed for k, v in self._variables(buffer).items()}

    def preamble(self) -> list[str]:
        if not self._kernel.is_recursive:
            return []
        fields = " ".join(f"{kind} {name}_;" for name, kind in self._fields().items())
        macros = (f"#define {name} (shared->{name}_)" for name in self._fields())
        return [f"struct {self._name}_shared {{ pj_recursion recursion; {fields} }};", *macros]

    def postscript(self) -> list[str]:
        return [f"#undef {name}" for name in self._fields()]

    def head(self) -> str:
        parameters = ["const pj_runtime *rt"]
        parameters += [f"struct {self._name}_shared *shared"] * self._kernel.is_recursive
        for buffer in self._own:
            form = "{} *{}_at" if buffer in self._changed else "{}restrict {}"
            parameters += [form.format(kind, x) for x, kind in self._variables(buffer).items()]
        sizes = () if self._kernel.is_recursive else self._kernel.symbols
        parameters += [f"int64_t {symbol.name}" for symbol in sizes]
        return f"{self._name}({', '.join(parameters)})"

    def opening(self) -> list[str]:
        return [f"{kind} {name} = *{name}_at;" for name, kind in self._copied().items()]

    def parting(self) -> list[str]:
        return [f"*{name}_at = {name};" for name in self._copied()]

    def call(self, invoke: Invoke, is_from_within: bool) -> list[str]:
        given = {own: self._given(own, array) for own, array in _pairs(invoke)}
        own = ["&" * (x in self._changed) + part for x in self._own for part in given[x]]
        sizes = [*map(c_size, invoke.sizes)]
        if not self._kernel.is_recursive or is_from_within:
            arguments = ["shared", *own] if is_from_within else [*own, *sizes]
            return [f"PJ_TRY({self._name}({', '.join(['rt', *arguments])}));"]
        first = ["PJ_FIRST_CALL", *(part for x in self._shared for part in given[x]), *sizes]
        lines = [f"struct {self._name}_shared first = {{{', '.join(first)}}};"]
        lines += [f"status = {self._name}({', '.join(['rt', '&first', *own])});"]
        for buffer in (each for each in self._shared if each in self._changed):
            pairs = zip(given[buffer], self._variables(buffer), strict=True)
            lines += [f"{outer} = first.{inner}_;" for outer, inner in pairs]
        return ["{", *indent([*lines, "PJ_TRY(status);"]), "}"]

    def _given(self, own: Buffer, array: Strided) -> list[str]:
        if own in self._changed:
            return [*self._variables(own, self._c.name(array.first.buffer))]
        return [f"(void *)&{self._c.element(array.first, [])}"]


def _pairs(invoke: Invoke) -> list[tuple[Buffer, Strided]]:
    return [*zip(invoke.function.inputs, invoke.operands + invoke.results, strict=True)]


def _changed_by(kernel: Kernel) -> set[Buffer]:
    """Return the stacks that a function uses, and the buffers that it or its callees may grow."""
    inner = list(statements(kernel.body))
    found = {buffer for buffer in kernel.inputs if buffer.role is Role.STACK}
    found |= {each.buffer for each in of_kind(Reserve, inner)}
    for invoke in (each for each in of_kind(Invoke, inner) if each.function is not kernel):
        changed = _changed_by(invoke.function)
        found |= {array.first.buffer for own, array in _pairs(invoke) if own in changed}
    return found
