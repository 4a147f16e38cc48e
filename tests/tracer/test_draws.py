"""Random draws are native, and leave the same numbers and the same states as in CPython."""

import collections
import copy
import functools
import itertools
import random
import signal
import threading
import time

import numpy as np
import pytest
from behaviour import as_plain, assert_whole, observed
from draws import (
    OF_BOTH,
    OF_GENERATOR,
    OF_LEGACY,
    OF_PYTHON,
    assert_same_draws,
    calls_in,
    calls_to_python,
    once,
    state,
)
from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, Generator, Philox, RandomState
from oracle import BACKENDS
from systems import SPARE_SIGNAL, signal_main_thread

import pijit

FAMILIES = {
    "Generator": (
        calls_in(OF_BOTH, OF_GENERATOR),
        lambda: [Generator(bits(1)) for bits in (PCG64, PCG64DXSM, MT19937, Philox, SFC64)],
    ),
    "RandomState": (
        calls_in(OF_BOTH, OF_LEGACY),
        lambda: [RandomState(1), RandomState(PCG64(1))],
    ),
    "Random": (calls_in(OF_PYTHON), lambda: [random.Random(1), random.Random(2)]),
}
GENERATORS = [np.random.default_rng, RandomState, random.Random]
native = pijit.jit(wait=True, fullgraph=True, backend="c")


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_native_draws_are_the_generators_own(family):
    calls, generators = FAMILIES[family]
    assert_same_draws(calls, generators(), trips=120)


@pytest.mark.parametrize("family", FAMILIES)
def test_draws_have_the_generators_types(family):
    (calls, generators), outcomes = FAMILIES[family], []
    for version in (
        pijit.jit(once(calls), wait=True, fullgraph=True, backend="numpy"),
        once(calls),
    ):
        generator = generators()[0]
        outcomes.append([version(generator, 1.5, 5), state(generator)])
    assert_identical(*outcomes)


def test_the_rare_paths_of_the_algorithms_are_numpys():
    def drawing(rng, legacy, n):
        counts = legacy.binomial([70, 200, 1000, 10**6], 0.47, (n, 4))
        return rng.standard_normal(n), rng.exponential(2.0, n), rng.random(), counts

    versions = native(drawing), drawing
    assert_identical(*(f(np.random.default_rng(0), RandomState(0), 300_000) for f in versions))


def of_numpy(g, x, case):
    total = g.normal()
    if case[0] == 0:
        total += g.normal(0, x)
    elif case[0] == 1:
        total += g.poisson(np.array([1.0, x])).sum()
    elif case[0] == 2:
        total += g.choice(2, p=[x, 0.5])
    elif case[0] == 3:
        total += g.choice(3, 2, replace=False, p=[x + 0.5, 0.5 - x, 0]).sum()
    elif case[0] == 4:
        total += g.binomial(9, x) + g.beta(x, 1) + g.uniform(0, x)
    else:
        total += g.exponential(x, size=0).sum() + g.dirichlet([x, x])[0] + g.lognormal(x)
    return total


def of_python(g, x, case):
    total = g.gauss(0, 1)
    if case[0] == 0:
        total += g.expovariate(x)
    elif case[0] == 1:
        total += g.randrange(int(x > 0)) + g.randint(1, int(x < 2))
    elif case[0] == 2:
        total += g.choices([1, 2], [x, 0.0])[0]
    elif case[0] == 3:
        total += g.sample(range(1 + int(x > 0)), 2)[0]
    elif case[0] == 4:
        total += g.gammavariate(0.5, x) + g.triangular(0, x, 0.25)
    else:
        total += g.lognormvariate(x, 1) + g.paretovariate(x)
    return total


@pytest.mark.parametrize("make", GENERATORS)
def test_odd_parameters_give_the_generators_own_errors_and_results(make):
    plain, histories = of_python if make is random.Random else of_numpy, []
    for version in (native(plain), plain):
        g, history = make(0), []
        for x in (0.5, -1.0, 0.0, -0.0, np.nan, np.inf, 1e-3, 800.0, 1e300):
            for case in np.arange(6).reshape(6, 1):
                history += [repr(observed(version, (g, x, case), __file__)["result"]), state(g)]
        histories.append(history)
    assert histories[0] == histories[1]


