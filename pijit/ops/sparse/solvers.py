"""These are the solvers of `scipy.sparse.linalg`. Where one would warn or raise, SciPy does it."""

import functools
import json
from typing import Any

import numpy as np

from pijit._support.errors import Unsupported, WouldRaise
from pijit.ir.builder import current
from pijit.ir.graph import Value
from pijit.ir.sizes import Dim
from pijit.ir.types import FLOAT, INT, DType, Kind
from pijit.ops.numpy.arguments import Flag, Int, Operand
from pijit.ops.numpy.broadcasting import conformed
from pijit.ops.numpy.operands import as_array, common_dtype, with_kind
from pijit.ops.numpy.options import as_flag, only_default
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives import movement as move
from pijit.ops.primitives import sparse_spectra as spectra
from pijit.ops.primitives import sparse_systems as systems
from pijit.ops.primitives.library import results
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.reductions import reduce_sum
from pijit.ops.primitives.runtime import defer_unless, ensure, require, size_value, static_int
from pijit.ops.sparse.entries import Factors, Matrix, as_matrix, converted
from pijit.ops.sparse.table import AT_RESULTS, defines, sampled

Count = Int | None

ITERATIVE = ("bicgstab", "cg", "gmres")


def _call(name: str) -> str:
    position = current().position
    return f"{name}() at {position}" if position else f"{name}()"


def _written(**options: object) -> str:
    try:
        return json.dumps(options)
    except TypeError:
        raise Unsupported("run-time-value", "a solver's option is no plain constant") from None


def _count(number: Count) -> int | None:
    return None if number is None else static_int(number)


def _stopped(*operands: Value) -> list[Value]:
    return [stop_gradient(x) if x.type.is_inexact else x for x in operands]


def _number(given: Operand) -> Value:
    return stop_gradient(el.cast(conformed(as_array(given), ()), FLOAT))


def _square(A: Any, *others: Value) -> Matrix:
    """Return a square operand in the dtype of floats that it shares with the others."""
    matrix = as_matrix(A)
    require(matrix.shape[0], "==", matrix.shape[1], "the matrix is not square")
    require(matrix.shape[0], ">=", 1, "the matrix is empty")
    return converted(matrix, np.promote_types(common_dtype(matrix.data, *others), np.float32))


def _require_format(name: str, A: object, *formats: str) -> None:
    """Leave the call to SciPy if it warns of the format. The recorder has then had it do so."""
    if not (isinstance(A, Matrix) and A.format in formats) and defer_unless not in current().known:
        wanted = " or ".join(formats).upper()
        raise Unsupported("call-form", f"{name}() warns unless its matrix is {wanted}")


def _factors(matrix: Matrix, options: str) -> Factors:
    entries = _stopped(matrix.data, matrix.rows, matrix.columns)
    ticket = systems.factorise(*entries, size_value(matrix.shape[0]), options=options)
    defer_unless(el.not_equal(ticket, systems.SINGULAR), "a sparse matrix is singular")
    return Factors(matrix, ticket, options)


def factors_class() -> type:
    kind: type = systems.solvers().SuperLU
    return kind


def dtype_of(factors: Any) -> DType:
    """Return the dtype of a real `SuperLU`, which has no attribute for it."""
    found: DType = factors.solve(np.zeros((factors.shape[0], 0), bool)).dtype
    return found


def from_outside(size: Dim, dtype: DType, ticket: Value) -> Factors:
    none, shape = move.filled(0, INT, (0,)), (size, size)
    return Factors(Matrix(object, el.cast(none, dtype), none, none, shape), ticket, "{}")


