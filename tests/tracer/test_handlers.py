"""`try`, `except`, `else`, `finally` and `with` do in a graph what they do in CPython."""

import contextlib
import json
import math
import traceback

import numpy as np
import pytest
from behaviour import as_plain, assert_whole, judged, side_exits
from oracle import assert_close, differences

import pijit
from pijit._runtime import catching

DATA = np.array([0.7, 0.0, -1.5, 2.5, 800.0, 0.3, -0.2, 0.0, 1.1])
SPECIAL = np.array([1.5, np.nan, np.inf, -np.inf, 0.0, -2.5, 1e300, -1.0, 1.0, 800.0])


class Rejected(Exception):
    pass


class TooLarge(Rejected):
    def __init__(self, value):
        super().__init__(f"{value:.1f} is too large")
        self.value = value


def checked(x):
    if x < 0:
        raise Rejected(f"{x} is negative")
    if x > 100:
        raise TooLarge(x)
    return np.sin(x)


class Ratio:
    def __init__(self, top, bottom):
        self.value = top / bottom

    @property
    def root(self):
        return math.sqrt(self.value)

    def __neg__(self):
        return math.exp(self.value)


class Tolerant:
    def __init__(self):
        self.failures = 0

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        self.failures += kind is not None
        return isinstance(error, ArithmeticError)


def all_clauses(xs):
    total, counts = 0.0, np.zeros(4)
    for x in xs:
        try:
            total += 1 / float(x)
            total += math.log(x) + 1e-3 * math.exp(x)
        except ZeroDivisionError:
            counts[0] += 1
            total *= 0.9
        except (KeyError, ValueError) as error:
            counts[1] += isinstance(error, ValueError)
            continue
        except ArithmeticError:
            total = np.sin(total)
        else:
            counts[2] += x
        finally:
            counts[3] += total
    return total + counts @ np.arange(1.0, 5.0)


def from_a_callee(xs):
    total = 0.0
    for x in xs:
        try:
            total += checked(x) * checked(x + 1)
        except TooLarge:
            total *= 0.5
        except Rejected:
            total += x * x
    return total


def chained(xs):
    total = 0.0
    for x in xs:
        try:
            try:
                total += math.sqrt(x + 0.1)
                if x > 100:
                    raise AssertionError(f"{x}")
            except ValueError as error:
                total += x
                raise Rejected from error
            except AssertionError:
                total *= 0.5
                raise
            finally:
                total *= 1.01
        except Rejected:
            total = np.cos(total)
        except Exception:  # noqa: BLE001
            total -= 1
    return total


def suppressed(xs):
    total, guard = 0.0, Tolerant()
    for x in xs:
        with contextlib.suppress(ValueError, IndexError), guard:
            total += xs[int(x + 0.25)] * 1e-2 + 1 / float(x)
            total += math.log(x)
    return total + guard.failures


def in_methods(xs):
    total = 0.0
    for x in xs:
        try:
            ratio = Ratio(1.0, float(x))
            total += ratio.root + 1e-3 * -Ratio(float(x), 1.0)
        except (ArithmeticError, ValueError):
            total *= 0.7
    return total


def of_varying_type(xs):
    total, divisor = 0.0, 0
    for x in xs:
        try:
            total += 1 / divisor
        except ZeroDivisionError:
            total += x
        divisor = float(x) if x > 0.5 else 0
    return total


def out_of_inner_loops(xs):
    total = 0.0
    for i in range(len(xs)):
        try:
            for j in range(i, len(xs)):
                total += math.log(xs[j] + 0.1 * i + 0.01)
        except ValueError:
            total *= 0.5
    return total


def retried(xs):
    step = xs[3]
    while True:
        try:
            root = math.sqrt(0.1 - step)
            break
        except ValueError:
            step = step / 2
    return root


def around_the_loop(xs):
    total = 0.0
    try:
        for x in xs:
            total += math.exp(x)
    except OverflowError:
        return total * 2
    return total


def ended_by_an_error(xs):
    total, i = 0.0, 0
    while True:
        try:
            total += xs[i] * xs[i + 1]
        except IndexError:
            break
        i += 1
    return total


def overruled_by_finally(xs):
    def root(x):
        result = x
        try:
            result = math.sqrt(x + 0.1)
        finally:
            return result  # noqa: B012

    return sum(root(x) for x in xs)


def certain_while_tracing(xs):
    options = {"scale": 2.0}
    try:
        count = len(xs[0])
    except TypeError:
        count = 1
    try:
        xs = xs.values
    except AttributeError:
        xs = xs * count
    total = 0.0
    for x in xs:
        try:
            total += options["scale" if count > 1 else "shift"]
        except KeyError:
            total += np.sin(x)
    return total


