"""Forward mode on Tensors passes tangents through the recorded calls, in the order of the calls."""

import collections
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit._support.devices import as_array
from pijit._support.errors import GradientError
from pijit.autograd import engine, turns
from pijit.autograd.aliases import Data, Pullback, Pushforward, Tangents
from pijit.autograd.custom_rules import as_cotangent, no_forward_mode
from pijit.autograd.modes import NESTED, RECORDING, TRAIL, TRANSPOSING, setting
from pijit.autograd.nodes import FunctionNode, RuleNode, Slot, count_dependencies
from pijit.autograd.storage import slot_of
from pijit.autograd.tensor import Tensor, is_tensor, needs_gradient

# None is zero. An error stands for a tangent that cannot be had, and is raised only if it is used.
Tangent = Tensor | GradientError | None


class _Step(NamedTuple):
    pushforward: Pushforward | None
    inputs: list[int]
    outputs: dict[int, int]  # the index of each among the node's outputs


class Route:
    """A route holds the calls between some sources and ends, with numbers in place of slots."""

    def __init__(self, sources: Sequence[Slot], ends: Sequence[Slot]) -> None:
        def number(slot: Slot) -> int:
            if slot not in numbers:
                outputs[slot.node][len(numbers)] = slot.index
            return numbers.setdefault(slot, len(numbers))

        numbers = {slot: n for n, slot in enumerate(sources)}
        outputs = collections.defaultdict[FunctionNode | None, dict[int, int]](dict)
        nodes = count_dependencies(ends, frozenset(sources))
        self.ends, self._source_count = [*map(number, ends)], len(sources)
        self._steps = [
            _Step(_pushforward_of(node), [*map(number, node.edges)], outputs[node])
            for node in sorted(nodes, key=operator.attrgetter("serial"))
        ]

    def __len__(self) -> int:
        return len(self._steps)

    def enclosed(self) -> set[int]:
        """Return the numbers of the slots that depend on no leaf besides the sources."""
        found = set(range(self._source_count))
        for step in self._steps:
            if found.issuperset(step.inputs):
                found.update(step.outputs)
        return found

    def require_forward_mode(self, seeds: Sequence[Tangent]) -> None:
        """Raise if a tangent would reach a `custom_vjp`."""
        moved = {n for n, seed in enumerate(seeds) if seed is not None}
        for step in self._steps:
            if not moved.isdisjoint(step.inputs):
                moved.update(step.outputs)
                if step.pushforward is no_forward_mode:
                    no_forward_mode()

    def pushed(self, seeds: Sequence[Tangent], ends: Sequence[int]) -> list[Tangent]:
        """Return the tangents of the slots with these numbers, from one for each source."""
        known, uses, steps = dict(enumerate(seeds)), collections.Counter(ends), []
        for step in reversed(self._steps):
            if any(uses[n] for n in step.outputs):
                steps.append(step)
                uses.update(step.inputs)
        with setting(RECORDING, False), np.errstate(all="ignore"):
            for step in reversed(steps):
                given = [*map(known.get, step.inputs)]
                for n in step.inputs:
                    uses[n] -= 1
                    if not uses[n]:  # so that a write can have the array for itself
                        known.pop(n, None)
                if any(each is not None for each in given):
                    known.update(_taken(step, given, [n for n in step.outputs if uses[n]]))
        return [*map(known.get, ends)]


def _taken(step: _Step, given: list[Any], wanted: list[int]) -> Iterator[tuple[int, Tangent]]:
    """Take a step, and yield the tangents of the wanted outputs with their numbers."""
    assert step.pushforward, "a call was recorded without what forward mode needs"
    if error := next((x for x in given if isinstance(x, GradientError)), None):
        yield from ((n, error) for n in wanted)
        return
    try:
        found = step.pushforward(given, tuple(sorted({step.outputs[n] for n in wanted})))
    except GradientError as refusal:
        for n in wanted:  # another output may have a derivative all the same
            yield from _taken(step, given, [n]) if len(wanted) > 1 else [(n, refusal)]
    else:
        yield from ((n, found.get(step.outputs[n])) for n in wanted)


def _pushforward_of(node: FunctionNode) -> Pushforward | None:
    if isinstance(node, RuleNode) and node.pullback and not node.pushforward:
        return functools.partial(transposed, node.pullback, node.results)
    return node.pushforward


def transposed(
    pullback: Pullback, results: Sequence[Data], tangents: Tangents, wanted: Sequence[int]
) -> dict[int, Tensor]:
    """Pull zeros back, and the tangents back through that. This is recorded if recording is on."""
    records, origin = RECORDING.get(), FunctionNode("zeros", (), lambda *_: (), 0)
    ends = {n: Slot(origin, n) for n in wanted}
    zeros: Any = {n: Tensor._of(np.zeros_like(results[n]), end) for n, end in ends.items()}
    with (
        setting(RECORDING, True),
        setting(NESTED, records),
        setting(TRANSPOSING, not records),
        setting(TRAIL, None),
        turns.apart(True, records) as due,
    ):
        gradients = [*pullback(zeros, True)]
    seeds = [
        (x._slot, as_cotangent(dx, x, "a tangent", needs_gradient(dx)))
        for edge, x in gradients
        if (dx := tangents[edge]) is not None and slot_of(x)
    ]
    found = engine.gradients(seeds, [*ends.values()], records, due, origin.serial)
    pairs = zip(wanted, found, strict=True)
    return {n: x if is_tensor(x) else Tensor._of(as_array(x)) for n, x in pairs if x is not None}