def _solution(name: str, factors: Factors, rhs: Operand, trans: str) -> Value:
    matrix, b = factors.matrix, as_array(rhs)
    if b.ndim not in (1, 2) or trans not in ("N", "T", "H"):
        raise WouldRaise("the right-hand side or its option is wrong")
    if not np.can_cast(b.dtype, matrix.data.dtype):
        raise WouldRaise("the right-hand side cannot be cast")
    b = el.cast(conformed(b, (matrix.shape[0], *b.shape[1:])), matrix.data.dtype)
    turned = el.conjugated if trans == "T" else lambda x: x
    operands = matrix.data, turned(b), matrix.rows, matrix.columns, factors.ticket
    flags = {"is_adjoint": trans != "N", "is_derivative": False}
    return turned(systems.substitute(*operands, options=factors.options, call=_call(name), **flags))


@defines(".solve")
def solve(factors: Factors, rhs: Operand, trans: str = "N") -> Value:
    if not isinstance(factors, Factors):
        raise WouldRaise("a sparse matrix has no solve()")
    return _solution("SuperLU.solve", factors, rhs, trans)


@defines("splu")
def splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: Count = None,
    panel_size: Count = None,
    options: dict[str, object] | None = None,
) -> Factors:
    _require_format("splu", A, "csc")
    named = {"permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh, "options": options}
    written = _written(**named, relax=_count(relax), panel_size=_count(panel_size))
    matrix = _square(A)
    sampled("splu", matrix.kind(np.eye(2)), **json.loads(written))  # for the errors of options
    return _factors(matrix, written)


defines("factorized")(lambda A: splu(A))


@defines("spsolve")
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: Flag = True) -> Value:
    if isinstance(b, Matrix):
        raise Unsupported("call-form", "spsolve() is compiled for a dense right-hand side")
    _require_format("spsolve", A, "csc", "csr")
    matrix, rhs = _square(A, as_array(b)), as_array(b)
    if permc_spec not in (None, "NATURAL", "MMD_ATA", "MMD_AT_PLUS_A", "COLAMD"):
        raise Unsupported("call-form", "spsolve() is given an unknown ordering")
    if rhs.ndim == 2 and current().decide(rhs.shape[1], "==", 1) is None:
        require(rhs.shape[1], "!=", 1, "one column is taken for a vector")
    elif rhs.ndim == 2 and current().decide(rhs.shape[1], "==", 1):
        rhs = move.reshaped(rhs, rhs.shape[:1])
    by_rows = matrix.format == "csr"  # SuperLU then factorises the transpose
    factors = _factors(matrix.transposed() if by_rows else matrix, _written(permc_spec=permc_spec))
    return _solution("spsolve", factors, rhs, "T" if by_rows else "N")


def _system(A: Any, b: Operand, M: object) -> tuple[list[Value], list[Value]]:
    """Return the first operands of an iterative solve, and those of a sparse preconditioner."""
    matrix, rhs = _square(A, as_array(b)), as_array(b)
    rhs = move.reshaped(rhs, rhs.shape[:1]) if rhs.shape[1:] == (1,) else rhs
    rhs = el.cast(conformed(rhs, matrix.shape[:1]), matrix.data.dtype)
    operands = [matrix.data, rhs, matrix.rows, matrix.columns]
    if not isinstance(M, Matrix | Value):
        return operands, []
    inverse = _square(M)
    require(inverse.shape[0], "==", matrix.shape[0], "the preconditioner does not fit")
    return operands, _stopped(inverse.data, inverse.rows, inverse.columns)


def _iterative(
    method: str,
    A: Any,
    b: Operand,
    x0: Operand | None = None,
    *,
    rtol: Operand = 1e-5,
    atol: Operand = 0.0,
    maxiter: Count = None,
    M: object = None,
    callback: object = None,
    restart: Count = None,
) -> tuple[Value, Value]:
    only_default(callback=callback)
    if (restart is not None and method != "gmres") or not isinstance(M, Matrix | Value | None):
        raise Unsupported("call-form", f"{method}() is not compiled with these options")
    (data, rhs, *places), inverse = _system(A, b, M)
    start = move.filled(0, rhs.dtype, rhs.shape) if x0 is None else as_array(x0)
    limits = [el.cast(conformed(start, rhs.shape), rhs.dtype), _number(rtol), _number(atol)]
    ensure(limits[-1] >= 0, "atol is negative")
    counts = {
        "maxiter": _count(maxiter),
        **({} if restart is None else {"restart": _count(restart)}),
    }
    if any(count is not None and count < 1 for count in counts.values()):
        raise Unsupported("call-form", f"{method}() is given no iterations")
    operands = _stopped(data, rhs, *places, *limits)
    found = results(systems.iterate, *operands, *inverse, method=method, options=_written(**counts))
    return _at_solution(method, found, A, b, rtol=rtol, M=M, restart=restart)


