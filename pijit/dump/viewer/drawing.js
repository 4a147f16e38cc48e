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

/** Return the operands that no edge shows, with a dot in place of each that one does. */
function operandsText(node, item) {
  const isFirst = node === item.nodes[0]; // edges end at the top of a card
  const isDrawn = (name) => (isFirst && item.drawn.has(name)) || item.makes.includes(name);
  const operands = node.inputs.every(isDrawn) ? [] : node.inputs.map((x) => (isDrawn(x) ? "•" : x));
  const name = node.attributes.name ? [node.attributes.name] : [];
  return shortened([...name, ...operands].join(" "), 18);
}

function footText(item) {
  const { outputs, attributes } =
    item.nodes.findLast((node) => node.op !== "push") ?? item.nodes[0];
  if (attributes.dependencies) {
    const freed = attributes.state === "freed" ? ", freed" : "";
    return `#${item.nodes[0].id} dependencies: ${attributes.dependencies}${freed}`;
  }
  const texts = outputs.map((value) => `${value.name} ${value.type.replaceAll(", ", ",")}`);
  return shortened(texts.join(", "), 26);
}

const GROUP_SIGNS = { loop: "↻ ", branch: "", call: "", piece: "" };
const groupTitle = (group) => GROUP_SIGNS[group.flavour] + shortened(group.title, 36);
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
    const foot = footText(item);
    const rows = item.nodes.map(
      (node) =>
        widthOf(shortened(node.op, 30), "op") + widthOf(` ${operandsText(node, item)}`, "small"),
    );
    const height = item.nodes.length * ROW + (foot ? FOOT : 4) + 2;
    return [Math.max(...rows, widthOf(foot, "small")) + 19, height];
  }
  const head = widthOf(groupTitle(item), "op") + widthOf(groupNote(item), "small") + 42;
  if (!item.isOpen) return [head, HEAD];
  const caption = item.sections.length > 1 ? CAPTION : 0;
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

  hovering(node) {
    return {
      onpointerenter: (event) => this.onHover(node, event),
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
        { class: "op", "data-id": node.id, onclick: () => this.onOp(node), ...this.hovering(node) },
        svg("rect", { class: "row", y, width, height: rowHeight, rx: 4 }),
        svg(
          "text",
          { x: 11, y: y + 13 },
          svg("tspan", { class: "name" }, shortened(node.op, 30)),
          svg("tspan", { class: "small" }, ` ${operandsText(node, item)}`),
        ),
      );
      this.ops.set(node, row);
      return row;
    });
    const [place] = nodes.flatMap((node) => node.places);
    return svg(
      "g",
      { class: "card", style: tint(place) },
      svg("rect", { class: "box", width, height, rx: 5 }),
      place && svg("rect", { class: "stripe", x: 3, y: 4, width: 3, height: height - 8, rx: 1.5 }),
      svg("text", { class: "small", x: 11, y: height - 5 }, footText(item)),
      rows,
    );
  }

  group(item) {
    const { width, height, isOpen, node } = item;
    const head = svg(
      "g",
      {
        class: "head",
        role: "button",
        tabindex: 0,
        "aria-expanded": Boolean(isOpen),
        onclick: () => this.onToggle(item),
        onkeydown: (event) => event.key === "Enter" && this.onToggle(item),
        ...(node ? this.hovering(node) : {}),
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
