"""This differentiates a call while it is traced, so that one graph holds forward and backward."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from pijit._support.errors import GradientError, Unsupported
from pijit._support.nested import Parts
from pijit._support.trees import leaves
from pijit.bprop.adjoints import active_values
from pijit.bprop.budget import bounded
from pijit.bprop.flat import warn_if_flat
from pijit.bprop.linear import Linear
from pijit.ir.analysis import dependents
from pijit.ir.graph import Node, Value
from pijit.ir.sizes import Size
from pijit.ir.types import FLOAT, Kind, Type, type_of
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.operands import as_operand, with_kind
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.collectives import transposed_results
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.tracer.control import regions
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.heap.entrance import outer_allocations
from pijit.tracer.heap.storage import store_of
from pijit.tracer.models import array_likes, arrays, list_arrays
from pijit.tracer.models.nested import TracedTrees
from pijit.tracer.models.overrides import copy_of
from pijit.tracer.restated.labelled import Frame, Series
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.pool_names import Number
from pijit.tracer.state.pools import write_cells
from pijit.tracer.state.values import Array, Either, Replay, Rows, Sharing, Thing, View


def _itself(thing: Thing) -> Thing:
    return thing


class Opened(NamedTuple):
    """These are the parts of a sweep, for a transform that emits its own derivatives."""

    tracer: Tracer
    nodes: Sequence[Node]
    sources: Sequence[Value]
    results: Sequence[Value]
    depth: int  # as for a `Linear`


class TracedSweep:
    """This differentiates one call within a trace, by adding nodes to the graph.

    The function gets a stand-in for each differentiated array, with memory of its own. So a
    gradient belongs to an argument's position and to its value on entry. Writes are passed on
    afterwards.
    """

    def __init__(self, tracer: Tracer) -> None:
        self.memory_budget: int | None = None
        self._tracer, self._memory = tracer, tracer.memory
        self.trees = TracedTrees(tracer)
        self._sources: list[Value] = []
        self._lists: set[Value] = set()  # the sources that stand for lists of floats
        self._copying: set[Node] = set()  # the nodes that make lists of them again
        self._weights: list[Array] = []
        self._weight_ids: set[int] = set()
        self._given: list[Value] = []  # the arrays among the arguments, if there are weights
        self._stand_ins: list[tuple[Array, Array]] = []
        self._results: dict[int, Value] = {}  # as they were returned
        self._nodes: list[Node] = []  # of the call
        self._may_push = False
        self._numbers: dict[int, Thing] = {}  # of the result's Series and DataFrames, by their ids
        self._depth = 0
        self._linear: Linear

    def _value(self, thing: Thing) -> Value:
        if isinstance(thing, Either):
            thing = regions.as_one_number(self._tracer, thing, FLOAT)
        return as_operand(arrays.operands(self._tracer, thing, "a gradient"))

    def constant(self, option: Any) -> Any:
        return self._tracer.concrete(option)

    def type_of(self, leaf: Any) -> Type | None:
        if id(leaf) in self._results:
            leaf = _without_ints(leaf, "a result that is differentiated is an int")
        if isinstance(leaf, Array):
            return leaf.held.type
        if self._is_of_floats(leaf):
            return list_arrays.stacked(self._tracer, leaf).type
        if isinstance(leaf, Either):
            kinds = [class_of(each) for each in leaf.alternatives]
            if not all(issubclass(kind, float) for kind in kinds):
                raise Unsupported("merge", "a value that is differentiated varies in type")
            return Type(FLOAT, (), Kind.SCALAR)
        return self._value(leaf).type if isinstance(leaf, Size) else type_of(leaf)

    def watch(self, leaf: Any) -> Array | Rows:
        if self._is_of_floats(leaf):
            self._sources.append(
                el.identity(list_arrays.stacked(self._tracer, leaf), distinct=True)
            )
            self._lists.add(self._sources[-1])
            earlier = set(self._tracer.builder.graph.nodes)
            copy = self._list_of(self._tracer.heap.column(leaf.pool).options[0], self._sources[-1])
            self._copying.update(set(self._tracer.builder.graph.nodes) - earlier)
            copy.is_read_only = True
            return copy
        self._sources.append(el.identity(self._value(leaf), distinct=True))
        watched = Array(self._sources[-1], replay=Replay(_itself, (leaf,), {}))
        if arrays.is_mutable(leaf):
            watched.origin = View(leaf, (), Sharing.ALWAYS)
            self._stand_ins.append((leaf, watched))
        return watched

    def _is_of_floats(self, thing: Thing) -> TypeGuard[Rows]:
        """Return whether it is a long list of floats, which is differentiated as one array."""
        heap = self._tracer.heap
        if not isinstance(thing, Rows) or class_of(thing) is not list:
            return False
        if not (
            thing.is_read_only or (thing.pool.name.is_single and thing.pool.name in heap.pools)
        ):
            return False
        return heap.column(thing.pool).options in ([Number(float)], [Number(np.float64)])

    def _list_of(self, option: Any, values: Value) -> Rows:
        heap = self._tracer.heap
        column = heap.column((rows := heap.new_list()).pool)
        heap.number_of(column, option)
        heap.resize(rows.pool, 0, values.shape[0])
        write_cells(column.stores[store_of(option)], 0, values)
        return rows

    def _is_tensor(self, array: Array) -> bool:
        return self._tracer.reader.tensors.unbox(array.real) is not None

    def watch_weight(self, weight: Any) -> None:
        reader = self._tracer.reader
        if not isinstance(weight, Array) or not weight.source or not self._is_tensor(weight):
            raise GradientError(
                "weights must be Tensors from outside the jitted function; "
                "make them there, or pass them as arguments"
            )
        reader.guards.require("{0}.requires_grad is {1}", weight.source, weight.real.requires_grad)
        reader.identities.note_change(weight.real)
        is_frozen = not weight.real.requires_grad
        self._sources.append(el.identity(weight.held, distinct=True) if is_frozen else weight.held)
        self._weights.append(weight)
        self._weight_ids.add(id(weight))

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Thing:
        graph, start = self._tracer.builder.graph, self._memory.now()
        earlier = self._unaffected(graph.nodes) - self._copying
        if self._weights:
            given = leaves(self._tracer.reader.force_all((args, kwargs)))
            self._given = [x.held for x in given if isinstance(x, Array)]
        self._tracer.open_sweeps += 1
        self._tracer.sweep_sources.update(self._sources)
        returned = self._tracer.call(function, tuple(args), kwargs)
        result: Thing = self._tracer.reader.force_all(returned)

        self._tracer.open_sweeps -= 1
        results = self.trees.outline(result).leaves()
        for leaf in results if self._may_push else ():
            if array_likes.restatement_in(leaf) in (Series, Frame):
                self._numbers[id(leaf)] = self._tracer.call(np.asarray, (leaf,))
        results = [*map(self.numbers_in, results)]
        floats = {id(x): _without_ints(x) for x in results if isinstance(x, Array | Either)}
        if any(map(self._is_of_floats, results)) or (
            self._lists and self._tracer.reader.boxed_inputs
        ):
            raise Unsupported(
                "list", "a list that was read as an array is a result or meets Tensors"
            )
        self._results = {key: self._value(x) for key, x in floats.items() if self.type_of(x)}
        earlier.update(outer_allocations(self._tracer.heap))  # a copy of those would be empty
        nodes = [node for node in graph.nodes if node not in earlier]
        self._nodes = nodes = bounded(nodes, self._sources, self.memory_budget)
        has_other_tensors = len(self._tracer.reader.boxed_inputs) > len(self._weights)
        self._depth = self._tracer.open_sweeps + has_other_tensors
        self._linear = Linear(nodes, self._sources, self._depth)
        self._tracer.heap.regrow()
        self._pass_on_writes(start)
        if self._weights:
            self._require_direct_use_of_weights()
        return result

    def numbers_in(self, leaf: Any) -> Thing:
        return self._numbers.get(id(leaf), leaf)

    def _unaffected(self, nodes: list[Node]) -> set[Node]:
        """Return those of the earlier nodes that the backward pass of this call can ignore."""
        if not self._weights:
            return set(nodes)
        if transposed_results(nodes):
            raise Unsupported("merge", "a collective comes before a gradient in weights")
        outer = [node for graph in self._tracer.builder.open_graphs[:-1] for node in graph.nodes]
        if dependents(outer, self._sources, lambda value: True) - {*self._sources}:
            raise Unsupported(
                "merge", "weights are used both before a loop and in a gradient in it"
            )
        sources = set(self._sources)
        return {node for node in nodes if node.outputs and node.outputs[0] in sources}

    def _require_direct_use_of_weights(self) -> None:
        """Raise `Unsupported` if a Tensor that was read has changed, or may stem from a weight."""
        reader = self._tracer.reader
        for array in {id(each): each for each in reader.arrays.values()}.values():
            if array.source and self._is_tensor(array):
                if not (is_weight := id(array) in self._weight_ids):
                    reader.guards.require("{0}.is_leaf is {1}", array.source, array.real.is_leaf)
                if array.changed or not (is_weight or array.real.is_leaf):
                    raise Unsupported(
                        "array-write", f"{array.source.label} is changed or has a history"
                    )

    def _pass_on_writes(self, start: int) -> None:
        owners = [owner_of(leaf) for leaf, _ in self._stand_ins]
        counts = Counter(map(id, owners))
        for owner, (_, watched) in zip(owners, self._stand_ins, strict=True):
            is_shared = owner.last_read > start or counts[id(owner)] > 1
            if owner.changed > start or (watched.changed and is_shared):
                raise Unsupported(
                    "array-write", "a differentiated array is changed and has two names"
                )
        for leaf, watched in self._stand_ins:
            if watched.changed:
                self._memory.write_back(leaf, watched)
            watched.view, watched.buffer = View(leaf, (), Sharing.ALWAYS), None

    def release(self, tree: Any, are_of_weights: bool = False) -> Any:
        if self._tracer.open_sweeps or not self._tracer.reader.boxed_inputs:
            return tree
        outline = self.trees.outline(tree)
        values = {x: self._value(x.thing) for x in outline.ends() if isinstance(x.thing, Array)}
        plain = self._values_to_unbox(are_of_weights)
        copies = {
            end: copy_of(end.thing, stop_gradient(value, kind=value.type.kind, unboxes=True))
            for end, value in values.items()
            if value in plain
        }
        return outline.replacing(copies)

    def _values_to_unbox(self, are_of_weights: bool) -> set[Value]:
        """Return the values computed from Tensors that may be returned as plain arrays."""
        tracer, reader, root = self._tracer, self._tracer.reader, self._tracer.builder.root
        is_nested, guards = reader.tensors.is_nested, reader.guards
        why = f"{'a' if is_nested() else 'no'} transform is around the call"
        guards.require_answer(is_nested, gives=is_nested(), why=why)
        if is_nested() or (reader.tensors.lift and transposed_results(root.nodes)):
            return set()
        if tracer.builder.graph is not root:  # what later trips carry in is not known yet
            if self._weights:
                raise Unsupported("merge", "a gradient in weights is taken in a loop or a branch")
            return set()
        inputs = [root.inputs[number] for number in reader.boxed_inputs]
        outer = [value for value in inputs if self._needs_history(reader.arrays[value])]
        reader.keeps_history = bool(outer)
        kept = active_values(root.nodes, outer) if outer else set()
        if are_of_weights and kept.isdisjoint([*self._sources, *self._given]):
            kept = set()  # they are arrays, as `.grad` is
        # Whatever follows from such an argument is a Tensor, if only by way of a comparison.
        kept |= dependents(root.nodes, kept.intersection(self._sources), lambda value: True)
        return dependents(root.nodes, inputs, lambda value: True) - kept

    def _needs_history(self, tensor: Array) -> bool:
        if id(tensor) in self._weight_ids:
            return False
        assert tensor.source
        test, guards = self._tracer.reader.tensors.needs_gradient, self._tracer.reader.guards
        found = test(tensor.real)
        why = f"{tensor.source.label} needs {'a' if found else 'no'} gradient"
        guards.require_answer(test, tensor.source, gives=found, why=why)
        return found

    def restore(self, container: object, parts: Parts) -> None:
        self.trees.refill(container, parts)

    def _as_returned(self, results: Sequence[Thing]) -> list[Value]:
        found = [
            self._results[id(x)] if id(x) in self._results else self._value(x) for x in results
        ]
        self._tracer.is_portable &= not warn_if_flat(self._nodes, self._sources, found)
        return found

    def _fitted(self, given: Thing, like: Value) -> Value:
        return conformed(el.cast(self._value(given), like.dtype), like.shape)

    def pull(self, seeds: Sequence[tuple[Any, Any]]) -> list[Array | Rows]:
        results = self._as_returned([result for result, _ in seeds])
        cotangents = [self._fitted(dx, x) for x, (_, dx) in zip(results, seeds, strict=True)]
        found = [*map(self._like_source, self._linear.pull(results, cotangents), self._sources)]
        of_weights, others = found[: len(self._weights)], found[len(self._weights) :]
        return [*self.release(of_weights, are_of_weights=True), *self.release(others)]

    def _like_source(self, derivative: Value, source: Value) -> Array | Rows:
        if source in self._lists:
            return self._list_of(Number(np.float64), derivative)
        return _like(derivative, source)

    def _refuse_lists(self) -> None:
        if self._lists:
            raise Unsupported("list", "only a gradient takes a list that was read as an array")

    def expect_push(self, tangents: Sequence[Any] | None) -> list[Array]:
        self._may_push = True
        if tangents:
            self._refuse_lists()
        return [Array(self._value(dx)) for dx in tangents or ()]

    def push(self, tangents: Sequence[Any], results: Sequence[Any]) -> list[Array]:
        self._refuse_lists()
        pairs = zip(tangents, self._sources, strict=True)
        fitted = [None if dx is None else self._fitted(dx, x) for dx, x in pairs]
        values = self._as_returned(results)
        return [*self.release([*map(_like, self._linear.push(values, fitted), values)])]

    def opened(self, results: Sequence[Any]) -> Opened:
        self._refuse_lists()
        values = self._as_returned(results)
        return Opened(self._tracer, self._nodes, self._sources, values, self._depth)

    def jacobian(self, results: Sequence[Any]) -> list[list[Array]]:
        self._refuse_lists()
        rows = self._linear.jacobian(self._as_returned(results))
        return [*self.release([[*map(_like, row, self._sources)] for row in rows])]


def _like(derivative: Value, primal: Value) -> Array:
    kind = Kind.ARRAY if primal.type.kind is Kind.ARRAY else Kind.SCALAR
    return Array(with_kind(derivative, kind))


def _without_ints(thing: Thing, otherwise: str | None = None) -> Thing:
    """Drop a value's integer alternatives, such as the 0 that a `sum` of floats starts from."""
    has_others = isinstance(thing, Either) and any(map(_is_no_int, thing.alternatives))
    return regions.narrowed(thing, _is_no_int, otherwise) if has_others else thing


def _is_no_int(thing: Thing) -> bool:
    return class_of(thing) is not int
