"""A size is a symbolic integer: a polynomial over symbols, kept in a normal form.

They describe array extents in graphs and addresses in loop nests. Arithmetic that loses its symbols
gives a plain `int`, so static shapes cost nothing. `==` compares the forms; whether two different
forms are equal at run time is a `Condition`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias


class Symbol(NamedTuple):
    name: str
    minimum: int | None = 0

    @property
    def size(self) -> Size:
        return Size({(self,): 1})


class Opaque(NamedTuple):
    """This is a `min`, `max` or `floordiv` of sizes, which polynomials treat as a symbol."""

    function: str
    left: Dim
    right: Dim


Atom: TypeAlias = Symbol | Opaque
Monomial: TypeAlias = tuple[Atom, ...]


class Size:
    __slots__ = ("_hash", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._symbols: frozenset[Symbol] | None = None

    @property
    def symbols(self) -> frozenset[Symbol]:
        if self._symbols is None:
            self._symbols = frozenset(symbols_in(tuple(self.terms)))
        return self._symbols

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of the symbolic size {self} is unknown")

    def __repr__(self) -> str:
        return render(self)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        if not isinstance(other, Size) and other == 0:
            return self
        return _normal([*self.terms.items(), *terms_of(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            return Size({monomial: factor * other for monomial, factor in self.terms.items()})
        if not isinstance(other, Size):
            return NotImplemented
        return _normal(
            (tuple(sorted(left + right, key=repr)) if left and right else left + right, a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def terms_of(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Size) else {(): dim}


def _normal(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return Size(total) if any(total) else total.get((), 0)


def _opaque(function: str, left: Dim, right: Dim) -> Size:
    return Size({(Opaque(function, left, right),): 1})


def _floordiv(top: Dim, bottom: Dim) -> Dim:
    exact = exact_quotient(top, bottom)
    return _opaque("floordiv", top, bottom) if exact is None else exact


def exact_quotient(top: Dim, bottom: Dim) -> Dim | None:
    """Return `top / bottom` if it can be seen to leave no remainder, and otherwise None."""
    if bottom == 0:
        return None
    leading, divisor = max(terms_of(bottom).items(), key=_rank)
    quotient: Dim = 0
    while top != 0:
        monomial, factor = max(terms_of(top).items(), key=_rank)
        rest = list(monomial)
        if factor % divisor or any(leading.count(atom) > rest.count(atom) for atom in leading):
            return None
        for atom in leading:
            rest.remove(atom)
        step = _normal([(tuple(rest), factor // divisor)])
        quotient, top = quotient + step, top - step * bottom
    return quotient


def _rank(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return len(term[0]), [repr(atom) for atom in term[0]]


def smaller(left: Dim, right: Dim) -> Dim:
    if is_nonnegative(right - left):
        return left
    return right if is_nonnegative(left - right) else _opaque("min", left, right)


def larger(left: Dim, right: Dim) -> Dim:
    if is_nonnegative(left - right):
        return left
    return right if is_nonnegative(right - left) else _opaque("max", left, right)


def without_floor(dim: Dim) -> Dim:
    """Return `x` for `max(x, 0)`, and any other size as it is."""
    match as_atom(dim):
        case Opaque("max", inner, 0):
            return inner
    return dim


OPAQUE_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": lambda top, bottom: 0 if bottom == 0 else top // bottom,  # as running graphs do
    "min": smaller,
    "max": larger,
}


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def ceil_divide(top: Dim, bottom: Dim) -> Dim:
    return (top + bottom - 1) // bottom


def _rebuild(dim: Dim, replace: Callable[[Atom], Dim]) -> Dim:
    terms = terms_of(dim).items()
    return sum(factor * product(map(replace, monomial)) for monomial, factor in terms)


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    if not isinstance(dim, Size) or not any(symbol in values for symbol in dim.symbols):
        return dim

    def replace(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return values.get(atom, atom.size)
        left, right = substitute(atom.left, values), substitute(atom.right, values)
        return OPAQUE_FUNCTIONS[atom.function](left, right)

    return _rebuild(dim, replace)


def symbols_in(thing: object) -> set[Symbol]:
    """Return the symbols in a size, or in the sizes within nested tuples."""
    if isinstance(thing, Symbol):
        return {thing}
    if isinstance(thing, Size):
        return set(thing.symbols)
    if isinstance(thing, tuple):
        return set().union(*[symbols_in(x) for x in thing if isinstance(x, tuple | Size)])
    return set()


def in_order_of_age(symbols: Iterable[Symbol]) -> list[Symbol]:
    """Sort symbols so that of those with one prefix, the first that was made comes first."""
    return sorted(symbols, key=lambda symbol: (len(symbol.name), symbol.name))


def as_atom(dim: Dim | None) -> Atom | None:
    if isinstance(dim, Size):
        match list(dim.terms.items()):
            case [((atom,), 1)]:
                return atom
    return None


def as_symbol(dim: Dim | None) -> Symbol | None:
    atom = as_atom(dim)
    return atom if isinstance(atom, Symbol) else None


def coefficient(dim: Dim, symbol: Symbol) -> Dim | None:
    """Return the slope of `dim` in `symbol`, or None if it is not linear in it."""
    slope = []
    for monomial, factor in terms_of(dim).items():
        rest = tuple(atom for atom in monomial if atom != symbol)
        hidden = any(isinstance(atom, Opaque) and symbol in symbols_in(atom) for atom in rest)
        if hidden or len(monomial) - len(rest) > 1:
            return None
        if len(rest) < len(monomial):
            slope.append((rest, factor))
    return _normal(slope)


@functools.lru_cache(maxsize=4096)
def lower_bound(dim: Dim) -> float:
    """Return a number that `dim` is never below, or minus infinity if none is known."""
    if not isinstance(dim, Size):
        return dim
    if capped := next(filter(_is_capped, _only_subtracted(dim)), None):
        assert isinstance(capped, Opaque)
        cap = capped.left if isinstance(capped.left, int) else capped.right
        below = cap - Symbol(repr(capped)).size
        return lower_bound(_rebuild(dim, lambda a: below if a == capped else Size({(a,): 1})))
    bounds = {atom: _atom_bound(atom) for monomial in dim.terms for atom in monomial}
    if -math.inf in bounds.values():
        return -math.inf
    # With each atom counted from its own bound, a polynomial with no negative factor only grows.
    shifted = terms_of(_rebuild(dim, lambda atom: Size({(atom,): 1}) + int(bounds[atom])))
    grows = all(factor > 0 for monomial, factor in shifted.items() if monomial)
    return shifted.get((), 0) if grows else -math.inf


def _only_subtracted(dim: Size) -> Iterator[Atom]:
    added = {atom for monomial, factor in dim.terms.items() if factor > 0 for atom in monomial}
    return (atom for monomial in dim.terms for atom in monomial if atom not in added)


def _is_capped(atom: Atom) -> bool:
    is_minimum = isinstance(atom, Opaque) and atom.function == "min"
    return is_minimum and any(isinstance(each, int) for each in atom)


def _atom_bound(atom: Atom) -> float:
    if isinstance(atom, Symbol):
        return -math.inf if atom.minimum is None else atom.minimum
    left, right = lower_bound(atom.left), lower_bound(atom.right)
    if atom.function != "floordiv":
        return min(left, right) if atom.function == "min" else max(left, right)
    if left < 0 or right < 0:
        return -math.inf
    return left // atom.right if isinstance(atom.right, int) and atom.right else 0


def upper_bound(dim: Dim, largest: Mapping[Symbol, int]) -> float:
    """Return a number that `dim` is never above, given some symbols' maxima. It may be infinite."""

    def of_atom(atom: Atom) -> float:
        if isinstance(atom, Symbol):
            return largest.get(atom, math.inf)
        left, right = upper_bound(atom.left, largest), upper_bound(atom.right, largest)
        if atom.function != "floordiv":
            return min(left, right) if atom.function == "min" else max(left, right)
        least = lower_bound(atom.right)
        return max(left, 0) / max(least, 1) if least >= 0 else math.inf

    total = 0.0
    for monomial, factor in terms_of(dim).items():
        if len(monomial) > 1 and min(map(_atom_bound, monomial)) < 0:
            return math.inf
        factors = list(map(of_atom if factor > 0 else _atom_bound, monomial))
        total += 0 if 0 in factors else factor * math.prod(factors)
    return total


