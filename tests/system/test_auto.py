"""`--auto` against CPython, with the gates opened by hand so that no test depends on timing."""

import contextlib
import io
import itertools
import signal
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import pytest

from pijit._cli.auto import rewrite, steering, takeover, watcher
from pijit._cli.auto.loading import Loader
from pijit._cli.auto.rewrite import Rewriter
from pijit._runtime import tiers
from pijit._runtime.budget import Budget
from pijit._runtime.gates import Gate
from pijit._support import company, signals
from pijit.tracer.bytecode.listing import UNGATED


class LateGate(Gate):
    """It stays shut for a few passes, so that a loop is taken over in the middle."""

    passes = 0

    def __bool__(self):
        self.passes += 1
        return self.passes > 3 and len(self) > 0


@pytest.fixture(autouse=True)
def undemanding(monkeypatch):
    monkeypatch.setattr(watcher, "SHORTEST_CALL", 0)
    monkeypatch.setattr(takeover, "CALLS_OBSERVED", 3)


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """The test runner has a signal handler and threads of its own."""
    names = [thread.name for thread in threading.enumerate()]
    monkeypatch.setattr(
        signals, "_SIGNALS", sorted(set(signals._SIGNALS) - {getattr(signal, "SIGALRM", None)})
    )
    monkeypatch.setattr(company, "_OWN_THREADS", (*company._OWN_THREADS, *names))


def output_of(code):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            exec(code, {"__name__": "__main__"})
        except Exception as error:  # noqa: BLE001 - whatever it is, it is compared
            frames = traceback.extract_tb(error.__traceback__)[1:]
            print(repr(error), [(frame.name, frame.lineno) for frame in frames])
    return output.getvalue()


def as_plain(source, name="main", loop=0, wait=True, spent=0):
    """Take over at one loop of that function, or with None at its entry. Gives its dispatcher."""
    source = "import math, random\nimport numpy as np\n" + textwrap.dedent(source)
    code, budget = compile(source, "script.py", "exec"), Budget(1000, 0.03)
    rewriter = Rewriter(Path("nowhere"), budget)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rewrite, "has_loop", lambda code: True)  # so that all get their gates at once
        rewritten = rewriter.rewritten(code, source)
    found = next(w for key, w in rewriter.steering._watchers.items() if key[2] == name)
    stretch = found.whole if loop is None else found.loops[loop]
    stretch.gate.__class__, stretch.lap = LateGate, 100.0
    found.takeover.open(stretch)
    found.takeover.dispatcher.context.wait = wait
    budget.charge(spent)
    expected = output_of(code)
    assert expected and output_of(rewritten) == expected
    return found.takeover.dispatcher


def is_native(dispatcher):
    return dispatcher.context.native_calls > 0


def test_gates_come_when_a_function_is_hot_and_go_when_its_calls_are_too_short(monkeypatch):
    monkeypatch.setattr(steering, "INTERVAL", 0)
    monkeypatch.setattr(watcher, "SHORTEST_CALL", 100)
    source = "def twice(x):\n    sample()\n    return 2 * x"
    rewriter = Rewriter(Path("nowhere"), Budget(1000, 0.03))
    scope = {"sample": lambda: rewriter.steering.sample([sys._getframe(1)], 0)}
    exec(rewriter.rewritten(compile(source, "script.py", "exec"), source), scope)
    has_gates = []
    for number in range(20):
        assert scope["twice"](number) == 2 * number
        has_gates.append(scope["twice"].__code__ in UNGATED)
    assert [each for each, _ in itertools.groupby(has_gates)] == [False, True, False]


def test_pijit_is_not_imported_over_a_replaced_function(monkeypatch):
    loader = Loader(Budget(1000, 0.03))
    with monkeypatch.context() as patch:
        patch.setattr("math.sin", lambda x: x)
        loader.load()
    assert not loader.is_done and "math.sin" in loader.obstacle


def test_a_loop_of_known_length_may_spend_its_share_in_advance():
    source = "def main():\n    for n in range(9):\n        {}\n    print(n)\nmain()"
    budgets = (as_plain(source.format(x), wait=False).budget for x in ("pass", "if n > 7: break"))
    assert [budget.sure_until > time.perf_counter() for budget in budgets] == [True, False]


