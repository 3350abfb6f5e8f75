import { fill, h } from "../lib/dom.js";
import { blank, maxHistory } from "./screen.js";
import { effects } from "./style.js";

/** @import {Emulator} from "./emulator.js" */
/** @import {Line} from "./screen.js" */
/** @import {Style} from "./style.js" */

/**
 * @param {string} text
 * @param {Style} style
 */
function styled(text, style) {
  const span = h("span", { class: effects.filter((effect) => style[effect]).map((effect) => `is-${effect}`).join(" ") }, text);
  span.style.color = (style.inverse ? (style.background ?? "var(--screen)") : style.colour) ?? "";
  span.style.backgroundColor = (style.inverse ? (style.colour ?? "var(--screen-text)") : style.background) ?? "";
  return span;
}

/**
 * @param {Line} line
 * @param {number} cursor A column, or -1.
 */
function spansOf(line, cursor) {
  if (line[cursor]?.text === "") cursor--;
  const end = Math.max(line.findLastIndex((cell) => cell !== blank), cursor) + 1;
  const cells = Array.from({ length: end }, (_, x) => line[x] ?? blank);
  /** @param {number} x */
  const standsAlone = (x) => x === cursor || cells[x].text.length !== 1 || cells[x].text > "\u02ff";
  const spans = [];
  for (let x = 0; x < end; ) {
    const [start, { style }] = [x, cells[x]];
    const wide = cells[x + 1]?.text === "";
    if (standsAlone(x)) x += wide ? 2 : 1;
    else while (x < end && cells[x].style === style && !standsAlone(x)) x++;
    const span = styled(cells.slice(start, x).map((cell) => cell.text).join(""), style);
    // A character from another font has another width, and must not push its line off the grid.
    if (standsAlone(start)) span.classList.add(wide ? "two-cells" : "one-cell");
    span.classList.toggle("cursor", start === cursor);
    spans.push(span);
  }
  return spans;
}

/** Draws an emulator as text, which the browser can select, search and read aloud. */
export function terminalDisplay() {
  const history = h("div");
  const screen = h("div", { class: "screen" });
  /** @type {{element: HTMLElement, cells: Line, cursor: number}[]} */
  const rows = [];

  /** @param {Emulator} emulator */
  function draw(emulator) {
    if (emulator.historyErased) fill(history);
    emulator.historyErased = false;
    history.append(...emulator.main.history.splice(0).slice(-maxHistory).map((line) => h("div", { class: "line" }, spansOf(line, -1))));
    for (let extra = history.childElementCount - maxHistory; extra > 0; extra--) history.firstChild?.remove();
    history.hidden = emulator.screen !== emulator.main;

    const { lines, x, y } = emulator.screen;
    rows.splice(lines.length);
    for (const [index, line] of lines.entries()) {
      const row = (rows[index] ??= { element: h("div", { class: "line" }), cells: [], cursor: -1 });
      const cursor = index === y && emulator.modes.cursorShown ? x : -1;
      if (cursor === row.cursor && line.length === row.cells.length && line.every((cell, column) => cell === row.cells[column])) continue;
      Object.assign(row, { cells: [...line], cursor });
      fill(row.element, spansOf(line, cursor));
    }
    fill(screen, rows.map((row) => row.element));
  }
  return { element: h("div", {}, history, screen), draw };
}
