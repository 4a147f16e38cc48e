"""A carrier takes one number or array out of a region, even if its length varies."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import product
from pijit.ir.types import INT, Type
from pijit.ops.numpy.operands import with_kind
from pijit.ops.primitives import buffers
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import reshaped
from pijit.ops.primitives.runtime import as_size, size_value
from pijit.tracer.state.strides import Layout
from pijit.tracer.state.values import Array


@dataclass(eq=False)
class Carrier:
    """A carrier takes a number or an array of one dtype and rank into or out of a region.

    That may be an outer array. If a length varies, the elements travel through a growing buffer,
    and the lengths as numbers.
    """

    type: Type
    aliases: list[Array] = field(default_factory=list)
    bases: list[Array] = field(default_factory=list)  # outer arrays that it may be a view of
    is_shared: bool = False  # with another variable
    may_be_outer: bool = False
    varying: list[int] = field(default_factory=list)  # axes
    elements: Value | None = None
    layouts: list[Layout] = field(default_factory=list)  # if several, a tag says which it has
    is_layout_unknown: bool = False

    @property
    def has_layout_tag(self) -> bool:
        return len(self.layouts) > 1 and not self.is_layout_unknown

    def send(self, value: Value, is_chosen: Value | None) -> list[Value]:
        """Return the region's outputs that carry `value` out, storing it only if `is_chosen`."""
        if self.elements is None:
            return [value]
        size = value.type.size
        flat = reshaped(value, (size,))
        buffers.make_room(self.elements, size)  # its lengths may be passed on in any case
        if is_chosen is not None:
            size = as_size(el.where(is_chosen, size_value(size), 0), minimum=0)
            flat = buffers.some_rows(flat, 0, size)
        buffers.store(buffers.write, buffers.some_rows(self.elements, 0, size), flat)
        return [size_value(value.shape[axis]) for axis in self.varying]

    def receive(self, values: Iterator[Value]) -> Value:
        if self.elements is None:
            return with_kind(next(values), self.type.kind)
        lengths = {axis: as_size(next(values), minimum=0) for axis in self.varying}
        shape = tuple(lengths.get(axis, dim) for axis, dim in enumerate(self.type.shape))
        return reshaped(buffers.read(buffers.some_rows(self.elements, 0, product(shape))), shape)

    def extent(self) -> tuple[int, ...]:
        counts = len(self.aliases), len(self.bases), len(self.varying), len(self.layouts)
        return *counts, self.is_shared, self.may_be_outer, self.is_layout_unknown


def include(arrays: list[Array], array: Array) -> None:
    if not any(each is array for each in arrays):
        arrays.append(array)


def alias_tag(option: Carrier, array: Array) -> Value:
    """Emit which of the option's outer arrays `array` is, counted from 1, or 0 for none."""
    for number, alias in enumerate(option.aliases, 1):
        if alias is array:
            return current().literal(number, INT)
    tag = current().literal(0, INT)
    for number, alias in enumerate(array.aliases, 1):
        assert array.alias_tag is not None
        tag = el.where(el.equal(array.alias_tag, number), alias_tag(option, alias), tag)
    return tag
