"""Builds what a trace holds in place of the result of `solve_ivp`. Only the tracer calls these."""

import operator
import pickle
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.resumption import unpickled
from pijit.tracer.models import solvers
from pijit.tracer.models.registry import handles
from pijit.tracer.state.values import PICKLED, TEXTS, Array, Instance, Intrinsic, Replay, Thing

_MODULE = "scipy.integrate._ivp.ivp"
KIND = f"{_MODULE}:OdeResult"
_ITEMS = ("t", "y", "sol", "t_events", "y_events", "nfev", "njev", "nlu")
_STATUS = ("status", "message", "success")


def method_of(given: object) -> tuple[str, type]:
    """Return the name and the class of one of SciPy's methods, given either."""
    raise NotImplementedError


def finished(items: dict[str, Any]) -> Any:
    """Return the result of a solve that has reached its end, with these items."""
    raise NotImplementedError


def completed(result: Any, interpolated: Callable[[Any, Any], Any] | None) -> Any:
    """Return the result for the user, whose `sol(t)` is `interpolated(its pickle, t)`."""
    raise NotImplementedError


@handles(method_of)
def _method_of(tracer: Tracer, given: Thing) -> tuple[str, type]:
    method = tracer.concrete(given)
    for pair in pkgutil.resolve_name(f"{_MODULE}:METHODS").items():
        if method in pair:
            return pair  # type: ignore[no-any-return]
    raise Unsupported("call-form", "solve_ivp() is given a method that is not SciPy's own")


@handles(finished)
def _finished(tracer: Tracer, items: dict[str, Thing]) -> Instance:
    kind, message = pkgutil.resolve_name(KIND), pkgutil.resolve_name(f"{_MODULE}:MESSAGES")[0]
    blank = kind(**dict.fromkeys(_ITEMS), status=0, message=message, success=True)
    pickled: Any = np.frombuffer(pickle.dumps(blank), np.uint8)
    data = tracer.as_array(pickled)
    return tracer.memory.note(Instance(kind, {PICKLED: data, TEXTS: (), **blank, **items}))


@handles(completed)
def _completed(tracer: Tracer, result: Instance, interpolated: Thing) -> Instance:
    data, sol, states = result.attributes[PICKLED], None, result.attributes["y_events"]
    if interpolated is not None:
        sol = Intrinsic(lambda t: tracer.call(interpolated, (data, t)))
        if not tracer.reader.boxed_inputs:  # or else SciPy's own would lose gradients
            whole = Replay(unpickled, (data,), {})
            tracer.remade[id(sol)] = sol, Replay(operator.getitem, (whole, "sol"), {})
    if isinstance(states, list):
        values = map(tracer.memory.value_of, states)
        states = [Array(x, replay=Replay(_flat_if_empty, (Array(x),), {})) for x in values]
    result = solvers.amended(tracer, result, sol=sol, y_events=tracer.memory.note(states))
    if sol is None:  # the graph then has all its floats, so it can be handed over with gradients
        items = {
            name: tracer.call(operator.getitem, (result, name)) for name in (*_ITEMS, *_STATUS)
        }
        tracer.remade[id(result)] = result, Replay(result.kind, (), items)
    return result


def _flat_if_empty(states: Any) -> Any:
    return states if len(states) else states.reshape(0)
