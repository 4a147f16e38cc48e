"""Keeps short the record of a call under `jvp`, by replacing its older part with tangents."""

import contextvars
import operator
import weakref
from collections.abc import Sequence

import numpy as np

from pijit._support.devices import is_array
from pijit._support.errors import GradientError
from pijit.autograd import eager, joints
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.modes import RECORDING, setting
from pijit.autograd.nodes import PUSHING, FunctionNode, Slot, count_dependencies
from pijit.autograd.tangents import Route, Tangent
from pijit.autograd.tensor import Tensor

MOST_BYTES = 2**23
BYTES_OF_A_NODE, BYTES_OF_AN_ELEMENT = 2000, 8
LATEST_KEPT = 8  # slots, as `joints.py` looks a few calls back
_CUT = 0  # the serial number of a node that stands for a slot's past, which is before all its uses


def require_uncut(ends: Sequence[Slot], weights: Sequence[Slot]) -> None:
    """Raise if the way from `ends` back to a weight may have been cut by a trail."""
    if not PUSHING or all(weight.is_trainable for weight in weights):
        return
    if any(node.serial == _CUT for node in count_dependencies(ends, frozenset(weights))):
        raise GradientError(
            "a gradient in weights under jvp() passed through a Tensor that was made before the "
            "call, whose steps jvp() does not keep; make that Tensor inside the function"
        )


class Trail:
    """A trail holds the slots that one call has made lately, and knows the sources' tangents."""

    def __init__(self, sources: Sequence[Slot], tangents: Sequence[Tangent]) -> None:
        # A slot whose past is gone depends on the sources as its tangent times this step.
        hub = Slot(FunctionNode("step", tuple(sources), lambda *_: (), 0))
        self._step = Tensor._of(0.0, hub)
        self.sources, self.seeds = [*sources, hub], [*tangents, Tensor._of(np.ones(()))]
        self._context = contextvars.copy_context()
        self._slots: list[weakref.ref[Slot]] = []
        self._room = MOST_BYTES

    def note(self, slot: Slot, node: FunctionNode) -> None:
        self._slots.append(weakref.ref(slot))
        self._room -= BYTES_OF_A_NODE + BYTES_OF_AN_ELEMENT * node.size

    def shorten(self) -> None:
        """If the trail is long, give the older slots that are still in use their tangents."""
        if self._room > 0 or len(self._slots) < 2 * LATEST_KEPT or joints.PASTS:
            return
        route, released = self._released()
        in_use = {number: slot for number, each in released if (slot := each()) is not None}
        tangents = self._context.run(route.pushed, self.seeds, [*in_use])
        for slot, tangent in zip(in_use.values(), tangents, strict=True):
            slot.node, slot.index = self._context.run(self._giving, tangent), 0
        # What also depends on other Tensors stays, and is walked again each time.
        self._room = MOST_BYTES + BYTES_OF_A_NODE * max(len(route) - len(released), 0)

    def _released(self) -> tuple[Route, list[tuple[int, weakref.ref[Slot]]]]:
        """Cut the older slots from their calls, so that those that no Tensor has are freed."""
        older = [slot for each in self._slots[:-LATEST_KEPT] if (slot := each()) is not None]
        del self._slots[:-LATEST_KEPT]
        route = Route(self.sources, older)
        enclosed, released = route.enclosed(), []
        lost = self._giving(
            GradientError("jvp() was interrupted, and has lost a tangent; call it again")
        )
        for number, slot in zip(route.ends, older, strict=True):
            if number in enclosed:
                slot.node = lost
                released.append((number, weakref.ref(slot)))
        return route, released

    def _giving(self, tangent: Tangent) -> FunctionNode:
        if isinstance(tangent, GradientError):
            node = dead_end("tangent", tangent.args[0], [self._step], tangent.line)
        elif tangent is None:
            node = FunctionNode("tangent", (self.sources[-1],), lambda *_: (), 0, lambda *_: {})
        else:
            # In another order than C's, the product would take several nodes.
            tangent = tangent.copy() if is_array(tangent._data) else tangent
            with setting(RECORDING, True), np.errstate(all="ignore"):
                node = eager.call(Tensor, operator.mul, (self._step, tangent), {})._slot.node
        node.serial = _CUT
        return node
