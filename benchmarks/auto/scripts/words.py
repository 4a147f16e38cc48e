"""Strings, dicts and recursion, where there is nothing to gain."""

import argparse
import inspect


def checksum(word: str) -> int:
    total = 0
    for letter in word:
        total = (31 * total + ord(letter)) % 1_000_003
    return total


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def main() -> None:
    text, counts, total = inspect.getsource(argparse), {}, 0
    for _ in range(400):
        for line in text.splitlines():
            for word in line.split():
                word = word.strip(".,").lower()
                counts[word] = counts.get(word, 0) + 1
                total += checksum(word)
    print(len(counts), total, fibonacci(33))


main()
