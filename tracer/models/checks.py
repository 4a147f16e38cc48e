"""These models keep `warnings.warn` and the checks of `np.testing` inside a graph."""

import warnings
from typing import Any

from pijit._support.errors import Unsupported
from pijit._support.libraries import library_of
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import hosts, polyfills_checks
from pijit.tracer.models.registry import register, register_names
from pijit.tracer.state.values import Args, Kwargs, Outside, Source, Target, Thing


def warn(message: Any, category: Any, file: str, line: int, scope: dict[str, Any]) -> None:
    """Warn as from this line of a function with these globals, which filters and repeats go by."""
    module, seen = scope.get("__name__", "<string>"), scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category or UserWarning, file, line, module, seen)


def _warn(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    names = "message", "category", "stacklevel"
    given = dict(zip(names, args, strict=False)) | kwargs
    category, level = tracer.concrete((given.get("category"), given.get("stacklevel", 1)))
    is_warning = category is None or (isinstance(category, type) and issubclass(category, Warning))
    is_usual = len(given) == len(args) + len(kwargs) and given.keys() <= {*names}
    if not (is_usual and is_warning and "message" in given and type(level) is int):
        raise Unsupported("call-form", "this form of warn() is not captured")
    frames = [x for x in tracer.frames if library_of(x.function.code.co_filename) != "pijit"]
    if level > len(frames) or (level > 1 and tracer.open_functions):
        raise Unsupported("call-form", "the warning's `stacklevel` lies beyond the traced code")
    frame = frames[-max(level, 1)]
    code, scope = frame.function.code, frame.function.globals
    name = tracer.reader.guards.namespace.name
    place = code.co_filename, frame.line, Outside(scope, Source(name(scope), "", is_trusted=True))
    return hosts.show(tracer, warn, (given["message"], category, *place), {})


def _check(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    is_sure = tracer.call_polyfill(getattr(polyfills_checks, target.__name__), *args, **kwargs)
    return tracer.call_polyfill(polyfills_checks.require, is_sure)


register(_warn, warnings.warn)
_CHECKS = " ".join(name for name in vars(polyfills_checks) if name.startswith("assert_"))
for _module in ("numpy.testing", "numpy.testing._private.utils"):
    register_names(_module, _CHECKS, _check)
