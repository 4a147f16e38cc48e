"""`datetime64` and `timedelta64` give exactly NumPy's results and types."""

import copy
import datetime
import itertools

import numpy as np
import pytest
from exactness import cases, check_case, exactly
from oracle import BACKENDS, assert_gradients, strictly

import pijit

NAT = np.iinfo(np.int64).min
TICKS = np.array([86_400 * 400 + 5, -7, NAT, 0, 10**9, -(10**9), 0])
GIVEN = {
    "t": TICKS.view("M8[s]"),
    "d": (TICKS[::-1] % 999 - 400).astype("M8[D]"),
    "w": np.array([5, -7, 3, NAT, 100, -61, 1]).view("m8[m]"),
    "v": np.array([2, 3, -4, 5, -6, 7, 90]).view("m8[s]"),
    "s": np.datetime64("2020-02-29T12:00"),
    "h": np.timedelta64(-36, "h"),
    "k": np.array([1, -2, 3, 4, -5, 6, 2]),
    "x": np.array([0.5, -2.25, 3.0, np.nan, 1e-3, 7.5, 2.0]),
}
WHOLE = cases("""
t + w, w + t, t - w, t - d, w - v, w + 3, 3 - w, t + k, s + h, s - d[1], -w, +w, abs(w), abs(h)
w * 3, k * w, w * x, 2.5 * h, h * np.int8(3), w * np.float32(0.1), w * True
w / 4, w // 4, w / k, w // k, w / x, w / v, h / w[0], w[3] / h, v // h, w % v, divmod(v, h), h // 5
t < d, t <= t, t > s, s >= d, t == t, t != t, w == v, w > 0, s == t[2], s != t[2], h < w[0]
np.add(t, w), np.subtract(d, s), np.less(w, v), np.isnat(t), np.isnat(s), np.isnan(w),
    np.isfinite(t)
np.minimum(t, d), np.maximum(t, d), np.fmin(t, d), np.fmax(w, v), np.clip(t, d[0], s),
    t.clip(None, s)
t.min(), t.max(), d.min(), np.max(d), np.nanmin(t), np.nanmax(w), t.argmin(), t.argmax(), d.argmax()
np.ptp(d), w.sum(), v.sum(), np.cumsum(w), v.mean(), np.mean(w), np.median(v), np.median(v[1:]),
    np.median(w)
np.maximum.accumulate(t), np.minimum.accumulate(d), np.maximum.reduce(d)
np.diff(t), np.diff(d, 2), np.diff(w), np.diff(t[:6].reshape(2, 3), axis=0), np.array_equal(d, d)
m = d[:6].reshape(2, 3) ;; m.T, m.max(axis=0), m.min(1, keepdims=True), (m - s).mean(axis=1),
    m.T + h
np.sort(t), np.argsort(t), t.argsort(kind="stable"), np.unique(t), np.unique(w, return_counts=True)
np.searchsorted(np.sort(d), t), np.sort(t).searchsorted(s, side="right"), s in d, d[1] in d
t[1], t[-1], t[1:5:2], t[k], t[k > 0], t[None, ...], t[2, ...], t[np.argmax(k)], len(t),
    t.shape, t.dtype
t.copy(), np.array(t), np.flip(t), np.roll(t, 2), np.repeat(w, 2), np.tile(d, 2), t.take(k),
    t.size, s.ndim
np.concatenate([t, d]), np.stack((w, v)), np.append(d, s), np.where(k > 0, t, s), np.delete(t, 1)
np.array([s, t[0], d[1]]), np.array([[h], [w[0]]]), np.array(s), np.array([s, "2001"], "M8[D]")
t.astype(np.int64), w.astype(float), h.astype(int), t.view("i8"), k.view("m8[D]"), k.astype("M8[D]")
x.astype("m8[s]"), s.astype("M8[M]"), t.astype("datetime64"), np.asarray(t, "M8[h]"),
    t[0, ...].astype("M8[D]")
np.datetime64(s, "D"), np.timedelta64(k[0], "W"), np.datetime64(len(k) + int(k[1]), "Y"),
    np.timedelta64(h, "s")
np.datetime64("2001-03"), np.datetime64("NaT"), np.timedelta64(3), np.timedelta64("NaT", "s"),
    t + np.timedelta64(2)
np.zeros(3, "M8[s]"), np.ones((2, 1), "m8[h]"), np.full(2, s), np.full(2, "2020", "M8[D]"),
    np.zeros_like(w)
np.full_like(t, s), np.zeros_like(t, float), np.ones_like(k, "m8[s]"),
    np.array(["2020-01-01", "NaT"], "M8[ms]")
np.arange("2020-01", "2020-03", dtype="M8[D]"), np.arange(d[0], d[0] + 9, 2),
    np.arange(s, s + 3 * h, h), np.arange(-h)
d.astype("M8[M]") + np.timedelta64(1, "Y"),
    d.astype("M8[Y]") + h, (d - d.astype("M8[M]")).astype(int) + 1
t[0] = s ;; t[1:3] = d[:2] ;; t[k < 0] = "NaT" ;; w[0] = 7 ;; d[[0, 1]] = [s, t[3]] ;; t
t += w ;; v *= 2 ;; v //= 3 ;; d[1:] -= 1 ;; s += h ;; t[0] += h ;; w.fill(h) ;; d.sort() ;; s
u = d[::2] ;; u[1] = s ;; first = d[0] ;; d[0] = s ;; t.view(np.int64)[0] = 5 ;; u, first
bool(h), not h, 1 if w[3] else 2, isinstance(s, np.datetime64), type(h), isinstance(t, np.ndarray)
min(d), max(s, d[0]), sum(v, h), sum(v), print(s, w, f"{h}"), str(d[0])
""")
LEFT_TO_NUMPY = cases("""
t + d
w * v
w / 0
w // v
v % (v * 0)
v * 10**18
v + np.timedelta64(2**63 - 3, "s"), v[1] + np.timedelta64(2**63 - 3, "s")
v * 1e300
(d + 10**6).astype("M8[ns]")
t[9]
t[:0].max()
np.nanmin(t[2:3])
d += w ;; 0
s + np.timedelta64(1, "M")
t == 1.5
t == "2020"
s.item(), t.tolist(), int(w[0].astype("m8[ns]"))
t[0] = 1.5 ;; 0
np.datetime64("2020-01-01T00:00Z")
np.datetime64("today") > s
len(s)
""")
UNITS = "Y M W D h m s ms us ns 3M 2Y 15m 10D".split()


