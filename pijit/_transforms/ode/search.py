"""Finds the times within one step of a solver at which the right-hand side changes its formula."""

import itertools

import numpy as np

from pijit._transforms.ode.evaluations import Probe, Prober, margins, summands
from pijit._transforms.ode.nudges import nudge
from pijit._transforms.ode.panels import jiggled
from pijit._transforms.ode.stepping import Interpolant
from pijit._transforms.ode.switches import Crossing, Switch
from pijit._transforms.ode.system import Floats

# As shares of the time that has passed: how closely a switch is found, and the time on each side
# within which all changes count as one. `sign` changes twice, and rounding can flicker.
_RESOLUTION, _PADDING = 1e-13, 1e-11
# A state that starts on a threshold needs a share of the first step to outgrow its rounding.
_AT_THE_START = 1e-5
_ASIDE = 1e-7  # rounding is measured this share of a nudge away from a jump
_STEEP = 16  # a change is steep if it is this many times narrower than the step


class Search:
    """A search looks for an ODE's switches between `low.t` and `stop`, on the solution `state`."""

    def __init__(self, prober: Prober, state: Interpolant, low: Probe, stop: float) -> None:
        self._prober, self._state, self._low, self._stop = prober, state, low, stop
        self._elapsed = stop - prober.start
        self._grain = 2 * float(np.spacing(max(abs(low.t), abs(stop))))
        self._least = max(_RESOLUTION * self._elapsed, self._grain)

    def _probe(self, t: float, by_sign: bool = False) -> Probe:
        return self._prober.probe(self._state(t), t, by_sign)

    def _slope(self, t: float) -> Floats:
        return self._prober.slope(self._state(t), t)

    def first_switch(self) -> tuple[Switch | None, Probe]:
        """Return the ODE's first switch and a probe after it, or None and a probe at the end."""
        high = self._probe(self._stop)
        if not self._low.decisions.agree_with(high.decisions):
            low, high = self._first_change(self._low, high)
            before, after = map(self._probe, self._padded(low.t, high.t))
            if not before.decisions.agree_with(low.decisions):  # no change may go unaccounted for
                before = low
            return Crossing(self._prober, before, after).switch(), after
        if not (front := self._front()):
            return None, high
        before, after = (self._probe(t, by_sign=True) for t in self._around(*front))
        switch = Crossing(self._prober, before, after).switch()
        if len(switch.jumps):
            return switch, self._probe(after.t)
        # The change may be steep but smooth. Derivatives are then sure to be sampled on it.
        return switch._replace(before=front[1], after=front[1]), high

    def _padded(self, low: float, high: float) -> tuple[float, float]:
        start, padding = self._prober.start, max(_PADDING * self._elapsed, self._grain)
        is_at_start = self._low.t == start and low - start < _AT_THE_START * self._elapsed
        before = start if is_at_start else max(low - padding, self._low.t)
        return before, min(high + padding, self._prober.stop)

    def _around(self, low: float, high: float) -> tuple[float, float]:
        """Widen the time interval of a jump a little, unless that would cross another jump."""

        def end(padded: float, own: float, other: float) -> float:
            near, far = (np.abs(self._slope(padded) - self._slope(t)).max() for t in (own, other))
            return own if far < near else padded

        before, after = self._padded(low, high)
        return end(before, low, high), end(after, high, low)

    def _first_change(self, low: Probe, high: Probe) -> tuple[Probe, Probe]:
        """Narrow down the times between which a comparison first flips, by secants or halving."""
        while (width := high.t - low.t) > self._least:
            guess, spread = low.t + width * _share(low, high), max(width / 4096, self._least / 4)
            for t in (guess - spread, guess + spread, low.t + width / 2):
                if low.t < t < high.t and high.t - low.t > width / 2:
                    middle = self._probe(t)
                    agrees = middle.decisions.agree_with(low.decisions)
                    low, high = (middle, high) if agrees else (low, middle)
        return low, high

    def _front(self) -> tuple[float, float] | None:
        """Return a short time interval in which the right-hand side changes steeply, or None."""
        low, high = self._low.t, self._stop
        left, right = self._slope(low), self._slope(high)
        rise = np.abs(right - left)
        is_steep = rise > 0
        while high - low > self._least:
            slope = self._slope(middle := (low + high) / 2)
            if not np.isfinite(slope).all():  # as for `x / abs(x)` at 0
                return middle, middle
            # A smooth change is halved with the interval.
            first, second = (is_steep & (np.abs(slope - end) > 0.6 * rise) for end in (left, right))
            if not (first.any() or second.any()):
                break
            if first.any():
                high, right, is_steep = middle, slope, first
            else:
                low, left, is_steep = middle, slope, second
            rise = np.maximum(rise, np.abs(right - left))
        if _STEEP * (high - low) > self._stop - self._low.t and high - low > self._least:
            return None
        # Rounding is measured a little aside, where a jiggle cannot cross the jump itself.
        aside = self._state(low) + _ASIDE * nudge(self._state(low))
        slope_at = self._prober.slope
        rounding = np.abs(slope_at(jiggled(aside, low), low) - slope_at(aside, low))
        is_steep &= rise > 100 * (rounding + np.spacing(np.abs(left)))
        return (low, high) if is_steep.any() else None


def _share(low: Probe, high: Probe) -> float:
    """Estimate when a comparison first flips, from 0 at the probe `low` to 1 at `high`."""
    for old, new in itertools.islice(low.decisions.differences(high.decisions), 1):
        if margin := next(margins(old, new)):
            start, end = (float(summands(margin, each).sum()) for each in (old, new))
            return start / (start - end) if start != end else 0.5
    return 0.5
