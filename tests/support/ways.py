"""The ways in which a transform can run: captured whole on each back end, or across a break."""

import functools
from typing import NamedTuple

import pytest

import pijit


class Way(NamedTuple):
    backend: str
    is_broken: bool

    def function(self, f):
        """With a break before it and one after it, if this way has breaks."""

        @functools.wraps(f)
        def broken(*args, **kwargs):
            id(f)
            result = f(*args, **kwargs)
            id(f)
            return result

        return broken if self.is_broken else f

    def made(self, transform, f, *args, **options):
        """`transform(f)`. Each call checks that it ran in this way."""
        is_whole = not self.is_broken
        transformed = transform(
            f, *args, backend=self.backend, wait=True, fullgraph=is_whole, **options
        )

        def call(*args, **kwargs):
            before = pijit.stats(transformed).native_calls
            result = transformed(*args, **kwargs)
            stats = pijit.stats(transformed)
            assert bool(stats.breaks) == self.is_broken, stats
            assert stats.native_calls - before == (self.backend == "c"), stats
            return result

        return call

    def of(self, transform, f, *args, **options):
        return self.made(transform, self.function(f), *args, **options)


WHOLE, NATIVE, BROKEN = Way("numpy", False), Way("c", False), Way("numpy", True)
quick_ways = pytest.mark.parametrize("way", [WHOLE, BROKEN], ids=["whole", "broken"])
all_ways = pytest.mark.parametrize("way", [WHOLE, NATIVE, BROKEN], ids=["whole", "c", "broken"])
