"""Gravity in the plane by the method of Barnes and Hut, with a quadtree of objects."""

import math
import random

THETA = 0.6
SOFTENING = 0.01


class Body:
    def __init__(self, x, y, vx, vy, mass):
        self.x, self.y = x, y
        self.vx, self.vy = vx, vy
        self.mass = mass


class Node:
    def __init__(self, cx, cy, half):
        self.cx, self.cy, self.half = cx, cy, half
        self.mass = 0.0
        self.x = self.y = 0.0
        self.body = None
        self.children = None

    def insert(self, body):
        if self.mass == 0:
            self.body = body
        else:
            if self.children is None:
                self.children = [None] * 4
                self.child_for(self.body).insert(self.body)
                self.body = None
            self.child_for(body).insert(body)
        total = self.mass + body.mass
        self.x = (self.x * self.mass + body.x * body.mass) / total
        self.y = (self.y * self.mass + body.y * body.mass) / total
        self.mass = total

    def child_for(self, body):
        east, north = body.x > self.cx, body.y > self.cy
        index = east + 2 * north
        if self.children[index] is None:
            h = self.half / 2
            cx = self.cx + h if east else self.cx - h
            cy = self.cy + h if north else self.cy - h
            self.children[index] = Node(cx, cy, h)
        return self.children[index]

    def acceleration(self, body):
        if self.body is body:
            return 0.0, 0.0
        dx, dy = self.x - body.x, self.y - body.y
        r = math.sqrt(dx * dx + dy * dy + SOFTENING**2)
        if self.children is None or 2 * self.half < THETA * r:
            pull = self.mass / (r * r * r)
            return pull * dx, pull * dy
        ax = ay = 0.0
        for child in self.children:
            if child is not None:
                cx, cy = child.acceleration(body)
                ax += cx
                ay += cy
        return ax, ay


def run(bodies, dt, steps):
    for _ in range(steps):
        root = Node(0.0, 0.0, max(max(abs(b.x), abs(b.y)) for b in bodies))
        for body in bodies:
            root.insert(body)
        for body in bodies:
            ax, ay = root.acceleration(body)
            body.vx += ax * dt
            body.vy += ay * dt
        for body in bodies:
            body.x += body.vx * dt
            body.y += body.vy * dt
    return sum(0.5 * b.mass * (b.vx**2 + b.vy**2) for b in bodies)


def inputs(scale):
    random.seed(4)
    n = max(10, round(1000 * scale))
    bodies = []
    for _ in range(n):
        x, y = random.gauss(0, 1), random.gauss(0, 1)
        bodies.append(Body(x, y, -0.3 * y, 0.3 * x, 1 / n))
    return bodies, 0.01, 4
