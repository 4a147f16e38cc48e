"""Plain NumPy as the judge of dates, structured arrays and packed sequences, bit for bit."""

import array
import copy
import warnings

import numpy as np
from behaviour import observed, opaque

import pijit


def described(thing):
    """Return plain data that differ if the class, the dtype, the shape or any element does."""
    if isinstance(thing, dict):
        return described([*thing.items()])
    if isinstance(thing, list | tuple):
        return type(thing), [described(item) for item in thing]
    if isinstance(thing, memoryview):
        return thing.format, thing.tolist()
    if not isinstance(thing, np.ndarray | np.generic):
        return type(thing), repr(thing)
    data = np.asarray(thing)
    if data.dtype.names:
        contents = [described(data[name]) for name in data.dtype.names]
    else:
        contents = repr((data.astype(np.int64) if data.dtype.kind in "Mm" else data).tolist())
    return type(thing), repr(data.dtype), data.shape, contents


def exactly(function, *args, backend="numpy", is_whole=True, make=None, calls=2):
    """Check the results, errors, warnings and arguments of some calls, and return the stats."""
    jitted, histories = pijit.jit(function, wait=True, backend=backend), []
    for version in (jitted, function):
        own, file = make() if make else copy.deepcopy(args), function.__code__.co_filename
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            history = [described(observed(version, own, file)) for _ in range(calls)]
        histories.append((history, {str(each.message) for each in caught}))
    assert histories[0] == histories[1], f"{histories[0]}\nis not\n{histories[1]}"
    stats = pijit.stats(jitted)
    assert not is_whole or (stats.graphs and not stats.breaks), pijit.explain(jitted)
    if is_whole and backend != "numpy":
        assert stats.native_calls == stats.calls, pijit.explain(jitted)
    return stats


def cases(text):
    """Return the lines of a table. One that is indented continues the one before it."""
    return text.replace("\n    ", " ").strip().splitlines()


def check_case(body, given, names=None, **options):
    """Check statements that are separated by `;;`, of which the last gives the result.

    Its parameters are those names that it uses of the dict which `given` makes.
    """
    used = compile(body.replace(";;", ";"), "<case>", "exec").co_names
    parameters, (*steps, result) = [x for x in given() if x in used], body.split(";;")
    lines = [f"def f({', '.join(parameters)}):", *(f" {x.strip()}" for x in steps)]
    scope = {"np": np, "array": array.array, "opaque": opaque, **(names or {})}
    exec(compile("\n".join([*lines, f" return {result}"]), "<case>", "exec"), scope)
    exactly(scope["f"], make=lambda: [*map(given().get, parameters)], **options)
