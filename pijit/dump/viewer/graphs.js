// This pane shows one side of a graph, and handles zooming, folding, lighting and hovering.
"use strict";

const SMALLEST_SCALE = 0.03;
const SMALLEST_LEGIBLE_SCALE = 0.7;
const SCROLL_BAR = 12;
const USUAL_SCALE = 0.85;
const MOST_TRIED = 200; // lit ops, as the top of the view
const LEAST_ROOM = 400; // pixels of width that the layout may use

class GraphPane {
  constructor(element, page) {
    Object.assign(this, { element, page, outline: null, lit: [], turn: 0 });
    const button = (text, title, onclick) => html("button", { title, onclick }, text);
    this.title = html("h2");
    this.tier = html("span");
    this.choice = html("span");
    this.count = html("button", {
      class: "count",
      title: "Go to the next",
      onclick: () => this.next(),
    });
    this.box = html("div", {
      class: "scroll canvas",
      tabindex: 0,
      onkeydown: (event) => this.onKey(event),
    });
    const tools = html(
      "span",
      { class: "tools" },
      button("−", "Zoom out", () => this.zoom(this.scale / 1.3)),
      button("+", "Zoom in", () => this.zoom(this.scale * 1.3)),
      button("fit", "Show the whole graph", () => this.fit()),
      button("fold", "Fold everything", () => this.openAll(false)),
      button("unfold", "Unfold everything", () => this.openAll(true)),
    );
    const bar = html(
      "div",
      { class: "bar" },
      this.title,
      this.tier,
      this.count,
      this.choice,
      tools,
    );
    refill(element, bar, this.box);
    onDrag(this.box, (dx, dy) => this.box.scrollBy(-dx, -dy));
    this.box.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    new ResizeObserver(() => this.refit()).observe(this.box);
  }

  /** Each of the `sides` is a title, a graph and a test of its nodes. */
  offer(title, sides) {
    this.element.hidden = !sides.length;
    this.title.textContent = title;
    this.sides = sides;
    const choose = (number) => {
      this.show(number);
      this.light();
    };
    refill(
      this.choice,
      menu(
        "Graph",
        sides.map((side) => side.title),
        sides.length - 1,
        choose,
      ),
    );
  }

  show(number = this.sides.length - 1) {
    const side = this.sides[number];
    this.outline = side && new Outline(side.graph, side.isShown, (at) => this.page.sourceText(at));
    this.lit = [];
    if (!side) return;
    refill(this.tier, side.is_native === false && keyFor("numpy", "on NumPy"));
    this.room = this.roomNow();
    this.startView();
  }

  roomNow() {
    return Math.max(this.box.offsetWidth / USUAL_SCALE, LEAST_ROOM);
  }

