"""These are the models of NumPy's random generators. A trial draw shows each result's type."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim, Shape
from pijit.ir.types import FLOAT, INT, DType, Type, type_of
from pijit.ops.numpy.broadcasting import aligned, common_shape
from pijit.ops.numpy.options import as_shape
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.runtime import as_size, greatest, require, size_value
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import arrays, hosts, polyfills_draws, streams
from pijit.tracer.models.attributes import load_attribute
from pijit.tracer.models.streams import Routine, operand
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Kwargs, Target, Thing

_GENERATOR, _LEGACY = "numpy.random._generator.Generator", "numpy.random.mtrand.RandomState"
_BIT_GENERATORS = (
    "_mt19937.MT19937 _pcg64.PCG64 _pcg64.PCG64DXSM _philox.Philox _sfc64.SFC64".split()
)
# The parameters that come before `size`, with their defaults.
_DISTRIBUTIONS: dict[str, dict[str, float | None]] = {
    "random random_sample standard_normal standard_exponential standard_cauchy": {},
    "normal laplace logistic gumbel": {"loc": 0.0, "scale": 1.0},
    "uniform": {"low": 0.0, "high": 1.0},
    "exponential rayleigh": {"scale": 1.0},
    "lognormal": {"mean": 0.0, "sigma": 1.0},
    "gamma": {"shape": None, "scale": 1.0},
    "poisson": {"lam": 1.0},
    "integers randint": dict.fromkeys(["low", "high"]),
    "standard_gamma": {"shape": None},
    "beta": dict.fromkeys("ab"),
    "chisquare standard_t": {"df": None},
    "f": dict.fromkeys(["dfnum", "dfden"]),
    "binomial negative_binomial": dict.fromkeys("np"),
    "geometric logseries": {"p": None},
    "weibull pareto power zipf": {"a": None},
    "vonmises": dict.fromkeys(["mu", "kappa"]),
    "wald": dict.fromkeys(["mean", "scale"]),
    "triangular": dict.fromkeys(["left", "mode", "right"]),
    "hypergeometric": dict.fromkeys(["ngood", "nbad", "nsample"]),
}
_SAMPLES = {"low": 1, "high": 3, "left": 1, "right": 3, "p": 0.5}  # any other is 2
_ROUTINES = {"random_sample": "random", "randint": "integers"}  # any other has the method's name
_SHARED = {"random", "laplace", "logistic", "gumbel", "triangular"}  # by both families
_LEGACY_INT = np.dtype("long")  # of a `RandomState`'s results; it has 32 bits on Windows
_IN_PYTHON = {"logseries", "hypergeometric"}
_LEGACY_IN_PYTHON = {"f", "power", "vonmises", "wald", "zipf"}


def _bound(names: Sequence[str], args: Args, kwargs: Kwargs) -> dict[str, Thing]:
    if len(args) > len(names) or kwargs.keys() & names[: len(args)] or "out" in kwargs:
        raise Unsupported("call-form", "this form of a random draw is not captured")
    return dict(zip(names, args, strict=False)) | kwargs


def _parameters(tracer: Tracer, names: Sequence[str], given: dict[str, Thing]) -> list[Value]:
    """Take these parameters out of the given arguments, as graph values."""
    if any(given.get(name) is None for name in names):
        raise Unsupported("call-form", "a random draw misses an argument")
    return [operand(tracer, given.pop(name)) for name in names]


def _size(tracer: Tracer, size: Thing) -> Shape | None:
    size = tracer.reader.force(size)
    return None if size is None else as_shape(arrays.operands(tracer, size, "a random draw"))


def _ones(shape: Shape | None) -> tuple[int, ...] | None:
    return None if shape is None else (1,) * len(shape)


def _is_legacy(tracer: Tracer, generator: Thing) -> bool:
    return issubclass(class_of(tracer.reader.force(generator)), np.random.RandomState)


def _whole_type(is_legacy: bool) -> DType:
    return _LEGACY_INT if is_legacy else INT


def _tried(tracer: Tracer, generator: Thing, name: str, shape: Shape, /, **like: Any) -> Type:
    """Return the type of a draw of this shape, from a trial with the arguments `like`."""
    family = np.random.RandomState if _is_legacy(tracer, generator) else np.random.Generator
    type_ = type_of(tracer.evaluate(getattr(family(np.random.PCG64(0)), name), **like))
    if type_ is None:
        raise Unsupported("data-type", "a random draw is of a type that is not compiled")
    return type_._replace(shape=shape)


def _routine(
    name: str, is_legacy: bool, parameters: list[Value], gives: Type, options: dict[str, Any]
) -> Routine | None:
    """Return the C routine for a distribution, or None if it has none for these arguments."""
    name, constants = _ROUTINES.get(name, name), tuple[int, ...]()
    wholes = {"integers": 2, "binomial": 1}.get(name, 0)
    if not all(streams.fits(value, n < wholes) for n, value in enumerate(parameters)):
        return None
    if name in _IN_PYTHON or (is_legacy and name in _LEGACY_IN_PYTHON) or "method" in options:
        return None
    dtype = np.dtype(options.get("dtype", gives.dtype))  # one float32 comes as a Python float
    if dtype.itemsize < 4 or (dtype == np.float32 and parameters):
        return None
    if name == "integers":
        limits = np.iinfo(_LEGACY_INT if is_legacy and options.get("dtype", int) is int else dtype)
        constants = bool(options.get("endpoint")), limits.min, min(limits.max, np.iinfo(INT).max)
    prefix = "legacy_" * (is_legacy and name not in _SHARED)
    return Routine(prefix + name + "_f" * (dtype == np.float32), tuple(map(int, constants)))


def _distribution(
    defaults: dict[str, float | None], tracer: Tracer, target: Target, args: Args, kwargs: Kwargs
) -> Thing:
    generator, name, names = args[0], target.__name__, list(defaults)
    given = tracer.reader.force_all(defaults | _bound([*names, "size", "dtype"], args[1:], kwargs))
    if name in ("integers", "randint") and given["high"] is None:
        given["low"], given["high"] = 0, given["low"]
    values, size = _parameters(tracer, names, given), _size(tracer, given.pop("size", None))
    shape = common_shape((), *(value.shape for value in values)) if size is None else size
    values, options = [aligned(value, shape) for value in values], tracer.concrete(given)
    samples = {
        name: np.full(_ones(value.shape) or (), _SAMPLES.get(name, 2))
        for name, value in zip(names, values, strict=True)
    }
    gives = _tried(tracer, generator, name, shape, **samples, **options, size=_ones(size))
    if name in polyfills_draws.RESCALED and streams.may_be_active(tracer, name, values):
        size = shape if size is not None or shape else None
        restated = polyfills_draws.RESCALED[name]
        return tracer.call_polyfill(restated, generator, size, *map(Array, values))
    routine = _routine(name, _is_legacy(tracer, generator), values, gives, options)
    return streams.draw(tracer, target, generator, values, gives, routine, options | {"size": size})


def _by_dimensions(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    if kwargs:
        raise WouldRaise(f"{target.__name__}() takes no named argument")
    name = {"rand": "random_sample", "randn": "standard_normal"}[target.__name__]
    return tracer.call(getattr(np.random.RandomState, name), (args[0], args[1:] or None))


def _of_vectors(
    names: list[str], tracer: Tracer, target: Target, args: Args, kwargs: Kwargs
) -> Thing:
    """Emit a random draw of vectors, which are as long as the first parameter that is one."""
    generator, name = args[0], target.__name__
    given = tracer.reader.force_all(_bound([*names, "size"], args[1:], kwargs))
    values, size = _parameters(tracer, names, given), _size(tracer, given.pop("size", None))
    place, is_legacy = int(name == "multinomial"), _is_legacy(tracer, generator)
    if values[place].ndim != 1 or any(value.shape for value in values[:place]):
        raise Unsupported("call-form", "batches of parameters are not captured in this draw")
    gives = Type(_whole_type(is_legacy) if place else FLOAT, (*(size or ()), *values[place].shape))
    routine = None
    is_native = name != "multivariate_normal"
    is_native &= all(streams.fits(value, n < place) for n, value in enumerate(values))
    if is_native and not given and values[place].dtype in (INT, FLOAT):
        values[place] = el.cast(values[place], FLOAT)
        routine = Routine(name, (int(is_legacy),), is_by_element=False)
    return streams.draw(tracer, target, generator, values, gives, routine, given | {"size": size})


def choice(generator: Any, count: int, p: Any = None, **options: Any) -> object:
    """Draw places as `choice` does. It needs a function of its own to pass `p` by position."""
    return generator.choice(count, p=p, **options)


def _choice(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    generator, is_legacy = args[0], _is_legacy(tracer, args[0])
    given = tracer.reader.force_all(_bound(["a", "size", "replace", "p"], args[1:], kwargs))
    (items,), size = _parameters(tracer, ["a"], given), _size(tracer, given.pop("size", None))
    weights = [] if (p := given.pop("p", None)) is None else [operand(tracer, p)]
    options = tracer.concrete(given)
    if options.get("axis", 0) != 0 or (is_legacy and items.ndim > 1):
        raise Unsupported("call-form", "choice() is captured along the first axis")
    if items.shape and size == ():
        raise Unsupported("call-form", "choice() of an item with no axes is not captured")
    if items.shape:
        require(items.shape[0], ">=", 1, "there is nothing to choose from")
    count = size_value(items.shape[0]) if items.shape else items
    like = options | {"a": 2, "size": _ones(size), "p": [0.5, 0.5] if weights else None}
    gives = _tried(tracer, generator, "choice", size or (), **like)
    is_native = streams.fits(count, True) and all(x.dtype == FLOAT and x.ndim == 1 for x in weights)
    routine = _routine_of_choice(is_legacy, bool(weights), options) if is_native else None
    options |= {"size": size}
    places = streams.draw(tracer, choice, generator, [count, *weights], gives, routine, options)
    if not items.shape:
        return places
    with streams.within_bounds(tracer):
        return tracer.call_polyfill(polyfills_draws.taken, Array(items), places)


def _routine_of_choice(is_legacy: bool, is_weighted: bool, options: dict[str, Any]) -> Routine:
    prefix, replaces = "legacy_" * is_legacy, options.get("replace", True)
    if is_weighted:
        return Routine("weighted" if replaces else "weighted_distinct", is_by_element=False)
    if replaces:
        return Routine(f"{prefix}below")
    return Routine(f"{prefix}distinct", (int(bool(options.get("shuffle", True))),), False)


def _order(tracer: Tracer, generator: Thing, length: Dim) -> Array:
    """Emit the draw of a permutation, which is also the order that `shuffle` gives."""
    is_legacy = _is_legacy(tracer, generator)
    family = np.random.RandomState if is_legacy else np.random.Generator
    routine = Routine("permutation", is_by_element=False)
    gives = Type(_whole_type(is_legacy), (length,))
    return streams.draw(tracer, family.permutation, generator, [size_value(length)], gives, routine)


def _reordered(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    given = _bound(["x", "axis"], args[1:], kwargs)
    axis = given.pop("axis", 0) if not _is_legacy(tracer, args[0]) else 0
    if list(given) != ["x"] or tracer.concrete(axis) != 0:
        raise Unsupported("call-form", "a permutation is captured along the first axis")
    return (_shuffle if target.__name__ == "shuffle" else _permutation)(
        tracer, args[0], tracer.reader.force(given["x"])
    )


def _permutation(tracer: Tracer, generator: Thing, x: Thing) -> Thing:
    items = operand(tracer, x)
    if not items.shape:
        if arrays.is_mutable(x):
            raise WouldRaise("an array with no axes has no permutation")
        return _order(tracer, generator, greatest(as_size(items), 0))
    order = _order(tracer, generator, items.shape[0])
    with streams.within_bounds(tracer):
        return tracer.call_polyfill(polyfills_draws.taken, Array(items), order)


def _shuffle(tracer: Tracer, generator: Thing, x: Thing) -> None:
    is_array = arrays.is_mutable(x)
    if not is_array and class_of(x) is not list:
        raise Unsupported("call-form", "shuffle() is captured for arrays and lists")
    for dim in operand(tracer, x).shape[1:] if is_array else ():
        require(dim, ">=", 1, "NumPy draws nothing for an array of empty rows")
    streams.reorder(tracer, x, _order(tracer, generator, streams.length_of(tracer, x)))


def seed(generator: object, *args: Any, **kwargs: Any) -> None:
    """Seed NumPy's global generator. A host call that draws names its generator first."""
    np.random.seed(*args, **kwargs)


