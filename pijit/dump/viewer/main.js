// The page keeps track of the function and variant that it shows, and of what is selected.
"use strict";

const nodesOfVariant = ({ programs }) =>
  programs.flatMap(({ graph }) => (graph ? nodesOf(graph) : []));

class Page {
  constructor({ subjects }) {
    Object.assign(this, { subjects, selection: null });
    this.source = new SourcePane(find("#source"), this);
    this.details = new DetailsPane(find("#details"), this);
    this.code = new CodePane(find("#code"), this);
    this.graphs = [new GraphPane(find("#forward"), this), new GraphPane(find("#backward"), this)];
    for (const stack of document.querySelectorAll("main, .stack")) addDivider(...stack.children);
    find("#search").addEventListener("input", (event) => this.search(event.target.value.trim()));
    addEventListener("keydown", (event) => event.key === "Escape" && this.selectLines([]));
    this.showSubject(0);
  }

  showSubject(number) {
    this.subject = this.subjects[number] ?? { name: "Nothing was captured" };
    this.variants = this.subject.variants ?? [];
    this.selection = null;
    const names = this.subjects.map((subject) => subject.name);
    const choice = menu("Function", names, number, (chosen) => this.showSubject(chosen));
    refill(find("#subject"), choice ?? html("h1", {}, this.subject.name));
    refill(
      find("#facts"),
      this.facts().map(([text, kind]) => html("span", { class: kind }, text)),
    );
    this.source.show(this.subject, this.opsByLine());
    this.showVariant(0);
  }

  facts() {
    const { kind, calls, native_calls: native, breaks, graph, is_leaf: isLeaf } = this.subject;
    if (kind === "tensor" && graph) {
      return [
        [counted(graph.nodes.length, "FunctionNode")],
        [counted(graph.inputs.length, "input")],
      ];
    }
    if (kind !== "function") return isLeaf ? [["a leaf, with no history"]] : [];
    const count = (title) => breaks.filter((each) => each.title === title).length;
    return [
      [counted(calls, "call")],
      [`${native.toLocaleString("en")} native`, native ? "good" : ""],
      ...["graph break", "fallback", "recompile"]
        .filter(count)
        .map((title) => [counted(count(title), title), "warning"]),
    ];
  }

  /** Count each line's ops in the variant where it has most, as variants may repeat each other. */
  opsByLine() {
    const most = new Map();
    for (const variant of this.variants) {
      const counts = new Map();
      this.sidesOf(variant).forEach((sides, pass) => {
        const { graph, isShown } = sides.at(-1) ?? {};
        for (const node of graph ? nodesOf(graph).filter(isShown) : []) {
          for (const key of new Set(node.places.map(keyOf))) {
            if (!counts.has(key)) counts.set(key, [0, 0]);
            counts.get(key)[pass] += 1;
          }
        }
      });
      for (const [key, pair] of counts) {
        most.set(
          key,
          pair.map((count, pass) => Math.max(count, most.get(key)?.[pass] ?? 0)),
        );
      }
    }
    return most;
  }

  /** Return the forward graphs and the backward ones. Under `grad`, one graph holds both. */
  sidesOf({ programs }) {
    const [forward, backward] = [[], []];
    for (const { title, graph, is_backward: isBackward } of programs.filter((each) => each.graph)) {
      const nodes = nodesOf(graph);
      const hasGradients = isBackward || nodes.some((node) => node.is_backward);
      if (!isBackward && (!hasGradients || nodes.some((node) => !node.is_backward))) {
        forward.push({ title, graph, isShown: (node) => !node.is_backward });
      }
      if (hasGradients)
        backward.push({ title, graph, isShown: (node) => isBackward || node.is_backward });
    }
    return [forward, backward];
  }

