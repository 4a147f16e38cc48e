"""Every NumPy function that has a definition, against NumPy itself.

The expressions are in `function_tables`.
"""

import cmath
import importlib
import itertools
import math
import operator
import os
import re

import numpy as np
import pytest
from function_tables import TOPICS
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly

import pijit
from pijit.ops import elementwise
from pijit.ops.functions import registry

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_backends = pytest.mark.parametrize("backend", BACKENDS)


def inputs(rows=3, columns=4):
    random = np.random.default_rng(rows)

    def floats(*shape):
        return random.uniform(0.1, 0.9, shape)

    def integers(dtype, high=9):
        return random.integers(0, high, (rows, columns)).astype(dtype)

    values = {
        "A": floats(rows, columns),
        "B": floats(rows, columns),
        "F": np.asfortranarray(floats(rows, columns)),
        "S": floats(2 * rows, 3 * columns)[::-2, 1::3],
        "T": floats(2, rows, columns),
        "Q": floats(columns, columns),
        "G": floats(20 * rows + 7, 20 * columns + 3),
        "H": floats(20 * columns + 3, 45),
        "E": floats(0, columns),
        "v": floats(columns),
        "u": floats(rows),
        "z": np.array(0.7),
        "s": np.float64(0.6),
        "p": 0.3,
        "A4": floats(rows, columns).astype(np.float32),
        "s4": np.float32(0.4),
        "I": integers(np.int64) - 3,
        "I1": integers(np.int8, 127),
        "U1": integers(np.uint8, 256),
        "U4": integers(np.uint32, 3),
        "M": integers(int, 2) > 0,
        "m": np.arange(rows) != 1,
        "j": random.integers(-3, 3, rows + 2),
        "k": np.int32(2),
        "n": rows - 1,
    }
    for topic in TOPICS:
        values |= getattr(topic, "more_inputs", lambda values: {})(values)
    return values


def lines(text):
    return [expression.strip() for expression in re.split("[;\n]", text) if expression.strip()]


DIFFERENTIABLE = {name: text for each in TOPICS for name, text in each.DIFFERENTIABLE.items()}
DISCRETE = {name: text for each in TOPICS for name, text in each.DISCRETE.items()}
BAD_INPUT = [expression for each in TOPICS for expression in lines(each.BAD_INPUT)]
ULPS = {name: ulps for each in TOPICS for name, ulps in getattr(each, "ULPS", {}).items()}
TABLES = {name: lines(text) for name, text in (DIFFERENTIABLE | DISCRETE).items()}
UFUNCS = [*elementwise.UFUNCS, np.deg2rad, np.radians, np.rad2deg, np.degrees, np.matmul]
TABLES["complex"] = [
    *("np.angle(A + 1j * B)", "complex(p, s)", "np.complex64(p)", "np.complex128(s)"),
    *(f"cmath.{name}(p + 2j)" for name in "cos cosh exp log sin sinh sqrt tan tanh".split()),
]
TABLES["outer"] = [
    f"np.{f.__name__}.outer(U4[0], j + 3)" for f in UFUNCS if f.outer in registry.DEFINITIONS
]


def function_of(expressions, values):
    """A function that returns all the expressions, and its arguments, float64 ones first."""
    words = set(re.findall(r"(?<![.\w])\w+", " ".join(expressions)))
    names = sorted(words & set(values), key=lambda name: (not is_double(values[name]), name))
    source = f"lambda {', '.join(names)}: ({', '.join(expressions)},)"
    scope = {"np": np, "math": math, "cmath": cmath, "operator": operator}
    scope |= {name: x for each in TOPICS for name, x in getattr(each, "SCOPE", {}).items()}
    return eval(source, scope), [values[name] for name in names]


def is_double(value):
    return np.result_type(value) == np.float64


def check_together(check, expressions):
    """One compile serves a whole table. Only after a failure is each line tried alone."""
    try:
        check(expressions)
    except Exception as error:
        failures = []
        for expression in expressions:
            try:
                check([expression])
            except Exception as own:  # noqa: BLE001 - reported below
                failures.append(f"{expression}: {own!r:.400}")
        raise AssertionError("\n".join(failures) or f"only together: {error!r}") from error


def closeness_of(table):
    return {"scale": 1} | ({"ulps": ULPS[table]} if table in ULPS else {})


