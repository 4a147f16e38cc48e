"""The recorder follows gradients through Series, DataFrames, `np.matrix` and masked arrays.

The library itself makes each result. The tracer's rule for the call then runs on Tensors, and what
it gives becomes the shadow of the result's memory. So the user's code only ever holds real objects.
"""

import copy
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit._support.classes import split_method
from pijit._support.contents import holds_floats
from pijit._support.errors import Unsupported
from pijit._support.trees import leaves, map_leaves
from pijit.autograd import printed, round_trips, shadows
from pijit.autograd.aliases import Arguments, Function, Keywords
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.modes import WITHIN, Within
from pijit.autograd.nodes import Slot
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import lift
from pijit.autograd.storage import data_of, root_of
from pijit.autograd.tensor import Tensor, needs_gradient, unboxed
from pijit.ir.types import Array
from pijit.ops.numpy.registry import definition_of, is_hashable, name_of, require_fit
from pijit.ops.numpy.scalars import OPERATORS
from pijit.tracer.models.array_likes import IN_PLACE, converts, maker_rule, rule_for
from pijit.tracer.restated.array_likes import RestatedArray, array_in, masked_ufunc, restatement_of
from pijit.tracer.restated.grouped import Grouped, SeriesGroups
from pijit.tracer.restated.labelled import Frame, Indexer, Labelled, Series
from pijit.tracer.state.callers import Hidden

ADVICE = "compute with a plain array, such as .to_numpy(), .A or .filled() gives"
_ON_ITEMS = (operator.getitem, operator.setitem)
_NUMBERS = (np.ndarray, np.generic, int, float, complex)
_UNPACKING = {*"Counter OrderedDict dict extend extendleft fromkeys frozenset update".split()}
# SciPy's solvers make plain arrays of these arguments, whatever they are given.
_CONVERTED_BY_SOLVERS = {"t", "t_eval", "t_span", "y0"}
_TRIMMED = (
    "no gradient can be followed into a highest coefficient of zero, which NumPy drops; "
    "compute with arrays of coefficients, or start it elsewhere"
)
_TOLERANCE = 1e-4  # within which a rule must agree with the library, in single precision too


def is_array_like(thing: object) -> bool:
    return restatement_of(type(thing)) is not None


def has_shadow(thing: object) -> bool:
    return is_array_like(thing) and bool(shadows.hidden_in(thing))


def _are_groups(thing: object) -> bool:
    return issubclass(restatement_of(type(thing)) or object, Grouped)


def _hold_tensors(*things: object) -> bool:
    """Return whether there are Tensors inside objects, as in `pd.Series(x)` under `grad`."""
    return any(type(each) is Tensor for each in shadows.reachable(*things))


def _tensor_in(thing: Any) -> Any:
    """Return the Tensor that a Series has for its values, or else the thing itself."""
    values = thing._values if restatement_of(type(thing)) is Series else None
    return values if type(values) is Tensor else thing


def _takes_tensors_out(function: Any, given: Sequence[object]) -> bool:
    """Return whether a function would make a plain array of a Series that holds a Tensor."""
    is_followed = WITHIN.get() is Within.TRANSFORM and bool(definition_of(function))
    is_converting = is_followed and converts(function, [Series])
    return is_converting and any(_tensor_in(each) is not each for each in given)


def hides(thing: object) -> Hidden:
    """Return the form in which an array-like holds numbers that may have a gradient."""
    if _hold_tensors(thing):
        return "Tensors"
    return "a shadow" if has_shadow(thing) else "no gradient"


def is_due(function: Any, args: Sequence[object], kwargs: Keywords) -> bool:
    """Return whether a call comes here. If not, the recorder treats it as it does any other."""
    given = leaves((function, [*args], kwargs))
    if not (any(map(is_array_like, given)) or maker_rule(function)):
        return False
    if not is_hashable(function):
        return is_array_like(function)
    if function in _ON_ITEMS and not _is_numeric(args[0]):
        return False
    is_operator = function in OPERATORS or function in IN_PLACE
    if is_operator and not all(_is_numeric(x) or isinstance(x, list | tuple | str) for x in args):
        return False
    if any(map(has_shadow, given)) or _takes_tensors_out(function, given):
        return True
    objects = [each for each in given[1:] if not isinstance(data_of(each), _NUMBERS)]
    if any(map(_is_callback, objects)) or _hold_tensors(*objects) or shadows.hidden_in(*objects):
        return False
    if not any(type(lift(each)) is Tensor for each in given):
        return True
    restatements = [restatement for each in given if (restatement := restatement_of(type(each)))]
    is_known = (
        is_array_like(function) or function in IN_PLACE or _is_plain(function, args, restatements)
    )
    return is_known or bool(
        args and rule_for(function, args, [restatement_of(type(x)) for x in args])
    )


