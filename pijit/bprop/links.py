"""Says which elements of its operands each element of a primitive's result may depend on.

An element's *label* is an integer, and 0 stands for a constant. What only moves elements moves
their labels too. What combines them gives new labels, and notes a *link* from each to the old ones.
"""

import contextlib
from collections.abc import Iterator, Sequence

from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Dim, Shape, product
from pijit.ir.types import INT
from pijit.ops.primitives import buffers, convolution, decompositions, linalg, reductions
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives.filters import correlation
from pijit.ops.primitives.guides import guided
from pijit.ops.primitives.interpolation import interp
from pijit.ops.primitives.library import no_derivative
from pijit.ops.primitives.matrix_equations import expm
from pijit.ops.primitives.ordering import on_axis
from pijit.ops.primitives.runtime import as_size, size_value
from pijit.ops.primitives.spectra import SPECTRA
from pijit.ops.primitives.ufunc_calls import ufunc_call

Labels = Sequence[Value | None]  # for each operand, with None for a constant

_SCANS = {reductions.cumsum, reductions.cumprod, reductions.cummax, reductions.cummin}
_SCANS |= {reductions.recurrence}
_ON_MATRICES = {linalg.inv, linalg.solve, linalg.solve_upper, linalg.cholesky, linalg.det}
_ON_MATRICES |= {linalg.slogdet, linalg.adjugate, linalg.adjugate_slope, decompositions.qr}
_ON_MATRICES |= {expm, *SPECTRA}


def constants(shape: Shape) -> Value:
    return move.filled(0, INT, shape)


def _flat(x: Value) -> Value:
    return move.reshaped(x, (x.type.size,))


def _counting(shape: Shape, axis: int) -> Value:
    return on_axis(move.iota(length=shape[axis]), axis, len(shape))


