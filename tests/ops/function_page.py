"""Writes docs/functions.md from what each definition emits for the tables' expressions."""

import collections
import functools
import importlib
import pkgutil
import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from distributions import COMMON, is_discrete, methods_of
from expressions import TABLES, UFUNCS, function_of, inputs
from sparse_page import sparse_sections

import pijit
from pijit._support.trees import leaves
from pijit.bprop.reverse import backpropagate
from pijit.ir.analysis import all_nodes
from pijit.ir.builder import Builder, current
from pijit.ir.graph import Graph, Value
from pijit.ops.numpy import registry
from pijit.ops.primitives.library import no_derivative
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.ufunc_calls import SLOPES, ufunc_call

PAGE = Path(__file__).parents[2] / "docs/functions.md"
RUNS = ("native", "C routine", "host call")
# These are traced through SciPy's own Python, so they have no definition to observe. Each has a use
# of it, and its gradient as tests/gradients/test_interpolate.py finds it.
INTERPOLANTS = {
    "Akima1DInterpolator": ("(x, y)(y)", "yes"),
    "BSpline": ("(x, y, 1)(y)", "yes"),
    "CubicHermiteSpline": ("(x, y, y)(y)", "yes"),
    "CubicSpline": ("(x, y)(y)", "yes"),
    "PPoly": ("(y[None, 1:], x)(y)", "yes"),
    "PchipInterpolator": ("(x, y)(y)", "yes"),
    "RectBivariateSpline": ("(x, x, np.outer(y, y)).ev(y, y)", "partly"),
    "RegularGridInterpolator": ("((x,), y)(y)", "yes"),
    "interp1d": ("(x, y)(y)", "yes"),
    "interpn": ("((x,), y, y)", "yes"),
    "make_interp_spline": ("(x, y)(y)", "yes"),
    "pchip_interpolate": ("(x, y, y)", "yes"),
}
# These have none either. Their own tests in tests/gradients find their gradients.
SOLVERS = {
    **dict.fromkeys("bisect brenth brentq ridder toms748".split(), ("(np.sin, -1, y[0])", "yes")),
    **dict.fromkeys(("fixed_point", "newton"), ("(np.cos, y[0])", "yes")),
    **dict.fromkeys(("fsolve", "least_squares", "root"), ("(np.sin, y)", "partly")),
    "curve_fit": ("(lambda x, a: np.sin(a * x), x, y)", "partly"),
    "minimize": ("(lambda x: x @ x, y)", "partly"),
    "minimize_scalar": ("(np.cos)", "partly"),
    "root_scalar": ("(np.sin, x0=y[0])", "yes"),
}
INTEGRALS = {
    **dict.fromkeys("cumulative_trapezoid romb simpson trapezoid".split(), ("(y)", "yes")),
    "cumulative_simpson": ("(y)", "partly"),
    "fixed_quad": ("(np.sin, 0, y[0])", "yes"),
    "dblquad": ("(np.hypot, 0, y[0], 1, 2)", "partly"),
    "nquad": ("(np.hypot, [(0, y[0]), (1, 2)])", "partly"),
    "quad_vec": ("(lambda t: y * t, 0, 1)", "partly"),
    "tplquad": ("(lambda u, v, w: u * v * w, 0, y[0], 1, 2, 1, 2)", "partly"),
    "odeint": ("(lambda y, t: -y, y, x)", "partly"),
    "quad": ("(np.sin, 0, y[0])", "partly"),
    "solve_ivp": ("(lambda t, y: -y, (0, 1), y)", "partly"),
}
# These are followed or restated. tests/gradients/test_array_likes.py finds their gradients.
OF_NUMPY = {
    **dict.fromkeys(("asmatrix", "matrix"), ("(y).A", "yes")),
    "poly1d": ("(y)(x)", "partly"),
    "polyfit": ("(x, y, 2)", "yes"),
}
BASES = dict.fromkeys(
    "Chebyshev Hermite HermiteE Laguerre Legendre Polynomial".split(), ("(y)(x)", "partly")
)
MASKED = {
    "array": ("(y, mask=x > 2).sum()", "yes"),
    "masked_invalid": ("(y).sum()", "yes"),
    "masked_where": ("(x > 2, y).sum()", "yes"),
}
TRACED = {
    "numpy": OF_NUMPY,
    "numpy.ma": MASKED,
    "numpy.polynomial": BASES,
    "scipy.integrate": INTEGRALS,
    "scipy.interpolate": INTERPOLANTS,
    "scipy.optimize": SOLVERS,
}
MODULES = [
    *("numpy", "numpy.ndarray", "numpy.linalg", "numpy.fft"),
    *sorted({*registry.LAZY_MODULES, *TRACED, "scipy.spatial.distance"} - {"numpy"}),
    *("scipy.linalg.blas", "scipy.linalg.lapack"),
    *("math", "cmath", "operator", "builtins"),
]
INTRODUCTION = """\
# Supported functions

These functions are captured in graphs. `make function-page` writes this page from their
definitions.

| runs as | meaning |
| --- | --- |
| native | Machine code, fused with its neighbours. |
| C routine | Machine code for small operands; otherwise a host call. |
| host call | The graph calls NumPy or SciPy through Python. It is not a graph break. |

Where a row has several of these, the arguments and options decide.

| gradient | meaning |
| --- | --- |
| yes | In its float arguments. |
| partly | Some arguments, forms or data have none, and raise `GradientError` if it is needed: \
a Bessel function's order, the number of trials, or the arbitrary phases of eigenvectors. |
| no | Raises `GradientError` if it is needed. |
| zero | The result is discrete, or does not vary smoothly with a float argument. |

Operators are listed under `operator`. The `outer` method of a binary ufunc is like the ufunc. An
elementwise ufunc that is not listed is a host call. [Data](data.md) lists the operations on pandas'
Series and DataFrames, and on matrices, masked arrays and polynomials.
"""


