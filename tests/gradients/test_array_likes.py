"""Series, DataFrames, `np.matrix`, masked arrays and polynomials, against their own libraries."""

import copy
import itertools
import math
import operator
import pickle
import weakref

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.stats
from expressions import check_together
from oracle import BACKENDS, assert_close, call_compiled, differences, strictly
from seeds import in_the_long_run

import pijit
from pijit import GradientError

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore:invalid value")

P = np.array([0.7, 1.3, 0.4])
T = np.linspace(0.5, 3, 6)

# A program is a line of statements that ends in an expression.
PROGRAMS = {
    "series": """
        np.sum(((df.y - p[0] * np.exp(-p[1] * df.t)) / df["t"]) ** 2)
        p[0] * T - df.y
        ((df.gaps - p[0] * T) ** 2).mean() + np.std(df.gaps * p[1]) + (df.gaps * p[2]).max()
        np.maximum(df.k * p[0], df.t).var() + abs(-df.y * p[1]).prod() + df.y.std() * p[2]
        r = p[0] * df.t; r += p[1] * df.y; r.to_numpy() * r.values * np.asarray(r)
        r = df.y * p[1]; r.iloc[1:] + r.loc[8] + r.iloc[0] + r[3]
        r = df.y * p[1]; r[df.site == "a"] - df[df.site == "a"].t
        scipy.stats.norm.logpdf(df.y, p[0] * df.t, p[1])
        np.where(df.t > 1, df.y * p[0], np.interp(df.t * p[2], df.t, df.y))
        sum(p[0] * t * y for t, y in zip(df.t, df.y)) + sum(s[i] ** p[1] for i in range(len(s)))
        (df.gaps * p[0]).cumsum().fillna(p[1]).clip(upper=5 * p[1]).copy()
        df.y.sub(p[0] * df.t).mul(p[1]).div(df.t).add(p[2]).where(df.t > 1, p[1] * df.y)
        r = df.gaps ** p[0]; r.diff().fillna(0) + r.shift(-2).fillna(p[1]) + r.where(T > 2).sum()
        r = s * p[0]; p[df.k] * len(r) * isinstance(r, pd.Series) + np.dot(r, r) + r @ T
    """,
    "frames": """
        df[["t", "y", "k"]] @ p - df.y
        ((df[["t", "gaps"]] - p[:2]) ** 2).sum()
        r = df[["t", "y"]] * p[0]; r.mean(axis=1) + r.t + r["y"] + r.to_numpy()[:, 0]
        r = df[["t", "y"]] ** p[0]; r.diff(2).where(r > 1, p[1]).sub(p[1:]).fillna(0)
        df[["t", "y"]].values @ p[1:] + df.loc[df.k == 1, "y"].sum() * p[0] + df.shape[0]
    """,
    "groups": """
        df.y - p[0] * df.groupby("site").y.transform("mean") + p[df.groupby("site").ngroup()]
        df.groupby("k")[["t", "y"]].mean() @ p[:2] + df.y.groupby(df.k).size()
        r = df.y ** p[0]; r - r.groupby(df.gaps).transform("sum").fillna(0)
        g = (df.gaps ** p[0]).groupby(df.k, sort=False); g.mean() + g.std() + g.var(ddof=0)
        (df.y * p[0]).groupby([df.site, df.k]).sum()
    """,
    "matrices": """
        np.square(M * (M * p.reshape(3, 1))) - 1
        (p * M ** 2).T + (M @ p).T
        a = np.multiply(M, p); a.I * a.H + np.linalg.inv(a) + a.sum(0) + a[:, 1] + a[0, 0]
        np.asmatrix(np.outer(p, p)) * np.asmatrix(p).T
        a = np.matrix(np.outer(p, p)); (a * M).A1 * np.trace(a) * np.linalg.det(a + M)
    """,
    "masked": """
        np.mean((m - (p[0] + p[1] * np.arange(6))) ** 2) + (m * p[2]).std()
        np.ma.sum(np.ma.log(m - p[0] - 0.3)) + np.sqrt(m * p[1] - 1.3).max() + (p[2] / m)[2]
        (np.exp(m * p[0] / 9) * T).filled(p[1]) + (m * p[1]).compressed().sum()
        np.ma.array(T * p[0], mask=m.mask).mean()
        np.ma.masked_invalid(df.gaps.values - p[0]).reshape(2, 3).var(axis=1).filled(0)
    """,
    "polynomials": """
        np.polyfit(T * p[0], np.sin(T * p[1]), 2, w=T + p[2]) + np.polyfit(df.t, df.y * p[0], 2)
        np.polyfit(T, np.sin(T * p[1]), 1, cov=True)[1]
        np.poly1d(p)(T) + np.poly1d(p).deriv()(T) + np.polyval(np.polyint(np.polymul(p, p)), T / 3)
        poly.polynomial.polyval(T * p[0], p) + poly.chebyshev.chebval(T, p)
        poly.legendre.legvander(T * p[0], 2) @ poly.hermite.hermfit(T, np.sin(T * p[1]), 2)
        poly.Polynomial(p)(T) + poly.Chebyshev(p, [0, 3]).deriv()(T) + poly.Laguerre(p).integ()(T)
        poly.Polynomial.fit(T * p[0], np.sin(T * p[1]), 2)(T)
        q = poly.Polynomial(p); (q * q + 2 * q - 1).coef
        poly.polynomial.polyval2d(T, T * p[0], np.outer(p, p))
    """,
}
PROGRAMS = {name: [x.strip() for x in text.strip().split("\n")] for name, text in PROGRAMS.items()}
SLOW = ("series", "groups", "masked", "polynomials")


