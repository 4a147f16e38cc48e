// This file holds what the panes of text share, and the one for breaks, guards and bytecode.
"use strict";

const BLOCK = 100; // lines
const MOST_AT_ONCE = 500; // lines; of a longer listing, blocks are made as they come near the view

const NONE = [];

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

const numberedLine = (label, pieces, kind = "") =>
  html(
    "div",
    { class: `line ${kind}` },
    html("span", { class: "number" }, label),
    html("code", {}, pieces),
  );

const heading = (name, note) => html("h3", {}, name, html("span", {}, note));

function advice(each, parts) {
  const kind = each.is_sequel ? "sequel" : each.title === "graph break" ? "severe" : "";
  const shown = each.is_sequel ? ["why", "cost"] : parts; // the fix is that of its cause
  return html(
    "div",
    { class: `advice ${kind}` },
    html(
      "div",
      { class: "title" },
      html("b", {}, each.title),
      html("code", {}, each.id),
      each.place && parts.includes("cost") && html("code", {}, placeText(each.place)),
      each.count > 1 && html("span", {}, `${each.count} times`),
    ),
    shown.map((part) =>
      html("p", { class: part }, html("i", {}, part), html("span", {}, each[part])),
    ),
  );
}

/** It shows rows that come from the user's places, and light up with them. */
class Listing {
  constructor(element, page) {
    const box = element.querySelector(".scroll");
    Object.assign(this, { element, page, box, rows: [], lit: [] });
    const fill = (entries) => entries.forEach((each) => each.isIntersecting && each.target.fill());
    this.observer = new IntersectionObserver(fill, { root: box, rootMargin: "100%" });
  }

  /** Add a row with `places`, and maybe `callers` and loops `around` it, to be made on demand. */
  row({ places, callers = NONE, around = NONE, text }, make) {
    this.rows.push({ places, callers, around, text, make, element: null, block: null });
    return this.rows.at(-1);
  }

  built(row) {
    row.element = row.make();
    if (row.places.length) {
      row.element.classList.add("linked");
      row.element.addEventListener("click", () => this.click(row.places));
    }
    this.paint(row);
    return row.element;
  }

  inBlocks(rows) {
    return Array.from({ length: Math.ceil(rows.length / BLOCK) }, (_, number) => {
      const own = rows.slice(number * BLOCK, (number + 1) * BLOCK);
      const block = html("div", { class: "block", style: `--lines:${own.length}` });
      block.fill = () => {
        this.observer.unobserve(block);
        if (!block.firstChild) block.append(...own.map((row) => this.built(row)));
      };
      for (const row of own) row.block = block;
      if (rows.length <= MOST_AT_ONCE || !number) block.fill();
      else this.observer.observe(block);
      return block;
    });
  }

  click(places) {
    if (getSelection().isCollapsed) this.page.selectLines(places, this); // else it is being copied
  }

  /** Light the selected rows, and go to them unless this pane should `stay`. */
  light(stay) {
    const keys = this.page.selection?.lines;
    const has = (places) => Boolean(keys) && places.some((place) => keys.has(keyOf(place)));
    for (const row of this.rows) {
      row.isLit = has(row.places) || has(row.callers);
      row.isWithin = has(row.around);
      if (row.element) this.paint(row);
    }
    this.lit = this.rows.filter((row) => row.isLit);
    const first = this.lit.find((row) => row.isWithin) ?? this.lit[0];
    if (first && !stay) this.goTo(first);
  }

  paint({ element, isLit = false, isWithin = false }) {
    element.classList.toggle("lit", isLit);
    element.classList.toggle("within", isWithin);
  }

  goTo(row) {
    const left = this.box.scrollLeft;
    row.block?.fill();
    bringIntoView(this.box, row.element);
    this.box.scrollLeft = left;
  }
}

class DetailsPane extends Listing {
  show({ breaks = [], bytecode = [] }, guards) {
    const instructions = total(bytecode, (code) => code.instructions.length);
    this.tabs = [
      ["Breaks", breaks.length, () => breaks.map((each) => this.report(each))],
      ["Guards", guards.length, () => this.guards(guards)],
      ["Bytecode", instructions, () => bytecode.map((code) => this.bytecode(code))],
    ].filter(([, count]) => count);
    this.element.hidden = !this.tabs.length;
    const kept = this.tabs.findIndex(([name]) => name === this.chosen);
    this.showTab(Math.max(kept, 0));
  }

  showTab(number) {
    const labels = this.tabs.map(([name, count]) => [name, html("small", {}, String(count))]);
    const choose = (other) => {
      [this.chosen] = this.tabs[other];
      this.showTab(other);
      this.light();
    };
    this.rows = [];
    refill(this.element.querySelector("nav"), tabs(labels, number, choose));
    refill(this.box, this.tabs[number]?.[2]()).scrollTop = 0;
  }

  report(each) {
    const make = () => html("div", { class: "report" }, advice(each, ["why", "cost", "fix"]));
    return this.built(this.row({ places: each.place ? [each.place] : [] }, make));
  }

  guards(guards) {
    const line = (guard) => () => numberedLine("✓", coloured([guard], PYTHON));
    return this.inBlocks(guards.map((guard) => this.row({ places: [] }, line(guard))));
  }

  bytecode({ file, function: name, instructions }) {
    const rows = instructions.map(({ line, name: op, argument }, n) =>
      this.row({ places: line ? [[file, line, name]] : [] }, () =>
        numberedLine(line !== instructions[n - 1]?.line && line && String(line), [
          html("span", { class: "type" }, op.padEnd(22)),
          ` ${argument}`,
        ]),
      ),
    );
    return [heading(name, baseName(file)), this.inBlocks(rows)];
  }
}
