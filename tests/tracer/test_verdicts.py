"""`explain` is never silent, ranks breaks by their cost, folds their sequels and fits its fixes."""

import fractions
import functools
import json
import os
import re
import threading
import zlib

import numpy as np
import pytest
from behaviour import vector
from scipy import ndimage, sparse

import pijit
from pijit._runtime import dispatch, timesheet
from pijit.executor.backends.c import toolchain
from pijit.executor.run import program

LOCK = threading.Lock()


def explained(function, *args, calls=3, make=pijit.jit, **options):
    jitted = make(function, **{"backend": "numpy"} | options)
    for _ in range(calls):
        jitted(*args or [vector()])
    return pijit.explain(jitted)


def items(text):
    """Return the verdict and each report on one line, but not that of the NumPy back end."""
    return [" ".join(part.split()) for part in text.split("\n\n") if "[backend]" not in part]


def at(function, offset):
    return f"test_verdicts.py:{function.__code__.co_firstlineno + offset}"


def work(x):
    return np.tanh(x) * np.cos(x) + np.sin(x)


class Clock:
    """The timesheet's time, which passes only when a test says so."""

    def __init__(self):
        self.now = 1.0

    def __call__(self):
        return self.now


@pytest.fixture
def spend(monkeypatch):
    """Give a call that pijit cannot trace, and that takes some seconds of the timesheet's."""
    monkeypatch.setattr(timesheet, "perf_counter", clock := Clock())
    monkeypatch.setattr("pijit.tracer.driver.capture.perf_counter", clock)

    @functools.lru_cache(maxsize=0)
    def spend(seconds):
        clock.now += seconds

    return spend


@pytest.mark.parametrize("make", [pijit.jit, pijit.grad])
def test_breaks_are_ranked_by_their_time(spend, make):
    def three(x):
        spend(1.0)
        x = work(x)
        spend(6.0)
        for _ in range(6):
            x = work(x)
            spend(0.5)
        return work(x).sum()

    verdict, *found = items(explained(three, make=make))
    assert f"best: at {at(three, 3)}" in verdict and "100% in CPython" in verdict
    assert "(20.0 s in 2 timed calls)" in verdict
    for text, offset, share in zip(found, (3, 6, 1), (60, 30, 10), strict=True):
        assert at(three, offset) in text and f"cost: {share}% of the time" in text


def test_breaks_with_no_graph_between_them_are_told_apart(spend):
    def pair(x):
        x = work(x)
        zlib.crc32(b"")
        spend(1.0)
        return work(x)

    _, first, second = items(explained(pair))
    assert f"100% of the time, as roughly split from {at(pair, 2)}" in first
    assert at(pair, 2) in second


def test_a_loop_that_is_left_to_cpython_is_charged_to_its_break(spend):
    def relax(u):
        for step in range(1, 50):
            rate = fractions.Fraction(1, step + 4)
            u[1:-1] += float(rate) * np.diff(u, 2)
            spend(1.0)

    shares = re.findall(r"cost: (\d+)%", explained(relax))
    assert 99 <= sum(map(int, shares)) <= 101


def test_a_short_call_gets_its_fast_path_back():
    jitted = pijit.jit(work, backend="numpy")
    for _ in range(50):
        jitted(np.ones(2))
    assert jitted._dispatcher.timesheet.calls < 25


def matching(x):
    found = re.match(r"(\d+)", str(int(x[3] * 100)))
    x = work(x)
    zlib.crc32(b"")
    x = work(x)
    return x * found.end()


def exact(x):
    ratio = fractions.Fraction(int(x[3] * 100), 7)
    squared = ratio * ratio
    return work(x) * float(squared)


def halved(x):
    small = x.astype(np.float16)
    return work(small)


