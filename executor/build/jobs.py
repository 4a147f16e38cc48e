"""Holds the worker's jobs that need the passes. Arguments are JSON, and results are bytes."""

import json
from collections.abc import Callable

from pijit._support import timeline
from pijit.bprop import split
from pijit.executor.backends.c import toolchain
from pijit.executor.backends.c.printer import print_kernel
from pijit.executor.build.orders import Form, Order, Terms, kernel_order
from pijit.executor.layouts import Layout
from pijit.executor.nests import CPU, schedule
from pijit.ir.serial import deserialize, serialize
from pijit.ir.verifier import verify
from pijit.ops.primitives import rounding
from pijit.ops.primitives.guides import unguided


def kernel(
    terms: Terms, form: Form, layouts: list[int], is_exact: bool = False, may_bet: bool = True
) -> bytes:
    with timeline.span("optimise", form["graph"]["name"]), rounding.exact(is_exact):
        verify(graph := deserialize(form))
        target = CPU._replace(may_bet=may_bet)
        source = print_kernel(schedule(graph, list(map(Layout, layouts)), terms.is_strict, target))
    with timeline.span("compile", graph.name):
        return toolchain.with_any(
            terms.compilers,
            lambda cc: toolchain.build_kernel(cc, source, terms.time_limit, is_exact),
        )


def cuda_kernels(terms: Terms, form: Form, architecture: int) -> bytes:
    from pijit.executor.backends.cuda import compiler  # late, so that builds of C need not wait

    verify(graph := deserialize(form))
    return compiler.build(graph, architecture, terms.is_strict).to_bytes()


def split_passes(terms: Terms, form: Form, wrt: list[int], seeded: list[int]) -> bytes:
    """Return as JSON what forward should save, the backward graph, and the inputs it reaches."""
    with timeline.span("bprop", form["graph"]["name"]):
        graph = deserialize(form)
        saved = split.values_worth_saving(graph, wrt, seeded)
        backward = split.backward(graph, wrt, seeded, saved)
        return json.dumps([saved, serialize(backward.graph), backward.reached]).encode()


JOBS: dict[str, Callable[..., bytes]] = {
    job.__name__: job for job in (kernel, cuda_kernels, split_passes)
}


def sequels(order: Order, result: bytes) -> list[Order]:
    """Return the orders that compile both passes, given the result of a `split_passes` order."""
    assert order.sequel
    (unchanging, layouts), (saved, backward, _) = order.sequel, json.loads(result)
    graph = deserialize(order.arguments[0])
    forward, _ = split.saving_forward(graph, split.Saved(*saved), unchanging)
    backward = unguided(deserialize(backward))
    return [
        kernel_order(serialize(unguided(forward)), layouts, order.terms),
        kernel_order(serialize(backward), [Layout.C] * len(backward.inputs), order.terms),
    ]