class Links:
    """This emits the code that hands out labels and notes the links between them."""

    def __init__(self) -> None:
        self._next, self._count = buffers.allocate(size_value(1)), buffers.allocate(size_value(0))
        self._ends = [buffers.rows(dtype=INT, shape=()) for _ in range(2)]

    def noted(self) -> list[Value]:
        """Return the labels that depend on others, and those others, as two vectors."""
        count = as_size(buffers.read(self._count), minimum=0)
        return [buffers.read(buffers.some_rows(ends, 0, count)) for ends in self._ends]

    @contextlib.contextmanager
    def reversed(self) -> Iterator[None]:
        """Make the links that the block notes point the other way, as in a transpose."""
        self._ends.reverse()
        yield
        self._ends.reverse()

    def _taken(self, counter: Value, amount: Dim) -> Value:
        first = el.identity(buffers.read(counter), distinct=True)
        buffers.store(buffers.write, counter, first + size_value(amount))
        return first

    def fresh(self, shape: Shape) -> Value:
        first = self._taken(self._next, count := product(shape))
        return move.reshaped(move.iota(length=count), shape) + first if shape else first

    def link(self, results: Value, operands: Value) -> None:
        """Note that some labels depend on others. The two broadcast against each other."""
        shape = el.broadcast_shape(results.shape, operands.shape)
        start = as_size(self._taken(self._count, count := product(shape)), minimum=0)
        for ends, labels in zip(self._ends, (results, operands), strict=True):
            buffers.make_room(ends, start + count)
            rows = buffers.some_rows(ends, start, count)
            buffers.store(buffers.write, rows, _flat(move.expanded(labels, shape)))

    def joined(self, operands: Labels, shape: Shape) -> Value:
        """Return labels that depend on all that broadcasts against them in the operands."""
        found = self.fresh(shape)
        for labels in dict.fromkeys(x for x in operands if x is not None):
            self.link(found, labels)
        return found

    def union(self, operands: Labels, shape: Shape) -> Value:
        """Return the labels of an elementwise result."""
        first, *others = [*dict.fromkeys(x for x in operands if x is not None)] or [constants(())]
        return self.joined(operands, shape) if others else move.expanded(first, shape)

    def add(self, buffer: Value, labels: Value, indices: Sequence[Value]) -> None:
        """Make some elements of a buffer of labels depend on more. An index may be repeated."""

        def held() -> Value:
            return move.gather(buffers.read(buffer), *indices) if indices else buffers.read(buffer)

        buffers.store(buffers.write, buffer, self.joined([held()], labels.shape), *indices)
        self.link(held(), labels)

    def through(self, node: Node, operands: Labels) -> list[Value]:
        """Return the labels of a node's results, for a primitive that takes no indices."""
        primitive, attributes, shape = node.primitive, node.attributes, node.outputs[0].shape
        if primitive.c == "0" or primitive is no_derivative:  # they give zeros, or raise
            found = constants(())
        elif primitive is guided:
            found = self.union(operands[1:], shape)
        elif primitive.is_elementwise or primitive is ufunc_call:
            found = self.union(operands, shape)
        elif primitive in _SCANS:
            found = self._scanned(operands, shape, attributes["axis"])
        elif primitive in reductions.COMBINERS:
            found = self.joined(operands, shape)
        elif primitive.is_call and "axis" in attributes:  # as a sort or a Fourier transform
            found = self.joined(operands[:1], move.replaced(shape, attributes["axis"], 1))
        elif primitive in (convolution.convolve, correlation):
            found = self._convolved(node, operands)
        elif primitive is interp:
            found = self.union([operands[0], self.joined(operands[1:], ())], shape)
        elif primitive in _ON_MATRICES:
            return self._by_matrix(node, operands)
        else:
            found = self.joined(operands, ())
        return [move.expanded(found, value.shape) for value in node.outputs]

    def _scanned(self, operands: Labels, shape: Shape, axis: int) -> Value:
        found = self.joined(operands, shape)
        places = _counting(shape, axis)
        self.link(found, el.where(places > 0, found - size_value(product(shape[axis + 1 :])), 0))
        return found

    def _convolved(self, node: Node, operands: Labels) -> Value:
        (x, kernel), found = node.inputs, self.fresh(node.output.shape)
        is_full = node.attributes.get("mode") == "full"
        # The leading axes run over the shorter of `x` and the result, and the rest over the taps.
        shape = (*(x if is_full else found).shape, *kernel.shape)
        places = [_counting(shape, axis) for axis in range(x.ndim)]
        shifted = [at + _counting(shape, x.ndim + axis) for axis, at in enumerate(places)]
        results = move.gather(found, *(shifted if is_full else places))
        if operands[0] is not None:
            self.link(results, move.gather(operands[0], *(places if is_full else shifted)))
        if operands[1] is not None:
            self.link(results, operands[1])
        return found

    def _by_matrix(self, node: Node, operands: Labels) -> list[Value]:
        batch = el.broadcast_shape(*(value.shape[:-2] for value in node.inputs))
        each = self.joined(operands, (*batch, 1, 1))
        return [
            move.expanded(move.reshaped(each, batch + (1,) * (x.ndim - len(batch))), x.shape)
            if x.type.is_inexact
            else constants(x.shape)
            for x in node.outputs
        ]

    def product(self, left: Value | None, right: Value | None, shape: Shape) -> Value:
        """Return the labels of a matrix product, in which each row meets each column."""
        rows = None if left is None else self.joined([left], (*left.shape[:-1], 1))
        narrow = () if right is None else move.replaced(right.shape, right.ndim - 2, 1)
        return self.union([rows, None if right is None else self.joined([right], narrow)], shape)

    def thinned_product(self, mask: Value, right: Value, shape: Shape) -> Value:
        """Return the labels of a product whose constant left factor is zero outside the mask.

        A row with no zeros gets one link, to a label that stands for the whole column.
        """
        batch, terms = shape[:-2], mask.shape[-1]
        mask = move.expanded(mask, (*batch, *mask.shape[-2:]))
        is_full = reductions.reduce_prod(mask, axes=(mask.ndim - 1,))
        found = self.joined([el.where(is_full, self.product(None, right, shape), 0)], shape)
        is_term = _flat(mask & ~is_full)
        count = reductions.reduce_sum(el.cast(is_term, INT), axes=(0,))
        places = move.nonzero(is_term, count=as_size(move.reshaped(count, ()), minimum=0))
        rows, matrices = places // size_value(terms), product(batch)
        results = move.reshaped(found, (matrices * shape[-2], shape[-1]))
        operands = move.expanded(right, (*batch, *right.shape[-2:]))
        operands = move.reshaped(operands, (matrices, *right.shape[-2:]))
        picked = move.gather(operands, rows // size_value(shape[-2]), places % size_value(terms))
        self.link(move.gather(results, rows), picked)
        return found
