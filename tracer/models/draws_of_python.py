"""These are the models of the standard library's `random`, whose functions are bound methods."""

import inspect
import operator
import random
from functools import partial
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import FLOAT, INT, Kind, Type, type_of
from pijit.ops.numpy.operands import as_operand
from pijit.ops.numpy.options import as_length
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, ensure, require, size_value
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import arrays, hosts, polyfills_draws, streams
from pijit.tracer.models.streams import Routine, operand
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Kwargs, Outside, Range, Target, Thing

_INTEGER = Type(INT, (), Kind.PYTHON)
_SEQUENCES = (list, tuple, str, range, np.ndarray)
# The result of the first kind is a NumPy scalar or not by the types of the parameters alone.
_FORMULAS = "random uniform gauss normalvariate lognormvariate expovariate paretovariate"
_CASES = "triangular gammavariate betavariate weibullvariate vonmisesvariate"
_INNER = frozenset("random getrandbits gammavariate normalvariate randrange _randbelow".split())
_inner_methods = operator.attrgetter(*sorted(_INNER))
_ORIGINALS = _inner_methods(random.Random)


def _is_unpatched() -> bool:
    """Return whether the methods of `Random` that its others call are still the library's."""
    return _inner_methods(random.Random) == _ORIGINALS


def _is_as_made(generator: random.Random) -> bool:
    """Return whether no attribute of a generator hides a method that its others call."""
    return _INNER.isdisjoint(vars(generator))


