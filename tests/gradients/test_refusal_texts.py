"""A `GradientError` quotes the user's line, uses their names, gives a remedy and comes alone."""

import ctypes
import dataclasses
import functools
import pickle
import sys
import threading
import traceback

import numpy as np
import pytest
from scipy import optimize
from scipy.ndimage import percentile_filter as despeckle

import pijit
from pijit import GradientError

pytestmark = pytest.mark.usefixtures("uncompiled")
X = np.array([0.3, 0.9, 0.1, 0.7])


def refusal(call, *args):
    with pytest.raises(GradientError) as caught:
        call(*args)
    return caught.value


def marked(text):
    """Return the part of the quoted line that is underlined."""
    _, line, marks, *_ = str(text).splitlines()
    return line[marks.index("^") : len(marks)]


def contrast(image):
    größe = np.sum(despeckle(image, 30, 3) ** 2)
    return größe + 1


def on_tensors(f, x):
    t = pijit.Tensor(x, requires_grad=True)
    pijit.jit(f)(t).backward()
    return t.grad


WAYS = [
    lambda f, x: pijit.grad(f)(x),
    lambda f, x: pijit.jvp(f, [x], [x]),
    lambda f, x: pijit.hessian(f)(x),
    on_tensors,
]


@pytest.mark.parametrize("way", WAYS)
def test_a_call_is_quoted_and_named_as_it_was_written(way):
    text = str(refusal(way, contrast, X))
    line = contrast.__code__.co_firstlineno + 1
    assert f"(in despeckle() at test_refusal_texts.py:{line})" in text
    assert marked(text) == "despeckle(image, 30, 3)"
    assert "custom_jvp(f, rule)" in text.partition("fix:")[2]


def test_a_call_over_several_lines_is_named():
    def spread(image):
        return despeckle(
            image,
            30,
            3,
        ).sum()

    assert "in despeckle() at" in str(refusal(pijit.grad(spread), X))


def lowest_vector(scale):
    vectors = np.linalg.eigh(np.eye(2) + (scale - 1) * np.array([[0.0, 1.0], [1.0, 0.0]]))[1]
    return vectors[0, 0] + 3 * vectors[1, 0]


def truncated(scale):
    inverse = np.linalg.pinv(np.diag([1.0, 0.1]) * scale, 0.5)
    return inverse.sum()


def without_jit(f, x):
    t = pijit.Tensor(x, requires_grad=True)
    f(t).backward()
    return t.grad


@pytest.mark.parametrize("way", [WAYS[0], on_tensors, without_jit])
@pytest.mark.parametrize(("f", "remedy"), [(lowest_vector, "perturb"), (truncated, "cutoff")])
def test_a_refusal_in_a_backward_pass_quotes_the_forward_line(f, remedy, way):
    head, quote, *_, fix = str(refusal(way, f, 1.0)).splitlines()
    assert f"test_refusal_texts.py:{f.__code__.co_firstlineno + 1}" in head
    assert "np.linalg." in quote and remedy in fix and "custom_" not in fix


@dataclasses.dataclass
class Wing:
    ribs: int
    skin: object = None


class Skin:
    thickness = 0.5


def drag(speed, wing=None):
    return 0.6 * speed**2


@pytest.mark.parametrize(
    ("call", "parts"),
    [
        (lambda: pijit.grad(drag)(30), ["drag()", "`speed` is an int", "1.0"]),
        (lambda: pijit.hessian(drag)(np.arange(3)), ["`speed` is an array of int64", "float"]),
        (lambda: pijit.vjp(drag, True), ["drag()", "`speed` is a bool"]),
        (lambda: pijit.grad(drag, 1)(1.0, Wing(3)), ["`wing.ribs` is an int"]),
        (lambda: pijit.grad(drag, 1)(1.0, Wing(3, Skin())), ["`wing.skin` is a Skin"]),
        (lambda: pijit.grad(functools.partial(drag, 1.0))("up"), ["drag()", "`wing` is a str"]),
        (lambda: pijit.jit(lambda: pijit.grad(drag)(30))(), ["drag()", "`speed`"]),
        (lambda: pijit.grad(drag)(speed=3.0), ["by position"]),
        (lambda: pijit.grad(drag)(X), ["drag()", "(4,)", "pijit.jacobian"]),
        (lambda: pijit.grad(drag)(X[:1]), [".sum()"]),
        (lambda: pijit.grad(drag)(1j), ["complex", ".real"]),
        (lambda: pijit.grad(lambda x: (x, x))(1.0), ["a tuple", "has_aux=True"]),
        (lambda: pijit.grad(lambda x: None)(1.0), ["returns None"]),
        (lambda: pijit.grad(drag, has_aux=True)(1.0), ["drag()", "pair"]),
        (lambda: pijit.jvp(drag, [1.0], [1j]), ["the tangent of `speed` is complex"]),
        (lambda: pijit.jvp(drag, [X], [X * 1j]), ["the tangent of `speed` is complex"]),
        (lambda: pijit.jvp(drag, [1.0], ["up"]), ["a tangent cannot be converted to float64"]),
        (lambda: pijit.jvp(drag, [X], [X[1:]]), ["shape (3,)"]),
        (lambda: pijit.vjp(drag, X)[1](X * 1j), ["a cotangent is complex"]),
        (lambda: drag(pijit.Tensor(1.0, requires_grad=True)).backward(1j), ["float64"]),
    ],
)
def test_a_misuse_has_the_users_names_and_line_and_a_remedy(call, parts):
    head, quote, _, fix = (text := str(refusal(call))).splitlines()
    assert f"test_refusal_texts.py:{call.__code__.co_firstlineno}" in head
    assert quote.startswith("    (lambda: ") and fix.startswith("  fix: ")
    assert [part for part in parts if part not in text] == []


def fitted(data):
    return optimize.leastsq(lambda p: p[0] * X - data, [1.0])[0][0]


def called_back(x):
    callback = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: x.sum())
    return x.sum() + callback()


def in_a_thread(x):
    thread = threading.Thread(target=lambda: np.zeros(4).put(range(4), x))
    thread.start()
    thread.join()
    return x.sum()


@pytest.mark.parametrize("f", [fitted, called_back, in_a_thread])
def test_no_other_traceback_is_printed(f, capfd, monkeypatch):
    for owner, name in (sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook"):
        monkeypatch.setattr(owner, name, getattr(owner, f"__{name}__"))
    error = refusal(pijit.grad(f), X)
    assert not capfd.readouterr().err
    shown = "".join(traceback.format_exception(error))
    assert shown.count("Traceback") == 1 and shown.count("pijit/") <= 1
    assert (sys.excepthook, threading.excepthook) == (sys.__excepthook__, threading.__excepthook__)
    assert sys.unraisablehook is sys.__unraisablehook__


def test_the_remedy_for_a_solver_is_another_solver_or_implicit():
    fix = str(refusal(pijit.grad(fitted), X)).partition("fix:")[2]
    assert "least_squares" in fix and "pijit.implicit" in fix


def test_the_error_survives_pickling():
    error = refusal(pijit.grad(contrast), X)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
