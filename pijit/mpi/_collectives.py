"""The five collectives check their arguments in plain Python, which the tracer follows."""

from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from pijit.mpi._blocks import TensorMap, block_of, shape_of
from pijit.mpi._calls import exchange, is_integer

Comm = MPI.Intracomm | None


def group_of(comm: Comm) -> MPI.Intracomm:
    if comm is None:
        return MPI.COMM_WORLD
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an intracommunicator of mpi4py, not {comm!r}")
    return comm


def _rank(number: int, name: str, group: MPI.Intracomm) -> int:
    if not is_integer(number):
        raise TypeError(f"{name} must be an integer, not {number!r}")
    if not 0 <= number < group.size:
        raise ValueError(f"{name} is {number}, but the ranks are 0 to {group.size - 1}")
    return number


def _peer(number: int | None, name: str, group: MPI.Intracomm) -> int:
    if number is None or (is_integer(number) and number == MPI.PROC_NULL):
        return MPI.PROC_NULL
    return _rank(number, name, group)


def _along(axis: int, ndim: int) -> TensorMap:
    if not is_integer(axis):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return tuple([0 if each == axis % ndim else None for each in range(ndim)])


def allreduce(x: ArrayLike, *, comm: Comm = None) -> Any:
    """Return the sum of all ranks' `x`, on every rank."""
    return exchange("allreduce", x, group_of(comm), ())


def allgather(x: ArrayLike, axis: int = 0, *, comm: Comm = None) -> Any:
    """Return all ranks' `x`, joined along an axis. Numbers are joined into a vector.

    They must have one shape; `Layout` takes uneven ones.
    """
    group = group_of(comm)
    if len(np.shape(x)) == 0:
        x = np.reshape(x, 1)
    own = np.shape(x)
    tensor_map = _along(axis, len(own))
    pairs = zip(own, tensor_map, strict=True)
    shape = tuple([length if split is None else length * group.size for length, split in pairs])
    return exchange("allgather", x, group, (), shape, ((group.size,), tensor_map))


def reduce_scatter(x: ArrayLike, axis: int = 0, *, comm: Comm = None) -> Any:
    """Return this rank's part of the sum of all ranks' `x`, cut as by `np.array_split`."""
    group, whole = group_of(comm), np.shape(x)
    mesh, tensor_map = (group.size,), _along(axis, len(whole))
    shape = shape_of(block_of(whole, mesh, tensor_map, group.rank))
    return exchange("reduce_scatter", x, group, (), shape, (mesh, tensor_map))


def bcast(x: ArrayLike, root: int = 0, *, comm: Comm = None) -> Any:
    """Return the root's `x` on every rank. On the others `x` gives only the shape and dtype."""
    group = group_of(comm)
    return exchange("bcast", x, group, (_rank(root, "root", group),))


def sendrecv(x: ArrayLike, dest: int | None, source: int | None, *, comm: Comm = None) -> Any:
    """Send `x` to `dest`, and give what `source` sends, which has the same shape and dtype.

    None or `MPI.PROC_NULL` stands for nobody: nothing is sent, or the result is zeros.
    """
    group = group_of(comm)
    peers = _peer(dest, "dest", group), _peer(source, "source", group)
    return exchange("sendrecv", x, group, peers)
