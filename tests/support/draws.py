"""Calls of random generators as text, and a judge of their results and streams, bit for bit."""

import contextlib
import copy
import pickle
import random

import numpy as np

import pijit
from pijit.tracer.deopt.resumption import Invocation

# Each may use the generator `g`, a float `x` from 0.25 to 3, an int `n` from 3 to 11, a vector `v`
# of 4 positive floats, and a matrix `m` with 3 rows of chances.
OF_BOTH = """
    g.random(); g.random(3); g.random((2, n))[1, 2]; g.standard_normal(); g.standard_normal(n)[-1]
    g.normal(); g.normal(x, 2); g.normal(v, m); g.normal(scale=v[::-1], size=(2, 4)); g.uniform()
    g.uniform(-x, n); g.uniform(v, 9); g.exponential(); g.exponential(v[:, None], (4, 2))
    g.standard_exponential(); g.lognormal(1, x); g.laplace(x, 2); g.logistic(1, x); g.gumbel(x, x)
    g.standard_gamma(x); g.standard_gamma(1); g.gamma(x, 2); g.gamma(v); g.gamma(0.0)
    g.chisquare(x); g.beta(x, 0.5); g.beta(v, n); g.standard_t(x); g.standard_cauchy()
    g.rayleigh(x); g.pareto(x); g.weibull(x); g.weibull(0.5); g.triangular(0, x, 4); g.poisson(x)
    g.poisson(40 * v); g.poisson(0); g.geometric(x / 3); g.geometric(0.001)
    g.negative_binomial(x, 0.3); g.dirichlet(v, 2); g.choice(n); g.choice(v)
    g.choice([1, 5, 7], 2); g.choice(4, p=m[n % 3]); g.choice(v, 5, p=m[0])
    g.choice(2, p=[0.3, 0.7]); g.choice(n, 3, replace=False); g.choice(v, 3, False, m[1])
    g.choice(40, p=np.full(40, 0.025)); g.choice(20000, 500, replace=False)[::100]
    g.permutation(n)[2]; g.permutation(v); g.permutation(m); g.shuffle(v) or v.copy()
    g.shuffle(m) or m.copy()
    g.binomial(n, x / 3); g.binomial(1000, m); g.binomial(0, 0.5); g.binomial(n, 1.0)
    g.multinomial(n, v / 7.5); g.multinomial(500, [0.2, 0.8], 2)
"""
OF_GENERATOR = """
    g.multinomial(n, m[0]); g.multinomial(0, m[1])
    g.integers(n); g.integers(-3, n, 5); g.integers(1, 2); g.integers(n, endpoint=True)
    g.integers(2**32); g.integers(3 * 2**30); g.integers(-(2**62), 2**61 + n)
    g.integers([1, 2], 9); g.integers(-(2**63), 2**63 - 1, endpoint=True)
    g.integers(9, size=3, dtype=np.int32); g.integers(n, dtype=np.uint64)
    g.random(dtype=np.float32); g.standard_normal(3, np.float32)
    g.standard_exponential(dtype="f4"); g.f(x, n); g.power(x); g.wald(x, 2); g.vonmises(1, x)
    g.zipf(1 + x); g.choice(m); g.choice(m, 2); g.choice(n, 3, replace=False, shuffle=False)
"""
OF_LEGACY = """
    g.rand(); g.randn(); g.rand(2, 3); g.randn(n)[0]; g.random_sample(); g.uniform(x, -1)
    g.randint(n); g.randint(-3, n, 5); g.randint(1, 2); g.randint(2**31)
    g.randint(2**32, dtype="i8"); g.randint(5 * 2**40, dtype="i8")
    g.randint([1, 2], 9); g.randint(9, size=3, dtype=np.int32)
"""
OF_PYTHON = """
    g.random(); g.uniform(-x, n); g.uniform(1, v[0]); g.gauss(); g.gauss(x, 2); g.gauss(0, v[1])
    g.normalvariate(x, 2); g.lognormvariate(0, x); g.expovariate(x); g.gammavariate(x, 2)
    g.gammavariate(1, x); g.betavariate(x, 0.5); g.paretovariate(x); g.weibullvariate(2, x)
    g.triangular(); g.triangular(0, n, x); g.getrandbits(n); g.getrandbits(32); g.getrandbits(63)
    g.randrange(n); g.randrange(1); g.randrange(-2, n); g.randrange(n, -9, -4)
    g.randrange(0, 99, n); g.randint(1, n); g.randint(0, 2**32); g.randint(-(2**61), 2**61)
    g.randint(0, np.int64(n)); g.choice([-1.0, x]); g.choice(v); g.choice(m).copy()
    g.choice(range(2, 9 * n, 3)); g.choices((1, 2, 3), k=2); g.choices(v, m[0])
    g.choices(range(3), [n, 0, 2], k=3); g.choices([1.5, 2.5], cum_weights=[x, 4])
    g.sample([1, 2, 3, 4], 3); g.sample(range(n), 2); g.sample(range(22), 5)
    g.sample(range(85), 6); g.sample(range(86), 6); g.sample(range(3000), 70)
    g.shuffle(v) or v.copy()
"""


