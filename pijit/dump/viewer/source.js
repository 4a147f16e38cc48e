// This pane shows the source, with where each line runs, its time, its ops and its breaks.
"use strict";

const TIER_TAGS = { python: "CPython", numpy: "NumPy" };

/** Return the part of an element's text between two offsets. */
function rangeOf(element, offsets) {
  const range = new Range();
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let at = 0; walker.nextNode(); at += walker.currentNode.length) {
    const [start, end] = offsets.map((offset) => offset - at);
    if (start >= 0 && start <= walker.currentNode.length) range.setStart(walker.currentNode, start);
    if (end >= 0 && end <= walker.currentNode.length) range.setEnd(walker.currentNode, end);
  }
  return range;
}

// CPython counts columns in bytes.
const offsetOf = (text, column) =>
  new TextDecoder().decode(new TextEncoder().encode(text).slice(0, column)).length;

const badge = (count, kind, noun) =>
  html("span", { class: `badge ${kind}`, title: counted(count, noun) }, count && String(count));

class SourcePane extends Listing {
  constructor(element, page) {
    super(element, page);
    this.box.addEventListener("keydown", (event) => this.onKey(event));
  }

  show({ source = [], breaks = [], lines = [] }, times) {
    Object.assign(this, { rows: [], underlined: [], times });
    const byLine = (records) => Map.groupBy(records, (each) => each.place && keyOf(each.place));
    [this.breaks, this.lines] = [byLine(breaks), byLine(lines)];
    this.element.hidden = !source.length;
    refill(
      this.box,
      source.map((excerpt) => this.excerpt(excerpt)),
    );
    CSS.highlights?.set("break", new Highlight(...this.underlined.map((each) => rangeOf(...each))));
  }

  excerpt({ file, function: name, first_line: first, lines }) {
    const indent = lines[0].match(/^\s*/)[0];
    const texts = lines.map((text) => (text.startsWith(indent) ? text.slice(indent.length) : text));
    const rows = coloured(texts, PYTHON).map((pieces, offset) => {
      const [place, text] = [[file, first + offset, name], texts[offset]];
      const code = html("code", { style: `--hang:${text.match(/^ */)[0].length + 2}ch` }, pieces);
      const here = this.breaks.get(keyOf(place)) ?? [];
      for (const { columns } of here.filter((each) => each.columns)) {
        const removed = lines[offset].length - text.length;
        this.underlined.push([code, columns.map((at) => offsetOf(lines[offset], at) - removed)]);
      }
      const row = this.row({ places: text ? [place] : [], text }, () => this.line(place, code));
      const causes = here.filter((each) => each.title !== "recompile");
      return [this.built(row), causes.map((each) => advice(each, ["why", "fix"]))];
    });
    return [heading(name, baseName(file)), rows];
  }

  line(place, code) {
    const records = this.lines.get(keyOf(place)) ?? []; // a lambda has one beside its function's
    const tier = ["python", "numpy", "native"].find((name) => records.some((x) => x.tier === name));
    const times = this.times.byLine.get(keyOf(place)) ?? [];
    const shares = this.times.shares(times);
    const backward = secondsOf(times.filter((time) => time.is_backward));
    const title = [
      duration(secondsOf(times)),
      ...shares.map(([name, share]) => `${percent(share)} ${ACTIVITIES[name]}`),
      ...(backward ? [`${duration(backward)} for the gradient`] : []),
    ].join(", ");
    const share = times.length && percent(secondsOf(times) / this.times.whole);
    return html(
      "div",
      { class: `line ${tier ?? ""}`, "data-line": place[1] },
      times.length && meter(shares),
      html("span", { class: "number", title: ACTIVITIES[tier] }, String(place[1])),
      code,
      tier in TIER_TAGS && html("span", { class: "tag" }, TIER_TAGS[tier]),
      this.times.whole && html("span", { class: "share", title: share ? title : undefined }, share),
      badge(
        largest(records, (each) => each.ops),
        "forward",
        "op",
      ),
      badge(
        largest(records, (each) => each.gradient_ops),
        "backward",
        "gradient op",
      ),
    );
  }

  /** Return the places of the lines that pass a test of their text. */
  placesWith(test) {
    return this.rows.filter((row) => test(row.text)).flatMap((row) => row.places);
  }

  onKey(event) {
    const linked = this.rows.filter((row) => row.places.length);
    const next = stepped(linked, this.lit[0], event);
    if (next) this.page.selectLines(next.places);
  }
}
