"""Times `vmap` beside JAX's: per-example gradients, and ODEs that each have their own `while`.

python benchmarks/derivatives/batches.py [--scale 10] [PATTERN]
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from racing import Case, Function, race

TOLERANCE, END = 1e-7, 10.0


def logistic(xp: Any) -> Function:
    def loss(params: Any, x: Any, label: Any) -> Any:
        return xp.logaddexp(0, -label * (x @ params["w"] + params["b"]))

    return loss


def network(xp: Any) -> Function:
    def loss(layers: Any, x: Any, target: Any) -> Any:
        for w, b in layers[:-1]:
            x = xp.tanh(x @ w + b)
        w, b = layers[-1]
        logits = x @ w + b
        logits = logits - logits.max()
        return xp.log(xp.exp(logits).sum()) - logits @ target

    return loss


def squared_norm(gradient: Function) -> Function:
    """Return the squared length of a gradient, by which private training clips it."""
    return lambda *args: sum((w * w).sum() + (b * b).sum() for w, b in gradient(*args))


def recurrent(params: Any, xs: Any) -> Any:
    h = np.zeros(len(params["u"]))
    for x in xs:
        h = np.tanh(h @ params["u"] + x @ params["w"])
    return h @ h


def recurrent_in_jax(params: Any, xs: Any) -> Any:
    from jax import lax
    from jax import numpy as jnp

    def step(h: Any, drive: Any) -> Any:
        return jnp.tanh(h @ params["u"] + drive), None

    h, _ = lax.scan(step, jnp.zeros(len(params["u"])), xs @ params["w"], unroll=2)
    return h @ h


def oscillator_step(x: Any, v: Any, h: Any, mu: Any) -> tuple[Any, Any, Any]:
    """Make a Bogacki-Shampine step of van der Pol's equation; return the state and its error."""

    def slope(x: Any, v: Any) -> Any:
        return v, mu * (1 - x * x) * v - x

    a, b = slope(x, v)
    c, d = slope(x + h / 2 * a, v + h / 2 * b)
    e, f = slope(x + 0.75 * h * c, v + 0.75 * h * d)
    x, v = x + h * (2 * a + 3 * c + 4 * e) / 9, v + h * (2 * b + 3 * d + 4 * f) / 9
    g, k = slope(x, v)
    error = abs(-5 * a + 6 * c + 8 * e - 9 * g) + abs(-5 * b + 6 * d + 8 * f - 9 * k)
    return x, v, h * error / (72 * TOLERANCE) + 1e-9


def oscillator(x: Any, mu: Any) -> Any:
    t, v, h = 0.0, 0.0, 0.01
    while t < END:
        h = min(h, END - t)
        new_x, new_v, error = oscillator_step(x, v, h, mu)
        if error <= 1:
            t, x, v = t + h, new_x, new_v
        h *= min(4.0, max(0.2, 0.9 * error ** (-1 / 3)))
    return x, v


def oscillator_in_jax(x: Any, mu: Any) -> Any:
    from jax import lax
    from jax import numpy as jnp

    def step(state: Any) -> Any:
        t, x, v, h = state
        h = jnp.minimum(h, END - t)
        new_x, new_v, error = oscillator_step(x, v, h, mu)
        t, x, v = (jnp.where(error <= 1, *pair) for pair in ((t + h, t), (new_x, x), (new_v, v)))
        return t, x, v, h * jnp.clip(0.9 * jnp.exp(jnp.log(error) / -3), 0.2, 4.0)

    return lax.while_loop(lambda state: state[0] < END, step, (0.0, x, 0.0, 0.01))[1:3]


def flight(speed: Any, angle: Any) -> Any:
    """Return where a ball with air drag lands, by Runge-Kutta steps on an array."""

    def slope(y: Any) -> Any:
        drag = 0.01 * np.sqrt(y[2] * y[2] + y[3] * y[3])
        return np.array([y[2], y[3], -drag * y[2], -9.81 - drag * y[3]])

    y, h = np.array([0.0, 1.0, speed * np.cos(angle), speed * np.sin(angle)]), 0.01
    while y[1] > 0:
        a = slope(y)
        b = slope(y + h / 2 * a)
        c = slope(y + h / 2 * b)
        y = y + h / 6 * (a + 2 * b + 2 * c + slope(y + h * c))
    return y[0]


def flight_in_jax(speed: Any, angle: Any) -> Any:
    """Do the same on a tuple of scalars, which XLA fuses far better than an array."""
    from jax import lax
    from jax import numpy as jnp

    def slope(y: Any, h: float = 0.0, k: Any = None) -> Any:
        u, w = (y[2], y[3]) if k is None else (y[2] + h * k[2], y[3] + h * k[3])
        drag = 0.01 * jnp.sqrt(u * u + w * w)
        return u, w, -drag * u, -9.81 - drag * w

    def step(y: Any, h: float = 0.01) -> Any:
        a = slope(y)
        b = slope(y, h / 2, a)
        c = slope(y, h / 2, b)
        d = slope(y, h, c)
        return tuple(y[n] + h / 6 * (a[n] + 2 * b[n] + 2 * c[n] + d[n]) for n in range(4))

    start = 0.0, 1.0, speed * jnp.cos(angle), speed * jnp.sin(angle)
    return lax.while_loop(lambda y: y[1] > 0, step, start)[0]


def cases(library: Any, xp: Any, scale: float) -> Iterator[Case]:
    random, is_jax = np.random.default_rng(0), xp is not np

    def mapped(name: str, function: Function, in_axes: Any, args: tuple[Any, ...]) -> Case:
        return Case(name, library.vmap(function, in_axes), args)

    def normal(*shape: int) -> Any:
        return random.normal(size=shape) / np.sqrt(shape[0])

    def examples(count: int, *shape: int) -> Any:
        return random.normal(size=(round(count * scale), *shape))

    def network_arguments(count: int, *widths: int) -> tuple[Any, ...]:
        layers = [(normal(m, n), normal(n)) for m, n in itertools.pairwise(widths)]
        targets = np.eye(widths[-1])[examples(count, widths[-1]).argmax(1)]
        return layers, examples(count, widths[0]), targets

    shared, gradient = (None, 0, 0), library.grad(network(xp))
    linear = {"w": normal(64), "b": 0.1}, examples(8192, 64), np.sign(examples(8192))
    yield mapped("logistic gradients", library.grad(logistic(xp)), shared, linear)
    yield mapped("small network gradients", gradient, shared, network_arguments(1024, 8, 16, 16, 4))
    yield mapped("network gradients", gradient, shared, network_arguments(256, 64, 128, 64, 10))
    arguments = network_arguments(256, 64, 128, 64, 10)
    yield mapped("network gradient norms", squared_norm(gradient), shared, arguments)
    sequences = {"u": normal(32, 32), "w": normal(8, 32)}, examples(256, 20, 8)
    gradient = library.grad(recurrent_in_jax if is_jax else recurrent)
    yield mapped("recurrent gradients", gradient, (None, 0), sequences)
    starts = 1 + np.tanh(examples(1024)), 2 + np.tanh(examples(1024))
    yield mapped("adaptive oscillator", oscillator_in_jax if is_jax else oscillator, (0, 0), starts)
    throws = 30 + 10 * np.tanh(examples(2048)), 0.8 + 0.4 * np.tanh(examples(2048))
    yield mapped("flight until landing", flight_in_jax if is_jax else flight, (0, 0), throws)


if __name__ == "__main__":
    race(cases, __doc__)
