"""Refuses what has no sparse Jacobian, and chooses how the pattern is found."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit._support.errors import GradientError
from pijit._transforms.sparse import probed, traced
from pijit._transforms.sparse.patterns import require_few, scipy_sparse
from pijit._transforms.sparse.plans import Plan
from pijit._transforms.sweeps import Arguments, Sweep
from pijit.autograd import matrices
from pijit.autograd.storage import data_of
from pijit.autograd.sweep import EagerSweep
from pijit.tracer.models.gradients import TracedSweep


def sparse_jacobian(
    sweep: Sweep, results: Arguments, sources: Arguments, latest: list[Plan], backend: str | None
) -> Sequence[Arguments]:
    """Return the sparse derivative of each result in each of the watched `sources`."""
    types = [each for each in map(sweep.type_of, sources) if each]
    if any(each.is_complex for each in types):
        raise GradientError(
            "a sparse Jacobian needs real arguments, and one is complex; "
            "pass its real and imaginary parts"
        )
    found: Arguments
    if isinstance(sweep, TracedSweep):
        found = traced.blocks(sweep, results, backend)
    else:
        assert isinstance(sweep, EagerSweep)
        if sweep.has_communicated:
            raise GradientError(
                "a function that communicates has no sparse Jacobian; use a dense one, jvp or vjp"
            )
        if any(map(sweep.is_kept, results)):
            return _from_dense(sweep, results, sources)
        found = probed.blocks(sweep, results, types, latest)
    return [found[start : start + len(types)] for start in range(0, len(found), len(types))]


def _from_dense(sweep: EagerSweep, results: Arguments, sources: Arguments) -> list[Arguments]:
    """Return matrices that an outer derivative follows through each entry, stored or not.

    Products would not show the entries that are zero at this point but have a slope.
    """
    heights, widths = ([np.size(data_of(x)) for x in each] for each in (results, sources))
    require_few(sum(heights) * sum(widths))
    scipy_sparse()

    def matrix(block: Any, height: int, width: int) -> object:
        return matrices.call("csr_array", (np.reshape(block, (height, width)),), {})

    return [
        [matrix(block, height, width) for block, width in zip(row, widths, strict=True)]
        for row, height in zip(sweep.jacobian(results), heights, strict=True)
    ]
