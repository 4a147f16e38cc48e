"""`stop_gradient` and `custom_vjp`, on real values."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._devices import copy_beside, is_array
from pijit._errors import GradientError
from pijit._trees import leaves, leaves_like, map_leaves, with_leaves
from pijit.autograd import eager, engine, recorder, turns
from pijit.autograd.modes import NESTED, RECORDING
from pijit.autograd.nodes import FunctionNode, Slot
from pijit.autograd.storage import data_of
from pijit.autograd.tensor import Tensor, unboxed
from pijit.ops import collectives, journal
from pijit.ops.functions import name_of
from pijit.ops.overrides import MIXED_DERIVATIVE

RULE_PREFIX = "custom_vjp of "


def stopped(tree: Any) -> Any:
    def copied(leaf: Any) -> Any:
        if type(leaf) is Tensor:
            return unboxed(leaf) if leaf._is_stand_in else leaf.detach()
        return copy.copy(leaf) if is_array(leaf) else leaf

    return map_leaves(copied, tree)


def _is_active(leaf: Any) -> bool:
    return type(leaf) is Tensor and leaf._slot is not None and RECORDING.get()


def _is_inexact(leaf: Any) -> bool:
    data = data_of(leaf)
    is_numeric = is_array(data) or isinstance(data, np.number | float | complex)
    return is_numeric and np.result_type(data).kind in "fc"


def with_rule(follow: Callable[[Any], Any], f: Any, bprop: Any, args: Any, kwargs: Any) -> Any:
    """`follow` gives the form of a function that the recorder, if it runs, can see into."""
    args = recorder.lifted(args)
    has_tensors = any(type(leaf) is Tensor for leaf in leaves(args))
    if not (has_tensors or (collectives.TRANSPORT and turns.follows_all())):
        return follow(f)(*args, **kwargs)
    plain = map_leaves(lambda x: x.copy() if is_array(x) else x, unboxed(args))
    pairs = list(zip(leaves(args), leaves(plain), strict=True))
    before = journal.count()
    with turns.apart(follows_all=False) as recorded:  # the rule stands for its collectives too
        out = recorder.lifted(follow(f)(*plain, **kwargs))
    communicates = journal.count() > before and RECORDING.get()
    if recorded:
        raise GradientError(
            f"{name_of(f)}() has a custom_vjp and communicates, so it must be given the Tensors "
            "that it reads as arguments"
        )
    if not (has_tensors or communicates):
        return out
    if any(_was_changed(original, recorder.lifted(copied)) for original, copied in pairs):
        raise GradientError(f"{name_of(f)}() has a custom_vjp, so it must not write to an argument")
    rule = _Rule(follow, f, bprop, args, kwargs, out)
    node = FunctionNode(RULE_PREFIX + name_of(f), rule.edges, rule.pull_back, 0)
    (turns.enlist if communicates else turns.keep_in_order)(node)
    results = [
        Tensor._of(
            copy.copy(data_of(leaf)), Slot(node, number) if rule.edges or communicates else None
        )
        if _is_inexact(leaf)
        else leaf
        for number, leaf in enumerate(leaves(out))
    ]
    if NESTED.get():
        rule.out = with_leaves(out, map(_snapshot, results))
    return with_leaves(out, results)


def _was_changed(original: Any, copied: Any) -> bool:
    before = data_of(original)
    return is_array(before) and before.tobytes() != data_of(copied).tobytes()


def _snapshot(leaf: Any) -> Any:
    """What later writes leave alone. A Tensor keeps its place in the recorded graph."""
    if type(leaf) is Tensor:
        return Tensor._of(copy.copy(leaf._data), leaf._slot)
    return leaf.copy() if is_array(leaf) else leaf


def _refuse_mixed(cotangents: dict[int, Any], records: bool) -> list[tuple[int, Any]]:
    if cotangents[0].any():
        raise GradientError(
            f"pijit cannot differentiate {MIXED_DERIVATIVE}; pass it as an argument"
        )
    return []


class _Rule:
    def __init__(self, follow: Any, f: Any, bprop: Any, args: Any, kwargs: Any, out: Any) -> None:
        self._follow, self._name, self._bprop, self._kwargs = follow, name_of(f), bprop, kwargs
        self._args, self.out = map_leaves(_snapshot, args), map_leaves(_snapshot, unboxed(out))
        self._active = [n for n, leaf in enumerate(leaves(args)) if _is_active(leaf)]
        # The function may also have read Tensors by itself. Their gradients are the usual ones.
        self._passed = [n for n, leaf in enumerate(leaves(out)) if _is_active(leaf)]
        sources = [
            *(leaves(args)[n] for n in self._active),
            *(leaves(out)[n] for n in self._passed),
        ]
        self.edges = tuple(tensor._slot for tensor in sources)

    def pull_back(self, cotangents: dict[int, Any], records: bool) -> list[tuple[int, Any]]:
        def cotangent(number: int, leaf: Any) -> Any:
            if not _is_inexact(leaf):
                return None
            found = cotangents.get(number, np.zeros_like(data_of(leaf)))
            found = found if type(found) is Tensor else copy_beside(found, found)
            return found if is_array(data_of(leaf)) else found[()]

        dout = with_leaves(self.out, [cotangent(*pair) for pair in enumerate(leaves(self.out))])
        given = map_leaves(_snapshot, (*self._args, self.out))
        given = given if records else unboxed(given)
        gradients = self._leaves(
            recorder.lifted(self._follow(self._bprop)(*given, dout, **self._kwargs))
        )
        primals = leaves(self._args)
        found = [self._checked(gradients[n], primals[n], records) for n in self._active]
        passed = [cotangents.get(number) for number in self._passed]
        found += [self._marked(each) if records and each is not None else each for each in passed]
        return [(edge, gradient) for edge, gradient in enumerate(found) if gradient is not None]

    def _marked(self, cotangent: Any) -> Any:
        """It ran on plain arguments, so how its other gradients vary with them is lost."""
        if not self._active:
            return cotangent
        node = FunctionNode("unfollowed", self.edges[: len(self._active)], _refuse_mixed, 0)
        return cotangent + Tensor._of(np.zeros_like(data_of(cotangent)), Slot(node))

    def _leaves(self, gradients: Any) -> list[Any]:
        problem = f"the custom_vjp rule {name_of(self._bprop)}() of {self._name}()"
        if not isinstance(gradients, tuple | list) or len(gradients) != len(self._args):
            gave = (
                f"{len(gradients)}"
                if isinstance(gradients, tuple | list)
                else f"a {type(data_of(gradients)).__name__}"
            )
            raise GradientError(
                f"{problem} must give a tuple of {len(self._args)} gradients, but gave {gave}"
            )
        found: list[Any] = []
        for number, (arg, gradient) in enumerate(zip(self._args, gradients, strict=True)):
            try:
                found += (
                    [None] * len(leaves(arg)) if gradient is None else leaves_like(arg, gradient)
                )
            except ValueError as error:
                raise GradientError(f"{problem} does not fit argument {number}: {error}") from None
        return found

    def _checked(self, gradient: Any, primal: Tensor, records: bool) -> Any:
        if gradient is None:
            return None
        what = f"a gradient from the custom_vjp rule {name_of(self._bprop)}() of {self._name}()"
        plain = engine.as_gradient(unboxed(gradient), primal._data, what)
        is_kept = records and _is_active(gradient)
        return eager.call(Tensor, np.array, (gradient, plain.dtype), {}) if is_kept else plain