def test_a_chaotic_loop_in_main_keeps_every_bit():
    assert is_native(as_plain("""
        def main():
            x, y, total = 0.3, np.float64(0.7), 0.0
            for i in range(5, 3000, 2):
                x = 3.9 * x * (1 - x) + 1e-3 * math.exp(-x) * math.sin(x) - 1e-3 * math.log(1 + x)
                y = abs(1 - 2 * y**2) ** 0.5 * 0.999 + 1e-4 * x**3 - 1e-5 * y**3
                total += x * y + math.tanh(x)
                if i % 1001 == 0:
                    print(i, x)
            print(sorted({3, 1}), x, y, total, i)
        main()
    """))  # fmt: skip


def test_running_totals_are_added_in_order():
    assert is_native(as_plain("""
        def main(x):
            total, bins = 0.0, np.zeros(2)
            for i in range(6):
                for j in range(len(x)):
                    total += x[j] / (i + j + 1)
                for j in range(len(x)):
                    bins[1] -= x[j] ** 1.5
            print(total, bins.tolist())
        main(np.random.default_rng(0).random(5000))
    """))  # fmt: skip


def test_a_method_with_counters_and_a_closure_compiles_once():
    dispatcher = as_plain("""
        class Base:
            def scale(self):
                return 0.5
        class Walk(Base):
            def __init__(self):
                self.u, self.steps = np.linspace(0, 1, 8), 0
            def step(self, k):
                for i in range(1, 7):
                    self.u[i] += k * (self.u[i - 1] - 2 * self.u[i] + self.u[i + 1] ** 2)
                self.steps += 1
            def run(self, count):
                rate = super().scale()
                while self.steps < count:
                    self.step((lambda: rate / 4)())
                return __class__.__name__
        walk = Walk()
        print(walk.run(20), walk.run(50), walk.run(90), walk.steps, walk.u.tolist())
    """, "run")  # fmt: skip
    assert dispatcher.context.native_calls == 3


def test_a_loop_outside_all_functions_keeps_its_globals_and_its_traceback():
    (variant,) = as_plain("""
        def share(n):
            return 10 // n
        total = 0
        try:
            for n in range(20, -5, -1):
                total += share(n)
            else:
                print("never")
        finally:
            print(total, n, sorted(name for name in globals() if name[0] != "_"))
    """, "<module>").variants  # fmt: skip
    assert variant.runner.is_native


def test_an_inner_loop_over_rows_is_taken_up_with_the_loops_around_it():
    assert is_native(as_plain("""
        def main(rows, weights):
            total = 0.0
            for number, (row, weight) in enumerate(zip(rows, weights, strict=True), 3):
                for j in range(len(row)):
                    total += number * weight * row[j]
            return total, number
        print(main(np.arange(40.0).reshape(4, 10), np.arange(4.0)))
    """, loop=2))  # fmt: skip


def test_short_calls_from_a_library_are_taken_over_at_the_entry():
    dispatcher = as_plain("""
        def digits(n, base=10):
            '''Its docstring.'''
            total = 0
            for _ in range(300):
                total, n = total + n % base, n // base
            return total
        print(list(map(digits, range(990, 1010))), digits.__doc__, type(digits))
    """, "digits", loop=None)  # fmt: skip
    assert is_native(dispatcher) and len(dispatcher.variants) == 1


@pytest.mark.parametrize(
    "loop",
    [
        "numbers = iter(range(40))\nfor n in numbers:\n    print(n, next(numbers))",
        "queue = [1]\nfor n in queue:\n    queue += [2 * n] * (n < 999)\nprint(queue)",
        "for n, m in zip(range(9), range(8), strict=True):\n    print(n * m)",
        "for n in (yielded * 2 for yielded in range(9)):\n    print(n)",
        "n = 1\nfor _ in range(70):\n    n *= 3\nprint(n)",
        "for n in range(9):\n    pass\nprint(unbound)\nunbound = 1",
    ],
    ids=["named iterator", "growing list", "strict zip", "generator", "big int", "unbound"],
)
def test_loops_that_cpython_finishes(loop):
    source = f"def main():\n{textwrap.indent(loop, '    ')}\nmain()"
    assert as_plain(source).context.calls


