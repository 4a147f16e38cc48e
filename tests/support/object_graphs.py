"""Plain CPython as the judge of whole graphs of objects: classes, values, order and sharing."""

import collections
import copy
import math

import numpy as np

import pijit

_VALUES = (bool, int, float, complex, str, type(None), np.generic)


def assert_alike(actual, expected):
    """The same classes and values, and an object has two names in one just if it has in both."""
    pending, twins, seen = [(actual, expected, "it")], {}, {}
    while pending:
        got, wanted, path = pending.pop()
        assert type(got) is type(wanted), f"{path} is a {type(got)}, not a {type(wanted)}"
        if isinstance(wanted, _VALUES) or callable(wanted):
            assert _is_close(got, wanted), f"{path} is {got!r}, not {wanted!r}"
            continue
        if not isinstance(wanted, tuple):
            is_new = id(wanted) not in twins
            assert twins.setdefault(id(wanted), (got, wanted))[0] is got, f"{path} is a copy"
            assert seen.setdefault(id(got), wanted) is wanted, f"{path} is shared"
            if not is_new:
                continue
        if isinstance(wanted, np.ndarray):
            np.testing.assert_allclose(got, wanted, rtol=1e-12, strict=True, err_msg=path)
            continue
        parts = _parts(got), _parts(wanted)
        assert len(parts[0]) == len(parts[1]), f"{path} is {got!r}, not {wanted!r}"
        pending += [(a, b, f"{path}[{n}]") for n, (a, b) in enumerate(zip(*parts, strict=True))]


def _is_close(got, wanted):
    if isinstance(wanted, float | np.floating):
        return math.isclose(got, wanted, rel_tol=1e-12) or (got != got and wanted != wanted)
    return got == wanted


def _parts(thing):
    if isinstance(thing, dict):
        return [*thing.items(), getattr(thing, "default_factory", None)]
    if isinstance(thing, list | tuple | set | frozenset | collections.deque):
        return [*thing, getattr(thing, "maxlen", None)]
    state = object.__getstate__(thing)
    tables = state if isinstance(state, tuple) else (state,)
    return [item for table in tables for item in (table or {}).items()]


def outcome(function, args):
    """What a call on a copy of the arguments gives or raises, and those arguments afterwards."""
    args = copy.deepcopy(args)
    try:
        return function(*args), args
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as e:
        return (type(e).__name__, str(e)), args


def assert_captured(function, *args, backend="numpy"):
    """One graph does all that the plain function does, natively unless the back end is NumPy."""
    jitted = pijit.jit(function, wait=True, fullgraph=True, backend=backend)
    assert_alike(outcome(jitted, args), outcome(function, args))
    stats = pijit.stats(jitted)
    assert stats.graphs == 1 and stats.native_calls == (backend != "numpy"), stats
    assert "side-exit" not in (said := pijit.explain(jitted)), said
    return jitted
