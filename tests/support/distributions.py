"""The most used distributions of `scipy.stats`, with shape parameters. An int is not varied."""

from scipy import stats

COMMON = {
    **dict.fromkeys("norm expon uniform laplace logistic cauchy gumbel_r gumbel_l".split(), ()),
    **dict.fromkeys("rayleigh maxwell halfnorm halfcauchy".split(), ()),
    **dict.fromkeys("t gamma chi2 chi invgamma weibull_min pareto fisk nakagami".split(), (2.6,)),
    **dict.fromkeys("lognorm invgauss skewnorm exponnorm rice gennorm".split(), (1.4,)),
    **dict.fromkeys("genextreme genpareto triang bernoulli geom".split(), (0.3,)),
    **dict.fromkeys("beta f loguniform".split(), (1.7, 4.2)),
    "truncnorm": (-0.4, 1.9),
    "poisson": (3.3,),
    "binom": (9, 0.3),
    "nbinom": (3.5, 0.4),
}


def is_discrete(name):
    return isinstance(getattr(stats, name), stats.rv_discrete)


def methods_of(name):
    density = "pmf" if is_discrete(name) else "pdf"
    return [density, f"log{density}", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"]