def _bound(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> list[Thing]:
    """Return a method's arguments in order, with the defaults and without the generator."""
    why = "no method of random.Random has been replaced"
    tracer.reader.guards.require_answer(_is_unpatched, gives=_is_unpatched(), why=why)
    if not _is_unpatched():
        raise Unsupported("opaque-call", "a method of random.Random has been replaced")
    if isinstance(generator := tracer.reader.force(args[0]), Outside):
        is_as_made, why = _is_as_made(generator.real), f"{generator.source.label} is as it was made"
        tracer.reader.guards.require_answer(
            _is_as_made, generator.source, gives=is_as_made, why=why
        )
        if not is_as_made:
            raise Unsupported("opaque-call", "a method of the generator has been replaced")
    bound: Any = tracer.evaluate(inspect.signature(target).bind, *args, **kwargs)
    bound.apply_defaults()
    return [*map(tracer.reader.force, bound.arguments.values())][1:]


def _numbers(tracer: Tracer, things: list[Thing], *classes: type) -> list[Value]:
    if any(class_of(thing) not in classes for thing in things):
        raise Unsupported("call-form", "`random` is given a number of a type that is not captured")
    return [operand(tracer, thing) for thing in things]


def _real(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    name, things = target.__name__, _bound(tracer, target, args, kwargs)
    if name == "triangular" and things[-1] is None:
        name, things = "symmetric", things[:-1]
    of_numpy = (np.float64, np.int64) if name in _FORMULAS.split() else ()
    values = _numbers(tracer, things, bool, int, float, *of_numpy)
    if name in polyfills_draws.RESCALED_IN_PYTHON and streams.may_be_active(tracer, name, values):
        return tracer.call_polyfill(polyfills_draws.RESCALED_IN_PYTHON[name], args[0], *things)
    if name == "triangular" and not values[0].type.is_float:
        low, high = (el.cast(value, FLOAT) for value in values[:2])
        ensure(el.not_equal(low, high), "triangular() gives back an int")
    samples = (value.type.python_class(n) for n, value in enumerate(values, 1))
    gives = type_of(target(random.Random(0), *samples))
    assert gives
    routine = None if name == "vonmisesvariate" else Routine(f"python_{name}")
    return streams.draw(tracer, target, args[0], values, gives, routine)


def _integer(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    name, things = target.__name__, _bound(tracer, target, args, kwargs)
    if name == "randrange" and things[1] is None and type(things[2]) is int and things[2] == 1:
        name, things = "below", things[:1]
    values = _numbers(tracer, things, int, np.int64)
    if name == "getrandbits":
        require(as_size(values[0]), "<", 64, "a random integer may not fit 64 bits")
    return streams.draw(tracer, target, args[0], values, _INTEGER, Routine(f"python_{name}"))


# These four draw for a population of this length the places that the methods of their names would.


def choice(generator: random.Random, length: int) -> int:
    return generator.choice(range(length))


def shuffle(generator: random.Random, length: int) -> list[int]:
    generator.shuffle(order := list(range(length)))
    return order


def sample(generator: random.Random, length: int, k: int) -> list[int]:
    return generator.sample(range(length), k)


def choices(
    generator: random.Random, length: int, given: Any = None, *, name: str, k: int
) -> list[int]:
    weights = {} if given is None else {name: given.tolist()}
    return generator.choices(range(length), k=k, **weights)


def _length(tracer: Tracer, population: Thing, *classes: type) -> Dim:
    if class_of(population) not in classes:
        raise Unsupported("call-form", f"`random` is given a {class_of(population).__name__}")
    return streams.length_of(tracer, population)


def _picked(tracer: Tracer, population: Thing, places: Array) -> Thing:
    """Return the item at a drawn place, or the list of those at a vector of places."""
    if isinstance(population, range | Range):
        start, _, step = map(as_operand, (population.start, population.stop, population.step))
        numbers = Array(start + step * places.held)
        return tracer.call_polyfill(polyfills_draws.as_ints, numbers)
    if class_of(population) is str:
        population = tuple(tracer.concrete(population))
    with streams.within_bounds(tracer):
        return tracer.call_polyfill(polyfills_draws.picked, population, places)


def _choice(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    (population,) = _bound(tracer, target, args, kwargs)
    length = [size_value(_length(tracer, population, *_SEQUENCES))]
    place = streams.draw(tracer, choice, args[0], length, _INTEGER, Routine("python_below"))
    return _picked(tracer, population, place)


def _shuffle(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> None:
    (items,) = _bound(tracer, target, args, kwargs)
    length, is_array = _length(tracer, items, list, np.ndarray), arrays.is_mutable(items)
    if is_array and operand(tracer, items).ndim > 1:
        raise Unsupported("call-form", "`random.shuffle` swaps views of an array's rows")
    gives, routine = Type(INT, (length,)), Routine("python_shuffle", is_by_element=False)
    order = streams.draw(tracer, shuffle, args[0], [size_value(length)], gives, routine)
    streams.reorder(tracer, items, order)


def _count(tracer: Tracer, k: Thing) -> Dim:
    return as_length(*_numbers(tracer, [k], int, np.int64))


def _sample(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    population, k, counts = _bound(tracer, target, args, kwargs)
    if counts is not None:
        raise Unsupported("call-form", "sample() is captured without `counts`")
    length, count = _length(tracer, population, list, tuple, str, range), _count(tracer, k)
    gives, routine = Type(INT, (count,)), Routine("python_sample", is_by_element=False)
    options: Kwargs = {"k": count}
    places = streams.draw(tracer, sample, args[0], [size_value(length)], gives, routine, options)
    return _picked(tracer, population, places)


def _choices(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    population, weights, totals, k = _bound(tracer, target, args, kwargs)
    if weights is not None and totals is not None:
        raise WouldRaise("choices() is given both kinds of weights")
    values, count = [size_value(_length(tracer, population, *_SEQUENCES))], _count(tracer, k)
    options: Kwargs = {"name": "weights" if totals is None else "cum_weights", "k": count}
    name = "choices"
    if (given := weights if totals is None else totals) is not None:
        is_sequence = class_of(given) in _SEQUENCES or totals is not None
        vector = operand(tracer, given if is_sequence else tracer.call(list, (given,)))
        if vector.ndim != 1 or vector.dtype not in (INT, FLOAT):
            raise Unsupported("call-form", "choices() is captured for weights of ints or floats")
        values.append(el.cast(vector, FLOAT))
        name = "weighted" if totals is None else "cumulative"
    gives, routine = Type(INT, (count,)), Routine(f"python_{name}", is_by_element=False)
    places = streams.draw(tracer, choices, args[0], values, gives, routine, options)
    return _picked(tracer, population, places)


_register = partial(hosts.register, "random.Random")
_register(f"{_FORMULAS} {_CASES}", _real)
_register("randint randrange getrandbits", _integer)
_register("choice", _choice)
_register("shuffle", _shuffle)
_register("sample", _sample)
_register("choices", _choices)
_register("seed", streams.in_python)
_register("__init__", streams.new_generator)
