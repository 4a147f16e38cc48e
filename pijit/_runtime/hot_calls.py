"""Gives a function that is called very often a shortcut, which is written in C."""

from collections.abc import Callable
from typing import Any

from pijit._runtime.deep_calls import redirect
from pijit._runtime.dispatch import Dispatcher
from pijit.executor.backends.c import loader
from pijit.tracer.deopt.resumption import Outcome
from pijit.tracer.state.guards import Entry

CALLS_BETWEEN_LOOKS = 256  # making a shortcut takes about as long as these do
MOST_ENTRIES = 4  # that the shortcut tries, before Python tries them all
LONGEST_ENTRY = 20_000  # characters, beyond which its frame is the least of its costs


class Shortcuts:
    """These are the shortcuts of one jitted function, which owns them."""

    def __init__(
        self, function: Any, in_python: Callable[..., Any], on_error: Callable[..., Any]
    ) -> None:
        self._function, self._in_python, self._on_error = function, in_python, on_error
        self._entries: list[Entry] = []
        self._made: list[object] = []  # another thread may still be inside an old one

    def renew(self, jitted: Any, dispatcher: Dispatcher) -> None:
        """Make `jitted` take a shortcut for its first entries, if those have changed."""
        entries, runtime = dispatcher.root.entries[:MOST_ENTRIES], loader.runtime()
        if entries == self._entries or not runtime or dispatcher.open_calls:
            return
        self._entries, first = entries, self._in_python
        for steps in reversed(self._translated(dispatcher)):
            self._made.append(first := runtime.shortcut(steps, first, self._on_error))
        redirect(jitted, first)

    def _translated(self, dispatcher: Dispatcher) -> list[tuple[bytes, object]]:
        """Return the steps of each entry, up to the first that is not plain."""
        from pijit.executor.backends.c.shortcuts import NotPlain, Steps  # few programs need it

        found: list[tuple[bytes, object]] = []
        for number, entry in enumerate(self._entries):
            if not 0 < len(source := getattr(entry, "source", "")) <= LONGEST_ENTRY:
                break
            if any(each is Outcome for each in entry.__globals__.values()):
                break  # its graph ends at a break, and the wrapper must go on with the call
            names = entry.__globals__ | {"function": self._function}
            steps = Steps(names, dispatcher.context.call_count)
            steps.require(dispatcher.referee, "is_watching", False)
            steps.require(dispatcher.timesheet, "is_due", False)
            steps.require(dispatcher.root.entries, number, entry)
            try:
                found.append(steps.translate(source))
            except NotPlain:
                break
        return found
