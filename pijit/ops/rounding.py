"""Exact mode, in which code on single floats rounds each step as CPython does.

No power becomes a product or a root, no running total is reordered, and no multiply-add is fused.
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