def check_values(expressions, backend, *samples, **closeness):
    def check(chosen):
        plain, _ = function_of(chosen, samples[0])
        jitted = strictly(pijit.jit, plain, backend)
        for values in samples:
            _, args = function_of(chosen, values)
            assert_same(call_compiled(jitted, backend, *args), plain(*args), **closeness)

    check_together(check, expressions)


@on_backends
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("table", TABLES)
def test_values_with_static_and_then_symbolic_sizes(table, backend):
    closeness = closeness_of(table)
    check_values(TABLES[table], backend, inputs(), inputs(5, 7), inputs(4, 9), **closeness)


def test_the_tables_reach_every_definition(monkeypatch):
    for package in registry.LAZY_MODULES:
        importlib.import_module(package)
    registry.load_lazy_modules()
    reached, look_up = set(), registry.definition_of

    def definition_of(target):
        reached.add(target)
        return look_up(target)

    monkeypatch.setattr(registry, "definition_of", definition_of)
    for expressions in TABLES.values():
        function, args = function_of(expressions, inputs())
        strictly(pijit.jit, function, "numpy")(*args)
    missed = set(registry.DEFINITIONS) - reached - set(UFUNCS)  # which have tests of their own
    assert not sorted(map(registry.name_of, missed))


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0.0, np.finfo(dtype).tiny, 0.3, 0.5, 1, 1.5, 2, 2.5, 7, 80, np.finfo(dtype).max]
        return np.array([*sizes, *np.negative(sizes), np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    numbers = [limits.min, -7, -2, -1, 0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.max]
    return np.array([number for number in numbers if number >= limits.min], dtype)


def compiled_forms(expressions, values):
    """Those that NumPy accepts, and does not compute in float16."""

    def is_compiled(expression):
        function, args = function_of([expression], values)
        try:
            return function(*args)[0].dtype != np.float16
        except (TypeError, ValueError, OverflowError):
            return False

    return list(filter(is_compiled, expressions))


@on_backends
@pytest.mark.parametrize(
    "dtypes", ["f8 f8", "f4 f4", "i8 i8", "i1 i1", "u1 u1", "u8 u8", "u8 i8", "? ?", "i4 u2"]
)
def test_ufuncs_on_edge_values(dtypes, backend):
    first, second = (edge_values(np.dtype(name)) for name in dtypes.split())
    grid = np.meshgrid(first, second)
    values = {"x": grid[0].ravel(), "y": grid[1].ravel(), "w": first}
    calls = [f"np.{f.__name__}({'w' if f.nin == 1 else 'x, y'})" for f in UFUNCS if not f.signature]
    calls += ["x ** (y & 63)", "w ** 2", "w ** 3", "w ** 0.5", "w ** -1", "w ** -2", "w ** 0"]
    if first.dtype.kind != "f":  # NumPy leaves 1 / 0 to the processor's float-to-int conversion
        calls[calls.index("np.reciprocal(w)")] = "np.reciprocal(w[w != 0])"
    calls = compiled_forms(calls, values)
    # Which of two zeros is the greater is left open by NumPy.
    unordered = [call for call in calls if "max" in call or "min" in call]
    check_values(unordered, backend, values)
    check_values([c for c in calls if c not in unordered], backend, values, signed_zeros=True)


@on_backends
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_on_special_values(dtype, backend):
    rows = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 0, 1], repeat=3)), dtype)
    values = {"x": rows, "y": np.pad(rows, ((0, 0), (20, 30)), constant_values=1)}
    names = "sum prod max min argmax argmin mean var any all cumsum cumprod".split()
    calls = [f"{x}.{name}({axis})" for name in names for x, axis in ["x1", "x0", "y1"]]
    check_values([*calls, "x @ x.T", "np.clip(x, x[::-1], 1)"], backend, values, scale=1)


SCALARS = [True, 3, 2.5, np.True_, np.int8(3), np.uint64(3), np.float32(2.5), np.array(3, "u2")]


