"""Gets native code and backward graphs: from the cache at once, or else in the background."""

import atexit
import base64
import contextlib
import functools
import json
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pijit._support import devices, settings, timeline
from pijit._support.counts import Count
from pijit._support.errors import CompileError
from pijit._support.locks import ForkSafeLock
from pijit.bprop import split
from pijit.executor.backends.c import loader, toolchain
from pijit.executor.build import cache, client, fingerprints
from pijit.executor.build.orders import (
    Form,
    Order,
    Reply,
    Terms,
    kernel_order,
    with_positions,
    without_positions,
)
from pijit.executor.layouts import Layout
from pijit.executor.queues import GENERATE, RUN
from pijit.ir.graph import Graph, Node
from pijit.ir.serial import deserialize, serialize


@dataclass(slots=True)
class Context:
    """This holds the options and counters that all programs of one jitted function share."""

    backend: str
    wait: bool = False
    is_automatic: bool = False  # nobody asked for it: it runs natively or not at all, and exactly
    obstacle: tuple[str, str] | None = None  # why some native code failed, and the remedy
    call_count: Count = field(default_factory=Count)
    native_count: Count = field(default_factory=Count)
    compiles: int = 0
    cache_hits: int = 0
    background_bprops: int = 0

    @property
    def calls(self) -> int:
        return int(self.call_count)

    @property
    def native_calls(self) -> int:
        return int(self.native_count)

    seconds_waited: float = 0.0  # by calls, for their native code
    # The nanoseconds of profiled runs, by node, whether they were native and whether backward.
    times: Counter[tuple[Node | None, bool, bool]] = field(default_factory=Counter)


@dataclass(eq=False)
class _Request:
    order: Order
    context: Context
    take: Callable[[bytes], None]
    name: str

    @property
    def needs_runtime(self) -> bool:
        return self.order.job == "kernel"


_SEE_THE_DOCTOR = "run `pijit doctor`, which gives the remedy for this machine"
_REPORT_IT = (
    "run `pijit doctor`. If it finds nothing, report the traceback that PIJIT_STRICT=1 gives"
)

_pending: dict[_Request, None] = {}  # an ordered set
_useless_compilers: set[tuple[toolchain.Command, ...]] = set()
_loading = ForkSafeLock()
# The trace cache has just made or read these, and a kernel's order takes one over.
FORMS: "weakref.WeakKeyDictionary[Graph, Form]" = weakref.WeakKeyDictionary()
own_code = functools.cache(fingerprints.remembered_code)


def request_kernel(
    graph: Graph,
    layouts: Sequence[Layout],
    may_bet: bool,
    context: Context,
    take: Callable[[bytes], None],
) -> None:
    """Ask for a graph's C kernel. `take` is given the library once the runtime is loaded."""
    with _ordering(graph, context):
        terms = _terms()
        if not terms.compilers:
            _warn_of_no_compiler(toolchain.why_no_compiler())
        elif terms.compilers not in _useless_compilers:
            form = FORMS.pop(graph, {}) or serialize(graph)
            order = kernel_order(form, layouts, terms, context.is_automatic, may_bet)
            _place(_Request(order, context, take, graph.name))


def request_cuda(
    graph: Graph, architecture: int, context: Context, take: Callable[[bytes], None]
) -> None:
    with _ordering(graph, context):
        versions = np.__version__, devices.cupy().cuda.nvrtc.getVersion()
        terms = _terms()._replace(surroundings=repr(versions))
        order = Order("cuda_kernels", [without_positions(serialize(graph))[0], architecture], terms)
        _place(_Request(order, context, take, graph.name))


def request_split(
    graph: Graph,
    wrt: Sequence[int],
    seeded: Sequence[int],
    forward: tuple[Sequence[int], Sequence[Layout]] | None,
    context: Context,
    take: Callable[[split.Saved, split.Derived], None],
) -> None:
    """Ask the worker for a graph's backward graph, and for what its forward pass should save.

    `forward` holds the unchanging outputs and the layouts that its C will be built for.
    """

    def read(result: bytes) -> None:
        saved, backward, reached = json.loads(result)
        backward = deserialize(with_positions(backward, positions))
        take(split.Saved(*saved), split.Derived(backward, reached))

    with _ordering(graph, context):
        (form, positions), terms = without_positions(serialize(graph)), _terms()
        sequel = forward if context.backend == "c" and terms.compilers else None
        order = Order("split_passes", [form, list(wrt), list(seeded)], terms, sequel)
        _place(_Request(order, context, read, graph.name))


@contextlib.contextmanager
def _ordering(graph: Graph, context: Context) -> Iterator[None]:
    """Time a block that places an order, and turn its I/O and type errors into a warning."""
    try:
        with timeline.span("cache", graph.name):
            yield
    except (OSError, TypeError) as error:  # pijit is not in files, or the graph has no serial form
        context.obstacle = f"no compile could be ordered: {error}", _REPORT_IT
        settings.report_fault("order", error, f"{graph.name} stays on NumPy")


