"""Every format of a dump is made from these records, and the JSON is exactly them."""

from typing import Literal, TypedDict

from pijit.ir.text_form import GraphRecord, Place

VERSION = 1

Tier = Literal["native", "numpy", "python"]
Activity = Tier | Literal["overhead", "compiling"]


class Excerpt(TypedDict):
    file: str
    function: str
    first_line: int
    lines: list[str]


class Instruction(TypedDict):
    line: int | None
    offset: int
    name: str
    argument: str


class Bytecode(TypedDict):
    file: str
    function: str
    instructions: list[Instruction]


class Break(TypedDict):
    title: str  # a graph break, a fallback or a recompile
    id: str
    place: Place | None
    columns: tuple[int, int] | None
    why: str
    cost: str
    fix: str
    count: int
    is_sequel: bool  # it only follows from the last one before it that is none


class Origin(TypedDict):
    """An origin says which of the user's lines gave rise to `lines[start:stop]` of some code."""

    start: int
    stop: int
    places: list[Place]
    callers: list[Place]  # the inlined calls that led to those


class Code(TypedDict):
    language: Literal["graph", "c", "cuda", "python"]
    lines: list[str]
    origins: list[Origin]
    loops: list[Origin]  # each loop of the user's, with its body


class Change(TypedDict):
    """A change says that a pass has put `lines[start:stop]` in the place of other lines."""

    start: int
    stop: int
    removed: list[str]


class Pass(TypedDict):
    name: str
    code: Code | None  # None if it changed nothing
    changes: list[Change] | None  # None if it is the first in its language


class Kernel(TypedDict):
    layouts: list[str]  # of the graph's inputs
    passes: list[Pass]
    c: Code | None  # or CUDA


class Program(TypedDict):
    title: str
    is_backward: bool  # else it is forward, which under `grad` also holds the backward nodes
    is_native: bool
    graph: GraphRecord | None
    kernels: list[Kernel]


class Variant(TypedDict):
    start: str
    label: str  # what tells it from the function's other variants
    guards: list[str]
    programs: list[Program]


class Line(TypedDict):
    place: Place
    tier: Tier
    ops: int  # with those of the functions that it calls
    gradient_ops: int


class Time(TypedDict):
    places: list[Place]  # a line and the calls that led there, or none
    activity: Activity
    is_backward: bool
    seconds: float


class Function(TypedDict):
    kind: Literal["function"]
    name: str
    label: str  # the name, and what tells it from others of that name
    calls: int
    native_calls: int
    source: list[Excerpt]
    bytecode: list[Bytecode]
    breaks: list[Break]  # the costliest first
    variants: list[Variant]
    lines: list[Line]
    times: list[Time]  # the longest first
    is_sampled: bool  # the times cover all calls, and not only those that were timed or profiled


class History(TypedDict):
    kind: Literal["tensor"]
    name: str
    is_leaf: bool
    requires_grad: bool
    graph: GraphRecord | None  # its nodes are the FunctionNodes, and its inputs the leaves


class Document(TypedDict):
    version: int
    stages: list[str]
    subjects: list[Function | History]
