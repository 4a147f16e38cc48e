"""Gives derivatives to the times and states that `solve_ivp` reports, those of events included.

This is plain NumPy, which the tracer follows and which also runs on Tensors.
"""

from __future__ import annotations  # which the tracer then need not evaluate

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit._transforms.implicit import root
from pijit._transforms.linear_systems import Linearised, Product, refuse_if
from pijit._transforms.ode.system import Along, Floats
from pijit._transforms.solvers.calls import constant

Event = Callable[[Any, Floats], Any]

_CLOSE = 1e-6  # to a root, as a share of the span


def differentiated(
    label: str,
    result: Any,
    along: Along,
    t_span: Floats,
    t_eval: Floats | None,
    events: Sequence[Event],
) -> dict[str, Any]:
    """Return the arrays of a result by name, with derivatives.

    The times that the solver chose for its steps count as constants, apart from both ends.
    """
    t0, end = t_span
    items, times, span = {}, result.t, np.abs(constant(end - t0))
    if events:
        items = {"t_events": list(result.t_events), "y_events": list(result.y_events)}
    for number, event in enumerate(events):
        found, states = result.t_events[number], result.y_events[number]
        if states.ndim == 2:  # which it is in a trace, even with no row
            moving = _roots(label, event, along, found, states, span)
            items["t_events"][number], items["y_events"][number] = moving, along(moving, states)
            if t_eval is None:  # a terminal event ends the solve in place of `end`
                is_last = (found == times[-1]) & (result.status == 1)
                end = np.where(np.any(is_last), np.sum(is_last * moving), end)
    if isinstance(times, list):  # no output time was reached
        return items
    if t_eval is None:
        places = np.arange(len(times))
        times = times + (places == 0) * _move(t0) + (places == len(times) - 1) * _move(end)
    elif times.dtype.kind == "f":
        times = times + _move(t_eval[: len(times)])
    return items | {"t": times, "y": along(times, result.y.T).T}


def _move(x: Any) -> Any:
    """Return zero, with the derivatives of `x`."""
    return x - constant(x)


def _roots(label: str, event: Event, along: Along, found: Floats, states: Floats, span: Any) -> Any:
    """Return the times at which an event was `found`, as roots of its function on the solution."""

    def margins(times: Floats) -> Any:
        at = along(times, states)
        values = 0.0 * np.sum(at, axis=1)  # so that even a function with no slope is checked below
        for row in range(len(found)):
            values[row] += event(times[row], at[row])
        return values

    def inverter(linearised: Linearised, times: Floats) -> Product:
        values, product = linearised(times)

        def solve(b: Floats, is_transposed: bool) -> Any:
            speeds = product(np.ones_like(times), True)
            is_crossed = np.abs(values) < _CLOSE * span * np.abs(speeds)
            zero = refuse_if(
                np.any((b != 0) & ~is_crossed),
                "because the function of an event jumps there, or only touches zero",
                "let it pass through zero smoothly",
                label,
            )
            return np.where(is_crossed, b, 0.0) / np.where(is_crossed, speeds, 1.0) + zero

        return solve

    return root(margins, found, inverter)
