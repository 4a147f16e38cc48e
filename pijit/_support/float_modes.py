"""These functions tell what NumPy would now do about each category of floating-point error."""

import warnings

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

CATEGORIES = ("divide", "over", "under", "invalid")  # as `np.geterr` names the status flags

# The categories and modes that `np.errstate` or `np.seterr` has set within a traced call.
Modes = tuple[tuple[str, str], ...]

_errstate = _multiarray_umath._extobj_contextvar.get  # `np.geterr` costs as much as a small call
# From Python 3.14 the filters may belong to the context, and `warnings.filters` then lacks them.
warning_filters = getattr(warnings, "_get_filters", lambda: warnings.filters)
_latest: tuple[object, list[object], frozenset[str]] = None, [], frozenset()


def raising() -> frozenset[str]:
    """Return the float errors, like "over", that `np.errstate` or a warning filter makes raise."""
    global _latest
    state, filters, found = _latest
    if state is not _errstate() or filters != warning_filters():
        quiet = ("ignore",) if warnings_may_raise() else ("ignore", "warn")
        found = frozenset(name for name, mode in np.geterr().items() if mode not in quiet)
        _latest = _errstate(), list(warning_filters()), found
    return found


def raising_under(modes: Modes) -> frozenset[str]:
    """Return the categories that may raise where these modes override the present ones."""
    loud = ("raise", "warn") if modes and warnings_may_raise() else ("raise",)
    return raising().difference(dict(modes)) | {name for name, mode in modes if mode in loud}


def mode_of(category: str, modes: Modes) -> str:
    return str((dict(np.geterr()) | dict(modes))[category])


def warnings_may_raise() -> bool:
    for action, message, category, module, line in warning_filters():
        is_for_all = not (message or module or line)
        if issubclass(RuntimeWarning, category) and (action == "error" or is_for_all):
            return bool(action == "error")
    return False
