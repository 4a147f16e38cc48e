"""The examples in SciPy's docstrings give the same results under `jit`.

Each public name that pijit knows has its docstring run. Every call of a known function in it is
made twice, plainly and in a jitted function, and the results, warnings and errors are compared.
Names with a definition, a model or a replacement are found. Any other gets a line in `NAMED`.
"""

import ast
import copy
import doctest
import functools
import importlib
import inspect
import sys
import types
import warnings
from collections.abc import Hashable, Mapping
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_close
from seeds import in_the_long_run

import pijit
from pijit.autograd.stand_ins import REPLACED
from pijit.ops.numpy.registry import definition_of
from pijit.tracer.models import sparse
from pijit.tracer.models.registry import model_of

PACKAGES = """
    fft fftpack integrate interpolate linalg ndimage optimize signal sparse sparse.linalg spatial
    spatial.distance special stats
""".split()
QUICK = ["ndimage", "signal", "spatial.distance"]
NAMED = {
    "interpolate": "interpn pchip_interpolate",
    "ndimage": "generic_laplace generic_gradient_magnitude",
}
FROM_A_RANDOM_START = "eigsh("  # so that only the eigenvalues are the same in two calls
MUTABLE = (np.ndarray, list, dict, np.random.Generator, scipy.sparse.sparray, scipy.sparse.spmatrix)


@functools.cache
def named():
    modules = {package: importlib.import_module(f"scipy.{package}") for package in NAMED}
    return [getattr(modules[key], name) for key, names in NAMED.items() for name in names.split()]


def is_known(thing):
    if any(thing is each for each in named()):
        return True
    if not callable(thing) or not isinstance(thing, Hashable):
        return False
    if isinstance(thing, np.ufunc) and thing is getattr(np, thing.__name__, None):
        return False
    if not isinstance(thing, np.ufunc) and not is_scipys(thing):
        return False
    replaced = (getattr(sys.modules.get(module), name, None) for module, name in REPLACED)
    has_model = model_of(thing) or sparse.model_for(thing)
    return bool(definition_of(thing) or has_model or any(thing is x for x in replaced))


def is_scipys(thing):
    return str(getattr(thing, "__module__", None) or type(thing).__module__).startswith("scipy")


@functools.cache
def has_known_methods(kind):
    return any(is_known(method) for _, method in inspect.getmembers(kind, inspect.isfunction))


def is_compared(thing):
    """Say whether pijit knows this function or class, or something of the object it belongs to."""
    owner = getattr(thing, "__self__", thing)
    kind = owner if isinstance(owner, type) else type(owner)
    if is_known(thing) or (is_scipys(kind) and (is_known(kind) or has_known_methods(kind))):
        return True
    methods = (getattr(owner, name, None) for name in ("pdf", "pmf"))
    return is_scipys(kind) and any(map(is_known, methods))


def assert_alike(found, expected, depth=3):
    assert type(found) is type(expected), f"{type(found)} is not {type(expected)}"
    if scipy.sparse.issparse(expected):
        assert_alike(found.toarray(), expected.toarray())
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        assert (np.result_type(found), np.shape(found)) == (
            np.result_type(expected),
            np.shape(expected),
        )
        if np.result_type(expected).kind not in "fc":
            np.testing.assert_array_equal(found, expected)
        else:
            top = np.max(np.abs(expected), where=np.isfinite(expected), initial=1e-6)
            tolerance = np.finfo(np.result_type(expected)).eps ** 0.5
            assert_close(found, expected, tolerance, scale=lambda _: top)
    elif isinstance(expected, int | str | None):
        assert found == expected, f"{found!r} is not {expected!r}"
    elif isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, depth)
    elif isinstance(expected, Mapping):
        assert found.keys() == expected.keys()
        assert_alike([found[key] for key in expected], [*expected.values()], depth)
    elif depth and is_scipys(expected) and not inspect.isroutine(expected):
        names = [name for name in getattr(expected, "__dict__", ()) if not name.startswith("_")]
        for name in names:
            assert hasattr(found, name), f"{name} is missing"
            assert_alike(getattr(found, name), getattr(expected, name), depth - 1)