def test_a_legacy_generator_keeps_to_the_range_of_a_long():
    def large(g, n, case):
        if case[0] == 0:
            return g.randint(n) + g.choice(n)
        if case[0] == 1:
            return g.choice(n) + g.poisson(n)
        return g.poisson(n) if case[0] == 2 else g.geometric(1 / n) + g.negative_binomial(n, 0.1)

    jitted = native(large)
    for n, case in itertools.product((100, 10**9, 5 * 10**9), np.arange(4).reshape(4, 1)):
        one, other = (observed(f, (RandomState(0), n, case), __file__) for f in (jitted, large))
        assert repr(one["result"]) == repr(other["result"])


def test_pythons_code_within_a_loop_sees_and_changes_the_streams():
    def drawing(rng):
        total = 0.0
        for i in range(50):
            total += np.random.randn() + random.gauss(0, 1) + rng.random(dtype=np.float32)
            if i % 7 == 2:
                total += np.random.vonmises(0, 1) + np.random.wald(1, 1) + rng.logseries(0.5)
                total += random.vonmisesvariate(0, 1)
            if i % 10 == 4:
                np.random.seed(i)
                random.seed(i)
            total += np.random.default_rng(i).normal() + random.Random(i).gauss(0, 1)
            total += Generator(Philox(i)).random() + RandomState(MT19937(i)).randn()
        return total, rng.random(dtype=np.float32)

    assert_whole(lambda seed: drawing(np.random.default_rng(seed)), 3, backend="c")


def test_a_state_that_is_set_between_calls_is_drawn_from():
    def drawing(rng):
        return [np.random.randn(), np.random.rand(), random.gauss(0, 1), rng.integers(9)]

    histories, usual = [], np.random.get_bit_generator()
    for version in (native(drawing), drawing):
        np.random.seed(1)
        random.seed(1)
        history = [version(rng := np.random.default_rng(1))]
        states = np.random.get_state(), random.getstate(), rng.bit_generator.state
        history += [version(rng), version(rng), version(rng)]
        np.random.set_state(states[0])
        random.setstate(states[1])
        rng.bit_generator.state = states[2]
        history += [version(rng), version(np.random.default_rng(2))]
        try:
            np.random.set_bit_generator(SFC64(0))
            histories.append([*history, version(rng)])
        finally:
            np.random.set_bit_generator(usual)
    assert_identical(*histories)


def test_generators_that_are_one_or_share_their_bits_stay_in_step():
    def drawing(a, b):
        total = 0.0
        for _ in range(99):
            total = 0.9 * total + a.normal() - b.normal() * a.random()
        return total

    def pairs():
        bits, legacy = MT19937(0), RandomState(0)
        return [(legacy, legacy), (legacy, RandomState(1)), (RandomState(bits), RandomState(bits))]

    assert_identical(*([f(*pair) for pair in pairs()] for f in (native(drawing), drawing)))


class Counting(random.Random):
    def random(self):
        TALLY["draws"] += 1
        return super().random()


TALLY = {"draws": 0}


def test_a_generator_with_other_methods_stays_in_python():
    def drawing(g):
        TALLY["draws"] = 0
        return np.array([g.uniform(1, 2) + TALLY["draws"] for _ in range(20)])

    patched = random.Random(0)
    patched.random = lambda: 0.25
    jitted = pijit.jit(drawing, wait=True, backend="c")
    for g in (patched, Counting(0)):
        twin = g if g is patched else Counting(0)
        assert_identical(jitted(g), drawing(twin))
    assert len(set(jitted(random.SystemRandom()))) == 20


@pytest.mark.parametrize("shuffle", [random.shuffle, np.random.shuffle])
def test_lists_are_shuffled_and_picked_from(shuffle):
    def drawing(count):
        items, total = [0.5 * i for i in range(count)], 0.0
        for _ in range(40):
            shuffle(items)
            total += items[0] + random.choice(items) + sum(random.sample(items, 3))
            total += random.choices(items, items)[0] + np.random.choice(items)
            total += random.choice([(0, 1), (1, 0), (2, 2)])[1] + (random.choice("ACGT") == "A")
        return items, total

    assert_whole(drawing, 50, backend="c")


