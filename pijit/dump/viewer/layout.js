// This file finds where the items of a section go, and the paths of its edges.
//
// dagre orders the items and the edges within ranks, and places them. It knows no limit on width,
// and a pane is narrow: so the ranks are chosen before it runs, and its result is squeezed after.
"use strict";

const ITEM_GAP = 12;
const EDGE_GAP = 6;
const RANK_GAP = 20;

/** Give each item `x` and `y`, and each edge a `path`. The size is within `room` if it can be. */
function layOut({ items, edges }, room) {
  const parts = connectedParts(items, edges).map((part) => ({
    ...part,
    ...layOutPart(part, room),
  }));
  const size = shelve(parts, room, ITEM_GAP);
  for (const { x, y, items: own, edges: ownEdges } of parts) {
    for (const edge of ownEdges) edge.path = route(edge, x, y);
    for (const item of own) [item.x, item.y] = [item.x + x, item.y + y];
  }
  return size;
}

/** Place boxes in centred rows, like words. */
function shelve(boxes, room, gap) {
  const widthOfRow = (row) => total(row, (box) => box.width + gap) - gap;
  const rows = [];
  for (const box of boxes) {
    if (rows.length && widthOfRow([...rows.at(-1), box]) <= room) rows.at(-1).push(box);
    else rows.push([box]);
  }
  const width = largest(rows, widthOfRow);
  let y = 0;
  for (const row of rows) {
    let x = (width - widthOfRow(row)) / 2;
    for (const box of row) [box.x, box.y, x] = [x, y, x + box.width + gap];
    y += largest(row, (box) => box.height) + gap;
  }
  return { width, height: Math.max(y - gap, 0) };
}

function connectedParts(items, edges) {
  const graph = new dagre.graphlib.Graph();
  items.forEach((item, number) => graph.setNode((item.name = String(number))));
  for (const { from, to } of edges) graph.setEdge(from.name, to.name);
  return dagre.graphlib.alg.components(graph).map((names) => ({
    items: items.filter((item) => names.includes(item.name)),
    edges: edges.filter((edge) => names.includes(edge.from.name)),
  }));
}

/** Choose ranks with short edges, none wider than the room. Items come in order. */
function chooseRanks({ items, edges }, room) {
  const above = new Map(items.map((item) => [item, []]));
  const below = new Map(items.map((item) => [item, []]));
  for (const { from, to } of edges) {
    above.get(to).push(from);
    below.get(from).push(to);
  }
  const rank = new Map();
  const fill = (order, limit) => {
    const used = [];
    // An unfolded group has a rank to itself, since what stood beside it would be lost from sight.
    const need = (item) => (item.isOpen ? room : item.width + ITEM_GAP);
    const fits = (item, at) => !used[at] || used[at] + need(item) <= limit;
    const put = (item, at) => (used[rank.set(item, at).get(item)] = (used[at] ?? 0) + need(item));
    for (const item of order) {
      let at = Math.max(
        rank.get(item) ?? 0,
        largest(above.get(item), (each) => rank.get(each) + 1),
      );
      while (!fits(item, at)) at += 1;
      put(item, at);
    }
    for (const item of order.toReversed()) {
      if (below.get(item).length < above.get(item).length) continue;
      let at = Math.min(...below.get(item).map((each) => rank.get(each))) - 1;
      while (at > rank.get(item) && !fits(item, at)) at -= 1;
      used[rank.get(item)] -= need(item);
      put(item, at);
    }
  };
  fill(items, Infinity);
  fill(
    items.toSorted((a, b) => rank.get(a) - rank.get(b)),
    0.9 * room,
  ); // edges take the rest
  const taken = [...new Set(rank.values())].sort((a, b) => a - b);
  return (item) => taken.indexOf(rank.get(item));
}