def _seed(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    generator = load_attribute(tracer, np.random.mtrand, "_rand")
    return streams.in_python(tracer, seed, (generator, *args), kwargs)


for _owner in (_GENERATOR, _LEGACY):
    for _names, _defaults in _DISTRIBUTIONS.items():
        hosts.register(_owner, _names, partial(_distribution, _defaults))
    hosts.register(_owner, "choice", _choice)
    hosts.register(_owner, "permutation shuffle", _reordered)
    hosts.register(_owner, "dirichlet", partial(_of_vectors, ["alpha"]))
    hosts.register(_owner, "multinomial", partial(_of_vectors, ["n", "pvals"]))
    hosts.register(_owner, "multivariate_normal", partial(_of_vectors, ["mean", "cov"]))
for _owner in (_GENERATOR, _LEGACY, *(f"numpy.random.{name}" for name in _BIT_GENERATORS)):
    hosts.register(_owner, "__init__", streams.new_generator)
hosts.register(_LEGACY, "rand randn", _by_dimensions)
hosts.register(_LEGACY, "seed", streams.in_python)
for _module in ("numpy.random", "numpy.random.mtrand", "numpy.random._generator"):
    hosts.register(_module, "seed", _seed)
    hosts.register(_module, "default_rng", streams.new_generator)
