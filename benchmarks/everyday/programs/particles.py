"""Molecular dynamics of soft discs in a periodic box, with a dict of cells to find neighbours."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass

STIFFNESS = 100.0


@dataclass
class Particle:
    x: float
    y: float
    vx: float
    vy: float
    fx: float = 0.0
    fy: float = 0.0


def compute_forces(particles, box):
    cells = defaultdict(list)
    for p in particles:
        p.fx = p.fy = 0.0
        cells[int(p.x), int(p.y)].append(p)
    energy = 0.0
    for (i, j), members in cells.items():
        for di in (-1, 0, 1):
            for dj in (-1, 0, 1):
                for q in cells.get(((i + di) % box, (j + dj) % box), []):
                    for p in members:
                        if p is q:
                            continue
                        dx, dy = p.x - q.x, p.y - q.y
                        dx -= box * round(dx / box)
                        dy -= box * round(dy / box)
                        r2 = dx * dx + dy * dy
                        if r2 < 1:
                            r = math.sqrt(r2)
                            push = STIFFNESS * (1 - r) / r
                            p.fx += push * dx
                            p.fy += push * dy
                            energy += STIFFNESS * (1 - r) ** 2 / 4
    return energy


def run(particles, box, dt, steps):
    energies = []
    for _ in range(steps):
        potential = compute_forces(particles, box)
        for p in particles:
            p.vx += p.fx * dt
            p.vy += p.fy * dt
            p.x = (p.x + p.vx * dt) % box
            p.y = (p.y + p.vy * dt) % box
        kinetic = sum(p.vx**2 + p.vy**2 for p in particles) / 2
        energies.append((potential, kinetic))
    return energies


def inputs(scale):
    random.seed(5)
    box = max(4, round(30 * scale**0.5))
    particles = []
    for _ in range(box * box):
        x, y = random.uniform(0, box), random.uniform(0, box)
        particles.append(Particle(x, y, random.gauss(0, 1), random.gauss(0, 1)))
    return particles, box, 0.005, 30
