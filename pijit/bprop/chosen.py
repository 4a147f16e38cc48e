"""Pulls the gradient of a minimum, a maximum or an index back through the chosen items alone.

The steps that made the operand are emitted again for just those items, which lie on a new first
axis. The sweep then goes through the copies, and leaves out the large originals.
"""

from collections.abc import Callable, Sequence

from pijit.bprop.adjoints import Adjoints
from pijit.bprop.squares import Surroundings
from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Dim, Shape, product
from pijit.ir.types import INT
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.reductions import reduce_max, reduce_min, reduce_sum
from pijit.ops.primitives.runtime import as_size, size_value

LEAST_WORK, LEAST_SHRINKING = 50_000, 16  # cycles of the steps, and items for each chosen one

Choice = tuple[Value | None, ...]  # for each axis, the positions of the items, or None for all


def narrowed(
    node: Node, around: Surroundings, adjoints: Adjoints, is_plain: Callable[[Node], bool]
) -> list[Node] | None:
    """Emit copies of the steps before a choice, give them its cotangent, and return them.

    This is None if it would not pay. `is_plain` says which steps may be copied.
    """
    if node.primitive not in (reduce_max, reduce_min, move.gather, move.window):
        return None
    x, hint = node.inputs[0], current().hint
    size, chosen = hint(x.type.size), hint(node.output.type.size)
    if size is None or chosen is None or size < LEAST_SHRINKING * max(chosen, 1):
        return None
    steps = _sole_steps(node, around, adjoints, is_plain)
    if sum(_work(each) for out, each in steps.items() if out in around.active) < LEAST_WORK:
        return None
    choice, cotangent = _choice(node, adjoints.whole(node.output))
    earlier = set(current().graph.nodes)
    items = _Items(steps).of(x, choice)
    copies = [each for each in current().graph.nodes if each not in earlier]
    shape = (cotangent.shape[0], *_kept(x.shape, choice))
    if items.shape != shape:
        return None
    adjoints.add(items, move.reshaped(cotangent, shape))
    return copies


def _work(node: Node) -> int:
    sizes = (current().hint(value.type.size) or 0 for value in (*node.inputs, node.output))
    return max(sizes) * (1 if node.primitive is reduce_sum else node.primitive.cost)


def _sole_steps(
    end: Node, around: Surroundings, adjoints: Adjoints, is_plain: Callable[[Node], bool]
) -> dict[Value, Node]:
    """Return, by result, the nodes before `end` that get no cotangent but by way of it."""
    steps, members, pending = dict[Value, Node](), {end}, [end.inputs[0]]
    while pending:
        node = around.producers.get(value := pending.pop())
        if node is None or value in steps or adjoints.has(value) or adjoints.is_in_buffer(value):
            continue
        if members >= around.users[value] or value not in around.active:
            if not (_is_itemwise(node) and is_plain(node)):
                continue
            steps[value] = node
            members.add(node)
            pending += node.inputs
    return steps


def _is_itemwise(node: Node) -> bool:
    if node.primitive is move.reshape:
        return _long(node.inputs[0].shape) == _long(node.output.shape)
    is_moved = node.primitive in (move.broadcast, move.transpose)
    return is_moved or node.primitive.is_elementwise or node.primitive is reduce_sum


def _long(shape: Shape) -> list[Dim]:
    return [dim for dim in shape if dim != 1]


def _kept(shape: Shape, choice: Choice) -> Shape:
    return tuple(dim if at is None else 1 for dim, at in zip(shape, choice, strict=True))


