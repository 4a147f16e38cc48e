"""An agent model of an epidemic on a network of contacts, with immunity that wanes."""

import random
from collections import Counter


class Person:
    def __init__(self):
        self.state = "susceptible"
        self.days_left = 0
        self.contacts = []

    def infect(self):
        self.state = "infected"
        self.days_left = random.randint(4, 10)

    def step(self, waning):
        if self.state == "infected":
            self.days_left -= 1
            if self.days_left == 0:
                self.state = "recovered"
        elif self.state == "recovered" and random.random() < waning:
            self.state = "susceptible"


def run(n, links, transmission, waning, days):
    people = [Person() for _ in range(n)]
    for _ in range(links):
        a, b = random.choice(people), random.choice(people)
        if a is not b:
            a.contacts.append(b)
            b.contacts.append(a)
    for person in people[:10]:
        person.infect()
    history = []
    for _ in range(days):
        infectious = [p for p in people if p.state == "infected"]
        for person in infectious:
            for contact in person.contacts:
                if contact.state == "susceptible" and random.random() < transmission:
                    contact.infect()
        for person in people:
            person.step(waning)
        census = Counter(p.state for p in people)
        history.append((census["susceptible"], census["infected"], census["recovered"]))
    return history


def inputs(scale):
    random.seed(7)
    n = max(20, round(5000 * scale))
    return n, 4 * n, 0.05, 0.03, 150