def data():
    columns = {"t": T, "y": np.cos(T) + 2, "gaps": np.where(T == 1, np.nan, T**2), "k": [1, 2] * 3}
    return {
        "df": pd.DataFrame(columns | {"site": [*"abcabc"]}, [5, 3, 8, 1, 0, 2]),
        "s": pd.Series(T),
        "low": pd.Series(T, dtype=np.float32),
        "M": np.matrix([[0.8, 0.1, 0.0], [0.2, 0.7, 0.3], [0.0, 0.2, 0.7]]),
        "m": np.ma.masked_equal([0.9, -999, 1.4, 1.1, -999, 2], -999),
    }


def function_of(programs, way="traced"):
    """The results of all the programs. A generator with a break in it is never traced."""
    lines = []
    for number, program in enumerate(programs):
        *steps, last = program.split("; ")
        for line in (*steps, f"found{number} = {last}"):
            lines += [line] + ["id(p)"] * (way != "traced")
    results = ", ".join(f"found{number}" for number in range(len(programs)))
    lines.append(f"{'yield' if way == 'recorded' else 'return'} [{results}]")
    scope = data() | {"T": T, "np": np, "pd": pd, "poly": np.polynomial}
    scope |= {
        x.__name__: x for x in (copy, itertools, math, operator, pickle, pijit, scipy, weakref)
    }
    exec("\n    ".join(["def f(p):", *lines]), scope)
    f = scope["f"]
    return (lambda p: next(f(p))) if way == "recorded" else f


def objective_of(programs, way="traced"):
    f = function_of(programs, way)

    def objective(p):
        total = 0.0
        for found in f(p):
            numbers = np.ravel(np.asarray(found))
            total = total + np.sum(np.sin(numbers + np.arange(numbers.size)))
        return total

    return objective


def assert_alike(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, rtol=1e-10)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, rtol=1e-10)
    else:
        np.testing.assert_allclose(found, expected, 1e-10, strict=True)


