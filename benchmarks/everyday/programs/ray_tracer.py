"""A ray tracer with shadows and reflections, of spheres on a floor."""

import math


class Vec:
    def __init__(self, x, y, z):
        self.x = x
        self.y = y
        self.z = z

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, k):
        return Vec(self.x * k, self.y * k, self.z * k)

    def dot(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self):
        return self * (1 / math.sqrt(self.dot(self)))


class Sphere:
    def __init__(self, centre, radius, colour, mirror):
        self.centre = centre
        self.radius = radius
        self.colour = colour
        self.mirror = mirror

    def intersect(self, origin, direction):
        offset = origin - self.centre
        b = offset.dot(direction)
        discriminant = b * b - offset.dot(offset) + self.radius**2
        if discriminant < 0:
            return None
        t = -b - math.sqrt(discriminant)
        return t if t > 1e-6 else None

    def normal_at(self, point):
        return (point - self.centre).unit()


class Plane:
    def __init__(self, point, normal, colour, mirror):
        self.point = point
        self.normal = normal
        self.colour = colour
        self.mirror = mirror

    def intersect(self, origin, direction):
        slope = direction.dot(self.normal)
        if abs(slope) < 1e-9:
            return None
        t = (self.point - origin).dot(self.normal) / slope
        return t if t > 1e-6 else None

    def normal_at(self, point):
        return self.normal


def trace(scene, light, origin, direction, depth):
    nearest, distance = None, math.inf
    for shape in scene:
        t = shape.intersect(origin, direction)
        if t is not None and t < distance:
            nearest, distance = shape, t
    if nearest is None:
        return Vec(0.2, 0.3, 0.5)
    point = origin + direction * distance
    normal = nearest.normal_at(point)
    to_light = (light - point).unit()
    brightness = 0.1
    if not any(shape.intersect(point, to_light) is not None for shape in scene):
        brightness += max(0.0, normal.dot(to_light))
    colour = nearest.colour * brightness
    if depth > 0 and nearest.mirror > 0:
        reflected = direction - normal * (2 * direction.dot(normal))
        colour = colour + trace(scene, light, point, reflected, depth - 1) * nearest.mirror
    return colour


def run(scene, light, width, height):
    eye = Vec(0.0, 1.0, -4.0)
    image = []
    for j in range(height):
        row = []
        for i in range(width):
            direction = Vec((i - width / 2) / height, (height / 2 - j) / height, 1.0).unit()
            colour = trace(scene, light, eye, direction, 3)
            row.append((colour.x, colour.y, colour.z))
        image.append(row)
    return image


def inputs(scale):
    scene = [Plane(Vec(0.0, 0.0, 0.0), Vec(0.0, 1.0, 0.0), Vec(0.7, 0.7, 0.7), 0.2)]
    for k in range(6):
        centre = Vec(1.7 * math.cos(k), 0.6, 1.0 + 1.7 * math.sin(k))
        scene.append(Sphere(centre, 0.6, Vec(k / 6, 0.5, 1 - k / 6), 0.3 * (k % 3)))
    height = max(6, round(96 * scale**0.5))
    return scene, Vec(5.0, 8.0, -5.0), height * 4 // 3, height
