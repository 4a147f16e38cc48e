"""Special functions, distributions and `scipy.signal`."""

import re

import numpy as np
from scipy import signal, special, stats

SCOPE = {"signal": signal, "special": special, "stats": stats}
LEAVES_TENSORS = re.compile(
    r"stats\.|signal\.|special\.(logsumexp|(log_)?softmax|polygamma|multigammaln)|\bround\(\w.*,"
)


def more_inputs(values):
    return {
        "far_out": np.array([-np.inf, -800, -40, -1.5, -1, 0, 0.25, 1, 2, 40, 800, np.inf, np.nan]),
        "log_rows": np.array([[-np.inf] * 3, [0, -np.inf, 1], [np.inf, 0, 900], [np.nan, 0, 1]]),
    }


def calls(names, arguments):
    return ";".join(f"special.{name}({arguments})" for name in names.split()) + "\n"


def methods(family, arguments, names="pdf logpdf cdf logcdf sf logsf"):
    return ";".join(f"stats.{family}.{name}({arguments})" for name in names.split()) + "\n"


DIFFERENTIABLE = {
    "quantiles": """
        stats.norm.ppf(A, p, s); stats.t.ppf(v, 3); stats.gamma.ppf(v, 2, scale=p)
        stats.chi2.ppf(v, 4); stats.beta.ppf(v, 2, 3)
    """,
    "special_native": calls("expit log_expit erf erfc ndtr", "6 * A - 3")
    + calls("logit gamma gammaln digamma", "A")
    + calls("xlogy xlog1py beta betaln", "A + 0.5, v")
    + """
        special.gammaln(A / 2 - 1.8); special.digamma(v / 2 - 2.8); special.polygamma(1, A + 1)
        special.polygamma(3, z + 2); special.multigammaln(A + 4, n); special.expit(p); math.gamma(p)
        math.lgamma(-s); special.betaln(90 * A, 100); special.xlogy(0, A); round(p, 2) * p
    """,
    "special_sums": """
        special.logsumexp(A); special.logsumexp(T, (0, 2), keepdims=True); special.logsumexp(z)
        special.logsumexp(A, 1, v); *special.logsumexp(A, 0, B - 0.5, return_sign=True)
        special.logsumexp(v, -1, A); special.softmax(A)
        special.logsumexp([z, z]); special.softmax(T, 1); special.log_softmax(A, -1)
        special.log_softmax(v); special.logsumexp(v, b=np.append(p - 0.3, v[1:]))
    """,
    "special_slopes": calls("ndtri erfinv erfcinv expm1 log1p", "A")
    + calls("log_ndtr erfcx rgamma", "4 * A - 1")
    + calls("gammainc gammaincc stdtr", "2.5, A")
    + calls("betainc betaincc", "2, 1.5, A")
    + "special.erfcx(30 * A); special.log_ndtr(-6 * v); special.rgamma(z - 2.7)"
    + "; np.ldexp(A, I); np.ldexp(p, -j)",
    "special_bessel": calls("j0 j1 i0 i1 i0e i1e", "4 * A - 2")
    + calls("y0 y1 k0 k1 k0e k1e", "A + 1")
    + calls("jv yv iv ive kv kve", "1.5, A + 1")
    + calls("jn yn kn", "2, v + 1")
    + calls("j1 i1", "z - 0.7"),
    "stats_norm": methods("norm", "A, v, scale=s + 1") + methods("norm", "p", "logpdf cdf"),
    "stats_shaped": methods("t", "A, 3.5, v, s")
    + methods("gamma", "A + 1, a=2.5, loc=v, scale=s")
    + methods("t", "A, 3 * v", "pdf logpdf")
    + methods("gamma", "A - 0.5, v + 3", "pdf"),
    "stats_bounded": methods("beta", "A, 2, 1.5, -v, 2 + p")
    + methods("chi2", "A, 3, scale=v")
    + methods("beta", "A, v, s", "pdf logpdf")
    + methods("chi2", "A, 4 * v", "logpdf")
    + methods("poisson", "U4, 3 * v", "pmf logpmf cdf sf"),
    "stats_vectors": methods(
        "multivariate_normal", "A, v, Q @ Q.T / 9 + np.eye(len(v))", "pdf logpdf"
    )
    + methods("dirichlet", "v[:3] / v[:3].sum(), Q[0, :3] + 1", "pdf logpdf")
    + """
        stats.multivariate_normal.logpdf(v, Q[0], Q[1]); stats.multivariate_normal.logpdf(T, v, s)
        stats.multivariate_normal.logpdf(u, p, s); stats.multivariate_normal.pdf(z)
        stats.multivariate_normal.logpdf(v, cov=np.diag(v)); stats.dirichlet.logpdf(A[1:] / 9, u)
    """,
    "signal_convolve": """
        signal.convolve(A, B / 4); signal.convolve(A, B[:2, :2], 'same'); signal.convolve(v, u)
        signal.convolve(A[:2, :3], A, 'valid')
        signal.convolve(T / 4, T[:, 1:, 1:], 'valid', 'direct')
        signal.convolve(A[:2], B / 4, 'same'); signal.convolve(z, s); signal.correlate(A, B[:2, :2])
        signal.correlate(v, u[:2], 'same'); signal.correlate(u[:2], v, 'valid')
    """,
}
DISCRETE = {
    "ranks": """
        stats.rankdata(I); stats.rankdata(A4, 'min'); stats.rankdata(j, method='max')
        stats.norm.ppf(far_out); stats.gamma.ppf(far_out, [[-1], [2]], 1)
    """,
    "special_edges": calls("expit log_expit logit erf erfc ndtr", "far_out")
    + calls("gamma gammaln digamma", "far_out[1:]")
    + calls("polygamma", "2, far_out")
    + calls("xlogy xlog1py", "far_out[:, None], far_out")
    + calls("beta betaln", "far_out[3:-4, None], far_out[3:-4]")
    + calls("expit gammaln digamma erf j0", "A4")
    + calls("expit gammaln i0", "U4")
    + calls("logsumexp softmax log_softmax", "log_rows, 1")
    + calls("logsumexp softmax log_softmax", "A4, 0")
    + calls("logsumexp softmax log_softmax", "I")
    + """
        special.logsumexp(E, 0); special.logsumexp(log_rows, 1, [0, 1, 0])
        special.logsumexp(v, b=-1); special.logsumexp(log_rows[:2], 1, return_sign=True)
        special.erf(A * 1j); special.beta(-3, 2)
    """,
    "other_ufuncs": """
        np.gcd(I, 6); np.modf(9 * A); np.frexp(s)
        np.spacing(p); special.struve(v, 2.0); special.airy(A); special.entr(A4)
        special.eval_legendre(U4, p); np.lcm(I, k, out=np.zeros_like(I)); round(2.375 + p, 2)
        round(s, n); round(125 * n, -1); round(k, 1); round(p, k)
    """,
    "stats_edges": methods("norm", "far_out, 1, 2")
    + methods("gamma", "far_out[:-2], 1")
    + methods("beta", "far_out, 1, 2")
    + methods("t", "far_out[3:], [[-1], [2], [np.inf]]", "pdf logpdf cdf")
    + methods("chi2", "A4 - 0.5, I", "logpdf sf")
    + methods("poisson", "far_out[:-4], [[-1], [0], [2]], 1", "pmf logpmf cdf sf")
    + "stats.norm.pdf(A, scale=I); signal.convolve(I, I); signal.convolve(A4[0], A4[1], 'same')",
}
BAD_INPUT = """
    math.gamma(p - p); math.lgamma(-n); math.gamma(1e4 * p); round(p, p); special.expit(A, B, A, B)
    special.multigammaln(A, 3); special.logsumexp(A, 2); special.softmax(E); np.gcd(A, 2)
    stats.t.pdf(A); stats.norm.pdf(A, u); stats.norm.pdf(A, 0, loc=1); stats.dirichlet.pdf(v, v)
    stats.multivariate_normal.pdf(v, v, -np.eye(len(v))); stats.multivariate_normal.pdf(v, u)
    signal.convolve(A, v); signal.convolve(A, A.T, 'valid'); signal.convolve(v, v, 'none')
"""