def _observed(target, found, emitted, function, *args, **kwargs):
    """Call a definition, and add to `found` how its nodes run and what their gradients are."""
    start, result = len(emitted), function(*args, **kwargs)
    nodes = list(dict.fromkeys(n for graph, n in emitted[start:] if graph is current().graph))
    calls = [node for node in all_nodes(nodes) if node.primitive.is_call]
    found.add(_runs_as(node.primitive for node in calls))
    slopes = [SLOPES.get(node.attributes["name"]) for node in calls if node.primitive is ufunc_call]
    if isinstance(target, np.ufunc) and any(each and None in each for each in slopes):
        found.add("no")
    if calls or "yes" not in found:  # only a library call can lack a rule
        with current().inside(trial := Graph("trial")):
            seeds = [(x, filled(1, x.dtype, x.shape)) for x in _floats(result)]
            gradients = backpropagate(nodes, seeds, _floats((args, kwargs)))
        if any(node.primitive is no_derivative for node in all_nodes(trial.nodes)):
            found.add("no")
        if any(each is not None for each in gradients) and None not in slopes:
            found.add("yes")
    return result


def _runs_as(primitives):
    return RUNS[max((1 if each.routine else 2 for each in primitives if each.is_call), default=0)]


def _floats(tree):
    return list(dict.fromkeys(x for x in leaves(tree) if type(x) is Value and x.type.is_inexact))


def _expressions():
    yield from TABLES.values()
    yield ["np.imag(A + 1j * B)"]
    operands = ("Q" if any(loop.startswith("d") for loop in f.types) else "U4" for f in UFUNCS)
    yield [f"np.{f.__name__}({f'{x}, ' * f.nin})" for f, x in zip(UFUNCS, operands, strict=True)]


