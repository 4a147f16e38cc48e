"""A `Layout` says how an array is spread over a mesh of ranks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pijit.mpi._blocks import block_of, shape_of
from pijit.mpi._calls import as_shard, exchange, is_integer
from pijit.mpi._collectives import Comm, allreduce, group_of


class Layout:
    """A layout says how an array is split over the ranks.

    The ranks form a grid of shape `mesh`, in C order. Axis k of an array is split along axis
    `tensor_map[k]` of the mesh, as `np.array_split` would, or kept whole if that is None. Along a
    mesh axis that splits nothing, the ranks hold copies.
    """

    __module__ = "pijit.mpi"

    def __init__(
        self, mesh: Sequence[int], tensor_map: Sequence[int | None], *, comm: Comm = None
    ) -> None:
        self.comm = group_of(comm)
        if not isinstance(mesh, (tuple, list)) or not all([is_integer(n) for n in mesh]):
            raise TypeError(f"mesh must be a tuple of integers, such as (2, 3), not {mesh!r}")
        is_sequence = isinstance(tensor_map, (tuple, list))
        if not (is_sequence and all([axis is None or is_integer(axis) for axis in tensor_map])):
            raise TypeError(f"tensor_map must be a tuple of mesh axes and None, not {tensor_map!r}")
        self.mesh = tuple([int(parts) for parts in mesh])
        self.tensor_map = tuple([None if axis is None else int(axis) for axis in tensor_map])
        if any([parts < 1 for parts in self.mesh]) or math.prod(self.mesh) != self.comm.size:
            raise ValueError(f"a mesh of shape {self.mesh} does not fit {self.comm.size} ranks")
        for axis in [axis for axis in self.tensor_map if axis is not None]:
            if not 0 <= axis < len(self.mesh):
                raise ValueError(
                    f"tensor_map names axis {axis}, which a mesh of shape {self.mesh} lacks; "
                    "None keeps an axis whole"
                )
            if self.tensor_map.count(axis) > 1:
                raise ValueError(f"tensor_map {self.tensor_map} names mesh axis {axis} twice")

    def __repr__(self) -> str:
        return f"Layout(mesh={self.mesh}, tensor_map={self.tensor_map})"

    def _require_axes(self, shape: Sequence[int]) -> None:
        if len(shape) != len(self.tensor_map):
            raise ValueError(
                f"{self!r} is for {len(self.tensor_map)} axes, but the shape is {tuple(shape)}"
            )

    def _block(self, shape: Sequence[int]) -> tuple[slice, ...]:
        self._require_axes(shape)
        if not all([is_integer(length) and length >= 0 for length in shape]):
            raise ValueError(f"{shape!r} is not the shape of an array")
        return block_of(tuple(shape), self.mesh, self.tensor_map, self.comm.rank)

    def slice_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of this rank's block of an array of that shape."""
        return shape_of(self._block(shape))

    def shard(self, x: Any) -> Any:
        """Return a copy of this rank's block of the whole array `x`. Nothing is sent."""
        return as_shard(x[self._block(np.shape(x))], (self.mesh, self.tensor_map))

    def gather(self, local: ArrayLike, shape: Sequence[int] | None = None) -> Any:
        """Return the whole array on every rank. Without `shape`, one more collective finds it."""
        own = np.shape(local)
        self._require_axes(own)
        if shape is None:
            shape = self._whole_shape(own)
        expected = self.slice_shape(shape)
        for length, due in zip(own, expected, strict=True):
            if length != due:
                raise ValueError(
                    f"under {self!r}, an array of shape {tuple(shape)} gives rank "
                    f"{self.comm.rank} a block of shape {expected}, not {own}"
                )
        layout = self.mesh, self.tensor_map
        return exchange("allgather", local, self.comm, (), tuple(shape), layout)

    def _whole_shape(self, own: tuple[int, ...]) -> list[int]:
        totals = allreduce(np.array(own, np.int64), comm=self.comm)
        return [
            own[k] if axis is None else int(totals[k]) // (self.comm.size // self.mesh[axis])
            for k, axis in enumerate(self.tensor_map)
        ]