def _is_numeric(thing: object) -> bool:
    return is_array_like(thing) or isinstance(data_of(thing), _NUMBERS)


def _is_callback(thing: object) -> bool:
    return callable(thing) and not isinstance(thing, type) and not is_array_like(thing)


def passed_on(target: object, thing: object) -> object:
    """Return an argument for a builtin that moves objects, which may look into an array-like."""
    function = split_method(target)[0]
    module = getattr(function, "__module__", None) or type(function).__module__
    if not has_shadow(thing):
        return lift(thing)
    if module == "itertools":
        return iterable(thing)
    is_operator = module.lstrip("_") == "operator" and not name_of(function).startswith("is_")
    if is_operator or name_of(function) in _UNPACKING:
        raise refusal(_problem(function, (thing,), "it takes the numbers out"))
    return thing


def copied(thing: Any) -> Any:
    """Do as `copy.copy` does, but keep the gradient."""
    return (
        call(type(thing).copy, (thing,), {}, None) if has_shadow(thing) else copy.copy(lift(thing))
    )


def deep_copy(thing: object, memo: dict[int, object] | None = None) -> object:
    memo = {} if memo is None else memo
    memo.update({id(each): copied(each) for each in shadows.reachable(thing) if has_shadow(each)})
    return shadows.deep_copy(thing, memo)


def iterable(array_like: Any) -> Any:
    """Return the items of an array-like that has a shadow, with their gradients."""
    if restatement_of(type(array_like)) is Frame:
        return array_like
    if restatement_of(type(array_like)) is Series:
        return unwrapped(array_like).tolist()
    if _are_groups(array_like):
        raise refusal(_problem(iter, (array_like,), "pandas copies each group"))
    return [call(operator.getitem, (array_like, row), {}, None) for row in range(len(array_like))]


