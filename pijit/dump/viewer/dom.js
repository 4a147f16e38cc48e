// These helpers make elements. Strings only become text nodes, so a user's text is never markup.
"use strict";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const find = (selector) => document.querySelector(selector);

function refill(element, ...children) {
  element.replaceChildren();
  return filled(element, {}, children);
}

const total = (things, amount) => things.reduce((sum, thing) => sum + amount(thing), 0);
const largest = (things, amount) =>
  things.reduce((most, thing) => Math.max(most, amount(thing)), 0);

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const baseName = (file) => file.split(/[\\/]/).pop();
const keyOf = ([file, line]) => `${line}:${file}`;
const placeText = ([file, line]) => `${baseName(file)}:${line}`;

// A line has one colour wherever it shows. The golden angle keeps neighbours apart.
const tint = (place) => place && `--hue:${Math.round(place[1] * 137.5) % 360}`;

/** Return a menu, or nothing if there is no choice. */
function menu(label, names, chosen, onChoice) {
  if (names.length < 2) return null;
  const options = names.map((name) => html("option", {}, name));
  const onchange = (event) => onChoice(event.target.selectedIndex);
  return Object.assign(html("select", { "aria-label": label, onchange }, options), {
    selectedIndex: chosen,
  });
}

/** Scroll only this box, and only if the element is out of sight. */
function bringIntoView(box, element) {
  const outer = box.getBoundingClientRect();
  const inner = element.getBoundingClientRect();
  if (inner.top < outer.top || inner.bottom > outer.bottom - Math.min(60, outer.height / 4)) {
    box.scrollTop += inner.top - outer.top - outer.height / 4;
  }
  if (inner.width < outer.width && (inner.left < outer.left || inner.right > outer.right)) {
    box.scrollLeft += inner.left + inner.width / 2 - outer.left - outer.width / 2;
  }
}

/** Call `onMove(dx, dy)` while the mouse drags the element. A drag is not a click. */
function onDrag(element, onMove) {
  let last = null;
  element.addEventListener("pointerdown", (event) => {
    const isOnScrollBar = event.target === element && event.offsetX >= element.clientWidth;
    last = event.button === 0 && event.pointerType === "mouse" && !isOnScrollBar ? event : null;
  });
  addEventListener("pointermove", (event) => {
    if (!last || !event.buttons) return;
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    if (!element.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < 3) return;
    element.setPointerCapture(event.pointerId);
    last = event;
    onMove(dx, dy);
  });
  addEventListener("pointerup", () => (last = null));
}

/** Put a handle between two neighbours, which shares out their space. */
function addDivider(first, second) {
  const divider = html("div", { class: "divider" });
  first.after(divider);
  onDrag(divider, (dx, dy) => {
    const isRow = getComputedStyle(first.parentElement).flexDirection === "row";
    const [size, step] = isRow ? ["offsetWidth", dx] : ["offsetHeight", dy];
    const sizes = [first[size] + step, second[size] - step];
    if (Math.min(...sizes) > 40) [first.style.flexGrow, second.style.flexGrow] = sizes;
  });
}
