"""Derivatives of decompositions at repeated, and nearly repeated, values."""

import os

import numpy as np
import pytest
import scipy.linalg
from degenerate import (
    assert_close_unless_none,
    by_tensors,
    curvature_along,
    direction_for,
    fine_differences,
    products_with_the_hessian,
    unless_refused,
)
from oracle import assert_close, assert_same, call_compiled, strictly
from seeds import IS_LONG

import pijit
from pijit.ops.primitives import clusters

la = np.linalg
WEIGHTS = np.cos(np.arange(9.0) ** 2).reshape(3, 3)
VECTOR = np.array([1.0, -2.0, 0.5])
TURN = la.qr(WEIGHTS).Q


def turned(*values):
    return TURN @ np.diag(values) @ TURN.T


TIES = [np.eye(3), np.diag([1.0, 1.0, 2.0]), turned(1, 1, 1), turned(1, 1, 2)]
POINTS = TIES + [turned(1, 1 + gap, 1 + 3 * gap) for gap in (1e-13, 1e-10, 1e-8, 1e-7, 1e-5)]


def of_eigh(rest, eigh=la.eigh):
    return lambda a: np.sum(WEIGHTS * rest(*eigh((a + a.T) / 2)))


def of_svd(rest):
    return lambda a: np.sum(WEIGHTS * rest(*la.svd(a)))


def logarithm(w, v):
    return (v * np.log(w)) @ v.T


def term_by_term(w, v):
    total = np.zeros((3, 3))
    for i in range(3):
        total += np.log(w[i]) * np.outer(v[:, i], v[:, i])
    return total


def used_in_a_loop(w, v):
    state = np.zeros((3, 3))
    for time in range(6):
        state = np.sin(state) + (v * np.exp(-time * w)) @ v.T
    return state


def clipped_in_place(w, v):
    w[w < 0.5] = 0.5
    return v @ np.diag(w**-0.5) @ v.T


def sorted_again(w, v):
    order = np.argsort(w)[::-1]
    return logarithm(w[order], v[:, order])


def repeated_roots(a):
    for _ in range(5):
        w, v = la.eigh((a + a.T) / 2)
        a = (v * np.sqrt(w)) @ v.T
    return np.sum(WEIGHTS * a)


def kabsch(u, s, vt):
    if la.det(u @ vt) < 0:
        vt[-1] *= -1
    return vt.T @ u.T


def geodesic_distance(a):
    w, v = la.eigh(a @ a.T)
    root = (v / np.sqrt(w)) @ v.T
    return np.sum(np.log(la.eigvalsh(root @ turned(2, 2, 3) @ root)) ** 2)


def hermitian_root(a):
    w, v = la.eigh((a + a.T) / 2 + 1j * (a - a.T))
    return np.sum(WEIGHTS * ((v * np.sqrt(w)) @ v.conj().T * (1 + 2j)).real)


def stacked_logarithms(a):
    w, v = la.eigh(np.stack([a + a.T, a @ a.T + np.diag([0.0, 1.0, 2.0])]))
    return np.sum(WEIGHTS * ((v * np.log(w)[:, None]) @ v.mT))


def tall_polar(a):
    u, _, vt = la.svd(np.concatenate([a, a]), full_matrices=False)
    return np.sum(WEIGHTS * (u @ vt)[:3])


def wide_with_a_full_basis(a):
    u, s, vt = la.svd(a[:2])
    return np.sum(WEIGHTS[:2] * ((u * np.sqrt(s)) @ vt[:2]))


def complex_polar(a):
    u, _, vh = la.svd(a + 1j * (a - a.T) ** 2 + 1j * a)
    return np.sum(WEIGHTS * (u @ vh).imag)


