"""`scipy.integrate.odeint` in differentiated code, with gradients by the continuous adjoint.

The adjoint is solved by the same function, so it can be differentiated again.
"""

import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit._errors import GradientError
from pijit._session import follow
from pijit._transforms.overrides import custom_vjp
from pijit._transforms.reverse import vjp
from pijit._trees import leaves, map_leaves, with_leaves
from pijit.autograd import recorder
from pijit.autograd.modes import RECORDING
from pijit.autograd.refusals import refusal
from pijit.autograd.tensor import Tensor, unboxed

# The other options describe the user's system alone, or one direction of time.
_ADJOINT_OPTIONS = ("hmax", "hmin", "mxstep", "mxhnil", "mxordn", "mxords")
_TOLERANCES = ("rtol", "atol")


def _is_active(leaf: Any) -> bool:
    return type(leaf) is Tensor and leaf.requires_grad and RECORDING.get()


def _vector(tree: Any) -> Any:
    """SciPy takes a number or a list where it takes a vector."""
    return np.hstack([np.zeros(0), *leaves(recorder.lifted(tree))])


def _active_cells(function: Any) -> dict[int, Any]:
    """The contents of those that hold values with gradients, by position."""
    cells = function.__closure__ or () if type(function) is types.FunctionType else ()
    filled = ((n, cell) for n, cell in enumerate(cells) if cell != types.CellType())
    contents = {n: recorder.lifted(cell.cell_contents) for n, cell in filled}
    return {n: tree for n, tree in contents.items() if any(map(_is_active, leaves(tree)))}


def _with_cells(function: Any, contents: dict[int, Any]) -> Any:
    if not contents:
        return function
    cells = enumerate(function.__closure__)
    closure = tuple(types.CellType(contents[n]) if n in contents else cell for n, cell in cells)
    made = types.FunctionType(function.__code__, function.__globals__, closure=closure)
    made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return made


def _odeint(solver: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    options = inspect.signature(solver).bind(*given, **named).arguments
    func, y0, t = (options.pop(name) for name in ("func", "y0", "t"))
    args = recorder.lifted(options.pop("args", ()))
    if not isinstance(args, tuple) or np.ndim(unboxed(y0)) > 1 or np.ndim(unboxed(t)) != 1:
        return solver(*unboxed(given), **unboxed(named))  # it raises
    is_time_first, options = options.pop("tfirst", False), unboxed(options)
    read = (args, _active_cells(func))
    parameters = [leaf for leaf in leaves(read) if _is_active(leaf)]
    are_active = list(map(_is_active, leaves(read)))
    constants = map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, unboxed(read))

    def slope(y: Any, time: Any, *values: Any) -> Any:
        remaining = iter(values)
        pairs = zip(leaves(constants), are_active, strict=True)
        extra, cells = with_leaves(constants, [next(remaining) if on else x for x, on in pairs])
        state = (time, y) if is_time_first else (y, time)
        return _vector(follow(_with_cells(func, cells))(*state, *extra))

    if jacobian := options.get("Dfun"):
        options["Dfun"] = lambda y, time: unboxed(
            jacobian(*((time, y) if is_time_first else (y, time)), *constants[0])
        )
    return _Problem(solver, slope, options).solve(_vector(y0), _vector(t), parameters)


class _Problem:
    """`slope(y, t, *parameters)` has gradients in its arguments alone."""

    def __init__(self, solver: Any, slope: Callable[..., Any], options: dict[str, Any]) -> None:
        self._solver, self._slope, self._options = solver, slope, options
        self._report: dict[str, Any] | None = None
        self._slopes: list[Any] = []  # at the output times, when a gradient may be needed

    def solve(self, y0: Any, t: Any, parameters: Any) -> Any:
        ys = custom_vjp(self._odeint, self._adjoint)(y0, t, *parameters)
        if _is_active(ys):
            points = zip(unboxed(ys), unboxed(t), strict=True)
            self._slopes = [self._plain_slope(*point, *unboxed(parameters)) for point in points]
        return ys if self._report is None else (ys, self._report)

    def _plain_slope(self, y: Any, time: Any, *parameters: Any) -> Any:
        found = self._slope(y.copy(), time, *parameters)
        if _is_active(found):
            raise refusal(
                "the right-hand side of odeint() reaches a value with a gradient through an "
                "object, a global or another function; pass that value in `args`"
            )
        return unboxed(found)

    def _odeint(self, y0: Any, t: Any, *parameters: Any) -> Any:
        result = self._solver(
            lambda y, time: self._plain_slope(y, time, *parameters), y0, t, **self._options
        )
        ys, self._report = result if isinstance(result, tuple) else (result, None)
        return ys

    def _adjoint(self, y0: Any, t: Any, *rest: Any) -> tuple[Any, ...]:
        *parameters, ys, dys = rest
        if any(np.iscomplexobj(unboxed(each)) for each in parameters):
            raise GradientError("odeint() has no gradient in a complex parameter")
        slopes = [self._slope(ys[n], t[n], *parameters) for n in range(len(t))]
        if not np.allclose(unboxed(slopes), self._slopes, 1e-9, 1e-14, equal_nan=True):
            raise GradientError(
                "the right-hand side of odeint() gives other values than in the forward pass; "
                "pass what has changed since in `args`"
            )
        size, edges = len(y0), np.cumsum([0, *(np.size(unboxed(each)) for each in parameters)])

        def augmented(state: Any, time: Any, *values: Any) -> Any:
            slope, pullback = vjp(self._slope, state[:size], time, *values)
            by_state, _, *by_values = pullback(-state[size : 2 * size])
            return np.hstack([slope, by_state, *map(np.ravel, by_values)])

        adjoint, totals = np.zeros(size), np.zeros(edges[-1])
        for n in range(len(t) - 1, 0, -1):
            # Starting from the stored state keeps a dissipative system from drifting away.
            state = np.hstack([ys[n], adjoint + dys[n], totals])
            problem = _Problem(self._solver, augmented, self._adjoint_options())
            state = problem.solve(state, np.hstack([t[n], t[n - 1]]), parameters)[1]
            adjoint, totals = state[size : 2 * size], state[2 * size :]
        by_time = [-(slopes[0] @ adjoint), *(slopes[n] @ dys[n] for n in range(1, len(t)))]
        by_parameters = (
            totals[start:stop].reshape(np.shape(unboxed(each)))
            for start, stop, each in zip(edges, edges[1:], parameters, strict=False)
        )
        return adjoint + dys[0], np.hstack(by_time), *by_parameters

    def _adjoint_options(self) -> dict[str, Any]:
        given = {name: value for name, value in self._options.items() if value is not None}
        tightest = {name: np.min(given[name]) for name in _TOLERANCES if name in given}
        return tightest | {name: given[name] for name in _ADJOINT_OPTIONS if name in given}


recorder.REPLACED["scipy.integrate", "odeint"] = _odeint