def call_replaced(replacement: Function, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call what replaces a solver, with Tensors for the starts and times that have shadows."""
    if any(map(has_shadow, (*args, *kwargs.values()))):
        bound = inspect.signature(real).bind(*args, **kwargs)
        for name in bound.arguments.keys() & _CONVERTED_BY_SOLVERS:
            bound.arguments[name] = unwrapped(bound.arguments[name])
        args, kwargs = bound.args, bound.kwargs
    return replacement(real, *args, **kwargs)


def untrimmed(trim: Function, seq: Any) -> Any:
    """Call NumPy's `trimseq`, but refuse to drop a coefficient that has a gradient."""
    kept = len(trim(unboxed(seq)))
    if kept < len(seq) and needs_gradient(lift(seq)):
        raise refusal(_TRIMMED)
    return seq if kept == len(seq) else seq[:kept]


def mirrored(array: Any) -> Any:
    """Return a plain array that has a Tensor for its shadow, to put into an array-like."""
    if type(array) is not Tensor:
        return array
    if _can_be_a_shadow(array):
        return _sharing_memory_with(array)
    return _shadowed(np.array(array._data), array)


def _can_be_a_shadow(thing: object) -> bool:
    is_followed = WITHIN.get() is Within.TRANSFORM and shadows.ACTIVE.get() is not None
    is_stand_in = type(thing) is Tensor and thing._is_stand_in
    return is_followed and is_stand_in and type(data_of(thing)) is np.ndarray


def _sharing_memory_with(tensor: Tensor) -> Any:
    """Make a Tensor the shadow of a plain array, so that each sees the writes to the other."""
    if (root := root_of(tensor))._mirror is None and (active := shadows.ACTIVE.get()):
        root._mirror = np.array(root._data, order="C")
        active.shadows[id(root._mirror)] = root
    return shadows.array_behind(tensor)


def _shadowed(memory: Array, tensor: Any) -> Array:
    if needs_gradient(tensor):
        if WITHIN.get() is not Within.TRANSFORM or shadows.ACTIVE.get() is None:
            raise refusal(f"no gradient can be followed through a conversion; {ADVICE}")
        shadows.for_writing(memory, tensor)[...] = tensor
    return memory


def refuse_hidden(tree: object, place: str) -> None:
    """Raise if an array-like with a gradient goes to a place that would not see its shadow."""
    for leaf in filter(has_shadow, shadows.LIFTING.outline(tree).leaves()):
        raise refusal(
            f"no gradient can be followed in a {type(leaf).__name__} to {place}; {ADVICE}"
        )


def numbers_among(things: Sequence[object]) -> dict[int, Any]:
    """Return the Tensor or the array of each Series and DataFrame among these, by its id."""
    return {id(x): unwrapped(x) for x in things if restatement_of(type(x)) in (Series, Frame)}


def unwrapped(thing: Any) -> Any:
    """Return the plain array or the Tensor inside an array-like, and anything else as it is."""
    if not is_array_like(thing):
        return thing
    return lift(call(np.asarray, (thing,), {}, None) if has_shadow(thing) else np.asarray(thing))


def call(function: Any, args: Arguments, kwargs: Keywords, on_arrays: Function | None) -> Any:
    """Make a call that involves array-likes. `on_arrays` makes it on plain ones and Tensors."""
    if is_array_like(function):
        function, args = type(function).__call__, (function, *args)
    args, kwargs = map_leaves(lift, (args, kwargs))
    given = leaves((args, kwargs))
    if on_arrays and _takes_tensors_out(function, given):
        args, kwargs = map_leaves(_tensor_in, (args, kwargs))
        return on_arrays(*args, **kwargs)
    hidden = shadows.hidden_in(*given)
    active = [*filter(needs_gradient, given), *(shadow for _, shadow in hidden)]
    restatements = [restatement for each in given if (restatement := restatement_of(type(each)))]
    if active and on_arrays and _is_plain(function, args, restatements):
        args, kwargs = map_leaves(unwrapped, (args, kwargs))
        return on_arrays(*args, **kwargs)
    if active and function in IN_PLACE:
        return _in_place(function, *args)
    if active and (function in (operator.setitem, setattr) or kwargs.keys() & {"out", "inplace"}):
        raise refusal(_problem(function, args, "it changes an array or a table"))
    if active and any(map(_is_callback, given)):
        raise refusal(_problem(function, args, "it calls back with plain numbers"))
    if maker_rule(function):  # whose result may be a view of an argument, as that of `asmatrix` is
        plain = map_leaves(lambda x: mirrored(x) if _can_be_a_shadow(x) else x, (args, kwargs))
    else:
        plain = args, kwargs
    real = function(*unboxed(plain[0]), **unboxed(plain[1]))
    if (
        function is np.poly1d
        and args
        and needs_gradient(args[0])
        and len(real.c) < np.size(data_of(args[0]))
    ):
        raise refusal(_TRIMMED)
    if active and real is None and not name_of(function).startswith(("to_", "info", "save")):
        raise refusal(_problem(function, args, "it may change an array or a table"))
    if active and isinstance(real, str | bytes):
        return printed.noted(real, active)
    if active and real is None:
        round_trips.note_written(function, args, active, [*args[1:2], *kwargs.values()])
    if not active or not holds_floats(real) or _shares_a_shadow(real):
        return real
    try:
        found = _by_rule(function, args, kwargs, real)
        reason = "pijit has no rule for it"
    except (Unsupported, ValueError) as error:
        found, reason = None, str(error) or "it is a special case"
    node = dead_end(name_of(function), _problem(function, args, reason), active)
    numbers = iter(range(len(leaves(real))))
    return map_leaves(lambda x: _followed(x, found, Slot(node, next(numbers))), real)


def _is_plain(
    function: Any, args: Sequence[object], restatements: list[type[RestatedArray]]
) -> bool:
    """Return whether a call treats its array-likes as plain arrays."""
    if function in _ON_ITEMS:
        return not is_array_like(args[0])
    return bool(restatements) and converts(function, restatements)


def _in_place(function: Any, left: Any, right: Any) -> Any:
    result = call(IN_PLACE[function], (left, right), {}, None)
    if not isinstance(data_of(left), np.ndarray) and not is_array_like(left):
        return result
    if isinstance(data_of(left), np.ndarray) or type(result) is not type(left):
        raise refusal(_problem(function, (left, right), "it changes an array in place"))
    if (
        not all(map(type(left.index).equals, left.axes[:1], result.axes))
        or left.shape != result.shape
    ):
        raise refusal(_problem(function, (left, right), "the labels of the operands differ"))
    left._update_inplace(result)  # as pandas' own operators do
    return left


def _problem(function: object, args: Arguments, reason: str) -> str:
    what = f".{args[1]}" if function is getattr else f"{name_of(function)}()"
    kind = next((f" of a {type(x).__name__}" for x in leaves(args) if is_array_like(x)), "")
    return f"no gradient can be followed through {what}{kind}, as {reason}; {ADVICE}"


def _shares_a_shadow(real: Any) -> bool:
    """Return whether a result is a view of memory that has a shadow, and so needs no other."""
    restatement = restatement_of(type(real))
    if restatement is not None and issubclass(restatement, Indexer):
        return True
    if _are_groups(real):
        return restatement is SeriesGroups and not shadows.hidden_in(real.keys)
    is_array = restatement is not None or type(real) is np.ndarray
    return is_array and type(lift(np.asarray(real))) is Tensor


def _restated(thing: Any) -> Any:
    if (restatement := restatement_of(type(thing))) is None:
        return thing
    made = restatement.from_real(thing, lift)
    inner = made.owner if isinstance(made, Indexer | SeriesGroups) else made
    if type(inner.array) is not Tensor and has_shadow(thing):
        raise Unsupported("data-type", "its columns lie apart")
    return made


def _by_rule(function: Any, args: Sequence[Any], kwargs: Keywords, real: Any) -> Any:
    """Return the Tensor that the rule for a call gives, or None if there is no rule."""
    restatements = [restatement_of(type(each)) for each in args]
    if function is np.asarray:
        return _restated(args[0]).unwrapped()
    if function is getattr and restatements[0] is Frame and args[1] in args[0].columns:
        function = operator.getitem if not hasattr(type(args[0]), args[1]) else function
    if not args or _are_groups(real) or (rule := rule_for(function, args, restatements)) is None:
        return None
    require_fit(function, rule.function, len(rule.leading) + len(args), *kwargs)
    given = [*map(_restated, args[rule.restates])]
    with np.errstate(all="ignore"):  # the library has warned
        found = array_in(rule.function(*rule.leading, *given, *args[len(given) :], **kwargs))
    if type(real) is list:
        raise Unsupported("data-type", "it gives a list")
    numbers, expected = np.asarray(data_of(found)), np.asarray(real)
    is_seen = ~np.ma.getmaskarray(real) if np.ma.isMaskedArray(real) else np.True_
    scale = np.max(np.abs(expected), where=np.isfinite(expected) & is_seen, initial=0)
    if (numbers.shape, numbers.dtype) != (expected.shape, expected.dtype) or not np.all(
        np.isclose(numbers, expected, _TOLERANCE, _TOLERANCE * scale + 1e-12, True), where=is_seen
    ):
        raise Unsupported("data-type", "the library has a rule of its own for these operands")
    if not np.ma.isMaskedArray(real):
        return found
    # Under its mask NumPy leaves the result, the first operand of an operator, or a constant.
    is_kept = (function in OPERATORS and len(args) == 2) or rule.function is masked_ufunc
    hidden = array_in(given[0]) if is_kept else found
    return np.where(is_seen, found, np.where(data_of(hidden) == expected, hidden, expected))


def _followed(real: Any, found: Any, dead: Slot) -> Any:
    """Return a result that has the gradient of `found`. With none, a gradient ends in `dead`."""
    restatement = restatement_of(type(real))
    if not holds_floats(real) or real is np.ma.masked:
        return real
    if restatement is None or _are_groups(real):
        if type(real) is not np.ndarray and not isinstance(real, float | np.inexact):
            what = type(real).__name__
            raise refusal(f"no gradient can be followed into a {what}; {ADVICE}")
        return (
            Tensor._of(real.copy() if type(real) is np.ndarray else real, dead)
            if found is None
            else found
        )
    if found is not None and not needs_gradient(found):
        return real
    if issubclass(restatement, Labelled):
        real = real.copy()  # whose columns of one dtype are one array
    if (memory := np.asarray(real)).dtype.kind not in "fc" or not _is_own(memory, real):
        if any(getattr(each, "kind", "f") in "fcO" for each in np.ravel(real.dtypes)):
            raise refusal(f"no gradient can be followed into columns of several dtypes; {ADVICE}")
        return real
    found = Tensor._of(memory.copy(), dead) if found is None else found
    (memory := memory.view()).flags.writeable = True
    _shadowed(memory, found)
    return real


def _is_own(memory: Array, real: Any) -> bool:
    return not memory.size or np.may_share_memory(memory, np.asarray(real))
