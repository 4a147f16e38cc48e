"""Refuses what has no sparse Jacobian, and chooses how the pattern is found."""

from collections.abc import Sequence

from pijit._support.devices import is_on_device
from pijit._support.errors import GradientError
from pijit._transforms.sparse import probed, traced
from pijit._transforms.sparse.plans import Plan
from pijit._transforms.sweeps import Arguments, Sweep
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
        if any(is_on_device(data_of(each)) for each in (*sources, *results)):
            raise GradientError(
                "a sparse Jacobian is SciPy's, so its arrays must not be on a GPU; "
                "copy them to the host, or use jvp or vjp"
            )
        found = probed.blocks(sweep, results, types, latest)
    return [found[start : start + len(types)] for start in range(0, len(found), len(types))]