RECOMPUTED = pijit.checkpoint(of_eigh(logarithm))
SMOOTH = {
    "scaled columns": of_eigh(logarithm),
    "diagonal matrix": of_eigh(lambda w, v: v @ np.diag(np.exp(w)) @ v.T),
    "scaled rows": of_eigh(lambda w, v: v @ ((np.sqrt(w) - 1)[:, None] * v.T)),
    "einsum": of_eigh(lambda w, v: np.einsum("ik,k,jk->ij", v, 1 / w, v)),
    "halves": of_eigh(lambda w, v: (v / np.sqrt(w)).dot((v / np.sqrt(w)).T)),
    "applied to a vector": of_eigh(lambda w, v: v @ (v.T @ VECTOR / w)),
    "quadratic form": of_eigh(lambda w, v: np.sum((VECTOR @ v) ** 2 / w)),
    "one element": of_eigh(lambda w, v: logarithm(w, v)[0, 1]),
    "normalised": of_eigh(lambda w, v: (v * (np.exp(w) / np.exp(w).sum())) @ v.T),
    "flat just here": of_eigh(lambda w, v: (v * (w - 1) ** 2) @ v.T),
    "times zero": lambda a: of_eigh(lambda w, v: (v * np.exp(a[0, 1] * w)) @ v.T)(a),
    "with a commuting factor": lambda a: of_eigh(lambda w, v: np.sum((v @ (w * (a @ v)).T) ** 2))(
        a
    ),
    "cancelled": of_eigh(lambda w, v: logarithm(w, v) - logarithm(w, v).T),
    "term by term": of_eigh(term_by_term),
    "used in a loop": of_eigh(used_in_a_loop),
    "clipped in place": of_eigh(clipped_in_place),
    "sorted again": of_eigh(sorted_again),
    "scipy": of_eigh(logarithm, scipy.linalg.eigh),
    "checkpoint": lambda a: 2 * RECOMPUTED(a),
    "decomposed in a loop": repeated_roots,
    "two in a row": geodesic_distance,
    "complex": hermitian_root,
    "stacked": stacked_logarithms,
    "singular values": of_svd(lambda u, s, vt: (u * np.log(s)) @ vt),
    "one side": of_svd(lambda u, s, vt: (u * s) @ u.T),
    "hermitian svd": of_eigh(lambda u, s, vt: u * s**2 @ vt, lambda a: la.svd(a, hermitian=True)),
    "full basis": wide_with_a_full_basis,
    "complex polar": complex_polar,
}
TWICE_SMOOTH = {
    "polar": of_svd(lambda u, s, vt: u @ vt),
    "kabsch": of_svd(kabsch),
    "sign matrix": of_svd(lambda u, s, vt: u @ np.diag([1, 1, np.sign(la.det(u @ vt))]) @ vt),
    "scaled polar": of_svd(lambda u, s, vt: u @ vt * s.sum()),
    "tall polar": tall_polar,
    "eigenvalues": lambda a: np.sum(np.log(la.eigvalsh(a + a.T) / 2) ** 2),
    "singular values alone": lambda a: np.prod(la.svdvals(a)) + la.norm(a, "nuc"),
}


def tangent_of(function, direction):
    return lambda a: pijit.jvp(function, [a], [direction])[1]


@pytest.mark.parametrize("name", SMOOTH | TWICE_SMOOTH)
def test_smooth_functions_have_the_right_gradient_in_both_modes(name):
    function, direction = (SMOOTH | TWICE_SMOOTH)[name], direction_for(WEIGHTS)
    gradient = strictly(pijit.grad, function, "numpy")
    tangent = strictly(pijit.jit, tangent_of(function, direction), "numpy")
    for a in POINTS if IS_LONG else POINTS[::2]:
        expected = fine_differences(function, a)
        assert_close(gradient(a), expected)
        assert_close(tangent(a), np.sum(expected * direction))


@pytest.mark.parametrize("name", SMOOTH if IS_LONG else ["decomposed in a loop"])
def test_native_code_gives_the_same(name, unoptimised):
    gradient = strictly(pijit.grad, SMOOTH[name], "c")
    for a in (np.eye(3), turned(1, 1 + 1e-11, 2), turned(1, 2, 3)):
        assert_close(call_compiled(gradient, "c", a), fine_differences(SMOOTH[name], a))


def test_native_code_refuses_only_where_it_must(unoptimised):
    function = of_svd(lambda u, s, vt: u @ vt + u[:, 0] ** 2)
    gradient, a = strictly(pijit.grad, function, "c"), turned(2, 1, 1)
    assert_close(call_compiled(gradient, "c", a), fine_differences(function, a))
    with pytest.raises(pijit.GradientError, match="repeated"):
        gradient(np.eye(3))


@pytest.mark.parametrize(
    "name",
    [*TWICE_SMOOTH, "diagonal matrix", "flat just here", "times zero", "with a commuting factor"],
)
def test_second_derivatives_are_right_or_refused(name):
    function, direction = (SMOOTH | TWICE_SMOOTH)[name], direction_for(WEIGHTS)
    products = products_with_the_hessian(function, direction, backend="numpy")
    for a in POINTS if IS_LONG else POINTS[::7]:
        expected = curvature_along(function, a, direction)
        for product in products if IS_LONG else products[:2]:
            found = product(a) if name in TWICE_SMOOTH else unless_refused(product, a)
            assert_close_unless_none(found, expected, 1e-5)


