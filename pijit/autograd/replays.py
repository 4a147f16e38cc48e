"""Records several calls on Tensors again as one graph, in which `abs(x)` can see `x >= 0`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pijit._support.trees import leaves
from pijit.autograd.aliases import Cotangents, Gradients, Tangents
from pijit.autograd.modes import ONLOOKER, setting
from pijit.autograd.nodes import WATCHED, FunctionNode, Slot
from pijit.autograd.recorded import RecordedGraph, eager_call_behind
from pijit.autograd.storage import Boxed, part_read_by
from pijit.bprop.seams import Joiner, Tie, joints
from pijit.ir.analysis import all_nodes, pruned
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Type, type_of
from pijit.ops.numpy.registry import apply

DEEPEST = 3  # calls that are looked through to find that two operands are the same quantity
JOINT = "joint"


class Operand(NamedTuple):
    """An operand is a call's argument. If `call` is set, it was that call's result `output`."""

    data: object
    slot: Slot | None = None
    call: Call | None = None
    output: int = 0


@dataclass(eq=False)
class Call:
    recorded: RecordedGraph
    operands: Sequence[Operand]
    ties: Tie = Tie.NONE  # the kinds that this call or an earlier one has met
    history: Sequence[Call] = ()  # those earlier calls
    slots: dict[Slot, int] = field(default_factory=dict)  # with the numbers of their outputs
    is_selection: bool = False  # whether `joints.select` made this call


class _Constant(NamedTuple):
    number: object
    text: str  # which tells 0.0 from -0.0, and from 0


_Place: TypeAlias = _Constant | int | tuple[int, int]  # an input, or a step and its output
_Step: TypeAlias = tuple[RecordedGraph, tuple[_Place, ...]]


class Replay:
    """A replay gathers the calls that led to `last`, and their inputs, to run as one graph.

    It does not look behind an argument of `grad`, which must still receive its own gradient.
    """

    def __init__(self, last: Call) -> None:
        calls = (*last.history, last)
        self._known = {x.slot: x for call in calls for x in call.operands if x.slot}
        made = (Operand(None, slot, call, n) for call in calls for slot, n in call.slots.items())
        self._known |= {x.slot: x for x in made if x.slot and x.slot not in WATCHED}
        self._inputs: list[Operand] = []
        self._bypassed: list[Slot | None] = []  # the gradient no longer comes through these
        self._steps: dict[Call, _Step] = {}
        self._add(last)

    def _add(self, call: Call) -> int:
        if call not in self._steps:
            is_eager, inputs = call.recorded.context is None, call.recorded.graph.inputs
            are_constant = (is_eager or value.type.equals is not None for value in inputs)
            self._steps[call] = call.recorded, tuple(map(self._place, call.operands, are_constant))
        return list(self._steps).index(call)

    def _place(self, x: Operand, is_constant: bool) -> _Place:
        if x.slot and not x.call:
            x = self._known[x.slot]
            x = x if x.call else self._recalled(x.slot, DEEPEST) or x
        if x.call and x.slot not in WATCHED:
            self._bypassed.append(x.slot)
            return self._add(x.call), x.output
        if is_constant and not x.slot and type(x.data) is not np.ndarray:
            return _Constant(x.data, repr(x.data))
        for number, other in enumerate(self._inputs):
            if _are_alike((x.slot, x.data), (other.slot, other.data)):
                self._bypassed += [] if x.slot is other.slot else [x.slot, other.slot]
                return number
        self._inputs.append(x)
        return len(self._inputs) - 1

    def _recalled(self, slot: Slot | None, depth: int) -> Operand | None:
        """Return the call that made a slot's value from known operands, as in `x - 1`, or None."""
        if not (slot and depth) or slot in WATCHED:
            return None
        if not (found := eager_call_behind(slot) or _subscript_behind(slot)):
            return None
        operands = []
        for x in found[1]:
            if type(x) is not Slot:
                operands.append(Operand(x))
                continue
            known = (each for other, each in self._known.items() if _are_alike(x, other))
            if not (operand := next(known, None) or self._recalled(x, depth - 1)):
                return None
            operands.append(operand)
        return Operand(None, slot, Call(found[0], operands), slot.index)

    def give_slots_to(self, outputs: dict[int, Boxed]) -> None:
        """Send the outputs' gradients through the calls as one graph, if that changes a slope."""
        boxed = tuple(n for n, x in enumerate(self._inputs) if x.slot)
        types = tuple(_type_of(x.data) for x in self._inputs)
        if not (whole := _joined(tuple(self._steps.values()), types, boxed)):
            return
        inputs = (whole.box(x.data, x.slot) if x.slot else x.data for x in self._inputs)
        with setting(ONLOOKER, None), np.errstate(all="ignore"):
            _, *results = whole.run(*inputs) or ()
        pullback = functools.partial(_by_either_edge, self._bypassed)
        for number, output in outputs.items():
            again = results[number]  # this differs if a leaf was updated between the calls
            if output._slot and np.allclose(output._data, again._data, rtol=1e-3, equal_nan=True):
                edges = output._slot, again._slot
                output._slot = Slot(FunctionNode(JOINT, edges, pullback, 0, _from_merged_graph))


