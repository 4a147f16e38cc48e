"""These are the models of `next` and `zip` for generators whose items the data decide."""

from pijit._support.errors import WouldRaise
from pijit.ops.primitives.runtime import ensure
from pijit.tracer.control import regions
from pijit.tracer.control.raising import Catcher
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import polyfills_generators
from pijit.tracer.state.iterators import Stepped
from pijit.tracer.state.values import Args, Thing

_REASON = "a generator has no more items"


def next_item(tracer: Tracer, generator: Stepped, *default: Thing) -> Thing:
    has_item, item = generator.step()
    if has_item is True:
        return item
    if has_item is False:
        if default:
            return default[0]
        raise WouldRaise(_REASON, StopIteration)
    holds = tracer.memory.value_of(has_item)
    if default:
        return regions.fork(tracer, holds, (lambda: {0: item}, lambda: {0: default[0]}))[0]
    if (catcher := Catcher.current(tracer)) and catcher.catches(StopIteration):
        catcher.take_check(holds, StopIteration)
    else:
        ensure(holds, _REASON)
    return item


def zipped(tracer: Tracer, iterables: Args) -> Thing:
    """Return a generator of the tuples, which steps all the iterables but the first."""
    first, *others = (tracer.call(iter, (each,)) for each in iterables)
    stepped = (
        each if tracer.can_push(each) else tracer.call_polyfill(polyfills_generators.items_of, each)
        for each in others
    )
    return tracer.call_polyfill(polyfills_generators.zipped, first, *stepped)
