"""The distributions of `scipy.stats`, against SciPy's values and differences."""

import time

import numpy as np
import pytest
from derivative_checks import check_forward_and_second, check_reverse
from distributions import COMMON, is_discrete, methods_of
from numpy.testing import assert_allclose
from oracle import assert_close, assert_gradients, call_compiled, captured, differences, strictly
from scipy import special, stats
from scipy.stats._distr_params import distcont, distdiscrete
from seeds import in_the_long_run
from versions import IS_OLDEST_SCIPY

import pijit
from pijit.ops.numpy.registry import definition_of

pytestmark = pytest.mark.usefixtures("uncompiled")

CHANCES = np.array([0.13, 0.77])
EDGES = np.array([-np.inf, -3, -1, 0, 0.4, 1, 2, 9, np.inf, np.nan])
# These integrate or search for each value, which takes seconds.
SLOW = "gausshyper genhyperbolic geninvgauss ksone kstwo norminvgauss studentized_range".split()
OTHERS = {
    name: shapes
    for name, shapes in (*distcont, *distdiscrete)
    if name not in (*COMMON, *SLOW, "poisson_binom")
    if isinstance(name, str) and definition_of(getattr(stats, name).cdf)
} | {"fatiguelife": (2,)}  # SciPy's own example is too steep for differences


def quick(names, chosen):
    return [each if each in chosen.split() else in_the_long_run(each) for each in names]


def all_methods(name, given, methods=None):
    """Return a function of the point, the chance and all that varies, with its arguments."""
    family, methods = getattr(stats, name), methods or methods_of(name)
    fixed = [each for each in given if type(each) is int]
    varied = [each for each in given if type(each) is not int] + [0.2, 1.3] * (
        not is_discrete(name)
    )
    points = family.ppf(CHANCES, *fixed, *varied)
    has_steps = is_discrete(name)
    calls = [(getattr(family, each), each in ("ppf", "isf")) for each in methods]

    def function(x, q, *parameters):
        x, q = (points, CHANCES) if has_steps else (x, q)
        return np.stack([f(q if is_inverse else x, *fixed, *parameters) for f, is_inverse in calls])

    return function, [points, CHANCES, *varied]


@pytest.mark.parametrize("name", quick(COMMON, "weibull_min f skewnorm truncnorm nbinom"))
def test_values_and_gradients(name):
    check_reverse(*all_methods(name, COMMON[name]), fullgraph=True)


@pytest.mark.parametrize("name", quick("t beta skewnorm truncnorm genpareto nbinom".split(), ""))
@pytest.mark.usefixtures("unoptimised")
def test_native_code(name):
    methods = [methods_of(name)[1], "logsf", "ppf"]
    function, args = all_methods(name, COMMON[name], methods)
    assert check_reverse(function, args, fullgraph=True, backend="c").native_calls == 1


@pytest.mark.parametrize("name", quick(COMMON, "invgauss"))
def test_forward_mode_and_second_order(name):
    methods = [methods_of(name)[0], "logsf", "ppf"]
    check_forward_and_second(*all_methods(name, COMMON[name], methods))


@pytest.mark.parametrize("name", quick(COMMON | OTHERS, "genextreme genpareto triang binom"))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_at_the_edges_and_for_bad_parameters(name):
    if name == "gengamma" and IS_OLDEST_SCIPY:
        pytest.skip("SciPy's own density raises for an array of shapes")
    family, given = getattr(stats, name), (COMMON | OTHERS)[name]
    methods = [getattr(family, each) for each in methods_of(name)]
    shapes = [np.array([[each], [np.nan]]) for each in given]

    def values(x):
        return [method(x, *shapes) for method in methods]

    found, expected = pijit.jit(values, wait=True)(EDGES), values(EDGES)
    for method, *pair in zip(methods, found, expected, strict=True):
        assert_allclose(*pair, rtol=1e-10, atol=1e-14, err_msg=method.__name__)


