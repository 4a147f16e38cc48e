"""The tier policy, with its clocks and thresholds set by hand so that no test depends on timing."""

import itertools
import random
import time

import numpy as np
import pytest
from behaviour import opaque, vector
from oracle import assert_same

import pijit
from pijit._runtime import tiers
from pijit._wrapper import dispatcher_of
from pijit.tracer.driver.costs import Costs


@pytest.fixture(autouse=True)
def no_tensors(refereed, monkeypatch):
    monkeypatch.setattr(pijit.Tensor, "_are_in_use", False)


@pytest.fixture
def no_credit(monkeypatch):
    """A trace is begun, and cut short within its first hundred steps."""
    steps_until = tiers._steps_until

    def few_steps(deadline):
        monkeypatch.setattr(tiers, "_steps_until", steps_until)
        yield from range(30)
        raise tiers.OutOfTime

    monkeypatch.setattr(tiers, "_steps_until", few_steps)
    monkeypatch.setattr(tiers, "CREDIT", tiers.SHORTEST_TRACE)


def orbit(x, count):
    total = 0.0
    for _ in range(count):
        x = 3.9 * x * (1 - x)
        total += x * x if x > 0.5 else -x
    return total


def with_a_break(x):
    y = np.sin(x) * 2 + np.cos(x) * 3 + np.tanh(x) * 4
    return np.exp(y / opaque(y[0])) + y


@pytest.mark.parametrize(("function", "args"), [(orbit, (0.3, 50)), (with_a_break, (vector(),))])
def test_a_trace_is_put_off_until_the_user_waits(function, args, no_credit):
    jitted = pijit.jit(function)
    for _ in range(3):
        assert_same(jitted(*args), function(*args))
    assert not pijit.stats(jitted).graphs and "trace-budget" in pijit.explain(jitted)
    pijit.wait()
    assert_same(jitted(*args), function(*args))
    assert pijit.stats(jitted).native_calls == 1


@pytest.mark.parametrize("options", [{"wait": True}, {"fullgraph": True}, {"backend": "numpy"}])
def test_options_lift_the_budget(options, no_credit):
    (jitted := pijit.jit(orbit, **options))(0.3, 50)
    assert pijit.stats(jitted).graphs == 1


def test_a_function_that_may_reach_tensors_has_no_budget(no_credit):
    weight = pijit.Tensor(0.3, requires_grad=True)
    (jitted := pijit.jit(lambda: orbit(weight, 5)))().backward()
    assert pijit.stats(jitted).graphs == 1


def calling(x, count):
    return orbit(x + 0.1, count) + 1


@pytest.mark.parametrize("function", [orbit, calling])
def test_a_long_call_is_traced_at_a_loop_head(function, no_credit, monkeypatch):
    jitted = pijit.jit(function)
    dispatcher = dispatcher_of(jitted)

    def at_once(gate, seconds):
        dispatcher.budget._balance = 100
        gate.open()

    monkeypatch.setattr(type(dispatcher.long_call), "close_for", at_once)
    monkeypatch.setattr(tiers, "LONG_RUN", 0)
    assert jitted(0.3, 200_000) == function(0.3, 200_000)
    assert [variant.start for variant in dispatcher.variants] != ["the call"]
    assert pijit.stats(jitted).graphs


def test_a_gate_opens_by_itself():
    gate = dispatcher_of(pijit.jit(orbit)).long_call
    gate.close_for(0.01)
    deadline = time.monotonic() + 60
    while not gate:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_scalar_loop_stays_in_cpython_until_it_is_compiled(gated_compiler):
    jitted, ops = pijit.jit(orbit), []
    with pijit.profile() as profile:
        ops.append(jitted(0.3, 5000))
    assert ops == [orbit(0.3, 5000)] and not any(profile.lines.values())
    gated_compiler.open()
    pijit.wait()
    assert jitted(0.3, 5000) == ops[0] and pijit.stats(jitted).native_calls == 1


def test_a_loop_of_little_but_host_calls_stays_in_cpython():
    def count(n):
        return sum([random.vonmisesvariate(0, 0) < 0.5 for _ in range(n)])

    (jitted := pijit.jit(count))(1000)
    assert not pijit.stats(jitted).graphs and "[host-call]" in pijit.explain(jitted)


def judged(referee, with_graphs, plain, calls=20):
    """Return which of some calls ran plain, given their times either way."""
    history = []
    for _ in range(calls):
        history.append(referee.runs_plain)
        if referee.has_rejected:
            referee.note_rejected_call(plain)
        elif referee.runs_plain:
            referee.note_plain_call(plain)
        elif referee.is_watching:
            referee.note_call(with_graphs)
    return history


@pytest.mark.parametrize(("slowdown", "is_rejected"), [(1.5, False), (5, True)])
def test_a_function_that_never_stops_tracing_gets_a_trial(slowdown, is_rejected):
    referee = tiers.Referee(lambda: Costs(plain=1e-4))
    for _ in range(2):
        referee.reopen()
        referee.note_restless_call(slowdown)
    assert referee.runs_plain
    while not referee.note_plain_call(1.0):
        pass
    assert referee.has_rejected == is_rejected


def test_a_sure_gain_needs_no_trial():
    calls = itertools.count(1)
    referee = tiers.Referee(lambda: Costs(plain=10, native=1).times(next(calls)))
    assert not any(judged(referee, 1.0, 100.0)) and not referee.is_watching


@pytest.mark.parametrize("options", [{"wait": True}, {"backend": "numpy"}])
def test_graphs_that_were_asked_for_get_no_trial(options, refereed):
    jitted = pijit.jit(lambda x: np.sort(x), **options)
    while (referee := jitted._dispatcher.referee).is_watching:
        jitted(np.ones(5000))
        assert not referee.runs_plain


def test_a_sure_gain_in_a_small_part_of_the_call_is_tried():
    calls = itertools.count(1)
    referee = tiers.Referee(lambda: Costs(plain=0.1, native=0.01).times(next(calls)))
    assert judged(referee, 1.0, 0.9)[2:] == [True] * 18


def test_a_doubtful_gain_gets_one_trial_and_a_narrow_one_two():
    referee = tiers.Referee(lambda: Costs(plain=2, native=1))
    assert judged(referee, 0.1, 0.5) == [False, False, True] + [False] * 17
    referee.reopen()
    assert judged(referee, 0.1, 0.2) == [False, False, True] * 2 + [False] * 14


def test_slow_graphs_go_back_to_cpython_and_are_tried_again_at_little_cost():
    referee = tiers.Referee(lambda: Costs(plain=1, native=1))
    history = judged(referee, 0.3, 0.1, calls=5000)
    assert history[2:100] == [True] * 98
    assert 2 < history.count(False) < 15


def test_a_longer_call_reopens_the_verdict():
    referee = tiers.Referee(lambda: Costs(plain=1, native=1))
    judged(referee, 0.003, 0.001)
    assert judged(referee, 0.01, 1.0, calls=6) == [True, False, False, True, False, False]
