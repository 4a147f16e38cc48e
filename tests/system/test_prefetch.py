"""`prefetch`: order, copies, bounds, errors and closing."""

import collections
import dataclasses
import itertools
import threading
import time
import types

import numpy as np
import pytest
from processes import eventually, run
from systems import needs_fork

import pijit
from pijit.executor.run import prefetch

Pair = collections.namedtuple("Pair", "x label")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    x: np.ndarray


def test_nested_batches_of_changing_shapes_arrive_in_order():
    def batch(n):
        return {"x": [np.full((n, 2), n, np.float32), Pair(np.arange(n), "a")], "n": (n, None)}

    got = list(pijit.prefetch(map(batch, range(6))))
    np.testing.assert_equal(got, list(map(batch, range(6))))
    assert got[3]["x"][0].dtype == np.float32 and type(got[3]["x"][1]) is Pair


class Batch:
    def __init__(self, x):
        self.parts, self.itself, self.lock = {"x": x}, self, threading.Lock()


class Slotted:
    __slots__ = ("__x", "unset")

    def __init__(self, x):
        self.__x = x

    def get(self):
        return self.__x


HOLDERS = {
    "slots": (Slotted, Slotted.get),
    "proxy": (lambda x: types.MappingProxyType({"x": x}), lambda batch: batch["x"]),
    "object": (Batch, lambda batch: batch.parts["x"]),
    "deque": (lambda x: collections.deque([x]), lambda batch: batch[0]),
    "UserDict": (lambda x: collections.UserDict(x=x), lambda batch: batch["x"]),
    "array": (lambda x: x, lambda batch: batch),
    "view": (lambda x: x[::2], lambda batch: batch),
    "dataclass": (Record, lambda batch: batch.x),
    "namespace": (lambda x: types.SimpleNamespace(x=[x]), lambda batch: batch.x[0]),
    "defaultdict": (lambda x: collections.defaultdict(list, x=x), lambda batch: batch["x"]),
    "masked": (lambda x: np.ma.array(x, mask=False, copy=False), lambda batch: batch.filled()),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_source_may_reuse_its_buffer(holder):
    (wrap, unwrap), buffer = HOLDERS[holder], np.zeros(4)

    def source():
        batch = wrap(buffer)
        for step in range(5):
            buffer[:] = step
            yield batch

    assert [unwrap(batch)[0] for batch in list(pijit.prefetch(source()))] == [0, 1, 2, 3, 4]


def test_mapped_file_is_read_ahead(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.int32, "w+", shape=(3, 2))
    mapped[:] = [[0], [1], [2]]
    batches = list(pijit.prefetch(mapped))
    assert {type(batch) for batch in batches} == {np.ndarray} and batches[2].tolist() == [2, 2]


@pytest.mark.parametrize("depth", [1, 3])
def test_source_runs_ahead_by_the_depth(depth):
    made = []
    with pijit.prefetch((made.append(n) for n in itertools.count()), depth) as batches:
        for taken in range(3):
            assert eventually(lambda: len(made) >= taken + depth)  # noqa: B023
            time.sleep(0.02)
            assert len(made) == taken + depth
            next(batches)


@pytest.mark.parametrize("kind", [LookupError, SystemExit])
def test_error_arrives_in_order_with_its_type_and_traceback(kind):
    def failing_source():
        yield from range(2)
        raise kind("the disk is gone")

    batches = pijit.prefetch(failing_source(), depth=4)
    time.sleep(0.02)
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(kind, match="the disk is gone") as caught:
        next(batches)
    assert caught.traceback[-1].name == "failing_source" and list(batches) == []


def endless(closed):
    try:
        yield from itertools.count()
    finally:
        closed.append(threading.current_thread())


def test_closing_stops_the_source():
    closed = []
    with pijit.prefetch(source := endless(closed)) as batches:
        assert next(batches) == 0
    assert not closed[0].is_alive() and list(batches) == list(source) == []


def test_leaving_the_loop_stops_the_source():
    closed = []
    for batch in pijit.prefetch(endless(closed)):
        if batch == 3:
            break
    assert eventually(lambda: closed and not closed[0].is_alive())


def test_closing_does_not_hang_on_a_blocked_source(monkeypatch):
    monkeypatch.setattr(prefetch, "CLOSING_PATIENCE", 0.01)
    blocked, gate, closed = threading.Event(), threading.Event(), []
    batches = pijit.prefetch(blocked.set() or gate.wait() for _ in endless(closed))
    blocked.wait()
    batches.close()
    assert list(batches) == [] and not closed
    gate.set()
    assert eventually(lambda: closed)


def test_threads_may_share_it():
    batches, got = pijit.prefetch(range(300)), []
    threads = [threading.Thread(target=got.extend, args=[batches]) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(got) == list(range(300))


def test_source_keeps_the_callers_errstate():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        next(pijit.prefetch(1 / np.zeros(n) for n in [1]))


def test_bad_arguments():
    with pytest.raises(ValueError, match="depth"):
        pijit.prefetch([], depth=0)
    with pytest.raises(TypeError):
        pijit.prefetch([], depth=1.5)
    with pytest.raises(ValueError, match="'tpu'"):
        pijit.prefetch([], device="tpu")
    with pytest.raises(TypeError, match="not iterable"):
        pijit.prefetch(3)


def test_inside_a_jitted_function():
    def total(data):
        result = 0.0
        for batch in pijit.prefetch(data):
            result += (batch * batch).sum()
        return result

    jitted, data = pijit.jit(total, backend="numpy"), [np.ones(3), np.ones(3)]
    assert jitted(data) == jitted(data) == 6


@needs_fork
def test_neither_fork_nor_exit_hangs():
    done = run("""
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork beside threads
        batches = pijit.prefetch(n or threading.Event().wait() for n in [1, 0])
        if not os.fork():
            try:
                next(batches)
            except RuntimeError as error:
                print(error)
        else:
            assert os.wait()[1] == 0 and next(batches) == 1
    """)
    assert "fork" in done.stdout and done.stderr == ""