def _terms() -> Terms:
    compilers = toolchain.find_compilers()
    programs = list(map(fingerprints.program, compilers))
    return Terms(
        compilers,
        settings.compile_time_limit(),
        own_code(),
        repr((fingerprints.machine(), np.__version__, programs)),
        cache.usable_folder(),
        settings.cache_size(),
        settings.strict(),
    )


def _cached(order: Order) -> bytes | None:
    return cache.load(order.terms.cache_folder, order.key()) if order.terms.cache_folder else None


def _place(request: _Request) -> None:
    result, terms = _cached(request.order), request.order.terms
    if result and request.needs_runtime and not loader.runtime():
        library = _cached(Order("runtime", [], terms))
        result = result if library and _load_runtime(library, terms) else None
    if result:
        request.context.cache_hits += 1
        _deliver(request, lambda: result)
    else:
        client.start()
        _pending[request] = None
        GENERATE.submit(functools.partial(_build, request))


def _orders_for(request: _Request) -> list[Order]:
    """Return the orders that a request needs: its own, after the runtime library's if unbuilt."""
    order = request.order
    is_useless = order.terms.compilers in _useless_compilers
    if is_useless and request.needs_runtime:
        return []
    wants_runtime = (request.needs_runtime or order.sequel) and not is_useless
    runtime = Order("runtime", [], order.terms)
    return [runtime, order] if wants_runtime and not loader.runtime() else [order]


def _build(request: _Request) -> None:
    try:
        if not (orders := _orders_for(request)):
            return
        with timeline.span("generate queue", request.name):
            *runtime, reply = client.fulfil(orders)
            for each in runtime:
                try:
                    _load_runtime(_result_of(each), request.order.terms)
                except CompileError as error:
                    _give_up_compiler(request.order.terms, error)
            if loader.runtime() or not request.needs_runtime:
                _count(request, reply["was_cached"])
                _deliver(request, functools.partial(_result_of, reply))
    finally:
        _pending.pop(request, None)


def is_pending(context: Context) -> bool:
    return any(request.context is context for request in list(_pending))


def obstacle_to(context: Context) -> tuple[str, str] | None:
    """Return what keeps a function from native code however long it waits, and the remedy."""
    if context.backend == "numpy":
        return "its back end is NumPy, by choice", "leave out backend= and PIJIT_BACKEND"
    if context.backend == "c" and not (compilers := toolchain.find_compilers()):
        return toolchain.why_no_compiler(), _SEE_THE_DOCTOR
    if context.backend == "c" and compilers in _useless_compilers:
        return "the C compiler cannot build pijit's runtime library", _SEE_THE_DOCTOR
    return context.obstacle


def _count(request: _Request, was_cached: bool) -> None:
    if was_cached:
        request.context.cache_hits += 1
    elif request.order.job == "split_passes":
        request.context.background_bprops += 1
    else:
        request.context.compiles += 1


def _result_of(reply: Reply) -> bytes:
    if "error" in reply:
        error = CompileError(reply["error"])
        error.add_note(reply["traceback"])
        raise error
    if "cache_error" in reply:
        message = f"the compile cache cannot be written to: {reply['cache_error']}"
        settings.warn_once("cache write", f"{message}; {cache.REMEDY}")
    return base64.b64decode(reply["result"])


def _deliver(request: _Request, result: Callable[[], bytes]) -> None:
    try:
        request.take(result())
    except CompileError as error:
        request.context.obstacle = "its compile failed, as a warning has said", _REPORT_IT
        stage = "CuPy" if request.order.job == "cuda_kernels" else "NumPy"
        settings.report_fault(request.order.job, error, f"{request.name} stays on {stage}")


def _load_runtime(library: bytes, terms: Terms) -> bool:
    """Load the runtime library unless any build of it is loaded. Return whether one now is."""
    try:
        with _loading:
            loader.start_runtime(library)
    except CompileError as error:
        _give_up_compiler(terms, error)
    return loader.runtime() is not None


def _give_up_compiler(terms: Terms, error: CompileError) -> None:
    _useless_compilers.add(terms.compilers)
    _warn_of_no_compiler(str(error))


def _warn_of_no_compiler(reason: str) -> None:
    settings.warn_once("compiler", f"there will be no native code: {reason}")


@atexit.register
def _leave_the_rest_to_the_worker() -> None:
    """Hand pending orders over at exit, so that a short script fills the cache without a wait."""
    RUN.drain()
    requests = [each for each in list(_pending) if each.order.terms.cache_folder]
    if orders := [order for request in requests for order in _orders_for(request)]:
        client.bequeath(orders)
