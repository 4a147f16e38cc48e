import numpy as np

from . import njit


def convert(graph, sources):
    starts = np.cumsum([0, *map(len, graph.values())])
    targets, lengths = zip(*(edge for edges in graph.values() for edge in edges), strict=True)
    return starts, np.array(targets, np.uint32), np.array(lengths), np.array(sources)


@njit
def run(starts, targets, lengths, sources):
    closeness = np.empty(len(sources))
    distance = np.empty(len(starts) - 1)
    keys, nodes = np.empty(len(targets) + 1), np.empty(len(targets) + 1, np.uint32)
    for s, source in enumerate(sources):
        distance[:] = np.inf
        distance[source] = 0.0
        keys[0], nodes[0], size = 0.0, source, 1
        reached, total = 0, 0.0
        while size:
            d, node = keys[0], nodes[0]
            size -= 1
            hole = 0
            while 2 * hole + 1 < size:
                child = 2 * hole + 1
                child += keys[child + 1] < keys[child]
                if keys[size] <= keys[child]:
                    break
                keys[hole], nodes[hole] = keys[child], nodes[child]
                hole = child
            keys[hole], nodes[hole] = keys[size], nodes[size]
            if d > distance[node]:
                continue
            reached += 1
            total += d
            for edge in range(starts[node], starts[node + 1]):
                candidate, neighbour = d + lengths[edge], targets[edge]
                if candidate < distance[neighbour]:
                    distance[neighbour] = candidate
                    hole = size
                    size += 1
                    while hole and candidate < keys[(hole - 1) >> 1]:
                        parent = (hole - 1) >> 1
                        keys[hole], nodes[hole] = keys[parent], nodes[parent]
                        hole = parent
                    keys[hole], nodes[hole] = candidate, neighbour
        closeness[s] = (reached - 1) / total
    return closeness
