"""`check_grads` compares derivatives with finite differences, along random directions."""

import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from pijit._runtime.session import follow
from pijit._support.devices import copy_beside, is_array, to_host
from pijit._support.errors import GradientError, Unsupported
from pijit._support.nested import TREES, Outline
from pijit._transforms.forward import jvp
from pijit._transforms.reverse import vjp
from pijit._transforms.sweeps import Function
from pijit.autograd.custom_rules import is_inexact
from pijit.autograd.modes import no_grad
from pijit.autograd.shadows import LIFTING
from pijit.autograd.storage import data_of, plain_copy
from pijit.autograd.tensor import is_tensor
from pijit.bprop.linear import NO_FORWARD_MODE
from pijit.ir.types import Array
from pijit.ops.numpy.registry import name_of
from pijit.tracer.models.registry import handles

SHARE = 0.01  # of the largest element's move, that a small one gets


def check_grads(f: Function, *args: object, order: int = 1) -> None:
    """Raise `AssertionError` unless both modes match finite differences in the float arguments.

    With `order=2` each mode's derivative is checked in turn, and so on. Forward mode is left out
    where a `custom_vjp` is in the way.
    """
    if type(order) is not int or order < 1:
        raise ValueError(f"order must be a positive integer, not {order!r}")
    plain = TREES.outline(LIFTING.outline(args).mapped(is_tensor, plain_copy))
    checker = _Checker(name_of(f), plain)
    contextvars.Context().run(no_grad()(checker.check), f, order, ())  # apart from any transform


@handles(check_grads)
def _left_to_cpython(*_: object, **__: object) -> NoReturn:
    raise Unsupported("opaque-call", "check_grads() is called")


