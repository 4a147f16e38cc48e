"""Chooses the back end that runs a graph."""

from pijit.executor.run.program import Context, Program
from pijit.ir.graph import Graph


def program_for(graph: Graph, context: Context, is_resident: bool) -> Program:
    """Return a GPU's program if that is asked for or the inputs are on one, or else a CPU's."""
    if not is_resident and context.backend != "cuda":
        return Program(graph, context)
    from pijit.executor.run.device_program import DeviceProgram  # which most processes never need

    return DeviceProgram(graph, context, is_resident)