@pytest.mark.parametrize(
    "name", ["one element", "halves", "singular values", "kabsch", "eigenvalues"]
)
def test_steps_that_are_recorded_one_by_one_are_right_or_refused(name, monkeypatch):
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    function, direction = (SMOOTH | TWICE_SMOOTH)[name], direction_for(WEIGHTS)
    product = products_with_the_hessian(function, direction)[0]
    for a in POINTS if IS_LONG else POINTS[::3]:
        expected = fine_differences(function, a)
        if name in TWICE_SMOOTH:
            assert_close(by_tensors(function, a), expected)
        for found, right in [
            (unless_refused(by_tensors, function, a), expected),
            (unless_refused(tangent_of(function, direction), a), np.sum(expected * direction)),
            (unless_refused(product, a), curvature_along(function, a, direction)),
        ]:
            assert_close_unless_none(found, right, 1e-5)


def test_a_break_between_the_decomposition_and_its_use_is_refused():
    def across(w, v):
        os.getppid()
        return logarithm(w, v)[0, 1]

    gradient, apart = pijit.grad(of_eigh(across), backend="numpy"), turned(1, 2, 3)
    assert_close(gradient(apart), fine_differences(of_eigh(across), apart))
    assert pijit.stats(gradient).breaks
    with pytest.raises(pijit.GradientError, match="one graph"):
        gradient(np.eye(3))


def test_a_jitted_function_on_tensors_has_the_right_gradient():
    function = SMOOTH["scaled columns"]
    found = by_tensors(pijit.jit(function, backend="numpy"), np.eye(3))
    assert_close(found, (WEIGHTS + WEIGHTS.T) / 2)


def test_the_scale_of_the_matrix_does_not_matter():
    symmetric, shape = (WEIGHTS + WEIGHTS.T) / 2, turned(1, 1, 2)
    of_log, of_exp = (
        pijit.grad(SMOOTH[name], backend="numpy") for name in ("scaled columns", "diagonal matrix")
    )
    for scale in (1e-20, 1e-9, 1e12):
        assert_close(
            of_log(scale * shape) * scale, fine_differences(SMOOTH["scaled columns"], shape)
        )
    for scale in (0, 1e-20, 1e-11):
        assert_close(of_exp(scale * shape), symmetric)
    assert_close(of_log(turned(1, 1, 1).astype("f4")), symmetric, 1e-5)


def test_zero_singular_values_have_limits_too():
    def shrunk(a):
        u, s, vt = la.svd(a[:, :2], full_matrices=False)
        return np.sum(WEIGHTS[:, :2] * ((u * np.tanh(s)) @ vt))

    gradient = pijit.grad(shrunk, backend="numpy")
    for a in (np.zeros((3, 3)), np.outer(VECTOR, VECTOR) / 4):
        assert_close(gradient(a), fine_differences(shrunk, a))


def test_a_general_matrix_function_is_right_at_repeated_eigenvalues():
    def exponential(a):
        w, v = la.eig(a + 0j)
        return np.sum(WEIGHTS * ((v * np.exp(w)) @ la.inv(v)).real)

    gradient = strictly(pijit.grad, exponential, "numpy")
    for a in POINTS:
        assert_close(gradient(a), scipy.linalg.expm_frechet(a.T, WEIGHTS, compute_expm=False))


def by_eigh(data):
    w, v = la.eigh(data.T @ data)
    return np.sum((data @ v)[:, -2:] ** 4 / w[-2:]) + w[-1] / w.sum()


def by_svd(data):
    u, s, vt = la.svd(data, full_matrices=False)
    return np.sum(np.sin((u[:, :2] * s[:2]) @ vt[:2]))


def by_truncating(data):
    u, s, vt = la.svd(data, full_matrices=False)
    s[2:] = 0
    return np.sum(np.sin(u @ np.diag(s) @ vt))


@pytest.mark.parametrize("function", [by_eigh, by_svd, by_truncating])
def test_principal_components_of_data_of_low_rank(function):
    random = np.random.default_rng(0)
    dense = random.normal(size=(5, 2)) @ random.normal(size=(2, 4)) / 2
    direction = direction_for(dense)
    product = products_with_the_hessian(function, direction, backend="numpy")[1]
    for data in (dense, dense * [1, 0, 1, 0]):
        expected = fine_differences(function, data)
        assert_close(pijit.grad(function, backend="numpy")(data), expected, 1e-6)
        assert_close(product(data), curvature_along(function, data, direction), 1e-5)
    assert_close(by_tensors(function, dense), fine_differences(function, dense), 1e-6)


