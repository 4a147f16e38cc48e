// An outline cuts a graph into a tree of small ones. Each is laid out alone, which is quick.
//
// A section is a list of items, in program order, and the edges between them. An item is a pill
// (an input or the results), a card (a chain of ops from one line) or a group of sections (a loop,
// a branch, a call, a rule or a piece of a long list). `makes` and `needs` hold the names of
// values and the ids of writes.
"use strict";

const MOST_ROWS = 6; // of a card
const MOST_ITEMS = 80; // in a section
const PIECE = 24; // items in each piece of a longer one
const MOST_EDGES_OUT = 6; // a value with more users is named by them, and not drawn to them
const SMALLEST_CALL = 3; // ops
const OPEN_AT_FIRST = 150; // items

const nodesOf = (graph) => graph.nodes.flatMap((node) => [node, ...node.regions.flatMap(nodesOf)]);
const isName = (operand) => /^(%|#|leaf)/.test(operand);
const isVariable = (operand) => /^%\D/.test(operand);
const spoken = (operand) =>
  isVariable(operand) ? operand.slice(1).replace(/'?(~\d+)?$/, "") : operand;
const wordsOf = ({ op, inputs, outputs, attributes: { name, function: callee }, regions }) => [
  ...[op, name ?? "", callee ?? ""],
  ...inputs.filter(isName),
  ...[outputs, ...regions.map((region) => region.inputs)].flat().map((value) => value.name),
];
const madeBy = (node) => [node.id, ...node.outputs.map((value) => value.name)];
const neededBy = (node) => [...node.inputs, ...node.after];

class Outline {
  /** Outline the nodes that are `isShown`, and the loops and branches around them. */
  constructor(graph, isShown, sourceText) {
    this.graph = graph;
    this.isShown = isShown;
    this.sourceText = sourceText;
    this.groups = [];
    const kept = this.pruned(graph);
    this.nodes = nodesOf(kept);
    this.uses = new Map();
    const regions = [kept, ...this.nodes.flatMap((node) => node.regions)];
    for (const names of [...this.nodes.map((n) => n.inputs), ...regions.map((r) => r.outputs)]) {
      for (const name of new Set(names)) this.uses.set(name, (this.uses.get(name) ?? 0) + 1);
    }
    this.root = this.region(kept, 0, "return");
    this.openSome();
  }

  pruned(graph) {
    const nodes = graph.nodes
      .map((node) => ({ ...node, regions: node.regions.map((region) => this.pruned(region)) }))
      .filter((node) => this.isShown(node) || node.regions.some((region) => region.nodes.length));
    return { ...graph, nodes };
  }

  /** `depth` counts the inlined calls that it is in. */
  region(graph, depth, exit) {
    const unplaced = new Map(
      graph.inputs.map(({ name, type }) => [name, pill(spoken(name), type, [name])]),
    );
    // The stand-in for a differentiated argument shares the argument's pill.
    const nodes = graph.nodes.filter((node) => {
      const input = node.op === "identity" && !node.places.length && unplaced.get(node.inputs[0]);
      if (!input || input.nodes.length) return true;
      input.nodes.push(node);
      input.makes.push(...madeBy(node));
      unplaced.set(node.outputs[0].name, input);
      return false;
    });
    const items = new Set(); // an input comes just before its first use
    const add = (item) => {
      for (const name of item.needs) if (unplaced.has(name)) items.add(unplaced.get(name));
      items.add(item);
    };
    this.items(nodes, depth).forEach(add);
    for (const input of unplaced.values()) if (input.nodes.length) items.add(input);
    const own = new Set([...unplaced.keys(), ...[...items].flatMap((item) => item.makes)]);
    const results = graph.outputs.filter((name) => exit === "result" || own.has(name));
    if (results.length) add(pill(exit, results.map(spoken).join(", "), [], results));
    return this.section([...items], graph.name);
  }

  items(nodes, depth) {
    const items = runsByCall(nodes, depth).flatMap((run) =>
      run.call && run.nodes.length >= SMALLEST_CALL
        ? [this.call(run, depth)]
        : run.nodes.map((node) => (node.regions.length ? this.control(node, depth) : card(node))),
    );
    return this.withRepeatsFolded(this.chained(items));
  }

  call({ nodes, callee }, depth) {
    const sections = [this.section(this.items(nodes, depth + 1))];
    return this.group("call", `${callee}()`, sections);
  }

  control(node, depth) {
    const isLoop = node.op === "loop";
    const sections = node.regions.map((each) =>
      this.region(each, node.attributes.function ? depth + 1 : depth, isLoop ? "next" : "result"),
    );
    if (node.attributes.function)
      return this.group("function", `${node.attributes.function}()`, sections, node);
    if (!isLoop && node.op !== "branch") {
      return this.group(
        "rule",
        [node.op, node.attributes.name ?? ""].join(" ").trim(),
        sections,
        node,
      );
    }
    const statement = node.places.length ? this.sourceText(node.places[0]).trim() : "";
    const title = /^(for|while|if|elif)\b/.test(statement) ? statement.replace(/:$/, "") : node.op;
    return this.group(isLoop ? "loop" : "branch", title, sections, node);
  }

  group(flavour, title, sections, node) {
    const items = sections.flatMap((section) => section.items);
    const own = node ? [card(node)] : [];
    const [makes, needs, nodes] = ["makes", "needs", "nodes"].map((key) => [
      ...new Set([...own, ...items].flatMap((item) => item[key])),
    ]);
    const group = { kind: "group", flavour, title, sections, node, makes, needs, nodes };
    this.groups.push(group);
    return group;
  }

  /** An op joins the card above it if nothing else flows between them and their neighbours. */
  chained(items) {
    const makers = new Map();
    return items.filter((item) => {
      const [above, ...others] = new Set(item.needs.map((key) => makers.get(key)).filter(Boolean));
      const joins = above && !others.length && this.continues(above, item);
      if (joins) for (const key of ["makes", "needs", "nodes"]) above[key].push(...item[key]);
      for (const key of item.makes) makers.set(key, joins ? above : item);
      return !joins;
    });
  }

  continues(above, item) {
    if (above.kind !== "card" || item.kind !== "card") return false;
    const [last, [next]] = [above.nodes.at(-1), item.nodes];
    const name = last.outputs.length === 1 && last.outputs[0].name;
    if (next.op === "push") return true;
    return (
      above.nodes.length < MOST_ROWS &&
      next.inputs.includes(name) &&
      !isVariable(name) &&
      this.uses.get(name) === 1 &&
      next.places.length > 0 &&
      (last.op === "pop" || String(last.places[0]) === String(next.places[0]))
    );
  }

  /** Several like ops in a row that only set aside memory become one group. */
  withRepeatsFolded(items) {
    const kindOf = ({ nodes: [{ op }, other] }) =>
      !other && { stack: "tapes", allocate: "memory", rows: "memory" }[op];
    const runs = [];
    for (const item of items) {
      if (kindOf(item) && runs.length && kindOf(runs.at(-1)[0]) === kindOf(item))
        runs.at(-1).push(item);
      else runs.push([item]);
    }
    return runs.flatMap((run) => {
      if (run.length < 3) return run;
      const containers = run.filter(({ nodes }) => nodes[0].op === "rows").flatMap((x) => x.makes);
      const names = new Set(containers.filter(isVariable).map(spoken));
      return this.piece(run, names.size ? `▤ ${[...names].join(", ")}` : kindOf(run[0]));
    });
  }

  section(items, name) {
    while (items.length > MOST_ITEMS) {
      const [long, count] = [items, Math.ceil(items.length / PIECE)];
      const cut = (number) => Math.round((number * long.length) / count);
      items = Array.from({ length: count }, (_, n) => this.piece(long.slice(cut(n), cut(n + 1))));
    }
    return { name, items, edges: edgesOf(items) };
  }

  piece(items, title) {
    const names = items.flatMap((item) => item.makes).filter(isName);
    const places = items.flatMap((item) => item.nodes).flatMap((node) => node.places.slice(-1));
    const [first, last] = [places[0]?.[1], places.at(-1)?.[1]];
    title ??=
      first === last ? `${names[0] ?? ""} … ${names.at(-1) ?? ""}` : `lines ${first} … ${last}`;
    return this.group("piece", title, [this.section(items)]);
  }

  /** Unfold groups from the outside in, while the drawing stays small. Calls and pieces wait. */
  openSome() {
    let shown = this.root.items.length;
    const pending = [this.root];
    for (const section of pending) {
      const main = section.items.filter((item) => item.kind !== "pill");
      for (const group of main.filter((item) => item.kind === "group")) {
        const size = total(group.sections, (each) => each.items.length);
        const hasLoop = group.flavour === "call" && group.nodes.some((n) => n.op === "loop");
        if (!(group.node || hasLoop || main.length < 3) || shown + size > OPEN_AT_FIRST) continue;
        group.isOpen = true;
        shown += size;
        pending.push(...group.sections);
      }
    }
  }
}

function pill(title, note, makes, needs = []) {
  return { kind: "pill", title, note, nodes: [], makes, needs };
}

function card(node) {
  return { kind: "card", nodes: [node], makes: madeBy(node), needs: neededBy(node) };
}

/** Group neighbours by their inlined call. A push goes with its value, a pop with its use. */
function runsByCall(nodes, depth) {
  const runs = [];
  const pops = new Map(
    nodes.filter(({ op }) => op === "pop").map((pop) => [pop.outputs[0].name, pop]),
  );
  for (const node of nodes.filter(({ op }) => op !== "pop")) {
    const inner = nodesOf({ nodes: [node] });
    const used = inner.flatMap((each) => [each.inputs, each.regions.map((r) => r.outputs)].flat(2));
    const own = [...new Set(used)].filter((name) => pops.has(name)).map((name) => pops.get(name));
    for (const name of used) pops.delete(name);
    const callee = node.places.at(-2 - depth)?.[2];
    const call = callee && node.places.at(-1 - depth);
    const last = runs.at(-1);
    const isSame = last && last.callee === callee && String(last.call) === String(call);
    if (isSame || (last && node.op === "push")) last.nodes.push(...own, node);
    else runs.push({ nodes: [...own, node], call, callee });
  }
  return [...runs, { nodes: [...pops.values()] }];
}

/** It also notes in each item which of its operands arrive by an edge. */
function edgesOf(items) {
  const makers = new Map(items.flatMap((item) => item.makes.map((key) => [key, item])));
  const outgoing = new Map(items.map((item) => [item, new Map()]));
  for (const to of items) {
    to.drawn = new Set();
    for (const key of to.needs) {
      const from = makers.get(key);
      if (!from || from === to) continue;
      const edges = outgoing.get(from);
      if (!edges.has(to)) edges.set(to, { from, to, keys: [] });
      edges.get(to).keys.push(key);
    }
  }
  const edges = [...outgoing.values()].flatMap((each) => {
    // An edge need not go around a loop or a branch that already lies between its ends.
    const between = [...each.keys()].filter((item) => item.node).map((item) => outgoing.get(item));
    const direct = [...each.values()].filter(({ to }) => !between.some((next) => next.has(to)));
    return direct.slice(0, direct.length > MOST_EDGES_OUT ? 1 : undefined);
  });
  for (const edge of edges) {
    edge.isThroughMemory = edge.keys.every((key) => typeof key === "number");
    for (const key of edge.keys) edge.to.drawn.add(key);
  }
  return edges;
}
