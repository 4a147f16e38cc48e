"""This finds the order in memory that NumPy would give each array, on which reshapes depend.

It is worked out only when it is asked for, from the array's `origin`, so that a function which
returns no matrix is not guarded on the layout of its arguments.
"""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator

import numpy as np

from pijit._support.devices import is_array
from pijit._support.errors import Unsupported
from pijit._support.trees import leaves
from pijit.ir.builder import current
from pijit.ir.graph import Node, Value
from pijit.ir.types import BOOL, INT
from pijit.ops.numpy.scalars import OPERATORS
from pijit.ops.primitives import elementwise as el
from pijit.tracer.state import elision
from pijit.tracer.state.outside import Reader
from pijit.tracer.state.probes import probed
from pijit.tracer.state.strides import Layout, c_layout, has_order, layout_of, viewed
from pijit.tracer.state.values import Array, Choice, Result, Target, View

MOST_CASES = 64
_PRODUCTS = (np.matmul, operator.matmul, np.dot, np.ndarray.dot)
_ALWAYS_IN_C_ORDER = {
    *(np.zeros, np.ones, np.empty, np.ndarray, np.full, np.eye, np.identity, np.tri, np.indices),
    *(np.outer, np.ascontiguousarray, np.ravel, np.ndarray.ravel, type(np.mgrid).__getitem__),
}


def is_contiguous(target: Target, operands: Iterable[object], result: Value) -> bool:
    """Return whether a new array from this call is C-contiguous, however its operands lie."""
    are_matrices = all(isinstance(x, Value) and x.ndim == 2 for x in operands)
    is_plain = target in _ALWAYS_IN_C_ORDER or (target in _PRODUCTS and are_matrices)
    return is_plain or not has_order(result.shape)


def one_of(layouts: list[Layout], tag: Value | None) -> Choice:
    """Return a run-time choice among `layouts`, indexed by `tag`, or unknown if that is None."""
    return _choice((tag,), {(number,): layout for number, layout in enumerate(layouts)})


def _choice(tags: tuple[Value | None, ...], table: dict[tuple[int, ...], Layout]) -> Choice:
    first, *others = table.values()
    return Choice(tags, table) if set(others) - {first} else Choice((), {(): first})


def number_among(choice: Choice, layouts: list[Layout]) -> Value:
    """Emit the position in `layouts` of the layout that the choice has at run time."""
    number = current().literal(0, INT)
    for case, layout in choice.table.items():
        is_it = current().literal(True, BOOL)
        for tag, wanted in zip(choice.tags, case, strict=True):
            if tag is None:
                raise Unsupported("list", "the arrays of a list lie in different orders in memory")
            is_it = is_it & el.equal(tag, wanted)
        place = current().literal(layouts.index(layout), INT)
        number = el.where(is_it, place, number) if choice.tags else place
    return number


class Orders:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def of(self, array: Array) -> Choice:
        """Return an array's layout in memory. An outside vector always counts as contiguous."""
        if array.source and not has_order(array.held.shape):
            return one_of([c_layout(array.held.ndim)], None)
        return self.exactly(array)

    def exactly(self, array: Array) -> Choice:
        pending = [array]  # a chain of calls can be longer than the recursion limit
        while pending:
            needed = next((x for x in _sources(pending[-1]) if x.layout is None), None)
            if needed is not None:
                pending.append(needed)
            elif (last := pending.pop()).layout is None:
                last.layout = self._derived(last)
        assert array.layout
        return array.layout

    def _derived(self, array: Array) -> Choice:
        usual, origin = c_layout(array.held.ndim), array.origin
        if array.source and not array.is_span:
            return one_of([self._guarded(array) or usual], None)
        if origin is None:
            return one_of([usual], None)
        sources = list(_sources(array))
        counts = {
            tag: 1 + max(case[place] for case in each.layout.table)
            for each in sources
            if each.layout
            for place, tag in enumerate(each.layout.tags)
        }
        if math.prod(counts.values()) > MOST_CASES:
            raise Unsupported("merge", "an array's order in memory depends on too many branches")
        cases = itertools.product(*map(range, counts.values()))
        table = {
            case: _in_case(array, sources, dict(zip(counts, case, strict=True))) for case in cases
        }
        return _choice(tuple(counts), table)

    def _guarded(self, outside: Array) -> Layout | None:
        assert outside.source
        data, guards = self._reader.tensors.unbox(outside.real), self._reader.guards
        array = outside.source if data is None else guards.child(outside.source, "._data")
        real = outside.real if data is None else data
        layout, why = layout_of(real), f"{outside.source.label} has the same order in memory"
        if layout is None and is_array(real) and real.size:  # which has a quicker test
            guards.require("{0}.flags.c_contiguous", array._replace(is_trusted=False), why=why)
        else:
            guards.require_answer(layout_of, array, gives=layout, why=why)
        return layout


def _is_elementwise(result: Result) -> bool:
    target = result.call.function
    is_ufunc = isinstance(target, np.ufunc) and not target.signature
    return is_ufunc or target in OPERATORS or target is np.where


def _decides_for_c(operand: Array, result: Array) -> bool:
    """Return whether the operand forces C order on the result of an elementwise call."""
    is_c_order = operand.layout and all(x.is_c_order for x in operand.layout.table.values())
    return bool(is_c_order) and operand.held.shape == result.held.shape


def _sources(array: Array) -> Iterator[Array]:
    """Yield the arrays that this array's layout follows from, up to one that decides it."""
    origin = None if array.source or array.layout else array.origin
    if isinstance(origin, View):
        yield _root(array)[0]
    elif isinstance(origin, Result):
        yield from (operand for operand, _ in origin.reusable)
        for operand in leaves((origin.call.args, origin.call.kwargs)):
            if isinstance(operand, Array) and has_order(operand.held.shape):
                yield operand
                if _is_elementwise(origin) and _decides_for_c(operand, array):
                    return


def _root(view: Array) -> tuple[Array, list[Node]]:
    """Return the array that a view was first taken from, and all the steps from there."""
    steps: list[Node] = []
    while isinstance(view.origin, View):
        steps[:0] = view.origin.steps
        view = view.origin.base
    return view, steps


def _in_case(array: Array, sources: list[Array], case: dict[Value | None, int]) -> Layout:
    def laid(operand: Array) -> Layout:
        if operand.layout is None or not any(operand is each for each in sources):
            return c_layout(operand.held.ndim)
        return operand.layout.table[tuple(case[tag] for tag in operand.layout.tags)]

    if isinstance(array.origin, View):
        root, steps = _root(array)
        return viewed(laid(root), root.held.shape, steps)
    assert isinstance(array.origin, Result)
    is_mixed = any(not laid(operand).is_c_order for operand, _ in array.origin.reusable)
    if is_mixed and elision.is_large(array.held.type) and elision.is_done_here():
        for operand, is_nameless in array.origin.reusable:
            if is_nameless():
                return laid(operand)
    are_usual = all(laid(each).is_c_order for each in sources)
    if _is_elementwise(array.origin) and (are_usual or _decides_for_c(sources[-1], array)):
        return c_layout(array.held.ndim)
    return probed(array.origin, array.held.shape, laid)
