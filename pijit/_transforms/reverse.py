"""`grad`, `value_and_grad` and `vjp` pull cotangents back through a function."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar, TypeVarTuple, Unpack

from pijit._jit import jit
from pijit._runtime.session import follow, recorded
from pijit._support.errors import GradientError
from pijit._transforms import naming, sweeps
from pijit._transforms.sweeps import Argnums, Arguments, Function, JitOptions, Keywords, Sweep
from pijit._wrapper import Jitted
from pijit.autograd import recorder
from pijit.autograd.sweep import EagerSweep
from pijit.ir.types import Type
from pijit.tracer.control.tracing import Tracer
from pijit.tracer.models.gradients import TracedSweep
from pijit.tracer.models.registry import handles
from pijit.tracer.state.values import Intrinsic

P = ParamSpec("P")
R = TypeVar("R")
Args = TypeVarTuple("Args")
Pullback = Callable[[object], tuple[Any, ...]]


def grad(
    f: Callable[P, object],
    argnums: Argnums | None = 0,
    *,
    has_aux: bool = False,
    weights: object = None,
    memory_budget: int | None = None,
    **options: Unpack[JitOptions],
) -> Callable[P, Any]:
    """Return a jitted function that gives the gradient of the scalar `f`, nested like its argument.

    A tuple `argnums` gives a tuple. With `has_aux`, `f` returns `(value, aux)` and the result is
    `(gradient, aux)`. With `weights`, Tensors that `f` reaches by itself, the gradient is
    `(input_grads, weight_grads)`, or the latter alone with `argnums=None`. A loop whose tape would
    pass `memory_budget` bytes is recomputed in pieces. The other options are those of `jit`.
    """
    keywords = _keywords(argnums, has_aux, weights, memory_budget)

    def gradient(*args: object, **kwargs: object) -> object:
        _, aux, gradients = sweeps.swept(_value_aux_gradients, f, args, kwargs, keywords)
        return (gradients, aux) if has_aux else gradients

    return sweeps.transformed(gradient, f, grad, options, **keywords)


def value_and_grad(
    f: Callable[P, R],
    argnums: Argnums | None = 0,
    *,
    has_aux: bool = False,
    weights: object = None,
    memory_budget: int | None = None,
    **options: Unpack[JitOptions],
) -> Callable[P, tuple[R, Any]]:
    """Do as `grad` does, but give `(value, gradient)`, or `((value, aux), gradient)`."""
    keywords = _keywords(argnums, has_aux, weights, memory_budget)

    def both(*args: object, **kwargs: object) -> Any:
        value, aux, gradients = sweeps.swept(_value_aux_gradients, f, args, kwargs, keywords)
        return (value, aux) if has_aux else value, gradients

    return sweeps.transformed(both, f, value_and_grad, options, **keywords)


def _keywords(argnums: object, has_aux: bool, weights: Any, memory_budget: int | None) -> Keywords:
    if argnums is None and weights is None:
        raise GradientError("with argnums=None there must be weights; give either of them")
    if memory_budget is not None and not 1 <= memory_budget < math.inf:
        raise ValueError(f"memory_budget must be a positive number of bytes, not {memory_budget}")
    return {
        "argnums": argnums,
        "has_aux": has_aux,
        "weights": list(weights) if hasattr(weights, "__next__") else weights,
        "memory_budget": memory_budget and int(memory_budget),
    }


def _value_aux_gradients(
    sweep: Sweep, f: Function, args: Arguments, kwargs: Keywords, keywords: Keywords
) -> tuple[object, object, object]:
    argnums, has_aux = sweep.constant((keywords["argnums"], keywords["has_aux"]))
    sweep.memory_budget = sweep.constant(keywords["memory_budget"])
    weights = sweep.trees.outline(keywords["weights"])
    count = 0 if weights.thing is None else len(weights.ends())
    for weight in weights.leaves()[:count]:
        sweep.watch_weight(weight)
    positions = [] if argnums is None else sweeps.positions_of(argnums, len(args))
    linearized = sweeps.linearize(sweep, f, args, kwargs, positions)
    value, aux = sweeps.value_and_aux(f, linearized.result, has_aux)
    type_ = sweep.type_of(value)
    if type_ is None or type_.shape or not type_.is_float:
        raise GradientError(
            f"a gradient needs one float, but {naming.of_function(f)} returns "
            f"{sweeps.described(sweep, value)}; {_remedy_for_result(value, type_)}"
        )
    pulled = sweep.pull([(value, 1.0)])
    nested = linearized.nested(pulled[count:])
    gradients = nested if argnums is None or isinstance(argnums, Sequence) else nested[0]
    if weights.thing is not None:
        of_weights = weights.with_leaves(pulled[:count])
        gradients = of_weights if argnums is None else (gradients, of_weights)
    return sweep.release(value), sweep.release(aux), gradients


def _remedy_for_result(value: object, type_: Type | None) -> str:
    if type_ is None:
        is_nested = isinstance(value, tuple | list | dict)
        with_aux = "return (value, all else) and pass has_aux=True, or use pijit.jacobian"
        return with_aux if is_nested else "have it return the number to differentiate"
    if type_.is_complex:
        return "return its .real, its .imag or its abs()"
    if not type_.is_float:
        return "compute the result in floats, with no int() or comparison at the end"
    if type_.size == 1:
        return "return its .sum(), which has no axes"
    return "use pijit.jacobian for the derivatives of all elements, or reduce them, as with .sum()"


def vjp(f: Callable[[*Args], R], *args: *Args) -> tuple[R, Pullback]:
    """Return `f(*args)`, and a function from its cotangent to the gradients of all arguments."""
    return _vjp(EagerSweep(args), on_tensors(f), args)


def on_tensors(f: Function) -> Function:
    """Return what an `EagerSweep` calls so that `f` runs in graphs, or else under the recorder."""
    if recorder.is_active():
        return recorded(f)
    if isinstance(f, Jitted):
        return f
    caller = functools.partial(_jitted_caller(sweeps.family_of(f)), f)
    vars(caller)["__wrapped__"] = f  # for its names in errors
    return caller


@functools.lru_cache(maxsize=256)
def _jitted_caller(family: Hashable) -> Function:
    def call(function: Function, /, *args: object, **kwargs: object) -> object:
        return follow(function)(*args, **kwargs)

    return jit(call)


@handles(vjp)
def _vjp_traced(tracer: Tracer, f: Function, *args: object) -> tuple[object, Intrinsic]:
    with sweeps.raised_by_the_plain_call():
        out, pullback = _vjp(TracedSweep(tracer), f, args)
    return out, Intrinsic(sweeps.raised_by_the_plain_call()(pullback))


def _vjp(sweep: Sweep, f: Function, args: Arguments) -> tuple[Any, Pullback]:
    linearized = sweeps.linearize(sweep, f, args, {}, range(len(args)))
    out = sweep.trees.outline(linearized.result)

    def pullback(dout: object) -> tuple[object, ...]:
        try:
            cotangents = out.leaves_of(dout)
        except ValueError as error:
            problem = f"the cotangent is not nested like the result: {error}"
            raise GradientError(
                f"{problem}; give it one part for each, with None for zeros"
            ) from None
        seeds = []
        for end, cotangent in zip(out.ends(), cotangents, strict=True):
            if cotangent is not None and sweeps.is_float(sweep, end.thing):
                sweeps.require_real(sweep, cotangent, end.thing, lambda: "a cotangent")
                seeds.append((end.thing, cotangent))
            elif cotangent is not None:
                sweeps.require_no_floats(sweep, end, lambda end: f"`result{out.path_to(end)}`")
        return linearized.nested(sweep.pull(seeds))

    return sweep.release(linearized.result), pullback