def singular(xs):
    total = 0.0
    for i in range(len(xs)):
        matrix = np.array([[xs[0], 0.1], [0.1, xs[i]]])
        try:
            total += np.linalg.cholesky(matrix).sum()
        except np.linalg.LinAlgError:
            total += matrix.sum() ** 2
    return total


def in_a_comprehension(xs):
    total = 0.0
    for x in xs:
        try:
            total += sum([math.sqrt(x + k) for k in (0.1, 1.0)])
        except ValueError:
            total += x
    return total


def in_a_loop_over_a_generator(xs):
    total = 0.0
    for x in (each + 0.1 for each in xs if each < 100):
        try:
            total += math.log(x)
        except ValueError:
            total *= x
    return total


def of_containers(xs):
    sums, stack, total = {}, [], 0.0
    for i in range(len(xs)):
        try:
            sums[i * i % 5] += xs[i]
        except KeyError:
            sums[i * i % 5] = np.sin(xs[i])
        if xs[i] > 0.5:
            stack.append(xs[i])
        try:
            total += stack.pop() * sums[i % 3]
        except LookupError:
            total *= 0.5
    return total


SMOOTH = [
    *(from_a_callee, chained, out_of_inner_loops, retried, around_the_loop, ended_by_an_error),
    *(overruled_by_finally, certain_while_tracing, singular, in_a_comprehension),
    *(in_a_loop_over_a_generator, of_containers),
]
WITH_POLES = [all_clauses, suppressed, in_methods, of_varying_type]


@pytest.mark.parametrize("function", SMOOTH + WITH_POLES)
def test_handlers_are_part_of_the_graph(function):
    jitted = judged(function, DATA)
    assert not (side_exits(jitted) or pijit.stats(jitted).breaks), pijit.explain(jitted)


@pytest.mark.parametrize("function", [all_clauses, chained, singular])
def test_they_run_natively_and_never_warn(function):
    assert_whole(function, DATA, backend="c")


@pytest.mark.parametrize("function", SMOOTH + WITH_POLES)
def test_gradients(function):
    start = DATA if function in WITH_POLES else DATA + 0.05
    moves = np.where(start == 0, 0.0, 1.0)

    def moved(shifts):
        return function(start + moves * shifts)

    gradient = pijit.grad(moved, backend="numpy", fullgraph=True)
    assert_close(gradient(0 * DATA), differences(moved, 0 * DATA), tolerance=1e-5)
    assert not side_exits(gradient)


@pytest.mark.parametrize("function", [chained, singular])
def test_second_order(function):
    gradient = pijit.grad(function, backend="numpy", fullgraph=True)
    hessian = pijit.hessian(function, backend="numpy", fullgraph=True)
    assert_close(hessian(DATA + 0.05), differences(gradient, DATA + 0.05), tolerance=1e-5)


def test_each_check_has_the_class_that_cpython_raises():
    names = "acos acosh asin atanh cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh sqrt tan"
    unary = [*(getattr(math, name) for name in names.split()), round, math.floor]
    binary = [math.pow, math.fmod, lambda x, y: abs(x) ** y, lambda x, y: x % y, divmod]

    def classes(function, operands):
        found = np.zeros(len(operands), int)
        for i in range(len(operands)):
            try:
                function(*[float(x) for x in operands[i]])
            except ZeroDivisionError:
                found[i] = 1
            except OverflowError:
                found[i] = 2
            except ValueError:
                found[i] = 3
        return found

    jitted = pijit.jit(classes, backend="numpy", fullgraph=True)
    singles = SPECIAL[SPECIAL != 1e300, None]
    pairs = np.array([(x, y) for x in SPECIAL for y in SPECIAL])
    for function in unary + binary:
        operands = singles if function in unary else pairs
        assert list(jitted(function, operands)) == list(classes(function, operands)), function
    assert not side_exits(jitted)


def test_a_try_that_never_fires_adds_nothing_to_the_graph():
    def bare(xs):
        total = 0.0
        for x in xs:
            total += math.log(x)
            if x > 1e9:
                raise ValueError
        return total

    def guarded(xs):
        total = 0.0
        for x in xs:
            try:
                total += math.log(x)
                if x > 1e9:
                    raise ValueError
            except ValueError:
                traceback.print_exc()
        return total

    def operations(function):
        (jitted := pijit.jit(function, backend="numpy"))(np.abs(DATA) + 1)
        graph = jitted._dispatcher.variants[0].runner.graph
        return [node.primitive for node in pijit.ir.analysis.all_nodes(graph.nodes)]

    assert operations(guarded) == operations(bare)


