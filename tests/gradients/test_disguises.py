"""Under a transform, libraries and threads see arrays where the function has Tensors."""

import copy
import functools
import sysconfig
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import pijit
from pijit import GradientError, Tensor

X = np.array([0.33, 0.74, 0.52])
SOURCE = """
import functools
import numpy as np

def scale(x):
    return 2.0 if type(x) is np.ndarray and type(x[0] * 2) is np.float64 else -1.0

def of_attribute(holder):
    return scale(holder.x)

def keep(x):
    global kept
    kept = x

def of_kept():
    return scale(kept)

class Model:
    def __init__(self, x):
        self.x, self.first = x, scale(x)

    def __call__(self):
        return scale(self.x)

class Gap(Model):
    def __call__(self, t):
        return t - scale(self.x)

def as_array(x):
    return x if isinstance(x, np.ndarray) else as_array(np.asarray(x))

def squares(x):
    return np.sum(np.asarray(x) ** 2)
"""


@pytest.fixture
def library():
    """A module that counts as an installed package."""
    module = types.ModuleType("library")
    exec(compile(SOURCE, f"{sysconfig.get_path('purelib')}/library.py", "exec"), vars(module))
    return module


def in_pool(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def in_thread(function):
    found = []
    thread = threading.Thread(target=lambda: found.append(function()))
    thread.start()
    thread.join()
    return found[0]


class Worker(threading.Thread):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def run(self):
        self.found = self.function()

    def result(self):
        self.start()
        self.join()
        return self.found


ROUTES = {
    "argument": lambda lib, x: lib.scale(x),
    "attribute": lambda lib, x: lib.of_attribute(types.SimpleNamespace(x=x)),
    "receiver": lambda lib, x: lib.Model(x)(),
    "the library's global": lambda lib, x: lib.keep(x) or lib.of_kept(),
    "pool": lambda lib, x: in_pool(lib.scale, x),
    "made in a pool": lambda lib, x: in_pool(lambda: lib.Model(x + 1).first),
    "object in a pool": lambda lib, x: in_pool(lib.Model(x)),
    "joblib": lambda lib, x: joblib.Parallel(2, "threading")([joblib.delayed(lib.scale)(x)])[0],
    "thread": lambda lib, x: in_thread(lambda: lib.scale(x)),
    "subclass of Thread": lambda lib, x: Worker(lambda: lib.scale(x)).result(),
    "isinstance in a thread": lambda lib, x: in_thread(lambda: 2 * isinstance(-x, np.ndarray)),
    "callable object": lambda lib, x: scipy.optimize.brentq(lib.Gap(x), -5, 5),
    "callback": lambda lib, x: scipy.optimize.brentq(lambda t: t - lib.scale(x), -5, 5),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_test_of_the_type_goes_the_way_of_an_array(library, route):
    def f(x):
        id(x)
        return ROUTES[route](library, x) * (x @ x)

    value, gradient = pijit.value_and_grad(f, backend="numpy")(X)
    assert_allclose([value, f(X)], 2 * X @ X)
    assert_allclose(gradient, 4 * X)


def test_a_copy_in_a_thread_keeps_the_gradient():
    gradient = pijit.grad(lambda x: in_thread(lambda: copy.copy(x)) @ x, backend="numpy")
    assert_allclose(gradient(X), 2 * X)


def test_a_cached_function_that_tests_types_is_refused(library):
    def f(x):
        return functools.cache(lambda: 2.0 if type(x) is np.ndarray else -1.0)() * x[0]

    with pytest.raises(GradientError, match="cached function"):
        pijit.grad(f, backend="numpy")(X)


def test_a_library_that_insists_on_an_array_under_jit(library):
    x = Tensor(X, requires_grad=True)
    pijit.jit(lambda x: (id(x), library.squares(x))[1], backend="numpy")(x).backward()
    assert_allclose(x.grad, 2 * X)
    insisting = pijit.jit(lambda x: (id(x), library.as_array(x))[1], backend="numpy")
    assert_allclose(insisting(Tensor(X)), X)
    with pytest.raises(GradientError, match="plain array"):
        insisting(x)


@pytest.mark.parametrize(
    "code", ["pd.Series(x)", "pd.DataFrame({'a': x}).a", "pd.Series(0 * X) + x"]
)
def test_pandas_under_jit_does_as_it_does_outside(code):
    f = eval(f"lambda x: ({code}).sum()", {"pd": pytest.importorskip("pandas"), "X": X})
    jitted = pijit.jit(f, backend="numpy")
    assert jitted(Tensor(X)) == f(Tensor(X)) == X.sum()
    for function in (f, jitted):
        with pytest.raises(GradientError, match="plain array"):
            function(Tensor(X, requires_grad=True))
