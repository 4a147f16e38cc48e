"""This chooses the fix for a break: by its reason, or else its library, or else its kind."""

import re

from pijit.tracer.state.breaks import Break

_FLOATS = "compute in floats or in 64-bit integers, if those are exact enough"
_FILES = "read the file before the computation, and write it afterwards, in a caller without jit"
_SYSTEM = "call the operating system in a caller without jit, and pass in what it gives"
_TEXT = "use numbers or integer codes in place of the text, and parse or format in the caller"

BY_KIND = {
    "opaque-call": "if its result is the same each time, call it once beforehand. Else write it in "
    "NumPy and plain Python, which pijit compiles, or call it once for many values",
    "call-form": "use the form that the reason names, or write that step in plain loops",
    "attribute": "read the attribute outside the function, and pass its value in",
    "data-type": "convert the data to a plain array of bools, integers, floats or complex numbers",
    "run-time-value": "keep the value in arrays and numbers, or pass it in as an argument",
    "side-effect": "return the value, and make the change in the caller",
    "statement": "move the statement to the caller",
    "exception": "test for the case with `if`, or let the handler use only the class of the error",
    "iterator": "loop over a range, an array or a list",
    "long-loop": "loop over the range or the array itself, or use NumPy on all of it",
    "list": "keep numbers, tuples, small arrays and plain objects in it, of a few types",
    "merge": "copy the array before writing to it, or make the object before the branch or loop",
    "array-write": "write to a copy, or to the array itself and not to another name for it",
    "host-call": "make the call before the loop or after it, for all values at once",
    "result": "return arrays, numbers and containers of them",
    "too-large": "jit the smaller functions that do the numerical work",
    "too-many-variants": "pass what changes as an array or a float, or jit an inner function",
    "python-version": "use CPython 3.11 to 3.15",
    "internal-error": "report it. PIJIT_STRICT=1 gives the traceback",
}
_QUOTING = ("too-large", "too-many-variants", "internal-error")  # their reasons may quote any other
_BY_REASON = {
    "is a cached function": "drop the cache, or call its .__wrapped__, so that it is compiled too. "
    "If it is costly, fill an array with its results beforehand",
    "loop over a string": "pass the string as an array of codes, such as "
    "np.frombuffer(text.encode(), np.uint8)",
    "float16": "use float32, which is compiled",
    "array of object|object values": "keep the numbers in an array of floats or ints, or in a list",
    "option is not compiled|options of": "leave that option out, and do its work in a further step",
    "identity of two objects": "compare with ==, or use `is` only on None and on your own objects",
    "shapes the code": "pass that integer in as an argument, or write an `if` with a constant for "
    "each case",
    "order of a set": "loop over sorted() of it, or use a dict, which keeps its order",
    "function is kept in a container": "keep an integer there, and choose the function with `if`",
    "more than 64 bits|fit 64 bits": "keep it below 2**63, as by a modulus, or use a float",
    "imported for the first time": "import it at the top of the file",
    r"of (eval|exec)\(\)": "define a function beforehand, and call that",
    r"of sleep\(\)": "wait in the caller, between calls of the jitted function",
}
_BY_LIBRARY = {
    "scipy.interpolate": "make a CubicSpline or a make_interp_spline beforehand and call that, "
    "or use np.interp, which are compiled",
    "pandas": "take the columns out with .to_numpy() beforehand, and compute on those arrays",
    "json": "parse and format in the caller, and pass lists or arrays of numbers",
    "contextlib": "put the `with` in the caller, or use a class with __enter__ and __exit__",
    "itertools": "write it as a loop over indices",
    "scipy": "use a function or an option that is compiled, as docs/functions.md and docs/scipy.md "
    "list them. Or call it once for many values, outside the loop",
    "numba": "call its .py_func, which pijit compiles together with the code around it",
    "matplotlib": "gather the values in a list or an array, and plot them after the loop",
    **dict.fromkeys(["threading", "thread"], "take the lock in the caller, around the jitted call"),
    **dict.fromkeys(["decimal", "fractions", "mpmath"], _FLOATS),
    **dict.fromkeys(["re", "str"], _TEXT),
    **dict.fromkeys(["io", "pathlib", "csv", "pickle"], _FILES),
    **dict.fromkeys(["os", "posix", "nt", "genericpath", "resource"], _SYSTEM),
}


def for_break(why: Break) -> str:
    if why.kind in _QUOTING:
        return BY_KIND[why.kind]
    fitting = (fix for sign, fix in _BY_REASON.items() if re.search(sign, why.reason))
    by_reason, by_library = next(fitting, None), _BY_LIBRARY.get(_known(why.library))
    is_librarys = why.kind in ("opaque-call", "data-type", "attribute", "run-time-value", "list")
    if "library code" in why.reason:  # what it met in there is not the user's to change
        return _for_library(why.library)
    return by_reason or (by_library if is_librarys else None) or BY_KIND[why.kind]


def _known(module: str | None) -> str:
    """Return the module's package, with its subpackage if that has a fix of its own."""
    package, _, rest = (module or "").lstrip("_").partition(".")
    inner = f"{package}.{rest.partition('.')[0]}"
    return inner if inner in _BY_LIBRARY else package


def _for_library(library: str | None) -> str:
    return _BY_LIBRARY.get(_known(library), BY_KIND["opaque-call"])


def for_side_exit(reason: str, library: str | None) -> str:
    if library:
        return _for_library(library)
    if "64 bits" in reason:
        return "take the modulus at each step, or use np.uint64, which wraps round, or a float"
    return "avoid the case, as by testing for it with `if` beforehand"
