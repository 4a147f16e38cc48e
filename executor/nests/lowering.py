"""Tracks which values of a graph are formulas, and stores the others in nests of loops.

A value stays a formula of its indices until storing it is cheaper than recomputing it. Storing
costs little where it was not needed: fusion and contraction turn such a buffer into a register.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from pijit.executor.layouts import Layout
from pijit.executor.nests.ir import (
    Apply,
    Buffer,
    Element,
    Expression,
    Index,
    Kernel,
    Literal,
    Loop,
    Role,
    Statement,
    Store,
    Swap,
    apply,
    estimate,
    expressions,
    loop_variable,
    only_if,
    parts,
)
from pijit.ir.analysis import all_nodes, buffer_owners, recurs, written_buffers
from pijit.ir.graph import Effect, Graph, Node, Position, Primitive, Value
from pijit.ir.sizes import Dim, Shape, Symbol, coefficient, product, substitute
from pijit.ir.types import FLOAT, DType, Kind
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.control import push
from pijit.ops.primitives.movement import window
from pijit.ops.primitives.runtime import check

LONGEST_UNROLLED = 4
CHEAP = 2  # a formula of at most this cost is worth recomputing
DEAREST_FORMULA = 120
SMALLEST_SWAPPED = 1000  # elements

Indices = Sequence[Dim]


class Formula(NamedTuple):
    shape: Shape
    at: Callable[[Indices], Expression]  # linear in the indices
    cost: int = 0
    reads: frozenset[Buffer] = frozenset()

    def viewed(self, shape: Shape, source: Callable[[Indices], Indices]) -> "Formula":
        return self._replace(shape=shape, at=lambda indices: self.at(source(indices)))

    def broadcast(self, shape: Shape) -> "Formula":
        def source(indices: Indices) -> Indices:
            own = indices[len(shape) - len(self.shape) :]
            return [0 if dim == 1 else index for dim, index in zip(self.shape, own, strict=True)]

        return self if shape == self.shape else self.viewed(shape, source)

    def sample(self) -> Expression:
        return self.at(probes(self.shape))

    def strided(self) -> tuple[Element, list[Dim]] | None:
        """Return the first element and the strides, or None unless it only reads a buffer."""
        element = self.sample()
        if not isinstance(element, Element) or element.indirect:
            return None
        variables = [probe(axis) for axis in range(len(self.shape))]
        first = Element(element.buffer, substitute(element.offset, dict.fromkeys(variables, 0)))
        return first, [slope(element.offset, axis) for axis in range(len(self.shape))]


def probe(axis: int) -> Symbol:
    return Symbol(f"axis{axis}")


def probes(shape: Shape) -> list[Dim]:
    return [0 if dim == 1 else probe(axis).size for axis, dim in enumerate(shape)]


def slope(offset: Dim, axis: int) -> Dim:
    found = coefficient(offset, probe(axis))
    assert found is not None
    return found


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> list[Dim]:
    """Return the strides of a gapless array, whose axes `order` lists from slowest to fastest."""
    order = range(len(shape)) if order is None else order
    strides = {axis: product(shape[a] for a in order[n + 1 :]) for n, axis in enumerate(order)}
    return [0 if dim == 1 else strides[axis] for axis, dim in enumerate(shape)]


def reading(buffer: Buffer, shape: Shape, strides: Sequence[Dim]) -> Formula:
    def at(indices: Indices) -> Element:
        return Element(buffer, sum(i * stride for i, stride in zip(indices, strides, strict=True)))

    return Formula(shape, at, reads=frozenset([buffer]))


def allocate(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> Formula:
    return reading(Buffer(dtype, product(shape)), shape, dense_strides(shape, order))


def place(formula: Formula, indices: Indices) -> Element:
    element = formula.at(indices)
    assert isinstance(element, Element)
    return element


def axis_order(rank: int, samples: Sequence[Expression]) -> list[int]:
    """Return the loop order, outermost first, that walks the most memory nearly in order."""
    elements = [part for part in samples if isinstance(part, Element)]
    # The estimate of a length that shrinks with a loop's index, as `400 - i`, may be negative.
    weights = [max(estimate(part.buffer.size), 1) for part in elements]
    steps = [[abs(estimate(slope(part.offset, a))) for a in range(rank)] for part in elements]
    voters = [*zip(weights, steps, strict=True)]

    def preference(outer: int, inner: int) -> int:
        votes = [(weight, s[outer], s[inner]) for weight, s in voters if s[outer] and s[inner]]
        return sum(weight * ((a > b) - (a < b)) for weight, a, b in votes)

    order: list[int] = []
    for axis in range(rank):
        slot = len(order)
        for earlier in reversed(range(len(order))):
            verdict = preference(axis, order[earlier])
            if verdict < 0:
                break
            slot = earlier if verdict > 0 else slot
        order.insert(slot, axis)
    return order


def natural_order(formula: Formula) -> list[int]:
    return axis_order(len(formula.shape), list(parts(formula.sample())))


class Lowering:
    def __init__(self, graph: Graph, layouts: Sequence[Layout], can_swap: bool) -> None:
        self.kernel = Kernel(graph, [], [], {}, [], is_recursive=recurs(graph.nodes))
        self.functions: dict[Hashable, Kernel] = {}  # by their graphs, and how they get buffers
        self._can_swap, self._outputs = can_swap, set(graph.outputs)
        self.windows = {n.output: n for n in all_nodes(graph.nodes) if n.primitive is window}
        self.position: Position | None = None
        self.body = self.kernel.body
        self._memory_of = buffer_owners(graph.nodes)
        self.uses, self._uses_left = _usual_uses(graph), _uses(graph)
        pushes = (node for node in all_nodes(graph.nodes) if node.primitive is push)
        self._taped = {node.inputs[1] for node in pushes if node.inputs[1].shape}
        self.updatable: set[Value] = set()  # own a whole buffer that no other value reads
        self._formulas: dict[Value, Formula] = {}
        for number, (value, layout) in enumerate(zip(graph.inputs, layouts, strict=True)):
            self.kernel.inputs.append(Buffer(value.dtype, value.type.size, Role.INPUT))
            strides = self._input_strides(number, value.shape, layout)
            self._formulas[value] = reading(self.kernel.inputs[-1], value.shape, strides)

    def _input_strides(self, number: int, shape: Shape, layout: Layout) -> list[Dim]:
        if layout in (Layout.C, Layout.FORTRAN):
            return dense_strides(shape, range(len(shape))[:: 1 if layout is Layout.C else -1])
        symbols = [Symbol(f"stride{number}_{axis}", None) for axis in range(len(shape))]
        self.kernel.strides.update({symbol: (number, axis) for axis, symbol in enumerate(symbols)})
        return [*(s.size for s in symbols[:-1]), 1 if layout is Layout.ROWS else symbols[-1].size]

    def formula(self, value: Value) -> Formula:
        if value not in self._formulas:
            self._formulas[value] = _literal(value)
        return self._formulas[value]

    def define(self, value: Value, formula: Formula) -> None:
        self._formulas[value] = formula
        is_output = value in self._outputs
        if value in self._taped and not is_output:
            return  # its place on the tape will hold it
        if is_output and formula.cost:
            self._formulas[value] = self.store(formula, range(value.ndim))
        elif formula.cost > DEAREST_FORMULA or (self.uses[value] > 1 and _is_dear(formula)):
            self.stored(value)

    def move_into(self, value: Value, target: Formula) -> None:
        """Store a value in `target`, and read it from there afterwards if it is costly."""
        formula = self.formula(value)
        self.assign(target, formula)
        if formula.cost and value not in self.updatable:
            self._formulas[value] = target

    def is_used(self, value: Value) -> bool:
        return self._uses_left[value] > 0

    def pass_uses(self, values: Iterable[Value]) -> None:
        self._uses_left.subtract(values)

    def before_regions(self, node: Node) -> None:
        """Store the outer values that a node's regions would recompute at a cost, or overwrite."""
        for owner in dict.fromkeys(written_buffers(node, self._memory_of)):
            for buffer in self._formulas[owner].reads if owner in self._formulas else ():
                self.before_writing(buffer)
                for value in node.uses():
                    self.detach(value, buffer)
        for value in node.captures():
            if self.formula(value).cost > CHEAP:
                self.stored(value)

    @contextmanager
    def inside(self, region: Graph, body: list[Statement]) -> Iterator[None]:
        outer = self.body, self.uses, self._uses_left, self.updatable, self._formulas
        self.body, self.uses, self._uses_left = body, _usual_uses(region), _uses(region)
        self.updatable, self._formulas, position = set(), dict(self._formulas), self.position
        yield
        self.position = position
        self.body, self.uses, self._uses_left, self.updatable, self._formulas = outer

    @contextmanager
    def aside(self, body: list[Statement]) -> Iterator[None]:
        """Emit the block's statements into a rarely run `body`, whose stores are not reused."""
        outer = self.body, self._formulas
        self.body, self._formulas = body, dict(self._formulas)
        yield
        self.body, self._formulas = outer

    def overwrite(
        self,
        target: Formula,
        value: Value,
        combine: Primitive | None = None,
        is_picked: bool = False,
    ) -> None:
        """Write a value to `target`, through a copy if it reads other elements of that buffer."""
        if 0 in target.shape:
            return
        written = place(target, probes(target.shape))
        if self._clashes(target, value, is_picked):
            self.detach(value, written.buffer)
        self.before_writing(written.buffer)
        source = self.formula(value)
        self.nest(
            target.shape,
            lambda at: [_update(place(target, at), source.at(at), combine, is_picked)],
            in_order=is_picked,  # the last of equal indices wins
        )

    def overwrite_where(self, target: Formula, value: Value, mask: Value) -> None:
        (buffer,) = target.reads
        for operand in (value, mask):
            if self._clashes(target, operand):
                self.detach(operand, buffer)
        self.before_writing(buffer)
        operands = self.formula(mask), self.formula(value), target

        def store(at: Indices) -> list[Store]:
            return [Store(place(target, at), apply(only_if, *(x.at(at) for x in operands)))]

        self.nest(target.shape, store)

    def _clashes(self, target: Formula, value: Value, is_picked: bool = False) -> bool:
        written = place(target, probes(target.shape))
        return any(
            is_picked or part.indirect or part.offset != written.offset
            for part in parts(self.formula(value).sample())
            if isinstance(part, Element) and part.buffer is written.buffer
        )

    def gains_by_swap(self, whole: Formula, target: Formula, value: Value) -> bool:
        """Return whether this write should fill a second buffer and swap, to spare a large copy."""
        is_large = estimate(product(whole.shape)) >= SMALLEST_SWAPPED
        is_own = _fills_a_buffer(whole)
        return self._can_swap and is_large and is_own and self._clashes(target, value)

    def swap(self, old: Formula, new: Formula) -> None:
        (kept,), (other,) = old.reads, new.reads
        self.before_writing(kept)
        kept.role = other.role = Role.SWAPPED
        self.body.append(Swap((kept, other)))

    def before_writing(self, buffer: Buffer) -> None:
        """Store each still needed formula that reads `buffer`, before the buffer is changed."""
        self._uses_left = +self._uses_left
        for value in self._uses_left:
            if value in self._formulas:
                self.detach(value, buffer)

    def detach(self, value: Value, buffer: Buffer) -> None:
        if buffer in self.formula(value).reads and value.type.kind is not Kind.BUFFER:
            self._formulas[value] = self.store(self.formula(value))

    def stored(self, value: Value) -> Formula:
        """Return the value as plain reads of memory, storing it first if need be."""
        if self.formula(value).cost:
            self._formulas[value] = self.store(self.formula(value))
        return self._formulas[value]

    def spread(self, value: Value, shape: Shape) -> Formula:
        """Return a value's formula broadcast to `shape`, storing it first if it is costly."""
        formula = self.formula(value)
        if formula.cost > CHEAP and product(shape) != value.type.size:
            formula = self.stored(value)
        return formula.broadcast(shape)

    def store(self, formula: Formula, order: Sequence[int] | None = None) -> Formula:
        order = natural_order(formula) if order is None else order
        result = allocate(formula.sample().dtype, formula.shape, order)
        self.assign(result, formula)
        return result

    def assign(self, target: Formula, source: Formula) -> None:
        self.nest(target.shape, lambda at: [Store(place(target, at), source.at(at))])

    def nest(
        self, shape: Shape, body: Callable[[Indices], list[Store]], in_order: bool = False
    ) -> None:
        """Emit loops over `shape` around the stores of `body`, unrolling a short innermost axis."""
        sample = list(expressions([*body(probes(shape))]))
        order = range(len(shape)) if in_order else axis_order(len(shape), sample)
        looped = [axis for axis in order if shape[axis] != 1]
        unrolled = looped.pop() if looped and is_short(shape[looped[-1]]) else None
        indices: list[Dim] = [0] * len(shape)
        for depth, axis in enumerate(looped):
            indices[axis] = loop_variable(depth).size
        stores = []
        for index in [0] if unrolled is None else range(estimate(shape[unrolled])):
            stores += body([index if axis == unrolled else at for axis, at in enumerate(indices)])
        for store in stores:
            store.position = self.position
        nest: list[Statement] = [*stores]
        for depth, axis in reversed(list(enumerate(looped))):
            nest = [Loop(loop_variable(depth), shape[axis], nest)]
        self.body += nest

    def output(self, value: Value) -> Buffer:
        """Return a fresh buffer in C order that holds the value."""
        formula = self.formula(value)
        stays_in_registers = is_short(value.type.size)
        if stays_in_registers or not _fills_a_buffer(formula):
            formula = self.store(formula, range(value.ndim))
        buffer = place(formula, [0] * value.ndim).buffer
        buffer.role = Role.OUTPUT
        return buffer


