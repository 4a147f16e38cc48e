"""Cuts a loop at its thin products with a shared matrix, so that each serves many trips at once.

The trips go in blocks. Each piece of the body runs for a whole block and stacks what later pieces
need, and one large product lies between two pieces.
"""

from pijit.executor.rewrites.bounds import size_of, typical_size
from pijit.executor.rewrites.thin_products import FEWEST_TRIPS, THINNEST_SIDE
from pijit.ir.analysis import all_nodes, buffer_owners, repeats, written_buffers
from pijit.ir.builder import Builder, current
from pijit.ir.cloning import Copies, copied
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import (
    Dim,
    Symbol,
    as_symbol,
    ceil_divide,
    exact_quotient,
    larger,
    smaller,
    symbols_in,
)
from pijit.ir.types import BOOL, INT, Kind, Type
from pijit.ops.primitives import buffers, control, runtime
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import matmul, swap_last

CPU_BLOCK, GPU_BLOCK = 64, 16384  # trips
SMALLEST_MATRIX = 256  # elements


def distributed(graph: Graph, block: int) -> Graph:
    with Builder(graph).active():
        _distribute(graph, buffer_owners(graph.nodes), block)
    return graph


def _distribute(graph: Graph, owners: dict[Value, Value], block: int) -> None:
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for region in node.regions:
            _distribute(region, owners, block)
        cutter = _Cutter(node, owners) if _may_be_cut(node) else None
        if cutter and cutter.pays():
            with current().inside(instead := Graph("instead")):
                cutter.emit(block)
            owners |= buffer_owners(instead.nodes, owners)
            graph.nodes += instead.nodes
        else:
            graph.nodes.append(node)


def _may_be_cut(loop: Node) -> bool:
    """Return whether it is a counted loop with products, whose trips are linked only by buffers."""
    if not repeats(loop) or loop.inputs[1:] or not loop.regions[0].outputs[0].literal:
        return False
    trips, body = size_of(loop.inputs[0]), loop.regions[0].nodes
    if trips is None or (isinstance(trips, int) and trips < FEWEST_TRIPS):
        return False
    return any(node.primitive is matmul for node in body) and not any(
        node.primitive.effect in (Effect.HOST, Effect.CALL)
        or "slot" in node.attributes
        or any(x.type.kind is Kind.BUFFER and buffers.is_growing(x) for x in node.inputs)
        for node in all_nodes(body)
    )


def _is_remade(node: Node) -> bool:
    """Return whether each piece that needs the node's result should get a copy of the node."""
    return node.primitive.is_view or node.primitive in (runtime.size, runtime.measure)


