"""The work that the generate queue has done for it. Arguments and results are JSON data."""

import base64
import json
import socket
import traceback
from collections.abc import Callable
from typing import Any

from pijit.bprop import split
from pijit.executor.c import toolchain
from pijit.executor.c.printer import print_kernel
from pijit.executor.layouts import Layout
from pijit.executor.nests import schedule
from pijit.ir.serial import deserialize, serialize
from pijit.ir.verifier import verify


def build_runtime(compiler: list[str]) -> str:
    return base64.b64encode(toolchain.build_runtime(compiler)).decode()


def build_kernel(compiler: list[str], graph: Any, layouts: list[int], has_blas: bool) -> str:
    verify(graph := deserialize(graph))
    source = print_kernel(schedule(graph, list(map(Layout, layouts)), has_blas))
    return base64.b64encode(toolchain.build_kernel(tuple(compiler), source)).decode()


def split_passes(graph: Any, wrt: list[int], seeded: list[int]) -> list[Any]:
    """Gives what forward should save, the backward graph that takes it, and what that reaches."""
    graph = deserialize(graph)
    saved = split.values_worth_saving(graph, wrt, seeded)
    backward = split.backward(graph, wrt, seeded, saved)
    return [saved, serialize(backward.graph), backward.reached]


JOBS: dict[str, Callable[..., Any]] = {
    job.__name__: job for job in (build_runtime, build_kernel, split_passes)
}


def answer(request: str) -> str:
    name, arguments = json.loads(request)
    try:
        return json.dumps({"result": JOBS[name](*arguments)})
    except Exception as error:  # noqa: BLE001 - raised again by whoever asked
        return json.dumps({"error": str(error), "traceback": traceback.format_exc()})


def serve() -> None:
    """The worker process. Its standard input is a socket, which closes when the parent ends."""
    with socket.socket(fileno=0) as parent, parent.makefile("rw") as stream:
        for request in stream:
            print(answer(request), file=stream, flush=True)
