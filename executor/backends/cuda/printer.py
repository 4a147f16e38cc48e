"""Prints launches as CUDA kernels. Expressions are spelt as for C."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from pijit.executor.backends.c.spelling import c_form, c_size, c_type, c_variable_type
from pijit.executor.backends.c.statements import Speller, indent
from pijit.executor.backends.cuda.mapping import BLOCK, TEAM, Launch, Sweep
from pijit.executor.backends.cuda.placement import Placement
from pijit.executor.nests.ir import (
    Apply,
    Buffer,
    Check,
    Choice,
    Element,
    Expression,
    Kernel,
    Loop,
    Repeat,
    Statement,
    Store,
    neutral,
)
from pijit.ir.sizes import Dim, Symbol, product, upper_bound
from pijit.ops.primitives import elementwise as el

_MAY_OVERFLOW = (el.add, el.subtract, el.multiply, el.negative, el.square)


class DeviceSpeller(Speller):
    def __init__(self, kernel: Kernel, on_host: set[Buffer]) -> None:
        super().__init__(kernel)
        self._on_host, self._wrapped = on_host, itertools.count()

    def element(self, element: Element, lines: list[str]) -> str:
        if element.buffer in self._on_host:
            return self.name(element.buffer)
        return super().element(element, lines)

    def value(self, expression: Expression, lines: list[str]) -> str:
        """Print an expression. Integers are computed unsigned so that they wrap, as in NumPy."""
        match expression:
            case Apply(primitive, operands, dtype) if (
                primitive in _MAY_OVERFLOW and dtype.kind in "iu"
            ):
                unsigned = "uint64_t" if dtype.itemsize == 8 else "uint32_t"
                names = [f"({unsigned}){self.value(operand, lines)}" for operand in operands]
                name = f"w{next(self._wrapped)}"
                lines.append(f"{c_type(dtype)} {name} = {c_form(primitive, dtype).format(*names)};")
                return name
        return super().value(expression, lines)


class KernelPrinter:
    """A `KernelPrinter` prints one CUDA kernel, whose parameters all have 64 bits."""

    def __init__(self, launch: Launch, speller: DeviceSpeller, placement: Placement) -> None:
        self._launch, self._c, self._placement = launch, speller, placement

    def kernel(
        self,
        name: str,
        buffers: dict[Buffer, bool],
        sizes: Sequence[Symbol],
        bound: Sequence[Symbol],
    ) -> Iterator[str]:
        """Yield a CUDA kernel's lines. `buffers` maps each buffer to whether it is written."""
        launch, parameters, lines = self._launch, list[str](), list[str]()
        for buffer, is_written in buffers.items():
            own, kind = self._c.name(buffer), c_type(buffer.dtype)
            if buffer in self._placement.on_host:
                parameters.append(f"int64_t {own}_bits")
                lines.append(f"const {kind} {own} = pj_cast_bits<{kind}>({own}_bits);")
            elif is_written:  # the lanes of a team see each other's writes
                parameters.append(f"{kind} *{'__restrict__ ' * (launch.team == 1)}{own}")
            else:
                parameters.append(f"const {kind} *__restrict__ {own}")
        parameters += [f"int64_t {symbol.name}" for symbol in sizes]
        parameters += ["int32_t *failed"] * self._placement.has_device_checks
        lines += [f"int64_t {symbol.name};" for symbol in bound]
        lines += self._items() if launch.loops else self._one_thread()
        yield f"PJ_KERNEL({launch.threads}) {name}({', '.join(parameters)}) {{"
        yield from [*indent(lines), "}", ""]

    def _one_thread(self) -> Iterator[str]:
        yield from ["if (*failed) return;"] * self._placement.has_device_checks
        yield from self._item()

    def _items(self) -> Iterator[str]:
        launch, teams = self._launch, BLOCK // self._launch.team
        count, lines = launch.items * launch.chunks, list[str]()
        counter = self._counter(count)
        total = f"*failed ? 0 : {c_size(count)}" if self._placement.has_device_checks else None
        yield f"const {counter} items = {total or c_size(count)};"
        yield f"const {counter} {TEAM.name} = blockIdx.x * {teams} + threadIdx.x / {launch.team};"
        yield from [f"const int lane = threadIdx.x % {launch.team};"] * (launch.team > 1)
        for buffer in launch.in_shared_memory:
            name, kind = self._c.name(buffer), c_type(buffer.dtype)
            size = max(int(upper_bound(buffer.size, self._placement.largest)), 1)
            yield f"__shared__ {kind} {name}_all[{teams}][{size}];"
            yield f"{kind} *{name} = {name}_all[threadIdx.x / {launch.team}];"
        yield from self._started(launch.totals)
        loops = launch.loops
        if launch.chunks != 1:
            yield f"const {counter} chunks = {c_size(launch.chunks)};"
            loops = [Loop(Symbol("chunk"), launch.chunks, []), *loops]
        lines += [*_unflattened("item", loops), *self._item()]
        yield f"for ({counter} item = {TEAM.name}; item < items; item += gridDim.x * {teams}) {{"
        yield from [*indent(lines), "}"]
        yield from ["done:;"] * any("goto done" in line for line in lines)
        for total_store in launch.totals:
            yield self._across(total_store, BLOCK)
            yield from _only_if("threadIdx.x == 0", self._statement(total_store))

    def _counter(self, count: Dim) -> str:
        """Return the C type of a counter up to `count`. 32 bits, if they suffice, are faster."""
        return "uint32_t" if upper_bound(count, self._placement.largest) < 2**31 else "int64_t"

    def _item(self) -> Iterator[str]:
        launch = self._launch
        yield from map(self._c.declaration, launch.private)
        for step in launch.steps:
            if isinstance(step, Sweep):
                yield from ["{", *indent(self._sweep(step)), "}"]
            else:
                yield from self._once(step)
            yield from [f"pj_sync<{launch.team}>();"] * (launch.team > 1)

    def _once(self, statement: Statement) -> list[str]:
        """Print a statement so that only one thread of a team runs it, unless each needs a copy."""
        is_copied = isinstance(statement, Store) and statement.target.buffer in self._launch.private
        lines = self._statement(statement)
        return lines if self._launch.team == 1 or is_copied else _only_if("lane == 0", lines)

    def _sweep(self, sweep: Sweep) -> Iterator[str]:
        launch, points = self._launch, product(loop.extent for loop in sweep.loops)
        first, step = "lane" if launch.team > 1 else "0", str(launch.team)
        if launch.chunks != 1:
            first, step = f"chunk * {step} + {first}", f"chunks * {step}"
        yield from self._started(sweep.totals)
        yield f"for ({self._counter(points)} at = {first}; at < {c_size(points)}; at += {step}) {{"
        yield from indent(_unflattened("at", sweep.loops))
        yield from [*indent(self._body(sweep.body, sweep.private)), "}"]
        for total in sweep.totals:
            yield from [self._across(total, launch.team)] * (launch.team > 1)
            yield from self._once(total)

    def _started(self, totals: list[Store]) -> Iterator[str]:
        for total in totals:
            assert isinstance(total.value, Element) and total.combine
            yield self._c.declaration(total.value.buffer)
            start = neutral(total.combine, total.value.dtype)
            yield from self._statement(Store(total.value, start))

    def _across(self, total: Store, lanes: int) -> str:
        name = self._c.value(total.value, [])
        return f"{name} = pj_across<{lanes}>({name}, {_combiner(total)});"

    def _body(self, body: list[Statement], private: Iterable[Buffer] = ()) -> Iterator[str]:
        yield from map(self._c.declaration, private)
        for statement in body:
            yield from self._statement(statement)

    def _statement(self, statement: Statement) -> list[str]:
        """Return the lines of CUDA by which one thread runs a statement."""
        lines: list[str] = []
        match statement:
            case Store(target, value) if statement in self._launch.atomic:
                operands = f"&{self._c.element(target, lines)}, {self._c.value(value, lines)}"
                if statement.combine is el.add and target.dtype.itemsize >= 4:
                    lines.append(f"pj_atomic_add({operands});")
                else:
                    kind = c_type(target.dtype)
                    lines.append(f"pj_atomic<{kind}>({operands}, {_combiner(statement)});")
            case Check(value):
                leave = "goto done" if self._launch.loops else "return"
                lines.append(f"if (!{self._c.value(value, lines)}) {{ *failed = 1; {leave}; }}")
            case Loop(variable, extent, body):
                i = variable.name
                lines.append(f"for (int64_t {i} = 0; {i} < {c_size(extent)}; {i}++) {{")
                lines += [*indent(self._body(body, statement.private)), "}"]
            case Choice(value, (then, otherwise)):
                lines += _only_if(self._c.value(value, lines), self._body(then))
                lines += ["else {", *indent(self._body(otherwise)), "}"] if otherwise else []
            case Repeat():
                lines += ["{", *indent(self._repeat(statement)), "}"]
            case _:
                return self._c.statement(statement)
        return lines

    def _repeat(self, repeat: Repeat) -> Iterator[str]:
        index, lines = repeat.index.name, list(self._body(repeat.bodies[0]))
        lines += [f"{index}++;"]
        lines += [f"if (!{self._c.element(repeat.go_on, [])}) break;"] if repeat.go_on else []
        yield f"int64_t {index} = 0;"
        yield from [f"while ({index} < {c_size(repeat.value.of)}) {{", *indent(lines), "}"]
        yield from [f"{self._c.element(repeat.trips, [])} = {index};"] if repeat.trips else []


def _only_if(condition: str, lines: Iterable[str]) -> list[str]:
    return [f"if ({condition}) {{", *indent(lines), "}"]


def _combiner(store: Store) -> str:
    assert store.combine
    dtype = store.target.dtype
    kind = c_variable_type(dtype)
    wide = "(uint64_t)" * (store.combine in _MAY_OVERFLOW and dtype.kind in "iu")
    form = c_form(store.combine, dtype).format(f"{wide}a", f"{wide}b")
    return f"[]({kind} a, {kind} b) -> {kind} {{ return {form}; }}"


def _unflattened(flat: str, loops: Sequence[Loop]) -> Iterator[str]:
    for depth, loop in enumerate(loops):
        inner = product(each.extent for each in loops[depth + 1 :])
        text = flat if inner == 1 else f"{flat} / ({c_size(inner)})"
        text += f" % ({c_size(loop.extent)})" * bool(depth)
        yield f"const int64_t {loop.variable.name} = {text};"