def _at_solution(
    method: str, found: Any, A: Any, b: Operand, x0: object = None, **options: Any
) -> tuple[Value, Value]:
    operands, inverse = _system(A, b, options.get("M"))
    x, info = el.cast(found[0], operands[1].dtype), as_array(found[1])
    restart = _count(options.get("restart"))
    x = systems.converged(
        *(*operands, x, info, _number(options.get("rtol", 1e-5)), *inverse),
        method=method,
        options=_written(**({"restart": restart} if restart else {})),
        call=_call(method),
        is_adjoint=False,
        is_derivative=False,
    )
    return x, with_kind(info, Kind.PYTHON)


for _method in ITERATIVE:
    defines(_method)(functools.partial(_iterative, _method))
    AT_RESULTS[_method] = functools.partial(_at_solution, _method)


def eigsh(
    found: Any,
    A: Any,
    k: Int = 6,
    M: Any = None,
    sigma: Operand | None = None,
    which: str = "LM",
    v0: Operand | None = None,
    ncv: Count = None,
    maxiter: Count = None,
    tol: Operand = 0,
    return_eigenvectors: Flag = True,
    Minv: object = None,
    OPinv: object = None,
    mode: str = "normal",
    rng: object = None,
) -> object:
    """Give SciPy's result its derivatives, and first find it if `found` is None."""
    matrix, count, has_vectors = _square(A), static_int(k), as_flag(return_eigenvectors)
    size, dtype = matrix.shape[0], matrix.data.dtype
    steps = move.iota(length=size)
    unit = Matrix(object, move.filled(1, dtype, (size,)), steps, steps, matrix.shape)
    mass = unit if M is None else _square(M)
    is_plain = as_matrix(A).data.dtype == mass.data.dtype == dtype and dtype.kind == "f"
    if not is_plain or mode != "normal" or count < 1:
        raise Unsupported(
            "call-form", "eigsh() is compiled for floats of one dtype, in normal mode"
        )
    require(mass.shape[0], "==", size, "the mass matrix does not fit")
    require(count, "<", size, "all eigenvalues are asked for")
    pencil = [x for each in (matrix, mass) for x in (each.data, each.rows, each.columns)]
    numbers = _number(0 if sigma is None else sigma), _number(tol)
    given = {"M": None if M is None else True, "sigma": None if sigma is None else True}
    options = functools.partial(_written, k=count, which=which, ncv=_count(ncv), **given)
    if found is None:
        only_default(Minv=Minv, OPinv=OPinv, rng=rng)
        start = move.filled(0, dtype, (size,)) if v0 is None else conformed(as_array(v0), (size,))
        if v0 is not None:
            ensure(reduce_sum(el.not_equal(start, 0), axes=(0,)), "the start is zero")
        values, vectors, has_converged = results(
            spectra.lanczos,
            *_stopped(*pencil, *numbers, start),
            count=count,
            columns=count * has_vectors,
            options=options(maxiter=_count(maxiter), return_eigenvectors=has_vectors),
        )
        ensure(has_converged, "eigsh() raises")
    else:
        values, vectors = found if has_vectors else (found, move.filled(0, dtype, (size, 0)))
    operands = *pencil, *numbers, values, vectors
    pairs = results(spectra.eigenpairs, *operands, options=options(), call=_call("eigsh"))
    return pairs if has_vectors else pairs[0]


defines("eigsh")(functools.partial(eigsh, None))
AT_RESULTS["eigsh"] = eigsh
