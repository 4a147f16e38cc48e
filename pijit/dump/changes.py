"""`changes` compares the code before a pass with that after it."""

import bisect
import difflib
import itertools
import re
from collections import Counter
from collections.abc import Hashable

from pijit.dump.records import Change, Code

# These differ once anything before them has come or gone, which is no change of their own.
_NUMBERED = re.compile(r"%[^\s,:)]+|(?<=\b[bvr])\d+|(?<=nest|task|_AT\()\d+|, call=\d+|pj_places.*")


def changes(old: Code, new: Code) -> list[Change]:
    """Return the changes in order. `difflib` is quadratic, so it only gets what anchors leave."""
    before, after = _essences(old), _essences(new)
    anchors = [(-1, -1), *_anchors(before, after), (len(before), len(after))]
    found = []
    for (old_start, new_start), (old_stop, new_stop) in itertools.pairwise(anchors):
        olds, news = slice(old_start + 1, old_stop), slice(new_start + 1, new_stop)
        if before[olds] != after[news]:
            steps = difflib.SequenceMatcher(None, before[olds], after[news]).get_opcodes()
            lines, at = old["lines"][olds], news.start
            found += [
                Change(start=at + start, stop=at + stop, removed=lines[first:last])
                for kind, first, last, start, stop in steps
                if kind != "equal"
            ]
    return found


def _essences(code: Code) -> list[Hashable]:
    """Return each line without its numbering, and with its origin, which tells like lines apart."""
    places: list[Hashable] = [None] * len(code["lines"])
    for each in code["origins"]:
        places[each["start"] : each["stop"]] = each["places"][:1] * (each["stop"] - each["start"])
    texts = (_NUMBERED.sub("", line.strip()) for line in code["lines"])
    pairs = zip(texts, places, strict=True)
    return [(text, place if text.endswith((";", ")")) else None) for text, place in pairs]


def _anchors(before: list[Hashable], after: list[Hashable]) -> list[tuple[int, int]]:
    """Return the numbers on both sides of the most lines that occur once and keep their order."""
    old_counts, new_counts = Counter(before), Counter(after)
    moved_to = {line: number for number, line in enumerate(after) if new_counts[line] == 1}
    pairs = [(n, moved_to[x]) for n, x in enumerate(before) if old_counts[x] == 1 and x in moved_to]
    ends: list[tuple[int, int]] = []  # of the best run of each length
    previous = {}
    for pair in pairs:
        length = bisect.bisect(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1 : length] if length else []
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    for pair in run:  # which grows meanwhile
        run += previous[pair]
    return run[::-1]