function layOutPart({ items, edges }, room) {
  if (!edges.length) {
    const { width, height } = Object.assign(items[0], { x: 0, y: 0 });
    return { width, height };
  }
  const rankOf = chooseRanks({ items, edges }, room);
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: ITEM_GAP, edgesep: EDGE_GAP, ranksep: RANK_GAP });
  for (const { name, width, height } of items) graph.setNode(name, { width, height });
  for (const { from, to } of edges)
    graph.setEdge(from.name, to.name, { minlen: rankOf(to) - rankOf(from) });
  dagre.layout(graph);

  const ranks = new Map(); // by their middles
  for (const item of items) {
    const { x, y } = graph.node(item.name);
    if (!ranks.has(y)) ranks.set(y, { top: y, bottom: y, places: [] });
    const rank = ranks.get(y);
    item.y = y - item.height / 2;
    rank.top = Math.min(rank.top, item.y);
    rank.bottom = Math.max(rank.bottom, item.y + item.height);
    rank.places.push((item.slot = { x, width: item.width + ITEM_GAP, rank }));
  }
  for (const edge of edges) {
    const points = graph.edge(edge.from.name, edge.to.name).points.filter(({ y }) => ranks.has(y));
    edge.slots = points.map(({ x, y }) => ({ x, width: EDGE_GAP, rank: ranks.get(y) }));
    for (const slot of edge.slots) slot.rank.places.push(slot);
  }
  const width = squeeze(
    [...ranks.values()].map((rank) => rank.places),
    room,
  );
  for (const item of items) item.x = item.slot.x - item.width / 2;
  return { width, height: graph.graph().height };
}

/** Bring the slots of all ranks into the room, in the same order and without overlap. */
function squeeze(ranks, room) {
  const slots = ranks.flat();
  const left = Math.min(...ranks.map((rank) => Math.min(...rank.map((s) => s.x - s.width / 2))));
  const wide = largest(slots, (slot) => slot.x + slot.width / 2 - left);
  const width = Math.max(
    Math.min(wide, room),
    largest(ranks, (rank) => total(rank, (s) => s.width)),
  );
  for (const rank of ranks) {
    // Neighbours that would overlap become one block, centred where they want to be.
    const blocks = [];
    for (const slot of rank.sort((a, b) => a.x - b.x)) {
      let block = {
        slots: [slot],
        width: slot.width,
        wish: ((slot.x - left) * width) / wide - slot.width / 2,
      };
      const start = (each) => Math.max(0, Math.min(each.wish, width - each.width));
      while (blocks.length && blocks.at(-1).x + blocks.at(-1).width > start(block)) {
        const last = blocks.pop();
        const [joined, both] = [[...last.slots, ...block.slots], last.width + block.width];
        const wish = (last.wish * last.width + (block.wish - last.width) * block.width) / both;
        block = { slots: joined, width: both, wish };
      }
      blocks.push({ ...block, x: start(block) });
    }
    for (let { slots: own, x } of blocks) {
      for (const slot of own) [slot.x, x] = [x + slot.width / 2, x + slot.width];
    }
  }
  return width;
}

/** Return a path that crosses no box: straight down within a rank, and curved between two. */
function route({ from, to, slots }, left, top) {
  const port = ({ slot, width, isOpen }, towards) => {
    const reach = isOpen ? width / 2 - 14 : width / 4;
    return Math.max(slot.x - reach, Math.min(towards, slot.x + reach));
  };
  const start = port(from, (slots[0] ?? to.slot).x);
  const stretches = slots.map(({ x, rank }) => [x, rank.top, rank.bottom]);
  stretches.push([port(to, slots.at(-1)?.x ?? start), to.slot.rank.top - 4, to.y - 1]);
  const rounded = (offset) => (value) => (offset + value).toFixed(1);
  const [X, Y] = [rounded(left), rounded(top)];
  let [x, y] = [start, from.slot.rank.bottom];
  let path = `M${X(x)} ${Y(from.y + from.height)}V${Y(y)}`;
  for (const [next, upper, lower] of stretches) {
    const half = Y((y + upper) / 2);
    path += `C${X(x)} ${half} ${X(next)} ${half} ${X(next)} ${Y(upper)}V${Y(lower)}`;
    [x, y] = [next, lower];
  }
  return `${path}m-2.5 -4l2.5 4l2.5 -4`;
}
