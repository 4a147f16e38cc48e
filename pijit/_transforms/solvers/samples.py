"""These restate the rules by which `scipy.integrate` integrates samples, in plain NumPy."""

from __future__ import annotations  # which the tracer then need not evaluate

import sys
from typing import Any

import numpy as np

from pijit._transforms.solvers.calls import Given, Site, replaces
from pijit._transforms.solvers.shared import without_derivative
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.registry import handles
from pijit.tracer.state.values import Thing

_MISFIT = "samples that do not fit the rule"  # for which SciPy raises


def _along_the_last_axis(given: Given) -> tuple[Any, Any]:
    """Return the samples and the steps between them, which are None if those do not fit."""
    y, x, axis = np.asarray(given["y"]), given.get("x"), given.get("axis", -1)
    y = np.moveaxis(y, axis, -1)
    if x is None:
        dx = given.get("dx", 1.0)
        is_even = np.ndim(dx) == y.ndim and np.shape(dx)[axis] == 1
        return y, np.moveaxis(dx, axis, -1) if is_even else None if np.ndim(dx) else dx
    x = np.asarray(x)
    x = np.moveaxis(x, axis, -1) if x.ndim == y.ndim else x
    return y, np.diff(x) if x.ndim in (1, y.ndim) and x.shape[-1] == y.shape[-1] else None


def _running(parts: Any, initial: Any, given: Given) -> Any:
    """Return the running sum of the integrals over each step, with the samples' axes."""
    axis, total = given.get("axis", -1), np.cumsum(parts, axis=-1)
    if initial is not None:
        first = np.zeros((*total.shape[:-1], 1), total.dtype)
        first = first + (np.moveaxis(initial, axis, -1) if np.ndim(initial) else initial)
        total = np.concatenate([first, total + first], axis=-1)
    return np.moveaxis(total, -1, axis)


def _trapezoids(y: Any, steps: Any) -> Any:
    return steps * (y[..., 1:] + y[..., :-1]) / 2.0


@replaces("scipy.integrate", "trapezoid")
def _trapezoid(site: Site, given: Given) -> Any:
    y = np.asanyarray(given["y"])
    total = np.trapezoid(y, given.get("x"), given.get("dx", 1.0), given.get("axis", -1))
    if y.dtype.kind not in "iufc" or total.dtype.kind not in "fc":
        return total
    if total.dtype.kind == "c" and y.dtype.kind != "c":
        return without_derivative(site, given, "real samples at complex places")
    return total.astype(_dtype_of_trapezoid(y.dtype, total.dtype))


def _dtype_of_trapezoid(of_samples: Any, of_terms: Any) -> Any:
    """Ask SciPy, whose versions differ on steps that are more precise than the samples."""
    trapezoid = sys.modules["scipy.integrate"].trapezoid
    return trapezoid(np.ones(2, of_samples), np.ones(2, of_terms)).dtype


@handles(_dtype_of_trapezoid)
def _dtype_of_trapezoid_traced(tracer: Tracer, *dtypes: Thing) -> Thing:
    return tracer.evaluate(_dtype_of_trapezoid, *tracer.concrete(dtypes))


@replaces("scipy.integrate", "cumulative_trapezoid")
def _cumulative_trapezoid(site: Site, given: Given) -> Any:
    (y, steps), initial = _along_the_last_axis(given), given.get("initial")
    if steps is None or not y.shape[-1] or (initial is not None and initial != 0):
        return without_derivative(site, given, _MISFIT)
    return _running(_trapezoids(y, steps), None if initial is None else 0, given)


def _over(top: Any, bottom: Any) -> Any:
    """Divide, but give 0 for a step of no length."""
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), 0)


