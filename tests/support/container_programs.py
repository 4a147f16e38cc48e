"""Everyday programs on lists, objects, dicts and sets. Each comes with its arguments."""

import bisect
import collections
import enum
import heapq
import types
from dataclasses import dataclass

import numpy as np

PROGRAMS = {}
X = np.random.default_rng(0).normal(size=40)
PAIRS = [(i % 7, float(x)) for i, x in enumerate(X)]
GRAPH = [[(3 * i + k) % 20 for k in range(i % 4)] for i in range(1, 21)]


def program(*args):
    def register(function):
        PROGRAMS[function.__name__] = function, args
        return function

    return register


@dataclass
class Body:
    x: float
    v: float
    name: str = "body"

    def step(self, dt):
        self.v -= dt * self.x
        self.x += dt * self.v


class Heavy(Body):
    def step(self, dt):
        self.x += 0.5 * dt


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __lt__(self, other):
        return self.x < other.x


class Node:
    def __init__(self, key, parent=None):
        self.key, self.parent, self.left, self.right = key, parent, None, None

    def insert(self, key):
        node = self
        while True:
            if key < node.key:
                if node.left is None:
                    node.left = Node(key, node)
                    return
                node = node.left
            else:
                if node.right is None:
                    node.right = Node(key, node)
                    return
                node = node.right


class Bead:
    def __init__(self, position):
        self.position, self.velocity = position, np.zeros(len(position))


Point = collections.namedtuple("Point", "x y")


def tree_of(keys):
    root = Node(0.0)
    for key in keys:
        root.insert(key)
    return root


# Lists


@program(X)
def mixed_numbers(x):
    levels = [0, 0.5, x[0], True]
    for each in x:
        levels.append(max(0, levels[-2] - each) if each > 0 else len(levels))
    return levels, np.array(levels), sum(levels)


@program(GRAPH)
def breadth_first(graph):
    depth, queue = [None] * len(graph), [1]
    depth[1] = 0
    for node in queue:
        for other in graph[node]:
            if depth[other] is None:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth, queue


@program(X)
def ragged_bins(x):
    bins = [[] for _ in range(5)]
    for each in x:
        bins[int(each * 7) % 5].append(each)
    return bins, bins[2], [len(each) for each in bins]


@program(X, 30)
def table_of_rows(x, n):
    table = [[0.0] * n for _ in range(n)]
    for i in range(1, n):
        for j in range(1, n):
            table[i][j] = max(table[i - 1][j], table[i][j - 1]) + float(x[i] * x[j])
    return table[-1][-1], np.array(table), table


@program(X)
def one_row_many_times(x):
    rows = [[0.0, 1.0]] * 200
    for i in range(len(x)):
        rows[i][0] += float(x[i])
    return rows


