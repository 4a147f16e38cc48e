"""Loop nests: graphs lowered to loops over flat buffers, then fused, threaded and vectorised."""

from collections.abc import Sequence

from pijit.executor.layouts import Layout
from pijit.executor.nests.contraction import collapse, contract
from pijit.executor.nests.fusion import fuse
from pijit.executor.nests.ir import Kernel, work
from pijit.executor.nests.rules import lower
from pijit.executor.nests.threads import parallelise
from pijit.executor.nests.vectors import vectorise
from pijit.ir.graph import Graph


def schedule(graph: Graph, layouts: Sequence[Layout], has_blas: bool) -> Kernel:
    kernel = lower(graph, layouts, has_blas)
    kernel.work = work(kernel.body)
    for transform in (fuse, contract, collapse, parallelise, vectorise):
        kernel.body = transform(kernel.body)
    return kernel
