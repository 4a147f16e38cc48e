"""Filters, resampling and distances: SciPy's own values, and derivatives of its formulas."""

import inspect
import itertools

import numpy as np
import pytest
from expressions import check_together, function_of, inputs, is_double, lines
from oracle import (
    assert_close,
    assert_gradients,
    assert_same,
    call_compiled,
    captured,
    central_difference,
    differences,
    scalar_of,
    strictly,
)
from scipy import ndimage, signal
from scipy.spatial import distance
from seeds import in_the_long_run

import pijit
from pijit import GradientError

MODES = "reflect constant nearest mirror wrap grid-constant grid-wrap grid-mirror".split()
METRICS = """
    euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation canberra braycurtis
""".split()


def each(form, *options):
    return ";".join(form.format(*chosen) for chosen in itertools.product(*options)) + "\n"


QUICK = {
    "filters": """
        ndimage.convolve(A, B[:2], mode='constant', cval=p); ndimage.gaussian_filter(v, s, 1)
        ndimage.uniform_filter(A, (2, 1), mode='mirror', origin=-1)
    """,
    "resampling": """
        ndimage.map_coordinates(A, places / 3, order=1); ndimage.shift(v, p, mode='wrap')
    """,
    "signals": """
        *signal.lfilter(v, poles, u, zi=B[0, 1:]); signal.fftconvolve(v, u, 'same')
        signal.sosfiltfilt(unit(sos), v, padlen=2)
    """,
    "distances": "distance.squareform(distance.pdist(A)); distance.cdist(A, B, 'cosine')",
}
THOROUGH = {
    "boundaries": each("ndimage.correlate(A, B[:2], mode={!r}, cval=p, origin=(-1, 1))", MODES)
    + each("ndimage.convolve1d(A, G[0, :12], 0, mode={!r}, cval=p, origin=2)", MODES),
    "weights": """
        ndimage.correlate1d(T, u, 1); ndimage.convolve(F, S)
        ndimage.convolve(I, B, output=float); ndimage.correlate(A + 1j, B[:2] * 1j + p).real
        ndimage.convolve(A, B * (1 + 2j)).imag; ndimage.convolve1d(v, [1, p])
    """,
    "named_filters": """
        ndimage.gaussian_filter(A, (p, 1.5), (2, 1), mode=('wrap', 'constant'), cval=s)
        ndimage.gaussian_filter(T, [0, 0 * p, s], 1); ndimage.gaussian_filter(T, u[:2], axes=(2, 0))
        ndimage.gaussian_filter(A, 2, radius=n); ndimage.gaussian_filter1d(A, s, 0, 3, truncate=3)
        ndimage.gaussian_laplace(A, (1, s), truncate=2)
        ndimage.gaussian_gradient_magnitude(A, s, mode='nearest')
        ndimage.laplace(A, mode=['constant', 'wrap'], cval=p); ndimage.prewitt(A, 0)
        ndimage.sobel(T, 1, mode='constant', cval=p); ndimage.uniform_filter(T, n, axes=(0, 2))
        ndimage.uniform_filter1d(A, 6, 0, mode='constant', cval=p, origin=2)
    """,
    **{
        f"order_{order}": each(
            f"ndimage.map_coordinates(A, places, order={order}, mode={{!r}}, cval=p)", MODES
        )
        + each(f"ndimage.shift(G[0], 7 * s, order={order}, mode={{!r}}, cval=p)", MODES)
        for order in range(6)
    },
    "unfiltered": each("ndimage.shift(A, 9 * u[:2], mode={!r}, cval=p, prefilter=False)", MODES)
    + each("ndimage.map_coordinates(v, places[:1], mode={!r}, prefilter=False)", MODES),
    "transforms": """
        ndimage.spline_filter(A, 5, mode='nearest'); ndimage.spline_filter1d(G[:2], 2, 1)
        ndimage.zoom(A, 2); ndimage.zoom(A, (0.4, 1.7), order=1); ndimage.zoom(A, 7 * p, order=0)
        ndimage.zoom(T, 1.3, order=2, mode='grid-constant', grid_mode=True, cval=p)
        ndimage.rotate(A, 99 * p); ndimage.rotate(T, 50 * s, (2, 0), False, order=1, mode='mirror')
        ndimage.affine_transform(A, B[:2, :2], u[:2], (2, 5)); ndimage.shift(A[:1], p, order=1)
        ndimage.affine_transform(A, B[:2, :3], mode='wrap'); ndimage.shift(A * 1j + B, p).imag
        ndimage.affine_transform(T, B[:3, :2], p, (3, 3), order=1, mode='nearest')
        ndimage.affine_transform(A, u[:2], p, order=2); ndimage.shift(I, p, float)
    """,
    "ties": each(
        "ndimage.rotate(Q, {}, order={}, mode={!r})", (45, 90), (0, 1), ("constant", "wrap")
    )
    + each("ndimage.zoom(G[0, :{}], {}, order={}, mode='wrap')", (28, 30), (2, 6.7), (0, 1))
    + each("ndimage.zoom(G[0, :{}], {}, order=1)", (28, 30), (2, 6.7)),
    "convolutions": each(
        "signal.fftconvolve({}, {!r})",
        ("A, B[:2, :2]", "B[:2, :3], A", "A, B[:1]"),
        ("full", "same", "valid"),
    )
    + """
        signal.fftconvolve(A, B[:, :2], 'same', 1); signal.fftconvolve(A, B[:1], 'valid', axes=-1)
        signal.fftconvolve(v * 1j + p, u).imag; signal.oaconvolve(G[0], u, 'same')
        signal.fftconvolve(A[:1], B[:, :1]); signal.fftconvolve(I, A)
    """,
    "two_dimensions": each(
        "signal.{}2d({}, {})",
        ("convolve", "correlate"),
        ("A, B[:2, :2]", "B[:2, :3], A"),
        ("'full', 'fill', p", "'same', 'symm'", "'same', 'wrap'", "'valid'"),
    )
    + each(
        "signal.{}2d(B[:2] * (1 + 2j), A + 1j, {!r}).imag",
        ("convolve", "correlate"),
        ("same", "valid"),
    ),
    "recursions": """
        signal.lfilter(v, poles, T, 1); signal.lfilter(u, 1 + p, A); signal.lfilter(p, [1, -s], v)
        *signal.lfilter(u[:2], poles, A, 0, B[:2]); *signal.lfilter(v, 2, A, zi=B[:1, 1:4])
        *signal.lfilter(G[0, :7], poles, u[:2], zi=G[1, :6]); signal.lfilter_zi(u[:2], poles)
        signal.lfilter(v * 1j + 1, poles + 0.1j, A - 1j).imag; signal.lfilter_zi(v, poles)
        signal.sosfilt(unit(sos), A, 0); *signal.sosfilt(unit(sos), v, zi=B[:2, :2])
        signal.sosfilt(unit(sos + 0.1j), v + 1j).imag; signal.sosfilt_zi(sos)
    """,
    "both_ways": each(
        "signal.filtfilt(v, poles, G[:14, :2], 0, {!r})", ("odd", "even", "constant", None)
    )
    + """
        signal.filtfilt(u, 2, A, padlen=n); signal.sosfiltfilt(unit(sos), G[:2, :14], padlen=0)
        signal.sosfiltfilt([[p, s, 0, 1, -0.5, 0], [1, 2, s, 1, -p, 0.1]], G[0, :20])
    """,
    "metrics": each("distance.cdist(A, B[:2], {!r}{})", METRICS, ("", ", w=v")),
    "other_distances": """
        distance.pdist(A, 'minkowski', p=3); distance.pdist(A, 'mi', p=1 + p, w=v)
        distance.cdist(A, B, 'seuclidean'); distance.pdist(A, 'seuclidean', V=v)
        distance.pdist(H[:9, :2], 'mahal')
        distance.cdist(A, B, 'mahalanobis', VI=Q + 3 * np.eye(4))
        distance.cdist(A, A); distance.pdist(A[:1]); distance.squareform(G[0, :6])
        distance.squareform(Q, checks=False); spatial.distance_matrix(A, B, 1)
        spatial.distance_matrix(A, Q, np.inf); spatial.distance_matrix(A, B, 2 + p, 1)
    """,
}
if "axes" in inspect.signature(ndimage.laplace).parameters:  # from SciPy 1.15 on
    THOROUGH["axes"] = """
        ndimage.convolve(T, B[:2], origin=(0, -1), axes=(2, 0)); ndimage.laplace(T, axes=1)
        ndimage.convolve(A, B[:2], origin=(-1, 1), axes=(1, 0))
        ndimage.gaussian_laplace(T, s, axes=(0, 2))
    """


