"""This module implements `stop_gradient` and custom rules for code that CPython runs."""

import copy
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from pijit._support.contents import contents, holds_floats
from pijit._support.devices import copy_beside, is_array
from pijit._support.errors import GradientError
from pijit._support.nested import TREES, Outline, is_record
from pijit.autograd import array_likes, eager, engine, holders, turns
from pijit.autograd.aliases import Arguments, Cotangents, Follow, Function, Gradients, Keywords
from pijit.autograd.dead_ends import dead_end
from pijit.autograd.modes import RECORDING
from pijit.autograd.nodes import FunctionNode, RuleNode, Slot, has_second_order
from pijit.autograd.refusals import refusal
from pijit.autograd.shadows import LIFTING
from pijit.autograd.storage import data_of, plain_copy
from pijit.autograd.tensor import Tensor, is_tensor, needs_gradient, unboxed
from pijit.bprop.linear import NO_FORWARD_MODE
from pijit.ir.types import Array
from pijit.ops.numpy.registry import name_of
from pijit.ops.primitives import collectives, journal
from pijit.ops.primitives.pass_through import MIXED_DERIVATIVE

# In a transform's backward pass, this tells whether an outer gradient depends on a value.
IS_OF_INTEREST = ContextVar[Callable[[object], bool]]("pijit of interest", default=lambda x: False)


class RuleHasHistory(Exception):
    """A `custom_vjp` rule's result needs a gradient too, so backward must be redone, recorded."""


def stopped(tree: object) -> Any:
    outline = TREES.outline(tree)
    return outline.with_leaves(map(_stopped, outline.leaves()))


def _stopped(leaf: object) -> object:
    if is_tensor(leaf):
        return unboxed(leaf) if leaf._is_stand_in else leaf.detach()
    if holders.is_held(leaf):
        return holders.stopped(leaf)
    if any(map(needs_gradient, contents(leaf))):
        raise refusal(
            f"stop_gradient() cannot reach the values inside a {type(leaf).__name__}; "
            "apply it to the arrays that are in there"
        )
    if array_likes.has_shadow(leaf):
        return copy.deepcopy(leaf)
    return copy.copy(leaf) if is_array(leaf) else leaf


def is_inexact(leaf: object) -> bool:
    data = data_of(leaf)
    is_numeric = is_array(data) or isinstance(data, np.number | float | complex)
    return is_numeric and np.result_type(data).kind in "fc"


def with_rule(
    follow: Follow,
    f: Function,
    bprop: Function,
    args: Arguments,
    kwargs: Keywords,
    kind: str = "custom_vjp",
) -> object:
    """Call `f` on plain arrays, and record the call so that `bprop` gives its gradients."""
    given = LIFTING.outline(args)
    array_likes.refuse_hidden(args, f"the {kind} of {name_of(f)}()")
    has_tensors = any(map(is_tensor, given.leaves()))
    if not (has_tensors or (collectives.TRANSPORT and turns.follows_all())):
        return follow(f)(*args, **kwargs)
    before = journal.count()
    with turns.apart(follows_all=False) as recorded:  # the rule stands for its collectives too
        result, has_written = called_on_copies(follow(f), given, kwargs)
    communicates = journal.count() > before and RECORDING.get()
    if recorded:
        raise GradientError(
            f"{name_of(f)}() has a {kind} and communicates, so it must be given the Tensors "
            "that it reads as arguments"
        )
    if not (has_tensors or communicates):
        return result
    if has_written:
        raise GradientError(
            f"{name_of(f)}() has a {kind}, so it must not write to an argument; "
            "have it work on a copy"
        )
    out = LIFTING.outline(result)
    rule = _Rule(follow, f, bprop, LIFTING.outline(args), kwargs, out)
    node = RuleNode(f"{kind} of {name_of(f)}", rule.edges, rule.pull_back, rule.results)
    node.pushforward = no_forward_mode if kind == "custom_vjp" else None
    (turns.enlist if communicates else turns.keep_in_order)(node)
    results = out.leaves()
    for number, leaf in enumerate(results):
        if is_inexact(leaf):
            slot = Slot(node, number) if rule.edges or communicates else None
            results[number] = Tensor._of(copy.copy(data_of(leaf)), slot)
    if has_second_order(rule.edges):
        rule.link_results(node, results)
    return out.with_leaves(results)


def called_on_copies(f: Function, given: Outline, kwargs: Keywords) -> tuple[object, bool]:
    """Call `f` on plain copies of its arguments; return its result, and whether it changed them."""
    copies = {end: plain_copy(end.thing) for end in _ends_to_copy(given)}
    array_likes.refuse_hidden(given.thing, f"the rule of {name_of(f)}()")
    result = f(*given.replacing(copies), **kwargs)
    if any(
        array_likes.is_array_like(x) and holds_floats(x) for x in TREES.outline(result).leaves()
    ):
        raise refusal(
            f"{name_of(f)}() has a rule, so it must give plain arrays; {array_likes.ADVICE}"
        )
    return result, any(_was_changed(part, copies) for part in copies)


def _ends_to_copy(outline: Outline) -> list[Outline]:
    """Return the arrays and Tensors in an argument, except those in a dataclass without Tensors.

    Such an object is passed as it is, so that the function may store things there for its rule.
    """
    if outline.parts is None:
        return [outline] if is_tensor(outline.thing) or is_array(outline.thing) else []
    if is_record(outline.kind) and not any(map(is_tensor, outline.leaves())):
        return []
    return [end for part in outline.parts.values() for end in _ends_to_copy(part)]


