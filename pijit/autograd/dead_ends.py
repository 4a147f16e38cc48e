"""Makes the node for a result that depends on Tensors but has no known derivative."""

from collections.abc import Iterable

import numpy as np

from pijit._support.errors import GradientError
from pijit._support.source_lines import Line, running_line
from pijit.autograd.aliases import Cotangents, Gradients, Tangents
from pijit.autograd.nodes import FunctionNode, Slot
from pijit.autograd.storage import Boxed


def dead_end(
    name: str, problem: str, operands: Iterable[object], line: Line | None = None
) -> FunctionNode:
    """Return a node that raises `GradientError(problem)` if a nonzero gradient reaches it.

    The error names the `line`, which by default is that of the user's that is running now.
    """
    active = [x for x in operands if isinstance(x, Boxed) and x._slot]
    line = line or (running_line() if active else None)
    forms = [(x._of, np.shape(x._data), np.result_type(x._data)) for x in active]

    def refuse(cotangents: Cotangents, records: bool) -> Gradients:
        if any(cotangent.any() for cotangent in cotangents.values()):
            raise GradientError(problem, line=line)
        # The zeros still vary with the cotangents, which is all that a transpose asks about.
        node = dead_end(name, problem, cotangents.values(), line)
        for n, (box, shape, dtype) in enumerate(forms if node.edges else ()):
            yield n, box(np.zeros(shape, dtype), Slot(node, n))

    def refuse_tangents(tangents: Tangents, _: object) -> dict[int, Boxed]:
        if any(each is not None and each._data.any() for each in tangents):
            raise GradientError(problem, line=line)
        return {}

    return FunctionNode(name, tuple(x._slot for x in active if x._slot), refuse, 0, refuse_tangents)