@program(X)
def all_methods(x):
    items, found = [1.0, 2.0], []
    for i in range(len(x)):
        items.insert(i % 5 - 2, float(x[i]))
        if i % 4 == 0:
            items.remove(items[len(items) // 2])
        if i % 7 == 0:
            items.reverse()
            items += items[:1]
        if i % 9 == 8:
            del items[1:3]
            items[1:2] = [0.5, 0.25, items.pop(0)]
        found.append((items.index(items[-1]), items.count(0.5), 2.0 in items))
    return items, found, items[::-3], items + items[2:], items * 2, items == items.copy()


@program(X)
def sorting(x):
    pairs = [(round(each), i) for i, each in enumerate(x.tolist())]
    order = sorted(range(len(x)), key=lambda i: x[i] // 1, reverse=True)
    pairs.sort()
    return pairs, order, min(pairs), max(pairs, key=lambda pair: -pair[1]), sorted([x[0], x[1]])


@program([*map(list, GRAPH)], 3)
def outside_lists_change(graph, shift):
    for i in range(len(graph)):
        row = graph[i]
        if len(row) > 2:
            row.pop()
        elif row:
            row[0] += shift
        else:
            row.append(graph[i - 1])


@program([*range(300)], X)
def outside_items_change_type(items, x):
    for i in range(len(x)):
        items[5 * i] = x[i] if x[i] > 0 else None


@program(PAIRS, [{"k": 1.0 + k, "n": k} for k in range(7)])
def tuples_and_records(pairs, kinds):
    out = []
    for kind, x in pairs:
        record = kinds[kind]
        record["n"] += 1
        out.append({"point": Point(x * record["k"], kind), "kind": record})
    return out


@program(X)
def list_as_index(x):
    total = 0.0
    for i in range(len(x)):
        near = [j for j in range(len(x)) if j != i and abs(x[i] - x[j]) < 0.1]
        total += x[near].sum() + ([total, 1.0] - x[i])[1]
    return total


@program([np.arange(1.0 + n % 5) for n in range(30)], np.arange(40) % 30)
def arrays_of_many_shapes(arrays, picks):
    out = []
    for pick in picks:
        arrays[pick] += 1.0
        out.append(arrays[pick][::-1] * 2)
        out.append(arrays[pick])
    return out


# Objects


@program([Body(x, 0.0, f"b{i}") if i % 3 else Heavy(x, 1) for i, x in enumerate(X.tolist())])
def bodies_of_two_classes(bodies):
    fastest = None
    for _ in range(6):
        for body in bodies:
            body.step(0.1)
            if body.name != "b7" and (fastest is None or body.v > fastest.v):
                fastest = body
    return fastest, fastest.name, fastest is bodies[3]


@program(X)
def vectors_on_a_path(x):
    position, path = Vector(0.0, 0.0), []
    for each in x:
        position = position + Vector(each, 1.0)
        if each > 0:
            path.append(position)
    return path, position, sorted(path)[0]


@program(X)
def builds_a_tree(x):
    return tree_of(x)


@program(tree_of(X.tolist()), X * 0.7)
def grows_an_outside_tree(root, x):
    for each in x:
        root.insert(float(each))


def _height(node):
    if node is None:
        return 0
    node.key += 1.0
    return 1 + max(_height(node.left), _height(node.right))


@program(X)
def recursion_over_a_tree(x):
    root = tree_of(x)
    return _height(root), root


@program([Bead(np.array([x, 1.0, 2.0])) for x in X])
def objects_with_arrays(beads):
    for _ in range(5):
        for bead in beads:
            bead.velocity += 0.1 * bead.position
            bead.position = bead.position - bead.velocity
    return np.array([bead.position for bead in beads]), beads[2].velocity


@program(X)
def two_names(x):
    first = last = Node(0.0)
    for each in x:
        last.right = last = Node(each) if each > 0 else last
        last.left = first
    return first, last


# Dicts, sets and queues


@program(X)
def tally(x):
    counts = {}
    for each in x:
        cell = (int(each), each > 0)
        counts[cell] = counts.get(cell, 0) + 1
    return counts, max(counts, key=counts.get), [k for k, n in counts.items() if n > 2]


@program(X)
def keys_of_many_types(x):
    table = {"start": 0.0, 1: 1.0}
    for i in range(len(x)):
        key = x[i] // 0.5 if i % 3 else i % 4
        if key in table:
            table["start"] += table.pop(key)
        else:
            table[key] = float(i)
    return table, len(table), sum(table.values())


@program(PAIRS)
def grouping(pairs):
    groups, counts = collections.defaultdict(list), collections.Counter()
    for kind, x in pairs:
        groups[kind].append(x)
        counts[kind % 3] += 1
    return groups, counts, counts.most_common(2), {k: sum(v) for k, v in groups.items()}


@program({i: {j: 1.0 + (i * j) % 3 for j in row} for i, row in enumerate(GRAPH)})
def shortest_paths(graph):
    done, heap = {}, [(0.0, 1)]
    while heap:
        distance, node = heapq.heappop(heap)
        if node not in done:
            done[node] = distance
            for other, length in graph[node].items():
                heapq.heappush(heap, (distance + length, other))
    return done


@program({0: 0.0}, X)
def outside_memo(memo, x):
    for each in x:
        memo[int(3 * each)] = memo.setdefault(int(3 * each), 1.0) + 1


@program(GRAPH)
def flood(graph):
    seen, front = {1}, collections.deque([1])
    while front:
        for other in graph[front.popleft()]:
            if other not in seen:
                seen.add(other)
                front.append(other)
    return seen, sorted(seen), front


@program(X)
def set_algebra(x):
    low, high = {int(4 * each) for each in x if each < 0.5}, {int(4 * each) for each in x[:20]}
    low.discard(0)
    return sorted(low & high), len(low | high), sorted(high - low)


@program(X, collections.deque([1.0], maxlen=5))
def window(x, recent):
    both, means = collections.deque(), []
    for each in x:
        recent.append(float(each))
        means.append(sum(recent) / len(recent))
        both.appendleft(each) if each > 0 else both.append(each)
        both.rotate(2)
    return means, both, both[3]


@program(X)
def heaps_and_bisection(x):
    heap, ordered = [float(each) for each in x], []
    heapq.heapify(heap)
    for each in x[:10]:
        bisect.insort(ordered, heapq.heappushpop(heap, float(each)))
    return heap, ordered, bisect.bisect_left(ordered, -1.0), heapq.nlargest(3, heap)


@program(["ab", "c", "d", "e", "f", "g", "c"] * 20)
def counts_words(words):
    counts = {}
    for word in words:
        if word != "d":
            counts[word] = counts.get(word, 0) + 1
    return counts, counts["c"]


@program({0: [1.5, 2.0], 3: [0.5]}, 9)
def lists_or_a_default(groups, n):
    total = 0.0
    for key in range(n):
        for place, x in enumerate(groups.get(key % 4, ())):
            total += place * x
        for x in groups.get(key % 5, []):
            total += x
    return total


@program(np.linspace(0, 1, 60))
def leaves_a_short_list_early(x):
    for place, item in enumerate(x.tolist(), 1):
        if item * item > 0.8:
            return place
    return None


@program(np.arange(40) * 7 % 25, 5)
def neighbours_in_a_grid(sites, n):
    grid, found = [[0] * n for _ in range(3 * n)], collections.Counter()
    for site in sites:
        row, col = divmod(int(site), n)
        for r, c in ((row - 1, col), (row + 1, col), (row, col - 1), (row, col + 1)):
            grid[r][c % n] += grid[row][col] + grid[r][col] + 1
            found[grid[r][c % n] % 3, c] += grid[row][col] + found[0, col]
    return grid, found


@program(collections.deque([1.0, 2.0, 3.0, 4.0]), 6)
def deque_changes_during_a_loop(queue, n):
    for _ in range(n):
        queue.append(queue.popleft())
        for item in queue:
            queue[-1] = queue[-1] / 2 + item
    return queue


@program(X)
def rarer_methods(x):
    keys = [int(3 * each) for each in x]
    counts, queue, small = collections.Counter(keys), collections.deque(keys), set(keys[:9])
    counts.subtract(keys[::2])
    queue.popleft()
    queue.remove(keys[5])
    found = queue.count(0), queue.index(keys[-1])
    return counts, queue, found, small <= set(keys), small >= set(keys), small.issubset(keys[:4])


class Phase(enum.IntEnum):
    SOLID = 0
    LIQUID = 1


@program(np.arange(9) % 3, np.arange(9, dtype=np.float32) / 10)
def keys_that_only_seem_to_differ_or_agree(phases, narrow):
    heat, seen = {Phase.SOLID: 1.0, Phase.LIQUID: 10.0}, {each for each in narrow}
    found = [i / 10 in seen for i in range(len(narrow))]
    return (
        sum(heat.get(each, 0.0) for each in phases),
        collections.Counter(phases)[Phase.LIQUID],
        found,
    )


@program(X, np.array([200, 250], np.uint8))
def updates_in_place(x, places):
    other = keys = {int(3 * each) for each in x}
    keys &= {0, 1, 9}
    same = queue = collections.deque(range(300))
    queue += x.tolist()
    for _ in range(60):
        queue.popleft()
    return sorted(other), [same[place] for place in places], np.mean(queue)


@program(np.int64(6))
def retraces_a_path(goal):
    came, todo = {}, [0]
    while todo:
        if (place := todo.pop()) == goal:
            path = [place]
            while path[-1] in came:
                path.append(came[path[-1]])
            return path
        came[place + 1] = place
        todo.append(place + 1)


@program(X.reshape(20, 2), list(range(9)))
def groups_of_rows(points, items):
    groups = [[] for _ in range(2)]
    for point in points:
        groups[int(point[0] > 0)].append(point)
    for item in items[::2]:
        items.remove(item)
    return [np.mean(each, axis=0) for each in groups]


@program(X)
def counts_what_a_generator_gives(x):
    return collections.Counter(int(each) for each in x), dict((int(each), each) for each in x)


@program(types.SimpleNamespace(last=np.array([None])), X)
def replaces_a_placeholder(state, x):
    for each in x:
        state.last = np.array([each, 2 * each])
    return len(x)


@program(X.reshape(20, 2))
def collects_the_ends_of_inner_loops(starts):
    def settled(start):
        point = start.copy()
        while abs(point).max() > 0.5:
            point = point / 2
        return point, point[0] > 0

    return [settled(start) for start in starts for _ in range(7)]
