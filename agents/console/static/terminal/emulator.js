import { Parser } from "./parser.js";
import { Screen } from "./screen.js";
import { plain, restyle } from "./style.js";

const tabWidth = 8;
/** What DEC's line-drawing set has in the place of ` to ~. */
const lineDrawing = "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·";

const startingModes = { applicationKeys: false, bracketedPaste: false, cursorShown: true, origin: false };

/** The part of xterm that shells, pagers and editors use. It knows nothing of the page. */
export class Emulator {
  modes = { ...startingModes };
  /** Set when the program asks for the history to go. The display clears it. */
  historyErased = false;
  #parser = new Parser(this);
  /** Whether each of the two character sets draws lines, and which is in use. */
  #drawsLines = [false, false];
  #set = 0;
  #last = " ";
  /** @type {WeakMap<Screen, {x: number, y: number, style: import("./style.js").Style}>} */
  #saved = new WeakMap();
  #reply;

  /**
   * @param {number} cols At least 2.
   * @param {number} rows
   * @param {(text: string) => void} reply Sends the answer to a program's question.
   */
  constructor(cols, rows, reply) {
    this.screen = this.main = new Screen(cols, rows, true);
    this.#reply = reply;
  }

  /** @param {string} text */
  write(text) {
    this.#parser.write(text);
  }

  /**
   * @param {number} cols
   * @param {number} rows
   */
  resize(cols, rows) {
    for (const screen of new Set([this.main, this.screen])) screen.resize(cols, rows);
  }

  /** @param {string} char */
  print(char) {
    this.#last = (this.#drawsLines[this.#set] && lineDrawing[char.charCodeAt(0) - "`".charCodeAt(0)]) || char;
    this.screen.print(this.#last);
  }

  /** @param {string} char */
  control(char) {
    const { screen } = this;
    if (char === "\r") screen.moveTo(0, screen.y);
    else if ("\n\v\f".includes(char)) screen.lineFeed();
    else if (char === "\b") screen.moveTo(screen.x - 1, screen.y);
    else if (char === "\t") this.#tab(1);
    else if (char === "\x0e" || char === "\x0f") this.#set = Number(char === "\x0e");
  }

  /** @param {string} command */
  escape(command) {
    const { screen } = this;
    if (command === "7") this.#saveCursor();
    else if (command === "8") this.#restoreCursor();
    else if (command === "D") screen.lineFeed();
    else if (command === "E") this.#parser.write("\r\n");
    else if (command === "M") screen.reverseLineFeed();
    else if (command === "c") this.#reset();
    else if ("()".includes(command[0])) this.#drawsLines["()".indexOf(command[0])] = command[1] === "0";
  }

  /**
   * @param {string} command
   * @param {number[][]} parameters
   */
  sequence(command, parameters) {
    const { screen } = this;
    const { x, y, cols, rows } = screen;
    const [first, second = 0] = parameters.map(([value]) => value);
    const count = first || 1;
    const inRegion = y >= screen.top && y <= screen.bottom;
    switch (command) {
      case "A": return screen.moveDown(-count);
      case "B": case "e": return screen.moveDown(count);
      case "C": case "a": return screen.moveTo(x + count, y);
      case "D": return screen.moveTo(x - count, y);
      case "E": return screen.moveTo(0, y + count);
      case "F": return screen.moveTo(0, y - count);
      case "G": case "`": return screen.moveTo(count - 1, y);
      case "H": case "f": return this.#place((second || 1) - 1, count - 1);
      case "d": return this.#place(x, count - 1);
      case "I": return this.#tab(count);
      case "Z": return this.#tab(-count);
      case "J": return this.#eraseScreen(first);
      // top erases after a full line too, and must not lose its last character.
      case "K": return (first !== 0 || !screen.wrapDue) && screen.eraseCells(first === 0 ? x : 0, first === 1 ? x + 1 : cols);
      case "X": return screen.eraseCells(x, x + count);
      case "@": return screen.insertCells(count);
      case "P": return screen.deleteCells(count);
      case "L": return inRegion && (screen.scrollDown(count, y), screen.moveTo(0, y));
      case "M": return inRegion && (screen.scrollUp(count, y), screen.moveTo(0, y));
      case "S": return screen.scrollUp(count);
      case "T": return screen.scrollDown(count);
      case "b": return [...this.#last.repeat(Math.min(count, cols))].forEach((char) => screen.print(char));
      case "m": return (screen.style = restyle(screen.style, parameters));
      case "r": return this.#setRegion(count - 1, Math.min(second || rows, rows) - 1);
      case "s": return this.#saveCursor();
      case "u": return this.#restoreCursor();
      case "h": case "l": return first === 4 && (screen.inserts = command === "h");
      case "?h": case "?l": return parameters.forEach(([mode]) => this.#setMode(mode, command === "?h"));
      case "!p": return this.#resetModes();
      case "c": return this.#reply("\x1b[?1;2c");
      case "n": return first === 6 ? this.#reply(`\x1b[${y + 1};${x + 1}R`) : first === 5 && this.#reply("\x1b[0n");
    }
  }

  /**
   * @param {number} mode
   * @param {boolean} on
   */
  #setMode(mode, on) {
    if (mode === 1) this.modes.applicationKeys = on;
    else if (mode === 7) this.screen.wraps = on;
    else if (mode === 25) this.modes.cursorShown = on;
    else if (mode === 2004) this.modes.bracketedPaste = on;
    else if (mode === 6) {
      this.modes.origin = on;
      this.#place(0, 0);
    } else if (mode === 47 || mode === 1047 || mode === 1049) {
      const { x, y, cols, rows, style } = this.screen;
      this.screen = on ? Object.assign(new Screen(cols, rows, false), { x, y, style }) : this.main;
    }
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #place(x, y) {
    const { screen } = this;
    screen.moveTo(x, this.modes.origin ? Math.min(screen.top + y, screen.bottom) : y);
  }

  /** @param {number} stops */
  #tab(stops) {
    const { screen } = this;
    screen.moveTo(((stops > 0 ? Math.floor : Math.ceil)(screen.x / tabWidth) + stops) * tabWidth, screen.y);
  }

  /** @param {number} part */
  #eraseScreen(part) {
    const { screen } = this;
    if (part === 3) {
      this.main.history = [];
      this.historyErased = true;
      return;
    }
    this.sequence("K", [[part]]);
    if (part !== 0) screen.eraseLines(0, screen.y);
    if (part !== 1) screen.eraseLines(screen.y + 1, screen.rows);
  }

  /**
   * @param {number} top
   * @param {number} bottom
   */
  #setRegion(top, bottom) {
    if (top >= bottom) return;
    Object.assign(this.screen, { top, bottom });
    this.#place(0, 0);
  }

  #saveCursor() {
    const { x, y, style } = this.screen;
    this.#saved.set(this.screen, { x, y, style });
  }

  #restoreCursor() {
    const { x, y, style } = this.#saved.get(this.screen) ?? { x: 0, y: 0, style: plain };
    this.screen.moveTo(x, y);
    this.screen.style = style;
  }

  #resetModes() {
    this.modes = { ...startingModes };
    this.#drawsLines = [false, false];
    this.#set = 0;
    Object.assign(this.screen, { top: 0, bottom: this.screen.rows - 1, wraps: true, inserts: false, style: plain });
  }

  #reset() {
    this.screen = this.main;
    this.#resetModes();
    this.#eraseScreen(2);
    this.screen.moveTo(0, 0);
  }
}
