import random

import numpy as np

from . import adopt_random_state, njit

SUSCEPTIBLE, INFECTED, RECOVERED = range(3)


def convert(*args):
    adopt_random_state()
    return args


@njit
def run(n, links, transmission, waning, days):
    ends, starts = np.empty((links, 2), np.uint32), np.zeros(n + 1, np.int64)
    for k in range(links):
        a = random.randrange(n)
        b = random.randrange(n)
        ends[k, 0], ends[k, 1] = a, b
        if a != b:
            starts[a + 1] += 1
            starts[b + 1] += 1
    starts = np.cumsum(starts)
    contacts, filled = np.empty(starts[n], np.uint32), starts.copy()
    for k in range(links):
        if ends[k, 0] != ends[k, 1]:
            for side in range(2):
                contacts[filled[ends[k, side]]] = ends[k, 1 - side]
                filled[ends[k, side]] += 1
    state, days_left = np.zeros(n, np.uint8), np.zeros(n, np.int8)
    for p in range(10):
        state[p], days_left[p] = INFECTED, random.randint(4, 10)
    history, infectious = np.zeros((days, 3), np.int64), np.empty(n, np.uint32)
    for day in range(days):
        count = 0
        for p in range(n):
            infectious[count] = p
            count += state[p] == INFECTED
        for person in infectious[:count]:
            for k in range(starts[person], starts[person + 1]):
                if state[contacts[k]] == SUSCEPTIBLE and random.random() < transmission:
                    state[contacts[k]], days_left[contacts[k]] = INFECTED, random.randint(4, 10)
        for p in range(n):
            if state[p] == INFECTED:
                days_left[p] -= 1
                if days_left[p] == 0:
                    state[p] = RECOVERED
            elif state[p] == RECOVERED and random.random() < waning:
                state[p] = SUSCEPTIBLE
            history[day, state[p]] += 1
    return history
