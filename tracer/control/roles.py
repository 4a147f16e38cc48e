"""This handles loops whose variables trade written arrays, as in `u, v = v, u`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeGuard

from pijit._support.errors import Unsupported
from pijit.tracer.control import regions
from pijit.tracer.control.locations import add_flags
from pijit.tracer.control.merging import State
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.memory import owner_of
from pijit.tracer.state.values import Array, Symbolic, Thing


class NamesAreSwapped(Exception):
    """A loop swaps arrays between its variables, so it must be traced again with `Roles`."""


@dataclass(eq=False)
class _Cast(Symbolic):
    """A cast is one assignment of a loop's arrays to the variables that swap them."""

    arrays: dict[Hashable, Array]


class Roles:
    """This traces a loop that swaps arrays, once for each way that they lie in its variables."""

    def __init__(self, tracer: Tracer, first: State) -> None:
        self._tracer, self._first = tracer, first
        arrays = {key: x for key, x in first.items() if isinstance(x, Array) and x.held.shape}
        self._arrays = {key: x for key, x in arrays.items() if x.reference is None}
        self._casts: list[_Cast] = []

    def packed(self, state: State) -> State:
        def is_known(thing: Thing) -> TypeGuard[Array]:
            return any(thing is array for array in self._arrays.values())

        if not self._casts:
            held = (key for key in self._arrays if is_known(state.get(key)))
            moved = [key for key in held if state[key] is not self._arrays[key]]
            if not any(owner_of(self._arrays[key]).buffer is not None for key in moved):
                return state
            self._casts.append(_Cast({key: self._arrays[key] for key in moved}))
            for key in moved:
                del self._first[key]
            self._first[_Cast] = self._casts[0]
            raise NamesAreSwapped
        named = {key: state.pop(key, None) for key in self._casts[0].arrays}
        arrays = {key: x for key, x in named.items() if is_known(x)}
        if len(arrays) < len(named):
            raise Unsupported("merge", "arrays trade names in only some iterations of a loop")
        same = (c for c in self._casts if all(c.arrays[key] is x for key, x in arrays.items()))
        if (cast := next(same, None)) is None:
            self._casts.append(cast := _Cast(arrays))
        return state | {_Cast: cast}

    def for_each(self, state: State, use: Callable[[State], State]) -> State:
        if not self._casts:
            return use(state)
        rest = {key: thing for key, thing in state.items() if key is not _Cast}
        return regions.for_each_alternative(
            self._tracer, state[_Cast], lambda cast: use(rest | cast.arrays), add_flags
        )
