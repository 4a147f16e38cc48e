"""This module compiles the script, and the modules beside it, with gates in their functions."""

import __future__

import ast
import atexit
import functools
import sys
import types
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from pijit._cli.auto.steering import Steering
from pijit._cli.auto.stretches import ASSIGNED
from pijit._cli.auto.waiting import waits_for_everyone
from pijit._runtime.budget import Budget
from pijit._support.libraries import library_of
from pijit.tracer.bytecode import cpython
from pijit.tracer.bytecode.encoder import assigned_names, can_be_split, has_loop
from pijit.tracer.bytecode.listing import UNGATED

KEPT_FOR_LATER = 0.1  # seconds of the budget that functions are not given gates with in advance
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")


class Rewriter:
    """A rewriter adds gates to a script's code, and to the modules imported from `folder`."""

    def __init__(self, folder: Path, budget: Budget) -> None:
        self._folder, self._budget, self.steering = folder, budget, Steering(budget)
        self._originals: dict[types.CodeType, types.CodeType] = {}
        self.obstacle: str | None = None

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        atexit.register(self.steering.credit_gains)  # before they are stored
        sys.addaudithook(self._on_audit_event)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Restore a function's original code when a library reads it, to pickle or compile it."""
        if event == "object.__getattr__" and arguments[1] == "__code__":
            reader = sys._getframe().f_back
            if reader and library_of(reader.f_code.co_filename) not in ("pijit", "inspect.py"):
                code = arguments[0].__code__
                if original := self._originals.get(UNGATED.get(code, code)):
                    arguments[0].__code__ = original

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            is_beside = Path(spec.origin).is_relative_to(self._folder)
            if is_beside and library_of(spec.origin) is None:
                spec.loader = _Loader(name, spec.origin, self)
        return spec

    def rewritten(self, code: types.CodeType, source: bytes | str) -> types.CodeType:
        """Return a module's code with gates. Python has compiled it, and has given its warnings."""
        with self._budget.spending(), warnings.catch_warnings(action="ignore"):
            if name := waits_for_everyone(source):
                self.obstacle = f"--auto leaves alone a script that uses {name}"
                self.steering.is_stopped = True
                return code
            outliner = _Outliner(code)
            if has_loop(code):
                tree = outliner.visit(ast.parse(source))
                code = _compiled(tree, code) if outliner.loops else code
        loops = {
            mark: self._gated(each, is_sure_to_run=True) for mark, each in outliner.loops.items()
        }
        code = self._gated(code)
        constants = (
            _TopLevelLoop(loops[x]) if type(x) is str and x in loops else x for x in code.co_consts
        )
        return code.replace(co_consts=tuple(constants))

    def _gated(self, original: types.CodeType, is_sure_to_run: bool = False) -> types.CodeType:
        """Return the code with gates in each function that could not be given them later.

        A loop may be in its only call when it proves hot, and a closure is made anew each time. The
        last functions come first, since they tend to drive the others.
        """
        constants = [
            self._gated(x) if type(x) is types.CodeType else x for x in reversed(original.co_consts)
        ]
        code = original.replace(co_consts=tuple(reversed(constants)))
        self._originals[code] = original
        if code.co_name in _COMPREHENSIONS or not (cpython.IS_SUPPORTED and can_be_split(code)):
            return code
        ASSIGNED.update(assigned_names(code) if code.co_name != "__init__" else ())
        is_urgent = has_loop(code) or "<locals>" in code.co_qualname
        if is_sure_to_run or (is_urgent and self._budget.left > KEPT_FOR_LATER):
            with self._budget.spending():
                return self.steering.watched(code)
        self.steering.watch_when_hot(code)
        return code


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, rewriter: Rewriter) -> None:
        super().__init__(name, path)
        self.exec_module = functools.partial(self._run, rewriter)  # type: ignore[method-assign]

    def _run(self, rewriter: Rewriter, module: types.ModuleType) -> None:
        code = self.get_code(module.__name__)
        assert code
        exec(rewriter.rewritten(code, self.get_data(self.path)), vars(module))


def _compiled(tree: ast.Module, like: types.CodeType) -> types.CodeType:
    flags = like.co_flags & __future__.annotations.compiler_flag
    tree = ast.fix_missing_locations(tree)
    code: types.CodeType = compile(tree, like.co_filename, "exec", flags, dont_inherit=True)
    return code


class _Outliner(ast.NodeTransformer):
    """This turns each top-level loop into a function, whose variables stay globals."""

    def __init__(self, module: types.CodeType) -> None:
        self._module = module
        self.loops: dict[str, types.CodeType] = {}  # by the constant that marks its place

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.For | ast.While):
            return self._outlined(node)
        is_scope = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        return node if is_scope or isinstance(node, ast.expr) else self.generic_visit(node)

    def _outlined(self, loop: ast.stmt) -> ast.stmt:
        try:
            code = self._function_of(loop, ())
            code = self._function_of(loop, code.co_varnames + code.co_cellvars)
        except SyntaxError:  # `import *`, or an annotated assignment
            return loop
        if not can_be_split(code):
            return loop
        mark = f"<pijit loop {len(self.loops)}>"
        self.loops[mark] = _requalified(code)
        call = ast.parse(f"with {mark!r}: {mark!r}.run()").body[0]
        for node in ast.walk(call):
            ast.copy_location(node, loop)
        return call

    def _function_of(self, loop: ast.stmt, names: tuple[str, ...]) -> types.CodeType:
        tree = ast.parse("def _(): pass")
        function: Any = ast.copy_location(tree.body[0], loop)
        function.name, function.body = "<module>", [ast.Global(list(names))] * bool(names) + [loop]
        constants = _compiled(tree, self._module).co_consts
        return next(each for each in constants if type(each) is types.CodeType)


def _requalified(code: types.CodeType) -> types.CodeType:
    constants = (_requalified(x) if type(x) is types.CodeType else x for x in code.co_consts)
    name = code.co_qualname.removeprefix("<module>.<locals>.")
    return code.replace(co_consts=tuple(constants), co_qualname=name)


class _TopLevelLoop:
    def __init__(self, code: types.CodeType) -> None:
        self._code = code

    def __enter__(self) -> None:
        self.run = types.FunctionType(self._code, sys._getframe(1).f_globals)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Let the loop's frame stand in for the module's in a traceback."""
        if error and traceback.tb_next:
            error.__traceback__ = traceback.tb_next
