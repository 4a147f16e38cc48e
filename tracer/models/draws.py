"""Random draws become host calls on the caller's own stream. A sample shows their types."""

from functools import partial
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.sizes import Shape
from pijit.ir.types import type_of
from pijit.ops.numpy.broadcasting import common_shape
from pijit.ops.numpy.operands import as_operand
from pijit.ops.numpy.options import as_shape
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.deopt.resumption import Act
from pijit.tracer.models import arrays, hosts, polyfills_draws
from pijit.tracer.models.operators import is_python_number
from pijit.tracer.state.kinds import class_of
from pijit.tracer.state.values import Args, Array, Kwargs, Target, Thing

_GENERATORS = ("numpy.random._generator.Generator", "numpy.random.mtrand.RandomState")
# The parameters that come before `size`.
_DISTRIBUTIONS = {
    "random random_sample standard_normal standard_exponential standard_cauchy": "",
    "normal laplace logistic gumbel": "loc scale",
    "uniform integers randint": "low high",
    "exponential rayleigh": "scale",
    "lognormal": "mean sigma",
    "gamma": "shape scale",
    "standard_gamma": "shape",
    "beta": "a b",
    "chisquare standard_t": "df",
    "poisson": "lam",
    "binomial negative_binomial": "n p",
    "geometric": "p",
    "weibull pareto power zipf": "a",
    "vonmises": "mu kappa",
    "wald": "mean scale",
    "triangular": "left mode right",
}
_SAMPLES = {"low": 1, "high": 3, "left": 1, "right": 3, "p": 0.5}  # any other is 2
_RESCALED: dict[str, Target] = {
    "normal": polyfills_draws.normal,
    "uniform": polyfills_draws.uniform,
    "exponential": polyfills_draws.exponential,
}
_draw = partial(hosts.call, act=Act.DRAWS)


def _bound(names: list[str], args: Args, kwargs: Kwargs) -> dict[str, Thing]:
    if len(args) > len(names) or kwargs.keys() & names[: len(args)] or "out" in kwargs:
        raise Unsupported("call-form", "this form of a random draw is not captured")
    return dict(zip(names, args, strict=False)) | kwargs


def _shape_of(tracer: Tracer, thing: Thing) -> Shape:
    return as_operand(arrays.operands(tracer, thing, "a random draw")).shape


def _size(tracer: Tracer, size: Thing) -> Shape | None:
    size = tracer.reader.force(size)
    return None if size is None else as_shape(arrays.operands(tracer, size, "a random draw"))


def _drawn(
    tracer: Tracer, target: Target, args: Args, kwargs: Kwargs, shape: Shape, /, **like: Any
) -> Thing:
    """Emit a random draw of this shape, typed by a trial draw with the arguments `like`."""
    is_legacy = issubclass(class_of(args[0]), np.random.RandomState)
    spare = np.random.RandomState(0) if is_legacy else np.random.default_rng(0)
    type_ = type_of(tracer.evaluate(getattr(spare, like.pop("method", target.__name__)), **like))
    if type_ is None:
        raise Unsupported("data-type", "a random draw is of a type that is not compiled")
    return _draw(tracer, target, args, kwargs, type_._replace(shape=shape))


def _ones(shape: Shape | None) -> tuple[int, ...] | None:
    return None if shape is None else (1,) * len(shape)


def _distribution(
    names: list[str], tracer: Tracer, target: Target, args: Args, kwargs: Kwargs
) -> Thing:
    given = tracer.reader.force_all(_bound([*names, "size", "dtype"], args[1:], kwargs))
    parameters = {name: given.pop(name) for name in names if given.get(name) is not None}
    given = {name: option for name, option in given.items() if name not in names}
    size = _size(tracer, given.pop("size", None))
    shapes = {name: _shape_of(tracer, each) for name, each in parameters.items()}
    shape = common_shape((), *shapes.values()) if size is None else size
    is_varied = any(isinstance(each, Array) for each in parameters.values())
    if target.__name__ in _RESCALED and is_varied and tracer.open_sweeps:
        # A standard draw that is then scaled is the same draw, and has a gradient.
        size = shape if size is not None or shape else None
        return tracer.call_polyfill(_RESCALED[target.__name__], args[0], size, **parameters)
    samples = {name: np.full(_ones(s) or (), _SAMPLES.get(name, 2)) for name, s in shapes.items()}
    like = samples | tracer.concrete(given) | {"size": _ones(size)}
    return _drawn(tracer, target, args, kwargs, shape, **like)


