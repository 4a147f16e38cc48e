// These panes show text: source, generated C, and breaks, guards and bytecode.
"use strict";

const BLOCK = 100; // lines

const words = (text) => text.split(" ").join("|");
const NUMBER = String.raw`(?<number>\b(?:0x[\da-f.]+p[+-]?\d+|\d[\d_]*\.?\d*(?:e[+-]?\d+)?)\w*)`;
const PYTHON = new RegExp(
  String.raw`(?<comment>#.*)|(?<string>"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\n])*"|'(?:\\.|[^'\n])*')|` +
    String.raw`(?<keyword>\b(?:${words(
      "and as assert break class continue def del elif else except False finally for from global " +
        "if import in is lambda None nonlocal not or pass raise return True try while with yield",
    )})\b)|${NUMBER}|(?<call>\b\w+(?=\())`,
  "g",
);
const C = new RegExp(
  String.raw`(?<comment>/\*.*?\*/)|(?<string>^\s*?#.*)|` +
    String.raw`(?<keyword>\b(?:${words("break else for goto if return while")})\b)|` +
    String.raw`(?<type>\b(?:${words("_Bool char const double float int restrict static struct void")}|\w+_t)\b)|` +
    String.raw`${NUMBER}|(?<call>\b\w+(?=\())`,
  "gm",
);

/** Return each line's pieces with their colours. A string may run over several lines. */
function coloured(lines, language) {
  const [text, result] = [lines.join("\n"), [[]]];
  const add = (piece, kind) =>
    piece.split("\n").forEach((part, number) => {
      if (number) result.push([]);
      if (part) result.at(-1).push(kind ? html("span", { class: kind }, part) : part);
    });
  let end = 0;
  for (const match of text.matchAll(language)) {
    add(text.slice(end, match.index));
    add(
      match[0],
      Object.keys(match.groups).find((kind) => match.groups[kind]),
    );
    end = match.index + match[0].length;
  }
  add(text.slice(end));
  return result;
}

/** The browser lays out only the blocks that are near the view. */
function inBlocks(lines) {
  return Array.from({ length: Math.ceil(lines.length / BLOCK) }, (_, number) => {
    const own = lines.slice(number * BLOCK, (number + 1) * BLOCK);
    return html("div", { class: "block", style: `--lines:${own.length}` }, own);
  });
}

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

const heading = (name, note) => html("h3", {}, name, html("span", {}, note));

function advice(each, parts) {
  const kind = each.title === "graph break" ? "advice severe" : "advice";
  return html(
    "div",
    { class: kind },
    html(
      "div",
      { class: "title" },
      html("b", {}, each.title),
      html("code", {}, each.id),
      each.place && parts.includes("cost") && html("code", {}, placeText(each.place)),
      each.count > 1 && html("span", {}, `${each.count} times`),
    ),
    parts.map((part) =>
      html("p", { class: part }, html("i", {}, part), html("span", {}, each[part])),
    ),
  );
}

/** It shows lines that come from the user's places, and light up with them. */
class Listing {
  constructor(element, page) {
    Object.assign(this, { element, page, box: element.querySelector(".scroll"), linked: [] });
  }

  line(places, attributes, ...children) {
    const element = html("div", { class: "line", ...attributes }, children);
    if (places.length) {
      filled(element, { style: tint(places[0]), onclick: () => this.click(places) }, []);
      element.classList.add("linked");
      this.linked.push({ element, places });
    }
    return element;
  }

  click(places) {
    if (getSelection().isCollapsed) this.page.selectLines(places, this); // else it is being copied
  }

  lightLines(keys, stay) {
    this.lit = this.linked.filter(
      (line) => keys && line.places.some((place) => keys.has(keyOf(place))),
    );
    const lit = new Set(this.lit);
    for (const line of this.linked) line.element.classList.toggle("lit", lit.has(line));
    if (this.lit.length && !stay) this.goTo(this.lit[0]);
  }

  goTo({ element }) {
    const left = this.box.scrollLeft;
    bringIntoView(this.box, element);
    this.box.scrollLeft = left;
  }
}

class SourcePane extends Listing {
  constructor(element, page) {
    super(element, page);
    this.box.addEventListener("keydown", (event) => this.onKey(event));
  }

  /** `counts` has the numbers of forward and backward ops, by line. */
  show({ source = [], breaks = [] }, counts) {
    this.linked = [];
    this.element.hidden = !source.length;
    this.underlined = [];
    refill(
      this.box,
      source.map((excerpt) => this.excerpt(excerpt, breaks, counts)),
    );
    CSS.highlights?.set("break", new Highlight(...this.underlined.map((each) => rangeOf(...each))));
  }

  excerpt({ file, function: name, first_line: first, lines }, breaks, counts) {
    const indent = lines[0].match(/^\s*/)[0];
    const texts = lines.map((text) => (text.startsWith(indent) ? text.slice(indent.length) : text));
    const rows = coloured(texts, PYTHON).map((pieces, offset) => {
      const place = [file, first + offset, name];
      const here = breaks.filter((each) => each.place && keyOf(each.place) === keyOf(place));
      const [forward, backward] = counts.get(keyOf(place)) ?? [0, 0];
      const hang = `--hang:${texts[offset].match(/^ */)[0].length + 2}ch`;
      const badge = (count, kind, noun) =>
        html(
          "span",
          { class: `badge ${kind}`, title: counted(count, noun) },
          count && String(count),
        );
      const line = this.line(
        texts[offset] ? [place] : [],
        { "data-line": place[1] },
        html("span", { class: "number" }, String(place[1])),
        html("code", { style: hang }, pieces),
        badge(forward, "forward", "op"),
        badge(backward, "backward", "gradient op"),
      );
      line.classList.toggle("plain", !forward && !backward);
      for (const { columns } of here.filter((each) => each.columns)) {
        const removed = lines[offset].length - texts[offset].length;
        const offsets = columns.map((column) => offsetOf(lines[offset], column) - removed);
        this.underlined.push([line.querySelector("code"), offsets]);
      }
      return [line, here.map((each) => advice(each, ["why", "fix"]))];
    });
    return [heading(name, baseName(file)), rows];
  }

