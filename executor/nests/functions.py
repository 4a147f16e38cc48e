"""Lowers calls. A function becomes a kernel of its own, which fills results that it is handed."""

from pijit.executor.layouts import Layout
from pijit.executor.nests.callbacks import strided
from pijit.executor.nests.ir import CALL_WORK, LONG_LOOP, Invoke, Kernel, Role, estimate, work
from pijit.executor.nests.lowering import Formula, Lowering, allocate, dense_strides, place
from pijit.executor.nests.rules import in_memory, lower_nodes, lowers
from pijit.executor.nests.rules.table import strides_of
from pijit.ir.functions import bindings
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.sizes import Dim
from pijit.ir.types import Kind
from pijit.ops.primitives import control, host

Passing = tuple[Layout, Role]  # how an operand lies, and whether it is a stack or can grow


@lowers(control.call, control.recur)
def _call(lowering: Lowering, node: Node) -> None:
    for buffer in (b for x in node.buffers(Effect.WRITE) for b in lowering.formula(x).reads):
        lowering.before_writing(buffer)
        for value in node.inputs:
            lowering.detach(value, buffer)
    operands = [_handed_over(lowering, value) for value in node.inputs]
    results = [allocate(value.dtype, value.shape) for value in node.outputs]
    function, cost = lowering.kernel, CALL_WORK
    sizes: list[Dim] = [symbol.size for symbol in function.symbols]
    if node.function:
        passing = [*map(_passing, node.inputs, operands)]
        key = node.function, *passing
        if key not in lowering.functions:
            lowering.functions[key] = _lowered(node, node.function, passing)
        function = lowering.functions[key]
        strides = (strides_of(operands[n])[axis] for n, axis in function.strides.values())
        sizes = [*node.attributes["sizes"], *strides]
        cost = LONG_LOOP * CALL_WORK if function.is_recursive else estimate(work(function.body))
    pairs = list(zip(node.inputs, map(strided, operands), strict=True))
    read = [array for value, array in pairs if not _is_buffer(value)]
    written = [*(array for value, array in pairs if _is_buffer(value)), *map(strided, results)]
    invoke = Invoke(0, read, written, is_ordered=True, work=cost, function=function, sizes=sizes)
    lowering.body.append(invoke)
    for value, result in zip(node.outputs, results, strict=True):
        lowering.define(value, result)


def _is_buffer(value: Value) -> bool:
    return value.type.kind is Kind.BUFFER


def _handed_over(lowering: Lowering, value: Value) -> Formula:
    """Return an operand in memory. A buffer stays as it lies, and the rest is put in C order."""
    formula = in_memory(lowering, value)
    is_usable = _is_buffer(value) or _is_dense(formula)
    return formula if is_usable else lowering.store(formula, range(value.ndim))


def _is_dense(operand: Formula) -> bool:
    return strides_of(operand) == dense_strides(operand.shape)


def _passing(value: Value, operand: Formula) -> Passing:
    if not _is_buffer(value):
        return Layout.C, Role.INPUT
    role = place(operand, [0] * value.ndim).buffer.role
    layout = Layout.C if _is_dense(operand) else Layout.STRIDED
    return layout, role if role in (Role.STACK, Role.GROWING) else Role.INPUT


def _lowered(call: Node, graph: Graph, passing: list[Passing]) -> Kernel:
    """Return a kernel whose inputs are in the order of an `Invoke`'s operands and results."""
    sizes = call.attributes["sizes"]
    lowering = Lowering(graph, [*(layout for layout, _ in passing), *[Layout.C] * len(sizes)], True)
    kernel = lowering.kernel
    kernel.symbols = [*bindings(graph, sizes), *kernel.strides]
    kernel.pauses = any(node.primitive is host.pause for node in graph.nodes)
    for buffer, (_, role) in zip(kernel.inputs, passing, strict=False):
        buffer.role = role
    given = sorted(zip(call.inputs, kernel.inputs, strict=False), key=lambda x: _is_buffer(x[0]))
    kernel.inputs = [buffer for _, buffer in given]
    lower_nodes(lowering, graph)
    for value in graph.outputs:
        result = allocate(value.dtype, value.shape)
        kernel.inputs.append(place(result, [0] * value.ndim).buffer)
        kernel.inputs[-1].role = Role.INPUT
        lowering.assign(result, lowering.formula(value))
    return kernel