def given():
    return copy.deepcopy(GIVEN)


@pytest.mark.parametrize("body", WHOLE)
def test_a_step_is_captured(body):
    check_case(body, given)


@pytest.mark.parametrize("body", LEFT_TO_NUMPY)
def test_errors_warnings_and_the_rest_are_numpys_own(body):
    check_case(body, given, is_whole=False)


def test_native_code_does_the_same_arithmetic():
    check_case(", ".join([*WHOLE[:3], 't.astype("M8[M]"), t.max()']), given, backend="c")


@pytest.mark.parametrize("kind", "Mm")
def test_each_unit_converts_to_each_other(kind):
    ticks = np.array([*range(-40, 40, 3), NAT])
    for old, scale in zip(
        UNITS, itertools.cycle((1, 1, 37, 211, 9001, 10**5, 10**7)), strict=False
    ):
        dates = np.where(ticks == NAT, NAT, ticks * scale).view(f"{kind}8[{old}]")
        goals = UNITS[UNITS.index(old) % 3 :: 3]
        check_case(", ".join(f"x.astype('{kind}8[{new}]')" for new in goals), {"x": dates}.copy)


def test_the_calendar_is_numpys_over_many_centuries():
    days = np.arange(-800_000, 200_000, 113).view("M8[D]")
    exactly(lambda days: (months := days.astype("M8[M]"), months.astype("M8[D]")), days)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_carries_dates(backend):
    def sessions(times, gap):
        starts, count = np.empty_like(times), 0
        last, longest = np.datetime64("1960-01-01"), np.timedelta64(0, "s")
        for n, time in enumerate(times):
            if time - last > gap:
                count, longest = count + 1, max(longest, time - last)
                last = time
            starts[n] = last
        while last < times[-1] + gap:
            last += np.timedelta64(1, "h")
        return starts, count, last, longest

    times = (np.arange(40) ** 3).view("M8[s]")
    exactly(sessions, times, np.timedelta64(1, "h"), backend=backend)


