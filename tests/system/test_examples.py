"""Each example, run small, gets its science right and is captured whole."""

import importlib
import re
from pathlib import Path

import pytest
from seeds import in_the_long_run

import pijit

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Gives the example's module, and a function that finds the number after some words."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(name, *arguments):
        example, plot = importlib.import_module(name), tmp_path / "plot.png"
        example.main([*arguments, "--plot", str(plot)])
        example.plt.close("all")
        output, progress = capsys.readouterr()
        assert plot.read_bytes().startswith(b"\x89PNG") and "%|" in progress
        return example, lambda words: float(re.search(rf"{words} ([\d.e+-]*\d)", output)[1])

    return run


def assert_compiled(function):
    """A small run may be over before its native code is ready."""
    pijit.wait()
    stats = pijit.stats(function)
    assert stats.compiles and not (stats.breaks or stats.fallback_ops), pijit.explain(function)


def test_the_digits_network_learns_and_turns_native(run):
    example, number = run("digits", "--steps", "300")
    assert number("test accuracy:") >= 95 and number("NumPy:") and number("native:")
    assert_compiled(example.loss)


def test_the_nile_fit_finds_the_published_variances(run):
    example, number = run("nile", "--resamples", "3")
    found = number("observation variance:"), number("level variance:")
    assert found == pytest.approx((15099, 1469.1), rel=1e-3)
    assert_compiled(example.objective)
    assert_compiled(example.curvature)


@pytest.mark.parametrize("subjects", [in_the_long_run("12")])
def test_the_pharmacokinetic_intervals_hold_the_truth(run, subjects):
    example, number = run("pharmacokinetics", "--subjects", subjects)
    for name, true in example.TRUTH.items():
        low, high = number(rf"{name}: .*95%:"), number(rf"{name}: .* to")
        assert 0.7 * true < low < true < high < 1.4 * true
    stats = pijit.stats(example.jacobian)
    assert stats.native_calls == stats.calls and not stats.breaks, pijit.explain(example.jacobian)


def test_the_conductivity_is_recovered(run):
    example, number = run("conductivity", "--cells", "12", "--iterations", "25")
    assert number("hidden field:") > 0.9 and number("residual:") < 2 * example.NOISE
    assert_compiled(example.objective)


def test_the_sunspot_network_beats_last_years_number(run):
    example, number = run("sunspots", "--steps", "120")
    assert number("network:") < 0.85 * number("last year:")
    assert_compiled(example.train_step)


def test_the_heat_sink_cools_the_plate(run):
    example, number = run("heat_sink", "--elements", "16", "--designs", "15")
    assert number("finite differences:") < 1e-5
    assert number(" to") < 0.4 * number("temperature: from")
    pijit.wait()
    stats = pijit.stats(example.objective)  # SciPy's own routines are its only host calls
    assert stats.compiles and not stats.breaks, pijit.explain(example.objective)


def test_the_solvers_gradient_is_the_adjoint_one(run):
    example, number = run("bridge", "--height", "5", "--designs", "10")
    assert number("adjoint formula:") < 1e-5 and number(" to") < 0.6 * number("compliance: from")
    assert_compiled(example.objective)
