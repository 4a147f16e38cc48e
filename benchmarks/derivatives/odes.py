"""Times the derivatives of ODE fits, beside one plain SciPy value and beside Diffrax.

python benchmarks/derivatives/odes.py [PATTERN]

All solve to the same tolerances. Diffrax takes Tsit5, or Kvaerno5 if the system is stiff. It runs
forward for 3 parameters and else in reverse, which are its faster modes. A Jacobian is set beside
SciPy's forward differences. Each ratio is the peer's time over pijit's.
"""

import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import racing
from racing import Case, Function
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import approx_fprime

RTOL, ATOL = 1e-6, 1e-8
RANDOM = np.random.default_rng(0)
SOURCES, BRAKES, TARGETS = RANDOM.integers(20, size=(3, 300))
STOICHIOMETRY = np.eye(20)[:, TARGETS] - np.eye(20)[:, SOURCES]


def predators(xp: Any, t: float, y: Any, k: Any) -> Any:
    eaten = k[1] * y[0] * y[1]
    return xp.array([k[0] * y[0] - eaten, 0.75 * eaten - k[2] * y[1]])


def robertson(xp: Any, t: float, y: Any, k: Any) -> Any:
    first, second, third = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return xp.array([third - first, first - second - third, second])


def network(xp: Any, t: float, y: Any, k: Any) -> Any:
    hidden = xp.tanh((k[:150] - 1).reshape(30, 5) @ y + xp.sin(t))
    return (k[150:] - 1).reshape(5, 30) @ hidden - 0.1 * y


def reactions(xp: Any, t: float, y: Any, k: Any) -> Any:
    return STOICHIOMETRY @ (k * y[SOURCES] / (1 + y[BRAKES])) + 1 + xp.sin(t) - 0.5 * y


class Model(NamedTuple):
    slope: Function
    start: np.ndarray
    times: np.ndarray
    logs: np.ndarray  # of the parameters
    is_stiff: bool


MODELS = {
    "3": Model(predators, np.array([10.0, 5]), np.arange(16.0), np.log([1, 0.1, 1.5]), False),
    "300": Model(network, np.ones(5), np.arange(16.0), RANDOM.normal(0, 0.3, 300), False),
    "3 stiff": Model(
        robertson, np.eye(3)[0], np.linspace(0, 100, 16) ** 2, np.log([0.04, 3e7, 1e4]), True
    ),
    "300 stiff": Model(reactions, np.ones(20), np.arange(16.0), RANDOM.uniform(-4, 9, 300), True),
}


def by_scipy(model: Model, method: str, logs: Any) -> Any:
    slope, start, times = functools.partial(model.slope, np), model.start, model.times
    options = {"args": (np.exp(logs),), "rtol": RTOL, "atol": ATOL}
    if method == "odeint":
        return odeint(slope, start, times, mxstep=10_000, tfirst=True, **options).ravel() - 1
    return solve_ivp(slope, (0, times[-1]), start, method, times, **options).y.T.ravel() - 1


def by_diffrax(model: Model, xp: Any, logs: Any) -> Any:
    import diffrax

    gains = {"pcoeff": 0.3, "icoeff": 0.3} if model.is_stiff else {}  # to reject fewer steps
    return (
        diffrax.diffeqsolve(
            diffrax.ODETerm(functools.partial(model.slope, xp)),
            diffrax.Kvaerno5() if model.is_stiff else diffrax.Tsit5(),
            0.0,
            model.times[-1],
            None,
            xp.asarray(model.start),
            xp.exp(logs),
            saveat=diffrax.SaveAt(ts=model.times),
            stepsize_controller=diffrax.PIDController(RTOL, ATOL, **gains),
            adjoint=diffrax.ForwardMode()
            if len(logs) == 3
            else diffrax.RecursiveCheckpointAdjoint(),
        ).ys.ravel()
        - 1
    )


def misfit(residuals: Function) -> Function:
    return lambda logs: (residuals(logs) ** 2).sum()


def rows() -> Iterator[tuple[str, str, Model, str]]:
    """Yield the name of each row, that of Diffrax's case, the model and SciPy's method."""
    for name, model in MODELS.items():
        for method in ("Radau" if model.is_stiff else "RK45", "odeint"):
            yield f"gradient, {name}, {method}", f"gradient, {name},", model, method
    for method in ("RK45", "odeint"):
        yield f"Jacobian, 3, {method}", "Jacobian, 3,", MODELS["3"], method


def cases(library: Any, xp: Any, scale: float) -> Iterator[Case]:
    for name, _, model, method in rows():
        is_jacobian = name.startswith("Jacobian")
        if xp is np:
            residuals = functools.partial(by_scipy, model, method)
            transform = library.jacobian if is_jacobian else library.grad
        elif method != "odeint":
            residuals = functools.partial(by_diffrax, model, xp)
            transform = library.jacfwd if len(model.logs) == 3 else library.grad
        else:
            continue
        yield Case(name, transform(residuals if is_jacobian else misfit(residuals)), (model.logs,))


def main() -> None:
    os.environ["EQX_ON_ERROR"] = "nan"  # which spares Diffrax its callbacks
    if (figures := racing.figures(cases, __doc__)) is None:
        return
    own, *peers = figures
    print(f"{'ms':28} {'pijit':>8} {'SciPy':>8} {'ratio':>6} {'Diffrax':>8} {'ratio':>6}")
    for name, shared, model, method in rows():
        if name in own:
            (seconds, result), plain = own[name], functools.partial(by_scipy, model, method)
            if name.startswith("Jacobian"):
                plain = functools.partial(approx_fprime, f=plain)
            theirs = [peer[key] for peer in peers for key in peer if key.startswith(shared)]
            for _, expected in theirs:
                np.testing.assert_allclose(result, expected, rtol=1e-3, err_msg=name)
            times = racing.timed(functools.partial(plain, model.logs)), min(theirs)[0]
            cells = (f"{1e3 * each:8.2f} {each / seconds:6.2f}" for each in times)
            print(f"{name:28} {1e3 * seconds:8.2f}", *cells)


if __name__ == "__main__":
    main()