def _update(
    target: Element, value: Expression, combine: Primitive | None, is_picked: bool
) -> Store:
    """Return a store of the value, as an accumulation if its order cannot change the result."""
    match value:
        case Apply(
            el.add | el.subtract | el.maximum | el.minimum as step, (Element() as old, term)
        ):
            is_own = old.buffer is target.buffer and old.offset == target.offset
            is_extreme = target.dtype == FLOAT and step in (el.maximum, el.minimum)
            is_exact = target.dtype.kind in "iu" or is_extreme
            is_own &= old.buffer.role is not Role.INPUT  # a total is stored even after no trips
            if (
                is_exact
                and is_own
                and not (combine or is_picked or old.indirect or target.indirect)
            ):
                if step is el.subtract:
                    return Store(target, apply(el.negative, term), el.add)
                return Store(target, term, step)
    return Store(target, value, combine)


def _uses(graph: Graph) -> Counter[Value]:
    return Counter([*(value for node in graph.nodes for value in node.uses()), *graph.outputs])


def _usual_uses(graph: Graph) -> Counter[Value]:
    """Count each value's uses apart from side exits, which can afford to compute it again."""
    exits = (node for node in graph.nodes if node.primitive.effect is Effect.EXIT)
    states = (node.inputs[node.primitive is check :] for node in exits)
    return _uses(graph) - Counter(value for state in states for value in state)


