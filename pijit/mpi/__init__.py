"""Differentiable collectives, layouts and data parallelism, for programs started by `mpiexec`.

They take and give arrays, numbers or Tensors. A rank's gradient is that of the sum of all ranks'
objectives, in its own inputs. Start reading at `_collectives.py`, whose calls go through
`_calls.py` to the messages of `_transport.py`.
"""

try:
    from mpi4py import MPI as _MPI  # noqa: F401 - this starts MPI
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'pijit.mpi needs mpi4py: run `pip install "pijit[mpi]"`, or `pip install "pijit[mpich]"` '
        "if this machine has no MPI library",
        name=error.name,
    ) from error
except (ImportError, RuntimeError) as error:
    raise ImportError(
        "pijit.mpi needs an MPI library that mpi4py can load: install one, or run "
        '`pip install "pijit[mpich]"`'
    ) from error

from pijit.mpi import _job
from pijit.mpi._averaging import data_parallel
from pijit.mpi._collectives import allgather, allreduce, bcast, reduce_scatter, sendrecv
from pijit.mpi._layout import Layout

__all__ = [
    "Layout",
    "allgather",
    "allreduce",
    "bcast",
    "data_parallel",
    "reduce_scatter",
    "sendrecv",
]

_job.join()
