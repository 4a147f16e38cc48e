"""Changes to globals, cells, attributes, lists and dicts happen once, and in order."""

import contextlib
import dataclasses
import functools
import io
import logging
import signal
import types
from typing import NamedTuple

import numpy as np
import pytest
from behaviour import as_plain, assert_alike, assert_whole, vector
from oracle import BACKENDS
from systems import ALARM, set_alarm

import pijit

STEPS = 0


@dataclasses.dataclass
class State:
    u: np.ndarray
    time: float = 0.0
    count: int = 0
    history: list = dataclasses.field(default_factory=list)

    @property
    def energy(self):
        return self.u @ self.u

    def step(self, dt):
        self.u = self.u - dt * np.sin(self.u)
        self.time += dt
        self.count += 1
        self.history.append(self.energy)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_object_is_stepped_in_one_graph(backend):
    def simulating(state):
        for _ in range(10):
            state.step(0.25)
        return len(state.history)

    assert_whole(simulating, State(vector()), backend=backend)


def test_objects_made_inside_come_out_whole():
    class Pair(NamedTuple):
        state: State
        step: functools.partial

    def making(x):
        state = State(x, history=[])
        pair = Pair(state, functools.partial(State.step, state, dt=0.5))
        for _ in range(10):
            pair.step()
        return pair.state, pair.state is state

    assert_whole(making, vector())


def test_globals_and_cells_change_once_for_each_call(monkeypatch):
    monkeypatch.setitem(globals(), "STEPS", 0)
    total = 0.0

    def counting(x):
        global STEPS
        nonlocal total
        for value in x:
            STEPS += 1
            total += value

    jitted = pijit.jit(counting, fullgraph=True, backend="numpy")
    for _ in range(40):
        jitted(np.ones(8))
    assert (STEPS, total) == (320, 320)
    assert pijit.stats(jitted).graphs < 5


def test_items_of_outside_lists_and_dicts_are_assigned():
    def assigning(x, items, table):
        for value in x:
            items[0] += value
            table["best"] = max(table["best"], value)

    assert_whole(assigning, vector(), [np.float64(0), "kept"], {"best": np.float64(0), "other": 1})


CHANGES = [
    lambda items, table, v: items.insert(0, v),
    lambda items, table, v: items.pop(),
    lambda items, table, v: items.extend([v, v]),
    lambda items, table, v: items.extend(items),
    lambda items, table, v: items.reverse(),
    lambda items, table, v: (items.append(v), items[-2], items[0], len(items), v in items),
    lambda items, table, v: (items.append(v), list(items), items[-2:], bool(items)),
    lambda items, table, v: table.setdefault(len(table), v),
    lambda items, table, v: table.update(a=v, b=v),
    lambda items, table, v: table.pop("a", None),
    lambda items, table, v: table["rows"].append(v),
    lambda items, table, v: table.clear(),
]


@pytest.mark.parametrize("change", CHANGES)
def test_outside_containers_change_their_size(change):
    def changing(x, items, table):
        return np.sin(x) + x, change(items, table, x.sum()), len(items), len(table)

    items = [1.0, 2.0, 3.0, 4.0]
    as_plain(changing, vector(), items, {"a": 0.0, "rows": items})


def test_two_arguments_may_be_one_object_in_only_some_calls():
    def moving(source, target):
        target.time += source.u[0]
        return source.time

    jitted = pijit.jit(moving, fullgraph=True, backend="numpy")
    for is_same in (False, True, False):
        first = State(np.ones(3))
        assert jitted(first, first if is_same else State(np.ones(3))) == is_same


def test_an_attribute_is_also_an_item_of_the_objects_dict():
    def by_attribute(x, owner, table):
        owner.level = x.sum()
        return table["level"]

    def by_item(x, owner, table):
        table["level"] = x.sum()
        return owner.level

    for function in (by_attribute, by_item):
        jitted = pijit.jit(function, backend="numpy")
        for is_own in (False, True, False, True):
            owner = State(vector())
            owner.level = 0.0
            table = vars(owner) if is_own else dict(vars(owner))
            assert jitted(np.ones(3), owner, table) == 3 * is_own


def test_a_global_is_also_an_item_of_the_modules_dict(monkeypatch):
    def by_name(x, table):
        global STEPS
        STEPS = x.sum()
        return table["STEPS"]

    def by_item(x, table):
        table["STEPS"] = x.sum()
        return STEPS

    for function in (by_name, by_item):
        monkeypatch.setitem(globals(), "STEPS", 0)
        assert pijit.jit(function, backend="numpy")(np.ones(3), globals()) == 3


def test_two_objects_may_share_their_attributes():
    def moving(source, target):
        target.time += source.u[0]
        return source.time

    first, second = State(np.ones(3)), State(np.ones(3))
    second.__dict__ = vars(first)
    assert pijit.jit(moving, backend="numpy")(first, second) == 1


def test_attributes_are_made_in_the_order_of_the_run():
    def naming(x, owner):
        for value in x:
            if value > 0.5:
                owner.high = value
            else:
                owner.low = value

    as_plain(naming, vector(), types.SimpleNamespace())
    as_plain(naming, vector()[::-1], types.SimpleNamespace())