def calls_in(*tables):
    return [
        call.strip()
        for line in "".join(tables).splitlines()
        for call in line.split(";")
        if call.strip()
    ]


def _function(*lines):
    """A function of the generator `g` and more, with the arrays that the tables use."""
    vector = "v = np.array([0.5, 1, 2, 4])"
    matrix = "m = np.array([[1, 2, 3, 4], [0, 5, 4, 1], [7, 1, 1, 1]]) / 10"
    text = "\n    ".join(["def drawing(g, *more):", vector, matrix, *lines])
    exec(compile(text, "<draws>", "exec"), scope := {"np": np})
    return scope["drawing"]


def once(calls):
    """A function of a generator, `x` and `n`, which gives the calls' results."""
    return _function("x, n = more", f"return [{', '.join(calls)}]")


def looping(calls, samples):
    """A function of a generator and a count, which gives the floats and the ints of each trip."""
    stores, ends = [], {"floats": 0, "ints": 0}
    for call, sample in zip(calls, map(np.array, samples), strict=True):
        name = "floats" if sample.dtype.kind == "f" else "ints"
        place = f"{ends[name]}:{ends[name] + sample.size}" if sample.ndim else ends[name]
        stores.append(f"    {name}[i, {place}] = {f'np.ravel({call})' if sample.ndim else call}")
        ends[name] += sample.size
    return _function(
        f"floats = np.zeros((*more, {ends['floats']}))",
        f"ints = np.zeros((*more, {ends['ints']}), int)",
        "for i in range(*more):",
        "    x, n = 0.25 + i % 12 / 4, 3 + i % 9",
        *stores,
        "return floats, ints",
    )


def state(generator):
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return repr(
        pickle.dumps(
            generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
        )
    )


@contextlib.contextmanager
def calls_to_python():
    """Gives a list of the slots that graphs call in the block."""
    slots, usual = [], Invocation.call
    Invocation.call = lambda self, slot, values: slots.append(slot) or usual(self, slot, values)
    try:
        yield slots
    finally:
        Invocation.call = usual


def assert_same_draws(calls, generators, trips):
    """Native code must make all the draws, with no call to Python."""
    plain = looping(calls, once(calls)(copy.deepcopy(generators[0]), 1.0, 3))
    jitted = pijit.jit(plain, wait=True, fullgraph=True, backend="c")
    for generator in generators:
        twin = copy.deepcopy(generator)
        with calls_to_python() as slots:
            found = jitted(generator, trips)
        for actual, expected in zip(found, plain(twin, trips), strict=True):
            np.testing.assert_array_equal(actual, expected)
        assert state(generator) == state(twin)
        assert not slots
    assert pijit.stats(jitted).native_calls == len(generators)
