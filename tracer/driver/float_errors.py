"""This pass makes a graph raise floating-point errors where NumPy would, if they are set to.

Native code sees only the status flags at its end. Those miss what it never computes, and come too
late for a graph that has changed something. So such operations get a check of their results, which
leaves them to CPython. The checks cost time, hence a graph for each set of raising categories.
"""

import functools
import operator
from collections.abc import Iterator

import numpy as np

from pijit._support import float_modes
from pijit._support.errors import SideExit
from pijit.ir.analysis import all_nodes, every_node, has_host_effects, may_run_long
from pijit.ir.builder import Builder, current
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import is_nonnegative
from pijit.ir.types import FLOAT, Kind
from pijit.ops.numpy.ufuncs import call_ufunc
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import reductions as reduce
from pijit.ops.primitives.runtime import ensure
from pijit.tracer.state.guards import Guards

LARGEST_UNGUARDED = 2000  # nodes; beside more, the guard on the settings costs nothing
_REASON = "a floating-point error is set to raise"
_TOTALS = {reduce.reduce_sum, reduce.reduce_prod, reduce.cumsum, reduce.cumprod, reduce.matmul}
_QUIET = {
    *(el.where, el.negative, el.absolute, el.fabs, el.sign, el.copysign, el.conjugate),
    *(el.maximum, el.minimum, el.fmax, el.fmin, el.floor, el.ceil, el.trunc, el.rint, el.real_part),
}
_MAY_SKIP_OPERANDS = {
    *(el.where, el.bitwise_and, el.bitwise_or, el.logical_and, el.logical_or),
    *(move.window, move.gather),
}
# NumPy reports that these wrap around for scalars alone.
_WRAPPING = (el.add, el.subtract, el.multiply, el.negative, el.absolute)
_INTEGER_DIVISIONS = (el.floor_divide, el.remainder, el.fmod)
_NEVER_UNDERFLOW = {
    *(el.add, el.subtract, el.log, el.log2, el.log10, el.sqrt),
    *(reduce.reduce_sum, reduce.cumsum, buffers.accumulate),
}
_WITH_POLES = (el.divide, el.reciprocal, el.power, el.log, el.log2, el.log10, el.floor_divide)


def raise_in_place(graph: Graph, guards: Guards) -> None:
    """Add the checks that raise floating-point errors as now set, and guard those settings."""
    acts = has_host_effects(graph.nodes) or any(x.type.kind is Kind.BUFFER for x in graph.inputs)
    is_simple = len(graph.nodes) <= LARGEST_UNGUARDED and not (acts or may_run_long(graph))
    is_simple = is_simple and not any("slot" in n.attributes for n in all_nodes(graph.nodes))
    computed = _fully_computed(graph) if is_simple else set()
    doubtful = [
        node
        for node in every_node(graph)
        if _can_fail(node) and (_is_unflagged(node) or node.output not in computed)
    ]
    if not doubtful:
        return
    raising = float_modes.raising()
    description = f"the floating-point errors that raise are {sorted(raising) or 'none'}"
    guards.require_answer(float_modes.raising, gives=raising, why=description)
    under = {modes: float_modes.raising_under(modes) for modes in {n.modes for n in doubtful}}
    if any(mode == "warn" for modes in under for _, mode in modes):
        are_errors = float_modes.warnings_may_raise()
        why = f"warnings are {'' if are_errors else 'not '}errors"
        guards.require_answer(float_modes.warnings_may_raise, gives=are_errors, why=why)
    if acts and any("under" in under[n.modes] and _hides_underflow(n) for n in doubtful):
        guards.load(guards.call(_leave_to_cpython, label=""))
    elif checked := {node: under[node.modes] for node in doubtful if under[node.modes]}:
        for each in [graph, *(node.function for node in every_node(graph) if node.function)]:
            with Builder(each).active():
                _add_checks(each, checked)


def _leave_to_cpython() -> None:
    raise SideExit("underflow is set to raise, and a result does not show it")


def _fully_computed(graph: Graph) -> set[Value]:
    """Return the values of which native code is certain to compute every element."""
    computed = set(graph.outputs)
    for node in reversed(graph.nodes):
        is_plain = node.primitive.effect is Effect.NONE and not (node.regions or node.is_backward)
        is_plain &= all(is_nonnegative(value.type.size - 1) for value in node.outputs)
        if is_plain and node.primitive not in _MAY_SKIP_OPERANDS and computed & {*node.outputs}:
            computed.update(node.inputs)
    return computed


def _can_fail(node: Node) -> bool:
    primitive = node.primitive
    if primitive is buffers.accumulate:
        return not node.is_backward and node.inputs[0].type.is_inexact
    if _is_muted_library_call(node):
        return True
    if node.is_backward or not (primitive.is_elementwise or primitive in _TOTALS):
        return False
    if node.output.type.kind is Kind.PYTHON or not primitive.cost:
        return False  # Python's own numbers are checked anyway
    if node.output.type.is_inexact:
        return primitive not in _QUIET and any(x.type.is_inexact for x in node.inputs)
    return _may_wrap(node) or _truncates(node) or primitive in _INTEGER_DIVISIONS


