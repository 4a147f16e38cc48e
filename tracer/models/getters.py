"""These are the models of `operator.itemgetter` and `operator.attrgetter`.

One that the trace makes is an `Instance`, whose attributes are its arguments.
"""

import operator
from functools import partial, reduce

from pijit._support.errors import Unsupported, WouldRaise
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.registry import handles
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Instance, Kwargs, Object, Outside, Thing

KINDS = (operator.itemgetter, operator.attrgetter)


def _make(kind: type, tracer: Tracer, first: Thing, /, *others: Thing) -> Instance:
    keys = first, *others
    if kind is operator.attrgetter:
        tracer.evaluate(kind, *(keys := tracer.concrete(keys)))  # for its errors
    return Instance(kind, {f"argument {number}": key for number, key in enumerate(keys)})


for _kind in KINDS:
    handles(_kind)(partial(_make, _kind))


def call(tracer: Tracer, getter: Object, args: Args, kwargs: Kwargs) -> Thing:
    if len(args) != 1 or kwargs:
        raise WouldRaise("a getter takes one argument")

    def get(key: Thing) -> Thing:
        if class_of(getter) is operator.itemgetter:
            return tracer.call(operator.getitem, (args[0], key))
        names = tracer.concrete(key).split(".")
        return reduce(lambda owner, name: tracer.call(getattr, (owner, name)), names, args[0])

    found = tuple(map(get, _keys(tracer, getter)))
    return found if found[1:] else found[0]


def _keys(tracer: Tracer, getter: Object) -> list[Thing]:
    if isinstance(getter, Instance):
        return [*getter.attributes.values()]
    if not isinstance(getter, Outside):
        raise Unsupported("opaque-call", "a getter from a container is called at run time")
    source = tracer.reader.guards.child(getter.source, ".__reduce__()[1]", getter.source.label)
    return tracer.unpacked(tracer.reader.read(getter.real.__reduce__()[1], source))
