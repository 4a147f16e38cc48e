"""Emits a distribution's formulas by running SciPy's own, such as `_logpdf`, on graph values.

Those that are not plain elementwise arithmetic are called at run time instead. Such a distribution
function still has the density for its slope, and such a quantile has that of the inverse.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import scipy.stats
from numpy.lib.mixins import NDArrayOperatorsMixin

from pijit._support.codegen import function_like
from pijit._support.errors import Unsupported, WouldRaise
from pijit._support.trees import leaves, map_leaves
from pijit.ir.builder import current
from pijit.ir.graph import Position, Value
from pijit.ir.types import BOOL, FLOAT
from pijit.ops.numpy.operands import as_array
from pijit.ops.numpy.registry import apply
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import special
from pijit.ops.primitives.curvatures import change_of
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.ufunc_calls import SLOPES, distribution_call, full_name
from pijit.ops.scipy.stats.restated import BY_TAILS, CDF_SLOPES, FORMULAS, Formula

DISTRIBUTIONS = (scipy.stats.rv_continuous, scipy.stats.rv_discrete)
METHODS = "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf".split()
_ELEMENTWISE = (np.where, np.clip, np.round, np.real, np.broadcast_arrays, np.ones_like)
_SINGLING_OUT = (np.equal, np.not_equal, np.sign)
# What SciPy's code raises when it takes a `_Number` for more than it is.
_NOT_FOLLOWED = (Unsupported, WouldRaise, TypeError, AttributeError)


def double(thing: object) -> Value:
    return el.cast(as_array(thing), FLOAT)


class _Number(NDArrayOperatorsMixin):
    """This passes for an array in SciPy's formulas, and emits what they do with it."""

    ndim = 1  # SciPy hands its formulas vectors

    def __init__(self, value: Value, ties: list[tuple[Value, Value]]) -> None:
        self.value, self._ties = value, ties

    def copy(self) -> "_Number":
        return _Number(self.value, self._ties)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Unsupported("call-form", "a formula of scipy.stats looks into its arguments")

    __array__ = __bool__ = _refuse

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, out: Any = (), **kwargs: object
    ) -> object:
        is_hidden = ufunc.__name__.startswith("_") and full_name(ufunc) not in SLOPES
        if method != "__call__" or kwargs or is_hidden:
            self._refuse()
        numbers = [x for x in args if type(x) is not _Number] or [0] * (ufunc is np.sign)
        if ufunc in _SINGLING_OUT and numbers and np.isfinite(numbers[0]):
            self._ties.append((self.value, el.equal(double(self.value), double(numbers[0]))))
        found = self._emitted(ufunc, args)
        for target in out:  # as in `x += y`
            target.value, found = found.value, target
        return found

    def __array_function__(
        self, function: object, classes: object, args: tuple[object, ...], kwargs: object
    ) -> object:
        if function not in _ELEMENTWISE or kwargs:
            self._refuse()
        return self._emitted(function, args)

    def _emitted(self, function: object, args: tuple[object, ...]) -> Any:
        builder = current()
        position = builder.position
        if muted := {name: mode for name, mode in np.geterr().items() if mode == "ignore"}:
            place = position or Position(__file__, 0, "")
            builder.position = place._replace(modes=tuple((dict(place.modes) | muted).items()))
        try:
            found = apply(function, _values(args), {})
        finally:
            builder.position = position
        return map_leaves(lambda x: _Number(x, self._ties), found)


def _values(tree: object) -> Any:
    return map_leaves(lambda x: x.value if type(x) is _Number else x, tree)


def _apply_where(
    condition: Any,
    args: Any,
    first: Callable[..., Any],
    second: Callable[..., Any] | None = None,
    fill_value: Any = None,
) -> object:
    args = args if type(args) is tuple else (args,)
    with np.errstate(all="ignore"):  # SciPy computes each side only where it is chosen
        return np.where(condition, first(*args), second(*args) if second else fill_value)


def _lazy_where(cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> object:
    return _apply_where(cond, tuple(arrays), f, f2, fillvalue)


def _lazy_select(conditions: Any, choices: Any, arrays: Any, default: Any = 0) -> object:
    for condition, choice in zip(conditions, choices, strict=True):
        default = _apply_where(condition, tuple(arrays), choice, None, default)
    return default


_REPLACED: dict[str, object] = {
    "asarray": lambda x: x if type(x) is _Number else np.asarray(x),
    "apply_where": _apply_where,
    "_lazywhere": _lazy_where,
    "_lazyselect": _lazy_select,
}


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if type(each) is types.CodeType)
    return set(code.co_names).union(*inner)


class _Seen:
    """This is a module or a distribution as SciPy's formulas see it while they are followed."""

    def __init__(self, real: Any, ties: list[tuple[Value, Value]]) -> None:
        self.__real, self.__ties = real, ties

    def __getattr__(self, name: str) -> object:
        real, ties = self.__real, self.__ties
        if isinstance(real, DISTRIBUTIONS) and name[0] == "_" and name[1:] in METHODS:
            formula = functools.partial(Family(real, ties).formula, name[1:])
            return lambda *args: _Number(formula(*map(double, _values(args))), ties)
        return _seen(name, getattr(real, name), ties)


