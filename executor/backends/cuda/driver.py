"""Prints a graph's driver: Python that holds memory, launches the kernels and calls libraries.

It is `drive(run, *inputs)`, where `run` is a `runtime.Run`. A buffer's variable holds its address
on the device, or a NumPy scalar if it stays on the host. There a piece of tape is a dict of them.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from pijit._support.codegen import tuple_text
from pijit.executor.backends.c.statements import indent, origin
from pijit.executor.backends.cuda.mapping import Launch, map_nest, map_repeat
from pijit.executor.backends.cuda.placement import Placement, bound_in, shared_buffers
from pijit.executor.backends.cuda.printer import DeviceSpeller, KernelPrinter
from pijit.executor.backends.cuda.shaping import band_of
from pijit.executor.backends.cuda.stored import Build
from pijit.executor.nests.dependence import accesses, is_written, loops_in, private_in
from pijit.executor.nests.edits import of_kind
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
    Move,
    Product,
    Repeat,
    Reserve,
    Role,
    Statement,
    Store,
    Strided,
    Swap,
    addresses,
    apply,
    estimate,
    expressions,
    parts,
    polynomial,
    statements,
    work,
)
from pijit.ir.sizes import Dim, Symbol, coefficient, render, substitute, symbols_in
from pijit.ops.primitives import elementwise as el

LONGEST_SERIAL_LOCAL = 32  # elements

Step = list[Statement]  # one statement, or a run of them for one thread


class DriverPrinter:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._placement = kernel, Placement(kernel)
        self._on_host = self._placement.on_host
        self._speller = DeviceSpeller(kernel, self._on_host)
        self._name = self._speller.name
        self._cuda, self._kernels = ['#include "device.cuh"', ""], dict[int, str]()
        self._places: list[list[list[int]]] = []

    def sources(self) -> Build:
        kernel, used = self._kernel, accesses(self._kernel.body)
        constants = [buffer for buffer in used if buffer.role is Role.CONSTANT]
        symbols = kernel.graph.input_symbols()
        lines = [
            f"{symbol.name} = " + (f"int(in{n})" if axis is None else f"in{n}.shape[{axis}]")
            for symbol, (n, axis) in symbols.items()
        ]
        for buffer in (each for each in kernel.inputs if each in used):
            convert = buffer.dtype.name if buffer in self._on_host else "run.address_of"
            lines.append(f"{self._name(buffer)} = {convert}({self._name(buffer)})")
        lines += [f"{self._name(each)} = run.constant({n})" for n, each in enumerate(constants)]
        lines += ["failed = run.watch_checks()"] * self._placement.has_device_checks
        lines += self._block(kernel.body, set(), set(symbols), kernel.outputs)
        results = (
            self._name(buffer)
            if buffer in self._on_host
            else f"run.array({self._name(buffer)}, {buffer.dtype.name}, {_sizes(value.shape)})"
            for buffer, value in zip(kernel.outputs, kernel.graph.outputs, strict=True)
        )
        lines += ["run.confirm()", f"return {tuple_text(results)}"]
        head = f"def drive({', '.join(['run', *map(self._name, kernel.inputs)])}):"
        return Build(
            "\n".join(self._cuda),
            "\n".join([head, *indent(lines), ""]),
            self._kernels,
            [np.asarray(buffer.data, buffer.dtype) for buffer in constants],
            self._places,
        )

    def _block(
        self,
        body: list[Statement],
        outer: set[Buffer],
        known: set[Symbol],
        results: Sequence[Buffer] = (),
    ) -> Iterator[str]:
        """Yield a block's Python, which holds each GPU buffer from its first use to its last."""
        runs = itertools.groupby(body, lambda each: self._placement.is_serial(each) or each)
        steps, known = [list(run) for _, run in runs], set(known)
        used = [*map(shared_buffers, steps), list(results)]
        used = [list(dict.fromkeys([*each, *(b.stack for b in each if b.stack)])) for each in used]
        counts = Counter(buffer for buffers in used for buffer in buffers)
        last_use = {buffer: number for number, buffers in enumerate(used) for buffer in buffers}
        held: set[Buffer] = set()
        for number, buffers in enumerate(used):
            step = steps[number] if number < len(steps) else []
            new = [b for b in buffers if b not in held and b not in outer and self._is_memory(b)]
            inner = [b for b in new if counts[b] == 1 and step and self._stays_inside(b, step)]
            held.update(new := [buffer for buffer in new if buffer not in inner])
            yield from map(self._take, new)
            if step:
                yield from self._step(step, inner, outer | held, known)
                spent = (b for b in buffers if b in held and last_use[b] == number)
                yield from map(self._give, spent)

    def _is_memory(self, buffer: Buffer) -> bool:
        is_given = buffer.role in (Role.INPUT, Role.CONSTANT, Role.PIECE)
        return not is_given and (buffer not in self._on_host or buffer.role is Role.STACK)

    def _stays_inside(self, buffer: Buffer, step: Step) -> bool:
        """Return whether a buffer that only `step` uses can be local to its kernel or branch."""
        placement, (first, *_) = self._placement, step
        if placement.is_serial(first):
            # CUDA sets a kernel's local memory aside for as many threads as the device can hold.
            is_small = not isinstance(buffer.size, int) or buffer.size <= LONGEST_SERIAL_LOCAL
            return buffer.role is Role.SCRATCH and is_small and placement.fits_a_thread(buffer)
        if isinstance(first, Repeat) and first in placement.parallel:
            return buffer in placement.independent[first].scratch
        if not isinstance(first, Control) or buffer.role is Role.STACK:
            return False
        own = [*parts(first.value), first.go_on if isinstance(first, Repeat) else None]
        is_read_here = any(isinstance(each, Element) and each.buffer is buffer for each in own)
        return not is_read_here and sum(buffer in accesses(body) for body in first.bodies) == 1

    def _take(self, buffer: Buffer) -> str:
        name = self._name(buffer)
        if buffer.role is Role.STACK:
            return f"{name} = {'[]' if buffer in self._on_host else 'run.tape()'}"
        size = 0 if buffer.role is Role.GROWING else buffer.size * buffer.dtype.itemsize
        also = f"; {name}_bytes = 0" * (buffer.role is Role.GROWING)
        return f"{name} = run.take({render(size)}){also}"

    def _give(self, buffer: Buffer) -> str:
        name = self._name(buffer)
        return f"{name}.clear()" if buffer.role is Role.STACK else f"run.give({name})"

    def _step(
        self, step: Step, inner: list[Buffer], outer: set[Buffer], known: set[Symbol]
    ) -> Iterator[str]:
        placement, (first, *_) = self._placement, step
        match first:
            case _ if placement.is_serial(first) or first in placement.parallel:
                yield from self._launch(step, inner, known)
            case Loop() if not isinstance(band_of(first)[-1].body[0], Product):
                yield from self._launch(step, inner, known)
            case Loop() | Product():
                yield from self._products(first)
            case Call():
                arrays = (tuple_text(map(self._array, x)) for x in (first.operands, first.results))
                yield f"run.call({self._place(step)}, {first.slot}, {', '.join(arrays)})"
            case Store(target, value, combine):
                value = apply(combine, target, value) if combine else value
                yield f"{self._scalar(target)} = {self._scalar(value)}"
            case Check(value):
                yield f"run.require({self._scalar(value)})"
            case Bind(symbol, value):
                yield f"{symbol.name} = {self._integer(value)}"
                known.add(symbol)
            case Move(stack, piece, False):
                yield f"{self._name(piece)} = {self._name(stack)}.pop()"
            case Move(stack, piece) if stack in self._on_host:
                yield f"{self._name(stack)}.append({self._name(piece)} := {{}})"
            case Move(stack, piece):
                size = render(piece.size * piece.dtype.itemsize)
                yield f"{self._name(piece)} = {self._name(stack)}.push({size})"
            case Swap(buffers):
                old, new = map(self._name, buffers)
                yield f"{old}, {new} = {new}, {old}"
            case Reserve(buffer, value):
                rows = f"{self._name(buffer)}, {self._name(buffer)}_bytes"
                size = f"{buffer.dtype.itemsize} * ({self._integer(value)})"
                yield f"{rows} = run.reserve({rows}, {size})"
            case Choice(value, bodies):
                openings = f"if {self._scalar(value)}:", "else:"
                for opening, body in zip(openings, bodies, strict=True):
                    yield opening
                    yield from indent(list(self._block(body, outer, known)) or ["pass"])
            case Repeat():
                yield from self._repeat(first, outer, known)

    def _repeat(self, repeat: Repeat, outer: set[Buffer], known: set[Symbol]) -> Iterator[str]:
        index = repeat.index.name
        lines = [*self._block(repeat.bodies[0], outer, known | {repeat.index}), f"{index} += 1"]
        lines += [f"if not {self._scalar(repeat.go_on)}: break"] if repeat.go_on else []
        yield from [f"{index} = 0", "run.begin_loop()"]
        yield f"while {index} < {render(repeat.value.of)}:"
        yield from indent([*lines, "run.end_trip()"])
        yield "run.end_loop()"
        yield from [f"{self._name(repeat.trips.buffer)} = int64({index})"] if repeat.trips else []

    def _launch(self, step: Step, private: list[Buffer], known: set[Symbol]) -> Iterator[str]:
        """Print the statements of `step` as a kernel, and yield the driver lines that launch it."""
        touched, place = accesses(step), self._place(step)  # before mapping rewrites the step
        buffers = {b: is_written(touched[b]) for b in shared_buffers(step) if b not in private}
        binds = {each.symbol for each in of_kind(Bind, statements(step))}
        sizes = sorted(_symbols(step) - bound_in(step) | (binds & known))
        comments = dict.fromkeys(filter(None, map(origin, step)))
        launch = self._mapped(step, private)
        buffers |= dict.fromkeys(launch.scratch, True)
        self._kernels[place] = name = f"kernel{place}"
        words = dict.fromkeys(word for comment in comments for word in comment.split()[1:-1])
        self._cuda += [f"/* {' '.join(words)} */"] if words else []
        printer = KernelPrinter(launch, self._speller, self._placement)
        self._cuda += printer.kernel(name, buffers, sizes, sorted(binds - known))
        arguments = [
            *(f"bits({self._name(b)})" if b in self._on_host else self._name(b) for b in buffers),
            *(symbol.name for symbol in sizes),
            *["failed"] * self._placement.has_device_checks,
        ]
        yield from map(self._take, launch.scratch)
        grid = f"{render(launch.blocks)}, {launch.threads}"
        yield f"run.launch({place}, {grid}, {tuple_text(arguments)})"
        yield from map(self._give, launch.scratch)

    def _mapped(self, step: Step, private: list[Buffer]) -> Launch:
        if self._placement.is_serial(first := step[0]):
            return Launch([], private, list(step))
        if isinstance(first, Repeat):
            return map_repeat(first, self._placement)
        assert isinstance(first, Loop)
        return map_nest(first, self._placement)

    def _products(self, nest: Loop | Product) -> Iterator[str]:
        """Yield cuBLAS calls for matrix products in loops. The longest loop becomes the batch."""
        loops = sorted(loops_in([nest]), key=lambda loop: estimate(loop.extent))
        (product,) = of_kind(Product, statements([nest]))
        batch = loops.pop() if loops else Loop(Symbol("once"), 1, [])
        matrices = []
        for matrix in product.matrices:
            buffer, offset = matrix.first.buffer, matrix.first.offset
            skipped = substitute(offset, {batch.variable: 0}) * buffer.dtype.itemsize
            between = coefficient(offset, batch.variable)
            assert between is not None
            strides = ", ".join(map(render, (matrix.row_stride, matrix.column_stride, between)))
            address = self._name(buffer) + f" + {render(skipped)}" * (skipped != 0)
            matrices.append(f"({address}, {strides})")
        result = product.result
        shape = _sizes((batch.extent, result.rows, result.columns, product.left.columns))
        dtype = result.first.dtype.name
        lines = [f"run.product({self._place([nest])}, {dtype}, {shape}, {', '.join(matrices)})"]
        for loop in loops:
            lines = [f"for {loop.variable.name} in range({render(loop.extent)}):", *indent(lines)]
        yield from lines

    def _place(self, step: Step) -> int:
        self._places.append([list(pair) for pair in _work_by_line(step).items()])
        return len(self._places) - 1

    def _array(self, array: Strided) -> str:
        buffer, itemsize = array.first.buffer, array.first.dtype.itemsize
        if buffer in self._on_host:
            return f"np.broadcast_to({self._name(buffer)}, {_sizes(array.shape)})"
        strides = _sizes([stride * itemsize for stride in array.strides])
        where = f"{self._name(buffer)}, {buffer.dtype.name}, {_sizes(array.shape)}"
        return f"run.array({where}, {render(array.first.offset * itemsize)}, {strides})"

    def _integer(self, value: Expression) -> str:
        size = polynomial(value)
        return f"int({self._scalar(value)})" if size is None else render(size)

    def _scalar(self, expression: Expression) -> str:
        """Return Python that computes an expression on the host. Reading GPU data waits."""
        kind = expression.dtype.name
        match expression:
            case Literal(value):
                is_float = expression.dtype.kind == "f"
                return f"{kind}({repr(float(value)) if is_float else int(value)!r})"
            case Index(of) if of == UNDISTURBED.size:
                return "not run.interrupts"
            case Index(of):
                return f"{kind}({render(of)})"
            case Element(buffer, offset) if buffer in self._on_host:
                return self._name(buffer) + f"[{render(offset)}]" * bool(buffer.stack)
            case Element(buffer, offset):
                skipped = render(offset * buffer.dtype.itemsize)
                return f"run.fetch({self._name(buffer)}, {kind}, {skipped})"
            case Apply(el.convert, (operand,)):
                return f"{self._scalar(operand)}.astype({kind})"
            case Apply(primitive, operands, _, attributes):
                named = (f"{name}={item!r}" for name, item in attributes.items())
                arguments = ", ".join([*map(self._scalar, operands), *named])
                return f"{kind}(ops[{primitive.name!r}]({arguments}))"


def _sizes(dims: Sequence[Dim]) -> str:
    return tuple_text(map(render, dims))


def _symbols(step: Step) -> set[Symbol]:
    dims = [*addresses(expressions(step)), *(loop.extent for loop in loops_in(step))]
    return symbols_in((*dims, *(buffer.size for buffer in private_in(step))))


def _work_by_line(body: list[Statement], trips: int = 1) -> Counter[int]:
    found: Counter[int] = Counter()
    for each in body:
        if isinstance(each, Loop):
            found += _work_by_line(each.body, trips * max(estimate(each.extent), 1))
        elif isinstance(each, Control):
            found += _work_by_line([inner for body in each.bodies for inner in body], trips)
        elif isinstance(each, Store | Product | Call) and each.position:
            found[each.position.line] += trips * max(estimate(work([each])), 1)
    return found