def _is_unflagged(node: Node) -> bool:
    """Return whether the node may have an error that the CPU's status flags do not show."""
    is_signed_division = node.primitive is el.floor_divide and node.output.dtype.kind == "i"
    may_skip_underflow = node.primitive is el.exp and ("under", "raise") in node.modes
    is_unusual = is_signed_division or may_skip_underflow or _is_muted_library_call(node)
    return not node.outputs or _may_wrap(node) or is_unusual


def _hides_underflow(node: Node) -> bool:
    """Return whether a step within the node may underflow, though its result is not tiny."""
    if node.primitive in _NEVER_UNDERFLOW or not node.output.type.is_inexact:
        return False
    is_one_step = node.primitive.is_elementwise and node.primitive is not el.logaddexp
    return not is_one_step or any(value.type.is_complex for value in node.inputs)


def _is_muted_library_call(node: Node) -> bool:
    """Return whether NumPy computes the node for native code, which keeps it from raising."""
    is_library = node.primitive.is_call and "slot" not in node.attributes and not node.is_backward
    is_float = [value.type.is_inexact for value in node.outputs] == [True]
    return is_library and is_float and "raise" in dict(node.modes).values()


def _may_wrap(node: Node) -> bool:
    is_integer = node.output.dtype.kind in "iu" and not node.output.shape
    return is_integer and node.primitive in _WRAPPING


def _truncates(node: Node) -> bool:
    is_cast = node.primitive is el.convert and node.inputs[0].type.is_float
    return is_cast and node.output.dtype.kind in "iu"


def _add_checks(region: Graph, doubtful: dict[Node, frozenset[str]]) -> None:
    """Check the results of these nodes, each for the categories that raise where it is."""
    nodes, region.nodes = region.nodes, []
    for node in nodes:
        for inner in node.regions:
            with current().inside(inner):
                _add_checks(inner, doubtful)
        region.nodes += [node] * bool(node.outputs)
        if node in doubtful:
            current().position = node.position
            for failure in _failures(node, doubtful[node]):
                ensure(~failure, _REASON)
        region.nodes += [node] * (not node.outputs)  # a write comes after its check


def _failures(node: Node, raising: frozenset[str]) -> Iterator[Value]:
    """Emit masks that are true wherever the node may have had an error of those categories."""
    if node.primitive is buffers.accumulate:
        target, _, *indices = node.inputs
        total = buffers.read(target)
        before = move.gather(total, *indices) if indices else total
        bound = call_ufunc(np.absolute, before) + _total(call_ufunc(np.absolute, node.inputs[1]))
        yield ~call_ufunc(np.isfinite, bound)
        return
    result = node.output
    if result.type.is_inexact:
        yield from _new_special_values(node, raising)
    elif node.primitive in _INTEGER_DIVISIONS:
        yield from [el.equal(node.inputs[1], 0)] * ("divide" in raising)
        if "over" in raising and result.dtype.kind == "i":
            is_least = el.equal(node.inputs[0], np.iinfo(result.dtype).min)
            yield is_least & el.equal(node.inputs[1], -1)
    elif ("invalid" if _truncates(node) else "over") in raising:
        wide = [el.cast(x, FLOAT) for x in node.inputs]
        exact = el.trunc(*wide) if _truncates(node) else node.primitive(*wide, kind=Kind.PYTHON)
        limits = np.iinfo(result.dtype)
        yield ~((exact >= float(limits.min)) & (exact < float(limits.max + 1)))


def _new_special_values(node: Node, raising: frozenset[str]) -> Iterator[Value]:
    def of_any_operand(masks: Iterator[Value]) -> Value:
        return functools.reduce(operator.or_, masks)

    if not node.primitive.is_elementwise or node.primitive is el.logaddexp:
        yield ~call_ufunc(np.isfinite, node.output)  # one special operand does not excuse another
        return
    operands = [x for x in node.inputs if x.type.is_inexact]
    if "invalid" in raising:
        yield call_ufunc(np.isnan, node.output) & ~of_any_operand(
            call_ufunc(np.isnan, x) for x in operands
        )
    if "under" in raising and node.primitive not in _NEVER_UNDERFLOW:
        is_tiny = call_ufunc(np.absolute, node.output) < np.finfo(node.output.dtype).tiny
        yield is_tiny & ~of_any_operand(
            call_ufunc(np.equal, x, 0) | ~call_ufunc(np.isfinite, x) for x in operands
        )
    if raising - {"invalid"}:  # with "under" alone, this still has every element computed
        is_new = call_ufunc(np.isinf, node.output) & ~of_any_operand(
            ~call_ufunc(np.isfinite, x) for x in operands
        )
        if node.primitive in _WITH_POLES and "divide" not in raising:  # as for `log(0)`
            is_new &= ~of_any_operand(call_ufunc(np.equal, x, 0) for x in operands)
        yield is_new


def _total(x: Value) -> Value:
    return move.reshaped(reduce.reduce_sum(x, axes=tuple(range(x.ndim))), ()) if x.shape else x