def _subscript_behind(slot: Slot) -> tuple[RecordedGraph, list[object]] | None:
    """If a slot's value was read as `x[3]`, return a graph of that subscript and its input."""
    part = slot.node and part_read_by(slot.node)
    if not (slot.node and part) or part.window or any(type(x) is not int for x in leaves(part.key)):
        return None
    return _subscript(Type(part.dtype, part.shape), part.key), [*slot.node.edges]


@functools.lru_cache(maxsize=256)
def _subscript(whole: Type, key: int | tuple[int, ...]) -> RecordedGraph:
    with Builder(graph := Graph("getitem", [Value(whole)])).active():
        graph.outputs = [apply(operator.getitem, (*graph.inputs, key), {})]
    return RecordedGraph(graph, [0], Boxed._of, None, False)


def _by_either_edge(
    bypassed: list[Slot | None], cotangents: Cotangents, records: bool
) -> Gradients:
    """Send a gradient through the merged graph, unless that would skip a hook or `retain_grad`."""
    is_awaited = any(slot.hooks or slot.keeper for slot in bypassed if slot)
    return [(0 if is_awaited else 1, cotangents[0])]


def _from_merged_graph(tangents: Tangents, _: object) -> dict[int, Boxed]:
    return {0: tangents[1]}


def _are_alike(one: Any, other: Any, depth: int = DEEPEST) -> bool:
    """Return whether two values are equal, or two slots come from equal calls on equal inputs."""
    if one is other or type(one) is not type(other):
        return one is other
    if type(one) is Slot:
        nodes = [(x.index, x.node.pullback or x, x.node.edges) for x in (one, other) if x.node]
        is_open = depth > 0 and len(nodes) == 2 and WATCHED.isdisjoint((one, other))
        return is_open and _are_alike(nodes[0], nodes[1], depth - 1)
    if type(one) is functools.partial:
        return one.func == other.func and _are_alike(one.args, other.args, depth)
    if isinstance(one, tuple | list):
        return len(one) == len(other) and all(map(_are_alike, one, other, [depth] * len(one)))
    if type(one) is np.ndarray:
        return one.dtype == other.dtype and np.array_equal(one, other)
    return bool(one == other)


def _type_of(data: object) -> Type:
    found = type_of(data)
    assert found, "a graph has taken it"
    return found


@functools.lru_cache(maxsize=256)
def _joined(
    steps: tuple[_Step, ...], types: tuple[Type, ...], boxed: tuple[int, ...]
) -> RecordedGraph | None:
    """Return the calls in `steps` as one graph, or None if that joins no kink to its selection."""

    def value(place: _Place) -> Value:
        if isinstance(place, _Constant):
            form = _type_of(place.number)
            return builder.literal(place.number, form.dtype, form.kind)
        return graph.inputs[place] if isinstance(place, int) else results[place[0]][place[1]]

    last, joiner, results = steps[-1][0], Joiner(), list[list[Value]]()
    with Builder(graph := Graph(last.graph.name, list(map(Value, types)))).active() as builder:
        for recorded, places in steps:
            earlier = set(all_nodes(graph.nodes))
            results.append(joiner.append(recorded.graph, list(map(value, places))))
    graph.outputs = results[-1]
    whole = pruned(graph)
    has_more = len(joints(whole, boxed) - earlier) > len(joints(last.graph, last.boxed))
    return RecordedGraph(whole, boxed, last.box, None, False) if has_more else None
