"""These functions restate `datetime` on counts of microseconds, for the tracer to inline."""

from pijit.tracer.models.polyfills_dates import days_of_months, months_of_days

_SECOND = 10**6
_DAY = 86400 * _SECOND
_ORDINAL = 719163  # of the first day of 1970
NUMBERS = (
    *("year", "month", "day", "hour", "minute", "second", "microsecond", "days", "seconds"),
    *("microseconds", "total_seconds", "toordinal", "weekday", "isoweekday"),
)


def require_year(count: int) -> None:
    if not 1 <= toordinal(count) <= 3652059:
        raise OverflowError


def new_date(year: int, month: int, day: int) -> int:
    months = 12 * (year - 1970) + month - 1
    first = days_of_months(months)
    if not (1 <= month <= 12 and 1 <= day <= days_of_months(months + 1) - first):
        raise ValueError
    return int(first + day - 1) * _DAY


def new_datetime(
    year: int,
    month: int,
    day: int,
    hour: int = 0,
    minute: int = 0,
    second: int = 0,
    microsecond: int = 0,
) -> int:
    if not (
        0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60 and 0 <= microsecond < _SECOND
    ):
        raise ValueError
    return new_date(year, month, day) + new_timedelta(0, second, microsecond, 0, minute, hour)


def new_timedelta(
    days: int = 0,
    seconds: int = 0,
    microseconds: int = 0,
    milliseconds: int = 0,
    minutes: int = 0,
    hours: int = 0,
    weeks: int = 0,
) -> int:
    seconds += 60 * (minutes + 60 * (hours + 24 * (days + 7 * weeks)))
    return seconds * _SECOND + 1000 * milliseconds + microseconds


def days(count: int) -> int:
    return count // _DAY


def whole_days(count: int) -> int:
    return count - count % _DAY


def time_of_day(count: int) -> int:
    return count % _DAY


def year(count: int) -> int:
    return int(months_of_days(days(count))) // 12 + 1970


def month(count: int) -> int:
    return int(months_of_days(days(count))) % 12 + 1


def day(count: int) -> int:
    return int(days(count) - days_of_months(months_of_days(days(count)))) + 1


def seconds(count: int) -> int:
    return count % _DAY // _SECOND


def hour(count: int) -> int:
    return seconds(count) // 3600


def minute(count: int) -> int:
    return seconds(count) // 60 % 60


def second(count: int) -> int:
    return seconds(count) % 60


def microsecond(count: int) -> int:
    return count % _SECOND


microseconds = microsecond


def total_seconds(count: int) -> float:
    return count / _SECOND


def toordinal(count: int) -> int:
    return days(count) + _ORDINAL


def weekday(count: int) -> int:
    return (toordinal(count) + 6) % 7


def isoweekday(count: int) -> int:
    return weekday(count) + 1