class _Cutter:
    def __init__(self, loop: Node, owners: dict[Value, Value]) -> None:
        self._loop, (self._body,) = loop, loop.regions
        nodes, index = self._body.nodes, as_symbol(self._body.inputs[0].type.equals)
        assert index
        self._index: Symbol = index
        self._producers = {value: node for node in nodes for value in node.outputs}
        self._binders = {symbol: node for node in nodes if (symbol := node.binds())}
        self._own_symbols = {index, *self._binders}
        self._products = [nodes[place] for place in self._cuts(owners)]
        self._pieces: list[list[Node]] = []
        self._fetched: list[list[Value]] = []  # for each piece, what it takes from earlier ones
        self._plan()

    def _thin_side(self, node: Node) -> int | None:
        """Return which operand of a thin product varies, if the other is a large shared matrix."""
        if node.primitive is not matmul or node.output.ndim != 2 or not node.output.type.is_float:
            return None
        side = int(node.inputs[1] in self._producers)
        shared, count = node.inputs[1 - side], node.output.shape[side]
        is_large = 1 not in shared.shape and typical_size(shared) >= SMALLEST_MATRIX
        is_thin = isinstance(count, int) and 0 < count <= THINNEST_SIDE
        is_own = [each in self._producers for each in node.inputs]
        return side if is_large and is_thin and sum(is_own) == 1 else None

    def _cuts(self, owners: dict[Value, Value]) -> list[int]:
        """Return the places of the products that no changing buffer is used on both sides of."""
        changing = {*written_buffers(self._loop, owners), *self._producers}
        places: dict[Value, list[int]] = {}
        for place, node in enumerate(self._body.nodes):
            for inner in (x for x in all_nodes([node]) if x.primitive.effect is not Effect.NONE):
                for owner in changing.intersection(map(owners.get, inner.inputs + inner.outputs)):
                    places.setdefault(owner, []).append(place)
        return [
            place
            for place, node in enumerate(self._body.nodes)
            if self._thin_side(node) is not None
            and not any(each[0] < place < each[-1] for each in places.values())
        ]

    def _plan(self) -> None:
        """Leave effects between their products, and put other nodes in the first piece in need."""
        nodes, done, start = self._body.nodes, set(self._products), 0
        for product in [*self._products, None]:
            end = nodes.index(product) if product else len(nodes)
            piece = {
                x for x in nodes[start:end] if x.regions or x.primitive.effect is not Effect.NONE
            }
            piece -= done
            pending = [value for node in piece for value in self._needs(node)]
            pending += product.inputs if product else ()
            fetched: set[Value] = set()
            while pending:
                node = self._producers.get(value := pending.pop())
                if node in done:
                    fetched.add(value)
                elif node and node not in piece:
                    piece.add(node)
                    pending += self._needs(node)
            done |= {node for node in piece if not _is_remade(node)}
            self._pieces.append([node for node in nodes if node in piece])
            self._fetched.append([value for value in self._producers if value in fetched])
            start = end

    def _needs(self, node: Node) -> list[Value]:
        binders = (self._binders[each] for each in node.symbols() if each in self._binders)
        return [*node.uses(), *(each.output for each in binders if each is not node)]

    def pays(self) -> bool:
        """Return whether the values to stack have a fixed size, well below that of the matrices."""
        stacked = {value for values in self._fetched for value in values}
        operands = [value for product in self._products for value in product.inputs]
        shared = sum(typical_size(value) for value in operands if value not in self._producers)
        return (
            bool(self._products)
            and self._own_symbols.isdisjoint(
                symbols_in(tuple(x.shape for x in [*stacked, *operands]))
            )
            and 2 * sum(map(typical_size, stacked)) <= shared
        )

    def emit(self, most: int) -> None:
        limit, name = self._loop.inputs[0], self._index.name
        trips = size_of(limit)
        assert trips is not None
        current().position = self._loop.position
        # A tape is as long as the loop anyway, and threads can share it only among whole loops.
        has_tape = any(x.primitive in (control.push, control.pop) for x in all_nodes([self._loop]))
        if has_tape or (isinstance(trips, int) and trips <= most):
            self._emit_block(0, larger(trips, 0))
        else:
            block = Symbol(f"{name}_block").size
            with current().inside(body := _body(block)):
                length: Dim = most
                if exact_quotient(trips, most) is None:
                    rest = runtime.size_value(smaller(most, trips - most * block))
                    runtime.measure(rest, binds=(length := Symbol(f"{name}_length", 1).size))
                self._emit_block(most * block, length)
            control.emit(control.loop, [runtime.size_value(ceil_divide(trips, most))], body)
        el.maximum(limit, 0, distinct=True)
        current().graph.nodes[-1].outputs = self._loop.outputs

    def _emit_block(self, first: Dim, length: Dim) -> None:
        wanted = {value for values in self._fetched for value in values}
        stacks: dict[Value, Value] = {}
        for number, (piece, product) in enumerate(
            zip(self._pieces, [*self._products, None], strict=True)
        ):
            kept = [
                x for node in piece if not _is_remade(node) for x in node.outputs if x in wanted
            ]
            side = self._thin_side(product) if product else None
            row = Symbol(f"{self._index.name}_row").size
            targets = [_blank(value.type, length) for value in kept]
            if product and side is not None:
                thin = product.inputs[side]
                targets.append(_blank(thin.type._replace(shape=_turned(thin.shape, side)), length))
            with current().inside(body := _body(row)):
                index = runtime.measure(runtime.size_value(first + row), binds=self._index.size)
                copies: Copies = {self._body.inputs[0]: index}
                for value in self._fetched[number]:
                    copies[value] = self._row_of(stacks[value], row, value)
                body.nodes += copied(Graph("piece", nodes=piece), copies).nodes
                values = [copies[value] for value in kept]
                if side is not None:
                    values.append(swap_last(copies[thin]) if side else copies[thin])
                for target, value in zip(targets, values, strict=True):
                    own = move.along(target, 0, row, 1)
                    buffers.store(buffers.write, own, move.reshaped(value, own.shape))
            control.emit(control.loop, [runtime.size_value(length)], body)
            stacks |= zip(kept, map(buffers.read, targets), strict=False)
            if product and side is not None:
                stacks[product.output] = _product(product, side, buffers.read(targets[-1]))

    def _row_of(self, stack: Value, row: Dim, like: Value) -> Value:
        """Emit a trip's row of a stack. That of a product `W @ v` holds the transpose."""
        node, own = self._producers[like], move.along(stack, 0, row, 1)
        side = self._thin_side(node) if node in self._products else 0
        shaped = move.reshaped(own, _turned(like.shape, side))
        return swap_last(shaped) if side else shaped


def _turned(shape: tuple[Dim, ...], side: int | None) -> tuple[Dim, ...]:
    return shape[::-1] if side else shape


def _product(node: Node, side: int, stack: Value) -> Value:
    (trips, count, depth), shared = stack.shape, node.inputs[1 - side]
    current().position = node.position
    rows = move.reshaped(stack, (trips * count, depth))
    whole = matmul(rows, swap_last(shared) if side else shared)
    return move.reshaped(whole, (trips, count, whole.shape[1]))


def _blank(row: Type, length: Dim) -> Value:
    return buffers.allocate(move.filled(0, row.dtype, (length, *row.shape)), is_overwritten=True)


def _body(index: Dim) -> Graph:
    go_on = current().literal(True, BOOL)
    return Graph("body", [Value(Type(INT, (), Kind.PYTHON, index))], outputs=[go_on])