@pytest.mark.parametrize(
    ("f", "roots", "sequel"), [(matching, 2, 5), (exact, 1, 3), (halved, 1, None)]
)
def test_a_break_that_follows_from_another_is_folded_under_it(f, roots, sequel):
    _, *found = items(explained(f, np.linspace(1, 2, 8)))
    found = [text for text in found if text.startswith("pijit: graph break")]
    assert len(found) == roots
    head, _, folded = next(text for text in found if f"{at(f, 1)} " in text).partition("then:")
    assert at(f, 1) in head and (at(f, sequel) if sequel else at(work, 1)) in folded


def test_a_dump_ranks_and_folds_as_explain_does(spend):
    def f(x):
        spend(1)
        x = work(x)
        spend(9)
        return halved(work(x))

    jitted = pijit.jit(f, backend="numpy")
    for _ in range(3):
        jitted(vector())
    shown = items(pijit.dump(jitted, stages="breaks"))[1:]
    assert shown == items(pijit.explain(jitted))[1:]
    assert at(f, 3) in shown[0] and "90% of the time" in shown[0] and "then:" in shown[2]
    [subject] = json.loads(pijit.dump(jitted, "json", functions="work"))["subjects"]
    assert {each["is_sequel"] for each in subject["breaks"]} == {False}  # as its cause is left out


def test_a_transform_of_a_transform_names_both():
    nested = pijit.vmap(pijit.grad(lambda x: x * x))
    assert pijit.explain(nested).startswith("vmap(grad(<lambda>)): ")


@pytest.mark.parametrize(
    "pairs", [enumerate, lambda text: zip(text, text, strict=True), lambda x: enumerate(iter(x), 1)]
)
@pytest.mark.parametrize("text", ["ACGT", "αβγδ"])
def test_a_long_loop_over_a_string_asks_for_its_codes(pairs, text):
    def count(text, first):
        found = 0
        for _, letter in pairs(text):
            found += letter == first
        return found

    text *= 50_000
    jitted = pijit.jit(count, backend="numpy")
    assert jitted(text, text[0]) == 50_000
    assert re.search(
        r"\[long-loop\].*a string.*np\.frombuffer", " ".join(items(pijit.explain(jitted)))
    )


def test_loops_over_two_strings_are_judged_before_the_inner_one_ends():
    def matches(a, b):
        found = 0
        for x in a:
            for y in b:
                found += x == y
        return found

    jitted = pijit.jit(matches, backend="numpy", fullgraph=True)
    with pytest.raises(pijit.GraphBreakError, match="a loop over a string") as raised:
        jitted("ACGT" * 200, "ACGT" * 200)
    assert f"the loop at line {matches.__code__.co_firstlineno + 3} " in str(raised.value)


def locked(x):
    with LOCK:
        return work(x)


def saved(x):
    with open(os.devnull, "w") as file:  # noqa: PTH123
        file.write("")
    return x


@pytest.mark.parametrize(
    ("f", "fix"),
    [
        (matching, "in place of the text"),
        (exact, "compute in floats"),
        (halved, "use float32"),
        (locked, "take the lock in the caller"),
        (saved, "read the file before"),
        (lambda x: x * os.times()[0], "call the operating system in a caller"),
        (lambda x: np.unique(np.c_[x, x], axis=0), "leave that option out"),
        (lambda x: np.outer(x, x).sum(axis=int(x[3] > 0)), "pass that integer in"),
        (lambda x: [each for each in {float(a) for a in x}], "sorted()"),
        (lambda x: {f"{x[0]:.1f}": x}, "in place of the text"),
        (lambda x: ndimage.percentile_filter(x, 30, 3), "docs/functions.md"),
        (lambda x: x * eval("2"), "define a function"),
    ],
)
def test_the_fix_fits_the_case(f, fix):
    assert any(
        fix in text.partition("fix:")[2] for text in items(explained(f, np.linspace(1, 2, 8)))
    )


def test_a_librarys_function_has_the_name_that_was_written():
    smooth = ndimage.percentile_filter
    assert "why: smooth() is library code" in items(explained(lambda x: smooth(x, 30, 3)))[1]


