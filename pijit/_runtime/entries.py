"""These entries leave some calls to CPython, and some with gradients to the recorder."""

from typing import Any

from pijit._support.errors import SideExit
from pijit._support.trees import MAPPINGS, SEQUENCES, is_named_tuple, items_of
from pijit.autograd import turns
from pijit.autograd.modes import NESTED, RECORDING
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor, unboxed
from pijit.executor.backends.numpy.code import make_matcher
from pijit.ir.analysis import has_host_effects
from pijit.tracer.driver.capture import Capture
from pijit.tracer.state.guards import MISS, Entry

VOID = object()  # no graph is worth running from here, so CPython goes on


def _fits(captured: Capture) -> Entry:
    """Return a function that says whether a call is of the kind that was traced."""
    load, matches = captured.inputs(), make_matcher(captured.graph, captured.is_resident)
    return lambda *call: (inputs := load(*call)) is not MISS and matches(*map(data_of, inputs))


def void(captured: Capture) -> Entry:
    fits = _fits(captured)
    return lambda *call: VOID if fits(*call) else MISS


def has_tensors(args: Any, kwargs: dict[str, Any]) -> bool:
    """Return whether the arguments hold a Tensor. They may nest very deep, or hold themselves."""
    pending, seen = [*args, *kwargs.values()] if Tensor._are_in_use else [], set()
    while pending:
        kind = type(thing := pending.pop())
        if kind is Tensor:
            return True
        if (kind in SEQUENCES + MAPPINGS or is_named_tuple(kind)) and id(thing) not in seen:
            seen.add(id(thing))
            pending += items_of(thing)
    return False


def following_collectives(entry: Entry, captured: Capture, is_recorded: bool) -> Entry:
    """Wrap an entry so that the recorder gets each call whose collectives need a gradient."""
    load, matches = captured.inputs(), make_matcher(captured.graph)

    def enter(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A recorded backward pass takes what its collectives received as constants.
        is_unfit = NESTED.get() if is_recorded else turns.follows_all() or has_tensors(args, kwargs)
        if not (is_unfit and RECORDING.get()):
            return entry(function, args, kwargs)
        inputs = load(function, args, kwargs)
        if inputs is MISS or not matches(*map(data_of, inputs) if is_recorded else inputs):
            return MISS
        raise SideExit("the gradient of its collectives is left to the recorder")

    return enter


def with_plain_results(entry: Entry, captured: Capture) -> Entry:
    """Wrap a transform's entry to return arrays, unless an outer gradient needs its results."""

    def unrecorded(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return unboxed(entry(function, args, kwargs))

    if not captured.keeps_history:
        return unrecorded
    if not (captured.fills_plain_arrays or has_host_effects(captured.graph.nodes)):
        return entry
    fits = _fits(captured)

    def left_to_the_recorder(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not fits(function, args, kwargs):
            return MISS
        raise SideExit("a gradient that acts on the outside is differentiated through Tensors")

    return left_to_the_recorder
