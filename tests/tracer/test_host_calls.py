"""Prints, log lines, progress bars and draws stay inside the graph, in order."""

import contextlib
import io
import logging
import random
import threading
import time
import types
import warnings

import numpy as np
import pytest
from behaviour import as_plain, assert_alike, assert_whole, observed, opaque, vector
from draws import calls_to_python
from oracle import BACKENDS
from tqdm import tqdm, trange

import pijit

LOGGER = logging.getLogger(__name__)


@pytest.mark.parametrize("backend", BACKENDS)
def test_prints_and_draws_leave_the_loop_whole(backend):
    def diffusing(u, rng):
        for i in range(20):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) + rng.normal(size=6) * random.random()
            if i % 5 == 0:
                print(f"step {i:3d} {u.max():.3f}", u[:2].round(3), np.random.randint(9), sep="|")

    assert assert_whole(diffusing, vector(), np.random.RandomState(1), backend=backend).fallback_ops


DRAWS = [
    lambda rng, x: rng.normal(x, 2.0),
    lambda rng, x: rng.integers(5, size=(2, 3), dtype=np.int8),
    lambda rng, x: rng.random(dtype=np.float32),
    lambda rng, x: rng.choice(x, 3, replace=False, p=x / x.sum()),
    lambda rng, x: rng.choice(x),
    lambda rng, x: rng.permutation(x),
    lambda rng, x: rng.shuffle(x),
    lambda rng, x: rng.poisson(x[0]),
    lambda rng, x: rng.dirichlet(x, size=2),
    lambda rng, x: np.random.randn(2, 3),
    lambda rng, x: np.random.choice(5),
    lambda rng, x: np.random.permutation(4),
    lambda rng, x: (np.random.seed(3), np.random.rand()),
    lambda rng, x: np.random.default_rng(5).uniform(size=2),
    lambda rng, x: random.randint(1, 6) + random.gauss(0, 1),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_draw_is_from_the_callers_stream(draw):
    def drawing(x, seed):
        rng = np.random.default_rng(seed)
        return draw(rng, x), rng.random(), x * 2

    assert_whole(drawing, vector(), 4)


def test_a_draw_that_raises_reaches_the_handler():
    def drawing(x):
        for i in range(8):
            try:
                x[i] += np.random.normal(0, 0.5 - x[i])
            except ValueError as error:
                print(i, error)

    as_plain(drawing, vector())


@pytest.mark.parametrize("scale", [1.0, -1.0])
def test_a_draw_that_raises_misses_a_handler_that_has_ended(scale):
    def drawing(x, scale):
        try:
            id(x)
            x = np.sin(x) + x
        except ValueError:
            return None
        return x + np.random.normal(0, scale)

    as_plain(drawing, vector(), scale)


def test_a_host_call_that_raises_has_the_users_frame_once():
    def drawing(x, scale):
        id(x)
        x = np.sin(x) + x
        return x + np.random.normal(0, scale)

    as_plain(drawing, vector(), -1.0)


def test_a_print_follows_a_redirection():
    def redirecting(x):
        buffer = io.StringIO()
        with contextlib.redirect_stdout(buffer):
            print("inside", x.argmax())
        print("outside")
        return buffer.getvalue()

    as_plain(redirecting, vector())


def test_a_log_line_follows_a_change_to_its_handler(caplog):
    def muting(x, handler):
        handler.level = logging.ERROR
        LOGGER.warning("hidden")
        handler.level = logging.NOTSET
        LOGGER.warning("shown")
        return x + 1

    pijit.jit(muting, backend="numpy")(vector(), caplog.handler)
    assert caplog.messages == ["shown"]


def test_a_draw_of_a_big_int_is_exact():
    as_plain(lambda x: (np.sin(x) + x, random.randint(0, 2**80)), vector())


def test_a_print_shows_the_array_as_it_was_then():
    def showing(x):
        text, pair = f"{x}", [x, 1]
        x *= 2
        print(text, pair)

    assert_whole(showing, vector())


def test_a_format_that_fails_for_some_values_raises_where_it_is_written():
    def formatting(x):
        text = "%d" % x[0]  # noqa: UP031
        x[1] += 1
        return text

    as_plain(formatting, np.array([np.nan, 0.0]), is_captured=False)


def test_nothing_is_printed_or_drawn_twice_at_a_side_exit():
    def gathering(x, picks):
        total = 0.0
        for i in range(len(picks)):
            print(i)
            total += np.random.rand() * x[picks[i]]
        return total

    as_plain(gathering, vector(), np.array([1, 2, 3, 4, 5, 99]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_log_record_has_the_users_file_and_line(backend, caplog):
    def logging_(x):
        for i in range(6):
            x = x * 2
            LOGGER.warning("step %d: %.1f", i, x[0])
        return x

    jitted = pijit.jit(logging_, wait=True, fullgraph=True, backend=backend)
    histories = []
    for version in (jitted, logging_):
        caplog.clear()
        version(vector())
        histories.append([(r.pathname, r.lineno, r.funcName, r.message) for r in caplog.records])
    assert histories[0] == histories[1] != []


def test_progress_bars_count_every_step():
    def stepping(x, file):
        for i in tqdm(range(20), file=file, bar_format="a{n}"):
            x = x * 0.9 + i
        with tqdm(total=9, file=file, bar_format="b{n}{postfix}") as bar:
            for _ in range(9):
                x = x + 1
                bar.update(1)
            bar.set_postfix(loss=x[0])
        for i in trange(30, file=file, bar_format="c{n}"):
            if i == 12:
                break
            x = x * 0.5
        return x

    jitted, files = pijit.jit(stepping, backend="numpy"), (io.StringIO(), io.StringIO())
    assert_alike(jitted(vector(), files[0]), stepping(vector(), files[1]))
    actual, expected = ([x.split("\r")[-1] for x in f.getvalue().split("\n")] for f in files)
    assert actual == expected
    assert pijit.stats(jitted).graphs and not pijit.stats(jitted).breaks


def test_a_long_loop_tells_its_bar_only_now_and_then():
    def stepping(x, file, last):
        for _ in tqdm(range(6), "outer", file=file, bar_format="{desc}{n}"):
            for i in tqdm(range(50_000), "inner", file=file, bar_format="{desc}{n}"):
                x = 0.5 * x + i
                if i == last:
                    break
        return x

    jitted = pijit.jit(stepping, wait=True, fullgraph=True, backend="c")
    for last in (np.int64(30_001), np.int64(-1)):
        with calls_to_python() as slots:
            jitted(1.0, file := io.StringIO(), last)
        assert file.getvalue().rstrip().endswith("outer6") and len(slots) < 6000
        assert f"inner{50_000 if last < 0 else last}" in file.getvalue()


@pytest.mark.parametrize("items", [[0.5] * 300, [(1, 2.0)] * 40, (1.0, 2) * 99, vector()])
def test_a_bar_goes_over_a_sequence_or_its_enumeration(items):
    def stepping(items, file):
        total = 0.0
        for item in (bar := tqdm(items, "a", file=file, bar_format="{desc}{n}/{total}")):
            total = 0.5 * total + np.sum(item)
        for i, item in tqdm(enumerate(items), "b", file=file, bar_format="{desc}{n}/{total}"):
            total += i * np.sum(item)
        return total, bar

    outcomes = []
    for version in (pijit.jit(stepping, wait=True, fullgraph=True, backend="numpy"), stepping):
        total, bar = version(items, file := io.StringIO())
        lines = [line.split("\r")[-1] for line in file.getvalue().split("\n")]
        outcomes.append([total, bar.n, bar.iterable is items, lines])
    assert_alike(*outcomes)


class Doubt(UserWarning):
    pass


def doubting(x):
    warnings.warn(f"{x:.1f} is large", Doubt, stacklevel=2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("action", ["always", "default", "error"])
def test_a_warning_has_the_users_line_and_meets_the_filters(backend, action):
    def watching(x):
        for i in range(len(x)):
            x[i] *= 2
            if x[i] > 1:
                warnings.warn("over one", stacklevel=1)
                doubting(x[i])
        return sum(int(each) * 2**62 * 4 for each in x if not warnings.warn("late", stacklevel=1))

    jitted, histories = pijit.jit(watching, wait=True, backend=backend), []
    for version in (jitted, watching):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings(action, module=__name__)
            seen = [observed(version, (vector(),), __file__) for _ in range(2)]
        histories.append([seen, [(repr(w.message), w.filename, w.lineno) for w in caught]])
    assert_alike(*histories)
    assert "opaque-call" not in pijit.explain(jitted)


@pytest.mark.parametrize("other", [0.0, 1e-8, 1e-6, 1e-3, np.nan, np.inf])
def test_numpys_checks_stay_in_the_loop_and_fail_as_they_would(other):
    def checking(x, other):
        for i in range(8):
            x[i] += 1
            y = x + other * (i == 5)
            np.testing.assert_array_almost_equal(x, y, 2)
            np.testing.assert_almost_equal(x[0], y[0], decimal=5)
            np.testing.assert_allclose(x, y, rtol=1e-7, err_msg=f"step {i}")
            np.testing.assert_array_equal(x * np.nan, y * np.nan)
            np.testing.assert_array_less(0, x)
            np.testing.assert_equal(x.shape, (8,))
            np.testing.assert_(i < 8, "too far")
            np.testing.assert_equal(x[0], y[0])

    stats = as_plain(checking, vector(), other)
    assert other or not stats.breaks


def test_a_progress_bar_goes_on_across_breaks():
    def stepping(x, file):
        for i in tqdm(range(20), file=file, bar_format="{n}"):
            x = np.sin(x) * 0.9 + np.cos(x) * opaque(i)
        return x

    file = io.StringIO()
    assert_alike(pijit.jit(stepping, backend="numpy")(vector(), file), stepping(vector(), file))
    assert [line.split("\r")[-1] for line in file.getvalue().splitlines(True)].count("20\n") == 2


def test_a_loop_that_sleeps_sees_what_another_thread_changes():
    def waiting(x, state):
        for _ in range(2000):
            if state.is_done:
                return x
            print(end="")
            time.sleep(0.001)
        return None

    class Trigger(io.StringIO):
        def write(self, text):
            threading.Thread(target=setattr, args=(state, "is_done", True)).start()

    state = types.SimpleNamespace(is_done=False)
    with contextlib.redirect_stdout(Trigger()):
        assert pijit.jit(waiting, backend="numpy")(vector(), state) is not None


def test_a_long_first_call_moves_to_native_code_and_repeats_nothing(numpy_first):
    def walking(x, rng):
        for i in range(12):
            print(i)
            x[i % 8] += rng.normal() + np.random.rand() + random.random()
        return x

    class Slow(io.StringIO):
        def write(self, text):
            if text == "5":
                pijit.wait()  # for the compiler
            return super().write(text)

    jitted, histories = pijit.jit(walking, backend="c"), []
    for version in (jitted, walking):
        np.random.seed(0)
        random.seed(0)
        rng = np.random.default_rng(0)
        with contextlib.redirect_stdout(Slow()) as output:
            result = version(vector(), rng)
        histories.append([result, output.getvalue(), rng.random(), np.random.rand()])
    assert_alike(*histories)
    assert pijit.stats(jitted).native_calls == 1


def test_occasional_output_that_a_list_collects_needs_no_new_trace():
    def recording(x, frames):
        for step in range(60):
            x *= 0.9
            if step % 10 == 0:
                frames.append(opaque(x[0]))

    assert as_plain(recording, vector(), []).graphs <= 4
