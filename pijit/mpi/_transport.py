"""The collectives on plain arrays: the only code of `pijit.mpi` that sends graphs' messages."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from pijit.executor.queues import RUN
from pijit.mpi._blocks import Mesh, TensorMap, block_of, coordinates, shape_of
from pijit.ops.collectives import TRANSPORT

TAG = 32767  # of `sendrecv`; the largest that every MPI has


def _carries(send: Callable[..., Any]) -> Callable[..., Any]:
    """`send` takes a communicator and an array in C order, and gives a new array."""

    def transport(x: Any, comm: Any, *numbers: Any, ranks: int, **layout: Any) -> Any:
        RUN.drain()  # a hook of an earlier backward pass may have messages to send first
        RUN.raise_pending_error()  # if it failed, the other ranks still wait for those
        result = send(MPI.Comm.f2py(comm), np.asarray(x, order="C"), *map(int, numbers), **layout)
        return result if result.ndim else result[()]

    TRANSPORT[send.__name__.lstrip("_")] = transport
    return send


@_carries
def _allreduce(comm: MPI.Intracomm, x: Any) -> Any:
    comm.Allreduce(x, total := np.empty_like(x))
    return total


@_carries
def _bcast(comm: MPI.Intracomm, x: Any, root: int) -> Any:
    comm.Bcast(result := x.copy() if comm.rank == root else np.empty_like(x), root)
    return result


@_carries
def _reduce(comm: MPI.Intracomm, x: Any, root: int) -> Any:
    total = np.zeros_like(x)
    comm.Reduce(x, total if comm.rank == root else None, root=root)
    return total


@_carries
def _sendrecv(comm: MPI.Intracomm, x: Any, dest: int, source: int) -> Any:
    result, status = np.zeros(x.shape, x.dtype), MPI.Status()
    comm.Sendrecv(x, dest, TAG, result, source, TAG, status)
    if source != MPI.PROC_NULL and status.count != x.nbytes:
        raise ValueError(
            f"sendrecv() on rank {comm.rank} expects {x.nbytes} bytes, for {x.dtype} of shape "
            f"{x.shape}, but rank {source} sent {status.count}"
        )
    return result


class _Partition(NamedTuple):
    """The blocks of the ranks that hold one copy of an array between them."""

    blocks: list[tuple[slice, ...]]
    counts: list[int]
    is_flat: bool  # they lie one after the other in the array's memory


def _copy_held(mesh: Mesh, tensor_map: TensorMap, rank: int) -> int:
    """Each place on the mesh axes that split nothing has a copy of its own."""
    number = 0
    for axis, place in enumerate(coordinates(mesh, rank)):
        number = number if axis in tensor_map else number * mesh[axis] + place
    return number


@functools.lru_cache(maxsize=256)
def _partition(shape: tuple[int, ...], mesh: Mesh, tensor_map: TensorMap) -> _Partition:
    ranks = (rank for rank in range(math.prod(mesh)) if not _copy_held(mesh, tensor_map, rank))
    blocks = [block_of(shape, mesh, tensor_map, rank) for rank in ranks]
    counts = [math.prod(shape_of(block)) for block in blocks]
    return _Partition(blocks, counts, all(axis is None for axis in tensor_map[1:]))


def _free_groups(comm: MPI.Comm, key: int, groups: dict[Any, MPI.Comm]) -> None:
    for group in groups.values():
        group.Free()


@functools.cache
def _groups_key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=_free_groups)


def _holders(comm: MPI.Intracomm, mesh: Mesh, tensor_map: TensorMap) -> Any:
    """The ranks that share a copy with this one. Their communicator lives as long as `comm`."""
    copied = tuple(axis for axis, parts in enumerate(mesh) if parts > 1 and axis not in tensor_map)
    if not copied:
        return comm
    groups: Any = comm.Get_attr(_groups_key())
    if groups is None:
        comm.Set_attr(_groups_key(), groups := {})
    if (mesh, copied) not in groups:
        groups[mesh, copied] = comm.Split(_copy_held(mesh, tensor_map, comm.rank), comm.rank)
    return groups[mesh, copied]


@_carries
def _allgather(comm: MPI.Intracomm, x: Any, *shape: int, mesh: Mesh, tensor_map: TensorMap) -> Any:
    blocks, counts, is_flat = _partition(shape, mesh, tensor_map)
    received = np.empty(sum(counts), x.dtype)
    _holders(comm, mesh, tensor_map).Allgatherv(x, (received, counts))
    if is_flat:
        return received.reshape(shape)
    whole = np.empty(shape, x.dtype)
    for block, piece in zip(blocks, np.split(received, np.cumsum(counts[:-1])), strict=True):
        whole[block] = piece.reshape(shape_of(block))
    return whole


@_carries
def _reduce_scatter(comm: MPI.Intracomm, x: Any, mesh: Mesh, tensor_map: TensorMap) -> Any:
    blocks, counts, is_flat = _partition(x.shape, mesh, tensor_map)
    holders = _holders(comm, mesh, tensor_map)
    pieces = x if is_flat else np.concatenate([x[block].ravel() for block in blocks])
    total = np.empty(shape_of(blocks[holders.rank]), x.dtype)
    holders.Reduce_scatter(pieces, total, counts)
    return total
