"""Compiles CUDA with g++. A module is a shared library."""

import re
import subprocess
import tempfile
import types
from pathlib import Path

from cupy import _machine

_KERNEL = re.compile(r"^PJ_KERNEL\((\d+)\) (\w+)\((.*?)\) \{$(.*?)^\}$", re.M | re.S)
_SANITIZERS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class NVRTCError(RuntimeError):
    pass


def getVersion():
    return 0, int(_machine.IS_SANITIZED)


def getSupportedArchs():
    return (90,)


def createProgram(src, name, headers, include_names):
    return types.SimpleNamespace(source=src, log="", code=None)


def _entry(threads, name, parameters, body):
    """Its form has a letter for each parameter: memory that is read or written, or a number."""
    kinds = "".join(
        "n" if "*" not in each else "r" if each.startswith("const") else "w"
        for each in filter(None, parameters.split(", "))
    )
    has_barriers = "pj_sync<" in body or "pj_across<" in body
    arguments = ", ".join(f"Word{{words[{n}]}}" for n in range(len(kinds)))
    return (
        f'extern "C" void {name}_entry(const long long *words) {{ {name}({arguments}); }}\n'
        f'const char *{name}_form = "{threads},{int(has_barriers)},{kinds}";\n'
    )


def compileProgram(prog, options):
    source = prog.source + "".join(_entry(*found) for found in _KERNEL.findall(prog.source))
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-nostdinc", "-nostdlib"]
    command += ["-include", Path(_machine.__file__).with_name("shim.h")]
    with tempfile.TemporaryDirectory() as folder:
        command += [*_SANITIZERS * _machine.IS_SANITIZED, "-o", f"{folder}/m.so", "-x", "c++", "-"]
        command += ["-lm", *["-lubsan"] * _machine.IS_SANITIZED]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        prog.log = done.stderr
        if done.returncode:
            raise NVRTCError("NVRTC_ERROR_COMPILATION")
        prog.code = Path(folder, "m.so").read_bytes()


def getCUBIN(prog):
    return prog.code


def getProgramLog(prog):
    return prog.log


def destroyProgram(prog):
    prog.code = None
