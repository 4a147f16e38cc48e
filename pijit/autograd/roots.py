"""Gives the root of some equations its derivatives on Tensors, where they cannot be traced.

The equations are recorded once, on a leaf that stands for the root. The root's node has edges to
the values that meet that leaf in them, however they were reached. `bprop/rules.py` does the same
for a graph.
"""

import collections
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit._support.devices import as_array, copy_beside, to_host
from pijit._support.trees import walk
from pijit.autograd import engine
from pijit.autograd.aliases import Cotangents, Gradients
from pijit.autograd.cuts import noting_compared
from pijit.autograd.modes import NESTED, RECORDING, TRANSPOSING, setting
from pijit.autograd.nodes import ForegroundNode, Slot, count_dependencies
from pijit.autograd.storage import data_of, slot_of
from pijit.autograd.tensor import Tensor
from pijit.ir.types import Array

Equations = Callable[[Any], Any]
Product = Callable[[Array, bool], Array]  # of a matrix, or if told so its transpose, and a vector
Solver = Callable[[Callable[[Array], tuple[Array, Product]], Array], Product]


def recorded(equations: Equations, x: Array, solver: Solver) -> Tensor:
    """Return the vector `x`, at which `equations` are zero, as a Tensor with all derivatives."""

    def linearised(point: Array) -> tuple[Array, Product]:
        at = here if point is on_host else _Linearised(equations, copy_beside(x, point))
        return to_host(data_of(at.residual)), at.product

    here, on_host = _Linearised(lambda y: _tied_to_jumps(equations, y), x), to_host(x)
    with np.errstate(all="ignore"):
        return _root(here, solver(linearised, on_host), is_transposed=False)


def _tied_to_jumps(equations: Equations, x: Tensor) -> Any:
    """Return the residual, with a slope of zero in each value that the equations compare.

    A root at a jump moves with such a value. The slope has the solver run, which then refuses.
    """
    with noting_compared() as compared:
        residual = equations(x)
    for each in compared:
        residual = residual + np.sum(np.where(False, np.real(each), 0)).astype(x.dtype)
    return residual


class _Linearised:
    """This holds equations as they were recorded at one point, and multiplies by their Jacobian."""

    def __init__(self, equations: Equations, x: Array) -> None:
        self.x, self.leaf = x, Slot()
        with setting(NESTED, True), setting(RECORDING, True):
            self.residual = equations(Tensor._of(x.copy(), self.leaf))
        self.edges = _meeting([self.residual], self.leaf)
        self._adjoint: _Linearised | None = None

    def gradients(self, weights: Any, records: bool) -> list[Any]:
        """Pull `weights` back from the residual to each edge, and last to the leaf."""
        return _gradients([(self.residual, weights)], [*self.edges, self.leaf], records)

    def pulled(self, weights: Any, records: bool) -> Any:
        found = self.gradients(weights, records)[-1]
        return np.zeros_like(self.x) if found is None else found

    def product(self, vector: Array, is_transposed: bool) -> Any:
        if is_transposed:
            return to_host(self.pulled(copy_beside(self.x, vector), False))
        if self._adjoint is None:
            with setting(TRANSPOSING, True):
                self._adjoint = _Linearised(lambda y: self.pulled(y, True), np.zeros_like(self.x))
        return self._adjoint.product(vector, True)


def _root(at: _Linearised, solve: Product, is_transposed: bool) -> Tensor:
    def pull_back(cotangents: Cotangents, records: bool) -> Gradients:
        given, root = cotangents[0], itself()
        weights = copy_beside(at.x, solve(to_host(data_of(given)), not is_transposed))
        if not records:
            return _by_edge(at.gradients(-weights, False)[:-1])
        assert root
        adjoint = _Linearised(lambda y: at.pulled(y, True) - given, weights)
        found = at.gradients(-_root(adjoint, solve, not is_transposed), True)[:-1]
        return _by_edge(_substituted(found, at.leaf, root))

    slot = Slot(ForegroundNode("implicit", at.edges, pull_back, [at.x]))
    itself = weakref.ref(slot)
    return Tensor._of(at.x.copy(), slot)


def _substituted(values: list[Any], leaf: Slot, root: Slot) -> list[Any]:
    """Return Tensors like these, whose derivatives go to `root` where they went to `leaf`."""
    edges = _meeting(values, leaf)

    def pull_back(cotangents: Cotangents, records: bool) -> Gradients:
        seeds = [(values[number], each) for number, each in cotangents.items()]
        found = _gradients(seeds, [*edges, leaf], records)
        return _by_edge(_substituted(found, leaf, root) if records else found)

    node = ForegroundNode("implicit", (*edges, root), pull_back, [*map(data_of, values)])
    return [Tensor._of(x._data, Slot(node, n)) if slot_of(x) else x for n, x in enumerate(values)]


def _meeting(values: Sequence[object], leaf: Slot) -> tuple[Slot, ...]:
    """Return the last slots on the way to these values that do not depend on `leaf`."""
    ends = [slot for slot in map(slot_of, values) if slot]
    nodes, users = count_dependencies(ends), collections.defaultdict(list)
    for node in nodes:
        for slot in node.edges:
            users[slot.node or slot].append(node)
    moved = set(walk(users[leaf], users.__getitem__))
    used = [*ends, *(slot for node in nodes if node in moved for slot in node.edges)]
    return tuple(x for x in dict.fromkeys(used) if x is not leaf and x.node not in moved)


def _gradients(seeds: list[tuple[Any, Any]], ends: list[Slot], records: bool) -> list[Any]:
    pairs = [(x._slot, dx if records else as_array(dx)) for x, dx in seeds if slot_of(x)]
    return engine.gradients(pairs, ends, records, ())


def _by_edge(gradients: list[Any]) -> Gradients:
    return [(edge, each) for edge, each in enumerate(gradients) if each is not None]