  light(stay) {
    this.lightLines(this.page.selection?.lines, stay);
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const next = this.linked[this.linked.indexOf(this.lit[0]) + step];
    if (next) this.page.selectLines(next.places);
  }
}

class CodePane extends Listing {
  constructor(element, page) {
    super(element, page);
    this.count = element.querySelector(".count");
    this.count.addEventListener("click", () => this.next());
  }

  show(programs) {
    this.kernels = programs.flatMap(({ title, kernels }) =>
      kernels.map((kernel) => ({
        title: kernels.length > 1 ? `${title}, for layouts ${kernel.layouts.join(", ")}` : title,
        steps: kernel.passes.length ? kernel.passes : [{ name: "final", code: kernel.c }],
      })),
    );
    this.element.hidden = !this.kernels.length;
    this.showStep(this.kernels[0]?.steps.findLastIndex((_, step) => this.changes(step)) ?? -1);
  }

  changes(step) {
    return this.kernels.some(({ steps }) => steps[step].code);
  }

  showStep(chosen) {
    const steps = this.kernels[0]?.steps ?? [];
    const tabs = steps.map(({ name }, step) => {
      const onclick = () => {
        this.showStep(step);
        this.light();
      };
      const title = this.changes(step) ? `The code after ${name}` : `${name} changes nothing here`;
      const disabled = this.changes(step) ? undefined : "";
      return html("button", { onclick, title, disabled, "aria-pressed": step === chosen }, name);
    });
    refill(this.element.querySelector("nav"), steps.length > 1 && tabs);
    [this.linked, this.total] = [[], 0];
    const codes = this.kernels.map(
      (each) => each.steps.slice(0, chosen + 1).findLast((step) => step.code).code,
    );
    const listings = codes.map((code, number) => [
      codes.length > 1 && heading(this.kernels[number].title, ""),
      inBlocks(this.listing(code)),
    ]);
    const columns = largest(
      codes.flatMap((code) => code.lines),
      (line) => line.length,
    );
    refill(this.box, html("div", { class: "wide", style: `--columns:${columns}` }, listings));
  }

  listing({ language, lines, origins }) {
    const places = lines.map(() => []);
    for (const origin of origins) places.fill(origin.places, origin.start, origin.stop);
    this.total += lines.length;
    return coloured(lines, ["c", "cuda"].includes(language) ? C : PYTHON).map((pieces, n) =>
      this.line(
        places[n],
        {},
        html("span", { class: "number" }, String(n + 1)),
        html("code", {}, pieces),
      ),
    );
  }

  light(stay) {
    const { selection } = this.page;
    this.lightLines(selection?.origins, stay);
    const all = counted(this.total, "line");
    this.count.textContent = selection ? `${this.lit.length} of ${all}` : all;
    this.count.disabled = !this.lit.length;
  }

  /** Scroll to the next lit line below those in sight, or back to the first. */
  next() {
    const { bottom } = this.box.getBoundingClientRect();
    this.goTo(
      this.lit.find(({ element }) => element.getBoundingClientRect().bottom > bottom) ??
        this.lit[0],
    );
  }
}

class DetailsPane extends Listing {
  show({ breaks = [], bytecode = [] }, guards) {
    const instructions = total(bytecode, (code) => code.instructions.length);
    this.tabs = [
      ["Breaks", breaks.length, () => breaks.map((each) => this.report(each))],
      ["Bytecode", instructions, () => bytecode.map((code) => this.bytecode(code))],
      ["Guards", guards.length, () => this.guards(guards)],
    ].filter(([, count]) => count);
    this.element.hidden = !this.tabs.length;
    this.showTab(0);
  }

  showTab(chosen) {
    const tabs = this.tabs.map(([name, count], number) => {
      const onclick = () => {
        this.showTab(number);
        this.light();
      };
      const label = [name, html("small", {}, String(count))];
      return html("button", { onclick, "aria-pressed": number === chosen }, label);
    });
    this.linked = [];
    refill(this.element.querySelector("nav"), tabs);
    refill(this.box, this.tabs[chosen]?.[2]()).scrollTop = 0;
  }

  report(each) {
    const places = each.place ? [each.place] : [];
    return this.line(places, { class: "report" }, advice(each, ["why", "cost", "fix"]));
  }

  guards(guards) {
    return guards.map((guard) =>
      this.line(
        [],
        {},
        html("span", { class: "number" }, "✓"),
        html("code", {}, coloured([guard], PYTHON)),
      ),
    );
  }

  bytecode({ file, function: name, instructions }) {
    const lines = instructions.map(({ line, name: op, argument }, n) =>
      this.line(
        line ? [[file, line, name]] : [],
        {},
        html(
          "span",
          { class: "number" },
          line !== instructions[n - 1]?.line && line && String(line),
        ),
        html("code", {}, html("span", { class: "type" }, op.padEnd(22)), ` ${argument}`),
      ),
    );
    return [heading(name, baseName(file)), inBlocks(lines)];
  }

  light(stay) {
    this.lightLines(this.page.selection?.lines, stay);
  }
}
