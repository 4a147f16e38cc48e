"""Times dense Jacobians and Hessian-vector products beside JAX's.

python benchmarks/derivatives/jacobians.py [--scale 10] [PATTERN]
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from racing import Case, Function, race


def peaks(xp: Any) -> Function:
    """Return a spectrum of five Gaussian lines, as `least_squares` would fit it."""

    def spectrum(p: Any, channels: Any) -> Any:
        heights, centres, widths = p[:5, None], p[5:10, None], p[10:, None]
        return xp.sum(heights * xp.exp(-(((channels - centres) / widths) ** 2)), axis=0)

    return spectrum


def predation(x: Any, y: Any, p: Any) -> tuple[Any, Any]:
    x = x + 0.002 * x * (p[0] - p[1] * y - p[4] * x)
    return x, y + 0.002 * y * (p[2] * x - p[3] - p[5] * y)


def census(p: Any, path: Any) -> Any:
    x, y, seen = 1.0, 0.5, np.zeros(len(path))
    for i in range(len(path)):
        x, y = predation(x, y, p)
        seen[i] = x - path[i]
    return seen


def census_in_jax(p: Any, path: Any) -> Any:
    from jax import lax

    def step(state: Any, observed: Any) -> Any:
        state = predation(*state, p)
        return state, state[0] - observed

    return lax.scan(step, (1.0, 0.5), path, unroll=4)[1]


def thermometers(k: Any) -> Any:
    u = np.linspace(1, 0, len(k) + 1) ** 4
    for _ in range(300):
        u[1:-1] += 0.2 * np.diff(k * np.diff(u))
    return u[5 :: len(k) // 8]


def thermometers_in_jax(k: Any) -> Any:
    from jax import lax
    from jax import numpy as jnp

    def step(u: Any, _: None) -> Any:
        return u + jnp.pad(0.2 * jnp.diff(k * jnp.diff(u)), 1), None

    return lax.scan(step, jnp.linspace(1, 0, len(k) + 1) ** 4, length=300)[0][5 :: len(k) // 8]


def network(xp: Any) -> Function:
    def scores(x: Any, layers: Any) -> Any:
        for w in layers:
            x = xp.tanh(x @ w)
        return x

    return scores


def springs(xp: Any) -> Function:
    def energy(x: Any) -> Any:
        stretch = xp.diff(x)
        return xp.sum(stretch**2 / 2 + stretch**4 / 4) + xp.sum(xp.exp(-x * x))

    return energy


def cases(library: Any, xp: Any, scale: float) -> Iterator[Case]:
    random, is_jax = np.random.default_rng(0), xp is not np
    tall, wide = (library.jacfwd, library.jacrev) if is_jax else (library.jacobian,) * 2

    def normal(*shape: float) -> Any:
        return random.normal(size=[*map(round, shape)]) / np.sqrt(shape[0])

    def product(f: Function) -> Function:
        return lambda x, v, *rest: library.jvp(lambda y: library.grad(f)(y, *rest), (x,), (v,))[1]

    lines = np.r_[1:2:5j, -2:2:5j, 0.3:0.6:5j], np.linspace(-3, 3, round(5000 * scale))
    yield Case("tall: spectral lines", tall(peaks(xp)), lines)
    rates = np.array([1.1, 0.4, 0.3, 0.4, 0.01, 0.02]), normal(5000 * scale)
    yield Case("tall: trajectory", tall(census_in_jax if is_jax else census), rates)
    rod = thermometers_in_jax if is_jax else thermometers
    conductivity = 1 + normal(200 * scale)
    yield Case("wide: thermometers", wide(rod), (conductivity,))
    width = 256 * scale**0.5
    layers = [normal(width, width), normal(width, width), normal(width, 10)]
    yield Case("wide: network", wide(network(xp)), (normal(width), layers))
    chain = normal(100_000 * scale), normal(100_000 * scale)
    yield Case("product: springs", product(springs(xp)), chain)
    misfit = product(lambda k: xp.sum(rod(k) ** 2))
    yield Case("product: thermometers", misfit, (conductivity, normal(200 * scale)))
    loss = product(lambda w, x: xp.sum(network(xp)(x, [w, *layers[1:]]) ** 2))
    yield Case("product: network", loss, (layers[0], normal(width, width), normal(128, width)))


if __name__ == "__main__":
    race(cases, __doc__)
