// This pane shows the generated code, and what each pass has changed in it.
"use strict";

const CONTEXT = 3; // unchanged lines on each side of a change

const addedBy = (changes) => total(changes, ({ start, stop }) => stop - start);
const removedBy = (changes) => total(changes, ({ removed }) => removed.length);

class CodePane extends Listing {
  constructor(element, page) {
    super(element, page);
    this.count = element.querySelector(".count");
    this.count.addEventListener("click", () => this.next());
    this.box.addEventListener("keydown", (event) => event.key === "Enter" && this.next());
    this.whole = element.querySelector(".whole");
    this.whole.addEventListener("click", () => this.showWhole(!this.isWhole));
  }

  show(programs) {
    this.kernels = programs.flatMap(({ title, kernels }) =>
      kernels.map(({ layouts, passes, c }) => ({
        title: kernels.length > 1 ? `${title}, for layouts ${layouts.join(", ")}` : title,
        steps: [...passes, ...(c ? [{ name: c.language.toUpperCase(), code: c }] : [])],
      })),
    );
    this.element.hidden = !this.kernels.length;
    const steps = this.kernels.flatMap((kernel) => kernel.steps);
    const names = [...new Set(steps.map((step) => step.name))];
    this.names = names.filter((name) => steps.some((step) => step.name === name && step.code));
    this.idle = names.filter((name) => !this.names.includes(name));
    this.showStep(this.names.includes(this.chosen) ? this.chosen : this.names.at(-1));
  }

  stepsNamed(name) {
    return this.kernels.map(({ steps }) => steps.find((step) => step.name === name));
  }

  showStep(chosen) {
    this.chosen = chosen;
    const labels = this.names.map((name) => {
      const changes = this.stepsNamed(name).flatMap((step) => step?.changes ?? []);
      const amount = (kind, sign, count) => count && html("small", { class: kind }, sign + count);
      return [
        name,
        amount("added", "+", addedBy(changes)),
        amount("removed", "−", removedBy(changes)),
      ];
    });
    const choose = (number) => {
      this.showStep(this.names[number]);
      this.light();
    };
    const title = `These passes changed nothing: ${this.idle.join(", ")}`;
    refill(
      this.element.querySelector("nav"),
      labels.length > 1 && tabs(labels, this.names.indexOf(chosen), choose),
      this.idle.length && html("small", { title }, `${this.idle.length} idle`),
    );
    const steps = this.stepsNamed(chosen);
    this.whole.hidden = !steps.some((step) => step?.changes?.length);
    this.whole.setAttribute("aria-pressed", Boolean(this.isWhole));
    [this.rows, this.columns] = [[], 0];
    const listings = steps.map((step, number) => [
      steps.length > 1 && heading(this.kernels[number].title, step?.code ? "" : "no change"),
      step?.code && this.inBlocks(this.listing(step)),
    ]);
    const style = `--columns:${this.columns}`;
    refill(this.box, html("div", { class: "wide", style }, listings)).scrollTop = 0;
  }

  showWhole(isWhole) {
    this.isWhole = isWhole;
    this.showStep(this.chosen);
    this.light();
  }

  /** Return the rows of a step's code. A pass shows only its changes, unless asked for all. */
  listing({ code: { language, lines, origins, loops }, changes }) {
    const [own, around] = [Array(lines.length).fill({ places: NONE }), []];
    for (const origin of origins) own.fill(origin, origin.start, origin.stop);
    for (const { start, stop, places } of loops) {
      for (let number = start; number < stop; number++) (around[number] ??= []).push(...places);
    }
    const syntax = ["c", "cuda"].includes(language) ? C : PYTHON;
    const row = (origin, kind, label, text) => {
      this.columns = Math.max(this.columns, text.length);
      return this.row(origin, () => numberedLine(String(label), coloured([text], syntax), kind));
    };
    const between = (start, stop, kind = "") =>
      lines.slice(start, stop).map((text, offset) => {
        const { places, callers } = own[start + offset];
        const origin = { places, callers, around: around[start + offset] };
        return row(origin, kind, start + offset + 1, text);
      });
    const unchanged = (start, stop) => {
      const [from, to] = [start && start + CONTEXT, stop < lines.length ? stop - CONTEXT : stop];
      if (this.isWhole || !changes?.length || to - from < 2) return between(start, stop);
      const attributes = { class: "line gap", onclick: () => this.showWhole(true) };
      const gap = () => html("div", attributes, `⋯ ${to - from} unchanged lines`);
      return [...between(start, from), this.row({ places: [] }, gap), ...between(to, stop)];
    };
    const parts = (changes ?? []).flatMap(({ start, stop, removed }, number) => [
      unchanged(changes[number - 1]?.stop ?? 0, start),
      removed.map((text) => row({ places: [] }, "removed", "−", text)),
      between(start, stop, "added"),
    ]);
    return [...parts, unchanged(changes?.at(-1)?.stop ?? 0, lines.length)].flat();
  }

  light(stay) {
    super.light(stay);
    const all = counted(this.rows.length, "line");
    showCount(this.count, this.page.selection ? this.lit.length : null, all);
  }

  /** Scroll to the next lit line below those in sight, or back to the first. */
  next() {
    const { bottom } = this.box.getBoundingClientRect();
    const isBelow = (row) => (row.element ?? row.block).getBoundingClientRect().bottom > bottom;
    if (this.lit.length) this.goTo(this.lit.find(isBelow) ?? this.lit[0]);
  }
}