@pytest.mark.parametrize("name", ["frames", "matrices", *map(in_the_long_run, SLOW)])
def test_values_are_the_librarys_own(name):
    def check(programs):
        f = function_of(programs)
        found = call_compiled(strictly(pijit.jit, f, "numpy"), "numpy", P)
        for pair in zip(found, f(P), strict=True):
            assert_alike(*pair)

    check_together(check, PROGRAMS[name])


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("backend", ["numpy", in_the_long_run("c")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_in_one_graph(name, backend):
    def check(programs):
        f = objective_of(programs)
        found = call_compiled(strictly(pijit.grad, f, backend), backend, P)
        assert_close(found, differences(f, P), 1e-6)

    check_together(check, PROGRAMS[name])


@pytest.mark.parametrize("way", ["recorded", in_the_long_run("broken")])
@pytest.mark.parametrize(
    "name",
    ["frames", "masked", *map(in_the_long_run, ["series", "groups", "matrices", "polynomials"])],
)
def test_gradients_through_cpython(name, way):
    def check(programs):
        f = objective_of(programs, way)
        assert_close(pijit.grad(f, backend="numpy", wait=True)(P), differences(f, P), 1e-6)

    check_together(check, PROGRAMS[name])


@pytest.mark.parametrize("way", ["traced", in_the_long_run("recorded")])
@pytest.mark.parametrize("name", ["frames", *map(in_the_long_run, ["matrices", *SLOW])])
def test_forward_mode_and_second_order(name, way):
    f = objective_of(PROGRAMS[name][:3], way)
    gradient = pijit.grad(f, backend="numpy")
    along = pijit.jit(lambda p: pijit.jvp(f, (p,), (P,))[1], backend="numpy")
    assert_close(along(P), differences(f, P) @ P, 1e-6)
    assert_close(pijit.hessian(f, backend="numpy")(P), differences(gradient, P), 1e-5)


UNUSUAL = """
    (df.y * p[0]).rolling(2, min_periods=1).mean()
    (df.y * p[0]).groupby(df.site).max()
    (df.y * p[0]).groupby(df.site.astype("category"), observed=False).sum()
    (df[["t", "y"]] * p[0]).groupby(df.site).sum()
    r = df.y * p[0]; df.t.groupby(r).sum().index.to_numpy()
    sum(g.sum() for _, g in (df.y * p[0]).groupby(df.site))
    sum((g.y * p[0]).sum() for _, g in df.groupby("site"))
    (df.y * p[0]).median()
    (df.y * p[0]).sort_values()
    (df.y * p[0]).apply(math.sin)
    (df.y * p[0]).head(2).rename("a").to_frame()
    (df.y * p[0]).reset_index(drop=True) + s
    (df.y * p[0]).sum(skipna=False)
    (df.y.astype("Float64") * p[0]).sum()
    pd.concat([df.y * p[0], df.t])
    pd.Series(T * p[0]) - s * p[1]
    pd.DataFrame({"a": df.y * p[0]}).a
    df.apply(lambda row: row.t * p[0], axis=1).sum()
    df.assign(r=df.y * p[0]).r
    df["r"] = df.y * p[0]; df.r.sum()
    r = df.y * p[0]; r.iloc[0] = p[1]; r
    r = df.y * p[0]; a = r; a -= p[1]; r
    r = df.y * p[0]; r[r > 1]
    r = df.gaps * p[0]; r.fillna(0, inplace=True); r
    r = np.zeros(6); r += df.y * p[0]; r
    r = np.zeros(6); r[:] = df.y * p[0]; r
    r = df.y * p[0]; text = str(r.describe()) + f"{r.abs().max():.2f}"; r
    a, b = (df.y * p[0]).iloc[:2]; a * b
    max(df.y * p[0]) + sum(itertools.islice(df.y * p[1], 2))
    dict(df.y * p[0])[5]
    next((df.y * p[0]).items())[1]
    operator.methodcaller("sum")(df.y * p[0])
    copy.copy(df.y * p[0]) + copy.deepcopy([df.y * p[1]])[0]
    pickle.loads(pickle.dumps(df.y * p[0]))
    float((df.y * p[0]).to_csv().split()[1][2:])
    pijit.custom_vjp(lambda r: 0 * r + r.values, lambda r, out, d: (d,))(df.y * p[0])
    np.cumprod(df.y * p[0]) + np.median(df.y * p[1])
    np.dot(m * p[0], T)
    (m * p[0] + p[1]).data
    np.ma.dot(m * p[0], T)
    copy.copy(m * p[0]).sum()
    np.concatenate([M * p[0], M])
    a = M * p[0]; a[0, 0] = p[1]; a
    a = M * p[0]; a *= p[1]; a
    np.poly1d(p - [0.7, 0, 0])(T)
    (poly.Polynomial(p - [0, 0, 0.4]) + 1)(T)
    poly.Polynomial.fit(T, np.sin(T * p[0]), 2).convert().coef
    poly.Polynomial(p * [-1, 1, 1]).roots()
"""


@pytest.mark.parametrize("way", [*map(in_the_long_run, ["recorded", "traced"])])
def test_anything_else_is_right_or_refused(way):
    def check(programs):
        expected = differences(objective_of(programs), P)
        try:
            found = pijit.grad(objective_of(programs, way), backend="numpy", wait=True)(P)
        except GradientError:
            return
        assert_close(found, expected, 1e-6)

    for program in UNUSUAL.strip().split("\n"):
        check_together(check, [program.strip()])


@pytest.mark.parametrize(
    "program",
    [
        "((df.gaps - p[0]) ** 2).dropna()",
        "r = s * p[0]; weakref.ref(r)() * p[1]",
        "scipy.integrate.odeint(lambda y, t: -y, s * p[0], T, rtol=1e-11, atol=1e-11)",
        in_the_long_run("scipy.integrate.odeint(lambda y, t: -y, 1, t=s * p[0], rtol=1e-11)"),
    ],
)
def test_a_series_keeps_its_gradient_across_a_break(program):
    f = objective_of([program], "recorded")
    assert_close(pijit.grad(f, backend="numpy")(P), differences(f, P), 1e-5)


SHARING = [
    "a = T[:3] * p[0]; b = np.asmatrix(a); a *= p[1]; b * M",
    "a = T * p[0]; k = T > 2; b = np.ma.array(a, mask=k); a[1] = p[1]; k[0] = True; b.sum()",
    "a = T * p[0]; b = np.poly1d(a); a[1] = p[1] ** 2; b(0.5)",
    "b = np.ma.array(T * p[0]); a = b.filled(0.0); a[0] = p[1]; b.sum()",
    "a = T * p[0]; b = np.ma.masked_invalid(a); a[0] = p[1]; b.sum()",
]


@pytest.mark.parametrize("way", ["traced", "recorded", in_the_long_run("broken")])
def test_a_write_shows_through_what_shares_its_memory(way):
    def check(programs):
        f = objective_of(programs, way)
        found = pijit.value_and_grad(f, backend="numpy", wait=True)(P)
        assert_close(found, (f(P), differences(f, P)), 1e-6)

    check_together(check, SHARING)


def test_pandas_may_still_be_given_values_with_gradients():
    f = function_of(["pd.Series(T * p[0]).sum()", 'df["r"] = T * p[1]; df.r.sum()'])
    assert_close(pijit.grad(lambda p: sum(f(p)), backend="numpy")(P), [T.sum(), T.sum(), 0])


@pytest.mark.parametrize("way", ["traced", "recorded"])
def test_a_column_of_single_precision_stays_so(way):
    f = function_of(["(low * p[0]).sum()"], way)
    value, gradient = pijit.value_and_grad(lambda p: f(p)[0], backend="numpy")(P)
    assert value.dtype == np.float32
    assert_close(gradient, [T.sum(), 0, 0], 1e-6)


def test_labels_that_would_realign_are_refused_for_a_gradient():
    f = function_of(["(df.y * p[0] - s).sum()"])
    assert pijit.jit(f, backend="numpy")(P) == f(P)
    with pytest.raises(GradientError, match=r"(?s)realign.*fix: .*\.to_numpy\(\)"):
        pijit.grad(lambda p: f(p)[0], backend="numpy")(P)


@pytest.mark.parametrize("way", ["traced", "recorded"])
def test_stop_gradient(way):
    f = function_of(["r = df.y * p[0]; (r * pijit.stop_gradient(r)).sum()"], way)
    assert_close(pijit.grad(lambda p: f(p)[0], backend="numpy")(P), [f(P)[0] / P[0], 0, 0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_stays_native_and_sees_each_change_to_the_data(backend):
    def misfit(p, df):
        total = 0 * df.y
        for step in range(int(p[1] * 10)):
            total = total + (df.y - p[0] * df.t.iloc[step % 6]) ** 2
        return total.sum() / df.y.mean()

    def check(df):
        expected = differences(lambda p: misfit(p, df), P + 0.05)
        assert_close(call_compiled(gradient, backend, P + 0.05, df), expected, 1e-6)

    gradient = strictly(pijit.grad, misfit, backend)
    check(df := data()["df"])
    df.loc[3, "y"] = np.nan
    check(df)
    df["t"] = df.t[::-1].to_numpy()
    check(df.set_axis([*"uvwxyz"]))
    assert pijit.stats(gradient).graphs == 1


def test_a_write_to_the_memory_of_a_series_is_seen():
    def f(x, series):
        x[0] += 1
        return series.sum() + (series * x).sum()

    x = T.copy()
    found = pijit.jit(f, backend="numpy")(x, pd.Series(x, copy=False))
    assert_close(found, x.sum() + x @ x)


@pytest.mark.parametrize("way", ["traced", "recorded"])
def test_derivatives_of_a_series_and_a_frame_are_arrays(way):
    f = function_of(["df.y * np.exp(p[1] * df.t)", 'df[["t", "y"]] ** p[0]'], way)
    values, tangents = pijit.jit(lambda p: pijit.jvp(f, [p], [P]), backend="numpy")(P)
    for n, jacobian in enumerate(pijit.jacobian(f, backend="numpy")(P)):
        assert_alike(values[n], f(P)[n])
        assert_close(jacobian, differences(lambda p, n=n: f(p)[n].to_numpy(), P), 1e-6)
        assert_close(tangents[n], jacobian @ P)


def test_a_series_as_an_extra_result_is_a_real_one():
    for way in ("traced", "broken"):
        f = function_of(["df.y - p[0]"], way)
        both = pijit.grad(lambda p: (f(p)[0].sum(), f(p)[0]), has_aux=True, backend="numpy")(P)  # noqa: B023
        assert_close(both[0], [-6, 0, 0])
        assert_alike(both[1], f(P)[0])
