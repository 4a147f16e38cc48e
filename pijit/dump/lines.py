"""These functions say where each line of the source runs, and how long it has taken."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from pijit._runtime.dispatch import Dispatcher
from pijit._runtime.timesheet import Spent
from pijit.dump.records import Activity, Excerpt, Line, Tier, Time
from pijit.executor.run.program import Program
from pijit.ir.analysis import every_node, host_calls
from pijit.ir.graph import Graph, Node
from pijit.ir.text_form import Place, places_of

# The seconds that samples of the stack found, by a line with its callers and by activity.
Samples = Mapping[tuple[tuple[Place, ...], Activity], float]
_Seconds = dict[tuple[tuple[Place, ...], Activity, bool], float]  # also by whether it is backward

ENTRY = 1.5e-6  # seconds of guards for a run of a graph, which a sample cannot tell from the run
_SPEED: tuple[Tier, ...] = "python", "numpy", "native"
_IN_GRAPHS = Spent.NATIVE, Spent.NUMPY, Spent.HOST
_ACTIVITIES: dict[Spent, Activity] = {
    Spent.NATIVE: "native",
    Spent.NUMPY: "numpy",
    Spent.ENTRY: "overhead",
}


def lines(
    dispatcher: Dispatcher,
    programs: Iterable[tuple[bool, Program]],
    source: Iterable[Excerpt],
    times: Iterable[Time],
) -> list[Line]:
    """Return a record for each line whose tier is known, with the slowest tier that it has.

    Each program comes with whether it is a backward pass.
    """
    tiers: dict[Place, set[Tier]] = defaultdict(set)
    most: Counter[tuple[Place, bool]] = Counter()  # since graphs may repeat each other
    for is_backward, program in programs:
        counts: Counter[tuple[Place, bool]] = Counter()
        for node in every_node(program.graph):
            for place in set(places_of(node.position)):
                counts[place, is_backward or node.is_backward] += 1
                tiers[place].add("native" if program.is_native else "numpy")
        most |= counts
    stops = [each.position for each in list(dispatcher.breaks)]
    stops += [x.position for each in dispatcher.variants for x in host_calls(each.runner.graph)]
    for place in (place for position in stops for place in places_of(position)[:1]):
        tiers[place].add("python")
    for time in times:
        if time["activity"] == "python" and time["places"]:
            tiers.setdefault(time["places"][0], {"python"})
    if dispatcher.context.calls and (dispatcher.referee.has_rejected or not dispatcher.variants):
        for each in source:
            for number in itertools.compress(itertools.count(each["first_line"]), each["lines"]):
                tiers[each["file"], number, each["function"]].add("python")
    return [
        Line(
            place=place,
            tier=min(tiers[place], key=_SPEED.index),
            ops=most[place, False],
            gradient_ops=most[place, True],
        )
        for place in sorted(tiers)
    ]


def times(dispatcher: Dispatcher, samples: Samples | None) -> list[Time]:
    """Join the times of profiled runs of the graphs with the samples, or else the timesheet."""
    seconds = _in_graphs(dispatcher)
    if samples is None:
        _add_timesheet(seconds, dispatcher)
    else:
        _add_samples(seconds, samples, dispatcher.visits())
    return [
        Time(places=list(places), activity=activity, is_backward=is_backward, seconds=amount)
        for (places, activity, is_backward), amount in sorted(seconds.items(), key=lambda x: -x[1])
        if amount > 0
    ]


def _add_samples(seconds: _Seconds, samples: Samples, runs: int) -> None:
    measured = dict(seconds)
    for (places, activity), amount in samples.items():
        shares = {key: part for key, part in measured.items() if key[1] == activity and part}
        if activity == "native" and not places:
            entries = min(amount, ENTRY * runs)
            seconds[(), "overhead", False] += entries
            amount -= entries
        if places or activity not in ("native", "numpy") or not shares:
            shares = {(places, activity, False): 1.0}
        whole = sum(shares.values())
        for key, part in shares.items():  # runs that were not timed went as those that were
            seconds[key] += amount * part / whole


def _add_timesheet(seconds: _Seconds, dispatcher: Dispatcher) -> None:
    """Add what `explain` knows. Profiled runs stand for its time in graphs, and set the scale."""
    sheet, profiled = dispatcher.timesheet.seconds, sum(seconds.values())
    if Spent.BACKWARD in sheet:  # which does not say where the backward pass ran
        return
    in_graphs = sum(sheet.get(account, 0.0) for account in _IN_GRAPHS)
    scale = profiled / in_graphs if profiled and in_graphs else 1.0
    functions = {x.position[:2]: x.position.function for x in dispatcher.breaks if x.position}
    for account, amount in sheet.items():
        if not isinstance(account, Spent):
            place = *account[:2], functions.get(account[:2], "")
            seconds[(place,), "python", False] += amount * scale
        elif account is Spent.TRACING:
            seconds[(), "compiling", False] += amount
        elif not (profiled and account in _IN_GRAPHS):
            seconds[(), _ACTIVITIES.get(account, "python"), False] += amount * scale


def _in_graphs(dispatcher: Dispatcher) -> _Seconds:
    times = +dispatcher.context.times.copy()
    nodes = [node for node in {node for node, _, _ in times} if node]
    hosts = set(host_calls(Graph("timed", nodes=nodes)))
    called_back = {x for node in nodes for graph in node.callbacks for x in every_node(graph)}

    def total(chosen: set[Node]) -> int:
        return sum(spent for (node, _, _), spent in times.items() if node in chosen)

    # A solver's time includes that of the graphs that it calls, which is counted on their lines.
    solvers = {node for node in nodes if node.callbacks}
    solvers_own = max(1 - total(called_back) / max(total(solvers), 1), 0)
    seconds: _Seconds = defaultdict(float)
    for (node, is_native, is_backward), spent in times.items():
        activity: Activity = "python" if node in hosts else "native" if is_native else "numpy"
        key = tuple(places_of(node.position if node else None)), activity, is_backward
        seconds[key] += spent / 1e9 * (solvers_own if node in solvers else 1)
    return seconds
