// This file draws an outline as SVG.
"use strict";

const ROW = 17;
const FOOT = 15;
const HEAD = 25;
const PAD = 9;
const CAPTION = 16;
const FONT_SIZES = { op: 12, small: 10 };

// All text is monospaced, so one measurement gives every width.
const CHARACTER = (() => {
  const context = document.createElement("canvas").getContext("2d");
  context.font = `100px ${getComputedStyle(document.body).getPropertyValue("--mono")}`;
  return context.measureText("0").width / 100;
})();
const widthOf = (text, font) => text.length * CHARACTER * FONT_SIZES[font];

/** Return the operands that are variables, or that no edge shows. A dot stands for each other. */
function operandsText(node, item) {
  const isFirst = node === item.nodes[0]; // edges end at the top of a card
  const isDrawn = (name) => (isFirst && item.drawn.has(name)) || item.makes.includes(name);
  const texts = node.inputs.map((name) =>
    isDrawn(name) && !isVariable(name) ? "•" : spoken(name),
  );
  const callee = node.attributes.name ?? node.attributes.function ?? [];
  return shortened([callee, texts.every((text) => text === "•") ? [] : texts].flat().join(" "), 20);
}

/** Return the variable that a card gives, if there is one, and the rest of its foot. */
function footTexts(item) {
  const { op, outputs, attributes } =
    item.nodes.findLast((node) => node.op !== "push") ?? item.nodes[0];
  if (attributes.dependencies) {
    const freed = attributes.state === "freed" ? ", freed" : "";
    return ["", `#${item.nodes[0].id} dependencies: ${attributes.dependencies}${freed}`];
  }
  const typeText = ({ type }) =>
    (op === "rows" ? type.replace(/\[\d+/, "[…") : type).replaceAll(", ", ","); // it can grow
  if (outputs.length === 1 && isVariable(outputs[0].name)) {
    return [`${shortened(spoken(outputs[0].name), 20)} `, shortened(typeText(outputs[0]), 18)];
  }
  return ["", shortened(outputs.map((x) => `${spoken(x.name)} ${typeText(x)}`).join(", "), 26)];
}

const GROUP_SIGNS = { loop: "↻ ", function: "ƒ ", rule: "∂ " };
const groupTitle = (group) => (GROUP_SIGNS[group.flavour] ?? "") + shortened(group.title, 36);
const groupNote = (group) => counted(group.nodes.length - (group.node ? 1 : 0), "op");
const pillTexts = (pill) => [
  shortened(pill.title, 24),
  shortened(pill.note.replaceAll(", ", ","), 22),
];

function measure(item, room) {
  if (item.kind === "pill") {
    const [title, note] = pillTexts(item);
    return [Math.max(widthOf(title, "op"), widthOf(note, "small")) + 22, note ? 32 : 22];
  }
  if (item.kind === "card") {
    const foot = footTexts(item).join("");
    const rows = item.nodes.map(
      (node) =>
        widthOf(shortened(node.op, 30), "op") + widthOf(` ${operandsText(node, item)}`, "small"),
    );
    const height = item.nodes.length * ROW + (foot ? FOOT : 4) + 2;
    return [Math.max(...rows, widthOf(foot, "small")) + 16, height];
  }
  const head = widthOf(groupTitle(item), "op") + widthOf(groupNote(item), "small") + 42;
  if (!item.isOpen) return [head, HEAD];
  const caption = item.sections.length > 1 || item.flavour === "rule" ? CAPTION : 0;
  item.boxes = item.sections.map((section) => {
    const { width, height } = arrange(section, room - 2 * (PAD + ITEM_GAP));
    return { section, caption, width: Math.max(width, 34), height: height + caption };
  });
  item.inner = shelve(item.boxes, room - 2 * (PAD + ITEM_GAP), 2 * PAD);
  return [Math.max(head, item.inner.width + 2 * PAD), HEAD + item.inner.height + 2 * PAD];
}

/** Return the size of a section, which is laid out again only when an item's size has changed. */
function arrange(section, room) {
  for (const item of section.items) [item.width, item.height] = measure(item, room);
  const key = String([room, section.items.map((item) => [item.width, item.height])]);
  if (section.key !== key) Object.assign(section, { key, size: layOut(section, room) });
  return section.size;
}

/** It holds the element that is on screen for each op, group and edge. */
class Drawing {
  constructor(outline, room, { onOp, onToggle, onHover }) {
    Object.assign(this, { onOp, onToggle, onHover });
    this.ops = new Map();
    this.items = new Map();
    this.edges = new Map();
    const { width, height } = arrange(outline.root, room - 24);
    [this.width, this.height] = [width + 24, height + 24];
    const viewBox = `0 0 ${this.width} ${this.height}`;
    this.element = svg("svg", { viewBox }, this.section(outline.root, 12, 12));
  }

  section(section, x, y) {
    const edges = section.edges.map((edge) => {
      const path = svg("path", {
        class: edge.isThroughMemory ? "edge memory" : "edge",
        d: edge.path,
      });
      this.edges.set(edge, path);
      return path;
    });
    const items = section.items.map((item) => {
      const element = this[item.kind](item);
      element.setAttribute("transform", `translate(${item.x} ${item.y})`);
      this.items.set(item, element);
      return element;
    });
    return svg("g", { transform: `translate(${x} ${y})` }, edges, items);
  }

  /** Return the attributes of something that the mouse or the arrow keys can reach and act on. */
  reachable(node, act) {
    const onfocus = ({ target }) => {
      const { right, top } = target.getBoundingClientRect();
      if (target.matches(":focus-visible")) this.onHover(node, right - 6, top - 18);
    };
    const onkeydown = (event) => {
      if (!["Enter", " "].includes(event.key)) return;
      event.preventDefault();
      act();
    };
    return {
      ...{ role: "button", tabindex: -1, onclick: act, onkeydown, onfocus },
      onblur: () => this.onHover(null),
      onpointerenter: (event) => this.onHover(node, event.clientX, event.clientY),
      onpointerleave: () => this.onHover(null),
    };
  }

  pill(item) {
    const { width, height } = item;
    const [title, note] = pillTexts(item);
    const element = svg(
      "g",
      { class: item.needs.length ? "pill exit" : "pill" },
      svg("title", {}, `${item.title} ${item.note}`),
      svg("rect", { class: "box", width, height, rx: height / 2 }),
      svg("text", { class: "name", x: width / 2, y: 15 }, title),
      svg("text", { class: "small", x: width / 2, y: 26.5 }, note),
    );
    for (const node of item.nodes) this.ops.set(node, element);
    return element;
  }

  card(item) {
    const { width, height, nodes } = item;
    const rows = nodes.map((node, number) => {
      const y = 2 + number * ROW;
      const rowHeight = number === nodes.length - 1 ? height - y : ROW;
      const row = svg(
        "g",
        { class: "op", "data-id": node.id, ...this.reachable(node, () => this.onOp(node)) },
        svg("rect", { class: "row", y, width, height: rowHeight, rx: 4 }),
        svg(
          "text",
          { x: 8, y: y + 13 },
          svg("tspan", { class: "name" }, shortened(node.op, 30)),
          svg("tspan", { class: "small" }, ` ${operandsText(node, item)}`),
        ),
      );
      this.ops.set(node, row);
      return row;
    });
    const [variable, rest] = footTexts(item);
    return svg(
      "g",
      { class: "card" },
      svg("rect", { class: "box", width, height, rx: 5 }),
      svg(
        "text",
        { class: "small", x: 8, y: height - 5 },
        svg("tspan", { class: "variable" }, variable),
        rest,
      ),
      rows,
    );
  }

  group(item) {
    const { width, height, isOpen, node } = item;
    const head = svg(
      "g",
      {
        class: "head",
        "aria-expanded": Boolean(isOpen),
        ...this.reachable(node, () => this.onToggle(item)),
      },
      svg("rect", { class: "row", width, height: HEAD, rx: 7 }),
      svg("path", { class: "arrow", d: isOpen ? "M8 10.5l4 4l4 -4" : "M10 8.5l4 4l-4 4" }),
      svg("text", { class: "name", x: 22, y: 16.5 }, groupTitle(item)),
      svg("text", { class: "small end", x: width - 9, y: 16.5 }, groupNote(item)),
    );
    if (node) this.ops.set(node, head);
    return svg(
      "g",
      { class: `group ${item.flavour} ${isOpen ? "open" : "closed"}` },
      svg("rect", { class: "box", width, height, rx: 7 }),
      head,
      isOpen && this.inside(item),
    );
  }

  inside({ boxes, inner, width }) {
    return boxes.map(({ section, caption, ...box }) => {
      const middle = (width - inner.width) / 2 + box.x + box.width / 2;
      const y = HEAD + PAD + box.y;
      return [
        caption && svg("text", { class: "small caption", x: middle, y: y + 7 }, section.name),
        this.section(section, middle - section.size.width / 2, y + caption),
      ];
    });
  }
}
