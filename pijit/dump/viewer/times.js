// This file adds up where a function's time went, and says so in a strip above the panes.
"use strict";

const ACTIVITIES = {
  native: "native",
  numpy: "NumPy back end",
  python: "CPython",
  overhead: "entering and leaving graphs",
};
const WORTH_NAMING = 0.2; // if this share of the time is not native, the verdict is about that
const SHORTEST_SAMPLED = 0.05; // seconds, or about ten samples

const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
function duration(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}
const isOnALineOfAGraph = (time) => time.places.length > 0 && time.activity !== "python";
const secondsOf = (times) => total(times, (time) => time.seconds);

/** It holds a function's times. Tracing and compiling are paid once, so no share counts them. */
class Times {
  constructor({ times = [] }) {
    this.running = times.filter((time) => time.activity in ACTIVITIES);
    this.whole = secondsOf(this.running);
    this.compiling = secondsOf(times) - this.whole;
    this.byLine = new Map(); // with the time of the functions that the line calls
    for (const time of this.running) {
      for (const key of new Set(time.places.map(keyOf))) {
        this.byLine.set(key, [...(this.byLine.get(key) ?? []), time]);
      }
    }
  }

  /** Return each activity that has a part in some times, with its share of the whole. */
  shares(times) {
    return Object.keys(ACTIVITIES)
      .map((name) => [name, secondsOf(times.filter((each) => each.activity === name)) / this.whole])
      .filter(([, share]) => share > 0);
  }

  /** Return the line and the activity that most deserve a look, with their share. */
  worst() {
    const slow = this.running.filter((time) => time.activity !== "native");
    const placed = this.running.filter(
      (time) => isOnALineOfAGraph(time) && time.activity === "native",
    );
    const isSlow = secondsOf(slow) >= WORTH_NAMING * this.whole;
    const times = isSlow ? slow : placed.length ? placed : this.running;
    const groups = Map.groupBy(times, (time) => [time.activity, time.places[0]].join());
    const [longest] = [...groups.values()].sort((a, b) => secondsOf(b) - secondsOf(a));
    return { ...longest[0], share: secondsOf(longest) / this.whole };
  }
}

const meter = (shares) =>
  html(
    "span",
    { class: "meter" },
    shares.map(([name, share]) => html("i", { class: name, style: `width:${100 * share}%` })),
  );

const keyFor = (name, ...text) => html("span", { class: `key ${name}` }, text);

class Verdict {
  constructor(element, page) {
    Object.assign(this, { element, page });
  }

  show(subject, times) {
    const parts = times.whole ? this.timed(subject, times) : this.untimed(subject);
    refill(this.element, parts).hidden = !parts.length;
  }

  timed(subject, times) {
    const shares = times.shares(times.running);
    const legend = shares
      .filter(([, share]) => share >= 0.005)
      .map(([name, share]) => keyFor(name, html("b", {}, percent(share)), ` ${ACTIVITIES[name]}`));
    const isCoarse = !subject.is_sampled && !times.running.some(isOnALineOfAGraph);
    const notes = [
      `${duration(times.whole)} in ${subject.is_sampled ? "all" : "the calls that were timed"}`,
      subject.is_sampled && times.whole < SHORTEST_SAMPLED && "too short to sample well",
      isCoarse && "pijit.profile() would time each line",
      times.compiling > 0 && `${duration(times.compiling)} more to trace and compile`,
    ];
    return [
      html("p", {}, this.finding(subject, times.worst())),
      html("div", {}, meter(shares), legend, html("small", {}, notes.filter(Boolean).join(" · "))),
    ];
  }

  finding({ breaks, lines }, { activity, places: [place], share }) {
    const amount = html("b", {}, `${percent(share)} of the time`);
    const at = place && [" at ", this.link(place)];
    if (activity === "native") return [amount, " is native code", at, "."];
    if (activity === "overhead") {
      const cause = breaks.find((each) => each.title === "graph break");
      const remedy = cause
        ? [
            " CPython takes over",
            cause.place && [" at ", this.link(cause.place)],
            `: ${cause.why}.`,
          ]
        : " Each call does little: jit the loop around the calls.";
      return [amount, " goes into entering and leaving graphs.", remedy];
    }
    const isHere = (each) => place && each.place && keyOf(each.place) === keyOf(place);
    const reports = breaks.filter((each) => each.title !== "recompile");
    const isUnplaced = !place && activity === "python";
    const general = reports.find((each) => each.id === "no-gain") ?? (isUnplaced && reports[0]);
    const cause = reports.find(isHere) ?? general;
    const isEarly = lines.some((line) => line.tier === "native" && (!place || isHere(line)));
    const late =
      ". Its native code was late or unused: if it was still being compiled, run it again.";
    const elsewhere = !place && cause?.place && [". See ", this.link(cause.place)];
    const reason = cause ? [elsewhere, `: ${cause.why}.`] : isEarly ? late : ".";
    return [
      amount,
      activity === "numpy" ? " is on the NumPy back end" : " is in CPython",
      at,
      reason,
    ];
  }

  untimed({ lines = [] }) {
    if (!lines.length) return [];
    const legend = Object.entries(ACTIVITIES)
      .map(([name, words]) => [name, words, lines.filter((line) => line.tier === name).length])
      .filter(([, , count]) => count)
      .map(([name, words, count]) =>
        keyFor(name, html("b", {}, counted(count, "line")), ` ${words}`),
      );
    return [html("div", {}, legend)];
  }

  link(place) {
    const onclick = () => this.page.selectLines([place]);
    return html("button", { class: "link", onclick }, placeText(place));
  }
}
