"""Turns a loop's thin matrix products into few large ones, which are far faster."""

from pijit.executor.rewrites.bounds import Bounds, size_of
from pijit.ir.analysis import all_nodes
from pijit.ir.builder import current
from pijit.ir.graph import Graph, Node, Value
from pijit.ir.sizes import Dim, Size, Symbol, as_symbol, coefficient, substitute, symbols_in
from pijit.ops.primitives import buffers, runtime
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import matmul, swap_last

THINNEST_SIDE = 8  # above this, the product of one trip is fast enough
FEWEST_TRIPS, SMALLEST_MATRIX = 8, 64
LARGEST_BATCH, MOST_GROWTH = 1 << 22, 16  # elements; and results for each element of the operand
LONGEST_ROW_TO_TURN = 100


class Batcher:
    """A batcher merges a loop's small matrix products into large ones, before or `after` it."""

    def __init__(self, loop: Node, bounds: Bounds, owners: dict[Value, Value]) -> None:
        (self._body,), self._loop, self._owners = loop.regions, loop, owners
        self._bounds = bounds.inside(self._body.inputs[0], loop.inputs[0])
        self._producers = {value: node for node in self._body.nodes for value in node.outputs}
        self._own = {*self._producers, *self._body.inputs}
        bound = (node.binds() for node in self._body.nodes)
        self._symbols = symbols_in((self._body.inputs[0].type, *bound))
        self._trips, self.after = size_of(loop.inputs[0]), Graph("after")
        index = as_symbol(self._body.inputs[0].type.equals)
        assert index
        self._index: Symbol = index

    def run(self) -> None:
        if isinstance(self._trips, int) and self._trips < FEWEST_TRIPS:
            return
        is_counted = bool(self._body.outputs[0].literal)
        nodes: list[Node] = []
        for node in self._body.nodes:
            self._bounds.note(node)
            current().position, instead = node.position, Graph("instead")
            if node.primitive is matmul and node.output.ndim == 2 and node.output.type.is_float:
                if not (is_counted and self._ahead(node, instead)):
                    self._with_long_rows(node)
            elif node.primitive is buffers.accumulate and node.is_backward and is_counted:
                self._afterwards(node, instead)
            nodes += instead.nodes or [node]
        self._body.nodes = nodes

    def _ahead(self, node: Node, instead: Graph) -> bool:
        """Try to replace `x[i] @ W` in a loop by a row of `x @ W`; return whether that was done."""
        left, right = node.inputs
        is_left = right not in self._own
        thin, fixed = (left, right) if is_left else (right, left)
        count, depth = thin.shape if is_left else thin.shape[::-1]
        width, trips = node.output.shape[is_left], self._trips
        if trips is None or fixed in self._own or not _is_large(fixed):
            return False
        is_thin = _is_at_most(count, THINNEST_SIDE if is_left else 1)
        fits = _is_at_most(trips * count * width, LARGEST_BATCH)
        fits |= _is_at_most(width - MOST_GROWTH * depth, 0)
        if not (is_thin and fits) or (rows := self._for_all_trips(thin, trips)) is None:
            return False
        rows = move.reshaped(rows, (trips * count, depth))
        batch = matmul(rows, fixed if is_left else swap_last(fixed))
        with current().inside(instead):
            own = move.along(batch, 0, self._index.size * count, count)
            move.reshape(own, shape=node.output.shape)
        instead.nodes[-1].outputs = node.outputs
        return True

    def _for_all_trips(self, value: Value, trips: Dim) -> Value | None:
        """If `value` is `x[i]` for the loop's index `i`, return those rows of `x` for all trips."""
        node = self._producers.get(value)
        while node and node.primitive is move.reshape:
            node = self._producers.get(node.inputs[0])
        if node is None or node.primitive is not move.window or node.inputs[0] in self._own:
            return None
        start, *starts = map(self._bounds.plain, node.attributes["starts"])
        (_, *steps), (length, *shape) = node.attributes["steps"], node.output.shape
        step, first = coefficient(start, self._index), substitute(start, {self._index: 0})
        is_fixed = self._symbols.isdisjoint(symbols_in((first, *starts, *steps, *shape)))
        if step not in (1, -1) or length != 1 or not (is_fixed and self._bounds.is_safe_view(node)):
            return None
        box = {"starts": (first, *starts), "steps": (step, *steps), "shape": (trips, *shape)}
        return move.window(node.inputs[0], **box)

    def _with_long_rows(self, node: Node) -> None:
        """Make `W @ v` in a loop read a column-major copy of `W`, if the rows of `W` are short."""
        matrix, vector = node.inputs
        rows, length = matrix.shape
        source = current().producers.get(matrix)
        is_turned = source is not None and source.primitive is move.transpose
        if matrix in self._own or is_turned or vector.shape[1] != 1 or not _is_large(matrix):
            return
        if _is_at_most(length, LONGEST_ROW_TO_TURN) and not _is_at_most(rows, THINNEST_SIDE):
            node.inputs = swap_last(buffers.read(buffers.allocate(swap_last(matrix)))), vector

    def _afterwards(self, node: Node, instead: Graph) -> None:
        """Replace `total += outer(a, b)` in a loop by one product of the stacked `a` and `b`."""
        target, value, *indices = node.inputs
        source, is_turned = self._producers.get(value), False
        if source and source.primitive is move.transpose and source.attributes["axes"] == (1, 0):
            source, is_turned = self._producers.get(source.inputs[0]), True
        if indices or target in self._own or source is None or source.primitive is not matmul:
            return
        depth = source.inputs[0].shape[-1]
        is_worth_it = value.ndim == 2 and value.type.is_float and _is_large(value)
        if not (is_worth_it and _is_at_most(depth, THINNEST_SIDE) and self._only_adds(target)):
            return
        count = self._count() * depth
        stacks = [
            buffers.allocate(move.filled(0, value.dtype, (count, n))) for n in source.output.shape
        ]
        with current().inside(instead):
            factors = swap_last(source.inputs[0]), source.inputs[1]
            for stack, factor in zip(stacks, factors, strict=True):
                rows = move.along(stack, 0, self._index.size * depth, depth)
                buffers.store(buffers.write, rows, factor)
        with current().inside(self.after):
            left, right = map(buffers.read, stacks[::-1] if is_turned else stacks)
            buffers.store(buffers.accumulate, target, matmul(swap_last(left), right))

    def _only_adds(self, target: Value) -> bool:
        return all(
            node.primitive is buffers.accumulate or node.primitive.is_view
            for node in all_nodes(self._body.nodes)
            if self._owners[target] in map(self._owners.get, node.inputs)
        )

    def _count(self) -> Dim:
        if self._trips is None:
            self._trips = Symbol(f"{self._index.name}_trips").size
            runtime.measure(self._loop.inputs[0], binds=self._trips)
        return self._trips


def _is_at_most(dim: Dim, limit: int) -> bool:
    return isinstance(dim, int) and dim <= limit


def _is_large(matrix: Value) -> bool:
    size = matrix.type.size
    return 1 not in matrix.shape and (isinstance(size, Size) or size >= SMALLEST_MATRIX)
