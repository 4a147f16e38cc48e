"""The closeness centrality of some junctions of a road network, by Dijkstra's algorithm."""

import heapq
import math
import random


def shortest_paths(graph, source):
    distance = {source: 0.0}
    queue = [(0.0, source)]
    while queue:
        d, node = heapq.heappop(queue)
        if d > distance[node]:
            continue
        for neighbour, length in graph[node]:
            candidate = d + length
            if candidate < distance.get(neighbour, math.inf):
                distance[neighbour] = candidate
                heapq.heappush(queue, (candidate, neighbour))
    return distance


def run(graph, sources):
    closeness = []
    for source in sources:
        distance = shortest_paths(graph, source)
        closeness.append((len(distance) - 1) / sum(distance.values()))
    return closeness


def inputs(scale):
    random.seed(3)
    side = max(5, round(100 * scale**0.5))
    graph = {node: [] for node in range(side * side)}
    for node in graph:
        right = [node + 1] if (node + 1) % side else []
        for other in [*right, node + side]:
            if other in graph:
                length = random.uniform(1, 10)
                graph[node].append((other, length))
                graph[other].append((node, length))
    return graph, random.sample(range(len(graph)), 16)