def check_derivatives(expressions, backend, sizes, is_second_order):
    """Compare the values with SciPy's, bit for bit, and both modes with its differences."""
    expressions = [
        each.replace("unit(", "(np.arange(6) == 3) + (np.arange(6) != 3) * (")
        for each in expressions
    ]
    plain, args = function_of(expressions, inputs())
    count = sum(map(is_double, args))

    def objective(*args):
        return scalar_of(*plain(*args))

    def slope(*args):
        ones = tuple([0 * x + 1 for x in args[:count]])
        return pijit.jvp(lambda *some: objective(*some, *args[count:]), args[:count], ones)[1]

    def check_along_ones(found, function, args):
        def moved(step):
            return function(*(x + step for x in args[:count]), *args[count:])

        assert_close(found, central_difference(moved), 2e-6)

    value, forward = (strictly(pijit.jit, each, backend) for each in (plain, slope))
    reverse = strictly(pijit.grad, objective, backend, tuple(range(count)))
    for rows, columns in sizes:
        _, args = function_of(expressions, inputs(rows, columns))
        assert_same(call_compiled(value, backend, *args), plain(*args), ulps=0)
        assert_gradients(objective, args, call_compiled(reverse, backend, *args))
        check_along_ones(call_compiled(forward, backend, *args), objective, args)
    if is_second_order:
        second = strictly(pijit.grad, forward, backend, tuple(range(count)))
        assert_gradients(forward, args, call_compiled(second, backend, *args))


