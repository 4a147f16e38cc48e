"""pijit sends on communicators of its own, where its messages cannot meet the user's."""

import functools
import itertools
from collections.abc import Hashable

from mpi4py import MPI


class Channel:
    """A channel holds pijit's private duplicates of one of the user's MPI communicators."""

    def __init__(self, users: MPI.Comm) -> None:
        self._users = MPI.Intracomm(users)
        self._made: dict[Hashable, MPI.Intracomm] = {}

    def whole(self) -> MPI.Intracomm:
        """Return a communicator of all ranks, which must make the first call together."""
        if None not in self._made:
            self._made[None] = self._users.Dup()
        return self._made[None]

    def part(self, name: Hashable, colour: int) -> MPI.Intracomm:
        """Return a communicator of the ranks of one `colour`. All ranks make the first call."""
        if name not in self._made:
            self._made[name] = MPI.Intracomm(self.whole().Split(colour, self.whole().rank))
        return self._made[name]

    def close(self) -> None:
        for comm in self._made.values():
            comm.Free()


_open: dict[int, Channel] = {}
_numbers = itertools.count()


@functools.cache
def _key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, number: _open.pop(number).close())


def number_of(comm: MPI.Comm) -> int:
    """Return a communicator's number in graphs. Unlike MPI's handle, it is never reused."""
    number = comm.Get_attr(_key())
    if number is None:
        comm.Set_attr(_key(), number := next(_numbers))
        _open[number] = Channel(comm)
    assert isinstance(number, int)
    return number


def channel(number: int) -> Channel:
    if number not in _open:
        raise ValueError("the communicator of a collective was freed before its backward pass")
    return _open[number]
