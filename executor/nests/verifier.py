"""Checks that a kernel of loop nests is well formed."""

from pijit.executor.nests.ir import (
    LANES,
    LOOK_IS_DUE,
    UNDISTURBED,
    Bind,
    Buffer,
    Call,
    Choice,
    Control,
    Element,
    Invoke,
    Kernel,
    Loop,
    Move,
    Product,
    Repeat,
    Role,
    Statement,
    Store,
    addresses,
    expressions,
    parts,
    statements,
)
from pijit.ir.sizes import Symbol, symbols_in
from pijit.ir.types import DType
from pijit.ir.verifier import InvalidGraph


def verify_kernel(kernel: Kernel) -> None:
    """Raise unless symbols and private buffers are in scope, and stores fit their targets."""
    loops = (each for each in statements(kernel.body) if isinstance(each, Loop))
    private = {buffer for loop in loops for buffer in loop.private}
    given = {*kernel.graph.input_symbols(), *kernel.strides, LANES, *[UNDISTURBED] * kernel.pauses}
    _verify_body(kernel.body, given, private)


def _verify_body(body: list[Statement], symbols: set[Symbol], hidden: set[Buffer]) -> None:
    """Check a body, which must not use the `hidden` buffers that are private to other loops."""
    symbols = set(symbols)
    for statement in body:
        _verify_uses(statement, symbols, hidden)
        match statement:
            case Store(target, value):
                _verify_store(target, value.dtype)
            case Bind(symbol):
                symbols.add(symbol)
            case Loop():
                _verify_loop(statement, symbols)
                inner = hidden.difference(statement.private)
                _verify_body(statement.body, symbols | {statement.variable}, inner)
            case _ if isinstance(statement, Control):
                for each in statement.bodies:
                    _verify_body(each, symbols | _bound_by(statement), hidden)


def _bound_by(statement: Control) -> set[Symbol]:
    if isinstance(statement, Repeat):
        return {
            statement.index,
            *[UNDISTURBED] * statement.pauses,
            *[LOOK_IS_DUE] * statement.looks,
        }
    return set() if isinstance(statement, Choice) else {statement.index}


def _verify_uses(statement: Statement, symbols: set[Symbol], hidden: set[Buffer]) -> None:
    """Check what the statement itself mentions, without its bodies."""
    if isinstance(statement, Loop):
        used, sizes = [], [statement.start, statement.extent]
    else:
        used = list(
            parts(statement.value) if isinstance(statement, Control) else expressions([statement])
        )
        sizes = list(addresses(iter(used)))
    matrices = statement.matrices if isinstance(statement, Product) else ()
    arrays = statement.operands + statement.results if isinstance(statement, Call) else []
    sizes += statement.sizes if isinstance(statement, Invoke) else []
    if unbound := symbols_in((*sizes, *matrices, *arrays)) - symbols:
        names = ", ".join(sorted(symbol.name for symbol in unbound))
        raise InvalidGraph(f"a {type(statement).__name__} uses {names}, which nothing binds")
    if any(isinstance(part, Element) and part.buffer in hidden for part in used):
        raise InvalidGraph("a buffer is used outside the loop that it is private to")


def _verify_store(target: Element, dtype: DType) -> None:
    if target.buffer.role is Role.CONSTANT:
        raise InvalidGraph("a constant is stored into")
    if dtype != target.dtype:
        raise InvalidGraph(f"a {dtype} is stored into a buffer of {target.dtype}")


def _verify_loop(loop: Loop, symbols: set[Symbol]) -> None:
    if loop.variable in symbols:
        raise InvalidGraph(f"a loop over {loop.variable.name} lies within another")
    if any(isinstance(each, Move | Repeat | Call) for each in loop.body):
        raise InvalidGraph("a nest holds a statement that needs a function of its own")
