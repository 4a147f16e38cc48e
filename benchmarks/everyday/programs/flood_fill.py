"""The area and the perimeter of each pore in a thresholded image, by flood fill."""

import random
from collections import deque


def neighbours(cell):
    row, col = cell
    return [(row - 1, col), (row + 1, col), (row, col - 1), (row, col + 1)]


def run(image, threshold):
    rows, cols = len(image), len(image[0])
    pores = {(r, c) for r in range(rows) for c in range(cols) if image[r][c] < threshold}
    seen = set()
    regions = []
    for r in range(rows):
        for c in range(cols):
            if (r, c) not in pores or (r, c) in seen:
                continue
            seen.add((r, c))
            queue = deque([(r, c)])
            area = perimeter = 0
            while queue:
                area += 1
                for cell in neighbours(queue.popleft()):
                    if cell not in pores:
                        perimeter += 1
                    elif cell not in seen:
                        seen.add(cell)
                        queue.append(cell)
            regions.append((area, perimeter))
    return sorted(regions, reverse=True)


def inputs(scale):
    random.seed(6)
    side = max(8, round(400 * scale**0.5))
    return [[random.random() for _ in range(side)] for _ in range(side)], 0.55
