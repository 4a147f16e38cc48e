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

/** Replace an element's children. The focus passes to the control in the same place. */
function refill(element, ...children) {
  const controls = () => [...element.querySelectorAll("button, select")];
  const focused = controls().indexOf(document.activeElement);
  element.replaceChildren();
  filled(element, {}, children);
  controls()[focused]?.focus();
  return element;
}

const total = (things, amount) => things.reduce((sum, thing) => sum + amount(thing), 0);
const largest = (things, amount) =>
  things.reduce((most, thing) => Math.max(most, amount(thing)), 0);

const grouped = (count) => String(count).replace(/\B(?=(\d{3})+$)/g, ",");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const baseName = (file) => file.split(/[\\/]/).pop();
const keyOf = ([file, line]) => `${line}:${file}`;
const placeText = ([file, line]) => `${baseName(file)}:${line}`;

/** Return a menu, or nothing if there is no choice. */
function menu(label, names, chosen, onChoice) {
  if (names.length < 2) return null;
  const options = names.map((name) => html("option", {}, name));
  const onchange = (event) => onChoice(event.target.selectedIndex);
  return Object.assign(html("select", { "aria-label": label, onchange }, options), {
    selectedIndex: chosen,
  });
}

/** Return the item that an arrow key, Home or End leads to from the present one, if any. */
function stepped(items, present, event, [back, forth] = ["ArrowUp", "ArrowDown"]) {
  const at = items.indexOf(present);
  const next = { [back]: at - 1, [forth]: at + 1, Home: 0, End: items.length - 1 }[event.key];
  if (next !== undefined) event.preventDefault();
  return items[next];
}

/** Return a row of tabs. It is one stop for the Tab key, and the arrow keys move within it. */
function tabs(labels, chosen, onChoice) {
  const buttons = labels.map((label, number) =>
    html(
      "button",
      {
        "aria-pressed": number === chosen,
        tabindex: number === chosen ? 0 : -1,
        onclick: () => onChoice(number),
        onkeydown: (event) => {
          const next = stepped(buttons, buttons[number], event, ["ArrowLeft", "ArrowRight"]);
          next?.focus();
          next?.click();
        },
      },
      label,
    ),
  );
  return buttons;
}

/** Say how many of `all` are lit. The button is never `disabled`, which would lose it the focus. */
function showCount(button, lit, all) {
  button.textContent = lit === null ? all : `${grouped(lit)} of ${all}`;
  button.setAttribute("aria-disabled", !lit);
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