def is_short(length: Dim) -> bool:
    return isinstance(length, int) and 0 < length <= LONGEST_UNROLLED


def all_indices(shape: Shape) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(estimate(dim)) for dim in shape)))


def _literal(value: Value) -> Formula:
    if not value.shape:
        return Formula((), lambda _: Literal(value.literal, value.dtype))
    buffer = Buffer(value.dtype, value.type.size, Role.CONSTANT, np.ravel(value.literal))
    return reading(buffer, value.shape, dense_strides(value.shape))


def of_indices(shape: Shape, index: Callable[[Indices], Dim]) -> Formula:
    return Formula(shape, lambda indices: Index(index(indices)))


def _streams(formula: Formula) -> int:
    """Count the buffers that a formula reads and that are about as large as itself."""
    size = estimate(product(formula.shape))
    return sum(4 * estimate(buffer.size) > size for buffer in formula.reads)


def _is_dear(formula: Formula) -> bool:
    return formula.cost > CHEAP or _streams(formula) > 1


def is_cheap_to_remake(formula: Formula) -> bool:
    return 0 < formula.cost <= CHEAP and not _streams(formula)


def _fills_a_buffer(formula: Formula) -> bool:
    match formula.strided():
        case Element(buffer, 0), strides if buffer.role in (Role.SCRATCH, Role.SWAPPED):
            return buffer.size == product(formula.shape) and strides == dense_strides(formula.shape)
    return False