def outcome(function):
    """Return a call's result or its error, and the kinds of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function()
        except Exception as error:  # noqa: BLE001 - both ways must raise the same
            result = error
    return result, sorted({each.category.__name__ for each in caught})


class Calls(ast.NodeTransformer):
    """This sends each call of a dotted name, outside functions and classes, to `__compare__`."""

    def visit(self, node):
        is_scope = isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef)
        return node if is_scope else super().visit(node)

    def visit_Call(self, node):
        callee, text = ast.unparse(node.func), ast.unparse(node)
        inner = ast.unparse(self.generic_visit(node))
        if not all(part.isidentifier() for part in callee.split(".")):
            return node
        source = f"__compare__({callee}, {text!r}, lambda: {text}, lambda: {inner})"
        return ast.parse(source, mode="eval").body


class Docstring:
    def __init__(self, thing):
        self.is_whole, self.failures = {}, []  # by the text of each call
        self._names = {"np": np, "__compare__": self._compare, "__name__": "example"}
        for example in doctest.DocTestParser().get_examples(inspect.getdoc(thing) or ""):
            if not example.options.get(doctest.SKIP):  # one may fail, for lack of a package
                outcome(functools.partial(self._run, example.source))

    def _run(self, source):
        exec(ast.unparse(Calls().visit(ast.parse(source))), self._names)

    def _compare(self, callee, text, call, by_parts):
        if text in self.is_whole or not is_compared(callee):
            return by_parts()
        used = {name: self._names.get(name) for name in call.__code__.co_names}
        copies = copy.deepcopy({name: x for name, x in used.items() if isinstance(x, MUTABLE)})
        twin = types.FunctionType(call.__code__, self._names | copies, closure=call.__closure__)
        state = np.random.get_state()
        found, warned = outcome(jitted := pijit.jit(twin, backend="numpy", wait=True))
        self.is_whole[text] = pijit.stats(jitted).graphs and not pijit.stats(jitted).breaks
        np.random.set_state(state)
        expected, warns = outcome(call)
        try:
            assert type(found) is type(expected), f"{found!r} is not {expected!r}"
            assert warned == warns
            is_random = text.startswith(FROM_A_RANDOM_START)
            assert_alike(*(x[0] if is_random else x for x in (found, expected)))
            if "overwrite" not in text:  # which lets SciPy leave anything in an argument
                assert_alike(copies, {name: used[name] for name in copies})
        except AssertionError as error:
            self.failures.append(f"{text}: {error!s:.400}")
        if isinstance(expected, Exception):
            raise expected
        return expected


@pytest.fixture
def plots(monkeypatch, tmp_path):
    """Examples draw nothing, download nothing and are repeatable."""
    importlib.import_module("matplotlib").use("Agg")
    pyplot, seeded = importlib.import_module("matplotlib.pyplot"), np.random.default_rng
    for owner, name in [(pyplot, "show"), (pyplot.Figure, "tight_layout")]:
        monkeypatch.setattr(owner, name, mock.Mock())
    photo = seeded(0).integers(0, 256, (520, 540, 3), np.uint8)
    monkeypatch.setattr("scipy.datasets.ascent", photo[:64, :64, 0].copy)
    monkeypatch.setattr("scipy.datasets.face", lambda gray=False: photo[..., 0] if gray else photo)
    monkeypatch.setattr("scipy.datasets.electrocardiogram", lambda: photo[:9].ravel() / 256)
    monkeypatch.setattr(np.random, "default_rng", lambda seed=0: seeded(seed))
    monkeypatch.chdir(tmp_path)
    with np.printoptions(), np.errstate():
        yield pyplot


@pytest.mark.parametrize("package", [x if x in QUICK else in_the_long_run(x) for x in PACKAGES])
def test_the_examples_of_known_functions(package, plots):
    module, failures, calls = importlib.import_module(f"scipy.{package}"), [], {}
    for name in module.__all__:
        thing = vars(module).get(name)
        if is_compared(thing):
            np.random.seed(0)
            docstring = Docstring(thing)
            plots.close("all")
            failures += [f"{name}: {each}" for each in docstring.failures]
            calls |= docstring.is_whole
    if not any(is_compared(vars(module).get(name)) for name in module.__all__):
        pytest.skip("pijit knows no name of this package")
    assert calls
    print(len(calls), "calls, with breaks in", [text for text in calls if not calls[text]])
    assert not failures, "\n".join(failures)