def _seen(name: str, real: Any, ties: list[tuple[Value, Value]]) -> Any:
    """Return what a formula of SciPy's finds in place of a global or an attribute."""
    if name in _REPLACED:
        return _REPLACED[name]
    if isinstance(real, (types.ModuleType, *DISTRIBUTIONS)):
        return _Seen(real, ties)
    if type(real) is types.MethodType and isinstance(real.__self__, DISTRIBUTIONS):
        return functools.partial(_seen("", real.__func__, ties), _Seen(real.__self__, ties))
    if type(real) is not types.FunctionType or not real.__module__.startswith("scipy.stats"):
        return real

    def call(*args: object, **kwargs: object) -> object:
        names = _names_in(real.__code__) & real.__globals__.keys()
        scope = {each: _seen(each, real.__globals__[each], ties) for each in names}
        return function_like(real, scope=scope)(*args, **kwargs)

    return call


class Family:
    """A family emits the formulas of one of SciPy's distributions, for a `loc` 0 and a `scale` 1.

    A formula that singles out a value, as by `c == 0`, has no sound slope there. `ties` collects
    each operand of such a test, with the mask of where it has that value.
    """

    def __init__(self, real: Any, ties: list[tuple[Value, Value]]) -> None:
        self.real, self.ties = real, ties
        self.is_discrete = isinstance(real, scipy.stats.rv_discrete)

    def helper(self, name: str, *operands: Value) -> list[Value]:
        """Emit a method that has no derivative, such as `_argcheck`, and list its results."""
        try:
            return [*map(as_array, leaves(self._followed(name, operands, [])))]
        except _NOT_FOLLOWED as error:
            problem = f"the parameters of {self.real.name} are checked by code that is not compiled"
            raise Unsupported("call-form", problem) from error

    def holds(self, name: str, *operands: Value) -> Value:
        return el.cast(self.helper(name, *operands)[0], BOOL)

    def formula(self, method: str, x: Value, *shapes: Value) -> Value:
        if restated := FORMULAS.get((self.real.name, method)):
            return restated(x, *shapes)
        if method in ("logcdf", "logsf") and (self._inherits(method) or self.real.name in BY_TAILS):
            return self._log_tail(method, x, *shapes)
        if method == "isf" and self._inherits("isf") and self._inherits("ppf"):
            return self._called(method, x, shapes)  # its 1 - q may be 1, which `ppf` treats apart
        ties: list[tuple[Value, Value]] = []
        try:
            found = double(self._followed(f"_{method}", (x, *shapes), ties))
        except _NOT_FOLLOWED:
            return self._called(method, x, shapes)
        self.ties += ties
        return found

    def _inherits(self, method: str) -> bool:
        default = getattr(scipy.stats.rv_continuous, f"_{method}", None)
        return getattr(type(self.real), f"_{method}") is default

    def _followed(self, name: str, operands: Sequence[Value], ties: list[Any]) -> Any:
        with np.errstate(all="warn"):  # so that what is ignored within is SciPy's own doing
            method = _seen("", getattr(self.real, name), ties)
            return _values(method(*(_Number(x, ties) for x in operands)))

    def _log_tail(self, method: str, *operands: Value) -> Value:
        """Return `logcdf` or `logsf`. A probability near 1 is more accurate as 1 - the other."""
        own, other = self.formula("cdf", *operands), self.formula("sf", *operands)
        own, other = (own, other) if method == "logcdf" else (other, own)
        is_large = own > 0.5
        return el.where(is_large, el.log1p(-el.where(is_large, other, 0)), special.quiet_log(own))

    def _called(self, method: str, x: Value, shapes: Sequence[Value]) -> Value:
        """Emit a call of SciPy's method, with the slopes that follow from the other formulas."""
        name = f"{self.real.name}.{method}"
        call = functools.partial(distribution_call, name=name)
        if method in ("ppf", "isf"):
            root = call(*map(stop_gradient, (x, *shapes)))
            return root if self.is_discrete else self._inverse(method, root, x, shapes)
        if method not in ("cdf", "sf") or self.is_discrete:
            return call(x, *shapes)
        density: Formula = functools.partial(self.formula, "pdf")
        slopes = [density, *CDF_SLOPES.get(self.real.name, ())]
        moving, others = (x, *shapes)[: len(slopes)], shapes[len(slopes) - 1 :]
        changes, starts = [change_of(v, f"{name}()") for v in moving], [*map(stop_gradient, moving)]
        middle = [start + change / 2 for start, change in zip(starts, changes, strict=True)]
        found = call(*starts, *others)
        for change, slope in zip(changes, slopes, strict=True):  # the midpoint rule
            term = el.mul_zero(change, slope(*middle, *others))
            found = found + term if method == "cdf" else found - term
        return found

    def _inverse(self, method: str, root: Value, q: Value, shapes: Sequence[Value]) -> Value:
        """Give a quantile the derivatives of two Newton steps from it, which are its own."""
        x, of = root, f"{self.real.name}.{method}()"
        for _ in range(2):
            reached = self.formula("cdf" if method == "ppf" else "sf", x, *shapes)
            excess = reached - q if method == "ppf" else q - reached
            x = root + change_of(x - el.mul_zero(excess, 1 / self.formula("pdf", x, *shapes)), of)
        return x
