"""This restates `statistics.mean`, which sums in fractions, for the tracer to inline."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pijit.tracer.models.polyfills_numpy import decline
from pijit.tracer.models.registry import register_names

_QUOTIENTS = 3  # the second corrects the first one's rounding, and the third breaks a tie


def mean(data: Iterable[Any]) -> object:
    """Divide the exact sum, as a sum of quotients of what the earlier ones have left of it."""
    terms = [_exact_in_a_float(number) for number in data]
    total, count = sum(terms), len(terms)
    if not count:
        raise ValueError
    if isinstance(total, int):
        return total // count if total % count == 0 else _exact_in_a_float(total) / count
    quotients: list[float] = []
    while len(quotients) < _QUOTIENTS:
        quotients.append(math.fsum(terms) / count)
        for _ in range(count):
            terms.append(-quotients[-1])
    return type(total)(math.fsum(quotients))


def _exact_in_a_float(number: Any) -> Any:
    if type(number) not in (bool, int, float, np.float64):
        decline("mean() is given something other than ints and floats")
    if isinstance(number, int) and abs(number) > 2**53:
        raise OverflowError
    return number


register_names(
    "statistics", "mean", lambda tracer, _, args, named: tracer.call_polyfill(mean, *args, **named)
)
