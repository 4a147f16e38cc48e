"""Finds what a jump in an ODE's right-hand side, as at `if y > 0`, does to the derivatives.

If the slope jumps from f to g at a time that a perturbation delays by d, the state after it is
perturbed by (f - g) d. The delay follows from the two sides of the comparison that flipped.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pijit._support.errors import GradientError
from pijit._transforms.ode.decisions import Decision
from pijit._transforms.ode.evaluations import Probe, Prober, margins, summands
from pijit._transforms.ode.nudges import OUT_OF_RANGE, nudge
from pijit._transforms.ode.system import Floats
from pijit.ir.graph import Position

_ROUNDING = 1e-13  # relative, of a slope or a margin
_ALIKE = 1e-5  # relative, of quantities that are measured on the two sides of a switch
_WIDER = 30  # smooth change is measured beside a switch, over this many times its width
_RUNG = 16  # each nudge is this many times the last, so that one moves a jump into that range


class Switch(NamedTuple):
    """A switch is a time at which an ODE's right-hand side changes its formula.

    `jumps` and `delays` have a row for each jump whose time depends on the state or the parameters.
    """

    before: float
    after: float
    position: Position | None
    jumps: Floats  # the slope before, less the slope after
    delays: Floats  # the gradient of the time in the state before, and then in the parameters


class _Cause(NamedTuple):
    delay: Floats
    wait: float  # from the probe before, until it happens


def refused(position: Position | None, problem: str) -> GradientError:
    return GradientError(
        f"the right-hand side of an ODE switches at {position or 'some point'}, and {problem}; "
        "smooth the switch, as with tanh, or solve up to it and go on with another call"
    )


class Crossing:
    """A crossing works out how an ODE's right-hand side jumps between two nearly equal times."""

    def __init__(self, prober: Prober, before: Probe, after: Probe) -> None:
        self._prober, self._before, self._after = prober, before, after
        self._size, self._width = len(before.y), after.t - before.t
        self._by_sign, self._is_at_start = before.decisions.by_sign, before.t == prober.start
        self._slope = prober.slope(before.y, before.t)
        dy, dt = _WIDER * (after.y - before.y), _WIDER * self._width
        self._outer = (before.y - dy, before.t - dt), (after.y + dy, after.t + dt)

    def switch(self) -> Switch:
        before, after, size = self._before, self._after, self._size
        changed = [old for old, _ in before.decisions.differences(after.decisions)]
        moving = [each for each in changed if each.has_gradient]
        moving = self._passing_zero() if moving and self._by_sign else moving
        position, rows = next((each.position for each in moving + changed), None), []
        if moving and (jump := self._jump()).any():
            rows = self._moving_jumps(jump, position)
        elif not moving and (self._by_sign or not changed) and self._can_move():
            raise refused(position, "pijit cannot tell what decides the time of that")
        table = np.reshape(rows, (len(rows), 2 * size + len(before.p)))
        return Switch(before.t, after.t, position, table[:, :size], table[:, size:])

    def _passing_zero(self) -> list[Decision]:
        """Return the sign changes in which an operand with a gradient passes smoothly through 0."""
        before, after = self._before.decisions, self._after.decisions
        later = self._prober.probe(*self._outer[1], by_sign=True)
        beyond = {
            id(after.made[key]): x for key, x in later.decisions.made.items() if key in after.made
        }
        found = []
        for old, new in before.differences(after):
            for margin in margins(old, new) if old.has_gradient and id(new) in beyond else ():
                if margin:
                    turns = old, new, beyond[id(new)]
                    first, second, third = (summands(margin, x).sum() for x in turns)
                    found += [old] * bool(abs(second - first) <= abs(third - second))
        return found

    def _jump(self) -> Floats:
        """Return the jump of the right-hand side here, with 0 for elements that are continuous."""
        after, slope = self._after, self._prober.slope
        left, right = self._slope, slope(after.y, after.t)
        earlier, later = (slope(*point) for point in self._outer)
        sides = np.fmax(np.abs(earlier - left), np.abs(later - right))
        smooth = np.fmax(sides, _ROUNDING * np.abs(left))
        return np.where(np.abs(left - right) <= smooth, 0.0, left - right)

    def _can_move(self) -> bool:
        """Return whether the right-hand side jumps here, at a time that depends on `y` or `p`."""
        before, after = self._before, self._after
        if not (jump := np.abs(self._jump())).any():
            return False
        near = (before.y, before.t), (after.y, after.t)
        point = np.hstack([before.y, before.p])
        # A share of a tiny element moves the jump too little, so ever larger nudges follow.
        rungs = max(1, after.t - self._prober.start) / _RUNG ** np.arange(20.0)[::-1]
        for least in (0.0, *rungs[rungs > np.abs(point).min()]):
            try:
                left, right = self._nudged_slopes(near, nudge(point, least))
                # A jump far below the smooth effect of the nudge is rounding, as in float32.
                is_gone = 10 * np.abs(left - right) < jump
                is_gone &= np.abs(left - self._slope) < 10 * jump
                if least and is_gone.any():  # the jump must have moved, and not have faded
                    left, right = self._nudged_slopes(self._outer, nudge(point, least))
                    is_gone &= 2 * np.abs(left - right) > jump
            except OUT_OF_RANGE:
                return not least
            if is_gone.any():
                return True
        return False

    def _nudged_slopes(self, points: Iterable[tuple[Floats, float]], by: Floats) -> list[Floats]:
        p = self._before.p + by[self._size :]
        return [self._prober.slope(y + by[: self._size], t, p) for y, t in points]

    def _moving_jumps(self, jump: Floats, position: Position | None) -> list[Floats]:
        """Return the size of each jump of the right-hand side, and the gradient of its time."""
        try:
            causes = _distinct(self._causes())
        except GradientError as error:
            cause = error.args[0].partition("; ")[0]
            raise refused(position, f"the time of that has no known derivative ({cause})") from None
        if not causes and not self._is_at_start:
            raise refused(position, "the solution only touches the threshold there")
        if not any(cause.delay.any() for cause in causes):
            return []
        jumps = np.array([jump]) if len(causes) == 1 else self._separated(causes, jump)
        delays = np.array([cause.delay for cause in causes])
        # By what share each jump changes the speed at which each threshold is approached.
        effects = delays[:, : self._size] @ jumps.T
        if (np.diag(effects) < -1 - _ALIKE).any():
            raise refused(position, "the solution slides along the threshold")
        are_apart = np.abs(effects - np.diag(np.diag(effects))).max() <= _ALIKE
        if not (are_apart and _are_alike(jumps.sum(axis=0), jump, np.abs(jumps).max(axis=0))):
            raise refused(position, "another switch at the same time interferes with it")
        return list(np.hstack([jumps, delays]))

    def _causes(self) -> Iterator[_Cause]:
        """Yield the gradient of the switch's time, for each comparison that flips there."""
        sides, size = (self._before, self._after), self._size
        before, after = (self._prober.probe(x.y, x.t, self._by_sign, is_timed=True) for x in sides)
        for old, new in before.decisions.differences(after.decisions):
            for margin in margins(old, new):
                if margin is None:
                    yield from self._without_margin((old, before), (new, after))
                    break
                assert old.step
                terms = [(old.step.digest(n, at, at + 1), weight) for n, at, weight in margin.terms]
                normal, parts = before.gradient(terms), summands(margin, old)
                by_y, by_p, by_t = normal[:size], normal[size:-1], normal[-1]
                smooth = np.abs(by_y) @ np.abs(after.y - before.y) + abs(by_t) * self._width
                change = abs(summands(margin, new).sum() - parts.sum())
                is_smooth = change <= 10 * smooth + _ROUNDING * np.abs(parts).sum()
                speed = by_y @ self._slope + by_t
                is_crossed = abs(speed) > _ALIKE**2 * (np.abs(by_y) @ abs(self._slope) + abs(by_t))
                # A solution that starts on a threshold is differentiated on the side that it takes.
                if is_smooth and is_crossed and (by_p.any() or not self._is_at_start):
                    yield _Cause(-normal[:-1] / speed, -parts.sum() / speed)

    def _without_margin(self, *sides: tuple[Decision, Probe]) -> Iterator[_Cause]:
        """Handle a jump of unknown cause: accept one at a fixed time, and raise for any other."""
        if self._is_at_start:
            return
        found = [probe.gradient([(x, 1.0)]) for each, probe in sides for x in each.digests()]
        if any(gradient[:-1].any() for gradient in found):
            raise GradientError("pijit cannot tell how far it is from its threshold")
        if any(gradient[-1] for gradient in found):
            yield _Cause(np.zeros(len(found[0]) - 1), self._width / 2)

    def _separated(self, causes: list[_Cause], total: Floats) -> Floats:
        """Split a jump among comparisons that flip at once. Return NaN if their order matters."""
        before, size, delays = self._before, self._size, np.array([each.delay for each in causes])
        largest = np.abs(delays).max(axis=0)
        shift = np.random.default_rng(0).uniform(1, 2, len(largest))
        shift = np.where(largest > 0, shift / largest, 0)
        width = max(self._width, *(abs(cause.wait) for cause in causes))
        shift *= 8 * width / np.diff(np.sort(delays @ shift)).min()

        def jump(cause: _Cause, by: Floats) -> Floats:
            waits = cause.wait + cause.delay @ by + np.array([-width, width])
            y, p = before.y + by[:size], before.p + by[size:]
            left, right = (self._prober.slope(y + x * self._slope, before.t + x, p) for x in waits)
            return left - right

        one, other = (np.array([jump(cause, by) for cause in causes]) for by in (shift, -shift))
        scale = np.abs(one).max(axis=0)
        is_jump = (total != 0) | (scale > _ALIKE * np.abs(self._slope))  # they may cancel
        one, other = one * is_jump, other * is_jump
        return one if _are_alike(one, other, scale) else np.full(one.shape, np.nan)


def _are_alike(one: Floats, other: Floats, scale: Floats) -> bool:
    return bool((np.abs(one - other) <= _ALIKE * scale).all())


def _distinct(causes: Iterable[_Cause]) -> list[_Cause]:
    """Drop repeated causes of a switch, as one threshold is often tested in several places."""
    found: list[_Cause] = []
    for cause in causes:
        if not any(_are_alike(cause.delay, each.delay, np.abs(each.delay)) for each in found):
            found.append(cause)
    return found