class Walker:
    def __init__(self, rng):
        self.rng, self.start = rng, rng.random()

    def __mul__(self, n):
        return int(self.rng.random() < self.step) * n * n

    @property
    def step(self):
        return np.random.randn() + random.gauss(0, 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_check_without_frames_makes_a_redo_draw_the_same(backend):
    def counting(rng, n):
        unit, pick = functools.partial(random.uniform, 0), random.choice
        return sum(
            Walker(rng) * int(n[i]) + int(9 * unit(1) + sum(map(rng.exponential, (1, 2))))
            for i in range(len(n))
            if pick((0, 1, 1)) or rng.integers(2)
        )

    jitted, histories = pijit.jit(counting, wait=True, backend=backend), []
    jitted(np.random.default_rng(0), np.ones(82, int))
    assert not pijit.stats(jitted).breaks
    for version in (jitted, counting):
        np.random.seed(0)
        random.seed(0)
        rng, sizes = np.random.default_rng(0), (1, 2**40, 1)
        history = [version(rng, np.repeat([1, size], 41)) for size in sizes]
        histories.append([*history, *map(state, (rng, np.random.mtrand._rand, random._inst))])
    assert histories[0] == histories[1]
    assert "side-exit" in pijit.explain(jitted)


def test_a_side_exit_goes_on_with_the_stream():
    def gathering(x, picks):
        total = 0.0
        for i in range(len(picks)):
            total += np.random.randn() * random.gauss(0, 1) * x[picks[i]]
        return total

    as_plain(gathering, np.ones(5), np.array([1, 2, 3, 4] * 9 + [99]), backend="c")


def summed(g, count):
    total = 0.0
    for _ in range(count):
        total += g.random()
    return total


def collected(g, count):
    found = np.empty(count)
    for i in range(count):
        found[i] = g.random()
    return found


@pytest.mark.parametrize("make", GENERATORS)
def test_threads_share_out_one_stream(make):
    g, jitted, found = make(0), native(collected), collections.deque()
    found.append(jitted(g, 50_000))

    def drawing(version, count):
        found.extend(version(g, count) for _ in range(5))

    work = [(jitted, 50_000), (jitted, 50_000), (collected, 3000)]
    threads = [threading.Thread(target=drawing, args=each) for each in work]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    everything = np.concatenate(found)
    assert np.array_equal(np.sort(everything), np.sort(jitted(make(0), len(everything))))


class Stop(Exception):
    pass


@pytest.mark.parametrize("make", GENERATORS)
def test_a_long_loop_lets_a_thread_and_a_signal_handler_draw(make):
    g, jitted, drawn = make(0), native(summed), []
    jitted(g, 10**3), jitted(g, 10**4)

    def stop(*_):
        drawn.append(g.random())
        raise Stop

    def meddle():
        time.sleep(0.02)
        drawn.extend(g.random() for _ in range(200))
        signal_main_thread(SPARE_SIGNAL)

    usual = signal.signal(SPARE_SIGNAL, stop)
    try:
        with pytest.raises(Stop):
            (thread := threading.Thread(target=meddle)).start()
            jitted(g, 10**11)
    finally:
        thread.join()
        signal.signal(SPARE_SIGNAL, usual)
    (thread := threading.Thread(target=lambda: drawn.append(g.random()), daemon=True)).start()
    thread.join(20)
    assert len(set(drawn)) == 202


def test_ctrl_c_leaves_the_stream_at_the_last_draw():
    def counting(rng, limit):
        count = 0
        try:
            while count < limit:
                count += 1 + int(rng.random() > 1)
        except KeyboardInterrupt:
            return count

    jitted, rng = native(counting), np.random.default_rng(0)
    jitted(np.random.default_rng(0), 1.0)
    threading.Timer(0.05, signal_main_thread, [signal.SIGINT]).start()
    count = jitted(rng, 1e11)
    assert rng.random() == Generator(PCG64(0).advance(count)).random()


def placed(w, rng, legacy, own):
    total = 0.0
    for _ in range(30):
        for g in (rng, legacy):
            total += g.normal(w[0], w[1]) * g.uniform(w[0], 9.0) + g.exponential(w).sum()
            total += g.laplace(w[0], w[1]) * g.gumbel(w[1], w[0]) + g.logistic(w, 2.0)[1]
            total += g.lognormal(w[0], w[1]) + g.gamma(2.0, w[1]) * g.rayleigh(w[0])
            total += g.choice(w) * g.permutation(w)[0] + g.poisson(3.0)
        a, b = float(w[0]), float(w[1])
        total += own.gauss(a, b) * own.uniform(a, b) + own.expovariate(b) + own.choice([a, b])
        total += own.normalvariate(a, b) * own.lognormvariate(a, b) + own.gammavariate(2.0, b)
    return total


@pytest.mark.parametrize("backend", BACKENDS)
def test_locations_and_scales_have_gradients(backend):
    w, generators = np.array([0.3, 0.7]), [make(0) for make in GENERATORS]
    expected = [
        (placed(w + h, *copy.deepcopy(generators)) - placed(w - h, *copy.deepcopy(generators)))
        / 2e-6
        for h in 1e-6 * np.eye(2)
    ]
    twins, gradient = copy.deepcopy(generators), pijit.grad(placed, wait=True, backend=backend)
    with calls_to_python() as slots:
        np.testing.assert_allclose(gradient(w, *generators), expected, rtol=1e-6)
    placed(w, *twins)
    assert list(map(state, generators)) == list(map(state, twins))
    assert not pijit.stats(gradient).breaks and not (slots and backend == "c")


def test_a_shape_has_no_gradient():
    with pytest.raises(pijit.GradientError):
        pijit.grad(lambda a, rng: rng.gamma(a, a), backend="numpy")(2.0, np.random.default_rng(0))


def branching(rng, x, depth):
    """The weight of a random tree. Its ints outgrow 64 bits if the tree starts at a large depth."""
    if rng.random() < 0.45 or random.randrange(9) < depth % 10:
        return x * rng.normal(x) + depth * depth % 3
    return branching(rng, 0.9 * x, depth + 1) + branching(rng, np.sin(x), depth + 2)


def forest(x, rng, depths):
    total = 0.0
    for depth in depths:
        total += branching(rng, x, int(depth))
    return total


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_recursion_draws_and_has_a_gradient(backend):
    def history(function, x=0.7):
        random.seed(0)
        rng, starts = np.random.default_rng(0), (0, 10**10, 0)
        found = [function(x, rng, np.repeat([0, start], 20)) for start in starts]
        return np.array([*found, rng.random(), random.random()])

    jitted, gradient = (f(forest, wait=True, backend=backend) for f in (pijit.jit, pijit.grad))
    for version in (jitted, gradient):
        version(0.7, np.random.default_rng(0), np.zeros(40, int))
        assert not pijit.stats(version).breaks
    np.testing.assert_allclose(history(jitted), expected := history(forest))
    slopes = (history(forest, 0.7 + 1e-6) - history(forest, 0.7 - 1e-6)) / 2e-6
    np.testing.assert_allclose(history(gradient), [*slopes[:3], *expected[3:]], rtol=1e-6)


def test_a_replaced_method_of_random_is_honoured(monkeypatch):
    jitted = pijit.jit(lambda: random.betavariate(2.0, 3.0), wait=True)
    assert jitted() > 0
    monkeypatch.setattr(random.Random, "gammavariate", lambda *args: 0.0)
    assert jitted() == 0


@pytest.mark.parametrize("is_made_inside", [False, True])
def test_a_method_that_is_replaced_on_one_generator_is_honoured(is_made_inside):
    def draws(generator, is_replaced):
        generator = random.Random(1) if is_made_inside else generator
        uniform, first = generator.uniform, generator.uniform(0.0, 8.0)
        if is_replaced:
            generator.random = [0.25, 0.5, 0.75].pop
        return first, [uniform(0.0, 8.0) for _ in range(2)]

    jitted, own, plain = pijit.jit(draws, wait=True, backend="numpy"), *map(random.Random, (1, 1))
    for is_replaced in (False, True):
        assert jitted(own, is_replaced) == draws(plain, is_replaced)
    native = pijit.jit(lambda generator: generator.uniform(0.0, 8.0), wait=True)
    assert native(random.Random(1)) == random.Random(1).uniform(0.0, 8.0)
    own.random = lambda: 0.5
    assert native(own) == 4
