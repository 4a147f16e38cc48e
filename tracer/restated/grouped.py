"""These classes restate the groups of a Series and a DataFrame, as `array_likes.py` describes.

The keys are data from outside, so pandas itself says which rows belong together.
"""

import sys
from typing import Any

import numpy as np

from pijit.tracer.restated.array_likes import Function, RestatedArray, ask
from pijit.tracer.restated.labelled import Labelled, Series
from pijit.tracer.restated.steps import decline


def grouping_of(index: Any, by: Any, options: tuple[tuple[str, Any], ...]) -> Any:
    """Return the groups of a Series with this index."""
    return sys.modules["pandas"].Series(0.0, index).groupby(by, **dict(options))


def members_of(groups: Any) -> Any:
    """Return the number of each row's group, or the count of groups if it is in none.

    Return None if results get rows for groups that have no members.
    """
    grouper = groups._grouper  # `ngroup()` and `size()` would cost more than the statistic itself
    if not groups.observed and any(each._passed_categorical for each in grouper.groupings):
        return None
    numbers = grouper.ids if hasattr(grouper, "ids") else grouper.group_info[0]
    return np.where(numbers < 0, grouper.ngroups, numbers)


def labels_of(groups: Any) -> Any:
    return groups._grouper.result_index


class Grouped(RestatedArray):
    """This is the base for both kinds of groups. What reads only their data is left to pandas."""

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "Grouped":
        decline("this use of a DataFrame's groups is not compiled")

    def reduced(self, name: str, is_method: bool, axis: Any, ddof: Any) -> Any:
        decline("this reduction of groups is not compiled")

    def get(self, key: Any) -> Any:
        decline("a subscript of groups is not compiled")

    def length(self) -> int:
        decline("the number of groups is not compiled")

    def unwrapped(self) -> Any:
        decline("groups are converted to an array")


class FrameGroups(Grouped):
    home = "pandas.core.groupby.generic", "DataFrameGroupBy"


class SeriesGroups(Grouped):
    home = "pandas.core.groupby.generic", "SeriesGroupBy"
    can_be_made_real = False

    def __init__(self, owner: Labelled, grouping: Any) -> None:
        self.owner, self.grouping = owner, grouping

    @classmethod
    def from_real(cls, real: Any, lift: Function) -> "SeriesGroups":
        if not ask(getattr, real, "as_index"):
            decline("groups are compiled with as_index=True")
        return SeriesGroups(Series.from_real(ask(getattr, real, "obj"), lift), real)

    def _statistic(self, name: Any, ddof: Any) -> tuple[Any, Any]:
        """Return a statistic of each group and then a NaN, and the place of each row's there."""
        array, members = self.owner.doubles(), ask(members_of, self.grouping)
        if name not in ("sum", "mean", "var", "std"):
            decline("groups have rules only for sum, mean, var and std")
        if members is None:
            decline("pandas adds the categories that do not occur")
        count = ask(len, ask(labels_of, self.grouping))
        is_there = array == array
        sizes = np.bincount(members, np.where(is_there, 1.0, 0.0), count + 1)
        found: Any = np.bincount(members, np.where(is_there, array, 0.0), count + 1)
        is_defined = np.arange(count + 1) < count
        if name != "sum":
            found = found / np.maximum(sizes, 1)
            is_defined = is_defined & (sizes > 0)
        if name == "var" or name == "std":
            squares = np.where(is_there, array - found[members], 0.0) ** 2
            is_defined = is_defined & (sizes > ddof)
            found = np.bincount(members, squares, count + 1) / np.where(is_defined, sizes - ddof, 1)
            found = np.sqrt(np.where(is_defined, found, 1.0)) if name == "std" else found
        return np.where(is_defined, found, np.nan), members

    def reduced(self, name: str, is_method: bool, axis: Any, ddof: Any) -> Any:
        if axis is not ... or not is_method:
            decline("this reduction of groups is not compiled")
        found, _ = self._statistic(name, 1 if ddof is None else ddof)
        return Series(found[:-1], (ask(labels_of, self.grouping),), self.owner.label)

    def transform(self, func: Any) -> Any:
        found, members = self._statistic(func, 1)
        return Series(found[members], self.owner.labels, self.owner.label)


def groups_of(series: Series, by: Any, **options: Any) -> SeriesGroups:
    """Restate `Series.groupby`."""
    return SeriesGroups(series, ask(grouping_of, series.labels[0], by, tuple(options.items())))
