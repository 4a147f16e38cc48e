"""Gathers all values with gradients that an ODE's right-hand side reads into one vector `p`."""

import copy
import dataclasses
import math
import types
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._runtime.session import follow
from pijit._support.nested import Trees
from pijit._transforms.ode.nudges import OUT_OF_RANGE
from pijit._transforms.ode.snapshots import Snapshot
from pijit._transforms.ode.system import Floats, Slope
from pijit._transforms.sweeps import Arguments, Function, T
from pijit._wrapper import code_of
from pijit.autograd.shadows import lift
from pijit.autograd.storage import plain_copy
from pijit.autograd.tensor import is_tensor, needs_gradient, unboxed
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.nested import TracedTrees
from pijit.tracer.models.registry import handles
from pijit.tracer.state import values as traced
from pijit.tracer.state.values import Args, Thing

_Span = tuple[int, int, tuple[int, ...]]  # where a parameter starts and stops, and its shape


class _WithInterpolants(Trees):
    """This also takes apart SciPy's interpolants, which may hold values with gradients."""

    def is_record(self, kind: Any) -> bool:
        is_scipys = kind.__module__.startswith("scipy.interpolate.")
        return super().is_record(kind) or (is_scipys and kind.__new__ is object.__new__)


class _PlainTrees(_WithInterpolants):
    def opened(self, thing: object) -> object:
        return lift(thing)


class _TracedTrees(_WithInterpolants, TracedTrees):
    pass


_TREES = _PlainTrees()


class Convention(NamedTuple):
    """A convention says how a solver passes the state and the time to a right-hand side."""

    is_time_first: bool
    is_vectorized: bool = False  # the state is a column

    def arguments(self, y: Floats, t: float) -> tuple[object, object]:
        state = y[:, None].copy() if self.is_vectorized else y.copy()
        return (t, state) if self.is_time_first else (state, t)

    def point(self, arguments: Arguments) -> tuple[Floats, Any]:
        """Return a copy of the state, or of the first of several, and the time."""
        y, t = arguments[1::-1] if self.is_time_first else arguments[:2]
        return np.array(y)[:, 0] if self.is_vectorized else np.array(y), t


class Binding:
    """A binding is an ODE's right-hand side together with its extra arguments.

    Its `parameters` are the values with gradients in those arguments or in the function's closure.
    """

    def __init__(self, function: Function, args: Arguments, convention: Convention) -> None:
        closure = function.__closure__ or () if type(function) is types.FunctionType else ()
        filled = {n: cell for n, cell in enumerate(closure) if cell != types.CellType()}
        cells = {n: _TREES.outline(cell.cell_contents) for n, cell in filled.items()}
        active = {n: x for n, x in cells.items() if any(map(needs_gradient, x.leaves()))}
        self._function, self._convention = function, convention
        self._count, self._cells = len(args), tuple(active)
        outlines = [*map(_TREES.outline, args), *active.values()]
        self.parameters = [x for each in outlines for x in each.leaves() if needs_gradient(x)]
        plain = [each.mapped(is_tensor, unboxed) for each in outlines]
        self.args = tuple(plain[: self._count])
        self.function = _with_cells(function, self._cells, plain[self._count :])
        # The caller may change its arrays before the gradient is asked for.
        self._kept = [each.with_leaves(map(plain_copy, each.leaves())) for each in outlines]
        held = (x for each in (*outlines, *cells.values()) for x in each.leaves())
        self.family: Hashable = tuple(code_of(x) for x in (function, *held) if callable(x))
        self._spans: list[tuple[tuple[int, ...], tuple[_Span, ...]]] = []
        start = 0
        for outline in outlines:
            shapes = {n: x.shape for n, x in enumerate(outline.leaves()) if needs_gradient(x)}
            spans = []
            for shape in shapes.values():
                spans.append((start, start := start + math.prod(shape), shape))
            self._spans.append((tuple(shapes), tuple(spans)))

    def frozen(self) -> "Binding":
        """Return a copy of the binding that later changes to closure and arguments leave alone."""
        made = copy.copy(self)
        made._function, made._kept = Snapshot().copy((self._function, self._kept))
        return made

    def plain_slopes(self, points: Iterable[tuple[Floats, float]], p: Floats) -> Floats:
        """Evaluate the right-hand side at each state and time, with NaN where it raises.

        Its extra arguments are copies from the time at which the solver was called.
        """
        pairs = zip(self._kept, self._spans, strict=True)
        trees = [_filled(tree, places, _cut(p, spans)) for tree, (places, spans) in pairs]
        function = _with_cells(self._function, self._cells, trees[self._count :])

        def slope(y: Floats, t: float) -> Floats:
            state = self._convention.arguments(y, t)
            try:
                return np.array(unboxed(function(*state, *trees[: self._count])), float).ravel()
            except OUT_OF_RANGE:
                return np.full(y.size, np.nan)

        return np.array([slope(y, t) for y, t in points])

    def slope(self, direction: float) -> Slope:
        """Return the right-hand side as `slope(y, t, p)`, with time multiplied by `direction`."""
        function, cells, count = self._function, self._cells, self._count
        convention = self._convention
        parts = [(kept, *spans) for kept, spans in zip(self._kept, self._spans, strict=True)]

        def slope(y: Floats, t: float, p: Floats) -> Any:
            trees = [_filled(tree, places, _cut(p, spans)) for tree, places, spans in parts]
            state = convention.arguments(y, t * direction)
            found = follow(_with_cells(function, cells, trees[count:]))(*state, *trees[:count])
            return follow(np.array)(found, float).reshape(y.shape) * direction

        return slope


def _cut(p: Floats, spans: Sequence[_Span]) -> list[Floats]:
    return [p[a:b].reshape(shape).copy() if shape else p[a] for a, b, shape in spans]


def _filled(
    tree: object, places: Sequence[int], values: Arguments, trees: Trees = _TREES
) -> object:
    """Return the tree with `values` in place of the leaves whose numbers are in `places`."""
    if not places:
        return tree
    outline = trees.outline(tree)
    ends = outline.ends()
    return outline.replacing({ends[n]: value for n, value in zip(places, values, strict=True)})


@handles(_filled)
def _filled_traced(tracer: Tracer, tree: object, places: Thing, values: Arguments) -> object:
    return _filled(tree, tracer.concrete(places), values, _TracedTrees(tracer))


def _with_cells(function: Any, places: Sequence[int], contents: Arguments) -> Any:
    """Return a copy of a function, with `contents` in its closure's cells numbered `places`."""
    if not places:
        return function
    closure = _closure(function.__closure__, places, list(map(types.CellType, contents)))
    made = types.FunctionType(function.__code__, function.__globals__, closure=closure)
    made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return made


@handles(_with_cells)
def _with_cells_traced(
    tracer: Tracer, function: traced.Function, places: Thing, contents: Args
) -> object:
    if not (numbers := tracer.concrete(places)):
        return function
    closure = _closure(function.closure, numbers, list(map(traced.Cell, contents)))
    return dataclasses.replace(function, closure=closure, outside=None)


def _closure(old: Sequence[T], places: Sequence[int], new: Sequence[T]) -> tuple[T, ...]:
    return tuple(new[places.index(n)] if n in places else cell for n, cell in enumerate(old))
