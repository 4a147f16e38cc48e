"""These models keep `warnings.warn` and the checks of `np.testing` inside a graph."""

import functools
import sys
import warnings
from types import CodeType
from typing import Any

import numpy as np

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
    return hosts.show(tracer, warn, (given["message"], category, *_place(tracer, level)), {})


def deprecate(tracer: Tracer, sample: str) -> None:
    """Emit a host call that runs the sample of a deprecated call, so that NumPy warns."""
    hosts.show(tracer, run_sample, (sample, *_place(tracer, 1)), {})


def run_sample(sample: str, file: str, line: int, scope: dict[str, Any]) -> None:
    """Run a sample as from this line of a function with these globals."""
    eval(_compiled(sample, file, line), scope, {"np": np, "scipy": sys.modules.get("scipy")})


@functools.lru_cache(maxsize=256)
def _compiled(sample: str, file: str, line: int) -> CodeType:
    return compile(sample, file, "eval").replace(co_firstlineno=line)


def _place(tracer: Tracer, level: int) -> tuple[str, int | None, Outside]:
    """Return the file, the line and the globals that a warning with this `stacklevel` is about."""
    frames = [x for x in tracer.frames if library_of(x.function.code.co_filename) != "pijit"]
    if level > len(frames) or (level > 1 and tracer.open_functions):
        raise Unsupported("call-form", "the warning's `stacklevel` lies beyond the traced code")
    frame = frames[-max(level, 1)]
    code, scope = frame.function.code, frame.function.globals
    name = tracer.reader.guards.namespace.name
    return code.co_filename, frame.line, Outside(scope, Source(name(scope), "", is_trusted=True))


def _check(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    is_sure = tracer.call_polyfill(getattr(polyfills_checks, target.__name__), *args, **kwargs)
    return tracer.call_polyfill(polyfills_checks.require, is_sure)


register(_warn, warnings.warn)
_CHECKS = " ".join(name for name in vars(polyfills_checks) if name.startswith("assert_"))
for _module in ("numpy.testing", "numpy.testing._private.utils"):
    register_names(_module, _CHECKS, _check)
