import { plain } from "./style.js";

/** @import {Style} from "./style.js" */

/**
 * A cell never changes. The right half of a wide character has no text.
 * @typedef {Readonly<{text: string, style: Style}>} Cell
 * @typedef {Cell[]} Line It may be shorter than the screen is wide.
 */

export const maxHistory = 3000;
const maxCellLength = 32;

/** @type {Cell} */
export const blank = { text: " ", style: plain };

const zeroWidth = /[\p{Mn}\p{Me}\p{Cf}]/u;
const doubleWidth = /[\u1100-\u115f\u2e80-\u303e\u3041-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}]|\p{Emoji_Presentation}/u;

/** @param {string} char */
const widthOf = (char) => (char < "\u0300" ? 1 : zeroWidth.test(char) ? 0 : doubleWidth.test(char) ? 2 : 1);

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/** A grid of cells and its cursor. Rows and columns count from 0. */
export class Screen {
  /** @type {Line[]} */
  lines = [];
  /** @type {Line[]} The lines that left the top, until the display takes them. */
  history = [];
  x = 0;
  y = 0;
  /** The last column was just written, so the next character starts a line. */
  wrapDue = false;
  wraps = true;
  inserts = false;
  style = plain;
  /** The first and last row of the region that scrolls. */
  top = 0;
  bottom = 0;
  cols = 0;

  /**
   * @param {number} cols
   * @param {number} rows
   * @param {boolean} keepsHistory
   */
  constructor(cols, rows, keepsHistory) {
    this.keepsHistory = keepsHistory;
    this.resize(cols, rows);
  }

  get rows() {
    return this.lines.length;
  }

  /**
   * @param {number} cols
   * @param {number} rows
   */
  resize(cols, rows) {
    const lost = this.lines.splice(0, Math.max(0, this.y + 1 - rows));
    this.#remember(lost);
    this.lines = Array.from({ length: rows }, (_, y) => this.lines[y] ?? []);
    for (const line of this.lines) {
      split(line, cols);
      line.splice(cols);
    }
    [this.cols, this.top, this.bottom] = [cols, 0, rows - 1];
    this.moveTo(this.x, this.y - lost.length);
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  moveTo(x, y) {
    this.x = clamp(x, 0, this.cols - 1);
    this.y = clamp(y, 0, this.rows - 1);
    this.wrapDue = false;
  }

  /**
   * Moves down, or up, no further than the region's edge.
   * @param {number} by
   */
  moveDown(by) {
    this.moveTo(this.x, clamp(this.y + by, this.y >= this.top ? this.top : 0, this.y <= this.bottom ? this.bottom : this.rows - 1));
  }

  /** @param {string} char */
  print(char) {
    const width = widthOf(char);
    if (width === 0) return this.#combine(char);
    if (this.wraps && (this.wrapDue || this.x + width > this.cols)) {
      this.x = 0;
      this.lineFeed();
    }
    this.x = Math.min(this.x, this.cols - width);
    if (this.inserts) this.insertCells(width);
    const line = this.#reach(this.x, this.x + width);
    line[this.x] = { text: char, style: this.style };
    if (width === 2) line[this.x + 1] = { text: "", style: this.style };
    this.wrapDue = this.x + width === this.cols;
    this.x = Math.min(this.x + width, this.cols - 1);
  }

  /** @param {string} mark */
  #combine(mark) {
    const line = this.lines[this.y];
    let x = this.wrapDue ? this.x : this.x - 1;
    if (line[x]?.text === "") x--;
    if (line[x]?.text.length < maxCellLength) line[x] = { text: line[x].text + mark, style: line[x].style };
  }

  lineFeed() {
    if (this.y === this.bottom) this.scrollUp(1);
    this.moveDown(1);
  }

  reverseLineFeed() {
    if (this.y === this.top) this.scrollDown(1);
    this.moveDown(-1);
  }

  /**
   * @param {number} count
   * @param {number} [from] The first row that moves. Lines that are deleted so are not history.
   */
  scrollUp(count, from) {
    const lost = this.lines.splice(from ?? this.top, Math.min(count, this.bottom + 1 - (from ?? this.top)));
    this.lines.splice(this.bottom + 1 - lost.length, 0, ...lost.map(() => this.#blankLine()));
    if (from === undefined && this.top === 0) this.#remember(lost);
  }

  /** @param {number} count */
  scrollDown(count, from = this.top) {
    const lost = this.lines.splice(Math.max(from, this.bottom + 1 - count), Math.min(count, this.bottom + 1 - from));
    this.lines.splice(from, 0, ...lost.map(() => this.#blankLine()));
  }

  /**
   * Blanks the cursor's line from one column up to another.
   * @param {number} from
   * @param {number} to
   */
  eraseCells(from, to) {
    to = Math.min(to, this.cols);
    this.#reach(from, to).fill(this.#blank(), from, to);
    this.wrapDue = false;
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  eraseLines(from, to) {
    for (let y = from; y < to; y++) this.lines[y] = this.#blankLine();
  }

  /** @param {number} count */
  insertCells(count) {
    const line = this.#reach(this.x, this.x);
    line.splice(this.x, 0, ...Array(Math.min(count, this.cols - this.x)).fill(this.#blank()));
    split(line, this.cols);
    line.splice(this.cols);
  }

  /** @param {number} count */
  deleteCells(count) {
    const end = Math.min(this.x + count, this.cols);
    this.#reach(this.x, end).splice(this.x, end - this.x);
    this.eraseCells(this.cols - (end - this.x), this.cols);
  }

  /**
   * Readies the cursor's line for a change from one column up to another.
   * @param {number} from
   * @param {number} to
   */
  #reach(from, to) {
    const line = this.lines[this.y];
    while (line.length < to) line.push(blank);
    split(line, from);
    split(line, to);
    return line;
  }

  /** Erasing paints with the current background, as in xterm. */
  #blank() {
    return this.style.background ? { text: " ", style: { background: this.style.background } } : blank;
  }

  /** @returns {Line} */
  #blankLine() {
    return this.style.background ? Array(this.cols).fill(this.#blank()) : [];
  }

  /** @param {Line[]} lines */
  #remember(lines) {
    if (!this.keepsHistory) return;
    this.history.push(...lines);
    if (this.history.length > 2 * maxHistory) this.history = this.history.slice(-maxHistory);
  }
}

/**
 * Blanks a wide character that lies across the left edge of column x.
 * @param {Line} line
 * @param {number} x
 */
function split(line, x) {
  if (line[x]?.text === "") line.fill(blank, x - 1, x + 1);
}
