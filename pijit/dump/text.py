"""`as_text` spells a dump as text, with colours if asked."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from pijit._runtime.explanation import Item
from pijit._runtime.reports import Report, of_calls
from pijit.dump import records
from pijit.executor.backends.c.statements import comment
from pijit.ir.graph import Position
from pijit.ir.text_form import COMMENT_COLUMN, GraphRecord, graph_lines

BOLD, FAINT, RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = 1, 2, 31, 32, 33, 34, 35, 36
SMALLEST_SHARE = 0.01  # of the time, that gets a row
MOST_PLACES = 4  # in a comment

_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_OP = re.compile(r"(.*: \S.* = |\s*)(\w+)(\(.*)")
_KEYWORD = re.compile(
    r"\b(def|lambda|return|for|in|while|if|elif|else|break|continue|with|try|except|raise|goto)\b"
)


def printable(text: str) -> str:
    """Escape control characters, so that no name or comment in a dump can steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_text(document: records.Document, colour: bool) -> str:
    writer, sections = _Writer(colour), list[list[str]]()
    for each in document["subjects"]:
        sections += writer.function(each) if each["kind"] == "function" else [writer.history(each)]
    return "\n".join("\n".join(section) + "\n" for section in sections)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def _items(breaks: Iterable[records.Break]) -> list[Item]:
    """Return the reports with their sequels folded under them."""
    items: list[Item] = []
    for each in breaks:
        position = Position(*each["place"]) if each["place"] else None
        advice = each["why"], each["cost"], each["fix"]
        report = Report(each["title"], each["id"], position, *advice, each["columns"])
        if each["is_sequel"]:
            items[-1].folded.append(report)
        else:
            items.append(Item(report, each["count"]))
    return items