def survey(tables=None):
    """For each callable, the cells that say how it runs and whether it has a gradient."""
    found, emitted, values = collections.defaultdict(set), [], inputs()
    look_up, emit = registry.definition_of, Builder.emit

    def noting(builder, *arguments):  # it also sees a node that an earlier call has made
        emitted.append((builder.graph, emit(builder, *arguments)))
        return emitted[-1][1]

    @functools.cache
    def definition_of(target):
        definition = look_up(target)
        return definition and definition._replace(
            function=functools.wraps(definition.function)(
                functools.partial(_observed, target, found[target], emitted, definition.function)
            )
        )

    with (
        mock.patch.object(registry, "definition_of", definition_of),
        mock.patch.object(Builder, "emit", noting),
        warnings.catch_warnings(action="ignore"),
    ):
        for expressions in tables or _expressions():
            function, args = function_of(expressions, values)
            pijit.jit(function, fullgraph=True, backend="numpy")(*args)
            emitted.clear()
    gradients = {(): "zero", ("yes",): "yes", ("no",): "no", ("yes", "no"): "partly"}
    return {
        target: (
            " or ".join(each for each in RUNS if each in seen),
            gradients[tuple(each for each in ("yes", "no") if each in seen)],
        )
        for target, seen in found.items()
        if seen and not _is_outer(target)
    }


def _uses_of(family):
    shapes = [f"{each} * s" if type(each) is float else str(each) for each in COMMON[family]]
    arguments = ", ".join(["v", *shapes, *([] if is_discrete(family) else ["p", "s"])])
    return (f"stats.{family}.{method}({arguments})" for method in methods_of(family))


def slow_survey():
    """Like `survey`, for the distributions and for `TRACED`, which take seconds to trace."""
    cells = survey([[*_uses_of(name)] for name in COMMON])
    cells = {x: row for x, row in cells.items() if is_slow(x)}
    for target, (use, gradient) in _traced().items():
        function = eval(f"lambda x, y: target{use}", {"np": np, "target": target})
        with mock.patch.object(Builder, "emit", autospec=True, side_effect=Builder.emit) as emit:
            pijit.jit(function, fullgraph=True, backend="numpy")(np.arange(5.0), np.ones(5))
        cells[target] = _runs_as([each.args[1] for each in emit.call_args_list]), gradient
    return cells


@functools.cache
def _traced():
    return {_named(module, x): row for module in TRACED for x, row in TRACED[module].items()}


def is_slow(target):
    owner = getattr(target, "__self__", None)
    return getattr(owner, "name", None) in COMMON or target in _traced()


def _is_outer(target):
    return isinstance(getattr(target, "__self__", None), np.ufunc) and target.__name__ == "outer"


def _named(module, name):
    """None if this version of the library has nothing of that name."""
    thing = pkgutil.resolve_name(module)
    for part in name.removesuffix("[]").split("."):
        thing = getattr(thing, part, None)
    return getattr(type(thing), "__getitem__", None) if name.endswith("[]") else thing


def _candidates(module, targets):
    methods = {each.__name__ for each in targets if getattr(each, "__self__", None) is not None}
    for name in sorted(vars(pkgutil.resolve_name(module))):
        if not name.startswith("_"):
            yield name
            thing = _named(module, name)
            if not isinstance(thing, type | type(importlib)):
                yield f"{name}[]"
                yield from (f"{name}.{each}" for each in sorted(methods) if hasattr(thing, each))


def written(cells):
    lines, unnamed = [INTRODUCTION], set(cells)
    for module in MODULES:
        rows, left = collections.defaultdict(list), set(unnamed)  # re-exports vary by version
        for name in _candidates(module, cells):
            target = _named(module, name)
            if isinstance(target, collections.abc.Hashable) and target in left:
                rows[cells[target]].append(f"`{name}`")
                unnamed.discard(target)
        lines += [sparse_sections()] if module == "math" else []
        lines += [f"## {module}\n", "| names | runs as | gradient |", "| --- | --- | --- |"]
        for row in sorted(rows, reverse=True):
            lines.append(f"| {' '.join(rows[row])} | {' | '.join(row)} |")
        lines.append("")
    assert not unnamed, f"add the modules of {unnamed}"
    return "\n".join(lines)


def parsed(text):
    """Like `survey`, for the names that the installed libraries have."""
    cells = {}
    for section in text.split("\n## ")[1:]:
        if section.startswith("scipy.sparse"):
            continue
        for names, *row in re.findall(r"^\| (`.*`) \| (.*) \| (.*) \|$", section, re.M):
            for name in re.findall("`(.*?)`", names):
                if (target := _named(section.split()[0], name)) is not None:
                    cells[target] = tuple(row)
    return cells


if __name__ == "__main__":
    PAGE.write_text(written(slow_survey() | survey()))
