"""The recorder follows SciPy's interpolants, constraints, operators and frozen distributions.

So those objects are SciPy's own, and may hold Tensors until the differentiated call ends.
"""

import copy
import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._support import remedies
from pijit._support.classes import attributes_of
from pijit._support.errors import Unsupported
from pijit._support.trees import map_leaves
from pijit.autograd import shadows
from pijit.autograd.aliases import Function
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.nodes import Slot
from pijit.autograd.refusals import refusal
from pijit.autograd.tensor import Tensor, needs_gradient
from pijit.ops.numpy.registry import name_of
from pijit.tracer.models.registry import Restatement, model_of

# The dotted names of the functions and classes that are followed.
_FOLLOWED = re.compile(
    r"""pijit\.tracer\.models\.(splines|scipy)\.
    | scipy\._lib\.
    | scipy\.interpolate\._(bsplines|cubic|interpolate|polyint|rgi)\.
    | scipy\.interpolate\._fitpack_impl\.spl(anti)?der
    | scipy\.interpolate\._fitpack2\.(RectBivariateSpline|BivariateSpline\.ev)
    | scipy\.optimize\._constraints\.(Bounds|\w+Constraint)
    | scipy\.sparse\.linalg\._interface\.(?!LinearOperator$)
    | scipy\.stats\._distn_infrastructure\.rv_(\w*frozen|generic\.(__call__|freeze))
    | scipy\.stats\._\w+_distns\.\w+\._get_support
    | scipy\.stats\._multivariate\.(_PSD|_pinv_1d|_eigvalsh_to_eps|_squeeze_output)
    | scipy\.stats\._multivariate\.multivariate_normal_(gen\._|frozen($|\.__init__|\.(log)?pdf))
    | scipy\.stats\._covariance\.
    """,
    re.VERBOSE,
)


def is_followed(inner: Any) -> bool:
    if not str(module := getattr(inner, "__module__", "")).startswith(("scipy.", "pijit.tracer.")):
        return False
    is_named = _FOLLOWED.match(f"{module}.{getattr(inner, '__qualname__', '')}")
    return bool(is_named) or isinstance(model_of(inner), Restatement)


def call(
    target: Function,
    inner: Any,
    variant: Callable[[Any], Function],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """Call `target`, whose function is `inner`, under the recorder if Tensors are within reach."""
    near = map(shadows.lift, shadows.reachable(target, args, kwargs))
    tensors = [each for each in near if type(each) is Tensor]
    if not tensors:
        return target(*args, **kwargs)
    if not isinstance(model := model_of(inner), Restatement):
        return variant(inner)(*args, **kwargs)
    try:
        return variant(model.function)(*args, **kwargs)
    except (Unsupported, ValueError, TypeError, IndexError) as error:
        reason = error if isinstance(error, Unsupported) else "these arguments are not followed"
    function, given, named = map_leaves(_plain, (target, args, kwargs))
    result = function(*given, **named)  # it raises if the arguments are bad
    name = f"{getattr(inner, '__qualname__', name_of(inner))}()"
    problem = f"pijit cannot differentiate {name}: {reason}; {remedies.OWN_RULE}"
    if not isinstance(result, np.ndarray | np.generic):
        raise refusal(problem)
    is_active = any(map(needs_gradient, tensors))
    return Tensor._of(result, Slot(dead_end(name, problem, tensors), 0) if is_active else None)


def _plain(thing: Any) -> Any:
    """Return a Tensor's array, or a copy of one of SciPy's objects that holds only arrays."""
    if type(thing) is Tensor:
        return thing._data
    if type(thing) is types.MethodType:
        return types.MethodType(thing.__func__, _plain(thing.__self__))
    is_scipys = any(base.__module__.startswith("scipy.") for base in type(thing).__mro__)
    if not is_scipys or not any(type(x) is Tensor for x in shadows.reachable(thing)):
        return thing
    plain = copy.copy(thing)
    for name, part in attributes_of(thing).items():
        object.__setattr__(plain, name, map_leaves(_plain, part))
    return plain