def is_nonnegative(dim: Dim) -> bool:
    return lower_bound(dim) >= 0


def _in_python(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    return f"{atom.function}({render(atom.left)}, {render(atom.right)})"


def render(
    dim: Dim, magnitude: Callable[[int], str] = str, text: Callable[[Atom], str] = _in_python
) -> str:
    """Spell a size for Python, or for a language with other spellings of numbers and atoms."""
    parts = []
    for monomial, factor in sorted(terms_of(dim).items(), key=_rank, reverse=True):
        number = [magnitude(abs(factor))] if abs(factor) != 1 or not monomial else []
        parts += ["-" if factor < 0 else "+", "*".join([*number, *map(text, monomial)])]
    return parts[0].strip("+") + " ".join(parts[1:])


RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<": operator.lt,
}
_OPPOSITES = {"==": "!=", "!=": "==", ">=": "<", "<": ">="}


class Condition(NamedTuple):
    left: Dim
    relation: str
    right: Dim

    def negated(self) -> Condition:
        return Condition(self.left, _OPPOSITES[self.relation], self.right)

    def settle(self) -> bool | None:
        """Return the condition's truth if that is the same for all values of the symbols."""
        gap = self.left - self.right
        if isinstance(gap, int):
            return RELATIONS[self.relation](gap, 0)
        if is_nonnegative(-gap - 1):
            return self.relation in ("<", "!=")
        least = lower_bound(gap)
        if least > 0 or (least == 0 and self.relation in (">=", "<")):
            return self.relation in (">=", "!=")
        return None

    def render(self) -> str:
        return f"{render(self.left)} {self.relation} {render(self.right)}"
