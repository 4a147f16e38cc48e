"""Backward passes. The caller plans one, and the run queue carries it out."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit import _timeline
from pijit._errors import GradientError
from pijit._locks import ForkSafeLock
from pijit.autograd.modes import setting
from pijit.autograd.nodes import FunctionNode, Hook, Pullback, Slot, count_dependencies
from pijit.autograd.storage import Boxed, Patch, data_of
from pijit.executor import debugger, observing
from pijit.executor.queues import RUN

LARGEST_INLINE = 30_000  # elements in a node; below this a hand-off costs more than it gains

_lock = ForkSafeLock()


def in_order(task: Callable[[], None], is_small: bool) -> None:
    """Run the task after all that was dispatched before it, without waiting for that."""
    if is_small and RUN.is_idle:
        task()
    elif debugger.DEBUGGERS.get():  # its callbacks and errors belong to this thread
        RUN.drain()
        task()
    else:
        RUN.submit(task)


def backward(root: Slot, seed: Any, retain_graph: bool) -> None:
    """Add the root's gradient to the `.grad` of the leaves and the retained Tensors."""
    RUN.raise_pending_error()
    counts = count_dependencies([root])
    sweep = _Pass([(root, seed)], counts, frozenset())
    if not retain_graph:
        for node in counts:
            node.pullback = None
    in_order(sweep.synchronise, all(node.size <= LARGEST_INLINE for node in counts))


def gradients(
    seeds: Sequence[tuple[Slot, Any]], sources: Sequence[Slot], records: bool
) -> list[Any]:
    """The gradient at each source, or None. It touches no `.grad` and frees nothing.

    If it `records`, they are Tensors that can be differentiated again.
    """
    stops = frozenset(sources)
    counts = count_dependencies((slot for slot, _ in seeds), stops)
    consumers = collections.defaultdict(list)
    for node in counts:
        for slot in node.edges:
            consumers[None if slot in stops else slot.node or slot].append(node)
    relevant, pending = {}, list(consumers[None])
    while pending:
        if (node := pending.pop()) not in relevant:
            relevant[node] = counts[node]
            pending += consumers[node]
    totals = _Pass(seeds, relevant, stops).run(records)
    return [totals.get(source) for source in sources]


class _Pass:
    """It takes the pullbacks and hooks as they are now, so later changes cannot affect it."""

    def __init__(
        self,
        seeds: Sequence[tuple[Slot, Any]],
        counts: dict[FunctionNode, int],
        stops: frozenset[Slot],
    ) -> None:
        self._seeds, self._counts, self._stops = seeds, dict(counts), stops
        self._pullbacks: dict[FunctionNode, Pullback] = {}
        self._hooks: dict[Slot, tuple[Hook, ...]] = {
            slot: slot.hooks for slot, _ in seeds if slot.hooks
        }
        for node in counts:
            if node.pullback is None:
                raise GradientError(
                    f"an earlier backward() freed the graph at {node.name}; "
                    "give it retain_graph=True to go through the graph again"
                )
            self._pullbacks[node] = node.pullback
            for slot in node.edges:
                if slot.hooks:
                    self._hooks[slot] = slot.hooks

    def run(self, records: bool = False) -> dict[Slot, Any]:
        """Visit each node once, when all its gradients are in. Gives those that are kept."""
        if not observing.TOOLS:
            return self._visit(records, checks_nan=False)
        with _timeline.span("backward", "pass"), setting(observing.IN_BACKWARD, True):
            return self._visit(records, debugger.checks_nan())

    @np.errstate(all="ignore")
    def _visit(self, records: bool, checks_nan: bool) -> dict[Slot, Any]:
        waiting: dict[FunctionNode | None, dict[Slot, Any]] = collections.defaultdict(dict)

        def send(slot: Slot, gradient: Any) -> None:
            totals = waiting[None if slot in self._stops else slot.node]
            if type(gradient) is Patch:
                totals[slot] = gradient.added_to(totals.get(slot))
            elif slot not in totals:
                totals[slot] = gradient if records else np.asarray(gradient)
            elif records:
                totals[slot] = totals[slot] + gradient
            else:
                if checks_nan:
                    debugger.check_sum(totals[slot], gradient, node.origin if node else None)
                totals[slot] += gradient

        node: FunctionNode | None = None
        for slot, seed in self._seeds:
            send(slot, seed)
        kept, counts, stops = {}, self._counts, self._stops
        ready = [node for node, count in counts.items() if not count]
        while ready:
            node = ready.pop()
            totals, pullback, edges = waiting.pop(node, None), self._pullbacks.pop(node), node.edges
            if totals:
                cotangents = {}
                for slot, total in (self._hooked(totals) if self._hooks else totals).items():
                    cotangents[slot.index] = total
                    if slot.keeper:
                        kept[slot] = total.copy()
                if observing.TOOLS:
                    observing.ORIGIN.set(node.origin)
                for edge, gradient in pullback(cotangents, records):
                    send(edges[edge], gradient)
            for slot in edges:
                if (source := slot.node) in counts and slot not in stops:
                    counts[source] -= 1
                    if not counts[source]:
                        ready.append(source)
        ends = waiting[None]
        return ends if self._stops else kept | self._hooked(ends)

    def synchronise(self) -> None:
        """Nothing is written unless the whole pass succeeds."""
        totals = self.run()
        with _lock:
            for slot, total in totals.items():
                tensor = slot.tensor()
                if tensor is not None:
                    tensor._grad = total if tensor._grad is None else _sum(tensor._grad, total)

    def _hooked(self, totals: dict[Slot, Any]) -> dict[Slot, Any]:
        for slot, total in totals.items():
            for hook in self._hooks.get(slot, ()):
                replacement = hook(given := totals[slot].copy())
                replacement = given if replacement is None else replacement
                if isinstance(replacement, Boxed) and isinstance(total, Boxed):
                    totals[slot] = replacement
                else:
                    totals[slot] = as_gradient(replacement, total, "the result of a hook")
        return totals


def _sum(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(a + b)


def as_gradient(given: Any, like: Any, what: str) -> Any:
    """A private copy, with the dtype and shape of the value that it is a gradient of."""
    gradient = np.array(given, np.result_type(data_of(like)), order="C")
    if gradient.shape != np.shape(like):
        raise GradientError(f"{what} has shape {gradient.shape}, but {np.shape(like)} is needed")
    return gradient
