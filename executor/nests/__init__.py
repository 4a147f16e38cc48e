"""Loop nests: graphs lowered to loops over flat buffers, and the passes that schedule them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pijit.executor.layouts import Layout
from pijit.executor.nests import calls as calls  # their rules register themselves
from pijit.executor.nests import control as control
from pijit.executor.nests.contraction import collapse, contract
from pijit.executor.nests.dependence import accesses
from pijit.executor.nests.fusion import fuse
from pijit.executor.nests.ir import Buffer, Control, Kernel, Statement, work
from pijit.executor.nests.jamming import jam
from pijit.executor.nests.rules import lower
from pijit.executor.nests.splitting import split
from pijit.executor.nests.threads import parallelise
from pijit.executor.nests.vectors import vectorise
from pijit.executor.rewrites import optimised
from pijit.ir.graph import Graph

# Each takes a body of whole nests, and the buffers that are also used outside it.
Pass = Callable[[list[Statement], set[Buffer]], list[Statement]]
PASSES: dict[str, Pass] = {
    "fusion": lambda body, _: fuse(body),
    "contraction": lambda body, shared: collapse(contract(body, shared)),
    "threads": lambda body, _: parallelise(body),
    "splitting": lambda body, _: split(body),
    "jamming": lambda body, _: jam(body),
    "vectors": lambda body, _: vectorise(body),
}


def stages(graph: Graph, layouts: Sequence[Layout], has_blas: bool) -> Iterator[tuple[str, Kernel]]:
    """The kernel after each pass. It is one object, which the next pass changes."""
    kernel = lower(optimised(graph), layouts, has_blas)
    kernel.work = work(kernel.body)
    yield "lowering", kernel
    for name, step in PASSES.items():
        _run_everywhere(step, kernel.body, shared=set())
        yield name, kernel


def schedule(graph: Graph, layouts: Sequence[Layout], has_blas: bool) -> Kernel:
    *_, (_, kernel) = stages(graph, layouts, has_blas)
    return kernel


def _run_everywhere(step: Pass, body: list[Statement], shared: set[Buffer]) -> None:
    controls = [statement for statement in body if isinstance(statement, Control)]
    uses = (
        Counter(buffer for each in body for buffer in accesses([each])) if controls else Counter()
    )
    around = shared | {buffer for buffer, count in uses.items() if count > 1}
    body[:] = step(body, shared)
    for statement in controls:
        for inner in statement.bodies:
            others = (accesses(other) for other in statement.bodies if other is not inner)
            _run_everywhere(step, inner, around.union(*others))
