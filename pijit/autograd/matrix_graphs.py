"""A sparse operation that SciPy has done gets its gradient from a small recorded graph."""

from dataclasses import replace
from typing import Any

import numpy as np

from pijit._support import keeping
from pijit._support.errors import Unsupported
from pijit._support.trees import leaves, map_leaves
from pijit.autograd import array_likes
from pijit.autograd.aliases import Arguments, Keywords
from pijit.autograd.holders import Holding, is_held, is_matrix, operand_in
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.shadows import lift
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor, needs_gradient, unboxed
from pijit.executor.observing import callers_position
from pijit.ir.analysis import pruned
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph, Value
from pijit.ir.types import type_of
from pijit.ops.primitives.runtime import never_defer
from pijit.ops.sparse import solvers, table
from pijit.ops.sparse.building import stored_in
from pijit.ops.sparse.entries import (
    Factors,
    Legacy,
    Matrix,
    as_constant,
    is_factors_class,
    looked_up,
)


class MatrixGraph:
    """This builds the graph of one operation, and runs it on the operands."""

    def __init__(self) -> None:
        self._builder, self._inputs = Builder(Graph("sparse")), list[Any]()
        self._builder.position = callers_position()
        self._lent: list[keeping.Kept] = []

    def _input(self, thing: Any) -> Value:
        if (type_ := type_of(data_of(thing))) is None:
            raise Unsupported("data-type", "graphs cannot hold this type")
        self._inputs.append(thing)
        value = self._builder.add_input(type_, f"x{len(self._inputs)}")
        return value if needs_gradient(thing) else as_constant(value)

    def _operand(self, thing: Any) -> object:
        if type(thing) is slice:
            return slice(*unboxed((thing.start, thing.stop, thing.step)))
        if not is_matrix(thing):
            thing = operand_in(thing)
            is_input = type(thing) is Tensor or isinstance(thing, np.ndarray)
            return self._input(thing) if is_input else thing
        real = thing._real if is_held(thing) else thing
        if is_held(thing) and thing._is_approximate:
            raise Unsupported("opaque-call", "an incomplete factorisation has no derivative")
        held = self._entries(thing) if is_held(thing) and thing._entries else None
        if is_factors_class(type(real)):
            self._lent.append(keeping.lent(real))
            ticket = self._input(self._lent[-1].ticket)
            if held is None:
                return solvers.from_outside(real.shape[0], solvers.dtype_of(real), ticket)
            return Factors(held, ticket, "{}")
        if held is not None:
            return held
        source = real.tocoo() if real.format in ("dok", "lil") else real
        stored = stored_in(type(source), lambda name: lift(getattr(source, name)))
        given = map_leaves(self._input, stored), real.shape
        found = table.apply(type(source).__name__, given, {})
        return replace(found, kind=type(real), is_view=False, is_exact=False)

    def _entries(self, held: Holding) -> Matrix:
        (data, rows, columns), shape = map(self._input, held._entries), held._real.shape
        lengths = shape[0] if len(shape) == 2 else 1, shape[-1]
        return Matrix(type(held._real), data, rows, columns, lengths, ndim=len(shape))

    def _run(self, outputs: list[Value]) -> list[Any]:
        self._builder.graph.outputs = outputs
        boxed = [n for n, each in enumerate(self._inputs) if type(each) is Tensor]
        recorded = RecordedGraph(pruned(self._builder.graph), boxed, Tensor._of, None, False)
        with np.errstate(all="ignore"):  # SciPy has warned
            results = recorded.run(*self._inputs)
        assert results is not None
        return [*results[1:]]

    def looked_up(self, held: Holding, rows: Any, columns: Any) -> Any:
        with self._builder.active():
            found = looked_up(self._entries(held), self._input(rows), self._input(columns))
        return self._run([found])[0]

    def result(
        self, kind: type[Holding], name: str, args: Arguments, kwargs: Keywords, real: Any
    ) -> Any:
        """Return SciPy's result `real` with the gradients that the definition gives it."""
        is_solver = name in table.AT_RESULTS
        definitions = table.AT_RESULTS if is_solver else table.OPERATIONS
        with self._builder.active():
            never_defer()
            given, named = map_leaves(self._operand, ((real, *args) if is_solver else args, kwargs))
            found = table.apply(name, given, named, definitions)
        if not isinstance(found, Matrix):
            values = leaves(found.value if isinstance(found, Legacy) else found)
            results = map(_dense_like, leaves(real), self._run(values))
            return map_leaves(lambda _: next(results), real)
        data, *places = self._run([found.data, found.rows, found.columns])
        if not needs_gradient(data):
            return real
        held = kind(real, (data, *map(data_of, places)))
        if found.is_view:
            held._share(leaves((args, kwargs)))
        return held


def _dense_like(real: Any, found: Any) -> object:
    """Return a Tensor in the class of SciPy's result, or that itself if it has no gradient."""
    if not needs_gradient(found):
        return real
    if type(real) is np.matrix:
        return array_likes.mirrored(found.reshape(real.shape)).view(np.matrix)
    if array_likes.is_array_like(real) or np.shape(data_of(found)) != np.shape(real):
        raise Unsupported("data-type", "SciPy's result is of another kind")
    return found
