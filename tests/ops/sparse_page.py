"""Writes the sections of docs/functions.md on sparse matrices, from the programs that test them."""

import collections
import functools
from unittest import mock

from oracle import captured
from scipy.sparse import linalg
from sparse_programs import CASES, X, program

from pijit._support.trees import leaves
from pijit.ir.builder import Builder
from pijit.ir.graph import Value
from pijit.ops.sparse import indexing, table
from pijit.ops.sparse.entries import Factors, Matrix

HEADINGS = [
    "## scipy.sparse\n\nA name with a dot is an attribute or a method of the matrices.\n"
    "[Gradients through SciPy](scipy.md#sparse-matrices) has the limits.\n",
    "## scipy.sparse.linalg\n",
]
PARTLY = ["eigsh"]  # repeated eigenvalues have no derivative


def _survey():
    """For each operation that a program uses, the cells that its uses have given."""
    found = collections.defaultdict(set)

    def observed(name, function, *args, **kwargs):
        start, result = emit.call_count, function(*args, **kwargs)
        is_call = any(each.args[1].is_call for each in emit.call_args_list[start:])
        has_numbers = any(isinstance(x, Value | Matrix | Factors) for x in leaves(result))
        gradient = "partly" if name in PARTLY else "yes" if has_numbers else "zero"
        found[name].add(("host call" if is_call else "native", gradient))
        return result

    def observing(operations):
        return mock.patch.dict(
            operations,
            {name: functools.partial(observed, name, x) for name, x in operations.items()},
        )

    with (
        observing(table.OPERATIONS),
        observing(indexing.ASSIGNMENTS),
        mock.patch.object(Builder, "emit", autospec=True, side_effect=Builder.emit) as emit,
    ):
        for case in CASES:
            captured(program(*case))(X)
    return found


def sparse_sections():
    rows = [collections.defaultdict(list) for _ in HEADINGS]
    found = _survey()
    untested = table.OPERATIONS.keys() - found.keys() - {"dok_array", "dok_matrix", ".todok"}
    assert not untested, f"add programs that use {untested}"
    for name, cells in sorted(found.items()):
        runs, gradients = (
            " or ".join(sorted({*x}, reverse=True)) for x in zip(*cells, strict=True)
        )
        shown = {".solve": "SuperLU.solve"}.get(name, "." * (name[0] == "_") + name)
        rows[shown.split(".")[0] in linalg.__all__][runs, gradients].append(f"`{shown}`")
    lines = []
    for heading, names in zip(HEADINGS, rows, strict=True):
        lines += [heading, "| names | runs as | gradient |", "| --- | --- | --- |"]
        lines += [
            f"| {' '.join(names[x])} | {' | '.join(x)} |" for x in sorted(names, reverse=True)
        ]
        lines.append("")
    return "\n".join(lines)
