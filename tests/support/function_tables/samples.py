"""Calculus on samples, summaries, sorting, and composed elementwise functions."""

import numpy as np


def more_inputs(values):
    gaps = values["A"].copy()
    gaps[0, 1] = gaps[2, ::2] = np.nan
    return {"gaps": gaps, "edge_cases": np.array([0, -0.0, 1, -2, np.inf, -np.inf, np.nan], "f4")}


DIFFERENTIABLE = {
    "differences": """
        np.diff(A); np.diff(T, 2, 1); np.diff(v, prepend=z, append=u); np.diff(A, 0); np.diff(v, 12)
        np.gradient(v); *np.gradient(A, p); np.gradient(A, s, axis=1, edge_order=2)
        np.gradient(v[:2]); np.gradient(v, v.cumsum()); *np.gradient(A, u.cumsum(), 2, edge_order=2)
        np.trapezoid(A); np.trapezoid(A, u, axis=0); np.trapezoid(T, dx=p); np.trapezoid(A, B)
        np.polyval(v, A); np.polyval([1, 2, 3], z); np.polyval(A, v); np.vander(v, 3)
        np.vander(v, increasing=True); np.vander(j, n); np.vander(v, 0)
        np.polyval(np.tile(v, 5), A / 2); np.diff(np.tile(A, 5) / 2**17, 17)
    """,
    "interpolation": """
        np.interp(3 * A, v.cumsum(), Q[0]); np.interp(z, [0, 1], v[:2]); np.interp(A, v[:1], u[:1])
        np.interp(9 * A - 2, u.cumsum(), u, p, s); np.interp(5 * A, 4 * v, Q[1], period=1 + s)
    """,
    "convolution": """
        np.convolve(v, u); np.convolve(u, v, 'same'); np.convolve(v, u[:2], 'same')
        np.convolve(z, v); np.convolve(u, v, 'valid'); np.convolve(G[0], H[0], 'valid')
        np.convolve(H[0], G[0], 'same'); np.correlate(v, u); np.correlate(u[:2], v, 'same')
        np.correlate(v, u[:2], 'same'); np.correlate(G[0], H[1], 'full')
        np.convolve(v[v > 0], u, 'valid'); np.correlate(u[u > 0], G[0], 'same')
        np.convolve(G[0] + 1j, H[0] * (1 + 2j)).imag
    """,
    "summaries": """
        np.average(Q, (1, 0), Q.T + v)
        np.average(A); np.average(A, 1, v); *np.average(A, weights=B, returned=True); np.ptp(A)
        np.average(T, (2, 1), A.T, keepdims=True); *np.average(A, 0, u, True); np.ptp(T, 1)
        *np.average(A, 0, returned=True); np.nansum(gaps); np.nanmean(gaps, 1); np.nanmax(gaps, 0)
        np.nanmin(gaps); np.nanprod(gaps, 0); np.nanvar(gaps, 1); np.nanstd(gaps, ddof=1)
        np.nanmax(gaps, initial=p, where=M); np.nansum(gaps, 0, where=M)
    """,
    "masked_reductions": """
        A.sum(where=M); np.prod(T, 1, where=M); A.max(1, where=M, initial=p)
        A.mean(0, where=m[:, None]); np.min(A, where=False, initial=s); np.var(T, where=M)
        A.std(0, ddof=1, where=m[:, None]); np.add.reduce(A, 1, where=M, initial=p)
        np.maximum.reduce(A, initial=0.5); np.add.accumulate(A); np.multiply.accumulate(A, 1)
        np.maximum.accumulate(T, -1); np.minimum.accumulate(A)
        np.maximum.accumulate(np.repeat(v, 2))
    """,
    "composed_elementwise": """
        np.sinc(3 * A); np.sinc(A / 9 - 0.05); np.sinc(z - 0.7); np.logaddexp2(A, v)
        np.logaddexp2(z, 0.7); np.nan_to_num(gaps); np.nan_to_num(gaps, nan=p); np.nan_to_num(z)
        np.real_if_close(A); np.real_if_close(A + 0j); np.heaviside(I, A); np.float_power(A, v)
        *np.divmod(A, 0.25)
    """,
    "sorting": """
        np.sort(A); np.sort(T, 1, 'stable'); np.sort(S, None); np.sort(v[v > 0.3]); np.sort(E)
        np.partition(A, 1); np.partition(T, [0, n], 1); np.partition(G[0], -k); np.unique(A)
        np.median(A); np.median(T, (0, 2), keepdims=True); np.median(S, 0); np.median(v[v > 0])
        np.median(z); np.bincount(j + 3, G[0, : len(j)], 7); *np.histogram(A, 4, weights=B)
        *np.histogram(A, v.cumsum() / 2, weights=B); *np.histogram(A, 3, (p, 1), True, B)
    """,
    "quantiles": """
        np.quantile(A, p); np.quantile(T, v, 1); np.percentile(A, [0, 35, 100], 0, keepdims=True)
        np.percentile(A, 50); np.quantile(A, v[0], method='lower')
        np.quantile(A, v, 1, method='higher'); np.quantile(A, u, method='nearest')
        np.quantile(T, p, (0, 1), method='midpoint')
    """,
}
DISCRETE = {
    "typed_samples": """
        np.nanvar(gaps, 0, ddof=1)
        np.diff(M); np.diff(U1, axis=0); np.gradient(I); np.gradient(A4, p, axis=0); np.trapezoid(I)
        np.trapezoid(A4); np.polyval(j, I); np.polyval(A4[0], p); np.interp(I, [0, 2], [1j, 3])
        np.interp(edge_cases, [-1, 0, 1], [-np.inf, 2, np.inf])
        np.interp(I, [0, 1, 1, 2], v[:4], 8, 9); np.convolve(j, j); np.convolve(m, m)
        np.convolve(A4[0], A4[1]); np.correlate(v, u * 1j); np.average(I, weights=U1)
        np.average(A4, 0, A4[:, 0]); np.ptp(I1); np.nanmax(I); np.nanmean(I); np.nanmin(gaps[:2], 0)
        np.nanmean(gaps[:2], 0); np.nansum(A4); M.any(where=I > 0); np.all(I, 0, where=M)
        np.add.reduce(I1, dtype=float); np.add.accumulate(I1); np.maximum.accumulate(U1)
        np.minimum.accumulate(gaps); np.maximum.accumulate(M, 1)
    """,
    "comparisons": """
        np.count_nonzero(I); np.count_nonzero(A, 1); np.count_nonzero(M, keepdims=True)
        np.isclose(A, B, p); np.isclose(edge_cases, edge_cases[:, None], equal_nan=True)
        np.isclose(p, 1); np.isclose(I, 2, atol=1); np.allclose(A, A + 1e-9); np.allclose(A, v)
        np.array_equal(A, B); np.array_equal(A, v); np.array_equal(u, v)
        np.array_equal(gaps, gaps, True); np.signbit(I); math.isclose(p, 0.3)
        math.isclose(p, s, rel_tol=0.6); math.isclose(p * math.inf, math.inf)
        math.isclose(p, math.inf, abs_tol=s); np.signbit(edge_cases[:-1]); np.nan_to_num(edge_cases)
        np.heaviside(edge_cases, p); np.logaddexp2(edge_cases, edge_cases[:, None]); np.sinc(I)
        np.nan_to_num(edge_cases, posinf=9, neginf=p); np.nan_to_num(I); np.nan_to_num(gaps * 1j)
        np.float_power(I1, 2); np.sinc(A4)
    """,
    "searching": """
        np.argsort(A); I.argsort(0, 'stable'); np.argsort(M, None, stable=True); np.sort(gaps)
        np.argpartition(A, 1); v.argpartition(n); np.searchsorted(np.sort(v), A); np.sort(I1)
        np.sort(j).searchsorted(1, 'right'); np.searchsorted(v, p, sorter=v.argsort())
        np.digitize(A, [0.2, 0.5]); np.digitize(I, [3, 1, 0], True); np.digitize(p, np.sort(v))
        np.median(I); np.median(gaps, 1); np.median(A4, 0); np.quantile(gaps, p, 0)
        np.quantile(A4, p); np.percentile(I, 30); np.percentile(A4, [30])
        np.quantile(I, p, method='lower')
    """,
    "counting": """
        np.unique(I, True, True, True); np.unique(gaps, return_counts=True); np.unique(E)
        np.unique(M); np.unique(gaps, equal_nan=False); np.bincount(U1[0])
        np.bincount(j[:0], minlength=n); np.bincount(m); np.histogram(I); np.histogram(A4, n)
        np.histogram(E); np.histogram(z, 2); np.histogram(I, [0, 1, 3], density=True)
        np.histogram(gaps, 3, (0, 1)); np.histogram(I / 10, 8)
        np.histogram(A4, 3, (0, 1), weights=I)
    """,
}
BAD_INPUT = """
    np.diff(z); np.diff(v, -1); np.gradient(v[:1]); np.gradient(v, u); np.gradient(A, 1, 2, 3)
    np.trapezoid(v, u); np.interp(p, u, v); np.interp(p, v[:0], v[:0]); np.interp(p, v, v, period=0)
    np.convolve(v, v[:0]); np.convolve(A, v); np.correlate(z, v); np.average(A, weights=v)
    np.ptp(E); np.average(v, weights=0 * v); A.max(where=M); A.sum(where=I); v.sum(where=M)
    np.nanmax(E); np.add.accumulate(z); math.isclose(p, s, rel_tol=-p); np.sort(z)
    np.sort(v, kind='x'); np.partition(v, 9); np.partition(v, p); np.searchsorted(A, p)
    np.digitize(p, [0, 2, 1]); np.quantile(v, 1 + p); np.percentile(v, -p); np.bincount(j - 9)
    np.bincount(v); np.histogram(gaps); np.bincount(j + 3, v); np.histogram(v, 0)
    np.histogram(v, [1, 0]); np.histogram(v, 2, (1, p))
"""
