import math

import numpy as np

from ..programs.barnes_hut import SOFTENING, THETA
from . import inline, njit

X, Y, MASS, HALF, CX, CY = range(6)  # the columns of a node's row
BRANCH = -1  # in place of a node's body
DEEPEST = 64


def convert(bodies, dt, steps):
    names = "x", "y", "vx", "vy", "mass"
    return *(np.array([getattr(b, name) for b in bodies]) for name in names), dt, steps


@inline
def start(nodes, children, held, node, cx, cy, half, body, x, y, mass):
    nodes[node, X], nodes[node, Y], nodes[node, MASS] = x, y, mass
    nodes[node, HALF], nodes[node, CX], nodes[node, CY] = half, cx, cy
    held[node] = body
    for k in range(4):
        children[node, k] = 0


@inline
def sprout(nodes, children, held, node, leaf, body, x, y, mass):
    east, north = x > nodes[node, CX], y > nodes[node, CY]
    h = nodes[node, HALF] / 2
    cx = nodes[node, CX] + (h if east else -h)
    cy = nodes[node, CY] + (h if north else -h)
    children[node, east + 2 * north] = leaf
    start(nodes, children, held, leaf, cx, cy, h, body, x, y, mass)


@njit
def run(x, y, vx, vy, mass, dt, steps):
    room = 8 * len(x) + DEEPEST
    nodes, held = np.empty((room, 6)), np.empty(room, np.int32)
    children, stack = np.empty((room, 4), np.uint32), np.empty(4 * DEEPEST, np.uint32)
    for _ in range(steps):
        half = max(np.abs(x).max(), np.abs(y).max())
        start(nodes, children, held, 0, 0.0, 0.0, half, 0, x[0], y[0], mass[0])
        count = 1
        for b in range(1, len(x)):
            node = 0
            while True:
                old = held[node]
                if old != BRANCH:
                    sprout(nodes, children, held, node, count, old, x[old], y[old], mass[old])
                    held[node] = BRANCH
                    count += 1
                m = nodes[node, MASS]
                nodes[node, X] = (nodes[node, X] * m + x[b] * mass[b]) / (m + mass[b])
                nodes[node, Y] = (nodes[node, Y] * m + y[b] * mass[b]) / (m + mass[b])
                nodes[node, MASS] = m + mass[b]
                child = children[node, (x[b] > nodes[node, CX]) + 2 * (y[b] > nodes[node, CY])]
                if not child:
                    sprout(nodes, children, held, node, count, b, x[b], y[b], mass[b])
                    count += 1
                    break
                node = child
        for b in range(len(x)):
            ax = ay = 0.0
            stack[0], top = 0, 1
            while top:
                top -= 1
                at = stack[top]
                if held[at] == b:
                    continue
                dx, dy = nodes[at, X] - x[b], nodes[at, Y] - y[b]
                r2 = dx * dx + dy * dy + SOFTENING**2
                if held[at] != BRANCH or (2 * nodes[at, HALF]) ** 2 < THETA**2 * r2:
                    pull = nodes[at, MASS] / (r2 * math.sqrt(r2))
                    ax += pull * dx
                    ay += pull * dy
                else:
                    for k in range(4):
                        stack[top] = children[at, k]
                        top += children[at, k] != 0
            vx[b] += ax * dt
            vy[b] += ay * dt
        for b in range(len(x)):
            x[b] += vx[b] * dt
            y[b] += vy[b] * dt
    return np.sum(0.5 * mass * (vx**2 + vy**2))
