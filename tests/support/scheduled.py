"""Looking at the loop nests that the passes make of a function."""

from pijit._wrapper import dispatcher_of
from pijit.executor.layouts import layout_of
from pijit.executor.nests import schedule
from pijit.executor.nests.dependence import accesses, loops_in
from pijit.executor.nests.ir import Role, Tasks, statements


def kernel_of(jitted, *args):
    jitted(*args)
    graph = dispatcher_of(jitted).variants[-1].runner.graph
    return schedule(graph, [layout_of(arg) for arg in args if type(arg) is not int], is_strict=True)


def scratch_sizes(kernel):
    return [buffer.size for buffer in accesses(kernel.body) if buffer.role is Role.SCRATCH]


def vector_loops(body):
    return [loop for loop in loops_in(body) if loop.is_vector]


def tasks(kernel):
    return [each for each in statements(kernel.body) if isinstance(each, Tasks)]
