"""Runs a jitted step that touches few rows of a large Tensor on a copy of just those rows.

A step such as `x[i] += 1` then costs as much as one row, forward and backward, and not all of `x`.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit.autograd.aliases import Function
from pijit.autograd.joints import JoiningGraph
from pijit.autograd.storage import Boxed, copy_of_part, data_of, set_item
from pijit.bprop.footprints import Footprints
from pijit.executor.run.program import BareProgram, Context, Results
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Kind

SMALLEST_EXCERPTED = 30_000  # elements; below this, subscripts cost more than copies do
LARGEST_SHARE = 1 / 4  # if more of the rows are used, the whole array is
NARROWEST_GAP = 64  # rows; spans that are closer are taken together


class Excerpt(NamedTuple):
    """An excerpt holds in `rows` the new contents of some row ranges, `runs`, of a large array."""

    runs: list[range]
    rows: Boxed

    def write_to(self, tensor: Boxed) -> None:
        ends = itertools.accumulate(map(len, self.runs))
        for run, end in zip(self.runs, ends, strict=True):
            piece = (
                copy_of_part(self.rows, slice(end - len(run), end)) if self.runs[1:] else self.rows
            )
            set_item(tensor, slice(run.start, run.stop), piece)


class ExcerptingGraph(JoiningGraph):
    """An `ExcerptingGraph` runs a graph on Tensors, copying only the used rows of large ones.

    `write_backs` numbers the outputs that hold the new contents of an input that was written to. If
    only some rows of that input were copied, the output is an `Excerpt`.
    """

    def __init__(
        self,
        graph: Graph,
        boxed: Sequence[int],
        box: Function,
        context: Context,
        is_resident: bool,
        records: bool,
        write_backs: Sequence[int],
    ) -> None:
        super().__init__(graph, boxed, box, context, is_resident, records)
        large = (n for n, x in enumerate(graph.inputs) if _may_be_large(x) and not is_resident)
        self._footprints = Footprints(graph, large, write_backs)
        self._narrowed: dict[tuple[int, ...], JoiningGraph] = {}

    @property
    def is_native(self) -> bool:
        return super().is_native or any(each.is_native for each in self._narrowed.values())

    @functools.cached_property
    def _probe(self) -> BareProgram:
        return BareProgram(self._footprints.probe)

    def run(self, *inputs: Any) -> Results | None:
        for number in self._footprints.spans:
            if getattr(data_of(inputs[number]), "size", 0) >= SMALLEST_EXCERPTED:
                return self._run_on_excerpts(inputs)
        return JoiningGraph.run(self, *inputs)

    def _run_on_excerpts(self, inputs: Sequence[Any]) -> Results | None:
        data = list(map(data_of, inputs))
        if not self.program.matches(*data):
            return None
        with np.errstate(all="ignore"):
            ends = iter((self._probe.run(*data) or ())[1:])
        given, taken = list(inputs), {}
        for number, spans in self._footprints.spans.items():
            runs, shifts = _joined([range(next(ends), next(ends)) for _ in spans])
            length, is_large = len(data[number]), data[number].size >= SMALLEST_EXCERPTED
            if is_large and sum(map(len, runs)) <= LARGEST_SHARE * length:
                given[number], taken[number] = _rows_of(inputs[number], runs), runs
                given += [length, *shifts]
        if not taken:
            return JoiningGraph.run(self, *inputs)
        if (numbers := tuple(taken)) not in self._narrowed:
            graph = self._footprints.narrowed(numbers)
            options = self.boxed, self.box, self.context, False, self._records
            self._narrowed[numbers] = JoiningGraph(graph, *options)
        results = list(self._narrowed[numbers].run(*given) or ())
        for place, number in self._footprints.outputs.items():
            if number in taken:
                results[1 + place] = Excerpt(taken[number], results[1 + place])
        return tuple(results)


def _may_be_large(value: Value) -> bool:
    is_small = isinstance(size := value.type.size, int) and size < SMALLEST_EXCERPTED
    return value.type.kind is Kind.ARRAY and bool(value.shape) and not is_small


def _rows_of(array: Any, runs: list[range]) -> Any:
    slices = tuple(slice(run.start, run.stop) for run in runs)
    key = np.r_[slices] if slices[1:] else slices[0]
    return copy_of_part(array, key) if isinstance(array, Boxed) else array[key]


def _joined(spans: list[range]) -> tuple[list[range], list[int]]:
    """Merge nearby row ranges; also return how many skipped rows lie before each given range."""
    runs: list[range] = []
    shifts, left_out = {}, 0
    for span in sorted(spans, key=lambda each: each.start):
        end = runs[-1].stop if runs else 0
        if runs and span.start <= end + NARROWEST_GAP:
            runs[-1] = range(runs[-1].start, max(end, span.stop))
        else:
            runs.append(range(span.start, max(span.start, span.stop)))
            left_out += span.start - end
        shifts[span.start] = left_out
    return runs, [shifts[span.start] for span in spans]
