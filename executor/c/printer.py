"""Prints a kernel as C. Every decision about loops was made before; this only spells it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pijit.executor.c.places import Places, is_exit
from pijit.executor.c.spelling import (
    as_double,
    c_form,
    c_literal,
    c_reduction,
    c_size,
    c_type,
    c_variable_type,
)
from pijit.executor.nests.dependence import accesses, is_written, loops_in
from pijit.executor.nests.ir import (
    UNDISTURBED,
    Apply,
    Bind,
    Buffer,
    Call,
    Check,
    Choice,
    Control,
    Element,
    Expression,
    Index,
    Kernel,
    Literal,
    Loop,
    Mode,
    Move,
    Product,
    Repeat,
    Reserve,
    Role,
    Statement,
    Store,
    Strided,
    addresses,
    apply,
    estimate,
    expressions,
    parts,
    statements,
    work,
)
from pijit.ir.sizes import Symbol, larger, substitute, symbols_in
from pijit.ir.types import short_name

LARGEST_ON_STACK = 8192  # bytes, for a buffer private to a loop
LARGEST_IN_FRAME = 1024  # bytes, for one that lives across loops
LARGEST_INLINED = 200  # work
POLL_WORK, MOST_TRIPS_UNPOLLED = 10_000_000, 1 << 14  # between looks at Ctrl-C
UNKNOWN_SIZE = 100_000  # stands for sizes that depend on the data, in the estimate of work


def print_kernel(kernel: Kernel) -> str:
    return "\n".join(_Printer(kernel).module()) + "\n"


def _indent(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def _fits(buffer: Buffer, limit: int) -> bool:
    return isinstance(buffer.size, int) and buffer.size * buffer.dtype.itemsize <= limit


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._names = {buffer: f"in{number}" for number, buffer in enumerate(kernel.inputs)}
        self._names |= {buffer: f"out{number}" for number, buffer in enumerate(kernel.outputs)}
        self._numbers, self._nests = itertools.count(), itertools.count()
        self._functions: list[str] = []
        self._places = Places()
        self._held: dict[Buffer, None] = {}  # all that an early exit must release

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            prefix = "r" if buffer.role is Role.REGISTER else "b"
            self._names[buffer] = f"{prefix}{len(self._names)}"
        return self._names[buffer]

    def module(self) -> Iterator[str]:
        run = list(self._run())
        yield '#include "kernel.h"'
        yield ""
        for buffer, name in self._names.items():
            if buffer.role is Role.CONSTANT:
                values = ", ".join(c_literal(value, buffer.dtype) for value in buffer.data) or "0"
                yield f"static const {c_type(buffer.dtype)} {name}[] = {{{values}}};"
        yield from self._functions
        yield "double pj_match(const pj_array *in) {"
        yield from _indent(self._match())
        yield "}"
        yield ""
        yield "int pj_run(const pj_runtime *rt, const pj_array *in, void **out, int64_t *shapes) {"
        yield from _indent(run)
        yield "}"
        yield self._places.table()

    def _entry_sizes(self) -> Iterator[str]:
        for symbol, (number, axis) in self._kernel.graph.input_symbols().items():
            found = (
                f"*(int64_t *)in[{number}].data" if axis is None else f"in[{number}].shape[{axis}]"
            )
            yield f"int64_t {symbol.name} = {found};"

    def _match(self) -> Iterator[str]:
        graph = self._kernel.graph
        known = graph.input_symbols().keys()
        yield from self._entry_sizes()
        for assumption in graph.assumptions:
            yield f"if (!({assumption.render('pj_')})) return -1;"
        for number, value in enumerate(graph.inputs):
            expected = {f"in[{number}].shape[{axis}]": dim for axis, dim in enumerate(value.shape)}
            if value.type.equals is not None:
                expected[f"*(int64_t *)in[{number}].data"] = value.type.equals
            for actual, dim in expected.items():
                if symbols_in(dim) <= known:
                    yield f"if ({actual} != {c_size(dim)}) return -1;"
        total = self._kernel.work
        total = substitute(total, dict.fromkeys(symbols_in(total) - known, UNKNOWN_SIZE))
        yield f"return __builtin_fabs({as_double(total)});"

    def _run(self) -> Iterator[str]:
        kernel = self._kernel
        yield "int status = PJ_NO_MEMORY;"
        yield from self._entry_sizes()
        for symbol, (number, axis) in kernel.strides.items():
            itemsize = kernel.inputs[number].dtype.itemsize
            yield f"int64_t {symbol.name} = in[{number}].strides[{axis}] / {itemsize};"
        everything = list(statements(kernel.body))
        bound = {s.symbol for s in everything if isinstance(s, Bind)}
        for symbol in sorted(bound - kernel.graph.input_symbols().keys(), key=repr):
            yield f"int64_t {symbol.name};"
        for number, buffer in enumerate(kernel.inputs):
            yield f"{c_type(buffer.dtype)} *in{number} = in[{number}].data;"
        yield from ["uint32_t ticks = 0;"] * any(isinstance(s, Repeat) for s in everything)
        lines = list(self._block(kernel.body, set(), kernel.outputs))
        for buffer in self._held:
            is_stack, name = buffer.role is Role.STACK, self._name(buffer)
            yield (
                f"pj_stack {name} = {{0}};" if is_stack else f"{c_type(buffer.dtype)} *{name} = 0;"
            )
            yield from [f"int64_t {name}_bytes = 0;"] * (buffer.role is Role.GROWING)
        yield from lines
        yield from (f"out[{number}] = out{number};" for number in range(len(kernel.outputs)))
        dims = [dim for value in kernel.graph.outputs for dim in value.shape]
        yield from (f"shapes[{number}] = {c_size(dim)};" for number, dim in enumerate(dims))
        yield "return 0;"
        yield "exit:"
        yield from map(self._release, self._held)
        yield "return status;"

    def _block(
        self, body: list[Statement], outer: set[Buffer], results: Sequence[Buffer] = ()
    ) -> Iterator[str]:
        """Whole nests, with each buffer held from its first use to its last."""
        used = [*map(_shared_buffers, body), list(results)]
        counts = Counter(buffer for buffers in used for buffer in buffers)
        last_use = {buffer: step for step, buffers in enumerate(used) for buffer in buffers}
        own = {
            buffer: None
            for buffer, step in last_use.items()
            if buffer not in outer and buffer.role not in (Role.INPUT, Role.CONSTANT)
            if counts[buffer] > 1
            or step == len(body)
            or not _is_within_one_body(buffer, body[step])
        }
        in_frame = {b for b in own if b.role is Role.SCRATCH and _fits(b, LARGEST_IN_FRAME)}
        pooled = {b for b in own if b not in in_frame and b.role is not Role.PIECE}
        yield from (self._array(buffer) for buffer in own if buffer in in_frame)
        yield from (f"{c_type(b.dtype)} *{self._name(b)};" for b in own if b.role is Role.PIECE)
        for step, buffers in enumerate(used):
            for buffer in buffers:
                if buffer in pooled and buffer not in self._held:
                    self._held[buffer] = None
                    if buffer.role not in (Role.STACK, Role.GROWING):
                        allocated = f"{self._name(buffer)} = {self._allocation(buffer)}"
                        yield f"if (!({allocated})) goto exit;"
            if step < len(body):
                yield from self._placed(body[step], outer | own.keys())
                yield from (
                    self._release(b) for b in buffers if b in pooled and last_use[b] == step
                )

    def _release(self, buffer: Buffer) -> str:
        name = self._name(buffer)
        return f"pj_clear(rt, &{name});" if buffer.role is Role.STACK else f"PJ_RELEASE({name});"

    def _control(self, statement: Control, outer: set[Buffer]) -> list[str]:
        lines: list[str] = []
        value = self._value(statement.value, lines)
        first, *others = (list(_indent(self._block(body, outer))) for body in statement.bodies)
        if isinstance(statement, Choice):
            return [*lines, f"if ({value}) {{", *first, "} else {", *others[0], "}"]
        index, inner = statement.index.name, work(statement.bodies[0])
        interval = POLL_WORK // (estimate(inner) + 1)
        mask = min(1 << interval.bit_length(), MOST_TRIPS_UNPOLLED) - 1
        return [
            *lines,
            f"int64_t {index} = 0;",
            f"while ({index} < {value}) {{",
            f"    _Bool {UNDISTURBED.name} = PJ_IS_UNDISTURBED({mask});",
            *[f"    if (!{UNDISTURBED.name}) {{ status = PJ_RAISED; goto exit; }}"]
            * (not statement.pauses),
            *first,
            f"    {index}++;",
            f"    if (!{self._element(statement.go_on, lines)}) break;",
            "}",
            f"{self._element(statement.trips, lines)} = {index};",
        ]

    def _array(self, buffer: Buffer) -> str:
        if buffer.role is Role.REGISTER:
            return f"{c_variable_type(buffer.dtype)} {self._name(buffer)};"
        return f"{c_type(buffer.dtype)} {self._name(buffer)}[{larger(buffer.size, 1)}] PJ_ALIGNED;"

    def _allocation(self, buffer: Buffer) -> str:
        return f"rt->allocate({as_double(buffer.size * buffer.dtype.itemsize)})"

    def _placed(self, statement: Statement, outer: set[Buffer]) -> Iterator[str]:
        """With marks for the profiler around it, if it is long enough to be timed."""
        if _is_timed(statement):
            with self._places.entered() as (enter, leave):
                self._places.charge(statement)
                yield from [enter, *self._top_level(statement, outer), leave]
        else:
            self._places.charge(statement)
            yield from self._top_level(statement, outer)

    def _top_level(self, statement: Statement, outer: set[Buffer]) -> Iterator[str]:
        if isinstance(statement, Loop) and not _is_tiny(statement):
            yield from self._call_nest(statement)
            return
        is_control = isinstance(statement, Control)
        lines = (
            self._control(statement, outer)
            if isinstance(statement, Control)
            else self._statement(statement)
        )
        yield from ["{", *_indent(lines), "}"] if is_control else lines

    def _call_nest(self, statement: Loop) -> Iterator[str]:
        name = f"nest{next(self._nests)}"
        parameters = self._parameters(statement)
        declared, passed = ", ".join(parameters.values()), ", ".join(parameters)
        self._functions += _origin(statement)
        if statement.mode is not Mode.THREADS:
            self._define_nest(f"{name}({declared})", statement)
            yield f"if ({name}({passed})) goto exit;"
            return
        chunk = statement.variable.name
        self._define_nest(f"{name}(int64_t {chunk}, {declared})", statement)
        fields = " ".join(f"{declaration};" for declaration in parameters.values())
        self._functions += [
            f"struct {name}_arguments {{ {fields} }};",
            f"static int {name}_task(const void *arguments, int64_t chunk) {{",
            f"    const struct {name}_arguments *a = arguments;",
            f"    return {name}(chunk, {', '.join(f'a->{each}' for each in parameters)});",
            "}",
            "",
        ]
        arguments = f"&(struct {name}_arguments){{{passed}}}"
        yield f"if (rt->parallel({name}_task, {arguments}, {c_size(statement.extent)})) goto exit;"

    def _parameters(self, nest: Loop) -> dict[str, str]:
        parameters, touched = {"rt": "const pj_runtime *rt"}, accesses([nest])
        for buffer in _shared_buffers(nest):
            const = "" if is_written(touched[buffer]) else "const "
            name = self._name(buffer)
            parameters[name] = f"{const}{c_type(buffer.dtype)} *restrict {name}"
        for symbol in sorted(_free_symbols(nest)):
            parameters[symbol.name] = f"int64_t {symbol.name}"
        return parameters

    def _define_nest(self, signature: str, nest: Loop) -> None:
        private = (buffer for loop in loops_in([nest]) for buffer in loop.private)
        pooled = {self._name(b): b for b in private if not _fits(b, LARGEST_ON_STACK)}
        lines = [
            f"{c_type(b.dtype)} *restrict {n} = {self._allocation(b)};" for n, b in pooled.items()
        ]
        if pooled:
            lines += [
                f"int failed = {' || '.join(f'!{name}' for name in pooled)};",
                "if (!failed) {",
            ]
            lines += [*_indent(self._body(nest)), "}"]
            lines += [*(f"PJ_RELEASE({name});" for name in pooled), "return failed;"]
        else:
            lines += [*self._body(nest), "return 0;"]
        self._functions += [f"PJ_NEST {signature} {{", *_indent(lines), "}", ""]

    def _body(self, loop: Loop) -> Iterator[str]:
        yield from (self._array(b) for b in loop.private if _fits(b, LARGEST_ON_STACK))
        for statement in loop.body:
            yield from self._statement(statement)

    def _statement(self, statement: Statement) -> list[str]:
        lines: list[str] = []
        match statement:
            case Loop():
                lines += self._loop(statement)
            case Store(target, value, combine):
                value = apply(combine, target, value) if combine else value
                text = self._value(value, lines)
                lines.append(f"{self._element(target, lines)} = {text};")
            case Product(result, left):
                sizes = map(c_size, (result.rows, result.columns, left.columns))
                matrices = (
                    f"(pj_matrix){{(void *)&{self._element(m.first, lines)}, "
                    f"{c_size(m.row_stride)}, {c_size(m.column_stride)}}}"
                    for m in statement.matrices
                )
                lines.append(
                    f"rt->product({result.first.dtype.itemsize}, {', '.join([*sizes, *matrices])});"
                )
            case Call():
                lines += self._call(statement)
            case Check(value):
                holds = self._value(value, lines)
                lines.append(f"if (!{holds}) {{ status = PJ_SIDE_EXIT; goto exit; }}")
            case Move(stack, piece, is_push):
                size = c_size(piece.size * piece.dtype.itemsize)
                moved = f"pj_{'push' if is_push else 'pop'}(rt, &{self._name(stack)}, {size})"
                placed = f"{self._name(piece)} = {moved}"
                lines.append(f"if (!({placed})) goto exit;" if is_push else f"{placed};")
            case Reserve(buffer, value):
                name, size = self._name(buffer), self._value(value, lines)
                lines.append(f"PJ_RESERVE({name}, {size} * {buffer.dtype.itemsize});")
            case Bind(symbol, value):
                lines.append(f"{symbol.name} = {self._value(value, lines)};")
        return lines

    def _call(self, call: Call) -> list[str]:
        arrays = [f"    {self._strided(array)}," for array in call.operands + call.results]
        leaves = f"rt->call_python(rt, {call.slot}, arrays)"
        if call.routine:
            first, shape, _ = call.operands[0]
            leaves = f"!{call.routine}(rt, '{first.dtype.char}', {len(shape)}, arrays) && {leaves}"
        lines = ["pj_array arrays[] = {", *(arrays or ["    {0}"]), "};"]
        lines += [f"if ({leaves}) {{ status = PJ_RAISED; goto exit; }}"]
        return ["{", *_indent(lines), "}"]

    def _strided(self, array: Strided) -> str:
        strides = [stride * array.first.dtype.itemsize for stride in array.strides]
        shape, steps = (
            f"(int64_t[]){{{', '.join(map(c_size, dims))}}}" if dims else "0"
            for dims in (array.shape, strides)
        )
        return f"{{(void *)&{self._element(array.first, [])}, {shape}, {steps}}}"

    def _loop(self, loop: Loop) -> Iterator[str]:
        if loop.mode is Mode.VECTOR:
            clauses = "".join(
                f" reduction({c_reduction(combine, total.dtype)}: {self._name(total)})"
                for total, combine in loop.reductions
            )
            yield f"#pragma omp simd{clauses}"
        i, start, stop = loop.variable.name, c_size(loop.start), c_size(loop.start + loop.extent)
        yield f"for (int64_t {i} = {start}; {i} < {stop}; {i}++) {{"
        yield from _indent(self._body(loop))
        yield "}"

    def _element(self, element: Element, lines: list[str]) -> str:
        if element.buffer.role is Role.REGISTER:
            return self._name(element.buffer)
        moved = f" + {self._value(element.indirect, lines)}" if element.indirect else ""
        return f"{self._name(element.buffer)}[{c_size(element.offset)}{moved}]"

    def _value(self, expression: Expression, lines: list[str]) -> str:
        """A name or a literal. Each step has a variable of its exact type, so integers wrap."""
        dtype = expression.dtype
        match expression:
            case Literal(value):
                is_negative_zero = dtype.kind == "f" and value == 0 and np.signbit(value)
                return (
                    f"({c_type(dtype)})pj_negative_zero"
                    if is_negative_zero
                    else c_literal(value, dtype)
                )
            case Index(of):
                text = c_size(of)
            case Element():
                text = self._element(expression, lines)
                if expression.buffer.role is Role.REGISTER:
                    return text
            case Apply(primitive, operands, _, attributes):
                own = operands[-1].dtype
                text = c_form(primitive, own).format(
                    *(self._value(operand, lines) for operand in operands),
                    t=short_name(own) if own.kind in "fc" else "i" if own.kind == "i" else "u",
                    f="f" * (own.char in "fF"),
                    **attributes,
                )
        name = f"v{next(self._numbers)}"
        lines.append(f"{c_variable_type(dtype)} {name} = {text};")
        return name


def _shared_buffers(statement: Statement) -> list[Buffer]:
    private = {buffer for loop in loops_in([statement]) for buffer in loop.private}
    return [buffer for buffer in accesses([statement]) if buffer not in private]


def _is_within_one_body(buffer: Buffer, statement: Statement) -> bool:
    if not isinstance(statement, Control) or buffer.role is Role.STACK:
        return False
    own = (statement.go_on, statement.trips) if isinstance(statement, Repeat) else ()
    bare = {part.buffer for part in (*own, *parts(statement.value)) if isinstance(part, Element)}
    return buffer not in bare and sum(buffer in accesses(body) for body in statement.bodies) == 1


def _is_tiny(nest: Loop) -> bool:
    """Then a call would cost more than its own function gains."""
    size, private = work([nest]), (b for loop in loops_in([nest]) for b in loop.private)
    return (
        isinstance(size, int)
        and size <= LARGEST_INLINED
        and all(_fits(b, LARGEST_ON_STACK) for b in private)
    )


def _is_timed(statement: Statement) -> bool:
    if isinstance(statement, Loop):
        return not _is_tiny(statement)
    return isinstance(statement, Repeat | Product | Call) and not is_exit(statement)


def _free_symbols(nest: Loop) -> set[Symbol]:
    loops = loops_in([nest])
    dims: list[Any] = [*addresses(expressions([nest]))]
    dims += [(loop.start, loop.extent, *(b.size for b in loop.private)) for loop in loops]
    dims += [s.matrices for s in statements([nest]) if isinstance(s, Product)]
    return symbols_in(tuple(dims)) - {loop.variable for loop in loops}


def _origin(nest: Loop) -> list[str]:
    """A comment that names the user's lines, in characters that cannot end it."""
    leaves = (s for s in statements([nest]) if isinstance(s, Store | Product))
    places = dict.fromkeys(
        re.sub(r"[^\w.:-]", "_", str(s.position), flags=re.A) for s in leaves if s.position
    )
    return [f"/* {' '.join(places)} */"] if places else []
