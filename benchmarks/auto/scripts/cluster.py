"""The hot loops are in methods. The motion is chaotic, so one other bit would show."""

import math

import numpy as np


class Cluster:
    def __init__(self, count: int) -> None:
        rng = np.random.default_rng(0)
        self.position = rng.normal(size=(count, 3))
        self.velocity = 0.1 * rng.normal(size=(count, 3))
        self.mass = rng.uniform(0.5, 1, count)
        self.steps = 0

    def accelerations(self) -> np.ndarray:
        result = np.zeros_like(self.position)
        for i in range(len(self.mass)):
            for j in range(len(self.mass)):
                if i != j:
                    dx = self.position[j, 0] - self.position[i, 0]
                    dy = self.position[j, 1] - self.position[i, 1]
                    dz = self.position[j, 2] - self.position[i, 2]
                    pull = self.mass[j] / math.sqrt(dx * dx + dy * dy + dz * dz + 0.01) ** 3
                    result[i, 0] += pull * dx
                    result[i, 1] += pull * dy
                    result[i, 2] += pull * dz
        return result

    def step(self, dt: float) -> None:
        self.velocity += dt * self.accelerations()
        self.position += dt * self.velocity
        self.steps += 1


cluster = Cluster(40)
while cluster.steps < 8000:
    cluster.step(0.002)
print(cluster.steps, cluster.position[0].tolist())
