"""Divides a kernel into the places that the profiler times, and finds each one's source lines.

A large nest, a library call and an outermost loop of the user's are each a place. Small statements
belong to the place around them, so the body of a scalar loop has no mark in it.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pijit.executor.nests.ir import Call, Loop, Product, Statement, Store, estimate, work


class Places:
    def __init__(self) -> None:
        self._work: list[Counter[int]] = [Counter()]  # by line
        self._current = 0

    @contextmanager
    def entered(self) -> Iterator[tuple[str, str]]:
        """Open a new timed section, and yield the C statements that enter it and that leave it."""
        outer, self._current = self._current, len(self._work)
        self._work.append(Counter())
        yield f"PJ_AT({self._current});", f"PJ_AT({outer});"
        self._current = outer

    def charge(self, statement: Statement, trips: int = 1) -> None:
        """Add a statement's estimated work to the current timed section, ignoring control flow."""
        if isinstance(statement, Loop):
            for inner in statement.body:
                self.charge(inner, trips * max(estimate(statement.extent), 1))
        elif isinstance(statement, Store | Product | Call) and statement.position:
            self._work[self._current][statement.position.line] += trips * max(
                estimate(work([statement])), 1
            )

    def table(self) -> str:
        """Return a C string of JSON with each timed section's lines and their estimated work."""
        pairs = [list(lines.items()) for lines in self._work]
        text = json.dumps(pairs, separators=(",", ":"))
        return f'const char pj_places[] = "{text}";'
