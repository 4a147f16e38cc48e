"""Dumps as plain text."""

import textwrap
from collections.abc import Iterator

from pijit._dispatch import Dispatcher, Variant
from pijit.autograd.recorded import RecordedGraph
from pijit.autograd.tensor import Tensor
from pijit.executor.program import Program
from pijit.ir.printer import print_graph


def describe_tensor(tensor: Tensor) -> str:
    heading = f"Tensor {tensor.dtype}{list(tensor.shape)}"
    if tensor.grad_fn is None:
        return f"{heading}, a leaf{' that needs a gradient' * tensor.requires_grad}\n"
    return f"{heading}, made by\n{textwrap.indent(str(tensor.grad_fn), '  ')}\n"


def describe_function(dispatcher: Dispatcher) -> str:
    context = dispatcher.context
    sections = [f"{dispatcher.name}: {context.calls} calls, {context.native_calls} of them native"]
    sections += map(str, list(dispatcher.reports))
    for number, variant in enumerate(list(dispatcher.variants), 1):
        body = textwrap.indent("\n".join(_variant(variant)), "  ")
        sections.append(f"variant {number}, from {variant.start}\n{body}")
    return "\n\n".join(sections) + "\n"


def _variant(variant: Variant) -> Iterator[str]:
    yield "guards:"
    yield from (f"  {guard}" for guard in variant.guards.descriptions.values())
    runner = variant.runner
    if not isinstance(runner, RecordedGraph):
        yield from _program("forward", runner)
        return
    if runner.program.is_native or not runner.derivatives:
        yield from _program("forward", runner.program)
    for wrt, derivative in list(runner.derivatives.items()):
        names = ", ".join(str(runner.graph.inputs[number].name) for number in wrt)
        yield from _program(
            f"forward, saving for the gradient in {names}", derivative.passes.forward
        )
        for program, _ in list(derivative.passes.backward.values()):
            yield from _program("backward", program)


def _program(title: str, program: Program) -> Iterator[str]:
    yield f"{title} ({'native' if program.is_native else 'on NumPy'}):"
    yield textwrap.indent(print_graph(program.graph), "  ")
