"""Runs CPython's own language tests with every test method under `jit(wait=True)`.

    python tests/support/language_tests.py [test_grammar ...]

Each module runs twice, each time in a process of its own: plain, and then jitted. The exit code is
1 if a test that passes plain does not pass jitted. It needs a Python that has its `test` package.
"""

import concurrent.futures
import importlib
import importlib.util
import json
import os
import sys
import tempfile
import types
import unittest
from pathlib import Path

from memory_cap import cap_memory
from processes import python

MODULES = """
    grammar scope exceptions generators with patma augassign binop bool class compare contains
    contextlib dataclasses decorators descr dict dictcomps dictviews enumerate exception_variations
    except_star extcall float fstring funcattrs genexps global index int isinstance iter iterlen
    keywordonlyarg list listcomps long named_expressions opcodes positional_only_arg pow property
    raise range richcmp setcomps slice sort super tuple typechecks unary unpack unpack_ex
    yield_from coroutines complex set heapq bisect deque defaultdict itertools copy random
""".split()


def cases(suite):
    for item in suite:
        yield from cases(item) if isinstance(item, unittest.TestSuite) else [item]


def run_module(name, is_jitted, report):
    """In the child. Writes the tests that passed, the others' errors and the number of graphs."""
    import pijit

    cap_memory()
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.{name}"))
    tests, jitted = list(cases(suite)), []
    for test in tests if is_jitted else ():
        method = getattr(type(test), test._testMethodName, None)
        if isinstance(method, types.FunctionType):
            jitted.append(pijit.jit(method, wait=True))
            setattr(test, test._testMethodName, types.MethodType(jitted[-1], test))
    names, result = [test.id() for test in tests], unittest.TestResult()
    del tests
    suite.run(result)
    errors = {getattr(t, "test_case", t).id(): text for t, text in result.errors + result.failures}
    skipped = {test.id() for test, _ in result.skipped}
    passed = [name for name in names if name not in errors and name not in skipped]
    graphs = sum(pijit.stats(each).graphs for each in jitted)
    Path(report).write_text(json.dumps({"passed": passed, "errors": errors, "graphs": graphs}))


def outcome(name, mode):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = Path(__file__).resolve(), "--child", name, mode, report
        environment = {"PIJIT_STRICT": "1"}
        done = python(*command, status=None, cwd=folder, environment=environment, timeout=1800)
        if not report.exists():
            raise RuntimeError(
                f"{name} ({mode}) ended with {done.returncode}:\n{done.stderr[-2000:]}"
            )
        return json.loads(report.read_text())


def compare(name):
    """How many tests pass plain, the graphs made, and why those that do not pass jitted fail."""
    plain, jitted = outcome(name, "plain"), outcome(name, "jitted")
    lost = sorted(set(plain["passed"]) - set(jitted["passed"]))
    errors = {test: jitted["errors"].get(test, "skipped") for test in lost}
    return len(plain["passed"]), jitted["graphs"], errors


def main(names):
    if importlib.util.find_spec("test.test_grammar") is None:
        print("this Python is installed without its language tests")
        return 2
    names = names or [f"test_{name}" for name in MODULES]
    total = failures = 0
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, (count, graphs, errors) in zip(names, pool.map(compare, names), strict=True):
            total, failures = total + count, failures + len(errors)
            print(f"{name}: {count} pass plain, {len(errors)} of them fail jitted, {graphs} graphs")
            for test, text in errors.items():
                print(f"FAIL {test}\n{text}", flush=True)
    print(f"{len(names)} modules, {total} tests, {failures} fail only under jit")
    return int(failures > 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        run_module(sys.argv[2], sys.argv[3] == "jitted", sys.argv[4])
    else:
        sys.exit(main(sys.argv[1:]))