def _was_changed(part: Outline, copies: dict[Outline, Any]) -> bool:
    if part.parts is not None:
        return not part.holds(TREES.parts(copies[part]), copies)
    before = data_of(part.thing)
    return is_array(before) and before.tobytes() != copies[part].tobytes()


def _snapshot(leaf: object) -> object:
    """Copy an array or a Tensor so that later writes miss it. A Tensor keeps its gradient."""
    if type(leaf) is Tensor:
        return Tensor._of(copy.copy(leaf._data), leaf._slot)
    return plain_copy(leaf)


def no_forward_mode(*_: object) -> NoReturn:
    raise GradientError(NO_FORWARD_MODE)


class _Rule:
    def __init__(
        self,
        follow: Follow,
        f: Function,
        bprop: Function,
        args: Outline,
        kwargs: Keywords,
        out: Outline,
    ) -> None:
        self._follow, self._name, self._bprop, self._kwargs = follow, name_of(f), bprop, kwargs
        given, results = args.leaves(), out.leaves()
        self._args = TREES.outline(args.with_leaves(map(_snapshot, given)))
        self.results: list[Any] = [_snapshot(data_of(leaf)) for leaf in results]
        self._out = TREES.outline(out.with_leaves(self.results))
        self._active = [n for n, leaf in enumerate(given) if needs_gradient(leaf)]
        # The function may also have read Tensors by itself. Their gradients are the usual ones.
        self._passed = [n for n, leaf in enumerate(results) if needs_gradient(leaf)]
        sources = [*(given[n] for n in self._active), *(results[n] for n in self._passed)]
        self.edges = tuple(tensor._slot for tensor in sources)
        self._node: Callable[[], FunctionNode | None] = lambda: None
        self._slots = weakref.WeakValueDictionary[int, Slot]()

    def link_results(self, node: RuleNode, results: list[Any]) -> None:
        """Let second derivatives flow through the `out` that the user's `bprop` is given.

        The references to the node are weak, since the node refers to this rule.
        """
        self._node = weakref.ref(node)
        self._slots.update((n, x._slot) for n, x in enumerate(results) if needs_gradient(x))

    def _linked_results(self) -> list[object]:
        node, slot = self._node(), self._slots.setdefault
        return [
            Tensor._of(leaf, slot(n, Slot(node, n))) if node and is_inexact(leaf) else leaf
            for n, leaf in enumerate(self.results)
        ]

    def pull_back(self, cotangents: Cotangents, records: bool) -> Gradients:
        def cotangent(number: int, leaf: object) -> object:
            if not is_inexact(leaf):
                return None
            found = cotangents.get(number, np.zeros_like(data_of(leaf)))
            found = found if type(found) is Tensor else copy_beside(found, found)
            return found if is_array(data_of(leaf)) else found[()]

        primals, copied = self._args.leaves(), _snapshot if records else plain_copy
        given = self._args.with_leaves(map(copied, primals))
        out = self._out.with_leaves(map(copied, self._linked_results()))
        dout = self._out.with_leaves(cotangent(*pair) for pair in enumerate(self.results))
        gradients = self._leaves(self._follow(self._bprop)(*given, out, dout, **self._kwargs))
        if not records and any(IS_OF_INTEREST.get()(gradients[n]) for n in self._active):
            raise RuleHasHistory
        found = [self._checked(gradients[n], primals[n], records) for n in self._active]
        passed = [cotangents.get(number) for number in self._passed]
        found += [self._marked(each) if records and each is not None else each for each in passed]
        return [(edge, gradient) for edge, gradient in enumerate(found) if gradient is not None]

    def _marked(self, cotangent: Array) -> Array:
        """Make the gradient of a Tensor that `f` read by closure refuse a mixed derivative.

        `f` ran on plain arrays, so it is not known how this gradient varies with its arguments.
        """
        if not self._active:
            return cotangent
        problem = f"pijit cannot differentiate {MIXED_DERIVATIVE}; pass it as an argument"
        node = dead_end("unfollowed", problem, map(self._args.leaves().__getitem__, self._active))
        return cotangent + Tensor._of(np.zeros_like(data_of(cotangent)), Slot(node))

    def _leaves(self, gradients: Any) -> list[object]:
        problem = f"the custom_vjp rule {name_of(self._bprop)}() of {self._name}()"
        args = self._args.parts or {}
        is_sequence = isinstance(gradients, tuple | list)
        gave = len(gradients) if is_sequence else f"a {type(data_of(gradients)).__name__}"
        if gave != len(args):
            raise GradientError(
                f"{problem} must give a tuple of {len(args)} gradients, but gave {gave}; "
                "return one for each argument, as in `return (dx,)`, with None for zeros"
            )
        found: list[object] = []
        for number, arg in args.items():
            try:
                found += map(LIFTING.opened, arg.leaves_of(gradients[number]))
            except ValueError as error:
                raise GradientError(
                    f"{problem} does not fit argument {number}: {error}; "
                    "nest each gradient like its argument"
                ) from None
        return found

    def _checked(self, gradient: object, primal: Tensor, records: bool) -> Any:
        if gradient is None:
            return None
        what = f"a gradient from the custom_vjp rule {name_of(self._bprop)}() of {self._name}()"
        return as_cotangent(gradient, primal, what, records and needs_gradient(gradient))


def as_cotangent(given: object, of: Tensor, what: str, is_kept: bool) -> Any:
    """Copy the user's gradient for the Tensor `of` into its dtype; differentiably if `is_kept`."""
    plain = engine.as_gradient(unboxed(given), of._data, what)
    return eager.call(Tensor, np.array, (given, plain.dtype), {}) if is_kept else plain
