"""Rough times for what a graph computes: in CPython, on the NumPy back end and in native code.

They decide where a call starts, and which verdicts are worth a measurement. Only their ratios are
trusted, and their orders of magnitude.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from pijit.ir.analysis import repeats
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import Kind
from pijit.ops.primitives.control import ENDLESS
from pijit.ops.primitives.host import draw
from pijit.ops.primitives.movement import gather
from pijit.ops.primitives.reductions import matmul

ARRAY_OPERATION = 0.7e-6  # seconds, in CPython on a small array
USUAL_LENGTH, USUAL_TRIPS, USUAL_CALLS = 1000, 100, 1000  # where the data decide
RARE = 0.01  # how often a branch that only prints is taken to run

Hint = Callable[[Dim], int | None]


class Costs(NamedTuple):
    """These are the seconds that one piece of work takes in each of the three tiers."""

    plain: float = 0.0
    numpy: float = 0.0
    native: float = 0.0
    is_guessed: bool = False  # the data decide how often some of the work is done

    def times(self, count: float, is_guessed: bool = False) -> "Costs":
        seconds = (count * each for each in self[:3])
        return Costs(next(seconds), next(seconds), next(seconds), self.is_guessed or is_guessed)


_ON_PYTHON_NUMBERS, _ON_NUMPY_SCALARS = Costs(30e-9, 500e-9, 2e-9), Costs(70e-9, 150e-9, 2e-9)
_ON_ARRAYS, _FOR_AN_ELEMENT = Costs(ARRAY_OPERATION, 0.8e-6, 20e-9), Costs(0.7e-9, 0.7e-9, 0.3e-9)
_BOOKKEEPING = Costs(0.0, 300e-9, 1e-9)  # a view, a check or a size, which CPython has no step for
_IN_PYTHON = Costs(0.3e-6, 2e-6, 2e-6)  # a call that the graph makes
_IN_A_SOLVER = Costs(1e-6, 3e-6, 1e-6)  # beside each call of a callback
_DRAW = Costs(0.3e-6, 2e-6, 5e-9)
_FOR_A_COPIED_ELEMENT, _FOR_A_PRODUCT = Costs(0.0, 0.3e-9, 0.3e-9), Costs(50e-12, 50e-12, 50e-12)
GUARD = Costs(0.0, 40e-9, 40e-9)  # each statement before or after the graph
ENTRY = Costs(0.0, 5e-6, 0.5e-6)


def total(costs: Iterable[Costs]) -> Costs:
    plain, numpy, native, guesses = zip(Costs(), *costs, strict=True)
    return Costs(sum(plain), sum(numpy), sum(native), any(guesses))


def costs_of(nodes: Iterable[Node], hint: Hint) -> Costs:
    """Estimate one run of the nodes. `hint` gives the sizes in the call that was traced."""
    return total(part for node in nodes for part in _parts(node, hint))


def _parts(node: Node, hint: Hint) -> list[Costs]:
    primitive, values = node.primitive, node.inputs + node.outputs
    if node.function:
        return [costs_of(node.function.nodes, hint).times(USUAL_CALLS, is_guessed=True)]
    if node.attributes.get("may_fail"):  # the one node of a solver's call that runs it
        each = total([_IN_A_SOLVER, *(costs_of(x.nodes, hint) for x in node.callbacks)])
        return [_IN_PYTHON, each.times(USUAL_TRIPS, is_guessed=True)]
    if repeats(node):
        trips = _trips(node, hint)
        trip = total([_ON_PYTHON_NUMBERS, costs_of(node.regions[0].nodes, hint)])
        return [trip.times(USUAL_TRIPS if trips is None else trips, is_guessed=trips is None)]
    if node.regions:
        share = RARE if _only_shows(node) else 0.5
        sides = [costs_of(side.nodes, hint).times(share) for side in node.regions]
        return [*sides, _FOR_A_COPIED_ELEMENT.times(_largest(node.outputs, hint))]
    if not primitive.cost or primitive.is_view or node.may_exit:
        return [_BOOKKEEPING]
    parts = [_IN_PYTHON] * (primitive.is_call and not primitive.routine)
    parts += [_DRAW] * (primitive is draw)
    if primitive is matmul:
        depth = hint(node.inputs[0].shape[-1]) or USUAL_LENGTH
        return [_ON_ARRAYS, _FOR_A_PRODUCT.times(depth * _largest(node.outputs, hint))]
    if (elements := _largest(values[primitive is gather :], hint)) > 1:
        return [*parts, _ON_ARRAYS, _FOR_AN_ELEMENT.times(elements)]
    is_python = all(value.type.kind is Kind.PYTHON for value in node.outputs)
    return [*parts, _ON_PYTHON_NUMBERS if is_python else _ON_NUMPY_SCALARS]


def _only_shows(branch: Node) -> bool:
    inner = (node for side in branch.regions for node in side.nodes)
    return any(node.attributes.get("gives") is False for node in inner)


def _trips(loop: Node, hint: Hint) -> int | None:
    limit, goes_on = loop.inputs[0], loop.regions[0].outputs[0]
    trips = limit.type.equals if limit.literal is None else int(limit.literal)
    return hint(trips) if trips is not None and trips != ENDLESS and goes_on.literal else None


def _largest(values: Iterable[Value], hint: Hint) -> int:
    sizes = (hint(value.type.size) for value in values if value.type.kind is Kind.ARRAY)
    return max((USUAL_LENGTH if size is None else max(size, 1) for size in sizes), default=0)
