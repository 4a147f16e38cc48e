"""The slopes of the incomplete gamma and beta functions in their parameters.

They have no closed form. Each is the integral of the density's own slope over the smaller tail, so
it keeps its relative accuracy far out. The rule is a loop of ordinary nodes, which gives the higher
derivatives too. It works on the point's logarithm or logit, in which the density has one peak.
"""

import math
from collections.abc import Callable

from pijit.ir.builder import current
from pijit.ir.graph import Graph, Value
from pijit.ir.types import FLOAT, INT, Kind, Type, computed
from pijit.ops.primitives import control, special
from pijit.ops.primitives import elementwise as el
from pijit.ops.primitives.movement import filled
from pijit.ops.primitives.pass_through import stop_gradient
from pijit.ops.primitives.runtime import size_value
from pijit.ops.primitives.tripwires import anywhere

# The k-th point lies exp(s - exp(-s)) widths along the tail, where s = FIRST + k * STEP.
FIRST, STEP, MOST_POINTS = -3.375, 0.125, 5000
DECAYS = 45  # the tail ends where the density has fallen by e this often


def _along_a_tail(integrand: Callable[[Value], Value], steepness: Value, rate: Value) -> Value:
    """Integrate from 0 to infinity, by a double-exponential rule.

    The integrand changes over a distance of 1 / `steepness` at first, and decays at last at `rate`.
    """
    builder, width = current(), stop_gradient(1 / steepness)
    reach = DECAYS * el.where(rate * width < 1, 1 / rate, width)
    with builder.inside(body := Graph("body")):
        index = builder.loop_index(MOST_POINTS)
        total = Value(computed(FLOAT, reach.shape))
        body.inputs = [Value(Type(INT, (), Kind.PYTHON, index)), total]
        s = el.cast(size_value(index), FLOAT) * STEP + FIRST
        distance = el.exp(s - el.exp(-s)) * width
        term = STEP * (1 + el.exp(-s)) * distance * integrand(distance)
        body.outputs = [anywhere(distance < reach), total + term]
    start = filled(0, FLOAT, reach.shape)
    return control.emit(control.loop, [size_value(MOST_POINTS), start], body)[1]


def _direction(is_upper: Value) -> Value:
    return el.where(is_upper, current().literal(1, FLOAT), -1)


def gamma_slope(a: Value, x: Value) -> Value:
    """Return the slope of `gammainc(a, x)` in `a`."""
    is_flat = (x <= 0) | el.isinf(x)
    x = el.where(is_flat, 1, x)
    start, direction = el.log(x), _direction(x > a + 1)
    constant, mean = special.gammaln(a), special.digamma(a)

    def integrand(distance: Value) -> Value:
        u = start + direction * distance
        u = el.where(u > 700, 700, u)
        return el.exp(a * u - el.exp(u) - constant) * (u - mean)

    steepness = el.sqrt(el.square(a - x) + x + 1)
    return el.where(is_flat, 0, -direction * _along_a_tail(integrand, steepness, a))


def beta_slope(a: Value, b: Value, logit: Value) -> Value:
    """Return the slope of `betainc(a, b, expit(logit))` in `a`."""
    start = el.where(is_flat := el.isinf(logit), 0, logit)
    x, rest = special.expit(start), special.expit(-start)
    direction = _direction(is_upper := (b + 1) * x > (a + 1) * rest)
    constant, mean = special.betaln(a, b), special.digamma(a) - special.digamma(a + b)

    def integrand(distance: Value) -> Value:
        u = start + direction * distance
        log_x = special.log_expit(u)
        return el.exp(a * log_x + b * special.log_expit(-u) - constant) * (log_x - mean)

    steepness = el.sqrt(el.square(a * rest - b * x) + (a + b) * x * rest + 1)
    found = _along_a_tail(integrand, steepness, el.where(is_upper, b, a))
    return el.where(is_flat, 0, -direction * found)


def gamma_log_density(a: Value, x: Value) -> Value:
    return special.xlogy(a - 1, x) - x - special.gammaln(a)


def beta_log_density(a: Value, b: Value, x: Value) -> Value:
    return special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)


def student_log_density(df: Value, x: Value) -> Value:
    is_normal = el.isinf(df)
    df = el.where(is_normal, 1, df)
    constant = special.betaln(df / 2, 0.5) + 0.5 * el.log(df)
    tail = (df + 1) / 2 * el.log1p(x * x / df)
    return -el.where(is_normal, 0.5 * (x * x + math.log(2 * math.pi)), constant + tail)


def student_slope(df: Value, x: Value) -> Value:
    """Return the slope of `stdtr(df, x)` in `df`. Each tail is half of a beta distribution's."""
    is_flat = el.isinf(df) | el.isinf(x)
    df, x = el.where(is_flat, 1, df), el.where(is_flat, 1, x)
    is_central, side = (x > -1e-8) & (x < 1e-8), _direction(x > 0)
    logit = el.log(df) - 2 * el.log(el.where(is_central, 1, side * x))
    by_shape = -side / 4 * beta_slope(df / 2, el.constant(0.5, df), logit)
    density = el.exp(student_log_density(df, x))
    # The logit is infinite at 0, where the slope is linear in x.
    central = x * density * (special.digamma((df + 1) / 2) - special.digamma(df / 2)) / 2
    return el.where(is_flat, 0, el.where(is_central, central, by_shape) - x * density / (2 * df))
