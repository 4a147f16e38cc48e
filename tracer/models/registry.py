"""This one table says what a real callable means to the tracer.

The meaning is a *model*: a function that traces a call. It is entered under the callable itself, or
under a dotted name if its library need not be imported. NumPy's and SciPy's functions need no
entry, since `pijit.ops` defines them for Tensors too.
"""

import functools
import importlib
import sys
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from pijit.ops.numpy.registry import name_of, require_fit
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.state.values import Args, Kwargs, Target, Thing

# It takes the tracer, the real callable, and the call's positional and named arguments.
Model: TypeAlias = Callable[[Tracer, Any, Args, dict[str, Thing]], Thing]
F = TypeVar("F", bound=Target)

_MODELS: dict[Hashable, Model] = {}
_LAZY = ("scipy.interpolate", "scipy.optimize", "scipy.stats")  # each has a module in `scipy`
_NAMES: set[str] = set()  # the last parts of the dotted names


@dataclass
class Handler:
    """This is a model whose function takes the tracer, and then the callable's own arguments."""

    function: Callable[..., Any]

    def __call__(self, tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
        args = tuple(map(tracer.reader.force, args))
        kwargs = {name: tracer.reader.force(arg) for name, arg in kwargs.items()}
        require_fit(target, self.function, 1 + len(args), *kwargs)
        result: Thing = self.function(tracer, *args, **kwargs)
        return result


@dataclass
class Polyfill:
    """This is a model whose function is plain Python, which is traced in the callable's place."""

    function: Target

    def __call__(self, tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
        return tracer.call_polyfill(self.function, *args, **kwargs)


@dataclass
class Restatement:
    """This is a polyfill for a part of SciPy, which the recorder runs only on Tensors."""

    function: Target

    def __call__(self, tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
        require_fit(target, self.function, len(args), *kwargs)
        return tracer.call_polyfill(self.function, *args, **kwargs)


def register(model: Model, *targets: Hashable) -> None:
    assert _MODELS.keys().isdisjoint(targets), "a callable has two models"
    _MODELS.update(dict.fromkeys(targets, model))


def register_names(owner: str, names: str, model: Model) -> None:
    """Enter a model for some functions of a module, or for some methods of a class."""
    register(model, *((owner, name) for name in names.split()))
    _NAMES.update(names.split())


def handles(*targets: Hashable) -> Callable[[F], F]:
    """Return a decorator that makes a function the `Handler` of these callables."""
    return lambda function: _registered(Handler(function), function, targets)


def restates(*targets: Hashable) -> Callable[[F], F]:
    """Return a decorator that makes a function the `Polyfill` of these callables."""
    return lambda function: _registered(Polyfill(function), function, targets)


def traced_for(*targets: Hashable) -> Callable[[F], F]:
    """Enter a polyfill for traces alone. The recorder would run one that `restates` entered."""

    def enter(polyfill: F) -> F:
        def model(tracer: Tracer, target: Target, args: Args, kwargs: Kwargs) -> Thing:
            require_fit(target, polyfill, len(args), *kwargs)
            return tracer.call_polyfill(polyfill, *args, **kwargs)

        register(model, *targets)
        return polyfill

    return enter


def restates_in(package: str) -> Callable[[str], Callable[[F], F]]:
    """Make a decorator that enters the `Restatement` of a dotted name, if the package has that."""

    def decorator(path: str) -> Callable[[F], F]:
        owner: object = sys.modules.get(package)
        for name in path.split("."):
            owner = getattr(owner, "__dict__", {}).get(name)
        is_own = str(getattr(owner, "__module__", None)).startswith("scipy.")  # and not NumPy's
        targets = (owner,) if is_own else ()
        return lambda function: _registered(Restatement(function), function, targets)

    return decorator


@functools.cache
def _load_models_for(module: object) -> None:
    if (package := ".".join(str(module).split(".")[:2])) in _LAZY:
        importlib.import_module(f"pijit.tracer.models.{package}")


def _registered(model: Model, function: F, targets: tuple[Hashable, ...]) -> F:
    register(model, *targets)
    return function


def model_of(real: object, class_of_first: Callable[[], type] = lambda: object) -> Model | None:
    """Return the model that is entered for a callable, if any is.

    The class of the call's first argument is asked for only if the callable may be its method.
    """
    if type(real) is types.FunctionType or isinstance(real, type):
        _load_models_for(real.__module__)
    if real in _MODELS:
        return _MODELS[real]
    kind, name = (real, "__init__") if isinstance(real, type) else (None, name_of(real))
    if name not in _NAMES:
        return None
    for base in (kind or class_of_first()).__mro__:
        model = _MODELS.get((dotted_name(base), name))
        if model and (kind or getattr(base, name) is real):
            return model
    if getattr(real, "__qualname__", None) != name:
        return None
    module = getattr(real, "__module__", None) or ""
    public = module.partition("._")[0]  # as `scipy.optimize` exports from its private modules
    is_exported = getattr(sys.modules.get(public), "__dict__", {}).get(name) is real
    return _MODELS.get((public if is_exported else module, name))


def dotted_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
