import numpy as np

from . import njit

SOLID, PORE, SEEN = range(3)


def convert(image, threshold):
    return np.array(image), threshold


@njit
def run(image, threshold):
    rows, cols = image.shape
    stride = cols + 2
    state = np.full((rows + 2) * stride, SOLID, np.uint8)
    for r in range(rows):
        for c in range(cols):
            state[(r + 1) * stride + c + 1] = image[r, c] < threshold
    queue, keys, count = np.empty(image.size, np.int32), np.empty(image.size, np.int64), 0
    for first in range(len(state)):
        if state[first] != PORE:
            continue
        state[first], queue[0] = SEEN, first
        area, end, perimeter = 0, 1, 0
        while area < end:
            for step in (-stride, stride, -1, 1):
                cell = queue[area] + step
                perimeter += state[cell] == SOLID
                if state[cell] == PORE:
                    state[cell], queue[end] = SEEN, cell
                    end += 1
            area += 1
        keys[count] = area << 32 | perimeter
        count += 1
    keys = np.sort(keys[:count])[::-1]
    return np.stack((keys >> 32, keys & 0xFFFFFFFF), axis=1)