def test_a_step_that_only_the_library_accepts_is_named():
    def product(x):
        matrix = sparse.coo_matrix((x, (x, x)), shape=(8, 8))
        return matrix @ x

    verdict, found = items(explained(product, np.arange(8.0)))
    assert "[expected-error]" in found and "indices must be integers" in found
    assert f"best: at {at(product, 1)}" in verdict


def test_what_follows_from_text_is_advised_to_mend_that_first(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_GRAPHS", 3)

    def labelled(x):
        for n in range(8):
            label = f"{x[n]:.3f}".partition(".")[zlib.crc32(b"")]
            x = work(x) * len(label + chr(zlib.crc32(b"") + n))
        return x

    with pytest.warns(RuntimeWarning, match="mend this first") as caught:
        text = explained(labelled, np.geomspace(1, 1e8, 8))
    assert {each.filename for each in caught} == {__file__}
    assert "pijit: graph break [too-many-variants]" not in text and "too-many-variants" in text


def test_a_function_that_was_never_called_says_so():
    assert "has not been called" in explained(work, calls=0)


def test_a_generator_says_so():
    assert "jit the function that loops over it" in explained(lambda x: (yield x))


def test_the_settings_that_prevent_native_code_are_named(monkeypatch):
    assert "its back end is NumPy" in explained(work)
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    assert "PIJIT_DISABLE is set" in explained(work, backend="c")


def test_the_lack_of_a_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr("pijit._support.settings.warn_once", lambda *_: None)
    text = " ".join(explained(work, backend="c").split())
    assert toolchain.why_no_compiler() in text and "pijit doctor" in text


def test_a_pending_compile_is_named(gated_compiler):
    assert "still being built" in explained(work, backend="c")


@pytest.mark.usefixtures("unoptimised")
def test_too_many_layouts_are_named(monkeypatch):
    monkeypatch.setattr(program, "MOST_LAYOUTS", 1)
    jitted = pijit.jit(work, wait=True)
    for x in (np.ones(3), np.ones(6)[::2]):
        jitted(x)
    assert "np.ascontiguousarray" in pijit.explain(jitted)


def overflowing(x, seen):
    total = 1
    for step in range(100):
        total = total * 31
        seen[step % 2] = 1.0
    return x * (total % 7)


def pure_overflow(x):
    total = 1
    for _ in range(100):
        total = total * 31
    return x * (total % 7)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("backend", "most_bytes"), [("numpy", 0), ("c", 2**20), ("c", 0)])
def test_a_side_exit_names_its_line_and_its_case(backend, most_bytes, monkeypatch):
    monkeypatch.setattr(program, "LONGEST_RERUN", np.inf)
    monkeypatch.setattr(program, "MOST_RERUN_BYTES", most_bytes)
    for f, args in (pure_overflow, [vector()]), (overflowing, [vector(), np.zeros(2)]):
        (found,) = items(explained(f, *args, backend=backend, wait=True))[1:]
        assert at(f, 3) in found and "64 bits" in found and "modulus" in found


@pytest.mark.usefixtures("unoptimised")
def test_the_copying_of_a_large_list_is_named():
    def moved(points):
        for point in points:
            point[0] += 1.0

    points = [[float(n), 0.0] for n in range(20_000)]
    assert "[copying]" in explained(moved, points, backend="c", wait=True)


def test_a_trial_gives_the_speed():
    jitted = pijit.jit(locked, backend="numpy")
    jitted(vector())
    referee = jitted._dispatcher.referee
    referee.reopen()
    referee.handicap = 0.0
    referee.note_call(4.0)
    jitted._dispatcher.findings.note_trial(referee.note_plain_call(3.0), referee.has_rejected)
    verdict, found = items(pijit.explain(jitted))
    assert "0.75x the speed of plain Python" in verdict and "since it runs plain" in verdict
    assert "[no-gain]" in found.partition("then:")[2]