def _choice(node: Node, cotangent: Value) -> tuple[Choice, Value]:
    """Return the items that a node picks, and their cotangents along a first axis."""
    x, *indices = node.inputs
    if node.primitive is move.gather:
        picked = el.broadcast_shape(*(index.shape for index in indices))
        count, rest = product(picked), x.shape[len(indices) :]
        flat = (move.reshaped(move.expanded(index, picked), (count,)) for index in indices)
        return (*flat, *[None] * len(rest)), move.reshaped(cotangent, (count, *rest))
    if node.primitive is move.window:
        places = _unravelled(move.iota(length=(count := node.output.type.size)), node.output.shape)
        parts = zip(places, node.attributes["starts"], node.attributes["steps"], strict=True)
        choice = tuple(at * size_value(step) + size_value(start) for at, start, step in parts)
        return choice, move.reshaped(cotangent, (count,))
    is_hit = move.reshaped(el.equal(x, node.output), (x.type.size,))
    hits = as_size(move.reshaped(reduce_sum(el.cast(is_hit, INT), axes=(0,)), ()), minimum=0)
    places, axes = _unravelled(move.nonzero(is_hit, count=hits), x.shape), node.attributes["axes"]
    groups = [at * 0 if axis in axes else at for axis, at in enumerate(places)]
    ties = move.add_at(
        move.filled(0, x.dtype, cotangent.shape), move.filled(1, x.dtype, (hits,)), *groups
    )
    return tuple(places), move.gather(cotangent, *groups) / move.gather(ties, *groups)


def _unravelled(flat: Value, shape: Shape) -> list[Value]:
    strides = (product(shape[axis + 1 :]) for axis in range(len(shape)))
    return [flat // size_value(s) % size_value(n) for s, n in zip(strides, shape, strict=True)]


class _Items:
    """This computes chosen items. A chosen axis keeps its place, with length 1."""

    def __init__(self, steps: dict[Value, Node]) -> None:
        self._steps = steps
        self._made: dict[tuple[Value, Choice], Value] = {}

    def of(self, x: Value, choice: Choice) -> Value:
        choice = tuple(None if dim == 1 else at for dim, at in zip(x.shape, choice, strict=True))
        if (x, choice) not in self._made:
            node = self._steps.get(x)
            self._made[x, choice] = self._computed(node, choice) if node else _gathered(x, choice)
        return self._made[x, choice]

    def _aligned(self, x: Value, choice: Choice) -> Value:
        """Return the items of an operand that is broadcast."""
        if x.literal is not None and not x.shape:
            return x
        found = self.of(x, choice[len(choice) - x.ndim :])
        return move.reshaped(
            found, (found.shape[0], *[1] * (len(choice) - x.ndim), *found.shape[1:])
        )

    def _computed(self, node: Node, choice: Choice) -> Value:
        x, kept = node.inputs[0], _kept(node.output.shape, choice)
        if node.primitive.is_elementwise:
            return node.primitive(
                *(self._aligned(y, choice) for y in node.inputs), **node.attributes
            )
        if node.primitive is reduce_sum:
            return reduce_sum(self.of(x, choice), axes=_after_the_first(node.attributes["axes"]))
        if node.primitive is move.transpose:
            axes = node.attributes["axes"]
            found = self.of(x, tuple(choice[axes.index(axis)] for axis in range(x.ndim)))
            return move.transpose(found, axes=(0, *_after_the_first(axes)))
        if node.primitive is move.broadcast:
            found = self._aligned(x, choice)
            return move.expanded(found, (*(found.shape[:1] or (1,)), *kept))
        long = (at for dim, at in zip(node.output.shape, choice, strict=True) if dim != 1)
        found = self.of(x, tuple(None if dim == 1 else next(long) for dim in x.shape))
        return move.reshaped(found, (found.shape[0], *kept))


def _after_the_first(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _gathered(x: Value, choice: Choice) -> Value:
    own = el.identity(x, distinct=True)  # so that no copy is taken for an earlier node
    chosen = {axis: at for axis, at in enumerate(choice) if at is not None}
    if not chosen:
        return move.reshaped(own, (1, *x.shape))
    order = [*chosen, *(axis for axis in range(x.ndim) if axis not in chosen)]
    found = move.gather(move.transposed(own, order), *chosen.values())
    return move.reshaped(found, (found.shape[0], *_kept(x.shape, choice)))