class _Writer:
    """A `_Writer` writes a dump as text. Each string passes through `paint`, which escapes it."""

    def __init__(self, colour: bool) -> None:
        self._colour = colour

    def paint(self, text: str, code: int | None = None) -> str:
        text = printable(text)
        return f"\x1b[{code}m{text}\x1b[0m" if self._colour and code and text else text

    def section(self, title: str, lines: Iterable[str], code: int = CYAN) -> list[str]:
        return [self.paint(f"{title}:", code), *indented(lines)]

    def history(self, history: records.History) -> list[str]:
        graph = history["graph"]
        if graph is None:
            need = " that needs a gradient" * history["requires_grad"]
            return [self.paint(history["name"] + f", a leaf{need}" * history["is_leaf"], BOLD)]
        lines = []
        for node in sorted(graph["nodes"], key=lambda node: node["id"]):
            count, state = node["attributes"]["dependencies"], node["attributes"]["state"]
            note = self.paint(f"[dependencies: {count}{', freed' * (state == 'freed')}]", FAINT)
            call = f"{self.paint(node['op'], BLUE)}({', '.join(node['inputs'])})"
            lines.append(f"#{node['id']} {call}  {note}")
        lines += [f"{leaf['name']} {leaf['type']}".rstrip() for leaf in graph["inputs"]]
        return [self.paint(f"{history['name']}, made by", BOLD), *indented(lines)]

    def function(self, function: records.Function) -> Iterator[list[str]]:
        counts = of_calls(function["calls"], function["native_calls"])
        yield [self.paint(f"{function['label']}: {counts}", BOLD)]
        if function["times"]:
            yield self.section("time", self._times(function["times"]))
        yield from map(self._item, _items(function["breaks"]))
        yield from map(self._excerpt, function["source"])
        yield from map(self._bytecode, function["bytecode"])
        for number, variant in enumerate(function["variants"], 1):
            if body := indented(self._variant(variant)):
                yield [self.paint(f"variant {number}, {variant['label']}", BOLD), *body]

    def _times(self, times: list[records.Time]) -> Iterator[str]:
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        for each in times:
            place = str(Position(*each["places"][0])) if each["places"] else ""
            seconds[each["activity"], place] += each["seconds"]
        whole = sum(seconds.values())
        for (activity, place), part in sorted(seconds.items(), key=lambda pair: -pair[1]):
            if part >= SMALLEST_SHARE * whole:
                row = f"{part / whole:4.0%} {part * 1e3:10,.2f} ms  {activity:9}  {place}"
                yield self.paint(row.rstrip())

    def _item(self, item: Item) -> list[str]:
        heading, *lines = str(item).split("\n")
        painted = (self.paint(line, GREEN if line.startswith("  fix:") else None) for line in lines)
        return [self.paint(heading, YELLOW), *painted]

    def _excerpt(self, excerpt: records.Excerpt) -> list[str]:
        lines = (
            f"{self.paint(f'{number:4}', FAINT)}  {self._keywords(line)}".rstrip()
            for number, line in enumerate(excerpt["lines"], excerpt["first_line"])
        )
        file = PurePath(excerpt["file"]).name
        return self.section(f"source of {excerpt['function']}, {file}", lines)

    def _keywords(self, line: str) -> str:
        parts = enumerate(_KEYWORD.split(line))
        return "".join(self.paint(part, BLUE if number % 2 else None) for number, part in parts)

    def _bytecode(self, bytecode: records.Bytecode) -> list[str]:
        lines, latest = [], None
        for each in bytecode["instructions"]:
            line = each["line"] if each["line"] and each["line"] != latest else ""
            latest = each["line"]
            step = self.paint(f"{each['name']:24} {each['argument']}".rstrip())
            lines.append(f"{self.paint(f'{line:>4}', FAINT)} {each['offset']:5}  {step}")
        return self.section(f"bytecode of {bytecode['function']}", lines)

    def _variant(self, variant: records.Variant) -> Iterator[str]:
        if variant["guards"]:
            yield from self.section("guards", map(self.paint, variant["guards"]))
        for program in variant["programs"]:
            if program["graph"]:
                state = "native" if program["is_native"] else "on NumPy"
                lines = self._graph(program["graph"])
                yield from self.section(f"{program['title']} ({state})", lines)
            for kernel in program["kernels"]:
                layouts = f" for layouts {', '.join(kernel['layouts'])}"
                title = program["title"] + layouts * (len(program["kernels"]) > 1)
                yield from self._kernel(title, kernel)

    def _graph(self, graph: GraphRecord) -> Iterator[str]:
        for code, note, node in graph_lines(graph):
            found = _OP.fullmatch(code)
            before, op, rest = found.groups() if found else (code, "", "")
            op = self.paint(op, MAGENTA if node and node["is_backward"] else BLUE)
            yield self.paint(before) + op + self.paint(rest) + self.paint(note, FAINT)

    def _kernel(self, title: str, kernel: records.Kernel) -> Iterator[str]:
        for each in kernel["passes"]:
            heading, code = f"{title}, after {each['name']}", each["code"]
            if code and each["changes"] and code["language"] != "graph":
                yield from self.section(heading, self._changes(code, each["changes"]))
            elif code is None or code == kernel["c"]:
                note = f"the {code['language'].upper()} below" if code else "no change"
                yield f"{self.paint(f'{heading}:', CYAN)} {note}"
            else:
                yield from self.section(heading, self._code(code))
        if code := kernel["c"]:
            yield from self.section(f"{code['language'].upper()} of {title}", self._code(code))

    def _changes(self, code: records.Code, changes: list[records.Change]) -> Iterator[str]:
        for each in changes:
            yield self.paint(f"at line {each['start'] + 1}", FAINT)
            yield from (self.paint(f"- {line}", RED) for line in each["removed"])
            yield from (
                self.paint(f"+ {x}", GREEN) for x in code["lines"][each["start"] : each["stop"]]
            )

    def _code(self, code: records.Code) -> Iterator[str]:
        """Yield the lines, with a comment wherever those of another origin begin."""
        starts = {each["start"]: each["places"][:MOST_PLACES] for each in code["origins"]}
        for number, line in enumerate(code["lines"]):
            places = [Position(*place) for place in starts.get(number, ())]
            note = places and (f"# {places[0]}" if code["language"] == "graph" else comment(places))
            gap = " " * max(COMMENT_COLUMN - len(line), 0)
            yield self._keywords(line) + (self.paint(f"{gap}  {note}", FAINT) if note else "")