def reads_the_error(xs, out):
    messages = []
    for i in range(len(xs)):
        try:
            out[i] = math.log(xs[i]) + checked(xs[i])
        except ValueError as error:
            print(i, error)
        except TooLarge as error:
            out[i] = error.value
    return messages


def has_no_certain_class(xs, out):
    total = 0.0
    for x in xs:
        try:
            total += math.gamma(x)
        except (ValueError, OverflowError):
            total *= 0.5
    return total


def log_or_text(x):
    try:
        return math.log(x)
    except ValueError as error:
        return float(len(json.dumps(error.args)))


def with_the_try_in_a_callee(xs, out):
    total = 0.0
    for x in xs:
        for k in range(len(out)):
            total += log_or_text(x + k)
    return total


@pytest.mark.parametrize(
    "function", [reads_the_error, has_no_certain_class, with_the_try_in_a_callee]
)
def test_cpython_does_one_trip_and_the_loop_goes_on_in_a_graph(function):
    xs = np.r_[DATA, np.ones(20), DATA]
    jitted = judged(function, xs, np.zeros(len(xs)), calls=2)
    assert side_exits(jitted) >= 2 * 6 and not pijit.stats(jitted).breaks, pijit.explain(jitted)


def test_cpython_finishes_a_call_whose_trips_keep_failing(monkeypatch):
    monkeypatch.setattr(catching, "USUAL_GAIN", 0)
    jitted, xs = pijit.jit(has_no_certain_class), np.zeros(20_000)
    for _ in range(3):
        before = side_exits(jitted)
        assert jitted(xs, None) == 0
        pijit.wait()
    assert 0 < side_exits(jitted) - before < len(xs) / 4


def gives_up(xs, out):
    failures = 0
    for i in range(len(xs)):
        try:
            out[i] = 1 / float(xs[i])
        except ZeroDivisionError:
            out[i] = np.nan
            print("failed at", i)
            failures += 1
            if failures > 1:
                raise


def fails_in_its_handler(xs, out):
    for i in range(len(xs)):
        try:
            out[i] = math.log(xs[i])
        except ValueError:
            out[i] += 1
            out[i] = math.sqrt(xs[i])


def raises_again_in_a_callee(xs, out):
    def insist(x):
        if x < -1:
            raise

    for i in range(len(xs)):
        try:
            out[i] = math.log(xs[i])
        except ValueError:
            out[i] += 1
            insist(xs[i])


def catches_another_class(xs, out):
    for i in range(len(xs)):
        try:
            out[i] = math.exp(xs[i]) + 1 / float(xs[i])
        except ZeroDivisionError:
            out[i] = -1
        finally:
            print(i)


def hides_an_attribute_error(xs, out):
    class_ = Lazy
    for i in range(len(xs)):
        try:
            out[i] = getattr(class_(xs[i]), "value", -1.0) + 1 / float(xs[i])
        except (AttributeError, ZeroDivisionError):
            out[i] = -2


class Lazy:
    def __init__(self, x):
        self.x = x

    @property
    def value(self):
        if self.x < 0:
            raise AttributeError
        return self.x


def fails_within_a_definition(xs, out):
    for i in range(len(xs)):
        try:
            out[i] = 1 / float(xs[i]) + np.searchsorted(xs, 5.0, sorter=np.arange(len(xs)) + i)
        except (IndexError, ZeroDivisionError):
            out[i] = -1
        except ValueError:
            out[i] = -2


def keeps_its_errors(xs, out):
    first = last = None
    for x in xs:
        try:
            math.log(x)
        except ValueError as error:
            first, last = first or error, error
    return first is last, repr(last)


@pytest.mark.parametrize(
    "function",
    [
        *(gives_up, fails_in_its_handler, raises_again_in_a_callee, catches_another_class),
        *(hides_an_attribute_error, fails_within_a_definition, keeps_its_errors),
    ],
)
def test_errors_that_escape_or_are_kept_are_the_genuine_ones(function):
    as_plain(function, DATA, np.zeros(len(DATA)))


def test_an_error_in_a_handler_has_a_context_and_leaves_none_behind():
    jitted = pijit.jit(fails_in_its_handler, backend="numpy")
    for _ in range(2):
        with pytest.raises(ValueError) as caught:
            jitted(DATA, np.zeros(len(DATA)))
        assert type(caught.value.__context__) is ValueError
        assert traceback.format_exc() == "NoneType: None\n"
