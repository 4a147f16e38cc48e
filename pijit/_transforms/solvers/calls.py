"""These are the steps by which pijit's own Python calls one of SciPy's solvers with a callback.

In a trace, each step has a model in `tracer/models/solvers.py`, and the whole call becomes one node
whose callbacks run natively. The functions here serve the recorder, where a call cannot be traced.
"""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pijit._jit import jit
from pijit._runtime.session import follow
from pijit._support.contents import holds_floats
from pijit._support.errors import WouldRaise
from pijit._support.trees import map_leaves
from pijit._transforms.sweeps import Arguments, Function
from pijit.autograd import matrices, recorder, stand_ins
from pijit.autograd.custom_rules import is_inexact
from pijit.autograd.cuts import noting_compared
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.modes import RECORDING
from pijit.autograd.nodes import Slot
from pijit.autograd.refusals import users_position
from pijit.autograd.seals import Sealed, unsealed
from pijit.autograd.shadows import LIFTING, hidden_in
from pijit.autograd.storage import plain_copy
from pijit.autograd.tensor import Tensor, is_tensor, needs_gradient
from pijit.ir.graph import Position
from pijit.ops.primitives.solvers import ADVICE, compiled
from pijit.ops.sparse.solvers import ITERATIVE
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models import overrides, sparse
from pijit.tracer.models import solvers as traced
from pijit.tracer.models.registry import handles, register_names
from pijit.tracer.models.solvers import Fields as Fields
from pijit.tracer.models.solvers import Made as Made
from pijit.tracer.models.solvers import Shaped as Shaped
from pijit.tracer.models.solvers import Site as Site
from pijit.tracer.state.values import Args, Kwargs, Thing

Given = dict[str, Any]  # a call's arguments by name, without the defaults
Replacement = TypeVar("Replacement", bound=Callable[[Site, Given], object])


def replaces(module: str, names: str) -> Callable[[Replacement], Replacement]:
    """Return a decorator for a function that stands in for these functions of a module.

    It takes a `Site` and the arguments by name. The tracer and the recorder follow its module.
    """

    def enter(replacement: Replacement) -> Replacement:
        register_names(module, names, functools.partial(_traced, module, replacement))
        stand_ins.FOLLOWED_MODULES.add(replacement.__module__)
        for name in names.split():
            stand_ins.REPLACED[module, name] = functools.partial(_recorded, module, replacement)
        return replacement

    return enter


def replaces_on_operators(replacement: Replacement) -> Replacement:
    """Enter a function that stands in for the iterative solvers if they get a `LinearOperator`."""
    stand_ins.FOLLOWED_MODULES.add(replacement.__module__)
    for name in ITERATIVE:
        sparse.ON_OPERATORS[name] = functools.partial(_traced, "scipy.sparse.linalg", replacement)
        matrices.ON_OPERATORS[name] = functools.partial(
            _recorded, "scipy.sparse.linalg", replacement
        )
    return replacement


def _traced(
    module: str, replacement: Function, tracer: Tracer, real: Function, args: Args, kwargs: Kwargs
) -> Thing:
    if (given := _by_name(real, args, kwargs)) is None:
        raise WouldRaise(f"the arguments do not fit {real.__name__}()")
    position = tracer.builder.position
    result = tracer.call_polyfill(
        replacement, _site(module, real, position), tracer.memory.note(given)
    )
    tracer.builder.position = position
    return result