@pytest.mark.parametrize("table", QUICK)
def test_derivatives(table):
    check_together(
        lambda some: check_derivatives(some, "numpy", [(3, 4)], False), lines(QUICK[table])
    )


@pytest.mark.filterwarnings("ignore:The behavior of affine_transform")
@pytest.mark.parametrize("table", [*map(in_the_long_run, THOROUGH)])
def test_derivatives_of_each_option(table):
    check_together(
        lambda some: check_derivatives(some, "numpy", [(3, 4)], True), lines(THOROUGH[table])
    )


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("table", [*map(in_the_long_run, QUICK)])
def test_native_derivatives_with_static_and_then_symbolic_sizes(table):
    check_derivatives(lines(QUICK[table]), "c", [(3, 4), (5, 4)], False)


IMAGE = inputs(4, 5)["A"]


@pytest.mark.usefixtures("unoptimised")
def test_a_loop_around_filters_stays_native():
    def relax(image, rate, steps):
        for _ in range(steps):
            image = np.sin(image + rate * ndimage.laplace(image))
            image = signal.lfilter([rate, 1], [1, -rate], image)
        return np.sum(distance.pdist(image))

    gradient = strictly(pijit.grad, relax, "c", (0, 1))
    args = IMAGE, 0.1, np.int64(30)
    assert_gradients(relax, args, call_compiled(gradient, "c", *args))


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_the_gradient_in_sections_along_any_axis(backend):
    def loss(sos, x):
        sos = np.where(np.arange(6) == 3, 1, sos)
        return np.sum(np.sin(signal.sosfilt(sos, x, 1))) + signal.sosfilt(sos, x[0, 0, :1])[0]

    args = signal.bessel(11, 0.6, output="sos"), np.sin(np.arange(160.0)).reshape(2, 40, 2)
    gradient = strictly(pijit.grad, loss, backend, (0, 1))
    assert_gradients(loss, args, call_compiled(gradient, backend, *args))


@pytest.mark.usefixtures("unoptimised")
def test_the_native_gradient_of_a_recursion_on_one_signal():
    def loss(b, a, x):
        return np.sum(np.sin(signal.lfilter(b, 2 * a, x))) + signal.lfilter(b, a, x[:2])[1]

    args = *signal.butter(4, 0.4), np.sin(np.arange(20.0))
    gradient = strictly(pijit.grad, loss, "c", (0, 1, 2))
    assert_gradients(loss, args, call_compiled(gradient, "c", *args))


def test_a_value_computes_none_of_the_formula():
    value = captured(lambda x, by: ndimage.shift(ndimage.gaussian_filter(x, by), by))
    value(IMAGE, 0.7)
    assert pijit.stats(value).fallback_ops == 2


def mixture(x):
    moved = ndimage.shift(ndimage.gaussian_filter(x, 0.3 + x[0, 0]), x[1, :2], mode="nearest")
    return np.sum(distance.cdist(signal.lfilter(x[2], [1, x[3, 0] / 2], moved), x))


