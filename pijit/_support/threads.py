"""This module keeps pijit's modes out of new threads, on a Python whose threads inherit a context.

Free-threaded Python starts a thread in a copy of its starter's context. The thread never leaves
the blocks that were open then, so a pool that began under `no_grad` would stay there for good.
"""

import contextvars
import sys
import threading
import types

PREFIX = "pijit "  # of the name of each of pijit's context variables


def keep_modes_from_new_threads() -> None:
    """Make a new thread inherit all context variables but pijit's, unless it is given a context."""
    if getattr(sys.flags, "thread_inherit_context", False):
        # Python has no hook for this. A wrapper of `Thread.start` would show in tracebacks, and
        # would hide from the recorder that the call is one of `threading`'s.
        vars(threading)["_contextvars"] = types.SimpleNamespace(
            **vars(contextvars) | {"copy_context": _copy_without_modes}
        )


def _copy_without_modes() -> contextvars.Context:
    context = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if not variable.name.startswith(PREFIX):
            context.run(variable.set, value)
    return context
