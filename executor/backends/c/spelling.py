"""Spells types, sizes, numbers and operations in C."""

import math

import numpy as np

from pijit.ir.graph import Primitive
from pijit.ir.sizes import Atom, Condition, Dim, Symbol, render
from pijit.ir.types import BOOL, DType, Number
from pijit.ops.primitives import elementwise as el

_LARGEST = 2**63 - 1
_REDUCTIONS = {el.add: "+", el.multiply: "*", el.maximum: "max", el.minimum: "min"}
_BOOLEAN_FORMS = {el.add: "|", el.multiply: "&", el.maximum: "|", el.minimum: "&"}


def c_type(dtype: DType) -> str:
    """Return the C type of an element in memory."""
    if dtype.kind == "c":
        return f"{c_type(np.finfo(dtype).dtype)} _Complex"
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"


def c_variable_type(dtype: DType) -> str:
    """Return the C type of a local variable: `_Bool` for a bool, as bytes hinder vectorising."""
    return "_Bool" if dtype == BOOL else c_type(dtype)


def c_size(dim: Dim) -> str:
    """Spell a size in 64 bits. C has no larger constants, and compilers differ on such.

    A factor wraps around, as its product does. A constant alone, such as a bound or an estimate of
    work, becomes the nearest that fits, which compares with any real size in the same way.
    """
    if isinstance(dim, int):
        return str(max(-_LARGEST, min(dim, _LARGEST)))
    return render(dim, _c_factor, _c_atom)


def _c_factor(magnitude: int) -> str:
    return str(magnitude) if magnitude <= _LARGEST else f"(int64_t){magnitude % 2**64}ULL"


def _c_atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    return f"pj_{atom.function}({c_size(atom.left)}, {c_size(atom.right)})"


def c_condition(condition: Condition) -> str:
    return f"{c_size(condition.left)} {condition.relation} {c_size(condition.right)}"


def as_double(dim: Dim) -> str:
    """Spell a size in floating point, so that its sums and products do not wrap around."""
    return render(dim, lambda size: repr(float(size)), lambda atom: f"(double){_c_atom(atom)}")


def c_literal(value: Number, dtype: DType) -> str:
    if dtype.kind == "c":
        part = np.finfo(dtype).dtype
        real, imag = (f"({c_type(part)}){c_literal(x, part)}" for x in (value.real, value.imag))
        return f"__builtin_complex({real}, {imag})"
    if dtype.kind == "f":
        number = float(value.real)
        if not math.isfinite(number):
            return "PJ_NAN" if math.isnan(number) else f"({'-' * (number < 0)}PJ_INFINITY)"
        text = repr(number) + "f" * (dtype.itemsize == 4)
    elif int(value.real) == -(2**63):
        return "INT64_MIN"
    else:
        text = str(int(value.real)) + (
            ("ULL" if dtype.kind == "u" else "LL") if dtype.itemsize == 8 else ""
        )
        text += "U" * (dtype.kind == "u" and dtype.itemsize == 4)
    return f"({text})" if text.startswith("-") else text


def c_form(primitive: Primitive, dtype: DType) -> str:
    if dtype == BOOL and primitive in _BOOLEAN_FORMS:
        return f"{{0}} {_BOOLEAN_FORMS[primitive]} {{1}}"
    assert primitive.c is not None
    if isinstance(primitive.c, str):
        return primitive.c
    return next(form for kinds, form in primitive.c.items() if dtype.kind in kinds)


def c_reduction(combine: Primitive, dtype: DType) -> str:
    return (_BOOLEAN_FORMS if dtype == BOOL else _REDUCTIONS)[combine]