@pytest.mark.parametrize("name", [*map(in_the_long_run, OTHERS)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_other_gradient_is_right_or_refused(name):
    kinds = [int if each.integrality else float for each in getattr(stats, name)._shape_info()]
    given = [kind(each) for kind, each in zip(kinds, OTHERS[name], strict=True)]
    if kinds != sorted(kinds, key=lambda kind: kind is float):
        pytest.skip("an integer follows a float")
    for methods in (methods_of(name)[:2], methods_of(name)[2:]):
        try:
            check_reverse(*all_methods(name, given, methods))
        except pijit.GradientError:
            continue


@pytest.mark.parametrize("name", quick(["skewnorm", "genextreme", "genpareto"], "genextreme"))
def test_a_shape_of_zero_has_its_slope(name):
    check_reverse(*all_methods(name, [0.0]), fullgraph=True)


@pytest.mark.parametrize("limits", [(-0.4, 1.9), *map(in_the_long_run, [(0, 1e99), (8, 8.00001)])])
def test_beside_its_limits_truncnorm_has_scipys_values_and_the_true_slopes(limits):
    gaps = np.array([1e-15, 1e-12, 1e-8, 1e-6])
    x, methods = np.r_[limits[0] + gaps, limits[1] - gaps], methods_of("truncnorm")[:6]
    calls = [getattr(stats.truncnorm, each) for each in methods]

    def values(x):
        return [call(x, *limits) for call in calls]

    assert_allclose(captured(values)(x), values(x), 1e-11)
    slopes = pijit.grad(lambda x: stats.truncnorm.logcdf(x, *limits).sum())(x[:4])
    assert_allclose(slopes, 1 / (x[:4] - limits[0]), 1e-5)


def test_a_value_that_a_formula_treats_apart_is_refused():
    slopes = pijit.grad(lambda c, scale: stats.triang.pdf(0.3, c, scale=scale), 0)
    with pytest.raises(pijit.GradientError, match=r"triang.pdf\(\) at test_distributions.py:\d+"):
        slopes(0.0, 1.0)
    assert_allclose(
        pijit.grad(lambda c, scale: stats.triang.pdf(0.3, c, 0, scale), 1)(0.0, 1.0), -0.8
    )


def test_a_shape_with_no_slope_is_refused_but_the_point_has_one():
    assert_allclose(pijit.grad(lambda x: stats.vonmises.cdf(x, 2))(0.3), stats.vonmises.pdf(0.3, 2))
    with pytest.raises(pijit.GradientError, match=r"vonmises.cdf\(\) at test_distributions.py"):
        pijit.grad(lambda kappa: stats.vonmises.cdf(0.3, kappa))(2.0)


def test_a_number_of_trials_has_no_slope():
    with pytest.raises(pijit.GradientError, match=r"binom.logpmf\(\) at .* whole number") as caught:
        pijit.grad(lambda n: stats.binom.logpmf(2, n, 0.3))(6.0)
    assert "fix: hold that argument" in str(caught.value)


def late_failures(shape):
    times = np.array([0.5, 2, 3, 0.1, 4]) * shape
    return special.gammainc(shape, times[times > 1]).sum()


def late_squares(shape):
    times, squares = np.array([0.5, 2, 3, 0.1, 4]) * shape, np.zeros(5)
    squares[times > 1] = times[times > 1] ** 2
    return squares.sum() + special.gammainc(shape, 2.0)


@pytest.mark.parametrize(("f", "backend"), [(late_failures, "c"), (late_squares, "numpy")])
def test_the_loop_of_a_slope_leaves_a_masks_length_alone(f, backend):
    shape = pijit.Tensor(1.5, requires_grad=True)
    pijit.jit(f, backend=backend, wait=True, fullgraph=True)(shape).backward()
    assert_allclose(shape.grad, (f(1.5 + 1e-6) - f(1.5 - 1e-6)) / 2e-6, 1e-6)


def test_the_median_and_an_interval_are_quantiles():
    def summary(shape, scale):
        wear = stats.weibull_min(shape, scale=scale)
        return np.array([wear.median(), *wear.interval(0.9)])

    check_reverse(summary, [1.5, 2.0], fullgraph=True)


def test_a_moment_is_refused_by_name():
    with pytest.raises(pijit.GradientError, match=r"mean\(\)"):
        pijit.grad(lambda shape: stats.gamma(shape).mean())(2.0)


def test_an_expansion_is_refused_beyond_its_order():
    with pytest.raises(pijit.GradientError, match="a third time"):
        pijit.grad(pijit.grad(pijit.grad(lambda q: stats.cosine.ppf(q))))(0.3)


SIZES = np.array([1e-3, 0.4, 1, 7, 3e3])[:, None]
TAILS = np.array([1e-40, 1e-5, 0.2, 0.5])


@pytest.mark.parametrize(
    ("function", "inverse"),
    [
        (special.gammainc, special.gammaincinv),
        (special.gammaincc, special.gammainccinv),
        (lambda a, x: special.betainc(a, 2.5, x), lambda a, q: special.betaincinv(a, 2.5, q)),
        (lambda b, x: special.betainc(30, b, x), lambda b, q: special.betaincinv(30, b, q)),
        (lambda df, x: special.stdtr(1 + df, x), lambda df, q: special.stdtrit(1 + df, q)),
    ],
)
def test_slopes_in_a_shape_keep_their_accuracy_in_the_tails(function, inverse):
    a, x = np.broadcast_arrays(SIZES, np.clip(inverse(SIZES, TAILS), -1e99, None))
    a, x = a[abs(x) > 1e-200], x[abs(x) > 1e-200]
    found = pijit.grad(lambda a: np.log(function(a, x)).sum())(a)
    step = 1e-3 * np.minimum(a, np.sqrt(a))
    near, far = (np.log(function(a + k * step, x) / function(a - k * step, x)) for k in (1, 2))
    assert_allclose(found, (8 * near - far) / (12 * step), rtol=2e-8, atol=1e-11)


@pytest.mark.usefixtures("unoptimised")
def test_a_loop_over_frozen_distributions_stays_native():
    prior = stats.lognorm(0.5, scale=2)

    def log_posterior(shape, lives):
        total = prior.logpdf(shape)
        for life in lives:
            total += stats.gamma(shape, scale=1.5).logsf(life)
        return total

    args = 2.3, np.linspace(0.5, 6, 9)
    gradient = strictly(pijit.grad, log_posterior, "c", (0, 1))
    assert_gradients(log_posterior, args, call_compiled(gradient, "c", *args))


def test_a_frozen_distribution_that_is_returned_is_scipys_own():
    made = captured(lambda p: stats.binom(9, p=p))(0.3)
    assert type(made) is type(stats.binom(9, 0.3))
    assert made.mean() == stats.binom(9, 0.3).mean() and made.dist is not stats.binom


def test_frozen_distributions_keep_their_gradients_across_a_break():
    def loss(p):
        tail, cloud = stats.genpareto(p[0], scale=p[1]), stats.multivariate_normal(p, p)
        time.sleep(0)
        return tail.logsf(0.7) + cloud.pdf([0.1, 0.5])

    assert_close(pijit.grad(loss)(CHANCES), differences(loss, CHANCES))


def test_a_frozen_normal_keeps_the_covariance_that_it_was_made_with():
    cov = np.array([[2, 0.3], [0.3, 1]])
    cloud = stats.multivariate_normal([0, 1], cov)
    cov *= 2
    check_reverse(lambda x: cloud.logpdf(x), [CHANCES], fullgraph=True)


def test_a_distribution_of_the_users_is_not_taken_for_scipys():
    class Other(stats.rv_continuous):
        def _pdf(self, x):
            return 2 * x

    for family in (Other(a=0, b=1, name="norm"), type(stats.norm)(a=0.5, name="norm")):
        frozen = family()
        assert pijit.jit(lambda x, frozen: frozen.pdf(x))(0.3, frozen) == frozen.pdf(0.3)


def test_a_singular_normal_whose_range_turns():
    def log_density(loadings, weights):
        points = np.vstack([weights @ loadings.T, np.ones(4)])  # the last is out of range
        return stats.multivariate_normal(None, loadings @ loadings.T, True).logpdf(points)

    random = np.random.default_rng(0)
    args = [random.normal(size=(4, 2)), random.normal(size=(3, 2))]
    check_reverse(log_density, args, fullgraph=True)
    check_forward_and_second(log_density, args)


def test_the_columns_of_a_table_that_the_function_makes():
    pd = pytest.importorskip("pandas")
    counts = pd.Series([1, 4])

    def loss(p):
        table = pd.DataFrame(np.outer(CHANCES, p), columns=["a", "b"])
        frozen = stats.norm(table.a, scale=table["b"]).logpdf(counts)
        return np.sum(frozen + stats.poisson.logpmf(counts, 30 * table.b))

    expected = differences(loss, CHANCES)
    assert_close(pijit.grad(loss)(CHANCES), expected)
    assert_close(pijit.jvp(loss, [CHANCES], [np.ones(2)])[1], expected.sum())
