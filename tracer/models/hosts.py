"""A running graph calls Python, in order, for printing, logging, timing and progress bars.

They may act on the world, but not on anything that a trace reads. So `time.sleep` is not among
them: code that sleeps is often waiting for another thread to change something.
"""

import sys
import warnings
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.libraries import library_of
from pijit.ir.types import BOOL, PYTHON_DTYPES, Kind, Type
from pijit.ops.numpy.registry import is_hashable, name_of
from pijit.ops.primitives.host import draw, host
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.recipes import SlotRecipe
from pijit.tracer.deopt.resumption import Act
from pijit.tracer.models import texts
from pijit.tracer.models.registry import Model, dotted_name, model_of, register_names
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Kwargs, Made, Outside, Target, Thing

# The classes whose objects host calls change or look into, by their dotted names.
_HOSTED = {"logging.Filterer", "logging.Formatter", "logging.Manager", "_io._IOBase"}


def register(owner: str, names: str, model: Model) -> None:
    """Enter a model for some host calls of a module or a class."""
    register_names(owner, names, model)
    _HOSTED.add(owner)


def is_hosted(kind: type) -> bool:
    """Return whether a class's objects, such as loggers, may be used only through host calls."""
    return not _HOSTED.isdisjoint(map(dotted_name, kind.__mro__))


def shows(real: object, first: type) -> bool:
    """Return whether a call prints, logs or warns, given the class of its first argument."""
    if real is warnings.warn:
        return True
    return is_hashable(real) and model_of(real, lambda: first) in (show, _write)


def call(
    tracer: Tracer,
    real: Target,
    args: Args,
    kwargs: Kwargs,
    gives: Type | type | None = None,
    act: Act = Act.NOTHING,
    native: dict[str, object] | None = None,
) -> Thing:
    """Emit a host call. `gives` is the type of its number or array, or the class of its object.

    A draw that has a C routine comes with its `native` attributes.
    """
    if not tracer.strategy.has_hosts:
        raise Unsupported("host-call", f"{name_of(real)}() cannot stay inside this graph")
    if act is Act.SHOWS and tracer.effects.are_in_objects():
        _require_plain_output(tracer, real)
    recipe, slot = SlotRecipe(tracer), len(tracer.slots)
    args = tuple(_argument(tracer, each) for each in args)
    named = {name: _argument(tracer, each) for name, each in kwargs.items()}
    passed = [*map(recipe.expression, args), *[f"**{recipe.mapping(named)}"] * bool(named)]
    result = f"invocation.made[{slot}]" if isinstance(gives, type) else "result"
    line = f"{result} = {recipe.name(real)}({', '.join(passed)})"
    modes = dict(tracer.float_modes())
    managers = [f"{recipe.name(np.errstate)}(**{modes})"] if modes else []
    if act is Act.SHOWS:
        line += "; invocation.shown += 1"
    elif act is Act.DRAWS and not isinstance(args[0], Made):  # a redo makes its own
        managers.append(f"invocation.drawing({passed[0]})")
    line = f"with {', '.join(managers)}: {line}" if managers else line
    types: tuple[Type, ...] = (gives,) if isinstance(gives, Type) else ()
    results = [_converted(recipe, each) for each in types]
    lines = [line]
    if is_guarded := tracer.exits.frames_matter():
        keep = "invocation.error = error.with_traceback(error.__traceback__.tb_next)"
        fail = f"return {', '.join([*['0'] * len(types), 'False'])}"
        lines = ["try:", f"    {line}", "except BaseException as error:", f"    {keep}; {fail}"]
        types, results = (*types, Type(BOOL, (), Kind.SCALAR)), [*results, recipe.name(np.True_)]
    recipe.statements += [*lines, f"return {', '.join(results)}"]
    tracer.slots.add(recipe, tracer.builder.position)
    has_result = isinstance(gives, Type) and act is not Act.PACES
    attributes = {"name": name_of(real), "slot": slot, "types": types, "gives": has_result}
    primitive, attributes = draw if native else host, attributes | (native or {})
    outputs = tracer.builder.emit(primitive, tuple(recipe.values), attributes).outputs
    tracer.exits.has_acted = True
    if is_guarded:
        tracer.exits.raise_unless(outputs[-1])
    if isinstance(gives, type):
        return Made(gives, slot)
    return Array(outputs[0]) if gives else None


def _require_plain_output(tracer: Tracer, real: object) -> None:
    """Raise `Unsupported` if printing or logging runs user code, which could see stale objects."""
    test = _has_own_log_code if getattr(real, "__module__", None) == "logging" else _has_own_streams
    guards, is_own = tracer.reader.guards, test()
    description = f"the output passes through {'some' if is_own else 'none'} of the program's code"
    guards.require_answer(test, gives=is_own, why=description)
    if is_own:
        raise Unsupported("side-effect", f"{description}, after an object has changed")


def _has_own_streams() -> bool:
    return any(map(_is_own, (sys.stdout, sys.stderr, warnings.showwarning, warnings.formatwarning)))


def _has_own_log_code() -> bool:
    logging = sys.modules["logging"]
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [each for logger in loggers for each in getattr(logger, "handlers", ())]
    filters = [each for owner in (*loggers, *handlers) for each in getattr(owner, "filters", ())]
    parts = [getattr(each, name, None) for each in handlers for name in ("formatter", "stream")]
    return any(map(_is_own, [*handlers, *filters, *parts]))


def _is_own(thing: Thing) -> bool:
    """Return whether the thing is a function of the user's program, or has such methods."""
    if type(thing) is FunctionType:
        return library_of(thing.__code__.co_filename) is None
    kind: type = type(thing)
    return has_own_methods(kind)


@lru_cache(maxsize=256)
def has_own_methods(kind: type) -> bool:
    members = (each for base in kind.__mro__ for each in vars(base).values())
    return any(_is_own(each) for each in members if type(each) is FunctionType)


def _converted(recipe: SlotRecipe, type_: Type) -> str:
    """Return an expression for a call's `result` as the back ends hold a value of this type."""
    if type_.shape:
        return recipe.call(np.asarray, "result", recipe.name(type_.dtype))
    return recipe.call(type_.dtype.type, "result")


def _argument(tracer: Tracer, thing: Thing) -> Any:
    thing = tracer.reader.force(thing)
    if isinstance(thing, Made):
        thing = Made(thing.kind, thing.slot)  # a bar's methods need none of its items
    streams = id(sys.stdout), id(sys.stderr)
    is_known = isinstance(thing, Outside) and (id(thing.real) in streams or thing.source.is_trusted)
    if is_known or (isinstance(thing, Made | Outside) and is_hosted(class_of(thing))):
        return thing
    return texts.snapshot(tracer, thing)


def giving(kind: type, act: Act = Act.NOTHING) -> Model:
    return partial(call, gives=Type(PYTHON_DTYPES[kind], (), Kind.PYTHON), act=act)


def _write(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    if len(args) != 2:
        raise WouldRaise("write() takes one argument")
    show(tracer, target, args, kwargs)
    return giving(int)(tracer, len, args[1:], {})


show = partial(call, act=Act.SHOWS)
_LEVELS = "debug info warning error critical log"
register("builtins", "print", show)
register("logging", _LEVELS, show)
register("logging.Logger", _LEVELS, show)
register("logging.Logger", "isEnabledFor", giving(bool))
register("logging.LoggerAdapter", _LEVELS, show)
register("time", "time perf_counter monotonic process_time", giving(float))
for _stream in ("_io.TextIOWrapper", "_io.StringIO"):
    register(_stream, "write", _write)
    register(_stream, "flush", show)