def test_an_attribute_that_is_not_assigned_is_still_read_from_the_class():
    class Defaulted:
        level = 1.0

    def reading(x, owner):
        if x[0] > 0.5:
            owner.level = x[0]
        return owner.level

    as_plain(reading, vector(), Defaulted())


def test_code_at_a_break_sees_earlier_changes():
    def peek(state):
        return eval("len(state.history)", {"state": state})

    def showing(state):
        for _ in range(6):
            state.step(0.25)
            print(state.count, peek(state))

    as_plain(showing, State(vector()))


def test_changes_before_an_error_stand():
    def failing(state, picks):
        for pick in picks:
            state.step(0.25)
            state.time += state.u[pick]

    as_plain(failing, State(vector()), np.array([0, 1, 2, 3, 4, 50]))


class _Interrupting(io.StringIO):
    """Ctrl-C comes a moment after the first print."""

    def write(self, text):
        set_alarm(0.02)


@pytest.fixture
def ctrl_c():
    before = signal.signal(ALARM, signal.default_int_handler)
    yield lambda: contextlib.redirect_stdout(_Interrupting())
    set_alarm(0)
    signal.signal(ALARM, before)


def spinning(state):
    print()
    while state.time >= 0:
        state.time += 1.0
        state.count += 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_reaches_the_handler_with_the_changes_so_far(backend, ctrl_c):
    def handling(state):
        try:
            spinning(state)
        except KeyboardInterrupt:
            return state.count
        finally:
            state.history.append("closed")

    jitted, state = pijit.jit(handling, wait=True, backend=backend), State(vector())
    with ctrl_c():
        count = jitted(state)
    assert_alike([state.count, state.time, state.history], [count, float(count), ["closed"]])
    assert count > 0 and pijit.stats(jitted).graphs


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_reaches_the_caller_with_the_changes_so_far(backend, ctrl_c):
    jitted, state = pijit.jit(spinning, wait=True, backend=backend), State(vector())
    with ctrl_c(), pytest.raises(KeyboardInterrupt):
        jitted(state)
    assert state.count == state.time > 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_timeout_reaches_the_caller_with_the_changes_so_far(backend, ctrl_c):
    def time_out(number, frame):
        raise TimeoutError

    signal.signal(ALARM, time_out)
    jitted, state = pijit.jit(spinning, wait=True, backend=backend), State(vector())
    with ctrl_c(), pytest.raises(TimeoutError):
        jitted(state)
    assert state.count == state.time > 0


def searching(visits, state, depth):
    visits[1] += 1
    state.count += 1
    if depth > 0:
        searching(visits, state, depth - 1)
        searching(visits, state, depth - 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_in_a_recursion_keeps_the_changes_so_far(backend, ctrl_c):
    def search(visits, state):
        print()
        visits[0] = 7
        state.history.append(1.0)
        searching(visits, state, 60)

    jitted = pijit.jit(search, wait=True, backend=backend)
    visits, state = np.zeros(3, int), State(vector())
    with ctrl_c(), pytest.raises(KeyboardInterrupt):
        jitted(visits, state)
    assert visits[0] == 7 and visits[2] == 0 and state.history == [1.0]
    assert state.count > 60 and 0 <= visits[1] - state.count <= 1
    assert pijit.stats(jitted).graphs == 1 and not pijit.stats(jitted).breaks


def test_the_programs_own_streams_and_log_handlers_see_each_change(monkeypatch):
    state, seen = types.SimpleNamespace(step=0), []

    class Stream(io.StringIO):
        def write(self, text):
            seen.append(state.step)

    def stepping(x, show):
        for step in range(6):
            state.step, x = step, np.sin(x) * 2 + 1
            show("next")
        return x

    logger = logging.Logger("steps")
    logger.addHandler(logging.NullHandler())
    monkeypatch.setitem(logging.root.manager.loggerDict, "steps", logger)
    jitted = pijit.jit(stepping, backend="numpy")
    for show in (print, logger.error):
        jitted(np.ones(3), show)
    assert not pijit.stats(jitted).breaks
    logger.addFilter(lambda record: seen.append(state.step))
    jitted(np.ones(3), logger.error)
    with contextlib.redirect_stdout(Stream()):
        jitted(np.ones(3), print)
    assert seen == [*range(6), *np.repeat(range(6), 2)]


@pytest.mark.parametrize("place", ["attribute", "item", "key", "cell"])
def test_an_object_is_finalised_where_it_is_let_go_of(place):
    class Lease:
        def __del__(self):
            state.free += 1

    def work(x):
        nonlocal held
        if place == "attribute":
            state.lease = None
        elif place == "cell":
            held = None
        else:
            (items if place == "item" else table)[0] = None
        return np.sin(x) * 2 + np.cos(x) * state.free

    jitted = pijit.jit(work, backend="numpy")
    for make, free in [(object, 0), (Lease, 1)]:
        state = types.SimpleNamespace(free=0, lease=make())
        held, items, table = make(), [make()], {0: make()}
        assert jitted(np.zeros(1)) == free
        state.lease = held = items = table = None
