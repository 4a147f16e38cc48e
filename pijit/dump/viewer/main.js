// The page keeps track of the function and variant that it shows, and of what is selected.
"use strict";

const nodesOfVariant = ({ programs }) =>
  programs.flatMap(({ graph }) => (graph ? nodesOf(graph) : []));

const originsOfVariant = ({ programs }) =>
  programs
    .flatMap((program) => program.kernels)
    .flatMap(({ c, passes }) => (c ?? passes.findLast((pass) => pass.code)?.code)?.origins ?? []);

class Page {
  constructor({ subjects }) {
    Object.assign(this, { subjects, selection: null });
    this.verdict = new Verdict(find("#verdict"), this);
    this.source = new SourcePane(find("#source"), this);
    this.details = new DetailsPane(find("#details"), this);
    this.code = new CodePane(find("#code"), this);
    this.graphs = [new GraphPane(find("#forward"), this), new GraphPane(find("#backward"), this)];
    for (const stack of document.querySelectorAll("main, .stack")) addDivider(...stack.children);
    find("#search").addEventListener("input", (event) => this.search(event.target.value.trim()));
    addEventListener("keydown", (event) => this.onKey(event));
    this.times = subjects.map((subject) => new Times(subject));
    const longest = largest(this.times, (each) => each.whole);
    this.showSubject(this.times.findIndex((each) => each.whole === longest));
  }

  onKey(event) {
    const isSearching = event.target === find("#search");
    if (event.key === "Escape") {
      this.selectLines([]);
    } else if (event.key === "Enter" && isSearching) {
      for (const pane of [...this.graphs, this.code]) pane.next();
    } else if (event.key === "/" && !isSearching) {
      event.preventDefault();
      find("#search").focus();
    }
  }

  showSubject(number) {
    this.subject = this.subjects[number] ?? { name: "Nothing was captured" };
    this.variants = this.subject.variants ?? [];
    this.selection = null;
    find("#search").value = "";
    const names = this.subjects.map(({ label, name }, n) =>
      [label ?? name, this.times[n].whole && duration(this.times[n].whole)]
        .filter(Boolean)
        .join(" · "),
    );
    const choice = menu("Function", names, number, (chosen) => this.showSubject(chosen));
    refill(find("#subject"), choice ?? html("h1", {}, this.subject.name));
    refill(
      find("#facts"),
      this.facts().map(([text, kind]) => html("span", { class: kind }, text)),
    );
    const times = this.times[number] ?? new Times({});
    this.verdict.show(this.subject, times);
    this.source.show(this.subject, times);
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
      [`${grouped(native)} native`, native ? "good" : ""],
      ...["graph break", "fallback", "recompile"]
        .filter(count)
        .map((title) => [counted(count(title), title), "warning"]),
    ];
  }

  /** Return the forward graphs and the backward ones. Under `grad`, one graph holds both. */
  sidesOf({ programs }) {
    const [forward, backward] = [[], []];
    for (const program of programs.filter((each) => each.graph)) {
      const { graph, is_backward: isBackward } = program;
      const nodes = nodesOf(graph);
      const hasGradients = isBackward || nodes.some((node) => node.is_backward);
      if (!isBackward && (!hasGradients || nodes.some((node) => !node.is_backward))) {
        forward.push({ ...program, isShown: (node) => !node.is_backward });
      }
      if (hasGradients) {
        backward.push({ ...program, isShown: (node) => isBackward || node.is_backward });
      }
    }
    return [forward, backward];
  }

  showVariant(number) {
    const { graph: history, kind } = this.subject;
    const programs = history ? [{ graph: history, kernels: [] }] : [];
    this.variant = this.variants[number] ?? { guards: [], programs };
    const names = this.variants.map((each) => each.label);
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

  /** Select the ops and the lines with a word that begins with the text, in either letter case. */
  search(text) {
    if (!text) return this.select(null);
    const escaped = text.replace(
      /[^\p{L}\p{N}]/gu,
      (each) => `\\u{${each.codePointAt().toString(16)}}`,
    );
    const pattern = new RegExp(`(?<![\\p{L}\\p{N}])${escaped}`, "iu");
    const test = (word) => pattern.test(word);
    const has = (node) => wordsOf(node).some(test);
    const places = this.variants
      .flatMap(nodesOfVariant)
      .flatMap((node) => (has(node) ? node.places.slice(0, 1) : []));
    const lines = new Set([...places, ...this.source.placesWith(test)].map(keyOf));
    const isOnALine = (node) => node.places.some((place) => lines.has(keyOf(place)));
    this.select({ lines, has: places.length || !lines.size ? has : isOnALine, test });
  }

  /** A selection has `lines`, and `has` some nodes. It goes to a variant that shows any of that. */
  select(selection, from) {
    this.selection = selection;
    const isSelected = (place) => selection.lines.has(keyOf(place));
    const holds = (variant) =>
      nodesOfVariant(variant).some(selection.has) ||
      originsOfVariant(variant).some((each) => [...each.places, ...each.callers].some(isSelected));
    const other = selection && !holds(this.variant) ? this.variants.findIndex(holds) : -1;
    if (other >= 0) this.showVariant(other);
    else this.light(from);
  }

  /** The pane that was clicked does not scroll. */
  light(from) {
    for (const pane of [this.source, this.details, this.code, ...this.graphs]) {
      pane.light(pane === from);
    }
  }

  /** Describe a node beside a point of the window, or nothing. */
  hover(node, x, y) {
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
    tooltip.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - tooltip.offsetWidth - 8))}px`;
    tooltip.style.top = `${Math.min(y + 18, innerHeight - tooltip.offsetHeight - 8)}px`;
  }
}

new Page(JSON.parse(find("#dump").textContent));
