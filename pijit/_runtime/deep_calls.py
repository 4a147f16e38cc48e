"""In a deep recursion, a jitted function must take no more stack than the plain one.

A call through the wrapper takes several Python frames and some of C's stack. So from a small depth
on, the function runs as a variant that calls itself, and the user's other functions, directly.
"""

import contextlib
import functools
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any, TypeVar

from pijit._runtime.dispatch import Dispatcher
from pijit._runtime.session import unwrapped
from pijit._support.codegen import function_like
from pijit._support.libraries import is_followed
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import Hooks, encode
from pijit.tracer.bytecode.memo import per_code
from pijit.tracer.state.callers import Wrapper

T = TypeVar("T")
_PARTIAL: Any = functools.partial  # which a jitted function is; its state says what it calls
MOST_OWN_FRAMES = 30  # between the levels of a recursion, all together


def is_deep(dispatcher: Dispatcher) -> bool:
    """Return whether a recursion is now so deep that it must bypass the jitted wrapper."""
    own, is_recursive, home = 0, False, dispatcher.home
    if home is None or not _runs_plain(dispatcher):
        return False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        own += frame.f_globals.get("__package__") in ("pijit", __package__)
        code = frame.f_code
        is_recursive |= (code.co_filename, code.co_name) == (home.file, home.function)
        if is_recursive and own >= MOST_OWN_FRAMES:
            return True
    return False


def _runs_plain(dispatcher: Dispatcher) -> bool:
    """Return whether a function may bypass its wrapper, which it cannot with gradients."""
    return cpython.IS_SUPPORTED and not (dispatcher.records or dispatcher.options.is_transform)


def direct(target: Any, library: str | None = None) -> Any:
    """Return a version of `target` whose recursive calls bypass the jitted wrappers."""
    inner, rewrap = unwrapped(target)
    if type(inner) is types.FunctionType and is_followed(inner.__code__.co_filename, library):
        return rewrap(function_like(inner, _calling_directly(inner.__code__)))
    if issubclass(type(inner), Wrapper) and hasattr(inner, "_dispatcher"):
        dispatcher: Dispatcher = inner._dispatcher
        if dispatcher.open_calls and _runs_plain(dispatcher):
            return rewrap(direct(inner.plain, dispatcher.options.library))
    return target


@contextlib.contextmanager
def bypassed(jitted: Any, plain: T) -> Iterator[T]:
    """Make `jitted` call `plain` directly within the block, even from C, as in `lru_cache`.

    Other threads' calls run plain too meanwhile.
    """
    usual = redirect(jitted, plain)
    try:
        yield plain
    finally:
        if getattr(usual, "__module__", None) == "pijit._wrapper":  # else another thread came first
            redirect(jitted, usual)


def redirect(jitted: Any, target: Any) -> Any:
    """Make `jitted` call `target` from now on, and return what it has called so far."""
    *_, (earlier, *rest) = _PARTIAL.__reduce__(jitted)
    _PARTIAL.__setstate__(jitted, (target, *rest))
    return earlier


@per_code
def _calling_directly(code: types.CodeType) -> types.CodeType:
    return encode(code, None, (), Hooks(direct, None))