def test_a_stop_whose_graphs_are_never_used_again_is_given_up():
    dispatcher = as_plain("""
        import json
        def main(x):
            for n in range(20):
                x = np.sin(x) * max(2, len(json.dumps(n))) + np.cos(x) * 3 + np.tanh(x) * 4
            print(x.round(6))
        main(np.ones(3))
    """)
    variants = {code for plan in dispatcher.plans.values() for code in plan.encoded.values()}
    assert variants and len(dispatcher.variants) <= 5  # the sampler hashes them too


def test_the_first_frame_keeps_nothing_alive():
    assert as_plain("""
        class Loud:
            def __del__(self):
                print("freed")
        def main(argument):
            local = Loud()
            for n in range(9):
                pass
            del local
            print("one")
            del argument
            print("two")
        main(Loud())
    """, wait=False).context.calls  # fmt: skip


@pytest.mark.parametrize(
    "other",
    [
        "threading.Timer(0.05, stop).start()",
        "signal.signal(systems.ALARM, stop); systems.set_alarm(0.05)",
    ],
    ids=["thread", "signal"],
)
@pytest.mark.parametrize(("steps", "is_compiled"), [("True", False), ("step < 10**15", True)])
@pytest.mark.timeout(60)
def test_a_loop_that_something_else_ends_does_end(other, steps, is_compiled):
    dispatcher = as_plain(f"""
        import signal, systems, threading
        def stop(*_):
            global is_running
            is_running = False
        def main():
            step = 0
            while {steps}:
                step += 1
                if not is_running:
                    break
        is_running = True
        {other}
        main()
        signal.signal(systems.ALARM, signal.SIG_DFL)
        print("ended")
    """)
    assert dispatcher.context.calls and bool(dispatcher.variants) == is_compiled


def test_threads_share_a_hot_function():
    dispatcher = as_plain("""
        import threading
        def orbit(x):
            barrier.wait()
            for _ in range(20000):
                x = 3.9 * x * (1 - x)
            results.append(x)
        barrier, results = threading.Barrier(3), []
        def work(x):
            for _ in range(3):
                orbit(x)
        threads = [threading.Thread(target=work, args=(x,)) for x in (0.1, 0.2, 0.3)]
        [each.start() for each in threads], [each.join() for each in threads]
        print(sorted(results))
    """, "orbit")  # fmt: skip
    assert dispatcher.context.native_calls >= 6


def test_a_loop_of_little_but_host_calls_stays_in_cpython():
    dispatcher = as_plain("""
        def main():
            hits = 0
            for _ in range(500):
                hits += random.vonmisesvariate(0, 0) < 0.5
            print(hits)
        random.seed(0)
        main()
    """)
    assert not dispatcher.variants and "would slow" in next(iter(dispatcher.breaks)).reason


@pytest.mark.parametrize("inside", ["if True", "with np.errstate()"])
def test_a_trace_that_runs_out_of_time_is_left(monkeypatch, inside):
    monkeypatch.setattr(tiers, "SHORTEST_TRACE", -2000)
    dispatcher = as_plain(f"""
        def main():
            {inside}:
                for n in range(9):
                    print(n)
        main()
    """, spent=2000)  # fmt: skip
    assert dispatcher.context.calls == 1 and not dispatcher.variants


def test_recursion_keeps_its_depth():
    assert as_plain("""
        def depth(n):
            return n and 1 + depth(n - 1)
        print(depth(700))
    """, "depth", loop=None).context.calls == 2  # fmt: skip


def test_tensors_behave_as_outside_jit():
    assert as_plain("""
        import pijit
        def main(w):
            total = 0.0
            for n in range(9):
                total += (w * n).item()
            print(total, type(total))
            float(w)
        try:
            main(pijit.Tensor(2.0, requires_grad=True))
        except pijit.GradientError:
            print("refused")
    """).context.calls  # fmt: skip
