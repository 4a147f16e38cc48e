"""Plain Python that the tracer follows in place of the containers that CPython has in C.

A dict, a set or a deque that changes at run time is an object of a class here, over lists in the
heap. Sorting, `heapq` and `bisect` are functions over lists. Start at `steps.py`, which has the few
operations that the tracer must know by itself. `array_likes.py` begins another group, for arrays
with labels or masks.
"""

import collections
from typing import Any

from pijit.tracer.restated.deques import Deque
from pijit.tracer.restated.tables import Counter, DefaultDict, Dict, FrozenSet, Set

RESTATED: dict[type, Any] = {
    dict: Dict,
    collections.defaultdict: DefaultDict,
    collections.Counter: Counter,
    set: Set,
    frozenset: FrozenSet,
    collections.deque: Deque,
}
