"""Finds the nodes that turn eigenvectors into a result such as `V @ f(w) @ V.T`.

Such a result does not depend on the choice of vectors. The piece is taken to end where they have
been multiplied together and summed over, and `ops/primitives/clusters.py` tests that guess.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pijit._support.trees import walk
from pijit.bprop.adjoints import Adjoints
from pijit.bprop.pieces import Piece, Reversal, can_run_again, may_vary
from pijit.bprop.splittings import Origin
from pijit.ir.analysis import all_nodes, buffer_owners, dependents, repeats, written_buffers
from pijit.ir.graph import Effect, Node, Value
from pijit.ir.types import FLOAT, Kind
from pijit.ops.primitives import complexes, reductions
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.guides import guided
from pijit.ops.primitives.spectra import SPECTRA

_PRODUCTS = {el.multiply, el.mul_zero, el.divide, reductions.matmul}
_CONTRACTIONS = {reductions.matmul, reductions.reduce_sum, reductions.reduce_prod}
_CONTRACTIONS |= {reductions.reduce_max, reductions.reduce_min}
_LINEAR = {el.add, el.subtract, el.negative, el.where, el.convert, el.conjugate}
_LINEAR |= {el.positive, complexes.make_complex, guided}


class _Form(NamedTuple):
    degree: int  # as a polynomial in the eigenvectors; 2 stands for any higher one too
    sums: frozenset[Node] = frozenset()  # the sums and products over vectors, if made only of such


class SpectralPiece(Piece):
    def __init__(self, root: Node, around: Reversal, adjoints: Adjoints) -> None:
        nodes = [node for node in around.nodes if node.primitive.effect is not Effect.EXIT]
        finder = _Finder(root, nodes, around.active, adjoints)
        super().__init__(root, finder.members(), around)
        self._forms, self._has_twin = finder.forms, bool(finder.twins)
        # A gradient that is differentiated again is refused at equal values in any case.
        earlier = [] if adjoints.depth else nodes[: nodes.index(root)]
        self.origin = Origin(root.inputs[0], earlier, around)
        narrow = [v.dtype for v in self.values if v.dtype.char in "fF"]
        self.precision = narrow[0] if narrow else FLOAT

    def parameters(self) -> list[Value]:
        """Return the floats other than constants that the nodes after the decomposition read."""
        made = {value for node in (self.root, *self.members) for value in node.outputs}
        used = dict.fromkeys(v for node in self._nodes for v in node.uses() if v not in made)
        return [value for value in used if may_vary(value)]

    @property
    def is_whole(self) -> bool:
        """Return whether later code can no longer cancel a dependence on the choice of vectors."""
        results = [v for v in self.cotangents if v in self._forms and self._forms[v].degree]
        return self._has_twin or [v.type.size for v in results] == [1]


class _Finder:
    def __init__(
        self, root: Node, nodes: list[Node], active: set[Value], adjoints: Adjoints
    ) -> None:
        self._root, self._nodes, self._active = root, nodes, active
        self._owners = buffer_owners(nodes)
        self._used = {node: list(map(self._owner, node.uses())) for node in nodes}
        self._users: dict[Value, list[Node]] = {}  # of each buffer
        for node in nodes:
            for value in (*self._used[node], *map(self._owner, node.outputs)):
                if value.type.kind is Kind.BUFFER:
                    self._users.setdefault(value, []).append(node)
        made = {value for node in nodes for value in node.outputs}
        # Buffers that cannot be made again within the piece.
        self._foreign = {b for b in self._users if b not in made or adjoints.has_buffer(b)}
        self._foreign |= {b for b in self._users if adjoints.has_stack(b)}
        # Twins are other decompositions of the same matrix, which give the same eigenvalues.
        alike = (n for n in nodes if n.primitive in SPECTRA and n.inputs == root.inputs)
        self.twins = [node for node in alike if node is not root]
        self.forms: dict[Value, _Form] = {}

    def _owner(self, value: Value) -> Value:
        return self._owners.get(value, value)

    def members(self) -> list[Node]:
        while True:
            count, needed = len(self._foreign), self._follow()
            if count == len(self._foreign):
                break
        producers = {value: node for node in self._nodes for value in node.outputs}

        def sources(node: Node) -> Iterator[Node]:
            for value in (*self._used[node], *map(self._owner, node.outputs)):
                yield from self._users.get(value, [producers[value]] if value in self.forms else [])

        members = set(walk(needed, sources, lambda node: node is not self._root))
        return [node for node in self._nodes if node in members]

    def _follow(self) -> list[Node]:
        """Return the nodes that use a decomposition's results, until those are summed over.

        A node is left out if it also depends on the decomposition through nodes that cannot be
        copied.
        """
        *factors, _ = self._root.outputs
        place = SPECTRA[self._root.primitive].place
        self.forms = {x: _Form(int(k != place)) for k, x in enumerate(factors)}
        hidden, needed = {value for node in self.twins for value in node.outputs[:-1]}, []
        for node in self._nodes:
            used = self._used[node]
            forms = [self.forms[value] for value in used if value in self.forms]
            is_hidden = not hidden.isdisjoint(used)
            if not forms and not is_hidden:
                continue
            results = (*map(self._owner, node.outputs), *written_buffers(node, self._owners))
            made = [value for value in results if value in self._active]
            buffers = {value for value in (*used, *made) if value in self._users}
            users = {node, *(user for buffer in buffers for user in self._users[buffer])}
            is_apart = any(self._foreign.intersection(self._used[user]) for user in users)
            if made and (is_hidden or is_apart or not all(map(self._can_repeat, users))):
                hidden.update(made)
                self._foreign |= buffers
            elif made:
                self.forms.update(dict.fromkeys(made, _form_of(node, forms)))
                terms = {form.sums for form in forms if form.degree}
                is_total = len(terms) > 1 and node.primitive in (el.add, el.subtract)
                if is_total or not all(form.sums for form in forms):
                    needed.append(node)
        return needed

    def _can_repeat(self, node: Node) -> bool:
        """Return whether a node can run on other values without hanging or failing a check."""
        inner = list(all_nodes([node]))
        if not all(map(can_run_again, inner)):
            return False
        if not node.regions:
            return True
        sources = (value for value in self._used[node] if value in self._active)
        varying = dependents([node], sources, lambda value: True)
        tests = [n.inputs[0] for n in inner if "otherwise" in n.attributes]
        tests += [n.regions[0].outputs[0] for n in inner if repeats(n)]
        return varying.isdisjoint(tests)


def _form_of(node: Node, operands: list[_Form]) -> _Form:
    primitive, degrees = node.primitive, [form.degree for form in operands]
    is_curved = primitive.is_elementwise and not primitive.is_view and primitive not in _LINEAR
    if primitive in _PRODUCTS:
        degree = min(sum(degrees), 2)
    else:
        degree = min(max(degrees) * (2 if is_curved or node.regions else 1), 2)
    if all(form.sums for form in operands):
        return _Form(degree, frozenset().union(*(form.sums for form in operands)))
    return _Form(degree, frozenset([node] if primitive in _CONTRACTIONS and degree != 1 else []))
