"""Every expression of the function tables on NaN, infinities, zeros, ties and empty arrays.

Values, exceptions and warnings are NumPy's and SciPy's, except for floating-point warnings.
Each expression has a graph of its own, since a side exit hands the whole call to CPython.
"""

import itertools
import re
import warnings

import numpy as np
import pytest
from expressions import TABLES, function_of, inputs, lines
from oracle import BACKENDS, assert_gradients, assert_same, call_compiled, scalar_of, strictly
from seeds import IS_LONG
from versions import IS_OLDEST_SCIPY

import pijit
from pijit._wrapper import dispatcher_of

NEVER_ENDS_ON_INFINITY = re.compile(r"svd\(|pinv|lstsq|polar")  # in LAPACK, under plain NumPy too
# These leave open which of two zeros is the greater, or in what order zeros are added.
LEAVES_ZEROS_OPEN = re.compile(r"max|min|quantile|percentile|median|la\.|blas|lapack|fft|cov\(.*1j")
# SciPy 1.14 takes the logarithm of a probability that has rounded to 1, which loses the sign.
LOSES_THE_SIGN = re.compile(r"(gamma|chi2)\.log(cdf|sf)")
MAGNIFY_ROUNDING = {"complex_least_squares", "scipy_complex"}  # a matrix of ones costs them digits


def sprinkled(*numbers):
    def change(x, random):
        if not x.ndim or not x.size:
            return np.full_like(x, numbers[0])
        x = x.copy()
        x.flat[random.permutation(x.size)[: len(numbers)]] = numbers
        return x

    return change


def everywhere(*numbers):
    return lambda x, random: random.choice(numbers, x.shape).astype(x.dtype)


def nearly_singular(x, random):
    """By the scale of one row and column, so that rounding is not magnified."""
    x = x.copy()
    if x.ndim > 1:
        x[..., -1:, :] *= 2.0**-32
        x[..., :, -1:] *= 2.0**-32
    return x


CHANGES = {
    "a NaN": sprinkled(np.nan),
    "an infinity": sprinkled(np.inf),
    "a negative infinity": sprinkled(-np.inf),
    "a zero": sprinkled(0.0),
    "a negative zero": sprinkled(-0.0),
    "both infinities": sprinkled(np.inf, -np.inf),
    "only NaN": everywhere(np.nan),
    "only infinities": everywhere(np.inf),
    "only negative infinities": everywhere(-np.inf),
    "only zeros": everywhere(0.0, -0.0),
    "only ones": everywhere(1.0),
    "ties": everywhere(0.5),
    "a mixture": everywhere(np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0),
    "the opposite": lambda x, random: -x,
    "a nearly singular matrix": nearly_singular,
}


def changed(value, change, random):
    found = change(np.asarray(value), random)
    return np.asarray(found) if isinstance(value, np.ndarray) else type(value)(found)


def cut(value, length, to):
    """With each axis of that length cut down."""
    if not np.ndim(value):
        return value
    return value[tuple(slice(to if dim == length else None) for dim in value.shape)]


def special_arguments(args):
    """Pairs of a description and the arguments: each float changed alone, and then all of them."""
    random = np.random.default_rng(0)
    floats = [place for place, arg in enumerate(args) if np.result_type(arg).kind == "f"]
    for places in [[place] for place in floats] + [floats] * (len(floats) > 1):
        for name, change in CHANGES.items():
            new = [changed(x, change, random) if n in places else x for n, x in enumerate(args)]
            yield f"{name} in {places}", new
    for length in {3, 4} & {dim for arg in args for dim in np.shape(arg)}:
        for to in (0, 1) if IS_LONG else (0,):
            yield f"lengths of {length} cut to {to}", [cut(arg, length, to) for arg in args]


def outcome_of(function, args):
    """The result, the exception and the warnings."""
    result = error = None
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*args)
        except Exception as raised:  # noqa: BLE001 - it is compared
            error = type(raised), str(raised)
    return result, error, {(each.category, str(each.message)) for each in caught}


def is_identical(found, expected):
    """Far quicker than a comparison that allows for rounding."""
    if type(found) is not type(expected):
        return False
    if isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(is_identical, found, expected))
    x, y = np.asarray(found), np.asarray(expected)
    return (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())


def assert_acts_alike(jitted, function, args, **closeness):
    with np.errstate(all="ignore"):
        (found, *acts), (expected, *wanted) = (outcome_of(f, args) for f in (jitted, function))
    assert acts == wanted, f"{acts} is not {wanted}"
    if expected is not None and not is_identical(found, expected):
        assert_same(found, expected, scale=1, **closeness)


def side_exits(jitted):
    reports = dispatcher_of(jitted).reports
    return sum(count for report, count in reports.items() if report.id == "side-exit")


def check(expression, values, backend, ulps=256):
    """Gives what differs, and how many calls a graph has answered by itself."""
    function, args = function_of([expression], values)
    jitted, problems = pijit.jit(function, wait=True, backend=backend), []
    is_lost = IS_OLDEST_SCIPY and LOSES_THE_SIGN.search(expression)
    is_open = is_lost or LEAVES_ZEROS_OPEN.search(expression)
    closeness = {"ulps": ulps, "signed_zeros": not is_open}
    for description, special in special_arguments(args):
        if NEVER_ENDS_ON_INFINITY.search(expression) and any(np.isinf(x).any() for x in special):
            continue
        try:
            assert_acts_alike(jitted, function, special, **closeness)
        except AssertionError as error:
            problems.append(f"{expression} with {description}: {' '.join(str(error).split()):.300}")
    stats = pijit.stats(jitted)
    by_graphs = stats.native_calls if backend == "c" else stats.calls - side_exits(jitted)
    return problems, by_graphs * bool(stats.graphs), stats.calls


