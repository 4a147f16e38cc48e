"""A variant is a graph together with its guards."""

from typing import Any, NamedTuple

from pijit.autograd.recorded import RecordedGraph
from pijit.executor.run.program import Program
from pijit.ir.graph import Graph
from pijit.tracer.state.guards import Guards


class Variant(NamedTuple):
    start: str
    guards: Guards
    runner: Program | RecordedGraph

    def misfit(self, graph: Graph, call: Any) -> str:
        """Say why a call needed another graph than this one."""
        if failure := self.guards.first_failure(*call):
            return f"the last graph needs `{failure}`, which no longer holds"
        for old, new in zip(self.runner.graph.inputs, graph.inputs, strict=False):
            if old.name == new.name and str(old.type) != str(new.type):
                return f"{new.name} was {old.type} and is now {new.type}"
        assumed = ", ".join(each.render() for each in self.runner.graph.assumptions)
        return f"the last graph assumes that {assumed or 'its sizes stay as they were'}"
