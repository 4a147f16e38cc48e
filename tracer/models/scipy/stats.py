"""This restates SciPy's frozen distributions as calls of the methods that have definitions."""

from typing import Any

import numpy as np
import scipy.stats
from scipy.stats import _distn_infrastructure, _multivariate, multivariate_normal

from pijit._support.errors import Unsupported
from pijit.ops.numpy.registry import definition_of
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.polyfills_numpy import decline
from pijit.tracer.models.registry import handles, restates_in
from pijit.tracer.restated.steps import Restated
from pijit.tracer.state.values import Outside, Thing

_restates = restates_in("scipy.stats._distn_infrastructure")


def _call(frozen: Any, method: str, x: Any) -> Any:
    """Call a method of the distribution that a frozen one has a copy of."""
    if family := getattr(frozen, "_family", None):
        return getattr(getattr(scipy.stats, family), method)(x, *frozen.args, **frozen.kwds)
    copy = frozen.dist
    original: Any = getattr(scipy.stats, copy.name, None)
    if type(original) is not type(copy):
        decline("only SciPy's own distributions are followed")
    if (original.a != copy.a) | (original.b != copy.b):
        raise ValueError
    return getattr(original, method)(x, *frozen.args, **frozen.kwds)


class _Deferred(Restated):
    """This stands for a frozen distribution, which is made only if CPython needs it."""

    def __getattr__(self, name: str) -> Any:
        decline("this attribute of a frozen distribution is not compiled")


class _Frozen(_Deferred):
    def __init__(self, family: str, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        getattr(scipy.stats, family)._parse_args(*args, **kwds)  # for its errors
        self._family, self.args, self.kwds = family, args, kwds

    def fill(self, real: Any) -> None:
        real.__init__(getattr(scipy.stats, self._family), *self.args, **self.kwds)

    @_restates("rv_frozen.cdf")
    def cdf(self, x: Any) -> Any:
        return _call(self, "cdf", x)

    @_restates("rv_frozen.logcdf")
    def logcdf(self, x: Any) -> Any:
        return _call(self, "logcdf", x)

    @_restates("rv_frozen.sf")
    def sf(self, x: Any) -> Any:
        return _call(self, "sf", x)

    @_restates("rv_frozen.logsf")
    def logsf(self, x: Any) -> Any:
        return _call(self, "logsf", x)

    @_restates("rv_frozen.ppf")
    def ppf(self, q: Any) -> Any:
        return _call(self, "ppf", q)

    @_restates("rv_frozen.isf")
    def isf(self, q: Any) -> Any:
        return _call(self, "isf", q)

    @_restates("rv_frozen.median")
    def median(self) -> Any:
        return _call(self, "ppf", 0.5)

    @_restates("rv_frozen.interval")
    def interval(self, confidence: Any = None) -> Any:
        return _call(self, "interval", confidence)


class _Continuous(_Frozen):
    stands_for = _distn_infrastructure.rv_continuous_frozen

    @_restates("rv_continuous_frozen.pdf")
    def pdf(self, x: Any) -> Any:
        return _call(self, "pdf", x)

    @_restates("rv_continuous_frozen.logpdf")
    def logpdf(self, x: Any) -> Any:
        return _call(self, "logpdf", x)


class _Discrete(_Frozen):
    stands_for = _distn_infrastructure.rv_discrete_frozen

    @_restates("rv_discrete_frozen.pmf")
    def pmf(self, k: Any) -> Any:
        return _call(self, "pmf", k)

    @_restates("rv_discrete_frozen.logpmf")
    def logpmf(self, k: Any) -> Any:
        return _call(self, "logpmf", k)


class _Normal(_Deferred):
    stands_for = _multivariate.multivariate_normal_frozen

    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> None:
        self._given = mean, np.array(1 if cov is None else cov), allow_singular
        multivariate_normal.logpdf(0.0, *self._given)  # for its errors

    def fill(self, real: Any) -> None:
        real.__init__(*self._given)

    def logpdf(self, x: Any) -> Any:
        return multivariate_normal.logpdf(x, *self._given)

    def pdf(self, x: Any) -> Any:
        return multivariate_normal.pdf(x, *self._given)


def _deferred(tracer: Tracer, kind: type, *args: Thing, **kwargs: Thing) -> Thing:
    if tracer.reader.boxed_inputs or tracer.reader.tensors.lift:  # `fill` cannot take Tensors
        raise Unsupported("opaque-call", "a distribution is frozen where Tensors are in use")
    return tracer.call(kind, args, kwargs)


@handles(_distn_infrastructure.rv_generic.freeze)
def _freeze(tracer: Tracer, family: Thing, /, *args: Thing, **kwds: Thing) -> Thing:
    if not isinstance(family, Outside) or not definition_of(family.real.cdf):
        raise Unsupported("opaque-call", "only SciPy's own distributions are followed")
    real = tracer.reader.constant(family.real, family.source)
    kind = _Continuous if isinstance(real, scipy.stats.rv_continuous) else _Discrete
    return _deferred(tracer, kind, real.name, args, kwds)


@handles(type(multivariate_normal).__call__)
def _freeze_normal(
    tracer: Tracer,
    family: Thing,
    mean: Thing = None,
    cov: Thing = 1,
    allow_singular: Thing = False,
) -> Thing:
    return _deferred(tracer, _Normal, mean, cov, allow_singular)