class _Checker:
    """This checks functions at one point. Each call gets copies, as it may write to them."""

    def __init__(self, name: str, args: Outline) -> None:
        self._name, self._args, self._random = name, args, np.random.default_rng(0)
        self._floats = [end for end in args.ends() if is_inexact(end.thing)]

    def _at(self, moves: dict[Outline, Array]) -> Any:
        def leaf(end: Outline) -> object:
            return _like(end.thing, _host(end.thing) + moves[end]) if end in moves else end.thing

        return self._args.with_leaves(plain_copy(leaf(end)) for end in self._args.ends())

    def _tangents(self, directions: dict[Outline, Array]) -> Any:
        return self._args.with_leaves(
            _like(x.thing, directions.get(x, np.zeros(np.shape(x.thing))))
            if x in self._floats
            else None
            for x in self._args.ends()
        )

    def _drawn(self, like: Array) -> Array:
        """Return a random array of this form. A single real number is 1, to show a plain slope."""
        shape, is_complex = np.shape(like), np.result_type(like).kind == "c"
        sizes = self._random.uniform(0.5, 1, shape) if np.size(like) > 1 else np.ones(shape)
        turns = self._random.uniform(-np.pi, np.pi, shape) * (is_complex or np.size(like) > 1)
        return np.asarray(sizes * (np.exp(1j * turns) if is_complex else np.sign(np.cos(turns))))

    def _direction(self, end: Outline, least_share: float) -> tuple[Array, float]:
        """Return a direction in which small elements move little, and the argument's size."""
        sizes = np.abs(_host(end.thing))
        sizes = np.where(np.isfinite(sizes), sizes, 0)
        scale = float(sizes.max(initial=0))
        shares = np.where(sizes > 0, np.maximum(sizes / scale, least_share), SHARE) if scale else 1
        return self._drawn(_host(end.thing)) * shares, scale or 1.0

    def check(self, f: Function, order: int, modes: tuple[str, ...]) -> None:
        """Check `f`, which is the user's function differentiated in these `modes`."""
        value, pullback = vjp(f, *self._at({}))
        result = TREES.outline(value)
        ends = [end for end in result.ends() if is_inexact(end.thing)]
        weights = {end: self._drawn(_host(end.thing)) for end in ends}
        cotangent = result.with_leaves(
            _like(x.thing, weights[x]) if x in weights else None for x in result.ends()
        )
        pulled = self._args.leaves_of(pullback(cotangent))
        gradients = dict(zip(self._args.ends(), pulled, strict=True))
        eps = max(float(np.finfo(np.result_type(x.thing)).eps) for x in (*self._floats, *ends))
        directions, has_forward_mode = dict[Outline, Array](), True
        for end in self._floats:
            for least_share in (SHARE, 0):  # the first may move a tiny element out of a domain
                directions[end], scale = self._direction(end, least_share)
                with np.errstate(all="ignore"):
                    slopes = [*self._differences(f, end, directions[end], scale, eps)]
                if all(np.isfinite(slack).all() for _, slack in slopes):
                    break
            tangents = _pushed(f, self._at({}), self._tangents({end: directions[end]}))
            has_forward_mode &= tangents is not None
            for out, found, (slope, slack) in zip(ends, tangents or (), slopes, strict=False):
                self._compare((*modes, "forward"), result.path_to(out), end, found, slope, slack)
            pairs = [*zip(weights.values(), slopes, strict=True)]
            expected = sum(np.vdot(w, slope).real for w, (slope, _) in pairs)
            slack = np.sqrt(sum(np.sum(np.abs(w * slack) ** 2) for w, (_, slack) in pairs))
            total = np.vdot(_host(gradients[end]), directions[end]).real
            self._compare((*modes, "reverse"), "", end, total, expected, slack)
        if order > 1:
            along = self._tangents(directions)
            self.check(lambda *x: vjp(f, *x)[1](cotangent), order - 1, (*modes, "reverse"))
            if has_forward_mode:
                self.check(lambda *x: follow(jvp)(f, x, along)[1], order - 1, (*modes, "forward"))

    def _differences(
        self, f: Function, end: Outline, direction: Array, scale: float, eps: float
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each result's slope along a direction, and how far a derivative may be from it."""
        step = eps ** (1 / 3) * scale
        values = [_floats(f(*self._at({end: k * step * direction}))) for k in (-2, -1, 1, 2)]
        for first, before, after, last in zip(*values, strict=True):
            slope, rougher = (after - before) / (2 * step), (last - first) / (4 * step)
            size, rounding = (np.abs(each).max(initial=0) for each in (slope, after))
            yield slope, np.abs(slope - rougher) + eps**0.25 * size + 8 * eps * rounding / step

    def _compare(
        self,
        modes: Sequence[str],
        path: object,
        end: Outline,
        found: Any,
        expected: Any,
        slack: Any,
    ) -> None:
        is_wrong = ~(np.abs(found - expected) <= slack)
        if is_wrong.any():
            index = tuple(map(int, np.argwhere(is_wrong)[0]))
            of = "a derivative" if modes[1:] else f"result{path}{[*index] or ''}"
            raise AssertionError(
                f"{' over '.join(reversed(modes))} mode is wrong for {self._name}() in "
                f"args{self._args.path_to(end)}: the slope of {of} is "
                f"{np.asarray(found)[index]:.8g}, but finite differences give "
                f"{np.asarray(expected)[index]:.8g}"
            )


def _pushed(f: Function, args: Sequence[object], tangents: Sequence[object]) -> list[Array] | None:
    try:
        return _floats(jvp(f, args, tangents)[1])
    except GradientError as error:
        if NO_FORWARD_MODE not in error.args:
            raise
    return None


def _floats(tree: object) -> list[Array]:
    return [_host(leaf) for leaf in TREES.outline(tree).leaves() if is_inexact(leaf)]


def _host(leaf: object) -> Array:
    return np.array(to_host(data_of(leaf)))


def _like(leaf: Any, values: Array) -> object:
    """Return the values as an array or a number of the same class and dtype as the leaf."""
    leaf = data_of(leaf)
    return copy_beside(leaf, values, leaf.dtype) if is_array(leaf) else type(leaf)(values)