@pytest.mark.parametrize("dtype", "? i1 u1 i2 u4 i8 u8 f4 f8".split())
def test_promotion_with_every_kind_of_scalar(dtype):
    values = {"x": np.array([1, 2, 5]).astype(dtype)} | {f"c{i}": c for i, c in enumerate(SCALARS)}
    forms = "x + C; C / x; x[0] * C; x ** C; x < C; x & C; np.where(x > 1, x, C); np.clip(x, C, 4)"
    forms += "; np.maximum(C, x[0]); np.dot(x, C); np.array([x[0], C]); np.hstack([x, C])"
    calls = [form.replace("C", f"c{i}") for form in lines(forms) for i in range(len(SCALARS))]
    check_values(compiled_forms(calls, values), "numpy", values)


def objective_of(expressions, values):
    function, args = function_of(expressions, values)
    return lambda *args: scalar_of(*function(*args)), args, tuple(range(sum(map(is_double, args))))


@on_backends
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("table", DIFFERENTIABLE)
def test_gradients(table, backend):
    """Symbolic sizes cost C a second compile, which is left to `make test-long`."""
    is_thorough = backend == "numpy" or os.environ.get("PIJIT_TEST_LONG")

    def check(expressions):
        objective, _, argnums = objective_of(expressions, inputs())
        gradient = strictly(pijit.grad, objective, backend, argnums)
        for sizes in [(3, 4), (5, 7), (4, 9)] if is_thorough else [(3, 4)]:
            _, args = function_of(expressions, inputs(*sizes))
            assert_gradients(objective, args, call_compiled(gradient, backend, *args))

    check_together(check, TABLES[table])


@pytest.mark.parametrize("table", DIFFERENTIABLE)
def test_second_derivatives(table):
    def check(expressions):
        objective, args, argnums = objective_of(expressions, inputs())
        gradient = strictly(pijit.grad, objective, "numpy", argnums)

        def steepness(*args):
            total = 0.0
            for part in gradient(*args):
                total = total + np.sum(
                    part * np.cos(np.arange(np.size(part))).reshape(np.shape(part))
                )
            return total

        second = strictly(pijit.grad, steepness, "numpy", argnums)
        assert_gradients(steepness, args, call_compiled(second, "numpy", *args))

    check_together(check, TABLES[table])


# A Tensor that needs a gradient cannot become a Python number or a list item outside `jit`.
# Nor can it enter SciPy, which turns its arguments into arrays.
LEAVES_TENSORS = re.compile(
    r"math\.|float\(|float64\(|item\(|np\.(as\w*)?array\(|\[p, |full\(|empty_like|out="
    r"|\b(sla|sfft)\."
)


def on_tensors(table):
    patterns = [getattr(topic, "LEAVES_TENSORS", LEAVES_TENSORS) for topic in TOPICS]
    return [each for each in TABLES[table] if not any(p.search(each) for p in patterns)]


@pytest.mark.parametrize("table", list(filter(on_tensors, DIFFERENTIABLE)))
def test_eager_tensors(table):
    def check(expressions):
        function, args = function_of(expressions, inputs())
        boxed = [
            pijit.Tensor(x, True) if type(x) is np.ndarray and is_double(x) else x for x in args
        ]
        results = function(*boxed)
        for result, expected in zip(results, function(*args), strict=True):
            found = result.numpy() if isinstance(result, pijit.Tensor) else np.asarray(result)
            assert_same(found, np.asarray(expected), **closeness_of(table))
        total = scalar_of(*results)
        if isinstance(total, pijit.Tensor) and total.requires_grad:
            total.backward()
        for position, x in enumerate(boxed):
            if isinstance(x, pijit.Tensor):

                def objective(moved, at=position):
                    return scalar_of(*function(*args[:at], moved, *args[at + 1 :]))

                gradient = np.zeros(x.shape) if x.grad is None else x.grad
                assert_gradients(objective, [args[position]], [gradient])

    check_together(check, on_tensors(table))


@on_backends
@pytest.mark.usefixtures("unoptimised")
def test_bad_input_raises_what_numpy_raises(backend):
    def check(expressions):
        for expression in expressions:
            function, args = function_of([expression], inputs())
            with pytest.raises(Exception) as plain:
                function(*args)
            try:
                pijit.jit(function, wait=True, backend=backend)(*args)
            except plain.type as error:
                assert (type(error), str(error)) == (plain.type, str(plain.value))
            else:
                raise AssertionError(f"{plain.typename} is not raised")

    check_together(check, BAD_INPUT)
