"""A gradient that cannot be followed stays an error, whoever catches or wraps it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pijit._errors import GradientError
from pijit.autograd.modes import setting

_REFUSED: ContextVar[list[str] | None] = ContextVar("pijit refused", default=None)


def refusal(message: str) -> GradientError:
    """The error to raise where an array would have worked but a Tensor does not."""
    if (refused := _REFUSED.get()) is not None:
        refused.append(message)
    return GradientError(message)


@contextmanager
def surfacing_refusals() -> Iterator[None]:
    """NumPy turns some into a ValueError, and a handler would take a path that arrays do not."""
    refused: list[str] = []
    try:
        with setting(_REFUSED, refused):
            yield
    except Exception as error:
        if refused and not isinstance(error, GradientError):
            raise refusal(refused[0]) from error
        if refused:
            refusal(refused[0])  # an enclosing call must not swallow it either
        raise
    if refused:
        raise refusal(refused[0])