def test_another_date_takes_the_same_graph_and_another_unit_does_not():
    later = pijit.jit(lambda date: date + np.timedelta64(1, "D"), wait=True, backend="numpy")
    for text, graphs in (("2020-01-01", 1), ("1999-12-31", 1), ("1999-12-31T23", 2)):
        assert repr(later(np.datetime64(text))) == repr(
            np.datetime64(text) + np.timedelta64(1, "D")
        )
        assert pijit.stats(later).graphs == graphs


def test_a_gradient_passes_by_dates():
    def present_value(rate, dates, amounts):
        years = (dates - dates.min()) / np.timedelta64(365, "D")
        return np.sum(np.where(dates > dates[0], amounts * (1 + rate) ** -years, 0))

    args = 0.05, GIVEN["d"], np.arange(7.0)
    gradient = strictly(pijit.grad, present_value, "numpy")(*args)
    assert_gradients(present_value, args, [gradient])


PYTHONS = {
    "a": datetime.datetime(2024, 2, 29, 23, 59, 58, 7),
    "u": datetime.datetime(1969, 12, 31, 1, tzinfo=datetime.UTC),
    "o": datetime.datetime(2000, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=1))),
    "d": datetime.date(1900, 3, 1),
    "w": datetime.timedelta(-3, 5, 11),
    "k": np.array([2, 29]),
}


@pytest.mark.parametrize(
    ("body", "is_whole"),
    [
        (body, True)
        for body in cases("""
a + w, w + u, u - w, d + w, d - w, a - a, d - d, -w, abs(w), w * 3, w // 7, w / w, w % -w, a < a + w
a.year, a.month, a.day, u.hour, a.minute, a.second, a.microsecond, w.days, w.seconds, w.microseconds
a.date(), a.time(), u.time().hour, d.weekday(), u.isoweekday(), d.toordinal(), w.total_seconds()
u.tzinfo, a.tzinfo, u.utcoffset(), a.utcoffset(), u.astimezone(dt.UTC), u.timestamp(), d != None
n = int(k[0]) ;; dt.date(2000, n, 29), dt.datetime(1, 1, n, 3, tzinfo=dt.UTC), dt.timedelta(weeks=n)
a += dt.timedelta(hours=0.5) ;; a, bool(w), isinstance(a, dt.date), print(a, f"{d:%A}"), str(w)
""")
    ]
    + [
        (body, False)
        for body in cases("""
a - u
a == d, a == u, o + w, o.hour, u.astimezone(o.tzinfo), a.timestamp(), w * 0.5, a.strftime("%j")
dt.date(1900, int(k[0]), int(k[1]))
d - w * -10**6
w // (w - w)
t = np.zeros(2, "M8[s]") ;; t[0] = a ;; t, t > a, np.datetime64(d)
""")
    ],
)
def test_pythons_own_dates(body, is_whole):
    check_case(body, PYTHONS.copy, {"dt": datetime}, is_whole=is_whole)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_over_pythons_dates(backend):
    def fridays(day, last):
        count = 0
        while day < last:
            count += day.day == 13 and day.weekday() == 4
            day += datetime.timedelta(days=1)
        return count, day

    exactly(fridays, datetime.date(1999, 1, 1), datetime.date(2001, 1, 1), backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_containers_hold_dates(backend):
    def tally(stamps, days, events):
        late, counts = [], {}
        for stamp in stamps:
            month = stamp.astype("M8[M]")
            counts[month] = counts.get(month, 0) + 1
            if stamp > stamps[3]:
                late.append(stamp)
        for n, (day, weight) in enumerate(events):
            days[n] = max(days[n], day.date()) if weight else None
        return np.array(late), sorted(late, reverse=True), counts

    start = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    events = [(start + datetime.timedelta(hours=7 * n), n % 5) for n in range(200)]
    stamps = (np.arange(200) * 37 % 101).view("M8[D]")

    def make():
        return stamps, [datetime.date(2020, 2, 1)] * 200, events

    exactly(tally, make=make, backend=backend, calls=1)
