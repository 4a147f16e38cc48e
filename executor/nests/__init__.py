"""Loop nests: graphs lowered to loops over flat buffers, and the passes that schedule them.

A graph enters, and a `Kernel` leaves, which a back end only has to spell. Start at `stages`, and
then read `ir.py` and `lowering.py`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pijit.executor.layouts import Layout
from pijit.executor.nests import callbacks as callbacks  # their rules register themselves
from pijit.executor.nests import control as control
from pijit.executor.nests import draws as draws
from pijit.executor.nests import functions as functions
from pijit.executor.nests.contraction import collapse, contract
from pijit.executor.nests.dependence import accesses
from pijit.executor.nests.fusion import fuse
from pijit.executor.nests.interchange import spread_over_lanes
from pijit.executor.nests.ir import Control, Invoke, Kernel, Scope, Statement, statements, work
from pijit.executor.nests.jamming import jam
from pijit.executor.nests.multiply_adds import fuse_multiply_adds
from pijit.executor.nests.rules import lower
from pijit.executor.nests.scalar_loops import overlap_trips
from pijit.executor.nests.splitting import split
from pijit.executor.nests.staging import stage
from pijit.executor.nests.tapes import join_tapes, without_stacks
from pijit.executor.nests.threads import parallelise
from pijit.executor.nests.tiling import tile
from pijit.executor.nests.vectors import vectorise
from pijit.executor.nests.verifier import verify_kernel
from pijit.executor.rewrites import optimised
from pijit.executor.rewrites.ranges import largest_values
from pijit.ir.graph import Graph
from pijit.ir.verifier import blaming

Pass = Callable[[list[Statement], Scope], list[Statement]]  # on a body of whole nests
PASSES: dict[str, Pass] = {
    "tapes": lambda body, _: without_stacks(body),
    "fusion": lambda body, _: fuse(body),
    "tiling": lambda body, _: tile(body),
    "contraction": lambda body, scope: collapse(contract(body, scope.shared)),
    "lanes": spread_over_lanes,
    "scalar loops": overlap_trips,
    "threads": parallelise,
    "splitting": lambda body, _: split(body),
    "jamming": lambda body, _: jam(body),
    "staging": lambda body, _: stage(body),
    "vectors": vectorise,
    "multiply-adds": lambda body, _: fuse_multiply_adds(body),
}


class Target(NamedTuple):
    passes: dict[str, Pass]
    is_cpu: bool
    may_bet: bool = False  # see `rewrites/bets.py`


CPU = Target(PASSES, is_cpu=True, may_bet=True)


def stages(
    graph: Graph, layouts: Sequence[Layout], is_strict: bool = False, target: Target = CPU
) -> Iterator[tuple[str, Kernel]]:
    """Yield the kernel after each pass. It is one object, which the next pass changes.

    If it `is_strict`, the result of each rewrite and each pass is verified.
    """
    graph = optimised(graph, is_strict, target.is_cpu, target.may_bet)
    whole = lower(graph, layouts, can_swap=True)
    kernels = [whole]
    for kernel in kernels:  # which grows meanwhile
        kernel.work, kernel.largest = work(kernel.body), largest_values(kernel.graph)
        join_tapes(kernel.body)
        called = (each.function for each in statements(kernel.body) if isinstance(each, Invoke))
        kernels += [each for each in dict.fromkeys(called) if each is not kernel]
    for name, step in {"lowering": None, **target.passes}.items():
        for kernel in kernels:
            if step:
                _run_everywhere(step, kernel.body, Scope(set(), kernel.largest))
            if is_strict:
                with blaming(name):
                    verify_kernel(kernel)
        yield name, whole


def schedule(
    graph: Graph, layouts: Sequence[Layout], is_strict: bool = False, target: Target = CPU
) -> Kernel:
    *_, (_, kernel) = stages(graph, layouts, is_strict, target)
    return kernel


def _run_everywhere(step: Pass, body: list[Statement], scope: Scope) -> None:
    """Apply a pass to a body, and within the branches and loops that it leaves as they were."""
    controls = [statement for statement in body if isinstance(statement, Control)]
    uses = Counter(buffer for each in body if controls for buffer in accesses([each]))
    around = scope.shared | {buffer for buffer, count in uses.items() if count > 1}
    body[:] = step(body, scope)
    for statement in (each for each in controls if each in body):
        for inner in statement.bodies:
            others = (accesses(other) for other in statement.bodies if other is not inner)
            _run_everywhere(step, inner, scope._replace(shared=around.union(*others)))
