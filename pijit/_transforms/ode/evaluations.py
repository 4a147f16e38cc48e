"""A probe runs an ODE's right-hand side on Tensors at one point, and notes its comparisons."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pijit._transforms.ode import steps
from pijit._transforms.ode.decisions import Decision, Decisions
from pijit._transforms.ode.system import Floats, System
from pijit.autograd import engine
from pijit.autograd.modes import WITHIN, Within, setting
from pijit.autograd.nodes import Slot
from pijit.autograd.tensor import Tensor, needs_gradient


class Probe(NamedTuple):
    y: Floats
    t: float
    p: Floats
    decisions: Decisions
    slots: tuple[Slot, Slot, Slot]  # of y, p and t

    def gradient(self, terms: list[tuple[Any, float]]) -> Floats:
        """Return the gradient in `y`, `p` and `t` of `sum(weight * x for x, weight in terms)`."""
        seeds = [(x._slot, np.array(weight)) for x, weight in terms if needs_gradient(x)]
        found = engine.gradients(seeds, self.slots, False, [])
        pairs = zip(found, (len(self.y), len(self.p), 1), strict=True)
        return np.hstack([np.zeros(size) if each is None else each for each, size in pairs])


class Prober(NamedTuple):
    """A prober evaluates an ODE's right-hand side, with the time clipped to `start` and `stop`."""

    system: System
    p: Floats
    start: float
    stop: float

    def slope(self, y: Floats, t: float, p: Floats | None = None) -> Floats:
        return self.system.slope(y, self._inside(t), self.p if p is None else p)

    def probe(self, y: Floats, t: float, by_sign: bool = False, is_timed: bool = False) -> Probe:
        """Run the right-hand side and note its comparisons. `is_timed` gives `t` a gradient."""
        slots, decisions = (Slot(), Slot(), Slot()), Decisions(by_sign)
        with setting(WITHIN, Within.TRANSFORM), decisions.noting():
            time = Tensor._of(self._inside(t), slots[2] if is_timed else None)
            state, p = Tensor._of(y.copy(), slots[0]), Tensor._of(self.p.copy(), slots[1])
            self.system.slope_of_tensors(state, time, p)
        return Probe(y, t, self.p, decisions, slots)

    def _inside(self, t: float) -> float:
        return float(min(max(t, self.start), self.stop))


def margins(old: Decision, new: Decision) -> Iterator[steps.Margin | None]:
    """For each element where a comparison flipped, yield the quantity that passed 0, or None."""
    if not old.step or old.levels.shape != new.levels.shape:
        yield None
        return
    for element in np.flatnonzero(old.levels != new.levels):
        levels = float(old.levels.flat[element].real), float(new.levels.flat[element].real)
        change = steps.Change(old.step.operands, int(element), *levels)
        is_known = np.isfinite(levels).all()
        yield steps.margin_of(old.step.node, change, old.step.signed) if is_known else None


def summands(margin: steps.Margin, decision: Decision) -> Floats:
    """Return the terms whose sum passes zero when a decision flips: `[a, -b]` for `a > b`."""
    assert decision.step
    operands = decision.step.operands
    terms = [weight * operands[n].flat[element] for n, element, weight in margin.terms]
    return np.array([*terms, -margin.threshold], float)
