"""Tests whether the code that builds a matrix can separate its equal eigenvalues.

One of several equal eigenvalues, such as `w[-1]`, has no derivative in the matrix. It does have one
in the matrix's parameters if a symmetry keeps the eigenvalues equal. Then every cotangent that
would separate them gives those parameters a zero gradient, which a random one tests.
"""

from collections.abc import Sequence

from pijit.bprop.pieces import Reversal, can_run_again
from pijit.bprop.recompute import outer_buffers
from pijit.ir.analysis import all_nodes, pruned, with_own_regions
from pijit.ir.builder import current
from pijit.ir.graph import Effect, Graph, Node, Value
from pijit.ir.types import BOOL, DType
from pijit.ops.primitives import clusters
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import matrices as mat
from pijit.ops.primitives.tripwires import anywhere

MOST_NODES = 200  # no more are copied for the test, since every such gradient compiles them


class Origin:
    """An origin holds the nodes that compute a decomposed matrix, as far as they can be copied."""

    def __init__(self, matrix: Value, earlier: Sequence[Node], around: Reversal) -> None:
        plain = [n for n in earlier if can_run_again(n) and n.primitive.effect is not Effect.EXIT]
        nodes = pruned(Graph("origin", [], plain, [matrix])).nodes
        inner = list(all_nodes(nodes))
        is_usable = len(inner) <= MOST_NODES and all(map(can_run_again, inner))
        is_usable &= not outer_buffers(nodes) and any(matrix in node.outputs for node in nodes)
        self._matrix, self._around = matrix, around
        self.nodes = list(map(with_own_regions, nodes)) if is_usable else []

    def feels(self, cotangent: Value, precision: DType) -> Value:
        """Emit whether a cotangent of the matrix gives its parameters more than rounding error."""
        ordinary = clusters.arbitrary(mat.zeros_like(cotangent), seed=0)
        is_felt = current().literal(False, BOOL)
        for found, usual in zip(self._pull(cotangent), self._pull(ordinary), strict=True):
            if found is not None and usual is not None:
                tiny = max(map(clusters.nearness, (precision, found.dtype)))
                is_felt |= anywhere(
                    ~el.less_equal(mat.magnitudes(found), tiny * mat.magnitudes(usual))
                )
        return is_felt

    def _pull(self, cotangent: Value) -> list[Value | None]:
        made = {value for node in self.nodes for value in node.outputs}
        used = dict.fromkeys(v for node in self.nodes for v in node.uses() if v not in made)
        copies = {v: el.identity(v, distinct=True) for v in used if v in self._around.active}
        seeds = {self._matrix: cotangent}
        return self._around.pull_copies(self.nodes, copies, seeds, list(copies.values()))
