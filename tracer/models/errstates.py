"""These are the models of `np.errstate`, also as a decorator, `np.seterr` and `np.geterr`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported
from pijit._support.float_modes import CATEGORIES
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.registry import handles
from pijit.tracer.state.errstates import PLAIN_MODES, Errstate, ErrstateExit, exit_of
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Function, Kwargs, Thing

_NAMES = ("all", *CATEGORIES)
_UNSPECIFIED = type(np.errstate()._call)  # type: ignore[attr-defined]
DECORATED = np.errstate()(lambda: None).__code__  # that of each function that is decorated


def _modes(tracer: Tracer, options: Kwargs) -> dict[str, str]:
    given = {name: mode for name, mode in tracer.concrete(options).items() if mode is not None}
    if not all(name in _NAMES and mode in PLAIN_MODES for name, mode in given.items()):
        raise Unsupported("call-form", f"only the modes {', '.join(PLAIN_MODES)} are captured")
    every = dict.fromkeys(CATEGORIES, given.pop("all")) if "all" in given else {}
    return every | given


@handles(np.errstate)
def errstate(tracer: Tracer, **options: Thing) -> Errstate:
    return Errstate(tuple(sorted(_modes(tracer, options).items())), tracer.builder.graph)


def enter(tracer: Tracer, state: Errstate) -> ErrstateExit:
    if state.home is not tracer.builder.graph:
        raise Unsupported("statement", "an np.errstate may be entered twice")
    tracer.transaction.replace(vars(state), "home", None)
    tracer.errstates.are_used = True
    return exit_of(state.modes)


def _under(
    options: dict[str, Any], function: Callable[..., object], args: Any, kwargs: Any
) -> object:
    with np.errstate(**options):
        return function(*args, **kwargs)


def call_decorated(tracer: Tracer, wrapper: Function, args: Args, kwargs: Kwargs) -> Thing:
    cells = dict(zip(DECORATED.co_freevars, wrapper.closure, strict=True))
    state, function = (tracer.reader.force(cells[name].content) for name in ("self", "func"))
    options = {name: tracer.call(getattr, (state, f"_{name}")) for name in (*_NAMES, "call")}
    if class_of(options.pop("call")) is not _UNSPECIFIED:
        raise Unsupported("call-form", "np.errstate is given a function to call")
    return tracer.call_polyfill(_under, options, function, tuple(args), dict(kwargs))


@handles(np.geterr)
def geterr(tracer: Tracer) -> Thing:
    return tracer.memory.note(tracer.errstates.settings() | dict(tracer.float_modes()))


@handles(np.seterr)
def seterr(tracer: Tracer, *args: Thing, **options: Thing) -> Thing:
    if len(args) > len(_NAMES) or options.keys() & _NAMES[: len(args)]:
        raise Unsupported("call-form", "np.seterr() is given too many arguments")
    if any(isinstance(each, ErrstateExit) for frame in tracer.frames for each in frame.stack):
        raise Unsupported("statement", "np.seterr() is called under an np.errstate")
    before, errstates = geterr(tracer), tracer.errstates
    for category, mode in _modes(tracer, dict(zip(_NAMES, args, strict=False)) | options).items():
        tracer.memory.assign(None, errstates.settings(), category, mode)
    errstates.are_set = True
    return before