def test_calls_on_tensors_have_first_and_second_derivatives():
    def broken(x):
        id(x)
        return mixture(x)

    plain = pijit.grad(mixture, backend="numpy")
    assert_gradients(mixture, [IMAGE], [plain(IMAGE)])
    assert_close(pijit.grad(broken, backend="numpy")(IMAGE), plain(IMAGE))
    expected = central_difference(lambda step: plain(IMAGE + step))
    found = pijit.grad(lambda x: pijit.grad(broken)(x).sum(), backend="numpy")(IMAGE)
    assert_close(found, expected, 1e-6)


def test_a_jacobian_and_its_sparsity():
    def residual(u):
        return ndimage.laplace(u**2, mode="wrap")

    found = pijit.jacobian(residual, sparse=True, backend="numpy")(IMAGE)
    assert found.nnz == 5 * IMAGE.size
    assert_close(found.toarray().reshape(IMAGE.shape * 2), differences(residual, IMAGE))
    dense = pijit.jacobian(lambda x: distance.pdist(x), backend="numpy")(IMAGE)
    assert_close(dense, differences(distance.pdist, IMAGE))


@pytest.mark.parametrize("twin", [False, True])
def test_the_curvature_where_points_coincide(twin):
    def energy(x):
        return np.sum(np.exp(-(distance.cdist(x, x) ** 2)))

    def smooth(x):
        return np.sum(np.exp(-np.sum((x[:, None] - x) ** 2, -1)))

    points = IMAGE[[0, 1, 1 if twin else 2], :2]
    found, expected = (pijit.hessian(each, backend="numpy")(points) for each in (energy, smooth))
    assert_close(found, expected)


def test_a_line_has_the_inner_slope_at_the_ends_of_the_input():
    samples = np.array([1.0, 2, 4, 8])
    slopes = pijit.grad(
        lambda at: ndimage.map_coordinates(samples, at, order=1).sum(), backend="numpy"
    )
    assert_same(slopes(np.array([[0.0, 3, 3.5, np.inf]])), np.array([[1.0, 4, 0, 0]]))


def test_single_precision_keeps_its_dtype():
    def loss(x, taps):
        return ndimage.correlate1d(signal.lfilter(taps, taps[::-1] + 1, x), taps).sum()

    gradient, args = pijit.grad(loss, (0, 1), backend="numpy"), (IMAGE, IMAGE[0])
    found = gradient(*(x.astype(np.float32) for x in args))
    assert_close(
        found, tuple(x.astype(np.float32) for x in gradient(*args)), 1e-5, same=[np.result_type]
    )


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda x: distance.pdist(x, "jensenshannon"), r"pdist\(\) with 'jensenshannon' at test_"),
        (lambda x: signal.filtfilt([1, 2], [2, 1], x, method="gust"), "method='gust' at test_"),
        (lambda x: ndimage.correlate1d(x, [1, 2], output=np.empty((4, 5))), "correlate1d"),
    ],
)
def test_an_option_with_no_derivative_is_refused(call, named):
    assert_same(pijit.jit(call, backend="numpy")(IMAGE), call(IMAGE))
    with pytest.raises(GradientError, match=named):
        pijit.grad(lambda x: call(x).sum(), backend="numpy")(IMAGE)
    with pytest.raises(GradientError, match=named):
        pijit.jvp(call, (IMAGE,), (IMAGE,))


def test_a_function_as_the_metric_is_right_or_refused():
    """Older SciPy calls it from plain Python, which the recorder follows."""

    def total(x):
        return distance.pdist(x, lambda u, v: u @ v).sum()

    assert_same(pijit.jit(total, backend="numpy")(IMAGE), total(IMAGE))
    for slope in (
        lambda: np.vdot(pijit.grad(total, backend="numpy")(IMAGE), IMAGE),
        lambda: pijit.jvp(total, (IMAGE,), (IMAGE,))[1],
    ):
        try:
            assert_close(slope(), 2 * total(IMAGE))
        except GradientError as error:
            assert "pdist" in str(error)


def test_scipys_errors_and_warnings_reach_the_caller():
    def first_symmetric(x):
        try:
            return distance.squareform(x)
        except ValueError:
            return x[0]

    jitted = pijit.jit(first_symmetric, backend="numpy")
    for square in (1 - np.eye(3), np.tri(3)):
        assert_same(jitted(square), first_symmetric(square))
    with pytest.warns(UserWarning, match="grid-constant"):
        captured(lambda x: ndimage.zoom(x, 2, grid_mode=True))(IMAGE)