@replaces("scipy.integrate", "simpson")
def _simpson(site: Site, given: Given) -> Any:
    y, steps = _along_the_last_axis(given)
    if steps is None or not (count := y.shape[-1]) or (given.get("x") is None and np.ndim(steps)):
        return without_derivative(site, given, _MISFIT)
    if count == 2:
        return _trapezoids(y, steps)[..., 0][()]
    end = count - 1 - (count - 1) % 2  # of the pairs of steps
    left, middle, right = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    if given.get("x") is None:
        total = np.sum(left + 4.0 * middle + right, axis=-1)
        total *= steps / 3.0
        before = last = np.float64(steps) if y.ndim == 1 else steps
    else:
        steps = steps.astype(float)
        one, two = steps[..., 0:end:2], steps[..., 1:end:2]
        both, ratio = one + two, _over(one, two)
        heights = left * (2.0 - _over(1.0, ratio)) + middle * (both * _over(both, one * two))
        total = np.sum(both / 6.0 * (heights + right * (2.0 - ratio)), axis=-1)
        before, last = (steps[..., -2], steps[..., -1]) if count % 2 == 0 else (0, 0)
    if count % 2:
        return total
    # The last step is left over, and gets the parabola through the last three samples.
    rest = _over(2 * last**2 + 3 * before * last, 6 * (before + last)) * y[..., -1]
    rest = rest + _over(last**2 + 3.0 * before * last, 6 * before) * y[..., -2]
    rest = rest - _over(last**3, 6 * before * (before + last)) * y[..., -3]
    return (total + rest).astype(total.dtype) if y.ndim > 1 else total + rest


def _first_halves(y: Any, steps: Any, are_even: bool) -> Any:
    """Return the integral of each parabola through three samples, over its first step."""
    one, two = steps[..., :-1], steps[..., 1:]
    if are_even:
        return one / 3 * (5 * y[..., :-2] / 4 + 2 * y[..., 1:-1] - y[..., 2:] / 4)
    share = one / (one + two)
    bend = share * (one / two)
    heights = (3 - share) * y[..., :-2] + (3 + bend + share) * y[..., 1:-1] - bend * y[..., 2:]
    return one / 6 * heights


@replaces("scipy.integrate", "cumulative_simpson")
def _cumulative_simpson(site: Site, given: Given) -> Any:
    (y, steps), initial = _along_the_last_axis(given), given.get("initial")
    if steps is None or not (count := y.shape[-1]):
        return without_derivative(site, given, _MISFIT)
    if y.dtype.kind == "c":  # of which older versions drop the imaginary part
        return without_derivative(site, given, "complex samples")
    y = y * 1.0
    if count < 3:
        return _running(_trapezoids(y, steps), initial, given)
    are_even = given.get("x") is None
    if not are_even and np.any(steps <= 0):
        raise ValueError("Input x must be strictly increasing.")
    steps = np.asarray(steps) * 1.0
    steps = steps * np.ones(count - 1, steps.dtype) if are_even else steps
    ahead = _first_halves(y, steps, are_even)
    behind = _first_halves(y[..., ::-1], steps[..., ::-1], are_even)[..., ::-1]
    parts = np.where(np.arange(count - 2) % 2 == 0, ahead, np.roll(behind, 1, -1))
    return _running(np.concatenate([parts, behind[..., -1:]], axis=-1), initial, given)


@replaces("scipy.integrate", "romb")
def _romb(site: Site, given: Given) -> Any:
    y = np.moveaxis(np.asarray(given["y"]), given.get("axis", -1), -1)
    levels = (y.shape[-1] - 1).bit_length()
    if given.get("show") or y.shape[-1] < 2 or y.shape[-1] != 2 ** (levels - 1) + 1:
        return without_derivative(site, given, "`show`" if given.get("show") else _MISFIT)
    stride = 2 ** (levels - 1)
    step = stride * np.asarray(given.get("dx", 1.0), float)
    row = [(y[..., 0] + y[..., -1]) / 2.0 * step]
    while stride > 1:
        finer = [0.5 * (row[0] + step * np.sum(y[..., stride // 2 :: stride], axis=-1))]
        for order, coarse in enumerate(row, 1):
            finer.append(finer[-1] + (finer[-1] - coarse) / (4**order - 1))
        row, stride, step = finer, stride // 2, step / 2.0
    return row[-1]
