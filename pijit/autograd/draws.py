"""The recorder restates NumPy's random draws here, so that parameters and items get gradients."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support.trees import leaves, map_leaves
from pijit.autograd.aliases import Function
from pijit.autograd.shadows import lift
from pijit.autograd.tensor import Tensor, unboxed
from pijit.tracer.models.polyfills_draws import OF_ITEMS, RESCALED

_GENERATORS = (np.random.Generator, np.random.RandomState)


def is_restated(method: Any, generator: object) -> bool:
    return type(generator) in _GENERATORS and method.__name__ in (*RESCALED, *OF_ITEMS)


def call(
    numerical: Function,
    reporting: Callable[[Function], Function],
    method: Function,
    generator: object,
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """Make a draw by its polyfill if it is given Tensors, and else by `numerical(method, ...)`."""
    name, (lifted, named) = method.__name__, map_leaves(lift, (args, kwargs))
    if name in OF_ITEMS:
        items = lifted[0] if args and not kwargs.get("axis") else None
        if any(type(x) is Tensor for x in leaves(items)) and np.ndim(unboxed(items)):
            return reporting(OF_ITEMS[name])(generator, *args, **kwargs)
    elif any(type(x) is Tensor and x.requires_grad for x in leaves((lifted, named))):
        code = RESCALED[name].__code__
        given = dict(zip((*code.co_varnames[2 : code.co_argcount], "size"), lifted, strict=False))
        given |= named
        # A spare generator gives the shape, or NumPy's own error.
        shape = np.shape(method(copy.deepcopy(generator), *unboxed(lifted), **unboxed(named)))
        size = None if given.pop("size", None) is None and not shape else shape
        parameters = {name: numerical(np.asarray, each) for name, each in given.items()}
        return reporting(RESCALED[name])(generator, size, **parameters)
    return numerical(method, generator, *args, **kwargs)
