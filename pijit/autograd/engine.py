"""The engine runs backward passes. The caller plans a pass, and the run queue carries it out."""

import collections
import functools
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from pijit._support import timeline
from pijit._support.devices import as_array, copy_beside, is_on_device
from pijit._support.errors import GradientError
from pijit._support.locks import ForkSafeLock
from pijit._support.source_lines import Line
from pijit._support.trees import walk
from pijit.autograd import turns
from pijit.autograd.aliases import Cotangents, Data, Gradients, Hook, Pullback
from pijit.autograd.modes import TRAIL, setting
from pijit.autograd.nodes import ForegroundNode, FunctionNode, Slot, count_dependencies
from pijit.autograd.storage import Boxed, Patch, data_of
from pijit.executor import observing
from pijit.executor.queues import RUN
from pijit.executor.tools import debugger
from pijit.ir.types import Array

LARGEST_INLINE = 30_000  # elements in a node; below this a hand-off costs more than it gains

_lock = ForkSafeLock()


class Reduction(Protocol):
    """A reduction averages the gradients of some weights over MPI ranks, in one backward pass."""

    slots: Sequence[Slot]
    may_overlap: bool  # whether the pass may run while the caller's code goes on

    def put(self, slot: Slot, gradient: Array | None) -> None:
        """Take a weight's finished gradient, or None if the backward pass does not reach it."""

    def progress(self) -> None: ...

    def results(self) -> dict[Slot, Array]: ...

    def abandon(self, error: BaseException) -> None:
        """Handle an error in this rank's backward pass, for which the other ranks are waiting."""


REDUCTIONS: list[Callable[[], Reduction]] = []  # each `backward()` starts one of each


def in_order(task: Callable[[], None], is_small: bool) -> None:
    """Run `task` after the pending backward passes: at once if small, else in the background."""
    if is_small and RUN.is_idle:
        task()
    elif debugger.DEBUGGERS.get():  # its callbacks and errors belong to this thread
        RUN.drain()
        task()
    else:
        RUN.submit(task)


def backward(root: Slot, seed: Array, retain_graph: bool) -> None:
    """Pull `seed` back from `root`, and add to `.grad` of the leaves and retained Tensors."""
    RUN.raise_pending_error()
    counts, due = count_dependencies([root]), turns.claim(retain_graph)
    reached = counts
    if due:
        counts = count_dependencies([root, *map(Slot, due)])
    sweep = _Pass([(root, seed)], counts, frozenset(), due, reached)
    if not retain_graph:
        for node in counts:
            node.pullback = node.pushforward = None
    reductions = [start() for start in REDUCTIONS]
    task = functools.partial(sweep.synchronise, reductions)
    if due or not all(each.may_overlap for each in reductions):
        RUN.drain()  # the caller's next messages must come after those of this pass
        with turns.apart(follows_all=False):
            task()
    elif is_on_device(seed) or ForegroundNode in map(type, counts):
        RUN.drain()  # on a device, the caller's stream is its queue
        _abandoning_on_error(task, reductions)
    elif reductions:
        RUN.submit(functools.partial(_abandoning_on_error, task, reductions))
    else:
        in_order(task, all(node.size <= LARGEST_INLINE for node in counts))


def _abandoning_on_error(task: Callable[[], None], reductions: Sequence[Reduction]) -> None:
    try:
        task()
    except BaseException as error:
        for reduction in reductions:
            reduction.abandon(error)
        raise


def gradients(
    seeds: Sequence[tuple[Slot, Array]],
    sources: Sequence[Slot],
    records: bool,
    due: Sequence[FunctionNode],
    since: int = 0,
) -> list[Any]:
    """Pull the `seeds` back, and return the gradient or None at each of `sources`.

    `.grad` is left alone and no node is freed. With `records`, the gradients are Tensors that can
    be differentiated again. The nodes in `due` run even if no gradient reaches them, and
    those before the serial number `since` do not.
    """
    stops = frozenset(sources)
    counts = count_dependencies([*(slot for slot, _ in seeds), *map(Slot, due)], stops, since)
    consumers = collections.defaultdict(list)
    for node in counts:
        for slot in node.edges:
            consumers[None if slot in stops else slot.node or slot].append(node)
    needed = walk([*consumers[None], *due], consumers.__getitem__)
    relevant = {node: counts[node] for node in needed}
    with setting(TRAIL, None):
        totals = _Pass(seeds, relevant, stops, due, relevant).run(records)
    return [totals.get(source) for source in sources]


def _freed_error(node: FunctionNode) -> GradientError:
    return GradientError(
        f"an earlier backward() freed the graph at {node.name}; "
        "give it retain_graph=True to go through the graph again"
    )


def _take_only_zeros(node: FunctionNode, cotangents: Cotangents, records: bool) -> Gradients:
    """Stand in for the pullback that an earlier `backward()` freed, and raise unless given 0."""
    if any(cotangent.any() for cotangent in cotangents.values()):
        raise _freed_error(node)
    return []


