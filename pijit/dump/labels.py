"""These functions find words for variants, functions and operands that would look alike."""

import linecache
import re
from collections.abc import Sequence
from types import CodeType
from typing import Any

from pijit._runtime.variants import Variant
from pijit.dump import records
from pijit.ir.graph import Value
from pijit.ir.types import Kind
from pijit.tracer.bytecode.listing import StackItem, Unit, listing_of

MOST_FACTS = 3  # in one label
LONGEST_EXPRESSION = 40  # characters

_OPERAND = re.compile(r"\boperand (\d+)")


def conditions(variant: Variant) -> list[str]:
    """Return all that must hold for a variant: the graph's own tests, and then the guards."""
    graph = variant.runner.graph
    return [
        *dict.fromkeys(f"{value.name} is {_type_of(value)}" for value in graph.inputs),
        *(assumption.render() for assumption in graph.assumptions),
        *variant.guards.descriptions.values(),
    ]


def _type_of(value: Value) -> str:
    if value.type.kind is Kind.PYTHON:
        return str(value.type)
    shape = f"[{', '.join(map(str, value.shape))}]" * (value.type.kind is not Kind.SCALAR)
    return f"{value.dtype}{shape}"


def told_apart(names: Sequence[str], facts: Sequence[Sequence[str]]) -> list[str]:
    """Return the names, each with the first of its facts that tell it from others of that name."""
    labels = []
    for number, (name, own) in enumerate(zip(names, facts, strict=True)):
        rivals = [set(facts[n]) for n, other in enumerate(names) if other == name and n != number]
        chosen: list[str] = []
        for fact in own:
            if len(chosen) < MOST_FACTS and not all(fact in each for each in rivals):
                chosen.append(fact)
                rivals = [each for each in rivals if fact in each]
        labels.append(", ".join(filter(None, [name, *chosen])))
    return [
        f"{label} #{labels[:number].count(label) + 1}".lstrip()
        if labels.count(label) > 1
        else label
        for number, label in enumerate(labels)
    ]


def reworded(variant: Variant, record: records.Variant) -> records.Variant:
    """Return the record with the user's words for what lay on the stack at the variant's start."""
    words = _stack_words(*variant.stop) if variant.stop else {}

    def changed(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: changed(each) for key, each in item.items()}
        if isinstance(item, str):
            return _OPERAND.sub(lambda found: words.get(int(found[1]), found[0]), item)
        return list(map(changed, item)) if isinstance(item, list) else item

    result: records.Variant = changed(record) if words else record
    return result


def _stack_words(code: CodeType, point: int) -> dict[int, str]:
    *earlier, stop = (x for x in listing_of(code).units[: point + 1] if x.stack is not None)
    depths = [depth for depth, item in enumerate(stop.stack or ()) if item is not StackItem.NULL]
    words = [_source_of(code, _maker([*earlier, stop], depth)) for depth in depths]
    if words and stop.name == "STORE_FAST":
        words[-1] = stop.argument
    return dict(enumerate(words))


def _maker(units: list[Unit], depth: int) -> Unit:
    """Return the unit that gave the item at this depth of the last unit's stack."""
    sizes = [len(unit.stack or ()) for unit in units]
    first = max(number for number, size in enumerate(sizes) if size <= depth)
    on_top = [number for number in range(first + 1, len(units)) if sizes[number] == depth + 1]
    loops = [number for number in on_top if units[number].name == "GET_ITER"]
    return units[(loops or on_top[-1:] or [first + 1])[0] - 1]


def _source_of(code: CodeType, unit: Unit) -> str:
    at = next((each.location for each in reversed(unit.instrs) if each.location), None)
    line = at.lineno if at and at.lineno else code.co_firstlineno
    text = linecache.getline(code.co_filename, line).encode()
    text = text[at.col_offset : at.end_col_offset] if at and at.end_lineno == line else b""
    is_usable = 0 < len(text) <= LONGEST_EXPRESSION
    return text.decode(errors="replace").strip() if is_usable else f"(value of line {line})"