@pytest.mark.parametrize("backend", BACKENDS if IS_LONG else ["numpy"])
@pytest.mark.parametrize("table", TABLES)
def test_every_function(table, backend):
    values, ulps = inputs(), 2**18 if table in MAGNIFY_ROUNDING else 256
    found = [check(expression, values, backend, ulps) for expression in TABLES[table]]
    problems, by_graphs, calls = zip(*found, strict=True)
    assert not any(problems), "\n".join(itertools.chain(*problems))
    assert sum(by_graphs) > sum(calls) / 8, "CPython has given nearly all the answers"


NAN, INF = np.nan, np.inf
GAPS = np.array([[NAN, 1, 2], [NAN, 4, NAN]])
HILBERT = 1 / (1 + np.add.outer(np.arange(13), np.arange(13)))
ROTATION = np.linalg.qr(np.random.default_rng(0).random((3, 3))).Q


def with_least_eigenvalue(least):
    return ROTATION * [1, 0.5, least] @ ROTATION.T


# Each is an expression, and the x to give it.
CASES = [
    ("np.gradient(x, np.arange(5.0))", np.array([0, 1, NAN, 3, 4])),
    ("np.interp([0.5, 1, 2, 2.5], np.arange(4.0), x)", np.array([-INF, -INF, 0, 1])),
    ("np.interp([0.1, 0.5, 1.5], x, np.arange(6))", np.array([0, 2, 1, 0.3, 3, 0.4])),
    ("np.nanmin(x, initial=np.nan)", np.array([2.0, 1.0])),
    ("np.nanmin(x, 0); np.nanmean(x, 0); np.nanvar(x, 0, ddof=2)", GAPS),
    ("x[x > 1].mean(); x[x > 0].std(ddof=1); x[:0].mean(0)", np.array([0.0, 1.0])),
    ("np.linspace(0, x, 9); np.arange(0, x, 1e300); np.mgrid[0:x:9j]", 1e-323),
    ("np.arange(0, 1, x); np.arange(-0.0, 1, x); np.arange(0, -1, x)", INF),
    ("sla.solve(x, x[0]); sla.inv(x); sla.solve(x, x, assume_a='sym')", HILBERT),
    ("sla.solve(x, x[0]); sla.inv(x)", HILBERT[:7, :7].astype(np.float32)),
    ("sla.solve_continuous_lyapunov(x, np.eye(2))", np.diag([1.0, -1.0])),
    *(
        ("stats.multivariate_normal.logpdf(x[0], cov=x)", with_least_eigenvalue(least))
        for least in (1e-13, 2.1e-10, 2.3e-10, -1e-13)
    ),
    ("x.sum(0), x.T @ abs(x), x.cumsum(0), x[0, 0].sum(), np.diag(x[0])", np.full((2, 3), -0.0)),
    (
        "special.gammaln(x), special.log_expit(x), special.xlogy(x, 2), "
        "special.beta(x[:, None], x)",
        np.array([-INF, -3, -1.5, -0.5, -0.0, 2, INF, NAN]),
    ),
    ("signal.convolve(x, x[:2], method='fft')", np.array([0, 1, NAN, 3])),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("expressions", "x"), CASES, ids=[text for text, _ in CASES])
def test_chosen_cases(expressions, x, backend):
    for expression in lines(expressions)[: None if backend == "numpy" or IS_LONG else 1]:
        function, args = function_of([expression], {"x": x})
        jitted = pijit.jit(function, wait=True, backend=backend)
        assert_acts_alike(jitted, function, args, signed_zeros=True)
        assert pijit.stats(jitted).graphs


@pytest.mark.parametrize("backend", BACKENDS)
def test_common_functions_keep_special_values_in_the_graph(backend):
    common = """
        x.sum(0); x.mean(1); x.std(); x.max(); x @ x.T; np.einsum('ij,kj', x, x); np.nansum(x, 0)
        special.logsumexp(x, 1); special.softmax(x); np.nanmean(x, 1); np.nanmax(x, 1)
        np.gradient(x[0], x[1]); np.interp(x, [0, 1], x[0, :2])
    """
    function, args = function_of(lines(common), {"x": np.array([[NAN, 1, INF], [-INF, 0, 2]])})
    with np.errstate(all="ignore"):
        found = call_compiled(strictly(pijit.jit, function, backend), backend, *args)
        assert_same(found, function(*args))


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("np.nansum(np.nanmax(x, 0))", GAPS, [[0, 0, 1], [0, 1, 0]]),
        ("np.nansum(np.nanmean(x, 0))", GAPS, [[0, 0.5, 1], [0, 0.5, 0]]),
        ("sla.solve(np.diag([1, 2.0**-60]), x).sum()", np.ones(2), [1, 2.0**60]),
    ],
)
def test_a_call_that_warns_has_its_gradient(expression, x, expected):
    function, _ = function_of([expression], {"x": x})
    gradient = pijit.grad(lambda x: function(x)[0], wait=True, backend="numpy")
    with np.errstate(all="ignore"):
        found, *acts = outcome_of(gradient, [x])
        _, *wanted = outcome_of(function, [x])
    assert acts == wanted and wanted[1]
    assert_same(found, np.array(expected, float))


def test_evenly_spaced_coordinates_each_have_their_gradient():
    def objective(y, x):
        return scalar_of(np.gradient(y, x), np.gradient(y, x, edge_order=2))

    args = np.random.default_rng(0).random(6), np.arange(6.0)
    assert_gradients(objective, args, strictly(pijit.grad, objective, "numpy", (0, 1))(*args))