class _Pass:
    """A `_Pass` is one backward pass. It keeps its own pullbacks and hooks, so it can run later.

    The nodes in `due` run even if no gradient reaches them. `reached` holds the nodes that the
    seeds lead to, none of which may have been freed.
    """

    def __init__(
        self,
        seeds: Sequence[tuple[Slot, Array]],
        counts: dict[FunctionNode, int],
        stops: frozenset[Slot],
        due: Sequence[FunctionNode],
        reached: Container[FunctionNode],
    ) -> None:
        self._due = set(due)
        self._in_turn: list[FunctionNode] = []
        self._reduced: dict[Slot, Reduction] = {}
        self._reductions: Sequence[Reduction] = ()
        self._uses: dict[Slot, int] = {}  # of each reduced leaf, by the nodes still to come
        self._seeds, self._counts, self._stops = seeds, dict(counts), stops
        self._pullbacks: dict[FunctionNode, Pullback] = {}
        self._hooks: dict[Slot, tuple[Hook, ...]] = {
            slot: slot.hooks for slot, _ in seeds if slot.hooks
        }
        for node in counts:
            if node.pullback is None and node in reached:
                raise _freed_error(node)
            self._pullbacks[node] = node.pullback or functools.partial(_take_only_zeros, node)
            if node.turn:
                self._in_turn.append(node)
                self._counts[node] += 1  # so it is never ready, and waits for its turn
            for slot in node.edges:
                if slot.hooks:
                    self._hooks[slot] = slot.hooks

    def run(self, records: bool = False) -> dict[Slot, Array]:
        """Run each node's pullback once; return the gradients of leaves and retained Tensors."""
        if not observing.TOOLS:
            return self._visit(records, checks_nan=False)
        with timeline.span("backward", "pass"), setting(observing.IN_BACKWARD, True):
            return self._visit(records, debugger.checks_nan())

    @np.errstate(all="ignore")
    def _visit(self, records: bool, checks_nan: bool) -> dict[Slot, Array]:
        waiting: dict[FunctionNode | None, dict[Slot, Array]] = collections.defaultdict(dict)

        def send(slot: Slot, gradient: Any) -> None:
            totals = waiting[None if slot in self._stops else slot.node]
            if type(gradient) is Patch:
                totals[slot] = gradient.added_to(totals.get(slot))
            elif slot not in totals:
                totals[slot] = gradient if records else as_array(gradient)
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
        in_turn = sorted(self._in_turn, key=lambda node: node.turn)
        self._hand_over(self._reduced, waiting[None])
        while ready or in_turn:
            node = (ready or in_turn).pop()
            totals, pullback, edges = waiting.pop(node, {}), self._pullbacks.pop(node), node.edges
            if totals or node in self._due:
                cotangents = {}
                for slot, total in (self._hooked(totals) if self._hooks else totals).items():
                    cotangents[slot.index] = total
                    if slot.keeper:
                        kept[slot] = total.copy()
                if observing.TOOLS:
                    observing.ORIGIN.set(node.origin)
                try:
                    for edge, gradient in pullback(cotangents, records):
                        send(edges[edge], gradient)
                except GradientError as error:
                    error.line = error.line or (node.origin and Line(*node.origin[:2]))
                    raise
            for slot in edges:
                if (source := slot.node) in counts and slot not in stops:
                    counts[source] -= 1
                    if not counts[source]:
                        ready.append(source)
            if self._reductions:
                self._hand_over(edges, waiting[None])
        ends = waiting[None]
        return ends if self._stops else kept | self._hooked(ends)

    def _hand_over(self, used: Iterable[Slot], ends: dict[Slot, Array]) -> None:
        """Count down the uses of these slots, and start to average each finished one over ranks."""
        for slot in filter(self._reduced.__contains__, used):
            self._uses[slot] -= 1
            if not self._uses[slot]:
                own = self._hooked({slot: ends.pop(slot)})[slot] if slot in ends else None
                self._reduced[slot].put(slot, own)
        for reduction in self._reductions:
            reduction.progress()

    def synchronise(self, reductions: Sequence[Reduction]) -> None:
        """Run the backward pass and the MPI averaging, and add to `.grad` only if both succeed."""
        if reductions:
            self._reductions = reductions
            self._reduced = {slot: each for each in reductions for slot in each.slots}
            edges = (slot for node in self._counts for slot in node.edges)
            self._uses = collections.Counter([*self._reduced, *edges])  # the start counts as one
        totals = self.run()
        for reduction in reductions:
            totals |= reduction.results()
        with _lock, np.errstate(all="ignore"):
            for slot, total in totals.items():
                if (tensor := slot.tensor()) is not None:
                    tensor._grad = total if tensor._grad is None else as_array(tensor._grad + total)

    def _hooked(self, totals: dict[Slot, Any]) -> dict[Slot, Array]:
        for slot, total in totals.items():
            for hook in self._hooks.get(slot, ()):
                replacement = hook(given := totals[slot].copy())
                replacement = given if replacement is None else replacement
                if isinstance(replacement, Boxed) and isinstance(total, Boxed):
                    totals[slot] = replacement
                else:
                    totals[slot] = as_gradient(replacement, total, "the result of a hook")
        return totals


def as_gradient(given: object, like: Data, what: str) -> Any:
    """Return a copy of the gradient `given` in the dtype of `like`, whose shape it must have."""
    dtype = np.result_type(data := data_of(like))
    try:
        gradient = copy_beside(data, given, dtype)
    except (TypeError, ValueError) as error:
        problem = f"{what} cannot be converted to {dtype}: {error}"
        raise GradientError(f"{problem}; give numbers of that type") from None
    if gradient.shape != np.shape(like):
        problem = f"{what} has shape {gradient.shape}, but {np.shape(like)} is needed"
        raise GradientError(f"{problem}; give it the shape of the value that it belongs to")
    return gradient
