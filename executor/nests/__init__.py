"""Loop nests: graphs lowered to loops over flat buffers, and the passes that schedule them."""

from collections import Counter
from collections.abc import Sequence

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
from pijit.ir.graph import Graph


def schedule(graph: Graph, layouts: Sequence[Layout], has_blas: bool) -> Kernel:
    kernel = lower(graph, layouts, has_blas)
    kernel.work = work(kernel.body)
    _schedule_body(kernel.body, shared=set())
    return kernel


def _schedule_body(body: list[Statement], shared: set[Buffer]) -> None:
    """`shared` are the buffers that are also used outside it."""
    controls = [statement for statement in body if isinstance(statement, Control)]
    uses = (
        Counter(buffer for each in body for buffer in accesses([each])) if controls else Counter()
    )
    around = shared | {buffer for buffer, count in uses.items() if count > 1}
    nests = parallelise(collapse(contract(fuse(body), shared)))
    body[:] = vectorise(jam(split(nests)))
    for statement in controls:
        for inner in statement.bodies:
            others = (accesses(other) for other in statement.bodies if other is not inner)
            _schedule_body(inner, around.union(*others))