JORDAN = np.array([[1.0, 1.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 3.0]])


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: la.eigh(a)[1][:, 0] @ VECTOR, turned(1, 1, 2)),
        (lambda a: la.eigh(a)[1][0, 0] ** 2, np.eye(3)),
        (lambda a: la.eigvalsh(a)[-1], np.eye(3)),
        (lambda a: la.eigvalsh(a + a.T)[-1], np.eye(3)),
        (lambda a: la.eigvals(a - a.T + np.eye(3) + 0j)[0].imag, np.eye(3)),
        (lambda a: la.svdvals(a) @ VECTOR, np.diag([2.0, 1.0, 1.0])),
        (lambda a: la.lstsq(a, VECTOR)[3][0], np.eye(3)),
        (of_eigh(lambda w, v: v / np.sqrt(w)), np.eye(3)),
        (of_eigh(lambda w, v: v * np.log(w)), np.eye(3)),
        (of_eigh(lambda w, v: logarithm(w, v) + w[0]), np.eye(3)),
        (lambda a: logarithm(la.eigvalsh(a), la.eigh(a)[1])[0, 1], np.eye(3)),
        (of_svd(kabsch), np.diag([2.0, 1.0, -1.0])),
        (of_svd(lambda u, s, vt: u @ vt), np.diag([1.0, 0.0, 0.0])),
        (lambda a: np.sum(la.eigvals(a + 0j) ** 2).real, JORDAN),
        (lambda a: np.sum(la.eigvals(a + 0j) ** 3).real, np.eye(3, k=1)),
    ],
)
def test_what_cannot_be_known_is_refused_in_both_modes(function, a):
    for derivative in (pijit.grad(function, backend="numpy"), tangent_of(function, WEIGHTS)):
        with pytest.raises(pijit.GradientError, match="repeated"):
            pijit.jit(derivative, backend="numpy")(a)


def test_ties_in_a_maximum_still_share_and_an_unused_jordan_block_does_no_harm():
    for function in (lambda a: la.norm(a, 2), lambda a: la.eigvalsh(a).max()):
        assert_close(pijit.grad(function, backend="numpy")(np.eye(3)), np.eye(3) / 3)
    radius = pijit.grad(lambda a: abs(la.eigvals(a + 0j)).max(), backend="numpy")
    assert_close(radius(JORDAN), np.diag([0.0, 0.0, 1.0]))


def doubled(p):
    return np.kron(np.eye(2), np.array([[p[0], 1], [1, p[1]]]))


def filled_in(p):
    a = np.zeros((3, 3))
    for i in range(3):
        a[i, i] = p[i // 2] ** 2
    return a


def leslie_rate(p):
    a = np.eye(5, k=-1) * p[0]
    a[0, :2] = 1, p[1]
    return abs(la.eigvals(a)).max()


KEPT_EQUAL = {
    "kron": lambda p: la.eigvalsh(doubled(p))[-1],
    "levels": lambda p: np.sum((la.eigvalsh(filled_in(p)) - VECTOR) ** 2),
    "singular values": lambda p: la.svdvals(np.diag([p[0], p[0], p[1], 1.5])[:, :3])[-1],
    "general": lambda p: la.eigvals(np.diag([p[0], p[0], p[1]]) + 0j)[0].real,
    "beside a Jordan block": leslie_rate,
}


@pytest.mark.parametrize("name", KEPT_EQUAL)
def test_values_that_the_parameters_cannot_part_have_derivatives(name):
    function, p, direction = KEPT_EQUAL[name], np.array([1.0, 2.0]), VECTOR[:2]
    expected = fine_differences(function, p)
    assert_close(pijit.grad(function, backend="numpy")(p), expected)
    assert_close(
        pijit.jit(tangent_of(function, direction), backend="numpy")(p), expected @ direction
    )


def test_native_code_finds_out_whether_a_parameter_parts_equal_values(unoptimised):
    def top(p):
        return la.eigvalsh(doubled(p) + p[2] * (p[0] - 1) * np.eye(4, k=-2))[-1]

    gradient, p = strictly(pijit.grad, top, "c"), np.array([1.0, 2.0, 0.0])
    assert_close(call_compiled(gradient, "c", p), fine_differences(top, p), 1e-4)
    with pytest.raises(pijit.GradientError, match="repeated"):
        gradient(np.array([1.0, 2.0, 1.0]))


def test_harmless_spectra_are_not_probed(monkeypatch):
    monkeypatch.setattr(clusters.probes, "numpy", None)
    function, shape = SMOOTH["halves"], turned(1, 2, 3)
    found = pijit.grad(function, backend="numpy")(1e-10 * shape)
    assert_close(found * 1e-20, fine_differences(function, shape))
    of_stack = pijit.grad(lambda a: np.sum(la.svdvals(a) ** 2), backend="numpy")
    assert_close(of_stack(np.stack([np.eye(3), shape])), 2 * np.stack([np.eye(3), shape]))


def test_scipys_choice_of_vectors_is_kept():
    jitted = strictly(pijit.jit, lambda a: scipy.linalg.eigh(a, lower=False), "numpy")
    for a in (*TIES, WEIGHTS):
        assert_same(jitted(a), scipy.linalg.eigh(a, lower=False))
