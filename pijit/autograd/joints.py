"""Gets the gradient right when `abs(x)` and `x >= 0` are separate calls on Tensors, at x = 0.

A Tensor that comes from a kink or a selection exactly at its tie remembers the calls that made it,
as do the Tensors computed from it elementwise. When the two kinds are combined, those calls are
recorded again as one graph (`replays.py`). Without a tie, nothing is remembered.
"""

import collections
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit._support.codegen import Namespace, tuple_text
from pijit.autograd.modes import ONLOOKER, RECORDING, setting
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.replays import JOINT, Call, Operand, Replay
from pijit.autograd.storage import Boxed, data_of
from pijit.bprop.seams import Seams, Tie
from pijit.executor.run.program import BareProgram, Results

MOST_CALLS = 40  # a Tensor remembers no more calls behind it than this
PASTS: dict[int, tuple[weakref.ref[Boxed], Operand]] = {}  # by the Tensor's id


class _Latest(threading.local):
    """A `_Latest` holds a thread's last few `if` conditions and kinks that were at a tie."""

    def __init__(self) -> None:
        self.conditions = collections.deque[Boxed](maxlen=4)
        self.kinked = collections.deque[weakref.ref[Boxed]](maxlen=8)


_latest = _Latest()


def _operand(thing: object) -> Operand:
    """Return a snapshot of an argument, with the call that made it if that came from a tie."""
    if not isinstance(thing, Boxed):
        return Operand(thing.copy() if isinstance(thing, np.ndarray) else thing)
    _, past = PASTS.get(id(thing), (None, None))
    is_current = past and past.data is thing._data and past.slot is thing._slot
    return past if past and is_current else Operand(thing._data, thing._slot)


def _maker(thing: object) -> Call | None:
    return _operand(thing).call if id(thing) in PASTS else None


def _remember(tensor: Boxed, call: Call | None, output: int) -> None:
    reference = weakref.ref(tensor, functools.partial(PASTS.pop, id(tensor)))
    PASTS[id(tensor)] = reference, Operand(tensor._data, tensor._slot, call, output)


class Follower:
    """A follower checks each call of a graph for exact ties, like `abs(0.0)`, and tracks them."""

    def __init__(self, recorded: RecordedGraph) -> None:
        self._recorded, self._seams = recorded, Seams(recorded.graph, recorded.boxed)
        # To look for a tie on a device would stall it.
        self._is_followed = self._seams.can_be_joined and not recorded.is_resident
        # Given a call's inputs and outputs, `probe` counts the elements that are at each tie.
        self.probe = self._counter() if self._is_followed and self._seams.probed else None

    def _counter(self) -> Callable[[Sequence[object], Sequence[object]], Sequence[int]]:
        """Generate a fast function that counts the elements at each tie, such as zeros in `abs`."""
        namespace, boxed, probe = Namespace(), self._recorded.boxed, self._seams.probe
        name, numbers = namespace.name, range(len(self._recorded.graph.inputs))
        given = [f"x[{n}]" + "._data" * (n in boxed) for n in numbers]
        given += [f"{name(data_of)}(out[{n}])" for n in self._seams.probed_outputs]
        counts = (f"{name(np.count_nonzero)}(masks[{n + 1}])" for n in range(len(probe.outputs)))
        body = [
            f"if not ({' or '.join(f'x[{n}]._slot' for n in boxed)}): return ()",
            f"masks = {name(BareProgram(probe))}.run({', '.join(given)})",
            f"return {tuple_text(counts)}",
        ]
        return namespace.define("probe", ["x", "out"], body)

    def follow(self, inputs: Sequence[object], outputs: Sequence[object]) -> None:
        """Look at a finished call. If it combines `abs(x)` and `x >= 0` at 0, mend its gradient."""
        counts = self.probe(inputs, outputs) if self.probe and RECORDING.get() else ()
        if not (any(counts) or (PASTS and self._is_followed and RECORDING.get())):
            return
        seams, ties = self._seams, Tie.NONE
        earlier = {n: call for n in self._recorded.boxed if (call := _maker(inputs[n]))}
        history = list(dict.fromkeys(x for call in earlier.values() for x in (*call.history, call)))
        sources = [*itertools.compress(seams.probed, counts)]
        sources += [(call.ties, seams.reached[n]) for n, call in earlier.items()]
        for kinds, _ in sources:
            ties |= kinds
        reached = {number for _, numbers in sources for number in numbers}
        may_meet = ties | seams.kinds == Tie.BOTH and len(earlier) + bool(seams.kinds) > 1
        if len(history) > MOST_CALLS or not (reached or may_meet):
            return
        call = Call(self._recorded, list(map(_operand, inputs)), ties, history)
        made = {n: x for n, x in enumerate(outputs) if isinstance(x, Boxed)}
        made = {n: x for n, x in made.items() if id(x) not in map(id, inputs)}
        for number in (n for n in reached if type(outputs[n]) is bool):  # no `__bool__` is called
            _remember(condition := self._recorded.box(np.bool_(outputs[number])), call, number)
            note_condition(condition)
        if may_meet:
            Replay(call).give_slots_to(made)
        call.slots = {x._slot: n for n, x in made.items() if x._slot}
        for number in reached.intersection(made):
            _remember(made[number], call, number)
            if ties is Tie.KINK:
                _latest.kinked.append(weakref.ref(made[number]))
                for condition in _latest.conditions if any(counts) else ():
                    select(condition, made[number])


class JoiningGraph(RecordedGraph):
    """A `JoiningGraph` records calls of a graph on Tensors, and checks each for exact ties."""

    @functools.cached_property
    def _follower(self) -> Follower:
        return Follower(self)

    def run(self, *inputs: object) -> Results | None:
        results = RecordedGraph.run(self, *inputs)
        if results and (PASTS or self._follower.probe):
            self._follower.follow(inputs, results[1:])
        return results


def select(mask: Any, tensor: Any) -> None:
    """Make the kinks behind `tensor` take the slope of the side that `tensor[mask]` picks."""
    if not (_maker(mask) and (maker := _maker(tensor)) and tensor._slot):
        return
    if mask.dtype != bool or mask.shape != tensor.shape[: mask.ndim]:
        return
    original = maker.operands[-1] if maker.is_selection else _operand(tensor)
    _remember(same := tensor._of(original.data, original.slot), original.call, original.output)
    with setting(ONLOOKER, None):
        aligned = mask.reshape(mask.shape + (1,) * (tensor.ndim - mask.ndim))
        _, slot, call, output = _operand(np.where(aligned, same, same))
    if call and slot and slot.node and slot.node.name == JOINT:
        tensor._slot, call.is_selection = slot, True
        _remember(tensor, call, output)


def note_condition(condition: Boxed) -> None:
    """Note that an `if` tested a Tensor such as `x >= 0`, so `abs(x)` at 0 takes that side."""
    if _maker(condition) and not np.ndim(condition._data):
        _latest.conditions.append(condition)
        for reference in list(_latest.kinked):
            select(condition, reference())


def forget_conditions() -> None:
    _latest.conditions.clear()
