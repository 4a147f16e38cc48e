"""Exact mode, in which functions of single floats round as CPython's do.

No power becomes a product or a root, and `exp` and the like are the C library's. The four
operations and `sqrt` round as in CPython in any mode.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_IS_EXACT = ContextVar("pijit exact rounding", default=False)

is_exact = _IS_EXACT.get


@contextlib.contextmanager
def exact(is_wanted: bool = True) -> Iterator[None]:
    token = _IS_EXACT.set(is_wanted)
    try:
        yield
    finally:
        _IS_EXACT.reset(token)
