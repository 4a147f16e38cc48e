"""Cuts products with very many rows into tiles, together with the loops over those rows.

Fusion then takes each tile through the whole chain while it is in the cache.
"""

from dataclasses import replace

from pijit.executor.nests.dependence import accesses, written_in
from pijit.executor.nests.edits import of_kind, substitute_in
from pijit.executor.nests.fusion import fuse
from pijit.executor.nests.ir import (
    Element,
    Literal,
    Loop,
    Matrix,
    Product,
    Statement,
    Store,
    estimate,
    loop_variable,
)
from pijit.ir.sizes import Dim, Symbol, ceil_divide, smaller

TILE_BYTES, FEWEST_TILES = 48 * 1024, 4
FEWEST_ROWS, ROW_UNIT = 96, 48  # the unit suits the kernels of products


def tile(body: list[Statement], depth: int = 0) -> list[Statement]:
    for loop in of_kind(Loop, body):
        loop.body = tile(loop.body, depth + 1)
    for count in dict.fromkeys(map(_long_side, of_kind(Product, body))):
        products = [each for each in of_kind(Product, body) if _long_side(each) == count]
        length = min(map(_rows_that_fit, products))
        if length < FEWEST_ROWS or estimate(count) < FEWEST_TILES * length:
            continue
        if loops := _loops_beside(products, count, body, depth):
            tiles = _Tiles(count, length, depth)
            cut: dict[Statement, list[Statement]] = {p: tiles.of_product(p) for p in products}
            cut |= {each: [tiles.of_loop(each)] for each in loops}
            body = fuse([part for each in body for part in cut.get(each, [each])])
    return body


def _long_side(product: Product) -> Dim:
    return max(product.left.rows, product.left.columns, key=estimate)


def _rows_that_fit(product: Product) -> int:
    sides = map(estimate, (product.left.rows, product.left.columns, product.right.columns))
    width = sum(sides) - estimate(_long_side(product))
    row_bytes = max(width, 1) * product.result.first.dtype.itemsize
    return TILE_BYTES // row_bytes // ROW_UNIT * ROW_UNIT


def _loops_beside(
    products: list[Product], count: Dim, body: list[Statement], depth: int
) -> list[Loop]:
    """Return the loops over the same rows that lead to the operands or follow from the results."""
    written = written_in(body)
    reached = written & accesses([*products]).keys()
    others = {
        each: written & accesses([each]).keys()
        for each in body
        if isinstance(each, Loop) and (each.variable, each.extent) == (loop_variable(depth), count)
    }
    found: list[Loop] = []
    while near := [loop for loop, buffers in others.items() if buffers & reached]:
        found += near
        reached = reached.union(*map(others.pop, near))
    return found


class _Tiles:
    def __init__(self, count: Dim, length: int, depth: int) -> None:
        self._depth, self._variable = depth, Symbol(f"tile{depth}")
        self._count, self._length = ceil_divide(count, length), length
        self._first = length * self._variable.size
        is_even = isinstance(count, int) and count % length == 0
        self._rows = length if is_even else smaller(length, count - self._first)

    def _around(self, statement: Statement) -> Loop:
        return Loop(self._variable, self._count, [statement])

    def of_loop(self, loop: Loop) -> Loop:
        substitute_in(loop.body, {loop.variable: self._first + loop.variable.size})
        return self._around(replace(loop, extent=self._rows, usual=self._length))

    def of_product(self, product: Product) -> list[Statement]:
        result, left, right = product.matrices
        if _long_side(product) == left.rows:
            part = replace(product, result=self._down(result), left=self._down(left))
            return [self._around(part)]
        left = self._down(left.turned()).turned()
        part = replace(product, left=left, right=self._down(right), adds=True)
        return [self._zeroed(product), self._around(part)]

    def _down(self, matrix: Matrix) -> Matrix:
        first = replace(matrix.first, offset=matrix.first.offset + self._first * matrix.row_stride)
        return matrix._replace(first=first, rows=self._rows)

    def _zeroed(self, product: Product) -> Loop:
        (first, rows, columns, *_), slot = product.result, loop_variable(self._depth)
        target = Element(first.buffer, first.offset + slot.size)
        zero = Store(target, Literal(0, first.dtype), position=product.position)
        return Loop(slot, rows * columns, [zero])
