"""CPython as the judge of all that a call does."""

import contextlib
import copy
import io
import json
import random
import traceback

import numpy as np
from oracle import assert_same

import pijit


def opaque(value):
    """Its argument as a float, by a way that no trace can follow."""
    return json.loads(json.dumps(float(value)))


def vector(length=8):
    return np.linspace(0.1, 0.9, length)


def assert_alike(actual, expected, path="it"):
    """Down to the attributes of objects and the order of keys. Floats may differ by rounding."""
    assert type(actual).__name__ == type(expected).__name__, f"{path}: {actual!r}, {expected!r}"
    if isinstance(expected, np.ma.MaskedArray):
        assert_alike(actual.tolist(), expected.tolist(), path)
    elif isinstance(expected, float | np.ndarray):
        assert_same(actual, expected, ulps=10**6, scale=1)
    elif isinstance(expected, dict):
        assert_alike(list(actual.items()), list(expected.items()), path)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{path}: {actual!r} is not {expected!r}"
        for number, pair in enumerate(zip(actual, expected, strict=True)):
            assert_alike(*pair, f"{path}[{number}]")
    elif isinstance(expected, np.random.RandomState):
        assert_alike(actual.get_state(legacy=False), expected.get_state(legacy=False), path)
    elif hasattr(expected, "__dict__"):
        assert_alike(vars(actual), vars(expected), path)
    else:
        assert actual == expected, f"{path}: {actual!r} is not {expected!r}"


def observed(function, args, file):
    """The result, or else the error and its frames in `file`; the arguments; what was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            result = function(*args)
        except Exception as error:  # noqa: BLE001 - whatever it is, it is compared
            frames = traceback.extract_tb(error.__traceback__)
            result = repr(error), [(f.name, f.lineno) for f in frames if f.filename == file]
    return {"result": result, "arguments": args, "output": output.getvalue()}


def side_exits(jitted):
    """How often a check has handed a call to CPython."""
    reports = jitted._dispatcher.reports
    return sum(count for report, count in reports.items() if report.id == "side-exit")


def judged(function, *args, backend="numpy", calls=3):
    """Check that calls on one copy of the arguments go alike with `jit`, and give that function."""
    jitted, histories = pijit.jit(function, wait=True, backend=backend), []
    for version in (jitted, function):
        np.random.seed(0)
        random.seed(0)
        own, file = copy.deepcopy(args), function.__code__.co_filename
        history = [copy.deepcopy(observed(version, own, file)) for _ in range(calls)]
        histories.append([*history, np.random.rand(), random.random()])
    assert_alike(*histories)
    return jitted


def as_plain(function, *args, backend="numpy", calls=3, is_captured=True):
    """Check calls as `judged` does, and give the stats.

    Unless it `is_captured`, the tracer must have refused all of the function, and said why.
    """
    stats = pijit.stats(jitted := judged(function, *args, backend=backend, calls=calls))
    assert stats.graphs if is_captured else stats.breaks and not stats.graphs, pijit.explain(jitted)
    return stats


def assert_whole(function, *args, backend="numpy"):
    stats = as_plain(function, *args, backend=backend)
    assert not stats.breaks, stats
    assert stats.native_calls == stats.calls * (backend != "numpy"), stats
    return stats