def _recorded(module: str, replacement: Function, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (given := _by_name(real, args, kwargs)) is None:
        return real(*args, **kwargs)
    leaves = LIFTING.outline(given).leaves()
    if not (any(callable(x) or is_tensor(x) for x in leaves) or _with_gradients(leaves)):
        return real(*args, **kwargs)
    return follow(replacement)(_site(module, real, users_position()), given)


def _by_name(real: Function, args: Arguments, kwargs: Given) -> Given | None:
    signature = inspect.signature(real)
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return None
    rest = [
        name for name in bound if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
    ]
    return bound | bound.pop(rest[0]) if rest else bound


def _site(module: str, real: Function, position: Position | None) -> Site:
    place = f" at {position}" if position else ""
    return Site(f"{module}:{real.__name__}", real.__name__, f"{real.__name__}(){place}")


class _Callback:
    """This gives a solver a function's results as arrays, and notes the Tensors behind them."""

    def __init__(self, function: Function) -> None:
        self._function, self.active = function, list[Tensor]()

    def __call__(self, *args: object) -> object:
        with noting_compared() as compared:
            found = LIFTING.outline(follow(self._function)(*args))
        self.active = _with_gradients(found.leaves()) or compared or self.active
        return found.mapped(is_tensor, plain_copy)


def callback(
    function: Function, *samples: object, is_tuple: bool = False, is_converted: bool = True
) -> Any:
    """Return `function` as an argument for `solved`. Its own arguments are like the samples.

    It gives a number, an array or a list of them, or with `is_tuple` a tuple of several such. If
    the solver makes an array of that, which `is_converted` says, it may be a Series too.
    """
    return _Callback(function)


def size_of(function: object) -> Any:
    """Return how many numbers a callback gives, for a `Shaped`. Only a trace needs to know."""
    return None


def like_result(function: object) -> Any:
    """Return a sample of what a callback gives, for `solved`. Only a trace needs one."""
    return None


def solved(site: Site, arguments: Given, like: object) -> Any:
    """Call the solver, and return its result. A gradient in any float of that raises.

    `like` is nested like the result, and says what a trace may use of it: a sample number or array,
    a `Shaped`, a `Fields`, `str`, or None. If the solver raises or gives something else, the graph
    is left, and CPython makes the call again.
    """
    plain = LIFTING.outline(arguments).mapped(is_tensor, plain_copy)
    plain = {name: _made(each) for name, each in plain.items()}
    result = compiled(f"named({site.solver!r})(**given)", "given", users_position())(plain)
    if not (active := _active_in(arguments)):
        return result
    return _refusing(result, "the result", site.label, active)


def _made(thing: Any) -> object:
    if type(thing) is list:
        return [*map(_made, thing)]
    return pkgutil.resolve_name(thing.kind)(**thing.parts) if isinstance(thing, Made) else thing


def _active_in(things: object) -> list[Tensor]:
    leaves = LIFTING.outline(things).leaves() if RECORDING.get() else []
    noted = [x for leaf in leaves if isinstance(leaf, _Callback) for x in leaf.active]
    return [*noted, *_with_gradients(leaves)]


def _with_gradients(leaves: Sequence[Any]) -> list[Any]:
    """Return the Tensors that need a gradient among these, or inside one, as in a Series."""
    hidden = hidden_in(*(x for x in leaves if not callable(x)))
    return [*filter(needs_gradient, leaves), *(shadow for _, shadow in hidden)]


def _refusing(thing: Any, part: str, whole: str, active: list[Tensor]) -> Any:
    """Return a part of a result with its floats made to raise if a gradient arrives."""

    def use(function: Function, /, *args: object, **kwargs: object) -> object:
        args, kwargs = map_leaves(unsealed, (args, kwargs))
        return _refusing(function(*args, **kwargs), part, whole, active)

    if isinstance(thing, dict):
        thing.update({key: _refusing(x, f"`{key}`", whole, active) for key, x in thing.items()})
        recorder.touch(thing)
        return thing
    if type(thing) in (list, tuple):
        parts = enumerate(thing)
        return type(thing)(_refusing(x, f"item {n} of {part}", whole, active) for n, x in parts)
    if not is_inexact(thing) or is_tensor(thing):
        return Sealed(thing, use) if holds_floats(thing) and not is_tensor(thing) else thing
    problem = f"pijit cannot differentiate {part} of {whole}; {ADVICE}"
    return Tensor._of(plain_copy(thing), Slot(dead_end(whole, problem, active)))


def amended(result: Any, **items: object) -> Any:
    """Return a result that a `Fields` describes, with equal items that have derivatives."""
    result.update(items)
    return result


def constant(x: object) -> Any:
    """Return a copy of a number or an array that has no derivative, and is no Tensor."""
    return plain_copy(x)


def is_differentiated(*things: object) -> bool:
    """Return whether a derivative may be asked for, in these arguments of `solved`, after that."""
    return bool(_active_in(things))


def traced_if_possible(function: Function, *args: object) -> Any:
    """Call a function that gives a solution its derivatives, as one graph if it can be."""
    return follow(_jitted_call())(function, args)


@functools.cache
def _jitted_call() -> Function:
    return jit(lambda function, args: follow(function)(*args))


def call_once_more(function: Function, x: object) -> None:
    """Call a callback at the solution, so that what it stores outside has the right derivatives."""
    follow(function)(x)


def count_of_arguments(function: Function) -> int:
    """Return how many named parameters a function takes by position."""
    kinds = (each.kind for each in inspect.signature(function).parameters.values())
    return sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)


def untraced(value: Any, site: Site, arguments: Given) -> Any:
    """Return an integral, whose gradient raises unless `integral` is traced on it."""
    problem = (
        f"pijit cannot differentiate {site.label}, because its integrand cannot be traced whole; "
        "pijit.explain shows why"
    )
    return Tensor._of(plain_copy(value), Slot(dead_end(site.label, problem, _active_in(arguments))))


def integral(integrand: Function, value: Any, *_: object) -> Any:
    """Return an integral's value with its derivatives, which only a trace can give it.

    The other arguments are the operands and options of the node in `bprop/integrals.py`.
    """
    return value


def leave_to_cpython(reason: str) -> None:
    """End a trace with a break, as for an option that makes the solver print."""


handles(traced_if_possible)(lambda tracer, function, *args: tracer.call(function, args))
handles(call_once_more)(lambda tracer, function, x: None)  # a traced callback stores nothing
handles(untraced)(lambda tracer, value, *_: value)
handles(constant)(overrides.stopped)
handles(count_of_arguments)(functools.partial(traced.count_of_arguments, count_of_arguments))
_STEPS = callback, size_of, like_result, solved, amended, integral
for _step in (*_STEPS, is_differentiated, leave_to_cpython):
    handles(_step)(getattr(traced, _step.__name__))