  /** Lay it out again once the pane's width has changed for good. */
  refit() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      if (!this.outline || Math.abs(this.roomNow() - this.room) < 20) return;
      this.room = this.roomNow();
      this.startView();
      this.light();
    }, 150);
  }

  startView() {
    this.isZoomed = false;
    this.draw();
    this.box.scrollTo((this.box.scrollWidth - this.box.clientWidth) / 2, 0);
  }

  /** Draw it afresh. The op or the group that had the focus keeps it. */
  draw() {
    const holds = ([, element]) => element.contains(document.activeElement);
    const hasFocus = this.box.contains(document.activeElement) && !this.box.matches(":focus");
    const [node] = (hasFocus && [...this.drawing.ops].find(holds)) || [];
    const [item] = (hasFocus && [...this.drawing.items].find(holds)) || []; // the innermost
    this.drawing = new Drawing(this.outline, this.room, {
      onOp: (node) => this.page.selectOp(node, this),
      onToggle: (group) => this.toggle(group),
      onHover: (...what) => this.page.hover(...what),
    });
    this.resize(
      this.isZoomed ? this.scale : Math.min(1, Math.max(this.widthScale(), SMALLEST_LEGIBLE_SCALE)),
    );
    this.box.replaceChildren(this.drawing.element);
    this.paint();
    const heir = this.drawing.ops.get(node) ?? this.drawing.items.get(item)?.querySelector(".head");
    if (hasFocus) (heir ?? this.box).focus({ preventScroll: true });
  }

  /** Move the focus through the ops and the groups that are drawn, in the program's order. */
  onKey(event) {
    const next = stepped([...this.box.querySelectorAll(".op, .head")], event.target, event);
    if (!next) return;
    bringIntoView(this.box, next);
    next.focus({ preventScroll: true });
  }

  resize(scale) {
    this.scale = Math.max(SMALLEST_SCALE, Math.min(scale, 2.5));
    this.drawing.element.setAttribute("width", this.drawing.width * this.scale);
    this.drawing.element.setAttribute("height", this.drawing.height * this.scale);
  }

  widthScale() {
    return (this.box.offsetWidth - SCROLL_BAR) / this.drawing.width;
  }

  fit() {
    this.isZoomed = true;
    this.resize(Math.min(1, this.widthScale(), (this.box.clientHeight - 1) / this.drawing.height));
  }

  /** Zoom so that the point under the mouse, or else the middle, stays where it is. */
  zoom(scale, mouse) {
    const box = this.box.getBoundingClientRect();
    const [x, y] = mouse ?? [box.left + box.width / 2, box.top + box.height / 2];
    const before = this.drawing.element.getBoundingClientRect();
    this.isZoomed = true;
    this.resize(scale);
    const after = this.drawing.element.getBoundingClientRect();
    const growth = after.width / before.width;
    this.box.scrollBy(
      after.left + (x - before.left) * growth - x,
      after.top + (y - before.top) * growth - y,
    );
  }

  onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(this.scale * Math.exp(-event.deltaY / 300), [event.clientX, event.clientY]);
  }

  toggle(group) {
    const head = () => this.drawing.items.get(group).querySelector(".head");
    const before = head().getBoundingClientRect();
    group.isOpen = !group.isOpen;
    this.page.hover(null);
    this.draw();
    const after = head().getBoundingClientRect();
    const middle = (box) => box.left + box.width / 2;
    this.box.scrollBy(middle(after) - middle(before), after.top - before.top);
  }

  openAll(isOpen) {
    for (const group of this.outline.groups) group.isOpen = isOpen;
    this.startView();
  }

  /** Light the selected ops, and go to the first of them unless this pane should `stay`. */
  light(stay = false) {
    if (!this.outline) return;
    const { selection } = this.page;
    const own = this.outline.nodes.filter(this.outline.isShown);
    this.lit = selection ? own.filter(selection.has) : [];
    this.turn = 0;
    showCount(this.count, selection ? this.lit.length : null, counted(own.length, "op"));
    this.paint();
    if (this.lit.length && !stay) this.goToMost();
  }

  paint() {
    const lit = new Set(this.lit);
    this.box.classList.toggle("selecting", Boolean(this.page.selection));
    for (const [node, element] of this.drawing.ops) element.classList.toggle("lit", lit.has(node));
    const [litItems, test] = [new Set(), this.page.selection?.test];
    for (const [item, element] of this.drawing.items) {
      const isFound = item.kind === "pill" && item.makes.filter(isName).some(test ?? (() => false));
      if (isFound || item.nodes.some((node) => lit.has(node))) litItems.add(item);
      element.classList.toggle("holds-lit", litItems.has(item));
    }
    for (const [{ from, to }, element] of this.drawing.edges) {
      element.classList.toggle("joins-lit", litItems.has(from) && litItems.has(to));
    }
  }

  /** Scroll to the next lit op that is out of sight. */
  next() {
    const box = this.box.getBoundingClientRect();
    const isInSight = (node) => {
      const at = this.drawing.ops.get(node)?.getBoundingClientRect();
      return (
        at &&
        at.top >= box.top &&
        at.bottom <= box.bottom &&
        at.left >= box.left &&
        at.right <= box.right
      );
    };
    for (let tries = 0; tries < this.lit.length; tries++) {
      this.turn = (this.turn + 1) % this.lit.length;
      if (!isInSight(this.lit[this.turn])) return this.goTo(this.lit[this.turn]);
    }
  }

  /** Scroll to where the most lit ops are in sight. A folded group opens if it hides them all. */
  goToMost() {
    if (!this.lit.some((node) => this.drawing.ops.has(node))) this.goTo(this.lit[0]);
    const view = this.box.getBoundingClientRect();
    const lit = [...this.box.querySelectorAll(".lit, .closed.holds-lit")];
    const boxes = lit.map((element) => element.getBoundingClientRect());
    const below = ({ top }) =>
      boxes.filter((box) => box.top >= top && box.bottom < top + view.height - 20);
    const longer = (most, each) => (each.length > most.length ? each : most);
    const best = boxes.slice(0, MOST_TRIED).map(below).reduce(longer, []);
    if (!best.length) return;
    const offset = (low, high) => {
      const [first, last] = [
        Math.min(...best.map((b) => b[low])),
        Math.max(...best.map((b) => b[high])),
      ];
      return first >= view[low] && last <= view[high]
        ? 0
        : (first + last - view[low] - view[high]) / 2;
    };
    this.box.scrollBy(offset("left", "right"), offset("top", "bottom"));
  }

  goTo(node) {
    if (!this.drawing.ops.has(node)) {
      for (const group of this.outline.groups) {
        if (group.node !== node && group.nodes.includes(node)) group.isOpen = true;
      }
      this.draw();
    }
    bringIntoView(this.box, this.drawing.ops.get(node));
  }

  /** Mark what makes the node's operands, and what uses its results. */
  relate(node) {
    if (!this.outline) return;
    const [makes, needs] = node ? [madeBy(node), neededBy(node).filter(isName)] : [[], []];
    for (const [other, element] of this.drawing.ops) {
      const isRelated =
        other.outputs.some(({ name }) => needs.includes(name)) ||
        other.inputs.some((name) => makes.includes(name));
      element.classList.toggle("related", isRelated);
    }
  }
}
