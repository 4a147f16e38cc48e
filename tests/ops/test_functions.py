"""Every NumPy function that has a definition, against NumPy itself.

The expressions are in `function_tables`.
"""

import importlib
import itertools
import re

import numpy as np
import pytest
from expressions import (
    DIFFERENTIABLE,
    TABLES,
    UFUNCS,
    check_together,
    function_of,
    inputs,
    is_double,
    lines,
)
from function_tables import TOPICS
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly
from scipy.stats import rv_continuous, rv_discrete
from seeds import IS_LONG, in_the_long_run, one_in

import pijit
from pijit.ops.numpy import registry

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_backends = pytest.mark.parametrize("backend", BACKENDS)


BAD_INPUT = [expression for each in TOPICS for expression in lines(each.BAD_INPUT)]
ULPS = {name: ulps for each in TOPICS for name, ulps in getattr(each, "ULPS", {}).items()}


@pytest.fixture(autouse=True)
def thorough_in_the_long_run(request):
    given = getattr(request.node, "callspec", None) and request.node.callspec.params
    is_thorough = given and any(given.get("table") in getattr(x, "THOROUGH", ()) for x in TOPICS)
    if is_thorough and given.get("backend") != "numpy" and not IS_LONG:
        pytest.skip("make test-long runs it")


def closeness_of(table):
    return {"scale": 1} | ({"ulps": ULPS[table]} if table in ULPS else {})


def sizes_on(backend):
    """Symbolic sizes cost C a second compile, which is left to `make test-long`."""
    is_thorough = backend == "numpy" or IS_LONG
    return [(3, 4), (5, 7), (4, 9)] if is_thorough else [(3, 4)]


def check_values(expressions, backend, *samples, **closeness):
    def check(chosen):
        plain, _ = function_of(chosen, samples[0])
        jitted = strictly(pijit.jit, plain, backend)
        for values in samples:
            _, args = function_of(chosen, values)
            assert_same(call_compiled(jitted, backend, *args), plain(*args), **closeness)

    check_together(check, expressions)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("table", "backend"), one_in(1, TABLES, "numpy") + one_in(6, TABLES, "c"))
def test_values_with_static_and_then_symbolic_sizes(table, backend):
    samples = (inputs(*sizes) for sizes in sizes_on(backend))
    check_values(TABLES[table], backend, *samples, **closeness_of(table))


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
    families = rv_continuous, rv_discrete  # as do these, in tests/gradients/test_distributions.py
    missed = [each for each in missed if not isinstance(getattr(each, "__self__", None), families)]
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

    def objective(*args):
        return np.real(scalar_of(*function(*args)))  # in newer NumPy, `eig` is always complex

    return objective, args, tuple(range(sum(map(is_double, args))))


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    ("table", "backend"), one_in(1, DIFFERENTIABLE, "numpy") + one_in(16, DIFFERENTIABLE, "c")
)
def test_gradients(table, backend):
    def check(expressions):
        objective, _, argnums = objective_of(expressions, inputs())
        gradient = strictly(pijit.grad, objective, backend, argnums)
        for sizes in sizes_on(backend):
            _, args = function_of(expressions, inputs(*sizes))
            assert_gradients(objective, args, call_compiled(gradient, backend, *args))

    check_together(check, TABLES[table])


@pytest.mark.parametrize("table", one_in(6, DIFFERENTIABLE))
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
    r"|\b(sla|blas|lapack|sfft|fftpack)\."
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


@pytest.mark.parametrize("backend", ["numpy", in_the_long_run("c")])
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
