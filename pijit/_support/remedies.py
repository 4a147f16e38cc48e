"""These are the remedies for a call that has no derivative, by the library that it belongs to."""

OWN_RULE = (
    "wrap it as pijit.custom_jvp(f, rule), where rule(*inputs, out, tangents) gives the result's "
    "tangent from a tuple of the inputs', or use pijit.custom_vjp if you have its adjoint. If it "
    "is to count as a constant, pass it pijit.stop_gradient() of its inputs"
)
_IMPLICIT = (
    "wrap it as pijit.implicit(solve, residual), where residual(x, *args) is 0 at x = solve(*args)"
)
_BY_PACKAGE = {
    "scipy.optimize": "use least_squares, curve_fit, minimize, root or brentq, "
    f"which have derivatives, or {_IMPLICIT}",
    "scipy.integrate": "use quad, simpson, solve_ivp or odeint, which have derivatives, "
    f"or {OWN_RULE}",
    "scipy.interpolate": "use CubicSpline, make_interp_spline or RegularGridInterpolator, which "
    f"have derivatives, or {OWN_RULE}",
    "numba": f"call the plain function, its .py_func, which pijit compiles too, or {OWN_RULE}",
}


def for_call(dotted_name: str | None) -> str:
    """Return the remedy for the function or the module of that name, if it is known."""
    name = f"{dotted_name}."
    return next((x for key, x in _BY_PACKAGE.items() if name.startswith(f"{key}.")), OWN_RULE)


def for_callable(target: object) -> str:
    """Return the remedy for a callable. A wrapper's class tells more than the name it copied."""
    remedy = for_call(type(target).__module__)
    return for_call(getattr(target, "__module__", None)) if remedy is OWN_RULE else remedy
