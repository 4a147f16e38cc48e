"""Prints a kernel as C functions and control flow. Every decision about loops was made before."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from pijit.executor.backends.c.draws import spell_draw
from pijit.executor.backends.c.frames import (
    LARGEST_FRAME,
    LARGEST_RECURSIVE_FRAME,
    Frame,
    shared_buffers,
    within_one_body,
)
from pijit.executor.backends.c.places import Places
from pijit.executor.backends.c.signatures import Signature
from pijit.executor.backends.c.spelling import as_double, c_condition, c_literal, c_size, c_type
from pijit.executor.backends.c.statements import Speller, credited, indent
from pijit.executor.nests.dependence import accesses, is_written, loops_in
from pijit.executor.nests.draws import Draw
from pijit.executor.nests.ir import (
    CALL_WORK,
    LANES,
    LOOK_IS_DUE,
    TYPICAL_SIZE,
    UNDISTURBED,
    Bind,
    Buffer,
    Call,
    Choice,
    Invoke,
    Kernel,
    Loop,
    Product,
    Repeat,
    Role,
    Statement,
    Tasks,
    addresses,
    estimate,
    expressions,
    moves_rows,
    statements,
    walks_an_array,
    work,
)
from pijit.ir.sizes import Dim, Symbol, larger, smaller, substitute, symbols_in, upper_bound

LARGEST_INLINED = 200  # work
LONGEST_UNPOLLED = 100_000  # trips, unless the size of an array limits them
LARGEST_GUESS = 10_000  # at a trip's work, as a larger one would poll far too often
UNKNOWN_SIZE = 100_000  # stands for sizes that depend on the data, in the estimate of work


def print_kernel(kernel: Kernel) -> str:
    return "\n".join(_Printer(kernel).module()) + "\n"


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._c, self._places = kernel, Speller(kernel), Places()
        self._numbers, self._functions = itertools.count(), list[str]()
        self._frame = Frame(self._c, is_task=False)
        self._signatures: dict[Kernel, Signature] = {}

    def module(self) -> Iterator[str]:
        run = list(self._run())
        yield '#include "kernel.h"'
        if routines := self._c.block_routines:
            yield from ["#ifdef PJ_CALLS_BY_BLOCKS", '#include "blocks.h"', *routines, "#endif"]
        yield ""
        for buffer, name in self._c.names.items():
            if buffer.role is Role.CONSTANT:
                values = ", ".join(c_literal(value, buffer.dtype) for value in buffer.data) or "0"
                yield f"static const {c_type(buffer.dtype)} {name}[] = {{{values}}};"
        yield from self._functions
        yield "double pj_match(const pj_array *in) {"
        yield from indent(self._match())
        yield "}"
        yield ""
        yield "int pj_run(const pj_runtime *rt, const pj_array *in, void **out, int64_t *shapes) {"
        yield from indent(run)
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
            yield f"if (!({c_condition(assumption)})) return -1;"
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
        """Yield the entry's body. It passes the inputs on, as only parameters heed `restrict`."""
        kernel = self._kernel
        lines = list(self._entry_sizes())
        for symbol, (number, axis) in kernel.strides.items():
            itemsize = kernel.inputs[number].dtype.itemsize
            lines += [f"int64_t {symbol.name} = in[{number}].strides[{axis}] / {itemsize};"]
        results = [f"out[{number}] = out{number};" for number in range(len(kernel.outputs))]
        dims = [dim for value in kernel.graph.outputs for dim in value.shape]
        results += [f"shapes[{number}] = {c_size(dim)};" for number, dim in enumerate(dims)]
        given = set(kernel.graph.input_symbols())
        lines += self._whole_body(kernel.body, set(), given, kernel.outputs, results)
        parameters = ["const pj_runtime *rt", "const pj_array *in", "void **out", "int64_t *shapes"]
        parameters += [f"{c_type(b.dtype)} *restrict {self._c.name(b)}" for b in kernel.inputs]
        self._define(f"run({', '.join(parameters)})", lines)
        data = (f", in[{number}].data" for number in range(len(kernel.inputs)))
        yield f"return run(rt, in, out, shapes{''.join(data)});"

    def _define(self, signature: str, lines: Sequence[str]) -> None:
        self._functions += [f"PJ_NEST {signature} {{", *indent(lines), "}", ""]

    def _whole_body(
        self,
        body: list[Statement],
        outer: set[Buffer],
        given: set[Symbol],
        results: Sequence[Buffer] = (),
        ending: Sequence[str] = (),
        parting: Sequence[str] = (),
    ) -> Iterator[str]:
        """Yield a C function's body. `ending` follows success, and `parting` any outcome."""
        lines = list(self._block(body, outer, results))
        yield "int status;"
        everything = list(statements(body))
        yield from ["int64_t until_poll = PJ_POLL_WORK, has_polled = 0;"] * any(
            isinstance(s, Repeat) for s in everything
        )
        elsewhere = statements([s for s in everything if isinstance(s, Tasks)])
        bound = {s.symbol for s in set(everything).difference(elsewhere) if isinstance(s, Bind)}
        yield from (f"int64_t {symbol.name};" for symbol in sorted(bound - given, key=repr))
        yield from self._frame.declarations()
        yield from [*lines, *ending, *parting, "return 0;", "exit:", *parting]
        yield from self._frame.release_all()
        yield "return status;"

    def _block(
        self, body: list[Statement], outer: set[Buffer], results: Sequence[Buffer] = ()
    ) -> Iterator[str]:
        """Yield a body of whole nests, holding each buffer from its first use to its last."""
        used = [*map(shared_buffers, body), list(results)]
        used = [[*dict.fromkeys([*each, *(b.stack for b in each if b.stack)])] for each in used]
        counts = Counter(buffer for buffers in used for buffer in buffers)
        last_use = {buffer: step for step, buffers in enumerate(used) for buffer in buffers}
        inner = {buffer for statement in body for buffer in within_one_body(statement)}
        own = {
            buffer: None
            for buffer in last_use
            if buffer not in outer and buffer.role not in (Role.INPUT, Role.CONSTANT)
            if counts[buffer] > 1 or buffer not in inner
        }
        in_frame = {b for b in own if b.role is Role.SCRATCH and self._frame.takes_room(b)}
        pooled = {b for b in own if b not in in_frame and b.role is not Role.PIECE}
        yield from (self._c.declaration(buffer) for buffer in own if buffer in in_frame)
        yield from (f"{c_type(b.dtype)} *{self._c.name(b)};" for b in own if b.role is Role.PIECE)
        for step, buffers in enumerate(used):
            for buffer in buffers:
                if buffer in pooled and buffer not in self._frame.held:
                    yield from self._frame.hold(buffer, self._kernel.is_recursive)
            if step < len(body):
                yield from self._placed(body[step], outer | own.keys())
                yield from (
                    self._frame.release(b) for b in buffers if b in pooled and last_use[b] == step
                )

    def _placed(self, statement: Statement, outer: set[Buffer]) -> Iterator[str]:
        """Yield a statement, between marks for the profiler if it is long enough to be timed."""
        if self._is_timed(statement):
            with self._places.entered() as (enter, leave):
                self._places.charge(statement)
                yield from [enter, *self._top_level(statement, outer), leave]
        else:
            self._places.charge(statement)
            yield from self._top_level(statement, outer)

    def _is_timed(self, statement: Statement) -> bool:
        if self._frame.is_task:
            return False
        if isinstance(statement, Repeat):
            return not self._frame.open_loops
        if isinstance(statement, Loop):
            return not self._is_tiny(statement)
        if isinstance(statement, Draw):
            return estimate(statement.work) >= CALL_WORK
        return isinstance(statement, Tasks | Product) or (
            isinstance(statement, Call) and not statement.leaves
        )

    def _is_tiny(self, nest: Loop) -> bool:
        """Return whether a nest is too small to gain from a C function of its own."""
        private = (buffer for loop in loops_in([nest]) for buffer in loop.private)
        size = upper_bound(work([nest]), self._kernel.largest)
        return size <= LARGEST_INLINED and all(map(self._c.fits, private))

    def _top_level(self, statement: Statement, outer: set[Buffer]) -> list[str]:
        match statement:
            case Choice():
                return self._choice(statement, outer)
            case Repeat():
                return ["{", *indent(self._repeat(statement, outer)), "}"]
            case Invoke():
                return credited(self._invoke(statement), statement.position)
            case Draw():
                return credited(spell_draw(self._c, statement), statement.position)
            case Tasks():
                return [self._tasks(statement, outer)]
            case Loop() if not self._is_tiny(statement):
                return [(self._c.move if moves_rows(statement) else self._nest)(statement)]
        return self._c.statement(statement)

    def _choice(self, choice: Choice, outer: set[Buffer]) -> list[str]:
        lines: list[str] = []
        test = self._c.value(choice.value, lines)
        if any(isinstance(each, Call) and each.leaves for each in choice.bodies[1]):
            test = f"__builtin_expect({test}, 1)"
        then, otherwise = (list(indent(self._block(body, outer))) for body in choice.bodies)
        return [
            *lines,
            *credited([f"if ({test}) {{"], choice.position),
            *then,
            *(["} else {", *otherwise] if otherwise else []),
            "}",
        ]

    def _repeat(self, repeat: Repeat, outer: set[Buffer]) -> Iterator[str]:
        """Yield a user's loop. It polls for Ctrl-C, unless it is brief enough not to matter."""
        (body,), index, limit = repeat.bodies, repeat.index.name, repeat.value.of
        self._frame.open_loops += 1
        lines = list(self._block(body, outer))
        self._frame.open_loops -= 1
        each = _work_of_a_trip(repeat)
        if repeat.looks:  # a call to Python may take far longer than its work says
            calls = (s for s in statements(body) if isinstance(s, Call) and not s.leaves)
            calls = (call for call in calls if not isinstance(call, Draw))
            has_other_calls = int(any(call.operands or not call.results for call in calls))
            lines[:0] = [f"_Bool {LOOK_IS_DUE.name} = PJ_IS_LOOK_DUE({has_other_calls});"]
        if self._is_brief(repeat):
            yield f"until_poll -= {c_size((limit - repeat.start) * each)};"
        elif repeat.pauses:
            lines[:0] = [f"_Bool {UNDISTURBED.name} = PJ_IS_UNDISTURBED({c_size(each)});"]
        else:
            lines[:0] = [f"PJ_REQUIRE(PJ_IS_UNDISTURBED({c_size(each)}), PJ_RAISED);"]
        lines += [f"{index}++;"]
        lines += [f"if (!{self._c.element(repeat.go_on, [])}) break;"] if repeat.go_on else []
        head = f"int64_t {index} = {c_size(repeat.start)};", f"while ({index} < {c_size(limit)}) {{"
        yield from [*credited(head, repeat.position), *indent(lines), "}"]
        yield from [f"{self._c.element(repeat.trips, [])} = {index};"] if repeat.trips else []

    def _is_brief(self, repeat: Repeat) -> bool:
        (body,) = repeat.bodies
        if not repeat.is_counted or any(
            isinstance(s, Repeat | Loop | Tasks | Product) for s in statements(body)
        ):
            return False
        if any(isinstance(each, Call) and not each.leaves for each in statements(body)):
            return False
        is_short = upper_bound(repeat.value.of, self._kernel.largest) <= LONGEST_UNPOLLED
        return is_short or walks_an_array(body, repeat.index)

    def _nest(self, nest: Loop) -> str:
        name, parameters = (
            f"nest{next(self._numbers)}",
            self._parameters(nest, shared_buffers(nest)),
        )
        private = (buffer for loop in loops_in([nest]) for buffer in loop.private)
        pooled = {self._c.name(b): b for b in private if not self._c.fits(b)}
        lines = [
            f"{c_type(b.dtype)} *restrict {n} = pj_new(rt, {as_double(b.size * b.dtype.itemsize)});"
            for n, b in pooled.items()
        ]
        if pooled:
            lines += [f"int status = {' && '.join(pooled)} ? 0 : PJ_NO_MEMORY;", "if (!status) {"]
            lines += [*indent(self._c.statement(nest)), "}"]
            lines += [*(f"PJ_RELEASE({name});" for name in pooled), "return status;"]
        else:
            lines += [*self._c.statement(nest), "return 0;"]
        self._define(f"{name}({', '.join(parameters.values())})", lines)
        return f"PJ_TRY({name}({', '.join(parameters)}));"

    def _tasks(self, tasks: Tasks, outer: set[Buffer]) -> str:
        name, chunk = f"task{next(self._numbers)}", tasks.index.name
        given = (Role.INPUT, Role.CONSTANT)
        buffers = [b for b in shared_buffers(tasks) if b in outer or b.role in given]
        parameters = self._parameters(tasks, buffers)
        caller, self._frame = self._frame, Frame(self._c, is_task=True)
        lines = list(self._whole_body(tasks.bodies[0], outer, set()))
        self._frame = caller
        self._define(f"{name}(int64_t {chunk}, {', '.join(parameters.values())})", lines)
        fields = " ".join(f"{declaration};" for declaration in parameters.values())
        self._functions += [
            f"struct {name}_arguments {{ {fields} }};",
            f"static int {name}_entry(const void *arguments, int64_t chunk) {{",
            f"    const struct {name}_arguments *a = arguments;",
            f"    return {name}(chunk, {', '.join(f'a->{each}' for each in parameters)});",
            "}",
            "",
        ]
        arguments = f"&(struct {name}_arguments){{{', '.join(parameters)}}}"
        return f"PJ_TRY(rt->parallel({name}_entry, {arguments}, {c_size(tasks.value.of)}));"

    def _invoke(self, invoke: Invoke) -> list[str]:
        if invoke.function not in self._signatures:
            self._define_function(invoke.function)
        return self._signatures[invoke.function].call(invoke, invoke.function is self._kernel)

    def _define_function(self, kernel: Kernel) -> None:
        signature = Signature(self._c, kernel, f"function{next(self._numbers)}")
        self._signatures[kernel] = signature
        outer = self._kernel, self._frame, self._c.largest
        self._kernel, self._c.largest = kernel, kernel.largest
        room = LARGEST_RECURSIVE_FRAME if kernel.is_recursive else LARGEST_FRAME // 2
        self._frame = Frame(self._c, is_task=True, bytes_left=room)
        lines = signature.opening()
        if kernel.is_recursive:
            each = max(estimate(work(kernel.body, open_trips=0)), 1)
            lines.append(f"PJ_DESCEND({UNDISTURBED.name}, {each});")
            lines += [] if kernel.pauses else [f"if (!{UNDISTURBED.name}) return PJ_RAISED;"]
        elif kernel.pauses:
            lines.append(f"_Bool {UNDISTURBED.name} = 1;")
        given, parting = {*kernel.symbols}, signature.parting()
        lines += self._whole_body(kernel.body, {*kernel.inputs}, given, parting=parting)
        self._functions += signature.preamble()
        self._define(signature.head(), lines)
        self._functions += signature.postscript()
        self._kernel, self._frame, self._c.largest = outer

    def _parameters(self, statement: Statement, buffers: list[Buffer]) -> dict[str, str]:
        parameters, touched = {"rt": "const pj_runtime *rt"}, accesses([statement])
        for buffer in buffers:
            const = "" if is_written(touched[buffer]) else "const "
            name = self._c.name(buffer)
            parameters[name] = f"{const}{c_type(buffer.dtype)} *restrict {name}"
        own = [buffer for buffer in touched if buffer not in buffers]
        for symbol in sorted(_free_symbols(statement, own), key=repr):
            parameters[symbol.name] = f"int64_t {symbol.name}"
        return parameters


def _work_of_a_trip(repeat: Repeat) -> Dim:
    total = work(repeat.bodies[0], open_trips=0)
    unknown = symbols_in(total) - _free_symbols(repeat, [])
    each = larger(substitute(total, dict.fromkeys(unknown, TYPICAL_SIZE)), 1)
    return smaller(each, LARGEST_GUESS) if unknown else each


def _free_symbols(statement: Statement, own: list[Buffer]) -> set[Symbol]:
    dims: list[object] = [*addresses(expressions([statement])), *(buffer.size for buffer in own)]
    bound = {LANES}
    for each in statements([statement]):
        match each:
            case Loop(variable, extent, _, start):
                dims += [start, extent]
                bound.add(variable)
            case Repeat(index) | Tasks(index) | Bind(index):
                dims += [each.start] if isinstance(each, Repeat) else []
                bound.add(index)
            case Product():
                dims.append(each.matrices)
    return symbols_in(tuple(dims)) - bound