def _by_dimensions(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    shape = _size(tracer, args[1:]) or ()
    return _drawn(tracer, target, args, kwargs, shape, method="random", size=_ones(shape) or None)


def _of_vectors(
    names: list[str], dtype: type, tracer: Tracer, target: Target, args: Args, kwargs: Kwargs
) -> Thing:
    """Emit a random draw of vectors, whose length is that of the last argument in `names`."""
    *names, vector = names
    given = _bound([*names, "size"], args[1:], kwargs)
    if any(name not in given for name in names):
        raise WouldRaise("a random draw misses an argument")
    shape = _shape_of(tracer, given[vector])
    if len(shape) != 1 or _shape_of(tracer, given.get("n", 0)):
        raise Unsupported("call-form", "batches of parameters are not captured in this draw")
    type_ = type_of(np.zeros(1, dtype))
    assert type_
    shape = (*(_size(tracer, given.get("size")) or ()), *shape)
    return _draw(tracer, target, args, kwargs, type_._replace(shape=shape))


def _choice(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    given = _bound(["a", "size", "replace", "p"], args[1:], kwargs)
    if "a" not in given or "axis" in given:
        raise Unsupported("call-form", "this form of choice() is not captured")
    rank = len(_shape_of(tracer, given["a"]))
    if rank > 1:
        raise Unsupported("call-form", "choice() is captured for a number or a vector")
    if rank:
        return tracer.call_polyfill(polyfills_draws.choice, args[0], **given)
    size = _size(tracer, given.get("size"))
    return _drawn(tracer, target, args, kwargs, size or (), a=2, size=_ones(size))


def _permutation(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    if len(args) != 2 or kwargs:
        raise Unsupported("call-form", "a permutation is captured along the first axis")
    if target.__name__ == "shuffle":
        if not arrays.is_mutable(tracer.reader.force(args[1])):
            raise Unsupported("call-form", "shuffle() is captured for arrays")
        return tracer.call_polyfill(polyfills_draws.shuffle, *args)
    if _shape_of(tracer, args[1]):
        return tracer.call_polyfill(polyfills_draws.permutation, *args)
    type_ = type_of(np.arange(1))
    assert type_
    return _draw(tracer, target, args, {}, type_._replace(shape=_size(tracer, args[1]) or ()))


def _new_generator(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    for seed in map(tracer.reader.force, (*args, *kwargs.values())):
        if hosts.is_hosted(class_of(seed)):
            raise Unsupported("call-form", "a generator is made from another")
    kind = target if isinstance(target, type) else np.random.Generator
    return hosts.call(tracer, target, args, kwargs, kind)


def _of_python(kind: type, tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
    numbers = [tracer.reader.force(each) for each in (*args[1:], *kwargs.values())]
    if not all(map(is_python_number, numbers)):
        raise Unsupported("call-form", "`random` is captured for Python's own numbers")
    if any(type(number) is int and number.bit_length() > 63 for number in numbers):
        raise Unsupported("data-type", "a random integer may not fit 64 bits")
    return hosts.giving(kind, Act.DRAWS)(tracer, target, args, kwargs)


for _owner in _GENERATORS:
    for _names, _parameters in _DISTRIBUTIONS.items():
        hosts.register(_owner, _names, partial(_distribution, _parameters.split()))
    hosts.register(_owner, "choice", _choice)
    hosts.register(_owner, "permutation shuffle", _permutation)
    hosts.register(_owner, "dirichlet", partial(_of_vectors, ["alpha", "alpha"], float))
    hosts.register(_owner, "multinomial", partial(_of_vectors, ["n", "pvals", "pvals"], int))
    hosts.register(
        _owner, "multivariate_normal", partial(_of_vectors, ["mean", "cov", "mean"], float)
    )
hosts.register(_GENERATORS[1], "rand randn", _by_dimensions)
hosts.register(_GENERATORS[1], "seed", _draw)
hosts.register(_GENERATORS[1], "__init__", _new_generator)
for _module in ("numpy.random", "numpy.random.mtrand", "numpy.random._generator"):
    hosts.register(_module, "seed", _draw)
    hosts.register(_module, "default_rng", _new_generator)
_FLOAT_DRAWS = (
    "random uniform gauss normalvariate lognormvariate expovariate gammavariate betavariate"
)
hosts.register("random.Random", _FLOAT_DRAWS, partial(_of_python, float))
hosts.register("random.Random", "randint randrange", partial(_of_python, int))
hosts.register("random.Random", "seed", _draw)
hosts.register("random.Random", "__init__", _new_generator)
