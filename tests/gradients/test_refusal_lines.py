"""An error for a lost gradient names the user's line, once, and the call that loses it."""

import numpy as np
import pytest
from scipy import integrate, interpolate, stats

import pijit

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.usefixtures("uncompiled")
T = np.linspace(0.1, 1, 8)


@pytest.mark.parametrize(
    ("f", "call"),
    [
        (lambda p: stats.gamma(p).mean(), "mean"),
        (lambda p: interpolate.splrep(T, T**p)[1].sum(), "splrep"),
        (lambda p: interpolate.UnivariateSpline(T, T**p)(0.3), "UnivariateSpline"),
        (lambda p: integrate.qmc_quad(lambda x: x[0], [0], p * T[:1])[0], "qmc_quad"),
        (lambda p: (pd.Series(T) * p).groupby(T > 0.5).max().sum(), "GroupBy"),
        (lambda p: stats.vonmises.cdf(0.3, p), "vonmises"),
    ],
)
def test_both_modes_name_the_line(f, call):
    for derivative in (pijit.grad(f), lambda p: pijit.jvp(f, [p], [1.0])):
        with pytest.raises(pijit.GradientError, match=call) as caught:
            derivative(1.3)
        assert str(caught.value).count("at test_refusal_lines.py:") == 1
        assert f"at test_refusal_lines.py:{f.__code__.co_firstlineno}" in str(caught.value)