  showVariant(number) {
    const { graph: history, kind } = this.subject;
    const programs = history ? [{ graph: history, kernels: [] }] : [];
    this.variant = this.variants[number] ?? { guards: [], programs };
    const names = this.variants.map(
      (each, n) => `graph ${n + 1} of ${this.variants.length}, from ${each.start}`,
    );
    refill(
      find("#variant"),
      menu("Variant", names, number, (chosen) => this.showVariant(chosen)),
    );
    const [forward, backward] = this.sidesOf(this.variant);
    this.graphs[0].offer(kind === "tensor" ? "FunctionNodes" : "Forward", forward);
    this.graphs[1].offer("Backward", backward);
    this.details.show(this.subject, this.variant.guards);
    this.code.show(this.variant.programs);
    for (const stack of ["#graphs", "#made", "#written"].map(find)) {
      stack.hidden = !stack.querySelector("section:not([hidden])");
    }
    find("#made").classList.toggle("across", !forward.length || !backward.length);
    for (const pane of this.graphs) pane.show(); // once it has its size
    this.light();
  }

  sourceText([file, line]) {
    const holds = (each) => each.file === file && each.lines[line - each.first_line] !== undefined;
    const excerpt = this.subject.source?.find(holds);
    return excerpt ? excerpt.lines[line - excerpt.first_line] : "";
  }

  selectLines(places, from) {
    const lines = new Set(places.map(keyOf));
    const has = (node) => node.places.some((place) => lines.has(keyOf(place)));
    const isSame =
      from === this.source && String([...lines]) === String([...(this.selection?.lines ?? [])]);
    find("#search").value = "";
    this.select(lines.size && !isSame ? { lines, has } : null, from);
  }

  selectOp(node, from) {
    if (node.places.length) this.selectLines(node.places.slice(0, 1), from);
    else this.select({ lines: new Set(), has: (other) => other === node }, from);
  }

  search(text) {
    const has = (node) => node.op.includes(text) || node.outputs.some(({ name }) => name === text);
    this.select(text ? { has } : null);
  }

  /** A selection `has` some nodes. It goes to the variant that holds them. */
  select(selection, from) {
    this.selection = selection;
    const holds = (variant) => nodesOfVariant(variant).some(selection.has);
    const other = selection && !holds(this.variant) ? this.variants.findIndex(holds) : -1;
    if (other >= 0) this.showVariant(other);
    else this.light(from);
  }

  /** The pane that was clicked does not scroll. */
  light(from) {
    if (this.selection) {
      // C names only an op's own line, which for an inlined call is in the callee.
      const nodes = nodesOfVariant(this.variant).filter(this.selection.has);
      this.selection.origins = new Set(nodes.flatMap((node) => node.places.slice(0, 1).map(keyOf)));
      this.selection.lines ??= this.selection.origins;
    }
    for (const pane of [this.source, this.details, this.code, ...this.graphs])
      pane.light(pane === from);
  }

  hover(node, event) {
    // Names are shared between the panes only if they show two sides of one graph.
    const graphOf = (pane) => pane.outline?.graph;
    const home = this.graphs.find((pane) => pane.outline?.nodes.includes(node));
    for (const pane of this.graphs)
      pane.relate(home && graphOf(pane) === graphOf(home) ? node : null);
    const tooltip = find("#tooltip");
    tooltip.hidden = !node;
    if (!node) return;
    const attributes = Object.entries(node.attributes).map(([name, text]) => `${name}=${text}`);
    const where = (place, n) =>
      `${n ? "called from" : node.is_backward ? "gradient of" : "at"} ${placeText(place)}`;
    refill(
      tooltip,
      html(
        "div",
        {},
        html("b", {}, node.op),
        `(${shortened([...node.inputs, ...attributes].join(", "), 400)})`,
      ),
      node.outputs.slice(0, 8).map(({ name, type }) => html("div", {}, `→ ${name} ${type}`)),
      node.places.map((place, n) => html("div", { class: "where" }, where(place, n))),
    );
    tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8))}px`;
    tooltip.style.top = `${Math.min(event.clientY + 18, innerHeight - tooltip.offsetHeight - 8)}px`;
  }
}

new Page(JSON.parse(find("#dump").textContent));
