"""Spells a random draw: its C routine if that takes the parameters, or else a call to Python."""

from dataclasses import replace

from pijit.executor.backends.c.spelling import c_literal, c_size
from pijit.executor.backends.c.statements import Speller, indent
from pijit.executor.nests.draws import Draw
from pijit.executor.nests.ir import Buffer, Element, Role, Store, Strided
from pijit.ir.sizes import Shape, Symbol, product
from pijit.ir.types import INT


def spell_draw(c: Speller, draw: Draw) -> list[str]:
    """Return the C for a draw. Python has the last word on an empty one, which may still raise."""
    result, *flags = draw.results
    number, variable, slot = draw.stream
    source = f'"{variable}"' if variable else "0"
    lines = [
        f"pj_stream *stream = PJ_STREAM({number}, {source}, {slot});",
        f"_Bool is_native = stream && {c_size(product(result.shape))} > 0;",
    ]
    constants = [c_literal(each, INT) for each in draw.constants]
    if draw.is_by_element:
        parameters = [_element(c, each, result.shape) for each in draw.parameters]
        arguments = ", ".join(["stream", *parameters, *constants])
        test = f"is_native &= pj_takes_{draw.routine}({arguments});"
        lines += _loops(_varying(draw.parameters, result.shape), test)
        store = f"{_element(c, result, result.shape)} = pj_draw_{draw.routine}({arguments});"
        drawing = _loops(result.shape, store)
    else:
        parameters = [_whole(c, x) if x.shape else _element(c, x, ()) for x in draw.parameters]
        fill = _fill(c, draw, [*parameters, *constants])
        lines.append(f"is_native = is_native && {fill};")
        drawing = []
    drawing += ["stream->draws++;", *(f"{_element(c, flag, ())} = 1;" for flag in flags)]
    lines += ["if (!PJ_RARELY(!is_native)) {", *indent(drawing), "} else {"]
    return ["{", *indent([*lines, *indent(_in_python(c, draw)), "}"]), "}"]


def _fill(c: Speller, draw: Draw, arguments: list[str]) -> str:
    """Spell the call of a routine that makes its whole result at once."""
    result = draw.results[0]
    start = f"pj_fill_{draw.routine}({', '.join(['rt', 'stream', *arguments])}"
    if result.first.buffer.dtype.itemsize == 8:
        return f"{start}, {_whole(c, result)})"
    count = c_size(product(result.shape))
    return f"PJ_NARROWED({start}, wide, {count}), wide, &{c.element(result.first, [])}, {count})"


def _axis(number: int) -> Symbol:
    return Symbol(f"axis{number}")


def _element(c: Speller, array: Strided, shape: Shape) -> str:
    """Spell the element of an array that is broadcast to `shape`, at the variables of `_loops`."""
    steps = enumerate(array.strides, len(shape) - len(array.shape))
    offset = sum(_axis(axis).size * stride for axis, stride in steps if shape[axis] != 1)
    return c.element(replace(array.first, offset=array.first.offset + offset), [])


def _whole(c: Speller, array: Strided) -> str:
    return f"(void *)&{c.element(array.first, [])}, {c_size(product(array.shape))}"


def _varying(parameters: list[Strided], shape: Shape) -> Shape:
    """Return the shape with 1 for each axis along which no parameter changes."""
    strides = [(0,) * (len(shape) - len(each.shape)) + each.strides for each in parameters]
    return tuple(
        dim if any(each[axis] != 0 for each in strides) else 1 for axis, dim in enumerate(shape)
    )


def _loops(shape: Shape, statement: str) -> list[str]:
    lines = [statement]
    for axis, dim in reversed(list(enumerate(shape))):
        if dim != 1:
            i = _axis(axis).name
            lines = [f"for (int64_t {i} = 0; {i} < {c_size(dim)}; {i}++)", *indent(lines)]
    return lines


def _in_python(c: Speller, draw: Draw) -> list[str]:
    """Return the call to Python. It gets copies of scalars, so that those can stay in registers."""
    lines: list[str] = []
    afterwards: list[str] = []

    def passed(array: Strided, is_result: bool) -> Strided:
        if array.shape:
            return array
        copy = Element(Buffer(array.first.dtype, 1, Role.REGISTER))
        lines.append(c.declaration(copy.buffer))
        if is_result:
            afterwards.extend(c.statement(Store(array.first, copy)))
        else:
            lines.extend(c.statement(Store(copy, array.first)))
        return array._replace(first=copy)

    operands = [passed(array, False) for array in draw.operands]
    results = [passed(array, True) for array in draw.results]
    call = replace(draw, operands=operands, results=results, routine=None)
    return [*lines, *c.statement(call), *afterwards]
