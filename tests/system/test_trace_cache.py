"""A later process takes its traces from the cache, but never one that no longer holds."""

import importlib.util
import math
import sys
import textwrap
import warnings

import numpy as np
import pytest
from oracle import assert_close
from processes import python

import pijit
from pijit._runtime import dispatch, tiers, traces

SOURCE = """
import abc, dataclasses, enum, math, typing
import numpy as np

SCALE, STEPS, VERBOSE = 2.0, 5, False

class Mode(enum.Enum):
    UP = 1
    DOWN = 2

class Pair(typing.NamedTuple):
    left: float
    right: float

class Shape(abc.ABC):
    pass

class Base:
    offset = 1.0
    def lift(self, x):
        return x + self.offset

@dataclasses.dataclass
class Spring(Base):
    stiffness: float
    def force(self, x):
        return self.lift(-self.stiffness * x)

def make(power):
    return lambda x: x**power

def helper(x):
    return np.sin(x) * SCALE + math.cos(0.5) / np.pi

def show(x):
    return str(hash(1))[:0] if VERBOSE else ""

square, spring, mode, pair = make(2), Spring(3.0), Mode.UP, Pair(1.0, 4.0)

def main(x, first=1):
    for _ in range(STEPS):
        x = helper(x) + square(x) / 100
    show(x)
    y = spring.force(x) * pair.left * isinstance(spring, Base) + isinstance(spring, Shape)
    return sum(each for each in (y if mode is Mode.UP else -y)[first:])
"""
EDITS = {
    "callee": ("np.sin(x) * SCALE", "np.sin(x) / SCALE"),
    "literal": ("math.cos(0.5)", "math.cos(0.25)"),
    "nested": ("sum(each for", "sum(2 * each for"),
    "float": ("2.0, 5", "3.0, 5"),
    "int": ("2.0, 5", "2.0, 6"),
    "closure": ("make(2)", "make(3)"),
    "no closure": ("make(2)", "lambda x: x"),
    "default": ("first=1", "first=2"),
    "method": ("x + self.offset", "x - self.offset"),
    "class attribute": ("offset = 1.0", "offset = 2"),
    "property": ("offset = 1.0", "offset = property(lambda self: 7.0)"),
    "fields": ("left: float\n    right: float", "right: float\n    left: float"),
    "bases": ("class Base:", "class Base(Shape):"),
    "registration": ("def make(", "Shape.register(Spring)\ndef make("),
    "member": ("Mode.UP, Pair", "Mode.DOWN, Pair"),
    "alias": ("DOWN = 2", "DOWN = 1\nMode.UP"),
    "import": (
        "import numpy as np",
        "import types, numpy; np = types.SimpleNamespace(sin=numpy.cos, pi=3)",
    ),
    "builtin": ("def make(", "sum = max\ndef make("),
}
X = np.linspace(0.1, 1, 6)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Give a function that runs a module as a new process would. It returns the traces made."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    made, capture = [], dispatch.capture
    monkeypatch.setattr(dispatch, "capture", lambda *args: made.append(1) or capture(*args))

    def run(source=SOURCE, transform=pijit.jit, argument=X):
        (path := tmp_path / "model.py").write_text(source)
        spec = importlib.util.spec_from_file_location("model", path)
        monkeypatch.setitem(sys.modules, "model", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        made.clear()
        traces._written.clear()
        run.jitted = transform(module.main, backend="numpy")
        run.result = run.jitted(argument)
        if transform is pijit.jit:
            assert_close(run.result, module.main(argument))
        return len(made)

    return run


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_seen(start, edit):
    assert start() and not start()
    assert pijit.stats(start.jitted).graphs == 1 and not pijit.stats(start.jitted).breaks
    assert SOURCE.count(EDITS[edit][0]) == 1
    start(SOURCE.replace(*EDITS[edit]))


@pytest.mark.parametrize(
    ("owner", "name", "new"), [(np, "sin", np.cos), (math, "cos", math.sin), (np, "pi", 3.0)]
)
def test_a_monkeypatch_is_seen(start, monkeypatch, owner, name, new):
    start()
    monkeypatch.setattr(owner, name, new)
    assert start()


def test_an_upgraded_library_is_seen(start, monkeypatch):
    start()
    monkeypatch.setattr(np, "__version__", "99.0.0")
    assert start()


def test_a_switch_of_the_process_is_seen(start):
    source = "import numpy as np\ndef main(x):\n    return x * len(repr(np.float64(1.5)))"
    assert start(source)
    with np.printoptions(legacy="1.21"):
        assert start(source)
    with warnings.catch_warnings(action="error", category=FutureWarning):
        assert start(source)


def test_a_trace_that_ran_out_of_time_is_not_repeated_with_as_little(start, monkeypatch):
    def few_steps(deadline):
        yield from range(30)
        raise tiers.OutOfTime

    def jit(function, backend):
        return pijit.jit(function)

    monkeypatch.setattr(pijit.Tensor, "_are_in_use", False)
    monkeypatch.setattr(tiers, "_steps_until", few_steps)
    monkeypatch.setattr(traces, "MUCH_LONGER", math.inf)
    assert start(transform=jit) and not start(transform=jit)
    assert "trace-budget" in pijit.explain(start.jitted)
    assert start(SOURCE.replace(*EDITS["callee"]), jit) and start()


def test_calls_of_transforms_are_stored_with_their_options(start):
    source = (
        "import pijit\nslope = pijit.grad(lambda a, b: (a * b * b).sum(), 0, backend='numpy')\n"
    )
    source += "def main(x):\n    return slope(x, 3 * x)"
    assert start(source) and not start(source)
    assert start(source.replace(", 0,", ", 1,"))


def test_a_gradient_is_stored(start):
    assert start(transform=pijit.grad)
    first = start.result
    assert not start(transform=pijit.grad) and np.array_equal(start.result, first)
    assert start(SOURCE.replace(*EDITS["nested"]), pijit.grad)
    assert_close(start.result, 2 * first)


@pytest.mark.parametrize("cure", [("5, True", "5, False"), ("str(hash(1))[:0]", "''")])
def test_a_break_is_remembered_until_its_cause_goes(start, cure):
    broken = SOURCE.replace("5, False", "5, True")
    assert start(broken) and not start(broken)
    assert "hash()" in pijit.explain(start.jitted)
    assert start(broken.replace(*cure)) and not pijit.stats(start.jitted).breaks


DETAILS = """
import abc, collections, collections.abc, dataclasses, enum, typing
import numpy as np

FACTOR = 2

class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2

class Access(enum.Flag):
    READ = 1
    WRITE = 2
    USUAL = 1

class Unit(enum.Enum):
    METRE = 1
    def __bool__(self):
        return FACTOR == 2

class Options(typing.NamedTuple):
    rate: float = 0.5
    steps: int = 3

class Vector(collections.namedtuple("Vector", "a b")):
    def __add__(self, other):
        return FACTOR

class Shape(abc.ABC):
    pass

class Field:
    def __get__(self, owner, kind):
        return 1.0
    _unused = lambda *_: None

class Box:
    size = Field()

class Ball:
    pass

Shape.register(Box)
collections.abc.Sized.register(Ball)
box, ball, level, vector = Box(), Ball(), Level.HIGH, Vector(1, 2)

def is_mapping(thing):
    match thing:
        case {}:
            return True
    return False

def resized(x):
    made = Box()
    made.size = 3.0
    return x * made.size

def main(x):
    return EXPRESSION
"""


@pytest.mark.parametrize(
    ("expression", "old", "new"),
    [
        ("x * int(level)", "HIGH = 2", "HIGH = 3"),
        ("x * (Access.USUAL | Access.READ).value", "USUAL = 1", "USUAL = 3"),
        ("x * len(str(Access.READ | Access.WRITE))", "READ = 1", "READ = 4"),
        ("x if Unit.METRE else -x", "FACTOR = 2", "FACTOR = 3"),
        ("x * Options().rate", "= 0.5", "= 0.25"),
        ("x * (vector + vector)", "FACTOR = 2", "FACTOR = 3"),
        ("x * isinstance(box, Shape)", "register(Box)", "register(Ball)"),
        ("x * issubclass(Box, Shape)", "register(Box)", "register(Ball)"),
        ("x * is_mapping(ball)", "Sized.register", "Mapping.register"),
        ("resized(x)", "_unused =", "__set__ ="),
    ],
)
def test_an_edit_to_what_a_trace_folds_is_seen(start, expression, old, new):
    source = DETAILS.replace("EXPRESSION", expression)
    assert source.count(old) == 1
    start(source)
    start(source.replace(old, new))


@pytest.mark.parametrize(("old", "new"), [("(2**70,) * 5001", "(1,) * 3"), ("{0.5}", "[0.5]")])
def test_a_break_goes_with_the_container_that_caused_it(start, old, new):
    source = "items = {}\ndef main(x):\n    return x * float(next(iter(items)))"
    assert start(source.format(old)) and pijit.stats(start.jitted).breaks
    assert start(source.format(new)) and not pijit.stats(start.jitted).breaks


def test_other_types_get_their_own_trace(start):
    start()
    assert start(argument=X.astype(np.float32)) and start(argument=X[:4]) and not start()


def test_a_real_process_runs_stored_code_but_not_another_process_s_order_of_a_set(tmp_path):
    (script := tmp_path / "script.py").write_text(textwrap.dedent("""
        import numpy as np, pijit
        from pijit._runtime import dispatch
        traced, capture = [], dispatch.capture
        dispatch.capture = lambda *args: traced.append(args[0].names.function) or capture(*args)
        def order(x):
            return [x * len(name) for name in {"a", "bb", "ccc", "dddd", "eeeee"}]
        def clipped(x):
            for i in range(len(x)):
                x[i] = min(x[i], 2.0)
            return x.sum()
        assert pijit.jit(order, backend="numpy")(1.0) == order(1.0)
        jitted = pijit.jit(clipped, wait=True)
        assert jitted(x := np.arange(9.0)) == 15 == x.sum() and pijit.stats(jitted).native_calls
        print(*traced)
    """))  # fmt: skip
    environments = [{"PYTHONHASHSEED": seed} for seed in "12"]
    outputs = [python(script, environment=each).stdout.split() for each in environments]
    assert outputs == [["order", "clipped"], ["order"]]


DRAWING = """
import random
import numpy as np

def main(x):
    np.random.seed(1), random.seed(2)
    rng = np.random.default_rng(3)
    np.testing.assert_array_less(0, x)
    picked = random.choices(x, x)[0] + rng.choice(x, p=x / x.sum())
    return sum(random.gauss(0, 1) * x[np.random.randint(6)] for _ in range(9)) + picked
"""


def test_a_trace_that_draws_is_stored(start):
    assert [start(DRAWING), start(DRAWING)] == [1, 0]
