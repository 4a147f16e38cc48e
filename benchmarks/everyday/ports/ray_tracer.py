import math

import numpy as np

from ..programs.ray_tracer import Sphere
from . import inline, njit

# The columns of a shape's row. A plane has no radius, and a sphere no normal.
PLACE, NORMAL, COLOUR, RADIUS, MIRROR = 0, 3, 6, 9, 10


def convert(scene, light, width, height):
    def parts(v):
        return v.x, v.y, v.z

    rows = [
        (*parts(s.centre), 0, 0, 0, *parts(s.colour), s.radius, s.mirror)
        if isinstance(s, Sphere)
        else (*parts(s.point), *parts(s.normal), *parts(s.colour), 0, s.mirror)
        for s in scene
    ]
    return np.array(rows), parts(light), width, height


@njit
def add(a, b):
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@njit
def sub(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@njit
def times(a, k):
    return a[0] * k, a[1] * k, a[2] * k


@njit
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit
def unit(a):
    return times(a, 1 / math.sqrt(dot(a, a)))


@inline
def vector(scene, k, column):
    return scene[k, column], scene[k, column + 1], scene[k, column + 2]


@njit
def intersect(place, normal, radius, origin, direction):
    if radius:
        offset = sub(origin, place)
        b = dot(offset, direction)
        discriminant = b * b - dot(offset, offset) + radius * radius
        if discriminant < 0:
            return math.inf
        t = -b - math.sqrt(discriminant)
    else:
        slope = dot(direction, normal)
        if abs(slope) < 1e-9:
            return math.inf
        t = dot(sub(place, origin), normal) / slope
    return t if t > 1e-6 else math.inf


@njit
def run(scene, light, width, height):
    image = np.empty((height, width, 3))
    for j in range(height):
        for i in range(width):
            point = 0.0, 1.0, -4.0
            direction = unit(((i - width / 2) / height, (height / 2 - j) / height, 1.0))
            colour, weight = (0.0, 0.0, 0.0), 1.0
            for _ in range(4):
                nearest, distance = -1, math.inf
                for k in range(len(scene)):
                    place, facing = vector(scene, k, PLACE), vector(scene, k, NORMAL)
                    t = intersect(place, facing, scene[k, RADIUS], point, direction)
                    if t < distance:
                        nearest, distance = k, t
                if nearest < 0:
                    colour = add(colour, times((0.2, 0.3, 0.5), weight))
                    break
                point = add(point, times(direction, distance))
                if scene[nearest, RADIUS]:
                    normal = unit(sub(point, vector(scene, nearest, PLACE)))
                else:
                    normal = vector(scene, nearest, NORMAL)
                to_light = unit(sub(light, point))
                brightness = 0.1
                for k in range(len(scene)):
                    place, facing = vector(scene, k, PLACE), vector(scene, k, NORMAL)
                    if intersect(place, facing, scene[k, RADIUS], point, to_light) < math.inf:
                        break
                else:
                    brightness += max(0.0, dot(normal, to_light))
                colour = add(colour, times(vector(scene, nearest, COLOUR), brightness * weight))
                weight *= scene[nearest, MIRROR]
                if weight == 0:
                    break
                direction = sub(direction, times(normal, 2 * dot(direction, normal)))
            image[j, i, 0], image[j, i, 1], image[j, i, 2] = colour
    return image
