"""A name that a loop rebinds on only some paths keeps its buffer, and the new array moves in.

Otherwise the loop would carry the array as a value, and copy all of it on every trip to write one
element. The move cannot be seen if nothing can reach the old array, and the new one has one name.
Where the old array lives on, as an argument does, a spare beside it takes the new contents.
"""

from pijit.ops.primitives.movement import filled
from pijit.tracer.control.merging import State
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.strategy import Cure
from pijit.tracer.state.transaction import Entry
from pijit.tracer.state.values import Array, Either, Thing


def recycle(tracer: Tracer, state: State, other: State) -> None:
    """Store each array that the region made in its variable's old array, where no code can tell.

    `state` is all that the innermost frame has at the region's end, and `other` is what it has if
    the region does not run.
    """
    cures = tracer.strategy.cures
    if Cure.KEEP_ALIASES not in cures or Cure.CARRY_ARRAYS in cures or tracer.open_functions:
        return
    for key, new in state.items():
        if isinstance(new, Array) and new.held.shape and new.birthplace is tracer.builder.graph:
            olds = _like_it_outside_the_loop(tracer, new, other.get(key))
            if olds and (home := _home(tracer, new, olds, state | {key: None})) is not None:
                tracer.memory.replace(home, tracer.memory.read(new))
                state[key] = home
                tracer.strategy.hopeful.add(Cure.CARRY_ARRAYS)


def _like_it_outside_the_loop(tracer: Tracer, new: Array, thing: Thing) -> list[Array]:
    """Return the arrays that `thing` may be which have `new`'s type and predate the open loop."""
    graphs, thing = tracer.builder.open_graphs[:-1], tracer.reader.force(thing)
    loops = [depth for depth, graph in enumerate(graphs) if graph in tracer.builder.repeating]
    return [
        each
        for each in (thing.alternatives if isinstance(thing, Either) else [thing])
        if isinstance(each, Array) and each.held.type == new.held.type
        if each.birthplace in graphs[: max(loops, default=0)]
    ]


def _home(tracer: Tracer, new: Array, olds: list[Array], rest: State) -> Array | None:
    """Return an old or spare array that `new` can overwrite unseen by `rest`, or None."""
    orders = tracer.memory.orders
    if not _is_free(tracer, new, rest) or (layout := orders.of(new)).tags:
        return None
    for old in olds:
        if _is_free(tracer, old, rest) and orders.of(old) == layout:
            return old
    first = olds[0]
    if first.spare is None:
        with tracer.builder.back_in(first.birthplace):
            first.spare = Array(filled(0, new.held.dtype, new.held.shape), layout=layout)
    return (
        first.spare
        if _is_free(tracer, first.spare, rest) and first.spare.layout == layout
        else None
    )


def _is_free(tracer: Tracer, array: Array, rest: State) -> bool:
    """Return whether the array owns its memory, and the code has no way to it."""
    if array.view or array.is_shared or array.may_be_outer or array.is_span:
        return False
    transaction, frame = tracer.transaction, vars(tracer.frames[-1])
    mark = transaction.mark()
    transaction.replace(frame, "variables", {})
    transaction.replace(frame, "stack", list(rest.values()))
    for key, thing in rest.items():
        if isinstance(key, Entry):
            transaction.put(key, thing)
    is_free = not tracer.memory.is_reachable(array)
    transaction.roll_back(mark)
    return is_free
