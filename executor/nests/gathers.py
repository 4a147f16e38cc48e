"""Copies what a trip reads at indices from the data into scratch, so that lanes can share the rest.

Without this, one `points[pairs[n]]` would keep all the arithmetic of a long body scalar.
"""

from pijit.executor.nests.dependence import written_in
from pijit.executor.nests.edits import of_kind
from pijit.executor.nests.ir import (
    Bind,
    Buffer,
    Check,
    Element,
    Expression,
    Index,
    Repeat,
    Statement,
    Store,
    apply,
    converted,
    expressions,
    rewrite,
    statements,
)
from pijit.ir.sizes import Dim, Symbol, coefficient, substitute, symbols_in
from pijit.ir.types import INT
from pijit.ops.primitives import elementwise as el


def can_gather(body: list[Statement]) -> bool:
    """Return whether the symbols that a body binds serve only reads that every trip makes."""
    binds = of_kind(Bind, statements(body))
    symbols, written = {bind.symbol for bind in binds}, written_in(body)
    if len(symbols) < len(binds) or len(of_kind(Bind, body)) < len(binds):
        return False
    if any(symbols & symbols_in(each.value.of) for each in of_kind(Repeat, statements(body))):
        return False
    for statement in body:
        for leaf in expressions([statement]):
            if not isinstance(leaf, Element | Index):
                continue
            used = symbols & symbols_in(_address(leaf))
            steps = [coefficient(_address(leaf), symbol) for symbol in used]
            if any(step is None or symbols & symbols_in(step) for step in steps):
                return False
            is_made = isinstance(statement, Store | Check | Bind)
            if used and isinstance(leaf, Element) and (leaf.buffer in written or not is_made):
                return False
    return True


def gathered(body: list[Statement]) -> list[Statement]:
    """Return the body with scratch in place of its symbols, and of the elements that they pick."""
    bound: dict[Symbol, Element] = {}
    loaded: dict[tuple[Buffer, Dim], Element] = {}
    settled, rest = list[Statement](), list[Statement]()  # loads go between, after their checks

    def changed(leaf: Element | Index) -> Expression:
        used = [symbol for symbol in bound if symbol in symbols_in(_address(leaf))]
        if not used:
            return leaf
        total: Expression = Index(substitute(_address(leaf), dict.fromkeys(used, 0)))
        for symbol in used:
            step = coefficient(_address(leaf), symbol)
            assert step is not None
            total = apply(el.add, total, apply(el.multiply, Index(step), bound[symbol]))
        if isinstance(leaf, Index):
            return converted(total, leaf.dtype)
        if (key := (leaf.buffer, leaf.offset)) not in loaded:
            loaded[key] = Element(Buffer(leaf.dtype, 1))
            settled.append(Store(loaded[key], Element(leaf.buffer, 0, total)))
        return loaded[key]

    for statement in body:
        rewrite([statement], changed)
        if isinstance(statement, Bind):
            bound[statement.symbol] = Element(Buffer(INT, 1))
            rest.append(Store(bound[statement.symbol], converted(statement.value, INT)))
        else:
            rest.append(statement)
        if not isinstance(statement, Store):
            settled += rest
            rest.clear()
    return settled + rest


def _address(leaf: Element | Index) -> Dim:
    return leaf.offset if isinstance(leaf, Element) else leaf.of
